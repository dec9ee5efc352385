"""Running jobs on a Dask cluster."""

from collections.abc import Generator, Sequence
from typing import Any

from gleason.errors import UsageError
from gleason.running.job import CRASHED, Job, T, attempt


def run_on_cluster(jobs: Sequence[Job[T]], address: str) -> Generator[tuple[int, T], None, None]:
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
        indices: dict[Any, int] = {future: index for index, future in enumerate(client.map(attempt, jobs, pure=False))}
        for future in distributed.as_completed(list(indices), loop=client.loop):
            index = indices.pop(future)
            try:
                yield index, future.result()
            except distributed.KilledWorker:
                yield index, jobs[index].fail(CRASHED)
            future.release()
