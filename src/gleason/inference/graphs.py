"""Networks that read pixels, and the ONNX graphs that they run as, on the CPU or on a GPU."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, SupportsBytes, get_args

import cv2

from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.inference.gpu import GpuSession
from gleason.inference.sessions import new_session
from gleason.inference.tiling import Tiling

Device = Literal["cpu", "cuda"]


class Network:
    """What the runner must know of a model or an encoder before it gives it slides."""

    timeout: ClassVar[float] = 3600
    """The seconds that one slide may take, unless the user says otherwise."""

    @property
    def can_be_sent(self) -> bool:
        """Whether it pickles, so that other processes can run it."""
        return True

    def require(self) -> None:
        """Raise UsageError, with the next step, if it cannot read slides on this machine."""

    def announce(self, slides: int, workers: int, cores: int) -> None:
        """Say what a run will take on this machine, if that may be much."""

    def worker_limit(self, cores: int) -> int:
        """How many processes may each hold a copy of it."""
        return cores


@dataclass(frozen=True)
class OnnxGraph:
    """A graph that is opened when it is first run. A worker opens it once, however many jobs bring it."""

    source: SupportsBytes
    device: Device = "cpu"
    tiling: Tiling | None = None

    @cached_property
    def session(self) -> Any:
        return open_graph(bytes(self.source), self.device, self.tiling)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (type(self), self.source, self.device, self.tiling)


@lru_cache(maxsize=2)
def _received(kind: type[OnnxGraph], source: SupportsBytes, device: Device, tiling: Tiling | None) -> OnnxGraph:
    return kind(source, device, tiling)


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise UsageError(f"the device must be cpu or cuda, not {device!r}")


def open_graph(graph: bytes | Path, device: Device = "cpu", tiling: Tiling | None = None) -> Any:
    """A session. A GPU is far faster if it is told the `tiling` of a bundle's graph, which takes `pixels`."""
    return GpuSession(graph, tiling) if device == "cuda" else new_session(graph)


def with_fourth_channel(pixels: Array) -> Array:
    """What a graph takes: RGB and a channel that it ignores."""
    return cv2.cvtColor(pixels.reshape(-1, *pixels.shape[2:]), cv2.COLOR_RGB2RGBA).reshape(*pixels.shape[:3], 4)
