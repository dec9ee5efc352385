"""Which patient each position of a tissue microarray belongs to."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from gleason.datasets.ids import alike_ids
from gleason.datasets.tables.rows import (
    TableRow,
    check_cell,
    column_name,
    is_placeholder,
    parse_rows,
    read_grids,
    refuse,
)
from gleason.datasets.tables.sheets import Cells
from gleason.errors import TableError
from gleason.geometry import Array

_MARKER = "marker"
_NO_PATIENT = ("empty", "blank", _MARKER)
_PARTIAL_LIST = 1 / 3  # of the slide's positions
_BORDER_LINES = 2  # markers may run along opposite edges


@dataclass(frozen=True)
class TmaMap:
    path: Path
    patients: list[list[str]]
    """By row and column. Empty at an unused position, and at a marker."""
    is_marker: Array
    """By row and column: whether the core there is no patient's."""

    @property
    def expects_core(self) -> Array:
        return (np.array(self.patients) != "") | self.is_marker


def position_name(row: int, column: int) -> str:
    """From zero-based indices to `A1`, ..., `Z1`, `AA1`."""
    return _row_letters(row) + str(column + 1)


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
        cells = _from_grid(path, max(grids, key=lambda grid: sum(bool(cell) for row in grid for cell in row)), rows)
        _check_grid(path, cells)
    patients = [[cell if _is_id(cell) else "" for cell in row] for row in cells]
    ids = ((cell, position_name(row, column)) for row, line in enumerate(patients) for column, cell in enumerate(line))
    refuse(f"it is not certain whose cores the map {path} holds:", list(alike_ids("patient", ids)))
    if not any(map(any, patients)):
        raise TableError(f"the map {path} names no patient")
    return TmaMap(path, patients, np.strings.lower(cells) == _MARKER)


def _from_table(path: Path, rows: int, columns: int) -> list[list[str]]:
    listed: dict[tuple[int, int], str] = {}

    def parse(record: TableRow) -> None:
        name = record.get("position", "")
        if not (match := re.fullmatch(r"([A-Z]{1,2})[\s_-]*(\d{1,3})", name.upper())):
            raise ValueError(f"{name!r} is not a position such as B7")
        if not int(match[2]):
            raise ValueError(f"{match[1]}0 is not a position: columns are numbered from 1")
        place = _row_index(match[1]), int(match[2]) - 1
        if place in listed:
            raise ValueError(f"{position_name(*place)} is listed twice")
        listed[place] = record.get("patient", "")

    parse_rows(path, ["position", "patient"], parse)
    height, width = (max(indices) + 1 for indices in zip(*listed, strict=True))
    lines_left_out = max(rows - height, columns - width)
    if len(listed) <= _PARTIAL_LIST * rows * columns or lines_left_out > _BORDER_LINES:  # too much to be markers
        height, width = max(height, rows), max(width, columns)
    return [[listed.get((row, column), "") for column in range(width)] for row in range(height)]


def _from_grid(path: Path, grid: Cells, rows: int) -> Cells:
    """The grid without its title, headings and footer, or its blank rows and columns, which are aisles."""
    grid = [row for row in grid if any(row)]
    width = max(map(len, grid), default=0)
    grid = [row + [""] * (width - len(row)) for row in grid]
    while len(grid) > 1 and _is_note(grid[-1]):
        grid.pop()
    titles = 0
    while titles < len(grid) - 1 and _could_be_title(grid[titles]):
        titles += 1
    if inside := _inside_headings(path, _transposed(_transposed(grid[titles:]))):
        return inside
    has_heading = len(grid) > titles + 1 and _is_heading(grid[titles], grid[titles + 1 :])
    grid = grid[titles if has_heading else min(titles, max(0, len(grid) - rows)) :]
    columns = [column[1:] if has_heading else column for column in _transposed(grid)]
    if columns and _are_row_labels(columns[0], columns[1:]):
        columns = columns[1:]
    return [list(row) for row in zip(*columns, strict=True)]


def _inside_headings(path: Path, grid: Cells) -> Cells:
    """The cells of a grid that has a corner, and headings along both its top and its left. Empty for any other."""
    if len(grid) < 2:
        return []
    (corner, *headings), *body = grid
    labelled, filled = _count([row[0] for row in body]), [cell for cell in headings if cell]
    if corner.isdecimal() or corner.lower() == _MARKER or not labelled or not _count(filled):
        return []
    strays = [row[0] for row in body[labelled:] if sum(map(bool, row)) > 2 and row[1:] != headings]  # no footers
    if strays := filled[_count(filled) :] or strays:
        raise TableError(
            f"{path}: the headings stop counting at {strays[0]!r}; "
            "give one grid, whose rows and columns are headed A, B, C or 1, 2, 3 from the top left"
        )
    labels, *columns = _transposed(grid[: labelled + 1])
    columns = [column[1:] for column in columns if column != ["", *labels[1:]]]  # they may be repeated at the right
    return [list(row) for row in zip(*columns, strict=True)]


def _transposed(grid: Cells) -> Cells:
    """The columns that are not blank."""
    return [list(column) for column in zip(*grid, strict=True) if any(column)]


def _check_grid(path: Path, cells: list[list[str]]) -> None:
    try:
        for row, line in enumerate(cells):
            for column, cell in enumerate(line):
                check_cell(f"patient at {position_name(row, column)}", " ".join(cell.splitlines()))
    except ValueError as error:
        raise TableError(f"{path}: {error}") from error


def _is_id(cell: str) -> bool:
    return not is_placeholder(cell) and cell.lower() not in _NO_PATIENT


def _could_be_title(row: list[str]) -> bool:
    return len(row) > 2 and not any(row[1:]) and _is_id(row[0])


def _is_note(row: list[str]) -> bool:
    """Whether all that `row` holds is one cell of prose."""
    first, *others = filter(None, row)
    return not others and (len(first.split()) > 2 or ": " in first)


def _is_heading(row: list[str], below: Cells) -> bool:
    """Whether `row` counts the columns, as against holding patients 1, 2, 3 and so on."""
    filled, ids = [cell for cell in row if cell], [cell for line in below for cell in line]
    if _count(filled) < len(filled):
        return False
    if filled[0][0].isdecimal():
        return not len(filled) < _least_number(ids) <= 3 * len(filled)
    return not any(len(cell) == 1 and cell.isalpha() for cell in ids)


def _are_row_labels(column: list[str], others: Cells) -> bool:
    """Numbers count the rows only if the patients beside them are not numbered likewise."""
    least = _least_number([cell for line in others for cell in line])
    return _count(column) == len(column) and not (column[0][0].isdecimal() and 0 < least <= 3 * len(column))


def _least_number(cells: list[str]) -> int:
    return min((int(cell) for cell in cells if re.fullmatch(r"[0-9]{1,9}", cell)), default=0)


def _count(cells: list[str]) -> int:
    """How many of the first cells count A, B, C or 1, 2, 3, as `Row A` and `Column 01` do too."""
    for index, cell in enumerate(cells):
        if re.sub(r"^(ROW|COLUMN|COL)?[\s._]*0*|\.0$", "", cell.upper()) not in (_row_letters(index), str(index + 1)):
            return index
    return len(cells)
