"""How well raters agree with one another, and a predictor with each of them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gleason.datasets import Entry, read_mask
from gleason.datasets.outlines.mask_files import overview_and_tissue
from gleason.datasets.outlines.masks import merge_masks
from gleason.evaluation.intervals import Estimate, bootstrap, share_estimate
from gleason.evaluation.metrics import RESAMPLES, Figures, accuracy, confusion_matrix, mean_defined, quadratic_kappa
from gleason.evaluation.sections import GROUP_NAMES
from gleason.geometry import MAP_MPP, Array, Raster
from gleason.labels import ClassSet
from gleason.records import Record
from gleason.report.document import Document
from gleason.slides import Slide, open_slide

RaterConfusions = Sequence[tuple[str, str, Array]]
"""For one image, each pair of raters, with the confusion matrix of their masks."""

Truth = Literal["masks", "scores"]

MODEL, MEAN, _MAJORITY = "model", "the raters, on average", "majority"
_CAPTIONS = {
    "scores": "On the Grade Group, or benign, of the images that both scored",
    "masks": "On the area of tissue that both gave a class",
}


class RaterPair(Record):
    first: str
    second: str
    on: Truth = "masks"
    images: int
    accuracy: Estimate
    kappa: Estimate


class _Comparison(NamedTuple):
    entry: Entry
    first: str
    second: str
    confusion: Array


def rater_confusions(entry: Entry, slide: Slide, classes: ClassSet, predicted: Raster | None = None) -> RaterConfusions:
    """The masks of the model, each rater and their majority, in pairs, where both gave tissue a definite class."""
    paths = {f"rater {number}": path for number, path in enumerate(entry.masks, 1) if path}
    if len(paths) < 2:
        return []
    tissue = overview_and_tissue(slide)[1].stained
    masks = {name: read_mask(path, entry, slide, MAP_MPP)[tissue] for name, path in paths.items()}
    masks[_MAJORITY] = merge_masks(list(masks.values()), entry)
    if predicted:
        masks = {MODEL: predicted.crop(slide.box(MAP_MPP), 0).values[tissue]} | masks
    size, confusions = len(classes), []
    for pair in itertools.combinations(masks, 2):
        first, second = (classes.index[masks[name]] for name in pair)
        both = (np.minimum(first, second) >= 0) & (np.maximum(first, second) < size)
        confusions.append((*pair, confusion_matrix(first[both], second[both], (size, size))))
    return confusions


def mask_agreement(images: Iterable[tuple[Entry, RaterConfusions]]) -> list[RaterPair]:
    return _pairs([_Comparison(entry, *each) for entry, confusions in images for each in confusions], "masks", MODEL)


def rater_agreement(entries: Sequence[Entry], classes: ClassSet) -> list[RaterPair]:
    """The agreement between the masks of entries that have several, which this reads."""
    images = []
    for entry in entries:
        if sum(map(bool, entry.masks)) > 1:
            with open_slide(entry.image, entry.mpp) as slide:
                images.append((entry, rater_confusions(entry, slide, classes)))
    return mask_agreement(images)


def score_agreement(entries: Sequence[Entry], predictor: str, predicted: Sequence[int | None]) -> list[RaterPair]:
    """The predictor's Grade Group for each entry against each rater's, and the raters' against each other."""
    comparisons, one_hot = [], np.eye(len(GROUP_NAMES))
    for entry, own in zip(entries, predicted, strict=True):
        groups = {} if own is None else {predictor: own}
        groups |= {f"rater {number}": each.grade_group for number, each in enumerate(entry.rater_scores, 1) if each}
        for first, second in itertools.combinations(groups, 2):
            confusion = np.outer(one_hot[groups[first]], one_hot[groups[second]])
            comparisons.append(_Comparison(entry, first, second, confusion))
    return _pairs(comparisons, "scores", predictor)


def _pairs(comparisons: Sequence[_Comparison], on: Truth, predictor: str) -> list[RaterPair]:
    """Each pair, those of the predictor first, and then the mean of its agreement with each rater."""
    by_pair = defaultdict(list)
    for each in sorted(comparisons, key=lambda each: (each.first != predictor, each.first, each.second)):
        by_pair[each.first, each.second].append(each)
    with_raters = [each for each in comparisons if each.first == predictor and each.second != _MAJORITY]
    if len({each.second for each in with_raters}) > 1:
        by_pair[predictor, MEAN] = with_raters
    return [_pair(*pair, on, own) for pair, own in by_pair.items()]


def _pair(first: str, second: str, on: Truth, comparisons: Sequence[_Comparison]) -> RaterPair:
    """Where the comparisons are with several raters, each figure is the mean of those with each."""
    confusions, raters = np.array([each.confusion for each in comparisons]), [each.second for each in comparisons]
    patients = [each.entry.patient_or_image for each in comparisons]

    def figures(weights: Array) -> Figures:
        pooled = np.array([np.tensordot(weights * own, confusions, 1) for own in np.unique(raters)[:, None] == raters])
        return {"accuracy": mean_defined(list(accuracy(pooled))), "kappa": mean_defined(list(quadratic_kappa(pooled)))}

    found, images = bootstrap(figures, patients, RESAMPLES), len({each.entry for each in comparisons})
    if on == "scores" and second != MEAN:
        found["accuracy"] = share_estimate(found["accuracy"], accuracy(confusions) == 1, np.array(patients))
    return RaterPair(first=first, second=second, on=on, images=images, accuracy=found["accuracy"], kappa=found["kappa"])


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
