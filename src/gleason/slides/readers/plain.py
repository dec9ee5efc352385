"""PNG, JPEG and other ordinary images. They carry no scale that can be trusted."""

from pathlib import Path

import numpy as np
from PIL import Image

from gleason.errors import SlideError
from gleason.geometry import Array
from gleason.slides.readers.jpeg import with_reductions
from gleason.slides.source import MAX_TILE_PIXELS, Level, Source

Image.MAX_IMAGE_PIXELS = MAX_TILE_PIXELS  # Pillow's own limit is below a large tissue region


class PlainSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with Image.open(path, formats=("JPEG", "PNG", "WEBP", "BMP")) as image:
            self.format = str(image.format)
            self.levels = [Level(0, *image.size, *image.size)]
            if self.format == "JPEG" and min(image.size) >= 64:
                self.levels = with_reductions(self.levels[0])
            self.profile, self.is_lossy = image.info.get("icc_profile"), self.format == "JPEG"
            samples = image.tile[0][3] if self.format == "PNG" else ""
            # Of deep colour Pillow would keep only the upper 8 bits, which are dark if the camera had 12 or 14.
            # Of a large mask it would make two more copies.
            is_plain_grey = samples == "L" and image.info.keys().isdisjoint({"transparency", "interlace"})
            self._uses_libpng = samples in ("RGB;16B", "RGBA;16B") or is_plain_grey
            if image.mode == "P":
                swatch = image.crop((0, 0, 256, 1))
                swatch.putdata(range(256))
                self.palette = np.asarray(swatch.convert("RGBA"))[0]
            elif image.mode == "1":
                self.palette = np.array([(0, 0, 0), (255, 255, 255)], np.uint8)

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        try:
            if self._uses_libpng:
                return _read_with_libpng(self._path)
            with Image.open(self._path) as image:
                image.draft(None, (image.width // level.reduction, image.height // level.reduction))
                return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))
        except (OSError, SyntaxError, RuntimeError) as error:  # Pillow reports a broken PNG as a syntax error
            raise SlideError("the image is truncated or damaged; copy it again") from error

    def close(self) -> None:
        """No file stays open."""


def _read_with_libpng(path: Path) -> Array:
    import imagecodecs  # slow to load

    return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
