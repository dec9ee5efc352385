"""Runs over many slides, and what can go wrong in them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock
from helpers import GLEASON, PAINTED_MPP, rows_of, save, wait_for
from labs import Lab

import gleason
from gleason.cohort import Cohort
from gleason.synthetic import write_pyramid

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals")


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def slides(core_pixels, tmp_path):
    """Makes different files of one fragment of synthetic tissue, for the built-in model and its workers."""

    def make(*names):
        write_pyramid(tmp_path / ".fragment.tiff", core_pixels[256:512, 1024:1280], 1.0)
        for name in names:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes((tmp_path / ".fragment.tiff").read_bytes() + name.encode())
        return tmp_path / "in"

    return make


def stamps(out):
    return {path.parent.name.split("-")[0]: path.stat().st_mtime_ns for path in out.glob("*/result.json")}


def test_each_slide_gets_a_result_and_a_bad_one_stops_no_other(cli, slides):
    folder = slides("a/s.tif", "b/s.tif", "a/s.SVS", "x 1.8_é.ome.tif")
    for junk in ("empty.svs", "Thumbs.db", "._s.tif", "notes.txt"):
        (folder / junk).touch()
    for _ in range(2):  # the second time, the folder holds our own outputs too
        finished = cli("grade", folder, folder / "a/s.tif", "-o", folder / "out", "--cores", 1)
        assert (finished.status, "Unexamined" in finished.text) == (1, True)
        rows = rows_of(folder / "out/summary.csv")
        assert sorted(row["status"] for row in rows) == ["failed", *["graded"] * 4]
        assert len({row["folder"] for row in rows}) == 5
    assert [row["message"] for row in rows if row["status"] == "failed"] == ["The file is empty."]
    assert len(gleason.grade_cohort(folder / "b", folder / "b/other")) == 1
    assert len(gleason.grade_cohort(folder / "b", folder / "b")) == 1


def test_a_rerun_redoes_only_what_changed(lab):
    for name, value in zip("abc", (1, 3, 4), strict=True):
        lab.scan(f"{name}.bmp", value)
    lab.grade(mpp=PAINTED_MPP)
    first = stamps(lab.out)
    os.utime(lab.scans / "a.bmp", (1, 1))
    next(lab.out.glob("b-*/patterns.geojson")).unlink()
    (notes := next(lab.out.glob("b-*")) / "my notes.txt").write_text("mine")
    lab.grade()
    assert [name for name in "abc" if stamps(lab.out)[name] != first[name]] == ["b"]
    assert (notes.read_text(), notes.with_name("patterns.geojson").exists()) == ("mine", True)

    lab.grade(lab.scans / "c.bmp", rule="max")
    assert lab.summary("score", "call") == [("benign", "benign"), ("3+3", "cancer"), ("", "cancer")]


def test_a_stopped_run_lists_what_it_did_not_reach_only_in_cases(lab):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    lab.scan("a.bmp", 1), lab.scan("b.bmp", 4), lab.scan("c.bmp", 3)
    with pytest.raises(KeyboardInterrupt):
        lab.grade({"a.bmp": "p1", "b.bmp": "p1", "c.bmp": ""}, on_progress=stop)
    assert lab.summary("status") == [("graded",), ("pending",)]
    assert lab.cases("highest_score", "needs_review") == {"p1": ("", "true")}
    (_, (folder,)) = lab.summary("folder")
    assert gleason.load_result(lab.out / folder).status == "pending"
    lab.confirm(folder, "4+5")
    assert lab.cases("highest_score") == {"p1": ("4+5",)}
    Cohort.open(lab.out).withdraw(folder)
    lab.grade(lab.scans / "b.bmp")
    assert lab.cases("images", "highest_score") == {"p1": ("2", "4+4")}


def test_an_image_listed_twice_in_different_ways_is_a_wrong_call(cli, lab):
    lab.scan("a.bmp", 1)
    (lab.scans / "m.csv").write_text("image,case\na.bmp,c1\na.bmp,c2")
    finished = cli("grade", lab.scans / "m.csv", "-o", lab.out)
    assert (finished.status, "case c1 and c2" in finished.text) == (2, True)


def test_a_mirax_file_with_its_data_folder_is_one_slide(lab):
    (lab.scans / "s").mkdir(parents=True)
    for name in ("s.mrxs", "s/Slidedat.ini", "s/Data0000.dat"):
        (lab.scans / name).write_text("not really")
    assert [Path(each.image).name for each in lab.grade().values()] == ["s.mrxs"]


def test_a_manifest_gives_scales_and_cases_and_a_missing_image_fails_alone(lab):
    lab.scan("a.bmp", 3), lab.scan("b.bmp", 4)
    save(lab.scans / "glass.png", np.full((64, 64, 3), 255, np.uint8))
    lines = ["image,mpp,patient,part", "a.bmp,2,p1,left", "b.bmp,2,p1,right", "gone.svs,,p2,", "glass.png,1,p2,"]
    (lab.scans / "list.csv").write_text("\n".join(lines))
    results = lab.grade(lab.scans / "list.csv")
    assert [result.status for result in results.values()] == ["graded", "graded", "failed", "no_tissue"]
    assert [gleason.load_result(lab.out / folder, with_maps=False) for (folder,) in lab.summary("folder")] == [
        *results.values()
    ]
    cases = [(row["case"], row["part"], row["highest_score"]) for row in rows_of(lab.out / "cases.csv")]
    assert cases == [("p1", "", "4+4"), ("p1", "left", "3+3"), ("p1", "right", "4+4"), ("p2", "", "")]


@posix_only
def test_names_stay_text_in_pages_and_spreadsheets(lab, monkeypatch):
    names = ["<img src=x onerror=alert(1)>.bmp", "=1+1.bmp", os.fsdecode(b"caf\xe9.bmp")]
    for variant, name in enumerate(names[: 3 if sys.platform == "linux" else 2]):
        lab.scan(name, 3, variant)
    monkeypatch.chdir(lab.scans)
    first = lab.grade(".", PAINTED_MPP)
    assert list(lab.grade(".")) == list(first)
    assert {result.status for result in first.values()} == {"graded"}
    assert ("'=1+1.bmp",) in lab.summary("image")
    pages = "".join(path.read_text() for path in lab.out.rglob("*.html"))
    assert "&lt;img src=x" in pages
    assert "<img src=x" not in pages


@pytest.mark.slow
@pytest.mark.ci
def test_a_folder_in_use_and_somebody_elses_files_are_left_alone(cli, lab):
    command = ("grade", lab.scan("a.bmp", 1), "-o", lab.top)
    with FileLock(lab.top / ".lock"):
        assert "another run" in cli(*command).text
    for name in ("summary.csv", "cases.csv", "index.html"):
        (lab.top / name).write_text("my,own\n1,2\n")
        assert cli(*command).status == 2
        assert (lab.top / name).read_text() == "my,own\n1,2\n"
        (lab.top / name).unlink()


@pytest.mark.slow
@pytest.mark.ci
@posix_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_has_true_tables_and_resumes_to_the_same_results(slides, tmp_path, stop):
    folder, out = slides(*(f"{number}.tif" for number in range(12))), tmp_path / "out"
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C
    run = psutil.Popen([*GLEASON, "grade", folder, "-o", out, "--cores", "1"], stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    wait_for(lambda: len(stamps(out)) >= 2)
    run.send_signal(getattr(signal, stop))
    assert "Traceback" not in run.communicate(timeout=60)[1]  # which also waits for its worker to go
    if stop == "SIGKILL":
        Cohort.open(out)
    finished = stamps(out)
    assert run.returncode and len(finished) < 12
    assert {Path(row["image"]).stem for row in rows_of(out / "summary.csv")} == set(finished)
    results = gleason.grade_cohort(folder, out, model=gleason.load_model()).values()
    assert (len(results), len({result.digest for result in results})) == (12, 1)
    assert finished.items() <= stamps(out).items()


@pytest.mark.parametrize("kills_a_worker", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_cluster_gives_the_local_results(slides, tmp_path, kills_a_worker):
    from distributed import LocalCluster

    folder, out = slides(*(f"{number}.tif" for number in range(6))), tmp_path / "out"
    place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=kills_a_worker, **place) as cluster:
        victims = [cluster.workers[0].pid] if kills_a_worker else []

        def kill_one(done, total):
            if done and victims:
                psutil.Process(victims.pop()).kill()

        results = gleason.grade_cohort(folder, out, cluster=cluster.scheduler_address, on_progress=kill_one)
    assert not victims
    assert [result.digest for result in results.values()] == [gleason.grade(folder / "0.tif").digest] * 6
