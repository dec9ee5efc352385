"""Deciding which of a network's findings to believe.

The clinical rules count a higher pattern at any amount, which holds for a pathologist's eye but not for a
network's noise. Probabilities here are (height, width, classes) arrays of 0 to 255 on the `MAP_MPP` lattice.
"""

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, components, morph, without_specks
from gleason.labels import BENIGN, GLASS, ClassSet, Thresholds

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
    found = tissue.astype(np.uint8) * np.uint8(BENIGN)
    tumour = believed_tumour(probabilities[..., 0], tissue, thresholds)
    if tumour.any():
        window = Box.around(tumour).within()
        indices = _believed_patterns(probabilities[window], tumour[window], thresholds)
        found[window][tumour[window]] = classes.values[indices]
    return found


def _believed_patterns(probabilities: Array, tumour: Array, thresholds: Thresholds) -> Array:
    """The class index of each tumour cell."""
    side = round(_PATTERN_CONTEXT_UM / MAP_MPP)
    odds = cv2.blur(cv2.copyTo(probabilities, tumour.astype(np.uint8)), (side, side))[tumour][:, 1:]
    likeliest = np.zeros(tumour.shape, np.uint8)
    likeliest[tumour] = odds.argmax(axis=1) + 1
    sizes = np.bincount(likeliest[tumour])
    believed = [sizes.argmax()]
    for index in np.flatnonzero(sizes >= max(1, thresholds.pattern_share * len(odds))):
        if index != sizes.argmax():
            solid = without_specks(likeliest == index, thresholds.pattern_mm2 / CELL_MM2)
            if np.count_nonzero(solid) >= max(1, thresholds.pattern_share * len(odds)):
                believed.append(index)
    indices = np.sort(believed)
    return indices[odds[:, indices - 1].argmax(axis=1)]


def believed_tumour(benign_probability: Array, tissue: Array, thresholds: Thresholds) -> Array:
    """The foci that are believed. Each reaches as far as cancer is likelier than not."""
    numbers, sizes = components(tissue & (benign_probability < 128))
    confident = (numbers > 0) & (benign_probability <= 255 * (1 - thresholds.cancer_probability))
    # An image smaller than the threshold could otherwise never be called cancer.
    needed = max(1, min(thresholds.focus_mm2 / CELL_MM2, np.count_nonzero(tissue) / 3))
    return (np.bincount(numbers[confident], minlength=len(sizes)) >= needed)[numbers]
