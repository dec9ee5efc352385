"""Small helpers for the pictures in reports and the viewer."""

from collections.abc import Iterable

import cv2
import numpy as np
import simplejpeg

from gleason.geometry import Array
from gleason.labels import TissueClass


def to_jpeg(pixels: Array, quality: int = 85) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")


def from_jpeg(jpeg: bytes, at_least: int | None = None) -> Array:
    """Decode, at a reduced size if that still leaves the longer side `at_least` pixels."""
    height, width, *_ = simplejpeg.decode_jpeg_header(jpeg)
    return simplejpeg.decode_jpeg(
        jpeg, **{"min_width" if width > height else "min_height": at_least or max(width, height)}
    )


def fitted(pixels: Array, side: int, interpolation: int = cv2.INTER_AREA) -> Array:
    """Resized so that its longer side is `side`."""
    height, width = pixels.shape[:2]
    factor = side / max(height, width)
    return cv2.resize(
        pixels, (max(1, round(width * factor)), max(1, round(height * factor))), None, 0, 0, interpolation
    )


def tinted(pixels: Array, mask: Array, classes: Iterable[TissueClass], opacity: float = 0.6) -> Array:
    """`pixels` under the colours of the given classes in `mask`, which is stretched to fit."""
    mask = cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    painted = pixels.copy()
    for member in classes:
        cells = mask == member.value
        painted[cells] = (1 - opacity) * pixels[cells] + opacity * np.array(member.colour)
    return painted
