"""Reasons, in plain words, for a person to look at a result before trusting it."""

from collections.abc import Sequence

from gleason.models import Model

_MUCH_LEFT_OUT = 0.1
_COARSE = 1.5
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


def grade_doubts(probabilities: Sequence[float], grade_group: int | None) -> list[str]:
    """`probabilities` are of benign and of each Grade Group, if the model and the rule give any."""
    if not probabilities or grade_group is None:
        return []
    if not grade_group:
        suspicious = probabilities[0] < _SURE_OF_BENIGN
        return ["A suspicious focus is just too small or too faint to be called cancer."] * suspicious
    if probabilities[0] > 1 - _SURE_OF_CANCER:
        return ["The cancer found is small or faint, and may be benign."]
    if probabilities[grade_group] >= _SURE_OF_GROUP:
        return []
    rival = max((group for group in range(1, 6) if group != grade_group), key=probabilities.__getitem__)
    return [f"The score is borderline: it could be Grade Group {rival}."]
