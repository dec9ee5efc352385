"""Where tissue runs on under something that nothing shows through: opaque ink, or a tile that was never scanned."""

from typing import NamedTuple

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, morph, regions
from gleason.tissue.glass import PADDING, Glass

_TOUCH = 3  # cells: the border of a cover is blurred, and belongs to neither side
_MIN_CUT = 6  # cells long
_MAX_STUB = round(500 / MAP_MPP)
_MAX_BRIDGE = round(6000 / MAP_MPP)
_MIN_FACING = 0.3  # the cosine between the way in which a cut faces and the way to another
_MIN_COVERED = 0.6  # of the way between two cuts
_LIGHTEST_GLASS = 249  # beside which white still stands out
_MIN_TILE = 7  # cells a side
_MIN_STRAIGHT = 0.8  # of an outline


class _Cut(NamedTuple):
    """A stretch of a cover's border at which something visible ends. Positions are (x, y), in cells."""

    corners: Array
    centre: Array
    inward: Array
    """A unit vector into the cover."""
    length: float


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
        if other is not None and _is_covered(cut.centre, centres[other], cover):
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
    """The cells that a scanner filled with white: whiter than the glass, in blocks with level and upright edges."""
    tiles = np.zeros(overview.shape[:2], bool)
    white = cv2.inRange(overview, (PADDING,) * 3, (255,) * 3)
    if min(glass.colour) > _LIGHTEST_GLASS or not white.any():
        return tiles
    white = cv2.morphologyEx(white, cv2.MORPH_OPEN, np.ones((_MIN_TILE, _MIN_TILE), np.uint8))
    for box, cells in regions(white > 0):
        if _is_made_of_squares(cells):
            tiles[box.within()] |= cells
    # Uneven light can also burn out to white, but by degrees.
    beside = overview[morph(tiles, cv2.MORPH_DILATE, 2) & ~tiles].min(axis=1)
    is_abrupt = np.count_nonzero(beside <= _LIGHTEST_GLASS) > 0.8 * len(beside)
    return tiles if is_abrupt else np.zeros_like(tiles)


def _is_made_of_squares(cells: Array) -> bool:
    outlines, _ = cv2.findContours(cells.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    steps = np.abs(np.vstack([np.roll(outline, 1, axis=0) - outline for outline in outlines])[:, 0])
    lengths = steps.max(axis=1)
    is_straight = (steps.min(axis=1) == 0) & (lengths > _MIN_TILE)
    return bool(lengths[is_straight].sum() > _MIN_STRAIGHT * lengths.sum())


def _find_cuts(cover: Array, visible: Array) -> list[_Cut]:
    touching = cover & morph(visible & ~cover, cv2.MORPH_DILATE, _TOUCH)
    if not touching.any():
        return []
    # Widened, so that a lumen does not part a cut in two, and so that the tissue behind the cut is included.
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(morph(touching, cv2.MORPH_DILATE, 6).view(np.uint8))
    cuts = []
    for number, (x, y, width, height, _) in enumerate(boxes[1:].tolist(), 1):
        window = Box(x, y, width, height).within()
        nearby = numbers[window] == number
        points = np.argwhere(nearby & touching[window])[:, ::-1] + (x, y)
        behind = np.argwhere(nearby & visible[window] & ~cover[window])[:, ::-1] + (x, y)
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


def _is_covered(start: Array, stop: Array, cover: Array) -> bool:
    xs, ys = np.linspace(start, stop, 50).round().astype(int).T
    return bool(cover[ys, xs].mean() >= _MIN_COVERED)
