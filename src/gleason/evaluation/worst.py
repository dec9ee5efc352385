"""Ranking a predictor's errors by how much they would matter to a patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gleason.evaluation.metrics import accuracy
from gleason.evaluation.observations import Observation, label_value
from gleason.geometry import Array
from gleason.labels import BENIGN, ClassSet
from gleason.scoring import GradeGroupAlone, Score, grade_areas

_UNKNOWN_GROUP = 3  # cancer whose grade is not given is ranked as if it lay in the middle
_MISSED_CANCER, _FALSE_CANCER = 1.5, 1.0  # added to the difference in Grade Groups


class Diagnosis(NamedTuple):
    words: str
    group: int | None
    """0 for benign, and None for cancer of unknown grade."""


@dataclass(frozen=True)
class Judgement:
    observation: Observation
    truth: Diagnosis
    called: Diagnosis

    @property
    def severity(self) -> float:
        """0 for the right Grade Group. Mistaking benign for cancer, or the reverse, counts beyond the groups apart."""
        groups = (self.truth.group, self.called.group)
        truth, called = (_UNKNOWN_GROUP if group is None else group for group in groups)
        if truth and not called:
            return truth + _MISSED_CANCER
        if called and not truth:
            return called + _FALSE_CANCER
        return 0 if None in groups else abs(truth - called)

    @property
    def area_agreed(self) -> float | None:
        """The share of the mask's tissue that was given its class."""
        pixels = self.observation.pixels
        return float(accuracy(pixels)) if pixels is not None and pixels.any() else None


def worst_first(observations: Sequence[Observation], classes: ClassSet) -> list[Judgement]:
    """A judgement for each observation with a truth and an answer. Of equal errors, unflagged ones come first."""
    judgements = [judgement for each in observations if (judgement := _judgement(each, classes))]

    def rank(judgement: Judgement) -> tuple[float, bool, float]:
        is_flagged_error = bool(judgement.severity and judgement.observation.needs_review)
        return -judgement.severity, is_flagged_error, 1 if judgement.area_agreed is None else judgement.area_agreed

    return sorted(judgements, key=rank)


def _judgement(observation: Observation, classes: ClassSet) -> Judgement | None:
    entry, pixels = observation.entry, observation.pixels
    if entry.score and observation.call:
        called = _diagnosis(observation.score, observation.counted_group)
        if observation.call != "cancer":
            called = Diagnosis(observation.call, 0)
        return Judgement(observation, _diagnosis(entry.score, entry.score.grade_group), called)
    if entry.label and observation.probabilities is not None:
        called_value = int(classes.values[observation.probabilities.argmax()])
        return Judgement(observation, *(_of_class(value, classes) for value in (entry.label, called_value)))
    if pixels is not None and pixels.any():
        # Both are graded on the outlined tissue alone, since the mask may leave the rest open.
        truth = _of_areas(pixels[:-1].sum(axis=1), classes)
        if pixels[-1].any():
            truth = _diagnosis(None, None)
        return Judgement(observation, truth, _of_areas(pixels.sum(axis=0), classes))
    return None


def _diagnosis(score: Score | None, group: int | None) -> Diagnosis:
    if not group:
        return Diagnosis("cancer" if group is None else "benign", group)
    has_patterns = score and not isinstance(score, GradeGroupAlone)
    return Diagnosis(f"{score} (Grade Group {group})" if has_patterns else f"Grade Group {group}", group)


def _of_class(value: int, classes: ClassSet) -> Diagnosis:
    """Of an image that is all of one class."""
    if value == BENIGN:
        return _diagnosis(None, 0)
    index = classes.index[label_value(value, classes)]
    if index == len(classes):
        return _diagnosis(None, None)
    member = classes.classes[index]
    return Diagnosis(member.title.replace("Gleason", "pattern"), grade_areas({member.value: 1}, classes).grade_group)


def _of_areas(areas: Array, classes: ClassSet) -> Diagnosis:
    grade = grade_areas(dict(zip(classes.values.tolist(), areas.tolist(), strict=True)), classes)
    return _diagnosis(grade.score, grade.grade_group)
