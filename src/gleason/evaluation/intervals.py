"""95% intervals, in which the patient and not the image is the unit."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from gleason.evaluation.metrics import Figures
from gleason.geometry import Array
from gleason.records import Record

MIN_PATIENTS = 5
"""Fewer, with or without a finding, say nothing about how well a model tells them apart."""

_TAIL = 0.025
_WEIGHTS_AT_ONCE = 1_000_000


class Estimate(Record):
    """A figure with its 95% interval. None stands for undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None
    counts: tuple[int, int] | None = None
    """For a share, such as 7 of 9: those two numbers."""
    exact: bool = False
    """Whether the interval is an exact binomial one, and not from resampling."""

    too_few: bool = False
    """Whether it rests on fewer than `MIN_PATIENTS`."""

    def __str__(self) -> str:
        if self.value is None:
            return "–"
        if self.too_few:
            return f"{self.value:z.3f} (too few patients)"
        if self.low is None:
            return f"{self.value:z.3f} (no interval)"
        return f"{self.value:z.3f} ({self.low:z.3f}{' to ' if self.low < 0 else '–'}{self.high:z.3f})"


def bootstrap(figures: Callable[[Array], Figures], patients: Sequence[str], resamples: int) -> dict[str, Estimate]:
    """Percentile intervals from resampling whole patients. `figures` takes rows of a weight for each observation."""
    patient_of = np.unique(patients, return_inverse=True)[1]
    count = patient_of.max() + 1
    random = np.random.default_rng(0)
    draws: dict[str, list[float]] = defaultdict(list)
    at_once = max(1, _WEIGHTS_AT_ONCE // len(patients))
    for start in range(0, resamples if count > 1 else 0, at_once):
        drawn = random.integers(count, size=(min(at_once, resamples - start), count))
        weights = np.array([np.bincount(row, minlength=count) for row in drawn], float)[:, patient_of]
        for name, values in figures(weights).items():
            draws[name] += values[np.isfinite(values)].round(9).tolist()
    estimates = {}
    for name, (value,) in figures(np.ones((1, len(patients)))).items():
        low = high = None
        if len(set(draws[name])) > 1:  # where every resample of a few patients agrees, that shows no certainty
            low, high = np.quantile(draws[name], (_TAIL, 1 - _TAIL)).round(4).tolist()
        value = None if np.isnan(value) else round(value, 6)
        estimates[name] = Estimate(value=value, low=low, high=high, too_few=bool(count < MIN_PATIENTS))
    return estimates


def share_estimate(resampled: Estimate, hits: Array, patients: Array) -> Estimate:
    """The estimate of a share of observations, with an exact interval wherever one holds.

    One does if each patient counts once. It also does if all or none are hits: each patient is then one trial.
    """
    if not len(hits):
        return resampled
    trials = len(np.unique(patients))
    estimate = resampled.model_copy(update={"counts": (int(hits.sum()), len(hits)), "too_few": trials < MIN_PATIENTS})
    if trials == len(hits) or hits.all() or not hits.any():
        return _with_exact_interval(estimate, round(hits.mean() * trials), trials)
    return estimate


def auc_estimate(resampled: Estimate, positive: Array, patients: Array) -> Estimate:
    """The estimate of an AUC, with a cautious exact interval if it is 1, where resampling gives none.

    Each pair of a positive and a negative patient, with nobody in two pairs, is a trial that was ranked rightly.
    """
    fewer = min(len(np.unique(patients[side])) for side in (positive, ~positive))
    estimate = resampled.model_copy(update={"too_few": fewer < MIN_PATIENTS})
    pairs = min(fewer, len(np.unique(patients)) // 2)
    return _with_exact_interval(estimate, pairs, pairs) if pairs and estimate.value == 1 else estimate


def _with_exact_interval(estimate: Estimate, hits: int, trials: int) -> Estimate:
    low, high = _lowest_plausible(hits, trials), 1 - _lowest_plausible(trials - hits, trials)
    return estimate.model_copy(update={"low": round(low, 4), "high": round(high, 4), "exact": True})


def _lowest_plausible(hits: int, trials: int) -> float:
    """Clopper and Pearson's bound: the chance of a hit under which so many or more turn up one time in 40."""
    log_factorials = np.append(0, np.log(np.arange(1, trials + 1)).cumsum())
    counts = np.arange(hits, trials + 1)
    log_ways = log_factorials[trials] - log_factorials[counts] - log_factorials[trials - counts]
    low, high = 0.0, 1.0
    while high - low > 1e-6:
        chance = (low + high) / 2
        if np.exp(log_ways + counts * np.log(chance) + (trials - counts) * np.log1p(-chance)).sum() < _TAIL:
            low = chance
        else:
            high = chance
    return low
