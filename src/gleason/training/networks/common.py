"""Parts that every network shares."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.errors import UsageError
from gleason.training.recipe import Architecture

# timm warns of the classifier weights that a backbone leaves unused, as it should.
logging.getLogger("timm").setLevel(logging.ERROR)


class Output(NamedTuple):
    logits: Tensor
    """(batch, classes, rows, columns); a classifier has one row and one column."""
    maps: Sequence[Tensor]
    """The encoder's features, laid out likewise. Each has twice the rows and columns of the next."""
    auxiliary_loss: Tensor | float = 0.0


class Normalise(nn.Module):
    """From (batch, height, width, 3) bytes to what a pretrained encoder expects."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor(mean), persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)


def pool_to_grid(maps: Tensor, size: Any) -> Tensor:
    """Apple's GPU pools only to a grid whose size divides the map's, so there the map goes by way of the CPU."""
    return functional.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, size).to(maps.device)


def conv_norm(inputs: int, outputs: int, kernel: int = 1, *, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """`maps` at `size`, bilinearly. The same size and double are told apart, to spare a graph arithmetic on shapes."""
    old, new = list(maps.shape[2:]), list(size)
    if new == old:
        return maps
    if new == [2 * side for side in old]:
        return functional.interpolate(maps, scale_factor=2.0, mode="bilinear")
    return functional.interpolate(maps, size=tuple(size), mode="bilinear")


@contextmanager
def loading_weights(name: str, architecture: Architecture) -> Iterator[None]:
    """Starting from random weights by accident would waste the whole run, so any failure here is final."""
    try:
        yield
    except Exception as error:  # hubs, HTTP clients and checkpoint readers each raise their own
        origin = architecture.weights or "the model hub"
        raise UsageError(
            f"cannot load the pretrained weights of {name} from {origin} ({str(error)[:300]}); give a local "
            "file with --set weights=FILE, or start from random weights with --set pretrained=false"
        ) from error


def create_timm(name: str, architecture: Architecture, **options: Any) -> Any:
    if ":" not in name and not timm.is_model(name):  # a prefix such as hf-hub: is timm's to resolve
        raise UsageError(f"the backbone {name!r} is neither one of the papers' nor a timm model")
    if architecture.weights:
        options["pretrained_cfg_overlay"] = {"file": architecture.weights}
    with loading_weights(name, architecture):
        return timm.create_model(name, pretrained=architecture.pretrained, **options)
