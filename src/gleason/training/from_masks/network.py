"""Training a whole network on pixels whose classes are known, and what can be done with it afterwards."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gleason.datasets import Entry, Split
from gleason.errors import UsageError
from gleason.files import checksum
from gleason.geometry import Array
from gleason.labels import BENIGN
from gleason.models import Bundle, Model, PixelModel
from gleason.models.bundle import FLOAT_GRAPH, GRAPH, RECIPE, WEIGHTS
from gleason.models.pixel_model import Prediction
from gleason.results import ModelInfo
from gleason.threads import OnCount, OnStage
from gleason.training.bundles import write_bundle
from gleason.training.devices import accelerator
from gleason.training.feed import Feed, load_batches, validation_requests
from gleason.training.from_masks.examples import Example, load_examples
from gleason.training.from_masks.exporting import fit_novelty, int8_graph
from gleason.training.from_masks.frozen import FeatureFeed
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.pruning import prune_and_distil
from gleason.training.from_masks.sampling import Plan, make_plan
from gleason.training.loop import Curves, Run, fit
from gleason.training.method import Method, TrainedModel, load_weights, stored_weights, with_cribriform
from gleason.training.networks import Classifier, Segmenter, TorchNetwork, build_network
from gleason.training.networks.novelty import inherited_distances
from gleason.training.objectives.losses import fit_temperature
from gleason.training.objectives.masks import FindCancerInOutlines, by_pixel, mask_objectives
from gleason.training.onnx.export import Graph, export_float, with_narrow_weights
from gleason.training.recipe import Optimisation, Recipe, own_recipe

_TRANSFORMER_RATE = 0.1  # of the head's learning rate: at the full rate, a transformer forgets its pretraining
_TUNING = Optimisation(learning_rate=1e-3, epochs=1, batch=32)


@dataclass(frozen=True, eq=False)
class TrainedNetwork(TrainedModel):
    network: TorchNetwork
    recipe: Recipe
    plan: Plan
    curves: Curves
    feature_store: Path
    start: Bundle | None

    @property
    def info(self) -> ModelInfo:
        """With the thresholds, certainty and novelty limit of the bundle that it started from, or the defaults."""
        recipe, inherited = self.recipe, self.start.info if self.start else ModelInfo()
        own = {"name": recipe.name, "task": recipe.task, "class_set": recipe.classes, "mpp": self.network.tiling.mpp}
        return inherited.model_copy(update=own | {"calls_cribriform": bool(recipe.cribriform)})

    @torch.no_grad()
    def logits(self, patches: Sequence[Patch]) -> tuple[Tensor, Tensor]:
        """Logits and allowed classes for every labelled cell of `patches`, each as (cells, classes)."""
        machine = accelerator()
        network, feed = _learning_part(self.network, Plan(patches), self.recipe, self.feature_store)
        network.eval().to(machine.device)
        all_logits, all_allowed = [], []
        for batch in load_batches(feed, validation_requests(feed, self.recipe.optimisation.micro_batch)):
            with machine.autocast():
                output = network(*batch.to(machine.device).inputs)
            logits, allowed = by_pixel(output.logits.cpu(), batch)
            all_logits.append(logits[allowed.any(dim=1)])
            all_allowed.append(allowed[allowed.any(dim=1)])
        return torch.cat(all_logits), torch.cat(all_allowed)

    @cached_property
    def held_out_logits(self) -> tuple[Tensor, Tensor]:
        return self.logits(self.plan.validation)

    def model(self) -> Model:
        """The network as it stands, for the grading pipeline, without an export."""
        machine = accelerator()
        graph = Graph(self.network).eval().to(machine.device)

        def predict(pixels: Array) -> Prediction:
            with torch.no_grad(), machine.autocast():
                probabilities, novelty, _ = graph(torch.from_numpy(pixels).to(machine.device))
            return Prediction(probabilities.cpu().numpy(), novelty.cpu().numpy())

        return PixelModel(info=self.info, tiling=self.network.tiling, predict=predict)

    def save(self, folder: Path, seen: Sequence[Entry], judges: Sequence[Self]) -> Bundle:
        # A bundle travels, and its maker's paths should not.
        recipe = self.recipe.changed(weights=Path(self.recipe.network.weights).name)
        logits, allowed = (torch.cat(part) for part in zip(*(each.held_out_logits for each in judges), strict=True))
        temperature = fit_temperature(logits, allowed, recipe.objective.label_noise)
        distances = (self.start and inherited_distances(self.start)) or fit_novelty(self.network, self.plan, recipe)
        graph = Graph(self.network, temperature, distances).cpu().eval()
        exported = export_float(graph)
        quantised, metrics = int8_graph(exported, graph, self.plan, recipe)
        files = {
            GRAPH: quantised,
            FLOAT_GRAPH: with_narrow_weights(exported, np.float16),
            WEIGHTS: stored_weights(self.network),
            RECIPE: recipe.model_dump_json(indent=2).encode(),
        }
        described = None if recipe.task == "segmentation" else {"backbone", "frozen"}
        return write_bundle(
            folder,
            files,
            self.info,
            licence=recipe.licence,
            credit=recipe.credit,
            seen=seen,
            start=self.start,
            architecture=recipe.network.model_dump(mode="json", include=described),
            tiling=self.network.tiling,
            temperature=temperature,
            metrics=metrics,
        )


class FromMasks(Method):
    def __init__(
        self, entries: Sequence[Entry], recipe: Recipe, start: Bundle | None, folder: Path, on_progress: OnStage
    ) -> None:
        if start and start.layer is not None:
            raise UsageError(f"training would lose the layer that `improve` added to {start.folder}; improve it again")
        self.entries, self.start, self.ancestor = entries, start, start
        self.feature_store = folder / "features.sqlite"
        examples = load_examples(entries, recipe, partial(on_progress, "Reading labels"))
        self._examples = {example.entry: example for example in examples}
        fits = [example.cribriform_fits(np.array(list(example.areas))) for example in examples]
        self.recipe = with_cribriform(recipe, start, fits)
        rows = [replace(entry, image=Path(), masks=()) for entry in entries]  # wherever their files are kept
        self.data_id = checksum(f"{rows} {[example.fingerprint for example in examples]}")

    def examples_of(self, entries: Sequence[Entry]) -> list[Example]:
        """Of those that have labelled tissue."""
        return [self._examples[entry] for entry in entries if entry in self._examples]

    def fit(self, split: Split, run: Run) -> TrainedNetwork:
        train = self.examples_of(split.train)
        _require_both_kinds(train)
        # After cross-validation, the last network trains on everything and is only watched on that.
        plan = make_plan(train, self.examples_of(split.validation or split.train), self.recipe)
        return train_network(plan, self.recipe, run, self.feature_store, self.start)


def _require_both_kinds(examples: Sequence[Example]) -> None:
    """A network that is shown one kind of tissue learns to call everything that."""
    values = {value for example in examples for value in example.areas}
    if values and BENIGN not in values:
        raise UsageError(
            "no training image has tissue labelled benign; outline some or, if every cancer is outlined, put "
            "background=benign in the manifest's class_map column"
        )
    if values == {BENIGN}:
        raise UsageError("no training image has tissue labelled cancer; a score alone needs a mask to train on")


def train_network(
    plan: Plan, recipe: Recipe, run: Run, feature_store: Path, start: Bundle | None = None
) -> TrainedNetwork:
    """`feature_store` is where a frozen encoder's outputs are kept, for other folds and later runs to reuse."""
    # A network first trains at the width of the weights that it starts from. It can be pruned, but not widened.
    starting_share = own_recipe(start).network.channel_share if start else 1
    recipe = recipe.changed(channel_share=min(recipe.network.channel_share, starting_share))
    torch.manual_seed(recipe.seed)
    network = build_network(
        recipe.changed(channel_share=starting_share, pretrained=recipe.network.pretrained and not start)
    )
    if start:
        load_weights(network, start, recipe)

    learning, feed = _learning_part(network, plan, recipe, feature_store, run.on_step)
    original = copy.deepcopy(learning) if start else None
    schedule = recipe.optimisation
    if schedule.encoder_rate is None and isinstance(network, Segmenter) and network.encoder.is_transformer:
        schedule = schedule.model_copy(update={"encoder_rate": _TRANSFORMER_RATE})
    curves = fit(learning, feed, mask_objectives(recipe, original), schedule, run)
    if original is not None:
        _average_in(learning, original, schedule.start_share)
    if isinstance(network, Segmenter):
        if recipe.network.channel_share < starting_share:
            network = prune_and_distil(network, plan, recipe, run)
        if schedule.decoder_steps:
            tune_decoder(network, plan, recipe, run)
    return TrainedNetwork(network, recipe, plan, curves, feature_store, start)


