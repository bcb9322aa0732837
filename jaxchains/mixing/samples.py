"""A few chains whose states come to the host."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, size_in_bytes
from jaxchains.engine.run import NO_TIMES, Engine, Run, RunState
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.saved import saved_as

_BYTES = 2**24  # of one sample


def sample_size(chains: int, state: PyTree) -> int:
    """For a curve of so many chains."""
    return max(512, min(max(chains // 4, 2048), 2**15, _BYTES // size_in_bytes(state)))


@saved_as("samples")
class Samples(NamedTuple):
    by_time: dict[int, list[np.ndarray]]  # the leaves of the states
    run: RunState = RunState()


@dataclass(frozen=True)
class Sampler:
    """Takes samples of the same chains at later and later times. The kernel shows the like of `state`."""

    engine: Engine
    kernel: Kernel
    state: PyTree
    chains: int
    stream: int

    @property
    def run(self) -> Run:
        return Run(self.engine, self.kernel, LastStates(None, 0), chains=self.chains, stream=self.stream, resident=True)

    def toward(self, samples: Samples, t: int) -> Samples:
        """After one round on the way to a sample at time t."""
        run = self.run
        later = run.advance(samples.run, NO_TIMES, t)
        taken = {t: run.outcome(later).digests[0]} if run.reached(later, t) else {}
        return Samples(samples.by_time | taken, later)

    def at(self, samples: Samples, t: int) -> PyTree:
        return jax.tree.unflatten(jax.tree.structure(self.state), samples.by_time[t])

    def take(self, times: list[int]) -> list[PyTree]:
        """At once, for work that is too brief to be worth saving."""
        samples = Samples({})
        for t in times:
            while t not in samples.by_time:
                samples = self.toward(samples, t)
        return [self.at(samples, t) for t in times]
