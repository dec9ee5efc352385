"""The words for sections, measures and classes, and the tables that show them."""

from collections.abc import Collection

from gleason.evaluation.intervals import Estimate
from gleason.evaluation.sections import Section
from gleason.evaluation.summary import Difference
from gleason.report.document import Document

SECTION_TITLES = {
    "pixels": "Tissue area, against masks",
    "patches": "Whole images, against labels",
    "detection": "Slides: cancer or not",
    "grade_groups": "Slides: Grade Group",
    "cribriform": "Slides: cribriform glands",
    "part_detection": "Parts: cancer or not",
    "part_grade_groups": "Parts: Grade Group",
    "case_detection": "Cases: cancer or not",
    "case_grade_groups": "Cases: Grade Group",
    "pattern_4_percent": "Pattern 4 (% of the tumour)",
    "tumour_length_mm": "Tumour length (mm)",
    "agreement": "Agreement",
}

# Each measure's title, and what it is.
_MEASURES = {
    "accuracy": ("Accuracy", "The share given exactly the true class."),
    "kappa": ("Quadratic kappa", "Agreement beyond chance (0) up to perfect (1); far misses cost more than near ones."),
    "sensitivity": ("Sensitivity", "Of those with cancer, the share called cancer. Suspicious does not count."),
    "specificity": ("Specificity", "Of the benign ones, the share not called cancer."),
    "positive_predictive_value": ("Positive predictive value", "Of those called cancer, the share that is."),
    "negative_predictive_value": ("Negative predictive value", "Of those not called cancer, the share that is benign."),
    "suspicious_share": ("Share called suspicious", "Benign is the likelier, but a focus could be cancer."),
    "review_share": ("Share that asks for review", "For any reason, whatever the answer."),
    "sensitivity_with_review": (
        "Sensitivity with review",
        "Of those with cancer, the share called so or asking for review.",
    ),
    "specificity_with_review": (
        "Specificity with review",
        "Of the benign ones, the share called so without asking for review.",
    ),
    "auc": ("AUC", "The chance that one with the class gets a higher probability than one without; 0.5 is guessing."),
    "cancer_auc": ("Cancer AUC", "The AUC of any cancer against benign."),
    "brier_score": ("Brier score", "The mean squared error of the probability of cancer. Lower is better."),
    "three_class_accuracy": ("Accuracy in three classes", "With the classes benign, pattern 3, and pattern 4 or 5."),
    "accuracy_3_vs_4_5": ("Accuracy of pattern 3 against 4 or 5", "Among the images that are truly cancer."),
    "mean_iou": ("Mean IoU", "The mean of the IoU of the classes that the masks hold."),
    "mean_dice": ("Mean Dice", "The mean of the Dice of the classes that the masks hold."),
    "cancer_found": ("Share of cancer found", "Of the area outlined as cancer, the share mapped as cancer."),
    "dice_cancer": ("Cancer Dice", "The Dice of all cancer, whatever its pattern."),
    "concordance": ("Concordance", "Lin's coefficient: 1 if every pair is equal, and 0 if they are unrelated."),
    "bias": ("Mean difference", "The prediction less the truth, where either finds cancer. No cancer counts as 0."),
    "lower_limit": ("Lower limit of agreement", "About 95% of the differences lie between the two limits."),
    "upper_limit": ("Upper limit of agreement", "Each is 1.96 standard deviations from the mean difference."),
}
_PER_CLASS = {
    "iou": ("IoU", "The area that mask and map both give a class, over the area that either does."),
    "dice": ("Dice", "The area that mask and map both give a class, over the mean of their two areas."),
    "tpr": ("TPR", "True positive rate: of those truly in a class, the share given it."),
    "ppv": ("PPV", "Positive predictive value: of those given a class, the share truly in it."),
    "f1": ("F1", "The harmonic mean of a class's TPR and PPV."),
    "auc": _MEASURES["auc"],
}
_CLASSES = {
    **{str(pattern): f"Pattern {pattern}" for pattern in (3, 4, 5)},
    **{f"group_{group}": f"Grade Group {group}" for group in range(1, 6)},
    "4_or_5": "Pattern 4 or 5",
}


def title_of(name: str) -> str:
    """The title of a measure or a class."""
    if name in _MEASURES:
        return _MEASURES[name][0]
    return _CLASSES.get(name) or name.replace("_", " ").capitalize()


def class_titles(section: Section) -> list[str]:
    """A title for each row of the confusion matrix."""
    is_numbered = section.classes[0] == "0"  # as in a table's own columns, where 3 need not be a pattern
    titles = [f"Class {name}" if is_numbered else title_of(name) for name in section.classes]
    return [*titles, "Unknown pattern"][: len(section.confusion)]


def units_of(section_name: str) -> str:
    """What a section counts."""
    if section_name == "agreement":
        return "rows"
    level = section_name.partition("_")[0]
    return f"{level}s" if level in ("part", "case") else "images"


def headline_metrics(section: Section | Difference) -> list[str]:
    """The names of the figures that are not of one class."""
    return [name for name in section.metrics if name in _MEASURES]


def side_by_side(sections: Collection[Section], units: str) -> list[tuple[object, ...]]:
    """Rows of how many `units` each section has, and of its overall figures."""
    metrics = dict.fromkeys(metric for each in sections for metric in headline_metrics(each))
    rows = [(title_of(metric), *(each.metrics.get(metric, "–") for each in sections)) for metric in metrics]
    return [(units.capitalize(), *(f"{each.count:,}" for each in sections)), *rows]


def counts_of(estimate: Estimate) -> str:
    return "{:,} of {:,}".format(*estimate.counts) if estimate.counts else ""


def add_measures(document: Document, caption: str, section: Section) -> None:
    """The overall figures with what each means, and then those of each class."""
    metrics = section.metrics
    document.table(
        caption,
        ("Measure", "Value (95% interval)", "Count"),
        ((title_of(name), metrics[name], counts_of(metrics[name])) for name in headline_metrics(section)),
        notes=[_MEASURES[name][1] for name in headline_metrics(section)],
    )
    kinds = [kind for kind in _PER_CLASS if any(f"{kind}_{name}" in metrics for name in section.classes)]
    if not kinds:
        return
    titles = dict(zip(section.classes, class_titles(section), strict=False)) | {"cancer": "Any cancer"}
    rows = [
        (title, *(metrics[f"{kind}_{name}"] for kind in kinds))
        for name, title in titles.items()
        if f"{kinds[0]}_{name}" in metrics
    ]
    document.table("By class", ("Class", *(_PER_CLASS[kind][0] for kind in kinds)), rows)
    document.facts(dict(_PER_CLASS[kind] for kind in kinds))
