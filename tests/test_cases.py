"""What the slides of a case add up to, in `cases.csv` and in its reports."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
from helpers import ORACLE, examination_of, perfect_probabilities
from hypothesis import given
from hypothesis import strategies as st

from gleason import Result, Settings, interpret
from gleason.cohort.tables.case_summary import summarise_case
from gleason.cohort.tables.columns import case_rows
from gleason.grading.corrections import remeasure
from gleason.grading.global_score import possible_global_scores
from gleason.labels import CLASS_SETS
from gleason.report.case import case_file_stem, case_page, case_text
from gleason.report.slide import slide_report
from gleason.results import Corrections, Findings, Review, Reviews, Row
from gleason.scoring import score_areas


def slide(*cores, inked=0, specimen="biopsy"):
    """The result of straight cores, each a list of (mask value, length in cells). Ink hides the first one's end."""
    mask = np.zeros((300 * len(cores), 520), np.uint8)
    for index, stretches in enumerate(cores):
        values = np.repeat(*zip(*stretches, strict=True))
        mask[300 * index + 10 : 300 * index + 70 + 15 * index, 10 : 10 + len(values)] = values
    ink = np.zeros_like(mask)
    ink[10:70, 10 : 10 + inked] = 1
    examination = examination_of(perfect_probabilities(mask), (mask > 0) & (ink == 0), ink)
    return interpret(examination, Settings(specimen=specimen))


def row(result, part="", name="a", **entered):
    result = result.model_copy(update={"patient": "p", "case": "c", "part": part, "image": f"{name}.svs"})
    if not entered:
        return Row.of(result, name)
    corrections = Corrections(**{"confirmed": True} | entered)
    review = Review(
        **dict(corrections) | {"basis": result.fingerprint},
        result_digest=result.digest,
        saved_at=datetime(2025, 3, 1, 14, 5, tzinfo=UTC),
        measured=remeasure(result, corrections),
    )
    return Row.of(result, name, Reviews().with_review(review, continues_draft=False))


def csv_rows(rows):
    return case_rows(summarise_case(rows))


def columns(rows, *names):
    return tuple(csv_rows(rows)[0][name] for name in names)


def text_of(*rows):
    return case_text(summarise_case(rows))


@pytest.fixture(scope="module")
def benign():
    return slide([(1, 500)])


@pytest.fixture(scope="module")
def mixed():
    """3+4 as a whole, with one core of 3+3 and one of 4+4."""
    return slide([(3, 400), (1, 100)], [(1, 200), (4, 50)])


@pytest.fixture(scope="module")
def failed(benign):
    return Result.blank("x", "failed", "the file is cut short", model=benign.model, settings=benign.settings)


def test_the_highest_grade_is_of_any_core_and_the_global_grade_of_all_the_tumour(mixed, benign):
    rows = [row(benign, "10"), row(mixed, "2", "b")]
    whole, *parts = csv_rows(rows)
    assert (whole["highest_score"], whole["global_score"]) == ("4+4", "3+4")
    assert (whole["positive_cores"], whole["cores"]) == (2, 3)
    assert whole["pattern_4_percent"] == pytest.approx(100 * 50 * 75 / (50 * 75 + 400 * 60), abs=0.5)
    assert whole["greatest_involved_percent"] == pytest.approx(80, abs=2)
    assert [(part["part"], part["global_score"]) for part in parts] == [("2", "3+4"), ("10", "benign")]
    assert "Highest grade: Gleason 4+4 = 8, Grade Group 4 (part 2, b.svs, core 2)" in text_of(*rows)


def test_the_highest_grade_of_a_resection_is_of_any_nodule():
    resection = slide([(3, 400)], [(1, 10)], [(4, 50)], specimen="resection")
    assert columns([row(resection)], "highest_score", "global_score", "cores") == ("4+4", "3+4", None)


