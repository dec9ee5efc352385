"""Sorting the cores that were found into rows and columns."""

from dataclasses import dataclass, replace

import numpy as np

from gleason.errors import SlideError
from gleason.geometry import Array
from gleason.tma.spots import Spots
from gleason.tma.straighten import Straightening, straighten

NO_CORE = -1

# In pitches:
_CLOSE = 0.3
_ON_LINE = 0.38
_MIN_SPACING = 0.68
_AISLE = 1.4

_MAX_OFF_GRID = 0.2  # of the whole cores
_MAX_MARKERS_IN_LINE = 3


@dataclass(frozen=True)
class Lines:
    """The rows, or the columns, that hold a core. Distances are in pitches."""

    offsets: Array
    shifts: Array
    """How far each line's cores are moved along it: 0, or half a step in every other line of a staggered array."""

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, kept: Array) -> "Lines":
        return Lines(self.offsets[kept], self.shifts[kept])

    @property
    def spacing(self) -> float:
        """From one line to the next, where no aisle is between them."""
        return float(np.percentile(np.diff(self.offsets), 30, method="lower")) if len(self) > 1 else 1.0

    @property
    def is_aisle(self) -> Array:
        """For each gap between two lines."""
        return np.diff(self.offsets) > _AISLE * self.spacing

    def extended(self, numbers: Array, count: int) -> "Lines":
        """`count` lines, of which these have the given `numbers`. The others are empty, and spaced evenly."""
        wanted = np.arange(count)
        beyond = wanted - wanted.clip(numbers[0], numbers[-1])
        offsets = np.interp(wanted, numbers, self.offsets) + beyond * self.spacing
        nearest = np.abs(wanted[:, None] - numbers).argmin(axis=1)
        stagger = self.shifts[np.abs(self.shifts).argmax()]
        alternates = (wanted - numbers[nearest]) % 2 == 1
        return Lines(offsets, np.where(alternates, stagger - self.shifts[nearest], self.shifts[nearest]))


@dataclass(frozen=True)
class Grid:
    """One way to read the cores as rows and columns."""

    rows: Lines
    columns: Lines
    cores: Array
    """By row and column: an index into the spots, or `NO_CORE`."""
    straightening: Straightening

    @property
    def is_filled(self) -> Array:
        return self.cores != NO_CORE

    @property
    def places(self) -> Array:
        """By row and column: the x and y at which a core belongs on the slide."""
        xs = self.columns.offsets + self.rows.shifts[:, None]
        ys = self.rows.offsets[:, None] + self.columns.shifts
        return self.straightening.to_slide(np.stack([xs, ys], axis=-1))

    def keeping(self, rows: Array, columns: Array) -> "Grid":
        return replace(self, rows=self.rows[rows], columns=self.columns[columns], cores=self.cores[rows][:, columns])

    def without_empty_lines(self) -> "Grid":
        return self.keeping(self.is_filled.sum(axis=1) > 0, self.is_filled.sum(axis=0) > 0)

    def without_markers(self) -> "Grid":
        """The grid without the few cores that lie beyond an aisle at its edge, or alone off a corner."""
        filled = self.is_filled
        in_row, in_column = filled.sum(axis=1), filled.sum(axis=0)
        is_marker = _marker_lines(self.rows, in_row)[:, None] | _marker_lines(self.columns, in_column)
        if min(in_row.max(), in_column.max()) > 2:
            for row, column in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
                is_marker[row, column] |= in_row[row] == in_column[column] == 1
        if is_marker[filled].all():
            return self
        return replace(self, cores=np.where(is_marker, NO_CORE, self.cores)).without_empty_lines()


def find_grids(spots: Spots) -> list[Grid]:
    """The ways in which the cores can be read as a grid. Raises SlideError if there is none."""
    grids = []
    # The middle of a fragment is not the middle of its core.
    for straightening in straighten(spots.centres[spots.is_whole], spots.radius):
        points = straightening.from_slide(spots.centres)
        candidates = [_sort_into_grid(spots, straightening, points, *each) for each in _numberings(points)]
        if _is_regular(candidates[0], spots):
            grids += [grid for grid in candidates if _is_regular(grid, spots)]
    if not grids:
        raise SlideError(
            "too many cores lie in no row or column, so the tissue does not form a grid; "
            "grade images of single cores with --specimen tma-core"
        )
    return grids


