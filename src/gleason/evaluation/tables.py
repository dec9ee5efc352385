"""Laying sections and pictures out in a document."""

from collections.abc import Sequence

from gleason.evaluation.observations import UNKNOWN_PATTERN, Observation
from gleason.evaluation.sections import Section
from gleason.labels import ClassSet
from gleason.report.document import Document

SECTION_TITLES = {
    "pixels": "Pixels, against masks",
    "patches": "Whole images, against labels",
    "detection": "Slides: cancer or benign",
    "grade_groups": "Slides: Grade Group",
    "agreement": "Agreement",
}
_PER_CLASS = {"iou": "IoU", "dice": "Dice", "tpr": "TPR", "ppv": "PPV", "f1": "F1", "auc": "AUC"}
_TITLES = {
    "mean_iou": "Mean IoU",
    "mean_dice": "Mean Dice",
    "kappa": "Quadratic kappa",
    "auc": "AUC",
    "cancer_auc": "Cancer AUC",
    "three_class_accuracy": "Accuracy of benign / 3 / 4 or 5",
    "accuracy_3_vs_4_5": "Accuracy of 3 against 4 and 5",
    "cancer_found": "Share of cancer found",
    "dice_cancer": "Cancer Dice",
}


def title_of(name: str) -> str:
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def headline_metrics(section: Section) -> list[str]:
    return [name for name in section.metrics if name in ("auc", "dice_cancer") or name.split("_")[0] not in _PER_CLASS]


def add_section(document: Document, section: Section) -> None:
    metrics = section.metrics
    rows = [(title_of(name), metrics[name]) for name in headline_metrics(section)]
    document.table(f"{section.count} images of {section.patients} patients", ("Measure", "Value (95% interval)"), rows)
    if kinds := [kind for kind in _PER_CLASS if f"{kind}_{section.classes[0]}" in metrics]:
        names = [name for name in (*section.classes, "cancer") if f"{kinds[0]}_{name}" in metrics]
        document.table(
            "By class",
            ("Class", *(_PER_CLASS[kind] for kind in kinds)),
            ((title_of(name), *(metrics[f"{kind}_{name}"] for kind in kinds)) for name in names),
        )
    add_confusion(document, "Confusion matrix", section)


def add_confusion(document: Document, caption: str, section: Section) -> None:
    names = [*map(title_of, section.classes), UNKNOWN_PATTERN.title]
    document.table(
        f"{caption}: truth in rows, prediction in columns",
        ("", *names[:-1]),
        ((name, *(f"{count:,}" for count in row)) for name, row in zip(names, section.confusion, strict=False)),
    )


def add_pictures(document: Document, observations: Sequence[Observation], classes: ClassSet) -> None:
    document.legend((*classes.classes, UNKNOWN_PATTERN))
    for each in observations:
        caption = f"{each.entry.image.name}: {each.agreement(classes):.0%} agreement"
        if each.entry.score:
            caption += f"; truly {each.entry.score}, called {each.score or f'Grade Group {each.grade_group}'}"
        document.pictures(caption, dict(zip(("Image", "Truth", "Prediction"), each.pictures, strict=True)))
