"""How a search spends its sweeps or seconds: in attempts, each of which cools fresh chains in stages."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxchains.checks import MAX_STEPS
from jaxchains.saved import saved_as

FIRST_ATTEMPT = 100  # sweeps


@saved_as("stage")
class Stage(NamedTuple):
    sweeps: int
    fraction: float  # of the schedule, at its end


@saved_as("attempt")
class Attempt(NamedTuple):
    most_sweeps: int
    is_timed: bool  # then it ends with the clock, if that comes first
    is_last: bool
    began: float  # by the clock

    @property
    def length(self) -> int:
        """In sweeps; a guess where the clock decides."""
        return min(self.most_sweeps, 10_000) if self.is_timed else self.most_sweeps


def deadline_for(seconds: float) -> float:
    """When the last sweep must end, so that the result is ready in time."""
    return 0.98 * seconds - 0.02


@dataclass(frozen=True)
class Pacing:
    longest_stage: int
    sweeps: int | None
    deadline: float | None
    has_target: bool = False
    plan: list[tuple[int, list[tuple[int, float]]]] | None = None  # the length and the stages of each attempt

    def attempt(self, number: int, took: float, now: float) -> Attempt:
        """The attempt with this number, after one that `took` so many seconds."""
        if self.plan is not None:
            return Attempt(self.plan[number][0], False, number == len(self.plan) - 1, now)
        if self.deadline is None or self.sweeps is not None or not self.has_target:
            return Attempt(self.sweeps or MAX_STEPS, self.deadline is not None, True, now)
        # Attempts double in length, until the time left is better spent on one.
        sweeps = FIRST_ATTEMPT << number
        if sweeps < MAX_STEPS and now + 6 * took < self.deadline:
            return Attempt(sweeps, number == 0, False, now)
        return Attempt(MAX_STEPS, True, True, now)

    def planned_stage(self, attempt: int, number: int) -> Stage | None:
        assert self.plan is not None
        stages = self.plan[attempt][1]
        return Stage(*stages[number]) if number < len(stages) else None

    def stage(self, attempt: Attempt, done: int, last: Stage | None, took: float, now: float) -> Stage | None:
        """What follows so many sweeps, of which the `last` stage `took` so many seconds. None at the end."""
        if last and last.fraction == 1:
            return None
        if self.deadline is None or not attempt.is_timed:
            sweeps = min(self.longest_stage, attempt.most_sweeps - done)
            return Stage(sweeps, (done + sweeps) / attempt.most_sweeps)
        if last is None:
            return Stage(1, float(attempt.most_sweeps == 1))
        pace = max(took, 1e-9) / last.sweeps
        left = max(1, min(attempt.most_sweeps - done, int((self.deadline - now) / pace)))
        fiftieth = max(1, int((self.deadline - attempt.began) / 50 / pace))
        sweeps = min(left, self.longest_stage, 4 * last.sweeps, fiftieth)
        return Stage(sweeps, 1.0 if sweeps == left else last.fraction + (1 - last.fraction) * sweeps / left)
