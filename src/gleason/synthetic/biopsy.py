"""Laying out a synthetic needle biopsy, and saving it as a scanner would."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from gleason.files import atomic
from gleason.geometry import MAP_MPP, Array
from gleason.labels import BENIGN
from gleason.synthetic.tissue import draw_tissue

_SIZE_UM = (7200, 2880)
_CORE_WIDTH_UM = 680
# Along each core: the class, and the share of its length at which that class starts and stops.
_CORES = (((3, 0.14, 0.46), (4, 0.46, 0.74), (5, 0.74, 0.84)), ((3, 0.62, 0.82),))


def draw_biopsy(seed: int = 0) -> tuple[Array, Array]:
    """Two curved cores: RGB pixels of 1 µm, and their mask in cells of `MAP_MPP` µm."""
    random = np.random.default_rng(seed)
    width, height = (round(size / MAP_MPP) for size in _SIZE_UM)
    ys, xs = np.mgrid[:height, :width].astype(np.float32)
    mask = np.zeros((height, width), np.uint8)

    def ripple(cells: int) -> Array:
        noise = random.normal(size=(height // cells + 2, width // cells + 2)).astype(np.float32)
        return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)

    for index, stretches in enumerate(_CORES):
        start, stop = width * (0.04 + 0.12 * index), width * (0.96 - 0.05 * index)
        along = (xs - start) / (stop - start)
        middle = height * (0.28 + 0.45 * index + 0.07 * np.sin((5 - 2 * index) * along + random.uniform(0, 6)))
        taper = np.sqrt((np.minimum(along, 1 - along) * 25).clip(0, 1))
        core = np.abs(ys - middle) < taper * (_CORE_WIDTH_UM / MAP_MPP / 2 + 2 * ripple(16))
        mask[core] = BENIGN
        along += 0.015 * ripple(30)
        for pattern, first, last in stretches:
            mask[core & (along >= first) & (along < last)] = pattern
    return draw_tissue(mask, seed), mask


def write_pyramid(path: Path, pixels: Array, mpp: float) -> None:
    """A tiled JPEG TIFF with levels at 1, 4 and 16."""
    with atomic(path) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for level in range(3):
            per_cm = 10_000 / (mpp * 4**level)
            tiff.write(
                pixels,
                tile=(512, 512),
                compression="jpeg",
                compressionargs={"level": 90},
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=int(level > 0),
                metadata=None,
            )
            pixels = cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
