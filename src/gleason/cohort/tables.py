"""A cohort's tables and pages, all made from its rows. Only what a change touches is made again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from gleason.cohort.cache import is_worth_writing, read_cache, write_cache
from gleason.cohort.cases import CASE_COLUMNS, case_file_names, case_files, case_rows
from gleason.cohort.derived import DerivedFiles
from gleason.cohort.summary import COLUMNS, summary_rows
from gleason.datasets.tables.rows import table_text
from gleason.errors import UsageError
from gleason.files import checksum
from gleason.report.index import cohort_index, index_line
from gleason.report.pages import PAGE_MARK
from gleason.results import Row
from gleason.version import __version__

SUMMARY, CASES, INDEX = "summary.csv", "cases.csv", "index.html"
CASE_PAGES = "cases"

_CACHE = "lines.json"
_MARKS = {SUMMARY: "needs_review", CASES: "highest_score", INDEX: PAGE_MARK}


class _Lines(NamedTuple):
    row: Row
    source: str
    csv: str
    html: str


class _Case(NamedTuple):
    rows: list[Row]
    source: str
    csv: str
    pages: list[str]


class Tables:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._files = DerivedFiles(out)
        self._lines: dict[str, _Lines] = {}
        self._cases: dict[tuple[str, str], _Case] = {}
        self._pages: set[str] | None = None
        self._cached: dict[str, list[str]] = from_json(read_cache(out, _CACHE) or b"{}")
        self._uncached = 0

    def require_free_names(self) -> None:
        for name, mark in _MARKS.items():
            if not self._files.is_ours(name, mark):
                raise UsageError(
                    f"{self._out / name} was not written by gleason, and would be replaced; "
                    "move it, or choose another output"
                )

    def write(self, rows: Sequence[Row]) -> None:
        self._lines = {row.folder: self._lines_of(row) for row in rows}
        self._write(SUMMARY, table_text([], COLUMNS) + "".join(lines.csv for lines in self._lines.values()))
        self._write(INDEX, cohort_index(rows, [lines.html for lines in self._lines.values()]))

        self._cases = {key: self._case_of(key, case) for key, case in rows_by_case(rows).items()}
        if self._cases:
            self._write(CASES, table_text([], CASE_COLUMNS) + "".join(case.csv for case in self._cases.values()))
        else:
            self._files.remove(CASES)

        pages = {page for case in self._cases.values() for page in case.pages}
        earlier = set(self._files.names_in(CASE_PAGES)) if self._pages is None else self._pages
        for name in earlier - pages:
            self._files.remove(name)
        self._pages = pages
        self._cache()

    def _write(self, name: str, text: str) -> None:
        if self._files.is_ours(name, _MARKS[name]):
            self._files.write(name, text)
        else:
            self._files.write_beside(name, text, "is not gleason's")

    def _lines_of(self, row: Row) -> _Lines:
        known = self._lines.get(row.folder)
        if known and (known.row is row or known.row == row):
            return known
        source = checksum(row.model_dump_json(exclude={"stamp"}))
        csv, html = self._text(source, lambda: [_without_header(summary_rows(row), COLUMNS), index_line(row)])
        return _Lines(row, source, csv, html)

    def _case_of(self, key: tuple[str, str], rows: list[Row]) -> _Case:
        """A case's lines in `cases.csv`. Its pages are written on the way, unless those on disk are of these rows."""
        known = self._cases.get(key)
        if known and known.rows == rows:
            return known
        source = checksum(" ".join([__version__, *(self._lines[row.folder].source for row in rows)]))
        pages = [f"{CASE_PAGES}/{name}" for name in case_file_names(key)]
        if not all(self._files.is_current(page, source) for page in pages):
            for name, text in case_files(rows).items():
                self._files.write(f"{CASE_PAGES}/{name}", text, source)
        (csv,) = self._text(source, lambda: [_without_header(case_rows(rows), CASE_COLUMNS)])
        return _Case(rows, source, csv, pages)

    def _text(self, source: str, make: Callable[[], list[str]]) -> list[str]:
        """The lines that an earlier command made of the same rows, or else new ones."""
        if source in self._cached:
            return self._cached[source]
        self._uncached += 1
        return make()

    def _cache(self) -> None:
        if is_worth_writing(self._uncached, len(self._lines)):
            self._cached = {lines.source: [lines.csv, lines.html] for lines in self._lines.values()}
            self._cached |= {case.source: [case.csv] for case in self._cases.values()}
            write_cache(self._out, _CACHE, to_json(self._cached))
            self._uncached = 0


def rows_by_case(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """A microarray that was not graded joins the cases of its patients, which might otherwise pass for benign."""
    cases = defaultdict(list)
    for row in rows:
        if row.case:
            cases[row.case_key].append(row)
    for row in rows:
        for patient in row.awaited_by:
            if (patient, patient) in cases and row.patient != patient:
                cases[patient, patient].append(row.model_copy(update={"patient": patient, "case": patient}))
    return dict(cases)


def _without_header(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> str:
    return table_text(rows, columns).partition("\n")[2]
