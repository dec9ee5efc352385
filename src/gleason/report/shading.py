"""Class probabilities as translucent pictures to lay over a slide, and the scales by which to read them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gleason.geometry import Array, values_at
from gleason.labels import ClassSet, Colour
from gleason.results import Maps

_LEVELS = 32
_MAX_SIDE = 2500
_UNCERTAIN = (0, 190, 220)


@dataclass(frozen=True)
class ColourScale:
    title: str
    ticks: list[str]
    """Evenly spaced, from the left end to the right."""
    gradients: list[tuple[str, str]]
    """A name and a CSS gradient for each colour."""


def _heat_opacity(cancer: Array) -> Array:
    return 0.85 * cancer**2


def _gradient(colour: Colour, opacities: Sequence[float]) -> str:
    stops = ", ".join(f"rgb({' '.join(map(str, colour))} / {opacity:.2f})" for opacity in opacities)
    return f"linear-gradient(to right, {stops})"


UNCERTAINTY_SCALE = ColourScale(
    "Probability of the likeliest class", ["100%", "75%", "≤50%"], [("Uncertainty", _gradient(_UNCERTAIN, [0, 1]))]
)


def heat_scale(classes: ClassSet) -> ColourScale:
    opacities = _heat_opacity(np.linspace(0, 1, 9)).tolist()
    gradients = [(member.title, _gradient(member.colour, opacities)) for member in classes.cancers]
    return ColourScale("Probability of cancer", ["0%", "50%", "100%"], gradients)


def heat_map(maps: Maps, classes: ClassSet) -> bytes:
    """A PNG of the likeliest cancer class, the more opaque the likelier cancer is, called or not."""
    examined, probabilities = _sampled(maps)
    opacity = _heat_opacity(1 - probabilities[:, 0] / 255)
    return _png(examined, opacity, probabilities[:, 1:].argmax(axis=1), [each.colour for each in classes.cancers])


def uncertainty_map(maps: Maps) -> bytes:
    """A PNG that is the more opaque, the less the network favours its likeliest class."""
    examined, probabilities = _sampled(maps)
    return _png(examined, (2 - probabilities.max(axis=1) / 128).clip(0, 1), 0, [_UNCERTAIN])


def _sampled(maps: Maps) -> tuple[Array, Array]:
    step = 1 + max(maps.box.width, maps.box.height) // _MAX_SIDE
    examined = maps.classes[::step, ::step] > 0
    return examined, values_at(maps.probabilities[::step, ::step], examined)


def _png(examined: Array, opacity: Array, colour: Array | int, colours: Sequence[Colour]) -> bytes:
    indices = np.zeros(examined.shape, np.uint8)
    indices[examined] = colour * _LEVELS + (opacity * (_LEVELS - 1)).round()
    image = Image.fromarray(indices)
    image.putpalette([channel for each in colours for channel in each * _LEVELS])
    alphas = bytes(255 * level // (_LEVELS - 1) for level in range(_LEVELS)) * len(colours)
    stream = io.BytesIO()
    image.save(stream, "PNG", transparency=alphas, compress_level=1)
    return stream.getvalue()