def _is_regular(grid: Grid, spots: Spots) -> bool:
    """Whether nearly every whole core lies close to its place in the grid."""
    if not grid.cores.size:
        return False
    cores = grid.cores[grid.is_filled]
    drift = np.linalg.norm(spots.centres[cores] - grid.places[grid.is_filled], axis=1) / grid.straightening.pitch
    whole = spots.is_whole.sum()
    return bool(whole - np.sum(spots.is_whole[cores] & (drift < _CLOSE)) <= max(1, _MAX_OFF_GRID * whole))


def _numberings(points: Array) -> list[tuple[Array, Array]]:
    """For each way to number the cores: how far each core is staggered, and the least step, both in x and y."""
    unshifted = np.zeros_like(points)
    for axis in (0, 1):
        shifts = unshifted.copy()
        shifts[:, axis] = _stagger(points[:, axis], points[:, 1 - axis])
        if shifts.any():
            half_steps = np.ones(2)
            half_steps[axis] = shifts.max()
            # A shifted core may share its number with the core before it or after it, or have a number of its own.
            return [(shifts, np.ones(2)), (-shifts, np.ones(2)), (unshifted, half_steps)]
    return [(unshifted, np.ones(2))]


def _stagger(along: Array, across: Array) -> Array:
    """For each core, half a step if its line is staggered against the fullest line, or else 0."""
    line_of = _nearest(across, _line_offsets(across, 1))
    reference = np.sort(along[line_of == np.bincount(line_of).argmax()])
    if len(reference) < 2:
        return np.zeros(len(along))
    steps = np.concatenate([np.diff(np.sort(along[line_of == line])) for line in np.unique(line_of)])
    step = np.median(steps[steps <= 1.3 * np.percentile(steps, 25, method="lower")])
    distance = np.abs(along[:, None] - reference).min(axis=1) / step
    in_step = np.bincount(line_of, distance < 0.25)
    out_of_step = np.bincount(line_of, (distance >= 0.25) & (distance < 0.75))
    is_staggered = (out_of_step > in_step)[line_of]
    return np.where(is_staggered, step / 2, 0) if is_staggered.mean() > _MAX_OFF_GRID else np.zeros(len(along))


def _sort_into_grid(spots: Spots, straightening: Straightening, points: Array, shifts: Array, steps: Array) -> Grid:
    aligned = points - shifts
    xs, ys = (_line_offsets(aligned[:, axis], steps[axis]) for axis in (0, 1))
    column_of, row_of = _nearest(aligned[:, 0], xs), _nearest(aligned[:, 1], ys)
    drift = np.abs(aligned - np.column_stack([xs[column_of], ys[row_of]]))
    cores = np.full((len(ys), len(xs)), NO_CORE)
    row_shifts, column_shifts = np.zeros(len(ys)), np.zeros(len(xs))
    for index in np.argsort(spots.fullness):  # so that the fullest piece at a position is the one that stays
        if (drift[index] < _ON_LINE).all():
            cores[row_of[index], column_of[index]] = index
            row_shifts[row_of[index]], column_shifts[column_of[index]] = shifts[index]
    return Grid(Lines(ys, row_shifts), Lines(xs, column_shifts), cores, straightening).without_empty_lines()


def _line_offsets(offsets: Array, step: float) -> Array:
    """Where the lines lie. The fullest are taken first, so that a stray core adds one only where there is room."""
    lines = []
    while len(offsets):
        together = np.abs(offsets[:, None] - offsets) < _ON_LINE * step
        lines.append(offsets[together[together.sum(axis=1).argmax()]].mean())
        offsets = offsets[np.abs(offsets - lines[-1]) > _MIN_SPACING * step]
    return np.sort(lines)


def _nearest(offsets: Array, lines: Array) -> Array:
    return np.abs(offsets[:, None] - lines).argmin(axis=1)


def _marker_lines(lines: Lines, counts: Array) -> Array:
    """Which lines have an aisle between them and the array, and only a few cores."""
    is_sparse = counts <= min(_MAX_MARKERS_IN_LINE, counts.max() / 2)
    block_of = np.concatenate([[0], np.cumsum(lines.is_aisle)])
    array_blocks = block_of[~is_sparse]
    return (block_of < array_blocks[0]) | (block_of > array_blocks[-1])
