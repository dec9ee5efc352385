"""What a run needs of a way of training: to fit a model on a split, which can then save itself as a bundle."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from gleason.datasets import Entry, Split
from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.models import Bundle, Model
from gleason.models.bundle import WEIGHTS
from gleason.training.loop import Run
from gleason.training.recipe import Recipe

_FEWEST_IMAGES = 3  # with cribriform glands, and as many without
_HANDICAP = 2  # in log-odds

_log = logging.getLogger(__name__)


class TrainedModel(ABC):
    @abstractmethod
    def save(self, folder: Path, seen: Sequence[Entry], judges: Sequence[Self]) -> Bundle:
        """Write it as a bundle that has `seen` these images, and whose thresholds are yet to be fitted.

        `judges` are the models whose held-out images may set its temperature.
        """


class Method(ABC):
    entries: Sequence[Entry]
    """The rows that it can use."""
    data_id: str
    """Changes with anything that it would learn from."""
    ancestor: Bundle | None
    """The bundle whose training data its models have seen too: the one that they start from, or their encoder's."""
    reports_validation = False
    """Whether a run without folds also reports on its validation images."""

    @abstractmethod
    def fit(self, split: Split, run: Run) -> TrainedModel:
        """A model trained on the split, from its checkpoint if the run has one."""

    def graded_as(self, entry: Entry) -> Entry:
        """What to grade in the place of a held-out image."""
        return entry

    def write_notes(self, folder: Path, final: Model, held_out: Sequence[tuple[Model, Sequence[Entry]]]) -> None:
        """Add files to the run's folder. `held_out` pairs each model with images that it did not train on."""
        return


def with_cribriform(recipe: Recipe, start: Bundle | None, fits: Sequence[Array]) -> Recipe:
    """With that output, if `start` has it or the images can teach it. `fits` are the `cribriform_fits` of each."""
    if recipe.cribriform is not None or recipe.classes == "grade-groups":
        return recipe
    positive, negative = np.sum([(each < 1).any(axis=0) for each in fits], axis=0) if fits else (0, 0)
    if min(positive, negative) >= _FEWEST_IMAGES or (start and start.card.calls_cribriform):
        return recipe.changed(cribriform=True)
    if positive:
        needed = f"{_FEWEST_IMAGES} images with them, and as many whose cribriform column says no"
        _log.warning("The model will not call cribriform glands: that takes %s.", needed)
    return recipe


def stored_weights(network: nn.Module) -> bytes:
    """In half precision, as a bundle holds them."""
    halves = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in halves.items()})


def load_weights(network: nn.Module, bundle: Bundle, recipe: Recipe) -> None:
    """An output for cribriform glands that `recipe` adds starts as a fainter copy of that for pattern 4."""
    weights, own = safetensors.torch.load(bundle.read(WEIGHTS)), network.state_dict()
    refusal = UsageError(f"the recipe's network or classes are not those of {bundle.folder}")
    if recipe.classes != bundle.card.class_set:
        raise refusal
    for name, stored in weights.items():
        if recipe.cribriform and name in own and stored.ndim and len(own[name]) == len(stored) + 1:
            weights[name] = torch.cat([stored, stored[2:3] - (_HANDICAP if stored.ndim == 1 else 0)])
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise refusal from error
