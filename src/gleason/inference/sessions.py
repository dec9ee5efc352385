"""ONNX Runtime, as this package sets it up."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from gleason.errors import BundleError
from gleason.geometry import Array
from gleason.inference.tiling import Tiling

_BATCH_PIXELS = 400_000


class Session(Protocol):
    """A graph that is ready to run."""

    def run(self, names: Sequence[str], inputs: dict[str, Array]) -> list[Array]:
        """The outputs of these names."""


def import_runtime() -> Any:
    """The onnxruntime module. Slides are patient data, and its telemetry is on unless this is set first."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def new_session(graph: bytes | Path, provider: str = "CPUExecutionProvider", **settings: str) -> Any:
    """A session whose calls each run on the caller's thread: blocks in parallel scale better than threads in one."""
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # blocks differ in shape, so no pattern would be reused
    options.log_severity_level = 3
    try:
        return runtime.InferenceSession(graph, options, providers=[(provider, settings)], enable_fallback=False)
    except Exception as error:  # its error types share no narrower base
        raise BundleError(f"ONNX Runtime cannot load the model's graph: {error}") from error


def batch_size(tiling: Tiling) -> int:
    """How many inputs to give a graph at once. Only fixed tiles share a shape."""
    return max(1, _BATCH_PIXELS // tiling.tile**2) if tiling.is_fixed else 1
