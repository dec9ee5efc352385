"""Reading tables as people save them, and writing them so that a spreadsheet shows text as text."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gleason.errors import TableError
from gleason.files import write_atomically

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
MAX_TABLE_BYTES = 200 << 20
MAX_SHEET_CELLS = 20_000_000

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Record = dict[str, str]


def read_grids(path: Path) -> list[list[list[str]]]:
    """Every way to read the file as rows of cells: one per sheet, or one per separator."""
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() == ".xlsx":
            return _read_sheets(path)
        text = path.read_text(encoding="utf-8-sig")
        readers = (csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True) for mark in _SEPARATORS)
        return [[[_unescape(cell.strip()) for cell in row] for row in reader] for reader in readers]
    except UnicodeDecodeError as error:
        raise TableError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from error
    except (OSError, csv.Error, zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, ValueError) as error:
        raise TableError(f"{path} cannot be read as a table: {error}") from error


def _read_sheets(path: Path) -> list[list[list[str]]]:
    import openpyxl  # slow to load, and few tables need it

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    grids: list[list[list[str]]] = []
    cells = 0
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True):
            sheet.reset_dimensions()  # a sheet's own claim pads every row, or cuts it
            grids.append([])
            for row in sheet.values:
                cells += len(row) + 1
                if cells > MAX_SHEET_CELLS:
                    raise TableError(f"{path} is past the limit of {MAX_SHEET_CELLS:,} cells for a spreadsheet")
                grids[-1].append(["" if cell is None else str(cell).strip() for cell in row])
    return grids


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise TableError(f"{path} is past the limit of {MAX_TABLE_BYTES >> 20} MB for a table")


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read_table(path: Path, required: Sequence[str]) -> dict[int, Record]:
    """The filled rows by their number in a spreadsheet. The header is the first row with every required name."""
    for grid in read_grids(path):
        for start, cells in enumerate(grid[:_HEADER_WITHIN_ROWS]):
            header = [column_name(cell) for cell in cells]
            if set(required) <= set(header):
                return _records(path, header, grid, start + 1)
    raise TableError(f"{path} has no header row with the column {' and '.join(map(repr, required))}")


def _records(path: Path, header: list[str], grid: list[list[str]], start: int) -> dict[int, Record]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise TableError(f"{path} has more than one column named {', '.join(sorted(repeated))}")
    rows = {number: cells for number, cells in enumerate(grid[start:], start + 1) if any(cells)}
    if too_long := [str(number) for number, cells in rows.items() if any(cells[len(header) :])]:
        raise TableError(
            f"{path}: more cells than the header has in row {', '.join(too_long)}; quote values that hold a separator"
        )
    return {
        number: {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        for number, cells in rows.items()
    }


def parse_number(text: str) -> float:
    """A number with a decimal point or a decimal comma."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None) -> None:
    write_atomically(path, table_text(rows, columns))


def table_text(rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None) -> str:
    rows = list(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if value != value else round(value, 6)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
