"""Calibrating a model on scored slides, parts and cases, from their pixels or their feature files."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gleason.analysis.examination import examine_features
from gleason.analysis.feature_files import is_feature_file, read_features
from gleason.datasets import Entry, scored_groups
from gleason.errors import SlideError, UsageError
from gleason.models import Model
from gleason.scoring import BENIGN_SCORE, Score
from gleason.threads import OnCount, map_in_threads, usable_cpus
from gleason.training.calibration import Evidence, calibrated, evidence_of, gather_evidence
from gleason.training.scores.steps import with_fitted_steps

OnStage = Callable[[str, int, int], None]
"""Told what is under way, how much of it is done, and how much there is."""

_log = logging.getLogger(__name__)


def own_score(entry: Entry) -> Score | None:
    """A slide's score, which is benign if that of its part or its case is."""
    return entry.score or (BENIGN_SCORE if BENIGN_SCORE in (entry.part_score, entry.case_score) else None)


def gather_all(
    entries: Sequence[Entry], model: Model, on_slide: OnCount | None = None, other_organ_sites: Sequence[str] = ()
) -> list[Evidence]:
    """The evidence of each slide that can be graded. The score of a part or a case goes to its worst slide."""

    def gather(entry: Entry) -> Evidence | None:
        try:
            if is_feature_file(entry.image):
                return _evidence_of_features(entry, model)
            return gather_evidence(replace(entry, score=own_score(entry)), model)
        except SlideError as error:
            _log.warning("%s plays no part in the thresholds: %s", entry.image, error)
            return None

    found = zip(entries, map_in_threads(gather, entries, usable_cpus(), on_slide), strict=True)
    evidence = {entry: each for entry, each in found if each}
    for group in (*scored_groups(entries, "part"), *scored_groups(entries, "case")):
        members = {entry: evidence[entry] for entry in group.entries if entry in evidence}
        is_explained = any(each.score and each.score.grade_group for each in members.values())
        unscored = [entry for entry, each in members.items() if not each.score]
        if unscored and not is_explained and len(members) == len(group.entries):
            worst = max(unscored, key=lambda entry: _severity(evidence[entry]))
            evidence[worst] = replace(evidence[worst], score=group.score)
    return [
        replace(each, novelty=None) if entry.site in other_organ_sites else each for entry, each in evidence.items()
    ]


def calibrated_on(model: Model, evidence: Sequence[Evidence]) -> tuple[Model, int]:
    """`model` with all that turns its output into a grade fitted, and how many scored slides that rests on."""
    model, count = calibrated(model, evidence)
    judged = [(each.slide_groups, each.score.grade_group) for each in evidence if each.slide_groups and each.score]
    if count:
        model = replace(model, certainty=with_fitted_steps(model.certainty, judged))
    return model, count


def _evidence_of_features(entry: Entry, model: Model) -> Evidence | None:
    """Raises UsageError for features that are not the model's: unlike one bad slide, they are a fault of the call."""
    try:
        examination = examine_features(str(entry.image), read_features(entry.image, entry.mpp), model)
    except SlideError as error:
        raise UsageError(f"thresholds cannot be fitted on {entry.image}: {error}") from error
    return evidence_of(examination, own_score(entry))


def _severity(evidence: Evidence) -> float:
    """The expected Grade Group or, from a model that gives none, the strongest focus."""
    if evidence.slide_groups:
        return float(np.arange(6) @ evidence.slide_groups)
    return float(evidence.peaks.mean())
