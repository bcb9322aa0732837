"""Many runs of one shape, such as the values of a sweep."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

from jaxchains.checks import Times
from jaxchains.engine import journal, processes, workers
from jaxchains.engine.run import Outcome, Run

_WORTH_A_THREAD = 0.002  # seconds; a shorter run is mostly Python, which threads cannot share


def advance_all(
    first: Run, later: Callable[[int], Run], runs: int, times: Times, until: int, report: Callable[[int], None]
) -> Iterator[Outcome]:
    """The outcomes of `first`, `later(1)`, `later(2)` and so on. Runs too small to fill the cores share them."""
    began = time.perf_counter()
    yield first.advance(times, until, report)
    threads, slow = first.job.workers, time.perf_counter() - began > _WORTH_A_THREAD
    # A checkpoint, like several processes, needs the runs in order.
    alone = journal.current.get() is None and processes.count() == 1
    if not (slow and alone and first.blocks < min(threads, runs - 1)):
        yield from (later(number).advance(times, until, report) for number in range(1, runs))
        return
    abandoned, turn = threading.Event(), threading.Lock()

    def report_or_stop(steps: int) -> None:
        with turn:
            if abandoned.is_set():
                raise CancelledError
            report(steps)

    try:
        yield from workers.in_order(
            lambda one: later(one).advance(times, until, report_or_stop), range(1, runs), threads
        )
    finally:
        abandoned.set()
