"""The stages that may follow training: tuning the decoder for coarse masks, and pruning."""

import numpy as np
import pytest
import torch
from helpers import TINY, save, write_dataset

from gleason.datasets import Entry, read_manifest
from gleason.errors import UsageError
from gleason.models import load_bundle
from gleason.synthetic import draw_tissue
from gleason.training.bundles import write_bundle
from gleason.training.from_masks.examples import load_examples
from gleason.training.from_masks.network import train_network, tune_decoder
from gleason.training.from_masks.pruning import prune
from gleason.training.from_masks.sampling import make_plan
from gleason.training.loop import Run
from gleason.training.method import stored_weights
from gleason.training.networks import build_network
from gleason.training.recipe import adapting_recipe, load_recipe

BRIEF = {"epochs": 1, "steps_per_epoch": 1, "batch": 4, "patch": 48, "validation_patches": 2}


def tissue(pattern, seed=0):
    return draw_tissue(np.full((24, 24), pattern, np.uint8), seed=seed)


def test_pruning_finds_the_channels_that_carry_the_answer():
    torch.manual_seed(0)
    recipe = load_recipe("compact", {"pretrained": False, "width": 16, "channel_share": 0.25})
    wide, narrow = build_network(recipe).eval(), build_network(recipe.changed(channel_share=0.125))
    with torch.no_grad():
        for norm in wide.encoder.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):  # the first half of its channels never fire
                half = norm.num_features // 2
                norm.weight[:half], norm.bias[:half] = 0, 0
                norm.weight[half:].uniform_(1, 3), norm.bias[half:].uniform_(0, 0.5), norm.running_mean.normal_(0, 0.1)
        *samples, unseen = torch.randint(256, (4, 8, 96, 96, 3), dtype=torch.uint8)

        kept = prune(wide, narrow, samples)
        wanted, found = wide(unseen).logits, narrow(unseen).logits
    assert kept.tolist() == list(range(32, 64))
    assert (found - wanted).std() < 0.3 * wanted.std(dim=(0, 2, 3)).mean()


@pytest.mark.slow
@pytest.mark.ci
def test_a_pruned_run_resumes_and_its_model_stays_pruned_under_a_wider_recipe(tmp_path):
    start = load_bundle()
    recipe = adapting_recipe(start).changed(**BRIEF, channel_share=0.25, decoder_steps=1, distilling_steps=2)
    examples = load_examples(read_manifest(write_dataset(tmp_path, patients=5)), recipe)
    plan = make_plan(examples, examples, recipe)

    def trained():
        first_steps = {}
        run = Run(tmp_path / "run", "brief", on_progress=lambda stage, done, total: first_steps.setdefault(stage, done))
        return train_network(plan, recipe, run, tmp_path / "features", start), list(first_steps.values())

    (first, began), (resumed, began_again) = trained(), trained()
    weights = first.network.state_dict()
    assert (began, began_again) == ([0, 0, 0], [1, 2, 1])
    assert all(torch.equal(weights[name], tensor) for name, tensor in resumed.network.state_dict().items())
    assert len(weights["encoder.body.conv1.weight"]) == 16

    files = {
        "weights.fp16.safetensors": stored_weights(first.network),
        "recipe.json": recipe.model_dump_json().encode(),
    }
    pruned = write_bundle(tmp_path / "pruned", files, first.info, licence="", architecture={}, tiling=start.card.tiling)
    adapted = train_network(plan, load_recipe("compact", BRIEF), Run(tmp_path, "wide"), tmp_path / "features", pruned)
    assert adapted.recipe.network.channel_share == 0.25


@pytest.mark.parametrize(
    ("is_outlined", "site", "least", "most"),
    [(True, "rough", 0, 0.3), (True, "exact", 0.4, 0.7), (False, "rough", 0.4, 0.7)],
)
def test_tuning_clears_tissue_that_is_benign_elsewhere_from_a_coarse_outline_alone(
    tmp_path, is_outlined, site, least, most
):
    image, mask = save(tmp_path / "tissue.png", tissue(1)), save(tmp_path / "mask.png", np.full((24, 24), 3, np.uint8))
    cancer = Entry(image, (mask,), mpp=1, site=site) if is_outlined else Entry(image, mpp=1, label=3, site=site)
    changes = TINY | {"patch": 32, "benign_share": 0.5, "decoder_steps": 60, "steps_per_epoch": 20}
    recipe = load_recipe(
        "compact", changes | {"augmentation": "none", "consistency": 0, "coarse_mask_sites": "rough, other"}
    )
    examples = load_examples([Entry(image, mpp=1, label=1), cancer], recipe)
    torch.manual_seed(0)
    network = build_network(recipe)
    network(torch.zeros((2, 32, 32, 3), dtype=torch.uint8)).logits.sum().backward()
    network.zero_grad(set_to_none=False)  # as training leaves it
    encoder = {name: weights.clone() for name, weights in network.encoder.state_dict().items()}

    tune_decoder(network, make_plan(examples, examples, recipe), recipe, Run(tmp_path, "brief"))
    with torch.no_grad():
        benign = network(torch.from_numpy(tissue(1)[None, :32, :32].copy())).logits.softmax(dim=1)[:, 0]
    assert least < 1 - benign.mean() < most
    assert all(torch.equal(weights, encoder[name]) for name, weights in network.encoder.state_dict().items())


@pytest.mark.parametrize("recipe", ["segmentation-paper", "classification-frozen", "scores"])
def test_a_network_that_cannot_be_pruned_is_refused_before_it_trains(recipe):
    with pytest.raises(UsageError, match="channel_share"):
        load_recipe(recipe, {"channel_share": 0.5})
