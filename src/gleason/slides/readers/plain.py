"""PNG, JPEG and other ordinary images, in a file or in memory. They carry no scale that can be trusted."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from gleason.errors import SlideError, UsageError
from gleason.geometry import Array
from gleason.slides.readers.jpeg import with_reductions
from gleason.slides.source import MAX_TILE_PIXELS, Level, Source

Image.MAX_IMAGE_PIXELS = MAX_TILE_PIXELS  # Pillow's own limit is below a large tissue region
_TILE = 1024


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
                return np.atleast_3d(imagecodecs.png_decode(self._path.read_bytes()))
            with Image.open(self._path) as image:
                image.draft(None, (image.width // level.reduction, image.height // level.reduction))
                return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))
        except (OSError, SyntaxError, RuntimeError) as error:  # Pillow reports a broken PNG as a syntax error
            raise SlideError("the image is truncated or damaged; copy it again") from error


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


def _pixels_of(image: Image.Image) -> Array:
    if image.mode in ("I", "I;16", "F"):  # Pillow's conversion would clip these to white
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
