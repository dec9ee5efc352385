"""Deciding which of a network's findings to believe.

The clinical rules count a higher pattern at any amount, which holds for a pathologist's eye but not for a
network's noise. Probabilities here are (height, width, classes) arrays of 0 to 255 on the `MAP_MPP` lattice.
"""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, morph, occupied_boxes, regions_with, without_specks
from gleason.labels import BENIGN, GLASS, ClassSet, Thresholds

_SLIVER_MM2 = 0.004
_PATTERN_CONTEXT_UM = 56  # a pattern is an arrangement of glands, so it cannot change from cell to cell


def raw_classes(probabilities: Array, tissue: Array, classes: ClassSet, cleanup_um: float = 0) -> Array:
    """The likeliest class of each cell, as mask values. `cleanup_um` opens away anything thinner than that."""
    found = np.full(tissue.shape, GLASS, np.uint8)
    found[tissue] = classes.values[probabilities[tissue].argmax(axis=1)]
    if radius := round(cleanup_um / MAP_MPP / 2):
        # Open each "this class or higher" set, so that a speck joins the class around it.
        cleaned = np.where(tissue, BENIGN, GLASS).astype(np.uint8)
        for value in classes.values[1:]:
            cleaned[morph(found >= value, cv2.MORPH_OPEN, radius)] = value
        return cleaned
    return found


def believed_classes(probabilities: Array, tissue: Array, classes: ClassSet, thresholds: Thresholds) -> Array:
    """The class of each cell, as mask values, with doubtful foci benign and doubtful patterns absorbed."""
    found = tissue * np.uint8(BENIGN)
    for window, indices in _believed_patterns(probabilities, tissue, thresholds):
        np.copyto(found[window], classes.values[indices], where=indices > 0)
    return found


def believed_tumour(benign_probability: Array, tissue: Array, thresholds: Thresholds) -> Array:
    """The foci that are believed. Each reaches as far as cancer is likelier than not."""
    benign = np.ascontiguousarray(benign_probability)
    confident = benign <= int(255 * (1 - thresholds.cancer_probability))
    # An image smaller than the threshold could otherwise never be called cancer.
    needed = max(1, min(thresholds.focus_mm2 / CELL_MM2, np.count_nonzero(tissue) / 3))
    return regions_with(tissue & (benign < 128), confident, needed)


def _believed_patterns(
    probabilities: Array, tissue: Array, thresholds: Thresholds
) -> Iterator[tuple[tuple[slice, slice], Array]]:
    """Windows round the tumour, each with its cells' class indices; 0 outside the tumour."""
    tumour = believed_tumour(probabilities[..., 0], tissue, thresholds)
    windows = [box.within() for box in occupied_boxes(tumour)]
    side, cancers = round(_PATTERN_CONTEXT_UM / MAP_MPP), list(range(1, probabilities.shape[2]))
    odds = [
        cv2.split(cv2.blur(cv2.copyTo(probabilities[window], tumour[window].astype(np.uint8)), (side, side)))
        for window in windows
    ]
    likeliest = [_likeliest(planes, cancers) * tumour[window] for planes, window in zip(odds, windows, strict=True)]
    sizes = {index: sum(int(np.count_nonzero(part == index)) for part in likeliest) for index in cancers}
    needed, region = max(1, thresholds.pattern_share * sum(sizes.values())), thresholds.pattern_mm2 / CELL_MM2

    def is_solid(index: int) -> bool:
        solid = (np.count_nonzero(without_specks(part == index, region)) for part in likeliest)
        return sizes[index] >= needed and any(total >= needed for total in itertools.accumulate(solid))

    believed = [index for index in cancers if index == max(sizes, key=sizes.__getitem__) or is_solid(index)]
    for planes, window in zip(odds, windows, strict=True):
        yield window, _without_slivers(_likeliest(planes, believed) * tumour[window], believed)


def _without_slivers(patterns: Array, indices: list[int]) -> Array:
    """Let larger regions grow into those that are too small to show a pattern."""
    if len(indices) == 1:
        return patterns
    solid = np.any([without_specks(patterns == index, _SLIVER_MM2 / CELL_MM2) for index in indices], axis=0)
    grown = cv2.dilate(patterns * solid, np.ones((9, 9), np.uint8))
    return np.where((patterns > 0) & ~solid & (grown > 0), grown, patterns)


def _likeliest(planes: Sequence[Array], indices: list[int]) -> Array:
    """As argmax over the planes at `indices`, which numpy does slowly on so short an axis."""
    likeliest, best = np.full(planes[0].shape, indices[0], np.uint8), planes[indices[0]]
    for index in indices[1:]:
        np.putmask(likeliest, planes[index] > best, index)
        best = np.maximum(best, planes[index])
    return likeliest
