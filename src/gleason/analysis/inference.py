"""Running a network over a slide's tissue, a bounded block at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gleason.analysis.blocks import plan_blocks
from gleason.analysis.survey import Survey
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.models import Model
from gleason.slides import Slide

OnProgress = Callable[[float], None]
"""Told the share of the work that is done."""

_BATCH_PIXELS = 400_000


def predict_tissue(
    slide: Slide, survey: Survey, model: Model, threads: int, on_progress: OnProgress | None = None
) -> Array:
    """Class probabilities, from 0 to 255, for the cells of `survey`. Only those on tissue mean anything."""
    tiling = model.tiling
    grain_um, cells_per_grain = tiling.grain * tiling.mpp, tiling.grain // tiling.stride
    tissue = Raster(survey.tissue, survey.box, MAP_MPP)
    blocks = plan_blocks(tissue, grain_um, tiling.core // tiling.grain, tiling.margin / tiling.grain)
    lattice = survey.box.scaled(MAP_MPP / grain_um).scaled(cells_per_grain)
    probabilities = np.zeros((lattice.height, lattice.width, len(model.classes)), np.uint8)

    def run(batch: list[Box]) -> None:
        boxes = (block.scaled(tiling.grain).grown(tiling.margin) for block in batch)
        answers = model.predict(np.stack([slide.read_mirrored(box, tiling.mpp) for box in boxes]))
        for block, answer in zip(batch, answers, strict=True):
            probabilities[block.scaled(cells_per_grain).within(lattice)] = answer * 255 + 0.5

    size = max(1, _BATCH_PIXELS // tiling.tile**2) if tiling.is_fixed else 1
    batches = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    # Each thread reads its own block and then runs it, so one's reading overlaps another's inference.
    with ThreadPoolExecutor(threads) as pool:
        for done, _ in enumerate(pool.map(run, batches), 1):
            if on_progress:
                on_progress(done / len(batches))
    return _on_map_lattice(Raster(probabilities, lattice, tiling.stride * tiling.mpp), survey)


def _on_map_lattice(answers: Raster, survey: Survey) -> Array:
    values = answers.resampled(survey.box, MAP_MPP).values
    if answers.mpp != MAP_MPP:
        # Interpolating towards cells of glass, which the network never saw, loses probability.
        odds = values[survey.tissue].astype(np.float32)
        values[survey.tissue] = odds * 255 / odds.sum(axis=1, keepdims=True).clip(min=1) + 0.5
    return values
