"""Reasons, in plain words, for a person to look at a result before trusting it."""

from gleason.geometry import Array
from gleason.labels import Thresholds
from gleason.models import Model
from gleason.results import Measurements, Settings
from gleason.scoring import Grade, believed_classes, grade_map

_MUCH_LEFT_OUT = 0.1
_COARSE = 1.5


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


def threshold_doubts(
    probabilities: Array, tissue: Array, found: Measurements, model: Model, settings: Settings
) -> list[str]:
    """A result that changes when the thresholds are halved or doubled is a borderline one."""
    if settings.rule == "max":
        return []

    def regrade(factor: float) -> Grade:
        believed = believed_classes(probabilities, tissue, model.classes, _scaled(model.thresholds, factor))
        return grade_map(believed, model.classes, settings.specimen)

    lenient = regrade(0.5)
    if not found.tumour_mm2:
        return ["A suspicious focus is just too small or too faint to be called cancer."] if lenient.is_cancer else []
    strict = regrade(2)
    if not strict.is_cancer:
        return ["The cancer found is small or faint, and may be benign."]
    others = {str(other.score) for other in (lenient, strict) if other.score and other.grade_group != found.grade_group}
    return [f"The score is borderline: it could be {' or '.join(sorted(others))}."] if others else []


def _scaled(thresholds: Thresholds, factor: float) -> Thresholds:
    odds = factor * thresholds.cancer_probability / (1 - thresholds.cancer_probability)
    sizes = (thresholds.focus_mm2, thresholds.pattern_mm2, thresholds.pattern_share)
    return Thresholds(odds / (1 + odds), *(size * factor for size in sizes))
