"""Reading results and reviews of format 1. They keep the findings that they were stored with."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from gleason.geometry import Array, Box
from gleason.results.findings import Measurements
from gleason.results.result import Result
from gleason.results.review import Review, Reviews
from gleason.scoring import Score, parse_score

_CLOSE_UP_CELLS = 56


def upgraded_result(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `result.json` of format 1, in the current format."""
    upgraded = dict(fields)
    upgraded["format_version"] = 2
    upgraded.pop("fingerprint", None)
    upgraded["sample"] = upgraded.pop("content", "")
    upgraded["unexamined_mm2"] = upgraded.pop("left_out_mm2", {})
    reasons = fields.get("review_reasons", [])
    upgraded["review_reasons"] = [{"kind": "other", "text": text} for text in reasons]
    upgraded["suspicious"] = any(text.startswith("A suspicious focus") for text in reasons)
    if groups := fields.get("group_probabilities"):
        upgraded["cancer_probability"] = round(1 - groups[0], 3)
        upgraded["suspicious"] |= bool(fields["tumour_mm2"]) and groups[0] > 0.5
    return upgraded


def upgraded_maps(stored: Mapping[str, Array], result: Result) -> dict[str, Array]:
    """The arrays of a `maps.npz` of format 1, which kept a close-up at the centre of some foci."""
    assert result.slide
    upgraded = dict(stored)
    boxes: list[tuple[int, ...]] = []
    for focus in result.foci:
        if (jpeg := stored.get(f"focus_{focus.number}")) is not None:
            column, row = result.slide.to_cells(*focus.centre)
            upgraded[f"close_up_{len(boxes)}"] = jpeg
            boxes.append(astuple(Box(int(column), int(row), 0, 0).grown(_CLOSE_UP_CELLS // 2)))
    upgraded["close_up_boxes"] = np.array(boxes)
    upgraded["left_out_cores"] = np.zeros_like(stored["left_out"])
    upgraded["readings"] = np.array("{}")
    return upgraded


def reviews_in(fields: Mapping[str, Any]) -> list[tuple[str, Review]]:
    """Each review in a file of format 1, oldest first, with the `sampled_id` of the slide that it was made on."""
    own = dict(fields)
    del own["format_version"]
    earlier = [pair for each in own.pop("earlier", []) for pair in reviews_in(each)]
    sample = own.pop("content", "")
    review = Review.model_validate(own)
    if review.score and review.score != review.measured.score:
        review = review.model_copy(update={"measured": _with_score(review.measured, parse_score(review.score))})
    return [*earlier, (sample, review)]


def saved_in_turn(reviews: Iterable[Review]) -> Reviews:
    """Reviews of format 1, as if each had been saved in its turn.

    Numbers of foci and cores would mean other tissue after a regrade, so only the history keeps them.
    """
    saved = Reviews()
    for review in sorted(reviews, key=lambda review: review.saved_at):
        saved = saved.with_review(review, continues_draft=False)
        if review.focus_classes or review.excluded_cores:
            unnumbered = review.model_copy(update={"focus_classes": {}, "excluded_cores": []})
            saved = saved.with_review(unnumbered, continues_draft=False)
    return saved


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
