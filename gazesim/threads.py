"""Decoding and encoding in threads beside the tracker. FFmpeg and torch release the GIL while they work."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")

# Enough to ride out a slow key frame, and only 200 MB of 4K frames.
DEPTH = 8


def prefetch(items: Iterable[Item], depth: int = DEPTH) -> Generator[Item, None, None]:
    """`items`, produced up to `depth` ahead by another thread. An error arrives in its turn."""
    iterator, end = iter(items), object()
    pool = ThreadPoolExecutor(1, "gazesim-read")
    try:
        ahead: deque[Future[Any]] = deque(pool.submit(next, iterator, end) for _ in range(depth))
        while (item := ahead.popleft().result()) is not end:
            ahead.append(pool.submit(next, iterator, end))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_background(work: Callable[..., object], depth: int = DEPTH) -> Iterator[Callable[..., None]]:
    """Gives a function that has another thread call `work`, in order and at most `depth` calls behind."""
    pool, behind = ThreadPoolExecutor(1, "gazesim-write"), deque[Future[object]]()

    def submit(*arguments: object) -> None:
        behind.append(pool.submit(work, *arguments))
        if len(behind) > depth:
            behind.popleft().result()

    try:
        yield submit
        for call in behind:
            call.result()
    finally:
        pool.shutdown(cancel_futures=True)
