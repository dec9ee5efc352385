"""What every file format provides: levels, cut into tiles."""

import copy
import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from gleason.errors import SlideError
from gleason.geometry import Array, Box, Scale

PLAUSIBLE_MPP = (0.05, 40.0)
"""Finer is beyond light microscopy; coarser is a printer's default, such as 72 or 600 dpi."""
MAX_SIDE = 1_000_000
MAX_TILE_PIXELS = 20_000**2
"""The most that is ever decoded at once. A plain image or an untiled TIFF is a single tile."""
MAX_TILES = 20_000_000
TRUNCATED = "the file is truncated: it ends before its pixels do; copy it again"


class DamagedTileError(SlideError):
    """One tile cannot be decoded; the others may be fine."""


def several_images(count: int) -> SlideError:
    """The error for a file of several scans: grading one of them would pass over the others in silence."""
    return SlideError(f"the file holds {count} separate images; export each as a file of its own")


def is_associated(name: str) -> bool:
    """Whether this is the name of a picture that goes with a scan, such as of the slide's label."""
    return re.search("(?<![a-z])(label|macro|overview|thumbnail|preview)(?![a-z])", name.lower()) is not None


@dataclass(frozen=True)
class Level:
    """One resolution: stored level `index`, decoded at 1/`reduction` of its size."""

    index: int
    width: int
    height: int
    tile_width: int
    tile_height: int
    downsample: tuple[float, float] = (1, 1)
    reduction: int = 1

    def __post_init__(self) -> None:
        if min(self.width, self.height, self.tile_width, self.tile_height) < 1:
            raise SlideError("the header gives the image no size")
        if max(self.width, self.height) > MAX_SIDE:
            raise SlideError(f"{self.width} x {self.height} pixels is past the limit of {MAX_SIDE} a side")
        if self.tile_width * self.tile_height > MAX_TILE_PIXELS:
            raise SlideError(
                f"{self.tile_width} x {self.tile_height} pixels in one piece is past the limit of "
                f"{MAX_TILE_PIXELS:,}; save the image as a tiled TIFF"
            )
        if math.prod(self.grid) > MAX_TILES:
            raise SlideError(f"the image is past the limit of {MAX_TILES:,} tiles; save it with larger tiles")

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @cached_property
    def grid(self) -> tuple[int, int]:
        """How many columns and rows of tiles there are."""
        return math.ceil(self.width / self.tile_width), math.ceil(self.height / self.tile_height)

    def tile_box(self, column: int, row: int) -> Box:
        x, y = column * self.tile_width, row * self.tile_height
        return Box(x, y, min(self.tile_width, self.width - x), min(self.tile_height, self.height - y))

    def tiles(self, box: Box) -> list[tuple[int, int]]:
        """Column and row of each tile that `box` touches."""
        span = box.scaled(1 / self.tile_width, 1 / self.tile_height)
        return [(column, row) for row in range(span.y, span.bottom) for column in range(span.x, span.right)]

    def reduced(self, factor: int) -> "Level":
        sizes = (self.width, self.height, self.tile_width, self.tile_height)
        width, height, tile_width, tile_height = (math.ceil(size / factor) for size in sizes)
        downsample = (self.downsample[0] * factor, self.downsample[1] * factor)
        return Level(self.index, width, height, tile_width, tile_height, downsample, factor)


class Source(ABC):
    """An open file. `read_tile` may be called from several threads."""

    format: str
    levels: list[Level]
    scale: Scale | None = None
    scale_source: str = ""
    palette: Array | None = None
    profile: bytes | None = None
    """The ICC profile of the colours."""
    has_alpha: bool = True
    """Whether a sample after the colours, if there is one, is opacity."""
    is_premultiplied: bool = False
    is_lossy: bool = False
    """Whether compression is known to have changed the samples."""
    focal_planes: int = 1
    focal_plane: int = 0
    """The one that `read_tile` reads."""
    bounds_origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts, in level-0 pixels. QuPath counts from there."""
    scenes: int = 1
    """How many regions were scanned apart. We read them as one image, and QuPath as several."""
    centre_nm: tuple[float, float] | None = None
    """Where a Hamamatsu scan's centre lies, from that of the glass."""

    @abstractmethod
    def read_tile(self, level: Level, column: int, row: int) -> Array | None:
        """The stored samples as (height, width, channels), or None where nothing was scanned."""

    def close(self) -> None:  # noqa: B027
        """Release the file, if it is kept open."""

    def at_plane(self, plane: int) -> Self:
        """Another focal plane of the same open file."""
        other = copy.copy(self)
        other.focal_plane = plane
        vars(other).pop("stored_tiles", None)
        return other

    @cached_property
    def stored_tiles(self) -> Array | None:
        """For each (row, column) of level 0, whether the file holds that tile. None if the format does not tell."""
        return None

    def has_pixels_in(self, box: Box) -> bool:
        """Whether any tile of level 0 is stored in `box`."""
        if self.stored_tiles is None:
            return True
        full = self.levels[0]
        return bool(self.stored_tiles[box.scaled(1 / full.tile_width, 1 / full.tile_height).within()].any())
