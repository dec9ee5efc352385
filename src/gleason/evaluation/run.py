"""Judging models, or tables of predictions, against a manifest."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from gleason.datasets import Entry, read_manifest
from gleason.datasets.entry import GROUP_LEVELS
from gleason.errors import TableError, UsageError
from gleason.evaluation.charts import CHART_MARK
from gleason.evaluation.comparison import Predictor, differences
from gleason.evaluation.jobs import observe_all, with_pictures
from gleason.evaluation.metrics import RESAMPLES
from gleason.evaluation.observations import Observation, group_observations, summarise
from gleason.evaluation.predictions import compare_columns, predictions_text, read_predictions
from gleason.evaluation.raters import mask_agreement, score_agreement
from gleason.evaluation.record import Evaluation
from gleason.evaluation.report import pictured, report
from gleason.evaluation.worst import worst_first
from gleason.files import StrPath, Written, checksum, sampled_id, write_atomically
from gleason.inference.graphs import Device
from gleason.labels import BENIGN, CLASS_SETS, ClassSet
from gleason.models import Bundle, Model, load_bundle, model_for_run
from gleason.results import Settings
from gleason.running.runner import OnSlides, Runner

REPORT, METRICS, FIGURES = "report.html", "metrics.json", "figures"

KEPT_OBSERVATIONS = ".observations"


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
    on_image: OnSlides = lambda done, total: None,
) -> Evaluation:
    """The figures of each bundle in `model` and each table in `predictions`, and the differences between them.

    With neither, those of the built-in model. Writes `metrics.json`, `report.html`, `predictions.csv` and `figures/`.
    The same call resumes an interrupted run.
    """
    manifest, out, settings = Path(manifest), Path(out), settings or Settings()
    if settings.specimen == "tma":
        raise UsageError("a whole microarray has no one score to evaluate; list its cores, as the specimen tma-core")
    tables = _paths(predictions)
    if isinstance(model, Model):
        raise UsageError("evaluate takes the folder of a model's bundle, since its workers each load the model")
    bundles = [load_bundle(folder) for folder in _paths(model)] or ([] if tables else [load_bundle()])
    entries = read_manifest(manifest, must_exist=bool(bundles))
    if not any(map(_has_truth, entries)):
        raise TableError(f"{manifest} has nothing to evaluate against: no row has a mask, a label or a score")
    names = _names(bundles, tables)
    written = _prediction_tables(out, len(names))
    _check_output(out, written, inputs=[manifest, *tables])

    # Whatever can be wrong with a table or a bundle is found before the long work starts.
    read = [read_predictions(table, entries) for table in tables]
    runner, models = Runner(cores, timeout, cluster), [model_for_run(bundle.folder, device) for bundle in bundles]
    predictors, evaluations = [], []
    for name, bundle, loaded in zip(names, bundles, models, strict=False):
        classes = bundle.card.labels
        observations = observe_all(entries, loaded, settings, runner, out / KEPT_OBSERVATIONS, on_image)
        predictors.append(Predictor(name, observations, classes))
        evaluation = with_overlap(evaluation_of(name, observations, classes), entries, bundle)
        evaluations.append(evaluation.model_copy(update={"model_checksum": bundle.checksum, "settings": settings}))
    for name, (observations, classes) in zip(names[len(bundles) :], read, strict=True):
        predictors.append(Predictor(name, observations, classes))
        evaluations.append(evaluation_of(name, observations, classes))

    pairs = itertools.combinations(predictors, 2)
    overall = _source(manifest) | {
        "others": evaluations[1:],
        "differences": [each for earlier, later in pairs for each in differences(later, earlier)],
    }
    evaluation = evaluations[0].model_copy(update=overall)
    _remove_earlier_comparison(out, inputs=[manifest, *tables])
    for path, predictor in zip(written, predictors, strict=True):
        Written(out).write(path.name, predictions_text(predictor.observations, predictor.classes, manifest.parent))
    _write(out, evaluation, predictors)
    return evaluation


def evaluate_columns(table: StrPath, out: StrPath, truth: str, predicted: str) -> Evaluation:
    """The agreement of one column of a table with another. Writes `metrics.json`, `report.html` and `figures/`."""
    _check_output(Path(out), [], inputs=[])
    section = compare_columns(Path(table), truth, predicted, RESAMPLES)
    evaluation = Evaluation(predictor=f"{predicted} against {truth}", sections={"agreement": section})
    evaluation = evaluation.model_copy(update=_source(Path(table)))
    _remove_earlier_comparison(Path(out), inputs=[Path(table)])
    write_evaluation(Path(out), evaluation, [], CLASS_SETS["patterns"])
    return evaluation


def evaluation_of(predictor: str, observations: Sequence[Observation], classes: ClassSet) -> Evaluation:
    """All the figures of one predictor's observations."""
    sections = summarise(observations, classes, RESAMPLES)
    by_site: dict[str, list[Observation]] = defaultdict(list)
    for each in observations:
        by_site[each.entry.site].append(each)
    sites = {
        site: sections if len(by_site) == 1 else summarise(by_site[site], classes, RESAMPLES)
        for site in sorted(by_site.keys() - {""})
    }
    entries, groups = [each.entry for each in observations], [each.counted_group for each in observations]
    raters = mask_agreement((each.entry, each.raters) for each in observations)
    raters += score_agreement(entries, predictor, groups)
    judged = [each for each in observations if _has_truth(each.entry)]
    return Evaluation(
        predictor=predictor,
        warnings=_warnings(judged, has_figures=bool(sections)),
        failures={str(each.entry.image): each.failure for each in judged if each.failure},
        contradicted_masks={str(each.entry.image): each.contradiction for each in judged if each.contradiction},
        sections=sections,
        answers=_answers(observations),
        sites=sites,
        raters=raters,
    )


