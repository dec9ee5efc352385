"""What a run needs of a way of training: to fit a model on a split, which can then save itself as a bundle."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import safetensors.torch
from torch import nn

from gleason.datasets import Entry, Split
from gleason.errors import UsageError
from gleason.models import Bundle, Model
from gleason.models.bundle import WEIGHTS
from gleason.training.loop import Run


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


def stored_weights(network: nn.Module) -> bytes:
    """In half precision, as a bundle holds them."""
    halves = {name: t.half() if t.is_floating_point() else t for name, t in network.state_dict().items()}
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in halves.items()})


def load_weights(network: nn.Module, bundle: Bundle) -> None:
    try:
        network.load_state_dict(safetensors.torch.load(bundle.read(WEIGHTS)))
    except RuntimeError as error:
        raise UsageError(f"the recipe's network or classes are not those of {bundle.folder}") from error
