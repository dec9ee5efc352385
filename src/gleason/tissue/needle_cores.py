"""Separating needle cores, and finding the curved axis along which each is measured.

Points here are (x, y) in cells of the maps, from their top left corner.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise

import cv2
import numpy as np
import shapely
from shapely.ops import substring

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, morph
from gleason.results.outlines import outline
from gleason.tissue.levels import Likeness, likeness, profile_of
from gleason.tissue.tracing import Arm, arms_of, line_of, meets_another, trace_cores, xy

_COARSE = 4  # cores are found on every fourth cell
_CELLS_PER_MM = 1000 / MAP_MPP
_COARSE_PER_MM = _CELLS_PER_MM / _COARSE
_MIN_CORE_MM2 = 0.1
_MIN_SLIT_MM = 1.2  # a shorter gap within tissue is a gland or a tear
_MAX_SECTION_FRAGMENTS = 4
_TIP_MM = 0.9  # an arm stops at least this far short of its tip
_SQUARE = np.ones((_COARSE, _COARSE), np.uint8)


@dataclass(frozen=True)
class Cores:
    numbers: Array
    """Each tissue cell's core, from 1; 0 for loose fragments."""
    axes: list[Array]
    profiles: list[str]
    touching: list[int]
    """The numbers of the cores that touch another, or nearly."""


@dataclass(frozen=True)
class _Section:
    axis: Array
    points: Array
    profile: str


