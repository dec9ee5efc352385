"""Whose image a row is, and what its score is, however a lab has typed them."""

import pytest
from helpers import PAINTED_MPP, rows_of
from hypothesis import given
from hypothesis import strategies as st
from labs import Lab

from gleason import GleasonError
from gleason.datasets import Entry, read_manifest, read_manifests, write_manifest
from gleason.files import write_unless_edited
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


@pytest.mark.parametrize("ids", ["P1,", ",S-1", "P1,s1"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_later_run_cannot_leave_out_an_id_of_a_case(tmp_path, ids, step):
    lab = Lab(tmp_path)
    rows = [f"{lab.scan('a.bmp', 4)},{ids}", f"{lab.scan('b.bmp', 1)},P1,S-1"][::step]
    lab.grade(table(tmp_path, "image,patient,case", rows[0]), PAINTED_MPP)
    with pytest.raises(GleasonError, match="not certain whose"):
        lab.grade([lab.scans, table(tmp_path, "image,patient,case", rows[1])], PAINTED_MPP)
    lab.grade(table(tmp_path, "image,patient,case", "scans/a.bmp,P1,S-1", "scans/b.bmp,P1,S-1"), PAINTED_MPP)
    assert lab.cases("images") == {"P1": ("2",)}


@pytest.mark.parametrize("cell", ["S2612345", "\uff3326-12345", '""""', "''", "〃", "Ditto", "same as above"])
def test_an_id_that_is_run_together_or_stands_for_the_one_above_is_refused(tmp_path, cell):
    with pytest.raises(GleasonError, match="row 3"):
        as_graded(table(tmp_path, "image,patient", "a,S26-12345", f"b,{cell}"))


def test_a_blank_is_refused_where_it_could_part_a_case_or_a_patient_and_nowhere_else(tmp_path):
    with pytest.raises(GleasonError, match=r"row 3 of m\.csv has no part"):
        as_graded(table(tmp_path, "image,patient,part", "a,p,A", "b,p,"))
    assert as_graded(table(tmp_path, "image,patient,part", "a,p,A", "b,p,NA", "c,q,"))
    path = table(tmp_path, "image,patient,case", "a,p,S-1", "b,,S-2")
    assert as_graded(path)
    with pytest.raises(GleasonError, match=r"row 3 of m\.csv has no patient"):
        read_manifests([path], must_exist=False)
    path = table(tmp_path, "image,patient,score", "a,p,3+3", "b,,3+4")
    assert read_manifest(path, must_exist=False)
    with pytest.raises(GleasonError, match=r"row 3 of m\.csv has no patient"):
        read_manifests([path], must_exist=False)
    with pytest.raises(GleasonError, match="no patient or case"):
        read_manifest(table(tmp_path, "image,patient,case_score", "a,p,3+3", "b,,"), must_exist=False)


def test_a_blank_in_a_manifest_that_gleason_wrote_is_an_unknown_id(tmp_path):
    write_unless_edited(tmp_path / "m.csv", "image,patient,case\na,p,p\nb,,\n")
    for entries in (as_graded(tmp_path / "m.csv"), read_manifests([tmp_path / "m.csv"], must_exist=False)):
        assert [each.patient for each in entries] == ["p", ""]


@pytest.mark.parametrize("step", [1, -1])
def test_a_slide_in_two_manifests_keeps_what_each_says(tmp_path, step):
    tables = table(tmp_path, "image,mpp", "a,0.5"), table(tmp_path, "image,patient", "a,p", name="n.csv")
    assert [(each.patient, each.case, each.mpp) for each in as_graded(*tables[::step])] == [("p", "p", 0.5)]


def test_a_later_run_may_reuse_the_case_numbers_of_another_patient(tmp_path):
    lab = Lab(tmp_path)
    rows = [f"{lab.scan(f'{number}.bmp', 1, number)},{ids}" for number, ids in enumerate(["1,1", "1,2", "2,1"])]
    for some in (rows[:2], rows[2:]):
        assert lab.grade(table(tmp_path, "image,patient,case", *some), PAINTED_MPP)


def test_ids_that_plainly_differ_stay_apart(tmp_path):
    ids = [("1-1", "1"), ("11", "1"), ("11", "2"), ("110", "1"), ("1.10", "1"), ("Øy", "1"), ("Åy", "1")]
    ids += [("ZT111_1_12", "1"), ("ZT111_11_2", "1")]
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


@pytest.mark.parametrize("cell", ["-", "n.a.", "none"])
def test_a_benign_slide_may_have_its_patterns_and_grade_group_struck_out(tmp_path, cell):
    path = table(tmp_path, "image,score,primary,secondary,ISUP", f"a,benign,{cell},{cell},{cell}", f"b,,,,{cell}")
    assert [entry.score for entry in read_manifest(path, must_exist=False)] == [Score(0, 0), None]


def test_7a_and_7b_are_scores(tmp_path):
    entries = read_manifest(table(tmp_path, "image,score", "a,7a", "b,Gleason 7b (4+3)"), must_exist=False)
    assert [entry.score for entry in entries] == [Score(3, 4), Score(4, 3)]
