"""Reading a slide's tissue for a network, a bounded block at a time."""

from collections.abc import Callable

import numpy as np

from gleason.errors import NotGradableError, SlideError
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.inference.blocks import plan_blocks
from gleason.inference.tiling import Tiling
from gleason.slides import Slide
from gleason.threads import OnProgress, map_in_threads
from gleason.tissue import Survey, inspect_tissue, survey_slide

_MAX_COARSENESS = 3


def examinable(slide: Slide, tiling: Tiling, threads: int, survey: Survey | None) -> Survey:
    """`survey`, or else one of the whole slide. Raises NotGradableError if it is not H&E at a usable scale."""
    coarsest = _MAX_COARSENESS * tiling.mpp
    if max(slide.scale) > coarsest and (survey is None or survey.tissue.any()):
        raise NotGradableError(
            f"at {max(slide.scale):.3g} µm/px the image is too coarse: the model needs "
            f"{tiling.mpp:.2g} µm/px, and cannot work beyond {coarsest:.2g}"
        )
    return survey or inspect_tissue(slide, survey_slide(slide, threads), threads)


def for_each_batch(
    run: Callable[[list[Box], Array], None],
    slide: Slide,
    tissue: Raster,
    tiling: Tiling,
    batch: int,
    threads: int,
    on_progress: OnProgress | None,
) -> None:
    """Call `run` with blocks, in squares, that cover the tissue, and with their pixels, margins included."""
    square = tiling.square
    blocks = plan_blocks(tissue, square * tiling.mpp, tiling.core // square, tiling.margin / square)

    # Each thread reads its own blocks and then runs them, so one's reading overlaps another's inference.
    def read_and_run(some: list[Box]) -> None:
        boxes = (block.scaled(square).grown(tiling.margin) for block in some)
        run(some, np.stack([slide.read_mirrored(box, tiling.mpp) for box in boxes]))

    batches = [blocks[start : start + batch] for start in range(0, len(blocks), batch)]
    map_in_threads(read_and_run, batches, threads, on_progress and (lambda done, total: on_progress(done / total)))


def without_damage(slide: Slide, survey: Survey) -> Survey:
    """Damage at full resolution shows only once the network has read the tissue."""
    if damage := slide.damage(MAP_MPP):
        survey = survey.without(survey.cells_in(damage) & survey.all_tissue, "unreadable")
    if not survey.tissue.any() and list(survey.unexamined_mm2) == ["unreadable"]:
        raise SlideError("the file is damaged: no tissue could be read from it")
    return survey
