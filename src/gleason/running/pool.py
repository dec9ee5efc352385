"""Running jobs in other processes, so that a reader that crashes or hangs costs one slide and not the run."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from gleason.inference.relay import ParentCall, connect_to_parent
from gleason.running.job import CRASHED, Job, T, attempt
from gleason.threads import OnProgress

# By default the garbage collector would walk freshly imported modules again and again.
_SERVE = "import gc; gc.set_threshold(300_000); from gleason.running.pool import serve; serve()"

Worker = subprocess.Popen[bytes]

_started_early: list[Worker] = []


@dataclass(frozen=True)
class _Progress:
    share: float


def serve() -> None:
    """A worker's whole life: it imports the modules that its arguments name, and then runs job after job."""
    parent = connect_to_parent()
    import cv2

    for module in sys.argv[1:]:
        import_module(module)
    with suppress(BrokenPipeError):
        while True:
            job, threads = parent.receive()
            cv2.setNumThreads(threads)
            parent.send(attempt(job, threads, lambda share: parent.send(_Progress(share))))


@contextmanager
def early_worker(module: str) -> Iterator[None]:
    """Let the block's first worker import `module` while this process does too. That takes as long as a biopsy."""
    _started_early.append(_start_worker(module))
    try:
        yield
    finally:
        while _started_early:
            _close(_started_early.pop())


def _start_worker(*modules: str) -> Worker:
    """A plain subprocess: unlike multiprocessing, it needs no `__main__` guard in the caller's script."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE, *modules],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-C must reach the parent alone, or it is taken for a crash. The first is for POSIX, the second Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _kill(worker: Worker) -> None:
    worker.kill()
    worker.wait()


def _close(worker: Worker) -> None:
    worker.kill()
    with suppress(OSError):
        worker.communicate()


def _outcome_of(worker: Worker, request: bytes, timeout: float, on_progress: OnProgress | None) -> Any:
    """A worker's last reply to a pickled job. Before that, it may report progress and make calls.

    Raises ChildProcessError, with the cause, if the worker dies or takes too long.
    """
    assert worker.stdin and worker.stdout
    deadline, timer = time.monotonic() + timeout, threading.Timer(timeout, _kill, [worker])
    timer.start()
    try:
        while True:
            pickle.dump(request, worker.stdin)
            worker.stdin.flush()
            while isinstance(reply := pickle.load(worker.stdout), _Progress):
                if on_progress:
                    on_progress(reply.share)
            if not isinstance(reply, ParentCall):
                return reply
            request = pickle.dumps(reply.answer())
    except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
        _kill(worker)
        too_long = f"it was still not finished after {timeout:g} s (--timeout)"
        raise ChildProcessError(CRASHED if time.monotonic() < deadline else too_long) from error
    finally:
        timer.cancel()
        timer.join()  # so that it cannot end the next job


def run_in_workers(
    jobs: Sequence[Job[T]], count: int, cores: int, timeout: float, on_progress: OnProgress | None
) -> Generator[tuple[int, T], None, None]:
    """Each job's index and outcome, as one of `count` workers finishes it. Close the generator to stop them.

    Only the caller's thread starts a worker or fails a job, so neither can happen once the run is stopped.
    """
    workers = [_started_early.pop() if _started_early else _start_worker() for _ in range(count)]
    idle, waiting, threads = list(range(count)), deque(enumerate(jobs)), ThreadPoolExecutor(count)
    running: dict[Future[T], tuple[int, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                (index, job), slot = waiting.popleft(), idle.pop()
                if workers[slot].poll() is not None:
                    _close(workers[slot])
                    workers[slot] = _start_worker()
                request = pickle.dumps((job, cores // count))
                running[threads.submit(_outcome_of, workers[slot], request, timeout, on_progress)] = index, slot
            finished = next(as_completed(running))
            index, slot = running.pop(finished)
            idle.append(slot)
            try:
                yield index, finished.result()
            except ChildProcessError as error:
                yield index, jobs[index].fail(str(error))
    finally:
        for worker in workers:
            worker.kill()
        threads.shutdown()
        for worker in workers:
            _close(worker)
