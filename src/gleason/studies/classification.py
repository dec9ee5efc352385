"""The classification paper's experiment: cross-validation of pretrained networks on overlapping patches."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gleason.datasets import assign_folds
from gleason.datasets.splits import independent_sources
from gleason.errors import UsageError
from gleason.evaluation.charts import confusion_chart, line_chart
from gleason.evaluation.metrics import FALSE_POSITIVE_RATES, RESAMPLES, Ranking
from gleason.evaluation.raters import add_raters, rater_agreement
from gleason.evaluation.sections import measure_patches
from gleason.evaluation.tables import class_titles, title_of
from gleason.files import StrPath
from gleason.labels import ClassSet
from gleason.report.document import Document
from gleason.studies.trials import (
    SMOKE_CHANGES,
    OnEstimate,
    Study,
    Trial,
    TrialResult,
    curve_charts,
    recipe_for,
    spread,
)
from gleason.threads import OnStage
from gleason.training.from_masks.network import TrainedNetwork
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.sampling import list_patches, plan_from_patches
from gleason.training.networks.classifier import PAPER_BACKBONES
from gleason.training.recipe import Recipe

BACKBONES = tuple(PAPER_BACKBONES)
FOLDS = 5

_SMOKE_PATCHES = 6


def study_classification(
    manifests: Iterable[StrPath],
    out: StrPath,
    recipe: Recipe | StrPath = "classification-paper",
    *,
    backbones: Sequence[str] = BACKBONES,
    folds: Sequence[int] = range(1, FOLDS + 1),
    fold_by: Sequence[str] = ("patient",),
    smoke: bool = False,
    on_progress: OnStage = lambda stage, done, total: None,
    on_estimate: OnEstimate = lambda trials, finished, seconds: None,
) -> None:
    """Cross-validate each backbone, and write `results.csv` and `report.html`. The same call resumes a study."""
    study, recipe = Study(Path(out), smoke, on_progress, on_estimate), recipe_for("classification", recipe)
    if (
        not (backbones and folds and fold_by)
        or set(folds) - set(range(1, FOLDS + 1))
        or set(fold_by) - {"patient", "patch"}
    ):
        raise UsageError(f"a study needs backbones, and folds from 1 to {FOLDS}, drawn by patient or by patch")
    if smoke:
        recipe = recipe.changed(**SMOKE_CHANGES, patches_per_image=2)
    data = study.read(manifests, recipe)
    patches = list_patches(data.examples_of(data.entries), recipe)

    trials = []
    for way in fold_by:
        for fold in folds:
            train, validation, test = _divide(patches, way, fold, recipe)
            if smoke:
                train, test = (part[:: len(part) // _SMOKE_PATCHES + 1] for part in (train, test))
            plan, judge = plan_from_patches(train, validation, recipe), partial(_test, test, 0 if smoke else RESAMPLES)
            for backbone in backbones:
                columns: dict[str, str | int] = {"backbone": backbone, "fold": fold, "fold_by": way}
                trials.append(Trial(columns, recipe.changed(backbone=backbone), plan, judge, len(test)))
    trials.sort(key=lambda trial: backbones.index(trial.recipe.network.backbone))
    results = study.run(trials, data)

    document = study.new_report("Classification study")
    counts = np.bincount([patch.label or 0 for patch in patches], minlength=len(recipe.labels))
    document.text(
        f"Recipe {recipe.name}. Figures are on each fold's test patches, as mean ± standard deviation over folds. "
        "Images without a patient stay together with the rest of their site."
    )
    if "patch" in fold_by:
        document.warning("Folds by patch put overlapping neighbours in training and test. They only show that leak.")
    document.table("Table 1. Patches", ("", *map(title_of, recipe.labels.names)), [("Patches", *counts.tolist())])
    _add_results(document, results, recipe.labels)
    add_raters(document, rater_agreement(data.entries, recipe.labels))
    study.write(results, document)


def _divide(
    patches: Sequence[Patch], way: str, fold: int, recipe: Recipe
) -> tuple[list[Patch], list[Patch], list[Patch]]:
    """Training, validation and test patches. Validation takes its share of what the test fold leaves."""
    sources = independent_sources([patch.example.entry for patch in patches])
    units: list[Hashable] = [sources[p.example.entry] if way == "patient" else n for n, p in enumerate(patches)]
    strata: dict[Hashable, str] = defaultdict(str)
    for unit, patch in zip(units, patches, strict=True):
        strata[unit] = max(strata[unit], str(patch.label))
    if len(strata) < FOLDS:
        raise UsageError(
            f"{FOLDS} folds by {way} need {FOLDS} of them with usable patches, and there are {len(strata)}; "
            "fill in the manifest's patient column"
        )
    fold_of = assign_folds(strata, FOLDS, recipe.seed)
    rest = {unit: stratum for unit, stratum in strata.items() if fold_of[unit] != fold}
    inner = assign_folds(rest, max(2, round(1 / recipe.split.validation_share)), recipe.seed + 1)
    train, validation, test = [], [], []
    for unit, patch in zip(units, patches, strict=True):
        if fold_of[unit] == fold:
            test.append(patch)
        elif inner[unit] == 1:
            validation.append(patch)
        else:
            train.append(patch)
    return train, validation, test


def _test(test: Sequence[Patch], resamples: int, trained: TrainedNetwork) -> TrialResult:
    classes, truth = trained.recipe.labels, np.array([patch.label for patch in test])
    probabilities = trained.logits(test)[0].softmax(dim=1).numpy()
    patients = [patch.example.entry.source for patch in test]
    section = measure_patches(truth, probabilities, patients, classes).section(resamples)
    roc = {}
    for index, name in enumerate(classes.names):
        negatives, positives = Ranking(probabilities[:, index], truth == index).curve()
        if negatives[-1] and positives[-1]:
            roc[name] = np.interp(FALSE_POSITIVE_RATES, negatives / negatives[-1], positives / positives[-1]).tolist()
    return TrialResult(curves=trained.curves, sections={"patches": section}, roc=roc)


def _add_results(document: Document, results: dict[Trial, TrialResult], classes: ClassSet) -> None:
    groups: dict[str, dict[str | int, TrialResult]] = defaultdict(dict)
    for trial, result in results.items():
        groups[f"{trial.columns['backbone']}, by {trial.columns['fold_by']}"][trial.columns["fold"]] = result
    metrics = {"accuracy": "Accuracy"} | {
        f"tpr_{name}": f"Recall of {name.replace('_', ' ')}" for name in classes.names
    }
    metrics |= {name: title_of(name) for name in ("auc", "kappa", "accuracy_3_vs_4_5")}
    document.table(
        "Table 3. Classification of test patches. The paper's accuracy of a class is its recall",
        ("Model", *metrics.values()),
        (
            (name, *(spread(run.figure("patches", metric) for run in runs.values()) for metric in metrics))
            for name, runs in groups.items()
        ),
    )
    document.heading("Training curves")
    listed = {name: list(runs.values()) for name, runs in groups.items()}
    for caption, measure in (("Figure 3. Accuracy", "accuracy"), ("Figure 4. Loss", "loss")):
        document.text(f"{caption}, as the mean over folds.")
        document.charts(curve_charts(listed, measure))
    for name, runs in groups.items():
        document.heading(name)
        by_class = {each: [run.roc[each] for run in runs.values() if each in run.roc] for each in classes.names}
        lines = {title_of(each): np.append(0, np.mean(rates, axis=0)) for each, rates in by_class.items() if rates}
        charts = {}
        if lines:
            title, rates = "ROC curves, as the mean over folds", np.append(0, FALSE_POSITIVE_RATES)
            charts[title] = line_chart(title, "False positive rate", "True positive rate", rates, lines)
        for fold, run in runs.items():
            section = run.sections["patches"]
            title = f"Fold {fold}, accuracy {section.metrics['accuracy']}"
            charts[title] = confusion_chart(title, class_titles(section), np.array(section.confusion))
        document.charts(charts)
