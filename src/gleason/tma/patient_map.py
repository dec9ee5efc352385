"""Which patient each position of a tissue microarray belongs to."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from gleason.datasets.tables.rows import NO_VALUE, Record, check_cell, column_name, parse_rows, read_grids
from gleason.errors import TableError

_EMPTY = ("", "-", "–", "empty", "blank", "none", *map(str.lower, NO_VALUE))
_MARKER = "marker"
_PARTIAL_LIST = 1 / 3  # of the slide's positions
_BORDER_LINES = 2  # markers may run along opposite edges


@dataclass(frozen=True)
class TmaMap:
    path: Path
    patients: list[list[str]]
    """By row and column. Empty at an unused position, and at a marker."""
    markers: frozenset[tuple[int, int]]
    """The zero-based row and column of each core that is no patient's."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.patients), len(self.patients[0])

    @property
    def expects_core(self) -> list[list[bool]]:
        return [
            [bool(patient) or (row, column) in self.markers for column, patient in enumerate(patients)]
            for row, patients in enumerate(self.patients)
        ]


def position_name(row: int, column: int) -> str:
    """From zero-based indices to `A1`, ..., `Z1`, `AA1`."""
    return _row_letters(row) + str(column + 1)


def split_position(name: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"([A-Z]{1,2})[\s_-]*(\d{1,3})", name.upper())):
        raise ValueError(f"{name!r} is not a position such as B7")
    return match[1], int(match[2])


def _row_letters(row: int) -> str:
    return (_row_letters(row // 26 - 1) if row >= 26 else "") + ascii_uppercase[row % 26]


def _row_index(letters: str) -> int:
    last = ascii_uppercase.index(letters[-1])
    return last + 26 * (_row_index(letters[:-1]) + 1) if len(letters) > 1 else last


def read_tma_map(path: Path, rows: int, columns: int) -> TmaMap:
    """The map in a table of `position` and `patient`, or in a grid of ids.

    The `rows` and `columns` found on the slide only tell a title from a row, and a partial table from a whole one.
    """
    grids = read_grids(path)
    if any(column_name(cell) == "position" for grid in grids for row in grid for cell in row):
        cells = _from_table(path, rows, columns)
    else:
        cells = _from_grid(max(grids, key=lambda grid: sum(bool(cell) for row in grid for cell in row)), rows)
        _check_grid(path, cells)
    patients = [["" if cell.lower() in (*_EMPTY, _MARKER) else cell for cell in row] for row in cells]
    if not any(map(any, patients)):
        raise TableError(f"the map {path} names no patient")
    markers = frozenset(
        (row, column) for row, line in enumerate(cells) for column, cell in enumerate(line) if cell.lower() == _MARKER
    )
    return TmaMap(path, patients, markers)


def _from_table(path: Path, rows: int, columns: int) -> list[list[str]]:
    listed: dict[tuple[int, int], str] = {}

    def parse(record: Record) -> None:
        letters, number = split_position(record.get("position", ""))
        if number == 0:
            raise ValueError(f"{letters}0 is not a position: columns are numbered from 1")
        place = _row_index(letters), number - 1
        if place in listed:
            raise ValueError(f"{position_name(*place)} is listed twice")
        listed[place] = record.get("patient", "")

    parse_rows(path, ["position", "patient"], parse)
    height, width = (max(indices) + 1 for indices in zip(*listed, strict=True))
    lines_left_out = max(rows - height, columns - width)
    if len(listed) <= _PARTIAL_LIST * rows * columns or lines_left_out > _BORDER_LINES:  # too much to be markers
        height, width = max(height, rows), max(width, columns)
    return [[listed.get((row, column), "") for column in range(width)] for row in range(height)]


def _from_grid(grid: list[list[str]], rows: int) -> list[list[str]]:
    """The grid without its title, its headings, or its blank rows and columns, which are aisles."""
    grid = [row for row in grid if any(row)]
    width = max(map(len, grid), default=0)
    grid = [row + [""] * (width - len(row)) for row in grid]
    titles = 0
    while titles < len(grid) - 1 and _could_be_title(grid[titles]):
        titles += 1
    has_heading = len(grid) > titles + 1 and _is_heading(grid[titles], grid[titles + 1 :])
    grid = grid[titles if has_heading else min(titles, max(0, len(grid) - rows)) :]
    columns = [column[1:] if has_heading else column for column in zip(*grid, strict=True) if any(column)]
    if columns and _are_row_letters(list(columns[0])):
        columns = columns[1:]
    return [list(row) for row in zip(*columns, strict=True)]


def _check_grid(path: Path, cells: list[list[str]]) -> None:
    try:
        for row, line in enumerate(cells):
            for column, cell in enumerate(line):
                check_cell(f"patient at {position_name(row, column)}", " ".join(cell.splitlines()))
    except ValueError as error:
        raise TableError(f"{path}: {error}") from error


def _could_be_title(row: list[str]) -> bool:
    return len(row) > 2 and not any(row[1:]) and row[0].lower() not in (*_EMPTY, _MARKER)


def _is_heading(row: list[str], below: list[list[str]]) -> bool:
    """Whether `row` numbers the columns, as against holding patients 1, 2, 3 and so on."""
    labels = next(column for column in zip(row, *below, strict=True) if any(column))
    has_row_letters = _are_row_letters(list(labels[1:]))
    numbers = [cell for cell in row if cell]
    if has_row_letters and labels[0]:
        numbers = numbers[1:]
    if numbers != [str(number + 1) for number in range(len(numbers))]:
        return False
    ids = [int(cell) for line in below for cell in line if re.fullmatch(r"[0-9]{1,9}", cell)]
    ids_count_on = len(numbers) < min(ids, default=0) <= 3 * len(numbers)
    return has_row_letters or not ids_count_on


def _are_row_letters(cells: list[str]) -> bool:
    return [cell.upper() for cell in cells] == [_row_letters(row) for row in range(len(cells))]
