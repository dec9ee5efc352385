"""Choosing the reader for a file."""

import struct
from contextlib import ExitStack
from pathlib import Path

import tifffile
from PIL import Image, UnidentifiedImageError

from gleason.errors import SlideError
from gleason.slides.plain import PlainSource
from gleason.slides.source import Source
from gleason.slides.tiff import TiffSource, needs_openslide

_VENDOR_SUFFIXES = {".avs", ".bif", ".czi", ".dcm", ".mrxs", ".ndpi", ".scn", ".svslide", ".vms", ".vmu"}
_TIFF_SUFFIXES = {".btf", ".qptiff", ".svs", ".tf8", ".tif", ".tiff"}
IMAGE_SUFFIXES = _VENDOR_SUFFIXES | _TIFF_SUFFIXES | {".bmp", ".jpeg", ".jpg", ".png", ".webp"}
UNSUPPORTED_SUFFIXES = {".i2syntax", ".isyntax", ".jp2", ".kfb", ".lif", ".nd2", ".sdpc", ".vsi"}
"""Slides all the same, which must fail and not be passed over. A `.vsi` is a TIFF, but of the overview alone."""

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_source(path: Path) -> Source:
    """Open an image or a mask as stored, whether or not it has a scale."""
    try:
        with path.open("rb") as file:
            signature = file.read(4)
        if not signature:
            raise SlideError("the file is empty")
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise SlideError(f"{path.suffix} files are not supported; export it as a tiled TIFF or OME-TIFF")
        if path.suffix.lower() in _VENDOR_SUFFIXES:
            return _open_vendor(path)
        return _open_tiff(path) if signature in _TIFF_SIGNATURES else PlainSource(path)
    except UnidentifiedImageError as error:
        raise SlideError("the file is not a slide or an image of a known format") from error
    except Image.DecompressionBombError as error:
        raise SlideError("the image is past the limit of pixels in one piece; save a tiled TIFF") from error
    except OSError as error:
        raise SlideError(f"the file cannot be read: {error.strerror or error}") from error


def _open_tiff(path: Path) -> Source:
    try:
        with ExitStack() as cleanup:
            tiff = cleanup.enter_context(tifffile.TiffFile(path))
            if needs_openslide(tiff):
                return _open_vendor(path)
            source = TiffSource(tiff)
            cleanup.pop_all()
            return source
    except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, struct.error) as error:
        raise SlideError(f"the TIFF is truncated or its header is damaged ({error})") from error


def _open_vendor(path: Path) -> Source:
    from gleason.slides.vendor import VendorSource  # slow to load, and most slides do not need it

    return VendorSource(path)
