"""Which tissue lies under ink. Ink on bare glass hides nothing."""

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, Array, Box, morph
from gleason.tissue.hidden import continued_under

_MIN_SEEN_MM2 = 0.005  # of tissue under a stroke, to show that the ink is translucent
_PEN_CHROMA = 80  # more than any stain gives
_MIN_BARE = 0.05  # of a stroke: any stain has a few smooth patches
_TOLERANCE = 10  # levels, for noise
_MARGIN = 12  # cells


def tissue_under_ink(overview: Array, stained: Array, discoloured: Array, marks: Array) -> Array:
    """A mask of the tissue that shows through `marks`, is tinted by them, or runs on under them."""
    inked = np.zeros_like(stained)
    whole = Box(0, 0, *stained.shape[::-1])
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats((marks | discoloured).view(np.uint8))
    for number, (x, y, width, height, _) in enumerate(boxes[1:].tolist(), 1):
        box = Box(x, y, width, height)
        window = (box.grown(max(min(box.width, box.height), _MARGIN)) & whole).within()
        stroke = numbers[window] == number
        bare, seen = stroke & marks[window], stroke & discoloured[window]
        if np.count_nonzero(bare) > _MIN_BARE * np.count_nonzero(seen):
            inked[window] |= _under_stroke(overview[window], stained[window], seen, bare)
        elif np.ptp(np.median(overview[window][seen], axis=0)) > _PEN_CHROMA:
            inked[window] |= stroke
    return inked


def _under_stroke(pixels: Array, stained: Array, seen: Array, bare: Array) -> Array:
    """`seen` is the tissue that shows through the stroke, and `bare` the rest of the stroke."""
    tinted = _tinted(pixels, stained, bare)
    seen = seen | tinted
    opaque = bare
    if np.count_nonzero(seen) * CELL_MM2 >= _MIN_SEEN_MM2:
        # Ink is lighter on bare glass than on tissue, so only where it is darker can it hide any.
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        on_tissue, on_glass = np.median(grey[seen]), np.percentile(grey[bare], 90)
        opaque = morph(bare & (grey <= (on_tissue + on_glass) / 2 + 1), cv2.MORPH_OPEN, 2)
    return seen | continued_under(opaque, stained | seen)


def _tinted(pixels: Array, stained: Array, bare: Array) -> Array:
    """The cells under a thin ink that keep the hue of H&E: in the stroke's path, and nowhere lighter."""
    colour = np.median(pixels[bare], axis=0)
    darker = cv2.inRange(pixels, (0, 0, 0), tuple((colour + _TOLERANCE).tolist())) > 0
    darker = morph(darker, cv2.MORPH_OPEN, 3) & stained
    return continued_under(darker, bare) if darker.any() else darker
