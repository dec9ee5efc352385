"""Running jobs in other processes, so that a reader that crashes or hangs costs one slide and not the run."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

from gleason.cohort.jobs import Job
from gleason.errors import UsageError
from gleason.results import Result

Finished = Generator[tuple[Job, list[Result]], None, None]

_CRASHED = "the process that was reading it crashed or ran out of memory"
_SERVE = "from gleason.cohort.workers import serve; serve()"


class _Worker:
    """A plain subprocess: unlike multiprocessing, it needs no `__main__` guard in the caller's script."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def run(self, job: Job, threads: int, timeout: float) -> list[Result]:
        if self._retired:
            return []
        if self._process is None:
            # In a session of its own, so that Ctrl-C reaches the parent alone and is not taken for a crash.
            command = [sys.executable, "-P", "-c", _SERVE]
            limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), str(threads))
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | limits, start_new_session=True
            )
        process, expired = self._process, threading.Event()
        assert process.stdin and process.stdout

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(timeout, expire)
        timer.start()
        try:
            pickle.dump((job, threads), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            cause = f"it was still not finished after {timeout:g} s (--timeout)" if expired.is_set() else _CRASHED
            return [] if self._retired else job.fail(cause)
        finally:
            timer.cancel()

    def retire(self) -> None:
        self._retired = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.communicate()


def serve() -> None:
    """A worker's whole life: jobs come in on standard input, and results go out on standard output."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints can land among the replies
    with suppress(EOFError, BrokenPipeError):
        while True:
            job, threads = pickle.load(sys.stdin.buffer)
            pickle.dump(job.run(threads), replies)
            replies.flush()


def run_in_workers(jobs: Sequence[Job], cores: int, timeout: float) -> Finished:
    workers = [_Worker() for _ in range(min(cores, len(jobs)))]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> tuple[Job, list[Result]]:
        worker = idle.get()
        try:
            return job, worker.run(job, cores // len(workers), timeout)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            yield future.result()
    finally:
        for worker in workers:
            worker.retire()
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def run_on_cluster(jobs: Sequence[Job], address: str) -> Finished:
    """Dask runs a job again elsewhere if its worker dies, and gives up on one that keeps killing workers."""
    try:
        import distributed
    except ImportError as error:
        raise UsageError('--cluster needs Dask: in the repository, run pip install ".[cluster]"') from error
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"there is no Dask scheduler at {address}: {error}") from error
    with client:
        futures = dict(zip(client.map(Job.run, jobs, pure=False), jobs, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            job = futures[future]
            try:
                yield job, future.result()
            except distributed.KilledWorker:
                yield job, job.fail(_CRASHED)
