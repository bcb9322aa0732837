"""One piece of work done both ways, and how it is timed."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.harness import medians, timed

_SECONDS = 3.0  # for the warm runs of a case; each side runs at least once


class Timing(NamedTuple):
    work: str
    against: str
    cold: float
    warm: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.warm

    def __str__(self) -> str:
        figures = (f"{float(f'{value:.2g}'):g}" for value in (*self[2:], self.ratio))
        return "| " + " | ".join([*self[:2], *figures]) + " |"


HEADER = "| work | against | cold s | warm s | peer s | times faster |\n" + "| --- " * 6 + "|"


@dataclass(frozen=True)
class Case:
    """`agree(ours, theirs)` checks that both sides did the same work.

    A peer that would take too long may do a `share` of the work, and its time is scaled up.
    """

    work: str
    ours: Callable[[], Any]
    against: str
    peer: Callable[[], Any]
    agree: Callable[[Any, Any], Any]
    share: float = 1.0

    def time(self) -> Timing:
        (cold, ours), (first, theirs) = timed(self.ours), timed(self.peer)
        if not self.agree(ours, theirs):
            raise AssertionError(f"{self.work}: {self.against} gives a different answer.")
        del ours, theirs
        warm, peer = medians(self.ours, self.peer, repeats=max(1, min(5, int(_SECONDS / (cold + first)))))
        return Timing(self.work, self.against, cold, warm, peer / self.share)


def python(*arguments: object) -> Callable[[], str]:
    """A function that runs a new interpreter, and returns what it printed."""
    line = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True, text=True).stdout


def command(*arguments: object) -> Callable[[], str]:
    return python("-m", "jaxchains", *arguments)
