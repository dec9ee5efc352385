"""Measures of agreement. Each takes weights or counts, so that a bootstrap need not copy any data.

Weights and confusion matrices may have a leading axis, with an item for each resample; figures then have it too.
"""

from collections.abc import Sequence

import numpy as np

from gleason.geometry import Array

Figures = dict[str, Array]
"""By name; NaN where the data do not define one."""

RESAMPLES = 1000
FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)


def ratio(part: Array | float, whole: Array | float) -> Array:
    return np.divide(part, np.where(whole == 0, np.nan, whole))


def mean_defined(values: Sequence[Array]) -> Array:
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def confusion_matrix(truth: Array, predicted: Array, shape: tuple[int, int], weights: Array | None = None) -> Array:
    """Rows are the truth."""
    cells, size = truth * shape[1] + predicted, shape[0] * shape[1]
    if weights is None or weights.ndim == 1:
        return np.bincount(cells, weights, size).reshape(shape)
    return np.array([np.bincount(cells, row, size) for row in weights]).reshape(-1, *shape)


def accuracy(confusion: Array) -> Array:
    """An extra, last row is cancer of unknown pattern, for which any class but the first is right."""
    right_pattern = confusion.trace(axis1=-2, axis2=-1)
    any_pattern = confusion[..., confusion.shape[-1] :, 1:].sum(axis=(-2, -1))
    return ratio(right_pattern + any_pattern, confusion.sum(axis=(-2, -1)))


def quadratic_kappa(confusion: Array) -> Array:
    """NaN with only one class in the truth, where it would be 0 however good the answers."""
    true, called = confusion.sum(axis=-1, dtype=float), confusion.sum(axis=-2, dtype=float)
    ranks = np.arange(confusion.shape[-1])
    penalty = (ranks[:, None] - ranks) ** 2
    observed = (penalty * confusion).sum(axis=(-2, -1)) * true.sum(axis=-1)
    by_chance = ((true @ penalty) * called).sum(axis=-1)
    return np.where(np.count_nonzero(true, axis=-1) < 2, np.nan, 1 - ratio(observed, by_chance))


def class_figures(confusion: Array, index: int) -> Figures:
    """One class against the rest. F1 and Dice are the same number. All but PPV need the class in the truth."""
    hits = confusion[..., index, index]
    true, called = confusion[..., index, :].sum(axis=-1), confusion[..., index].sum(axis=-1)
    return {
        "tpr": ratio(hits, true),
        "ppv": ratio(hits, called),
        "f1": ratio(2 * hits, np.where(true, true + called, 0)),
        "iou": ratio(hits, np.where(true, true + called - hits, 0)),
    }


def cancer_or_benign(confusion: Array) -> Array:
    """The matrix with every class but the first merged."""
    return np.add.reduceat(np.add.reduceat(confusion, [0, 1], axis=-2), [0, 1], axis=-1)


class Ranking:
    """Scores with their true sides, sorted once for any number of differently weighted ROC curves."""

    def __init__(self, scores: Array, positive: Array) -> None:
        self.scores = scores
        self.positive = positive
        self._order = np.argsort(-scores)
        self._last_of_ties = np.flatnonzero(np.diff(scores[self._order], append=-np.inf))

    def curve(self, weights: Array | float = 1.0) -> tuple[Array, Array]:
        """False and true positives, as counts, while the threshold falls."""

        def running_count(side: Array) -> Array:
            counts = (weights * side)[..., self._order].cumsum(axis=-1)[..., self._last_of_ties]
            return np.insert(counts, 0, 0, axis=-1)

        return running_count(~self.positive), running_count(self.positive)

    def sensitivities(self, weights: Array) -> Figures:
        """The curve's height at each of `FALSE_POSITIVE_RATES`, for each row of weights."""
        false, true = (ratio(counts, counts[:, -1:]) for counts in self.curve(weights))
        heights = np.array([np.interp(FALSE_POSITIVE_RATES, *row) for row in zip(false, true, strict=True)])
        heights[np.isnan(false[:, -1])] = np.nan
        return {str(rate): column for rate, column in zip(FALSE_POSITIVE_RATES, heights.T, strict=True)}

    def auc(self, weights: Array | float = 1.0) -> Array:
        negatives, positives = self.curve(weights)
        return ratio(np.trapezoid(positives, negatives), negatives[..., -1] * positives[..., -1])
