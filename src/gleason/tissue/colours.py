"""What the colour and texture of each cell of an overview say about it."""

from functools import cached_property

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, Array, morph, regions, values_at
from gleason.tissue.glass import Glass

BLACK = 8
"""No channel above this: the scanner filled the area in."""

# Both stains absorb green most, so tissue is more magenta than glass however pale it is. A fixed margin,
# unlike Otsu's threshold, finds pale tissue beside dark and does not halve an image that has no glass.
_MIN_MAGENTA = 5
_MIN_FADED_MAGENTA = 1
_MIN_DENSITY = 0.12  # the hue of anything paler is mostly noise
_STRONG_CHROMA = 40

# Weights for the optical densities of red, green and blue. H&E gives a positive sum with each.
_HOLDS_EOSIN = (-1.01, 1.11, -0.48)  # when unmixed from haematoxylin and DAB; grey, blue and green hold none
_IS_PINKER_THAN_HAEMATOXYLIN = (-1.0, 0.77, 0.23)  # whatever grey is added
_IS_NOT_BROWN = (0.0, 0.95, -1.0)
_H_AND_E = np.array([_HOLDS_EOSIN, _IS_PINKER_THAN_HAEMATOXYLIN, _IS_NOT_BROWN], np.float32)

_MIN_CONTRAST = 0.015  # of a cell with its surroundings; half the cells of tissue have over 0.025
_TEXTURE_WINDOW = 7
_MAX_COHERENCE = 0.6

_MIN_SECTION_MM2 = 0.05
_SAMPLED_CELLS = 2000
_LUMEN = 0.93  # of the glass's brightness
_PALER_PERCENT = 30
_MIN_PINKNESS = 0.01  # H&E with a fifth of its eosin has 0.02


