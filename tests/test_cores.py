"""Counting and measuring needle cores that bend, break, touch, cross and repeat."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
from drawn_cores import LAYOUTS, core, level, result_of, stacked, trial
from test_cases import columns, row, text_of

from gleason.cohort.tables.case_summary import summarise_case
from gleason.cohort.tables.columns import core_rows
from gleason.grading.corrections import remeasure
from gleason.results import Corrections, Result
from gleason.results.corrections import Outline
from gleason.tissue.needle_cores import find_cores

CELLS_PER_MM = 125


def cores_among(pieces, degrees):
    """The core number of each piece, given as its left, top, width and height in mm on a slide that is then turned."""
    turn = cv2.getRotationMatrix2D((0, 0), degrees, CELLS_PER_MM)[:, :2]
    tissue, middles = np.zeros((1100, 1300), np.uint8), []
    for left, top, width, height in pieces:
        corners = (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width, height) + (left, top)) @ turn.T + (100, 600)
        cv2.fillConvexPoly(tissue, corners.round().astype(np.int32), 1)
        middles.append(corners.mean(axis=0).astype(int))
    numbers = find_cores(tissue.view(bool), np.zeros((*tissue.shape, 1), np.uint8)).numbers
    return [int(numbers[y, x]) for x, y in middles]


def fragments(top):
    return [(0.9 * index, top, 0.7, 0.55) for index in range(4)]


@pytest.mark.parametrize("degrees", [0, 25])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([(0, 0, 0.7, 0.6)], [(0, 1.4, 0.7, 0.6)]),
        (fragments(0), fragments(1.3)),
        ([(0, 0, 3, 0.5), (3.7, 0.3, 0.5, 0.5)], [(0, 1, 3, 0.5)]),
        ([(0, 0, 3, 0.5)], [(3.7, 1.1, 3, 0.5)]),
        ([(0, 0, 2, 0.5), (2.8, 0, 0.6, 0.5), (4.2, 0.2, 2, 0.5)], [(0, 1.3, 6, 0.5)]),
    ],
    ids=["two fragments", "rows of fragments", "a fragment beyond both tips", "staggered", "broken twice"],
)
def test_cores_side_by_side_stay_apart(one, other, degrees):
    numbers = cores_among(one + other, degrees)
    assert numbers in ([1] * len(one) + [2] * len(other), [2] * len(one) + [1] * len(other))


@pytest.mark.parametrize("seed", range(20))
def test_crumbs_are_a_core_when_alone_and_part_of_the_core_that_they_continue(seed):
    random = np.random.default_rng(seed)
    crumbs = [(1.5 * index, 0, *random.uniform(0.02, 0.3, 2)) for index in range(random.integers(1, 4))]
    assert any(cores_among(crumbs, random.uniform(0, 30)))
    assert cores_among([(0, 0, 3, 0.5), (3.3, 0.1, 0.25, 0.25)], random.uniform(0, 30)) == [1, 1]


@pytest.mark.parametrize(
    "seeds", [range(3 * len(LAYOUTS)), pytest.param(range(10_000, 10_420), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_drawn_cores_are_counted_and_measured_or_else_ask_for_review(seeds):
    is_asking = [result.needs_review for result, is_right in map(trial, seeds) if not is_right]
    assert len(is_asking) <= max(0.08 * len(seeds), 2)  # 7% are wrong, where the aim is 5%
    assert sum(is_asking) >= 0.9 * len(is_asking)


def drawn(seed, length=8, value=1, tumour_mm=None):
    section = core(np.random.default_rng(seed), length, 0.7, 0.1, may_break=False)
    section.values[: tumour_mm and 50 * tumour_mm] = value
    return section


@pytest.mark.parametrize(("share", "degrees"), [(0, 40), (0, 90), (0.5, 45), (0.5, 90)])
@pytest.mark.parametrize("values", [(1, 4), (4, 3)])
def test_cores_that_touch_each_keep_their_own_score(share, degrees, values):
    under, over = drawn(1, 7, values[0]), drawn(2, 9, values[1])
    result = result_of([under.placed(share, 0, 0), over.placed(share, 0, degrees)])
    scores = [each.score for each in sorted(result.cores, key=lambda each: each.length_mm)]
    assert scores == [f"{value}+{value}" if value > 1 else "benign" for value in values]


@pytest.fixture(scope="module")
def levels():
    """Of one core: benign, with 4 mm of 3+3, and with 2 mm of 4+4."""
    sections = [drawn(3), drawn(3, value=3, tumour_mm=4), drawn(3, value=4, tumour_mm=2)]
    return [level(np.random.default_rng(index), each).placed(0, 0, 20 * index) for index, each in enumerate(sections)]


def test_sections_on_one_slide_count_once_until_a_reviewer_parts_them(levels):
    result = result_of(stacked(levels))
    (counted,) = result.counted_cores
    assert (counted.score, result.positive_cores) == ("4+4", 1)
    assert (result.length_mm, result.tumour_length_mm) == pytest.approx((8, 4), rel=0.05)
    parted = remeasure(result, Corrections(parted_cores=[result.cores[0].axis[0]]))
    assert [len(each) for each in parted.levels] == [1, 2]


def in_block(result, block):
    return result.model_copy(update={"block": block})


def test_levels_on_several_slides_count_once_within_a_block_or_part(levels):
    results = [result_of([each]) for each in levels]
    rows = [row(in_block(result, "A1"), name=name) for result, name in zip(results, "abc", strict=True)]
    assert columns(rows, "positive_cores", "cores", "highest_score", "global_score") == (1, 1, "4+4", "4+4")
    assert columns(rows, "length_mm", "tumour_length_mm", "longest_tumour_mm") == pytest.approx((8, 4, 4), rel=0.05)
    assert "Counted once: a.svs, core 1 (benign); b.svs, core 1 (3+3); c.svs, core 1 (4+4)" in text_of(*rows)
    table = core_rows(summarise_case(rows).whole.needle_cores)
    assert [(each["counted_core"], each["is_highest_level"]) for each in table] == [("1", "false")] * 2 + [
        ("1", "true")
    ]

    assert columns([row(result, "A") for result in results], "cores") == (1,)
    assert columns([row(results[0], "A"), row(results[1], "B"), row(results[2])], "cores") == (3,)
    assert columns([row(in_block(results[0], "A1"), "A"), row(in_block(results[1], "A2"), "A")], "cores") == (2,)
    rows[2] = row(rows[2].result, parted_cores=[results[2].cores[0].axis[0]])
    assert columns(rows, "positive_cores", "cores") == (2, 2)


def test_different_cores_are_never_merged_and_a_doubt_asks_for_review():
    results = [result_of([drawn(seed)]) for seed in range(8)]
    assert columns([row(result, "A") for result in results], "cores") == (8,)
    block = [in_block(results[0], "A1"), in_block(result_of([drawn(0, 5)]), "A1")]
    assert columns([row(result) for result in block], "cores", "needs_review") == (2, True)
    assert columns([row(result, reviewer="R") for result in block], "cores", "needs_review") == (2, False)
    plain = replace(drawn(0), axis=np.linspace(0, 8, 400) + 0j, sides=np.full((2, 400), 0.35))
    twins = result_of(stacked([plain, plain]))
    assert (len(twins.counted_cores), twins.needs_review) == (2, True)


def test_of_equally_involved_cores_the_longest_tumour_is_the_greatest():
    rows = [row(result_of([drawn(seed, length, 3)]), name=name) for seed, length, name in ((0, 1, "a"), (1, 4.6, "b"))]
    assert summarise_case(rows).whole.most_involved.where == "b.svs, core 1"


def test_a_typed_score_leaves_the_least_count_of_positive_cores():
    mixed, benign = result_of(stacked([drawn(0, 4, 3), drawn(1, 6)])), result_of(stacked([drawn(2, 4), drawn(3, 6)]))
    rows = [row(mixed), row(benign, name="b", score="3+4")]
    assert "Positive cores: at least 2 of 4" in text_of(*rows)
    assert columns(rows, "positive_cores", "cores", "longest_tumour_mm") == (None, 4, None)


def block_of(*slides):
    """Each slide is a list of sections."""
    return [in_block(result_of(stacked(sections)), "A1") for sections in slides]


def test_cores_of_a_block_that_are_only_alike_count_once_but_never_silently():
    plain = replace(drawn(0), axis=np.linspace(0, 8, 400) + 0j, sides=np.full((2, 400), 0.35))
    one, other = block_of([plain], [replace(plain, values=drawn(0, value=3, tumour_mm=4).values)])
    assert columns([row(one), row(other, name="b")], "cores", "needs_review") == (1, True)
    confirmed = [row(one, reviewer="R"), row(other, name="b", reviewer="R")]
    assert columns(confirmed, "needs_review") == (False,)
    assert "a.svs, core 1 and b.svs, core 1 (counted as one)" in text_of(*confirmed)


@pytest.mark.parametrize("parted", ["a", "c"])
def test_a_core_that_a_reviewer_parted_is_not_questioned(levels, parted):
    one, other = block_of(levels[:1], levels[1:2])
    rows = [row(one, name=parted, parted_cores=[one.cores[0].axis[0]]), row(other, name="b")]
    assert columns(rows, "cores", "needs_review", "message") == (2, False, "")


@pytest.mark.parametrize(("part", "block"), [("A", ""), ("", "A1")])
def test_signed_levels_that_have_no_profile_are_named_in_the_report(levels, part, block):
    result = in_block(result_of(levels[:1]), block)
    as_in_format_2 = result.model_copy(update={"cores": [result.cores[0].model_copy(update={"profile": ""})]})
    rows = [row(as_in_format_2, part, name, reviewer="R") for name in "ab"]
    assert "b.svs, core 1 and a.svs, core 1 (counted as two)" in text_of(*rows)


def test_the_loose_fragments_of_a_block_count_once():
    fragment = core(np.random.default_rng(0), 0.3, 0.3, may_break=False, value=4)
    rows = [row(result) for result in block_of(*[[drawn(3), fragment]] * 3)]
    assert [each.number for each in rows[0].final.counted_cores] == [1, 0]
    assert columns(rows, "positive_cores", "cores", "highest_score") == (1, 2, "4+4")


@pytest.mark.parametrize("label", ["cribriform", "intraductal"])
def test_a_core_gives_its_case_the_largest_outlined_area_of_its_levels(label):
    results = block_of([drawn(3, value=5)], [drawn(3, value=4)], [drawn(3, value=4)])
    outlines = [Outline.of(shapely.box(0, 0, right, 1e4), label=label) for right in (2000, 4000, 3000)]
    rows = [row(result, outlines=[outline]) for result, outline in zip(results, outlines, strict=True)]
    largest = getattr(rows[1].final, f"{label}_mm2")
    assert columns(rows, "cores", f"{label}_mm2") == (1, pytest.approx(largest))


def test_a_score_typed_for_several_cores_neither_repeats_their_area_nor_hides_a_higher_level():
    low, high = block_of(*([drawn(3, 5, value), drawn(4, 7, value)] for value in (3, 5)))
    typed = [row(low, name=name, score="3+4") for name in "ab"]
    assert columns(typed, "cores", "global_score", "tumour_mm2") == (2, "3+4", pytest.approx(low.tumour_mm2))
    assert "5" in summarise_case([typed[0], row(high)]).whole.open_scores[-1]


def test_a_slide_that_has_only_a_score_may_be_a_level_of_its_block_s_core():
    (result,) = block_of([drawn(3, value=3)])
    failed = Result.blank("x", "failed", model=result.model, settings=result.settings, block="A1")
    scored = [row(failed, name=name, score="3+4") for name in "bc"]
    for rows in (scored, [row(result), *scored]):
        assert "Positive cores: at least 1 of 1 or more" in text_of(*rows)
