"""One slide's share of a task."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, TypeVar

from gleason.errors import cause_of
from gleason.threads import OnProgress

if TYPE_CHECKING:  # a worker is started before the numerical libraries are loaded
    from gleason.inference.graphs import Network

T = TypeVar("T")

CRASHED = "the process that was reading it crashed or ran out of memory"


class Job(ABC, Generic[T]):
    """It and its outcome, a `T`, must pickle: define its class in a module, and give it absolute paths."""

    @property
    @abstractmethod
    def network(self) -> "Network": ...

    @property
    def reads_pixels(self) -> bool:
        """False if it works from features or from a stored examination, and so needs no large network."""
        return True

    def earlier_outcome(self) -> T | None:
        """What an earlier run left, if that still holds. The job is then not run."""
        return None

    @abstractmethod
    def run(self, threads: int, on_progress: OnProgress | None) -> T: ...

    @abstractmethod
    def fail(self, cause: str) -> T:
        """The outcome if `run` raised an error, crashed or took too long. It must not raise."""


def attempt(job: Job[T], threads: int = 1, on_progress: OnProgress | None = None) -> T:
    """The outcome of a job that is run here. An error becomes its failure, so that other jobs go on."""
    try:
        return job.run(threads, on_progress)
    except Exception as error:
        return job.fail(cause_of(error))
