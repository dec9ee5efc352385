"""Choosing the reader for a file. Those that few slides need are slow to load, and are imported on demand."""

import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tifffile
from PIL import Image, UnidentifiedImageError

from gleason.errors import SlideError
from gleason.slides.finding import slide_files, slide_path
from gleason.slides.kinds import Kind, kind_of, why_unreadable
from gleason.slides.readers.plain import PlainSource
from gleason.slides.readers.tiff import TiffSource, needs_openslide
from gleason.slides.source import Source

_HEADER_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    tifffile.TiffFileError,
)


def open_source(path: Path) -> Source:
    """An image or a mask as stored, whether or not it has a scale."""
    try:
        return _open(slide_path(slide_files(path)) if path.is_dir() else path)
    except UnidentifiedImageError as error:
        raise SlideError("the file cannot be read: its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise SlideError("the image is past the limit of pixels in one piece; save a tiled TIFF") from error
    except OSError as error:
        raise SlideError(f"the file cannot be read: {error.strerror or 'it is truncated or damaged'}") from error


def _open(path: Path) -> Source:
    match kind_of(path):
        case Kind.TIFF:
            return _open_tiff(path)
        case Kind.PLAIN:
            return PlainSource(path)
        case Kind.VENDOR:
            return _open_vendor(path)
        case Kind.CZI:
            return _open_czi(path)
        case Kind.DICOM:
            from gleason.slides.readers.dicom import DicomSource

            with _header_of("DICOM file"):
                return DicomSource(slide_files(path))
        case Kind.ZARR:
            from gleason.slides.readers.ome_zarr import ZarrSource

            with _header_of("OME-Zarr"):
                return ZarrSource(path)
    raise SlideError(why_unreadable(path))


@contextmanager
def _header_of(name: str) -> Iterator[None]:
    try:
        yield
    except _HEADER_ERRORS as error:
        raise SlideError(f"the {name} is truncated or its header is damaged; copy it again") from error


def _open_tiff(path: Path) -> Source:
    with _header_of("TIFF"), ExitStack() as cleanup:
        tiff = cleanup.enter_context(tifffile.TiffFile(path))
        if needs_openslide(tiff):
            return _open_vendor(path)
        source = TiffSource(tiff)
        cleanup.pop_all()
        return source


def _open_vendor(path: Path) -> Source:
    from gleason.slides.readers.vendor import VendorSource

    return VendorSource(path)


def _open_czi(path: Path) -> Source:
    try:
        return _open_vendor(path)
    except SlideError as refusal:  # above all of JPEG XR, which Zeiss's scanners write by default
        try:
            from gleason.slides.readers.czi import CziSource
        except ImportError as error:
            raise SlideError(f"{refusal}, or add Zeiss's reader with: pip install pylibCZIrw") from error
    with _header_of("CZI"):
        return CziSource(path)
