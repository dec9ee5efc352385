"""An output folder knows each slide by its content, and loses or misplaces nobody's work."""

import errno
import itertools
import multiprocessing
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import PAINTED_MPP, paint
from labs import MODEL, Lab, age_files, draw_array, killed_at, seeing
from PIL import Image

import gleason
from gleason.cohort import Cohort, ConflictError, export_reviews
from gleason.errors import SlideError
from gleason.files import content_id, sampled_id
from gleason.results import Corrections, load_review
from gleason.synthetic import write_pyramid
from gleason.thresholds import Thresholds


def never_run(pixels):
    raise AssertionError("the slide was examined again")


BLIND = replace(MODEL, predict=never_run)


def on_opening(monkeypatch, name, error):
    """Opening the file `name` to read all of it, unbuffered, raises `error`."""

    def open_or_fail(path, mode="r", buffering=-1, *rest, open_file=Path.open, **options):
        if path.name == name and buffering == 0:
            raise error
        return open_file(path, mode, buffering, *rest, **options)

    monkeypatch.setattr(Path, "open", open_or_fail)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    age_files(monkeypatch)
    return Lab(tmp_path / "project")


@pytest.fixture
def reviewed(lab):
    """The folder of patient 007's one slide, which the model calls benign and a reviewer 4+5."""
    lab.scan("a.bmp", 1)
    (folder,) = lab.grade({"a.bmp": "007"})
    lab.confirm(folder, "4+5")
    return folder


def test_a_content_id_sees_what_a_sample_misses(lab):
    first, second = lab.scan("a.bmp", 3), lab.scan("b.bmp", 4)
    assert sampled_id(first) == sampled_id(second)
    assert content_id(first) != content_id(second)
    assert content_id(first) == content_id(shutil.copy(first, lab.top / "copy"))
    assert content_id(lab.scans) == content_id(second, first)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: None,
        lambda text: text.splitlines()[0].encode(),
        lambda text: text.replace("007", "7").replace("benign", "bénin").encode("cp1252"),
        lambda text: "".join(f"{line},mine\n" for line in text.splitlines()).encode(),
    ],
    ids=["deleted", "row deleted", "saved by Excel", "column added"],
)
def test_an_edited_summary_is_kept_and_changes_nothing(lab, reviewed, edit, caplog):
    summary = lab.out / "summary.csv"
    edited = edit(summary.read_text())
    summary.write_bytes(edited) if edited else summary.unlink()
    lab.confirm(reviewed, "5+4")
    assert [path.read_bytes() for path in lab.out.glob("summary.*.csv")] == ([edited] if edited else [])
    assert ("kept as summary.edited-1.csv" in caplog.text) == bool(edited)
    lab.scan("b.bmp", 1, variant=1)
    lab.grade({"b.bmp": "007"})
    assert lab.cases("images", "highest_score") == {"007": ("2", "5+4")}


@pytest.mark.parametrize("name", ["report.html", "patterns.geojson"])
def test_an_edited_file_in_a_slide_s_folder_outlives_reviews_and_other_models(lab, name):
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade({"a.bmp": "007"})
    path = lab.out / folder / name
    edited = path.read_bytes() + b" "
    path.write_bytes(edited)
    lab.confirm(folder, "4+5")
    for value in (4, 5):
        lab.grade(model=seeing(value))
    assert [kept.read_bytes() for kept in path.parent.glob("*.e*-[0-9].*")] == [edited]
    assert path.read_bytes() != edited


def test_a_slide_confirmed_with_no_answer_and_graded_since_leaves_its_case_open(lab):
    lab.scan("a.bmp", 1)
    lab.scan("b.bmp", 4)
    patients = {"a.bmp": "007", "b.bmp": "007"}
    manifest = lab.manifest(patients)
    manifest.write_text(manifest.read_text().replace(f"b.bmp,007,{PAINTED_MPP}", "b.bmp,007,0.1"))
    _, (folder, result) = lab.grade(manifest).items()
    assert result.status == "not_gradable"
    lab.confirm(folder, None)
    lab.grade(patients)
    assert lab.cases("highest_score", "needs_review") == {"007": ("", "true")}


