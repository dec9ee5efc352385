"""The routes by which the page reads results and saves reviews."""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from flask import Blueprint, abort, current_app, request
from pydantic import Field

from gleason.cohort import Cohort
from gleason.cohort.exchange.manifest import export_manifest
from gleason.cohort.review_file import ReviewFile
from gleason.errors import GleasonError
from gleason.grading.corrections import contradictions, corrected
from gleason.grading.drawing import outline_around
from gleason.records import Record
from gleason.results import Corrections, Reviews, Row
from gleason.results.corrections import EXCLUDED, MAX_OUTLINES, Coordinate, Outline
from gleason.results.result import as_sentence
from gleason.viewer.findings import Json, describe_findings, describe_slide
from gleason.viewer.order import audit_in_words, learning_order
from gleason.viewer.rows import (
    describe_array,
    describe_case,
    describe_entries,
    describe_form,
    describe_history,
    describe_reviews,
    describe_row,
)
from gleason.viewer.slides import ShownSlides, is_hidden, listed_row, reader

_EXPORT = "reviewed.csv"
_MAX_STROKE_POINTS = 10_000


class Stroke(Record):
    """Of the brush, in level-0 pixels."""

    label: str
    path: tuple[tuple[Coordinate, Coordinate], ...] = Field(min_length=1, max_length=_MAX_STROKE_POINTS)
    radius: float = Field(ge=0.1, le=1e6)


@lru_cache(maxsize=1024)  # each edit sends the earlier strokes again
def _outline_of(stroke: Stroke) -> Outline:
    line = shapely.LineString([stroke.path[0], *stroke.path])  # a dab has one point, and a line needs two
    return Outline.of(line.buffer(stroke.radius, quad_segs=6), label=stroke.label)


class Edit(Record):
    """What the page sends: a reviewer's entries, in which an outline may still be a stroke."""

    version: str = ""
    """Of the row that the page last saw."""
    entries: dict[str, Any] = {}
    """The fields of `Corrections`, but for its outlines."""
    outlines: list[Stroke | Outline] = Field([], max_length=MAX_OUTLINES)
    keep_draft: bool = False
    """Whether it sets the draft aside, and does not merely continue it."""
    accepts: str = ""
    """The verdict that the reader has agreed to put in place of a signed one."""
    cores: list[int] = []
    """The numbers of the cores to outline."""

    def corrections(self) -> Corrections:
        outlines = [_outline_of(each) if isinstance(each, Stroke) else each for each in self.outlines]
        return Corrections.model_validate(self.entries | {"outlines": outlines})


