"""Runs over many slides, and what can go wrong in them."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from filelock import FileLock
from helpers import GLEASON, rows_of, save, wait_for

import gleason
from gleason.cohort import export_reviews, save_review
from gleason.results import Corrections

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")


@pytest.fixture
def slides(core_slide, tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(core_slide, tmp_path / "in" / name)
        return tmp_path / "in"

    return make


def stamps(out):
    return {path.parent.name.split("-")[0]: path.stat().st_mtime_ns for path in out.glob("*/result.json")}


def test_each_slide_gets_a_result_and_a_bad_one_stops_no_other(cli, slides):
    folder = slides("a/s.tif", "b/s.tif", "a/s.SVS", "x 1.8_é.ome.tif")
    for junk in ("empty.svs", "Thumbs.db", "._s.tif", "notes.txt"):
        (folder / junk).touch()
    for _ in range(2):  # the second time, the folder holds our own outputs too
        assert cli("grade", folder, folder / "a/s.tif", "-o", folder / "out").status == 1
        rows = rows_of(folder / "out/summary.csv")
        assert sorted(row["status"] for row in rows) == ["failed", *["graded"] * 4]
        assert len({row["folder"] for row in rows}) == 5
    assert [row["message"] for row in rows if row["status"] == "failed"] == ["The file is empty."]
    assert len(gleason.grade_cohort(folder / "b", folder / "b/other")) == 1
    assert len(gleason.grade_cohort(folder / "b", folder / "b")) == 1


def test_a_rerun_redoes_only_what_changed(slides, tmp_path):
    folder, out = slides("a.tif", "b.tif", "c.tif"), tmp_path / "out"
    gleason.grade_cohort(folder, out)
    first = stamps(out)
    gleason.grade_cohort(folder, out)
    assert stamps(out) == first

    os.utime(folder / "a.tif", (1, 1))
    next(out.glob("b-*/patterns.geojson")).unlink()
    (notes := next(out.glob("a-*")) / "my notes.txt").write_text("mine")
    gleason.grade_cohort(folder, out)
    assert [name for name in "abc" if stamps(out)[name] != first[name]] == ["a", "b"]
    assert notes.read_text() == "mine"

    gleason.grade_cohort(folder / "c.tif", out, rule="max")
    assert {Path(row["image"]).stem: bool(row["score"]) for row in rows_of(out / "summary.csv")} == {
        "a": True,
        "b": True,
        "c": False,
    }


def test_an_archived_slide_stays_in_its_case_and_a_moved_one_counts_once_with_its_review(slides, tmp_path):
    folder, out = slides("a.tif"), tmp_path / "out"
    save(folder / "glass.png", np.full((64, 64, 3), 255, np.uint8))

    def grade(*names):
        (folder / "m.csv").write_text("\n".join(["image,patient,mpp", *(f"{name},p1,1" for name in names)]))
        results = gleason.grade_cohort(folder / "m.csv", out)
        (case,) = rows_of(out / "cases.csv")
        return next(iter(results)), (case["images"], case["highest_score"])

    save_review(out, grade("a.tif")[0], Corrections(confirmed=True, score="5+5"))
    (folder / "a.tif").rename(folder / "b.tif")
    assert grade("glass.png")[1] == ("2", "5+5")
    assert grade("b.tif")[1] == ("2", "5+5")
    gleason.grade_cohort(folder, out, mpp=1)
    assert [row["case"] for row in rows_of(out / "summary.csv")] == ["p1", "p1"]

    shutil.copy(folder / "glass.png", folder / "b.tif")
    assert grade("b.tif")[1] == ("2", "")
    with pytest.raises(gleason.GleasonError, match="no confirmed review"):
        export_reviews(out, tmp_path / "reviewed.csv")


def test_a_failed_rerun_leaves_the_earlier_result_whole(core_pixels, tmp_path):
    image, out = save(tmp_path / "s.png", core_pixels), tmp_path / "out"
    (folder,) = gleason.grade_cohort(image, out, mpp=1)
    first = stamps(out)
    gleason.grade_cohort(image, out)
    (row,) = rows_of(out / "summary.csv")
    assert (row["status"], gleason.load_result(out / row["folder"]).status) == ("failed", "failed")
    assert gleason.load_result(out / folder).maps
    gleason.grade_cohort(image, out, mpp=1)
    assert ([row["status"] for row in rows_of(out / "summary.csv")], stamps(out)) == (["graded"], first)


def test_a_run_stopped_before_its_first_slide_writes_empty_tables(core_slide, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gleason.grade_cohort(core_slide, tmp_path, on_progress=stop)
    assert not rows_of(tmp_path / "summary.csv")


def test_a_case_is_not_summed_up_without_the_slides_that_a_stopped_run_never_reached(slides):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    folder = slides("a.tif", "b.tif")
    (folder / "m.csv").write_text("image,patient\na.tif,p1\nb.tif,p1")
    with pytest.raises(KeyboardInterrupt):
        gleason.grade_cohort(folder / "m.csv", folder / "out", cores=1, on_progress=stop)
    assert "1 of its 2 images could not be examined" in rows_of(folder / "out/cases.csv")[0]["message"]


def test_an_image_listed_twice_in_different_ways_is_a_wrong_call(cli, slides):
    folder = slides("a.tif")
    (folder / "m.csv").write_text("image,case\na.tif,c1\na.tif,c2")
    finished = cli("grade", folder / "m.csv", "-o", folder / "out")
    assert (finished.status, "case c1 and c2" in finished.text) == (2, True)


def test_two_dicom_series_in_a_folder_are_two_slides_by_folder_or_by_any_file(shared, tmp_path):
    for path in [*shared.glob("formats/dicom/openslide-boxes/*"), *shared.glob("formats/dicom/camelyon/*")]:
        shutil.copy(path, tmp_path)
    by_folder = gleason.grade_cohort(tmp_path, tmp_path / "out")
    assert len(by_folder) == 2
    assert set(gleason.grade_cohort(tmp_path / "boxes_1.dcm", tmp_path / "out")) < set(by_folder)


def test_a_mirax_file_with_its_data_folder_is_one_slide(tmp_path):
    (tmp_path / "s").mkdir()
    for name in ("s.mrxs", "s/Slidedat.ini", "s/Data0000.dat"):
        (tmp_path / name).write_text("not really")
    assert [Path(each.image).name for each in gleason.grade_cohort(tmp_path, tmp_path / "out").values()] == ["s.mrxs"]


def test_a_manifest_gives_scales_and_cases_and_a_missing_image_fails_alone(cli, slides, core_pixels):
    folder = slides("a.tif")
    save(folder / "b.png", core_pixels)
    save(folder / "glass.png", np.full((64, 64, 3), 255, np.uint8))
    lines = ["image,mpp,patient,part", "a.tif,,p1,left", "b.png,1,p1,right", "gone.svs,,p2,", "glass.png,1,p2,"]
    (folder / "list.csv").write_text("\n".join(lines))
    assert cli("grade", folder / "list.csv", "-o", folder / "out").status == 1
    score = rows_of(folder / "out/summary.csv")[0]["score"]
    cases = rows_of(folder / "out/cases.csv")
    assert [(row["case"], row["part"], row["positive_cores"], row["cores"], row["highest_score"]) for row in cases] == [
        ("p1", "", "2", "2", score),
        ("p1", "left", "1", "1", score),
        ("p1", "right", "1", "1", score),
        ("p2", "", "0", "0", ""),
    ]
    assert "could not be examined" in cases[3]["message"]


@posix_only
def test_names_stay_text_in_pages_and_spreadsheets(cli, slides, monkeypatch):
    names = ["<img src=x onerror=alert(1)>.tif", "=1+1.tif", os.fsdecode(b"caf\xe9.tif")]
    monkeypatch.chdir(slides(*names[: 3 if sys.platform == "linux" else 2]))
    assert cli("grade", ".", "-o", "out").status == 0
    assert "'=1+1.tif" in [row["image"] for row in rows_of(Path("out/summary.csv"))]
    pages = "".join(path.read_text() for path in Path("out").rglob("*.html"))
    assert "&lt;img src=x" in pages
    assert "<img src=x" not in pages


def test_a_folder_in_use_and_somebody_elses_files_are_left_alone(cli, core_slide, tmp_path):
    with FileLock(tmp_path / ".lock"):
        assert "another run" in cli("grade", core_slide, "-o", tmp_path).text
    for name in ("summary.csv", "cases.csv", "index.html"):
        (tmp_path / name).write_text("my,own\n1,2\n")
        assert cli("grade", core_slide, "-o", tmp_path).status == 2
        assert (tmp_path / name).read_text() == "my,own\n1,2\n"
        (tmp_path / name).unlink()


@pytest.mark.parametrize("writes", range(6))
def test_a_full_disk_leaves_no_half_result_and_a_rerun_recovers(cli, core_slide, tmp_path, monkeypatch, writes):
    room, write = iter(range(writes)), Path.write_bytes

    def write_until_full(path, content):
        if next(room, None) is None:
            write(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        finished = cli("grade", core_slide, "-o", tmp_path)
    assert finished.status == 1
    assert "No space left" in finished.text
    assert not [*tmp_path.glob("*/result.json"), *tmp_path.glob("*/**/.*")]
    assert cli("grade", core_slide, "-o", tmp_path).status == 0


@posix_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_resumes_to_the_same_results(slides, tmp_path, stop):
    folder, out = slides(*(f"{number}.tif" for number in range(12))), tmp_path / "out"
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C
    run = subprocess.Popen([*GLEASON, "grade", folder, "-o", out], stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    wait_for(lambda: len(stamps(out)) >= 2)
    run.send_signal(getattr(signal, stop))
    assert "Traceback" not in run.communicate(timeout=60)[1]
    finished = stamps(out)
    assert len(finished) < 12
    if stop == "SIGINT":
        assert {Path(row["image"]).stem for row in rows_of(out / "summary.csv")} <= set(finished)
    results = gleason.grade_cohort(folder, out).values()
    assert (len(results), len({result.digest for result in results})) == (12, 1)
    assert finished.items() <= stamps(out).items()


@posix_only
def test_a_reader_that_hangs_or_crashes_costs_one_slide(slides, tmp_path):
    folder = slides("b.tif", "d.tif")
    for name in ("a.tif", "c.tif"):
        os.mkfifo(folder / name)  # reading one waits for ever
    run = subprocess.Popen([*GLEASON, "grade", folder, "-o", tmp_path / "out", "--cores", "1", "--timeout", "8"])

    def reader_of_a():
        try:
            return os.open(folder / "a.tif", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    pipe = wait_for(reader_of_a)
    psutil.Process(run.pid).children()[0].kill()
    os.close(pipe)
    assert run.wait(timeout=120) == 1
    rows = rows_of(tmp_path / "out/summary.csv")
    assert [row["status"] for row in rows] == ["failed", "graded", "failed", "graded"]
    assert "crashed" in rows[0]["message"]
    assert "--timeout" in rows[2]["message"]


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(slides, core_slide, tmp_path):
    from distributed import LocalCluster

    folder, out = slides(*(f"{number}.tif" for number in range(8))), tmp_path / "out"
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        victims = [cluster.workers[0].pid]

        def kill_one(done, total):
            if done and victims:
                psutil.Process(victims.pop()).kill()

        results = gleason.grade_cohort(folder, out, cluster=cluster.scheduler_address, on_progress=kill_one)
    assert not victims
    assert [result.digest for result in results.values()] == [gleason.grade(core_slide).digest] * 8


def test_nothing_from_the_header_or_label_reaches_an_output_and_no_connection_is_opened(core_pixels, tmp_path):
    secret, label = "DOE^JANE", np.full((400, 400, 3), (0, 255, 0), np.uint8)
    with tifffile.TiffWriter(tmp_path / "s.svs") as tiff:
        header = f"Aperio Image\n|MPP = 1.0|Patient = {secret}"
        tiff.write(core_pixels, tile=(256, 256), compression="jpeg", description=header, software=secret, metadata=None)
        tiff.write(core_pixels[::8, ::8], description=header, metadata=None)
        tiff.write(label, description=f"Aperio Image\nlabel {secret}", subfiletype=1, metadata=None)
    script = """
import os, sys
forbidden = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
sys.addaudithook(lambda event, _: event in forbidden and os._exit(9))
import gleason
gleason.grade_cohort("s.svs", "out", asap=True)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not any(secret.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    maps = gleason.load_result(next((tmp_path / "out").glob("s-*"))).maps
    for jpeg in (maps.overview, *maps.close_ups.values()):
        assert gleason.pictures.from_jpeg(jpeg)[..., 2].min() > 20  # the label has no blue