def tune_decoder(network: Segmenter, plan: Plan, recipe: Recipe, run: Run) -> None:
    """Teach the decoder alone that the stroma and benign glands inside a coarse outline are not cancer."""
    schedule = _TUNING.model_copy(update={"micro_batch": recipe.optimisation.micro_batch})
    patches = [replace(patch, pasted=None) for patch in plan.first(recipe.optimisation.decoder_steps * schedule.batch)]
    feed = PatchFeed(Plan(pool=patches), recipe.changed(consistency=0), network.input_size)
    network.encoder.requires_grad_(False).zero_grad()  # the optimiser would decay any weight that has a gradient
    stage = run.later_stage("Tuning the decoder", "decoder")
    fit(network, feed, [FindCancerInOutlines(network)], schedule, stage, is_nearly_trained=True)
    network.encoder.requires_grad_(True)


def seconds_per_patch(recipe: Recipe) -> float:
    """Of one forward and backward pass of the recipe's network, timed on this machine."""
    machine, network = accelerator(), build_network(recipe)
    count, size = min(recipe.optimisation.batch, recipe.optimisation.micro_batch, 8), network.input_size
    pixels = torch.zeros((count, size, size, 3), dtype=torch.uint8, device=machine.device)
    network.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for _ in range(2):  # the first pass is spent choosing kernels
        started = time.perf_counter()
        with machine.autocast():
            total = network(pixels).logits.sum()
        total.backward()
        total.item()
    return (time.perf_counter() - started) / count


def _learning_part(
    network: TorchNetwork, plan: Plan, recipe: Recipe, feature_store: Path, on_patch: OnCount = lambda done, total: None
) -> tuple[nn.Module, Feed[Patch]]:
    """The part of the network that learns, and a feed of what that part takes."""
    if recipe.network.frozen and isinstance(network, Classifier):
        return network.head, FeatureFeed(plan, recipe, network, feature_store, on_patch)
    return network, PatchFeed(plan, recipe, network.input_size)


def _average_in(network: nn.Module, other: nn.Module, share: float) -> None:
    for own, others in zip(network.state_dict().values(), other.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(others.to(own.device), share)