def find_cores(tissue: Array, probabilities: Array) -> Cores:
    """Fragments that lie end to end are one broken core. Cores are numbered across the slide."""
    closed, slits = _pieces(tissue)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(closed.view(np.uint8))
    smallest = min(_MIN_CORE_MM2 / CELL_MM2 / _COARSE**2, stats[1:, cv2.CC_STAT_AREA].max())
    boxes = {n: Box(*stats[n, :4].tolist()) for n in range(1, count) if stats[n, cv2.CC_STAT_AREA] >= smallest / 2}
    pieces = {label: (box, labels[box.within()] == label) for label, box in boxes.items()}
    outlines = {label: _outlines(box, cells & ~slits[box.within()]) for label, (box, cells) in pieces.items()}
    arms = [arm for label, shapes in outlines.items() for shape in shapes for arm in arms_of(label, shape)]
    heaps = _heaps(tissue, labels)
    cores = trace_cores(arms, heaps)

    found: list[tuple[_Section, bool]] = []
    sharers = Counter(label for core in cores for label in {arm.label for arm in core})
    owners = {label: _shared_out(*pieces[label], label, cores, probabilities) for label, n in sharers.items() if n > 1}
    for index, core in enumerate(cores):
        fragments = []
        for label, run in groupby(core, lambda arm: arm.label):
            box, cells = pieces[label]
            own = cells & (owners.get(label, index) == index)
            fragments.append((list(run), (np.argwhere(own)[:, ::-1] + (box.x + 0.5, box.y + 0.5)) * _COARSE))
        if sum(len(points) for _, points in fragments) >= smallest:
            is_touching = any(arm.label in owners for arm in core) or meets_another(core, arms, heaps)
            found += [(section, is_touching) for section in _sections(fragments, probabilities)]
    centres = np.array([section.points.mean(axis=0) for section, _ in found])
    found = [found[index] for index in np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])]

    coarse = np.zeros(labels.shape, np.min_scalar_type(len(found)))
    for number, (section, _) in enumerate(found, 1):
        coarse[tuple((section.points.T[::-1] // _COARSE).astype(int))] = number
    numbers = coarse.repeat(_COARSE, axis=1).repeat(_COARSE, axis=0)[: len(tissue), : tissue.shape[1]] * tissue
    touching = [number for number, (_, is_touching) in enumerate(found, 1) if is_touching]
    return Cores(numbers, [each.axis for each, _ in found], [each.profile for each, _ in found], touching)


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


def _pieces(tissue: Array) -> tuple[Array, Array]:
    """The tissue on every fourth cell with its gaps closed, and those of the gaps that may lie between two cores."""
    closed = morph(np.pad(_coarse(tissue.view(np.uint8)), 2), cv2.MORPH_CLOSE, 1)[2:-2, 2:-2]
    gaps = morph(morph(closed, cv2.MORPH_DILATE, 3), cv2.MORPH_ERODE, 5) & _coarse((~tissue).view(np.uint8)).view(bool)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(gaps.view(np.uint8))
    lengths = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT])
    is_slit = (lengths > _MIN_SLIT_MM * _COARSE_PER_MM) & (stats[:, cv2.CC_STAT_AREA] < 8 * lengths)
    return closed, gaps & is_slit[labels]


def _heaps(tissue: Array, labels: Array) -> set[int]:
    """The pieces that are many fragments close together, in which no core can be followed."""
    count, fragments, stats, _ = cv2.connectedComponentsWithStats(tissue[::_COARSE, ::_COARSE].astype(np.uint8))
    label_of = np.zeros(count, int)
    label_of[np.asarray(fragments, int)] = labels
    is_large = stats[:, cv2.CC_STAT_AREA] > _MIN_CORE_MM2 / 2 * _COARSE_PER_MM**2
    return set(np.flatnonzero(np.bincount(label_of[1:][is_large[1:]]) > _MAX_SECTION_FRAGMENTS).tolist())


def _coarse(values: Array) -> Array:
    """The highest in each square of cells."""
    return cv2.dilate(values, _SQUARE, anchor=(0, 0))[::_COARSE, ::_COARSE]


def _outlines(box: Box, cells: Array) -> list[shapely.Polygon]:
    """In mm, without small holes."""
    parts = shapely.transform(shapely.get_parts(outline(cells, box)), lambda points: points / _COARSE_PER_MM)
    shapes = shapely.simplify(parts, 1 / _COARSE_PER_MM)
    return [
        shapely.Polygon(shape.exterior, [ring for ring in shape.interiors if ring.length > 2 * _MIN_SLIT_MM])
        for shape in shapes
        if shape.area >= min(_MIN_CORE_MM2, shapely.area(shapes).max())
    ]


def _shared_out(box: Box, cells: Array, label: int, cores: list[list[Arm]], probabilities: Array) -> Array:
    """For each cell of a piece in which cores touch, the index of its core.

    Each spreads from its axis, first into tissue like its own, so that the cancer of one does not count in another.
    """
    seeds, cover = np.zeros((2, *cells.shape), np.int32)
    for number, core in enumerate(cores, 1):
        if widths := [arm.width for arm in core if arm.label == label]:
            line = [(xy(line_of(core)) * _COARSE_PER_MM - (box.x, box.y)).astype(np.int32)]
            width = min(widths) * _COARSE_PER_MM
            cv2.polylines(seeds, line, False, (number,), math.ceil(0.6 * width))
            cover += cv2.polylines(np.zeros_like(cover), line, False, (1,), math.ceil(1.3 * width))
    fine = probabilities[Box(*(_COARSE * each for each in (box.x, box.y, box.width, box.height))).within()]
    grades = _coarse((fine @ np.linspace(0, 0.5, fine.shape[2], dtype=np.float32)).astype(np.uint8))
    shades = np.pad(np.where(cells, grades, np.uint8(255)), 1, constant_values=255)
    flooded = cv2.watershed(np.dstack([shades] * 3), np.pad(seeds * (cells & (cover == 1)), 1))[1:-1, 1:-1]
    # The lines that it leaves between cores go to the one of higher grade, whose score they cannot change.
    ranked = np.where((flooded > 0) & cells, grades * 2.0**16 + flooded, 0)
    return np.where(flooded > 0, flooded, cv2.dilate(ranked, np.ones((3, 3))) % 2**16) - 1


def _sections(fragments: list[tuple[list[Arm], Array]], probabilities: Array) -> list[_Section]:
    """Fragments that come again in turn are a ribbon of sections, and any others are one core."""

    def section(start: int, count: int) -> _Section:
        own = fragments[start : start + count]
        return _section(
            [arm for arms, _ in own for arm in arms], np.vstack([points for _, points in own]), probabilities
        )

    for period in range(1, min(len(fragments) // 2, _MAX_SECTION_FRAGMENTS) + 1):
        needed = Likeness.SAME if len(fragments) < 3 * period else Likeness.ALIKE  # a core may break in the middle
        starts = range(0, len(fragments), period)
        first = [section(start, period) for start in starts[:3]]
        if any(likeness(one.profile, other.profile) >= needed for one, other in pairwise(first)):
            return first + [section(start, period) for start in starts[3:]]
    return [section(0, len(fragments))]


def _section(arms: list[Arm], points: Array, probabilities: Array) -> _Section:
    line = shapely.LineString(xy(line_of(arms, 3 * _TIP_MM)) * _CELLS_PER_MM).simplify(2)
    position = positions_along(np.array(line.coords), points)
    axis = np.array(substring(line, max(position.min() - 1, 0), position.max() + 1).coords)
    columns, rows = (points - _COARSE / 2).astype(int).T
    cancer = 255 - probabilities[rows, columns, 0]
    profile = profile_of(points * MAP_MPP, position * MAP_MPP, cancer, (_COARSE * MAP_MPP) ** 2)
    return _Section(axis if max(axis[-1] - axis[0], key=abs) > 0 else axis[::-1], points, profile)  # rightwards or down