def test_a_case_asks_for_review_when_a_file_of_no_case_takes_its_slide_s_place(lab):
    lab.scan("a.bmp", 1)
    lab.grade({"a.bmp": "007"})
    assert lab.cases("needs_review") == {"007": ("false",)}
    lab.scan("a.bmp", 4)
    lab.grade(mpp=PAINTED_MPP)
    assert lab.cases("needs_review")["007"] == ("true",)


def test_a_report_follows_a_review_that_comes_back_from_a_backup(lab):
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade({"a.bmp": "007"})
    lab.confirm(folder, "4+5")
    backup, report = shutil.copytree(lab.out / "reviews", lab.top / "backup"), lab.out / folder / "report.html"
    signed = report.read_bytes()
    lab.confirm(folder, "5+3")
    shutil.copytree(backup, lab.out / "reviews", dirs_exist_ok=True)
    Cohort.open(lab.out)
    assert lab.summary("reviewed_score") == [("4+5",)]
    assert report.read_bytes() == signed


def grade_without_reading(lab, folder):
    with pytest.MonkeyPatch.context() as monkeypatch:
        age_files(monkeypatch)
        on_opening(monkeypatch, "a.bmp", AssertionError("the slide was read again"))
        return [result.status for result in lab.grade(model=BLIND).values()], Cohort.open(lab.out).slide_path(folder)


def test_an_untouched_slide_is_not_read_again_by_a_new_process(lab, reviewed):
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        assert fresh.apply(grade_without_reading, [lab, reviewed]) == (["graded"], lab.scans / "a.bmp")


def test_a_copied_project_counts_once_and_is_not_examined_again(lab, reviewed, tmp_path):
    copy = Lab(shutil.copytree(lab.top, tmp_path / "copy"))
    assert list(copy.grade(model=BLIND)) == [reviewed]
    assert copy.summary("status", "patient", "reviewed_score", "needs_review") == [("graded", "007", "4+5", "false")]
    assert gleason.load_result(copy.out / reviewed).path == str(copy.scans / "a.bmp")


def test_one_file_given_for_two_patients_is_reported_for_both(lab, reviewed):
    shutil.copy(lab.scans / "a.bmp", lab.scans / "b.bmp")
    (second,) = lab.grade({"b.bmp": "008"})
    assert lab.cases("highest_score", "needs_review") == {"007": ("4+5", "true"), "008": ("benign", "true")}
    assert "identical to b.bmp of 008" in lab.summary("message")[0][0]
    shutil.rmtree(lab.out / second)
    Cohort.open(lab.out)
    assert lab.cases("needs_review") == {"007": ("false",)}


def test_one_file_listed_for_two_parts_is_reported_and_empty_files_are_not_copies(lab):
    shutil.copy(lab.scan("a.bmp", 1), lab.scans / "b.bmp")
    (lab.scans / "c.bmp").touch(), (lab.scans / "d.bmp").touch()
    (lab.scans / "list.csv").write_text("image,patient,part\na.bmp,p1,A\nb.bmp,p1,B\nc.bmp,p2,\nd.bmp,p2,")
    for _ in range(2):
        lab.grade(lab.scans / "list.csv", PAINTED_MPP)
        assert ["identical" in message for (message,) in lab.summary("message")] == [True, True, False, False]


def test_a_slide_that_never_came_is_not_forgotten_for_a_namesake(lab):
    lab.scan("left/1.bmp", 1)
    lab.grade({"left/1.bmp": "p1", "right/1.bmp": "p1"})
    lab.grade()
    assert lab.cases("images", "highest_score") == {"p1": ("2", "")}
    (lab.scans / "left/1.bmp").unlink()
    shutil.rmtree(next(lab.out.glob("*/failed")).parent)
    lab.grade({"right/1.bmp": "p1", "left/1.bmp": "p1"})
    assert lab.cases("images", "highest_score") == {"p1": ("2", "")}


