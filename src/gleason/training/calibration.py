"""Fitting, on patients that a network never trained on, the numbers that turn its output into a grade."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from gleason.analysis import Grader, survey_slide
from gleason.datasets import Entry
from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Array
from gleason.labels import Thresholds
from gleason.models import Model
from gleason.scoring import believe
from gleason.scoring.foci import focus_strength
from gleason.scoring.likelihood import cancer_groups, focus_margin
from gleason.scoring.patterns import Sample
from gleason.slides import open_slide
from gleason.training.losses import cross_entropy, forgiving

CORE_MM2 = 10
"""The tissue of a whole needle core, in which a false focus has more chances than in a fragment."""

_TEMPERATURES = np.geomspace(0.5, 4, 31)
_PROBABILITIES = tuple(percent / 100 for percent in range(40, 100, 5))
_FOCUS_AREAS = (0.01, 0.02, 0.03, 0.05, 0.08)
# Capped: slides of one pure pattern would reward never believing a second.
_PATTERN_SHARES = (0.02, 0.05, 0.1, 0.15)
_PATTERN_AREAS = (0.01, 0.02, 0.05, 0.1)
_PATTERN_SPREADS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
_MIN_NOVELTY_MM2, _NOVELTY_ROOM = 0.1, 1.04
_MIN_IMAGES = 5
_COMPOSED_CORES = 200
_PEAK_JITTER = 0.03  # about how far a peak moves when its slide is turned or scanned again
_MISS_COST = 5  # a missed cancer against a false alarm, each as a share of its kind of slide


@dataclass(frozen=True)
class Evidence:
    """What a network made of one held-out image: enough to regrade it under any thresholds."""

    grade_group: int | None
    """The truth."""
    tissue_mm2: float
    novelty: float
    peaks: Array
    """The strongest focus's probability, for each of `_FOCUS_AREAS`."""
    sample: Sample


def fit_temperature(logits: Tensor, allowed: Tensor, label_noise: float) -> float:
    allowed = forgiving(logits, allowed, label_noise)
    return round(float(min(_TEMPERATURES, key=lambda t: cross_entropy(logits / t, allowed).item())), 3)


def gather_evidence(entry: Entry, grader: Grader) -> Evidence | None:
    """None for an image that grading would refuse."""
    try:
        with open_slide(entry.image, entry.mpp) as slide:
            grader.check_scale(slide)
            survey, probabilities, novelty = grader.examine(slide, survey_slide(slide))
    except NotGradableError:
        return None
    if not (tissue := survey.tissue).any():
        return None
    belief = believe(probabilities, tissue, grader.model.classes, grader.model.thresholds)
    peaks = np.array([focus_strength(probabilities, tissue, area).max() / 255 for area in _FOCUS_AREAS])
    truth = entry.score.grade_group if entry.score else None
    return Evidence(truth, np.count_nonzero(tissue) * CELL_MM2, novelty, peaks, belief.sample)


def calibrated(model: Model, evidence: Sequence[Evidence]) -> tuple[Model, int]:
    """`model` with its thresholds, certainty and novelty limit fitted, and how many slides the first two rest on.

    Whatever there are too few images for stays as it is.
    """
    novelties = [each.novelty for each in evidence if each.tissue_mm2 > _MIN_NOVELTY_MM2]
    if len(novelties) >= _MIN_IMAGES:
        model = replace(model, novelty_limit=round(_NOVELTY_ROOM * float(np.percentile(novelties, 90)), 4))
    cancers, benign = [each for each in evidence if each.grade_group], [e for e in evidence if e.grade_group == 0]
    if not (cancers and benign):
        return model, 0
    cancer_peaks, benign_peaks = (np.array([each.peaks for each in kind]) for kind in (cancers, benign))
    cores = compose_cores([each.tissue_mm2 for each in benign], _COMPOSED_CORES)

    def called(peaks: Array) -> Array:
        """In part near a threshold, so that no single slide pins it."""
        return (0.5 + (peaks - np.reshape(_PROBABILITIES, (-1, 1, 1))) / (2 * _PEAK_JITTER)).clip(0, 1).mean(axis=1)

    # A handful of slides may move the thresholds only as far as they must.
    present = None if min(len(cancers), len(benign)) >= _MIN_IMAGES else model.thresholds
    near = (present.cancer_probability, present.focus_mm2) if present else None
    # Every false focus of a core counts, or more would cost nothing once most cores had one.
    false_foci = (called(benign_peaks) + sum(called(benign_peaks[core]) * len(core) for core in cores) / len(cores)) / 2
    costs = _MISS_COST * (1 - called(cancer_peaks)) + false_foci
    focus = _best(costs, _PROBABILITIES, _FOCUS_AREAS, near)
    model = replace(model, thresholds=Thresholds(*focus, *_pattern_thresholds(model, cancers, present)))
    if not present:
        core_peaks = np.array([benign_peaks[core].max(axis=0) for core in cores])
        area = _FOCUS_AREAS.index(model.thresholds.focus_mm2)
        model = _with_certainty(model, cancers, [peaks[:, area] for peaks in (cancer_peaks, benign_peaks, core_peaks)])
    return model, len(cancers) + len(benign)


