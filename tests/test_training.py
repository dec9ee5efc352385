"""Training on masks, from random weights on synthetic tissue."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tifffile
import torch
import toy_training
from helpers import TINY, TINY_CLASSIFIER, paint, rows_of, save, write_dataset
from slide_files import write_zarr

import gleason
from gleason.datasets import read_manifest
from gleason.errors import UsageError
from gleason.labels import BENIGN, GROUP_VALUES
from gleason.models import load_bundle, load_model, run_folder
from gleason.models.pixel_model import PixelGraph
from gleason.synthetic import draw_tissue
from gleason.training.from_masks.examples import load_examples
from gleason.training.from_masks.network import train_network
from gleason.training.from_masks.sampling import make_plan
from gleason.training.held_out import gather_all
from gleason.training.loop import Run
from gleason.training.networks import build_network
from gleason.training.recipe import Recipe, adapting_recipe, load_recipe
from gleason.training.run import train

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


class Stop(Exception):
    pass


def settings(changes):
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), patients=15)


@pytest.mark.slow
@pytest.mark.ci
def test_the_hybrid_loss_learns_the_synthetic_masks_and_the_bundle_is_whole(cli, manifest, tmp_path, without_workers):
    changes = TINY | {
        "augmentation": "none",
        "consistency": 0,
        "epochs": 2,
        "steps_per_epoch": 120,
        "learning_rate": 0.01,
        "margin": 0,
        "mpp": 1,
    }
    changes |= {"test_share": 0.25, "validation_share": 0.3, "batch": 16}
    assert cli("train", manifest, "-o", tmp_path / "bundle", *settings(changes)).status == 0
    run, bundle = run_folder(tmp_path / "bundle"), load_bundle(tmp_path / "bundle")
    first, last = rows_of(run / "curves.csv")
    assert float(last["train_loss"]) < float(first["train_loss"])
    assert bundle.card.metrics["int8_agreement"] >= 0.98

    held_out = gleason.evaluate(run / "test.csv", tmp_path / "test", model=bundle.folder)
    assert held_out.sections["pixels"].metrics["mean_dice"].value > 0.8
    assert held_out.patients_in_training == 0
    assert gleason.evaluate(run / "validation.csv", tmp_path / "seen", model=bundle.folder).patients_in_training > 0

    weights = safetensors.torch.load(bundle.read("weights.fp16.safetensors"))
    build_network(load_recipe(bundle.folder / "recipe.json")).load_state_dict(weights)
    assert not any(
        str(tmp_path).encode() in path.read_bytes() or b"site-packages" in path.read_bytes()
        for path in bundle.folder.iterdir()
    )


@pytest.mark.slow
@pytest.mark.ci
def test_cross_validation_judges_each_image_once_by_a_model_that_never_saw_it(cli, manifest, tmp_path, without_workers):
    changes = TINY | {"epochs": 1, "steps_per_epoch": 2, "folds": 2, "margin": 0}
    finished = cli("train", manifest, "-o", tmp_path / "bundle", *settings(changes))
    run, card = run_folder(tmp_path / "bundle"), load_bundle(tmp_path / "bundle").card
    assert "(15 held out) Cross-validated" in finished.text
    assert card.metrics["threshold_slides"] == 15
    assert "patients" not in json.loads((tmp_path / "bundle/card.json").read_text())["training_data"]
    assert "lab-1" in (run / "cross-validation/report.html").read_text()
    again = gleason.evaluate(manifest, tmp_path / "again", predictions=run / "cross-validation/predictions.csv")
    assert (again.sections["detection"].count, again.warnings) == (15, [])
    assert (card.name, card.is_unproven) == ("bundle", True)  # only three patients are benign
    for fold in run / "fold-1", run / "fold-2":
        held_out = gleason.evaluate(fold / "validation.csv", fold / "check", model=fold / "bundle")
        assert held_out.images_in_training == 0
        assert load_bundle(fold / "bundle").card.metrics["threshold_slides"] == 15 - held_out.sections["pixels"].count


def test_the_bundled_int8_graph_agrees_with_its_floating_point_graph_on_real_tissue(shared):
    with gleason.open_slide(shared / "data/tolkach/regions/01.jpg", 1) as slide:
        pixels = slide.read(gleason.geometry.Box(0, 0, 1024, 896), 1)[None]
    exact = PixelGraph(load_bundle().read("model.float.onnx"))(pixels).probabilities
    assert np.mean(load_model().predict(pixels).probabilities.argmax(axis=3) == exact.argmax(axis=3)) >= 0.97


@pytest.mark.slow
def test_the_bundled_model_adapts_to_a_labs_own_images_and_shows_before_and_after(cli, tmp_path, without_workers):
    manifest = write_dataset(tmp_path / "lab", patients=15)
    # This lab's scanner states half its true scale, so the built-in model sees glands of the wrong size.
    manifest.write_text(re.sub(r",1$", ",0.5", manifest.read_text(), flags=re.MULTILINE))
    changes = {
        "epochs": 1,
        "steps_per_epoch": 30,
        "batch": 4,
        "patch": 96,
        "validation_patches": 8,
        "learning_rate": 0.0005,
    }
    changes |= {"licence": "MIT", "credit": "Our lab."}
    finished = cli("train", manifest, "--from", "default", "-o", tmp_path / "ours", *settings(changes))
    card, original = load_bundle(tmp_path / "ours").card, load_bundle().card
    before, after = (card.metrics[key]["pixels"]["metrics"]["mean_dice"]["value"] for key in ("test_before", "test"))
    assert after > before
    assert f"Mean Dice {before:.3f}" in finished.text
    assert card.licence == f"{original.licence} AND MIT"
    assert card.training_data.credit == f"{original.training_data.credit} Our lab."
    assert set(card.training_data.images) > set(original.training_data.images)


@pytest.fixture(scope="module")
def adapted(manifest, tmp_path_factory):
    """The built-in model after one step of another recipe, on slides that are OME-Zarr folders."""
    folder, lines = tmp_path_factory.mktemp("adapted"), ["image,mask,patient,site"]
    for number in range(5):
        with gleason.open_slide(manifest.with_name(f"{number}.png"), 1) as slide:
            planes = slide.read(slide.box(1), 1).transpose(2, 0, 1)
        image = write_zarr(folder / f"{number}.ome.zarr", {1: planes}, "cyx")
        lines.append(f"{image},{manifest.with_name(f'{number}-mask.png')},p{number},zarr")
    (folder / "m.csv").write_text("\n".join(lines))
    changes = {"epochs": 1, "steps_per_epoch": 1, "batch": 2, "patch": 32, "validation_patches": 2, "margin": 0}
    return gleason.train(folder / "m.csv", folder / "ours", "compact", changes=changes, start_from="default")


def test_ome_zarr_slides_are_trained_on(adapted):
    assert adapted.card.training_data.images_by_site["zarr"] == 5


def test_an_evaluation_knows_a_folder_slide_that_was_trained_on_under_any_name(adapted, tmp_path, without_workers):
    shutil.copytree(adapted.folder.with_name("0.ome.zarr"), tmp_path / "copy.zarr")
    write_zarr(tmp_path / "new.zarr", {1: draw_tissue(np.ones((32, 32), np.uint8), 9).transpose(2, 0, 1)}, "cyx")
    (tmp_path / "m.csv").write_text("image,score\ncopy.zarr,benign\nnew.zarr,benign")
    evaluation = gleason.evaluate(tmp_path / "m.csv", tmp_path / "out", model=adapted.folder)
    assert evaluation.images_in_training == 1
    assert "were in the model's training data" in evaluation.warnings[0]


def test_a_model_keeps_the_licence_it_started_from_under_any_recipe(adapted):
    assert (adapted.card.licence, adapted.card.training_data.credit[:6]) == ("CC BY-NC-SA 4.0", "PANDA:")
    assert adapted.card.novelty_limit == load_bundle().card.novelty_limit  # too few images are held out to fit another


def test_another_organ_does_not_widen_what_counts_as_familiar(manifest, without_workers):
    entries, model = read_manifest(manifest)[:4], load_model()
    evidence = gather_all(entries, model, lambda done, total: None, ["lab-1"])
    assert [each.novelty is None for each in evidence] == [entry.site == "lab-1" for entry in entries]


def test_an_adapted_network_keeps_a_share_of_the_weights_it_started_from(manifest, tmp_path):
    start = load_bundle()
    brief = adapting_recipe(start).changed(epochs=1, steps_per_epoch=2, batch=2, patch=96, validation_patches=2)
    examples = load_examples(read_manifest(manifest), brief)
    plan = make_plan(examples, examples, brief)
    original = safetensors.torch.load(start.read("weights.fp16.safetensors"))

    def moves(share):
        run = Run(tmp_path / str(share), "brief")
        trained = train_network(plan, brief.changed(start_share=share), run, tmp_path / "features", start)
        return torch.cat(
            [(own.detach() - original[name]).flatten() for name, own in trained.network.named_parameters()]
        )

    freely = moves(0)
    assert freely.abs().max() > 1e-5
    assert torch.allclose(moves(0.25), 0.75 * freely, atol=1e-6)


@pytest.mark.parametrize(("label", "cause"), [("4", "background=benign"), ("benign", "labelled cancer")])
def test_labels_of_one_kind_alone_are_refused(cli, manifest, tmp_path, label, cause):
    rows = (f"{manifest.parent}/{number}.png,{label},p{number},1" for number in range(6))
    (tmp_path / "m.csv").write_text("\n".join(["image,label,patient,mpp", *rows]))
    finished = cli("train", tmp_path / "m.csv", "--from", "default", "-o", tmp_path / "ours")
    assert (finished.status, cause in finished.text) == (2, True)


def first_step(manifest, out):
    """Train until a checkpoint is written."""

    def stop(stage, done, total):
        if stage == "Exporting":
            raise Stop

    with pytest.raises(Stop):
        train(manifest, out, load_recipe("compact", TINY | {"epochs": 1, "steps_per_epoch": 1}), stop)


def test_a_correction_anywhere_in_a_large_tiff_mask_is_seen(tmp_path):
    mask = np.full((800, 800), 3, np.uint8)
    mask[400:] = 1
    save(tmp_path / "a.png", paint(np.ones((200, 200), np.uint8)))
    save(tmp_path / "b.png", paint(np.ones((40, 40), np.uint8)))
    lines = ("image,mask,label,patient,split,mpp", "a.png,m.tif,,a,train,2", "b.png,,3,b,validation,2")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    tifffile.imwrite(tmp_path / "m.tif", mask)
    first_step(tmp_path / "m.csv", tmp_path / "bundle")
    first_step(tmp_path / "m.csv", tmp_path / "bundle")
    mask[200:220] = 4  # far from the file's start, middle and end
    tifffile.imwrite(tmp_path / "m.tif", mask)
    with pytest.raises(UsageError, match="other data"):
        first_step(tmp_path / "m.csv", tmp_path / "bundle")


def test_a_stopped_run_resumes_to_the_same_weights(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("gleason.training.loop.CHECKPOINT_SECONDS", 0)
    recipe = load_recipe("compact", TINY | {"epochs": 2, "steps_per_epoch": 4, "micro_batch": 4})
    starts = []

    def run_until(name, last, recipe=recipe):
        steps = []

        def stop(stage, done, total):
            if stage != "Training":
                return
            steps.append(done)
            if done == last:
                raise Stop

        with pytest.raises(Stop):
            train([manifest], tmp_path / name, recipe, stop)
        starts.append(steps[0])
        return torch.load(run_folder(tmp_path / name) / "checkpoint.pt")["network"]

    straight, *_, resumed = run_until("a", 8), run_until("b", 2), run_until("b", 4), run_until("b", 8)
    assert starts == [0, 0, 2, 4]
    assert all(torch.equal(straight[name], resumed[name]) for name in straight)
    with pytest.raises(gleason.GleasonError, match="another recipe"):
        run_until("b", 8, recipe.changed(learning_rate=0.5))
    (run_folder(tmp_path / "b") / "checkpoint.pt").write_bytes(b"PK\3\4 cut short")
    with pytest.raises(gleason.GleasonError, match="damaged"):
        run_until("b", 8)


def in_two_processes(*arguments):
    """Run Python with `arguments` as `accelerate launch --multi_gpu` would, over the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [{"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"} for rank in "01"]
    processes = [subprocess.Popen([sys.executable, *arguments], env=os.environ | meeting | rank) for rank in ranks]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.ci
