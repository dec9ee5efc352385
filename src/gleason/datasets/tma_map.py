"""Which patient each position of a tissue microarray belongs to."""

import re
from pathlib import Path
from string import ascii_uppercase

from gleason.datasets.manifest import parse_rows
from gleason.datasets.tables import Record, column_name, read_grids
from gleason.errors import TableError

_EMPTY = ("", "-", "–", "empty", "blank", "none", "n/a")


def position_name(row: int, column: int) -> str:
    """From zero-based indices to `A1`, ..., `Z1`, `AA1`."""
    return _row_letters(row) + str(column + 1)


def split_position(name: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"([A-Z]{1,2})[\s_-]*(\d{1,3})", name.upper())):
        raise ValueError(f"{name!r} is not a position such as B7")
    return match[1], int(match[2])


def _row_letters(row: int) -> str:
    return (_row_letters(row // 26 - 1) if row >= 26 else "") + ascii_uppercase[row % 26]


def read_tma_map(path: Path, rows: int, columns: int) -> dict[str, str]:
    """Patients by position, from a table of `position` and `patient` or from a grid of ids, for a known grid."""
    positions = [position_name(row, column) for row in range(rows) for column in range(columns)]
    found = f"the slide has {rows} rows and {columns} columns"
    grids = read_grids(path)
    if any(column_name(cell) == "position" for grid in grids for row in grid for cell in row):
        patients = _from_table(path)
        if outside := [name for name in patients if name not in positions]:
            raise TableError(f"the map {path} does not fit: it names {', '.join(outside[:8])}, but {found}")
    else:
        grid = _ids(max(grids, key=lambda grid: sum(bool(cell) for row in grid for cell in row)), rows, columns)
        if (shape := (len(grid), len(grid[0]) if grid else 0)) != (rows, columns):
            raise TableError(f"the map {path} does not fit: it has {shape[0]} rows and {shape[1]} columns, but {found}")
        patients = dict(zip(positions, (cell for row in grid for cell in row), strict=True))
    return {name: patient for name, patient in patients.items() if patient.lower() not in _EMPTY}


def _from_table(path: Path) -> dict[str, str]:
    patients: dict[str, str] = {}

    def parse(record: Record) -> None:
        name = "{}{}".format(*split_position(record.get("position", "")))
        if name in patients:
            raise ValueError(f"{name} is listed twice")
        patients[name] = record.get("patient", "")

    parse_rows(path, ["position", "patient"], parse)
    return patients


def _ids(grid: list[list[str]], rows: int, columns: int) -> list[list[str]]:
    """The grid without its title, its row and column headings, or its empty rows and columns, which are aisles."""
    grid = [row for row in grid if any(row)]
    width = max(map(len, grid), default=0)
    grid = [row + [""] * (width - len(row)) for row in grid]
    while len(grid) > rows and columns > 2 and grid[0][0] and not any(grid[0][1:]):
        grid = grid[1:]
    numbered = [str(number + 1) for number in range(columns)]
    if len(grid) > rows and [cell for cell in grid[0] if cell][-columns:] == numbered:
        grid = grid[1:]
    kept = [column for column in zip(*grid, strict=True) if any(column)]
    if kept and [cell.upper() for cell in kept[0]] == [_row_letters(row) for row in range(len(grid))]:
        kept = kept[1:]
    return [list(row) for row in zip(*kept, strict=True)]
