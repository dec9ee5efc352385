"""The worklist, cases, arrays and stored reviews, as the page lists them."""

from collections.abc import Sequence
from typing import get_args

from gleason.cohort.review_file import ReviewFile
from gleason.cohort.tables.case_summary import summarise_case
from gleason.report.case import case_facts, case_file_stem, case_headline, case_text
from gleason.report.words import GROUPS, group_of, open_reasons
from gleason.results import ArrayPicture, Corrections, Review, Reviews, Row
from gleason.results.corrections import ASSESSMENTS, HistologicalType
from gleason.results.result import verdict_of
from gleason.viewer.findings import Json, describe_figures
from gleason.viewer.slides import is_hidden, reader

_FATES = {
    "replaced": "replaced",
    "discarded": "draft discarded",
    "withdrawn": "withdrawn",
    "conflict": "refused, as another was saved first",
}
_NOT_SENT = {"confirmed", "reviewer", "blind"}
_DRAFTS_LISTED = 30


def describe_form() -> Json:
    """What there is to choose from, on any slide."""
    return {
        "assessments": list(ASSESSMENTS.items()),
        "types": get_args(HistologicalType),
        "groups": [{"name": name, "title": title, "colour": colour} for name, (title, colour) in GROUPS.items()],
    }


def describe_row(row: Row) -> Json:
    """It leads with the confirmed review, if there is one."""
    identity = {name: getattr(row.result, name) for name in ("title", "file_name", "core", "patient", "case", "part")}
    has_picture = row.result.status == "graded" or bool(row.result.unexamined_mm2)
    identity |= {"folder": row.folder, "has_picture": has_picture, "is_hidden": is_hidden(row)}
    if is_hidden(row):
        own = row.reviews.seen_blind_by(reader())
        unread = {"status": "graded" if has_picture else row.result.status, "verdict": "not read", "group": "none"}
        return identity | unread | {"has_draft": bool(own.draft), "flags": [], "version": f"{own.revision}-blind"}
    return identity | {
        "title": row.title,  # which may hold a folder's name, and so the diagnosis
        "file_name": row.name or row.result.file_name,
        "status": row.final_status,
        "verdict": verdict_of(row.final, row.final_status),
        "group": group_of(row.final),
        "is_confirmed": row.confirmed is not None,
        "has_draft": row.draft is not None,
        "awaits_review": row.awaits_review,
        "is_disputed": row.reviews.is_disputed,
        "second_opinion": row.second_opinion,
        "flags": row.flags,
        "version": row.version,
    }


def describe_reviews(reviews: Reviews, file: ReviewFile) -> Json:
    """Those `reviews` of `file` that the reader may see."""

    def entries(review: Review | None) -> Json:
        return describe_entries(file.entries_of(review) if review else Corrections())

    own = reviews.reading_of(reader())
    return {
        "without_draft": entries(own or reviews.confirmed),
        "readings": [
            _signed(each)
            | {"is_own": each is own, "entries": entries(each), "figures": describe_figures(each.measured)}
            for each in reviews.readings
        ],
        "settled_by": reviews.settled_by,
        "draft": reviews.draft and _signed(reviews.draft),
    }


def describe_history(reviews: Reviews, file: ReviewFile) -> list[Json]:
    """Every reading and the last drafts, the latest first. A blind draft is shown only to its reader."""
    history = [
        past
        for past in reviews.history
        if past.review.confirmed or not past.review.blind or past.review.is_by(reader())
    ]
    return [
        _signed(past.review) | {"fate": _FATES[past.fate], "entries": describe_entries(file.entries_of(past.review))}
        for index, past in enumerate(reversed(history))
        if index < _DRAFTS_LISTED or past.review.confirmed
    ]


def describe_case(rows: Sequence[Row]) -> Json:
    """Its summary is left out while any of its slides is hidden."""
    cards = [
        describe_row(row) | {"figures": {} if is_hidden(row) else describe_figures(row.final)}
        for row in rows
        if row.folder
    ]
    described = {"rows": cards, "progress": _progress(rows)}
    if any(map(is_hidden, rows)):
        return described
    case = summarise_case(rows)
    return described | {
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
            describe_row(row)
            | {"circle": row.result.core_circle, "reasons": [] if is_hidden(row) else open_reasons(row)}
            for row in rows
            if row.result.core_circle
        ],
    }


def _progress(rows: Sequence[Row]) -> str:
    return f"{sum(row.confirmed is not None and not is_hidden(row) for row in rows)} of {len(rows)} confirmed"


def describe_entries(corrections: Corrections) -> Json:
    return corrections.model_dump(mode="json", exclude=_NOT_SENT)


def _signed(review: Review) -> Json:
    return review.model_dump(mode="json", include={"reviewer", "saved_at", "blind"}) | {"verdict": review.verdict}
