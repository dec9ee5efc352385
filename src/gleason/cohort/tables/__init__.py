"""A cohort's tables and pages, all made from its rows. Only what a change touches is made again."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gleason.cohort.storage import stand_in
from gleason.cohort.tables.case_cores import cores_of
from gleason.cohort.tables.case_summary import summarise_case
from gleason.cohort.tables.columns import (
    CASE_COLUMNS,
    COLUMNS,
    CORE_COLUMNS,
    carried_columns,
    case_rows,
    core_rows,
    summary_rows,
)
from gleason.datasets.tables.rows import table_text
from gleason.files import Written, as_bytes, checksum, names_in
from gleason.report.case import case_file_stem, case_page, case_text
from gleason.report.slide import cohort_index, index_line
from gleason.results import Row
from gleason.results.case import Case
from gleason.results.folder import CASE_PAGES, CASES, CORES, HIDDEN, INDEX, SUMMARY
from gleason.results.slide_record import SlideRecord

_log = logging.getLogger(__name__)

CaseKey = tuple[str, str]

_UNRECORDED = "unrecorded-"
_REPLACED = "this file took the place of one of the case's slides, but has no case; list it in a manifest, and grade it"
_NOT_RECORDED = "a run stopped before it could put this case's new slides on record, and must be run again"


class _RowLines(NamedTuple):
    summary: str
    index_page: str
    cores: str


class _CaseLines(NamedTuple):
    cases: str
    cores: str
    pages_checksum: str


class Tables:
    def __init__(self, out: Path, made: dict[str, Sequence[str]]) -> None:
        self._out = out
        self.made = made
        """The lines of each row and of each case, by what they were made from."""

    def write(self, rows: Sequence[Row], *, check_pages: bool) -> None:
        """Without `check_pages`, the cases' pages are taken to be as this object left them."""
        earlier, self.made = self.made, {}
        tables, pages, carried = Written(self._out), Written(self._out / CASE_PAGES), carried_columns(rows)
        headings = [carried, COLUMNS, CASE_COLUMNS, CORE_COLUMNS, _RowLines._fields, _CaseLines._fields]
        layout = checksum(repr(headings))[:16]
        of_rows, of_cases, page_names = [], [], set[str]()
        for row in rows:
            source = f"{layout} {_source(row)}"
            of_rows.append(_RowLines(*earlier[source]) if source in earlier else _row_lines(row, carried))
            self.made[source] = of_rows[-1]
        for key, members in rows_by_case(self._out, rows).items():
            stem = case_file_stem(key)
            source, names = checksum(" ".join([layout, stem, *map(_source, members)])), (f"{stem}.html", f"{stem}.txt")
            lines = _CaseLines(*earlier[source]) if source in earlier else None
            if not lines or (check_pages and lines.pages_checksum != checksum(b"".join(map(self._page, names)))):
                lines = _write_case(summarise_case(members), pages, names, carried)
            self.made[source] = lines
            of_cases.append(lines)
            page_names.update(names, map(_beside, names))
        for name in pages.names - page_names:
            _remove(pages, name)

        if of_cases:
            _write(tables, CASES, _table((*CASE_COLUMNS, *carried), (lines.cases for lines in of_cases)))
        else:
            _remove(tables, CASES)
        cores = [lines.cores for lines in of_rows] + [lines.cores for lines in of_cases]
        _write(tables, CORES, _table(CORE_COLUMNS, cores))
        _write(tables, SUMMARY, _table((*COLUMNS, *carried), (lines.summary for lines in of_rows)))
        _write(tables, INDEX, cohort_index(rows, [lines.index_page for lines in of_rows]))

    def remove_cases(self) -> None:
        """For when they cannot be written, as on a full disk: left as they were, they might say benign."""
        pages = Written(self._out / CASE_PAGES)
        _remove(Written(self._out), CASES)
        for name in pages.names:
            _remove(pages, name)

    def _page(self, name: str) -> bytes:
        path = self._out / CASE_PAGES / name
        return path.read_bytes() if path.exists() else b""


def _row_lines(row: Row, carried: Mapping[str, str]) -> _RowLines:
    cores = [] if row.result.case else cores_of([row])  # those of a case are listed with it
    summary = _lines(summary_rows(row, carried), (*COLUMNS, *carried))
    return _RowLines(summary, index_line(row), _lines(core_rows(cores), CORE_COLUMNS))


def _write_case(case: Case, pages: Written, names: Sequence[str], carried: Mapping[str, str]) -> _CaseLines:
    texts = case_page(case), case_text(case)
    for name, text in zip(names, texts, strict=True):
        _write(pages, name, text)
    cases = _lines(case_rows(case, carried), (*CASE_COLUMNS, *carried))
    cores = _lines(core_rows(case.whole.needle_cores), CORE_COLUMNS)
    return _CaseLines(cases, cores, checksum(as_bytes("".join(texts))))


def unrecorded_marks(out: Path, records: Iterable[SlideRecord]) -> list[Path]:
    """The files that say that these slides' cases are not all on record. Being empty, they fit on a full disk."""
    cases = {(patient, case) for record in records for patient, case, _ in record.affected_parts}
    return [out / HIDDEN / f"{_UNRECORDED}{case_file_stem(key)}" for key in cases]


def rows_by_case(out: Path, rows: Sequence[Row]) -> dict[CaseKey, list[Row]]:
    """Each case is joined by what it still waits for, and might otherwise pass for benign."""
    cases = defaultdict(list)
    for row in rows:
        if row.result.case:
            cases[row.case_key].append(row)
    for row in rows:
        for patient in row.awaited_by:
            if (patient, patient) in cases and row.result.patient != patient:
                result = row.result.model_copy(update={"patient": patient, "case": patient})
                cases[patient, patient].append(row.model_copy(update={"result": result}))
    for image, patient, case, part in sorted({(row.result.image, *key) for row in rows for key in row.replaces_in}):
        if (patient, case) in cases:
            cases[patient, case].append(_awaited(_REPLACED, image, patient, case, part))
    if marks := {name.removeprefix(_UNRECORDED) for name in names_in(out / HIDDEN) if name.startswith(_UNRECORDED)}:
        for key in (key for key in cases if case_file_stem(key) in marks):
            cases[key].append(_awaited(_NOT_RECORDED, "New slides", *key))
    return dict(cases)


def _awaited(cause: str, image: str, patient: str, case: str, part: str = "") -> Row:
    record = SlideRecord(image=image, patient=patient, case=case, part=part)
    return Row(folder="", result=stand_in(record, "pending", cause), stamp=f"{image} {part}")


def _source(row: Row) -> str:
    return " ".join([row.stamp, row.name, *row.flags])


def _write(files: Written, name: str, text: str) -> None:
    """If another program holds the file, as Excel does on Windows, write beside it and say so."""
    beside = _beside(name)
    try:
        files.write(name, text)
    except PermissionError:
        files.write(beside, text)
        _log.warning("%s is open in another program, or is protected. The current one is %s.", name, beside)
    else:
        with suppress(PermissionError):
            files.remove(beside)


def _beside(name: str) -> str:
    return name.replace(".", ".new.")


def _remove(files: Written, name: str) -> None:
    try:
        files.remove(name)
    except PermissionError:
        _log.warning("%s is open in another program, or is protected, and is out of date.", name)


def _table(columns: Sequence[str], lines: Iterable[str]) -> str:
    return table_text([], columns) + "".join(lines)


def _lines(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> str:
    return table_text(rows, columns).partition("\n")[2]
