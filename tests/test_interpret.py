"""From a network's probabilities to a result, on drawn examinations whose answers are known."""

import numpy as np
import pytest
from helpers import ORACLE, examination_of, perfect_probabilities
from hypothesis import given, settings
from hypothesis import strategies as st

from gleason import Settings
from gleason.geometry import Box
from gleason.grading import interpret
from gleason.results.examination import SecondLook
from gleason.results.scan import UNEXAMINED
from gleason.thresholds import Certainty, Thresholds

THRESHOLDS = Thresholds(cancer_probability=0.6, focus_mm2=0.08, pattern_mm2=0.02, pattern_share=0.1)
MODEL = ORACLE.changed(thresholds=THRESHOLDS)
CORE = np.s_[20:100, 20:620]  # 4.8 by 0.64 mm
FAR_CORE = np.s_[330:410, 20:620]


def slide(*cores):
    """A map of mask values, with a benign core in each given place."""
    mask = np.zeros((430, 640), np.uint8)
    for core in cores:
        mask[core] = 1
    return mask


def result_of(mask, probabilities=None, unexamined=None, model=MODEL, specimen="biopsy", rule="isup", **readings):
    probabilities = perfect_probabilities(mask) if probabilities is None else probabilities
    examined = mask > 0 if unexamined is None else (mask > 0) & (unexamined == 0)
    examination = examination_of(probabilities, examined, unexamined, model, **readings)
    return interpret(examination, Settings(specimen=specimen, rule=rule))


def with_patches(mask, *patches):
    """Perfect probabilities, but for each (place, probabilities)."""
    probabilities = perfect_probabilities(mask)
    for place, values in patches:
        probabilities[place] = values
    return probabilities


def covers(bounds, row, column):
    left, top, right, bottom = bounds
    return left <= 8 * column <= right and top <= 8 * row <= bottom


def test_a_benign_core_is_benign_with_no_review():
    result = result_of(slide(CORE))
    assert (result.call, result.score, result.needs_review, result.unexamined_mm2) == ("benign", "benign", False, {})


@pytest.mark.parametrize("cause", UNEXAMINED)
@pytest.mark.parametrize(("side", "asks"), [(10, False), (20, True)])
def test_unexamined_tissue_that_could_hold_a_focus_asks_for_review_at_its_place(cause, side, asks):
    mask, unexamined = slide(CORE), slide()
    unexamined[40 : 40 + side, 300 : 300 + side] = UNEXAMINED[cause].code
    result = result_of(mask, unexamined=unexamined)
    assert result.unexamined_mm2 == {cause: pytest.approx(side**2 * 64e-6)}
    assert result.tissue_mm2 + result.total_unexamined_mm2 == pytest.approx(80 * 600 * 64e-6)
    assert [covers(reason.places[0], 45, 305) for reason in result.review_reasons] == ([True] if asks else [])


@pytest.mark.parametrize("rule", ["isup", "max"])
@pytest.mark.parametrize("hidden", [400, 600])
def test_a_slide_that_is_mostly_unexamined_is_never_benign(rule, hidden):
    mask, unexamined = slide(CORE), slide()
    unexamined[20:100, 20 : 20 + hidden] = UNEXAMINED["blur"].code
    result = result_of(mask, unexamined=unexamined, rule=rule)
    assert (result.status, result.call, result.score, result.needs_review) == ("not_gradable", None, None, True)
    assert [core.score for core in result.cores] == [None]


def test_a_band_across_a_core_leaves_it_one_core_of_its_full_length():
    mask, unexamined = slide(CORE), slide()
    mask[CORE], unexamined[20:100, 200:420] = 3, UNEXAMINED["ink"].code
    result = result_of(mask, unexamined=unexamined)
    assert (result.positive_cores, len(result.counted_cores)) == (1, 1)
    assert result.length_mm == pytest.approx(4.8, rel=0.02)


def test_a_core_that_is_wholly_unexamined_gets_no_score():
    mask, unexamined = slide(CORE, np.s_[330:410, 20:300]), slide()
    unexamined[330:410, 20:300] = UNEXAMINED["blur"].code
    assert [core.call for core in result_of(mask, unexamined=unexamined).cores] == ["benign", None]