def test_a_manifest_corrects_a_patient(lab, reviewed):
    lab.grade({"a.bmp": "008"}, model=BLIND)
    assert lab.cases("highest_score") == {"008": ("4+5",)}
    assert "008" in (lab.out / reviewed / "result.json").read_text()
    (lab.top / "parts.csv").write_text("image,part\nscans/a.bmp,left")
    lab.grade(lab.top / "parts.csv", model=BLIND)
    assert lab.summary("patient", "part") == [("008", "left")]


def test_no_slide_is_graded_while_another_of_its_case_cannot_be_put_on_record(lab, monkeypatch):
    def write_or_fail(path, content, write=Path.write_bytes):
        if path.relative_to(lab.out).parts[0].startswith("b-"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    lab.scan("a.bmp", 1), lab.scan("b.bmp", 4)
    monkeypatch.setattr(Path, "write_bytes", write_or_fail)
    with pytest.raises(gleason.GleasonError, match="No space left"):
        lab.grade({"a.bmp": "p1", "b.bmp": "p1"})
    assert lab.cases("highest_score") == {"p1": ("",)}


@contextmanager
def full_disk():
    """Files can still be made, renamed and deleted, but take no bytes."""

    def open_or_fail(path, mode="r", *rest, open_file=Path.open, **options):
        if "r" not in mode:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, mode, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", open_or_fail)
        yield


def test_a_case_that_was_gaining_a_slide_when_the_disk_filled_is_not_benign(lab):
    lab.scan("a.bmp", 1), lab.scan("b.bmp", 4), lab.scan("c.bmp", 1, variant=1)
    folder, _ = lab.grade({"a.bmp": "p1", "c.bmp": "p2"})
    manifest = lab.manifest({"b.bmp": "p1"})
    with full_disk():
        with pytest.raises(gleason.GleasonError, match="No space left"):
            lab.grade(manifest)
        with pytest.raises(gleason.GleasonError, match="No space left"):
            lab.confirm(folder, "3+3")
    assert not [*lab.out.glob("cases.csv"), *lab.out.glob("cases/[!.]*")]
    Cohort.open(lab.out)
    assert lab.cases("call", "needs_review") == {"p1": ("", "true"), "p2": ("benign", "false")}
    lab.grade(manifest)
    assert lab.cases("images", "highest_score") == {"p1": ("2", "4+4"), "p2": ("1", "benign")}


def test_reading_writes_nothing_even_after_a_writer_was_killed(lab, reviewed):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in lab.out.rglob("*")}

    for step in itertools.count():
        with killed_at(step):
            lab.grade(rule="max")
        if (lab.out / reviewed / ".ready").exists():
            break
    before, cohort = files(), Cohort(lab.out)
    cohort.read()
    assert gleason.load_result(lab.out / reviewed).settings.rule == cohort.row(reviewed).result.settings.rule == "max"
    assert load_review(lab.out, reviewed).score == "4+5"
    assert files() == before


def test_an_archived_slide_keeps_its_result_and_review(lab, reviewed, tmp_path):
    (lab.scans / "a.bmp").rename(tmp_path / "kept.bmp")
    for model in (MODEL, replace(MODEL, graph_checksum="other").changed(checksum="other")):
        assert [result.status for result in lab.grade({"a.bmp": "007"}, model=model).values()] == ["graded"]
        assert lab.summary("folder", "reviewed_score") == [(reviewed, "4+5")]
    with pytest.raises(SlideError, match="no longer at"):
        Cohort.open(lab.out).slide_path(reviewed)
    assert Cohort.open(lab.out, slides=tmp_path).slide_path(reviewed) == tmp_path / "kept.bmp"


def test_another_slide_under_an_old_name_inherits_nothing(lab, reviewed):
    before = (lab.scans / "a.bmp").stat()
    os.utime(lab.scan("a.bmp", 3), ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SlideError, match="not the slide that was graded"):
        Cohort.open(lab.out).open_slide(reviewed)
    with pytest.raises(gleason.GleasonError):
        export_reviews(lab.out, lab.top / "reviewed.csv")
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("patient", "score", "reviewed_score") == [("007", "benign", "4+5"), ("", "3+3", "")]


