"""The law of the state, or of a statistic, at each observed time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks
from jaxchains.engine.run import Outcome
from jaxchains.engine.tracing import Traced
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers.base import BaseObserver, Bound, bind_statistic, refuse_weights
from jaxchains.ensemble.observers.counts import Counts
from jaxchains.ensemble.observers.tally import EdgeTally, IntegerTally, Tally

MAX_CELLS = 2**28


@dataclass(frozen=True, eq=False)
class Histogram(BaseObserver):
    """Count the chains in each bin. A value outside the bins is an error.

    Args:
        statistic: A JAX function of one state, which may take `t` and `params`; by default the state
            itself. An array value gives one histogram per entry. For a finite chain the function gets the
            state's position, and one value per state will do instead.
        bins: `n` for the integers 0..n-1, a `range` of integers, or increasing edges for real values.
    """

    statistic: Any = None
    bins: Any = None

    def bind(self, model: Prepared) -> Bound:
        refuse_weights(model, "Histogram")
        statistic, bins, labels = self.statistic, self.bins, None
        if model.labels and statistic is None:
            if bins is None:
                bins, labels = model.labels.count, list(model.labels.names)
            else:
                statistic = model.labels.numbers
        traced, value = bind_statistic(statistic, model)
        if not isinstance(value, jax.ShapeDtypeStruct) or np.dtype(value.dtype).kind == "c":
            raise TypeError("A Histogram counts a real number or an array of them: give a statistic that returns one.")
        if bins is None and value.dtype != bool:
            raise TypeError("Give Histogram bins=: a number of integers from 0, a range of integers, or edges.")

        tally: Tally
        if isinstance(bins, range) and bins.step == 1:
            tally, edges = _integer_tally(traced, value, bins), None
        elif np.ndim(bins) == 0:
            bins = range(2 if bins is None else checks.whole("bins", bins, 1))
            tally, edges = _integer_tally(traced, value, bins), None
        else:
            edges = np.array(bins, float)
            tally = _edge_tally(traced, value, edges)
        if tally.bins * value.size > MAX_CELLS:
            raise ValueError(f"A Histogram has at most {MAX_CELLS:,} cells, not {tally.bins * value.size:,}.")

        def report(outcome: Outcome) -> Counts:
            names = None if edges is not None else labels or list(bins)
            return Counts(
                chains=outcome.chains, times=outcome.times, counts=outcome.totals[0], labels=names, edges=edges
            )

        return Bound(tally, report)


def _integer_tally(statistic: Traced | None, value: Any, bins: range) -> Tally:
    if not -(2**31) < bins.start < bins.stop < 2**31:
        raise ValueError(f"bins must be one or more integers of 32 bits, not {bins}.")
    return IntegerTally(statistic, len(bins), value.shape, np.int32(bins.start))


def _edge_tally(statistic: Traced | None, value: Any, edges: np.ndarray) -> Tally:
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"Edges for bins must be two or more increasing numbers, not {edges}.")
    bins = len(edges) - 1
    if jnp.issubdtype(value.dtype, jnp.integer):
        # Integers are compared as integers, since a float32 cannot tell large ones apart.
        dtype = jnp.promote_types(value.dtype, jnp.int32) if value.dtype.itemsize < 4 else value.dtype
        limits = jnp.iinfo(dtype)
        whole = [*np.ceil(edges[:-1]).tolist(), float(np.floor(edges[-1]))]
        narrow = np.array([int(min(max(edge, limits.min), limits.max)) for edge in whole], dtype)
        return EdgeTally(statistic, bins, value.shape, narrow, even=False)
    with np.errstate(all="ignore"):
        narrow = edges.astype(jnp.promote_types(value.dtype, jnp.float32))
        offsets = (narrow - narrow[0]) * (bins / (narrow[-1] - narrow[0])) - np.arange(bins + 1)
    if not (narrow[1:] > narrow[:-1]).all():
        raise ValueError(f"These edges are too close to be told apart in {narrow.dtype}. Use fewer, or float64.")
    return EdgeTally(statistic, bins, value.shape, narrow, even=bool((abs(offsets) < 0.25).all()))