@pytest.mark.parametrize(
    "place",
    [np.s_[300:310, 100:350], np.s_[300:325, 100:125], np.s_[300:318, 100:118], np.s_[100:350, 300:308]],
    ids=["sliver", "fragment", "small fragment", "thin tail of the core"],
)
def test_cancer_in_a_sliver_or_a_fragment_is_found_or_suspicious(place):
    mask = slide(CORE)
    mask[place] = 4
    result = result_of(mask)
    if result.call == "cancer":
        assert np.array_equal(result.maps.classes, mask)
    else:
        assert result.call == "suspicious"
        left, top, right, bottom = result.review_reasons[0].places[0]
        assert (mask[int(top / 8) : int(bottom / 8), int(left / 8) : int(right / 8)] == 4).any()


@pytest.mark.parametrize(
    ("place", "probability", "call"),
    [
        (np.s_[45:57, 305:317], 0.7, "benign"),
        (np.s_[42:60, 302:320], 1, "suspicious"),
        (np.s_[34:69, 294:329], 0.6, "suspicious"),
        (np.s_[34:69, 294:329], 0.95, "cancer"),
        (np.s_[42:61, 200:450], 0.75, "cancer"),
    ],
    ids=["one gland, unsure", "a few, sure", "0.08 mm², unsure", "0.08 mm², sure", "a rim of 0.15 by 2 mm"],
)
def test_a_smaller_focus_must_be_surer_whatever_its_shape(place, probability, call):
    mask = slide(CORE)
    probabilities = with_patches(mask, (place, (1 - probability, 0, probability, 0)))
    result = result_of(mask, probabilities, model=MODEL.changed(thresholds=Thresholds()))
    assert result.call == call
    assert all(covers(reason.places[0], 51, 311) for reason in result.review_reasons)
    assert result.tumour_mm2 == pytest.approx(mask[place].size * 64e-6 * (call == "cancer"))


def test_a_suspicious_slide_has_neither_a_benign_score_nor_a_grade_group():
    mask = slide(CORE, FAR_CORE)
    result = result_of(mask, with_patches(mask, (np.s_[30:90, 300:360], (0.5, 0.5, 0, 0))))
    scores = [(each.score, each.grade_group) for each in (result, *result.cores)]
    assert scores == [("suspicious", None), ("suspicious", None), ("benign", 0)]


@pytest.mark.parametrize(("weakest", "strongest", "call"), [(0.2, 0.5, "benign"), (0.2, 0.7, "suspicious")])
def test_poses_that_disagree_on_cancer_ask_for_review(weakest, strongest, call):
    result = result_of(slide(CORE), second_looks=[SecondLook(Box(300, 40, 30, 30), weakest, strongest)])
    assert result.call == call
    assert all(covers(reason.places[0], 50, 320) for reason in result.review_reasons)


def test_cancer_in_a_loose_fragment_counts_as_one_more_core():
    mask = slide(CORE)
    mask[300:336, 100:136] = 4
    result = result_of(mask)
    assert (result.score, result.positive_cores, len(result.counted_cores)) == ("4+4", 1, 2)
    assert "Loose fragments" in result.message


@pytest.mark.parametrize(
    ("probability", "call", "asks"),
    [(0.1, "benign", False), (0.5, "suspicious", True), (0.65, "cancer", True), (0.95, "cancer", False)],
)
def test_the_three_answers(probability, call, asks):
    mask = slide(CORE)
    result = result_of(mask, with_patches(mask, (np.s_[30:90, 300:360], (1 - probability, probability, 0, 0))))
    assert (result.call, result.cores[0].call, result.needs_review) == (call, call, asks)
    assert all(covers(reason.places[0], 50, 320) for reason in result.review_reasons)


def test_a_focus_past_an_old_bundles_threshold_is_only_suspicious_while_benign_is_likelier():
    mask = slide(CORE)
    probabilities = with_patches(mask, (np.s_[30:90, 300:360], (0.37, 0, 0.63, 0)))
    result = result_of(mask, probabilities, model=MODEL.changed(certainty=Certainty(1.5, -0.6)))
    assert (result.call, result.tumour_mm2) == ("suspicious", 0)
    assert result.group_probabilities[0] > 0.5


