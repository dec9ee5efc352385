"""Running a network over a slide's tissue, a bounded block at a time."""

from collections.abc import Callable

import numpy as np

from gleason.analysis.blocks import plan_blocks
from gleason.analysis.survey import Survey
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.models import Model
from gleason.slides import Slide
from gleason.threads import map_in_threads

OnProgress = Callable[[float], None]
"""Told the share of the work that is done."""

_BATCH_PIXELS = 400_000


def predict_tissue(
    slide: Slide, survey: Survey, model: Model, threads: int, on_progress: OnProgress | None = None
) -> tuple[Array, float]:
    """Class probabilities, from 0 to 255, for the tissue cells of `survey`, and the tissue's median novelty."""
    tiling = model.tiling
    grain_um, cells_per_grain = tiling.grain * tiling.mpp, tiling.grain // tiling.stride
    tissue = Raster(survey.tissue, survey.box, MAP_MPP)
    blocks = plan_blocks(tissue, grain_um, tiling.core // tiling.grain, tiling.margin / tiling.grain)
    grains = survey.box.scaled(MAP_MPP / grain_um)
    novelty, lattice = np.zeros((grains.height, grains.width), np.float32), grains.scaled(cells_per_grain)
    probabilities = np.zeros((lattice.height, lattice.width, len(model.classes)), np.uint8)

    def run(batch: list[Box]) -> None:
        boxes = (block.scaled(tiling.grain).grown(tiling.margin) for block in batch)
        answers = model.predict(np.stack([slide.read_mirrored(box, tiling.mpp) for box in boxes]))
        for block, odds, unlikeness in zip(batch, *answers, strict=True):
            probabilities[block.scaled(cells_per_grain).within(lattice)] = odds * 255 + 0.5
            novelty[block.within(grains)] = unlikeness

    size = max(1, _BATCH_PIXELS // tiling.tile**2) if tiling.is_fixed else 1
    batches = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    # Each thread reads its own block and then runs it, so one's reading overlaps another's inference.
    map_in_threads(run, batches, threads, on_progress and (lambda done, total: on_progress(done / total)))
    on_tissue = novelty[tissue.resampled(grains, grain_um, nearest=True).values & (novelty > 0)]
    answers = Raster(probabilities, lattice, tiling.stride * tiling.mpp)
    return _on_map_lattice(answers, survey), float(np.median(on_tissue)) if len(on_tissue) else 0.0


def _on_map_lattice(answers: Raster, survey: Survey) -> Array:
    values = answers.resampled(survey.box, MAP_MPP).values
    if answers.mpp != MAP_MPP:
        # Interpolating towards cells of glass, which the network never saw, loses probability.
        odds = values[survey.tissue].astype(np.float32)
        values[survey.tissue] = odds * 255 / odds.sum(axis=1, keepdims=True).clip(min=1) + 0.5
    return values
