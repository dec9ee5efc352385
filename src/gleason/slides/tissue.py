"""Finding stained tissue on a slide's overview, and telling when it is not brightfield H&E."""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Array, morph, without_specks

# Both stains absorb green most, so tissue is more magenta than glass however pale it is. A fixed margin,
# unlike Otsu's threshold, finds pale tissue beside dark and does not halve an image that has no glass.
_MIN_MAGENTA = 5
_MAX_GLASS_TINT = 10
_MIN_FRAGMENT_MM2 = 0.004
_MAX_LUMEN_MM2 = 0.02
_UNSCANNED = 8  # no channel above this: the scanner filled the area with black


@dataclass(frozen=True)
class Tissue:
    """Boolean maps with the shape of the overview."""

    stained: Array
    """H&E tissue, with the lumens of its glands."""
    ink: Array


def find_tissue(overview: Array) -> Tissue:
    """Find the tissue in RGB pixels of `MAP_MPP` µm. Raises NotGradableError if they are not H&E."""
    red, green, blue = cv2.split(overview)
    brightest, darkest = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    scanned = brightest > _UNSCANNED
    if np.count_nonzero(darkest > 50) <= 0.05 * np.count_nonzero(scanned):
        raise NotGradableError("the image is dark: it looks like fluorescence or a mask, not brightfield H&E")

    chroma = cv2.subtract(brightest, darkest)
    magenta = cv2.subtract(cv2.addWeighted(red, 0.5, blue, 0.5, 0), green)
    glass = ((darkest > 170) & (darkest < 253) & (chroma < 1.5 * _MAX_GLASS_TINT))[::2, ::2]
    tint = min(np.median(magenta[::2, ::2][glass]), _MAX_GLASS_TINT) if glass.mean() > 0.1 else 0

    min_cells = min(_MIN_FRAGMENT_MM2 / CELL_MM2, scanned.size / 4)
    # Blue and green pens absorb red more than green, which neither stain does.
    pen = ((cv2.subtract(green, red) > 4) & (chroma > 40)) | ((brightest < 70) & (chroma < 16) & scanned)
    ink = morph(without_specks(morph(pen, cv2.MORPH_OPEN, 1), min_cells), cv2.MORPH_DILATE, 2)
    coloured = cv2.medianBlur(magenta, 3) > tint + _MIN_MAGENTA
    stained = without_specks(morph(coloured, cv2.MORPH_CLOSE, 1) & ~ink, min_cells)
    glass_cells = without_specks(~stained, min(_MAX_LUMEN_MM2 / CELL_MM2, scanned.size / 4))
    stained = ~glass_cells & ~ink

    dark = (darkest < 0.8 * np.percentile(darkest[::2, ::2], 95)) & ~morph(~scanned, cv2.MORPH_DILATE, 2)
    _require_h_and_e(overview, stained, morph(dark & ~stained & ~ink, cv2.MORPH_OPEN, 1), chroma, min_cells)
    return Tissue(stained, ink)


def _require_h_and_e(overview: Array, stained: Array, other: Array, chroma: Array, min_cells: float) -> None:
    """`other` is whatever is darker than glass but neither stained nor inked."""
    stained_cells = np.count_nonzero(stained)
    if chroma.max() <= 2 and np.count_nonzero(other) > min_cells:
        raise NotGradableError("the image is greyscale, not H&E in colour")
    if np.count_nonzero(other & (chroma > 20)) > max(stained_cells, 5 * min_cells):
        raise NotGradableError("most of what the image shows does not have the colours of H&E")
    green = overview[..., 1]
    flat = (green[:, 1:] == green[:, :-1]) & stained[:, 1:]
    if stained_cells and np.count_nonzero(flat) > 0.8 * stained_cells:
        raise NotGradableError("the image is made of flat colours: it looks like a mask, not tissue")