def test_a_small_high_grade_core_keeps_its_score_beside_a_large_low_grade_one():
    mask = slide()
    mask[CORE], mask[330:380, 20:90] = 3, 4
    result = result_of(mask, with_patches(mask, (np.s_[330:380, 20:90], (0, 0.25, 0.75, 0))))
    assert ([core.score for core in result.cores], result.score) == (["3+3", "4+4"], "3+4")
    assert "highest core is 4+4" in result.message


def test_the_nodules_of_a_resection_are_graded_separately():
    mask = np.ones((430, 640), np.uint8)
    mask[10:100, 10:400], mask[370:420, 500:550] = 3, 4
    result = result_of(mask, with_patches(mask, (mask == 4, (0, 0.25, 0.75, 0))), specimen="resection")
    assert [nodule.score for nodule in result.nodules] == ["3+3", "4+4"]
    assert "highest nodule is 4+4" in result.message


@pytest.mark.parametrize(("shares", "score"), [((96, 4, 0), "3+4"), ((60, 37, 3), "3+5"), ((0, 98, 2), "4+5")])
def test_a_clear_focus_of_a_higher_pattern_counts_at_any_share(shares, score):
    mask = slide()
    mask[CORE] = np.repeat([3, 4, 5], 6 * np.array(shares))
    result = result_of(mask)
    assert (result.score, result.needs_review) == (score, False)
    assert list(result.percent.values()) == pytest.approx(shares, abs=0.1)


@pytest.mark.parametrize(
    ("side", "probabilities", "asks"),
    [
        (12, (0, 0, 1, 0), True),
        (40, (0, 0.12, 0.88, 0), True),
        (40, (0, 0.45, 0.55, 0), False),
        (4, (0, 0, 1, 0), False),
    ],
    ids=["clear but tiny", "large but not clear", "on the line", "a speck"],
)
def test_a_doubtful_higher_pattern_does_not_count_but_asks_for_review(side, probabilities, asks):
    mask = slide()
    mask[CORE] = 3
    result = result_of(mask, with_patches(mask, (np.s_[40 : 40 + side, 300 : 300 + side], probabilities)))
    assert (result.score, "could be 3+4" in result.message) == ("3+3", asks)
    assert not asks or covers(result.review_reasons[0].places[0], 40 + side / 2, 300 + side / 2)


def test_a_pattern_that_does_not_count_is_still_drawn_and_measured():
    mask = slide()
    mask[CORE] = 3
    result = result_of(mask, with_patches(mask, (np.s_[20:100, 300:330], (0, 0.3, 0.7, 0))))
    assert (result.score, result.percent["4"]) == ("3+3", pytest.approx(4, abs=1))
    assert {focus.name for focus in result.foci} == {"3", "4"}
    assert "too little evidence to count" in result.message


@pytest.mark.parametrize(("share", "score"), [(0.15, "3+4"), (0.3, "3+4"), (0.7, "4+3"), (0.85, "4+3")])
def test_a_second_pattern_that_is_only_likely_keeps_its_share(share, score):
    mask, end = slide(CORE), 20 + round(600 * share)
    patches = (CORE, (0.1, 0.7, 0.15, 0.05)), (np.s_[20:100, 20:end], (0.1, 0.1, 0.5, 0.3))
    result = result_of(mask, with_patches(mask, *patches))
    assert (result.score, result.percent["4"]) == (score, pytest.approx(100 * share, abs=1))


def test_pattern_5_does_not_soak_up_pattern_4():
    mask = slide(CORE)
    patches = (CORE, (0, 1, 0, 0)), (np.s_[20:100, 20:200], (0, 0.3, 0.28, 0.42))
    assert result_of(mask, with_patches(mask, *patches)).score == "3+4"


