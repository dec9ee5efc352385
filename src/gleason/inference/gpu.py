"""Running graphs on a GPU. One process holds it, and its workers send it the pixels that they have decoded."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gleason.errors import BundleError, UsageError
from gleason.files import checksum
from gleason.geometry import Array, Box
from gleason.inference.relay import in_parent
from gleason.inference.sessions import Session, batch_size, import_runtime, new_session
from gleason.inference.tiling import Tiling

PROVIDER = "CUDAExecutionProvider"
_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}
_BUNDLE_BYTES = 2 << 30  # CUDA's own context and libraries come on top

_sessions: dict[str, Session] = {}
_opening = threading.Lock()
_device_thread = ThreadPoolExecutor(1)  # one run at a time, so that memory does not grow with the workers


class GpuSession:
    """A graph on the GPU, whichever process this is. With a `tiling`, it is a bundle's, and runs in half precision."""

    def __init__(self, graph: bytes | Path, tiling: Tiling | None = None) -> None:
        self._key = in_parent(_open, graph, tiling)

    def run(self, names: Sequence[str], inputs: dict[str, Array]) -> list[Array]:
        return in_parent(_run, self._key, names, inputs)


class OneShape:
    """A session that gives its graph only full batches of whole tiles, whatever blocks it is given.

    ONNX Runtime plans every convolution again whenever the shape changes, which takes far longer than a run.
    """

    def __init__(self, session: Session, tiling: Tiling, batch: int) -> None:
        self._session, self._tiling, self._batch = session, tiling, batch

    def run(self, names: Sequence[str], inputs: dict[str, Array]) -> list[Array]:
        blocks, margin, side = inputs["pixels"], self._tiling.margin, self._tiling.core
        whole = Box(0, 0, blocks.shape[2] - 2 * margin, blocks.shape[1] - 2 * margin)
        parts = [(index, box) for index in range(len(blocks)) for box in whole.split(side)]
        tiles = [blocks[index][box.grown(margin).moved(margin, margin).within()] for index, box in parts]
        joined = []
        for answers in self._run_tiles(names, tiles):
            cells_per_pixel = answers.shape[1] / side
            cells = whole.scaled(cells_per_pixel)
            output = np.empty((len(blocks), cells.height, cells.width, *answers.shape[3:]), answers.dtype)
            for (index, box), answer in zip(parts, answers, strict=True):
                place = box.scaled(cells_per_pixel)
                output[index][place.within()] = answer[: place.height, : place.width]
            joined.append(output)
        return joined

    def _run_tiles(self, names: Sequence[str], tiles: list[Array]) -> list[Array]:
        """Each named output, for all the `tiles`. One that is too small is mirrored past its right and bottom."""
        side, answers = self._tiling.tile, []
        for start in range(0, len(tiles), self._batch):
            batch = np.zeros((self._batch, side, side, 4), np.uint8)
            for slot, tile in zip(batch, tiles[start : start + self._batch], strict=False):
                cv2.copyMakeBorder(tile, 0, side - tile.shape[0], 0, side - tile.shape[1], cv2.BORDER_REFLECT, slot)
            answers.append(self._session.run(names, {"pixels": batch}))
        return [np.concatenate(batches)[: len(tiles)] for batches in zip(*answers, strict=True)]


def _open(graph: bytes | Path, tiling: Tiling | None) -> str:
    """The key of the graph's session, which is opened only for the first who asks."""
    if PROVIDER not in import_runtime().get_available_providers():
        raise UsageError(
            '--device cuda needs onnxruntime-gpu: run pip install "onnxruntime-gpu[cuda,cudnn]". If you have it, '
            "onnxruntime was written over it: run pip install --force-reinstall --no-deps onnxruntime-gpu"
        )
    key = f"{graph if isinstance(graph, Path) else checksum(graph)} {tiling}"
    with _opening:
        if key not in _sessions:
            _sessions[key] = _session_for(graph, tiling)
    return key


def _session_for(graph: bytes | Path, tiling: Tiling | None) -> Session:
    import_runtime().preload_dlls()  # pip puts NVIDIA's libraries where the system would not look
    if isinstance(graph, Path) or tiling is None:
        return _on_device(graph, _OPTIONS)

    from gleason.inference.half_precision import in_half_precision

    session = _on_device(in_half_precision(graph), _OPTIONS | {"gpu_mem_limit": str(_BUNDLE_BYTES)})
    batch = 1 if session.get_inputs()[0].shape[0] == 1 else batch_size(tiling)
    return OneShape(session, tiling, batch)


def _on_device(graph: bytes | Path, options: dict[str, str]) -> Any:
    session = new_session(graph, PROVIDER, **options)
    if PROVIDER not in session.get_providers():  # it would carry on, unasked, on the CPU
        raise UsageError("ONNX Runtime found no usable GPU; check the CUDA driver and libraries, or use --device cpu")
    return session


def _run(key: str, names: Sequence[str], inputs: dict[str, Array]) -> list[Array]:
    outputs = _device_thread.submit(_sessions[key].run, names, inputs).result()
    if not all(np.isfinite(output).all() for output in outputs):
        raise BundleError("this model's values are too large for a GPU's half precision; use --device cpu")
    return outputs
