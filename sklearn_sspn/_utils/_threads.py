"""Threads within one image, for when there are fewer images than workers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_n_threads = ContextVar("n_threads", default=1)


@contextmanager
def image_threads(n_threads: int) -> Iterator[None]:
    """Let `threaded` use this many threads, for the length of the block."""
    token = _n_threads.set(n_threads)
    try:
        yield
    finally:
        _n_threads.reset(token)


def threaded(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``function(item)`` for each item, in order. Calls must not depend on each other."""
    items = list(items)
    n_threads = min(_n_threads.get(), len(items))
    if n_threads < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))
