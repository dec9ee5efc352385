"""Covering tissue with rectangles, so that as little glass and margin as possible is read and computed."""

import math
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from gleason.geometry import Array, Box, Raster, occupied_boxes, runs


def plan_blocks(tissue: Raster, grain_um: float, largest: int, margin: float) -> list[Box]:
    """Disjoint boxes that hold all of `tissue`, on a lattice of `grain_um` pixels, and of at most `largest`² each.

    `margin` is the context, in grains, that each box will cost on every side.
    """
    box = tissue.box
    xs = ((np.arange(box.x, box.right) + 0.5) * tissue.mpp / grain_um).astype(int)
    ys = ((np.arange(box.y, box.bottom) + 0.5) * tissue.mpp / grain_um).astype(int)
    left, top = int(xs[0]), int(ys[0])
    occupied = np.zeros((ys[-1] - top + 1, xs[-1] - left + 1), np.uint8)
    (columns, column_starts), (rows, row_starts) = (np.unique(each, return_index=True) for each in (xs, ys))
    by_row = np.array([band.any(axis=0) for band in np.split(tissue.values, row_starts[1:])])
    occupied[np.ix_(rows - top, columns - left)] = np.logical_or.reduceat(by_row, column_starts, axis=1)
    if largest == 1:
        return [Box(left + column, top + row, 1, 1) for row, column in np.argwhere(occupied).tolist()]

    border = math.ceil(2 * margin)
    blocks: list[Box] = []
    for group in occupied_boxes(occupied, border):
        cells = occupied[group.within()]
        across = _cover_in_bands(cells, largest, border)
        down = [Box(box.y, box.x, box.height, box.width) for box in _cover_in_bands(cells.T, largest, border)]
        cheaper = min(across, down, key=lambda boxes: sum((b.width + border) * (b.height + border) for b in boxes))
        blocks += [box.moved(left + group.x, top + group.y) for box in cheaper]
    return sorted(blocks, key=lambda block: block.y)  # the order in which a file stores them


def _cover_in_bands(cells: Array, largest: int, border: int) -> list[Box]:
    """Choose, by dynamic programming, the horizontal bands whose boxes and margins have the least area."""
    padded = np.pad(cells, ((0, 0), (border, border)))
    widened = cv2.dilate(np.ascontiguousarray(padded), np.ones((1, border + 1), np.uint8))
    cost, height = np.zeros(len(cells) + 1), np.ones(len(cells), int)
    for top in reversed(range(len(cells))):
        cost[top] = cost[top + 1]
        if cells[top].any():
            widths = np.count_nonzero(np.maximum.accumulate(widened[top : top + largest]), axis=1)
            heights = np.arange(1, len(widths) + 1)
            cuts = (widths - border - 1) // _longest(heights, largest)
            totals = (widths + border * cuts) * (heights + border) + cost[top + heights]
            cost[top], height[top] = totals.min(), heights[totals.argmin()]

    boxes, top = [], 0
    while top < len(cells):
        band = cells[top : top + height[top]]
        for start, stop in runs(band.any(axis=0), border):
            edges = (
                np.linspace(start, stop, math.ceil((stop - start) / _longest(len(band), largest)) + 1)
                .round()
                .astype(int)
                .tolist()
            )
            for left, right in pairwise(edges):
                boxes.append(Box.around(band[:, left:right]).moved(left, top))
        top += len(band)
    return [box for box in boxes if box.area]


def _longest(height: Array | int, largest: int) -> Any:
    """A lower band may have longer boxes, which lets one box reach across a slanted core."""
    return np.minimum(largest**2 // height, 2 * largest)
