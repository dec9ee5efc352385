"""Jobs for workers, in a module that they can import."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from gleason.errors import GleasonError
from gleason.inference.graphs import Network
from gleason.inference.relay import in_parent
from gleason.running.job import Job
from gleason.threads import map_in_threads


class Large(Network):
    timeout = 0.5

    def worker_limit(self, cores):
        return 1


@dataclass
class Toy(Job):
    action: str
    network: Network = Network()  # noqa: RUF009

    def earlier_outcome(self):
        return "from before" if self.action == "done" else None

    def run(self, threads, on_progress):
        print("what a library prints")
        if self.action == "crash":
            os._exit(1)
        if self.action == "hang":
            time.sleep(600)
        if self.action == "raise":
            raise ValueError("odd")
        on_progress(0.5)
        return f"{self.action} with {threads}"

    def fail(self, cause):
        return cause


@dataclass
class Asking(Job):
    """It needs its worker's parent."""

    function: Callable
    network = Network()

    def run(self, threads, on_progress):
        return map_in_threads(in_parent, [self.function] * 4, threads)

    def fail(self, cause):
        return cause


def refuse():
    raise GleasonError("no room on the device")
