"""Tissue that is hidden: under ink, or in a tile that was never scanned. Ink on bare glass hides nothing."""

from typing import NamedTuple

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, Raster, morph, regions
from gleason.tissue.glass import PADDING, Glass

_TOUCH = 3  # cells: the border of a cover is blurred, and belongs to neither side
_MIN_CUT = 6  # cells long
_MAX_STUB = round(500 / MAP_MPP)
_MAX_BRIDGE = round(6000 / MAP_MPP)
_MIN_FACING = 0.3  # the cosine between the way in which a cut faces and the way to another
_LIGHTEST_GLASS = 249  # beside which white still stands out
_MIN_TILE = 7  # cells a side
_MIN_SEEN_MM2 = 0.005  # of tissue under a stroke, to show that the ink is translucent
_PEN_CHROMA = 80  # more than any stain gives
_TOLERANCE = 10  # levels, for noise
_MARGIN = 12  # cells


class _Cut(NamedTuple):
    """A stretch of a cover's border at which something visible ends. Positions are (x, y), in cells."""

    corners: Array
    centre: Array
    inward: Array
    """A unit vector into the cover."""
    length: float


def tissue_under_ink(overview: Array, stained: Array, discoloured: Array, marks: Array) -> Array:
    """A mask of the tissue that shows through `marks`, is tinted by them, or runs on under them."""
    inked = np.zeros_like(stained)
    whole = Box(0, 0, *stained.shape[::-1])
    for box, cells in regions(marks | discoloured):
        around = box.grown(max(min(box.width, box.height), _MARGIN)) & whole
        window, stroke = around.within(), Raster(cells, box, MAP_MPP).crop(around).values
        bare, seen = stroke & marks[window], stroke & discoloured[window]
        if bare.any():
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


def continued_under(cover: Array, visible: Array) -> Array:
    """The cells of `cover` that `visible` probably runs into.

    From each cut it goes straight to the nearest cut that faces it, as a core does under a band. With no such cut
    it goes on for half the cut's length.
    """
    hidden = np.zeros(cover.shape, np.uint8)
    cuts = _find_cuts(cover, visible)
    centres, inwards = np.array([cut.centre for cut in cuts]), np.array([cut.inward for cut in cuts])
    for cut in cuts:
        other = _facing(cut, centres, inwards)
        if other is not None:
            far_corners = cuts[other].corners
        else:
            far_corners = cut.corners + cut.inward * min(cut.length / 2, _MAX_STUB)
        near_corners = cut.corners - cut.inward * _TOUCH
        corners = np.vstack([near_corners, cut.corners, far_corners]).round().astype(np.int32)
        cv2.fillConvexPoly(hidden, cv2.convexHull(corners), 1)
    return hidden.view(bool) & cover


def is_masked_background(cover: Array, visible: Array) -> bool:
    """Whether `cover` lies all round `visible` and follows its outline, as when the glass was blanked out."""
    around = Box.around(visible)
    if Box.around(cover) & around != around or np.count_nonzero(cover) < np.count_nonzero(visible):
        return False
    outline = morph(visible, cv2.MORPH_DILATE, _TOUCH) & ~visible
    return bool(np.count_nonzero(outline & cover) > 0.5 * np.count_nonzero(outline))


def white_tiles(overview: Array, glass: Glass) -> Array:
    """The cells that a scanner filled with white: whiter than the glass, in blocks with sharp edges."""
    tiles = np.zeros(overview.shape[:2], bool)
    white = cv2.inRange(overview, (PADDING,) * 3, (255,) * 3)
    if min(glass.colour) > _LIGHTEST_GLASS or not white.any():
        return tiles
    white = cv2.morphologyEx(white, cv2.MORPH_OPEN, np.ones((_MIN_TILE, _MIN_TILE), np.uint8))
    whole = Box(0, 0, overview.shape[1], overview.shape[0])
    for box, cells in regions(white > 0):
        around = box.grown(2) & whole
        block = Raster(cells, box, MAP_MPP).crop(around).values
        # Uneven light can also burn out to white, but by degrees.
        beside = overview[around.within()][morph(block, cv2.MORPH_DILATE, 2) & ~block].min(axis=1)
        if np.count_nonzero(beside <= _LIGHTEST_GLASS) > 0.8 * len(beside):
            tiles[box.within()] |= cells
    return tiles


def _find_cuts(cover: Array, visible: Array) -> list[_Cut]:
    touching = cover & morph(visible & ~cover, cv2.MORPH_DILATE, _TOUCH)
    cuts = []
    # Widened, so that a lumen does not part a cut in two, and so that the tissue behind the cut is included.
    for box, nearby in regions(morph(touching, cv2.MORPH_DILATE, 6)):
        window = box.within()
        points = np.argwhere(nearby & touching[window])[:, ::-1] + (box.x, box.y)
        behind = np.argwhere(nearby & visible[window] & ~cover[window])[:, ::-1] + (box.x, box.y)
        corners = cv2.convexHull(points.astype(np.int32))[:, 0]
        length = 2 * cv2.minEnclosingCircle(corners)[1] - _TOUCH
        if length >= _MIN_CUT:
            inward = points.mean(axis=0) - behind.mean(axis=0)
            cuts.append(_Cut(corners, points.mean(axis=0), inward / max(float(np.hypot(*inward)), 1), length))
    return cuts


def _facing(cut: _Cut, centres: Array, inwards: Array) -> int | None:
    """The index of the nearest cut that faces `cut` and that `cut` faces."""
    offsets = centres - cut.centre
    distances = np.hypot(*offsets.T)
    faces = np.minimum(offsets @ cut.inward, -(offsets * inwards).sum(axis=1)) > _MIN_FACING * distances
    candidates = np.flatnonzero(faces & (distances < _MAX_BRIDGE))
    return int(candidates[distances[candidates].argmin()]) if len(candidates) else None
