"""The ways to a better model, and the choice among them by cross-validation over patients."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gleason.datasets import Entry, Split, assign_folds
from gleason.datasets.splits import diagnoses, independent_sources
from gleason.errors import UsageError
from gleason.evaluation.intervals import MIN_PATIENTS
from gleason.evaluation.observations import Observation, observation_of
from gleason.evaluation.summary import has_truth
from gleason.features.files import read_features
from gleason.files import checksum
from gleason.geometry import Array
from gleason.grading import examine_file, interpret
from gleason.grading.calibration import HeldOutSlide, calibrated
from gleason.labels import PATTERNS
from gleason.models import Bundle, Model, load_model
from gleason.models.bundle import LAYER
from gleason.results import Examination, ModelInfo, Settings
from gleason.scoring import Score
from gleason.threads import OnCount, OnStage, map_in_threads, usable_cpus
from gleason.training.bundles import copy_bundle
from gleason.training.from_scores.sources import without_partial_groups
from gleason.training.held_out import own_score, require_better_than_chance, with_group_scores
from gleason.training.improving.examined import StoredSlide
from gleason.training.improving.layer import TrainingCells, fit_layer
from gleason.training.improving.verdict import Verdict, verdict_on

START = "the starting model"
_FOLDS = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """The network of `source`, with a `layer` added to it, and with the thresholds in `info`."""

    source: Bundle
    info: ModelInfo
    layer: Array | None
    examine: Callable[[Entry, ModelInfo], Examination]
    threshold_slides: int = 0

    @classmethod
    def on(cls, slides: Mapping[Entry, StoredSlide], source: Bundle, layer: Array | None) -> "Candidate":
        return cls(source, source.info, layer, lambda entry, info: slides[entry].examination(info, layer))

    def evidence(self, entries: Sequence[Entry]) -> dict[Entry, HeldOutSlide]:
        def gather(entry: Entry) -> HeldOutSlide:
            return HeldOutSlide.of(self.examine(entry, self.info), own_score(entry), entry)

        return with_group_scores(
            entries, dict(zip(entries, map_in_threads(gather, entries, usable_cpus()), strict=True))
        )

    def answers(self, entries: Sequence[Entry]) -> list[Observation]:
        def answer(entry: Entry) -> Observation:
            settings = Settings(specimen=entry.specimen or "biopsy")
            return observation_of(entry, interpret(self.examine(entry, self.info), settings))

        return map_in_threads(answer, entries, usable_cpus())

    def save(self, folder: Path, **card: Any) -> Bundle:
        files, earlier = {}, self.source.layer
        if self.layer is not None:
            np.save(stream := io.BytesIO(), self.layer if earlier is None else earlier + self.layer)
            files[LAYER] = stream.getvalue()
        count = self.threshold_slides or self.source.card.metrics.get("threshold_slides", 0)
        return copy_bundle(self.source, folder, self.info, files, metrics={"threshold_slides": count}, **card)


TrainCandidate = Callable[[Sequence[Entry]], Candidate]
"""Trains on these images."""


@dataclass(frozen=True)
class CrossValidation:
    train: TrainCandidate
    folds: list[tuple[list[Entry], Candidate]]
    """The images of each fold, with a model that never saw their patients."""
    evidence: dict[Entry, HeldOutSlide]
    keeps_thresholds: bool = False

    @classmethod
    def of(cls, train: TrainCandidate, split: Split, on_fold: OnCount) -> "CrossValidation":
        sources = independent_sources(split.validation)
        fold_of = assign_folds(diagnoses(split.validation, sources), _FOLDS, seed=0)
        numbers, folds = sorted(set(fold_of.values())), []
        evidence: dict[Entry, HeldOutSlide] = {}
        for done, number in enumerate(numbers):
            on_fold(done, len(numbers))
            fold = [each for each in split.validation if fold_of[sources[each]] == number]
            model = train([*split.train, *(each for each in split.validation if each not in fold)])
            folds.append((fold, model))
            evidence |= model.evidence(fold)
        return cls(train, folds, evidence)

    def calibrate(self, model: Candidate, unseen: Collection[Entry] = ()) -> Candidate:
        evidence = [slide for entry, slide in self.evidence.items() if entry not in unseen]
        if self.keeps_thresholds:  # without their scores, the slides only widen what is familiar
            evidence = [replace(each, score=None) for each in evidence]
        info, count = calibrated(model.info, evidence)
        return replace(model, info=info, threshold_slides=count)

    def answers(self, entries: Sequence[Entry]) -> list[Observation]:
        """Each by a model whose weights and thresholds both come from other patients."""
        found = {each.entry: each for fold, model in self.folds for each in self.calibrate(model, fold).answers(fold)}
        return [found[entry] for entry in entries]


@dataclass(frozen=True)
class Selection:
    answers: dict[str, list[Observation]]
    """Those of each candidate, in cross-validation. The starting model is first, and the simpler before the rest."""
    chosen: Candidate | None = None
    """Trained on all but the test patients. None if it is the starting model."""

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        return {name: verdict_on(self.answers[START], answers) for name, answers in self.answers.items()}

    @property
    def best(self) -> str:
        return max(self.answers, key=lambda name: self.verdicts[name].gain.value or 0)

    @property
    def rows(self) -> list[tuple[str, str]]:
        return [(name.capitalize(), f"{each.after:.3f}".replace("nan", "–")) for name, each in self.verdicts.items()]


def select_model(
    start: Bundle, split: Split, slides: Mapping[Entry, StoredSlide], run: Path, on_progress: OnStage
) -> Selection:
    """Try all that the labels allow. The test patients play no part."""
    kept = without_partial_groups([*split.train, *split.validation], slides)
    slides = {new: slides[old] for old, new in kept.items()}
    held_out = [kept[each] for each in split.validation if each in kept and has_truth(kept[each])]
    split = Split([each for each in slides if each not in held_out], held_out, [])
    unchanged = Candidate.on(slides, start, None)
    evidence, answers = unchanged.evidence(list(slides)), {START: unchanged.answers(held_out)}
    require_better_than_chance(start.info, list(evidence.values()), may_learn=True)
    if len({evidence[each].grade_group > 0 for each in held_out if evidence[each].score}) < 2:
        return Selection(answers)

    scores = {entry: each.score for entry, each in evidence.items()}

    def cross_validated(name: str, train: TrainCandidate) -> CrossValidation:
        return CrossValidation.of(train, split, partial(on_progress, f"Trying {name}"))

    tried = {"new thresholds": cross_validated("new thresholds", lambda entries: unchanged)}
    if any(slide.features for slide in slides.values()):
        if not start.card.encoder and start.card.class_set == "patterns":
            with_layer = cross_validated("an added layer", added_layer(start, slides, scores))
            # Thresholds that rest on a few slides can undo what the layer gains.
            tried["an added layer"] = replace(with_layer, keeps_thresholds=True)
            tried["an added layer and new thresholds"] = with_layer
        try:
            if allows_a_head(scores):
                tried["a head"] = cross_validated("a head", head(start, list(slides), run, on_progress))
        except UsageError as error:
            _log.warning("A head was not tried: %s", error)
    for done, (name, each) in enumerate(tried.items()):
        on_progress("Comparing", done, len(tried))
        answers[name] = each.answers(held_out)
    if not (best := tried.get(Selection(answers).best)):
        return Selection(answers)
    chosen = best.calibrate(best.train(list(slides)))
    is_proven = require_better_than_chance(chosen.info, list(best.evidence.values()))
    return Selection(answers, replace(chosen, info=chosen.info.model_copy(update={"is_unproven": not is_proven})))


def added_layer(
    start: Bundle, slides: Mapping[Entry, StoredSlide], scores: Mapping[Entry, Score | None]
) -> TrainCandidate:
    samples = {
        entry: TrainingCells.of(entry, scores[entry], slide.examination(start.info), read_features(slide.features))
        for entry, slide in slides.items()
        if slide.features
    }

    def train(entries: Sequence[Entry]) -> Candidate:
        return Candidate.on(slides, start, fit_layer([samples[each] for each in entries if each in samples]))

    return train


def allows_a_head(scores: Mapping[Entry, Score | None]) -> bool:
    """A head knows only the patterns that it is shown, so it must be shown them all."""
    shown = {
        (entry.source, each) for entry, score in scores.items() if score for each in (score.primary, score.secondary)
    }
    patients = Counter(pattern for _, pattern in shown)
    return min(patients[pattern] for pattern in (0, *PATTERNS)) >= MIN_PATIENTS


def head(start: Bundle, entries: Sequence[Entry], folder: Path, on_progress: OnStage) -> TrainCandidate:
    """Needs the `train` extra."""
    import gleason.training.extra  # noqa: F401
    from gleason.training.from_scores.method import FromScores
    from gleason.training.loop import Run
    from gleason.training.recipe import load_recipe

    recipe = load_recipe("scores").changed(**start.card.architecture if start.card.encoder else {})
    method = FromScores(list(filter(has_truth, entries)), recipe, start, folder, on_progress)

    def examine(model: Model, entry: Entry, info: ModelInfo) -> Examination:
        return examine_file(method.rows.get(entry, entry), replace(model, info=info))

    def train(entries: Sequence[Entry]) -> Candidate:
        usable = [entry for entry in entries if entry in method.slides]
        identity = checksum(f"{method.data_id} {start.checksum} {usable}")
        run = Run(folder / identity[:12], identity, recipe.seed, "Training a head", on_progress)
        bundle = method.fit(Split(usable, [], []), run).save(run.folder / "draft", usable, [])
        model = load_model(bundle.folder)
        return Candidate(bundle, bundle.info, None, partial(examine, model))

    return train
