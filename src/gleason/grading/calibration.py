"""Fitting, on patients that a network never trained on, the numbers that turn its output into a grade."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gleason.datasets import Entry
from gleason.errors import NotGradableError
from gleason.geometry import Array, cells_to_mm2
from gleason.grading.calls import call_pieces, pieces_of, tumours_or_strongest
from gleason.grading.interpretation import interpret
from gleason.labels import ClassSet
from gleason.results import Examination, ModelInfo, Settings
from gleason.scoring import Grade, Score, Specimen, score_areas
from gleason.scoring.likelihood import (
    LEANS,
    cancer_probability,
    cancer_threshold,
    grades_of,
    group_shares,
    log_odds,
    logistic,
    recalibrated,
    step_log_odds,
)
from gleason.scoring.patterns import TumourCells
from gleason.scoring.rules import GradeGroupAlone
from gleason.thresholds import SUSPICIOUS_FROM, Certainty, Thresholds

_STRENGTHS = np.arange(0.3, 0.975, 0.025).round(3).tolist()
_HIGHER_PROBABILITIES = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7)
_HIGHEST_PROBABILITIES = (0.5, 0.6, 0.7, 0.8, 0.9)
_PATTERN_SHARES = (0.05, 0.1, 0.15, 0.2)
_PATTERN_SPREADS = (0.5, 0.7, 1.0, 1.4, 2.0)
_MIXED_SHARES = (0.1, 0.3, 0.7)  # of the higher pattern, in tumours that are composed of two
_PULL = 20  # to move a threshold by 0.1 from its usual value, two more slides must come out right
_SILENT_MISSES = 0.03  # of the cores with cancer: the most that may pass for benign
_LEAST_SUSPICIOUS = 0.05  # or a few wrong labels would send every slide to review
_MIN_NOVELTY_MM2 = 0.1
_NOVELTY_PERCENTILE = 90
_MIN_IMAGES = 5
_CORE_MM2 = 7  # a whole needle core, in which a false focus has more chances than in a fragment
_COMPOSED_CORES = 2000
_MAX_CANCERS = 200
_SAMPLED_CELLS = 1000
_STEP_SLOPES = (0.1, 4)  # higher log-odds never mean a lower probability, whatever a few slides suggest
_WRONG_SCORES = 0.01  # so that slides that are all called right do not make a head ever surer


@dataclass(frozen=True)
class HeldOutSlide:
    """What a network made of an image that it never saw: enough to grade it again under any thresholds."""

    score: Score | None
    """The truth."""
    tissue_mm2: float
    novelty: float | None
    """None for another organ, which must not widen what counts as familiar."""
    strength: float
    """Of its strongest focus."""
    tumours: list[TumourCells]
    """One for each core with cancer or, if there is none, of the strongest focus."""
    slide_groups: list[float] = field(default_factory=list)
    patient: str = ""
    specimen: Specimen = "biopsy"

    @classmethod
    def of(cls, examination: Examination, truth: Score | None, entry: Entry) -> "HeldOutSlide":
        """Raises NotGradableError for an examination that gives no grade."""
        specimen = entry.specimen or "biopsy"
        if specimen == "tma":
            raise NotGradableError("a whole microarray has no one score")
        result = interpret(examination, Settings(specimen=specimen))
        if result.status != "graded" or not result.maps:
            raise NotGradableError(result.message)
        calls = call_pieces(examination, pieces_of(examination, specimen, result.maps.cores), specimen)
        tumours = tumours_or_strongest(examination, calls, specimen)
        samples = [tumour.graded.cells.sample(_SAMPLED_CELLS) for tumour in tumours]
        tissue_mm2 = cells_to_mm2(np.count_nonzero(examination.examined))  # which a result may withhold
        strength, groups = calls[0].strength, examination.slide_groups
        return cls(truth, tissue_mm2, examination.novelty, strength, samples, groups, entry.patient_or_image, specimen)

    @property
    def grade_group(self) -> int:
        return self.score.grade_group if self.score else 0

    @property
    def expected_grade(self) -> float:
        """The expected Grade Group or, from a model that gives none, the mean rank of its tumours' patterns."""
        shares = self.slide_groups or np.hstack([each.probabilities for each in self.tumours]).mean(axis=1)
        return float(np.arange(len(shares)) @ shares)

    def cancer_probability(self, model: ModelInfo) -> float:
        if self.slide_groups:
            return 1 - recalibrated(self.slide_groups, model.certainty)[0]
        return cancer_probability(self.strength, model.thresholds, model.certainty)


