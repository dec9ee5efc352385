"""What both studies share: running trials in turn, resuming, estimating the time, and summing up."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import ConfigDict

from gleason.datasets import Entry, mark_twins, read_manifests
from gleason.datasets.tables.rows import table_text
from gleason.evaluation.sections import Section
from gleason.files import StrPath, Written, checksum, write_atomically
from gleason.records import Record
from gleason.report.document import Document
from gleason.training.from_masks.learner import Learner
from gleason.training.loop import CHECKPOINT, Curves, Run
from gleason.training.recipe import Recipe

SMOKE_NOTICE = "Smoke run: a few steps from random weights. It shows that everything runs; the figures mean nothing."
SMOKE_CHANGES = {"pretrained": False, "epochs": 1, "steps_per_epoch": 2, "batch": 2, "validation_patches": 2}

_TRAINING_PASSES = 3  # a training step costs about three forward passes


class Outcome(Record):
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
    perform: Callable[[Learner, Run], Outcome]
    trained_patches: float
    tested_patches: float
    """For the estimate of time: how many patches go through the network, with and without gradients."""

    @property
    def name(self) -> str:
        return " ".join(str(value) for value in self.columns.values() if value != "")


@dataclass(frozen=True)
class Listener:
    """Hears how a study is getting on."""

    estimated: Callable[[int, int, float], None] = lambda runs, finished, seconds: None
    stepped: Callable[[str, int, int], None] = lambda run, done, total: None


def read_study_entries(manifests: Iterable[StrPath], out: Path, listener: Listener) -> list[Entry]:
    """The manifests' rows, with copies of one image marked so that no split parts them."""
    on_image = partial(listener.stepped, "Looking for duplicates")
    return mark_twins(read_manifests(manifests), out / ".fingerprints.json", on_image)


def run_trials(trials: Sequence[Trial], out: Path, inputs: str, listener: Listener) -> dict[Trial, Outcome]:
    """Perform each trial that `out` does not hold yet. `inputs` identifies the data and the study's options."""
    Written(out).require_free("results.csv", "report.html")
    features = out / "features.sqlite"
    runs = {trial: _run(trial, out, inputs, listener) for trial in trials}
    outcomes = {trial: outcome for trial, run in runs.items() if (outcome := _finished(run))}
    pending = [trial for trial in trials if trial not in outcomes]
    listener.estimated(len(trials), len(outcomes), _estimate(pending, features))
    for trial in pending:
        run = runs[trial]
        outcomes[trial] = trial.perform(Learner(trial.recipe, features), run)
        write_atomically(run.folder / "outcome.json", outcomes[trial].model_dump_json())
        (run.folder / CHECKPOINT).unlink()  # a grid of them would fill a disk
    return {trial: outcomes[trial] for trial in trials}


def _run(trial: Trial, out: Path, inputs: str, listener: Listener) -> Run:
    identity = checksum(f"{trial.name} {trial.recipe.model_dump_json()} {inputs}")
    folder = out / "runs" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', trial.name)}-{identity[:8]}"
    return Run(folder, identity, lambda done, total: listener.stepped(trial.name, done, total))


def _finished(run: Run) -> Outcome | None:
    try:
        return Outcome.model_validate_json((run.folder / "outcome.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _estimate(trials: Sequence[Trial], features: Path) -> float:
    """Timing each network also loads its weights, so a missing file shows now and not hours in."""
    speeds: dict[tuple[str, str], float] = {}
    seconds = 0.0
    for trial in trials:
        network = (trial.recipe.network.backbone, trial.recipe.network.decoder)
        if network not in speeds:
            speeds[network] = Learner(trial.recipe, features).seconds_per_patch()
        elif trial.recipe.network.frozen:
            continue  # its features are cached by then
        seconds += speeds[network] * (trial.trained_patches + trial.tested_patches / _TRAINING_PASSES)
    return seconds


def spread(values: Iterable[float | None]) -> str:
    """Mean ± standard deviation of the values that are defined."""
    defined = [value for value in values if value is not None]
    if len(defined) < 2:
        return f"{defined[0]:.3f}" if defined else "–"
    return f"{statistics.mean(defined):.3f} ±\N{NO-BREAK SPACE}{statistics.stdev(defined):.3f}"


def new_report(title: str, smoke: bool) -> Document:
    document = Document(title)
    if smoke:
        document.warning(SMOKE_NOTICE)
    return document


def write_study(out: Path, outcomes: dict[Trial, Outcome], document: Document, smoke: bool) -> None:
    """A study's main metrics keep their own names in `results.csv`; slide metrics carry their section's."""
    rows = [
        trial.columns
        | {
            metric if name in ("pixels", "patches") else f"{name}_{metric}": estimate.value
            for name, section in outcome.sections.items()
            for metric, estimate in section.metrics.items()
        }
        | {"training_seconds": round(sum(epoch["seconds"] for epoch in outcome.curves), 1), "smoke": smoke}
        for trial, outcome in outcomes.items()
    ]
    Written(out).write("results.csv", table_text(rows))
    Written(out).write("report.html", document.html())
