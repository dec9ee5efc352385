"""Boxes and rasters at a physical scale.

Every lattice of pixels starts at the slide's top left corner, so a box and a pixel size place a raster.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

MAP_MPP = 8.0
"""Side in µm of one cell of the tissue and pattern maps: about one nucleus."""
CELL_MM2 = (MAP_MPP / 1000) ** 2


class Scale(NamedTuple):
    """Size of a level-0 pixel in µm."""

    x: float
    y: float


@dataclass(frozen=True, slots=True)
class Box:
    """A rectangle of whole pixels."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def between(cls, left: int, top: int, right: int, bottom: int) -> "Box":
        return cls(left, top, max(0, right - left), max(0, bottom - top))

    @classmethod
    def around(cls, mask: Array) -> "Box":
        """The smallest box that holds every true pixel."""
        return cls(*cv2.boundingRect(np.ascontiguousarray(mask, bool).view(np.uint8)))

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def area(self) -> int:
        return self.width * self.height

    def __and__(self, other: "Box") -> "Box":
        left, top = max(self.x, other.x), max(self.y, other.y)
        return Box.between(left, top, min(self.right, other.right), min(self.bottom, other.bottom))

    def grown(self, margin: int) -> "Box":
        return Box(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def moved(self, x: int, y: int) -> "Box":
        return Box(self.x + x, self.y + y, self.width, self.height)

    def scaled(self, x: float, y: float | None = None) -> "Box":
        """The smallest box that covers this one on a lattice with that many times more pixels."""
        y = x if y is None else y
        slack = 1e-6  # so that rounding error does not add a pixel
        return Box.between(
            math.floor(self.x * x + slack),
            math.floor(self.y * y + slack),
            math.ceil(self.right * x - slack),
            math.ceil(self.bottom * y - slack),
        )

    def within(self, outer: "Box | None" = None) -> tuple[slice, slice]:
        """Index of this box in an array that covers `outer`, or that starts at the origin."""
        x, y = (self.x - outer.x, self.y - outer.y) if outer else (self.x, self.y)
        return slice(y, y + self.height), slice(x, x + self.width)

    def split(self, side: int) -> Iterator["Box"]:
        """Cut into pieces of at most `side` pixels each way, row by row."""
        for y in range(self.y, self.bottom, side):
            for x in range(self.x, self.right, side):
                yield Box(x, y, side, side) & self


@dataclass(frozen=True)
class Raster:
    """Values that cover `box` on the lattice of `mpp` µm pixels."""

    values: Array
    box: Box
    mpp: float

    def crop(self, box: Box, fill: int = 0) -> "Raster":
        """The values in `box`, with `fill` wherever this raster does not reach."""
        if box == self.box:
            return self
        values = np.full((box.height, box.width, *self.values.shape[2:]), fill, self.values.dtype)
        if (shared := box & self.box).area:
            values[shared.within(box)] = self.values[shared.within(self.box)]
        return Raster(values, box, self.mpp)

    def resampled(self, box: Box, mpp: float, *, nearest: bool = False) -> "Raster":
        """This raster on another lattice. Use `nearest` for classes, which must never be averaged."""
        step = mpp / self.mpp
        return Raster(resample(self.values, self.box, box, (step, step), nearest=nearest), box, mpp)


def resample(values: Array, source: Box, target: Box, step: tuple[float, float], *, nearest: bool = False) -> Array:
    """Sample `values`, which cover `source`, on a lattice whose pixels are `step` source pixels wide and high.

    A pixel's value does not depend on the box it is asked for in, so neighbouring reads join without a seam.
    """
    if step == (1, 1) and target & source == target:
        return values[target.within(source)]
    to_source = np.array(
        [
            [step[0], 0, (target.x + 0.5) * step[0] - 0.5 - source.x],
            [0, step[1], (target.y + 0.5) * step[1] - 0.5 - source.y],
        ]
    )
    sampled = cv2.warpAffine(
        values.view(np.uint8) if values.dtype == bool else values,
        to_source,
        (target.width, target.height),
        flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR),
        borderMode=cv2.BORDER_REPLICATE,
    )
    return sampled.view(values.dtype).reshape(target.height, target.width, *values.shape[2:])


def cells_to_mm2(count: int | np.integer[Any]) -> float:
    """The area of `count` cells of the maps."""
    return round(int(count) * CELL_MM2, 6)


