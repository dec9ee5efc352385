"""Fitting, on patients that a network never trained on, the numbers that turn its output into a grade."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gleason.geometry import Array, cells_to_mm2
from gleason.grading import interpret
from gleason.grading.calls import call_pieces, map_piece, tumours_or_strongest
from gleason.grading.pieces import pieces_of
from gleason.results import Examination, ModelInfo, Settings
from gleason.scoring import Grade, Score, score_areas
from gleason.scoring.likelihood import cancer_threshold, grades_of, group_shares, log_odds, logistic, network_biases
from gleason.scoring.patterns import Histogram, PatternEvidence
from gleason.thresholds import Thresholds

FOCUS_AREAS = (0.02, 0.03, 0.05, 0.08, 0.12, 0.2)

_PROBABILITIES = np.arange(0.3, 0.975, 0.025).round(3)
_PATTERN_AREAS = (0.01, 0.02, 0.05, 0.1)
_PATTERN_SHARES = (0.05, 0.1, 0.15, 0.2)
_HIGHEST_SHARES = (0, 0.2, 0.3, 0.4, 0.5)
_PATTERN_SPREADS = (0.7, 1.0, 1.4, 2.0, 2.8)
_MIN_NOVELTY_MM2 = 0.1
_NOVELTY_PERCENTILE = 90
_MIN_IMAGES = 5
_CORE_MM2 = 7  # a whole needle core, in which a false focus has more chances than in a fragment
_COMPOSED_CORES = 2000
_MAX_CANCERS = 300


@dataclass(frozen=True)
class Evidence:
    """What a network made of one held-out image: enough to grade it again under any thresholds."""

    score: Score | None
    """The truth."""
    tissue_mm2: float
    novelty: float | None
    """None for another organ, which must not widen what counts as familiar."""
    peaks: Array
    """The strongest focus's probability, for each of `FOCUS_AREAS`."""
    tumours: list[Histogram]
    """One for each core with cancer or, if there is none, of the strongest focus."""
    slide_groups: list[float] = field(default_factory=list)


def evidence_of(examination: Examination, truth: Score | None) -> Evidence | None:
    """None for an examination that gives no grade."""
    result = interpret(examination, Settings())
    if result.status != "graded" or not result.maps:
        return None
    pieces = pieces_of(examination, "biopsy", result.maps.cores)
    peaks = [max(map_piece(examination, piece, area).peak.probability for piece in pieces) for area in FOCUS_AREAS]
    calls = call_pieces(examination, pieces, "biopsy")
    tumours = [tumour.graded.histogram for tumour in tumours_or_strongest(examination, calls, "biopsy")]
    return Evidence(
        truth,
        cells_to_mm2(np.count_nonzero(examination.examined)),
        examination.novelty,
        np.array(peaks),
        tumours,
        examination.slide_groups,
    )


def calibrated(model: ModelInfo, evidence: Sequence[Evidence]) -> tuple[ModelInfo, int]:
    """`model` with its thresholds, certainty and novelty limit fitted, and how many slides the first two rest on.

    Whatever there are too few images for stays as it is.
    """
    novelties = [each.novelty for each in evidence if each.novelty is not None and each.tissue_mm2 > _MIN_NOVELTY_MM2]
    if len(novelties) >= _MIN_IMAGES:
        model = _changed(model, novelty_limit=round(float(np.percentile(novelties, _NOVELTY_PERCENTILE)), 4))
    cancers = [each for each in evidence if each.score and each.score.grade_group]
    benign = [each for each in evidence if each.score and not each.score.grade_group]
    if not (cancers and benign):
        return model, 0
    if min(len(cancers), len(benign)) < _MIN_IMAGES:
        return _with_nudged_threshold(model, cancers, benign), len(cancers) + len(benign)
    model = _with_focus_fit(model, cancers, benign)
    if model.classes.name != "three-class":  # which gives no Grade Group to be right about
        model = _with_pattern_fit(model, cancers)
    return model, len(cancers) + len(benign)


def _core_peaks(slides: Sequence[Evidence], benign: Sequence[Evidence]) -> list[Array]:
    """The peaks of whole cores: each of `slides` in turn, with enough random `benign` slides to make one up."""
    random, cores = np.random.default_rng(0), []
    for slide in itertools.islice(itertools.cycle(random.permutation(np.array(slides))), _COMPOSED_CORES):
        parts = [slide]
        for index in random.permutation(len(benign)):
            if sum(part.tissue_mm2 for part in parts) >= _CORE_MM2:
                break
            parts.append(benign[index])
        cores.append(np.max([part.peaks for part in parts], axis=0))
    return cores


