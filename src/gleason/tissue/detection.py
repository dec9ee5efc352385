"""Finding everything that differs from the glass on a slide's overview, and telling what each piece is."""

from typing import NamedTuple

import cv2
import numpy as np

from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Array, Box, morph, occupied_boxes, regions_with, without_specks
from gleason.threads import map_in_threads
from gleason.tissue.colours import BLACK, Colours, pinkness
from gleason.tissue.glass import DARKEST_GLASS, PADDING, Glass, measure_glass

NOT_H_AND_E = "the tissue does not have the colours of H&E: it may be an immunostain, or haematoxylin alone"
MIN_FRAGMENT_MM2 = 0.004

_DARK_MARK = 150
_MIN_DARKER = 10  # than the glass beside it
_WELL_STAINED = 40  # levels of green below the glass
_MIN_ARTEFACT_MM2 = 0.01
_MAX_LUMEN_MM2 = 0.02
_SPECK_CELLS = MIN_FRAGMENT_MM2 / CELL_MM2
_RIM = 5  # cells over which ink thins out
_NARROW_STROKE, _WIDE_STROKE = 4, 11  # cells
_SAMPLED_CELLS = 100_000
_PIECE, _CONTEXT = 640, 40


class Tissue(NamedTuple):
    """Boolean maps with the shape of the overview."""

    stained: Array
    """What has the colours of H&E, with the lumens of its glands."""
    plain: Array
    """The part of `stained` that is as even as no tissue is: a pink or violet pen, or the paint of a mask."""
    discoloured: Array
    """What has the texture of tissue in other colours: seen through ink, greyed, or stained otherwise."""
    marks: Array
    """What is dark or vivid, and smooth: ink on bare glass, or ink that nothing shows through."""
    black: Array
    """What the scanner filled in."""
    faint: Array
    """What else darkens the glass unevenly: a smudge, or tissue that has lost its colour. A closer look tells which."""


def find_tissue(overview: Array, threads: int = 1, glass: Glass | None = None) -> Tissue:
    """The material in RGB pixels of `MAP_MPP` µm. Raises NotGradableError if they are plainly not H&E."""
    whole = Box(0, 0, overview.shape[1], overview.shape[0])
    step = 1 + int((whole.area / _SAMPLED_CELLS) ** 0.5)
    glass = glass or measure_glass(overview)
    sample = Colours(np.ascontiguousarray(overview[::step, ::step]), glass)
    if np.count_nonzero(sample.darkest > 50) <= 0.05 * np.count_nonzero(sample.brightest > BLACK):
        raise NotGradableError("the image is dark, like fluorescence, a mask or 12-bit samples in a 16-bit file")
    tissue = Tissue(*(np.zeros(overview.shape[:2], bool) for _ in Tissue._fields))

    def search(piece: Box) -> None:
        context = piece.grown(_CONTEXT) & whole
        context &= _unlike_glass(overview[context.within()], glass).moved(context.x, context.y)
        if (part := piece & context).area:
            found = _find_in(Colours(overview[context.within()], glass), whole.area / 4)
            for cells, found_cells in zip(tissue, found, strict=True):
                if found_cells.any():
                    cells[part.within()] = found_cells[part.within(context)]

    # Piece by piece, so that memory stays small and bare glass costs little.
    map_in_threads(search, list(whole.split(_PIECE)), threads)
    if sample.chroma.max() <= 2 and tissue.discoloured.any():
        raise NotGradableError("the image is greyscale, not H&E in colour")
    stained = sample.pixels[tissue.stained[::step, ::step]]
    if len(stained) and pinkness(stained, glass) < 0:
        raise NotGradableError(NOT_H_AND_E)
    return tissue


def trim_halo(stained: Array, overview: Array) -> None:
    """Unmark the rim of glass that JPEG tints: it stores colour more coarsely than brightness."""
    whole = Box(0, 0, *stained.shape[::-1])
    for box in occupied_boxes(stained):
        window = (box.grown(2) & whole).within()
        grey = cv2.cvtColor(overview[window], cv2.COLOR_RGB2GRAY)
        nearby_glass = cv2.dilate(grey * ~stained[window], np.ones((5, 5), np.uint8))
        stained[window] &= (nearby_glass <= DARKEST_GLASS) | (cv2.subtract(nearby_glass, grey) >= _MIN_DARKER)


