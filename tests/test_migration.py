"""Folders of format 1 open with every result, patient and review, even if their migration is killed.

`fixtures/format-1/lab` was written by release 0.1.0 from painted slides, in a folder called /lab. Its reports and
exports are left out. After a manifest was graded and each slide reviewed, one slide was archived, one moved and
reviewed again, one replaced, one graded again and given a draft, and one's result.json emptied; one never opened.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from helpers import PAINTED_MPP
from labs import Lab, draw_slide, killed_at

import gleason
from gleason.cohort import Cohort
from gleason.errors import SlideError
from gleason.files import checksum, sampled_id
from gleason.grading.corrections import corrected
from gleason.viewer import make_app

STORED = Path(__file__).with_name("fixtures") / "format-1" / "lab"
EXPECTED = {
    ("reviewed.png", ""): ("007", "graded", "confirmed", "5+3"),
    ("archived.png", ""): ("007", "graded", "confirmed", "4+5"),
    ("damaged.png", ""): ("p4", "failed", "", None),
    ("broken.png", ""): ("p6", "failed", "confirmed", "4+3"),
    ("replaced.png", ""): ("p3", "graded", "", None),
    ("elsewhere.png", ""): ("p2", "graded", "confirmed", "3+4"),
    ("regraded.png", ""): ("p5", "graded", "confirmed", "3+3"),
    ("array.png", "A1"): ("t1", "graded", "", None),
    ("array.png", "A2"): ("t2", "graded", "", None),
    ("array.png", "B1"): ("t3", "graded", "confirmed", "4+5"),
    ("array.png", "B2"): ("t4", "graded", "", None),
}


def old_lab(top):
    shutil.copytree(STORED, top)
    for path in top.rglob("result.json"):
        path.write_text(path.read_text(encoding="utf-8").replace('"/lab', json.dumps(str(top))[:-1]), encoding="utf-8")
    # Its name, which release 0.1.0 made of the slide's path, is all that is left to place the emptied result.
    emptied, name = next(top.glob("out/damaged-*")), f"damaged-{checksum(str(top / 'scans/damaged.png'))[:8]}"
    summary = top / "out/summary.csv"
    summary.write_bytes(summary.read_bytes().replace(emptied.name.encode(), name.encode()))
    emptied.rename(emptied.with_name(name))
    return Lab(top)


@pytest.fixture
def lab(tmp_path):
    return old_lab(tmp_path / "lab")


def contents(lab):
    cohort = Cohort(lab.out)
    cohort.catch_up()
    rows = cohort.rows
    found = {
        (Path(row.result.image).name, row.result.core): (
            row.result.patient,
            row.result.status,
            row.review_state,
            row.confirmed and row.confirmed.measured.score,
        )
        for row in rows
    }
    assert len(found) == len(rows)
    return found


def folder_of(lab, stem):
    return next(lab.out.glob(f"{stem}-*")).name


def test_every_result_patient_and_review_opens_in_its_order(lab):
    summary = (lab.out / "summary.csv").read_bytes()
    assert list(contents(lab).items()) == list(EXPECTED.items())
    cohort = Cohort.open(lab.out)
    assert (lab.out / "summary.earlier-1.csv").read_bytes() == summary
    assert [past.review.score for past in cohort.reviews(folder_of(lab, "elsewhere")).history] == ["3+3"]
    regraded = cohort.reviews(folder_of(lab, "regraded"))
    assert (regraded.draft.note, regraded.confirmed.note, regraded.confirmed.outlines) == ("A draft.", "", [])
    assert regraded.history[0].review.note == "On an earlier result: focus 1 is 3."


def test_a_review_whose_map_is_lost_keeps_its_score_and_claims_none_of_the_new_foci(lab):
    client, folder = make_app(lab.out).test_client(), folder_of(lab, "regraded")
    file = Cohort.open(lab.out).review_file(folder)
    Cohort.open(lab.out).save_review(folder, file.entries_of(file.reviews.confirmed))  # which discards the draft
    shown = client.get(f"/api/results/{folder}").json
    assert (shown["slide"]["is_map_lost"], shown["findings"]["foci"]) == (True, [])
    assert shown["findings"]["score"] == shown["entries"]["score"] == "3+3"


@pytest.mark.parametrize("edit", [lambda text: "", lambda text: text.replace("007", "7")], ids=["emptied", "Excel"])
def test_only_a_damaged_results_patient_depends_on_the_summary(lab, edit):
    summary = lab.out / "summary.csv"
    summary.write_text(edit(summary.read_text(encoding="utf-8")), encoding="utf-8")
    assert contents(lab).items() >= {(key, value) for key, value in EXPECTED.items() if key[0] != "damaged.png"}


@pytest.mark.slow
@pytest.mark.ci
def test_a_migration_that_is_killed_at_any_step_is_finished_by_the_next_command(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda file: None)
    for step in itertools.count():
        lab = old_lab(tmp_path / str(step))
        with killed_at(step) as died:
            Cohort(lab.out).catch_up()
        assert contents(lab) == EXPECTED, step
        if not died:
            break
    assert step > 30


def test_a_rerun_examines_again_and_reviews_and_patients_stand(lab):
    lab.grade(mpp=PAINTED_MPP)
    lab.grade(lab.top / "arrays", specimen="tma")
    after = contents(lab)
    assert after.pop(("damaged.png", "")) == ("p4", "graded", "", None)
    assert {key: (value[0], value[3]) for key, value in after.items()} == {
        key: (value[0], value[3]) for key, value in EXPECTED.items() if key[0] != "damaged.png"
    }
    cohort, folder = Cohort.open(lab.out), folder_of(lab, "reviewed")
    result = cohort.result(folder)
    assert result.product_version == gleason.__version__
    assert corrected(result, cohort.reviews(folder).confirmed).score == "5+3"


def test_a_copied_project_counts_once_and_flags_a_slide_that_was_archived_from_the_original(lab, tmp_path):
    copy = Lab(shutil.copytree(lab.top, tmp_path / "copy"))
    shutil.copy(lab.top / "archive/archived.png", lab.scans)
    (copy.top / "list.csv").write_text("image,patient,part\nscans/reviewed.png,007,A\nscans/archived.png,007,B")
    assert [result.status for result in copy.grade(copy.top / "list.csv").values()] == ["graded", "failed"]
    stored = lab.out / folder_of(lab, "archived")
    (row,) = [row for row in Cohort.open(copy.out).rows if row.flags and row.result.patient == "007"]
    assert f"A file of the same name was graded in {stored.name}" in row.message
    shutil.rmtree(copy.out / row.slide_folder)
    copy.grade(copy.scans / "broken.png")
    assert contents(copy).keys() == EXPECTED.keys()


def test_a_review_that_was_set_aside_returns_to_its_own_slide(lab):
    lab.grade(lab.top / "archive", PAINTED_MPP)
    found = [
        (patient, score)
        for image, patient, score in lab.summary("image", "patient", "reviewed_score")
        if "archive" in image
    ]
    assert found == [("007", "4+5"), ("", "5+5")]


def test_another_slide_with_the_same_sample_is_told_apart_by_its_overview(tmp_path):
    lab = Lab(tmp_path)
    image = lab.scan("a.bmp", 3)
    (folder,) = lab.grade({"a.bmp": "p1"})
    stored = lab.out / folder / "result.json"
    stored.write_text(json.dumps(json.loads(stored.read_bytes()) | {"content": "", "sample": sampled_id(image)}))
    (lab.out / folder / "slide.json").unlink()
    assert Cohort.open(lab.out).slide_path(folder) == image
    draw_slide(image, 4)
    with pytest.raises(SlideError, match="not the slide"):
        Cohort.open(lab.out).slide_path(folder)
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("patient", "score") == [("p1", "3+3"), ("", "4+4")]
