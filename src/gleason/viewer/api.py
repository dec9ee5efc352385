"""The routes by which the page reads results and saves reviews."""

import numpy as np
from flask import Blueprint, abort, request

from gleason.cohort import Cohort
from gleason.cohort.exchange.manifest import export_manifest
from gleason.errors import GleasonError
from gleason.grading.corrections import carried_over, corrected
from gleason.grading.drawing import outline_around, tissue_of
from gleason.results.corrections import EXCLUDED
from gleason.viewer.entries import Edit
from gleason.viewer.findings import Json, describe_findings, describe_slide
from gleason.viewer.rows import (
    describe_array,
    describe_case,
    describe_form,
    describe_history,
    describe_reviews,
    describe_row,
)
from gleason.viewer.slides import ShownSlides, as_sentence, listed_row

_EXPORT = "reviewed.csv"


def api_routes(cohort: Cohort, shown: ShownSlides) -> Blueprint:
    routes = Blueprint("api", __name__)

    @routes.before_request
    def require_listed() -> None:
        if request.view_args:
            listed_row(cohort, request.view_args["folder"])

    def sent_edit() -> Edit:
        return Edit.model_validate_json(request.get_data())

    @routes.get("/worklist")
    def worklist() -> Json:
        cohort.read()
        return {"name": cohort.out.name, "form": describe_form(), "rows": list(map(describe_row, cohort.rows))}

    @routes.get("/results/<path:folder>")
    def result(folder: str) -> Json:
        row = cohort.row(folder)
        try:
            slide = shown.open(folder, row)
            reviews = cohort.reviews(folder)
        except GleasonError as error:
            return {"row": describe_row(row), "damage": as_sentence(str(error))}
        return {
            "slide": describe_slide(slide),
            "findings": describe_findings(slide.result, carried_over(reviews.latest, slide.result)),
            "reviews": describe_reviews(reviews, slide.result),
            "row": describe_row(row),
        }

    @routes.post("/measurements/<path:folder>")
    def measure(folder: str) -> Json:
        """What an edit makes of the slide. Nothing is stored."""
        return describe_findings(shown.get(folder).result, sent_edit().corrections())

    @routes.post("/core-outlines/<path:folder>")
    def core_outline(folder: str) -> Json:
        """The rings round some cores, as they are after an edit."""
        edit = sent_edit()
        maps = corrected(shown.get(folder).result, edit.corrections()).maps or abort(404)
        cells = np.isin(maps.cores, edit.cores) & tissue_of(maps)
        if not cells.any():
            abort(404, "The slide no longer has this core.")
        return {"rings": outline_around(cells, EXCLUDED, maps).rings}

    @routes.put("/reviews/<path:folder>")
    def save(folder: str) -> Json:
        edit = sent_edit()
        cohort.save_review(folder, edit.corrections(), based_on=edit.version)
        return saved(folder)

    @routes.delete("/reviews/<path:folder>")
    def withdraw(folder: str) -> Json:
        edit = sent_edit()
        cohort.withdraw(folder, edit.corrections().reviewer, based_on=edit.version)
        return saved(folder)

    @routes.delete("/drafts/<path:folder>")
    def discard_draft(folder: str) -> Json:
        cohort.discard_draft(folder, based_on=sent_edit().version)
        return saved(folder)

    def saved(folder: str) -> Json:
        row = cohort.row(folder)
        reviews = describe_reviews(cohort.reviews(folder), cohort.result(folder, with_maps=False))
        return {"row": describe_row(row), "reviews": reviews}

    @routes.get("/history/<path:folder>")
    def history(folder: str) -> Json:
        return {"history": describe_history(cohort.reviews(folder), cohort.result(folder, with_maps=False))}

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
        cohort.read()
        exported = export_manifest(cohort, cohort.out / _EXPORT)
        return {"count": len(exported.entries), "path": str(cohort.out / _EXPORT), "left_out": exported.left_out}

    return routes
