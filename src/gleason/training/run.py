"""From manifests to a bundle: split the patients, fit, calibrate on those held out, and report."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import JsonValue

import gleason.training.extra  # noqa: F401
from gleason.datasets import (
    Entry,
    Split,
    cross_validation_splits,
    mark_twins,
    parted_twins,
    read_manifests,
    split_entries,
    write_manifest,
)
from gleason.errors import RefusedModelError, UsageError
from gleason.evaluation.methods import described
from gleason.evaluation.observations import observe_all
from gleason.evaluation.run import METRICS, remove_evaluation, write_evaluation, write_predictions
from gleason.evaluation.summary import Predictor, differences, evaluation_of
from gleason.evaluation.tables import title_of
from gleason.files import StrPath, Written, as_paths, checksum
from gleason.grading.calibration import calibrated
from gleason.models import Bundle, Model, encoder_of, load_bundle, load_model, record_patients, run_folder
from gleason.models.bundle import require_no_bundle
from gleason.results import Settings
from gleason.running.runner import Runner
from gleason.threads import OnStage
from gleason.training.bundles import copy_bundle
from gleason.training.devices import accelerator
from gleason.training.encoders.opening import EncoderChoice, carry_encoder
from gleason.training.from_masks.network import FromMasks
from gleason.training.from_scores.method import FromScores
from gleason.training.held_out import gather_all, own_score, require_better_than_chance
from gleason.training.loop import Run
from gleason.training.method import Method, TrainedModel
from gleason.training.recipe import NAMED_RECIPES, Recipe, adapting_recipe, load_recipe

Metrics = dict[str, JsonValue]

_FINAL = ""  # the model that is no fold. Each model's name is also its subfolder in the run's folder
_MAIN_FIGURES = ("kappa", "mean_dice", "auc")
_HARMLESS_LOSS = 0.02

_log = logging.getLogger(__name__)


def train(
    manifests: StrPath | Iterable[StrPath],
    out: StrPath,
    recipe: Recipe | StrPath | None = None,
    on_progress: OnStage = lambda stage, done, total: None,
    *,
    changes: Mapping[str, object] | None = None,
    start_from: StrPath | None = None,
    encoder: EncoderChoice | StrPath | None = None,
    features: StrPath | None = None,
) -> Bundle:
    """Train by `recipe`, with `changes`, and write the bundle `out`. The same call resumes an interrupted run.

    With an `encoder`, a folder of `features`, or cancers that have only a score, the default recipe is `scores`.
    Otherwise it is `compact` or, with the bundle `start_from`, a short and gentle form of that one's own.
    """
    start = None if start_from is None else load_bundle(start_from)
    if start and start.folder.resolve() == Path(out).resolve():
        raise UsageError("the new bundle would overwrite the one it starts from; choose another folder")
    if not (run_folder(out) / "train.csv").exists():  # only a bundle that this same run wrote may be replaced
        require_no_bundle(Path(out))
    entries = read_manifests(as_paths(manifests), must_exist=features is None)
    wants_head = encoder is not None or features is not None
    if not isinstance(recipe, Recipe):
        recipe = _default_recipe(entries, start, wants_head) if recipe is None else load_recipe(recipe)
    recipe = recipe.changed(**changes or {})
    if wants_head and recipe.task != "scores":
        raise UsageError(
            f"--encoder and --features go with the recipe `scores`, not {recipe.name}, which trains a whole network; "
            "choose that network's encoder with --set backbone=NAME"
        )
    _warn_of_absent_sites(recipe, entries, start)

    choice = EncoderChoice(str(encoder)) if isinstance(encoder, str | os.PathLike) else encoder
    if earlier := start or (choice and choice.bundle):
        entries = _seen_ones_training(entries, earlier)
    folder, machine = run_folder(out), accelerator()
    with machine.main_process_first():  # the others then find its fingerprints
        entries = mark_twins(entries, folder / "fingerprints.json", partial(on_progress, "Looking for duplicates"))
    # Before any long work, which also refuses too few patients.
    for warning in parted_twins(_splits(entries, recipe)[_FINAL]):
        _log.warning("%s", warning)
    method: Method
    if recipe.task == "scores":
        with machine.main_process_first():  # the others then find its features
            method = FromScores(entries, recipe, start, folder, on_progress, choice, features)
    else:
        method = FromMasks(entries, recipe, start, folder, on_progress)
    identity = checksum(f"{recipe.model_dump_json()} {method.data_id} {start and start.checksum}")
    splits, trained = _splits(method.entries, recipe), {}
    for name, split in splits.items():
        run = Run(folder / name, identity, recipe.seed, f"Training {name}".strip(), on_progress)
        trained[name] = method.fit(split, run)
    if machine.is_main_process:
        with TemporaryDirectory() as scratch:
            _Calibration(method, splits, recipe, start, Path(out), on_progress).write_bundles(trained, Path(scratch))
    machine.wait_for_everyone()
    return load_bundle(out)


def _default_recipe(entries: Sequence[Entry], start: Bundle | None, wants_head: bool) -> Recipe:
    scores = [score for entry in entries for score in (entry.score, entry.part_score, entry.case_score) if score]
    has_only_scores = not any(entry.has_mask or entry.label for entry in entries)
    if start and start.card.encoder:
        return load_recipe("scores").changed(**start.card.architecture)
    if wants_head or (has_only_scores and any(each.grade_group for each in scores)):
        return load_recipe("scores")
    return adapting_recipe(start) if start else load_recipe("compact")


def _warn_of_absent_sites(recipe: Recipe, entries: Sequence[Entry], start: Bundle | None) -> None:
    """A misspelt site would otherwise do nothing in silence. Those of the model that is adapted need not be there."""
    known = {entry.site for entry in entries}.union(start.card.training_data.images_by_site if start else ())
    for site in sorted({*recipe.other_organ_sites, *recipe.objective.coarse_mask_sites} - known):
        _log.warning("The recipe names the site %r, but no image is from there.", site)


def _seen_ones_training(entries: Sequence[Entry], start: Bundle) -> list[Entry]:
    """Patients whom `start` knows already are held out only if there are no others, or the manifest says so."""
    free = {entry.patient for entry in entries} - {entry.patient for entry in entries if entry.split}
    seen = {patient for patient in free if start.knows(patient)}
    return [replace(entry, split="train") if entry.patient in seen else entry for entry in entries]


def _splits(entries: Sequence[Entry], recipe: Recipe) -> dict[str, Split]:
    """Each fold's split, then the final model's. After cross-validation that trains on all but the test images."""
    shares = recipe.split
    split = split_entries(entries, shares.validation_share, shares.test_share, recipe.seed, shares.split_by)
    if not shares.folds:
        return {_FINAL: split}
    final = Split([*split.train, *split.validation], [], split.test)
    folds = cross_validation_splits(final.train, shares.folds, recipe.seed, shares.split_by)
    return {f"fold-{number}": fold for number, fold in enumerate(folds, 1)} | {_FINAL: final}


@dataclass(frozen=True)
class _Calibration:
    """All that follows training: fitting thresholds on the held-out images, and reporting on them."""

    method: Method
    splits: Mapping[str, Split]
    recipe: Recipe
    start: Bundle | None
    out: Path
    on_progress: OnStage

    def write_bundles(self, trained: Mapping[str, TrainedModel], scratch: Path) -> None:
        """Each is first written to `scratch`, so that it is calibrated just as it will grade."""
        drafts: dict[str, Bundle] = {}
        for name, each in trained.items():
            self.on_progress("Exporting", len(drafts), len(trained))
            judges = [trained[judge] for judge in self._judges(name)]
            drafts[name] = each.save(scratch / str(len(drafts)), self._seen(name), judges)
        models, metrics = self._calibrated(drafts)
        record_patients(drafts[_FINAL].folder, (entry.patient for entry in self._seen(_FINAL)), self.method.ancestor)
        metrics[_FINAL] |= self._reports(models, drafts[_FINAL])
        for name, split in self.splits.items():
            folder = run_folder(self.out) / name
            for part, entries in vars(split).items():
                if entries:
                    write_manifest(folder / f"{part}.csv", entries)
                else:
                    Written(folder).remove(f"{part}.csv")
            out = self.out if name == _FINAL else folder / "bundle"
            copy_bundle(drafts[name], out, models[name].changed(name=self._name).info, metrics=metrics[name])
            record_patients(out, (entry.patient for entry in self._seen(name)), self.method.ancestor)
        if drafts[_FINAL].card.encoder:
            carry_encoder(encoder_of(self.start or drafts[_FINAL]), self.out)

    @property
    def _name(self) -> str:
        """The model's folder, unless its maker named it."""
        name = self.recipe.name
        is_usual = name.endswith("-adapted") or name in {path.stem for path in NAMED_RECIPES.iterdir()}
        return self.out.resolve().name if is_usual else name

    def _judges(self, name: str) -> list[str]:
        """The models whose held-out images calibrate this one: the other folds or, without folds, itself.

        So a fold's own images decide nothing about how they are graded.
        """
        return [other for other in self.splits if other not in (name, _FINAL)] or [_FINAL]

    def _seen(self, name: str) -> list[Entry]:
        split = self.splits[name]
        return [*split.train, *split.validation] if name == _FINAL else split.train

    def _calibrated(self, drafts: Mapping[str, Bundle]) -> tuple[dict[str, Model], dict[str, Metrics]]:
        models = {name: load_model(draft.folder) for name, draft in drafts.items()}
        on_slide = partial(self.on_progress, "Fitting thresholds")
        evidence, metrics = {}, {}
        for name in self._judges(_FINAL):
            held_out = list(map(self.method.graded_as, self.splits[name].validation))
            evidence[name] = gather_all(held_out, models[name], on_slide, self.recipe.other_organ_sites)
        for name, draft in drafts.items():
            slides = [each for judge in self._judges(name) for each in evidence[judge]]
            info, count = calibrated(models[name].info, slides)
            models[name] = replace(models[name], info=info)
            metrics[name] = draft.card.metrics | {"threshold_slides": count}
        is_proven = require_better_than_chance(models[_FINAL].info, [*chain(*evidence.values())])
        return {name: model.changed(is_unproven=not is_proven) for name, model in models.items()}, metrics

    def _reports(self, models: Mapping[str, Model], final: Bundle) -> Metrics:
        held_out = [(models[name], self.splits[name].validation) for name in self._judges(_FINAL)]
        start = self.start if self.start and self.start.card.task == self.recipe.task else None
        tested, predictors = [(models[_FINAL], self.splits[_FINAL].test)], {}
        has_test = bool(self.splits[_FINAL].test)
        if self.recipe.split.folds:  # the final model has seen every fold, but gives none of these answers
            predictors["cross_validation"] = self._predictor("cross_validation", held_out, self.method.ancestor, final)
        elif self.method.reports_validation or (start and not has_test):
            predictors["validation"] = self._predictor("validation", held_out, final, final)
        if has_test:
            predictors["test"] = self._predictor("test", tested, final, final)
        compared = "test" if has_test else "cross_validation" if self.recipe.split.folds else "validation"
        if start:
            again = [(load_model(start.folder), entries) for _, entries in (tested if has_test else held_out)]
            predictors[f"{compared}_before"] = self._predictor(f"{compared}_before", again, start, start)
        for earlier in run_folder(self.out).glob(f"*/{METRICS}"):
            remove_evaluation(earlier.parent)
        metrics: Metrics = {}
        for name, predictor in predictors.items():
            metrics |= self._report(name, predictor)
        self.method.write_notes(run_folder(self.out), models[_FINAL], [*held_out, *tested])
        if start:
            _require_no_worse(predictors[f"{compared}_before"], predictors[compared])
        return metrics

    def _predictor(
        self, name: str, held_out: Sequence[tuple[Model, Sequence[Entry]]], seen_by: Bundle | None, bundle: Bundle
    ) -> Predictor:
        """What each model says of its images, which are checked against the training data of `seen_by`."""
        out, observations, shares = run_folder(self.out) / name.replace("_", "-"), [], self.recipe.split
        for model, entries in held_out:
            graded = list(map(self.method.graded_as, entries))
            found = observe_all(graded, model, Settings(), Runner(), out, partial(self.on_progress, "Evaluating"))
            for entry, each in zip(entries, found, strict=True):
                observations.append(replace(each, entry=replace(entry, score=own_score(entry))))
        title = bundle.card.name if bundle is self.start else self._name
        final = self.splits[_FINAL]
        rest = f"{len(final.validation)} to set the thresholds"
        if shares.folds:
            rest = f"the rest for {shares.folds} folds, each graded by a model trained and calibrated without it"
        design = f"Images were split by {shares.split_by}: {len(final.test)} for testing, and {rest}."
        description = f"{described(title, bundle.card)} {design}"
        return Predictor(f"{title}: {name.replace('_', ' ')}", observations, bundle.card.labels, seen_by, description)

    def _report(self, name: str, predictor: Predictor) -> Metrics:
        """Write a report, and return its overall figures and warnings, which name no image."""
        out = run_folder(self.out) / name.replace("_", "-")
        evaluation = evaluation_of(predictor).model_copy(update={"settings": Settings()})
        write_predictions(out / "predictions.csv", predictor, Path())
        write_evaluation(out, evaluation, [predictor])
        return {name: evaluation.model_dump(mode="json")["sections"], f"{name}_warnings": [*evaluation.warnings]}


def _require_no_worse(old: Predictor, new: Predictor) -> None:
    for difference in differences(new, old):
        for name, change in difference.metrics.items():
            if name in _MAIN_FIGURES and not change.too_few and (change.high or 0) < -_HARMLESS_LOSS:
                raise RefusedModelError(
                    f"it is worse than the one that it started from: on {difference.patients} held-out patients, its "
                    f"{title_of(name)} changes by {change}. Check the labels, add slides, or lower the learning_rate."
                )
