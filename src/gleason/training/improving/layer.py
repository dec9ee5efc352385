"""Learning an added layer from masks and scores, while the starting model is rehearsed on tissue without either."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason.datasets import Entry
from gleason.features.tiles import TileFeatures, tile_windows
from gleason.geometry import Array, values_at
from gleason.labels import BENIGN, GROUP_VALUES, UNLABELLED
from gleason.models.pixel_model import shifted
from gleason.results import Examination
from gleason.scoring import Score
from gleason.scoring.rules import GradeGroupAlone
from gleason.training.from_scores.tile_labels import CLASSES, read_tile_mask

_CELLS = 100  # on each slide, for each pair of a true class and the starting model's
_LEAST_CANCER = 0.1  # of the cells from a slide whose cancer is not outlined
_LEAST_SLIDES = 2  # with a pattern, to learn how it differs from the next
_REHEARSAL = 2  # in each class, the starting model's answers weigh as much as this many labelled slides
_BENIGN_WEIGHT = 3  # one false focus spoils a benign core, while a cancer is found by any of its own
_PULL, _BIAS_PULL = 8, 0.1  # towards the starting model
_ROUNDS, _STEPS, _MOMENTUM = 3, 40, 0.8


@dataclass(frozen=True)
class TrainingCells:
    """Some cells of one slide."""

    features: Array
    probabilities: Array
    """By the starting model."""
    allowed: Array
    """The classes that each may have: none if nothing is known of the slide."""
    weights: Array
    is_unplaced: bool
    """Whether only some of them are cancer, and no outline says which."""

    @classmethod
    def of(cls, entry: Entry, score: Score | None, examination: Examination, tiles: TileFeatures) -> "TrainingCells":
        """The starting model's errors are drawn apart from the rest, so that the smallest of them counts."""
        tile_of = np.zeros(examination.examined.shape, np.int32)
        for index, window in enumerate(tile_windows(tiles, examination.box)):
            tile_of[window] = index
        mask = read_tile_mask(entry, tiles) if entry.has_mask else None
        truth = (np.full(tile_of.shape, entry.label or UNLABELLED) if mask is None else mask)[examination.examined]
        probabilities = values_at(examination.probabilities, examination.examined) / np.float32(255)

        allowed, is_unplaced = CLASSES.allowed.copy(), False
        if score:
            is_unplaced = score.grade_group > 0 and not allowed[np.unique(truth), 1:].any()
            # What the mask of a benign slide leaves out may be a floater that the reviewer excluded.
            is_open = ~allowed.any(axis=1) & (is_unplaced or (not score.grade_group and mask is None))
            allowed[is_open | (allowed.sum(axis=1) > 1)] = _classes_in(score)
        is_labelled = allowed.sum(axis=1)[truth] > 0
        # Beside outlines, the model's own cancer may be a focus that the reviewer has erased.
        kinds = np.where(is_labelled | ~is_labelled.any(), truth.astype(int) * 256 + probabilities.argmax(axis=1), -1)
        random = np.random.default_rng(0)
        groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds[kinds >= 0])]
        drawn = np.concatenate([random.choice(group, _CELLS) for group in groups])
        weights = np.sqrt([len(group) for group in groups]).repeat(_CELLS)
        weights /= np.bincount(truth[drawn], weights)[truth[drawn]]  # each class on each slide weighs 1
        weights[allowed[truth[drawn], 1:].sum(axis=1) == 0] *= _BENIGN_WEIGHT
        features = tiles.features[tile_of[examination.examined][drawn]]
        return cls(features, probabilities[drawn], allowed[truth[drawn]], weights, is_unplaced)

    def weights_under(self, probabilities: Array) -> Array:
        """Cancer that is not outlined is taken to lie where it now looks likeliest."""
        if not self.is_unplaced:
            return self.weights
        is_open, cancer = self.allowed[:, 1:].any(axis=1), 1 - probabilities[:, 0]
        chosen = is_open & (cancer >= min(0.5, np.quantile(cancer[is_open], 1 - _LEAST_CANCER)))
        return np.where(is_open, chosen / chosen.sum(), self.weights)


def _classes_in(score: Score) -> Array:
    if isinstance(score, GradeGroupAlone):
        return CLASSES.allowed[GROUP_VALUES[score.grade_group - 1]]
    return CLASSES.allowed[score.primary or BENIGN] | CLASSES.allowed[score.secondary or BENIGN]


def fit_layer(samples: Sequence[TrainingCells]) -> Array:
    """The weights of a layer, by a logistic regression that is drawn towards no change."""
    features = np.concatenate([each.features for each in samples], dtype=np.float32)
    before, allowed = (
        np.concatenate([getattr(each, name) for each in samples]) for name in ("probabilities", "allowed")
    )
    centre, scale = features.mean(axis=0), np.sqrt(features.var(axis=0).mean()) + 1e-6
    inputs = np.column_stack([(features - centre) / scale, np.ones(len(features), np.float32)])
    pulls = np.append(np.full(len(centre), _PULL), _BIAS_PULL)[:, None]
    is_rehearsed, called, ties = allowed.sum(axis=1) == 0, before.argmax(axis=1), _ties(samples)
    rehearsal = _REHEARSAL / np.bincount(called[is_rehearsed], minlength=before.shape[1]).clip(min=1)[called]
    ends = np.cumsum([len(each.weights) for each in samples])

    layer = np.zeros((inputs.shape[1], before.shape[1]), np.float32)
    for _ in range(_ROUNDS):
        now = np.split(shifted(before, inputs @ layer), ends[:-1])
        labelled = np.concatenate([each.weights_under(own) for each, own in zip(samples, now, strict=True)])
        weights = np.where(is_rehearsed, rehearsal, labelled).astype(np.float32)[:, None]
        # The loss never curves more than this, so no step overshoots.
        inverse_curvature = np.linalg.inv((inputs * weights).T @ inputs / 2 + np.diagflat(pulls))
        step = np.zeros_like(layer)
        for _ in range(_STEPS):
            answers = shifted(before, inputs @ layer)
            targets = np.where(is_rehearsed[:, None], before, (answers + 1e-9) * allowed)
            errors = weights * (answers - targets / targets.sum(axis=1, keepdims=True))
            step = _MOMENTUM * step - inverse_curvature @ (inputs.T @ errors @ ties + pulls * layer)
            layer += step
    layer[:-1] /= scale
    layer[-1] -= centre @ layer[:-1]
    return layer


def _ties(samples: Sequence[TrainingCells]) -> Array:
    """Which classes move together. A pattern that the labels lack keeps its odds against the nearest."""
    shown = np.sum([each.allowed[~each.allowed[:, 1:].all(axis=1)].any(axis=0) for each in samples], axis=0)
    taught = [index for index in range(1, len(shown)) if shown[index] >= _LEAST_SLIDES] or [1]
    leaders = np.array([0, *(min(taught, key=lambda other: abs(other - index)) for index in range(1, len(shown)))])
    return (leaders[:, None] == leaders).astype(np.float32)
