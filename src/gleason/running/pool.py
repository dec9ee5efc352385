"""Running jobs in other processes, so that a reader that crashes or hangs costs one slide and not the run."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from gleason.inference.relay import Call, connect_to_parent
from gleason.running.job import CRASHED, Job, T, attempt
from gleason.threads import OnProgress

# By default the garbage collector would walk freshly imported modules again and again.
_SERVE = "import gc; gc.set_threshold(300_000); from gleason.running.pool import serve; serve()"

_started_early: list["subprocess.Popen[bytes]"] = []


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
    _started_early.append(_start_process(module))
    try:
        yield
    finally:
        while _started_early:
            _stop(_started_early.pop())


def _start_process(*modules: str) -> "subprocess.Popen[bytes]":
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


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()


class _Worker:
    def __init__(self, threads: int, timeout: float) -> None:
        self._threads, self._timeout = threads, timeout
        self._process = _started_early.pop() if _started_early else None
        self._retired = False
        self._starting = threading.Lock()

    def run(self, job: Job[T], on_progress: OnProgress | None) -> T:
        process, expired = self._started(), threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        request = pickle.dumps((job, self._threads))
        timer = threading.Timer(self._timeout, expire)
        timer.start()
        try:
            return _outcome_of(process, request, on_progress)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            self.close()
            if self._retired:
                raise InterruptedError from error
            if expired.is_set():
                return job.fail(f"it was still not finished after {self._timeout:g} s (--timeout)")
            return job.fail(CRASHED)
        finally:
            timer.cancel()

    def retire(self) -> None:
        """Stop the job that is running, without failing it, and start no other."""
        with self._starting:
            self._retired = True
            if process := self._process:
                process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            _stop(process)

    def _started(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._retired:
                raise InterruptedError
            self._process = self._process or _start_process()
            return self._process


def _outcome_of(process: "subprocess.Popen[bytes]", request: bytes, on_progress: OnProgress | None) -> Any:
    """A worker's last reply to a pickled `request`. Before that, it may report progress and make calls."""
    assert process.stdin and process.stdout
    while True:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        while isinstance(reply := pickle.load(process.stdout), _Progress):
            if on_progress:
                on_progress(reply.share)
        if not isinstance(reply, Call):
            return reply
        request = pickle.dumps(reply.answer())


def run_in_workers(
    jobs: Sequence[Job[T]], count: int, cores: int, timeout: float, on_progress: OnProgress | None
) -> Generator[tuple[int, T], None, None]:
    """Each job's index and outcome, as one of `count` workers finishes it. Close the generator to stop them."""
    workers = [_Worker(cores // count, timeout) for _ in range(count)]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(index: int) -> tuple[int, T]:
        worker = idle.get()
        try:
            return index, worker.run(jobs[index], on_progress)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed([pool.submit(run, index) for index in range(len(jobs))]):
            yield future.result()
    finally:
        for worker in workers:
            worker.retire()
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