@linux_only
def test_two_processes_with_micro_batches_reach_the_weights_of_one_with_whole_batches(tmp_path):
    in_two_processes(toy_training.__file__, tmp_path)
    alone = toy_training.trained_weights(tmp_path / "alone", micro_batch=8)
    for rank in "01":
        assert torch.allclose(torch.load(tmp_path / f"{rank}.pt"), alone, atol=1e-9)
    assert alone.norm() > 0.1


def test_the_encoder_learns_at_its_share_of_the_heads_rate(tmp_path):
    one_step = {"epochs": 1, "batch": 16}
    full = toy_training.trained_weights(tmp_path / "full", **one_step)
    slowed = toy_training.trained_weights(tmp_path / "slowed", **one_step, encoder_rate=0.1)
    assert (slowed / full).tolist() == pytest.approx([0.1, 0.1, 1, 1])


def test_a_run_that_diverges_stops_and_leaves_no_checkpoint(tmp_path):
    with pytest.raises(gleason.GleasonError, match="diverged"):
        toy_training.trained_weights(tmp_path, learning_rate=1e200)
    assert not (tmp_path / "checkpoint.pt").exists()


def test_a_transformer_backbone_trains_more_slowly_than_its_decoder(manifest, tmp_path):
    recipe = load_recipe("compact", TINY | {"backbone": "test_vit", "epochs": 1, "steps_per_epoch": 1})
    examples = load_examples(read_manifest(manifest), recipe)
    torch.manual_seed(recipe.seed)
    before = build_network(recipe).state_dict()
    trained = train_network(make_plan(examples, examples, recipe), recipe, Run(tmp_path, "one step"), tmp_path / "f")
    names, after = ("encoder.body.model.patch_embed.proj.weight", "decoder.head.weight"), trained.network.state_dict()
    encoder, head = ((after[name] - before[name]).abs().median().item() for name in names)
    assert encoder / head == pytest.approx(0.1, rel=0.05)  # Adam's first step is as long as its rate


