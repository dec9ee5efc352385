"""Fitting thresholds, on drawn slides that a network never saw."""

from dataclasses import replace

import numpy as np
import pytest

from gleason.grading.calibration import HeldOutSlide, calibrated
from gleason.results import ModelInfo
from gleason.scoring import parse_score
from gleason.scoring.likelihood import cancer_probability, recalibrated
from gleason.scoring.patterns import TumourCells
from gleason.thresholds import Certainty

MODEL = ModelInfo()


def held_out(score, strength, tissue_mm2=12, pattern_4=0.15):
    """`pattern_4` is that pattern's probability, for the whole tumour or for each hundredth of it."""
    four = np.broadcast_to(pattern_4, 100)
    tumour = TumourCells(np.array([0.99 - four, four, np.full(100, 0.01)]), cell_mm2=0.03)
    return HeldOutSlide(parse_score(score), tissue_mm2, 0, strength, [tumour])


def fitted(*slides):
    return calibrated(MODEL, slides)[0]


BENIGN = [held_out("benign", strength) for strength in np.linspace(0.05, 0.5, 30)]


def test_a_focus_needs_more_where_a_whole_core_would_have_many_chances_of_a_false_one():
    def threshold(benign_mm2, specimen="biopsy"):
        benign = [held_out("benign", strength, benign_mm2) for strength in np.linspace(0.05, 0.7, 30)]
        cancers = [held_out("3+3", strength) for strength in np.linspace(0.6, 0.99, 30)]
        return fitted(*(replace(each, specimen=specimen) for each in (*benign, *cancers))).thresholds.cancer_probability

    assert 0.5 < threshold(benign_mm2=12) < threshold(benign_mm2=1) - 0.05
    assert threshold(benign_mm2=1, specimen="tma-core") == threshold(benign_mm2=12)


def test_the_line_for_benign_falls_until_faint_cancers_are_not_passed():
    clear = [held_out("3+3", strength) for strength in np.linspace(0.7, 0.95, 36)]
    assert fitted(*BENIGN, *clear).thresholds.suspicious_from == 0.2
    model = fitted(*BENIGN, *clear, *[held_out("3+3", 0.3)] * 4)
    assert 0.05 < model.thresholds.suspicious_from <= cancer_probability(0.3, model.thresholds, model.certainty) < 0.2


@pytest.mark.slow
@pytest.mark.ci
def test_a_second_pattern_needs_just_the_share_that_pure_tumours_do_not_reach():
    def share(false_percent):
        low = held_out("3+3", 0.9, pattern_4=np.where(np.arange(100) < false_percent, 0.85, 0.15))
        return fitted(*BENIGN, *[low, held_out("4+4", 0.9, pattern_4=0.85)] * 10).thresholds.pattern_share

    assert (share(false_percent=0), share(false_percent=12)) == (0.05, 0.15)


@pytest.mark.slow
@pytest.mark.ci
def test_a_network_that_understates_pattern_4_is_put_right_by_enough_slides():
    slides = [held_out("3+3", 0.9, pattern_4=0.05), held_out("4+4", 0.9, pattern_4=0.42)]
    assert fitted(*BENIGN, *slides * 10).thresholds.higher_probability <= 0.4


def test_a_handful_of_slides_moves_the_threshold_only_as_far_as_it_must():
    assert fitted(held_out("benign", 0.1), held_out("3+3", 0.9)).thresholds == MODEL.thresholds
    assert fitted(held_out("benign", 0.71), held_out("3+3", 0.9)).thresholds.cancer_probability == pytest.approx(0.725)


@pytest.mark.slow
@pytest.mark.ci
def test_an_overconfident_model_of_whole_slides_is_calibrated():
    random, slides = np.random.default_rng(0), []
    for groups in random.dirichlet(np.ones(6), 2000):
        score = random.choice(["benign", "3+3", "3+4", "4+3", "4+4", "4+5"], p=groups)
        claimed = recalibrated(groups.tolist(), Certainty(step_slopes=(2,) * 5))
        slides.append(replace(held_out(score, 0.5), slide_groups=claimed))
    assert fitted(*slides).certainty.step_slopes == pytest.approx((0.5,) * 5, abs=0.12)
