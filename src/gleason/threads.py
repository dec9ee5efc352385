"""Sharing work between threads. The libraries that do the heavy part release the GIL."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

OnCount = Callable[[float, int], None]
"""Told how many items are done, and how many there are; a fraction while a lone one is under way."""
OnStage = Callable[[str, float, int], None]
"""As `OnCount`, but first told what is under way."""
OnProgress = Callable[[float], None]
"""Told the share of the work that is done."""


def usable_cpus() -> int:
    """The number of CPUs that this process may use, which a scheduler or a container can set below the machine's."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no quota, or not Linux
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cpus, math.ceil(quota / period))
    return cpus


def usable_memory() -> int:
    """The bytes that this process may fill, which a scheduler or a container can set below the machine's."""
    import psutil  # slow to load

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):  # not Linux
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):  # SLURM sets its limit on the job, above the process's own group
            with suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)


def map_in_threads(work: Callable[[T], R], items: Sequence[T], threads: int, on_done: OnCount | None = None) -> list[R]:
    """The answers in the order of `items`. An error or Ctrl-C drops the items that have not begun."""
    answers = []
    with ThreadPoolExecutor(threads) as pool:
        for answer in pool.map(work, items) if threads > 1 else map(work, items):
            answers.append(answer)
            if on_done:
                on_done(len(answers), len(items))
    return answers
