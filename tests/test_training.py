"""Training and studies, from random weights on synthetic tissue."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tifffile
import torch
import toy_training
from helpers import TINY, paint, rows_of, save, write_dataset

import gleason
from gleason.datasets import read_manifest
from gleason.labels import BENIGN, CLASS_SETS, GROUP_VALUES
from gleason.models import load_bundle, load_model
from gleason.models.pixel_model import PixelGraph
from gleason.studies import Listener, study_classification, study_segmentation
from gleason.training import adapting_recipe, load_recipe, run_folder, train
from gleason.training.feed import Batch, Request, load_batches
from gleason.training.from_masks.augmentation import Augmenter
from gleason.training.from_masks.examples import load_examples
from gleason.training.from_masks.learner import Learner
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.objectives import AgreeAcrossViews
from gleason.training.from_masks.patches import Patch, balance_by_augmentation, centre_labelled_patches, tiled_patches
from gleason.training.from_masks.sampling import BalancedSampler, Plan, make_plan
from gleason.training.held_out import gather_all
from gleason.training.loop import Run
from gleason.training.networks import Classifier, Output, build_network
from gleason.training.recipe import Augmentation

TINY_CLASSIFIER = {
    "pretrained": False,
    "backbone": "test_resnet",
    "input_size": 64,
    "patch": 300,
    "step": 150,
    "centre": 100,
}
PATTERNS = CLASS_SETS["patterns"]
MILD = {"harsh_contrast": 0, "fading": 0, "thick_section": 0, "defocus": 0, "wrong_scale": 0, "mpp": 1, "patch": 160}

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


class Stop(Exception):
    pass


def settings(changes):
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), patients=15)


def test_the_hybrid_loss_learns_the_synthetic_masks_and_the_bundle_is_whole(cli, manifest, tmp_path):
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


def test_cross_validation_judges_each_image_once_by_a_model_that_never_saw_it(cli, manifest, tmp_path):
    changes = TINY | {"epochs": 1, "steps_per_epoch": 2, "folds": 2, "margin": 0}
    finished = cli("train", manifest, "-o", tmp_path / "bundle", *settings(changes))
    run, card = run_folder(tmp_path / "bundle"), load_bundle(tmp_path / "bundle").card
    assert "(15 held out) Cross-validated" in finished.text
    assert card.metrics["threshold_slides"] == 15
    assert "patients" not in json.loads((tmp_path / "bundle/card.json").read_text())["training_data"]
    assert "lab-1" in (run / "cross-validation/report.html").read_text()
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
def test_the_bundled_model_adapts_to_a_labs_own_images_and_shows_before_and_after(cli, manifest, tmp_path):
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


def test_a_model_keeps_the_licence_it_started_from_under_any_recipe(cli, manifest, tmp_path):
    changes = {"epochs": 1, "steps_per_epoch": 1, "batch": 2, "patch": 32, "validation_patches": 2, "margin": 0}
    start = ["--from", "default", "--recipe", "compact"]
    assert cli("train", manifest, *start, "-o", tmp_path / "ours", *settings(changes)).status == 0
    card = load_bundle(tmp_path / "ours").card
    assert (card.licence, card.training_data.credit[:6]) == ("CC BY-NC-SA 4.0", "PANDA:")
    assert card.novelty_limit == load_bundle().card.novelty_limit  # too few images are held out to fit another


def test_another_organ_does_not_widen_what_counts_as_familiar(manifest):
    entries, model = read_manifest(manifest)[:4], load_model()
    evidence = gather_all(entries, model, other_organ_sites=["lab-1"])
    assert [each.novelty is None for each in evidence] == [entry.site == "lab-1" for entry in entries]


def test_an_adapted_network_keeps_a_share_of_the_weights_it_started_from(manifest, tmp_path):
    start = load_bundle()
    brief = adapting_recipe(start).changed(epochs=1, steps_per_epoch=2, batch=2, patch=96, validation_patches=2)
    examples = load_examples(read_manifest(manifest), brief)

    def weights(learner):
        return torch.cat([each.detach().flatten() for each in learner.network.parameters()])

    def moves(share):
        learner = Learner(brief.changed(start_share=share), tmp_path / "features", start)
        before = weights(learner)
        learner.fit(make_plan(examples, examples, brief), Run(tmp_path / str(share), "brief"))
        return weights(learner) - before

    freely = moves(0)
    assert freely.abs().max() > 1e-5
    assert torch.allclose(moves(0.25), 0.75 * freely, atol=1e-6)


@pytest.mark.parametrize(("label", "cause"), [("4", "background=benign"), ("benign", "labelled cancer")])
def test_labels_of_one_kind_alone_are_refused(cli, manifest, tmp_path, label, cause):
    rows = (f"{manifest.parent}/{number}.png,{label},p{number},1" for number in range(6))
    (tmp_path / "m.csv").write_text("\n".join(["image,label,patient,mpp", *rows]))
    finished = cli("train", tmp_path / "m.csv", "--from", "default", "-o", tmp_path / "ours")
    assert (finished.status, cause in finished.text) == (2, True)


def test_a_correction_anywhere_in_a_large_tiff_mask_is_seen(tmp_path):
    image, mask = save(tmp_path / "s.png", paint(np.ones((200, 200), np.uint8))), np.full((800, 800), 3, np.uint8)
    entry = gleason.datasets.Entry(image, (tmp_path / "m.tif",), mpp=2)
    for values in ({3}, {3, 4}):
        mask[200:220] = max(values)  # far from the file's start, middle and end
        tifffile.imwrite(entry.masks[0], mask)
        assert set(load_examples([entry], load_recipe(), tmp_path / "cache")[0].areas) == values


def test_labels_are_read_once_and_again_when_a_mask_changes(tmp_path, monkeypatch):
    entry = gleason.datasets.Entry(
        save(tmp_path / "s.png", paint(np.ones((40, 40), np.uint8))), (tmp_path / "m.png",), mpp=2
    )
    for value in (3, 4):
        save(entry.masks[0], np.full((40, 40), value, np.uint8))
        (first,) = load_examples([entry], load_recipe(), tmp_path / "cache")
        with monkeypatch.context() as patch:
            patch.delattr("gleason.training.from_masks.examples.open_slide")
            (second,) = load_examples([entry], load_recipe(), tmp_path / "cache")
        assert np.unique(second.truth().values).tolist() == [value]
        assert (second.box, second.width_um, *second.density) == (first.box, first.width_um, *first.density)


def example(folder, mask, name="core"):
    """Of 1280 µm, as the classification paper's cores of 5120 pixels are."""
    image = save(folder / f"{name}.bmp", paint(np.ones((160, 160), np.uint8)))
    entry = gleason.datasets.Entry(image, (save(folder / f"{name}.png", mask),), mpp=2)
    return load_examples([entry], load_recipe("compact", {"mpp": 1, "patch": 96}))[0]


