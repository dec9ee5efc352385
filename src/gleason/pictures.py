"""Small helpers for the pictures in reports and the viewer."""

from collections.abc import Iterable

import cv2
import numpy as np
import simplejpeg

from gleason.geometry import Array
from gleason.labels import TissueClass


def to_jpeg(pixels: Array) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=85, colorsubsampling="420")


def from_jpeg(jpeg: bytes, at_least: int | None = None) -> Array:
    """Decode, at a reduced size if that still leaves the longer side `at_least` pixels."""
    height, width, *_ = simplejpeg.decode_jpeg_header(jpeg)
    if width > height:
        return simplejpeg.decode_jpeg(jpeg, min_width=at_least or width)
    return simplejpeg.decode_jpeg(jpeg, min_height=at_least or height)


def fitted(pixels: Array, side: int) -> Array:
    """Resized so that its longer side is `side`."""
    height, width = pixels.shape[:2]
    factor = side / max(height, width)
    size = (max(1, round(width * factor)), max(1, round(height * factor)))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def tinted(pixels: Array, mask: Array, classes: Iterable[TissueClass], opacity: float = 0.6) -> Array:
    """`pixels` under the colours of the given classes in `mask`, which is stretched to fit."""
    mask = cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    painted = pixels.copy()
    for member in classes:
        cells = mask == member.value
        painted[cells] = (1 - opacity) * pixels[cells] + opacity * np.array(member.colour)
    return painted