@pytest.mark.parametrize("specimen", ["biopsy", "resection"])
@pytest.mark.parametrize(("probability", "counts"), [(0.55, False), (0.68, True)], ids=["suspicious", "faint"])
def test_a_doubtful_focus_of_a_higher_pattern_asks_for_review_beside_a_sure_cancer(specimen, probability, counts):
    mask = slide(CORE)
    mask[20:100, 20:150] = 3
    probabilities = with_patches(mask, (np.s_[30:90, 540:600], (1 - probability, 0, probability, 0)))
    result = result_of(mask, probabilities, specimen=specimen)
    assert result.score == ("3+4" if counts else "3+3")
    assert [covers(reason.places[0], 60, 570) for reason in result.review_reasons] == [True]


def test_small_glands_that_lie_close_together_are_one_focus():
    mask = slide(CORE)
    rows, columns = np.indices((60, 200))
    mask[30:90, 200:400][(rows % 12 < 10) & (columns % 12 < 10)] = 5
    assert result_of(mask, model=MODEL.changed(thresholds=Thresholds())).score == "5+5"


def test_a_pattern_between_two_that_count_is_never_scored_as_another():
    mask = slide()
    mask[CORE] = np.repeat([3, 4, 5], [300, 150, 150])
    result = result_of(mask, with_patches(mask, (mask == 4, (0, 0.45, 0.55, 0))))
    assert np.array_equal(result.maps.scored, result.maps.classes)


def test_a_tiny_focus_that_is_surely_4_or_5_asks_for_review():
    mask = slide()
    mask[CORE] = 3
    result = result_of(mask, with_patches(mask, (np.s_[40:57, 300:317], (0, 0, 0.3, 0.7))))
    assert result.score == "3+4" or "could be 3+4" in result.message


def test_a_narrow_image_of_a_long_core_is_held_to_the_usual_size():
    mask = np.ones((24, 200), np.uint8)
    mask[3:21, 100:118] = 4
    assert result_of(mask, model=MODEL.changed(thresholds=Thresholds())).call == "suspicious"


def test_patterns_of_nearly_equal_probability_ask_for_review():
    mask = slide(CORE)
    result = result_of(mask, with_patches(mask, (CORE, (0, 0.52, 0.48, 0))))
    assert [group for group, share in enumerate(result.group_probabilities) if share > 0.2] == [1, 4]
    assert "borderline" in result.message


def test_an_image_smaller_than_a_focus_is_judged_as_a_whole():
    assert result_of(np.full((12, 12), 4, np.uint8)).score == "4+4"


def test_cleanup_opens_away_stray_cells_under_the_max_rule():
    mask = np.full((40, 40), 3, np.uint8)
    mask[5, 5] = 5
    examination = examination_of(perfect_probabilities(mask), mask > 0)
    groups = [interpret(examination, Settings(rule="max", cleanup_um=um)).grade_group for um in (0, 32)]
    assert groups == [5, 1]


@pytest.mark.parametrize(
    ("pattern", "groups", "call", "score", "asks"),
    [
        (3, [0.02, 0.9, 0.05, 0.01, 0.01, 0.01], "cancer", "3+3", False),
        (3, [0.02, 0.05, 0.9, 0.01, 0.01, 0.01], "cancer", "3+4", True),
        (3, [0.95, 0.01, 0.01, 0.01, 0.01, 0.01], "suspicious", "suspicious", True),
        (1, [0.02, 0.9, 0.05, 0.01, 0.01, 0.01], "cancer", "3+3", True),
        (1, [0.95, 0.01, 0.01, 0.01, 0.01, 0.01], "benign", "benign", False),
    ],
)
def test_a_models_answer_for_the_slide_leads_and_a_map_that_differs_asks_for_review(pattern, groups, call, score, asks):
    mask = slide(CORE)
    mask[20:100, 200:400] = pattern
    result = result_of(mask, slide_groups=groups)
    assert (result.call, result.score, result.needs_review) == (call, score, asks)
    assert result.group_probabilities == pytest.approx(groups, abs=0.01)  # calibration leaves no step certain


def test_a_small_sure_focus_is_suspicious_though_the_model_calls_the_slide_benign():
    mask = slide(CORE)
    mask[40:63, 300:323] = 3
    assert result_of(mask, slide_groups=[0.95, 0.01, 0.01, 0.01, 0.01, 0.01]).call == "suspicious"


