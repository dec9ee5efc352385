"""A model of pixels: one network that gives each place of the tissue its class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.inference.graphs import OnnxGraph, with_fourth_channel
from gleason.inference.reading import examinable, for_each_batch, without_damage
from gleason.inference.sessions import batch_size
from gleason.models.model import Model
from gleason.models.pictures import with_pictures
from gleason.models.second_look import look_again
from gleason.results import Examination, SlideInfo
from gleason.slides import Slide
from gleason.threads import OnProgress, map_in_threads
from gleason.tissue import Survey

_PAINTED_SIDE = 256  # cells of the map at once
_FLOOR = 0.002  # added to each probability, so that an added layer can overrule a network however sure that is
_LEAST_TOTAL = 253  # of a cell's probabilities, which would be 255 but for rounding


class Prediction(NamedTuple):
    """For a batch of blocks."""

    probabilities: Array
    """(batch, rows, columns, classes), a cell per stride. What they lack of 1 is the probability of an artefact."""
    novelty: Array
    """(batch, rows, columns), a cell per square: how far its features lie from any seen in training."""


class PixelGraph(OnnxGraph):
    def __call__(self, pixels: Array) -> Prediction:
        return Prediction(*self.outputs(pixels, Prediction._fields))

    def outputs(self, pixels: Array, names: Sequence[str]) -> list[Array]:
        takes_one_tile = self.device == "cpu" and self.session.get_inputs()[0].shape[0] == 1
        batches = np.split(with_fourth_channel(pixels), len(pixels) if takes_one_tile else 1)
        answers = [self.session.run(names, {"pixels": batch}) for batch in batches]
        return list(map(np.concatenate, zip(*answers, strict=True)))


@dataclass(frozen=True, eq=False)
class AddedLayer:
    """What `gleason improve` adds to a frozen network: the features round a cell shift its log-odds."""

    graph: PixelGraph
    weights: Array
    """(features + 1, classes). The last row is the bias."""
    squares: int
    """The side of the tiles whose mean features it learnt from."""

    def __call__(self, pixels: Array) -> Prediction:
        probabilities, novelty, features = self.graph.outputs(pixels, (*Prediction._fields, "features"))
        by_tile = [cv2.blur(each, (self.squares, self.squares)) for each in shifts_of(features, self.weights)]
        shifts = np.stack([cv2.resize(each, probabilities.shape[2:0:-1]) for each in by_tile])
        return Prediction(shifted(probabilities, shifts), novelty)


def shifts_of(features: Array, weights: Array) -> Array:
    return features @ weights[:-1] + weights[-1]


def shifted(probabilities: Array, shifts: Array) -> Array:
    odds = (probabilities + _FLOOR) * np.exp(shifts - shifts.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class PixelModel(Model):
    predict: Callable[[Array], Prediction]
    """Takes (batch, height, width, 3) RGB bytes, margins included. During training, it is the torch network."""

    @property
    def can_be_sent(self) -> bool:
        return isinstance(self.predict, PixelGraph | AddedLayer)

    def examine(
        self, slide: Slide, threads: int = 1, on_progress: OnProgress | None = None, survey: Survey | None = None
    ) -> Examination:
        survey = examinable(slide, self.tiling, threads, survey)
        probabilities, novelty, artefacts = self._map(slide, survey.tissue_raster, threads, on_progress)
        if artefacts.any():
            survey = survey.without(artefacts & survey.tissue, "artefact")
        survey, looks = without_damage(slide, survey), []
        is_tied_to_tiles = self.tiling.is_fixed or not self.tiling.margin
        if survey.tissue.any() and not is_tied_to_tiles:
            looks = look_again(slide, survey.tissue_raster, probabilities, self._predict_one, self.tiling, threads)
        examination = survey.examination(
            str(slide.path), SlideInfo.of(slide), self.info, probabilities, novelty=novelty, second_looks=looks
        )
        return with_pictures(examination, slide, survey.overview, threads)

    def _predict_one(self, block: Array) -> Array:
        return self.predict(block[None]).probabilities[0]

    def _map(
        self, slide: Slide, tissue: Raster, threads: int, on_progress: OnProgress | None
    ) -> tuple[Array, float, Array]:
        """The probabilities, from 0 to 255, for the cells of `tissue`, its median novelty, and its artefacts."""
        tiling = self.tiling
        if not tissue.values.any():
            return np.zeros((*tissue.values.shape, self.info.outputs), np.uint8), 0.0, tissue.values
        square_um, cells_per_square = tiling.square * tiling.mpp, tiling.square // tiling.stride
        squares = tissue.box.scaled(MAP_MPP / square_um)
        novelty, lattice = np.zeros((squares.height, squares.width), np.float32), squares.scaled(cells_per_square)
        probabilities = np.zeros((lattice.height, lattice.width, self.info.outputs), np.uint8)
        ignored = np.zeros(probabilities.shape[:2], bool)

        def run(blocks: list[Box], pixels: Array) -> None:
            for block, block_probabilities, block_novelty in zip(blocks, *self.predict(pixels), strict=True):
                probabilities[block.scaled(cells_per_square).within(lattice)] = block_probabilities * 255 + 0.5
                ignored[block.scaled(cells_per_square).within(lattice)] = block_probabilities.sum(axis=2) < 0.5
                novelty[block.within(squares)] = block_novelty

        for_each_batch(run, slide, tissue, tiling, batch_size(tiling), threads, on_progress)
        on_tissue = novelty[tissue.resampled(squares, square_um, nearest=True).values & (novelty > 0)]
        answers = Raster(probabilities, lattice, tiling.stride * tiling.mpp)
        artefacts = Raster(ignored, lattice, answers.mpp).resampled(tissue.box, MAP_MPP, nearest=True).values
        usual_novelty = float(np.median(on_tissue)) if len(on_tissue) else 0.0
        return _on_map_lattice(answers, tissue, threads), usual_novelty, artefacts


def _on_map_lattice(answers: Raster, tissue: Raster, threads: int) -> Array:
    """`answers` for the cells of `tissue`. Far from any tissue they are left at zero."""
    probabilities = np.zeros((*tissue.values.shape, answers.values.shape[2]), np.uint8)

    def paint(box: Box) -> None:
        window = box.within(tissue.box)
        values = probabilities[window]
        values[:] = answers.resampled(box, MAP_MPP).values
        # Interpolating towards cells of glass, which the network never saw, loses probability.
        totals = np.add.reduce(cv2.split(values), dtype=np.uint16)
        short = np.nonzero(tissue.values[window] & (totals < _LEAST_TOTAL))
        values[short] = values[short] / totals[short].clip(min=1)[:, None] * 255 + 0.5

    parts = [box for box in tissue.box.split(_PAINTED_SIDE) if tissue.values[box.within(tissue.box)].any()]
    map_in_threads(paint, parts, threads)
    return probabilities
