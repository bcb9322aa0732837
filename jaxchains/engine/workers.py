"""The one way to be parallel: threads that each run whole blocks, while the caller waits."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import cache, partial
from typing import TypeVar

from jaxchains.backend.settings import as_here

Item = TypeVar("Item")
Value = TypeVar("Value")

_NAME = "jaxchains-worker"


def in_order(function: Callable[[Item], Value], items: Sequence[Item], workers: int) -> Iterator[Value]:
    """`function` of each item, in order. Work not yet begun is cancelled when the caller stops reading."""
    if threading.current_thread().name.startswith(_NAME):  # the cores are taken, and to wait for one could deadlock
        yield from map(function, items)
        return
    work = as_here(function)
    pending: deque[futures.Future[Value]] = deque()
    try:
        for item in items:
            pending.append(_pool(workers).submit(work, item))
            if len(pending) >= 8 * workers:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def wait(function: Callable[[], Value]) -> Value:
    """Call `function` on another thread, so that Ctrl-C is heard while it runs."""
    return at_once([function])[0]


def at_once(functions: Sequence[Callable[[], Value]]) -> list[Value]:
    """The values of `functions`, each called on a thread of its own."""
    pool = futures.ThreadPoolExecutor(max(1, len(functions)))
    try:
        return list(map(_result, [pool.submit(as_here(function)) for function in functions]))
    finally:
        pool.shutdown(wait=False)


def _result(future: futures.Future[Value]) -> Value:
    # Waking now and then lets Python see an interrupt that came by no signal, as from some notebooks.
    waiting = partial(futures.wait, [future], timeout=0.1)
    while not future.done():
        waiting()
    return future.result()


@cache
def _pool(workers: int) -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(workers, thread_name_prefix=_NAME)
