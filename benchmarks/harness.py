"""Times a feature beside its peers: interleaved, after a warm-up, and the median of several runs."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxchains.backend.hardware import default_workers

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
REPEATS = 5


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    measured: str
    target: str = ""
    cold: float | None = None
    warm: float | None = None
    peer: float | None = None

    def __str__(self) -> str:
        seconds = ["" if value is None else f"{value:.3g}" for value in (self.cold, self.warm, self.peer)]
        return "| " + " | ".join([self.work, self.against, *seconds, self.measured, self.target]) + " |"


HEADER = "| work | against | cold s | warm s | peer s | measured | target |\n" + "| --- " * 7 + "|"


def machine() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    return (
        f"{jax.devices()[0].device_kind}, {default_workers()} workers, Python {platform.python_version()}, {versions}"
    )


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    value = function()
    return time.perf_counter() - began, value


def seconds(function: Callable[[], object]) -> float:
    return timed(function)[0]


def medians(*functions: Callable[[], object], repeats: int = REPEATS) -> list[float]:
    rounds = [[seconds(function) for function in functions] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def race(
    work: str,
    ours: Callable[[], object],
    peers: dict[str, tuple[Callable[[], object], str]],
    agree: Callable[[object, object], bool],
    steps: float,
) -> Iterator[Row]:
    """A row for each peer, given with its target. `agree` checks that both sides did the same work."""
    cold, result = seconds(ours), ours()
    for name, (peer, _) in peers.items():
        if not agree(result, peer()):
            raise AssertionError(f"{work}: {name} gives a different answer.")
    warm, *others = medians(ours, *(peer for peer, _ in peers.values()))
    for (name, (_, target)), peer in zip(peers.items(), others, strict=True):
        yield Row(work, name, f"{peer / warm:.1f}x ({steps / warm / 1e6:,.0f} M/s)", target, cold, warm, peer)


@contextmanager
def compilations() -> Iterator[list[float]]:
    """Collects the duration of each compilation."""
    durations: list[float] = []

    def listen(event: str, duration: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