def _with_focus_fit(model: ModelInfo, cancers: Sequence[Evidence], benign: Sequence[Evidence]) -> ModelInfo:
    """By logistic regression on the strongest focus, at the size of square that tells cancer from benign best.

    The fit takes half of all cores to hold cancer. Slides that are smaller than a core are made up with benign ones.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    peaks = np.array([*_core_peaks(cancers, benign), *_core_peaks(benign, benign)])
    is_cancer = np.arange(len(peaks)) < _COMPOSED_CORES
    weights = np.full(len(peaks), (len(cancers) + len(benign)) / len(peaks))  # composing adds no slides

    fits = []
    for area, column in zip(FOCUS_AREAS, peaks.T, strict=True):
        strengths = [[log_odds(peak)] for peak in column]
        line = LogisticRegression().fit(strengths, is_cancer, weights)
        loss = log_loss(is_cancer, line.predict_proba(strengths), sample_weight=weights)
        fits.append((loss, area, line.coef_.item(), line.intercept_.item()))
    _, area, slope, intercept = min(fits)
    if slope <= 0:  # the network has learnt nothing to put a threshold on
        return model
    # The threshold is where cancer and benign are equally likely.
    probability = round(float(np.clip(logistic(-intercept / slope), 0.05, 0.99)), 3)
    return _changed(
        model,
        thresholds=replace(model.thresholds, cancer_probability=probability, focus_mm2=area),
        certainty=replace(model.certainty, cancer_slope=round(slope, 3), cancer_offset=0),
    )


def _with_nudged_threshold(model: ModelInfo, cancers: Sequence[Evidence], benign: Sequence[Evidence]) -> ModelInfo:
    """A handful of slides moves the threshold only as far as they must, and says nothing of certainty."""
    column = int(np.abs(np.subtract(FOCUS_AREAS, model.thresholds.focus_mm2)).argmin())
    cancer_peaks, benign_peaks = (np.array([each.peaks[column] for each in kind]) for kind in (cancers, benign))
    current = cancer_threshold(model.thresholds, model.certainty)

    def errors(threshold: float) -> tuple[float, float]:
        return float(np.mean(cancer_peaks < threshold) + np.mean(benign_peaks >= threshold)), abs(threshold - current)

    best = min([current, *_PROBABILITIES.tolist()], key=errors)
    if best == current:
        return model
    return _changed(
        model,
        thresholds=replace(model.thresholds, cancer_probability=best, focus_mm2=FOCUS_AREAS[column]),
        certainty=replace(model.certainty, cancer_offset=0),
    )


def _with_pattern_fit(model: ModelInfo, cancers: Sequence[Evidence]) -> ModelInfo:
    """The pattern thresholds that get most Grade Groups right, and then the spread that explains the rest best."""
    slides = [(each.score, each.tumours) for each in cancers[:: 1 + len(cancers) // _MAX_CANCERS] if each.score]
    slides += _mixtures(slides)
    truth = np.array([score.grade_group for score, _ in slides])
    weights = 1 / np.bincount(truth)[truth]  # or a wealth of 3+3 would decide for all
    patterns = len(model.classes.cancers)

    def grades(tumours: Sequence[PatternEvidence], thresholds: Thresholds) -> list[Grade]:
        areas = np.sum([tumour.areas(tumour.counted(thresholds)) for tumour in tumours], axis=0)
        return grades_of(areas, model.classes, "biopsy")

    def under(biases: Array) -> Iterator[list[PatternEvidence]]:
        return ([PatternEvidence.of(tumour, biases) for tumour in tumours] for _, tumours in slides)

    unbiased = list(under(np.zeros((1, patterns))))

    def error_rate(candidate: Thresholds) -> float:
        called = [grades(tumours, candidate)[0].grade_group for tumours in unbiased]
        return round(float(np.average(truth != called, weights=weights)), 9)

    # Without slides that hold pattern 5, nothing shows that less evidence for it would do.
    has_pattern_5 = any(5 in (score.primary, score.secondary) for score, _ in slides)
    highest_shares = _HIGHEST_SHARES if has_pattern_5 else _HIGHEST_SHARES[-1:]
    # In rising order, so that of equally good thresholds the one that asks least of a pattern is chosen.
    candidates = [
        replace(model.thresholds, pattern_mm2=area, pattern_share=share, highest_share=highest)
        for area, share, highest in itertools.product(_PATTERN_AREAS, _PATTERN_SHARES, highest_shares)
    ]
    thresholds = min(candidates, key=error_rate)

    def log_likelihood(spread: float) -> float:
        shares = np.array([group_shares(grades(each, thresholds)) for each in under(network_biases(patterns, spread))])
        return float(weights @ np.log(shares[np.arange(len(truth)), truth - 1]))

    certainty = replace(model.certainty, pattern_spread=max(_PATTERN_SPREADS, key=log_likelihood))
    return _changed(model, thresholds=thresholds, certainty=certainty)


def _mixtures(slides: Sequence[tuple[Score, list[Histogram]]]) -> list[tuple[Score, list[Histogram]]]:
    """Tumours of two patterns, made of slides of one, if there are too few real ones.

    Slides of one pattern alone would reward never counting a second.
    """
    pure = [(score.primary, tumours) for score, tumours in slides if score.primary == score.secondary]
    if len(slides) - len(pure) >= _MIN_IMAGES:
        return []
    pairs = [(one, other) for one, other in itertools.combinations(pure, 2) if one[0] != other[0]]
    mixed = []
    for pair in pairs[:: 1 + len(pairs) // _MAX_CANCERS]:
        areas = {pattern: float(sum(tumour.mm2.sum() for tumour in tumours)) for pattern, tumours in pair}
        mixed.append((score_areas(areas), [Histogram.joined([each for _, tumours in pair for each in tumours])]))
    return mixed


def _changed(model: ModelInfo, **fields: object) -> ModelInfo:
    return model.model_copy(update=fields)
