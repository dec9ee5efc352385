"""An evaluation's page, and its charts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gleason.datasets.entry import GROUP_LEVELS
from gleason.evaluation.charts import bland_altman_chart, calibration_chart, confusion_chart, roc_chart
from gleason.evaluation.methods import methods
from gleason.evaluation.metrics import Ranking
from gleason.evaluation.observations import UNKNOWN_PATTERN, kept_pictures
from gleason.evaluation.raters import add_raters
from gleason.evaluation.sections import Section
from gleason.evaluation.summary import Difference, Evaluation, Predictor, agreements, group_observations
from gleason.evaluation.tables import (
    SECTION_TITLES,
    add_measures,
    class_titles,
    headline_metrics,
    side_by_side,
    title_of,
    units_of,
)
from gleason.evaluation.worst import Judgement, worst_first
from gleason.geometry import CELL_MM2
from gleason.report.document import Document

Charts = dict[str, str]
"""SVG text, by the stem of its file."""

_WORST_LISTED, _WORST_PICTURED, _OTHERS_PICTURED = 25, 6, 4
_WORST_TITLES = ("Image", "Truth", "Prediction", "Asks for review")
_ASKS = {True: "yes", False: "no", None: "–"}
_ANSWERS = {
    "benign": "Benign",
    "benign_with_review": "Benign, asks for review",
    "suspicious": "Suspicious",
    "cancer": "Cancer",
    "cancer_with_review": "Cancer, asks for review",
    "none": "No answer",
}


def report(evaluation: Evaluation, predictors: Sequence[Predictor]) -> tuple[str, Charts]:
    """The page and its charts. `predictors` are those of `evaluation` and of its `others`, in order."""
    evaluations = [evaluation, *evaluation.others]
    names = ", ".join(each.predictor for each in evaluations)
    document = Document(f"Evaluation of {names}" + (f" on {evaluation.manifest}" if evaluation.manifest else ""))
    for warning in evaluation.every_warning:
        document.warning(warning)
    document.heading("Methods")
    document.text(methods(evaluation, predictors))
    charts = _curves(predictors)
    if evaluation.others:
        _add_comparison(document, evaluation.differences)
        document.charts(charts)
    for number, (each, predictor) in enumerate(zip(evaluations, predictors, strict=True), 1):
        if evaluation.others:
            document.chapter(each.predictor)
        _add_answers(document, each)
        measured = agreements(predictor.observations, predictor.classes)
        for name, section in each.sections.items():
            pairs, suffix = measured[name].pairs if name in measured else None, f"-{number}" if number > 1 else ""
            if pairs is None:
                stem, chart = f"{name}-confusion{suffix}", _confusion(name, section)
            else:
                lines = [section.metrics[line].value or 0 for line in ("bias", "lower_limit", "upper_limit")]
                stem = f"{name}-bland-altman{suffix}"
                chart = bland_altman_chart(SECTION_TITLES[name], each.predictor, pairs, lines)
            charts[stem] = chart
            shown = [stem] if evaluation.others else [stem, f"{name}-roc", f"{name}-calibration"]
            _add_section(document, name, each, {stem: charts[stem] for stem in shown if stem in charts})
        add_raters(document, [*each.raters, *each.rater_means])
        _add_worst(document, predictor)
        for heading, causes in (("Masks not used", each.contradicted_masks), ("Not evaluated", each.failures)):
            if causes:
                document.heading(heading)
                document.table("", ("Image", "Cause"), causes.items())
    return document.html(), charts


def _curves(predictors: Sequence[Predictor]) -> Charts:
    """For each section with probabilities and both kinds of truth, charts with a line for each predictor."""
    by_section: dict[str, dict[str, tuple[Ranking, Sequence[str]]]] = {}
    for predictor in predictors:
        for name, measured in agreements(predictor.observations, predictor.classes).items():
            if measured.cancer and measured.cancer.positive.any() and not measured.cancer.positive.all():
                by_section.setdefault(name, {})[predictor.name] = measured.cancer, measured.patients
    charts = {}
    for name, rankings in by_section.items():
        subject = SECTION_TITLES[name].replace(":", ",").partition(",")[0]
        charts[f"{name}-roc"] = roc_chart(f"{subject}: ROC curve, 95% band", rankings)
        charts[f"{name}-calibration"] = calibration_chart(f"{subject}: calibration", rankings)
    return charts


def _confusion(name: str, section: Section) -> str:
    titles, matrix = class_titles(section), np.array(section.confusion)
    if name == "pixels":
        return confusion_chart("Area of tissue (mm²)", titles, matrix * CELL_MM2, digits=3)
    if name.endswith("detection"):
        titles = ["Not cancer", "Cancer"]
    remark = "; suspicious counts as benign" if name.endswith("grade_groups") else ""
    return confusion_chart(f"Number of {units_of(name)}{remark}", titles, matrix)


def _add_comparison(document: Document, differences: Sequence[Difference]) -> None:
    document.heading("Differences")
    document.text(
        "Each is taken on what both predictors answered, and each resample draws the same patients for both. "
        "An interval that holds 0 leaves open which is better. None is widened for the number of comparisons."
    )
    for difference in differences:
        name = difference.section
        document.table(
            f"{SECTION_TITLES[name]} ({difference.count:,} {units_of(name)} of {difference.patients:,} patients)",
            ("Measure", f"{difference.predictor} minus {difference.baseline} (95% interval)"),
            ((title_of(metric), difference.metrics[metric]) for metric in headline_metrics(difference)),
        )


def _add_answers(document: Document, evaluation: Evaluation) -> None:
    if evaluation.answers:
        document.heading("Answers")
        rows = [
            (title_of(truth), *(f"{counts.get(answer, 0):,}" for answer in _ANSWERS))
            for truth, counts in evaluation.answers.items()
        ]
        document.table("Number of images", ("Truth", *_ANSWERS.values()), rows)


def _add_section(document: Document, name: str, evaluation: Evaluation, charts: Charts) -> None:
    section, units = evaluation.sections[name], units_of(name)
    document.heading(SECTION_TITLES[name])
    if name == "pixels":
        document.text("Shares are of the area that a mask labels and the model examined, measured in 8 µm cells.")
    if units in ("parts", "cases"):
        document.text("Each is given the highest Grade Group, and probability of cancer, among its slides.")
    add_measures(document, f"{section.count:,} {units} of {section.patients:,} patients", section)
    document.charts(charts)
    for caption, parts in (("By the label's origin", evaluation.label_origins), ("By site", evaluation.sites)):
        own = {part: sections[name] for part, sections in parts.items() if name in sections}
        if any(each != section for each in own.values()):
            document.table(caption, ("", *own), side_by_side(own.values(), units))


def _add_worst(document: Document, predictor: Predictor) -> None:
    judgements = worst_first(predictor.observations, predictor.classes)
    groups = [each for level in GROUP_LEVELS for each in group_observations(predictor.observations, level)]
    errors = [each for each in worst_first([*predictor.observations, *groups], predictor.classes) if each.severity]
    if not judgements and not groups:
        return
    right = [each for each in judgements if not each.severity]
    _add_pictures(document, right[:: len(right) // _OTHERS_PICTURED + 1], predictor, "Some in the right Grade Group")
    document.heading("The worst cases")
    if errors:
        rows = [
            (_name_of(each, predictor), each.truth.words, each.called.words, _ASKS[each.observation.needs_review])
            for each in errors[:_WORST_LISTED]
        ]
        order = "by how many Grade Groups they are out; missed and false cancers count extra"
        document.table(f"{len(rows)} of {len(errors):,} errors, {order}", _WORST_TITLES, rows)
    else:
        document.text("No answer is wrong about cancer or its Grade Group.")
    _add_pictures(document, [each for each in judgements if each.severity][:_WORST_PICTURED], predictor)


def _name_of(judgement: Judgement, predictor: Predictor) -> str:
    """The image's file name, or its path if another has that name too."""
    image = judgement.observation.entry.image
    is_shared = sum(each.entry.image.name == image.name for each in predictor.observations) > 1
    return image.as_posix() if is_shared else image.name


def _add_pictures(document: Document, judgements: Sequence[Judgement], predictor: Predictor, heading: str = "") -> None:
    pictured = [(each, pictures) for each in judgements if (pictures := kept_pictures(each.observation))]
    if pictured:
        if heading:
            document.heading(heading)
        legend = [replace(member, title=title_of(member.name)) for member in predictor.classes.classes]
        document.legend([*legend, UNKNOWN_PATTERN])
    for judgement, pictures in pictured:
        caption = f"{_name_of(judgement, predictor)}: truly {judgement.truth.words}, called {judgement.called.words}"
        if judgement.area_agreed is not None:
            caption += f"; {judgement.area_agreed:.0%} of its area matches the mask"
        titles = ("Image", "Mask", "Prediction") if len(pictures) == 3 else ("Image", "Prediction")
        document.pictures(caption, dict(zip(titles, pictures, strict=True)))
