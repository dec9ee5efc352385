"""Turning a trained network into a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
from pydantic import JsonValue

from gleason.datasets import Entry
from gleason.files import checksum
from gleason.geometry import Array
from gleason.models import Model, PixelModel
from gleason.models.bundle import FLOAT_GRAPH, GRAPH, RECIPE, WEIGHTS, save_bundle
from gleason.models.pixel_model import PixelGraph
from gleason.results import ModelInfo
from gleason.training.from_masks.learner import Learner
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.sampling import Plan
from gleason.training.onnx.export import Graph, export_float, quantise, with_narrow_weights
from gleason.training.out_of_distribution import MahalanobisDistance
from gleason.training.provenance import inherited_licence, training_data

MIN_AGREEMENT = 0.98
_SAMPLE_PIXELS = 16_000_000
_DISTANCE_PIXELS = 40_000_000
_MAX_SAMPLES = 600
_RANGE_SAMPLES = 96


@dataclass(frozen=True)
class Export:
    """A network as ONNX graphs, with the model that grades by the int8 one."""

    float_graph: onnx.ModelProto
    graph: bytes
    temperature: float
    model: Model
    metrics: dict[str, JsonValue]


def export_network(learner: Learner, plan: Plan, temperature: float) -> Export:
    """The model has the thresholds, certainty and novelty limit of the bundle that it started from, or defaults."""
    reference = Graph(learner.network, temperature, _fit_distances(learner, plan)).cpu().eval()
    exported = export_float(reference)
    graph, metrics = _int8_graph(exported, reference, learner, plan)
    tiling = learner.network.tiling
    info = learner.start.info if learner.start else ModelInfo()
    model = PixelModel(info=info, tiling=tiling, graph_checksum=checksum(graph), predict=PixelGraph(graph))
    model = model.changed(task=learner.recipe.task, class_set=learner.recipe.classes, mpp=tiling.mpp)
    return Export(exported, graph, temperature, model, metrics)


def write_bundle(folder: Path, learner: Learner, export: Export, seen: Sequence[Entry]) -> None:
    """`seen` are the images that the model was trained or calibrated on."""
    recipe, network, model = learner.recipe, learner.network, export.model
    halves = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    # A bundle travels, and its maker's paths should not.
    public = recipe.changed(weights=Path(recipe.network.weights).name)
    files = {
        GRAPH: export.graph,
        FLOAT_GRAPH: with_narrow_weights(export.float_graph, np.float16),
        WEIGHTS: safetensors.torch.save({name: tensor.contiguous() for name, tensor in halves.items()}),
        RECIPE: public.model_dump_json(indent=2).encode(),
    }
    described = None if recipe.task == "segmentation" else {"backbone", "frozen"}
    save_bundle(
        folder,
        files,
        name=recipe.name,
        task=recipe.task,
        architecture=public.network.model_dump(mode="json", include=described),
        class_set=recipe.classes,
        classes=recipe.labels.names,
        tiling=network.tiling,
        thresholds=model.info.thresholds,
        certainty=model.info.certainty,
        novelty_limit=model.info.novelty_limit,
        temperature=export.temperature,
        training_data=training_data(seen, recipe.credit, learner.start),
        metrics=export.metrics,
        licence=inherited_licence(recipe.licence, learner.start),
    )


def _fit_distances(learner: Learner, plan: Plan) -> list[MahalanobisDistance]:
    """One for each of the encoder's maps."""
    graph, patches = Graph(learner.network).cpu().eval(), plan.epoch(0)
    familiar = [patch for patch in patches if patch.example.entry.site not in learner.recipe.other_organ_sites]
    plain = [replace(patch, variant=0) for patch in familiar or patches]
    with torch.no_grad():
        inputs = _inputs(plain, learner, _DISTANCE_PIXELS)
        features = [graph.logits_and_features(torch.from_numpy(batch))[1] for batch in inputs]
    return [MahalanobisDistance(torch.cat(maps).flatten(0, 2).numpy()) for maps in zip(*features, strict=True)]


def _int8_graph(
    exported: onnx.ModelProto, reference: Graph, learner: Learner, plan: Plan
) -> tuple[bytes, dict[str, JsonValue]]:
    """The fastest int8 form of the graph that still agrees with torch on validation tissue."""
    torch.manual_seed(learner.recipe.seed)
    mixed = plan.epoch(0)[:_RANGE_SAMPLES]
    mixed[::2] = [replace(patch, variant=0) for patch in mixed[::2]]  # the ranges must cover plain and augmented tissue
    calibration = _inputs(mixed, learner)
    validation = _inputs(plan.validation, learner)
    with torch.no_grad():
        expected = np.concatenate([reference(torch.from_numpy(batch))[0].argmax(dim=3) for batch in validation])

    def agreement(candidate: bytes) -> float:
        predict = PixelGraph(candidate)
        return float(
            np.mean(np.concatenate([predict(batch).probabilities.argmax(axis=3) for batch in validation]) == expected)
        )

    kind, quantised = "weights and activations", quantise(exported, calibration)
    if (share := agreement(quantised)) < MIN_AGREEMENT:
        # The activations of some networks do not survive 8 bits.
        kind, quantised = "weights", with_narrow_weights(exported, np.int8)
        share = agreement(quantised)
    return quantised, {"int8": kind, "int8_agreement": round(share, 4)}


def _inputs(patches: Sequence[Patch], learner: Learner, pixels: int = _SAMPLE_PIXELS) -> list[Array]:
    """Batches of one, as the graph takes them, up to a number of pixels in all."""
    recipe, tiling, side = learner.recipe.changed(consistency=0), learner.network.tiling, learner.network.input_size
    if not tiling.is_fixed:
        side = 2 * tiling.margin + 4 * tiling.grain
        recipe = recipe.changed(patch=side)
    feed, inputs = PatchFeed(Plan([]), recipe, side), []
    for patch in patches[: min(_MAX_SAMPLES, max(2, pixels // side**2))]:
        batch = feed.read([patch])
        inputs.append((feed.augment(batch) if patch.variant else batch).inputs[0].numpy())
    return inputs
