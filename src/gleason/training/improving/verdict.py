"""Whether one model is better than another, by one figure that is fixed in advance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gleason.datasets.entry import GROUP_LEVELS
from gleason.evaluation.intervals import MIN_PATIENTS, Estimate, bootstrap
from gleason.evaluation.metrics import RESAMPLES, Figures, ratio
from gleason.evaluation.observations import Observation
from gleason.evaluation.summary import group_observations
from gleason.geometry import Array
from gleason.training.improving.patients import TEST_ONE_IN

AGREEMENT = (
    "Agreement gives a slide 1 for the right Grade Group, or for benign rightly; 0 for a missed or false cancer; and "
    "0.5 for another Grade Group, suspicious or no answer. Benign slides and cancers weigh the same in all."
)
_LEAST_CHANGED = 6  # fewer patients all change the same way more than one time in twenty, by chance alone
_LEAST_GAIN = 0.05  # that is worth looking for
_POWER = 2  # with this many times the patients at which an interval just clears 0, it does so four times in five


@dataclass(frozen=True)
class Verdict:
    word: Literal["better", "worse", "no clear difference", "too few to tell"]
    before: float
    after: float
    gain: Estimate
    patients: int
    more_patients: int
    """About how many more would settle it."""

    def __str__(self) -> str:
        said = f"{self.word}."
        if self.patients:
            said += f" On {self.patients} test patients, agreement went from {self.before:.3f} to {self.after:.3f}"
            said += "." if self.word == "too few to tell" else f": a change of {self.gain}."
        if self.word == "no clear difference" and (self.gain.low or 0) * (self.gain.high or 0) > 0:
            said += f" Fewer than {_LEAST_CHANGED} of them changed, so that may be chance."
        if more := self.more_patients:
            said += f" About {more} more test patients are needed, so review some {TEST_ONE_IN * more} more in all."
        return said


def judged(observations: Sequence[Observation]) -> list[Observation]:
    """The slides that have a score, and the parts or else cases whose score is on none of their slides."""
    found = [each for each in observations if each.entry.score]
    for level in GROUP_LEVELS:
        rest = [each for each in observations if level == "part" or not each.entry.part_score]
        open_groups = {each.entry.group_key(level) for each in rest if not each.entry.score}
        found += group_observations([each for each in rest if each.entry.group_key(level) in open_groups], level)
    return found


def verdict_on(before: Sequence[Observation], after: Sequence[Observation]) -> Verdict:
    """Accepted labels count too. Without them, only the slides that the old model got wrong would be left."""
    pairs = [(old, new) for old, new in zip(judged(before), judged(after), strict=True) if old.call]
    old, new = np.array([list(map(_credit, pair)) for pair in pairs]).reshape(-1, 2).T
    is_cancer = np.array([each.true_group > 0 for each, _ in pairs], bool)
    patients = np.array([each.entry.patient_or_image for each, _ in pairs])
    count = len(set(patients))
    lacking = sum(max(0, MIN_PATIENTS - len(set(patients[side]))) for side in (is_cancer, ~is_cancer))
    if not count:
        return Verdict("too few to tell", math.nan, math.nan, Estimate(value=None), 0, lacking)

    def agreement(credits: Array, weights: Array) -> Array:
        sides = [side for side in (is_cancer, ~is_cancer) if side.any()]
        return np.mean([ratio(weights @ (credits * side), weights @ side) for side in sides], axis=0)

    def figures(weights: Array) -> Figures:
        return {"gain": agreement(new - old, weights)}

    gain = bootstrap(figures, patients.tolist(), RESAMPLES)["gain"]
    levels = float(agreement(old, np.ones(len(old)))), float(agreement(new, np.ones(len(old))))
    value = gain.value or 0
    low, high = (value, value) if gain.low is None or gain.high is None else (gain.low, gain.high)
    changed = len(set(patients[new != old]))
    if not lacking and changed >= _LEAST_CHANGED and (low > 0 or high < 0):
        return Verdict("better" if low > 0 else "worse", *levels, gain, count, 0)
    for_interval = _POWER * ((high - low) / 2 / max(abs(value), _LEAST_GAIN)) ** 2
    more = max(lacking, math.ceil(count * (max(for_interval, _LEAST_CHANGED / max(changed, 1)) - 1)), 1)
    return Verdict("too few to tell" if lacking else "no clear difference", *levels, gain, count, more)


def _credit(answer: Observation) -> float:
    if answer.call in (None, "suspicious"):
        return 0.5
    if (answer.call == "cancer") != (answer.true_group > 0):
        return 0
    return 1 if answer.grade_group == answer.true_group else 0.5
