"""Whose image each row is. What is certain is joined, and what is not is refused.

A case that falls into two would have its cancer in one half, and be reported as benign in the other.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.datasets.entry import Entry
from gleason.datasets.tables.rows import refuse

_PLACES_SHOWN = 5
_UNCERTAIN = "it is not certain whose images these are:"


@dataclass(frozen=True)
class ManifestRow:
    entry: Entry
    """With its ids as they were typed."""
    table: Path = Path()
    number: int = 0
    is_blank: bool = False
    """Whether it says nothing of a patient or a case, not even that they are unknown."""

    def __str__(self) -> str:
        return f"row {self.number} of {self.table.name}"


def with_settled_ids(rows: Sequence[ManifestRow], *, uses_cases: bool = True) -> list[Entry]:
    """The rows' entries, each with the patient of its case, and with its patient as its case if it names none."""
    by_case: dict[str, list[ManifestRow]] = defaultdict(list)
    by_patient: dict[str, list[ManifestRow]] = defaultdict(list)
    for row in rows:
        by_case[_skeleton(_case(row))].append(row)
    faults = [*_blanks(rows), *alike_ids("patient", ((row.entry.patient, row) for row in rows))]
    patient_of = {}
    for case, members in by_case.items():
        patients = sorted({row.entry.patient for row in members} - {""})
        patient_of[case] = patients[0] if case and patients else ""
        if case and len(patients) > 1 and (unowned := [row for row in members if not row.entry.patient]):
            faults.append(f"{_places(unowned)}: the case could be that of {' or '.join(patients)}; give its patient")
    entries = []
    for row in rows:
        patient = row.entry.patient or patient_of[_skeleton(_case(row))]
        by_patient[patient].append(row)
        entries.append(replace(row.entry, patient=patient, case=_case(row)))
    if uses_cases:
        faults += [fault for patient, members in by_patient.items() for fault in _split_cases(patient, members)]
    refuse(_UNCERTAIN, faults)
    return entries


def require_known_spellings(entries: Sequence[Entry], earlier: Iterable[tuple[str, str, str]]) -> None:
    """Refuse a case that an earlier run may have typed otherwise. `earlier` gives a patient, a case and an image."""
    ids = [(f"{entry.patient} / {entry.case}", str(entry.image)) for entry in entries if entry.case]
    listed = {_skeleton(text) for text, _ in ids}
    stored = ((f"{patient} / {case}", f"{image}, graded earlier") for patient, case, image in earlier)
    ids += [(text, place) for text, place in stored if _skeleton(text) in listed]
    refuse(_UNCERTAIN, list(alike_ids("patient and case", ids)))


def alike_ids(kind: str, ids: Iterable[tuple[str, object]]) -> Iterator[str]:
    """A fault for each set of ids that may be one id, typed in several ways. Each id comes with its place."""
    spellings: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for text, place in ids:
        if text:
            spellings[_skeleton(text)][text].append(place)
    for alike in spellings.values():
        if len(alike) > 1:
            listed = " and ".join(f"{text!r} ({_places(places)})" for text, places in alike.items())
            yield f"{listed} may be one {kind}; type them the same, or make them plainly different"


def _skeleton(text: str) -> str:
    """An id without what typists and spreadsheets change: capitals, punctuation, leading zeros and a final `.0`."""
    pieces = re.findall(r"[0-9]+|[^\W0-9_]", re.sub(r"^(\d+)[.,]0$", r"\1", text).casefold())
    return " ".join(piece.lstrip("0") or "0" for piece in pieces)


def _case(row: ManifestRow) -> str:
    return row.entry.case or row.entry.patient


def _blanks(rows: Sequence[ManifestRow]) -> Iterator[str]:
    """People leave a cell blank to mean "as above". A whole site without ids means no such thing."""
    with_ids = {(row.table, row.entry.site) for row in rows if _case(row)}
    tables = {table for table, _ in with_ids}
    for row in rows:
        if row.is_blank and ((row.table, row.entry.site) in with_ids or (row.table in tables and not row.entry.site)):
            yield f"{row} has no patient or case, though other rows do; fill it in, or write NA if it is not known"


def _split_cases(patient: str, rows: Sequence[ManifestRow]) -> Iterator[str]:
    """The ways in which one patient's rows may have been parted from their case, or from their part."""
    yield from alike_ids("case", ((_case(row), row) for row in rows))
    by_case: dict[str, list[ManifestRow]] = defaultdict(list)
    for row in rows:
        by_case[_case(row)].append(row)
    for case in by_case.keys() - {""}:
        yield from alike_ids("part", ((row.entry.part, row) for row in by_case[case]))
    others = [row for row in rows if _case(row) != patient]
    if patient and others and (unnamed := [row for row in rows if not row.entry.case]):
        yield f"{_places(unnamed)} may belong to the case {others[0].entry.case} of {others[0]}; give each its case"


def _places(places: Sequence[object]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
    return ", ".join(map(str, places[:_PLACES_SHOWN])) + more
