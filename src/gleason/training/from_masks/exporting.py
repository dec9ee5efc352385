"""The parts of an export that are fitted to the training tissue: its measure of novelty, and its int8 ranges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch
from pydantic import JsonValue

from gleason.geometry import Array
from gleason.models.pixel_model import PixelGraph
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.sampling import Plan
from gleason.training.networks import TorchNetwork
from gleason.training.networks.novelty import MahalanobisDistance
from gleason.training.onnx.export import Graph, quantise, with_narrow_weights
from gleason.training.recipe import Recipe

_MIN_AGREEMENT = 0.98
_SAMPLE_PIXELS = 16_000_000
_DISTANCE_PIXELS = 40_000_000
_MAX_SAMPLES = 600
_RANGE_SAMPLES = 96


@torch.no_grad()
def fit_novelty(network: TorchNetwork, plan: Plan, recipe: Recipe) -> list[MahalanobisDistance]:
    """A distance for each of the encoder's maps."""
    graph, patches = Graph(network).cpu().eval(), plan.epoch(0)
    familiar = [patch for patch in patches if patch.example.entry.site not in recipe.other_organ_sites]
    inputs = _inputs([replace(patch, variant=0) for patch in familiar or patches], network, recipe, _DISTANCE_PIXELS)
    features = [graph.logits_and_features(torch.from_numpy(batch))[1] for batch in inputs]
    return [MahalanobisDistance.fitted(torch.cat(maps).flatten(0, 2).numpy()) for maps in zip(*features, strict=True)]


@torch.no_grad()
def int8_graph(
    exported: onnx.ModelProto, reference: Graph, plan: Plan, recipe: Recipe
) -> tuple[bytes, dict[str, JsonValue]]:
    """The fastest int8 form of the graph that still agrees with torch on validation tissue, and its card's metrics."""
    torch.manual_seed(recipe.seed)
    mixed = plan.epoch(0)[:_RANGE_SAMPLES]
    mixed[::2] = [replace(patch, variant=0) for patch in mixed[::2]]  # the ranges must cover plain and augmented tissue
    calibration = _inputs(mixed, reference.network, recipe)
    validation = _inputs(plan.validation, reference.network, recipe)
    expected = np.concatenate([reference(torch.from_numpy(batch))[0].argmax(dim=3) for batch in validation])

    def agreement(candidate: bytes) -> float:
        predict = PixelGraph(candidate)
        found = np.concatenate([predict(batch).probabilities.argmax(axis=3) for batch in validation])
        return float(np.mean(found == expected))

    kind, quantised = "weights and activations", quantise(exported, calibration)
    if (share := agreement(quantised)) < _MIN_AGREEMENT:
        # The activations of some networks do not survive 8 bits.
        kind, quantised = "weights", with_narrow_weights(exported, np.int8)
        share = agreement(quantised)
    return quantised, {"int8": kind, "int8_agreement": round(share, 4)}


def _inputs(
    patches: Sequence[Patch], network: TorchNetwork, recipe: Recipe, pixels: int = _SAMPLE_PIXELS
) -> list[Array]:
    """Batches of one, as the graph takes them, up to a number of pixels in all."""
    recipe, tiling, side = recipe.changed(consistency=0), network.tiling, network.input_size
    if not tiling.is_fixed:
        side = 2 * tiling.margin + 4 * tiling.square
        recipe = recipe.changed(patch=side)
    feed, inputs = PatchFeed(Plan(), recipe, side), []
    for patch in patches[: min(_MAX_SAMPLES, max(2, pixels // side**2))]:
        batch = feed.read([patch])
        inputs.append((feed.augment(batch) if patch.variant else batch).inputs[0].numpy())
    return inputs
