"""What every way of bounding the distance has in common, and how their bounds become one curve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxchains.checks import Times
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.reducer import Reducer
from jaxchains.engine.run import Run

NONE = "none"


@dataclass(frozen=True)
class Question:
    """One call of `tv_curve`."""

    chains: int
    times: Times | None  # None when the run chooses its own length
    eps: float
    homogeneous: bool
    seed: int
    streams: Iterator[int]
    workers: int | None
    report: Callable[[int], None]
    overrun: int | None = None  # `max_steps`, for a checkpoint of format 1, whose pilots and pairs passed the limit

    @property
    def limit_name(self) -> str:
        """What the user must raise to get a longer run."""
        if self.times is None:
            return "max_steps"
        return "steps" if isinstance(self.times, range) else "the last time"

    def run(
        self, kernel: Kernel, observer: Reducer, chains: int, *, resident: bool = False, every_step: bool = False
    ) -> Run:
        """Chains that are independent of all others in the call."""
        options: dict[str, Any] = {"seed": self.seed, "stream": next(self.streams), "workers": self.workers}
        return Run(kernel, observer, chains=chains, resident=resident, every_step=every_step, **options)


class Found(NamedTuple):
    """One method's bounds, at some of the curve's times."""

    chains: int
    times: np.ndarray
    lower: np.ndarray | float = 0.0
    upper: np.ndarray | float = 1.0
    estimate: np.ndarray | None = None
    against_later: bool = False  # then it speaks of the distance from the law at its last time or later


class Method(ABC):
    """It may spend `risk`, which is set before it starts.

    Either its pilot uses other chains than its bounds do, or its shares of the risk are fixed before the pilot.
    """

    name: str
    risk: float
    settled = False  # whether it has shown the distance to be at most eps
    advice: str | None = None  # why a longer run would not help it
    hopeless = False  # whether no run would

    @abstractmethod
    def explore(self, limit: int, patience: int) -> int:
        """How many steps, up to `limit`, are worth running. Other methods asked for `patience` steps."""

    @abstractmethod
    def run(self, times: Times) -> None: ...

    @abstractmethod
    def found(self) -> Found | None:
        """What it has so far, also after an interruption."""


class Best(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray
    lower_method: np.ndarray
    upper_method: np.ndarray


def best_of(findings: list[tuple[str, Found]], times: np.ndarray, homogeneous: bool) -> Best:
    """The tightest bounds at each time. They cross only if one of them has failed."""
    shape = 1 + len(findings), len(times)
    lower, upper, estimates = np.zeros(shape), np.ones(shape), np.zeros(shape)
    for row, (_, found) in enumerate(findings, 1):
        at = np.searchsorted(times, found.times)
        lower[row, at], upper[row, at] = found.lower, found.upper
        if found.estimate is not None:
            estimates[row] = np.interp(times, found.times, found.estimate, right=0)
    for row, (_, found) in enumerate(findings, 1):
        if found.against_later:
            # By the triangle inequality, TV(law t, law T) <= d(t) + d(T), and d(T) is at most d(t) and upper(T).
            lower[row] = np.maximum(lower[row] / 2, lower[row] - upper[:, times <= found.times[-1]].min())
    if homogeneous:
        lower, upper = np.maximum.accumulate(lower[:, ::-1], axis=1)[:, ::-1], np.minimum.accumulate(upper, axis=1)
    names = np.array([NONE, *(name for name, _ in findings)])
    sources = names[lower.argmax(axis=0)], names[upper.argmin(axis=0)]
    return Best(lower.max(axis=0), upper.min(axis=0), estimates.max(axis=0), *sources)
