"""Pixels that are already in memory, as a numpy array or a PIL image."""

import numpy as np
from PIL import Image

from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.slides.source import Level, Source

_TILE = 1024


class ArraySource(Source):
    format = "array"

    def __init__(self, image: Array | Image.Image) -> None:
        if isinstance(image, Image.Image):
            self.profile = image.info.get("icc_profile")
            image = _pixels_of(image)
        if not isinstance(image, np.ndarray):
            raise UsageError(f"an image must be a numpy array or a PIL image, not a {type(image).__name__}")
        if image.dtype not in (np.uint8, np.uint16):
            raise UsageError(
                f"the array holds {image.dtype}, but must hold uint8 or uint16; "
                "scale its values to 0-255 and use .astype('uint8')"
            )
        self._pixels = image[..., np.newaxis] if image.ndim == 2 else image
        if self._pixels.ndim != 3 or self._pixels.shape[2] not in (1, 3, 4) or not image.size:
            advice = "; move its channels last" if image.ndim == 3 and image.shape[0] in (3, 4) else ""
            raise UsageError(f"the array has the shape {image.shape}, not (height, width, 3) for RGB{advice}")
        height, width = image.shape[:2]
        self.levels = [Level(0, width, height, _TILE, _TILE)]

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        return self._pixels[level.tile_box(column, row).within()]

    def close(self) -> None:
        """No file is open."""


def _pixels_of(image: Image.Image) -> Array:
    if image.mode in ("I", "I;16", "F"):  # Pillow's conversion would clip these to white
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
