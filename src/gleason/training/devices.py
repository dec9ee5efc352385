"""The hardware that training runs on: processors, NVIDIA GPUs or Apple's GPU."""

from collections.abc import Callable
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch
from accelerate import Accelerator, InitProcessGroupKwargs

from gleason.errors import GleasonError
from gleason.threads import usable_cpus
from gleason.training.feed import Batch

_MAX_LOADERS = 14
_WARM_UP_CALLS = 3


def accelerator() -> Accelerator:
    """The best device, with mixed precision on an NVIDIA GPU and on processors that compute in bfloat16."""
    if torch.cuda.is_available():
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:
        precision = "bf16" if _cpu_has_bfloat16() else "no"
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    # The other processes wait while the first encodes features or writes the bundle.
    patience = InitProcessGroupKwargs(backend=None, timeout=timedelta(days=1))
    return Accelerator(mixed_precision=precision, cpu=not has_gpu, kwargs_handlers=[patience])


@cache
def _cpu_has_bfloat16() -> bool:
    description = Path("/proc/cpuinfo")  # Linux alone has it
    return description.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(description.read_text().split())


def loader_count() -> int:
    """How many processes should read patches ahead. Without a GPU, they take processors from the network."""
    if not torch.cuda.is_available():
        return usable_cpus() // 8
    return min(_MAX_LOADERS, max(1, usable_cpus() // accelerator().num_processes - 2))


def seed_device(device: torch.device, seed: int) -> None:
    """Seed the CPU and `device`. torch.manual_seed visits every kind of device, which is too slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


class CudaGraph:
    """Calls `work` on batches of one shape by replaying its GPU kernels, which spares Python's launching each.

    `work` must not wait for the GPU, and must leave its results in tensors that outlive it.
    """

    def __init__(self, work: Callable[[Batch], None], example: Batch) -> None:
        self._work = work
        self._batch = example.to(torch.device("cuda"))
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, batch: Batch) -> None:
        for own, tensor in zip(self._batch.tensors(), batch.tensors(), strict=True):
            own.copy_(tensor, non_blocking=True)
        if self._calls == _WARM_UP_CALLS:
            self._record()
        if self._calls < _WARM_UP_CALLS:
            self._warm_up()
        else:
            self._graph.replay()
        self._calls += 1

    def _warm_up(self) -> None:
        """Libraries choose kernels and take memory in the first calls, which cannot be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._work(self._batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _record(self) -> None:
        try:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._work(self._batch)
        except RuntimeError as error:
            raise GleasonError(f"this network cannot run as a CUDA graph ({error}); --set cuda_graph=false") from error