def test_a_slide_that_is_replaced_during_its_run_fails(lab):
    def replace_it(pixels):
        lab.scan("a.bmp", 4)
        return MODEL.predict(pixels)

    lab.scan("a.bmp", 1), lab.scan("b.bmp", 3)
    first, second = lab.grade(mpp=PAINTED_MPP, model=replace(MODEL, predict=replace_it)).values()
    assert (first.message, second.score) == ("The file changed during the run; run it again.", "3+3")


def test_a_file_with_a_bad_sector_stops_no_other(lab, monkeypatch):
    lab.scan("a.bmp", 1), lab.scan("b.bmp", 3)
    on_opening(monkeypatch, "a.bmp", OSError(errno.EIO, "Input/output error"))
    first, second = lab.grade(mpp=PAINTED_MPP).values()
    assert (first.message, second.score) == ("Input/output error.", "3+3")


def test_the_latest_review_follows_a_slide_there_and_back(lab, reviewed):
    moved = lab.scans.rename(lab.top / "moved")
    (folder,) = lab.grade(moved)
    lab.confirm(folder, "3+4")
    moved.rename(lab.scans)
    lab.grade(rule="max")
    assert lab.summary("status", "patient", "reviewed_score") == [("graded", "007", "3+4")]


def test_deleting_a_folder_drops_its_result_and_the_review_waits_for_the_same_pixels(lab, reviewed):
    shutil.rmtree(lab.out / reviewed)
    (lab.scans / "a.bmp").rename(lab.top / "b.bmp")
    lab.scan("a.bmp", 3)
    lab.grade(mpp=PAINTED_MPP)
    assert lab.summary("score", "review") == [("3+3", "")]
    assert not (lab.out / "cases.csv").exists()
    lab.grade(lab.top / "b.bmp", PAINTED_MPP)
    assert lab.summary("score", "reviewed_score") == [("3+3", ""), ("benign", "4+5")]


def test_a_missing_or_broken_file_gives_way_to_the_whole_one(lab):
    lab.scans.mkdir(parents=True)
    (lab.scans / "broken.bmp").write_bytes(b"BM")
    patients = {"broken.bmp": "p1", "late.bmp": "p2"}
    assert [result.status for result in lab.grade(patients).values()] == ["failed", "failed"]
    lab.scan("broken.bmp", 3), lab.scan("late.bmp", 4)
    lab.grade(patients)
    assert lab.cases("images", "highest_score") == {"p1": ("1", "3+3"), "p2": ("1", "4+4")}
    assert len(list(lab.out.glob("*/slide.json"))) == 2


def test_a_manifests_scale_is_kept_and_an_options_only_if_the_file_has_none(lab):
    def scales(*arguments):
        return [result.slide.mpp[0] for result in lab.grade(*arguments).values()]

    write_pyramid(lab.scans / "b.tiff", np.asarray(Image.open(lab.scan("a.bmp", 3))), 2.5)
    assert (scales(None, 3), scales()) == ([3, 3], [3, 2.5])
    lab.grade({"b.tiff": "p1"})
    assert scales() == [3, PAINTED_MPP]


def test_a_stale_save_is_a_conflict_that_loses_nothing(lab):
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade({"a.bmp": "p1"})
    one_tab, other_tab = Cohort.open(lab.out), Cohort.open(lab.out)
    seen = one_tab.row(folder).version
    for _ in range(2):  # a double click
        one_tab.save_review(folder, Corrections(confirmed=True, score="4+5", reviewer="A"), seen)
    with pytest.raises(ConflictError, match="changed by A"):
        other_tab.save_review(folder, Corrections(cribriform="present", reviewer="B"), seen)
    with pytest.raises(ConflictError):
        other_tab.withdraw(folder, based_on=seen)
    reviews = other_tab.reviews(folder)
    assert (reviews.confirmed.score, reviews.draft) == ("4+5", None)
    assert [(past.fate, past.by, bool(past.review.cribriform)) for past in reviews.history] == [("conflict", "B", True)]

    seen = one_tab.row(folder).version
    lab.grade(rule="max")
    with pytest.raises(ConflictError, match="graded again"):
        one_tab.save_review(folder, Corrections(note="late"), seen)


