"""The Zeiss CZI files that OpenSlide refuses, through Zeiss's own library."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import ElementTree
from pylibCZIrw import czi

from gleason.geometry import Array, Scale
from gleason.slides.readers.metadata import UM_PER_UNIT
from gleason.slides.source import DamagedTileError, Level, Source, several_images

_TILE = 1024
_CACHE_BYTES = 128 << 20  # the camera's fields straddle our tiles, and are slow to decode again


class CziSource(Source):
    """All scenes are read, each in its place on the glass."""

    format = "Zeiss CZI"

    def __init__(self, path: Path) -> None:
        self._reader = czi.CziReader(str(path), cache_options=czi.CacheOptions(max_memory_usage=_CACHE_BYTES))
        self._lock = threading.Lock()
        extents = self._reader.total_bounding_box_no_pyramid
        if extents["T"][1] > 1:
            raise several_images(extents["T"][1])
        self.focal_planes = extents["Z"][1]
        self.scenes = len(self._reader.scenes_bounding_rectangle_no_pyramid) or 1
        self._left, self._top, width, height = self._reader.total_bounding_rectangle_no_pyramid
        self.levels = [
            Level(index, max(1, width // factor), max(1, height // factor), _TILE, _TILE, (factor, factor))
            for index, factor in enumerate(self._stored_factors())
        ]
        self.scale, self.scale_source = _stated_scale(self._reader.raw_metadata), "the scanner's header"

    def _stored_factors(self) -> list[int]:
        """The pyramid's downsamples. The library would make any other by skipping pixels, which aliases."""
        factors = {1}

        def note(_: int, block: Any) -> bool:
            if min(block.physicalSize.w, block.physicalSize.h) >= 256:  # in a sliver, rounding hides the factor
                factors.add(round(block.logicalRect.w / block.physicalSize.w))
            return True

        self._reader.enumerate_subblocks(note)
        return sorted(factors)

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        factor = level.downsample[0]
        # Always a whole tile and a pixel more, since the library rounds the size of its answer down.
        side = round((_TILE + 1) * factor)
        corner = level.tile_box(column, row).scaled(factor).moved(self._left, self._top)
        try:
            with self._lock:
                samples = self._reader.read((corner.x, corner.y, side, side), {"Z": self.focal_plane}, zoom=1 / factor)
        except RuntimeError as error:
            raise DamagedTileError(str(error)) from error
        colour = samples[:_TILE, :_TILE, ::-1]  # from BGR
        if colour.dtype.kind != "u":
            return colour
        is_scanned = colour.any(axis=2)  # the library leaves the rest black
        return np.dstack([colour, is_scanned.astype(colour.dtype) * np.iinfo(colour.dtype).max])

    def close(self) -> None:
        self._reader.close()


def _stated_scale(metadata: str) -> Scale | None:
    root = ElementTree.fromstring(metadata)
    x, y = (root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "XY")
    return Scale(float(x) * UM_PER_UNIT["m"], float(y) * UM_PER_UNIT["m"]) if x and y else None
