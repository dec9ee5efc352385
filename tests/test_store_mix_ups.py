"""Files that are copied, swapped, mislabelled or missing still give each image its row and each slide one count."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import PAINTED_MPP, paint
from labs import Lab, draw_array
from PIL import Image
from pydicom import uid
from slide_files import write_dicom, write_zarr

import gleason
from gleason.cohort import Cohort
from gleason.results import load_review


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "project")


@pytest.fixture
def twins(lab):
    """The results of a run in which c.bmp is a copy of a.bmp."""
    shutil.copy(lab.scan("a.bmp", 4), lab.scans / "c.bmp")
    lab.scan("b.bmp", 3)
    return lab.grade({"a.bmp": "p1", "b.bmp": "p2", "c.bmp": "p1"})


def names_in_summary(lab):
    return sorted(Path(image).name for (image,) in lab.summary("image"))


def test_identical_files_of_one_run_each_get_a_row_and_count_once(lab, twins):
    assert [Path(result.image).name for result in twins.values()] == ["a.bmp", "b.bmp", "c.bmp"]
    folder, result = list(twins.items())[2]
    assert "a.bmp" in result.message
    assert gleason.load_result(lab.out / folder).score == result.score == "4+4"
    lab.confirm(folder, "4+5")
    assert load_review(lab.out, folder).score == "4+5"

    first, copy, _ = lab.summary()
    assert (copy["image"], copy["copy_of"], copy["reviewed_score"]) == (result.image, first["image"], "4+5")
    assert ("c.bmp" in first["message"], "a.bmp" in copy["message"]) == (True, True)
    assert lab.cases("images", "cores")["p1"] == ("1", "1")
    assert len(Cohort.open(lab.out).rows) == 2
    assert lab.tables() == lab.rebuilt_tables()


def test_a_copy_keeps_its_row_until_its_slide_is_graded_without_it(lab, twins):
    (lab.scans / "c.bmp").unlink()
    lab.grade(lab.top / "list.csv")
    lab.grade({"b.bmp": "p2"})
    assert names_in_summary(lab) == ["a.bmp", "b.bmp", "c.bmp"]
    assert lab.cases("images")["p1"] == ("1",)
    lab.grade(shutil.copytree(lab.scans, lab.top / "again"))
    assert names_in_summary(lab) == ["a.bmp", "b.bmp"]


def test_identical_files_at_two_scales_are_graded_apart_and_reported(lab):
    shutil.copy(lab.scan("a.bmp", 4), lab.scans / "b.bmp")
    (lab.scans / "list.csv").write_text("image,mpp\na.bmp,2\nb.bmp,3")
    assert [result.slide.mpp[0] for result in lab.grade(lab.scans / "list.csv").values()] == [2, 3]
    assert lab.summary("needs_review") == [("true",), ("true",)]


def test_a_runs_results_are_a_plain_dict_of_what_is_stored(lab, twins):
    assert type(twins) is dict
    folder, result = list(twins.items())[1]
    assert result.foci and result == gleason.load_result(lab.out / folder, with_maps=False)


def test_reviews_follow_their_pixels_once_swapped_slides_are_put_right(lab):
    first, second = lab.scan("a.bmp", 1), lab.scan("b.bmp", 3)
    patients = {"a.bmp": "p1", "b.bmp": "p2"}
    mistaken = list(lab.grade(patients))
    lab.confirm(mistaken[0], "4+5")
    spare = first.rename(lab.top / "spare")
    second.rename(first), spare.rename(second)
    lab.grade(patients)
    assert lab.cases("needs_review") == {"p1": ("true",), "p2": ("true",)}
    for folder in mistaken:
        shutil.rmtree(lab.out / folder)
    Cohort.open(lab.out)
    assert lab.cases("highest_score", "needs_review") == {"p1": ("3+3", "false"), "p2": ("4+5", "false")}


def test_a_rescan_under_the_same_name_is_not_counted_twice_in_silence(lab):
    for variant in range(2):
        lab.scan("a.bmp", 3, variant)
        lab.grade({"a.bmp": "p1"})
    assert lab.cases("images", "needs_review") == {"p1": ("2", "true")}


def test_a_case_is_not_benign_while_an_array_that_holds_it_is_not_graded(lab):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    draw_array(lab.scans / "first.png", (1, 1, 1, 3)), draw_array(lab.scans / "second.png", (4, 1, 1, 1))
    (lab.scans / "first.csv").write_text("p1,p2\np3,p4")
    (lab.scans / "second.csv").write_text("p1,p2\np5,p6")
    (lab.scans / "list.csv").write_text("image,tma_map\nfirst.png,first.csv\nsecond.png,second.csv")
    with pytest.raises(KeyboardInterrupt):
        lab.grade(lab.scans / "list.csv", PAINTED_MPP, specimen="tma", on_progress=stop)
    assert lab.cases("highest_score") == {"p1": ("",), "p2": ("",), "p3": ("benign",), "p4": ("3+3",)}
    lab.grade(lab.scans / "list.csv", PAINTED_MPP, specimen="tma")
    assert [lab.cases("highest_score")[patient] for patient in ("p1", "p2")] == [("4+4",), ("benign",)]


@pytest.mark.parametrize("named", ["series/2.dcm", "series"])
def test_an_archived_dicom_series_keeps_its_one_row_however_it_is_named(lab, named):
    pixels = np.asarray(Image.open(lab.scan("a.bmp", 4)))
    (lab.scans / "series").mkdir()
    write_dicom(lab.scans / "series/1.dcm", [pixels], PAINTED_MPP, uid.ExplicitVRLittleEndian)
    write_dicom(lab.scans / "series/2.dcm", [pixels[::2, ::2]], 2 * PAINTED_MPP, uid.ExplicitVRLittleEndian)
    lab.grade({named: "p1"})
    (lab.scans / "series").rename(lab.top / "archive")
    lab.grade({named: "p1"})
    assert lab.summary("status", "score") == [("graded", "4+4")]


@pytest.mark.parametrize("other", ["p1,second,left", "p1,first,right"])
def test_a_copy_that_is_listed_for_another_case_or_part_does_not_take_the_slide_out_of_its_own(lab, other):
    def grade(*rows):
        (lab.scans / "list.csv").write_text("\n".join(["image,patient,case,part", *rows]))
        lab.grade(lab.scans / "list.csv", PAINTED_MPP)

    lab.scan("benign.bmp", 1)
    shutil.copy(lab.scan("cancer.bmp", 4), lab.scans / "copy.bmp")
    grade("benign.bmp,p1,first,left", "cancer.bmp,p1,first,left")
    grade(f"copy.bmp,{other}")
    assert sorted(lab.summary("case", "part", "score", "needs_review")) == [
        ("first", "left", "4+4", "true"),
        *sorted([("first", "left", "benign", "false"), (*other.split(",")[1:], "4+4", "true")]),
    ]


@pytest.mark.parametrize("replaced", ["a.bmp", "copy.bmp"])
def test_a_case_is_not_benign_while_a_file_of_no_case_has_taken_the_place_of_one_of_its_own(lab, replaced):
    shutil.copy(lab.scan("a.bmp", 1), lab.scans / "copy.bmp")
    lab.grade({"a.bmp": "p1", "copy.bmp": "p1"})
    assert lab.cases("highest_score") == {"p1": ("benign",)}
    lab.scan(replaced, 4)
    lab.grade(mpp=PAINTED_MPP)
    assert lab.cases("highest_score", "needs_review")["p1"] == ("", "true")
    assert lab.tables() == lab.rebuilt_tables()
    lab.grade({replaced: "p1"})
    assert lab.cases("highest_score") == {"p1": ("4+4",)}


def test_a_summary_that_is_graded_as_a_manifest_keeps_its_blocks(lab):
    lab.scan("a.bmp", 3)
    (lab.scans / "list.csv").write_text("image,patient,block\na.bmp,p1,A2")
    lab.grade(lab.scans / "list.csv", PAINTED_MPP)
    lab.grade(shutil.copy(lab.out / "summary.csv", lab.top / "again.csv"), PAINTED_MPP)
    assert lab.summary("patient", "block") == [("p1", "A2")]


@pytest.mark.parametrize("was_counted", [False, True], ids=["added later", "counted by 0.2"])
def test_what_browsing_leaves_in_a_slides_folder_does_not_make_it_another_slide(lab, was_counted):
    pixels = paint(np.pad(np.full((20, 60), 3, np.uint8), 8))
    slide = write_zarr(lab.scans / "a.zarr", {PAINTED_MPP: pixels.transpose(2, 0, 1)}, "cyx")
    extra = slide / "extra" if was_counted else lab.top / "extra"
    extra.write_bytes(b"icon positions")
    (folder,) = lab.grade()
    lab.confirm(folder, "4+4")
    extra.rename(slide / ".DS_Store")
    moved = slide.rename(lab.scans / "b.zarr")
    assert Cohort.open(lab.out, lab.scans).slide_path(folder) == moved
    assert list(lab.grade(rule="max")) == [folder]
    assert lab.summary("status", "reviewed_score") == [("graded", "4+4")]
