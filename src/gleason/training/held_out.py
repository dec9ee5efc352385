"""Calibrating a model on scored slides, parts and cases, from their pixels or their feature files."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason.datasets import Entry, scored_groups
from gleason.errors import GleasonError, NotGradableError, RefusedModelError, SlideError, UsageError, listing
from gleason.evaluation.intervals import MIN_PATIENTS
from gleason.evaluation.metrics import Ranking
from gleason.features.files import is_feature_file
from gleason.grading import examine_file
from gleason.grading.calibration import HeldOutSlide
from gleason.models import Model
from gleason.results import ModelInfo
from gleason.running.runner import EntryJob, Runner
from gleason.scoring import BENIGN_SCORE, Score
from gleason.threads import OnCount, OnProgress

_Z = 1.96
_PROMISING_AUC = 0.7  # from here on, more slides may yet show that it is no chance
_MISMATCHED = "Check that each score stands beside its own slide, and that the scale is not reversed."

_log = logging.getLogger(__name__)


def own_score(entry: Entry) -> Score | None:
    """A slide's score, which is benign if that of its part or its case is."""
    return entry.score or (BENIGN_SCORE if entry.is_scored_benign else None)


def gather_all(
    entries: Sequence[Entry], model: Model, on_slide: OnCount, other_organ_sites: Sequence[str] = ()
) -> list[HeldOutSlide]:
    """The evidence of each slide that can be graded."""
    evidence, interrupted = {}, []
    jobs = [_CalibrationJob(replace(entry, image=entry.image.absolute()), model) for entry in entries]
    for entry, outcome in zip(entries, Runner().run(jobs, on_slide), strict=True):
        if isinstance(outcome, str):
            interrupted.append(f"{entry.image}: {outcome}")
        elif isinstance(outcome, GleasonError):
            if is_feature_file(entry.image) and isinstance(outcome, SlideError):  # a fault of the call, not of a slide
                raise UsageError(f"thresholds cannot be fitted on {entry.image}: {outcome}")
            _log.warning("%s plays no part in the thresholds: %s", entry.image, outcome)
        else:
            evidence[entry] = outcome
    if interrupted:  # the same command could then give other thresholds each time
        heading = f"{len(interrupted)} slides were not examined; run this again, or take them out of the manifest:"
        raise GleasonError(listing(heading, interrupted))
    evidence = with_group_scores(entries, evidence)
    return [
        replace(each, novelty=None) if entry.site in other_organ_sites else each for entry, each in evidence.items()
    ]


def with_group_scores(entries: Sequence[Entry], evidence: dict[Entry, HeldOutSlide]) -> dict[Entry, HeldOutSlide]:
    """The score of a part or a case goes to its worst slide."""
    evidence = dict(evidence)
    for group in (*scored_groups(entries, "part"), *scored_groups(entries, "case")):
        members = {entry: evidence[entry] for entry in group.entries if entry in evidence}
        is_explained = any(each.score and each.score.grade_group for each in members.values())
        unscored = [entry for entry, each in members.items() if not each.score]
        if unscored and not is_explained and len(members) == len(group.entries):
            worst = max(unscored, key=lambda entry: _severity(evidence[entry]))
            evidence[worst] = replace(evidence[worst], score=group.score)
    return evidence


def require_better_than_chance(model: ModelInfo, slides: Sequence[HeldOutSlide], *, may_learn: bool = False) -> bool:
    """Whether these slides show that the model tells cancer from benign. If they show that it does not, an error.

    A model that `may_learn` from them yet is refused only for ranking them the wrong way round.
    """
    scored = [each for each in slides if each.score]
    cancers = [each for each in scored if each.grade_group]
    auc, margin, is_enough = _auc(scored, [each.cancer_probability(model) for each in scored], from_group=1)
    if is_enough and auc - margin > 0.5:
        grade_auc, grade_margin, _ = _auc(cancers, [each.expected_grade for each in cancers], from_group=3)
        if grade_auc + grade_margin < 0.5:
            raise RefusedModelError(f"it ranks low grades above high ones (AUC {grade_auc:.2f}). {_MISMATCHED}")
        return True
    if auc + margin < 0.5:
        raise RefusedModelError(f"it ranks benign slides above cancers (AUC {auc:.2f}). {_MISMATCHED}")
    if is_enough and auc < _PROMISING_AUC and not may_learn:
        raise RefusedModelError(
            f"it tells cancer from benign no better than chance (AUC {auc:.2f} on {len(scored)} slides). "
            f"{_MISMATCHED} If they are right, it needs more slides, more training or another encoder."
        )
    return False


def _auc(slides: Sequence[HeldOutSlide], ranks: Sequence[float], from_group: int) -> tuple[float, float, bool]:
    """The AUC for a Grade Group or higher; how far from 0.5 chance takes it; and whether there are enough patients."""
    is_high = np.array([each.grade_group >= from_group for each in slides], bool)
    low, high = (len({each.patient for each in np.array(slides)[side]}) for side in (~is_high, is_high))
    if not (low and high):
        return 0.5, np.inf, False
    margin = _Z * np.sqrt((low + high + 1) / (12 * low * high))  # by Mann and Whitney's test
    return float(Ranking(np.array(ranks), is_high).auc()), margin, min(low, high) >= MIN_PATIENTS


class _CalibrationJob(EntryJob[HeldOutSlide | GleasonError | str]):
    """Its outcome is an error if the slide is at fault, and the cause if its worker was, as when that crashed."""

    def run(self, threads: int, on_progress: OnProgress | None) -> HeldOutSlide | GleasonError:
        try:
            return HeldOutSlide.of(examine_file(self.entry, self.model, threads), own_score(self.entry), self.entry)
        except (NotGradableError, SlideError) as error:
            return error

    def fail(self, cause: str) -> str:
        return cause


def _severity(evidence: HeldOutSlide) -> float:
    """The expected Grade Group or, from a model that gives none, the strongest focus."""
    return evidence.expected_grade if evidence.slide_groups else evidence.strength
