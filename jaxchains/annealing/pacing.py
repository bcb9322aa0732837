"""How a search spends its sweeps or seconds: in attempts, each of which cools fresh chains in stages."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxchains.checks import MAX_STEPS

_FIRST_ATTEMPT = 100


class Stage(NamedTuple):
    sweeps: int
    fraction: float  # of the schedule, at its end


class Attempt(NamedTuple):
    length: int  # in sweeps; a guess where the clock decides
    stages: Iterable[Stage]


def deadline(began: float, seconds: float) -> float:
    """When the last sweep must end, so that the result is ready in time."""
    return began + 0.98 * seconds - 0.02


def attempts(
    plan: Mapping[str, Any] | None, sweeps: int | None, deadline: float | None, aimed: bool, longest: int
) -> Iterable[Attempt]:
    """`aimed` says that there is a target, and `longest` limits the sweeps of a stage."""
    if plan is not None:
        return [Attempt(length, [Stage(*stage) for stage in stages]) for length, stages in plan["attempts"]]
    if deadline is None:
        return [counted(sweeps or 1, longest)]
    if aimed and sweeps is None:
        return doubling(deadline, longest)
    return [timed(deadline, sweeps or MAX_STEPS, longest)]


def counted(sweeps: int, longest: int) -> Attempt:
    ends = (min(begin + longest, sweeps) for begin in range(0, sweeps, longest))
    return Attempt(sweeps, (Stage((end - 1) % longest + 1, end / sweeps) for end in ends))


def timed(deadline: float, most: int, longest: int) -> Attempt:
    """Finish the schedule as the clock reaches `deadline`, or in `most` sweeps if that comes first."""

    def stages() -> Iterator[Stage]:
        fraction, sweeps, done, pace = 0.0, 1, 0, 0.0
        span = deadline - journal.clock()
        while fraction < 1:
            began = journal.clock()
            if done:
                left = max(1, min(most - done, int((deadline - began) / pace)))
                sweeps = min(left, longest, 4 * sweeps, max(1, int(span / 50 / pace)))
                fraction = 1.0 if sweeps == left else fraction + (1 - fraction) * sweeps / left
            elif most == 1:
                fraction = 1.0
            yield Stage(sweeps, fraction)
            done, pace = done + sweeps, (journal.clock() - began) / sweeps

    return Attempt(min(most, 10_000), stages())


def doubling(deadline: float, longest: int) -> Iterator[Attempt]:
    """Attempts that double in length, until the time left is better spent on one."""
    sweeps, took = _FIRST_ATTEMPT, 0.0
    while sweeps < MAX_STEPS and (began := journal.clock()) + 6 * took < deadline:
        yield counted(sweeps, longest) if took else timed(deadline, sweeps, longest)
        sweeps, took = 2 * sweeps, journal.clock() - began
    yield timed(deadline, MAX_STEPS, longest)
