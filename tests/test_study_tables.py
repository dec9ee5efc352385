"""What a manifest says of its slides beyond their ids: the specimen, and the columns of an outcome study."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import PAINTED_MPP, paint, rows_of, save
from labs import MODEL, Lab

from gleason.cohort.exchange import export
from gleason.datasets import Entry, read_manifest
from gleason.errors import TableError
from gleason.evaluation.observations import observe
from gleason.viewer import make_app

pytestmark = pytest.mark.usefixtures("without_workers")


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    for variant, (name, value) in enumerate({"a": 3, "b": 1, "c": 4}.items()):
        lab.scan(f"{name}.bmp", value, variant)
    return lab


def grade_listed(lab, *lines, **options):
    (lab.top / "list.csv").write_text("\n".join(lines), encoding="utf-8")
    return lab.grade(lab.top / "list.csv", PAINTED_MPP, **options)


def test_other_columns_reach_the_tables_as_typed_and_a_case_if_it_has_one_value(lab):
    grade_listed(
        lab,
        "image,patient,part,PSA (ng/mL),Site,Specimen ID,change,Patient name",
        "scans/a.bmp,p1,A,04.50,oslo,007,-0.5,Ann Lee",
        "scans/b.bmp,p1,B,NA,oslo,008,,Ann Lee",
        "scans/c.bmp,p2,A,<0.1,NA,1.2E+11,#N/A,Bo Ek",
    )
    columns = ("PSA (ng/mL)", "Site", "Specimen ID", "change")
    first, second, third = (
        ("04.50", "oslo", "007", "-0.5"),
        ("NA", "oslo", "008", ""),
        ("<0.1", "NA", "1.2E+11", "#N/A"),
    )
    assert lab.summary(*columns) == [first, second, third]
    assert lab.cases(*columns) == {"p1": ("04.50", "oslo", "", "-0.5"), "p2": third}
    assert [row["Specimen ID"] for row in rows_of(lab.out / "cases.csv")[:3]] == ["", "007", "008"]
    assert not any(b"Ann Lee" in path.read_bytes() for path in lab.out.rglob("*") if path.is_file())
    assert not any("04.50" in path.read_text(encoding="utf-8") for path in lab.out.rglob("cases/[!.]*"))
    assert lab.tables() == lab.rebuilt_tables()


def test_a_carried_column_displaces_no_other_and_runs_no_formula(lab):
    grade_listed(lab, "image,score,Call,manifest_score,note,note,=1+1", "scans/a.bmp,what?,x,y,@SUM(1),-2+3,z")
    assert lab.summary("score", "call") == [("3+3", "cancer")]
    assert list(lab.summary()[0].items())[-6:] == [
        ("manifest_score", "what?"),
        ("manifest_Call", "x"),
        ("manifest_manifest_score", "y"),
        ("note", "'@SUM(1)"),
        ("note_", "'-2+3"),
        ("'=1+1", "z"),
    ]


def test_carried_columns_outlast_a_rerun_and_follow_the_latest_manifest(lab):
    lab.scan("copy.bmp", 3)
    grade_listed(lab, "image,psa", "scans/a.bmp,4", "scans/copy.bmp,5")
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("psa") == [("4",), ("5",), ("",), ("",)]
    grade_listed(lab, "image,age", "scans/a.bmp,61")
    assert lab.summary("age") == [("61",), ("",), ("",)]
    assert "psa" not in lab.summary()[0]
    assert lab.tables() == lab.rebuilt_tables()


def test_a_blind_reader_is_shown_no_carried_column(lab):
    (folder,) = grade_listed(lab, "image,patient,diagnosis", "scans/a.bmp,p1,metastatic")
    client = make_app(lab.out, blind=True).test_client()
    replies = [client.get(path) for path in ("/api/worklist", f"/api/results/{folder}", f"/api/cases/{folder}")]
    assert [reply.status_code for reply in replies] == [200] * 3
    replies += [client.get(f"/out/{name}") for name in ("summary.csv", "cases.csv", f"{folder}/slide.json")]
    assert not any(b"metastatic" in reply.data for reply in replies)


def test_training_and_evaluation_are_given_no_carried_column(lab):
    grade_listed(lab, "image,score,psa", "scans/a.bmp,3+3,4.125")
    assert "4.125" not in repr(read_manifest(lab.top / "list.csv"))


def test_a_row_s_specimen_comes_before_the_option_and_both_are_remembered(lab):
    lines = ["image,patient,specimen", "scans/a.bmp,p1,Prostatectomy", "scans/b.bmp,p2,"]
    grade_listed(lab, *lines, specimen="tma-core")
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("specimen") == [("resection",), ("tma-core",), ("biopsy",)]
    lab.grade(mpp=PAINTED_MPP, specimen="biopsy")
    assert lab.summary("specimen") == [("biopsy",)] * 3
    with pytest.raises(TableError, match="row 2: the specimen 's26-1' is not one of biopsy, resection"):
        grade_listed(lab, "image,specimen", "scans/a.bmp,S26-1")


@pytest.mark.parametrize(("block", "fault"), [("a-1", "may be one block"), ("", "row 3 of list.csv has no block")])
def test_a_block_that_may_have_fallen_into_two_is_refused(lab, block, fault):
    with pytest.raises(TableError, match=fault):
        grade_listed(lab, "image,patient,block", "scans/a.bmp,p1,A1", f"scans/b.bmp,p1,{block}")


def test_an_unknown_block_is_none_and_a_known_one_outlasts_qupath(lab):
    grade_listed(lab, "image,patient,block", "scans/a.bmp,p1,A1", "scans/c.bmp,p1,unknown")
    export(lab.out, lab.top / "qupath", "qupath")
    lab.grade(lab.top / "qupath/manifest.csv")
    assert {row["score"]: row["block"] for row in rows_of(lab.out / "cores.csv")} == {"3+3": "A1", "4+4": ""}


def test_an_evaluation_takes_each_row_as_its_specimen(tmp_path):
    entry = Entry(draw_three_patterns(tmp_path / "a.bmp"), mpp=PAINTED_MPP)
    scores = [observe(replace(entry, specimen=specimen), MODEL).score for specimen in (None, "resection")]
    assert list(map(str, scores)) == ["3+5", "3+4"]


def draw_three_patterns(path):
    return save(path, paint(np.pad(np.repeat(np.uint8([3, 4, 5]), [300, 180, 15])[None].repeat(60, 0), 10)))


def test_a_prostatectomy_keeps_its_score_though_its_record_is_of_an_earlier_release(tmp_path):
    lab = Lab(tmp_path)
    draw_three_patterns(lab.scans / "a.bmp")
    (folder,) = lab.grade(mpp=PAINTED_MPP, specimen="resection")
    path = lab.out / folder / "slide.json"
    path.write_text(json.dumps({key: each for key, each in json.loads(path.read_text()).items() if key != "specimen"}))
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("score") == [("3+4",)]
    lab.grade(mpp=PAINTED_MPP, specimen="biopsy")
    assert lab.summary("score") == [("3+5",)]