def test_a_case_is_benign_only_once_all_its_tissue_was_seen(benign, failed):
    answer = ("call", "highest_score", "needs_review")
    inked = slide([(1, 500)], inked=30)
    assert columns([row(benign), row(benign)], *answer) == ("benign", "benign", False)
    assert columns([row(benign), row(failed)], *answer) == (None, None, True)
    assert columns([row(benign), row(inked)], *answer) == (None, None, True)
    assert columns([row(inked, reviewer="R"), row(failed, score="benign")], *answer) == ("benign", "benign", False)
    empty = Result.blank("x", "no_tissue", "none was found", model=benign.model, settings=benign.settings)
    assert "No tissue was found, or all of it was excluded, in e.svs" in text_of(row(benign), row(empty, name="e"))
    assert columns([row(benign), row(empty)], *answer) == ("benign", "benign", True)
    assert columns([row(benign), row(empty, reviewer="R")], *answer) == ("benign", "benign", False)
    graded_since = Row.of(row(inked).result, "e", row(empty, reviewer="R").reviews)
    assert columns([row(benign), graded_since], *answer) == (None, None, True)
    assert columns([row(benign), row(benign, atypical_glands="present")], "call") == ("suspicious",)
    assert "Not examined: x.svs (failed); 0.12 mm² under ink" in text_of(row(inked), row(failed, name="x"))


def test_suspicious_is_said_first(benign, failed):
    rows = [row(benign), row(failed), row(benign.model_copy(update={"suspicious": True}), "B", "b")]
    call, score, message = columns(rows, "call", "highest_score", "message")
    assert (call, score) == ("suspicious", None)
    assert message.startswith("Suspicious focus: part B, b.svs.")
    assert text_of(*rows).splitlines()[3] == "Suspicious"


@pytest.mark.parametrize(
    ("score", "expected"),
    [("4+4", ("4+4", "4+4", 100, 2)), ("benign", ("benign", "benign", None, 0)), ("4+3", ("4+3", "4+3", None, 2))],
)
def test_the_figures_follow_a_typed_score(mixed, benign, score, expected):
    rows = [row(mixed, score=score), row(benign)]
    assert columns(rows, "highest_score", "global_score", "pattern_4_percent", "positive_cores") == expected


def test_cancer_that_was_scored_but_not_outlined_has_a_grade_and_no_extent(mixed, benign):
    rows = [row(mixed), row(benign, score="5+5")]
    assert columns(rows, "highest_score", "positive_cores", "tumour_mm2") == ("5+5", None, None)
    assert "Global grade: from 3+5 to 5+4" in text_of(*rows)


def test_a_typed_score_decides_the_global_score_only_if_no_guess_is_needed():
    small, large = slide([(3, 100), (1, 100)]), slide([(3, 400)])
    assert columns([row(small), row(large, score="3+4")], "global_score") == ("3+4",)
    assert columns([row(large), row(small, score="4+3")], "global_score") == ("3+4",)
    score, message = columns([row(small), row(large, name="b", score="4+3")], "global_score", "message")
    assert score is None
    assert "lies from 3+4 to 4+3. To settle it, outline the patterns in b.svs" in message


@given(st.lists(st.tuples(st.permutations([3, 4, 5]), st.floats(0.06, 0.49), st.floats(0.1, 9), st.booleans())))
def test_a_global_score_that_is_given_is_that_of_the_true_areas(tumours):
    slides, areas = [Findings(score="3+3", tumour_mm2=1, percent={"3": 100})], Counter({3: 1})
    for (primary, secondary, _), share, size, is_outlined in tumours:
        slides.append(Findings(score=f"{primary}+{secondary}", tumour_mm2=size if is_outlined else None))
        areas.update({primary: size * (1 - share), secondary: size * share})
    possible = possible_global_scores(slides, "biopsy")
    assert len(possible) > 1 or possible == {score_areas(areas)}


def test_a_draft_counts_for_nothing(mixed):
    draft = row(mixed, confirmed=False, score="5+5", cribriform="present")
    assert csv_rows([draft]) == csv_rows([row(mixed)])