@linux_only
@pytest.mark.slow
def test_two_processes_write_one_bundle(manifest, tmp_path):
    changes = TINY | {"epochs": 1, "steps_per_epoch": 3, "micro_batch": 2, "margin": 0}
    in_two_processes("-m", "gleason", "train", manifest, "-o", tmp_path / "bundle", *settings(changes))
    state = torch.load(run_folder(tmp_path / "bundle") / "checkpoint.pt")
    # Each step's 8 patches are 2 micro-batches of 2 in each process.
    assert state["network"]["encoder.body.bn1.num_batches_tracked"] == 6
    assert load_bundle(tmp_path / "bundle").card.task == "segmentation"


@pytest.mark.slow
def test_a_three_class_classifier_grades_through_the_same_pipeline_and_invents_no_score(manifest, core_slide, tmp_path):
    # At the paper's constant rate, so short a run ends wherever rounding takes it, which differs between processors.
    settling = {"optimiser": "adamw", "schedule": "cosine", "learning_rate": 0.005}
    changes = TINY_CLASSIFIER | settling | {"epochs": 2, "steps_per_epoch": 60, "batch": 16, "validation_patches": 16}
    bundle = train([manifest], tmp_path / "bundle", load_recipe("classification-paper", changes))
    result = gleason.grade(core_slide, model=bundle.folder)
    assert (result.status, result.score, result.grade_group) == ("graded", None, None)
    assert "4 or 5" in result.message
    assert result.maps.probabilities[result.maps.classes > 0].sum(axis=1, dtype=float) == pytest.approx(255, abs=2)


