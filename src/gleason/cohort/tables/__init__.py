"""A cohort's tables and pages, all made from its rows. Only what a change touches is made again."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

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
from gleason.results.folder import CASE_PAGES, CASES, CORES, HIDDEN, INDEX, SUMMARY
from gleason.results.slide_record import SlideRecord

log = logging.getLogger(__name__)

CaseKey = tuple[str, str]

_UNRECORDED = "unrecorded-"
_NOT_RECORDED = "a run stopped before it could put this case's new slides on record, and must be run again"


class Tables:
    def __init__(self, out: Path, made: dict[str, list[str]]) -> None:
        self._out = out
        self.made = made
        """By what they were made from: a row's three lines, or a case's lines and the checksums of its pages."""

    def write(self, rows: Sequence[Row], *, check_pages: bool) -> None:
        """Without `check_pages`, the cases' pages are taken to be as this object left them."""
        earlier, self.made = self.made, {}
        tables, pages = Written(self._out), Written(self._out / CASE_PAGES)
        carried = carried_columns(rows)
        columns, case_columns = (*COLUMNS, *carried), (*CASE_COLUMNS, *carried)
        layout = checksum(repr([carried, CORE_COLUMNS]))[:16]
        lines = []
        for row in rows:
            source = f"{layout} {_source(row)}"
            made = earlier.get(source) or [
                _without_header(summary_rows(row, carried), columns),
                index_line(row),
                _without_header(core_rows(cores_of([] if row.result.case else [row])), CORE_COLUMNS),
            ]
            self.made[source] = made
            lines.append(made)

        case_lines, core_lines = [], [cores for _, _, cores in lines]
        page_names: set[str] = set()
        for key, members in rows_by_case(self._out, rows).items():
            stem = case_file_stem(key)
            source, names = checksum(" ".join([layout, stem, *map(_source, members)])), (f"{stem}.html", f"{stem}.txt")
            made = earlier.get(source, [])
            if not made or (check_pages and made[2:] != [self._page_checksum(name) for name in names]):
                case = summarise_case(members)
                made = [_without_header(case_rows(case, carried), case_columns)]
                made.append(_without_header(core_rows(case.whole.needle_cores), CORE_COLUMNS))
                for name, text in zip(names, (case_page(case), case_text(case)), strict=True):
                    _write(pages, name, text)
                    made.append(checksum(as_bytes(text)))
            self.made[source] = made
            case_lines.append(made[0])
            core_lines.append(made[1])
            page_names.update(names, map(_beside, names))

        for name in pages.names - page_names:
            _remove(pages, name)
        if case_lines:
            _write(tables, CASES, table_text([], case_columns) + "".join(case_lines))
        else:
            _remove(tables, CASES)
        _write(tables, CORES, table_text([], CORE_COLUMNS) + "".join(core_lines))
        _write(tables, SUMMARY, table_text([], columns) + "".join(csv for csv, _, _ in lines))
        _write(tables, INDEX, cohort_index(rows, [html for _, html, _ in lines]))

    def remove_cases(self) -> None:
        """For when they cannot be written, as on a full disk: left as they were, they might say benign."""
        pages = Written(self._out / CASE_PAGES)
        _remove(Written(self._out), CASES)
        for name in pages.names:
            _remove(pages, name)

    def _page_checksum(self, name: str) -> str:
        path = self._out / CASE_PAGES / name
        return checksum(path.read_bytes()) if path.exists() else ""


def unrecorded_marks(out: Path, records: Iterable[SlideRecord]) -> list[Path]:
    """The files that say that these slides' cases are not all on record. Being empty, they fit on a full disk."""
    cases = set()
    for record in records:
        cases |= {(record.patient, record.case), *((patient, patient) for patient in record.mapped_patients)}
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
    if marks := {name.removeprefix(_UNRECORDED) for name in names_in(out / HIDDEN) if name.startswith(_UNRECORDED)}:
        for patient, case in (key for key in cases if case_file_stem(key) in marks):
            record = SlideRecord(image="New slides", patient=patient, case=case)
            cases[patient, case].append(Row.of(stand_in(record, "pending", _NOT_RECORDED), ""))
    return dict(cases)


def _source(row: Row) -> str:
    return " ".join([row.stamp, row.name, *row.flags])


def _write(files: Written, name: str, text: str) -> None:
    """If another program holds the file, as Excel does on Windows, write beside it and say so."""
    beside = _beside(name)
    try:
        files.write(name, text)
    except PermissionError:
        files.write(beside, text)
        log.warning("%s is open in another program, or is protected. The current one is %s.", name, beside)
    else:
        with suppress(PermissionError):
            files.remove(beside)


def _beside(name: str) -> str:
    return name.replace(".", ".new.")


def _remove(files: Written, name: str) -> None:
    try:
        files.remove(name)
    except PermissionError:
        log.warning("%s is open in another program, or is protected, and is out of date.", name)


def _without_header(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> str:
    return table_text(rows, columns).partition("\n")[2]
