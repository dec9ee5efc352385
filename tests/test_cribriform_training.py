"""Teaching a model to call cribriform glands. Drawn glands and features prove the path, and nothing about accuracy."""

import json

import cv2
import numpy as np
import pytest
import torch
from helpers import TINY, TINY_CLASSIFIER, save
from test_scores import QUICK, write_trident

from gleason.datasets import Entry, write_manifest
from gleason.grading import grade_entry
from gleason.labels import CRIBRIFORM
from gleason.models import load_bundle, load_model
from gleason.results import Settings
from gleason.synthetic import draw_tissue
from gleason.training.method import load_weights
from gleason.training.networks import build_network
from gleason.training.recipe import own_recipe
from gleason.training.run import train

pytestmark = pytest.mark.usefixtures("without_workers")

SHORT = {"augmentation": "none", "consistency": 0, "pasting": 0, "learning_rate": 0.01, "epochs": 2, "batch": 16}


def draw_glands(path, bands, seed):
    """Bands of 320 µm, from left to right. Cribriform is a sheet of cells with round holes. Returns the mask."""
    mask = np.tile(np.repeat(bands, 40).astype(np.uint8), (40, 1))
    pixels = draw_tissue(np.where(mask == CRIBRIFORM, 5, mask), seed)
    lattice = 24 * np.argwhere(mask[::3, ::3] == CRIBRIFORM)
    for y, x in lattice + np.random.default_rng(seed).integers(4, 13, lattice.shape):
        cv2.circle(pixels, (int(x), int(y)), 8, (243, 238, 243), -1)
    save(path, pixels)
    return mask


def called(bundle, image, **row):
    (result,) = grade_entry(Entry(image, **row), load_model(bundle.folder), Settings()).results
    return result


@pytest.mark.slow
@pytest.mark.parametrize("truth", ["outlines", "yes or no", "labelled patches"])
def test_a_model_of_pixels_learns_cribriform_glands(tmp_path, truth):
    entries = []
    for index in range(18):
        image, kind = tmp_path / f"{index}.png", (CRIBRIFORM, 4, 1)[index % 3]
        row = {"patient": f"p{index}", "mpp": 1, "split": ("train", "train", "validation")[index // 6]}
        if truth == "labelled patches":
            draw_glands(image, [kind], index)
            entries.append(Entry(image, label=min(kind, 4), cribriform=kind == CRIBRIFORM, **row))
            continue
        mask = draw_glands(image, np.roll([1, min(kind, 4), kind], index // 3), index)
        if truth == "yes or no":
            mask, row = mask.clip(max=4), row | {"cribriform": kind == CRIBRIFORM}
        masks = (save(tmp_path / f"{index}-mask.png", mask),)
        entries.append(Entry(image, masks, **{"cribriform": False if kind == 4 else None} | row))
    write_manifest(tmp_path / "list.csv", entries)
    if truth == "labelled patches":
        recipe, changes = "classification-paper", TINY_CLASSIFIER | SHORT | {"mpp": 0.5, "optimiser": "adamw"}
    else:
        recipe, changes = "compact", TINY | SHORT | {"margin": 0, "mpp": 1}
    bundle = train(tmp_path / "list.csv", tmp_path / "model", recipe, changes=changes | {"steps_per_epoch": 100})

    draw_glands(tmp_path / "with.png", [1, 4, 4, CRIBRIFORM], 100)
    draw_glands(tmp_path / "without.png", [1, 4, 4, 4], 101)
    result = called(bundle, tmp_path / "with.png", mpp=1)
    assert result.call == "cancer"
    is_called = result.maps.subtypes == CRIBRIFORM
    assert is_called[:, 120:].mean() > 0.6
    assert is_called[:, :120].mean() < 0.1
    assert called(bundle, tmp_path / "without.png", mpp=1).cribriform_mm2 == 0


def test_the_built_in_model_gains_the_output_and_keeps_its_answers():
    start, pixels = load_bundle(), torch.from_numpy(draw_tissue(np.full((12, 12), 4, np.uint8))[None])
    answers = []
    for cribriform in (False, True):
        recipe = own_recipe(start).changed(pretrained=False, cribriform=cribriform)
        network = build_network(recipe).eval()
        load_weights(network, start, recipe)
        answers.append(network(pixels).logits.softmax(dim=1).detach())
    before, after = answers
    assert (after[:, 4] < after[:, 2] / 5).all()
    assert after[:, 2] + after[:, 4] == pytest.approx(before[:, 2], abs=0.04)


def write_features(folder, name, columns, seed):
    """A core with that many columns of tiles: of benign tissue, pattern 3, other pattern 4, and cribriform."""
    kinds = np.tile(np.repeat(range(4), columns), 3)
    features = 6 * np.eye(16)[kinds] + np.random.default_rng(seed).normal(size=(len(kinds), 16))
    positions = [(256 * column, 256 * row) for row in range(3) for column in range(sum(columns))]
    return write_trident(folder, name, features.astype(np.float32), np.array(positions))


@pytest.mark.slow
def test_a_head_learns_them_from_a_yes_or_no_for_each_slide_and_evaluate_measures_it(cli, tmp_path, caplog):
    kinds = [("benign", (16, 0, 0, 0), ""), ("3+4", (8, 6, 2, 0), "no"), ("4+3", (8, 2, 6, 0), "no")]
    kinds += [("4+3", (8, 2, 3, 3), "yes")]
    lines = ["image,patient,mpp,score,cribriform"]
    for index, (score, columns, answer) in enumerate(kinds * 8):
        lines.append(f"{write_features(tmp_path, index, columns, index)},p{index},0.5,{score},{answer}")
    few = [line.replace("yes", "") for line in lines[:-1]] + lines[-1:]
    for name, table in (("all", lines), ("few", few)):
        (tmp_path / f"{name}.csv").write_text("\n".join(table))

    plain = train(tmp_path / "few.csv", tmp_path / "plain", changes=QUICK | {"validation_share": 0.1})
    assert "will not call cribriform glands" in caplog.text
    taught = train(tmp_path / "all.csv", tmp_path / "taught", changes=QUICK, start_from=plain.folder)

    unseen = write_features(tmp_path, "unseen", (6, 2, 6, 2), 100)
    assert called(plain, unseen, mpp=0.5).cribriform_mm2 is None
    result = called(taught, unseen, mpp=0.5)
    assert (result.score, result.cribriform_percent) == ("4+3", pytest.approx(25, abs=5))

    lines = ["image,mpp,cribriform", f"{unseen},0.5,yes"]
    for index, (columns, answer) in enumerate([((8, 2, 6, 0), "no"), ((8, 2, 6, 0), "yes"), ((8, 2, 3, 3), "")], 101):
        lines.append(f"{write_features(tmp_path, index, columns, index)},0.5,{answer}")
    (tmp_path / "test.csv").write_text("\n".join(lines))
    cli("evaluate", tmp_path / "test.csv", "--model", taught.folder, "-o", tmp_path / "evaluation")
    section = json.loads((tmp_path / "evaluation/metrics.json").read_text())["sections"]["cribriform"]
    assert section["confusion"] == [[1, 0], [1, 1]]
    assert "Slides: cribriform glands" in (tmp_path / "evaluation/report.html").read_text()
