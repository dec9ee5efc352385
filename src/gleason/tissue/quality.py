"""Measuring a scan's sharpness, density and scale on a few small fields of its tissue."""

import math

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.results.scan import Quality
from gleason.slides import Slide
from gleason.threads import map_in_threads
from gleason.tissue.faults import COARSEST_FOR_NUCLEI, COARSEST_FOR_SOFT
from gleason.tissue.glass import Glass

_SIDE = 128  # of a field, in pixels of 1 µm
_FIELDS = 10
_MIN_FIELDS = 3  # fewer are too much at the mercy of what they happen to show
_MIN_COVER = 0.85
_FINE_MPP = 0.125
_FINE_SCAN_MPP = 0.3  # a tenth of the coarsest scale that can be graded
_BLOB_SIGMAS = 2 ** (np.arange(6) / 2)  # µm
_NUCLEI_PER_FIELD = 8
_MIN_NUCLEUS_CONTRAST = 0.02
_DENSITY = np.log(256 / np.arange(1, 257, dtype=np.float32))


def measure_quality(slide: Slide, tissue: Raster, glass: Glass, threads: int) -> Quality:
    """The measures of `tissue`, a mask of `MAP_MPP` µm cells, that its amount and the scan's scale allow."""
    measures: dict[str, float] = {}
    if max(slide.scale) <= _FINE_SCAN_MPP and (fields := _read_fields(slide, tissue, _FINE_MPP, _MIN_FIELDS, threads)):
        measures["fine_sharpness"] = _sharpness(fields)
    fields = _read_fields(slide, tissue, 1, _FIELDS, threads) if max(slide.scale) <= COARSEST_FOR_NUCLEI else []
    if len(fields) >= _MIN_FIELDS:
        haematoxylin = cv2.LUT(np.vstack([field[..., 0] for field in fields]), _DENSITY)
        measures["density"] = float(np.percentile(haematoxylin[::3, ::3], 25) - _DENSITY[round(glass.colour[0])])
        if nuclei := _measure_nuclei(haematoxylin, len(fields) * _NUCLEI_PER_FIELD):
            measures["nucleus_um"], measures["nucleus_contrast"] = nuclei
        if max(slide.scale) <= COARSEST_FOR_SOFT:
            measures["sharpness"] = _sharpness(fields)
    return Quality(**{name: round(value, 3) for name, value in measures.items()})


def _read_fields(slide: Slide, tissue: Raster, mpp: float, count: int, threads: int) -> list[Array]:
    """Up to `count` squares of `_SIDE` pixels of `mpp` µm, spread evenly over the tissue."""
    cells = round(_SIDE * mpp / MAP_MPP)
    rows, columns = tissue.box.height // cells, tissue.box.width // cells
    if not rows or not columns:
        return []
    mask = tissue.values[: rows * cells, : columns * cells].view(np.uint8) * np.uint8(255)
    cover = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA)
    places = np.argwhere(cover >= _MIN_COVER * 255)
    count = min(count, len(places))
    chosen = places[((np.arange(count) + 0.5) * len(places) / max(count, 1)).astype(int)].tolist()
    boxes = [Box(column * cells, row * cells, cells, cells).moved(tissue.box.x, tissue.box.y) for row, column in chosen]
    return map_in_threads(lambda box: slide.read_mirrored(box.scaled(MAP_MPP / mpp), mpp), boxes, threads)


def _sharpness(fields: list[Array]) -> float:
    """The detail at the size of a pixel over the detail at about six times that, in the median field."""
    ratios = []
    for field in fields:
        green = field[..., 1].astype(np.float32)
        soft, softer, softest = (cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (1, 2, 4))
        ratios.append(cv2.norm(green, soft, cv2.NORM_L1) / (cv2.norm(softer, softest, cv2.NORM_L1) + 1))
    return float(np.median(ratios))


def _measure_nuclei(haematoxylin: Array, count: int) -> tuple[float, float] | None:
    """The median width in µm and contrast of the `count` most distinct dark blobs. None if there are too few."""
    responses = np.array([_blob_response(haematoxylin, sigma) for sigma in _BLOB_SIGMAS])
    best = responses.max(axis=0)
    is_peak = (best == cv2.dilate(best, np.ones((7, 7), np.uint8))) & (best > _MIN_NUCLEUS_CONTRAST)
    peaks = responses[:, is_peak]
    if peaks.shape[1] < count / 2:
        return None
    nuclei = peaks[:, np.argsort(-peaks.max(axis=0))[:count]]
    # A high power puts the weight on the scales beside the best one, and so interpolates between them.
    weights = nuclei**6
    sigmas = 2 ** (np.log2(_BLOB_SIGMAS) @ weights / weights.sum(axis=0))
    return 2 * math.sqrt(2) * float(np.median(sigmas)), float(np.median(nuclei.max(axis=0)))


def _blob_response(density: Array, sigma: float) -> Array:
    """The lesser curvature at one scale, which is high on a round blob and nil along a fibre or an edge."""
    smooth = cv2.GaussianBlur(density, (2 * round(2.5 * sigma) + 1,) * 2, sigma)
    xx, yy = cv2.Sobel(smooth, -1, 2, 0, ksize=1), cv2.Sobel(smooth, -1, 0, 2, ksize=1)
    xy = cv2.Sobel(smooth, -1, 1, 1, ksize=3, scale=0.5)
    return (-(xx + yy + cv2.magnitude(xx - yy, xy)) * np.float32(sigma**2 / 2)).clip(min=0)
