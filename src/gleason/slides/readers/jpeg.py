"""Decoding JPEG tiles: strictly, so that damage is noticed, and straight to a reduced size."""

import math

import simplejpeg

from gleason.geometry import Array
from gleason.slides.source import Level

_REDUCTIONS = (2, 4, 8)
# Tells the decoder that a tile holds RGB and not YCbCr, which TIFF and DICOM record outside the JPEG stream.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_END_MARKER = b"\xff\xd9"
_MAX_FINAL_ZEROS = 8


def with_reductions(level: Level) -> list[Level]:
    """`level` and the fractions of it that JPEG decodes to directly, much faster than in full."""
    is_one_tile = level.tile_width >= level.width and level.tile_height >= level.height
    fitting = [by for by in _REDUCTIONS if is_one_tile or level.tile_width % by == level.tile_height % by == 0]
    return [level, *map(level.reduced, fitting)]


def decode_jpeg(data: bytes, level: Level, *, is_rgb: bool, tables: bytes | None = None) -> Array:
    """The samples of one of `level`'s tiles. Raises ValueError if it is damaged."""
    stream = b"".join((data[:2], _ADOBE_RGB_MARKER if is_rgb else b"", (tables or b"")[2:-2], data[2:]))
    try:
        return _decode(stream, level)
    except ValueError as error:
        if "extraneous bytes before marker 0xd9" not in str(error):
            raise
    # Some scanners pad with zeros before the end marker. Damage also leaves bytes over, so the complaint cannot just
    # be ignored: the tile must decode cleanly without its padding, whose first few zeros may be data.
    unpadded = stream[: stream.rindex(_END_MARKER)].rstrip(b"\0")
    for zeros in range(_MAX_FINAL_ZEROS):
        try:
            return _decode(unpadded + bytes(zeros) + _END_MARKER, level)
        except ValueError:
            continue
    raise ValueError("a tile's JPEG data is corrupt")


def _decode(stream: bytes, level: Level) -> Array:
    height, width, colour_space, _ = simplejpeg.decode_jpeg_header(stream)
    if width > level.tile_width * level.reduction or height > level.tile_height * level.reduction:
        raise ValueError("a tile is larger than the header says")
    return simplejpeg.decode_jpeg(
        stream,
        colorspace="GRAY" if colour_space == "Gray" else "RGB",
        min_width=math.ceil(width / level.reduction),
        min_height=math.ceil(height / level.reduction),
    )
