"""Batches for the training loop, read in line or by other processes."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Item = TypeVar("Item")


class Batch(NamedTuple):
    inputs: Sequence[Tensor]
    """The network's arguments."""
    targets: dict[str, Tensor]
    """Whatever the objectives or the augmentation need to know."""

    def tensors(self) -> list[Tensor]:
        return [*self.inputs, *self.targets.values()]

    def to(self, device: torch.device) -> "Batch":
        def sent(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=tensor.is_pinned())

        return Batch([*map(sent, self.inputs)], {name: sent(tensor) for name, tensor in self.targets.items()})


class Feed(ABC, Generic[Item]):
    """The items of a run, such as patches or bags of tiles, and the way to read them."""

    validation: Sequence[Item]
    loaders: int = 0
    """How many processes read ahead. With none, the loop reads each batch itself."""

    @abstractmethod
    def epoch(self, number: int) -> Sequence[Item]:
        """One epoch's items in order: the same for the same number, and as many for every number."""

    @abstractmethod
    def read(self, items: Sequence[Item]) -> Batch:
        """The items as one batch, on the CPU."""

    def augment(self, batch: Batch) -> Batch:
        """A training batch, on its device, with random changes drawn from torch's generator."""
        return batch


class Request(NamedTuple):
    """Names a batch by its items' positions, which are far cheaper to send to a loader than the items."""

    epoch: int | None
    """None for the validation items."""
    positions: Sequence[int]


def load_batches(feed: Feed[Any], requests: Iterable[Request]) -> Iterator[Batch]:
    """The batch for each request, in order. The feed's loaders live until the last has been read."""
    yield from DataLoader(
        _Batches(feed),
        sampler=requests,
        batch_size=None,
        num_workers=feed.loaders,
        pin_memory=torch.cuda.is_available(),
        worker_init_fn=_start_loader,
    )


def validation_requests(feed: Feed[Any], size: int) -> list[Request]:
    return [Request(None, positions) for positions in chunks(range(len(feed.validation)), size)]


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _start_loader(number: int) -> None:
    cv2.setNumThreads(0)  # the other loaders need the other processors
    gc.freeze()  # or each collection would walk through, and so copy, all that the fork inherited


class _Batches(Dataset[Batch]):
    def __init__(self, feed: Feed[Any]) -> None:
        self._feed, self._items = feed, feed.validation
        self._epoch: int | None = None

    def __getitem__(self, request: Request) -> Batch:
        if request.epoch != self._epoch:
            self._epoch = request.epoch
            self._items = self._feed.validation if request.epoch is None else self._feed.epoch(request.epoch)
        return self._feed.read([self._items[position] for position in request.positions])
