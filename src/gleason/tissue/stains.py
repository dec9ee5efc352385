"""Telling a section of H&E from an immunostain whose red chromogen passes for eosin."""

import numpy as np

from gleason.geometry import CELL_MM2, Array, regions
from gleason.tissue.colours import pinkness
from gleason.tissue.glass import Glass

_MIN_PIECE_MM2 = 0.05
_SAMPLED_CELLS = 2000
_LUMEN = 0.93  # of the glass's brightness
_PALER_PERCENT = 30
_MIN_PINKNESS = 0.01  # H&E with a fifth of its eosin has 0.02


def pieces_without_eosin(overview: Array, tissue: Array, glass: Glass) -> Array:
    """The pieces of `tissue` whose paler parts hold no eosin. Those are stroma, which a chromogen leaves blue."""
    found = np.zeros_like(tissue)
    for box, cells in regions(tissue):
        count = np.count_nonzero(cells)
        if count * CELL_MM2 < _MIN_PIECE_MM2:
            break
        step = 1 + int((count / _SAMPLED_CELLS) ** 0.5)
        paler = _paler_part(overview[box.within()][::step, ::step][cells[::step, ::step]], glass)
        if len(paler) and pinkness(paler, glass) < _MIN_PINKNESS:
            found[box.within()] |= cells
    return found


def _paler_part(pixels: Array, glass: Glass) -> Array:
    """The paler of a list of RGB pixels, without lumens. None of tissue that is mostly as pale as a lumen."""
    brightness = pixels.sum(axis=1) / sum(glass.colour)
    is_stained = brightness < _LUMEN
    if np.count_nonzero(is_stained) <= len(pixels) / 4:
        return pixels[:0]
    paler: Array = pixels[is_stained & (brightness >= np.percentile(brightness[is_stained], 100 - _PALER_PERCENT))]
    return paler
