"""Text tables and Excel workbooks as rows of cells, holding what a spreadsheet program would show."""

import csv
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import IO

from defusedxml import ElementTree

from gleason.errors import TableError

MAX_TABLE_BYTES = 200 << 20
MAX_SHEET_CELLS = 20_000_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
UNCALCULATED = "#UNCALCULATED"
"""Stands for a formula whose value is not in the file, as after a program such as openpyxl has saved it."""

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
_UNSUPPORTED_SUFFIXES = {".xls", ".xlsb", ".ods", ".numbers"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", *_WORKBOOK_SUFFIXES, *_UNSUPPORTED_SUFFIXES}

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

Cells = list[list[str]]


@dataclass(frozen=True)
class Sheet:
    """One way to read a file: a visible worksheet, or its text cut at one kind of separator."""

    rows: Cells
    fault: str = ""
    """Why rows are missing, if this is the right way to read the file."""
    title: str = ""
    """Of a worksheet."""


def read_sheets(path: Path) -> list[Sheet]:
    try:
        _check_size(path, path.stat().st_size)
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise TableError(f"{path} is a kind of spreadsheet that is not supported; save it as .xlsx")
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            return _read_workbook(path)
        lines = io.StringIO(_read_text(path), newline=None).readlines()
        return [_split_lines(lines, separator) for separator in _SEPARATORS]
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, locked by a password or no workbook; save it again"
        raise TableError(f"{path} cannot be read as a table: {cause}") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise TableError(f"{path} is past the limit of {MAX_TABLE_BYTES >> 20} MB for a table")


def _read_text(path: Path) -> str:
    from charset_normalizer import from_bytes  # slow to load, and most runs read no table

    # Ids and paths are no prose. Given no sample to judge as prose, it takes the first encoding that decodes it all.
    data = path.read_bytes()
    text = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if text is None:
        raise TableError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as 'CSV UTF-8' or as .xlsx")
    return str(text)


def _split_lines(lines: list[str], separator: str) -> Sheet:
    lines = [*lines, "\n"]  # so that a quote left open in the last row also runs over a line's end
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: Cells = []
    start = width = 0
    try:
        for cells in reader:
            if reader.line_num - start > 1:
                _check_one_row(lines[start : reader.line_num], separator, width)
            rows.append([_unescape(cell.strip()) for cell in cells])
            start, width = reader.line_num, max(width, len(cells))
    except csv.Error:
        return Sheet(rows, f'row {len(rows) + 1} opens a quote (") that takes in the lines below; close or remove it')
    return Sheet(rows)


def _check_one_row(lines: list[str], separator: str, width: int) -> None:
    """Raise csv.Error unless these lines are one row with line breaks in a cell, and not rows that a quote joins."""
    list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    full_rows = sum(line.count(separator) >= width - 1 for line in lines)
    if width and full_rows > 1:
        raise csv.Error


def _unescape(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _read_workbook(path: Path) -> list[Sheet]:
    from openpyxl.reader.excel import ExcelReader  # slow to load, and few tables need it

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    sheets = []
    cells = 0

    def count(more: int) -> None:
        nonlocal cells
        cells += more
        if cells > MAX_SHEET_CELLS:
            raise TableError(f"{path} is past the limit of {MAX_SHEET_CELLS:,} cells for a spreadsheet")

    with path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True)
        reader.read()
        parts = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
        for worksheet in reader.wb.worksheets:
            if worksheet.sheet_state != "visible":
                continue
            worksheet.reset_dimensions()  # a sheet's own claim pads every row, or cuts it
            rows: Cells = []
            for row in worksheet.rows:
                count(len(row) + 1)
                rows.append([_as_shown(cell.value, cell.number_format) for cell in row])
            with reader.archive.open(parts[worksheet.title]) as part:
                ranges, uncalculated = _merged_and_uncalculated(part)
            for line, column in uncalculated:
                rows[line][column] = UNCALCULATED
            count(sum(len(columns) * len(rows[lines.start : lines.stop]) for lines, columns in ranges))
            _fill_merged(rows, ranges)
            sheets.append(Sheet(rows, title=worksheet.title))
    return sheets


def _as_shown(value: object, number_format: str | None) -> str:
    """A cell's text. A fraction keeps all its digits, however few are shown."""
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        pieces = re.findall(r'"[^"]*"|\[.*?]|[\\_].|General|.', (number_format or "").partition(";")[0])
        if "%" in pieces:
            return f"{100 * value:.12g}%"
        if value >= 0 and value % 1 == 0:
            return _format_whole_number(int(value), pieces)
    return str(value).strip()


def _format_whole_number(number: int, pieces: list[str]) -> str:
    """The number in a format of digits and fixed text, such as `00000` or `"P-"000`. Other pieces leave it plain."""
    # Brackets hold a colour or a locale, and an underscore leaves a gap.
    pieces = ["#" if piece == "General" else piece for piece in pieces if not piece.startswith(("[", "_"))]
    places = [index for index, piece in enumerate(pieces) if piece in ("0", "#")]
    if not places or any(len(piece) == 1 and piece not in "0#-/() " for piece in pieces):
        return str(number)
    shown = [piece.strip('"').removeprefix("\\") for piece in pieces]
    digits = str(number).zfill(pieces.count("0"))
    for place in reversed(places[1:]):
        digits, shown[place] = digits[:-1], digits[-1:]
    shown[places[0]] = digits
    return "".join(shown).strip()


def _merged_and_uncalculated(worksheet_xml: IO[bytes]) -> tuple[list[tuple[range, range]], list[tuple[int, int]]]:
    """The rows and columns of each merged cell, and the row and column of each formula without a value, from 0.

    Reading a workbook's values as a stream, openpyxl tells of neither.
    """
    from openpyxl.worksheet.cell_range import CellRange

    ranges, uncalculated = [], []
    for _, element in ElementTree.iterparse(worksheet_xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            cells = CellRange(element.get("ref"))
            ranges.append((range(cells.min_row - 1, cells.max_row), range(cells.min_col - 1, cells.max_col)))
        elif tag == "c" and element.find("{*}f") is not None:
            is_text = element.get("t") == "str"  # which may rightly be empty
            if not (is_text or element.findtext("{*}v")):
                cell = CellRange(element.get("r"))
                uncalculated.append((cell.min_row - 1, cell.min_col - 1))
        elif tag == "row":
            element.clear()
    return ranges, uncalculated


def _fill_merged(rows: Cells, ranges: list[tuple[range, range]]) -> None:
    """Repeat a merged cell's value in every cell that it covers. A title above the table stays one cell."""
    table_start = next((number for number, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    for lines, columns in ranges:
        if not table_start <= lines.start < len(rows) or columns.start >= len(rows[lines.start]):
            continue
        value = rows[lines.start][columns.start]
        for row in rows[lines.start : lines.stop]:
            row.extend([""] * (columns.stop - len(row)))
            row[columns.start : columns.stop] = [value] * len(columns)