def test_a_core_gives_169_patches_less_those_whose_centre_is_mixed_or_unlabelled(tmp_path):
    mask = np.full((320, 320), 4, np.uint8)
    patches = centre_labelled_patches(example(tmp_path, mask), PATTERNS)
    assert (len(patches), patches[0].x, patches[1].x, patches[-1].x) == (169, 93.75, 187.5, 1280 - 93.75)
    mask[:, :47], mask[:35] = (5, 255)  # through the centres of the second column, and over those of the first row
    mixed = example(tmp_path, mask)
    assert Counter(patch.label for patch in centre_labelled_patches(mixed, PATTERNS)) == {3: 12, 2: 132}
    assert len(centre_labelled_patches(mixed, CLASS_SETS["three-class"])) == 156

    balanced = balance_by_augmentation(centre_labelled_patches(mixed, PATTERNS))
    assert Counter((patch.label, patch.variant > 0) for patch in set(balanced)) == {
        (2, False): 132,
        (3, False): 12,
        (3, True): 120,
    }


def test_the_segmentation_papers_patches_do_not_overlap(tmp_path):
    patches = tiled_patches(example(tmp_path, np.ones((320, 320), np.uint8)), 175)
    assert sorted({patch.x for patch in patches}) == [87.5 + 175 * column for column in range(8)]
    assert len(patches) == 64


def test_sampling_favours_a_rare_class_over_its_share_of_the_area(tmp_path):
    rare = np.full((320, 320), 255, np.uint8)
    rare[:40, :40] = 5
    examples = [example(tmp_path, np.full((320, 320), 3, np.uint8), "common"), example(tmp_path, rare, "rare")]
    drawn = [
        patch
        for patch in BalancedSampler(examples, 0.42).draw(1000, np.random.default_rng(0))
        if patch.example is examples[1]
    ]
    assert len(drawn) > 200
    assert all(max(patch.x, patch.y) < 160 for patch in drawn)


def test_two_views_are_compared_where_they_show_the_same_tissue(tmp_path):
    mask = np.random.default_rng(0).choice(np.uint8([1, 3, 4, 5]), (8, 8)).repeat(10, axis=0).repeat(10, axis=1)
    entry = gleason.datasets.Entry(save(tmp_path / "s.png", paint(mask)), (save(tmp_path / "m.png", mask),), mpp=2)
    examples = load_examples([entry], recipe := load_recipe("compact"))
    feed = PatchFeed(make_plan(examples, examples, recipe), recipe, recipe.patches.patch)
    batch = feed.read(feed.epoch(0)[:16])
    perfect = Output(20.0 * batch.targets["allowed"].permute(0, 3, 1, 2), None)
    mismatched = Batch(batch.inputs, batch.targets | {"counterparts": batch.targets["counterparts"].roll(1, 0)})
    same, other = (AgreeAcrossViews(1).loss(perfect, each, torch.ones(())) for each in (batch, mismatched))
    assert same < 0.06 < 0.25 < other


