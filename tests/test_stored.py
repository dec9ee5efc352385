"""What users stored with a release must open whole in every later one.

Never regenerate the fixtures of a released format: add a folder for a new one, and a migration if it needs one.
"""

import os
import shutil
from pathlib import Path

import pytest
from labs import Lab, seeing

import gleason
from gleason.cohort import Cohort, save_review
from gleason.grading.corrections import as_reviewed, corrected
from gleason.results import load_review

STORED = Path(__file__).with_name("fixtures") / "format-1"
FOLDER = "slide"


def test_a_stored_result_and_its_review_open_whole(tmp_path):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    result, review = gleason.load_result(out / FOLDER), load_review(out, FOLDER)
    assert (result.score, len(result.foci), result.maps.classes.max()) == ("3+4", 2, 4)
    assert (review.is_for(result), review.measured.score, review.note) == (True, "3+5", "An example note.")
    (row,) = Cohort.open(out).rows
    assert (row.review_state, row.final.percent, row.flags) == ("confirmed", review.measured.percent, [])
    migrated = load_review(out, FOLDER)
    assert (migrated.measured, migrated.saved_at) == (review.measured, review.saved_at)
    for same in (review, migrated):
        measured = save_review(out, FOLDER, same).measured
        assert (measured.score, measured.tumour_mm2, measured.percent) == ("3+5", 0.141632, review.measured.percent)


def test_a_cohort_of_format_2_opens_whole(tmp_path):
    cohort = Cohort.open(shutil.copytree(STORED.with_name("format-2") / "out", tmp_path / "out"))
    assert [
        (row.result.patient, row.result.core, row.result.score, row.final.score, row.flags) for row in cohort.rows
    ] == [
        ("007", "", "3+4", "3+5", []),
        ("007", "", None, None, []),
        ("t1", "A1", "benign", "benign", []),
        ("t2", "A2", "3+3", "3+3", []),
        ("t3", "B1", "4+4", "4+5", []),
        ("t4", "B2", "5+5", "5+5", []),
    ]
    slide, core = cohort.rows[0], cohort.rows[-1]
    reviews = cohort.reviews(slide.folder)
    assert (slide.review_state, reviews.confirmed.reviewer, reviews.draft.score) == ("confirmed", "second", "4+5")
    assert reviews.confirmed.specimen == "biopsy"  # so its cores still count if it is graded again as a resection
    assert [(past.review.score, past.fate) for past in reviews.history] == [("3+3", "replaced")]
    assert corrected(cohort.result(slide.folder), reviews.confirmed).score == "3+5"
    assert cohort.array(core.folder).jpeg.startswith(b"\xff\xd8")


@pytest.mark.parametrize("stored", ["format-2/suspicious", "format-3"])
def test_suspicious_and_pending_slides_open_as_such_with_their_reviews(tmp_path, stored):
    lab = Lab(shutil.copytree(STORED.parent / stored, tmp_path / "lab"))
    cohort = Cohort.open(lab.out)
    assert lab.summary("status", "score", "grade_group", "review", "reviewed_score", "reviewed_grade_group") == [
        ("graded", "suspicious", "", "confirmed", "suspicious", ""),
        ("graded", "4+4", "4", "confirmed", "4+5", "5"),
        ("pending", "", "", "", "", ""),
    ]
    assert lab.cases("call", "highest_score") == {"p1": ("suspicious", ""), "p2": ("cancer", "4+5"), "p3": ("", "")}
    assert sorted(path.name for path in lab.out.glob("*.csv")) == ["cases.csv", "cores.csv", "summary.csv"]

    suspicious, cancer, _ = (row.folder for row in cohort.rows)
    result, review = gleason.load_result(lab.out / suspicious), load_review(lab.out, suspicious)
    for findings in (result, *result.cores, review.measured, *review.measured.cores):
        assert (findings.score, findings.grade_group) == ("suspicious", None)
    assert (review.is_for(result), review.note) == (True, "Levels are ordered.")
    reviews = cohort.reviews(cancer)
    assert corrected(cohort.result(cancer), reviews.confirmed).score == "4+5"
    first = reviews.others[0] if stored == "format-3" else reviews.history[0].review  # format 2 kept one reader
    assert (reviews.confirmed.cribriform, reviews.draft.score, first.score) == ("present", "5+4", "4+3")


@pytest.mark.parametrize("stored", ["format-2/suspicious", "format-3"])
def test_a_stored_review_is_frozen_before_its_slide_is_graded_again(tmp_path, stored):
    lab = Lab(shutil.copytree(STORED.parent / stored, tmp_path / "lab"))
    folder = Cohort.open(lab.out).rows[1].folder
    signed = as_reviewed(Cohort.open(lab.out).whole_row(folder))
    lab.scans.mkdir()
    shutil.copy(STORED.with_name("cancer.png"), lab.scans)  # not drawn anew, since each zlib writes other bytes
    lab.grade(mpp=2, model=seeing(1))
    row = Cohort.open(lab.out).whole_row(folder)
    assert (row.result.score, as_reviewed(row).score, as_reviewed(row).foci) == ("benign", "4+5", signed.foci)


@pytest.mark.parametrize(("seconds_later", "kept"), [(0, []), (3600, ["Seen by Al"])])
def test_outlines_of_format_2_are_kept_if_they_were_edited(tmp_path, seconds_later, kept):
    lab = Lab(shutil.copytree(STORED.parent / "format-2/suspicious", tmp_path / "lab"))
    (folder,) = lab.out.glob("cancer-*")
    (folder / "patterns.geojson").write_text("Seen by Al")
    os.utime(folder / "result.json", (1e9, 1e9))
    os.utime(folder / "patterns.geojson", (1e9, 1e9 + seconds_later))
    lab.scans.mkdir()
    shutil.copy(STORED.with_name("cancer.png"), lab.scans)
    lab.grade(mpp=2, model=seeing(1))
    assert [path.read_text() for path in folder.glob("patterns.*.geojson")] == kept


def test_a_stored_clean_up_that_its_rule_ignored_is_dropped():
    assert gleason.load_result(STORED.with_name("format-2") / "suspicious/alone").settings == gleason.Settings()


def test_a_stored_bundle_grades(core_slide):
    result = gleason.grade(core_slide, model=STORED / "bundle")
    assert (result.model.name, result.score) == ("fixture", "3+4")


def test_a_later_format_is_refused_by_name(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "bundle/card.json", tmp_path / "out" / FOLDER / "result.json"):
        path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(gleason.GleasonError, match="format version 99"):
        gleason.load_result(tmp_path / "out" / FOLDER)
    with pytest.raises(gleason.GleasonError, match="format version 99"):
        gleason.grade("slide.svs", model=tmp_path / "bundle")
