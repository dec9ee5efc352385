"""A cohort's tables, maps and reports under random codes.

They are made anew from rows that hold nothing but findings and codes, so what a page shows cannot give anyone away.
"""

import os
import re
import secrets
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from gleason.cohort.exchange.files import Exported
from gleason.cohort.saving import reviewed_report, write_maps
from gleason.cohort.store import Cohort
from gleason.cohort.tables import Tables, rows_by_case
from gleason.cohort.tables.columns import carried_columns
from gleason.datasets.tables.rows import table_text
from gleason.errors import UsageError
from gleason.files import as_bytes, names_in, write_atomically
from gleason.grading.corrections import as_reviewed
from gleason.pictures import from_jpeg, to_jpeg
from gleason.report.slide import array_report
from gleason.results import ArrayPicture, Maps, Measurements, Result, Review, Reviews, Row
from gleason.results.folder import REPORT
from gleason.results.row import rows_by_slide

_FINDINGS = (
    *Measurements.model_fields,
    *("status", "group_probabilities", "cancer_probability", "foci", "core", "core_circle", "slide", "settings"),
)
_WITHHELD = "The reason may name a file or a person, and was left out."
_NO_DATE = datetime(1980, 1, 2, tzinfo=UTC)  # as early as a zip archive can hold
_DATES = re.compile(rb"(?<=Written) on [\d-]+|(, )?1980-01-02( 00:00 UTC|T00:00:00\+00:00)")


def export_anonymous(cohort: Cohort, target: Path, keep: Collection[str]) -> Exported:
    """`keep` names the carried columns to include. The key is written beside `target`."""
    target, carried = target.resolve(), carried_columns(cohort.rows)
    key = target.parent / f"{target.name}.key.csv"
    if target.is_file() or names_in(target) or key.exists():
        raise UsageError(f"{target} or its key {key.name} is already there; each export has new codes, so name another")
    if unknown := [name for name in keep if name not in (*carried, *carried.values())]:
        raise UsageError(f"no manifest gave the column {unknown[0]}; there are: {', '.join(carried) or 'none'}")
    codes = _Codes({carried.get(name, name) for name in keep})
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        staging = Path(scratch, "export")
        exported = _write(cohort, codes, staging)
        for path in sorted(staging.rglob("*")):
            if path.name.startswith("."):  # the tables' checksums
                path.unlink()
            elif path.suffix in (".html", ".txt", ".csv"):
                path.write_bytes(_DATES.sub(b"", path.read_bytes()))
        for path in [*staging.rglob("*"), staging]:
            os.utime(path, (_NO_DATE.timestamp(),) * 2)
        key.touch(0o600, exist_ok=False)
        key.write_bytes(as_bytes(table_text(codes.key.values())))
        staging.replace(target)
    return replace(exported, written=[path for path in target.rglob("*") if path.is_file()], key=key)


def _write(cohort: Cohort, codes: "_Codes", folder: Path) -> Exported:
    """In the order of the codes, since the cohort's own tells which slide is which."""
    exported, coded = Exported(), {row.folder: codes.row(row) for row in cohort.rows}
    rows = sorted(cohort.rows, key=lambda row: coded[row.folder].folder)
    for slide in rows_by_slide(rows).values():
        for row in slide:
            with exported.leaving_out(f"the report and map of {row.title}"):
                whole = codes.row(cohort.whole_row(row.folder))
                write_atomically(folder / whole.folder / REPORT, reviewed_report(whole))
                write_maps(as_reviewed(whole), folder / whole.folder)
        if slide[0].result.core and (picture := cohort.array(slide[0].folder)):
            cores = [coded[row.folder] for row in slide]
            blank = ArrayPicture(picture.box, to_jpeg(np.full((1, 1, 3), 255, np.uint8)), "")
            write_atomically(folder / cores[0].slide_folder / REPORT, array_report(cores, blank))
    # Without the slides that a stopped run left unrecorded, their cases might pass for benign.
    unrecorded = [row for case in rows_by_case(cohort.out, rows).values() for row in case if not row.folder]
    listed = sorted([*coded.values(), *map(codes.row, unrecorded)], key=lambda row: row.folder)
    Tables(folder, {}).write(listed, check_pages=False)
    exported.add(rows)
    return exported


class _Codes:
    """Makes copies with a code in place of every name, and keeps the key."""

    def __init__(self, kept_columns: set[str]) -> None:
        self._kept_columns = kept_columns
        self.key: dict[tuple[str, ...], dict[str, str]] = {}

    def code(self, kind: str, name: str, *within: str) -> str:
        code = f"{kind[0].upper()}{secrets.token_hex(6)}"  # without a letter, a spreadsheet might take it for a number
        line = {"code": code, "kind": kind, "name": name, "of": " / ".join(filter(None, dict.fromkeys(within)))}
        return self.key.setdefault((kind, name, *within), line)["code"] if name else ""

    def row(self, row: Row) -> Row:
        """Without its drafts, history and copies."""
        result, readings = self._result(row.result, row), list(map(self._review, row.reviews.readings))
        settled_by = self.code("reader", row.reviews.settled_by.strip().casefold())
        reviews = Reviews(confirmed=readings.pop() if readings else None, others=readings, settled_by=settled_by)
        folder = f"{result.image}/{result.core}".rstrip("/")
        dispute = reviews.dispute_flags  # anew, under the readers' codes
        rest = {
            "flags": [_WITHHELD, *dispute] if len(row.flags) > len(dispute) else dispute,
            "basis": row.basis and self._result(row.basis, row),
            "second_opinion": row.second_opinion,
            "carried": {name: value for name, value in row.carried.items() if name in self._kept_columns},
            "awaited_by": [self.code("patient", patient) for patient in row.awaited_by],
            "stamp": folder,
        }
        return Row.of(result, folder, reviews).model_copy(update=rest)

    def _result(self, result: Result, row: Row) -> Result:
        patient, case, part = result.patient, result.case, result.part
        return Result(
            **{name: getattr(result, name) for name in _FINDINGS},
            image=self.code("image", row.result.image, row.slide_folder or case),
            patient=self.code("patient", patient),
            case=self.code("patient", patient) if case == patient else self.code("case", case, patient),
            part=self.code("part", part, patient, case),
            block=self.code("block", result.block, patient, case, part),
            review_reasons=[
                reason.model_copy(update={"text": _WITHHELD}) if reason.kind == "other" else reason
                for reason in result.review_reasons
            ],
            model=result.model.model_copy(update={"name": self.code("model", result.model.name)}),
            maps=result.maps and _tissue_alone(result.maps),
        )

    def _review(self, review: Review) -> Review:
        reader = self.code("reader", review.reviewer.strip().casefold())
        return review.model_copy(update={"reviewer": reader, "note": "", "saved_at": _NO_DATE})


def _tissue_alone(maps: Maps) -> Maps:
    """With all but the examined tissue blanked in the overview: a label, or writing on the glass, may lie beside it."""
    if not maps.overview:
        return maps
    pixels = from_jpeg(maps.overview)
    examined = maps.examination.examined.view(np.uint8)
    is_tissue = cv2.resize(examined, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    overview = to_jpeg(np.where(is_tissue[..., None], pixels, np.uint8(255)))
    return replace(maps, examination=replace(maps.examination, overview=overview))