class Colours:
    """Masks over RGB pixels of `MAP_MPP` µm, each worked out when it is first asked for."""

    def __init__(self, pixels: Array, glass: Glass) -> None:
        self.pixels, self.glass = pixels, glass
        self.red, self.green, self.blue = cv2.split(pixels)
        self.grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        self.brightest = cv2.max(cv2.max(self.red, self.green), self.blue)
        self.darkest = cv2.min(cv2.min(self.red, self.green), self.blue)
        self.chroma = cv2.subtract(self.brightest, self.darkest)

    @cached_property
    def magenta(self) -> Array:
        """Cells with the hue that both stains give."""
        return self._magenta > _MIN_MAGENTA

    @cached_property
    def faded(self) -> Array:
        """Cells with only a trace of that hue, and of texture."""
        tinted = self._magenta > _MIN_FADED_MAGENTA
        return tinted & _is_common(tinted & (self._detail > self._noise))

    @cached_property
    def traced(self) -> Array:
        """Cells round which that hue shows on the whole, though noise hides it in each."""
        return _is_common((self._magenta > 0) & (self.green < round(self.glass.colour[1]) - 1))

    @cached_property
    def shaded(self) -> Array:
        """Cells of any hue that are a little darker than the glass, and more mottled than its noise."""
        is_darker = _is_common(self.grey < int(self.glass.grey) - self._noise, 0.8)
        return is_darker & _is_common(self._detail > self._noise, 0.2)

    def textured(self, among: Array) -> Array:
        """The cells of `among` with the texture of tissue. Ink has none, and rims and scratches run one way."""
        least = np.maximum(np.arange(256) * _MIN_CONTRAST, self._noise).astype(np.uint8)
        on_material = self.darkest < int(min(self.glass.colour)) - 2 - self._noise
        details = (self._detail > cv2.LUT(self.grey, least)) & on_material
        textured = morph(among & _is_common(details) & _is_common(on_material, 0.6), cv2.MORPH_OPEN, 3)
        if not textured.any():
            return textured
        signs = np.where(self.grey > self._median, details, -details.astype(np.float32))
        return textured & ~_runs_one_way(signs)

    def even(self, side: int) -> Array:
        """Cells in a square round which green hardly varies. Even blurred tissue is more mottled."""
        spread = cv2.morphologyEx(self.green, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))
        return spread <= min(2 + round(5 * self.glass.noise), 5)

    @cached_property
    def vivid(self) -> Array:
        return self.chroma > _STRONG_CHROMA

    @cached_property
    def foreign(self) -> Array:
        """Cells among which colours that H&E does not give are twice as common as those that it does."""
        levels = np.arange(1, 257, dtype=np.float32)[:, None, None]
        density = cv2.LUT(self.pixels, np.log((np.array(self.glass.colour, np.float32) + 1) / levels))
        fits = cv2.inRange(cv2.transform(density, _H_AND_E), (0, 0, 0), (np.inf,) * 3) > 0
        # A red pen absorbs blue nearly as much as green. Eosin that dark lets much more blue through.
        is_red = (self.red > 120) & (self.green < self.red // 5 * 2)
        fits &= ~(is_red & (cv2.subtract(self.blue, self.green) < self.chroma // 7))
        is_dense = self.darkest < int(min(self.glass.colour) * np.exp(-_MIN_DENSITY))
        return _count(is_dense & ~fits, 5) > 2 * _count(is_dense & fits, 5) + 4

    @cached_property
    def _magenta(self) -> Array:
        """How far red and blue exceed green, once they are scaled so that the glass is grey."""
        red, green, blue = self.glass.colour
        red_and_blue = cv2.addWeighted(self.red, 0.5 * green / red, self.blue, 0.5 * green / blue, 0)
        return cv2.medianBlur(cv2.subtract(red_and_blue, self.green), 3)

    @cached_property
    def _median(self) -> Array:
        """A median keeps edges and gradients, so that neither counts as detail."""
        return cv2.medianBlur(self.grey, 5)

    @cached_property
    def _detail(self) -> Array:
        return cv2.absdiff(self.grey, self._median)

    @property
    def _noise(self) -> int:
        return round(2 * self.glass.noise)


def pinkness(pixels: Array, glass: Glass) -> float:
    """The hue of a list of RGB pixels: -0.03 for haematoxylin alone, 0 for grey, and 0.04 to 0.3 for H&E.

    It is taken from their mean, which shows it when each is too pale to.
    """
    density = np.log(np.divide(glass.colour, pixels.mean(axis=0) + 1))
    return float(density @ _IS_PINKER_THAN_HAEMATOXYLIN / max(density.sum(), _MIN_DENSITY))


def pieces_without_eosin(overview: Array, tissue: Array, glass: Glass) -> Array:
    """The immunostained pieces of `tissue`. A red chromogen passes for eosin, but leaves the paler stroma blue."""
    found = np.zeros_like(tissue)
    for box, cells in regions(tissue):
        if np.count_nonzero(cells) * CELL_MM2 < _MIN_SECTION_MM2:
            break
        pixels = values_at(overview[box.within()], cells)
        pixels = pixels[:: 1 + len(pixels) // _SAMPLED_CELLS]
        brightness = pixels.sum(axis=1) / sum(glass.colour)
        is_stained = brightness < _LUMEN
        if is_stained.any():
            is_paler = is_stained & (brightness >= np.percentile(brightness[is_stained], 100 - _PALER_PERCENT))
            found[box.within()] |= cells & (pinkness(pixels[is_paler], glass) < _MIN_PINKNESS)
    return found


def _count(mask: Array, side: int) -> Array:
    """How many cells of `mask` lie in the square round each cell."""
    return cv2.boxFilter(mask.view(np.uint8), -1, (side, side), normalize=False)


def _is_common(mask: Array, share: float = 0.4) -> Array:
    return _count(mask, _TEXTURE_WINDOW) > int(share * _TEXTURE_WINDOW**2)


def _runs_one_way(values: Array) -> Array:
    """Where the gradients of `values` share one direction: the coherence of their structure tensor is high."""
    dx, dy = cv2.Sobel(values, cv2.CV_32F, 1, 0), cv2.Sobel(values, cv2.CV_32F, 0, 1)
    xx, yy, xy = (cv2.blur(product, (11, 11)) for product in (dx * dx, dy * dy, dx * dy))
    return cv2.magnitude(xx - yy, 2 * xy) > _MAX_COHERENCE * (xx + yy)
