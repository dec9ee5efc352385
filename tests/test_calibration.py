"""Fitting thresholds, on drawn evidence."""

from dataclasses import replace

import numpy as np
from helpers import ORACLE

from gleason.grading.calibration import FOCUS_AREAS, Evidence, calibrated
from gleason.scoring import parse_score
from gleason.scoring.patterns import Histogram
from gleason.thresholds import Thresholds

UNCLEAR = np.float32([[0.88, 0.11, 0.01], [0.11, 0.88, 0.11], [0.01, 0.01, 0.88]])


def evidence(score, peak, tissue_mm2=12, pattern_mm2=(1, 0, 0)):
    tumour = Histogram(UNCLEAR, np.array(pattern_mm2, float))
    return Evidence(parse_score(score), tissue_mm2, 0, np.full(len(FOCUS_AREAS), peak), [tumour])


def test_a_focus_needs_more_where_a_whole_core_would_have_many_chances_of_a_false_one():
    def threshold(benign_mm2):
        benign = [evidence("benign", peak, benign_mm2) for peak in np.linspace(0.05, 0.7, 30)]
        cancers = [evidence("3+3", peak) for peak in np.linspace(0.6, 0.99, 30)]
        return calibrated(ORACLE.info, benign + cancers)[0].thresholds.cancer_probability

    assert 0.5 < threshold(benign_mm2=12) < threshold(benign_mm2=1) - 0.05


def test_a_second_pattern_needs_just_the_share_that_pure_tumours_do_not_reach():
    def share(false_mm2):
        benign = [evidence("benign", 0.1)] * 5
        low = [evidence("3+3", 0.9, pattern_mm2=(5 - false_mm2, false_mm2, 0))] * 5
        high = [evidence("4+4", 0.9, pattern_mm2=(0, 3, 0))] * 5
        return calibrated(ORACLE.info, benign + low + high)[0].thresholds.pattern_share

    assert (share(false_mm2=0), share(false_mm2=0.9)) == (0.05, 0.2)


def test_a_handful_of_slides_moves_the_threshold_only_as_far_as_it_must():
    model = ORACLE.changed(thresholds=Thresholds(0.45, 0.08, 0.01, 0.15)).info
    assert calibrated(model, [evidence("benign", 0.1), evidence("3+3", 0.9)])[0].thresholds == model.thresholds
    moved = calibrated(model, [evidence("benign", 0.61), evidence("3+3", 0.9)])[0].thresholds
    assert moved == replace(model.thresholds, cancer_probability=0.625)
