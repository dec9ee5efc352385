"""Calibrating a model on scored slides, parts and cases, from their pixels or their feature files."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gleason.datasets import Entry, scored_groups
from gleason.errors import NotGradableError, UsageError
from gleason.features.files import is_feature_file
from gleason.grading import examine_file
from gleason.grading.calibration import HeldOutSlide, calibrated
from gleason.models import Model
from gleason.running.runner import EntryJob, OnSlides, Runner
from gleason.scoring import BENIGN_SCORE, Score
from gleason.threads import OnProgress

OnStage = Callable[[str, float, int], None]
"""Told what is under way, how much of it is done, and how much there is."""

_log = logging.getLogger(__name__)


def own_score(entry: Entry) -> Score | None:
    """A slide's score, which is benign if that of its part or its case is."""
    return entry.score or (BENIGN_SCORE if BENIGN_SCORE in (entry.part_score, entry.case_score) else None)


def gather_all(
    entries: Sequence[Entry], model: Model, on_slide: OnSlides, other_organ_sites: Sequence[str] = ()
) -> list[HeldOutSlide]:
    """The evidence of each slide that can be graded. The score of a part or a case goes to its worst slide."""
    evidence = {}
    outcomes = Runner().run([_Job(replace(entry, image=entry.image.absolute()), model) for entry in entries], on_slide)
    for entry, outcome in zip(entries, outcomes, strict=True):
        if isinstance(outcome, str):
            if is_feature_file(entry.image):  # unlike one bad slide, features of another kind are a fault of the call
                raise UsageError(f"thresholds cannot be fitted on {entry.image}: {outcome}")
            _log.warning("%s plays no part in the thresholds: %s", entry.image, outcome)
        elif outcome:
            evidence[entry] = outcome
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


def calibrated_on(model: Model, evidence: Sequence[HeldOutSlide]) -> tuple[Model, int]:
    """`model` with all that turns its output into a grade fitted, and how many scored slides that rests on."""
    info, count = calibrated(model.info, evidence)
    return replace(model, info=info), count


class _Job(EntryJob[HeldOutSlide | str | None]):
    """Its outcome is None for an image that gets no grade, and the cause for one that cannot be read."""

    def run(self, threads: int, on_progress: OnProgress | None) -> HeldOutSlide | None:
        try:
            return HeldOutSlide.of(examine_file(self.entry, self.model, threads), own_score(self.entry))
        except NotGradableError:
            return None

    def fail(self, cause: str) -> str:
        return cause


def _severity(evidence: HeldOutSlide) -> float:
    """The expected Grade Group or, from a model that gives none, the strongest focus."""
    if evidence.slide_groups:
        return float(np.arange(6) @ evidence.slide_groups)
    return evidence.strength