def calibrated(model: ModelInfo, slides: Sequence[HeldOutSlide]) -> tuple[ModelInfo, int]:
    """`model` with its thresholds, certainty and novelty limit fitted, and how many slides the first two rest on.

    Whatever there are too few images for stays as it is.
    """
    novelties = [each.novelty for each in slides if each.novelty is not None and each.tissue_mm2 > _MIN_NOVELTY_MM2]
    if len(novelties) >= _MIN_IMAGES:
        limit = round(float(np.percentile(novelties, _NOVELTY_PERCENTILE)), 4)
        # What was familiar stays so, however alike these slides are.
        model = model.model_copy(update={"novelty_limit": max(limit, model.novelty_limit or 0)})
    cancers = [each for each in slides if each.grade_group]
    benign = [each for each in slides if each.score and not each.grade_group]
    if not (cancers and benign):
        return model, 0
    thresholds, certainty = model.thresholds, _with_fitted_steps(model.certainty, [*cancers, *benign])
    if min(len(cancers), len(benign)) < _MIN_IMAGES:
        thresholds, certainty = _nudged(thresholds, certainty, cancers, benign)
    else:
        thresholds, certainty = _fit_foci(thresholds, certainty, cancers, benign)
        if model.class_set != "three-class":  # which gives no Grade Group to be right about
            thresholds, certainty = _fit_patterns(thresholds, certainty, cancers, model.classes)
    return model.model_copy(update={"thresholds": thresholds, "certainty": certainty}), len(cancers) + len(benign)


def _fit_foci(
    thresholds: Thresholds, certainty: Certainty, cancers: Sequence[HeldOutSlide], benign: Sequence[HeldOutSlide]
) -> tuple[Thresholds, Certainty]:
    """The line for cancer, by logistic regression on the strongest focus; and that for benign, by sensitivity.

    The fit takes half of all cores to hold cancer.
    """
    of_cancers, of_benign = _core_strengths(cancers, benign), _core_strengths(benign, benign)
    strengths = np.array([log_odds(strength) for strength in (*of_cancers, *of_benign)])
    is_cancer = np.arange(len(strengths)) < _COMPOSED_CORES
    weight = (len(cancers) + len(benign)) / len(strengths)  # composing adds no slides
    slope, intercept = _fit_line(strengths, is_cancer, weight, prior=(0, 0), pull=(1, 1e-6))
    if slope <= 0:  # the network has learnt nothing to put a threshold on
        return thresholds, certainty
    even_odds = round(float(np.clip(logistic(-intercept / slope), 0.05, 0.99)), 3)
    thresholds = replace(thresholds, cancer_probability=even_odds)
    certainty = replace(certainty, cancer_slope=round(slope, 3), cancer_offset=0)
    faintest = cancer_probability(float(np.quantile(of_cancers, _SILENT_MISSES)), thresholds, certainty)
    suspicious_from = float(np.clip(np.floor(1000 * faintest) / 1000, _LEAST_SUSPICIOUS, SUSPICIOUS_FROM))
    return replace(thresholds, suspicious_from=suspicious_from), certainty


def _core_strengths(slides: Sequence[HeldOutSlide], benign: Sequence[HeldOutSlide]) -> list[float]:
    """The strongest focus of each of `slides` in turn. A biopsy's fragment gets enough `benign` ones to make a core."""
    random, cores = np.random.default_rng(0), []
    benign = [each for each in benign if each.specimen == "biopsy"]
    for slide in itertools.islice(itertools.cycle(random.permutation(np.array(slides))), _COMPOSED_CORES):
        parts = [slide]
        for index in random.permutation(len(benign)):
            if slide.specimen != "biopsy" or sum(part.tissue_mm2 for part in parts) >= _CORE_MM2:
                break
            parts.append(benign[index])
        cores.append(max(part.strength for part in parts))
    return cores


def _nudged(
    thresholds: Thresholds, certainty: Certainty, cancers: Sequence[HeldOutSlide], benign: Sequence[HeldOutSlide]
) -> tuple[Thresholds, Certainty]:
    """A handful of slides moves the line for cancer only as far as they must, and says nothing of certainty."""
    current = cancer_threshold(thresholds, certainty)

    def errors(line: float) -> tuple[float, float]:
        missed = np.mean([each.strength < line for each in cancers])
        return float(missed + np.mean([each.strength >= line for each in benign])), abs(line - current)

    best = min([current, *_STRENGTHS], key=errors)
    if best == current:
        return thresholds, certainty
    return replace(thresholds, cancer_probability=best), replace(certainty, cancer_offset=0)


