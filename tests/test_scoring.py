import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason import open_slide
from gleason.datasets import Entry, read_mask
from gleason.datasets.outlines.masks import mask_score
from gleason.labels import CLASS_SETS
from gleason.scoring import Score, grade_areas, parse_score, score_areas

areas = st.tuples(*[st.integers(0, 1000)] * 3).filter(any).map(lambda each: dict(zip((3, 4, 5), each, strict=True)))


@pytest.mark.parametrize(
    ("shares", "biopsy", "resection"),
    [
        ((100, 0, 0), "3+3", Score(3, 3)),
        ((98, 2, 0), "3+4", Score(3, 4)),
        ((0, 98, 2), "4+5", Score(4, 5)),
        ((20, 3, 77), "5+3", Score(5, 3)),
        ((5, 95, 0), "4+3", Score(4, 3)),
        ((2, 98, 0), "4+4", Score(4, 4)),
        ((60, 38, 2), "3+5", Score(3, 4, minor=5)),
        ((38, 60, 2), "4+5", Score(4, 3, minor=5)),
        ((55, 35, 10), "3+5", Score(3, 5)),
        ((50, 50, 0), "4+3", Score(4, 3)),
        ((0, 0, 0), "benign", Score(0, 0)),
    ],
)
def test_the_table_of_shares(shares, biopsy, resection):
    areas = dict(zip((3, 4, 5), shares, strict=True))
    assert str(score_areas(areas)) == str(score_areas(areas, "tma-core")) == biopsy
    assert score_areas(areas, "resection") == resection


def test_grade_groups():
    scores = ["benign", "3+3", "3+4", "4+3", "4+4", "3+5", "5+3", "4+5", "5+4", "5+5"]
    assert [parse_score(score).grade_group for score in scores] == [0, 1, 2, 3, 4, 4, 4, 5, 5, 5]


@given(areas, st.floats(1e-6, 1e3))
def test_a_biopsy_score_names_the_commonest_and_the_highest_pattern_in_any_unit(areas, unit):
    score = score_areas(areas)
    assert areas[score.primary] == max(areas.values())
    assert max(score.primary, score.secondary) == max(pattern for pattern in areas if areas[pattern])
    assert score_areas({pattern: area * unit for pattern, area in areas.items()}) == score


@pytest.mark.parametrize(
    ("name", "score"),
    [("ffcbb416", "3+5"), ("ffe236a2", "3+4"), ("ffe9bcab", "4+4"), ("ffcd99c4", "benign"), ("ffdc59cd", "5+4")],
)
def test_real_panda_masks(shared, name, score):
    path = next((shared / "formats/panda/train_label_masks").glob(f"{name}*"))
    with open_slide(path) as slide:
        assert str(mask_score(read_mask(path, Entry(path, mask_scheme="panda-radboud"), slide, 4))) == score


@pytest.mark.parametrize(("text", "score"), [("3 + 4 = 7", "3+4"), ("Negative", "benign"), ("0+0", "benign")])
def test_scores_as_people_write_them(text, score):
    assert str(parse_score(text)) == score


@pytest.mark.parametrize(("text", "cause"), [("7", "ambiguous"), ("3+4=8", "add up"), ("2+2", "not a score")])
def test_unclear_scores_say_why(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_score(text)


@pytest.mark.parametrize(
    ("classes", "rule", "found", "group", "note"),
    [
        ("patterns", "max", {3: 1000, 5: 1}, 5, "max rule"),
        ("grade-groups", "isup", {11: 90, 13: 10}, 3, "Grade Groups"),
        ("three-class", "isup", {3: 5, 45: 5}, None, "4 or 5"),
        ("three-class", "max", {3: 5}, None, "merges"),
    ],
)
def test_no_score_is_invented(classes, rule, found, group, note):
    grade = grade_areas(found, CLASS_SETS[classes], rule=rule)
    assert (grade.score, grade.grade_group) == (None, group)
    assert note in grade.note
