"""Laying a map over the cores that were found, and refusing unless one placement is clearly the right one.

Markers add lines that the map lacks, and a line that has lost every core is not found at all. So every way to pair
the map's lines with the slide's is tried, and scored by how many cores then lie where the map expects one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from gleason.errors import SlideError
from gleason.geometry import Array
from gleason.tma.grid import NO_CORE, Grid, Lines
from gleason.tma.patient_map import TmaMap, position_name

_UNMAPPED = -1
_CLEAR_LEAD = 4  # cores
_SAME_PLACE = 0.4  # in pitches
_DETACHED_WEIGHT = 2 / 3  # a line that stands apart at the edge may well be markers, so its cores prove less
_WELL_FILLED = 0.75  # of the fullest line
_FEW = 0.25  # of the fullest line
_MAX_UNEXPECTED = 0.2  # of the cores
_MAX_UNMAPPED_LINES = 3  # at each edge
_MAX_LOST_LINES = 10  # for each axis
_MAX_PAIRINGS = 1000  # for each axis: with more, too little of the array is left to place it

_REMEDY = (
    "Let the map reach the last row and column, with `marker` for each core that is no patient's, "
    "and `-` for each position with no core"
)


@dataclass(frozen=True)
class _Placement:
    grid: Grid
    rows: Array
    """For each row of the grid, its number in the map, or `_UNMAPPED`."""
    columns: Array
    score: float

    def in_map_order(self, shape: tuple[int, int]) -> Grid:
        """The grid with exactly the map's rows and columns."""
        mapped = self.grid.keeping(self.rows != _UNMAPPED, self.columns != _UNMAPPED)
        rows, columns = self.rows[self.rows != _UNMAPPED], self.columns[self.columns != _UNMAPPED]
        cores = np.full(shape, NO_CORE)
        cores[np.ix_(rows, columns)] = mapped.cores
        all_rows, all_columns = mapped.rows.extended(rows, shape[0]), mapped.columns.extended(columns, shape[1])
        return Grid(all_rows, all_columns, cores, mapped.straightening)


def place_map(tma_map: TmaMap, grids: list[Grid]) -> Grid:
    """A grid whose rows and columns are the map's. Raises SlideError if the map does not fit in exactly one way."""
    expected = tma_map.expects_core
    placements = _best_placements(expected, grids)
    if not placements:
        raise _misfit(tma_map, grids[0])
    best = placements[0]
    placed = best.in_map_order(expected.shape)
    unexpected = _count_unexpected(best, expected)
    same_shape = best.grid.cores.shape == expected.shape and _UNMAPPED not in (*best.rows, *best.columns)
    if not same_shape and unexpected > max(1, _MAX_UNEXPECTED * best.grid.is_filled.sum()):
        raise _misfit(tma_map, grids[0])
    if unexpected:
        _check_orientation(tma_map, grids, unexpected)
        _check_line_ends(tma_map, best, placed)
    for rival in placements[1:]:
        _check_lead(tma_map, placed, rival.in_map_order(expected.shape), best.score - rival.score)
    return placed


def _misfit(tma_map: TmaMap, grid: Grid) -> SlideError:
    rows, columns = tma_map.expects_core.shape
    return SlideError(
        f"the map {tma_map.path} does not fit: it has {rows} rows and {columns} columns with "
        f"{tma_map.expects_core.sum()} cores, but the slide has {len(grid.rows)} rows and {len(grid.columns)} "
        f"columns with {grid.is_filled.sum()} cores. {_REMEDY}"
    )


def _count_unexpected(placement: _Placement, expected: Array) -> int:
    placed = placement.in_map_order(expected.shape)
    return int(placement.grid.is_filled.sum() - (placed.is_filled & expected).sum())


def _check_orientation(tma_map: TmaMap, grids: list[Grid], unexpected: int) -> None:
    """Raise if the map accounts for most of its `unexpected` cores once it is turned or mirrored."""
    for side, turns in product((tma_map.expects_core, tma_map.expects_core.T), range(4)):
        turned = np.rot90(side, turns)
        placements = _best_placements(turned, grids)
        if placements and _count_unexpected(placements[0], turned) <= unexpected / 2:
            raise SlideError(
                f"the map {tma_map.path} fits the slide better when it is turned or mirrored; "
                "write it as the array lies in the picture, with A1 at the top left"
            )


def _check_line_ends(tma_map: TmaMap, best: _Placement, placed: Grid) -> None:
    """Raise if a line has a core too many at one end and one too few at the other: it may have slipped by a place."""
    outside = best.grid.places[best.grid.is_filled & ~np.isin(best.grid.cores, placed.cores)]
    is_missing = tma_map.expects_core & ~placed.is_filled
    for turns in range(4):  # each edge in turn is brought to the left
        places = np.rot90(placed.places, turns)
        if places.shape[1] > 1:
            one_further = (2 * places[:, 0] - places[:, 1])[np.rot90(is_missing, turns)[:, -1]]
            distances = np.linalg.norm(one_further[:, None] - outside, axis=2)
            if (distances < _SAME_PLACE * placed.straightening.pitch).any():
                raise SlideError(
                    f"the map {tma_map.path} fits the slide in more than one way: a row or column has a core too "
                    f"many at one end, and one too few at the other. {_REMEDY}"
                )


