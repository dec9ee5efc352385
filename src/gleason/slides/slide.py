"""Reading any region of a slide at any physical scale."""

import copy
import math
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from cachetools import LRUCache

from gleason.geometry import MAP_MPP, Array, Box, Scale, resample
from gleason.slides.rgb import RgbConverter
from gleason.slides.source import DamagedTileError, Level, Source
from gleason.threads import map_in_threads

_ENLARGEMENT = 1.12  # a level this much coarser than asked for still serves: 0.263 x 4 for 1 µm/px
_CACHE_BYTES = 32 << 20
_PIECE = 2048  # stored pixels a side that are assembled at once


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

    def __init__(
        self, path: Path, source: Source, scale: Scale, scale_source: str, cache: TileCache | None = None
    ) -> None:
        self.path = path
        self.source = source
        self.scale = scale
        self.scale_source = scale_source
        self.width, self.height = source.levels[0].width, source.levels[0].height
        self._cache = cache or _cache_for(source.levels[0])
        self._converter = RgbConverter(source)
        self._pixels_per_cell = MAP_MPP / max(scale)
        self._damaged: set[Box] = set()
        self._transparent: dict[Box, Array] = {}  # a coarse mask for each tile that has any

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
        return [self._at_scale(box, mpp) for box in list(self._damaged)]

    def unscanned(self, mpp: float) -> Array:
        """A mask over `box(mpp)` of where the file has no picture: missing tiles, and what was transparent so far."""
        whole = self.box(mpp)
        mask = np.zeros((whole.height, whole.width), bool)
        stored, full = self.source.stored_tiles, self.source.levels[0]
        if stored is not None and not stored.all():
            rows = (np.arange(whole.height) + 0.5) * mpp / self.scale.y // full.tile_height
            columns = (np.arange(whole.width) + 0.5) * mpp / self.scale.x // full.tile_width
            mask = ~stored.take(rows.astype(int), axis=0, mode="clip").take(columns.astype(int), axis=1, mode="clip")
        for full_box, cells in list(self._transparent.items()):
            box = self._at_scale(full_box, mpp)
            if box.area:
                size = (box.width, box.height)
                mask[box.within()] |= cv2.resize(cells.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
        return mask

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

    def _at_scale(self, full_box: Box, mpp: float) -> Box:
        return full_box.scaled(self.scale.x / mpp, self.scale.y / mpp) & self.box(mpp)

    def _step(self, level: Level, mpp: float) -> tuple[float, float]:
        return mpp / (self.scale.x * level.downsample[0]), mpp / (self.scale.y * level.downsample[1])

    def _read_piece(self, level: Level, box: Box, mpp: float) -> Array:
        # Average whole groups of pixels first, against aliasing; interpolation covers the rest of the way.
        exact = self._step(level, mpp)
        # If level 0 is padded, a reduced level may end before it does.
        width = max(level.width, int(self.width / level.downsample[0]))
        height = max(level.height, int(self.height / level.downsample[1]))
        group = max(1, min(math.floor(min(exact) * _ENLARGEMENT), width, height))
        step = (exact[0] / group, exact[1] / group)
        limits = Box(0, 0, width // group, height // group)
        needed = box.scaled(*step).grown(0 if step == (1, 1) and box & limits == box else 2) & limits
        pixels = self._assemble(level, needed.scaled(group))
        if group > 1:
            pixels = cv2.resize(pixels, (needed.width, needed.height), interpolation=cv2.INTER_AREA)
        return resample(pixels, needed, box, step)

    def _assemble(self, level: Level, box: Box) -> Array:
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        stored = box & level.box
        if stored != box:
            pixels.fill(255)
        for column, row in level.tiles(stored) if stored.area else []:
            tile_box = level.tile_box(column, row)
            shared = tile_box & box
            pixels[shared.within(box)] = self._tile(level, column, row, tile_box)[shared.within(tile_box)]
        return pixels

    def _tile(self, level: Level, column: int, row: int, box: Box) -> Array:
        key = (str(self.path), level.index, level.reduction, column, row)
        return self._cache.get(key, lambda: self._decode(level, column, row, box))

    def _decode(self, level: Level, column: int, row: int, box: Box) -> Array:
        # The pyramid is only a convenience: where it has a hole, finer levels may still be whole.
        try:
            samples = self.source.read_tile(level, column, row)
            if samples is not None:
                return self._to_rgb(samples, level, box)
            if level.index and self.source.has_pixels_in(box.scaled(*level.downsample)):
                return self._from_finer_levels(level, box)
        except DamagedTileError:
            if level.index:
                return self._from_finer_levels(level, box)
            self._damaged.add(box.scaled(*level.downsample))
        return np.broadcast_to(np.uint8(255), (box.height, box.width, 3))

    def _to_rgb(self, samples: Array, level: Level, box: Box) -> Array:
        if samples.shape[0] < box.height or samples.shape[1] < box.width:
            raise DamagedTileError("a tile is smaller than the header says")
        pixels, alpha = self._converter.convert(samples)
        if alpha is not None:
            step = max(1, int(self._pixels_per_cell / max(level.downsample)))
            self._transparent[box.scaled(*level.downsample)] = alpha[: box.height : step, : box.width : step] == 0
        return pixels

    def _from_finer_levels(self, level: Level, box: Box) -> Array:
        stand_in = copy.copy(self)  # which shares the record of damage
        stand_in.source = copy.copy(self.source)
        stand_in.source.levels = [each for each in self.source.levels if each.index < level.index]
        stand_in.scale = Scale(1 / level.downsample[0], 1 / level.downsample[1])  # a pixel of `level` is then 1 µm
        stand_in._cache = TileCache(_CACHE_BYTES)  # this thread holds a lock of the other one
        return stand_in.read(box, 1)


def _cache_for(level: Level) -> TileCache:
    """A cache with room for a row of blocks if strips span the image, or each block would decode them all again."""
    if level.tile_width >= level.width and level.tile_height < level.height:
        return TileCache(max(_CACHE_BYTES, 3 * level.width * 2 * _PIECE))
    return TileCache(_CACHE_BYTES)
