"""Turning a trained network into a bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
from pydantic import JsonValue

from gleason.analysis import Grader
from gleason.datasets import Entry, Split
from gleason.datasets.patches import Patch
from gleason.evaluation.metrics import RESAMPLES
from gleason.evaluation.observations import observe, summarise
from gleason.files import checksum, content_id, usable_cores, write_atomically
from gleason.geometry import Array
from gleason.labels import Thresholds
from gleason.models import Card, Model, load_model
from gleason.models.bundle import CARD, FLOAT_GRAPH, GRAPH, RECIPE, WEIGHTS
from gleason.models.card import TrainingData, patient_id
from gleason.models.runtime import graph_predictor
from gleason.results import Settings
from gleason.training.calibration import calibrate, fit_prototypes, fit_temperature
from gleason.training.export import Graph, export_float, quantise, with_narrow_weights
from gleason.training.learner import Learner
from gleason.training.loading import PatchReader
from gleason.training.recipe import Architecture
from gleason.training.sampling import Plan
from gleason.version import __version__

MIN_AGREEMENT = 0.98
_SAMPLE_PIXELS = 16_000_000
_PROTOTYPE_PIXELS = 40_000_000
_MAX_SAMPLES = 600


def write_bundle(folder: Path, learner: Learner, plan: Plan, split: Split) -> None:
    recipe, network = learner.recipe, learner.network
    temperature = fit_temperature(*learner.logits(plan.validation), recipe.label_noise)
    reference = Graph(network, temperature, _prototypes(learner, plan)).cpu().eval()
    exported = export_float(reference)
    graph, metrics = _int8_graph(exported, reference, learner, plan)
    thresholds = learner.start.card.thresholds if learner.start else Thresholds()
    model = Model(graph_predictor(graph), network.tiling, recipe.labels, thresholds)
    model, metrics["threshold_slides"] = calibrate(split.validation, Grader(model, Settings(), usable_cores()))
    if split.test:
        metrics["test"] = _tested(model, split.test)
        if learner.start:
            metrics["test_before"] = _tested(load_model(learner.start.folder), split.test)

    halves = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    # A bundle travels, and its maker's paths should not.
    public = recipe.changed(weights=Path(recipe.weights).name)
    files = {
        GRAPH: graph,
        FLOAT_GRAPH: with_narrow_weights(exported, np.float16),
        WEIGHTS: safetensors.torch.save({name: tensor.contiguous() for name, tensor in halves.items()}),
        RECIPE: public.model_dump_json(indent=2).encode(),
    }
    described = set(Architecture.model_fields) if recipe.task == "segmentation" else {"backbone", "frozen"}
    card = Card(
        name=recipe.name,
        product_version=__version__,
        task=recipe.task,
        architecture=public.model_dump(mode="json", include=described),
        class_set=recipe.classes,
        classes=recipe.labels.names,
        tiling=network.tiling,
        thresholds=model.thresholds,
        novelty_limit=model.novelty_limit,
        temperature=temperature,
        training_data=_training_data([*split.train, *split.validation], learner),
        metrics=metrics,
        licence=recipe.licence,
        checksums={name: checksum(content) for name, content in files.items()},
    )
    for name, content in files.items():
        write_atomically(folder / name, content)
    write_atomically(folder / CARD, card.model_dump_json(indent=2))  # last, since it vouches for the others


def _tested(model: Model, entries: Sequence[Entry]) -> JsonValue:
    grader = Grader(model, Settings(), usable_cores())
    sections = summarise([observe(entry, grader) for entry in entries], model.classes, RESAMPLES)
    return {name: section.model_dump(mode="json") for name, section in sections.items()}


def _prototypes(learner: Learner, plan: Plan) -> Array:
    graph = Graph(learner.network).cpu().eval()
    plain = [replace(patch, variant=0) for patch in plan.epoch(0)]
    with torch.no_grad():
        cells = [
            graph(torch.from_numpy(batch))[2].flatten(0, 2) for batch in _inputs(plain, learner, _PROTOTYPE_PIXELS)
        ]
    return fit_prototypes(torch.cat(cells).numpy())


def _int8_graph(
    exported: onnx.ModelProto, reference: Graph, learner: Learner, plan: Plan
) -> tuple[bytes, dict[str, JsonValue]]:
    """The fastest int8 form of the graph that still agrees with torch on validation tissue."""
    training = plan.epoch(0)[:96]
    calibration = _inputs(
        [replace(patch, variant=patch.variant * (n % 2)) for n, patch in enumerate(training)], learner
    )
    validation = _inputs(plan.validation, learner)
    with torch.no_grad():
        expected = np.concatenate([reference(torch.from_numpy(batch))[0].argmax(dim=3) for batch in validation])

    def agreement(candidate: bytes) -> float:
        predict = graph_predictor(candidate)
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
    reader, tiling = learner.reader, learner.network.tiling
    if not tiling.is_fixed:
        side = 2 * tiling.margin + 4 * tiling.grain
        reader = PatchReader(learner.recipe.changed(patch=side), side)
    return [reader[patch][0][None] for patch in patches[: min(_MAX_SAMPLES, max(2, pixels // reader.size**2))]]


def _training_data(entries: Sequence[Entry], learner: Learner) -> TrainingData:
    """A model that started from another has seen that one's data too."""
    before = (
        learner.start.card.training_data if learner.start else TrainingData(images_by_site={}, patients=[], images=[])
    )
    return TrainingData(
        images_by_site=Counter(entry.site or "not stated" for entry in entries) + Counter(before.images_by_site),
        patients=sorted({patient_id(entry.patient) for entry in entries if entry.patient}.union(before.patients)),
        images=sorted({content_id(entry.image) for entry in entries}.union(before.images)),
        credit=learner.recipe.credit,
    )