def test_a_confirmed_review_counts_until_its_draft_is_confirmed_or_it_is_withdrawn(lab, reviewed):
    cohort = Cohort.open(lab.out)

    def counted():
        return (*lab.cases("highest_score")["007"], *lab.summary("review", "has_draft")[0])

    cohort.save_review(reviewed, Corrections(score="3+3"))
    assert counted() == ("4+5", "confirmed", "true")
    cohort.save_review(reviewed, Corrections(score="4+5"))
    assert counted() == ("4+5", "confirmed", "false")
    cohort.save_review(reviewed, Corrections(confirmed=True, score="3+4", note="A second look."))
    assert counted() == ("3+4", "confirmed", "false")
    assert "A second look." in (lab.out / reviewed / "report.html").read_text(encoding="utf-8")
    cohort.withdraw(reviewed, "A")
    assert (counted(), load_review(lab.out, reviewed)) == (("benign", "", ""), None)
    history = [(past.review.score, past.fate) for past in cohort.reviews(reviewed).history]
    assert history == [("3+3", "discarded"), ("4+5", "replaced"), ("3+4", "withdrawn")]


@pytest.mark.parametrize("cause", ["scale", "model"])
def test_a_review_that_a_regrade_contradicts_stands_with_a_second_opinion(lab, cause):
    def sees_no_cancer(pixels):
        return MODEL.predict(np.full_like(pixels, 150))

    lab.scan("a.bmp", 4)
    weaker = replace(MODEL, predict=sees_no_cancer, graph_checksum="weaker").changed(checksum="weaker")
    (lab.top / "bare.csv").write_text("image,patient\nscans/a.bmp,p1")
    (folder,) = lab.grade(lab.top / "bare.csv", **{"scale": {"mpp": 20}, "model": {"mpp": 2, "model": weaker}}[cause])
    lab.confirm(folder, "benign")
    assert lab.cases("highest_score", "needs_review") == {"p1": ("benign", "false")}
    lab.grade(mpp=PAINTED_MPP)
    assert lab.cases("highest_score", "needs_review") == {"p1": ("benign", "false")}
    assert lab.summary("score", "review") == [("4+4", "confirmed")]
    for text in (lab.summary("message")[0][0], next(lab.out.glob("cases/*.txt")).read_text(encoding="utf-8")):
        assert "says 4+4" in text


def test_a_killed_run_never_leaves_a_case_benign_beside_cancer(lab):
    lab.scan("a.bmp", 1), lab.scan("b.bmp", 4)
    lab.grade({"a.bmp": "p1"})
    seen = set()
    for step in range(0, 60, 5):
        attempt = Lab(shutil.copytree(lab.top, lab.top.with_name(f"attempt-{step}")))
        with killed_at(step):
            attempt.grade({"a.bmp": "p1", "b.bmp": "p1"})
        if list(attempt.out.glob("b-*/result.json")):
            assert attempt.cases("highest_score") != {"p1": ("benign",)}
        Cohort.open(attempt.out)
        seen.add(attempt.cases("images", "highest_score")["p1"])
    assert seen == {("1", "benign"), ("2", ""), ("2", "4+4")}


@pytest.mark.parametrize("file", ["result.json", "maps.npz", "slide.json"])
def test_a_failed_write_leaves_the_earlier_result_whole(lab, reviewed, monkeypatch, file):
    write, faults = Path.write_bytes, [OSError(errno.ENOSPC, "No space left on device")]

    def write_or_fail(path, content):
        if faults and path.name.endswith(file) and ".staging" in str(path):
            write(path, content[:10])
            raise faults.pop()
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_or_fail)
    ((folder, result),) = lab.grade(rule="max").items()
    assert gleason.load_result(lab.out / folder).status == result.status == "failed"
    earlier = gleason.load_result(lab.out / reviewed)
    assert (earlier.settings.rule, earlier.maps.classes.max()) == ("isup", 1)
    assert lab.cases("highest_score", "needs_review") == {"007": ("4+5", "true")}
    assert "No space left" in lab.summary("message")[0][0]
    lab.grade()
    assert lab.cases("needs_review") == {"007": ("false",)}
    assert [path.name for path in lab.out.glob(f"{reviewed}/.*")] == [".checksums"]


