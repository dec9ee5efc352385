"""Sharing work between threads. The libraries that do the heavy part release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

OnCount = Callable[[int, int], None]
"""Told how many items are done, and how many there are."""


def map_in_threads(work: Callable[[T], R], items: Sequence[T], threads: int, on_done: OnCount | None = None) -> list[R]:
    """The answers in the order of `items`. An error or Ctrl-C drops the items that have not begun."""
    answers = []
    with ThreadPoolExecutor(threads) as pool:
        for answer in pool.map(work, items) if threads > 1 else map(work, items):
            answers.append(answer)
            if on_done:
                on_done(len(answers), len(items))
    return answers
