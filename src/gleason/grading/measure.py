"""From a map of classes to what goes into a pathology report: grades, areas and lengths.

The map may be the model's, or one that a reviewer has corrected.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, boxes_by_value, cells_to_mm2, regions
from gleason.labels import BENIGN, ClassSet, count_values
from gleason.results import Core, Examination, Focus, Maps, Measurements, Nodule, Result, Settings
from gleason.results.findings import LENGTHS
from gleason.results.scan import area_by_cause
from gleason.scoring import Grade, grade_areas
from gleason.scoring.tumours import find_nodules
from gleason.tissue.levels import Likeness, likeness
from gleason.tissue.needle_cores import positions_along

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_BIN_CELLS = 2  # wide enough that cells on a slant leave no bin empty


def measured_result(
    examination: Examination,
    settings: Settings,
    classes: Array,
    scored: Array,
    core_numbers: Array,
    cores: Sequence[Core],
) -> Result:
    """The result that the map `classes` gives, with its foci and maps, but with no probabilities or doubts.

    Its scores come from `scored`. `cores` need only their numbers, axes and profiles. `core_numbers` marks them.
    """
    box, class_set = examination.box, examination.model.classes

    def areas(window: Box, cells: Array | np.bool) -> dict[str, Any]:
        """The findings in those `cells` of a window."""
        own, own_scored, causes = (each[window.within()] * cells for each in (classes, scored, examination.unexamined))
        return _areas(own, _grade(count_values(own_scored), class_set, settings), causes, class_set)

    everywhere = box.moved(-box.x, -box.y)
    windows = boxes_by_value(core_numbers)
    measured: list[Core] = []
    for core in cores:
        if window := windows.get(core.number):
            cells = core_numbers[window.within()] == core.number
            own = classes[window.within()] * cells
            axis = np.array([examination.slide.to_cells(*point) for point in core.axis]) - (box.x, box.y)
            crossed = _crossed(core_numbers, axis, core.number)
            lengths = _lengths(axis - (window.x, window.y), cells, own > BENIGN, crossed)
            fields = areas(window, cells) | lengths
            measured.append(Core(number=core.number, axis=core.axis, profile=core.profile, **fields))
    measured = _with_repeats(measured)

    whole = areas(everywhere, np.True_)
    if measured:
        counted = Measurements(cores=measured).counted_cores
        whole |= {name: round(sum(getattr(core, name) for core in counted), 2) for name in LENGTHS}
    if settings.specimen == "biopsy":
        fragments = Core(number=0, **areas(everywhere, core_numbers == 0))
        if fragments.tissue_mm2 or fragments.unexamined_mm2:
            measured.append(fragments)

    nodules = []
    if settings.specimen == "resection":
        for window, cells in find_nodules(classes > BENIGN):
            fields = areas(window, cells)
            nodules.append(Nodule(bounds=examination.slide.to_bounds(window.moved(box.x, box.y)), **fields))
    focus_numbers, foci = _find_foci(examination, classes, core_numbers)
    return Result.blank(
        examination.image,
        "graded",
        slide=examination.slide,
        model=examination.model,
        settings=settings,
        cores=measured,
        nodules=nodules,
        foci=foci,
        grade_note=_grade(count_values(scored), class_set, settings).note,
        maps=Maps(examination, classes, core_numbers, focus_numbers, scored),
        **whole,
    )


def _with_repeats(cores: Sequence[Core]) -> list[Core]:
    """Each with the first core that it surely is another section of, or else with one that it may be."""
    first = {core.number: core.number for core in cores}
    alike: dict[int, int] = {}
    for one, other in combinations(cores, 2):
        found = likeness(one.profile, other.profile)
        if found is Likeness.SAME:
            kept, joined = sorted((first[one.number], first[other.number]))
            first = {number: kept if each == joined else each for number, each in first.items()}
        elif found is Likeness.ALIKE:
            alike.setdefault(other.number, one.number)
    return [
        core.model_copy(update={"repeats": first[core.number], "is_level": True})
        if first[core.number] != core.number
        else core.model_copy(update={"repeats": alike.get(core.number)})
        for core in cores
    ]


def _grade(counts: Array, classes: ClassSet, settings: Settings) -> Grade:
    if not counts.any():  # no tissue is not benign tissue
        return Grade(None, None)
    return grade_areas(dict(enumerate(counts.tolist())), classes, settings.specimen, settings.rule)


def _areas(values: Array, grade: Grade, unexamined: Array, classes: ClassSet) -> dict[str, Any]:
    counts = count_values(values)
    tumour = int(counts[classes.values[1:]].sum())
    return {
        "score": str(grade.score) if grade.score else None,
        "grade_group": grade.grade_group,
        "tissue_mm2": cells_to_mm2(counts.sum()),
        "unexamined_mm2": area_by_cause(unexamined),
        "tumour_mm2": cells_to_mm2(tumour),
        "percent": {
            member.name: round(100 * int(counts[member.value]) / (tumour or 1), 2) for member in classes.cancers
        },
    }


def _lengths(axis: Array, tissue: Array, tumour: Array, crossed: Array) -> dict[str, float]:
    """A core's lengths. They count the stretches of its axis that have tissue beside them, so a break adds nothing."""
    tissue_positions, tumour_positions = _rim_positions(axis, tissue), _rim_positions(axis, tumour)
    start, bins = tissue_positions.min(), int(np.ptp(tissue_positions) / _BIN_CELLS) + 1
    has_tissue, has_tumour = (
        np.bincount(((positions - start) / _BIN_CELLS).astype(int).clip(0, bins - 1), minlength=bins) > 0
        for positions in (np.append(tissue_positions, crossed), tumour_positions)
    )
    involved = np.flatnonzero(has_tissue & has_tumour)
    span = has_tissue[involved[0] : involved[-1] + 1].sum() if len(involved) else 0
    counts = {"length_mm": has_tissue.sum(), "tumour_length_mm": len(involved), "tumour_span_mm": span}
    return {name: round(float(count) * _BIN_CELLS * MAP_MPP / 1000, 2) for name, count in counts.items()}


