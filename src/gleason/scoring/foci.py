"""Finding tumour in a network's output.

One rule judges every focus, whatever its shape. Its strength is its mean probability of cancer, as if a little benign
tissue were part of it: so a small focus must be surer than a large one.
Probabilities here are (height, width, classes) arrays of 0 to 255 on the `MAP_MPP` lattice.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, morph, occupied_boxes, regions_with
from gleason.labels import BENIGN, GLASS, ClassSet

_LEVELS = (0.35, 0.5, 0.65, 0.8)  # a focus is outlined at each, so that a faint rim does not hide a sure centre
_BRIDGE = np.ones((5, 5), np.uint8)  # glands that lie within 32 µm of each other are one focus
_BENIGN_SHARE = 0.1  # of `focus_mm2`


@dataclass(frozen=True)
class FocusMap:
    strengths: Array
    """For each cell, that of the strongest focus which holds it."""
    strongest: float
    place: Box
    """Round the strongest focus."""


def map_foci(probabilities: Array, tissue: Array, focus_mm2: float) -> FocusMap:
    cancer = (255 - probabilities[..., 0]) * tissue
    benign_cells = _BENIGN_SHARE * focus_mm2 / CELL_MM2
    strengths = cancer / np.float32(255 * (1 + benign_cells))  # each cell by itself
    for level in _LEVELS:
        for box in occupied_boxes(cancer >= 255 * level):
            values, own = cancer[box.within()], strengths[box.within()]
            inside = values >= 255 * level
            numbers = cv2.connectedComponents(cv2.dilate(inside.view(np.uint8), _BRIDGE))[1][inside]
            means = np.bincount(numbers, values[inside]) / 255 / (np.bincount(numbers) + benign_cells + 1e-9)
            own[inside] = np.maximum(own[inside], means[numbers])
    strongest = strengths.max()
    return FocusMap(strengths, float(strongest), Box.around(tissue & (strengths == strongest)))


def find_tumour(probabilities: Array, tissue: Array, foci: FocusMap, threshold: float) -> Array:
    """The cells of every focus that reaches `threshold`. Each extends as far as cancer is the likelier."""
    likely, strong = tissue & (probabilities[..., 0] < 128), tissue & (foci.strengths >= threshold)
    tumour = regions_with(likely, strong, 1)
    return tumour if tumour.any() else strong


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
