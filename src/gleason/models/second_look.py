"""A second look at the foci that decide an answer, since a network's answer changes with how the tissue lies."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, Raster, morph, regions, regions_with
from gleason.inference.tiling import Tiling
from gleason.results.examination import SecondLook
from gleason.scoring.foci import map_foci
from gleason.slides import Slide
from gleason.threads import map_in_threads
from gleason.thresholds import Thresholds

Predict = Callable[[Array], Array]
"""From one block of pixels, with its margins, to the probabilities of its cells."""

# No bundle's thresholds enter here, so that one examination serves under any.
_FOCUS_MM2 = Thresholds().focus_mm2
_FAINT, _STRONG = 0.42, 0.74  # a focus outside these strengths keeps its answer in any pose
# With the first look, these are evenly spread over a right angle, which is where a network's answers differ most.
_POSES = ((112.5, True), (225, False), (337.5, True))  # degrees, and whether it is mirrored
_RIM_CELLS = 3
_PART_CELLS = 64


def look_again(
    slide: Slide, tissue: Raster, probabilities: Array, predict: Predict, tiling: Tiling, threads: int
) -> list[SecondLook]:
    """Replace the `probabilities` of each undecided focus in `tissue` by their mean over four poses."""
    strengths, whole = map_foci(probabilities, tissue.values, _FOCUS_MM2).strengths, tissue.box
    undecided = (strengths >= _FAINT) & ~regions_with(strengths >= _FAINT, strengths >= _STRONG, 1)
    # The fringe of a strong focus borrows from its strength, in hundreds of specks. None is a focus by itself.
    foci = map_foci(probabilities, undecided, _FOCUS_MM2).strengths >= _FAINT
    looks = []
    for place, cells in regions(regions_with(morph(undecided, cv2.MORPH_DILATE, _RIM_CELLS) & tissue.values, foci, 1)):
        first = probabilities[place.within()]
        poses = np.stack([first] * (1 + len(_POSES)))
        parts = [Box.around(cells[part.within(place)]).moved(part.x, part.y) for part in place.split(_PART_CELLS)]
        views = [(part, number) for part in parts if part.area for number in range(len(_POSES))]

        def run(view: tuple[Box, int]) -> Array:
            degrees, is_mirrored = _POSES[view[1]]
            return _in_pose(slide, view[0].moved(whole.x, whole.y), degrees, is_mirrored, predict, tiling)

        for (part, number), answer in zip(views, map_in_threads(run, views, threads), strict=True):
            poses[1 + number][part.within(place)] = answer * 255 + 0.5
        found = [map_foci(each, cells, _FOCUS_MM2).strongest for each in poses]
        looks.append(SecondLook(place, round(min(found), 3), round(max(found), 3)))
        first[cells] = poses.mean(axis=0)[cells] + 0.5
    return looks


def _in_pose(slide: Slide, cells: Box, degrees: float, is_mirrored: bool, predict: Predict, tiling: Tiling) -> Array:
    """The probabilities of a box of `cells`, from pixels that were turned about its centre."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = np.array([[cosine, -sine], [sine, cosine]]) * (-1 if is_mirrored else 1, 1)  # from the pose to the slide
    pixels_per_cell = MAP_MPP / tiling.mpp
    size = np.array([cells.width, cells.height])
    centre = ((cells.x, cells.y) + size / 2) * pixels_per_cell
    core = np.ceil(np.abs(turn.T) @ size * pixels_per_cell / tiling.square).astype(int) * tiling.square
    block = core + 2 * tiling.margin

    reach = np.abs(turn) @ block / 2 + 2
    source = Box.between(*np.floor(centre - reach).astype(int).tolist(), *np.ceil(centre + reach).astype(int).tolist())
    pixels = _sampled(slide.read_mirrored(source, tiling.mpp), turn, centre - (source.x, source.y), block)
    return _sampled(predict(pixels), turn.T * pixels_per_cell / tiling.stride, core / 2 / tiling.stride, size)


def _sampled(values: Array, steps: Array, centre: Array, size: Array) -> Array:
    """An image of `size` round the point `centre` of `values`, whose axes take the columns of `steps` in those."""
    to_source = np.column_stack([steps, centre - 0.5 - steps @ (size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, to_source, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
