"""Finding stained tissue on a slide's overview, and telling when it is not brightfield H&E."""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Array, Box, morph, without_specks
from gleason.threads import map_in_threads

# Both stains absorb green most, so tissue is more magenta than glass however pale it is. A fixed margin,
# unlike Otsu's threshold, finds pale tissue beside dark and does not halve an image that has no glass.
_MIN_MAGENTA = 5
_MAX_GLASS_TINT = 10
_DARKEST_GLASS = 170
_MIN_DARKER = 10  # than the glass beside it
_MIN_FRAGMENT_MM2 = 0.004
_MAX_LUMEN_MM2 = 0.02
_SAMPLED_CELLS = 300_000
_PIECE, _CONTEXT = 640, 40
_UNSCANNED = 8  # no channel above this: the scanner filled the area with black


@dataclass(frozen=True)
class Tissue:
    """Boolean maps with the shape of the overview."""

    stained: Array
    """H&E tissue, with the lumens of its glands."""
    ink: Array


def find_tissue(overview: Array, threads: int = 1) -> Tissue:
    """Find the tissue in RGB pixels of `MAP_MPP` µm. Raises NotGradableError if they are not H&E."""
    whole = Box(0, 0, overview.shape[1], overview.shape[0])
    step = 1 + int((whole.area / _SAMPLED_CELLS) ** 0.5)
    sample = _Colours(np.ascontiguousarray(overview[::step, ::step]))
    if np.count_nonzero(sample.darkest > 50) <= 0.05 * np.count_nonzero(sample.scanned):
        raise NotGradableError("the image is dark, like fluorescence, a mask or 12-bit samples in a 16-bit file")
    glass = (sample.darkest > _DARKEST_GLASS) & (sample.darkest < 253) & (sample.chroma < 1.5 * _MAX_GLASS_TINT)
    tint = min(np.median(sample.magenta[glass]), _MAX_GLASS_TINT) if glass.mean() > 0.1 else 0

    tissue = Tissue(np.zeros(overview.shape[:2], bool), np.zeros(overview.shape[:2], bool))

    def search(piece: Box) -> None:
        context = piece.grown(_CONTEXT) & whole
        if found := _find_in(_Colours(overview[context.within()]), tint + _MIN_MAGENTA, whole.area / 4):
            tissue.stained[piece.within()] = found.stained[piece.within(context)]
            tissue.ink[piece.within()] = found.ink[piece.within(context)]

    # Piece by piece, so that memory stays small and bare glass costs little.
    map_in_threads(search, list(whole.split(_PIECE)), threads)
    _require_h_and_e(sample, tissue.stained[::step, ::step], tissue.ink[::step, ::step])
    return tissue


def trim_halo(stained: Array, overview: Array, threads: int = 1) -> None:
    """Unmark the rim of glass that JPEG tints: it stores colour more coarsely than brightness."""
    whole, square = Box(0, 0, *stained.shape[::-1]), np.ones((5, 5), np.uint8)

    def halo_in(piece: Box) -> Array:
        context = piece.grown(2) & whole
        grey, glass = cv2.cvtColor(overview[context.within()], cv2.COLOR_RGB2GRAY), ~stained[context.within()]
        nearby_glass = cv2.dilate(grey * glass, square)
        halo = (nearby_glass > _DARKEST_GLASS) & (cv2.subtract(nearby_glass, grey) < _MIN_DARKER)
        return halo[piece.within(context)]

    pieces = [piece for piece in whole.split(_PIECE) if stained[piece.within()].any()]
    for piece, halo in zip(pieces, map_in_threads(halo_in, pieces, threads), strict=True):
        stained[piece.within()] &= ~halo


class _Colours:
    def __init__(self, pixels: Array) -> None:
        self.red, self.green, self.blue = cv2.split(pixels)
        self.brightest = cv2.max(cv2.max(self.red, self.green), self.blue)
        self.darkest = cv2.min(cv2.min(self.red, self.green), self.blue)
        self.chroma = cv2.subtract(self.brightest, self.darkest)
        self.magenta = cv2.subtract(cv2.addWeighted(self.red, 0.5, self.blue, 0.5, 0), self.green)
        self.scanned = self.brightest > _UNSCANNED


def _find_in(colours: _Colours, min_magenta: float, max_cells: float) -> Tissue | None:
    """`max_cells` caps the sizes that count as a speck or a lumen, for images smaller than one."""
    min_cells = min(_MIN_FRAGMENT_MM2 / CELL_MM2, max_cells)
    # Blue and green pens absorb red more than green, which neither stain does.
    ink = (cv2.subtract(colours.green, colours.red) > 12) & (colours.chroma > 40)
    ink |= (
        (colours.red < colours.brightest // 5 * 2) & (colours.green >= colours.red) & colours.scanned
    )  # dense blue over eosin
    ink |= (colours.brightest < 70) & (colours.chroma < 16) & colours.scanned
    # A red pen absorbs blue nearly as much as green. Eosin that dark lets much more blue through.
    red = (colours.red > 120) & (colours.green < colours.red // 5 * 2)
    ink |= red & (cv2.subtract(colours.blue, colours.green) < colours.chroma // 7)
    if ink.any():
        ink = morph(without_specks(morph(ink, cv2.MORPH_OPEN, 1), min_cells), cv2.MORPH_DILATE, 2)
    coloured = cv2.medianBlur(colours.magenta, 3) > int(min_magenta)
    if not (coloured.any() or ink.any()):
        return None
    stained = without_specks(morph(coloured, cv2.MORPH_CLOSE, 1) & ~ink, min_cells)
    glass = without_specks(~stained, min(_MAX_LUMEN_MM2 / CELL_MM2, max_cells))
    return Tissue(~glass & ~ink, ink)


def _require_h_and_e(colours: _Colours, stained: Array, ink: Array) -> None:
    dark = colours.darkest < 0.8 * np.percentile(colours.darkest, 95)
    unexplained = dark & ~stained & ~ink & ~morph(~colours.scanned, cv2.MORPH_DILATE, 2)
    unexplained = morph(unexplained, cv2.MORPH_OPEN, 1)
    stained_cells, speck = int(np.count_nonzero(stained)), min(_MIN_FRAGMENT_MM2 / CELL_MM2, stained.size / 4)
    if colours.chroma.max() <= 2 and np.count_nonzero(unexplained) > speck:
        raise NotGradableError("the image is greyscale, not H&E in colour")
    if np.count_nonzero(unexplained & (colours.chroma > 20)) > max(stained_cells, 5 * speck):
        raise NotGradableError("most of what the image shows does not have the colours of H&E")
