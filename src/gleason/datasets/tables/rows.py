"""Reading tables as people save them, and writing them so that a spreadsheet shows text as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from gleason.datasets.tables.sheets import FORMULA_STARTS, UNCALCULATED, Cells, Sheet, read_sheets
from gleason.errors import TableError, UsageError, listing
from gleason.files import Written
from gleason.slides.formats import IMAGE_SUFFIXES

T = TypeVar("T")

NO_VALUE = re.compile(r"NA|<NA>|N/A|n/a|NaN|nan|NULL|'--|\[(Not [A-Za-z]+|Unknown)]|")
"""What R, pandas, databases, TCGA and people write for an empty cell."""
_NO_ID = re.compile(
    r"not(available|applicable|evaluated|given|known|provided|recorded|reported|specified)"
    r"|anonymous|missing|nan?|none|null|pending|tbd|unk|unknown|"
)
_DITTO = re.compile(r"""[\s-]*(["“”„〃^↑]+|''|,,|ditto|idem|(see|as) above|same( as above)?)[\s.-]*""", re.IGNORECASE)
ID_COLUMNS = frozenset({"patient", "case", "part", "block"})

_HEADER_WITHIN_ROWS = 20
_PATH_COLUMNS = ("image", "mask", "tma_map")
_INVISIBLE = str.maketrans("\u00a0\u2007\u202f", "   ", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_HEADING_ENDS = ("", "id", "identifier", "no", "nr", "number", "code", "name", "file", "filename", "path")
_PATIENT_NAMES = {"patientname", "patname", "subjectname"}  # which must not reach the outputs
_SYNONYMS = {
    "image": ("slide",),
    "patient": ("pat", "subject"),
    "case": ("accession",),
    "score": ("gleasonscore", "gleason"),
    "grade_group": ("gg", "gleasongradegroup", "isup", "isupgrade", "isupgroup", "isupgradegroup"),
    "primary": ("gleasonprimary", "gleasonpatternprimary", "primarygleason", "primarygleasongrade", "primarypattern"),
    "secondary": (
        "gleasonsecondary",
        "gleasonpatternsecondary",
        "secondarygleason",
        "secondarygleasongrade",
        "secondarypattern",
    ),
    "cribriform": ("crib", "cribriformglands", "cribriformgrowth", "cribriformpattern", "cribriformpresent", "g4c"),
    "intraductal": ("idc", "idcp", "intraductalcarcinoma"),
    "mpp": ("micronsperpixel", "mppµm", "mppum", "mppµmpx", "mppumpx", "µmpx", "umpx"),
}

TableRow = dict[str, str]
"""A row's filled cells, by column. An id that is said to be unknown is there, as the empty text."""


def visible_text(cell: str) -> str:
    """The cell as it looks, so that ids which look the same are the same: a non-breaking space becomes a space."""
    if cell.isascii():
        return cell
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def is_placeholder(cell: str) -> bool:
    """Whether a cell that should hold an id says that there is none, as `-`, `n.a.` and `[Not Available]` do."""
    return bool(_NO_ID.fullmatch(re.sub(r"[][\s()<>'./?*_–—-]", "", cell.lower())))


def column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", visible_text(heading).strip().lower())


def read_grids(path: Path) -> list[Cells]:
    """Every way to read a file that may have no header as rows of cells: one per sheet, or one per separator."""
    sheets = read_sheets(path)
    if sheets:
        _require_whole(path, max(sheets, key=lambda sheet: max(map(len, sheet.rows), default=0)))
    return [[[visible_text(cell) for cell in row] for row in sheet.rows] for sheet in sheets]


class Table:
    """A file's rows under its header, which is the first row with every `required` column.

    A required or optional column is also found under a heading such as `Patient ID`.
    """

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self._path, self._required, self._sheets = path, required, read_sheets(path)
        self._sheet, self._header_number = _find_header(path, self._sheets, required)
        self._headings = self._sheet.rows[self._header_number - 1]

    def rows(self, optional: Sequence[str] = (), *, others: bool = True) -> dict[int, TableRow]:
        """The filled rows by their number in a spreadsheet. The `others` keep their headings, or are not read."""
        header = [name if others or name in (*self._required, *optional) else "" for name in self._header(optional)]
        records, too_long = {}, []
        for number, cells in enumerate(self._sheet.rows[self._header_number :], self._header_number + 1):
            if any(cells[len(header) :]):
                too_long.append(f"row {number}")
            elif cells != self._headings:  # joined files repeat their header
                records[number] = _record(self._path, header, cells)
        refuse(f"{self._path} has rows with more cells than its header; quote values that hold a separator:", too_long)
        return {number: record for number, record in records.items() if any(record.values())}

    def other_columns(self, optional: Sequence[str]) -> dict[int, dict[str, str]]:
        """By row, the cells of all but these columns and patients' names, as typed. A repeated heading gains a `_`."""
        columns: dict[str, int] = {}
        for index, (name, cell) in enumerate(zip(self._header(optional), self._headings, strict=True)):
            if name and name not in (*self._required, *optional) and _letters(name) not in _PATIENT_NAMES:
                heading = " ".join(visible_text(cell).split())
                while heading in columns:
                    heading += "_"
                columns[heading] = index
        return {
            number: {heading: cells[index] if index < len(cells) else "" for heading, index in columns.items()}
            for number, cells in enumerate(self._sheet.rows, 1)
        }

    def _header(self, optional: Sequence[str]) -> list[str]:
        header = _renamed(self._path, list(map(column_name, self._headings)), [*self._required, *optional])
        for other in self._sheets:  # a case that went on in another sheet would lose slides, and perhaps its cancer
            if other.title != self._sheet.title and _continues(other, self._sheet, header, key=self._required[0]):
                raise TableError(
                    f"{self._path}: the sheet {other.title!r} has rows that the sheet {self._sheet.title!r} lacks; "
                    "put all the rows on one sheet, or hide the sheet that is not meant"
                )
        return header


def _find_header(path: Path, sheets: Sequence[Sheet], required: Sequence[str]) -> tuple[Sheet, int]:
    """The sheet that holds the table, and the number of its header among that sheet's rows."""
    candidates = []
    for sheet in sheets:
        for number, cells in enumerate(sheet.rows[:_HEADER_WITHIN_ROWS], 1):
            header = [column_name(cell) for cell in cells]
            if _has_columns(header, required):
                candidates.append((sheet, number, header))
    if not candidates:
        for sheet in sheets:
            _require_whole(path, sheet)
        raise TableError(f"{path} has no header row with the column {' and '.join(map(repr, required))}")
    # A lone word, such as "Slide", is more likely a title than a header.
    sheet, number, _ = min(candidates, key=lambda candidate: sum(map(bool, candidate[2])) == 1)
    _require_whole(path, sheet)
    return sheet, number


def _has_columns(header: Sequence[str], columns: Sequence[str]) -> bool:
    return all(name in header or _variants(name, header) for name in columns)


def _continues(other: Sheet, sheet: Sheet, header: Sequence[str], key: str) -> bool:
    """Whether `other` has other rows under like columns. One that only says more of the same slides does not."""
    columns = [name for name in header if name]
    for start, row in enumerate(other.rows[:_HEADER_WITHIN_ROWS], 1):
        own = [column_name(cell) for cell in row if cell]
        shared = [name for name in columns if _has_columns(own, [name])]
        is_alike = key in shared and len(shared) > 1
        if len(own) == len(shared) == len(columns) or (is_alike and key != "image"):
            return other.rows != sheet.rows
        if is_alike:
            images = {cells[header.index(key)] for cells in sheet.rows if len(cells) > header.index(key)} - {""}
            return any(any(cells) and images.isdisjoint(cells) for cells in other.rows[start:])
    if key != "image":
        return False
    endings = {parts[start:] for parts in _image_paths(sheet) for start in range(len(parts))}
    return not _image_paths(other) <= endings


def _image_paths(sheet: Sheet) -> set[tuple[str, ...]]:
    paths = (PureWindowsPath(cell) for row in sheet.rows for cell in row if "." in cell)
    return {path.parts for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}


def _require_whole(path: Path, sheet: Sheet) -> None:
    if sheet.fault:
        raise TableError(f"{path}: {sheet.fault}")


def _variants(column: str, header: Sequence[str]) -> list[str]:
    """The headings that are another way to write `column`."""
    stems = (column.replace("_", ""), *_SYNONYMS.get(column, ()))
    ends = ("",) if column == "specimen" else _HEADING_ENDS  # a specimen's number is not its kind
    spellings = {stem + end for stem in stems for end in ends} - _PATIENT_NAMES
    return [heading for heading in dict.fromkeys(header) if _letters(heading) in spellings]


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading)


def _renamed(path: Path, header: list[str], columns: Sequence[str]) -> list[str]:
    for column in columns:
        if column in header:
            continue
        variants = _variants(column, header)
        if len(variants) > 1:
            raise TableError(f"{path} has the columns {' and '.join(variants)}; rename the one to use to {column!r}")
        header = [column if heading in variants else heading for heading in header]
    return header


def _record(path: Path, header: list[str], cells: list[str]) -> TableRow:
    record: TableRow = {}
    for name, cell in zip(header, cells, strict=False):
        shown = visible_text(cell)
        if shown and name in ID_COLUMNS and is_placeholder(shown) and not _DITTO.fullmatch(shown):
            record.setdefault(name, "")
        elif name and not NO_VALUE.fullmatch(shown):
            text = cell if name.startswith(_PATH_COLUMNS) else shown  # a file's name may really hold such characters
            if record.setdefault(name, text) != text:
                raise TableError(f"{path} has more than one column named {name}")
    return record


def parse_rows(path: Path, required: Sequence[str], parse: Callable[[TableRow], T]) -> list[T]:
    """What `parse` makes of each row of a table. All the bad rows are reported at once."""
    return list(parse_records(path, Table(path, required).rows(), parse, required).values())


def parse_records(
    path: Path, records: Mapping[int, TableRow], parse: Callable[[TableRow], T], checked: Sequence[str]
) -> dict[int, T]:
    """As `parse_rows`, by the rows' numbers, for a table that has been read."""
    parsed, faults = {}, []
    for number, record in records.items():
        try:
            for column in checked:
                check_cell(column, record.get(column, ""))
            parsed[number] = parse(record)
        except (ValueError, UsageError) as error:
            faults.append(f"row {number}: {error}")
    refuse(f"{path} has rows that cannot be used:", faults)
    if not parsed:
        raise TableError(f"{path} has no rows under its header")
    return parsed


def refuse(heading: str, faults: Sequence[str]) -> None:
    """Raise a TableError that lists the faults, if there are any."""
    if faults:
        raise TableError(listing(heading, faults))


def check_cell(column: str, cell: str) -> None:
    """Raise ValueError if the cell shows that its value was lost on the way."""
    if "\n" in cell:
        raise ValueError(f'the {column} runs over several lines; is a quote (") not closed?')
    if re.fullmatch(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)", cell):
        raise ValueError(f"the {column} is {cell}, which a spreadsheet shows for a formula that failed")
    if _DITTO.fullmatch(cell):
        raise ValueError(f"the {column} is {cell}, which stands for another cell; write it out")
    if cell == UNCALCULATED:
        raise ValueError(f"the {column} is a formula without a value; open the workbook in Excel, and save it")
    if re.fullmatch(r"\d([.,]\d+)?E\+[1-9]\d", cell):
        raise ValueError(f"the {column} is {cell}, a long number that a spreadsheet has rounded; format it as text")


def parse_number(text: str) -> float:
    """A number with a decimal point or a decimal comma. `30%` is 0.3."""
    try:
        return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


def parse_answer(record: TableRow, column: str) -> bool | None:
    """A column's yes or no. None if it was not assessed."""
    cell = record.get(column, "").lower().lstrip("'")
    if re.fullmatch(r"y(es)?|t(rue)?|1([.,]0+)?|\+|pos(itive)?|present|identified|seen|focal|extensive", cell):
        return True
    if re.fullmatch(r"no?|none|f(alse)?|0([.,]0+)?|neg(ative)?|absent|not (present|identified|seen)", cell):
        return False
    if is_placeholder(cell) or cell in ("not assessed", "cannot be determined", "equivocal", "indeterminate"):
        return None
    raise ValueError(f"the {column} is {record[column]!r}; write yes or no, or leave it empty")


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None) -> None:
    """A table that somebody has edited is kept beside the new one."""
    Written(path.parent).write(path.name, table_text(rows, columns))


def table_text(rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None) -> str:
    rows = list(rows)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or list(dict.fromkeys(name for row in rows for name in row)))
    writer.writerow({name: _cell(name) for name in writer.fieldnames})
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if value != value else round(value, 6)
    if isinstance(value, str) and value.startswith(FORMULA_STARTS) and not re.fullmatch(r"-[\d.]+", value):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value