def _unlike_glass(pixels: Array, glass: Glass) -> Box:
    """A box, with a margin, round all that is not white and differs from the glass by more than its noise."""
    colour, tolerance = np.array(glass.colour, float), 2 + 3 * glass.noise
    is_glass = cv2.inRange(pixels, tuple(colour - tolerance), tuple(colour + tolerance))
    is_padding = cv2.inRange(pixels, (PADDING,) * 3, (255,) * 3)
    box = Box.around(cv2.dilate(cv2.max(is_glass, is_padding), np.ones((2, 2), np.uint8)) == 0)
    return box.grown(_CONTEXT) if box.area else box


def _find_in(colours: Colours, max_cells: float) -> Tissue:
    """`max_cells` caps the sizes that count as a speck or a lumen, for images smaller than one."""

    def pieces_of(mask: Array, min_mm2: float) -> Array:
        return without_specks(mask, min(min_mm2 / CELL_MM2, max_cells)) if mask.any() else mask

    black = morph(colours.brightest <= BLACK, cv2.MORPH_OPEN, 1)
    # Thin lines, such as hairs, the rims of bubbles and the dye on a core's edge, hide nothing.
    foreign = pieces_of(morph(colours.foreign, cv2.MORPH_OPEN, 2), _MIN_ARTEFACT_MM2)
    pink = morph(colours.magenta | colours.faded, cv2.MORPH_CLOSE, 1)
    pink = pieces_of(pink & ~foreign, MIN_FRAGMENT_MM2)
    stained = ~pieces_of(~pink, _MAX_LUMEN_MM2) & ~foreign & ~black  # with the lumens of its glands

    discoloured = morph(colours.textured(~stained & ~black), cv2.MORPH_OPEN, 3)
    discoloured = pieces_of(morph(discoloured, cv2.MORPH_CLOSE, 3), _MIN_ARTEFACT_MM2)
    discoloured &= ~stained & ~black
    marks = foreign & (colours.vivid | (colours.grey < _DARK_MARK)) & ~discoloured & ~black
    marks = pieces_of(morph(marks, cv2.MORPH_OPEN, 1), _MIN_ARTEFACT_MM2)
    if (red_ink := marks & colours.vivid & (colours.red > colours.blue)).any():
        stained &= ~_pieces_close_to(red_ink, stained)  # red ink is pink where it thins out
    faint = morph(colours.shaded & ~(stained | discoloured | marks | black), cv2.MORPH_OPEN, 3)
    faint = pieces_of(faint | _faded_in_noise(colours, discoloured | marks | black), _MIN_ARTEFACT_MM2)
    return Tissue(stained, _plain_in(colours, stained), discoloured, marks, black, faint)


def _faded_in_noise(colours: Colours, others: Array) -> Array:
    """The whole of each mottled, pinkish piece that is nowhere well stained. Noise leaves only shreds of it clear."""
    if not colours.glass.noise:
        return np.zeros_like(others)
    traced = morph(colours.traced, cv2.MORPH_OPEN, 2)
    is_dark = colours.green < int(colours.glass.colour[1]) - _WELL_STAINED
    faded = traced & ~regions_with(traced, is_dark | others, min_seeds=_SPECK_CELLS)
    return regions_with(faded, colours.shaded, min_seeds=_SPECK_CELLS) if faded.any() else faded


def _pieces_close_to(ink: Array, stained: Array) -> Array:
    """The pieces of `stained` that lie wholly within the rim of `ink`."""
    beyond_rim = ~morph(ink, cv2.MORPH_DILATE, _RIM)
    return stained & ~regions_with(stained, beyond_rim, min_seeds=1)


def _plain_in(colours: Colours, stained: Array) -> Array:
    """The strokes of a pink or violet pen among `stained`."""
    even = colours.even(_NARROW_STROKE) & colours.vivid & stained
    if np.count_nonzero(even) < _SPECK_CELLS:
        return np.zeros_like(stained)
    narrow = stained & ~regions_with(stained, morph(stained, cv2.MORPH_ERODE, _WIDE_STROKE - 2), min_seeds=1)
    narrow_strokes = _pieces_close_to(morph(without_specks(even, _SPECK_CELLS), cv2.MORPH_DILATE, 2), narrow)
    even = without_specks(even & colours.even(_WIDE_STROKE), _SPECK_CELLS)
    rims = morph(even, cv2.MORPH_DILATE, 12) & morph(~stained, cv2.MORPH_DILATE, _RIM)
    strokes = (morph(even, cv2.MORPH_DILATE, 7) | rims) & stained
    # The secretion in a gland is as even, but does not border on the glass.
    return narrow_strokes | regions_with(strokes, morph(~stained, cv2.MORPH_DILATE, 1), min_seeds=20)