def test_loaders_deliver_the_batches_that_reading_in_line_does(manifest):
    recipe = load_recipe("compact", TINY)
    examples = load_examples(read_manifest(manifest), recipe)
    feed = PatchFeed(make_plan(examples, examples, recipe), recipe, recipe.patches.patch)
    # Far more batches than there are slots in shared memory, and some smaller or larger than the first.
    requests = [Request(None if n % 7 == 6 else n // 20, [n % 16] * (3 if n == 30 else 2)) for n in range(40)]
    feed.loaders = 0
    expected = list(load_batches(feed, requests))
    feed.loaders = 2
    for batch, other in zip(list(load_batches(feed, requests)), expected, strict=True):
        assert batch.form == other.form
        assert all(map(torch.equal, batch.tensors(), other.tensors()))


def read_one(patch, recipe):
    """The augmented pixels and the allowed classes of one patch."""
    torch.manual_seed(patch.variant)
    feed = PatchFeed(Plan([]), recipe.changed(consistency=0), recipe.patches.patch)
    batch = feed.augment(feed.read([patch]))
    return batch.inputs[0][0].numpy(), batch.targets["allowed"][0].numpy()


def augmented(pixels, **shares):
    torch.manual_seed(0)
    return Augmenter(Augmentation(**shares))(pixels.expand(64, -1, -1, -1), torch.ones(64, 3)).float()


def test_poor_scans_are_paler_darker_or_softer_and_glass_stays_light():
    spots = np.random.default_rng(0).random((12, 12)).repeat(3, axis=0).repeat(3, axis=1) < 0.3
    tissue = torch.from_numpy(np.where(spots[..., None], np.uint8([90, 50, 140]), np.uint8([230, 160, 200])))
    plain = augmented(tissue)
    assert augmented(tissue, fading=1).mean() > plain.mean() + 20
    assert augmented(tissue, thick_section=1).mean() < plain.mean() - 10
    assert augmented(tissue, defocus=1).diff(dim=1).square().mean() < plain.diff(dim=1).square().mean() / 2
    assert augmented(tissue, harsh_contrast=1).std(dim=(1, 2)).mean() > 1.2 * plain.std(dim=(1, 2)).mean()
    assert plain.mean(dim=(1, 2)).std(dim=0).min() > 10
    glass = augmented(torch.full_like(tissue, 255), thick_section=1, harsh_contrast=1, defocus=1)
    assert glass.mean(dim=(1, 2)).min() > 200


def test_a_stopped_run_resumes_to_the_same_weights(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("gleason.training.loop._CHECKPOINT_SECONDS", 0)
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
    examples, learner = load_examples(read_manifest(manifest), recipe), Learner(recipe, tmp_path / "features")
    weights = [learner.network.encoder.body.model.patch_embed.proj.weight, learner.network.decoder.head.weight]
    before = [weight.detach().clone() for weight in weights]
    learner.fit(make_plan(examples, examples, recipe), Run(tmp_path, "one step"))
    encoder, head = ((new - old).abs().median().item() for new, old in zip(weights, before, strict=True))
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


@pytest.mark.parametrize("augmentation", ["none", "rotate-shift", "strong"])
def test_a_patch_and_its_labels_move_together(tmp_path, augmentation):
    mask = np.ones((80, 80), np.uint8)
    mask[:, 40:], mask[:36] = 5, 0
    entry = gleason.datasets.Entry(save(tmp_path / "s.png", paint(mask)), (save(tmp_path / "m.png", mask),), mpp=2)
    recipe = load_recipe("compact", MILD | {"augmentation": augmentation, "consistency": 0})
    (example,) = load_examples([entry], recipe)
    for variant in range(1, 9):
        pixels, allowed = read_one(Patch(example, 320, 320, variant=variant), recipe)
        green = pixels[2::4, 2::4, 1].astype(float)
        shades = [green[cells] for cells in (allowed[..., 3], allowed[..., 0], ~allowed.any(axis=2)) if cells.any()]
        assert all(np.percentile(dark, 85) < np.percentile(light, 15) for dark, light in pairwise(shades))


def test_pasted_tissue_brings_its_labels_with_it(tmp_path):
    recipe = load_recipe("compact", MILD)
    striped, plain = np.tile(np.uint8([1, 5]).repeat(2), (80, 20)), np.ones((80, 80), np.uint8)
    images = [save(tmp_path / f"{number}.png", paint(mask)) for number, mask in enumerate((striped, plain))]
    entries = [gleason.datasets.Entry(image, label=label, mpp=2) for image, label in zip(images, (4, 1), strict=True)]
    donor, host = load_examples(entries, recipe)
    shares = []
    for variant in range(1, 9):
        patch = Patch(host, 320, 320, variant=variant, pasted=Patch(donor, 300 + variant, 320))
        pixels, allowed = read_one(patch, recipe)
        green, is_pasted = pixels[2::4, 2::4, 1], allowed[..., 2]
        shares.append(is_pasted.mean())
        assert green[is_pasted].std() > 1.5 * green[allowed[..., 0]].std()
    assert 0.2 < np.mean(shares) < 0.5


@pytest.mark.slow
def test_a_three_class_classifier_grades_through_the_same_pipeline_and_invents_no_score(manifest, core_slide, tmp_path):
    changes = TINY_CLASSIFIER | {
        "epochs": 2,
        "steps_per_epoch": 40,
        "batch": 16,
        "learning_rate": 0.02,
        "validation_patches": 16,
    }
    bundle = train([manifest], tmp_path / "bundle", load_recipe("classification-paper", changes))
    result = gleason.grade(core_slide, model=bundle.folder)
    assert (result.status, result.score, result.grade_group) == ("graded", None, None)
    assert "4 or 5" in result.message
    assert result.maps.probabilities[result.maps.classes > 0].sum(axis=1, dtype=float) == pytest.approx(255, abs=2)


def test_a_frozen_encoder_sees_each_patch_once_across_folds_and_the_folds_keep_patients_apart(
    manifest, tmp_path, monkeypatch
):
    encoded, tested, encode, ask = [], [], Classifier.encode, Learner.probabilities
    monkeypatch.setattr(Classifier, "encode", lambda self, pixels: encoded.extend(pixels) or encode(self, pixels))
    monkeypatch.setattr(Learner, "probabilities", lambda self, patches: tested.append(patches) or ask(self, patches))
    recipe = load_recipe("classification-frozen", TINY_CLASSIFIER | {"epochs": 1, "patches_per_image": 20})
    study_classification([manifest], tmp_path, recipe, backbones=["test_resnet"], fold_by=["patient", "patch"])

    real = [pixels.numpy().tobytes() for pixels in encoded if pixels.any()]
    assert len(real) == len(set(real))
    patients = [{patch.example.entry.patient for patch in patches} for patches in tested]
    assert sum(map(len, patients[:5])) == 15 < sum(map(len, patients[5:]))
    assert not any(patch.variant for patches in tested for patch in patches)
    rows = rows_of(tmp_path / "results.csv")
    assert list(rows[0])[:3] == ["backbone", "fold", "fold_by"]
    assert [row["fold"] for row in rows] == list("1234512345")
    assert all(
        part in (tmp_path / "report.html").read_text() for part in ("Table 3", "Fold 5", "ROC", "Figure 4", "leak")
    )


def test_a_segmentation_study_resumes_and_reports_its_spread(manifest, tmp_path):
    recipe = load_recipe("segmentation-small", TINY | {"epochs": 1, "steps_per_epoch": 2})
    grid = {"backbones": ["drn"], "decoders": ["paper", "fcn8"], "losses": ["dice"], "ablations": [], "seeds": 2}
    estimates = []

    def stop(run, done, total):
        if run == "drn paper dice 1":
            raise Stop

    with pytest.raises(Stop):
        study_segmentation([manifest], tmp_path, recipe, **grid, listener=Listener(stepped=stop))
    study_segmentation([manifest], tmp_path, recipe, **grid, listener=Listener(lambda *said: estimates.append(said)))
    ((runs, finished, seconds),) = estimates
    assert (runs, finished, seconds > 0) == (4, 2, True)
    rows = rows_of(tmp_path / "results.csv")
    assert [list(row.values())[:3] for row in rows] == [["drn", "paper", "dice"], ["drn", "fcn8", "dice"]] * 2
    assert all(part in (tmp_path / "report.html").read_text() for part in ("Table 1", "Table 4", "Figure 3", " ±"))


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


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "runs"), [("segmentation", 42), ("classification", 75)])
def test_a_smoke_study_takes_the_whole_grid_through(cli, manifest, tmp_path, kind, runs):
    finished = cli("study", kind, manifest, "-o", tmp_path, "--smoke")
    assert (finished.status, len(rows_of(tmp_path / "results.csv"))) == (0, runs)
    assert "random weights" in finished.text
    assert "random weights" in (tmp_path / "report.html").read_text()