def test_a_case_mentions_a_draft_and_keeps_the_reviewer_s_findings_from_the_model_s(mixed, benign):
    text = text_of(row(mixed, confirmed=False, score="5+5"), row(benign, name="b", cribriform="present", note="Odd"))
    assert "do not count yet: 1." in text
    assert "(draft, 2025-03-01 14:05 UTC) says: Gleason 5+5 = 10" in text
    assert "found: Cribriform glands. Note: Odd Model: No cancer found in the tissue examined.\n" in text
    assert "- Cribriform glands: present\n- Not assessed: Histological type; Intraductal carcinoma;" in text
    assert text.lower().count("not assessed") == 1


def test_a_prostatectomy_s_report_names_its_dominant_nodule_and_its_own_protocols(mixed):
    small = slide([(4, 50)], specimen="resection")
    large = slide([(5, 40)], [(1, 10)], [(3, 400)], specimen="resection")
    text = text_of(row(small), row(large, name="b"))
    assert "Dominant nodule: Gleason 3+3 = 6, Grade Group 1; 2.30 mm² (b.svs, nodule 1)" in text
    assert ("prostatectomies" in text, "biops" in text) == (True, False)
    assert "Dominant nodule: not measured" in text_of(
        row(small), row(slide([(1, 99)], specimen="resection"), score="3+3")
    )
    assert not any(word in text_of(row(mixed)) for word in ("prostatectom", "nodule"))


def test_an_assessment_is_absent_only_if_every_slide_that_could_show_it_says_so(mixed, benign):
    looked = row(mixed, reviewer="R", cribriform="absent", high_grade_pin="absent", perineural_invasion="present")
    names = ("cribriform", "high_grade_pin", "perineural_invasion", "intraductal")
    assert columns([looked, row(benign, reviewer="R")], *names) == ("absent", "not assessed", "present", "not assessed")
    assert columns([looked, row(mixed)], *names) == ("not assessed", "not assessed", "present", "not assessed")
    assert "Confirmed by R, 2025-03-01 14:05 UTC. Model: Gleason 3+4" in text_of(looked)


def test_what_users_wrote_stays_text(benign):
    noted = row(benign, "</style><b>", note="one\n- Highest grade: 5+5").model_copy(update={"patient": '"</style><b>'})
    page, text = case_page(summarise_case([noted])), case_text(summarise_case([noted]))
    assert "<b>" not in page
    assert "\n- Highest grade" not in text


def test_cases_whose_names_look_alike_to_a_file_system_have_files_of_their_own():
    keys = [("a", "b"), ("A", "b"), ("a b", ""), ("a", "../b"), ("", "患者"), ("", "病人")]
    names = [case_file_stem(key).lower() + suffix for key in keys for suffix in (".html", ".txt")]
    assert len(set(names)) == 2 * len(keys)
    assert not any("/" in name or name.startswith(".") for name in names)


@pytest.mark.parametrize(
    ("class_set", "rule", "group", "headline"),
    [
        ("three-class", "isup", None, "Cancer"),
        ("grade-groups", "isup", 2, "Grade Group 2"),
        ("patterns", "max", 4, "Grade Group 4"),
    ],
)
def test_a_case_says_no_more_than_its_model_and_rule_can(class_set, rule, group, headline):
    classes = CLASS_SETS[class_set]
    probabilities = np.eye(len(classes))[np.repeat([0, 2], 100)[None].repeat(60, axis=0)]
    examination = examination_of(probabilities, np.ones((60, 200), bool), model=ORACLE.changed(class_set=classes.name))
    result = interpret(examination, Settings(rule=rule))
    assert columns([row(result)], "call", "highest_grade_group", "global_score") == ("cancer", group, None)
    assert text_of(row(result)).splitlines()[3] == (f"Highest grade: {headline}" if group else headline)
    assert f'"verdict">{headline} <' in slide_report(result)


def test_a_suspicious_core_beside_cancer_leaves_the_grade_to_the_cancer():
    result = slide([(1, 200), (4, 200)], [(1, 400)]).with_suspected_cores({2})
    assert [core.score for core in result.cores] == ["4+4", "suspicious"]
    assert columns([row(result)], "call", "highest_score", "positive_cores") == ("cancer", "4+4", 1)
    assert "Core 2: suspicious" in case_text(summarise_case([row(result)]))