def _check_lead(tma_map: TmaMap, best: Grid, rival: Grid, lead: float) -> None:
    """Raise if `rival` gives some core another patient, and too few cores speak against it."""
    patients, expected = np.array(tma_map.patients), tma_map.expects_core
    in_rival = dict(zip(rival.cores.ravel().tolist(), patients.ravel(), strict=True))
    disputed = [
        (row, column)
        for row, column in np.argwhere(best.is_filled & (patients != "")).tolist()
        if in_rival.get(best.cores[row, column]) != patients[row, column]
    ]
    if not disputed:
        return
    # Only places where one placement expects a core, and the other does not, can tell the two apart.
    distances = np.linalg.norm(best.places[expected][:, None] - rival.places[expected], axis=2)
    telling = int(np.sum(distances.min(axis=1) > _SAME_PLACE * best.straightening.pitch))
    if round(lead, 6) < max(telling, 1) / 2:
        raise SlideError(
            f"the map {tma_map.path} fits the slide in more than one way, which leaves the patient in doubt for "
            f"{len(disputed)} of its cores, from {position_name(*disputed[0])} on. A whole row or column may be "
            f"lost, or hold markers. {_REMEDY}"
        )


def _best_placements(expected: Array, grids: list[Grid]) -> list[_Placement]:
    """The best placement, then each that it does not lead by `_CLEAR_LEAD`."""
    placements = [placement for grid in grids for placement in _placements_on(grid, expected)]
    placements.sort(key=lambda placement: -placement.score)
    return [placement for placement in placements if placement.score > placements[0].score - _CLEAR_LEAD]


def _placements_on(grid: Grid, expected: Array) -> list[_Placement]:
    filled = grid.is_filled
    row_pairings = _pairings(grid.rows, filled.sum(axis=1), expected.shape[0])
    column_pairings = _pairings(grid.columns, filled.sum(axis=0), expected.shape[1])
    if not len(row_pairings) or not len(column_pairings):
        return []
    is_detached = _is_detached(grid.rows)[:, None] | _is_detached(grid.columns)
    weights = filled * np.where(is_detached, _DETACHED_WEIGHT, 1)
    padded = np.pad(expected, (0, 1))  # so that `_UNMAPPED` picks a last line, in which no core is expected
    # For each pairing of rows: the score of each column of the grid, taken as each column of the map.
    by_column = weights.T @ padded[row_pairings]
    scores = sum(by_column[:, column, numbers] for column, numbers in enumerate(column_pairings.T))
    return [
        _Placement(grid, row_pairings[row], column_pairings[column], float(np.asarray(scores)[row, column]))
        for row, column in np.argwhere(scores > np.max(scores) - _CLEAR_LEAD)
    ]


def _is_detached(lines: Lines) -> Array:
    detached = np.zeros(len(lines), bool)
    if len(lines) > 2:
        detached[[0, -1]] = lines.is_aisle[[0, -1]]
    return detached


def _pairings(lines: Lines, counts: Array, in_map: int) -> Array:
    """A row for each way to give the slide's lines their numbers among the map's, the plainest first."""
    pairings = []
    for mapped in _mapped_lines(lines, counts, in_map):
        # An aisle may hide as many lost lines as it has room for.
        room = np.floor(np.diff(lines.offsets[mapped]) / lines.spacing - 0.6).clip(0).astype(int)
        lost = in_map - len(mapped)
        for lost_before in _shares(lost, [lost, *room]):
            numbers = np.full(len(lines), _UNMAPPED)
            numbers[mapped] = np.arange(len(mapped)) + np.cumsum(lost_before)
            pairings.append(numbers)
            if len(pairings) > _MAX_PAIRINGS:
                return np.array([])
    return np.array(pairings)


def _mapped_lines(lines: Lines, counts: Array, in_map: int) -> list[Array]:
    """Each choice of lines that could be the map's, while the others hold markers."""
    every = np.arange(len(lines))
    is_array = (counts > _WELL_FILLED * counts.max()) & ~_is_detached(lines)
    sparse = every[1:-1][counts[1:-1] <= _FEW * counts.max()]
    in_aisles = [(), *combinations(sparse, 1), *combinations(sparse, 2)]
    surplus = max(0, np.count_nonzero(~_is_detached(lines)) - in_map)
    edges = range(_MAX_UNMAPPED_LINES + 1)
    choices = set()
    for before, after, inner in product(edges, edges, in_aisles):
        mapped = tuple(line for line in range(before, len(lines) - after) if line not in inner)
        # Well-filled lines are taken for markers only as far as the map has no room for them.
        dropped = is_array.sum() - is_array[list(mapped)].sum()
        if mapped and 0 <= in_map - len(mapped) <= _MAX_LOST_LINES and dropped <= surplus:
            choices.add(mapped)
    return [np.array(mapped) for mapped in sorted(choices, key=lambda mapped: (-len(mapped), mapped))]


def _shares(total: int, limits: list[int]) -> Iterator[tuple[int, ...]]:
    """Every tuple of counts, each within its limit, that sum to `total` or less."""
    if not limits:
        yield ()
        return
    for first in range(min(total, limits[0]) + 1):
        for rest in _shares(total - first, limits[1:]):
            yield (first, *rest)
