"""Individual chains: the paths of the first few, and the final states of all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.engine.pytrees import PyTree, as_slice, for_chains, pytree, size_in_bytes, static
from jaxchains.engine.reducer import Arrays, Slots
from jaxchains.engine.run import Outcome
from jaxchains.ensemble.labels import as_array, marked
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers.base import (
    BaseObserver,
    Bound,
    Observation,
    StatisticReducer,
    bind_statistic,
    columns,
    guard_of,
)
from jaxchains.ensemble.observers.guards import EndGuard
from jaxchains.plots import curves, laws
from jaxchains.plots.axes import shortened
from jaxchains.results.summary import Summary, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Paths(BaseObserver):
    """The states of the first `count` chains at each observed time, or a statistic of them."""

    count: int = 10
    statistic: Any = None

    def bind(self, model: Prepared) -> Bound:
        traced, value = bind_statistic(self.statistic, model)
        leaves, tree = jax.tree.flatten(value)
        labels = _labels(self.statistic, model)

        def report(outcome: Outcome) -> SamplePaths:
            _refuse_nan(outcome.totals, "Paths")
            paths = jax.tree.unflatten(tree, [total.swapaxes(0, 1) for total in outcome.totals])
            return SamplePaths(chains=outcome.chains, times=outcome.times, paths=paths, labels=labels)

        observer = FirstChains(traced, checks.whole("count", self.count, 1, 2**31), tuple(leaves))
        return Bound(observer, report, guard_of(traced))


@dataclass(frozen=True, eq=False)
class Final(BaseObserver):
    """Every chain's state after the last step, or a statistic of it."""

    statistic: Any = None

    def bind(self, model: Prepared) -> Bound:
        traced, value = bind_statistic(self.statistic, model)
        if traced and traced.takes_time:
            raise TypeError("The statistic of Final takes no t: it is applied at the last step only.")
        labels = _labels(self.statistic, model)

        def report(outcome: Outcome) -> FinalStates:
            leaves = [np.concatenate(parts) for parts in zip(*outcome.digests, strict=True)]
            _refuse_nan(leaves, "Final")
            return FinalStates(
                chains=outcome.chains, final=jax.tree.unflatten(jax.tree.structure(value), leaves), labels=labels
            )

        return Bound(LastStates(traced, size_in_bytes(value)), report, guard_of(traced, EndGuard))


def _refuse_nan(leaves: list[np.ndarray], observer: str) -> None:
    if any(leaf.dtype.kind in "fc" and np.isnan(leaf).any() for leaf in leaves):
        raise ValueError(f"The statistic of {observer} is NaN. Look for 0/0, or the log or root of a negative number.")


def _labels(statistic: Any, model: Prepared) -> list[Any] | None:
    return list(model.labels.names) if model.labels and statistic is None else None


