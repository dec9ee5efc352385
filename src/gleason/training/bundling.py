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
from gleason.evaluation.observations import observe, summarise
from gleason.files import checksum, content_id, usable_cores, write_atomically
from gleason.geometry import Array
from gleason.labels import Thresholds
from gleason.models import Bundle, Card, Model
from gleason.models.bundle import CARD, FLOAT_GRAPH, GRAPH, RECIPE, WEIGHTS
from gleason.models.card import TrainingData, patient_id
from gleason.models.runtime import graph_predictor
from gleason.results import Settings
from gleason.training.calibration import fit_temperature, fit_thresholds
from gleason.training.export import Graph, export_float, quantise, with_narrow_weights
from gleason.training.learner import Learner
from gleason.training.loading import PatchReader
from gleason.training.recipe import Architecture, Recipe
from gleason.training.sampling import Plan
from gleason.version import __version__

MIN_AGREEMENT = 0.98
_SAMPLE_PIXELS = 8_000_000
_RESAMPLES = 1000


def write_bundle(folder: Path, learner: Learner, plan: Plan, split: Split) -> Bundle:
    recipe, network = learner.recipe, learner.network
    temperature = fit_temperature(*learner.logits(plan.validation))
    reference = Graph(network, temperature).cpu().eval()
    exported = export_float(reference)
    graph, metrics = _int8_graph(exported, reference, learner, plan)
    model = Model(graph_predictor(graph), network.tiling, recipe.labels, Thresholds())
    thresholds, metrics["threshold_slides"] = fit_thresholds(
        split.validation, Grader(model, Settings(), usable_cores())
    )
    if split.test:
        grader = Grader(replace(model, thresholds=thresholds), Settings(), usable_cores())
        sections = summarise([observe(entry, grader) for entry in split.test], recipe.labels, _RESAMPLES)
        metrics["test"] = {name: section.model_dump(mode="json") for name, section in sections.items()}

    halves = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    public = recipe.changed(
        weights=Path(recipe.weights).name
    )  # a bundle travels; its maker's paths should not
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
        thresholds=thresholds,
        temperature=temperature,
        training_data=_training_data([*split.train, *split.validation], recipe),
        metrics=metrics,
        licence=recipe.licence,
        checksums={name: checksum(content) for name, content in files.items()},
    )
    for name, content in (
        *files.items(),
        (CARD, card.model_dump_json(indent=2).encode()),
    ):  # the card last: it vouches
        write_atomically(folder / name, content)
    return Bundle(folder, card)


def _int8_graph(
    exported: onnx.ModelProto, reference: Graph, learner: Learner, plan: Plan
) -> tuple[bytes, dict[str, JsonValue]]:
    """The fastest int8 form of the graph that still agrees with torch on validation tissue."""
    training = plan.epoch(0)[:256]
    calibration = _inputs(
        [replace(patch, variant=patch.variant * (n % 2)) for n, patch in enumerate(training)], learner
    )
    validation = _inputs(plan.validation, learner)
    with torch.no_grad():
        expected = np.concatenate(
            [reference(torch.from_numpy(batch))[0].argmax(dim=3) for batch in validation]
        )

    def agreement(candidate: bytes) -> float:
        predict = graph_predictor(candidate)
        return float(
            np.mean(np.concatenate([predict(batch).argmax(axis=3) for batch in validation]) == expected)
        )

    kind, quantised = "weights and activations", quantise(exported, calibration)
    if (share := agreement(quantised)) < MIN_AGREEMENT:
        # The activations of some networks, such as EfficientNet, do not survive 8 bits.
        kind, quantised = "weights", with_narrow_weights(exported, np.int8)
        share = agreement(quantised)
    return quantised, {"int8": kind, "int8_agreement": round(share, 4)}


def _inputs(patches: Sequence[Patch], learner: Learner) -> list[Array]:
    """Batches of one, as the graph takes them, up to a fixed number of pixels."""
    reader, tiling = learner.reader, learner.network.tiling
    if not tiling.is_fixed:
        side = 2 * tiling.margin + 2 * tiling.grain
        reader = PatchReader(learner.recipe.changed(patch=side), side)
    return [reader[patch][0][None] for patch in patches[: max(2, _SAMPLE_PIXELS // reader.size**2)]]


def _training_data(entries: Sequence[Entry], recipe: Recipe) -> TrainingData:
    return TrainingData(
        images_by_site=Counter(entry.site or "not stated" for entry in entries),
        patients=sorted({patient_id(entry.patient) for entry in entries if entry.patient}),
        images=sorted({content_id(entry.image) for entry in entries}),
        credit=recipe.credit,
    )
