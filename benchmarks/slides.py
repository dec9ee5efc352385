"""Benchmark slides composed of real tissue: slanted needle cores on noisy glass."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile

from gleason import open_slide
from gleason.datasets import Entry
from gleason.geometry import Array, Box

TILE = 512
CORE_UM = (18_000, 833)  # 15 mm²

_PATCH_UM, _ATLAS_UM = 128, 2048
_LABELS = ((1, 3), (4, 1))  # of the atlas's quarters
_QUALITY = 80


def tissue_atlas(entries: Sequence[Entry], seed: int) -> Array:
    """A repeating square of tissue at 0.25 µm/px, from patches scanned that finely, so that it decodes as slowly."""
    random, side, count = np.random.default_rng(seed), 4 * _PATCH_UM, _ATLAS_UM // _PATCH_UM
    atlas = np.empty((count * side, count * side, 3), np.uint8)
    for row, column in np.ndindex(count, count):
        label = _LABELS[2 * row // count][2 * column // count]
        choices = [entry for entry in entries if entry.label == label and entry.mpp and entry.mpp < 0.25]
        entry = choices[random.integers(len(choices))]
        with open_slide(entry.image, entry.mpp) as slide:
            atlas[Box(column * side, row * side, side, side).within()] = slide.read(Box(0, 0, side, side), 0.25)
    return atlas


@dataclass(frozen=True)
class Layout:
    """In µm: the slide's size, and each core's centre and angle."""

    size: tuple[float, float]
    cores: list[tuple[float, float, float]]

    def depth(self, xs: Array, ys: Array, reach: float = 0) -> Array:
        """How far inside a core each point lies; negative on glass. Cores further than `reach` are skipped."""
        depth = np.full(np.broadcast_shapes(xs.shape, ys.shape), -np.inf, np.float32)
        for x, y, angle in self.cores:
            cos, sin = math.cos(angle), math.sin(angle)
            if not reach or abs((ys.mean() - y) * cos - (xs.mean() - x) * sin) < reach + CORE_UM[1]:
                along, across = (xs - x) * cos + (ys - y) * sin, (ys - y) * cos - (xs - x) * sin
                inside = np.minimum(
                    CORE_UM[0] / 2 - abs(along), CORE_UM[1] / 2 - abs(across + 150 * np.sin(along / 1500))
                )
                depth = np.maximum(depth, inside)
        return depth


def lay_out(cores: int, seed: int, side_um: float | None = None) -> Layout:
    """Cores slanted by 15 to 25°, up to twenty to a column. With `side_um`, spread over a square slide."""
    angle = math.radians(np.random.default_rng(seed).uniform(15, 25))
    columns = math.ceil(cores / 20)
    rows, rise = math.ceil(cores / columns), CORE_UM[0] * math.sin(angle) + 3000
    width, height = (side_um, side_um) if side_um else (19_500 * columns, rise + 1600 * (rows - 1))
    pitch = (height - rise) / max(1, rows - 1)
    places = [((index // rows + 0.5) * width / columns, rise / 2 + index % rows * pitch) for index in range(cores)]
    return Layout((width, height), [(x, y, angle) for x, y in places])


def write_slide(path: Path, layout: Layout, atlas: Array, mpp: float, levels: int = 3) -> None:
    """JPEG tiles at levels 1, 4, 16, written one at a time."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range(levels):
            um = mpp * 4**level
            width, height = (round(size / um) for size in layout.size)
            tiff.write(
                _tiles(
                    Box(0, 0, width, height),
                    layout,
                    cv2.resize(atlas, None, None, 0.25 / um, 0.25 / um, cv2.INTER_AREA),
                    um,
                ),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / um, 1e4 / um),
                resolutionunit="CENTIMETER",
                subfiletype=int(level > 0),
                metadata=None,
            )


def _tiles(level: Box, layout: Layout, atlas: Array, um: float) -> Iterator[bytes]:
    atlas = np.tile(atlas, (math.ceil(TILE / len(atlas)),) * 2 + (1,))
    glass, reach = noisy_glass(TILE), TILE * um

    def tissue(x: int, y: int) -> Array:
        return atlas[Box(x % len(atlas), y % len(atlas), TILE, TILE).within()]

    @cache
    def plain(place: tuple[int, int] | None) -> bytes:
        return encode(tissue(*place) if place else glass)

    boxes = list(level.split(TILE))
    middles = (np.array([(box.x, box.y) for box in boxes]) + TILE / 2) * um
    for box, depth in zip(boxes, layout.depth(*middles.T), strict=True):
        if abs(depth) > 0.8 * reach:
            yield plain((box.x % len(atlas), box.y % len(atlas)) if depth > 0 else None)
        else:
            ys, xs = np.ogrid[box.y : box.y + TILE : 4, box.x : box.x + TILE : 4]
            inside = cv2.resize(layout.depth(xs * um, ys * um, reach).clip(-99, 99), (TILE, TILE)) > 0
            yield encode(cv2.copyTo(tissue(box.x, box.y), inside.view(np.uint8), glass.copy()))


def noisy_glass(side: int) -> Array:
    return (np.random.default_rng(0).normal(0, 2.5, (side, side, 3)) + np.array([240, 238, 241])).astype(np.uint8)


def encode(pixels: Array) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _QUALITY, colorsubsampling="420")


def write_core(path: Path, atlas: Array) -> None:
    """A TMA core of 1.2 mm in a JPEG of 5120 x 5120 pixels at 0.25 µm."""
    disc = np.hypot(*np.ogrid[-2560:2560, -2560:2560]) < 2400
    path.write_bytes(encode(cv2.copyTo(atlas[1536:6656, 1536:6656], disc.view(np.uint8), noisy_glass(5120))))