def with_overlap(evaluation: Evaluation, entries: Sequence[Entry], bundle: Bundle) -> Evaluation:
    """The evaluation, with a warning first if `bundle` has learnt from any of these images or patients."""
    ids = {sampled_id(entry.image) for entry in entries if entry.image.is_file()}
    images = len(ids & set(bundle.card.training_data.images))
    patients = sum(map(bundle.knows, {entry.patient for entry in entries}))
    if not (images or patients):
        return evaluation
    warning = (
        f"{images} of these images and {patients} of these patients were in the model's training data, or used "
        "to fit its thresholds. The figures flatter it, and say little about new patients."
    )
    changes = {"images_in_training": images, "patients_in_training": patients}
    return evaluation.model_copy(update=changes | {"warnings": [warning, *evaluation.warnings]})


def write_evaluation(out: Path, evaluation: Evaluation, observations: Sequence[Observation], classes: ClassSet) -> None:
    """Write `metrics.json`, `report.html` and `figures/` for one predictor."""
    _write(out, evaluation, [Predictor(evaluation.predictor, observations, classes)])


def _write(out: Path, evaluation: Evaluation, predictors: Sequence[Predictor]) -> None:
    page, charts = report(evaluation, [_with_shown_pictures(each) for each in predictors])
    for earlier in (out / FIGURES).glob("*.svg"):
        if CHART_MARK.encode() in earlier.read_bytes():  # left there, it would pass for one of this run's
            earlier.unlink()
    for stem, chart in charts.items():
        write_atomically(out / FIGURES / f"{stem}.svg", chart)
    Written(out).write(REPORT, page)
    Written(out).write(METRICS, evaluation.model_dump_json(indent=2))


def _paths(given: StrPath | Sequence[StrPath] | None) -> list[Path]:
    if isinstance(given, str | os.PathLike):
        return [Path(given)]
    return [Path(each) for each in given or ()]


def _has_truth(entry: Entry) -> bool:
    return bool(entry.has_pixel_truth or entry.score or entry.part_score or entry.case_score)