def _crossed(core_numbers: Array, axis: Array, number: int) -> Array:
    """The positions along a core's axis at which it lies under another core."""
    along = np.append(0, np.linalg.norm(np.diff(axis, axis=0), axis=1).cumsum())
    positions = np.arange(0, along[-1])
    columns, rows = (np.interp(positions, along, values).astype(int) for values in axis.T)
    under = core_numbers.ravel()[np.ravel_multi_index((rows, columns), core_numbers.shape, mode="clip")]
    return positions[(under > 0) & (under != number)]


def _rim_positions(axis: Array, region: Array) -> Array:
    """How far along `axis` each cell of a region's rim lies. The rim reaches as far as the region, in fewer cells."""
    inner = cv2.erode(region.view(np.uint8), _CROSS, borderValue=(0,)).view(bool)
    rows, columns = np.divmod(np.flatnonzero(region ^ inner), region.shape[1])
    return positions_along(axis, np.column_stack([columns, rows]) + 0.5)


def _find_foci(examination: Examination, classes: Array, core_numbers: Array) -> tuple[Array, list[Focus]]:
    """Number the connected regions of each class: the most aggressive class first, and its largest region first."""
    box, slide = examination.box, examination.slide
    found = [
        (member, window, cells)
        for member in reversed(examination.model.classes.cancers)
        for window, cells in regions(classes == member.value)
    ]
    numbers, foci = np.zeros(classes.shape, np.min_scalar_type(len(found))), []
    for number, (member, window, cells) in enumerate(found, 1):
        numbers[window.within()][cells] = number
        depth = cv2.distanceTransform(np.pad(cells, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        row, column = divmod(int(depth.argmax()), window.width)
        placed = window.moved(box.x, box.y)
        foci.append(
            Focus(
                number=number,
                name=member.name,
                core=int(core_numbers[window.within()][row, column]),
                area_mm2=cells_to_mm2(cells.sum()),
                probability=round(1 - examination.probabilities[window.within()][..., 0][cells].mean() / 255, 3),
                centre=slide.to_pixels(placed.x + column + 0.5, placed.y + row + 0.5),
                bounds=slide.to_bounds(placed),
            )
        )
    return numbers, foci
