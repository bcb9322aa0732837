"""Cooling chains from given states, and reading where they end."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing import pacing
from jaxchains.backend.hardware import gather, on_cpu
from jaxchains.engine import random
from jaxchains.engine.kernel import Wrapper
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.engine.run import Run
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.models.spins.textbook import Sweeper
from jaxchains.ocean.schedules import Schedule

_STAGE = 2**12  # sweeps whose betas are handed over at once


@pytree
class _Reads(Wrapper):
    """A sweeper's chains, each from a start of its own, at `betas[t - since]`."""

    starts: Any  # (chains, sites)
    first_key: Any  # the low word of the first chain's key, from which the others count up
    skipped: Any  # reads before this batch
    betas: Any
    since: Any

    def start(self, keys: Keys) -> jax.Array:
        chains = jnp.minimum(keys.low - self.first_key, len(self.starts) - 1)
        return self.inner.take(gather(self.starts, chains))

    def draw(self, keys: Keys) -> Keys:
        # So a read is the same in any batch.
        return Keys(keys.high, keys.low + self.skipped)

    def step(self, block: jax.Array, noise: Keys, t: jax.Array) -> jax.Array:
        return self.inner.sweep(block, noise, jnp.asarray(self.betas)[jnp.minimum(t - self.since, _STAGE - 1)])


def final_states(
    sweeper: Sweeper, starts: np.ndarray, stages: Iterator[np.ndarray], seed: int, skipped: int = 0
) -> np.ndarray:
    """Where a chain from each of `starts` is after a sweep at every beta of the `stages`."""
    chains, sites = starts.shape
    # Up to a power of two, so that nearby numbers of reads share a compilation.
    padded = np.pad(starts, ((0, (1 << (chains - 1).bit_length()) - chains), (0, 0)))
    first_key = random.origin(seed, 0, 0)[1]
    kernel = _Reads(sweeper, padded, first_key, np.uint32(skipped), _window(np.zeros(1)), np.int32(0))
    run = Run(kernel, LastStates(None, sites), chains=chains, seed=seed, resident=True, every_step=False)
    states, done = starts, 0
    for betas in stages:
        run.retune(replace(kernel, betas=_window(betas), since=np.int32(done)))
        done += len(betas)
        [[states]] = run.advance(range(0), done).digests
    return states


def _window(betas: np.ndarray) -> np.ndarray:
    # Any beta beyond float32 is as cold as infinity.
    return as_arrays(np.pad(np.where(betas > 1e38, np.inf, betas), (0, _STAGE - len(betas)), mode="edge"), "beta")


def counted(schedule: Schedule) -> Iterator[np.ndarray]:
    """The beta of each sweep, in stages."""
    for begin in range(0, schedule.sweeps, _STAGE):
        yield schedule.betas[np.arange(begin, min(begin + _STAGE, schedule.sweeps)) // schedule.repeats]


def timed(schedule: Schedule, deadline: float, most: int) -> Iterator[np.ndarray]:
    """The schedule stretched to end at `deadline`, or after `most` sweeps if that comes first."""
    before = 0.0
    for stage in pacing.timed(deadline, most, _STAGE).stages:
        fractions = np.linspace(before, stage.fraction, stage.sweeps + 1)[1:]
        yield schedule.betas[np.rint(fractions * (len(schedule.betas) - 1)).astype(int)]
        before = stage.fraction


def in_batches(sweeper: Sweeper, starts: np.ndarray, schedule: Schedule, seed: int) -> Iterator[np.ndarray]:
    """The final states in turn. A batch is cooled only when its first read is wanted."""
    size = 256 if on_cpu() else 4096
    for begin in range(0, len(starts), size):
        batch = starts[begin : begin + size]
        # The last is filled up, or it would be compiled anew.
        filled = np.resize(batch, (size, batch.shape[1])) if begin else batch
        yield from final_states(sweeper, filled, counted(schedule), seed, begin)[: len(batch)]
