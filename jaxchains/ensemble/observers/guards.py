"""Observers that measure nothing, and stop the run when a statistic has a fault, such as an integer that overflowed."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.faults import Fault
from jaxchains.backend.hardware import fold
from jaxchains.engine.pytrees import PyTree, pytree
from jaxchains.engine.reducer import Arrays, Reducer, Slots
from jaxchains.engine.tracing import Traced


@pytree
class RowGuard(Reducer):
    """For a statistic that is taken at the observed times."""

    statistic: Traced

    @property
    def timeless(self) -> bool:
        return not self.statistic.takes_time

    def row(self, memory: None, states: PyTree, slots: Slots, t: jax.Array) -> jax.Array:
        faults = self.statistic.checked(states, t=t).fault
        assert faults is not None
        return fold(jnp.maximum, jnp.where(slots.live, faults, np.uint8(0)))

    def add(self, totals: Arrays, rows: np.ndarray) -> int | None:
        return int(np.flatnonzero(rows)[0]) if rows.any() else None

    def describe_fault(self, memory: None, states: PyTree, slots: Slots, t: int) -> str | None:
        fault = Fault(int(self.row(None, states, slots, jnp.int32(t))))
        return fault.describe(self.statistic.name) if fault else None


@pytree
class EndGuard(Reducer):
    """For a statistic that is taken of the last states."""

    statistic: Traced

    def keep(self, memory: None, states: PyTree) -> jax.Array | None:
        return self.statistic.checked(states).fault

    def digest(self, kept: np.ndarray) -> Arrays:
        if kept.any():
            raise ValueError(f"After the last step: {Fault(int(kept.max())).describe(self.statistic.name)}")
        return []
