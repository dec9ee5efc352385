"""Covering tissue with rectangles, so that as little glass and margin as possible is read and computed.

Lengths are counted in the squares that a network's input is made up of. Blocks are upright even across a slanted
core: turning them along it would save work, but can change a grade.
"""

import math
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from gleason.geometry import Array, Box, Raster, occupied_boxes, runs


def plan_blocks(tissue: Raster, square_um: float, largest: int, margin: float) -> list[Box]:
    """Disjoint boxes that hold all of `tissue`, on a lattice of `square_um` pixels, and of at most `largest`² each.

    `margin` is the context, in squares, that each box will cost on every side.
    """
    occupied = _occupied_squares(tissue, square_um)
    left, top = occupied.box.x, occupied.box.y
    if largest == 1:
        return [Box(left + column, top + row, 1, 1) for row, column in np.argwhere(occupied.values).tolist()]

    border = math.ceil(2 * margin)
    blocks: list[Box] = []
    for group in occupied_boxes(occupied.values, border):
        squares = occupied.values[group.within()]
        across = _cover_in_bands(squares, largest, border)
        down = [Box(box.y, box.x, box.height, box.width) for box in _cover_in_bands(squares.T, largest, border)]
        cheaper = min(across, down, key=lambda boxes: _area_with_margins(boxes, border))
        blocks += [box.moved(left + group.x, top + group.y) for box in cheaper]
    return sorted(blocks, key=lambda block: block.y)  # the order in which a file stores them


def _area_with_margins(boxes: list[Box], border: int) -> int:
    return sum((box.width + border) * (box.height + border) for box in boxes)


def _occupied_squares(tissue: Raster, square_um: float) -> Raster:
    """A mask of the squares that hold the centre of any cell of `tissue`."""
    box = tissue.box
    xs = np.floor((np.arange(box.x, box.right) + 0.5) * tissue.mpp / square_um).astype(int)
    ys = np.floor((np.arange(box.y, box.bottom) + 0.5) * tissue.mpp / square_um).astype(int)
    squares = Box.between(int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1)
    occupied = np.zeros((squares.height, squares.width), bool)
    (columns, column_starts), (rows, row_starts) = (np.unique(each, return_index=True) for each in (xs, ys))
    by_row = np.array([band.any(axis=0) for band in np.split(tissue.values, row_starts[1:])])
    occupied[np.ix_(rows - squares.y, columns - squares.x)] = np.logical_or.reduceat(by_row, column_starts, axis=1)
    return Raster(occupied, squares, square_um)


def _cover_in_bands(squares: Array, largest: int, border: int) -> list[Box]:
    """Boxes in the horizontal bands for which they and their margins have the least area."""
    heights = _best_heights(squares, largest, border)
    boxes, top = [], 0
    while top < len(squares):
        band = squares[top : top + heights[top]]
        for start, stop in runs(band.any(axis=0), border):
            count = math.ceil((stop - start) / _longest(len(band), largest))
            edges = [start + (stop - start) * index // count for index in range(count + 1)]
            boxes += [Box.around(band[:, left:right]).moved(left, top) for left, right in pairwise(edges)]
        top += len(band)
    return [box for box in boxes if box.area]


def _best_heights(squares: Array, largest: int, border: int) -> Array:
    """For each row, the best height for a band that starts there, by dynamic programming from the bottom up."""
    areas = _band_areas(squares, largest, border)
    rows, tallest = areas.shape
    cost_from, heights = np.zeros(rows + tallest), np.ones(rows, int)
    is_occupied = np.count_nonzero(squares, axis=1) > 0
    for top in reversed(range(rows)):
        cost_from[top] = cost_from[top + 1]
        if is_occupied[top]:
            totals = areas[top] + cost_from[top + 1 : top + 1 + tallest]
            best = totals.argmin()
            cost_from[top], heights[top] = totals[best], best + 1
    return heights


def _band_areas(squares: Array, largest: int, border: int) -> Array:
    """The area of the boxes and margins in a band, by the row that it starts at and by its height less one."""
    padded = np.ascontiguousarray(np.pad(squares, ((0, 0), (border, border))), np.uint8)
    widened: Array = cv2.dilate(padded, np.ones((1, border + 1), np.uint8))
    heights = np.arange(1, min(_longest(1, largest), len(squares)) + 1)
    bands, widths = np.zeros_like(widened), np.zeros((len(squares), len(heights)), int)
    for depth in range(len(heights)):
        bands[: len(squares) - depth] |= widened[depth:]
        widths[:, depth] = bands.sum(axis=1, dtype=np.int32)
    cuts = (widths - border - 1) // _longest(heights, largest)
    return (widths + border * cuts) * (heights + border)


def _longest(height: Array | int, largest: int) -> Any:
    """A lower band may have longer boxes, which waste less on margins along a narrow core."""
    return np.minimum(largest**2 // height, 2 * largest)
