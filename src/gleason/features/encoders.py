"""Frozen encoders, ready to turn tiles into features without torch or a network connection."""

import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from gleason.errors import BundleError, UsageError, duration
from gleason.features.card import EncoderCard
from gleason.files import content_id
from gleason.geometry import Array
from gleason.inference.graphs import Device, Network, open_graph, with_fourth_channel
from gleason.threads import usable_memory

Encode = Callable[[Array], Array]
"""From (batch, height, width, 3) RGB bytes, margins included, to (batch, rows, columns, width), a vector per stride."""

ENCODER_GRAPHS: dict[Device, str] = {"cpu": "encoder.cpu.onnx", "cuda": "encoder.cuda.onnx"}

_BIOPSY_MM2 = 15
_TILES_OVER_TISSUE = 1.3  # those on a core's edge hold some glass

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoder(Network, ABC):
    """Where an encoder is, and what it gives. It pickles, and each process loads the network once, when needed."""

    card: EncoderCard
    device: Device
    batch: ClassVar[int] = 1
    """How many blocks it is given at once."""

    @lru_cache(maxsize=2)  # noqa: B019 (it is meant to outlive the job that brought it)
    def loaded(self) -> Encode:
        self.require()
        return self.load()

    @abstractmethod
    def load(self) -> Encode: ...


@dataclass(frozen=True)
class FetchedEncoder(Encoder):
    """A pretrained encoder, as a graph in the folder of the `bundle` that carries it, or else in `encoders_folder`."""

    bundle: Path | None = None
    timeout = 24 * 3600  # a large encoder takes hours over a resection on a few cores

    @property
    def graph(self) -> Path:
        name = f"{self.card.identity[:32]}-{self.card.settings.precision}"
        return (self.bundle or encoders_folder() / name) / ENCODER_GRAPHS[self.device]

    @property
    def checksum_file(self) -> Path:
        """Written last, to hold `graph_checksum`."""
        return self.graph.with_suffix(".checksum")

    def graph_checksum(self) -> str:
        """Of the graph as it now is on disk, and of the encoder that it should be."""
        return f"{self.card.identity} {content_id(*self.files())}"

    def is_ready(self) -> bool:
        return self.checksum_file.exists() and self.checksum_file.read_bytes() == self.graph_checksum().encode()

    def require(self) -> None:
        if not self.is_ready():
            option = " --device cuda" if self.device == "cuda" else ""
            state = "damaged" if self.graph.exists() else "not"
            raise BundleError(
                f"the encoder {self.card.name} is {state} in {self.graph.parent}, and grading never downloads; "
                f"run `gleason fetch BUNDLE{option}` once, with the model's folder as BUNDLE"
            )

    def announce(self, slides: int, workers: int, cores: int) -> None:
        if self.device == "cuda":
            return
        name, side, gigabytes = self.card.name, self.card.tiling.tile, workers * self._worker_gb
        require_memory(f"running {name}", gigabytes)
        encode, started = self.load(), time.perf_counter()
        encode(np.zeros((2, side, side, 3), np.uint8))
        tiles = _TILES_OVER_TISSUE * _BIOPSY_MM2 * 1e6 / self.card.tile_um**2
        seconds = (time.perf_counter() - started) / 2 * tiles / cores
        _log.warning(
            f"Running {name} here takes about {gigabytes:.1f} GB of memory, and {duration(seconds)} for each "
            f"{_BIOPSY_MM2} mm² of tissue: {duration(slides * seconds)} in all, if each slide is a biopsy of that size."
        )

    def worker_limit(self, cores: int) -> int:
        return max(1, min(cores, int(usable_memory() / 2e9 / self._worker_gb)))  # as many as half the memory holds

    def load(self) -> Encode:
        return tile_encoder(self.graph, self.device)

    @property
    def _worker_gb(self) -> float:
        return 0.3 + 2 * sum(file.stat().st_size for file in self.files()) / 1e9

    def files(self) -> list[Path]:
        """The graph, and the file of weights that a large one has beside it."""
        return list(self.graph.parent.glob(f"{self.graph.name}*"))


@dataclass(frozen=True)
class ForeignEncoder(Encoder):
    """One that is known only by another tool's feature files."""

    def require(self) -> None:
        self.load()

    def load(self) -> Encode:
        raise UsageError(
            "this model learnt from another tool's features, so it cannot read slides; "
            "make their features with the same tool and settings, and grade those .h5 files"
        )


def encoders_folder() -> Path:
    """Where pretrained encoders are kept once fetched, for every bundle that refers to them."""
    return Path(os.environ.get("GLEASON_CACHE") or Path.home() / ".cache" / "gleason") / "encoders"


def require_memory(work: str, gigabytes: float) -> None:
    if gigabytes > (usable := usable_memory() / 1e9):
        raise UsageError(
            f"{work} needs about {gigabytes:.1f} GB of memory, and there is {usable:.1f} GB here; "
            "use a larger machine or job, or a smaller encoder such as kaiko-vits16"
        )


def tile_encoder(graph: Path, device: Device = "cpu") -> Encode:
    """A graph that takes one tile at a time, so that in int8 a tile's features do not depend on its batch."""
    session = open_graph(graph, device)

    def encode(pixels: Array) -> Array:
        tiles = with_fourth_channel(pixels)
        return np.concatenate([session.run(["features"], {"pixels": tile[None]})[0] for tile in tiles])

    return encode
