"""Blocks cost little more than the tissue, and their answers reach every cell of it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ORACLE, paint

import gleason
from gleason.geometry import Box, Raster
from gleason.inference.blocks import plan_blocks
from gleason.inference.tiling import Tiling
from gleason.models.pixel_model import Prediction


def slanted_core(height, width, slope, thickness):
    rows, columns = np.ogrid[:height, :width]
    return abs(rows - height / 2 - slope * (columns - width / 2)) < thickness / 2


@pytest.mark.parametrize(("slope", "most"), [(0, 1.4), (0.36, 1.8)])
def test_a_core_costs_little_more_than_its_tissue(slope, most):
    core = slanted_core(1000, 2000, slope, 110)
    for mask in (core, core.T):
        blocks = plan_blocks(Raster(mask, Box(0, 0, *mask.shape[::-1]), 8), 42.56, largest=24, margin=1.5)
        assert sum((block.width + 3) * (block.height + 3) for block in blocks) * 42.56**2 < most * core.sum() * 8**2


def test_no_probability_is_lost_at_the_rim_of_a_block_on_another_lattice():
    def predict(pixels):
        rows, columns = pixels.shape[1] - 96, pixels.shape[2] - 96
        return Prediction(np.tile([0.8, 0.2, 0, 0], (1, rows // 8, columns // 8, 1)), np.ones((1, 1, 1)))

    model = replace(ORACLE, predict=predict, tiling=Tiling(mpp=1.33, tile=352, margin=48, stride=8, square=32))
    mask = np.pad(slanted_core(300, 560, 0.4, 50), 20).astype(np.uint8)
    examination = gleason.grade(paint(mask), 2, model=model).maps.examination
    assert examination.examined.sum() > 0.95 * mask.sum()
    assert np.abs(examination.probabilities[examination.examined] - np.array([204, 51, 0, 0])).max() <= 3
