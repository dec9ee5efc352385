"""Reasons, in plain words, for a person to look at a result before trusting it."""

from collections.abc import Sequence
from dataclasses import replace

from gleason.models import Model
from gleason.results import Findings
from gleason.scoring import Belief, Specimen
from gleason.scoring.likelihood import cancer_probability, regrade

_MUCH_LEFT_OUT = 0.1
_COARSE = 1.5
_NOTABLE_SHARE = 0.05  # of the tumour: from here on, every clinical rule counts a pattern
_SURE_OF_BENIGN, _SURE_OF_CANCER, _SURE_OF_GROUP = 0.85, 0.75, 0.6  # a missed cancer costs most


def quality_doubts(left_out_mm2: dict[str, float], examined_mm2: float, coarseness: float) -> list[str]:
    """`coarseness` is the size of the slide's pixels over that of the model's."""
    doubts = []
    total = examined_mm2 + sum(left_out_mm2.values())
    if unread := left_out_mm2.get("unreadable"):
        doubts.append(f"{unread:.2f} mm² of the file is damaged and was not examined.")
    hidden = {cause: area for cause, area in left_out_mm2.items() if cause != "unreadable"}
    if sum(hidden.values()) > _MUCH_LEFT_OUT * total:
        doubts.append(f"{sum(hidden.values()) / total:.0%} of the tissue was left out as {' or '.join(hidden)}.")
    if coarseness > _COARSE:
        doubts.append(f"The scan is {coarseness:.1f} times coarser than the model was trained for.")
    return doubts


def novelty_doubts(novelty: float, model: Model) -> list[str]:
    if model.novelty_limit is None or novelty <= model.novelty_limit:
        return []
    return ["The tissue is unlike what the model was trained on: it may not be prostate, or be prepared differently."]


def grade_doubts(
    belief: Belief, groups: Sequence[float], found: Findings, model: Model, specimen: Specimen
) -> list[str]:
    """`groups` are the probabilities of benign and of each Grade Group, if the model gives any."""
    cancer = cancer_probability(belief.peak, model.thresholds, model.certainty)
    if not found.tumour_mm2:
        suspicious = 1 - cancer < _SURE_OF_BENIGN
        return ["A suspicious focus is just too small or too faint to be called cancer."] * suspicious
    if cancer < _SURE_OF_CANCER:
        return ["The cancer found is small or faint, and may be benign."]

    lenient = replace(
        model.thresholds, pattern_share=min(model.thresholds.pattern_share, _NOTABLE_SHARE), highest_share=0
    )
    grade, fuller = (regrade(belief.sample, model.classes, each, specimen) for each in (model.thresholds, lenient))
    if fuller != grade:
        outcome = f"; with it the score would be {fuller.score}" if fuller.score else ""
        return [f"A part of the tumour looks like another pattern, but is too small to be counted{outcome}."]
    if not groups or groups[found.grade_group or 0] >= _SURE_OF_GROUP:
        return []
    rival = max((group for group in range(1, 6) if group != found.grade_group), key=groups.__getitem__)
    return [f"The score is borderline: it could be Grade Group {rival}."]
