"""Whose image a row is, and what its score is, however a lab has typed them."""

import pytest
from helpers import rows_of
from hypothesis import given
from hypothesis import strategies as st
from labs import Lab

from gleason import GleasonError
from gleason.datasets import Entry, read_manifest, read_manifests, write_manifest
from gleason.running.inputs import find_inputs
from gleason.scoring import Score
from gleason.scoring.rules import SCORES


def table(folder, *lines, name="m.csv"):
    (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return folder / name


def as_graded(*tables):
    return [each.entry for each in find_inputs(tables, tables[0].parent / "out")]


PATIENTS = st.sampled_from(["P-07", "p-07", "P07", "P 7", "p_007", "P\u201107", ""])
NUMBERS = st.sampled_from(["007", "7", "7.0", ""])
CASES = st.sampled_from(["H26/1", "h26-01", "H 26.1", "NA", ""])


@given(st.data(), st.sampled_from([PATIENTS, NUMBERS]), st.integers(2, 4))
def test_the_rows_of_one_case_are_one_case_or_an_error_that_names_rows(tmp_path_factory, data, patients, count):
    usual = [data.draw(patients.filter(bool)), data.draw(CASES)]
    rows = [
        usual,
        *([data.draw(st.just(usual[0]) | patients), data.draw(st.just(usual[1]) | CASES)] for _ in range(count)),
    ]
    # A row with nothing but a case that no other row names is a case of its own.
    rows = [row for row in rows if row[0] or row[1] == "" or (row[1] != "NA" and usual[1] not in ("", "NA"))]
    lines = [
        f"{number}.svs,{patient},{case}" for number, (patient, case) in enumerate(data.draw(st.permutations(rows)))
    ]
    try:
        entries = as_graded(table(tmp_path_factory.getbasetemp(), "image,patient,case", *lines))
    except GleasonError as error:
        entries, message = [], str(error)
    assert len({(each.patient, each.case) for each in entries}) == 1 if entries else "of m.csv" in message


def test_a_row_without_a_patient_takes_that_of_its_case_in_any_table(tmp_path):
    tables = table(tmp_path, "image,patient,case", "a,P1,S-1"), table(tmp_path, "image,case", "b,S-1", name="n.csv")
    for entries in (as_graded(*tables), read_manifests(tables, must_exist=False)):
        assert [(each.patient, each.case) for each in entries] == [("P1", "S-1")] * 2


def test_a_later_run_cannot_type_a_case_otherwise_unless_it_lists_all_of_it(tmp_path):
    lab = Lab(tmp_path)
    lab.scan("a.bmp", 4)
    lab.scan("b.bmp", 1)
    lab.grade({"a.bmp": "P1"})
    with pytest.raises(GleasonError, match=r"a\.bmp, graded earlier\) may be one patient"):
        lab.grade({"b.bmp": "p01"})
    lab.grade({"a.bmp": "p01", "b.bmp": "p01"})
    assert [row["patient"] for row in rows_of(lab.out / "cases.csv")] == ["p01"]


def test_ids_that_plainly_differ_stay_apart(tmp_path):
    ids = [("1-1", "1"), ("11", "1"), ("11", "2"), ("110", "1"), ("1.10", "1"), ("Øy", "1"), ("Åy", "1")]
    entries = as_graded(table(tmp_path, "image,patient,case", *(f"{p}{c},{p},{c}" for p, c in ids)))
    assert [(each.patient, each.case) for each in entries] == ids


def test_a_part_that_is_typed_in_two_ways_is_refused(tmp_path):
    assert as_graded(table(tmp_path, "image,patient,part", "a,p,Left apex", "b,q,left apex"))
    with pytest.raises(GleasonError, match="may be one part"):
        as_graded(table(tmp_path, "image,patient,part", "a,p,Left apex", "b,p,left apex"))


@pytest.mark.parametrize("cell", ["NA", "[Not Available]", "'--", "-", "?", "n.a.", "Unknown", "not known", "None"])
def test_a_placeholder_is_no_patient(tmp_path, cell):
    entries = as_graded(table(tmp_path, "image,Patient ID", f"a,{cell}", f"b,{cell}", "c,p3"))
    assert [(each.patient, each.case) for each in entries] == [("", ""), ("", ""), ("p3", "p3")]


def test_images_without_a_patient_are_written_so_that_they_read_back(tmp_path):
    entries = [Entry(tmp_path / "a", patient="p", case="p"), Entry(tmp_path / "b")]
    write_manifest(tmp_path / "m.csv", entries)
    assert read_manifest(tmp_path / "m.csv", must_exist=False) == entries


def test_grading_is_stopped_by_no_column_that_it_does_not_use(tmp_path):
    header = "image,patient,site,score,label,mask_scheme,class_map,split,case_score,note,note,isup,isup grade"
    (entry,) = as_graded(table(tmp_path, header, "a,p,#N/A,#N/A,x,x,x,x,7,one,two,8,9"))
    assert (entry.patient, entry.score) == ("p", None)


FORMS = [
    {"score": "{p}+{s}"},
    {"Gleason score": "Gleason {total} ({p}+ {s})"},
    {"Gleason": "{total}={p}+{s}"},
    {"score": "GS {p} + {s} = {total}; ISUP grade {group}"},
    {"gleason_pattern_primary": "{p}", "gleason_pattern_secondary": "{s}", "gleason_score": "{total}"},
    {"Gleason_primary": "{p}.0", "Gleason_secondary": "{s}.0", "isup_grade": "[Not Available]"},
    {"primary_gleason_grade": "Pattern {p}", "secondary_gleason_grade": "Pattern {s}", "GG": "Grade Group {group}"},
]
GROUP_FORMS = [{"isup_grade": "{group}"}, {"score": "GG{group}"}, {"score": "{total}", "Grade Group": "{group}"}]


@given(st.sampled_from(sorted(SCORES, key=str)), st.sampled_from(FORMS + GROUP_FORMS))
def test_a_score_means_the_same_however_it_is_kept_and_gains_no_patterns(tmp_path_factory, score, form):
    folder, group = tmp_path_factory.getbasetemp(), score.grade_group
    facts = {"p": score.primary, "s": score.secondary, "total": score.primary + score.secondary, "group": group}
    path = table(folder, ",".join(["image", *form]), ",".join(["a", *form.values()]).format(**facts))
    (entry,) = read_manifest(path, must_exist=False)
    is_open = form in GROUP_FORMS and group >= 4 and not ("Grade Group" in form and score == Score(5, 5))
    assert (str(entry.score), entry.score.grade_group) == (f"GG{group}" if is_open else str(score), group)
    write_manifest(folder / "written.csv", [entry])
    assert read_manifest(folder / "written.csv", must_exist=False) == [entry]


def test_7a_and_7b_are_scores(tmp_path):
    entries = read_manifest(table(tmp_path, "image,score", "a,7a", "b,Gleason 7b (4+3)"), must_exist=False)
    assert [entry.score for entry in entries] == [Score(3, 4), Score(4, 3)]
