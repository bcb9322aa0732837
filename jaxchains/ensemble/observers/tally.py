"""Counting a block's values into bins, on the device."""

import math
from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxchains.backend.faults import Fault
from jaxchains.backend.hardware import count, gather, stored
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.reducer import Arrays, Slots
from jaxchains.engine.tracing import Traced
from jaxchains.ensemble.observers.base import StatisticReducer, per_chain


@pytree
class Tally(StatisticReducer):
    """Totals of shape (times, *shape, bins), for a statistic of that `shape`."""

    bins: int = static()
    shape: tuple[int, ...] = static()

    @abstractmethod
    def bin_of(self, values: jax.Array, slots: Slots) -> jax.Array:
        """Each value's bin as a uint32, which is `bins` or more for a value that has none."""

    def describe_value(self, value: Any) -> str:
        return f"the value {value} is in no bin."

    def row(self, memory: None, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        chains, components = len(slots.live), math.prod(self.shape)
        cells = components * self.bins
        own = self.bin_of(self.values(states, t), slots).reshape(chains, components)
        if (faults := self._faults(states, t)) is not None:
            own = jnp.where(faults[:, None] == 0, own, self.bins)
        cell = own + jnp.arange(components, dtype=jnp.uint32) * self.bins
        # Two more cells: one for values outside the bins, and one for padding.
        cell = jnp.where(slots.live[:, None], jnp.where(own < self.bins, cell, cells), cells + 1).ravel()
        if self.bins > chains:
            return {"cells": cell}  # shorter than their counts would be
        return {"counts": count(cell, cells + 2)}

    def _faults(self, states: PyTree, t: ArrayLike) -> jax.Array | None:
        """Those of the statistic. Counted as outside the bins, they cost far less than a guard of their own."""
        return self.statistic.checked(states, t=t).fault if isinstance(self.statistic, Traced) else None

    def empty(self, rows: int, chains: range) -> Arrays:
        return [np.zeros((rows, *self.shape, self.bins), np.int64)]

    def add(self, totals: Arrays, rows: PyTree) -> int | None:
        total = totals[0].reshape(len(totals[0]), -1)
        cells = total.shape[1]
        if "counts" in rows:
            total += rows["counts"][:, :cells]
            outside = rows["counts"][:, cells]
        else:
            found = rows["cells"]
            flat = found + np.arange(0, total.size, cells)[:, None]
            all_inside = found.max() < cells
            np.add.at(total.reshape(-1), flat.ravel() if all_inside else flat[found < cells], 1)
            outside = np.zeros(1) if all_inside else (found == cells).any(axis=1)
        return int(np.flatnonzero(outside)[0]) if outside.any() else None

    def describe_fault(self, memory: None, states: PyTree, slots: Slots, t: int) -> str | None:
        faults = self._faults(states, t)
        if faults is not None and faults[slots.live].any():
            return Fault(int(faults[slots.live].max())).describe("statistic")
        values = self.values(states, t)
        outside = (self.bin_of(values, slots) >= self.bins) & per_chain(slots.live, values)
        if not outside.any():
            return None
        value = values[outside][0]
        if jnp.isnan(value):
            return "the histogram's statistic is NaN. Look for 0/0, or the log or root of a negative number."
        return self.describe_value(np.asarray(value)[()])


@pytree
class IntegerTally(Tally):
    """One bin for each of the integers from `low`."""

    low: Any

    def bin_of(self, values: jax.Array, slots: Slots) -> jax.Array:
        whole = values.astype(jnp.int32)
        lossless = np.can_cast(values.dtype, np.int32)
        exact = True if lossless else (whole.astype(values.dtype) == values) & ((whole < 0) == (values < 0))
        return jnp.where(exact, (whole - self.low).astype(jnp.uint32), self.bins)

    def describe_value(self, value: Any) -> str:
        if np.isfinite(value) and value % 1:
            return f"the histogram's value {value} is not a whole number. Give edges: bins=np.linspace(low, high, 51)."
        low = int(self.low)
        return (
            f"the histogram's value {value} is outside its bins, {low} to {low + self.bins - 1}. "
            "Widen them with bins=range(low, high + 1)."
        )


@pytree
class EdgeTally(Tally):
    """Bins [edge, next edge), the last of which includes its upper edge."""

    edges: Any  # in the statistic's dtype
    even: bool = static()  # whether they are so evenly spaced that arithmetic finds a bin to within one

    def bin_of(self, values: jax.Array, slots: Slots) -> jax.Array:
        edges = self.edges
        values = stored(values.astype(edges.dtype))

        if self.even:
            nearest = jnp.round((values - edges[0]) * (self.bins / (edges[-1] - edges[0])))
            nearest = stored(jnp.clip(nearest.astype(jnp.int32), 0, self.bins - 1).astype(jnp.uint32))
            found = nearest - (values < gather(edges, nearest))
        else:
            found = jnp.zeros(values.shape, jnp.uint32)
            for bit in reversed(range((self.bins - 1).bit_length())):
                probe = jnp.minimum(found + (1 << bit), self.bins - 1)
                found = stored(jnp.where(values >= gather(edges, probe), probe, found))
        return jnp.where((values >= edges[0]) & (values <= edges[-1]), found, self.bins)

    def describe_value(self, value: Any) -> str:
        return (
            f"the histogram's value {value} is outside its edges, {self.edges[0]} to {self.edges[-1]}. "
            "Widen them; the outer edges may be -inf and inf."
        )