def test_a_field_may_be_given_alone_by_its_path_or_in_its_table(tmp_path):
    (tmp_path / "r.toml").write_text('base = "default"\naugmentation = "strong"\nwidth = 64\n[split]\nfolds = 5')
    recipe = load_recipe(tmp_path / "r.toml", {"optimisation.epochs": "7"})
    assert recipe == load_recipe("default").changed(name="r", width=64, folds=5, epochs=7)
    assert (recipe.network.width, recipe.network.stages, recipe.split.folds, recipe.optimisation.epochs) == (
        64,
        3,
        5,
        7,
    )


def test_a_recipe_s_constructor_takes_groups_alone():
    assert Recipe(optimisation={"learning_rate": 1, "epochs": 1, "batch": 2}).optimisation.batch == 2
    with pytest.raises(ValueError, match="epochs"):
        Recipe(learning_rate=1, epochs=1, batch=2)


def test_the_flat_recipe_of_a_released_bundle_keeps_every_value():
    path = Path(__file__).parent / "fixtures/format-1/bundle/recipe.json"
    grouped = load_recipe(path).model_dump(mode="json")
    values = {key: value for part in grouped.values() if isinstance(part, dict) for key, value in part.items()}
    values = grouped | values | {"augmentation": values["style"]}
    assert json.loads(path.read_text()).items() <= values.items()


@pytest.mark.parametrize(
    ("change", "cause"),
    [("epoch=3", "epoch"), ("epochs=many", "integer"), ("epochs", "KEY=VALUE"), ("split=3", "folds")],
)
def test_a_wrong_recipe_is_a_wrong_call(cli, manifest, tmp_path, change, cause):
    finished = cli("train", manifest, "-o", tmp_path / "bundle", "--set", change)
    assert finished.status == 2
    assert cause in finished.text


@pytest.mark.slow
def test_the_papers_recipe_trains_a_few_steps_and_its_bundle_grades(manifest, core_slide, tmp_path):
    changes = {
        "pretrained": False,
        "epochs": 2,
        "steps_per_epoch": 1,
        "batch": 4,
        "micro_batch": 2,
        "validation_patches": 4,
    }
    bundle = train([manifest], tmp_path / "bundle", load_recipe("segmentation-paper", changes))
    result = gleason.grade(core_slide, model=bundle.folder, rule="max", cleanup_um=16)
    assert (result.status, result.model.class_set) == ("graded", "grade-groups")
    # Under the max rule, the slide's group is the highest on its map.
    highest = int(result.maps.classes.max())
    assert result.grade_group == (0 if highest == BENIGN else GROUP_VALUES.index(highest) + 1)
    first, last = rows_of(run_folder(bundle.folder) / "curves.csv")
    assert float(first["validation_loss"]) != float(last["validation_loss"])
    assert len(read_manifest(run_folder(bundle.folder) / "test.csv")) == 3
