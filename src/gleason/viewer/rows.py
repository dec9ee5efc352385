"""The worklist, cases, arrays and stored reviews, as the page lists them."""

from collections.abc import Sequence
from typing import get_args

from gleason.cohort.tables.case_summary import summarise_case
from gleason.grading.corrections import carried_over
from gleason.report.case import case_facts, case_file_stem, case_headline, case_text
from gleason.report.words import GROUPS, group_of, open_reasons
from gleason.results import ArrayPicture, Corrections, Result, Review, Reviews, Row
from gleason.results.corrections import ASSESSMENTS, HistologicalType, default_reviewer
from gleason.results.result import verdict_of
from gleason.viewer.findings import Json, describe_figures

_FATES = {
    "replaced": "replaced",
    "discarded": "draft discarded",
    "withdrawn": "withdrawn",
    "conflict": "refused, as another was saved first",
}
_NOT_SENT = {"confirmed", "reviewer"}
_VERSIONS_LISTED = 30


def describe_form() -> Json:
    """What there is to choose from, on any slide."""
    return {
        "reviewer": default_reviewer(),
        "assessments": list(ASSESSMENTS.items()),
        "types": get_args(HistologicalType),
        "groups": [{"name": name, "title": title, "colour": colour} for name, (title, colour) in GROUPS.items()],
    }


def describe_row(row: Row) -> Json:
    """It leads with the confirmed review, if there is one."""
    final = row.final
    return {name: getattr(row.result, name) for name in ("title", "core", "patient", "case", "part")} | {
        "folder": row.folder,
        "status": row.final_status,
        "verdict": verdict_of(final, row.final_status),
        "group": group_of(final),
        "has_picture": row.result.status == "graded" or bool(row.result.unexamined_mm2),
        "is_confirmed": row.confirmed is not None,
        "has_draft": row.draft is not None,
        "awaits_review": row.awaits_review,
        "flags": row.flags,
        "version": row.version,
    }


def describe_reviews(reviews: Reviews, result: Result) -> Json:
    confirmed, draft = reviews.confirmed, reviews.draft
    return {
        "entries": _entries(reviews.latest, result),
        "without_draft": _entries(confirmed, result),
        "confirmed": confirmed and _signed(confirmed) | {"is_current": confirmed.is_for(result)},
        "draft": draft and _signed(draft),
    }


def describe_history(reviews: Reviews, result: Result) -> list[Json]:
    """The latest first."""
    return [
        _signed(past.review) | {"fate": _FATES[past.fate], "entries": _entries(past.review, result)}
        for past in reversed(reviews.history[-_VERSIONS_LISTED:])
    ]


def describe_case(rows: Sequence[Row]) -> Json:
    case = summarise_case(rows)
    return {
        "rows": [describe_row(row) | {"figures": describe_figures(row.final)} for row in rows if row.folder],
        "progress": _progress(rows),
        "headline": case_headline(case),
        "notes": case.whole.notes,
        "facts": case_facts(case),
        "page": f"{case_file_stem(rows[0].case_key)}.html",
        "text": case_text(case),
    }


def describe_array(rows: Sequence[Row], picture: ArrayPicture) -> Json:
    result = next((row.result for row in rows if row.result.slide), rows[0].result)
    assert result.slide
    return {
        "title": result.file_name,
        "progress": _progress([row for row in rows if row.result.status != "no_tissue"]),
        "bounds": result.slide.to_bounds(picture.box),
        "warning": picture.warning,
        "rows": [
            describe_row(row) | {"circle": row.result.core_circle, "reasons": open_reasons(row)}
            for row in rows
            if row.result.core_circle
        ],
    }


def _progress(rows: Sequence[Row]) -> str:
    return f"{sum(row.confirmed is not None for row in rows)} of {len(rows)} confirmed"


def _entries(review: Review | None, result: Result) -> Json:
    return carried_over(review, result).model_dump(mode="json", include=set(Corrections.model_fields) - _NOT_SENT)


def _signed(review: Review) -> Json:
    verdict = verdict_of(review.measured, "graded") if review.measured.call else "no score"
    return {"verdict": verdict, "reviewer": review.reviewer, "saved_at": review.saved_at.isoformat()}
