"""Class probabilities as translucent pictures to lay over a slide."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from gleason.geometry import Array
from gleason.labels import ClassSet, Colour
from gleason.results import Maps

_LEVELS = 32
_MAX_SIDE = 2500
_UNCERTAIN = (86, 180, 233)


def heat_map(maps: Maps, classes: ClassSet) -> bytes:
    """The likeliest cancer class, the more opaque the likelier cancer is. It shows what was not believed too."""
    examined, odds = _sampled(maps)
    return _png(
        examined,
        0.85 * (1 - odds[:, 0] / 255) ** 2,
        odds[:, 1:].argmax(axis=1),
        [each.colour for each in classes.cancers],
    )


def uncertainty_map(maps: Maps) -> bytes:
    """The more opaque, the less the network favours its likeliest class."""
    examined, odds = _sampled(maps)
    return _png(examined, (2 - odds.max(axis=1) / 128).clip(0, 1), 0, [_UNCERTAIN])


def _sampled(maps: Maps) -> tuple[Array, Array]:
    step = 1 + max(maps.box.width, maps.box.height) // _MAX_SIDE
    examined = maps.classes[::step, ::step] > 0
    return examined, maps.probabilities[::step, ::step][examined]


def _png(examined: Array, opacity: Array, colour: Array | int, colours: Sequence[Colour]) -> bytes:
    indices = np.zeros(examined.shape, np.uint8)
    indices[examined] = colour * _LEVELS + (opacity * (_LEVELS - 1)).round()
    image = Image.fromarray(indices)
    image.putpalette([channel for each in colours for channel in each * _LEVELS])
    alphas = bytes(255 * level // (_LEVELS - 1) for level in range(_LEVELS)) * len(colours)
    stream = io.BytesIO()
    image.save(stream, "PNG", transparency=alphas, compress_level=1)
    return stream.getvalue()
