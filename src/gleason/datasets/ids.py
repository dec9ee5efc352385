"""Whose image each row is. What is certain is joined, and what is not is refused.

A case that falls into two would have its cancer in one half, and be reported as benign in the other.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.datasets.entry import Entry
from gleason.datasets.tables.rows import refuse

_PLACES_SHOWN = 5
_LONG_NUMBER = re.compile(r"[0-9]{5}")
_UNCERTAIN = "it is not certain whose images these are:"


@dataclass(frozen=True)
class ManifestRow:
    entry: Entry
    """With its ids as they were typed."""
    place: str = ""
    table: Path = Path()
    blanks: frozenset[str] = frozenset()
    """The ids of which it says nothing, not even that they are unknown. People leave a blank to mean "as above"."""

    def __str__(self) -> str:
        return self.place


def with_settled_ids(rows: Sequence[ManifestRow], *, uses_cases: bool = True, is_split: bool = False) -> list[Entry]:
    """The rows' entries, each with the patient of its case, and with its patient as its case if it names none.

    A blank is refused only where it can do harm: in a case that is summed up, or among patients that are split.
    """
    patients_of: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.entry.patient and (case := skeleton(_case(row))):
            patients_of[case].add(row.entry.patient)
    faults = list(alike_ids("patient", ((row.entry.patient, row) for row in rows)))
    by_patient: dict[str, list[ManifestRow]] = defaultdict(list)
    entries = []
    for row in rows:
        possible = {row.entry.patient} if row.entry.patient else patients_of[skeleton(_case(row))]
        patient, *others = sorted(possible) or [""]
        if others:
            faults.append(f"{row}: the case could be that of {' or '.join([patient, *others])}; give its patient")
        by_patient[patient].append(row)
        entries.append(replace(row.entry, patient=patient, case=_case(row)))
    if uses_cases:
        faults += _blanks(by_patient[""], {"patient", "case"}, [row for row in rows if _case(row)])
        faults += [fault for patient, members in by_patient.items() for fault in _split_cases(patient, members)]
    if is_split:
        faults += _blanks(by_patient[""], {"patient"}, [row for row in rows if row.entry.patient])
    refuse(_UNCERTAIN, faults)
    return entries


def require_whole_cases(entries: Sequence[Entry], earlier: Iterable[Entry]) -> None:
    """Refuse a case of which an `earlier` run may hold the rest under other ids, by the rules for one manifest."""
    stored = _related(earlier, entries)
    rows = [_as_typed(entry, str(entry.image)) for entry in _related(entries, stored)]
    rows += [_as_typed(entry, f"{entry.image}, graded earlier") for entry in stored]
    faults = [
        f"{row}: no patient is given, but the case {entry.case} is also that of {entry.patient}; list all its slides"
        for row, entry in zip(rows, with_settled_ids(rows), strict=True)
        if entry.patient != row.entry.patient
    ]
    refuse(_UNCERTAIN, faults)


def alike_ids(kind: str, ids: Iterable[tuple[str, object]]) -> Iterator[str]:
    """A fault for each set of ids that may be one id, typed in several ways. Each id comes with its place."""
    places: dict[str, list[object]] = defaultdict(list)
    for text, place in ids:
        places[text].append(place)
    skeletons = {text: skeleton(text) for text in places if text}
    typed, spellings = set(skeletons.values()), defaultdict(list)
    for text, bare in skeletons.items():
        spellings[_run_together(text) if _run_together(text) in typed else bare].append(text)
    for alike in spellings.values():
        if len(alike) > 1:
            listed = " and ".join(f"{text!r} ({_places(places[text])})" for text in alike)
            yield f"{listed} may be one {kind}; type them the same, or make them plainly different"


def skeleton(text: str) -> str:
    """An id without what typing and spreadsheets change: capitals, accents, punctuation, leading zeros, a last `.0`."""
    plain = re.sub(r"^(\d+)[.,]0$", r"\1", unicodedata.normalize("NFKD", text).casefold())
    return " ".join(piece.lstrip("0") or "0" for piece in re.findall(r"[0-9]+|[^\W0-9_]", plain))


def _run_together(text: str) -> str:
    """The skeleton of `S26-1234` as a barcode gives it, `S261234`. Short numbers, such as `1-1`, stay apart."""
    joined = re.sub(r"(?<=\d)[\W_]+(?!0$)(?=\d)", "", text)
    return skeleton(joined if _LONG_NUMBER.search(joined) else text)


def _related(entries: Iterable[Entry], others: Sequence[Entry]) -> list[Entry]:
    """The `entries` that may share a patient with one of `others`, or a case for which one of them names none."""

    def spellings(*ids: str) -> set[str]:
        return {spell(text) for text in ids if text for spell in (skeleton, _run_together)}

    patients, cases = spellings(*(each.patient for each in others)), spellings(*(each.case for each in others))
    unowned = spellings(*(each.case for each in others if not each.patient))
    return [
        each
        for each in entries
        if spellings(each.patient) & patients or spellings(each.case) & (unowned if each.patient else cases)
    ]


def _as_typed(entry: Entry, place: str) -> ManifestRow:
    return ManifestRow(replace(entry, case="" if entry.case == entry.patient else entry.case), place)


def _case(row: ManifestRow) -> str:
    return row.entry.case or row.entry.patient


def _blanks(rows: Iterable[ManifestRow], columns: set[str], filled: Sequence[ManifestRow]) -> Iterator[str]:
    """A fault for each row that leaves all of `columns` blank among `filled` ones. A whole site may lack them."""
    sites = {(row.table, site) for row in filled for site in (row.entry.site, "")}
    for row in rows:
        if columns <= row.blanks and (row.table, row.entry.site) in sites:
            missing = " or ".join(sorted(columns, reverse=True))
            yield f"{row} has no {missing}, though other rows do; fill it in, or write NA if it is not known"


def _split_cases(patient: str, rows: Sequence[ManifestRow]) -> Iterator[str]:
    """The ways in which one patient's rows may have been parted from their case, or from their part or block."""
    yield from alike_ids("case", ((_case(row), row) for row in rows))
    by_case: dict[str, list[ManifestRow]] = defaultdict(list)
    for row in filter(_case, rows):
        by_case[_case(row)].append(row)
    for members in by_case.values():
        for kind in ("part", "block"):
            yield from alike_ids(kind, ((getattr(row.entry, kind), row) for row in members))
            yield from _blanks(members, {kind}, [row for row in members if getattr(row.entry, kind)])
    others = [row for row in rows if _case(row) != patient]
    if patient and others and (unnamed := [row for row in rows if not row.entry.case]):
        yield f"{_places(unnamed)} may belong to the case {others[0].entry.case} of {others[0]}; give each its case"


def _places(places: Sequence[object]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
    return ", ".join(map(str, places[:_PLACES_SHOWN])) + more
