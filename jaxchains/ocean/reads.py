"""Cooling chains from given states, and reading where they end."""

import time
from collections.abc import Iterator

import numpy as np

from jaxchains.annealing.mover import Scheduled
from jaxchains.annealing.pacing import Pacing
from jaxchains.backend.traits import device_traits
from jaxchains.driver import identity
from jaxchains.driver.identity import Subject
from jaxchains.engine import processes
from jaxchains.engine.kernel import Started
from jaxchains.engine.pytrees import PerChain, Scalar, pytree
from jaxchains.engine.random import Keys
from jaxchains.engine.run import NO_TIMES, Engine, Run, RunState
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.models.spins.textbook import Sweeper
from jaxchains.ocean.schedules import Schedule

_STAGE = 2**12  # sweeps whose betas are handed over at once


@pytree
class _Reads(Started[Scheduled]):
    skipped: Scalar  # reads before this batch

    def draw(self, keys: Keys) -> Keys:
        # So a read is the same in any batch.
        return Keys(keys.high, keys.low + self.skipped)


def final_states(
    sweeper: Sweeper, starts: np.ndarray, stages: Iterator[np.ndarray], seed: int, skipped: int = 0
) -> np.ndarray:
    """Where a chain from each of `starts` is after a sweep at every beta of the `stages`."""
    chains, sites = starts.shape
    state, done = RunState(), 0
    for betas in stages:
        betas = np.where(betas > 1e38, np.inf, betas)  # any beta beyond float32 is as cold as infinity
        kernel = _Reads(Scheduled.over(sweeper, betas, np.int32(done), _STAGE), PerChain(starts), np.uint32(skipped))
        run = Run(Engine(seed), kernel, LastStates(None, sites), chains=chains, resident=True)
        identity.require_same_in_all_processes({"seed": seed}, None, [Subject(kernel)])
        done += len(betas)
        state = run.finish(state, NO_TIMES, done)
    return run.outcome(state).digests[0][0] if done else starts


def clock() -> float:
    return processes.agreed(time.perf_counter())


def counted(schedule: Schedule) -> Iterator[np.ndarray]:
    """The beta of each sweep, in stages."""
    for begin in range(0, schedule.sweeps, _STAGE):
        yield schedule.betas[np.arange(begin, min(begin + _STAGE, schedule.sweeps)) // schedule.repeats]


def timed(schedule: Schedule, deadline: float, most: int) -> Iterator[np.ndarray]:
    """The schedule stretched to end at `deadline`, or after `most` sweeps if that comes first."""
    pacing = Pacing(_STAGE, most, deadline)
    attempt = pacing.attempt(0, 0.0, clock())
    last, done, since, now = None, 0, attempt.began, attempt.began
    while stage := pacing.stage(attempt, done, last, now - since, now):
        fractions = np.linspace(last.fraction if last else 0, stage.fraction, stage.sweeps + 1)[1:]
        yield schedule.betas[np.rint(fractions * (len(schedule.betas) - 1)).astype(int)]
        done += stage.sweeps
        last, since, now = stage, now, clock()


def in_batches(sweeper: Sweeper, starts: np.ndarray, schedule: Schedule, seed: int) -> Iterator[np.ndarray]:
    """The final states in turn. A batch is cooled only when its first read is wanted."""
    size = 256 if device_traits().core_per_block else 4096
    for begin in range(0, len(starts), size):
        batch = starts[begin : begin + size]
        # The last is filled up, or it would be compiled anew.
        filled = np.resize(batch, (size, batch.shape[1])) if begin else batch
        yield from final_states(sweeper, filled, counted(schedule), seed, begin)[: len(batch)]
