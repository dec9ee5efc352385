"""What both studies share: running trials in turn, resuming, estimating the time, tables and charts."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from gleason.datasets import mark_twins, read_manifests
from gleason.datasets.tables.rows import write_table
from gleason.errors import UsageError
from gleason.evaluation.charts import line_chart
from gleason.evaluation.sections import Section
from gleason.files import StrPath, Written, as_paths, checksum, write_atomically
from gleason.records import Record
from gleason.report.document import Document
from gleason.results.provenance import Task
from gleason.threads import OnStage
from gleason.training.from_masks.network import FromMasks, TrainedNetwork, seconds_per_patch, train_network
from gleason.training.from_masks.sampling import Plan
from gleason.training.loop import CHECKPOINT, Curves, Run
from gleason.training.recipe import Recipe, load_recipe

OnEstimate = Callable[[int, int, float], None]
"""Told how many trials there are, how many are finished, and the seconds that the rest will take."""

SMOKE_NOTICE = "Smoke run: a few steps from random weights. It shows that everything runs; the figures mean nothing."
SMOKE_CHANGES = {"pretrained": False, "epochs": 1, "steps_per_epoch": 2, "batch": 2, "validation_patches": 2}

_RESULT = "trial.json"
_TRAINING_PASSES = 3  # a training step costs about three forward passes


class TrialResult(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    curves: Curves
    sections: dict[str, Section]
    pictures: dict[str, tuple[bytes, ...]] = {}
    roc: dict[str, list[float]] = {}
    """By class: the true positive rate at evenly spaced false positive rates."""

    def figure(self, section: str, metric: str) -> float | None:
        found = self.sections.get(section)
        return found.metrics[metric].value if found and metric in found.metrics else None


@dataclass(frozen=True, eq=False)
class Trial:
    """One row of `results.csv`: a model to train and test."""

    columns: dict[str, str | int]
    recipe: Recipe
    plan: Plan
    test: Callable[[TrainedNetwork], TrialResult]
    tested_patches: int
    """For the estimate of time."""

    @property
    def name(self) -> str:
        return " ".join(str(value) for value in self.columns.values() if value != "")


@dataclass(frozen=True)
class Study:
    out: Path
    smoke: bool
    on_progress: OnStage
    on_estimate: OnEstimate

    def read(self, manifests: Iterable[StrPath], recipe: Recipe) -> FromMasks:
        """The manifests' rows and labels, with copies of one image marked so that no split parts them."""
        Written(self.out).require_free("results.csv", "report.html")
        on_image = partial(self.on_progress, "Looking for duplicates")
        entries = [replace(entry, ties_to_first_rater=True) for entry in read_manifests(as_paths(manifests))]
        entries = mark_twins(entries, self.out / ".fingerprints.json", on_image)
        return FromMasks(entries, recipe, None, self.out, self.on_progress)

    def run(self, trials: Sequence[Trial], data: FromMasks, options: str = "") -> dict[Trial, TrialResult]:
        """Perform each trial that the folder does not hold yet. `options` are all else that their results depend on."""
        runs = {}
        for trial in trials:
            identity = checksum(f"{trial.name} {trial.recipe.model_dump_json()} {data.data_id} {options}")
            folder = self.out / "runs" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', trial.name)}-{identity[:8]}"
            runs[trial] = Run(folder, identity, trial.recipe.seed, trial.name, self.on_progress)
        results = {trial: result for trial, run in runs.items() if (result := _finished(run))}
        pending = [trial for trial in trials if trial not in results]
        self.on_estimate(len(trials), len(results), _estimate(pending))
        for trial in pending:
            run = runs[trial]
            results[trial] = trial.test(train_network(trial.plan, trial.recipe, run, data.feature_store))
            write_atomically(run.folder / _RESULT, results[trial].model_dump_json())
            (run.folder / CHECKPOINT).unlink()  # a grid of them would fill a disk
        return {trial: results[trial] for trial in trials}

    def new_report(self, title: str) -> Document:
        document = Document(title)
        if self.smoke:
            document.warning(SMOKE_NOTICE)
        return document

    def write(self, results: dict[Trial, TrialResult], document: Document) -> None:
        """A study's main metrics keep their own names in `results.csv`; slide metrics carry their section's."""
        rows = [
            trial.columns
            | {
                metric if name in ("pixels", "patches") else f"{name}_{metric}": estimate.value
                for name, section in result.sections.items()
                for metric, estimate in section.metrics.items()
            }
            | {"training_seconds": round(sum(epoch["seconds"] for epoch in result.curves), 1), "smoke": self.smoke}
            for trial, result in results.items()
        ]
        write_table(self.out / "results.csv", rows)
        Written(self.out).write("report.html", document.html())


def recipe_for(task: Task, recipe: Recipe | StrPath) -> Recipe:
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if recipe.task != task:
        raise UsageError(f"the recipe {recipe.name} is not for {task}")
    return recipe


def _finished(run: Run) -> TrialResult | None:
    try:
        return TrialResult.model_validate_json((run.folder / _RESULT).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _estimate(trials: Sequence[Trial]) -> float:
    """Timing each network also loads its weights, so a missing file shows now and not hours in."""
    speeds: dict[tuple[str, str], float] = {}
    epoch_length, seconds = cache(lambda plan: len(plan.epoch(0))), 0.0
    for trial in trials:
        recipe, plan = trial.recipe, trial.plan
        network = (recipe.network.backbone, recipe.network.decoder)
        if network not in speeds:
            speeds[network] = seconds_per_patch(recipe)
        elif recipe.network.frozen:
            continue  # its features are cached by then
        if recipe.network.frozen:
            passes = len(set(plan.pool))
        else:
            passes = recipe.optimisation.epochs * (_TRAINING_PASSES * epoch_length(plan) + len(plan.validation))
        seconds += speeds[network] * (passes + trial.tested_patches) / _TRAINING_PASSES
    return seconds


def spread(values: Iterable[float | None]) -> str:
    """Mean ± standard deviation of the values that are defined."""
    defined = [value for value in values if value is not None]
    if len(defined) < 2:
        return f"{defined[0]:.3f}" if defined else "–"
    return f"{statistics.mean(defined):.3f} ±\N{NO-BREAK SPACE}{statistics.stdev(defined):.3f}"


def curve_charts(groups: Mapping[str, Sequence[TrialResult]], measure: str) -> dict[str, str]:
    """Training and validation curves of `accuracy` or `loss`, each the mean of a group's runs."""
    charts = {}
    for key, title in ((f"train_{measure}", f"Training {measure}"), (f"validation_{measure}", f"Validation {measure}")):
        means = {
            name: np.mean([[epoch[key] for epoch in run.curves] for run in runs], axis=0)
            for name, runs in groups.items()
        }
        epochs = 1 + np.arange(max(map(len, means.values())))
        charts[title] = line_chart(title, "Epoch", measure.capitalize(), epochs, means)
    return charts
