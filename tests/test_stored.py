"""What users stored with format version 1 must open whole in every later release.

Never regenerate `fixtures/format-1`: add a folder for a new format, and a migration if this one needs it.
"""

import shutil
from pathlib import Path

import pytest

import gleason
from gleason.cohort import save_review
from gleason.results import load_review
from gleason.viewer import make_app

STORED = Path(__file__).with_name("fixtures") / "format-1"
FOLDER = "slide"


def test_a_stored_result_and_its_review_open_whole(tmp_path):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    result, review = gleason.load_result(out / FOLDER), load_review(out, FOLDER)
    assert (result.score, len(result.foci), result.maps.classes.max()) == ("3+4", 2, 4)
    assert (review.state(result), review.final_score, review.note) == ("confirmed", "3+5", "An example note.")
    assert make_app(out).test_client().get(f"/api/results/{FOLDER}").json["review"]["is_current"]
    assert save_review(out, FOLDER, review).measured == review.measured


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
