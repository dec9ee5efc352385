"""Going over all the tissue at 2 µm per pixel, for parts that are out of focus, folded or faded."""

from typing import NamedTuple

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array, Box, Raster, morph, without_specks
from gleason.slides import Slide
from gleason.threads import map_in_threads
from gleason.tissue.colours import pinkness
from gleason.tissue.glass import Glass

_MPP = 2.0
_PATCH = 16  # pixels a side that are summed up in one value
_PATCH_UM = _PATCH * _MPP
_BLOCK = 24  # patches a side that are read at once
_WINDOW = (5, 5)  # patches that are judged together
_SOFT, _BLURRED = 0.5, 0.4  # sharp tissue from six labs measures over 0.55, and a blur of 2 µm about 0.38
COARSEST_FOR_SOFT, _COARSEST_FOR_BLUR = 1.2, 1.5  # µm/px: a coarser scan measures so by itself
_LEAST_DETAIL, _LIGHT = 0.7, 190  # levels of green
_MIN_GLASS_PATCHES = 20
_MIN_PIECE_MM2 = 0.02
# Optical densities of the darkest nucleus in a window.
_PALE, _FADED = 0.75, 0.17
_PALE_BESIDE_DARK, _SHARE_OF_USUAL = 0.85, 0.4  # a higher limit, for tissue far paler than the rest of its slide
COARSEST_FOR_NUCLEI = 3  # µm/px: beyond this a nucleus is a pixel or two
_SHARP = 0.6
_EOSIN_PINKNESS = 0.06
_LEAST_FAINT_DETAIL = 0.2  # levels of green
_FOLDED = 0.82  # optical density in red light; the darkest clean tissue has 0.68
_FOLD_WINDOW = (15, 15)  # cells
_TISSUE_LIKE = (0.18, 0.75)  # the mean density over the darkest: fat has less, and secretions more


class Faults(NamedTuple):
    """Masks of the tissue's cells."""

    soft: Array
    blurred: Array
    """Too soft to be examined."""
    pale: Array
    faded: Array
    """Too pale to be examined."""


class _Patches(NamedTuple):
    """Levels of green in each patch. All are zero where nothing was read."""

    fine: Array
    """The mean detail of about 4 µm."""
    coarse: Array
    """The mean detail of about 12 µm."""
    darkest: Array
    mean: Array


def find_faults(slide: Slide, tissue: Raster, glass: Glass, threads: int) -> Faults:
    """The parts of `tissue`, a mask of `MAP_MPP` µm cells, whose nuclei and gland borders cannot be made out well."""
    lattice = tissue.box.scaled(MAP_MPP / _PATCH_UM)
    on_tissue = tissue.resampled(lattice, _PATCH_UM, nearest=True).values
    patches = _measure(slide, on_tissue, lattice, threads)
    smallest = min(_MIN_PIECE_MM2 / CELL_MM2, np.count_nonzero(tissue.values) * 0.9)

    def cells_of(faulty: Array) -> Array:
        if not (faulty & on_tissue).any():
            return np.zeros_like(tissue.values)
        cells = Raster(faulty, lattice, _PATCH_UM).resampled(tissue.box, MAP_MPP, nearest=True).values
        # Sound tissue nearby hides the rim of a faulty area from the measure.
        return morph(without_specks(cells & tissue.values, smallest), cv2.MORPH_DILATE, 6) & tissue.values

    sharpness, density = _sharpness(patches, on_tissue), _nuclear_density(patches, on_tissue, glass)
    densities = density[on_tissue & np.isfinite(density)]
    usual_density = np.median(densities) if len(densities) else 0
    return Faults(
        soft=cells_of((sharpness < _SOFT) & (max(slide.scale) <= COARSEST_FOR_SOFT)),
        blurred=cells_of((sharpness < _BLURRED) & (max(slide.scale) <= _COARSEST_FOR_BLUR)),
        pale=cells_of(density < np.clip(_SHARE_OF_USUAL * usual_density, _PALE, _PALE_BESIDE_DARK)),
        faded=cells_of(density < _FADED),
    )


