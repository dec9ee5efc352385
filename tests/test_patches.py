"""How training patches are chosen, cut and changed."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import TINY, paint, save, write_dataset

import gleason
from gleason.datasets import read_manifest
from gleason.files import sampled_id
from gleason.labels import CLASS_SETS
from gleason.training.feed import Batch, Request, load_batches
from gleason.training.from_masks.augmentation import Augmenter
from gleason.training.from_masks.examples import load_examples
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.patches import Patch, balance_by_augmentation, centre_labelled_patches, tiled_patches
from gleason.training.from_masks.sampling import BalancedSampler, Plan, make_plan
from gleason.training.networks import Output
from gleason.training.objectives.masks import AgreeAcrossViews
from gleason.training.recipe import Augmentation, load_recipe

PATTERNS = CLASS_SETS["patterns"]
MILD = {"harsh_contrast": 0, "fading": 0, "thick_section": 0, "defocus": 0, "wrong_scale": 0, "mpp": 1, "patch": 160}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), patients=15)


def test_slides_whose_files_differ_in_few_places_each_keep_their_own_tissue(tmp_path):
    entries = []
    for left in (20, 120):
        tissue = np.zeros((200, 200), np.uint8)
        tissue[40:70, left : left + 60] = 1
        entries.append(gleason.datasets.Entry(save(tmp_path / f"{left}.bmp", paint(tissue)), label=1, mpp=2))
    assert sampled_id(entries[0].image) == sampled_id(entries[1].image)
    starts_um = [each.box.x * each.mpp for each in load_examples(entries, load_recipe())]
    assert starts_um == pytest.approx([160, 960], abs=16)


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
    requests = [Request(None if n % 7 == 6 else n // 20, [n % 16] * (3 if n == 30 else 2)) for n in range(40)]
    feed.loaders = 0
    expected = list(load_batches(feed, requests))
    feed.loaders = 2
    for batch, other in zip(list(load_batches(feed, requests)), expected, strict=True):
        assert list(batch.targets) == list(other.targets)
        assert all(map(torch.equal, batch.tensors(), other.tensors()))


def read_one(patch, recipe):
    """The augmented pixels and the allowed classes of one patch."""
    torch.manual_seed(patch.variant)
    feed = PatchFeed(Plan(), recipe.changed(consistency=0), recipe.patches.patch)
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