def _fit_patterns(
    thresholds: Thresholds, certainty: Certainty, cancers: Sequence[HeldOutSlide], classes: ClassSet
) -> tuple[Thresholds, Certainty]:
    """The thresholds that get most Grade Groups right, and then the spread that explains the rest best.

    Tumours of one pattern and of two weigh the same, as they do in life. The first alone reward never counting two.
    """
    slides = [(each.score, each) for each in cancers[:: 1 + len(cancers) // _MAX_CANCERS] if each.score]
    slides += _mixtures(slides)
    truth = np.array([score.grade_group for score, _ in slides])
    is_mixed = np.array([score.primary != score.secondary for score, _ in slides])
    weights = len(cancers) / 2 / np.bincount(is_mixed)[is_mixed.astype(int)]  # composing adds no slides

    def grades(slide: HeldOutSlide, tried: Thresholds, leans: Iterable[float]) -> list[Grade]:
        areas = [sum(each.areas(each.scored(tried, lean)) for each in slide.tumours) for lean in leans]
        return grades_of(np.array(areas), classes, slide.specimen)

    def fitted(name: str, values: Sequence[float]) -> Thresholds:
        usual = getattr(Thresholds(), name)

        def cost(value: float) -> float:
            tried = replace(thresholds, **{name: value})
            is_wrong = truth != [grades(slide, tried, [0])[0].grade_group for _, slide in slides]
            return float(weights @ is_wrong) + _PULL * abs(value - usual)

        return replace(thresholds, **{name: min(values, key=cost)})

    for _ in range(2):  # each of these two changes what is best for the other
        thresholds = fitted("higher_probability", _HIGHER_PROBABILITIES)
        thresholds = fitted("pattern_share", _PATTERN_SHARES)
    if sum(5 in (score.primary, score.secondary) for score, _ in slides) >= _MIN_IMAGES:
        thresholds = fitted("highest_probability", _HIGHEST_PROBABILITIES)

    def surprise(spread: float) -> float:
        shares = [group_shares(grades(slide, thresholds, np.multiply(LEANS, spread))) for _, slide in slides]
        return float(-weights @ np.log(np.array(shares)[np.arange(len(truth)), truth - 1]))

    return thresholds, replace(certainty, pattern_spread=min(_PATTERN_SPREADS, key=surprise))


def _mixtures(slides: Sequence[tuple[Score, HeldOutSlide]]) -> list[tuple[Score, HeldOutSlide]]:
    """Tumours of two patterns, composed from slides of one, if there are too few real ones."""
    pure = [
        (score.primary, max(slide.tumours, key=lambda tumour: tumour.mm2), slide)
        for score, slide in slides
        if score.primary == score.secondary and not isinstance(score, GradeGroupAlone)
    ]
    if sum(score.primary != score.secondary for score, _ in slides) >= _MIN_IMAGES:
        return []
    pairs = [(low, high) for low, high in itertools.permutations(pure, 2) if low[0] < high[0]]
    mixed = []
    for (lower, low, slide), (higher, high, _) in pairs[:: 1 + len(pairs) * len(_MIXED_SHARES) // _MAX_CANCERS]:
        for share in _MIXED_SHARES:
            count = round(share * _SAMPLED_CELLS)
            cells = np.hstack([low.sample(_SAMPLED_CELLS - count).probabilities, high.sample(count).probabilities])
            tumour = TumourCells(cells, (low.mm2 + high.mm2) / _SAMPLED_CELLS)
            mixed.append((score_areas({lower: 1 - share, higher: share}), replace(slide, tumours=[tumour])))
    return mixed


def _with_fitted_steps(certainty: Certainty, slides: Sequence[HeldOutSlide]) -> Certainty:
    """For a model that judges whole slides: Platt's scaling of each step, which a few slides change little."""
    judged = [(each.slide_groups, each.score.grade_group) for each in slides if each.slide_groups and each.score]
    if not judged:
        return certainty
    odds = np.array([step_log_odds(groups) for groups, _ in judged])
    truth, slopes, offsets = np.array([group for _, group in judged]), [], []
    for step in range(5):
        targets = np.where(truth[truth >= step] > step, 1 - _WRONG_SCORES, _WRONG_SCORES)
        slope, offset = _fit_line(odds[truth >= step, step], targets, 1, prior=(1, 0), pull=(1, 1))
        if (bounded := float(np.clip(slope, *_STEP_SLOPES))) != slope:
            slope, offset = _fit_line(odds[truth >= step, step], targets, 1, prior=(bounded, 0), pull=(1e9, 1))
        slopes.append(round(slope, 3))
        offsets.append(round(offset, 3))
    return replace(certainty, step_slopes=tuple(slopes), step_offsets=tuple(offsets))


def _fit_line(
    values: Array, targets: Array, weight: float, prior: tuple[float, float], pull: tuple[float, float]
) -> tuple[float, float]:
    """The slope and offset of a logistic regression, each drawn towards its `prior` as strongly as `pull` says."""
    inputs, line = np.column_stack([values, np.ones(len(values))]), np.array(prior, float)
    # The loss never curves more than this, so each step lowers it.
    inverse_curvature = np.linalg.inv(weight * inputs.T @ inputs / 4 + np.diag(pull))
    for _ in range(2000):
        errors = (1 + np.tanh(inputs @ line / 2)) / 2 - targets
        line -= inverse_curvature @ (weight * errors @ inputs + pull * (line - prior))
    return float(line[0]), float(line[1])
