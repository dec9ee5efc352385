"""How well raters agree with one another, and a predictor with each of them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from gleason.datasets import Entry, majority_vote, read_mask
from gleason.evaluation.intervals import Estimate, bootstrap
from gleason.evaluation.metrics import RESAMPLES, Figures, accuracy, confusion_matrix, quadratic_kappa
from gleason.evaluation.sections import GROUP_NAMES, measure_classes
from gleason.geometry import MAP_MPP, Array
from gleason.labels import ClassSet
from gleason.records import Record
from gleason.report.document import Document
from gleason.slides import Slide, open_slide
from gleason.tissue import find_tissue

RaterConfusions = Sequence[tuple[str, str, Array]]
"""For one image, each pair of raters, with the confusion matrix of their masks."""

_CAPTIONS = {
    "scores": "On the Grade Group, or benign, of the images that both scored",
    "masks": "On the area of tissue that both gave a class",
}


class RaterPair(Record):
    first: str
    second: str
    on: Literal["masks", "scores"] = "masks"
    images: int
    accuracy: Estimate
    kappa: Estimate


def rater_confusions(entry: Entry, slide: Slide, classes: ClassSet) -> RaterConfusions:
    """Each rater's mask against each other and the majority, on the tissue that both gave a definite class."""
    paths = {f"rater {number}": path for number, path in enumerate(entry.masks, 1) if path}
    if len(paths) < 2:
        return []
    tissue = find_tissue(slide.read(slide.box(MAP_MPP), MAP_MPP)).stained
    masks = {name: read_mask(path, entry, slide, MAP_MPP)[tissue] for name, path in paths.items()}
    masks["majority"] = majority_vote(list(masks.values()))
    size, confusions = len(classes), []
    for pair in itertools.combinations(masks, 2):
        first, second = (classes.index[masks[name]] for name in pair)
        both = (np.minimum(first, second) >= 0) & (np.maximum(first, second) < size)
        confusions.append((*pair, confusion_matrix(first[both], second[both], (size, size))))
    return confusions


def mask_agreement(images: Iterable[tuple[Entry, RaterConfusions]]) -> list[RaterPair]:
    by_pair: dict[tuple[str, str], list[tuple[Entry, Array]]] = defaultdict(list)
    for entry, confusions in images:
        for first, second, confusion in confusions:
            by_pair[first, second].append((entry, confusion))
    return [_mask_pair(*pair, by_pair[pair]) for pair in sorted(by_pair)]


def _mask_pair(first: str, second: str, images: Sequence[tuple[Entry, Array]]) -> RaterPair:
    confusions = np.array([confusion for _, confusion in images])

    def figures(weights: Array) -> Figures:
        confusion = np.tensordot(weights, confusions, 1)
        return {"accuracy": accuracy(confusion), "kappa": quadratic_kappa(confusion)}

    found = bootstrap(figures, [entry.patient_or_image for entry, _ in images], RESAMPLES)
    return RaterPair(first=first, second=second, images=len(images), accuracy=found["accuracy"], kappa=found["kappa"])


def rater_agreement(entries: Sequence[Entry], classes: ClassSet) -> list[RaterPair]:
    """The agreement between the masks of entries that have several, which this reads."""
    images = []
    for entry in entries:
        if sum(map(bool, entry.masks)) > 1:
            with open_slide(entry.image, entry.mpp) as slide:
                images.append((entry, rater_confusions(entry, slide, classes)))
    return mask_agreement(images)


def score_agreement(entries: Sequence[Entry], predictor: str, predicted: Sequence[int | None]) -> list[RaterPair]:
    """The predictor's Grade Group for each entry against each rater's, and then the raters' against each other."""
    columns = [(predictor, predicted)]
    for number, scores in enumerate(itertools.zip_longest(*(entry.rater_scores for entry in entries)), 1):
        columns.append((f"rater {number}", [score.grade_group if score else None for score in scores]))
    pairs = []
    for (first, firsts), (second, seconds) in itertools.combinations(columns, 2):
        both = [index for index in range(len(entries)) if None not in (firsts[index], seconds[index])]
        if both:
            groups = np.array([(firsts[index], seconds[index]) for index in both])
            patients = [entries[index].patient_or_image for index in both]
            found = measure_classes(groups[:, 1], groups[:, 0], patients, GROUP_NAMES).section().metrics
            accuracy, kappa = found["accuracy"], found["kappa"]
            pairs.append(
                RaterPair(first=first, second=second, on="scores", images=len(both), accuracy=accuracy, kappa=kappa)
            )
    return pairs


def add_raters(document: Document, pairs: Sequence[RaterPair]) -> None:
    if pairs:
        document.heading("Agreement between raters")
    for truth, caption in _CAPTIONS.items():
        if chosen := [pair for pair in pairs if pair.on == truth]:
            document.table(
                caption,
                ("Between", "Images", "Share agreed", "Quadratic kappa"),
                ((f"{pair.first} and {pair.second}", pair.images, pair.accuracy, pair.kappa) for pair in chosen),
            )