@pytree
class FirstChains(StatisticReducer):
    """For each leaf, totals of shape (times, chains, *shape), in which other chains' places are zero."""

    count: int = static()
    leaves: tuple[jax.ShapeDtypeStruct, ...] = static()

    def row(self, memory: None, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        # Blocks keep their chains in order, so the wanted ones come first.
        slots, states = jax.tree.map(lambda leaf: leaf[: self.count], (slots, states))
        first = for_chains(self, np.arange(len(slots.live)))
        return slots, jax.tree.leaves(first.values(states, t))

    def empty(self, rows: int, chains: range) -> Arrays:
        wanted = len(range(chains.start, min(chains.stop, self.count)))
        return [np.zeros((rows, wanted, *leaf.shape), leaf.dtype) for leaf in self.leaves]

    def add(self, totals: Arrays, rows: PyTree) -> None:
        (index, live), values = rows
        wanted = np.flatnonzero(live[0] & (index[0] < totals[0].shape[1]))
        if len(wanted):
            for total, leaf in zip(totals, values, strict=True):
                total[:, as_slice(index[0, wanted])] = leaf[:, as_slice(wanted)]

    def follow(self, earlier: Arrays, later: Arrays) -> Arrays:
        if not later[0].shape[1]:
            return earlier
        return [np.concatenate(pair, axis=1) for pair in zip(earlier, later, strict=True)]


@pytree
class LastStates(StatisticReducer):
    bytes_per_chain: int = static()

    def keep(self, memory: None, states: PyTree) -> PyTree:
        return jax.tree.leaves(self.values(states, 0))

    def digest(self, kept: list[np.ndarray]) -> Arrays:
        return kept

    def digest_bytes(self, chains: int) -> int:
        return chains * self.bytes_per_chain


class _States(Observation):
    """A finite chain's states are held as positions in `labels`, and shown by label."""

    labels: list[Any] | None

    def _mark(self, field: str) -> None:
        """So that `Each` knows the positions from labels."""
        if self.labels is not None:
            object.__setattr__(self, field, marked(getattr(self, field), self.labels))

    def _table(self, tree: PyTree, leading: int) -> dict[str, np.ndarray]:
        """One flat column for each number of the state, in its own dtype."""
        if self.labels is not None:
            return {"state": as_array(self.labels)[tree.ravel()]}
        names = iter(columns(jax.tree.map(lambda leaf: leaf[(slice(1),) * leading], tree), leading)[0])
        flat = [leaf.reshape(-1, np.prod(leaf.shape[leading:], dtype=int)).T for leaf in jax.tree.leaves(tree)]
        return {next(names) or "state": column for leaf in flat for column in leaf}

    def _first_number(self, tree: PyTree, leading: int) -> tuple[np.ndarray, str, list[str] | None]:
        """What a plot shows: the state's first number, its name, and the names of its values."""
        leaf = jax.tree.leaves(tree)[0]
        name = columns(jax.tree.map(lambda leaf: leaf[(slice(1),) * leading], tree), leading)[0][0]
        values = leaf[(slice(None),) * leading + (0,) * (leaf.ndim - leading)]
        if self.labels is not None and laws.number_line(self.labels) is not None:
            return as_array(self.labels)[values], "state", None
        return values, name or "state", None if self.labels is None else list(map(str, self.labels))


@saved_as("SamplePaths")
class SamplePaths(_States):
    """`paths` has the state's structure, and each array the shape (chains, times, ...)."""

    times: np.ndarray
    paths: PyTree

    def __post_init__(self) -> None:
        self._mark("paths")

    def summary(self) -> Summary:
        values, name, states = self._first_number(self.paths, 2)
        rows = spread(len(self.times))
        shown = values[:5, rows] if states is None else np.array(shortened(states, 18))[values[:5, rows]]
        table = {"step": self.times[rows], **{f"chain {chain}": path for chain, path in enumerate(shown)}}
        return Summary(f"Paths of {len(values):,} chains (.paths), showing {name}", table=table)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        chains = range(len(jax.tree.leaves(self.paths)[0]))
        return pd.DataFrame(
            self._table(self.paths, 2), pd.MultiIndex.from_product([chains, self.times], names=["chain", "step"])
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return curves.paths(ax, self.times, *self._first_number(self.paths, 2))


@saved_as("FinalStates")
class FinalStates(_States):
    """`final` has the state's structure, with the chains on axis 0."""

    final: PyTree

    def __post_init__(self) -> None:
        self._mark("final")

    def summary(self) -> Summary:
        first = self._table(jax.tree.map(lambda leaf: leaf[:5], self.final), 1)
        table = {"chain": range(min(5, self.chains)), **dict(list(first.items())[:6])}
        lines = [f"The first 6 of {len(first):,} numbers:"] * (len(first) > 6)
        return Summary(f"Final states of {self.chains:,} chains (.final)", lines, table)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._table(self.final, 1)).rename_axis("chain")

    def plot(self, ax: Axes | None = None) -> Axes:
        if self.labels is not None:
            return laws.masses(ax, np.bincount(self.final, minlength=len(self.labels)), self.labels, "chains")
        return laws.histogram(ax, *self._first_number(self.final, 1)[:2])
