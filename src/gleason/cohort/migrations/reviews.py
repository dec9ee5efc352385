"""Reviews of formats 1 and 2. Format 1 had ticks for assessments, and named foci and cores by their numbers."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gleason.cohort.migrations.results import Fields, with_suspicious_scores
from gleason.cohort.storage import read_result
from gleason.errors import GleasonError
from gleason.grading.drawing import outline_around
from gleason.results import Maps, Measurements, Review, Reviews
from gleason.results.corrections import EXCLUDED, Outline
from gleason.results.folder import REVIEWS
from gleason.scoring import Score, parse_score


class Format1Review(NamedTuple):
    review: Review
    sample: str
    """The `sampled_id` of the slide that it was made on."""
    numbered_changes: str
    """In words, those that could not become outlines, as their result had been replaced."""


def upgraded_reviews(fields: Fields, path: Path) -> Reviews:
    """The reviews that were stored at `path`."""
    if fields["format_version"] == 1:  # of a folder that is not upgraded yet, or was deleted before that
        made = reviews_of_format_1(fields, path)
        return saved_in_turn([each for each in made if each.sample == made[-1].sample], made[-1].sample)
    if fields["format_version"] == 2:
        history = [past | {"review": _noting(*_upgraded(past["review"]))} for past in fields.get("history", [])]
        standing = {name: _noting(*_upgraded(fields[name])) for name in ("confirmed", "draft") if fields.get(name)}
        fields = fields | standing | {"format_version": 3, "history": history}
    return Reviews.model_validate(fields)


def reviews_of_format_1(fields: Fields, path: Path) -> list[Format1Review]:
    """Each review in the file at `path`, oldest first."""
    own = {name: value for name, value in fields.items() if name not in ("format_version", "earlier", "content")}
    own |= {name: "present" if own.get(name) else "not assessed" for name in ("cribriform", "intraductal")}
    review, changes = _upgraded(own)
    if review.score and review.score != review.measured.score:
        review = review.model_copy(update={"measured": _with_score(review.measured, parse_score(review.score))})
    if changes and (maps := _reviewed_maps(review, path)):
        review, changes = review.model_copy(update={"outlines": _outlines(own, maps)}), ""
    earlier = [each for past in fields.get("earlier", []) for each in reviews_of_format_1(past, path)]
    return [*earlier, Format1Review(review, fields.get("content", ""), changes)]


def saved_in_turn(made: Iterable[Format1Review], sample: str) -> Reviews:
    """As if each had been saved in its turn. Numbers would now mean other tissue, so only the history keeps them."""
    saved = Reviews(sample=sample)
    for review, _, changes in sorted(made, key=lambda each: each.review.saved_at):
        if changes:
            saved = saved.with_review(_noting(review, changes), continues_draft=False)
        saved = saved.with_review(review, continues_draft=False)
    return saved


def _upgraded(fields: Fields) -> tuple[Review, str]:
    """A review without its changes to numbered foci and cores, and those in words."""
    own = fields | {"measured": with_suspicious_scores(fields["measured"])}
    own["basis"] = fields["result_digest"][:12]  # these formats knew their result by its digest alone
    if own["measured"].get("cores") or own["measured"].get("nodules"):
        own["specimen"] = "biopsy" if own["measured"].get("cores") else "resection"
    changes = [f"focus {number} is {label}" for number, label in own.pop("focus_classes", {}).items()]
    changes += [f"core {number} is excluded" for number in own.pop("excluded_cores", [])]
    return Review.model_validate(own), ", ".join(changes)


def _noting(review: Review, changes: str) -> Review:
    note = f"{review.note} On an earlier result: {changes}.".lstrip() if changes else review.note
    return review.model_copy(update={"note": note})


def _reviewed_maps(review: Review, path: Path) -> Maps | None:
    """Format 1 kept a review under the name of its result's folder, where that result may still be."""
    top = path.parent if path.parent.name == REVIEWS else path.parent.parent
    with suppress(GleasonError):
        result = read_result(top.parent / path.relative_to(top).with_suffix(""), with_maps=True)
        return result.maps if review.is_for(result) else None
    return None


def _outlines(fields: Fields, maps: Maps) -> list[Outline]:
    labels, outlines = fields.get("focus_classes", {}), []
    for label in sorted(set(labels.values())):
        numbers = [int(number) for number in labels if labels[number] == label]
        outlines.append(outline_around(np.isin(maps.foci, numbers), label, maps))
    if cores := fields.get("excluded_cores"):
        outlines.append(outline_around(np.isin(maps.cores, cores) & maps.examination.all_tissue, EXCLUDED, maps))
    return outlines


def _with_score(measured: Measurements, score: Score) -> Measurements:
    """Format 1 kept the map's figures beside a typed score. Those that contradict it give way."""
    unknown: dict[str, Any] = {"score": None, "grade_group": None, "percent": {}}
    grade = unknown | {"score": str(score), "grade_group": score.grade_group}
    extent = ("tumour_mm2", "tumour_length_mm", "tumour_span_mm")
    if not score.grade_group:
        of_slide = of_cores = grade | {name: 0 for name in extent if getattr(measured, name)}
    elif not measured.tumour_mm2:
        of_slide, of_cores = grade | dict.fromkeys(extent), unknown | dict.fromkeys(extent)
    else:
        of_slide, of_cores = grade, grade if measured.positive_cores == 1 else unknown
    cores = [
        core.model_copy(update=of_cores) if core.tumour_mm2 or not measured.tumour_mm2 else core
        for core in measured.cores
    ]
    return measured.model_copy(update=of_slide | {"cores": cores, "grade_note": ""})