def compose_cores(areas: Sequence[float], count: int) -> list[Array]:
    """Random sets of fragments, as indices into their `areas`, that each have the tissue of a whole core."""
    random = np.random.default_rng(0)
    orders = (random.permutation(len(areas)) for _ in range(count))
    return [order[: np.searchsorted(np.take(areas, order).cumsum(), CORE_MM2) + 1] for order in orders]


def _pattern_thresholds(model: Model, cancers: Sequence[Evidence], present: Thresholds | None) -> tuple[float, float]:
    if model.classes.name == "three-class":  # it gives no Grade Group to be right about
        return model.thresholds.pattern_mm2, model.thresholds.pattern_share
    candidates = [
        replace(model, thresholds=replace(model.thresholds, pattern_mm2=area, pattern_share=share))
        for area, share in itertools.product(_PATTERN_AREAS, _PATTERN_SHARES)
    ]
    right = np.array([_likelihoods(candidate, cancers, spread=0).mean() for candidate in candidates])
    near = (present.pattern_mm2, present.pattern_share) if present else None
    return _best(-right.reshape(len(_PATTERN_AREAS), -1), _PATTERN_AREAS, _PATTERN_SHARES, near)


def _with_certainty(model: Model, cancers: Sequence[Evidence], peaks: Sequence[Array]) -> Model:
    """`peaks` are of cancers, benign slides and composed cores. The fit takes half of all slides to hold cancer."""
    margins = [[focus_margin(peak, model.thresholds)] for peak in np.concatenate(peaks)]
    counts = np.array([len(kind) for kind in peaks])
    weights = np.repeat(counts[:2].sum() * np.array([0.5, 0.25, 0.25]) / counts, counts)
    line = LogisticRegression().fit(margins, np.repeat([1, 0, 0], counts), weights)
    certainty = replace(
        model.certainty, cancer_slope=round(line.coef_.item(), 3), cancer_offset=round(line.intercept_.item(), 3)
    )
    if model.classes.name != "three-class":
        spread = max(_PATTERN_SPREADS, key=lambda spread: np.log(_likelihoods(model, cancers, spread)).sum())
        certainty = replace(certainty, pattern_spread=spread)
    return replace(model, certainty=certainty)


def _likelihoods(model: Model, cancers: Sequence[Evidence], spread: float) -> Array:
    """Of each cancer's true Grade Group."""
    groups = [cancer_groups(each.sample, model.classes, model.thresholds, spread) for each in cancers]
    return np.array([shares[(each.grade_group or 0) - 1] for shares, each in zip(groups, cancers, strict=True)])


def _best(
    costs: Array, rows: Sequence[float], columns: Sequence[float], near: tuple[float, float] | None
) -> tuple[float, float]:
    """Of the cheapest cells, the one closest to `near`, or to their middle: an edge is a slide away from failing."""
    cheapest = np.argwhere(np.isclose(costs, costs.min()))
    aim = (np.searchsorted(rows, near[0]), np.searchsorted(columns, near[1])) if near else cheapest.mean(axis=0)
    row, column = cheapest[np.linalg.norm(cheapest - aim, axis=1).argmin()]
    return rows[row], columns[column]
