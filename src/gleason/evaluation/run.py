"""Judging models, or tables of predictions, against a manifest."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gleason.datasets import Entry, read_manifest
from gleason.errors import TableError, UsageError
from gleason.evaluation.methods import described
from gleason.evaluation.observations import observe_all
from gleason.evaluation.predictions import compare_columns, predictions_text, read_predictions
from gleason.evaluation.report import report
from gleason.evaluation.summary import Evaluation, Predictor, differences, evaluation_of, has_truth
from gleason.files import StrPath, Written, as_paths, checksum
from gleason.inference.graphs import Device
from gleason.labels import CLASS_SETS
from gleason.models import Bundle, Model, load_bundle, model_for_run
from gleason.models.bundle import keep_card
from gleason.results import Settings
from gleason.running.runner import Runner
from gleason.scoring import Score
from gleason.slides import files_by_slide
from gleason.threads import OnCount

REPORT, METRICS, FIGURES = "report.html", "metrics.json", "figures"


def evaluate(
    manifest: StrPath,
    out: StrPath,
    *,
    model: StrPath | Sequence[StrPath] | None = None,
    predictions: StrPath | Sequence[StrPath] | None = None,
    settings: Settings | None = None,
    device: Device = "cpu",
    cores: int | None = None,
    timeout: float | None = None,
    cluster: str | None = None,
    on_image: OnCount = lambda done, total: None,
) -> Evaluation:
    """The figures of each bundle in `model` and each table in `predictions`, and the differences between them.

    With neither, those of the built-in model. Writes `metrics.json`, `report.html`, `predictions.csv` and `figures/`.
    The same call resumes an interrupted run.
    """
    manifest, out, settings = Path(manifest), Path(out), settings or Settings()
    tables = as_paths(predictions)
    if isinstance(model, Model):
        raise UsageError("evaluate takes the folder of a model's bundle, since its workers each load the model")
    bundles = [load_bundle(folder) for folder in as_paths(model)] or ([] if tables else [load_bundle()])
    listed = read_manifest(manifest, must_exist=bool(bundles))
    counted_as = _counted_as(listed)
    entries = list(dict.fromkeys(counted_as.values()))
    if "tma" in {entry.specimen or settings.specimen for entry in entries}:
        raise UsageError("a whole microarray has no one score to evaluate; list its cores, as the specimen tma-core")
    if not any(map(has_truth, entries)):
        raise TableError(f"{manifest} has nothing to evaluate against: no row has a mask, a label or a score")
    names = _names(bundles, tables)
    written = [out / "predictions.csv", *(out / f"predictions-{number}.csv" for number in range(2, len(names) + 1))]
    inputs = {path.resolve() for path in (manifest, *tables)}
    if clash := next((table for table in written if table.resolve() in inputs), None):
        raise UsageError(f"{clash} would be replaced by the output; choose another folder")
    Written(out).require_free(REPORT, METRICS, *(table.name for table in written))

    # Whatever can be wrong with a table or a bundle is found before the long work starts.
    named_tables = zip(names[len(bundles) :], tables, strict=True)
    read = [read_predictions(name, table, counted_as, manifest.parent) for name, table in named_tables]
    runner, models = Runner(cores, timeout, cluster), [model_for_run(bundle.folder, device) for bundle in bundles]
    predictors, evaluations = [], []
    for name, bundle, loaded in zip(names, bundles, models, strict=False):
        observations = observe_all(entries, loaded, settings, runner, out, on_image)
        description = described(f"{name} (checksum {bundle.checksum[:16]})", bundle.card)
        predictors.append(Predictor(name, observations, loaded.classes, bundle, description))
        provenance = {"model_checksum": bundle.checksum, "settings": settings}
        evaluations.append(evaluation_of(predictors[-1]).model_copy(update=provenance))
    predictors, evaluations = [*predictors, *read], [*evaluations, *map(evaluation_of, read)]
    pairs = itertools.combinations(predictors, 2)
    overall = _source(manifest) | {
        "others": evaluations[1:],
        "differences": [each for earlier, later in pairs for each in differences(later, earlier)],
    }
    evaluation = evaluations[0].model_copy(update=overall)
    _remove_earlier_predictions(out, inputs)
    for path, predictor in zip(written, predictors, strict=True):
        write_predictions(path, predictor, manifest.parent)
    write_evaluation(out, evaluation, predictors)
    return evaluation


def evaluate_columns(table: StrPath, out: StrPath, truth: str, predicted: str) -> Evaluation:
    """The agreement of one column of a table with another. Writes `metrics.json`, `report.html` and `figures/`."""
    Written(Path(out)).require_free(REPORT, METRICS)
    section = compare_columns(Path(table), truth, predicted)
    evaluation = Evaluation(predictor=f"{predicted} against {truth}", sections={"agreement": section})
    evaluation = evaluation.model_copy(update=_source(Path(table)))
    _remove_earlier_predictions(Path(out), {Path(table).resolve()})
    write_evaluation(Path(out), evaluation, [Predictor(evaluation.predictor, [], CLASS_SETS["patterns"])])
    return evaluation


def write_predictions(path: Path, predictor: Predictor, manifest_folder: Path) -> None:
    Written(path.parent).write(path.name, predictions_text(predictor, manifest_folder))
    if predictor.bundle:
        keep_card(predictor.bundle, path.parent, predictor.name)


def write_evaluation(out: Path, evaluation: Evaluation, predictors: Sequence[Predictor]) -> None:
    """Write `metrics.json`, `report.html` and `figures/`."""
    page, charts = report(evaluation, predictors)
    figures = _without_earlier_figures(out)
    for stem, chart in charts.items():
        figures.write(f"{stem}.svg", chart)
    Written(out).write(REPORT, page)
    Written(out).write(METRICS, evaluation.model_dump_json(indent=2))


def remove_evaluation(out: Path) -> None:
    """Remove what an earlier run wrote there, which would pass for this run's. What was edited is kept."""
    _without_earlier_figures(out)
    _remove_earlier_predictions(out, inputs=set())
    for name in (REPORT, METRICS):
        Written(out).remove(name)