def faded_tissue(slide: Slide, overview: Array, faint: Raster, glass: Glass, threads: int) -> Array:
    """The cells of a `faint` piece with the fine detail of tissue. A smudge lies on the coverslip, out of focus."""
    # Noise can drown faded nuclei, and then only the hue is left to go by. Beside pure white, glass looks as pink.
    if glass.noise and pinkness(overview[faint.values], glass) > _EOSIN_PINKNESS:
        return faint.values
    if max(slide.scale) > COARSEST_FOR_NUCLEI:
        return np.zeros_like(faint.values)
    lattice = faint.box.scaled(MAP_MPP / _PATCH_UM).grown(1)
    inside = faint.crop(faint.box.grown(8)).resampled(lattice, _PATCH_UM, nearest=True).values
    patches = _measure(slide, inside, lattice, threads)
    beside = patches.fine[~inside & (patches.darkest > _LIGHT)]
    noise = float(np.percentile(beside, 25)) if len(beside) else 0
    fine, coarse = _nearby(patches.fine, inside), _nearby(patches.coarse, inside)
    is_tissue = (coarse > max(noise, _LEAST_FAINT_DETAIL)) & (_less_noise(fine, noise) > _SHARP * coarse)
    is_tissue &= np.isfinite(_nuclear_density(patches, inside, glass))
    return Raster(is_tissue, lattice, _PATCH_UM).resampled(faint.box, MAP_MPP, nearest=True).values & faint.values


def find_folds(overview: Array, tissue: Array, glass: Glass) -> Array:
    """The cells of tissue round which most absorb more red light than one layer of nuclei does."""
    is_dark = tissue & (overview[..., 0] < int(glass.colour[0] * np.exp(-_FOLDED)))
    return tissue & (cv2.blur(is_dark * np.uint8(255), _FOLD_WINDOW) > 127)


def _measure(slide: Slide, on_tissue: Array, lattice: Box, threads: int) -> _Patches:
    patches = _Patches(*np.zeros((4, lattice.height, lattice.width), np.float32))

    def measure(block: Box) -> None:
        green = cv2.extractChannel(slide.read_mirrored(block.scaled(_PATCH), _MPP), 1)
        soft, window = cv2.blur(green, (3, 3)), block.within(lattice)
        patches.fine[window] = _means(cv2.absdiff(green, soft))
        patches.coarse[window] = _means(cv2.absdiff(soft, cv2.blur(soft, (7, 7))))
        patches.mean[window] = _means(green)
        darkest_rows = green.reshape(block.height, _PATCH, -1).min(axis=1)
        patches.darkest[window] = darkest_rows.reshape(block.height, block.width, _PATCH).min(axis=2)

    wanted = morph(on_tissue, cv2.MORPH_DILATE, 1)  # with a rim of glass, to show the noise
    blocks = [Box.around(wanted[each.within(lattice)]).moved(each.x, each.y) for each in lattice.split(_BLOCK)]
    map_in_threads(measure, [block for block in blocks if block.area], threads)
    return patches


def _means(values: Array) -> Array:
    sums = cv2.integral(values)[::_PATCH, ::_PATCH]
    return np.diff(np.diff(sums, axis=0), axis=1) / _PATCH**2


def _nearby(values: Array, weights: Array) -> Array:
    """The weighted mean of `values` in the window round each patch, or 0 where nothing has weight."""
    weights = weights.astype(np.float32)
    return cv2.blur(values * weights, _WINDOW) / cv2.blur(weights, _WINDOW).clip(min=1e-3)


def _less_noise(fine: Array, noise: float) -> Array:
    """The detail that is the tissue's own. A camera's noise stays sharp when the tissue is not."""
    return np.sqrt((fine**2 - noise**2).clip(min=0))


def _sharpness(patches: _Patches, on_tissue: Array) -> Array:
    """Fine over coarse detail near each patch, which depends on focus and hardly on the stain. Infinite in lumens."""
    on_glass = ~on_tissue & (patches.darkest > _LIGHT) & (patches.coarse <= patches.fine)
    noise = np.percentile(patches.fine[on_glass], 10) if np.count_nonzero(on_glass) >= _MIN_GLASS_PATCHES else 0
    # The outline of a piece can be sharp though all within it is blurred.
    weights = 0.05 * on_tissue + morph(on_tissue, cv2.MORPH_ERODE, 1)
    fine, coarse, mean = (_nearby(values, weights) for values in (patches.fine, patches.coarse, patches.mean))
    sharpness = _less_noise(fine, noise) / coarse.clip(min=1e-3)
    # Far out of focus there is no detail left to compare. Only a lumen is as blank, and it is light.
    is_blank = coarse < max(noise, _LEAST_DETAIL)
    sharpness[is_blank] = np.where(mean[is_blank] < _LIGHT, 0, np.inf)
    return np.where(mean > 0, sharpness, np.inf)


def _nuclear_density(patches: _Patches, on_tissue: Array, glass: Glass) -> Array:
    """The optical density of the darkest nucleus near each patch. Infinite where no nuclei are to be expected."""
    light = glass.colour[1] + 1
    darkest, mean = (np.log(light / (levels + 1)) * on_tissue for levels in (patches.darkest, patches.mean))
    darkest = cv2.dilate(darkest, np.ones(_WINDOW, np.uint8))
    mean = _nearby(mean, on_tissue)
    least, most = _TISSUE_LIKE
    return np.where((mean > least * darkest) & (mean < most * darkest), darkest, np.inf)
