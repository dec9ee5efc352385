"""PNG, JPEG and other ordinary images. They carry no scale that can be trusted."""

from pathlib import Path

import numpy as np
from PIL import Image

from gleason.errors import SlideError
from gleason.geometry import Array
from gleason.slides.source import JPEG_REDUCTIONS, MAX_TILE_PIXELS, Level, Source

Image.MAX_IMAGE_PIXELS = MAX_TILE_PIXELS  # Pillow's own limit is below a large tissue region


class PlainSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with Image.open(path, formats=("JPEG", "PNG", "WEBP", "BMP")) as image:
            self.format = str(image.format)
            self.levels = [Level(0, *image.size, *image.size)]
            if self.format == "JPEG" and min(image.size) >= 64:
                self.levels += [self.levels[0].reduced(factor) for factor in JPEG_REDUCTIONS]
            if image.mode == "P":
                swatch = image.crop((0, 0, 256, 1))
                swatch.putdata(range(256))
                self.palette = np.asarray(swatch.convert("RGBA"))[0]

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        try:
            with Image.open(self._path) as image:
                image.draft(None, (image.width // level.reduction, image.height // level.reduction))
                mode = {"CMYK": "RGB", "1": "L"}.get(image.mode)
                return np.atleast_3d(np.asarray(image.convert(mode) if mode else image))
        except (OSError, SyntaxError) as error:  # Pillow reports a broken PNG as a syntax error
            raise SlideError(f"the image is damaged: {error}") from error

    def close(self) -> None:
        """No file stays open."""
