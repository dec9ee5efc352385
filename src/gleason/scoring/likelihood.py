"""How likely cancer and each Grade Group are, given what the network found."""

import math
from collections.abc import Sequence

import numpy as np

from gleason.geometry import Array
from gleason.labels import ClassSet
from gleason.scoring.rules import Grade, Specimen, grade_areas
from gleason.thresholds import Certainty, Thresholds

LEANS = (0, -1.356, 1.356, -2.857, 2.857)
"""How far a network may lean towards higher patterns on one slide, in standard deviations: not at all comes first."""
_LEAN_WEIGHTS = (0.534, 0.222, 0.222, 0.011, 0.011)  # with `LEANS`, the five points of Gauss-Hermite quadrature
_NEVER_SURE = 0.01  # a few dozen slides cannot show that a model is wrong less often
_MIN_SLOPE = 0.1  # a stronger focus is never less likely to be cancer, whatever a few slides suggested
_TINY = 1e-12
_LEAST_PROBABILITY = 0.002  # which keeps log-odds finite


def cancer_probability(strength: float, thresholds: Thresholds, certainty: Certainty) -> float:
    """Of tissue whose strongest focus has this `strength`."""
    margin = log_odds(strength) - log_odds(thresholds.cancer_probability)
    probability = logistic(max(certainty.cancer_slope, _MIN_SLOPE) * margin + certainty.cancer_offset)
    return min(max(probability, _NEVER_SURE), 1 - _NEVER_SURE)


def cancer_threshold(thresholds: Thresholds, certainty: Certainty, probability: float = 0.5) -> float:
    """The strength from which a focus has this `probability` of being cancer."""
    margin = (log_odds(probability) - certainty.cancer_offset) / max(certainty.cancer_slope, _MIN_SLOPE)
    return logistic(log_odds(thresholds.cancer_probability) + margin)


def log_odds(probability: float) -> float:
    probability = min(max(probability, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)
    return math.log(probability / (1 - probability))


def logistic(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


def grades_of(areas: Array, classes: ClassSet, specimen: Specimen) -> list[Grade]:
    """The grade of each row of (leans, patterns) areas."""
    values = classes.values[1:].tolist()
    return [grade_areas(dict(zip(values, row, strict=True)), classes, specimen) for row in areas.tolist()]


def group_shares(grades: Sequence[Grade]) -> Array:
    """The probabilities of Grade Groups 1 to 5, if there is cancer, from its grade at each of the `LEANS`."""
    shares = np.bincount([grade.grade_group or 0 for grade in grades], _LEAN_WEIGHTS, minlength=6)[1:]
    return (1 - _NEVER_SURE) * shares + _NEVER_SURE / 5


def step_log_odds(groups: Sequence[float]) -> Array:
    """The log-odds that a slide is above benign, if so that it is above Grade Group 1, and so on: five steps."""
    above = np.cumsum(groups[:0:-1])[::-1]
    return np.log(above + _TINY) - np.log(np.add(groups[:-1], _TINY))


def recalibrated(groups: Sequence[float], certainty: Certainty) -> list[float]:
    """A model's own six probabilities, with each step put on the line that was fitted for it. None stay none."""
    if not groups:
        return []
    steps = step_log_odds(groups) * certainty.step_slopes + certainty.step_offsets
    passes = 0.5 + (0.5 - _LEAST_PROBABILITY) * np.tanh(steps / 2)
    reaches = np.cumprod([1, *passes])
    return (reaches * [*(1 - passes), 1]).tolist()
