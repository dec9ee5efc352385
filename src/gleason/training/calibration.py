"""Fitting, on validation patients, the numbers that turn a network's output into a grade."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from torch import Tensor

from gleason.analysis import Grader, survey_slide
from gleason.datasets import Entry
from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Array
from gleason.labels import Thresholds
from gleason.models import Model
from gleason.scoring import believed_classes, believed_tumour, grade_map
from gleason.slides import open_slide
from gleason.training.losses import cross_entropy, forgiving

_TEMPERATURES = np.geomspace(0.5, 4, 31)
_PROBABILITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_FOCUS_AREAS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.08)
# Capped: slides of one pure pattern would reward never believing a second.
_PATTERN_SHARES = (0.02, 0.05, 0.1, 0.15)
_PATTERN_AREAS = (0.01, 0.02, 0.05, 0.1)
_PROTOTYPES = 512
_MIN_NOVELTY_MM2, _MIN_NOVELTY_IMAGES, _NOVELTY_ROOM = 0.1, 5, 1.04
_MISS_COST = 2  # a missed cancer against a false alarm, each as a share of its kind of slide


def fit_temperature(logits: Tensor, allowed: Tensor, label_noise: float) -> float:
    allowed = forgiving(logits, allowed, label_noise)
    return round(float(min(_TEMPERATURES, key=lambda t: cross_entropy(logits / t, allowed).item())), 3)


def calibrate(entries: Iterable[Entry], grader: Grader) -> tuple[Model, int]:
    """The grader's model with its thresholds and novelty limit fitted, and how many slides the former rest on.

    Without both benign and cancer slides to go by, the model keeps the thresholds it has.
    """
    model, missed, false_alarms, misgraded, novelties = grader.model, [], [], [], []
    for entry in entries:
        try:
            with open_slide(entry.image, entry.mpp) as slide:
                grader.check_scale(slide)
                survey, probabilities, novelty = grader.examine(slide, survey_slide(slide))
        except NotGradableError:
            continue
        if np.count_nonzero(survey.tissue) * CELL_MM2 > _MIN_NOVELTY_MM2:
            novelties.append(novelty)
        if entry.score and entry.score.primary:
            missed.append(~_calls(probabilities, survey.tissue))
            misgraded.append(_groups(probabilities, survey.tissue, model) != entry.score.grade_group)
        elif entry.score:
            false_alarms.append(_calls(probabilities, survey.tissue))
    if len(novelties) >= _MIN_NOVELTY_IMAGES:
        model = replace(model, novelty_limit=round(_NOVELTY_ROOM * float(np.percentile(novelties, 98)), 4))
    if not (missed and false_alarms):
        return model, 0
    probability, focus = _best(_MISS_COST * np.mean(missed, axis=0) + np.mean(false_alarms, axis=0))
    area, share = _best(np.mean(misgraded, axis=0))
    thresholds = Thresholds(
        _PROBABILITIES[probability], _FOCUS_AREAS[focus], _PATTERN_AREAS[area], _PATTERN_SHARES[share]
    )
    return replace(model, thresholds=thresholds), len(missed) + len(false_alarms)


def fit_prototypes(features: Array) -> Array:
    """Unit vectors that stand for the (cells, channels) features of the training tissue."""
    directions = np.unique(normalize(features), axis=0)
    clusters = KMeans(min(_PROTOTYPES, len(directions)), init="random", n_init=1, max_iter=15, random_state=0)
    return normalize(clusters.fit(directions).cluster_centers_)


def _calls(probabilities: Array, tissue: Array) -> Array:
    candidates = itertools.starmap(Thresholds, itertools.product(_PROBABILITIES, _FOCUS_AREAS))
    calls = [believed_tumour(probabilities[..., 0], tissue, thresholds).any() for thresholds in candidates]
    return np.reshape(calls, (len(_PROBABILITIES), -1))


def _groups(probabilities: Array, tissue: Array, model: Model) -> Array:
    groups = []
    for area, share in itertools.product(_PATTERN_AREAS, _PATTERN_SHARES):
        thresholds = replace(model.thresholds, pattern_mm2=area, pattern_share=share)
        believed = believed_classes(probabilities, tissue, model.classes, thresholds)
        groups.append(grade_map(believed, model.classes).grade_group)
    return np.array(groups).reshape(len(_PATTERN_AREAS), -1)


def _best(costs: Array) -> tuple[int, int]:
    """Of the cheapest cells, the one nearest their middle: the edge of a plateau is a slide away from failing."""
    cheapest = np.argwhere(np.isclose(costs, costs.min()))
    row, column = cheapest[np.linalg.norm(cheapest - cheapest.mean(axis=0), axis=1).argmin()]
    return int(row), int(column)