def values_at(values: Array, mask: Array) -> Array:
    """The same as `values[mask]` for a (height, width, channels) array, at which that is several times slower."""
    return values.reshape(-1, values.shape[2]).compress(mask.ravel(), axis=0)


def components(mask: Array) -> tuple[Array, Array]:
    """Number the 8-connected regions of `mask` from 1. Returns the numbers and each number's pixel count."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(mask, bool).view(np.uint8))
    return numbers, stats[:, cv2.CC_STAT_AREA]


def regions_with(mask: Array, seeds: Array, min_seeds: float) -> Array:
    """The regions of `mask` that hold at least `min_seeds` true pixels of `seeds`."""
    kept = np.zeros(mask.shape, bool)
    for part in occupied_boxes(mask):
        window = part.within()
        cells = np.ascontiguousarray(mask[window])
        count, numbers = cv2.connectedComponents(cells.view(np.uint8))
        is_kept = np.bincount(numbers[cells & seeds[window]], minlength=count) >= min_seeds
        kept[window][cells] = is_kept[numbers[cells]]
    return kept


def without_specks(mask: Array, min_pixels: float) -> Array:
    """`mask` less its regions of under `min_pixels`."""
    return regions_with(mask, mask, min_pixels)


def runs(flags: ArrayLike, max_gap: int = 0) -> list[tuple[int, int]]:
    """Start and stop of each run of true values, bridging gaps of up to `max_gap`."""
    indices = np.flatnonzero(flags)
    parts = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]


def occupied_boxes(mask: Array, max_gap: int = 16) -> list[Box]:
    """Disjoint boxes round the true pixels, split where empty rows or columns part them. Work can skip the rest."""
    return [
        Box.between(left, top, right, bottom)
        for top, bottom in runs(mask.any(axis=1), max_gap)
        for left, right in runs(mask[top:bottom].any(axis=0), max_gap)
    ]


def morph(mask: Array, operation: int, radius: int) -> Array:
    """One of OpenCV's morphological operations on a boolean mask, with a disc."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    return cv2.morphologyEx(np.ascontiguousarray(mask, bool).view(np.uint8), operation, disc).view(bool)


def fill_rings(rings: Sequence[Array], limits: Box) -> tuple[Box, Array]:
    """The pixels of `limits` whose centres lie in a polygon with holes: a box round them, and a mask of it.

    OpenCV's own fill takes every pixel that an edge touches, which would swell each outline.
    """
    starts = np.vstack(rings) - 0.5
    ends = np.vstack([np.roll(ring, -1, axis=0) for ring in rings]) - 0.5
    top_left, bottom_right = np.floor(starts.min(axis=0)).astype(int), np.ceil(starts.max(axis=0)).astype(int) + 1
    box = Box.between(*top_left, *bottom_right) & limits
    first, last = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0)).clip(box.y, box.bottom).astype(int)
    edges = np.repeat(np.arange(len(starts)), last - first)
    rows = np.arange(len(edges)) - np.repeat(np.cumsum(last - first) - last, last - first)
    (x0, y0), (x1, y1) = starts[edges].T, ends[edges].T
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(box.x, box.right).astype(int)
    crossings = np.zeros((box.height, box.width + 1), bool)
    np.logical_xor.at(crossings, (rows - box.y, columns - box.x), True)
    return box, np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def boxes_by_value(values: Array) -> dict[int, Box]:
    """The smallest box round the pixels of each value but 0."""
    padded = np.pad(values, ((0, 0), (1, 1)))
    # Only the pixels at which a row changes value can be a box's edge, and they are few.
    rows, columns = np.nonzero(padded[:, 1:] != padded[:, :-1])
    before, after = padded[rows, columns], padded[rows, columns + 1]
    boxes = {}
    for value in np.unique(after[after > 0]).tolist():
        starts, stops = after == value, before == value
        left, right = int(columns[starts].min()), int(columns[stops].max())
        boxes[value] = Box.between(left, int(rows[starts].min()), right, int(rows[starts].max()) + 1)
    return boxes


def regions(mask: Array) -> list[tuple[Box, Array]]:
    """The 8-connected regions of `mask`, largest first: the box of each, and its pixels within that box."""
    found = []
    for part in occupied_boxes(mask):
        count, labels, stats, _ = cv2.connectedComponentsWithStats(mask[part.within()].astype(np.uint8))
        for label in range(1, count):
            local = Box(*stats[label, :4].tolist())
            found.append((local.moved(part.x, part.y), labels[local.within()] == label))
    return sorted(found, key=lambda region: -np.count_nonzero(region[1]))
