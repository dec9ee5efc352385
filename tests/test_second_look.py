"""The foci that decide an answer are run again in other poses."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, paint

import gleason
from gleason.inference.tiling import Tiling
from gleason.models.pixel_model import Prediction
from gleason.thresholds import Thresholds

MARGIN = 16


def graded(mask, probability_in):
    """By a network whose probability for painted cancer is a function of where that lies in its input."""

    def predict(pixels):
        painted = ORACLE.predict(pixels[:, MARGIN:-MARGIN, MARGIN:-MARGIN])
        cancer = painted.probabilities[..., 2] * probability_in(painted.probabilities[0, ..., 2] > 0)
        return Prediction(np.stack([1 - cancer, 0 * cancer, cancer, 0 * cancer], axis=3), painted.novelty)

    tiling = Tiling(mpp=PAINTED_MPP, tile=1024 + 2 * MARGIN, margin=MARGIN, stride=4, square=16)
    model = replace(ORACLE, predict=predict, tiling=tiling).changed(thresholds=Thresholds())
    return gleason.grade(paint(mask), PAINTED_MPP, model=model)


@pytest.fixture
def mask():
    """Benign tissue round a focus with no symmetry."""
    mask = np.ones((120, 150), np.uint8)
    mask[30:55, 60:115] = mask[30:85, 60:80] = 4
    return mask


def test_each_pose_is_laid_back_where_it_came_from(mask):
    result = graded(mask, lambda cancer: 0.8)
    assert len(result.maps.examination.second_looks) == 1
    assert np.count_nonzero(result.maps.classes != mask) < 0.03 * np.count_nonzero(mask == 4)


@pytest.mark.parametrize(("upright", "turned", "call"), [(0.8, 0.2, "suspicious"), (0.55, 0.95, "cancer")])
def test_the_poses_are_averaged_and_ask_for_review_if_they_disagree(mask, upright, turned, call):
    def by_pose(cancer):
        return upright if cv2.boundingRect(cancer.view(np.uint8))[2:] == (55, 55) else turned

    result = graded(mask, by_pose)
    assert 1 - result.maps.probabilities[42, 70, 0] / 255 == pytest.approx((upright + 3 * turned) / 4, abs=0.01)
    assert (result.call, result.needs_review) == (call, True)


@pytest.mark.parametrize("probability", [0.3, 1])
def test_a_focus_that_no_pose_could_change_is_run_once(mask, probability):
    assert not graded(mask, lambda cancer: probability).maps.examination.second_looks


def test_specks_round_a_strong_focus_take_no_second_look(mask):
    def with_a_faint_rim(cancer):
        return 0.45 + 0.55 * cv2.erode(cancer.view(np.uint8), np.ones((7, 7)))

    mask[27, 62:112:10] = 4
    result = graded(mask, with_a_faint_rim)
    assert (result.call, result.maps.examination.second_looks) == ("cancer", [])
