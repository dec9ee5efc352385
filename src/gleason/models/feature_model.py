"""A model of features: a frozen encoder, and a small head that judges a slide by all its tiles."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from gleason.features.embedding import embed_slide
from gleason.features.encoders import Encoder
from gleason.features.tiles import UNKNOWN_SCALE, TileFeatures, blend_tiles, check_features, find_neighbours
from gleason.geometry import Array
from gleason.inference.graphs import OnnxGraph
from gleason.models.model import Model
from gleason.models.pictures import with_pictures
from gleason.pictures import to_jpeg
from gleason.results import Examination
from gleason.results.provenance import NOMINAL_SCALE
from gleason.slides import Slide
from gleason.threads import OnProgress
from gleason.tissue import Survey


class HeadAnswer(NamedTuple):
    """What a head makes of all the tiles of a slide."""

    probabilities: Array
    """(tiles, classes)"""
    novelty: Array
    """(tiles,)"""
    groups: Array
    """The probabilities of benign and of Grade Groups 1 to 5, before calibration."""


@dataclass(frozen=True, kw_only=True)
class FeatureModel(Model):
    encoder: Encoder
    head: OnnxGraph
    """It is small, so it always runs on the CPU."""

    @property
    def network(self) -> Encoder:
        return self.encoder

    def judge(self, features: Array, neighbours: Array) -> HeadAnswer:
        """Takes the (tiles, width) features, and the (tiles, 8) indices of each tile's neighbours."""
        return HeadAnswer(*self.head.session.run(HeadAnswer._fields, {"features": features, "neighbours": neighbours}))

    def examine(
        self, slide: Slide, threads: int = 1, on_progress: OnProgress | None = None, survey: Survey | None = None
    ) -> Examination:
        tiles = embed_slide(slide, self.encoder, threads, on_progress, survey)
        return with_pictures(self._examination(str(slide.path), tiles), slide, tiles.survey.overview, threads)

    def examine_features(self, image: str, tiles: TileFeatures) -> Examination:
        examination = self._examination(image, tiles)
        return replace(examination, overview=to_jpeg(tiles.survey.overview), notes=_notes_on(tiles))

    def _examination(self, image: str, tiles: TileFeatures) -> Examination:
        check_features(tiles, self.encoder.card)
        if not len(tiles.features):
            nothing = np.zeros((*tiles.survey.tissue.shape, self.info.outputs), np.uint8)
            return tiles.survey.examination(image, tiles.slide, self.info, nothing)
        answer = self.judge(tiles.features, find_neighbours(tiles))
        return tiles.survey.examination(
            image,
            tiles.slide,
            self.info,
            cv2.convertScaleAbs(blend_tiles(tiles, answer.probabilities), alpha=255),
            novelty=float(np.median(answer.novelty)),
            slide_groups=answer.groups.tolist(),
        )


def _notes_on(tiles: TileFeatures) -> list[str]:
    if tiles.encoder:
        return []
    note = f"Graded from {tiles.slide.format}. Tissue that has no tile was not examined."
    if tiles.slide.mpp_source == NOMINAL_SCALE:
        return [f"{note} Lengths and areas need the true scale: give --mpp, or keep TRIDENT's wsi_states folder."]
    note += " Every tile counts as tissue, so areas and lengths are rough."
    if tiles.slide.mpp_source == UNKNOWN_SCALE:
        note += " Outlines are in µm; give --mpp to have them in the slide's pixels."
    return [note]
