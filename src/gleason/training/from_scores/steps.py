"""Calibrating a head's Grade Group probabilities on held-out slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from gleason.geometry import Array
from gleason.scoring.ordinal import step_log_odds
from gleason.thresholds import Certainty

_SLOPES = (0.1, 4)  # higher log-odds never mean a lower probability, whatever a few slides suggest
_PRIOR_WEIGHT = 1.0
_WRONG_SCORES = 0.01  # so that slides that are all called right do not make it ever surer


def with_fitted_steps(certainty: Certainty, slides: Sequence[tuple[Sequence[float], int]]) -> Certainty:
    """`certainty` with a line for each step, fitted on pairs of a model's six probabilities and the true group."""
    if not slides:
        return certainty
    log_odds = np.array([step_log_odds(groups) for groups, _ in slides])
    truth = np.array([group for _, group in slides])
    lines = [_fit_line(log_odds[truth >= step, step], truth[truth >= step] > step) for step in range(5)]
    slopes, offsets = zip(*lines, strict=True)
    return replace(certainty, step_slopes=slopes, step_offsets=offsets)


def _fit_line(log_odds: Array, passed: Array) -> tuple[float, float]:
    """Platt's scaling, drawn towards leaving the log-odds as they are, so that a few slides change little."""
    targets = np.where(passed, 1 - _WRONG_SCORES, _WRONG_SCORES)

    def cost(line: Array) -> tuple[float, Array]:
        scaled, change = line[0] * log_odds + line[1], line - (1, 0)
        errors = expit(scaled) - targets
        loss = np.sum(np.logaddexp(0, scaled) - targets * scaled) + _PRIOR_WEIGHT * change @ change / 2
        return loss, np.array([errors @ log_odds, errors.sum()]) + _PRIOR_WEIGHT * change

    slope, offset = minimize(cost, np.array([1.0, 0.0]), jac=True, bounds=[_SLOPES, (None, None)]).x
    return round(float(slope), 3), round(float(offset), 3)
