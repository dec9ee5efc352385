"""Refitting the built-in model on drawn slides, and the scores that it refuses."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import rows_of, save

from gleason.models import load_bundle
from gleason.running.job import CRASHED, attempt
from gleason.synthetic import draw_tissue

SCORES = ["benign"] * 5 + ["4+4"] * 5


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for number, score in enumerate(SCORES):
        save(
            folder / f"{number}.png",
            draw_tissue(np.full((40, 40), 1 if score == "benign" else 4, np.uint8), seed=number),
        )
    return folder


def scored(slides, scores):
    rows = (f"{number}.png,{score},p{number},1" for number, score in enumerate(scores) if score)
    (slides / "scores.csv").write_text("\n".join(["image,score,patient,mpp", *rows]))
    return slides / "scores.csv"


@pytest.mark.slow
@pytest.mark.ci
def test_refitting_needs_no_torch_and_narrows_nothing_that_was_familiar(slides, tmp_path):
    program = "import sys; sys.modules.update(torch=None, sklearn=None, scipy=None); import gleason.__main__"
    arguments = [scored(slides, SCORES), "-o", tmp_path / "ours"]
    subprocess.run([sys.executable, "-c", program, "refit", *arguments], check=True)
    assert load_bundle(tmp_path / "ours").card.novelty_limit >= load_bundle().card.novelty_limit
    training = subprocess.run([sys.executable, "-c", program, "train", *arguments], capture_output=True, text=True)
    assert "pip install" in training.stderr


@pytest.mark.parametrize(("scores", "cause"), [(SCORES[::-1], "benign slides above"), (SCORES[::5] * 5, "than chance")])
def test_scores_that_the_model_does_not_follow_are_refused(cli, slides, tmp_path, without_workers, scores, cause):
    finished = cli("refit", scored(slides, scores), "-o", tmp_path / "ours")
    assert (finished.status, cause in finished.text, list(tmp_path.iterdir())) == (1, True, [])


def test_no_thresholds_are_fitted_on_the_slides_that_a_dead_worker_left(cli, slides, tmp_path, monkeypatch):
    def lose_the_last(jobs, *limits):
        yield from enumerate([*map(attempt, jobs[:-1]), jobs[-1].fail(CRASHED)])

    monkeypatch.setattr("gleason.running.runner.run_in_workers", lose_the_last)
    finished = cli("refit", scored(slides, SCORES), "-o", tmp_path / "ours")
    assert (finished.status, f"9.png: {CRASHED}" in finished.text, list(tmp_path.iterdir())) == (1, True, [])


def test_a_few_slides_prove_nothing_and_their_predictions_are_known_for_seen(cli, slides, tmp_path, without_workers):
    manifest = scored(slides, ["benign", "benign", "", "", "", "4+4"])
    assert "too few patients" in cli("refit", manifest, "-o", tmp_path / "ours").text
    cli("grade", manifest, "--model", tmp_path / "ours", "-o", tmp_path / "out")
    rows = rows_of(tmp_path / "out/summary.csv")
    assert {(row["model"], row["needs_review"], "too few" in row["message"]) for row in rows} == {
        ("ours", "true", True)
    }

    shutil.rmtree(tmp_path / "ours")
    for table, out in (("out/summary.csv", "first"), ("first/predictions.csv", "second")):
        finished = cli("evaluate", manifest, "--predictions", tmp_path / table, "-o", tmp_path / out)
        assert re.search(r"3 of these images and 3 of these patients .* new patients\.$", finished.text)


def test_patients_who_are_listed_for_testing_are_left_out(cli, slides, tmp_path, without_workers):
    rows = [f"{slides / f'{n}.png'},{SCORES[n]},p{n},1,train" for n in (0, 1, 5, 6)]
    rows.append(f"{slides / '7.png'},,p6,1,test")
    (tmp_path / "m.csv").write_text("\n".join(["image,score,patient,mpp,split", *rows]))
    cli("refit", tmp_path / "m.csv", "-o", tmp_path / "ours")
    assert [load_bundle(tmp_path / "ours").knows(patient) for patient in ("p5", "p6")] == [True, False]


def test_a_slide_that_is_listed_twice_counts_once_and_keeps_its_side(cli, slides, tmp_path, without_workers):
    rows = [f"{slides / f'{n}.png'},{SCORES[n]},p{n},1,{'test' if n == 6 else 'train'}" for n in (0, 1, 5, 6)]
    (tmp_path / "m.csv").write_text("\n".join(["image,score,patient,mpp,split", *rows]))
    again = [f"{slides / f'{n}.png'},{SCORES[n]},1" for n in (0, 6)]
    (tmp_path / "more.csv").write_text("\n".join(["image,score,mpp", *again]))
    cli("refit", tmp_path / "m.csv", tmp_path / "more.csv", "-o", tmp_path / "ours")
    assert load_bundle(tmp_path / "ours").card.metrics["threshold_slides"] == 3


def test_a_parts_score_never_goes_to_its_benign_slide(cli, slides, tmp_path, without_workers):
    save(tmp_path / "benign.png", draw_tissue(np.ones((40, 40), np.uint8), seed=10))
    rows = [f"{slides / f'{n}.png'},p{n},,1,{SCORES[n]}," for n in range(9)]
    cancer, benign = (f"{image},p9,A,1,,4+4" for image in (slides / "9.png", "benign.png"))
    (tmp_path / "more.csv").write_text(f"image,patient,mpp,score\n{slides / '9.png'},p9,1,4+4")
    for name, part in (("alone", [cancer]), ("beside", [cancer, benign])):
        (tmp_path / "m.csv").write_text("\n".join(["image,patient,part,mpp,score,part_score", *rows, *part]))
        cli("refit", tmp_path / "m.csv", tmp_path / "more.csv", "-o", tmp_path / name)
    assert load_bundle(tmp_path / "beside").card.thresholds == load_bundle(tmp_path / "alone").card.thresholds
