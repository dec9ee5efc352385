"""Frozen encoders, ready to turn tiles into features without torch or a network connection."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from gleason.errors import BundleError, UsageError
from gleason.features.card import EncoderCard
from gleason.files import content_id
from gleason.geometry import Array
from gleason.inference.graphs import Device, Network, open_graph, with_fourth_channel

Encode = Callable[[Array], Array]
"""From (batch, height, width, 3) RGB bytes, margins included, to (batch, rows, columns, width), a vector per stride."""

ENCODER_GRAPHS: dict[Device, str] = {"cpu": "encoder.cpu.onnx", "cuda": "encoder.cuda.onnx"}

_WORKERS_BYTES = 2 << 30  # of encoder weights, in all the workers of one machine


@dataclass(frozen=True)
class Encoder(Network, ABC):
    """Where an encoder is, and what it gives. It pickles, and each process loads the network once, when needed."""

    card: EncoderCard
    device: Device

    def loaded(self) -> Encode:
        return _loaded(self)

    @abstractmethod
    def load(self) -> Encode: ...


@lru_cache(maxsize=2)
def _loaded(encoder: Encoder) -> Encode:
    encoder.require()
    return encoder.load()


@dataclass(frozen=True)
class FetchedEncoder(Encoder):
    """A pretrained encoder, as a graph in `encoders_folder`."""

    @property
    def graph(self) -> Path:
        name = f"{self.card.identity[:32]}-{self.card.settings.precision}"
        return encoders_folder() / name / ENCODER_GRAPHS[self.device]

    @property
    def checksum_file(self) -> Path:
        """Written last, to hold `graph_checksum`."""
        return self.graph.with_suffix(".checksum")

    @property
    def timeout(self) -> float:
        return 24 * 3600  # a large encoder takes hours over a resection on a few cores

    def graph_checksum(self) -> str:
        """Of the graph as it now is on disk, and of the encoder that it should be."""
        return f"{self.card.identity} {content_id(*self._files())}"

    def is_ready(self) -> bool:
        return self.checksum_file.exists() and self.checksum_file.read_bytes() == self.graph_checksum().encode()

    def require(self) -> None:
        if not self.is_ready():
            option = " --device cuda" if self.device == "cuda" else ""
            state = "damaged" if self.graph.exists() else "not"
            raise BundleError(
                f"the encoder {self.card.name} is {state} in {encoders_folder()}, and grading never downloads; "
                f"run `gleason fetch BUNDLE{option}` once, with the model's folder as BUNDLE"
            )

    def worker_limit(self, cores: int) -> int:
        size = sum(file.stat().st_size for file in self._files())
        return max(1, min(cores, _WORKERS_BYTES // max(size, 1)))

    def load(self) -> Encode:
        return tile_encoder(self.graph, self.device)

    def _files(self) -> list[Path]:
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


def tile_encoder(graph: Path, device: Device = "cpu") -> Encode:
    """A graph that takes one tile at a time, so that in int8 a tile's features do not depend on its batch."""
    session = open_graph(graph, device)

    def encode(pixels: Array) -> Array:
        tiles = with_fourth_channel(pixels)
        return np.concatenate([session.run(["features"], {"pixels": tile[None]})[0] for tile in tiles])

    return encode
