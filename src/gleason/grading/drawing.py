"""Laying a reviewer's outlines on the maps of a result."""

import threading
from collections.abc import Sequence

import numpy as np
import shapely
from cachetools import LRUCache, cached

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, fill_rings
from gleason.labels import UNLABELLED
from gleason.results import Core, Maps
from gleason.results.corrections import ERASED, EXCLUDED, TISSUE_CLASSES, Outline, Region
from gleason.results.outlines import outline
from gleason.tissue.needle_cores import find_cores

_SLIP_OF_THE_HAND_CELLS = 0.05 / CELL_MM2
_REMEMBERED_CELLS, _CELLS_PER_ENTRY = 1 << 25, 1 << 12


def cells_in(region: Region, maps: Maps) -> tuple[tuple[slice, slice], Array]:
    """A window of the maps round `region`, and which of its cells lie inside."""
    cells_per_pixel = np.array(maps.examination.slide.mpp) / MAP_MPP
    box, inside = _filled([np.array(ring) * cells_per_pixel for ring in region.rings], maps.box)
    return box.within(maps.box), inside


@cached(
    LRUCache(_REMEMBERED_CELLS, getsizeof=lambda filled: filled[0].area + _CELLS_PER_ENTRY),
    key=lambda rings, limits: (limits, *(ring.tobytes() for ring in rings)),
    lock=threading.Lock(),
)
def _filled(rings: Sequence[Array], limits: Box) -> tuple[Box, Array]:
    """Remembered, because each edit lays all the earlier outlines again."""
    return fill_rings(rings, limits)


def outline_around(cells: Array, label: str, maps: Maps) -> Outline:
    """The outline that holds exactly the true `cells` of the maps."""
    pixels_per_cell = MAP_MPP / np.array(maps.examination.slide.mpp)
    shape = shapely.transform(outline(cells, maps.box), lambda corners: corners * pixels_per_cell)
    return Outline.of(shape, label=label)


def drawn_values(outlines: Sequence[Outline], maps: Maps, *, erased: int = 0) -> Array:
    """The mask value that was last drawn on each cell of tissue: `UNLABELLED` if excluded, and 0 if none.

    An erased focus gets the value `erased`.
    """
    values = {name: member.value for name, member in TISSUE_CLASSES.items()} | {EXCLUDED: UNLABELLED, ERASED: erased}
    drawn = np.zeros(maps.classes.shape, np.uint8)
    for each in outlines:
        window, inside = cells_in(each, maps)
        np.copyto(drawn[window], np.uint8(values[each.label]), where=inside)
    return drawn * maps.examination.all_tissue


def redrawn_cores(regions: Sequence[Region], maps: Maps, cores: Sequence[Core]) -> tuple[Array, list[Core]]:
    """Each cell's core number, and the cores with their axes, once the tissue in each region is one core."""
    if not regions:
        return maps.cores, list(cores)
    numbers, tissue = maps.cores.astype(np.uint16), maps.examination.all_tissue
    changed: set[int] = set()
    for region in regions:
        window, inside = cells_in(region, maps)
        outlined = np.zeros(numbers.shape, bool)
        outlined[window] = inside & tissue[window]
        changed |= _make_one_core(numbers, outlined)

    present = np.flatnonzero(np.bincount(numbers[numbers > 0])).tolist()
    untouched = {core.number: core for core in cores if core.number not in changed}
    redrawn = []
    for number in present:
        redrawn.append(untouched.get(number) or _core_through(number, numbers == number, maps))
    return numbers, redrawn


def parted(cores: Sequence[Core], points: Sequence[tuple[float, float]]) -> list[Core]:
    """The cores, with the nearest to each point no longer to be known as a level of another."""
    nearest = shapely.STRtree([shapely.LineString(core.axis) for core in cores]).nearest
    indices = {nearest(shapely.Point(point)) for point in points}
    return [core.model_copy(update={"profile": ""}) if index in indices else core for index, core in enumerate(cores)]


def _make_one_core(numbers: Array, outlined: Array) -> set[int]:
    """Give the `outlined` cells one number, in place. Returns the numbers of the cores that this changed.

    A corner of a core that the outline misses goes along, and a neighbour that it only grazes is left alone.
    """
    whole, split = [], []
    for number in np.unique(numbers[outlined & (numbers > 0)]).tolist():
        core = numbers == number
        taken, left = np.count_nonzero(core & outlined), np.count_nonzero(core & ~outlined)
        if min(taken, left) >= _SLIP_OF_THE_HAND_CELLS:
            split.append(number)
        elif taken > left:
            whole.append(number)
            outlined |= core
        else:
            outlined &= ~core
    if not outlined.any():
        return set()
    new_number = min(whole, default=int(numbers.max()) + 1)
    numbers[outlined] = new_number
    return {new_number, *whole, *split}


def _core_through(number: int, cells: Array, maps: Maps) -> Core:
    """A core with one axis through all its pieces."""
    box = Box.around(cells)
    found = find_cores(np.ascontiguousarray(cells[box.within()]), maps.probabilities[box.within()])
    axis, *others = found.axes
    # Two pieces are linked beyond their tips, where no tissue lies beside the link to be counted as length.
    width = np.count_nonzero(cells) / sum(shapely.LineString(each).length for each in found.axes)
    while others:
        ways = [
            (first, second, index)
            for index, other in enumerate(others)
            for first in (axis, axis[::-1])
            for second in (other, other[::-1])
        ]
        first, second, index = min(ways, key=lambda way: float(np.linalg.norm(way[0][-1] - way[1][0])))
        axis = np.vstack([first, _beyond_end(first, width), _beyond_end(second[::-1], width), second])
        del others[index]
    origin = (maps.box.x + box.x, maps.box.y + box.y)
    points = [maps.examination.slide.to_pixels(*point) for point in (axis + origin).tolist()]
    return Core(number=number, axis=points, profile=max(found.profiles, key=len))


def _beyond_end(axis: Array, distance: float) -> Array:
    direction = axis[-1] - axis[-2]
    return axis[-1] + distance * direction / max(float(np.linalg.norm(direction)), 1e-9)