def test_a_damaged_file_flags_its_slide_alone(lab, reviewed):
    lab.scan("b.bmp", 3), lab.scan("c.bmp", 4)
    second, third = lab.grade({"b.bmp": "p2", "c.bmp": "p3"})
    (lab.out / "reviews" / f"{reviewed}.json").write_text("")
    (lab.out / second / "result.json").write_text("{")
    (lab.out / third / "slide.json").write_text("")
    Cohort.open(lab.out)
    expected = {"007": ("benign", "true"), "p2": ("", "true"), "p3": ("4+4", "false")}
    assert lab.cases("highest_score", "needs_review") == expected
    lab.grade()
    lab.confirm(reviewed, "4+5")
    assert lab.cases("highest_score") == {"007": ("4+5",), "p2": ("3+3",), "p3": ("4+4",)}
    assert (lab.out / "reviews" / f"{reviewed}.damaged-1.json").exists()


def test_a_rerun_mends_maps_that_were_cut_short(lab, reviewed):
    maps = lab.out / reviewed / "maps.npz"
    maps.write_bytes(maps.read_bytes()[:100])
    with pytest.raises(gleason.GleasonError, match="grade the slide again"):
        gleason.load_result(maps.parent)
    lab.grade()
    assert gleason.load_result(maps.parent).maps.classes.max() == 1


@contextmanager
def held_open(name):
    """As on Windows, where a file that a program has open cannot be replaced."""
    replace_file = os.replace

    def replace_unless_held(source, target):
        if Path(target).name == name:
            raise PermissionError(errno.EACCES, "Access is denied", name)
        replace_file(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace_unless_held)
        yield


def test_an_export_that_is_held_open_is_named_and_follows_later(lab, reviewed):
    with held_open("patterns.ome.tif"):
        (failure,) = lab.grade(rule="max").values()
        assert gleason.load_result(lab.out / reviewed).settings.rule == "max"
    assert "patterns.ome.tif" in failure.message
    Cohort.open(lab.out)
    assert [path.name for path in lab.out.glob(f"{reviewed}/.*")] == [".checksums"]


def test_a_table_that_excel_holds_stops_no_review(lab, reviewed, caplog):
    with held_open("summary.csv"):
        lab.confirm(reviewed, "5+5")
        lab.grade()
    assert "open in another program" in caplog.text
    assert "5+5" in (lab.out / "summary.new.csv").read_text()
    assert lab.cases("highest_score") == {"007": ("5+5",)}
    Cohort.open(lab.out)
    assert lab.summary("reviewed_score") == [("5+5",)]
    assert [path.name for path in lab.out.glob("summary*")] == ["summary.csv"]


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def without_flock(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)


def test_it_works_where_flock_does_not(lab, without_flock):
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade({"a.bmp": "p1"})
    lab.confirm(folder, "3+4")
    assert lab.cases("highest_score") == {"p1": ("3+4",)}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("without_flock", [errno.ENOLCK], indirect=True)
def test_only_one_run_is_admitted_where_flock_does_not_work(lab, without_flock):
    def start_another():
        with pytest.raises(gleason.GleasonError, match="another run"):
            lab.grade()

    lab.scan("a.bmp", 3)
    lab.grade({"a.bmp": "p1"}, on_progress=lambda done, total: done or start_another())
    assert lab.summary("score") == [("3+3",)]


def test_a_review_that_is_saved_during_a_run_reaches_the_tables(lab, reviewed):
    lab.scan("b.bmp", 3)
    lab.grade({"b.bmp": "p2"}, on_progress=lambda done, total: done == 1 and lab.confirm(reviewed, "5+5"))
    assert lab.cases("highest_score") == {"007": ("5+5",), "p2": ("3+3",)}


