"""Separating needle cores, and tracing the curved axis along which each is measured.

Points here are (x, y) in cells of the maps, from their top left corner.
"""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, morph

_COARSE = 4  # cores are found on every fourth cell
_CELLS_PER_MM = 1000 / MAP_MPP
_MIN_CORE_MM2 = 0.1
_MAX_BREAK_MM = 1.5
_MAX_SIDEWAYS_MM = 0.7  # pieces further out of line lie side by side
_MAX_ROUND_BREAK_MM = 0.5  # between round fragments, which point nowhere
_MIN_ALIGNMENT = 0.65  # cosine between a fragment's direction and the way across the break
_REPEAT_OVERLAP = 0.8


@dataclass(frozen=True)
class Cores:
    numbers: Array
    """Each tissue cell's core, from 1; 0 for loose fragments."""
    axes: list[Array]
    repeats: list[int | None]


@dataclass(frozen=True, eq=False)
class _Fragment:
    label: int
    points: Array
    axis: Array
    is_round: bool

    def end(self, side: int) -> tuple[Array, Array]:
        """The tip and the outward direction at the start (0) or the finish (1)."""
        tip, inner = self.axis[[-1, -2]] if side else self.axis[[0, 1]]
        return tip, _unit(tip - inner)


_Chain = list[tuple[_Fragment, bool]]
"""The fragments of one core in order, each with whether it runs backwards."""


def find_cores(tissue: Array) -> Cores:
    """Fragments that lie end to end are one broken core. Cores are numbered across the slide."""
    grown = cv2.dilate(tissue.view(np.uint8), np.ones((_COARSE, _COARSE), np.uint8), anchor=(0, 0))
    coarse = np.pad(grown[::_COARSE, ::_COARSE], 2)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(morph(coarse, cv2.MORPH_CLOSE, 1).view(np.uint8))
    labels, stats[:, :2] = labels[2:-2, 2:-2], stats[:, :2] - 2
    smallest = min(_MIN_CORE_MM2 / CELL_MM2 / _COARSE**2, stats[1:, cv2.CC_STAT_AREA].max())
    fragments = [
        _fragment(label, labels, Box(*stats[label, :4].tolist()))
        for label in range(1, count)
        if stats[label, cv2.CC_STAT_AREA] >= smallest / 2
    ]
    chains = [chain for chain in _chains(fragments) if sum(len(f.points) for f, _ in chain) >= smallest]
    points = [np.vstack([fragment.points for fragment, _ in chain]) for chain in chains]
    centres = np.array([cloud.mean(axis=0) for cloud in points])
    order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])

    number_of = np.zeros(count, np.min_scalar_type(len(chains)))
    for number, index in enumerate(order, 1):
        number_of[[fragment.label for fragment, _ in chains[index]]] = number
    numbers = number_of.take(labels.astype(np.int32)).repeat(_COARSE, axis=1).repeat(_COARSE, axis=0)
    numbers = numbers[: len(tissue), : tissue.shape[1]] * tissue
    axes = [np.vstack([f.axis[::-1] if backwards else f.axis for f, backwards in chains[index]]) for index in order]
    axes = [axis if max(axis[-1] - axis[0], key=abs) > 0 else axis[::-1] for axis in axes]  # rightwards or down
    return Cores(numbers, axes, _repeats([points[index] for index in order]))


def positions_along(axis: Array, points: Array) -> Array:
    """How far along `axis` each point lies."""
    starts, spans = axis[:-1].astype(np.float32), np.diff(axis, axis=0).astype(np.float32)
    lengths = np.linalg.norm(spans, axis=1).clip(min=1e-6)
    xs, ys = np.ascontiguousarray(points.T, np.float32)
    best, position = np.full(len(points), np.inf, np.float32), np.zeros(len(points), np.float32)
    offsets = np.cumsum(lengths) - lengths
    for index, (start, (dx, dy)) in enumerate(zip(starts, spans / lengths[:, None], strict=True)):
        along, across = ((xs - start[0]) * dx + (ys - start[1]) * dy, (ys - start[1]) * dx - (xs - start[0]) * dy)
        on_segment = along.clip(0, lengths[index])
        distance = across**2 + (along - on_segment) ** 2
        # The outer segments run on, so that points past a tip keep their own positions.
        along = along.clip(0 if index else None, lengths[index] if index < len(starts) - 1 else None)
        np.putmask(position, distance < best, along + offsets[index])
        np.minimum(best, distance, out=best)
    return position


