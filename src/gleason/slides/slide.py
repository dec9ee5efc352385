"""Reading any region of a slide at any physical scale."""

import copy
import math
import threading
from collections.abc import Callable, Hashable
from contextlib import closing
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from cachetools import LRUCache

from gleason.errors import ScaleError, SlideError, UsageError
from gleason.files import StrPath
from gleason.geometry import Array, Box, Scale, resample
from gleason.slides.formats import open_source
from gleason.slides.source import DamagedTileError, Level, Source
from gleason.threads import map_in_threads

PLAUSIBLE_MPP = (0.05, 40.0)
"""Finer is beyond light microscopy; coarser is a printer's default, such as 72 or 600 dpi."""
MAX_AREA_MM2 = 10_000
"""Over twice a whole-mount slide."""

_ENLARGEMENT = 1.12  # a level this much coarser than asked for still serves: 0.263 x 4 for 1 µm/px
_CACHE_BYTES = 32 << 20
_PIECE = 2048  # stored pixels a side that are assembled at once
_HOW_TO_SET_SCALE = "give the size of a pixel in µm with --mpp, or in a manifest's mpp column"


class TileCache:
    """Decoded arrays within a memory budget, safe to share between threads and slides."""

    def __init__(self, budget_bytes: int) -> None:
        # An array over budget, such as a whole JPEG, is still kept, along with a few others of its kind.
        self._arrays: LRUCache[Hashable, Array] = LRUCache(
            budget_bytes, getsizeof=lambda array: min(array.nbytes, budget_bytes // 4)
        )
        self._lock = threading.Lock()
        self._makers = [threading.Lock() for _ in range(61)]  # so that no two threads decode the same tile

    def get(self, key: Hashable, make: Callable[[], Array]) -> Array:
        with self._makers[hash(key) % len(self._makers)]:
            with self._lock:
                array = self._arrays.get(key)
            if array is None:
                array = make()
                with self._lock:
                    self._arrays[key] = array
            return array


class Slide:
    """An image with a physical scale. Unscanned areas, and everything beyond its edges, read as white."""

    def __init__(self, path: Path, source: Source, scale: Scale, scale_source: str, cache: TileCache) -> None:
        self.path = path
        self.source = source
        self.scale = scale
        self.scale_source = scale_source
        self.width, self.height = source.levels[0].width, source.levels[0].height
        self._cache = cache
        self._damaged: set[Box] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.source.close()

    def box(self, mpp: float) -> Box:
        """The whole slide, in pixels of `mpp` µm."""
        width, height = self.width * self.scale.x / mpp, self.height * self.scale.y / mpp
        return Box(0, 0, max(1, round(width)), max(1, round(height)))

    def damage(self, mpp: float) -> list[Box]:
        """The tiles that failed to decode so far, and were read as white, in pixels of `mpp` µm."""
        return [box.scaled(self.scale.x / mpp, self.scale.y / mpp) & self.box(mpp) for box in self._damaged]

    def level_for(self, mpp: float) -> Level:
        """The level that is cheapest to decode among those fine enough for `mpp`."""
        adequate = [level for level in self.source.levels if min(self._step(level, mpp)) * _ENLARGEMENT >= 1]
        return max(adequate, key=lambda level: (level.index, level.reduction), default=self.source.levels[0])

    def read(self, box: Box, mpp: float, threads: int = 1) -> Array:
        """RGB pixels of `box`, which is given in pixels of `mpp` µm."""
        level = self.level_for(mpp)
        side = max(1, int(_PIECE / max(self._step(level, mpp))))
        pieces = list((box & self.box(mpp)).split(side))
        if pieces == [box]:
            return self._read_piece(level, box, mpp)
        pixels = np.full((box.height, box.width, 3), 255, np.uint8)

        def fill(piece: Box) -> None:
            pixels[piece.within(box)] = self._read_piece(level, piece, mpp)

        map_in_threads(fill, pieces, threads)
        return pixels

    def read_mirrored(self, box: Box, mpp: float) -> Array:
        """As `read`, but mirrored past the edges, so that tissue cut by the frame keeps a natural context."""
        inside = box & self.box(mpp)
        borders = (inside.y - box.y, box.bottom - inside.bottom, inside.x - box.x, box.right - inside.right)
        if not inside.area or not any(borders):
            return self.read(box, mpp)
        return cv2.copyMakeBorder(self.read(inside, mpp), *borders, cv2.BORDER_REFLECT)

    def _step(self, level: Level, mpp: float) -> tuple[float, float]:
        return mpp / (self.scale.x * level.downsample[0]), mpp / (self.scale.y * level.downsample[1])

    def _read_piece(self, level: Level, box: Box, mpp: float) -> Array:
        # Average whole groups of pixels first, against aliasing; interpolation covers the rest of the way.
        exact = self._step(level, mpp)
        group = max(1, min(math.floor(min(exact) * _ENLARGEMENT), level.width, level.height))
        step = (exact[0] / group, exact[1] / group)
        limits = Box(0, 0, level.width // group, level.height // group)
        needed = box.scaled(*step).grown(0 if step == (1, 1) and box & limits == box else 2) & limits
        pixels = self._assemble(level, needed.scaled(group))
        if group > 1:
            pixels = cv2.resize(pixels, (needed.width, needed.height), interpolation=cv2.INTER_AREA)
        return resample(pixels, needed, box, step)

    def _assemble(self, level: Level, box: Box) -> Array:
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for column, row in level.tiles(box):
            tile_box = level.tile_box(column, row)
            shared = tile_box & box
            pixels[shared.within(box)] = self._tile(level, column, row)[shared.within(tile_box)]
        return pixels

    def _tile(self, level: Level, column: int, row: int) -> Array:
        def decode() -> Array:
            box = level.tile_box(column, row)
            try:
                samples = self.source.read_tile(level, column, row)
                if samples is not None:
                    if samples.shape[0] < box.height or samples.shape[1] < box.width:
                        raise DamagedTileError("a tile is smaller than the header says")
                    return self.source.to_rgb(samples)
            except DamagedTileError:
                if level.index:  # the pyramid is only a convenience: full resolution may still be whole
                    return self._from_full_resolution(level, box)
                self._damaged.add(box.scaled(*level.downsample))
            return np.full((box.height, box.width, 3), 255, np.uint8)

        return self._cache.get((self.path, level.index, level.reduction, column, row), decode)

    def _from_full_resolution(self, level: Level, box: Box) -> Array:
        full = copy.copy(self.source)
        full.levels = [each for each in self.source.levels if not each.index]
        scale = Scale(1 / level.downsample[0], 1 / level.downsample[1])  # so that a pixel of `level` is 1 µm
        stand_in = Slide(self.path, full, scale, "", TileCache(_CACHE_BYTES))
        stand_in._damaged = self._damaged
        return stand_in.read(box, 1)


def _cache_for(level: Level) -> TileCache:
    """Strips span the image, so a row of blocks must fit or each block would decode them all again."""
    is_striped = level.tile_width >= level.width and level.tile_height < level.height
    return TileCache(max(_CACHE_BYTES, is_striped * 3 * level.width * 2 * _PIECE))


def open_slide(path: StrPath, mpp: float | None = None, *, cache: TileCache | None = None) -> Slide:
    """Open a slide or an image. `mpp`, in µm per pixel, overrides the file's own scale."""
    check_mpp(mpp)
    source = open_source(Path(path))
    try:
        scale, origin = (Scale(mpp, mpp), "the user") if mpp else (_trusted_scale(source), source.scale_source)
        slide = Slide(Path(path), source, scale, origin, cache or _cache_for(source.levels[0]))
        width_mm, height_mm = slide.width * scale.x / 1000, slide.height * scale.y / 1000
        if width_mm * height_mm > MAX_AREA_MM2:
            raise SlideError(
                f"{width_mm:.0f} x {height_mm:.0f} mm is past the limit of {MAX_AREA_MM2:,} mm² for a slide; "
                f"if {scale.x:.3g} µm/px is wrong, {_HOW_TO_SET_SCALE}"
            )
    except SlideError:
        source.close()
        raise
    return slide


def check_mpp(mpp: float | None) -> None:
    low, high = PLAUSIBLE_MPP
    if mpp is not None and not low <= mpp <= high:
        raise UsageError(f"an mpp (--mpp) of {mpp:g} is implausible: it must be {low:g} to {high:g} µm/px")


def _trusted_scale(source: Source) -> Scale:
    if source.scale is None:
        raise ScaleError(f"the file does not state its scale; {_HOW_TO_SET_SCALE}")
    low, high = PLAUSIBLE_MPP
    for mpp in source.scale:
        if not low <= mpp <= high:
            raise ScaleError(f"the file claims {mpp:.3g} µm/px, which is implausible; {_HOW_TO_SET_SCALE}")
    return source.scale


def slide_facts(path: StrPath, mpp: float | None = None) -> dict[str, object]:
    """What a file is. One without a usable scale is still described."""
    with closing(open_source(Path(path))) as source:
        levels = [level for level in source.levels if level.reduction == 1]
        facts: dict[str, object] = {"Format": source.format, "Size": f"{levels[0].width} x {levels[0].height} pixels"}
        facts["Levels"] = ", ".join(f"{level.width} x {level.height} (1/{level.downsample[0]:.4g})" for level in levels)
    try:
        with open_slide(path, mpp) as slide:
            facts["Scale"] = f"{slide.scale.x:.4g} x {slide.scale.y:.4g} µm/px, from {slide.scale_source}"
            facts["Extent"] = f"{slide.width * slide.scale.x / 1000:.2f} x {slide.height * slide.scale.y / 1000:.2f} mm"
    except ScaleError as error:
        facts["Scale"] = f"unknown: {error}"
    return facts
