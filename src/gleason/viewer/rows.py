"""The worklist, cases, arrays and stored reviews, as the page lists them."""

from collections.abc import Sequence
from typing import get_args

from gleason.cohort.case_summary import summarise_case
from gleason.cohort.cases import case_file_names
from gleason.grading.corrections import carried_over
from gleason.report.case import case_facts, case_headline, case_text
from gleason.report.groups import GROUPS, group_of
from gleason.report.words import open_reasons
from gleason.results import ArrayPicture, Corrections, Result, Review, Reviews, Row
from gleason.results.corrections import ASSESSMENTS, HistologicalType, default_reviewer
from gleason.results.result import title_of, verdict_of
from gleason.viewer.findings import Json, describe_figures

_FATES = {
    "replaced": "replaced",
    "discarded": "draft discarded",
    "withdrawn": "withdrawn",
    "conflict": "refused, as another was saved first",
}
_NOT_SENT = {"confirmed", "reviewer", "focus_classes", "excluded_cores"}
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
    return {name: getattr(row, name) for name in ("folder", "title", "core", "patient", "case", "part")} | {
        "status": row.final_status,
        "verdict": verdict_of(final, row.final_status),
        "group": group_of(final),
        "has_picture": row.status == "graded" or bool(row.findings.unexamined_mm2),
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
        "rows": [describe_row(row) | {"figures": describe_figures(row.final)} for row in rows],
        "progress": _progress(rows),
        "headline": case_headline(case),
        "notes": case.whole.notes,
        "facts": case_facts(case),
        "page": case_file_names(rows[0].case_key)[0],
        "text": case_text(case),
    }


def describe_array(rows: Sequence[Row], picture: ArrayPicture, result: Result) -> Json:
    """`result` is that of any of its cores."""
    assert result.slide
    return {
        "title": title_of(result.image, ""),
        "progress": _progress([row for row in rows if row.status != "no_tissue"]),
        "bounds": result.slide.to_bounds(picture.box),
        "warning": picture.warning,
        "rows": [
            describe_row(row) | {"circle": row.core_circle, "reasons": open_reasons(row)}
            for row in rows
            if row.core_circle
        ],
    }


def _progress(rows: Sequence[Row]) -> str:
    return f"{sum(row.confirmed is not None for row in rows)} of {len(rows)} confirmed"


def _entries(review: Review | None, result: Result) -> Json:
    return carried_over(review, result).model_dump(mode="json", include=set(Corrections.model_fields) - _NOT_SENT)


def _signed(review: Review) -> Json:
    verdict = verdict_of(review.measured, "graded") if review.measured.call else "no score"
    return {"verdict": verdict, "reviewer": review.reviewer, "saved_at": review.saved_at.isoformat()}
