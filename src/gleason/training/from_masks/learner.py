"""A network with the means to train it on patches and to ask it about them."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.models import Bundle, Model, PixelModel
from gleason.models.bundle import WEIGHTS
from gleason.models.pixel_model import Prediction
from gleason.results import ModelInfo
from gleason.threads import OnCount
from gleason.training.devices import accelerator
from gleason.training.feed import Feed, load_batches, validation_requests
from gleason.training.from_masks.finishing import distil, tune_decoder
from gleason.training.from_masks.frozen import FeatureFeed
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.objectives import by_pixel, objectives_for
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.sampling import Plan
from gleason.training.loop import Curves, Run, fit
from gleason.training.networks import Classifier, Segmenter, build_network
from gleason.training.onnx.export import Graph
from gleason.training.recipe import Recipe, own_recipe

_TRANSFORMER_RATE = 0.1  # of the head's learning rate: at the full rate, a transformer forgets its pretraining


class Learner:
    """`features` is where a frozen encoder's outputs are kept, for other folds and later runs to reuse."""

    def __init__(self, recipe: Recipe, features: Path, start: Bundle | None = None) -> None:
        torch.manual_seed(recipe.seed)
        # A network first trains at the width of the weights that it starts from. It can be pruned, but not widened.
        self._starting_share = own_recipe(start).network.channel_share if start else 1
        self.recipe = recipe.changed(channel_share=min(recipe.network.channel_share, self._starting_share))
        self.start = start
        starting = recipe.changed(channel_share=self._starting_share)
        self.network = build_network(starting.changed(pretrained=False) if start else starting)
        if start:
            try:
                self.network.load_state_dict(safetensors.torch.load(start.read(WEIGHTS)))
            except RuntimeError as error:
                raise UsageError(f"the recipe's network or classes are not those of {start.folder}") from error
        self._features = features

    def fit(self, plan: Plan, run: Run) -> Curves:
        trainable, feed = self._trainable(plan, run.on_step)
        original = copy.deepcopy(trainable) if self.start else None
        objectives = objectives_for(self.recipe.objective, original)
        schedule = self.recipe.optimisation
        if schedule.encoder_rate is None and isinstance(trainable, Segmenter) and trainable.encoder.is_transformer:
            schedule = schedule.model_copy(update={"encoder_rate": _TRANSFORMER_RATE})
        run = replace(run, seed=self.recipe.seed)
        curves = fit(trainable, feed, objectives, schedule, run)
        if original is not None:
            _average_in(trainable, original, schedule.start_share)
        if isinstance(self.network, Segmenter):
            if self.recipe.network.channel_share < self._starting_share:
                self.network = distil(self.network, plan, self.recipe, run)
            if schedule.decoder_steps:
                tune_decoder(self.network, plan, self.recipe, run)
        return curves

    @torch.no_grad()
    def logits(self, patches: Sequence[Patch]) -> tuple[Tensor, Tensor]:
        """Logits and allowed classes for every labelled cell of `patches`, each as (cells, classes)."""
        machine, (network, feed) = accelerator(), self._trainable(Plan(patches))
        network.eval().to(machine.device)
        all_logits, all_allowed = [], []
        for batch in load_batches(feed, validation_requests(feed, self.recipe.optimisation.micro_batch)):
            with machine.autocast():
                output = network(*batch.to(machine.device).inputs)
            logits, allowed = by_pixel(output.logits.cpu(), batch)
            all_logits.append(logits[allowed.any(dim=1)])
            all_allowed.append(allowed[allowed.any(dim=1)])
        return torch.cat(all_logits), torch.cat(all_allowed)

    def probabilities(self, patches: Sequence[Patch]) -> Array:
        return self.logits(patches)[0].softmax(dim=1).numpy()

    def model(self) -> Model:
        """The network as it stands, for the grading pipeline, without an export."""
        machine = accelerator()
        graph = Graph(self.network).eval().to(machine.device)

        def predict(pixels: Array) -> Prediction:
            with torch.no_grad(), machine.autocast():
                probabilities, novelty, _ = graph(torch.from_numpy(pixels).to(machine.device))
            return Prediction(probabilities.cpu().numpy(), novelty.cpu().numpy())

        tiling = self.network.tiling
        info = ModelInfo(name=self.recipe.name, class_set=self.recipe.classes, mpp=tiling.mpp)
        return PixelModel(info=info, tiling=tiling, predict=predict)

    def seconds_per_patch(self) -> float:
        """Of one forward and backward pass, timed on this machine. This spoils the network for training."""
        machine, size = accelerator(), self.network.input_size
        count = min(self.recipe.optimisation.batch, self.recipe.optimisation.micro_batch, 8)
        pixels = torch.zeros((count, size, size, 3), dtype=torch.uint8, device=machine.device)
        self.network.to(machine.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for _ in range(2):  # the first pass is spent choosing kernels
            started = time.perf_counter()
            with machine.autocast():
                total = self.network(pixels).logits.sum()
            total.backward()
            total.item()
        return (time.perf_counter() - started) / count

    def _trainable(self, plan: Plan, on_patch: OnCount = lambda done, total: None) -> tuple[nn.Module, Feed[Patch]]:
        """The part of the network that learns, and a feed of what that part takes."""
        if self.recipe.network.frozen and isinstance(self.network, Classifier):
            return self.network.head, FeatureFeed(plan, self.recipe, self.network, self._features, on_patch)
        return self.network, PatchFeed(plan, self.recipe, self.network.input_size)


def _average_in(network: nn.Module, other: nn.Module, share: float) -> None:
    for own, others in zip(network.state_dict().values(), other.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(others.to(own.device), share)