def _fragment(label: int, labels: Array, box: Box) -> _Fragment:
    cells = labels[box.within()] == label
    points = (np.argwhere(cells)[:, ::-1] + (box.x + 0.5, box.y + 0.5)) * _COARSE
    width = 2 * _COARSE * cv2.distanceTransform(np.pad(cells, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    if len(points) * _COARSE**2 < 2.5 * width**2:  # too short to curve: its longest direction will do
        (_, (across, down), degrees) = cv2.minAreaRect(points.astype(np.float32))
        angle = np.radians(degrees + (90 if down > across else 0))
        position = points @ (np.cos(angle), np.sin(angle))
        axis = points.mean(axis=0) + np.outer((-1, 1), (np.cos(angle), np.sin(angle)))
        is_round = max(across, down) < 1.5 * min(across, down)
    else:
        far_end = _steps_from(cells, np.argwhere(cells)[0]).argmax()
        position, is_round = _steps_from(cells, np.argwhere(cells)[far_end]) * _COARSE, False
        for _ in range(3):  # a principal curve: average slices across the core, then slice along the result
            axis = _slice_centres(points, position, max(width, 0.5 * _CELLS_PER_MM))
            position = positions_along(axis, points)
    return _Fragment(label, points, _to_the_tips(axis, points), is_round)


def _steps_from(cells: Array, start: Array) -> Array:
    """For each true cell, the steps from `start` that stay on true cells."""
    padded = np.pad(cells, 1)
    row = padded.shape[1]
    neighbours = np.array([-1, 1, -row, row, -row - 1, -row + 1, row - 1, row + 1])
    unvisited, steps = padded.flatten(), np.zeros(padded.size, np.int32)
    front = np.array([(start[0] + 1) * row + start[1] + 1])
    for step in itertools.count():
        if not len(front):
            break
        unvisited[front], steps[front] = False, step
        front = (front[:, None] + neighbours).ravel()
        front = np.array(list(set(front[unvisited[front]].tolist())), int)  # quicker than np.unique on so few
    return steps[padded.ravel()]


def _slice_centres(points: Array, position: Array, thickness: float) -> Array:
    """Slices overlap, to follow a bend closely. Thinner ones would send the axis into the corners of a tip."""
    order = np.argsort(position)
    position, sums = position[order], np.vstack([(0, 0), points[order].cumsum(axis=0)])
    thickness = min(thickness, np.ptp(position) / 2)
    starts = np.linspace(position[0], position[-1] - thickness, round(2.5 * np.ptp(position) / thickness) - 1)
    first, last = np.searchsorted(position, starts), np.searchsorted(position, starts + thickness, "right")
    return ((sums[last] - sums[first]) / (last - first).clip(min=1)[:, None])[last > first]


def _to_the_tips(axis: Array, points: Array) -> Array:
    position = positions_along(axis, points)
    first, last = axis[0] - axis[1], axis[-1] - axis[-2]
    start = axis[0] - position.min() * first / np.linalg.norm(first)
    finish = axis[-1] + (position.max() - shapely.LineString(axis).length) * last / np.linalg.norm(last)
    return np.vstack([start, axis[1:-1], finish])


def _chains(fragments: list[_Fragment]) -> list[_Chain]:
    """The chains that come of joining facing tips, nearest first."""
    ends = [(fragment, side) for fragment in fragments for side in (0, 1)]
    tips = shapely.points([fragment.end(side)[0] for fragment, side in ends])
    near = shapely.STRtree(tips).query(tips, "dwithin", _MAX_BREAK_MM * _CELLS_PER_MM).T
    chain_of = {fragment: [(fragment, False)] for fragment in fragments}
    joined: set[int] = set()
    for one, other in near[np.argsort(shapely.distance(*tips[near.T]), kind="stable")].tolist():
        (first, first_side), (second, second_side) = ends[one], ends[other]
        if joined & {one, other} or chain_of[first] is chain_of[second]:
            continue
        head = _ending_with(chain_of[first], first, first_side)
        tail = _ending_with(chain_of[second], second, second_side)
        if not _face(head, tail):
            continue
        joined |= {one, other}
        chain = head + _reversed(tail)
        chain_of |= {fragment: chain for fragment, _ in chain}
    return list({id(chain): chain for chain in chain_of.values()}.values())


def _face(one: _Chain, other: _Chain) -> bool:
    """Whether the last tips of two chains are the two sides of one break."""
    (tip, outward), (other_tip, other_outward) = _last_tip(one), _last_tip(other)
    gap = other_tip - tip
    directions = [each for each in (outward, -other_outward) if each.any()]
    if not directions:
        return bool(np.linalg.norm(gap) <= _MAX_ROUND_BREAK_MM * _CELLS_PER_MM)
    along = _unit(outward - other_outward)
    if np.linalg.norm(gap - (gap @ along) * along) > _MAX_SIDEWAYS_MM * _CELLS_PER_MM:
        return False
    # Measured from a little inside each tip, so that a narrow break's direction is not mere noise.
    across = _unit(gap + 0.25 * _CELLS_PER_MM * (outward - other_outward))
    return all(across @ direction > _MIN_ALIGNMENT for direction in directions)


def _last_tip(chain: _Chain) -> tuple[Array, Array]:
    """The tip and the way it points. A round fragment points away from the one before it, or nowhere if alone."""
    last, backwards = chain[-1]
    tip, outward = last.end(0 if backwards else 1)
    if not last.is_round:
        return tip, outward
    if len(chain) == 1:
        return tip, np.zeros(2)
    before, is_backwards = chain[-2]
    return tip, _unit(last.axis.mean(axis=0) - before.axis[1 if is_backwards else -2])


def _unit(vector: Array) -> Array:
    unit: Array = vector / max(np.linalg.norm(vector), 1e-9)
    return unit


def _ending_with(chain: _Chain, fragment: _Fragment, side: int) -> _Chain:
    return chain if chain[-1] == (fragment, side == 0) else _reversed(chain)


def _reversed(chain: _Chain) -> _Chain:
    return [(fragment, not backwards) for fragment, backwards in reversed(chain)]


def _repeats(clouds: list[Array]) -> list[int | None]:
    """Sections from one ribbon lie the same way up, so a repeat is a shifted copy of an earlier core."""
    shapes = [np.unique(((cloud - cloud.mean(axis=0)) // _COARSE) @ (1, 1 << 20)) for cloud in clouds]

    def alike(one: Array, other: Array) -> bool:
        smaller, larger = sorted((len(one), len(other)))
        needed = _REPEAT_OVERLAP * larger
        return smaller > needed and len(np.intersect1d(one, other, assume_unique=True)) > needed

    return [
        next((number for number, earlier in enumerate(shapes[:index], 1) if alike(earlier, shape)), None)
        for index, shape in enumerate(shapes)
    ]
