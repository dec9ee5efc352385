"""The one runner, with toy jobs and through the commands that use it."""

import os
import shutil
from pathlib import Path

import h5py
import psutil
import pytest
from helpers import ORACLE, rows_of, save
from toy_jobs import Asking, Large, Toy, refuse

import gleason
from gleason.errors import UsageError
from gleason.models import encoder_of, load_bundle
from gleason.running.embedding import embed_slides
from gleason.running.inputs import find_inputs
from gleason.running.runner import Runner


@pytest.fixture(autouse=True)
def importable_jobs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def test_a_job_that_crashes_raises_or_is_refused_costs_no_other(capfd):
    jobs = [*map(Toy, ("crash", "one", "raise", "done")), Asking(refuse), Asking(os.getpid)]
    crashed, one, raised, done, refused, asked = Runner(cores=2).run(jobs)
    assert (one, done, refused, asked) == ("one with 1", "from before", "no room on the device", [os.getpid()] * 4)
    assert "crashed" in crashed
    assert "unexpected error" in raised and "odd" not in raised
    assert "ValueError: odd" in capfd.readouterr().err


@pytest.mark.parametrize(("runner", "job"), [(Runner(timeout=0.5), Toy("hang")), (Runner(), Toy("hang", Large()))])
def test_a_lone_job_that_hangs_is_given_up_when_the_user_or_its_network_says(runner, job):
    assert "after 0.5 s (--timeout)" in runner.run([Toy("done"), job])[1]


def test_a_worker_that_crashed_is_replaced_for_the_next_job():
    crashed, one = Runner(cores=1).run([Toy("crash"), Toy("one")])
    assert ("crashed" in crashed, one) == (True, "one with 1")


def test_a_loaded_model_grades_in_workers_after_its_folder_is_deleted(core_pixels, tmp_path):
    folder = shutil.copytree(load_bundle().folder, tmp_path / "model")
    model = gleason.load_model(folder)
    shutil.rmtree(folder)
    image = save(tmp_path / "a.png", core_pixels[200:700, 700:1200])
    (result,) = gleason.grade_cohort(image, tmp_path / "out", mpp=1, model=model).values()
    assert result.status == "graded"


def test_a_bundles_own_encoder_that_has_gone_is_refused_before_any_slide(core_slide, tmp_path):
    folder = shutil.copytree(load_bundle().folder, tmp_path / "model")
    encoder = encoder_of(load_bundle(folder))
    shutil.rmtree(folder)
    with pytest.raises(UsageError, match="not a model bundle"):
        embed_slides(find_inputs([core_slide], tmp_path / "out"), tmp_path / "out", encoder, Runner())


def test_a_lone_job_has_every_core_and_reports_its_progress():
    seen = []
    assert Runner(cores=4).run([Toy("one")], lambda done, total: seen.append(done)) == ["one with 4"]
    assert seen == [0, 0.5, 1]


def test_a_large_network_is_held_by_fewer_workers():
    assert Runner(cores=4, timeout=90).run([Toy("one", Large())] * 3) == ["one with 4"] * 3


def test_stopping_a_run_stops_the_jobs_that_are_running():
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt):
        Runner(cores=2).run([Toy("hang"), Toy("one")], interrupt)
    assert set(psutil.Process().children()) <= before


def test_a_manifests_scale_comes_before_the_option_in_grade_and_embed(cli, core_pixels, tmp_path):
    save(tmp_path / "a.png", core_pixels[200:700, 700:1200])
    (tmp_path / "m.csv").write_text("image,mpp\na.png,1\n")
    for command in ("grade", "embed"):
        assert cli(command, tmp_path / "m.csv", "--mpp", 2, "-o", tmp_path / command).status == 0
    (row,) = rows_of(tmp_path / "grade/summary.csv")
    assert gleason.load_result(tmp_path / "grade" / row["folder"]).slide.mpp == (1, 1)
    with h5py.File(next((tmp_path / "embed").rglob("a.h5"))) as file:
        assert file["coords"].attrs["level0_magnification"] == 10


@pytest.mark.parametrize(("device", "model"), [("gpu", None), ("gpu", ORACLE), ("cuda", ORACLE)])
def test_a_device_that_will_not_be_used_is_refused(device, model, core_slide, tmp_path):
    with pytest.raises(UsageError, match="device"):
        gleason.grade(core_slide, model=model, device=device)
    with pytest.raises(UsageError, match="device"):
        gleason.grade_cohort(core_slide, tmp_path, model=model, device=device)


@pytest.mark.parametrize("fields", [{"cleanup_um": 16}, {"specimen": "smear"}, {"rule": "max", "cleanup_um": -1}])
def test_settings_check_themselves(fields):
    with pytest.raises(UsageError):
        gleason.Settings(**fields)