@pytest.mark.parametrize(
    "change",
    [{"rule": "max"}, {"specimen": "resection"}, {"model": MODEL.changed(thresholds=Thresholds(0.7, 4, 0.01, 0.01))}],
)
def test_other_settings_or_thresholds_reuse_the_examination(lab, change):
    image = lab.scan("a.bmp", 4)
    first = lab.grade({"a.bmp": "p1"})
    fresh = gleason.grade(image, PAINTED_MPP, **{"model": MODEL} | change)
    blind = replace(change.get("model", MODEL), predict=never_run)
    (again,) = lab.grade(**change | {"model": blind}).values()
    identity = {"image", "patient", "case", "content"}
    assert again.model_dump(exclude=identity) == fresh.model_dump(exclude=identity)
    assert [result.settings for result in first.values()] == [gleason.Settings()]


def test_an_array_keeps_its_patients_and_each_review_stays_on_its_tissue(lab, caplog):
    def grade(grid=None, **options):
        if grid:
            (lab.top / "map.csv").write_text(grid)
        return lab.grade(mpp=PAINTED_MPP, tma_map=lab.top / "map.csv" if grid else None, **options)

    draw_array(lab.scans / "array.png")
    lab.confirm(list(grade("p1,p2\np3,-", specimen="tma"))[2], "4+5")
    expected = [("A1", "p1", ""), ("A2", "p2", ""), ("B1", "p3", "4+5"), ("B2", "", "")]
    grade(specimen="tma", rule="max", model=BLIND)
    assert lab.summary("core", "patient", "reviewed_score") == expected
    assert "no patient at this position" in lab.summary("message")[3][0]

    (lab.top / "map.csv").write_text("q1,q2\nq3,q4")  # now another array's
    grade(model=replace(MODEL, graph_checksum="other").changed(checksum="other"))
    assert lab.summary("core", "patient", "reviewed_score") == expected
    assert "map.csv has changed, and is not used" in caplog.text

    (failed,) = grade("p1,p2,p3,p4,p5", specimen="tma")
    assert Cohort.open(lab.out).rows[0].flags
    assert "data:image/jpeg" in (lab.out / failed / "report.html").read_text(encoding="utf-8")
    assert lab.summary("core", "patient", "reviewed_score") == expected

    grade("position,patient\nB1,p1\nB2,p2\nC1,p3\nC2,p4", specimen="tma")
    assert [row for row in lab.summary("core", "patient", "reviewed_score") if row[2]] == [("C1", "p3", "4+5")]
    grade("p1,p2\np3,-", specimen="tma")
    assert lab.summary("core", "patient", "reviewed_score") == expected
    assert not list(lab.out.glob("*/C1"))


def test_a_notebook_grades_pixels_and_saves_the_result(lab, tmp_path):
    image = lab.scan("a.bmp", 4)
    with gleason.open_slide(image, PAINTED_MPP) as slide, Image.open(image) as picture:
        results = [gleason.grade(each, PAINTED_MPP, model=MODEL) for each in (image, picture, np.asarray(picture))]
        results.append(gleason.grade(slide, model=MODEL))
    assert {(result.score, result.tumour_mm2) for result in results} == {("4+4", results[0].tumour_mm2)}
    assert repr(results[0]).startswith("<Result a.bmp: 4+4")
    with pytest.raises(gleason.GleasonError, match="no scale"):
        gleason.grade(paint(np.ones((8, 8), np.uint8)), model=MODEL)

    gleason.save_result(results[0], tmp_path / "saved")
    results[2].save(tmp_path / "saved")
    assert not (tmp_path / "saved/report.html").exists()  # it was of the other result
    assert np.array_equal(gleason.load_result(tmp_path / "saved").maps.classes, results[2].maps.classes)
    ((folder, without_maps),) = lab.grade(mpp=PAINTED_MPP).items()
    with pytest.raises(gleason.GleasonError, match="has no maps"):
        without_maps.save(tmp_path / "saved")
    (tmp_path / "result.json").write_text("{}")
    for taken in (lab.out / folder, lab.out / "mine", tmp_path):
        with pytest.raises(gleason.GleasonError, match="choose another folder"):
            results[2].save(taken)