def api_routes(cohort: Cohort, shown: ShownSlides) -> Blueprint:
    routes = Blueprint("api", __name__)

    @routes.before_request
    def require_listed() -> None:
        if request.view_args:
            listed_row(cohort, request.view_args["folder"])

    def sent_edit() -> Edit:
        return Edit.model_validate_json(request.get_data())

    def seen(file: ReviewFile, row: Row) -> Reviews:
        return file.reviews.seen_blind_by(reader()) if is_hidden(row) else file.reviews

    def require_named() -> None:
        if not reader():
            abort(400, "Enter your name first.")

    @routes.get("/worklist")
    def worklist() -> Json:
        cohort.read()
        rows = [describe_row(row) for row in cohort.rows]
        return {"name": cohort.out.name, "is_blind": current_app.config["BLIND"], "form": describe_form(), "rows": rows}

    @routes.get("/order")
    def order() -> Json:
        if current_app.config["BLIND"]:
            abort(403, "This order would tell what the model found.")
        return {"folders": learning_order(cohort.rows), "audit": audit_in_words(cohort.rows)}

    @routes.get("/results/<path:folder>")
    def result(folder: str) -> Json:
        """The slide under the review that the reader goes on from, on the result that this was made on."""
        row, file = cohort.row(folder), cohort.review_file(folder)
        start = seen(file, row).start_for(reader())
        try:
            slide = shown.open(row, start.basis if start else None)
            model = None if is_hidden(row) else cohort.result(folder, with_maps=False)
        except GleasonError as error:
            return {"row": describe_row(row), "damage": as_sentence(str(error))}
        entries = file.entries_of(start) if start else Corrections(basis=slide.result.fingerprint)
        is_map_lost = start is not None and not start.is_for(slide.result)
        return stored(folder) | {
            "entries": describe_entries(entries),
            "slide": describe_slide(slide, model) | {"basis": entries.basis, "is_map_lost": is_map_lost},
            "findings": describe_findings(slide.result, entries, start if start and start.confirmed else None),
        }

    @routes.post("/measurements/<path:folder>")
    def measure(folder: str) -> Json:
        """What an edit makes of the slide. Nothing is stored."""
        corrections = sent_edit().corrections()
        return describe_findings(shown.get(folder, corrections.basis).result, corrections)

    @routes.post("/core-outlines/<path:folder>")
    def core_outline(folder: str) -> Json:
        """The rings round some cores, as they are after an edit."""
        edit = sent_edit()
        corrections = edit.corrections()
        maps = corrected(shown.get(folder, corrections.basis).result, corrections).maps or abort(404)
        cells = np.isin(maps.cores, edit.cores) & maps.examination.all_tissue
        if not cells.any():
            abort(404, "The slide no longer has this core.")
        return {"rings": outline_around(cells, EXCLUDED, maps).rings}

    @routes.put("/reviews/<path:folder>")
    def save(folder: str) -> Json:
        """A confirmation that there is an objection to is saved as a draft."""
        edit, row, objection = sent_edit(), cohort.row(folder), None
        corrections = edit.corrections().model_copy(update={"reviewer": reader(), "blind": is_hidden(row)})
        if corrections.confirmed or current_app.config["BLIND"]:
            require_named()
        if corrections.confirmed:
            file = cohort.review_file(folder)
            objection = _objection(file, seen(file, row), corrections, edit.accepts)
            corrections = corrections.model_copy(update={"confirmed": objection is None})
        cohort.save_review(folder, corrections, based_on=edit.version, keep_draft=edit.keep_draft)
        return stored(folder) | {"objection": objection}

    @routes.delete("/reviews/<path:folder>")
    def withdraw(folder: str) -> Json:
        require_sight(folder)
        cohort.withdraw(folder, reader(), based_on=sent_edit().version)
        return stored(folder)

    @routes.post("/settlements/<path:folder>")
    def settle(folder: str) -> Json:
        require_sight(folder)
        cohort.settle(folder, request.args.get("of", ""), reader(), based_on=sent_edit().version)
        return stored(folder)

    def require_sight(folder: str) -> None:
        require_named()
        if is_hidden(cohort.row(folder)):
            abort(403, "Confirm your own reading first.")

    def stored(folder: str) -> Json:
        row, file = cohort.row(folder), cohort.review_file(folder)
        return {"row": describe_row(row), "reviews": describe_reviews(seen(file, row), file)}

    @routes.get("/history/<path:folder>")
    def history(folder: str) -> Json:
        file = cohort.review_file(folder)
        return {"history": describe_history(seen(file, cohort.row(folder)), file)}

    @routes.get("/cases/<path:folder>")
    def case(folder: str) -> Json:
        """The case that a slide belongs to."""
        cohort.read()
        return describe_case(cohort.case_of(folder) or abort(404, "This slide belongs to no case."))

    @routes.get("/arrays/<path:folder>")
    def array(folder: str) -> Json:
        """The microarray that a core belongs to."""
        picture = cohort.array(folder) or abort(404, "No picture of this array is stored. Grade it again to get one.")
        return describe_array(cohort.rows_of_slide(folder), picture)

    @routes.post("/export")
    def export() -> Json:
        if current_app.config["BLIND"]:
            abort(403, "An export holds every reader's work. Run gleason export instead.")
        cohort.read()
        exported = export_manifest(cohort, cohort.out / _EXPORT)
        return {"count": len(exported.entries), "path": str(cohort.out / _EXPORT), "left_out": exported.left_out}

    return routes


def _objection(file: ReviewFile, seen: Reviews, corrections: Corrections, accepted: str) -> Json | None:
    """Why not to confirm at once. With a `verdict`, the reader may accept that and go ahead."""
    basis = file.basis_of(corrections)
    if found := contradictions(basis, corrections):
        return {"text": " ".join(found)}
    verdict = file.review_of(corrections, basis).verdict
    for signed in filter(None, (seen.reading_of(reader()), seen.confirmed)):
        if verdict not in (signed.verdict, accepted):
            text = f"This changes the signed diagnosis from {signed.verdict} to {verdict}."
            if signed.reviewer and not signed.is_by(reader()):
                text += f" The reading of {signed.reviewer} is kept beside yours."
            return {"text": text, "verdict": verdict}
    return None