def _without_earlier_figures(out: Path) -> Written:
    figures = Written(out / FIGURES, f"../.{FIGURES}-written")  # the folder itself holds only charts
    for earlier in figures.names:
        figures.remove(earlier)
    return figures


def _counted_as(listed: Sequence[Entry]) -> dict[Entry, Entry]:
    """Each row under the first name of its slide, so that a repeated row, or a series by two files, counts once."""
    files_of = files_by_slide(entry.image for entry in listed)
    first_named = {files: image for image, files in reversed(files_of.items())}
    counted_as = {entry: replace(entry, image=first_named[files_of[entry.image]]) for entry in listed}
    scores: dict[Path, Score] = {}
    for entry in counted_as.values():
        if entry.score and scores.setdefault(entry.image, entry.score) != entry.score:
            raise TableError(f"{entry.image} is listed twice, as {scores[entry.image]} and as {entry.score}")
    return counted_as


def _names(bundles: Sequence[Bundle], tables: Sequence[Path]) -> list[str]:
    """A different name for each predictor: its own, with its folder if that is needed, or else with its number."""
    own = [*(bundle.card.name for bundle in bundles), *(table.name for table in tables)]
    folders = [*(bundle.folder.resolve() for bundle in bundles), *(table.resolve().parent for table in tables)]
    names = [
        f"{folder.name}/{name}" if own.count(name) > 1 else name for name, folder in zip(own, folders, strict=True)
    ]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _remove_earlier_predictions(out: Path, inputs: set[Path]) -> None:
    """Remove the tables that the last run wrote, which would pass for this run's. A user's copies stay."""
    for table in out.glob("predictions*.csv"):
        if table.resolve() not in inputs:
            Written(out).remove(table.name)


def _source(table: Path) -> dict[str, object]:
    return {"manifest": table.name, "manifest_checksum": checksum(table.read_bytes())}
