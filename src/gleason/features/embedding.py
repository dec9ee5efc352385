"""Turning a slide's tissue into the features of its tiles."""

import numpy as np

from gleason.features.encoders import Encoder
from gleason.features.tiles import TileFeatures
from gleason.geometry import Array, Box
from gleason.inference.blocks import plan_blocks
from gleason.inference.reading import examinable, for_each_batch, without_damage
from gleason.results import SlideInfo
from gleason.slides import Slide
from gleason.threads import OnProgress
from gleason.tissue import Survey


def embed_slide(
    slide: Slide,
    encoder: Encoder,
    threads: int = 1,
    on_progress: OnProgress | None = None,
    survey: Survey | None = None,
) -> TileFeatures:
    """The features of all the tissue that `examine` would look at. It raises the same errors."""
    card = encoder.card
    survey = examinable(slide, card.tiling, threads, survey)
    features, positions = _embed_tissue(slide, survey, encoder, threads, on_progress)
    survey = without_damage(slide, survey)
    return TileFeatures(features, positions, card.tile_um, SlideInfo.of(slide), survey, card.name, card)


def _embed_tissue(
    slide: Slide, survey: Survey, encoder: Encoder, threads: int, on_progress: OnProgress | None
) -> tuple[Array, Array]:
    """The features and level-0 positions of every tile that holds any tissue of `survey`, row by row."""
    card = encoder.card
    if not survey.tissue.any():
        return np.zeros((0, card.width), np.float32), np.zeros((0, 2), np.int64)
    tiles = plan_blocks(survey.tissue_raster, card.tile_um, largest=1, margin=0)
    row_of = {tile: row for row, tile in enumerate(tiles)}
    features, encode = np.empty((len(tiles), card.width), np.float32), encoder.loaded()

    def run(blocks: list[Box], pixels: Array) -> None:
        for block, vectors in zip(blocks, encode(pixels), strict=True):
            for tile, vector in zip(block.split(1), vectors.reshape(block.area, -1), strict=True):
                if tile in row_of:
                    features[row_of[tile]] = vector

    for_each_batch(run, slide, survey.tissue_raster, card.tiling, encoder.batch, threads, on_progress)
    corners_um = np.array([(tile.x, tile.y) for tile in tiles]) * card.tile_um
    return features, np.rint(corners_um / slide.scale).astype(np.int64)
