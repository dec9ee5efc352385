"""What a row of a manifest says of each of its tiles."""

import logging

import numpy as np

from gleason.datasets import ContradictedMaskError, Entry, read_truth
from gleason.datasets.outlines.masks import mask_score
from gleason.features.tiles import TileFeatures, tile_windows
from gleason.geometry import MAP_MPP, Array, Raster
from gleason.labels import BENIGN, CANCER, CLASS_SETS, CRIBRIFORM, PATTERNS, UNLABELLED, cribriform_fits
from gleason.scoring import BENIGN_SCORE, Score
from gleason.slides import open_slide
from gleason.training.held_out import own_score

CLASSES = CLASS_SETS["patterns"]

_CANCER_SHARE = 0.4  # of a tile's tissue. A tile with some cancer, but less, is not labelled
_BENIGN_SHARE = 0.6

_log = logging.getLogger(__name__)


def label_tiles(entry: Entry, tiles: TileFeatures) -> tuple[Array, Array, Score | None]:
    """The (tiles, classes) that each tile may have, their `cribriform_fits`, and the slide's own or implied score."""
    score = own_score(entry)
    if entry.has_mask and (truth := read_tile_mask(entry, tiles)) is not None:
        tissue = tiles.survey.tissue
        windows = tile_windows(tiles, tiles.survey.box)
        values = np.array([_value_of(truth[window][tissue[window]]) for window in windows], np.uint8)
        fits = cribriform_fits(values, False if CRIBRIFORM in truth else entry.cribriform)
        return CLASSES.allowed[values], fits, score or _implied_score(truth[tissue])
    value = entry.label or (BENIGN if score == BENIGN_SCORE else 0)
    fits = cribriform_fits(np.full(len(tiles.features), value or CANCER, np.uint8), entry.cribriform)
    return np.tile(CLASSES.allowed[value], (len(fits), 1)), fits, score or _implied_score(np.array([value]))


def read_tile_mask(entry: Entry, tiles: TileFeatures) -> Array | None:
    """The mask's values on the cells of the tiles' survey."""
    if not entry.image.exists():
        _log.warning("%s: its mask is not used, since the slide itself is not there", entry.image)
        return None
    try:
        with open_slide(entry.image, entry.mpp) as slide:
            truth = Raster(read_truth(entry, slide, MAP_MPP, CLASSES), slide.box(MAP_MPP), MAP_MPP)
    except ContradictedMaskError as error:
        _log.warning("%s: %s", entry.image, error)
        return None
    return truth.crop(tiles.survey.box).values


def _value_of(values: Array) -> int:
    """The mask value of a tile, from those of its tissue."""
    counts = np.bincount(values, minlength=256)
    cancer = counts * CLASSES.allowed[:, 1:].any(axis=1)
    if cancer.sum() > _CANCER_SHARE * len(values):
        return int(cancer.argmax())
    return BENIGN if not cancer.any() and counts[BENIGN] > _BENIGN_SHARE * len(values) else UNLABELLED


def _implied_score(values: Array) -> Score | None:
    """The score of tissue that is labelled all over with known classes. Unlabelled tissue could hold anything."""
    is_known = np.isin(values, (BENIGN, *PATTERNS, CRIBRIFORM))
    return mask_score(values.astype(np.uint8)) if is_known.size and is_known.mean() > 0.95 else None
