"""A worker's line to the process that started it, by which workers share what only one should hold: a GPU."""

import os
import pickle
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from gleason.errors import GleasonError, cause_of

T = TypeVar("T")


@dataclass(frozen=True)
class ParentCall:
    """What a worker asks of its parent in the middle of a job."""

    function: Callable[..., Any]
    arguments: tuple[object, ...]

    def answer(self) -> object:
        """What the function returns. An error is returned too, since it is the job's and not the parent's."""
        try:
            return self.function(*self.arguments)
        except Exception as error:
            return GleasonError(cause_of(error))


class Parent:
    """A worker's end of the pipes to the process that started it."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._replies = replies
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._talking = threading.RLock()
        threading.Thread(target=self._listen, args=[requests], daemon=True).start()

    def receive(self) -> Any:
        return pickle.loads(self._received.get())

    def send(self, message: object) -> None:
        with self._talking:
            pickle.dump(message, self._replies, pickle.HIGHEST_PROTOCOL)
            self._replies.flush()

    def call(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        with self._talking:
            self.send(ParentCall(function, arguments))
            answer = self.receive()
        if isinstance(answer, GleasonError):
            raise answer
        return answer

    def _listen(self, requests: BinaryIO) -> None:
        try:
            while True:
                self._received.put(pickle.load(requests))
        finally:
            os._exit(0)  # the parent is gone, and a job that went on would write beside the next run


_parent: Parent | None = None


def connect_to_parent() -> Parent:
    """Make this process a worker, whose standard input and output lead to its parent."""
    global _parent
    _parent = Parent(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    # Nothing that a library reads or prints may get among the requests and replies.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return _parent


def in_parent(function: Callable[..., T], *arguments: object) -> T:
    """What `function` returns in the process that started this worker, or else in this one. All must pickle."""
    return _parent.call(function, arguments) if _parent else function(*arguments)
