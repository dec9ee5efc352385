"""From manifests to a bundle: split the patients, fit, calibrate on those held out, and report."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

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
from gleason.errors import UsageError
from gleason.evaluation.jobs import observe_all
from gleason.evaluation.run import KEPT_OBSERVATIONS, evaluation_of, with_overlap, write_evaluation
from gleason.files import StrPath, checksum
from gleason.models import Bundle, Model, load_bundle, load_model, record_patients, run_folder
from gleason.models.bundle import require_no_bundle
from gleason.results import Settings
from gleason.running.runner import Runner
from gleason.training.devices import accelerator
from gleason.training.encoders.opening import EncoderChoice
from gleason.training.from_masks.method import FromPixels
from gleason.training.from_scores.method import FromScores
from gleason.training.held_out import OnStage, calibrated_on, gather_all, own_score
from gleason.training.loop import Run
from gleason.training.method import Exported, Method, Metrics
from gleason.training.recipe import Recipe, adapting_recipe, load_recipe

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
    tables = [manifests] if isinstance(manifests, str | os.PathLike) else manifests
    entries = read_manifests(tables, must_exist=features is None)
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

    folder, machine = run_folder(out), accelerator()
    method: Method[Any]
    with machine.main_process_first():  # the others then find its caches
        entries = _seen_ones_training(entries, start) if start else entries
        entries = mark_twins(entries, folder / "fingerprints.json", partial(on_progress, "Looking for duplicates"))
        # Before any long work, which also refuses too few patients.
        for warning in parted_twins(_split(entries, recipe)[0]):
            _log.warning("%s", warning)
        if recipe.task == "scores":
            choice = EncoderChoice(str(encoder)) if isinstance(encoder, str | os.PathLike) else encoder
            method = FromScores(entries, recipe, start, folder, on_progress, choice, features)
        else:
            method = FromPixels(entries, recipe, start, folder, on_progress)
    training = _Training(method, recipe, start, folder, on_progress)
    split, parts = _split(method.entries, recipe)
    folds = [training.fit(part, f"fold-{number}") for number, part in enumerate(parts, 1)]
    final = training.fit(split)
    if machine.is_main_process:
        training.finish(final, folds, Path(out))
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


def _split(entries: Sequence[Entry], recipe: Recipe) -> tuple[Split, list[Split]]:
    """The final network's split, and one for each fold. After cross-validation it trains on all but the test images."""
    shares = recipe.split
    split = split_entries(entries, shares.validation_share, shares.test_share, recipe.seed, shares.split_by)
    if not shares.folds:
        return split, []
    split = Split([*split.train, *split.validation], [], split.test)
    return split, cross_validation_splits(split.train, shares.folds, recipe.seed, shares.split_by)


@dataclass(frozen=True, eq=False)
class _Fit:
    """A trained network, and the images that it has and has not seen."""

    network: Any
    split: Split
    folder: Path


@dataclass(frozen=True)
class _Training:
    method: Method[Any]
    recipe: Recipe
    start: Bundle | None
    folder: Path
    on_progress: OnStage

    def fit(self, split: Split, fold: str = "") -> _Fit:
        identity = checksum(
            f"{self.recipe.model_dump_json()} {self.method.data_id} {self.start and self.start.checksum}"
        )
        on_step = partial(self.on_progress, f"Training {fold}".strip())
        run = Run(self.folder / fold, identity, on_step, self.recipe.seed, self.on_progress)
        return _Fit(self.method.fit(split, run), split, run.folder)

    def finish(self, final: _Fit, folds: Sequence[_Fit], out: Path) -> None:
        """Report on the held-out images, and write the bundle of `final` and of each fold."""
        exports = self._calibrated_exports(final, folds)
        model, metrics = exports[final].model, exports[final].metrics
        held_out = [(exports[fit].model, fit.split.validation) for fit in folds or [final]]
        if folds:
            metrics |= self._report("cross_validation", "Cross-validating", held_out)
        elif self.method.reports_validation:
            metrics |= self._report("validation", "Validating", held_out)
        if test := final.split.test:
            if self.start and self.start.card.task == self.recipe.task:
                metrics |= self._report("test_before", "Testing", [(load_model(self.start.folder), test)])
            metrics |= self._report("test", "Testing", [(model, test)])
        self.method.write_notes(self.folder, model, [*held_out, (model, test)])
        for fit in folds:
            self._write(fit, exports[fit], fit.folder / "bundle", fit.split.train)
        self._write(final, replace(exports[final], metrics=metrics), out, [*final.split.train, *final.split.validation])

    def _calibrated_exports(self, final: _Fit, folds: Sequence[_Fit]) -> dict[_Fit, Exported]:
        """`final` is calibrated on the folds' held-out images or, without folds, on its own.

        A fold is calibrated on the other folds, so that its own images decide nothing about how they are graded.
        """
        judges = {fit: [other for other in folds if other is not fit] or [final] for fit in (*folds, final)}
        exports: dict[_Fit, Exported] = {}
        for fit in judges:
            self.on_progress("Exporting", len(exports), len(judges))
            exports[fit] = self.method.export(fit.network, [judge.network for judge in judges[fit]])
        on_slide = partial(self.on_progress, "Fitting thresholds")
        evidence = {}
        for fit in judges[final]:
            held_out = list(map(self.method.graded_as, fit.split.validation))
            evidence[fit] = gather_all(held_out, exports[fit].model, on_slide, self.recipe.other_organ_sites)
        for fit, export in exports.items():
            model, slides = calibrated_on(export.model, [each for judge in judges[fit] for each in evidence[judge]])
            exports[fit] = replace(export, model=model, metrics=export.metrics | {"threshold_slides": slides})
        return exports

    def _report(self, name: str, stage: str, held_out: Sequence[tuple[Model, Sequence[Entry]]]) -> Metrics:
        """Write a report on each model's images, and return its overall figures and warnings, which name no image."""
        out, observations = self.folder / name.replace("_", "-"), []
        for model, entries in held_out:
            graded = list(map(self.method.graded_as, entries))
            on_images = partial(self.on_progress, stage)
            found = observe_all(graded, model, Settings(), Runner(), out / KEPT_OBSERVATIONS, on_images)
            for entry, each in zip(entries, found, strict=True):
                observations.append(replace(each, entry=replace(entry, score=own_score(entry))))
        evaluation = evaluation_of(f"{self.recipe.name}: {name.replace('_', ' ')}", observations, self.recipe.labels)
        if self.start:
            evaluation = with_overlap(evaluation, [each.entry for each in observations], self.start)
        write_evaluation(out, evaluation, observations, self.recipe.labels)
        return {name: evaluation.model_dump(mode="json")["sections"], f"{name}_warnings": [*evaluation.warnings]}

    def _write(self, fit: _Fit, export: Exported, out: Path, seen: Sequence[Entry]) -> None:
        for name, part in vars(fit.split).items():
            if part:
                write_manifest(fit.folder / f"{name}.csv", part)
        export.save(out, export.model, export.metrics, seen)
        record_patients(out, (entry.patient for entry in seen), self.start)
