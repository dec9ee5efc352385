"""The one runner: `grade`, `embed`, `evaluate` and calibration each give it a job for every slide."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from gleason.datasets import Entry
from gleason.errors import UsageError, install_command
from gleason.features.files import is_feature_file
from gleason.inference.graphs import Network
from gleason.models import Model
from gleason.running.job import CRASHED, Job, T, attempt
from gleason.running.pool import run_in_workers
from gleason.threads import OnCount, OnProgress, usable_cpus


@dataclass(frozen=True)
class EntryJob(Job[T]):
    """A model's work on one row of a manifest."""

    entry: Entry
    model: Model

    @property
    def network(self) -> Network:
        return self.model.network

    @property
    def reads_pixels(self) -> bool:
        return not is_feature_file(self.entry.image)


@dataclass(frozen=True)
class Runner:
    """Runs jobs on the Dask scheduler at `cluster`, or else in worker processes that share `cores`."""

    cores: int | None = None
    timeout: float | None = None
    """Seconds for one job in a worker. By default, its network says."""
    cluster: str | None = None

    def __post_init__(self) -> None:
        if min(self.cores or 0, self.timeout or 0) < 0:
            raise UsageError("cores and timeout cannot be negative; leave them out for the defaults")

    def check(self, jobs: Sequence[Job[T]]) -> None:
        """Raise UsageError once, before any slide, if the jobs cannot run."""
        if not self.cluster:
            for network in _reading_pixels(jobs):
                network.require()
        elif not all(job.network.can_be_sent for job in jobs):
            raise UsageError("a cluster's workers load the model themselves: give a bundle's folder")

    def run(self, jobs: Sequence[Job[T]], on_slides: OnCount = lambda done, total: None) -> list[T]:
        """An outcome for each job. Those that an earlier run finished are not run again."""
        outcomes = {index: found for index, job in enumerate(jobs) if (found := job.earlier_outcome()) is not None}
        indices = [index for index in range(len(jobs)) if index not in outcomes]
        pending = [jobs[index] for index in indices]
        self.check(pending)
        on_slides(len(outcomes), len(jobs))

        def on_lone_slide(share: float) -> None:
            on_slides(len(outcomes) + share, len(jobs))

        with closing(self._outcomes(pending, on_lone_slide if len(pending) == 1 else None)) as finished:
            for position, outcome in finished:
                outcomes[indices[position]] = outcome
                on_slides(len(outcomes), len(jobs))
        return [outcomes[index] for index in range(len(jobs))]

    def _outcomes(self, jobs: Sequence[Job[T]], on_progress: OnProgress | None) -> Generator[tuple[int, T], None, None]:
        cores = self.cores or usable_cpus()
        if not jobs:
            return
        if self.cluster:
            yield from _run_on_cluster(jobs, self.cluster)
        elif all(job.network.can_be_sent for job in jobs):
            count = min(cores, len(jobs), *(network.worker_limit(cores) for network in _reading_pixels(jobs)))
            for network in _reading_pixels(jobs):
                network.announce(len(jobs), count, cores)
            timeout = self.timeout or max(job.network.timeout for job in jobs)
            yield from run_in_workers(jobs, count, cores, timeout, on_progress)
        else:  # such as a network in the middle of its training
            yield from enumerate(attempt(job, cores, on_progress) for job in jobs)


def _reading_pixels(jobs: Sequence[Job[T]]) -> list[Network]:
    """The distinct networks that will be given slides."""
    return list({id(job.network): job.network for job in jobs if job.reads_pixels}.values())


def _run_on_cluster(jobs: Sequence[Job[T]], address: str) -> Generator[tuple[int, T], None, None]:
    """Dask runs a job again elsewhere if its worker dies, and gives up on one that keeps killing workers."""
    try:
        import distributed
    except ImportError as error:
        raise UsageError(f"--cluster needs Dask: run {install_command('cluster')}") from error
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"there is no Dask scheduler at {address}: {error}") from error
    with client:
        indices: dict[Any, int] = {future: index for index, future in enumerate(client.map(attempt, jobs, pure=False))}
        for future in distributed.as_completed(list(indices), loop=client.loop):
            index = indices.pop(future)
            try:
                yield index, future.result()
            except distributed.KilledWorker:
                yield index, jobs[index].fail(CRASHED)
            future.release()
