"""What a reviewer's outlines and typed score make of a result."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import PAINTED_MPP, grade_painted
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gleason.grading import interpret
from gleason.grading.corrections import corrected, reviewed_mask
from gleason.grading.drawing import outline_around
from gleason.labels import BENIGN, CANCER, UNLABELLED
from gleason.results import Corrections, Result, ReviewReason
from gleason.results.corrections import MAX_POINTS, Outline, Region
from gleason.scoring import score_areas

PIXELS_PER_CELL = 8 / PAINTED_MPP


def region(left, top, right, bottom):
    """Of cells."""
    return Region.of(shapely.box(*(PIXELS_PER_CELL * side for side in (left, top, right, bottom))))


def outline(label, *cells):
    return Outline(label=label, rings=region(*cells).rings)


@pytest.fixture(scope="module")
def biopsy(tmp_path_factory):
    """Two cores of 2.4 mm. The upper has 0.8 mm of pattern 3, then 0.4 mm of pattern 4; the lower is benign."""
    mask = np.zeros((200, 340), np.uint8)
    mask[20:60, 20:320] = np.repeat([1, 3, 4, 1], [50, 100, 50, 100])
    mask[140:180, 20:320] = 1
    return grade_painted(tmp_path_factory.mktemp("biopsy"), mask)[0]


def reinterpreted(result, *, hidden_from=None, all_benign=False):
    """The result if the tissue right of a column were under ink, or if the network had seen no cancer."""
    examination = result.maps.examination
    if hidden_from is not None:
        hidden = examination.examined & (np.arange(examination.box.width) + examination.box.x >= hidden_from)
        examination = replace(examination, examined=examination.examined & ~hidden, unexamined=hidden.astype(np.uint8))
    if all_benign:
        probabilities = np.zeros_like(examination.probabilities)
        probabilities[..., 0] = 255
        examination = replace(examination, probabilities=probabilities)
    return interpret(examination, result.settings)


def lengths(result):
    return [core.length_mm for core in result.needle_cores]


def test_missed_cancer_is_measured_and_glass_is_never_painted(biopsy):
    revised = corrected(biopsy, Corrections(outlines=[outline("5", 100, 100, 175, 400)]))
    assert (biopsy.score, revised.score, revised.positive_cores) == ("3+4", "3+5", 2)
    assert revised.cores[1].tumour_length_mm == pytest.approx(0.6, abs=0.03)
    assert revised.tissue_mm2 == biopsy.tissue_mm2


def test_a_stroke_splits_a_focus_and_a_later_outline_wins(biopsy):
    cut = outline("benign", 110, 0, 120, 100)
    assert [focus.name for focus in corrected(biopsy, Corrections(outlines=[cut])).foci].count("3") == 2
    restored = corrected(biopsy, Corrections(outlines=[outline("excluded", 110, 0, 120, 100), cut]))
    assert restored.tissue_mm2 == biopsy.tissue_mm2


_POINTS = st.tuples(st.floats(-200, 1600), st.floats(-200, 1000))
_LABELS = st.sampled_from(["benign", "3", "4", "5", "cancer"])
_OUTLINES = st.builds(Outline, label=_LABELS, rings=st.lists(st.lists(_POINTS, min_size=3, max_size=5), min_size=1))


@given(st.lists(_OUTLINES, max_size=3), st.sampled_from([None, "benign", "3+3", "3+4", "4+4", "5+3"]))
def test_figures_never_contradict_each_other(biopsy, outlines, score):
    revised = corrected(biopsy, Corrections(outlines=outlines, score=score))
    assert lengths(revised) == lengths(biopsy)
    assert revised.score == score or score is None
    assert bool(revised.tumour_mm2) == bool(revised.foci) == (revised.maps.classes > BENIGN).any()
    if revised.percent:
        assert str(score_areas({int(name): share for name, share in revised.percent.items()})) == revised.score
    if score == "benign":
        assert not revised.tumour_mm2 and {core.score for core in revised.cores} == {"benign"}


def test_a_typed_score_keeps_the_extent(biopsy):
    pure, mixed = (corrected(biopsy, Corrections(score=score)) for score in ("4+4", "4+5"))
    assert pure.percent["4"] == 100 and mixed.percent == {}
    assert pure.tumour_length_mm == mixed.tumour_length_mm == biopsy.tumour_length_mm
    assert [core.score for core in mixed.cores] == ["4+5", "benign"]


def test_a_models_score_that_is_not_its_maps_vouches_for_no_pattern(biopsy):
    likelier = biopsy.model_copy(update={"score": "4+3", "grade_group": 3})
    assert corrected(likelier, Corrections(outlines=[outline("benign", 30, 150, 40, 160)])).score == "4+3"
    assert corrected(likelier, Corrections(score="4+3")).percent == {}
    assert set(np.unique(reviewed_mask(likelier, Corrections()))) == {CANCER, UNLABELLED}


def test_cancer_that_is_scored_but_not_drawn_has_no_extent_and_no_benign_mask(biopsy):
    missed, typed = reinterpreted(biopsy, all_benign=True), Corrections(score="4+4", rest_is_benign=True)
    revised = corrected(missed, typed)
    assert (revised.call, revised.tumour_mm2, revised.involved_percent) == ("cancer", None, None)
    assert [core.call for core in revised.cores] == [None, None]
    assert (reviewed_mask(missed, typed) == UNLABELLED).all()


@pytest.mark.parametrize(
    "found",
    [{"atypical_glands": "present"}, {"intraductal": "present"}, {"histological_type": "ductal adenocarcinoma"}],
)
def test_a_slide_with_a_sign_of_cancer_is_not_benign(biopsy, found):
    signed = Corrections(score="benign", **found)
    assert corrected(biopsy, signed).call == "suspicious"
    assert (reviewed_mask(biopsy, signed) == UNLABELLED).all()
    assert corrected(biopsy, Corrections(**found)).call == "cancer"
    assert corrected(biopsy, Corrections(score="benign", high_grade_pin="present")).call == "benign"


@pytest.mark.parametrize(("class_set", "name"), [("three-class", "4_or_5"), ("grade-groups", "cancer")])
def test_outlines_outlive_a_model_with_other_classes(biopsy, class_set, name):
    benign = reinterpreted(biopsy, all_benign=True)
    model = benign.model.model_copy(update={"class_set": class_set})
    maps = replace(benign.maps, examination=replace(benign.maps.examination, model=model))
    result, drawn = benign.model_copy(update={"model": model, "maps": maps}), [outline("5", 100, 0, 200, 100)]
    revised = corrected(result, Corrections(outlines=drawn))
    assert (revised.call, revised.score, [focus.name for focus in revised.foci]) == ("cancer", None, [name])
    assert corrected(result, Corrections(outlines=drawn, score="5+5")).grade_group == 5
    assert set(np.unique(reviewed_mask(result, Corrections(outlines=drawn)))) == {5, UNLABELLED}


def test_a_failed_slide_takes_a_typed_score(biopsy):
    failed = Result.blank("a.svs", "failed", "it is damaged", model=biopsy.model, settings=biopsy.settings)
    assert corrected(failed, Corrections()).status == "failed"
    revised = corrected(failed, Corrections(score="3+4", outlines=[outline("3", 0, 0, 9, 9)]))
    assert (revised.status, revised.grade_group, revised.notes) == ("graded", 2, [])


def test_a_mask_calls_benign_only_what_was_endorsed(biopsy):
    def cells(value, **entries):
        return np.count_nonzero(reviewed_mask(biopsy, Corrections(**entries)) == value)

    assert cells(BENIGN) == 0
    assert cells(BENIGN, outlines=[outline("benign", 30, 150, 40, 160)]) == 100
    assert cells(BENIGN, rest_is_benign=True) == np.count_nonzero(biopsy.maps.classes == BENIGN)
    assert cells(BENIGN, score="benign") == np.count_nonzero(biopsy.maps.classes)
    assert cells(CANCER, score="4+3") == cells(3) + cells(4) > 0


def test_unexamined_tissue_counts_as_examined_once_it_is_drawn_on(biopsy):
    inked = reinterpreted(biopsy, hidden_from=60)
    assert inked.status == "not_gradable"
    assert corrected(inked, Corrections(outlines=[outline("benign", 60, 0, 70, 200)])).call is None
    cancer = corrected(inked, Corrections(outlines=[outline("4", 60, 0, 100, 100)]))
    assert (cancer.status, cancer.score, lengths(cancer)) == ("graded", "4+4", lengths(biopsy))
    assert cancer.total_unexamined_mm2 == pytest.approx(inked.total_unexamined_mm2 - cancer.tumour_mm2)
    benign = corrected(inked, Corrections(outlines=[outline("benign", 0, 0, 340, 200)]))
    assert (benign.call, benign.unexamined_mm2) == ("benign", {})


def test_a_suspicious_focus_stays_until_the_reviewer_decides(biopsy):
    place = tuple(PIXELS_PER_CELL * side for side in (100, 150, 120, 170))
    reasons = [ReviewReason(kind="suspicious", text="Look.", places=[place])]
    result = reinterpreted(biopsy, all_benign=True).model_copy(update={"suspicious": True, "review_reasons": reasons})
    elsewhere = corrected(result, Corrections(outlines=[outline("benign", 0, 0, 340, 100)]))
    assert [core.call for core in elsewhere.cores] == ["benign", "suspicious"]
    for entries in ({"outlines": [outline("benign", 95, 145, 125, 175)]}, {"score": "benign"}):
        assert corrected(result, Corrections(**entries)).call == "benign"


def test_cores_are_joined_and_split_by_outlining_one(biopsy):
    joined = corrected(biopsy, Corrections(core_outlines=[region(0, 0, 340, 200)]))
    assert lengths(joined) == [pytest.approx(4.8, abs=0.1)]
    # This outline also grazes the lower core.
    split = corrected(biopsy, Corrections(core_outlines=[region(0, 0, 220, 142)]))
    assert lengths(split) == pytest.approx([0.8, 2.4, 1.6], abs=0.05)
    assert [core.score for core in split.cores] == ["benign", "benign", "3+4"]


def test_outlines_round_foci_and_cores_outlive_a_regrade(biopsy):
    maps = biopsy.maps
    focus, core = outline_around(maps.foci == 1, "5", maps), outline_around(maps.cores == 2, "excluded", maps)
    drawn = Corrections(outlines=[focus, core])
    assert np.array_equal(corrected(biopsy, drawn).maps.classes == 5, biopsy.maps.foci == 1)
    regraded = corrected(reinterpreted(biopsy, all_benign=True), drawn)
    assert (regraded.score, len(regraded.cores)) == ("5+5", 1)


@pytest.mark.parametrize(
    "outlines",
    [
        [{"label": "6", "rings": [[(0, 0), (1, 0), (1, 1)]]}],
        [{"label": "3", "rings": [[(0, 0), (1, 0)]]}],
        [{"label": "3", "rings": [[(0, 0), (1, 0), (1e300, 1)]]}],
        [{"label": "3", "rings": [[(0, 0)] * (MAX_POINTS // 2 + 1)]}] * 2,
    ],
)
def test_bad_outlines_are_refused(outlines):
    with pytest.raises(ValidationError):
        Corrections(outlines=outlines)