def _names(bundles: Sequence[Bundle], tables: Sequence[Path]) -> list[str]:
    """A different name for each predictor: its own, with its folder if that is needed, or else with its number."""
    own = [*(bundle.card.name for bundle in bundles), *(table.name for table in tables)]
    folders = [*(bundle.folder.resolve() for bundle in bundles), *(table.resolve().parent for table in tables)]
    names = [
        f"{folder.name}/{name}" if own.count(name) > 1 else name for name, folder in zip(own, folders, strict=True)
    ]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _prediction_tables(out: Path, predictors: int) -> list[Path]:
    return [out / "predictions.csv", *(out / f"predictions-{number}.csv" for number in range(2, predictors + 1))]


def _remove_earlier_comparison(out: Path, inputs: Sequence[Path]) -> None:
    """Remove the further tables that the last run wrote, which would pass for this run's. A user's copies stay."""
    written, kept = Written(out), {path.resolve() for path in inputs}
    for table in out.glob("predictions-*.csv"):
        if table.resolve() not in kept:
            written.remove(table.name)


def _check_output(out: Path, tables: Sequence[Path], inputs: Sequence[Path]) -> None:
    for table in tables:
        if table.resolve() in {path.resolve() for path in inputs}:
            raise UsageError(f"{table} would be replaced by the output; choose another folder")
    Written(out).require_free(REPORT, METRICS, *(table.name for table in tables))


def _source(table: Path) -> dict[str, object]:
    return {"manifest": table.name, "manifest_checksum": checksum(table.read_bytes())}


def _with_shown_pictures(predictor: Predictor) -> Predictor:
    name, observations, classes = predictor.name, predictor.observations, predictor.classes
    shown = {each.observation.entry for part in pictured(worst_first(observations, classes)) for each in part}
    return Predictor(name, [with_pictures(each) if each.entry in shown else each for each in observations], classes)


def _warnings(observations: Sequence[Observation], has_figures: bool) -> list[str]:
    warnings = []
    if failed := sum(bool(each.failure) for each in observations):
        warnings.append(f"{failed} of {len(observations)} images could not be evaluated, and are in no figure.")
    elif not has_figures:
        warnings.append("The predictions and the truth are of different kinds, so there is no figure to give.")
    if unanswered := sum(bool(each.entry.score) and not (each.call or each.failure) for each in observations):
        warnings.append(f"{unanswered} scored images were given no score, and are in no figure about scores.")
    for level in GROUP_LEVELS:
        if failed := sum(bool(each.failure) for each in group_observations(observations, level)):
            warnings.append(f"{failed} scored {level}s have a slide without an answer, and are in no figure.")
    if contradicted := sum(bool(each.contradiction) for each in observations):
        warnings.append(f"{contradicted} masks contradict their image, score or label, and are not used as truth.")
    outlined = [each.pixels for each in observations if each.pixels is not None and not each.entry.score]
    if outlined and not any(each.pixels is not None and each.pixels[1:].any() for each in observations):
        warnings.append("No mask shows cancer. If they mark it with 1, write '0=benign | 1=cancer' as the class_map.")
    if blank := sum(each.pixels is not None and not each.pixels.any() for each in observations):
        warnings.append(f"{blank} masks label none of the tissue in their image.")
    if anonymous := sum(not each.entry.patient for each in observations):
        warnings.append(f"{anonymous} images have no patient and count as one each, so intervals may be too narrow.")
    return warnings


def _answers(observations: Sequence[Observation]) -> dict[str, dict[str, int]]:
    """For the benign images, those with cancer and the rest: how many got each answer. Empty if none got one."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each in observations:
        entry, truth = each.entry, "not_stated"
        if entry.score:
            truth = "cancer" if entry.score.grade_group else "benign"
        elif entry.label:
            truth = "benign" if entry.label == BENIGN else "cancer"
        is_flagged = each.needs_review and each.call != "suspicious"  # which always asks for review
        counts[truth][f"{each.call}_with_review" if each.call and is_flagged else each.call or "none"] += 1
    has_answers = any(each.call for each in observations)
    return {truth: dict(counts[truth]) for truth in sorted(counts)} if has_answers else {}