def test_a_models_answer_for_the_slide_is_calibrated_by_its_bundle():
    lenient = MODEL.changed(certainty=Certainty(step_offsets=(3, 0, 0, 0, 0)))
    groups = [0.8, 0.16, 0.01, 0.01, 0.01, 0.01]
    calls = [result_of(slide(CORE), model=model, slide_groups=groups).call for model in (MODEL, lenient)]
    assert calls == ["suspicious", "cancer"]


def random_probabilities(seed, shape=(430, 640)):
    """Patches of 40 cells, each with its own probabilities. Some slides are mostly benign, and some not."""
    random = np.random.default_rng(seed)
    patches = random.dirichlet(random.uniform(0.05, 1, 4) * [random.choice([1, 10, 60]), 1, 1, 1], (11, 16))
    return patches.repeat(40, axis=0).repeat(40, axis=1)[: shape[0], : shape[1]]


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(112, 330))
def test_adding_a_core_never_changes_anothers_result(seed, top):
    probabilities = random_probabilities(seed)
    alone = result_of(slide(CORE), probabilities).cores[0]
    cores = result_of(slide(CORE, np.s_[top : top + 80, 20:620]), probabilities).cores
    assert cores[0] == alone


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.floats(-1, 1), st.floats(0.3, 3))
def test_the_call_and_the_probabilities_never_disagree(seed, offset, spread):
    model = MODEL.changed(certainty=Certainty(1.5, offset, spread))
    result = result_of(slide(CORE, FAR_CORE), random_probabilities(seed), model=model)
    benign, *groups = result.group_probabilities
    assert benign + sum(groups) == pytest.approx(1, abs=0.004)
    if result.call == "cancer":
        assert benign <= 0.5
        assert groups[result.grade_group - 1] == max(groups)
    else:
        assert benign >= (0.8 if result.call == "benign" else 0.5)
    assert all(reason.places for reason in result.review_reasons)


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_a_turned_map_is_graded_alike(seed):
    probabilities, mask = random_probabilities(seed, (160, 200)), np.ones((160, 200), np.uint8)
    result = result_of(mask, probabilities, specimen="tma-core")
    turned = result_of(np.rot90(mask).copy(), np.rot90(probabilities).copy(), specimen="tma-core")
    assert np.array_equal(np.rot90(result.maps.classes), turned.maps.classes)
    assert result.group_probabilities == turned.group_probabilities


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(200, 440))
def test_the_patterns_of_a_joined_core_are_the_sum_of_its_parts(seed, seam):
    random = np.random.default_rng(seed)
    leaning = [random.dirichlet(random.dirichlet([1, 1, 0.3]) * 8 + 0.1, (11, 16)) for _ in range(2)]
    left, right = (each.repeat(40, axis=0).repeat(40, axis=1)[:430] for each in leaning)
    patterns = np.hstack([left[:, :seam], right[:, seam:]])
    probabilities = np.dstack([np.full((430, 640), 0.1), 0.9 * patterns])

    def areas(start, stop):
        result = result_of(slide(np.s_[20:100, start:stop]), probabilities)
        return result.tumour_mm2 * np.array(list(result.percent.values())) / 100

    near_the_seam_mm2 = 0.64 * 0.136
    assert areas(20, 620) == pytest.approx(areas(20, seam) + areas(seam, 620), abs=near_the_seam_mm2)


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_a_core_has_at_most_one_reason_that_names_another_grade(seed):
    result = result_of(slide(CORE), random_probabilities(seed))
    naming = [reason.text for reason in result.review_reasons if "could be" in reason.text]
    assert len(naming) <= 1
    assert not any(result.score in text for text in naming)


def test_relabelling_a_focus_leaves_its_cores_length():
    rows, columns = np.indices((430, 640))
    lengths = set()
    for pattern in (1, 3, 4):
        mask = (np.abs(rows - 60 - columns**2 / 1400) < 35).astype(np.uint8)
        mask[:, 200:330] *= pattern
        lengths.add(result_of(mask).length_mm)
    assert len(lengths) == 1
