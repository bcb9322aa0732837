"""Means and variances at each observed time, with their standard errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.hardware import fold, stored
from jaxchains.engine.pytrees import Array, PerChain, PyTree, pytree, static
from jaxchains.engine.reducer import Arrays, Slots
from jaxchains.engine.run import Outcome
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers.base import (
    BaseObserver,
    Bound,
    Observation,
    StatisticReducer,
    bind_statistic,
    columns,
    guard_of,
    per_chain,
)
from jaxchains.plots import curves
from jaxchains.plots.curves import Estimates
from jaxchains.results.summary import Summary, spread, with_error
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FIELDS = "mean", "mean_error", "variance", "variance_error"
_POWERS = 5  # sums of the powers 0 to 4: the error of a variance needs the fourth


@dataclass(frozen=True, eq=False)
class Moments(BaseObserver):
    """The mean and variance over chains, for every number in `statistic(state)`.

    The statistic is as for `Histogram`, and may return any pytree. For a finite chain the default is the
    state's label, which must then be a number.
    """

    statistic: Any = None

    wants_x64 = True  # the labels of a finite chain may be large numbers

    def bind(self, model: Prepared) -> Bound:
        statistic = self.statistic
        if model.labels and statistic is None and (statistic := model.labels.numbers) is None:
            raise TypeError("These states are not numbers. Give each a value: Moments({label: value, ...}).")
        traced, value = bind_statistic(statistic, model)
        leaves, tree = jax.tree.flatten(value)
        if any(np.dtype(leaf.dtype).kind == "c" for leaf in leaves):
            raise TypeError("Moments takes real numbers. Give a statistic that returns the real and imaginary parts.")

        unflatten = partial(jax.tree_util.tree_unflatten, tree)

        def report(outcome: Outcome) -> Averages:
            fields = dict(zip(_FIELDS, map(unflatten, outcome.totals), strict=True))
            return Averages(chains=outcome.chains, times=outcome.times, **fields)

        shapes = tuple(leaf.shape for leaf in leaves)
        if model.weights is None:
            return Bound(PowerSums(traced, shapes), report, guard_of(traced))
        return Bound(WeightedSums(traced, shapes * 2, PerChain(model.weights)), report, guard_of(traced))


@pytree
class PowerSums(StatisticReducer):
    """For each leaf, totals of shape (times, 6, *shape): a centre, then the sums of powers about it."""

    shapes: tuple[tuple[int, ...], ...] = static()

    def row(self, memory: None, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        return [_block_sums(leaf, slots.live) for leaf in jax.tree.leaves(self.values(states, t))]

    def empty(self, rows: int, chains: range) -> Arrays:
        # Each power is contiguous, as the arithmetic on it wants.
        return [np.moveaxis(np.zeros((1 + _POWERS, rows, *shape)), 0, 1) for shape in self.shapes]

    def add(self, totals: Arrays, rows: PyTree) -> int | None:
        if broken := [np.argwhere(~np.isfinite(parts))[0, 0] for _, parts in rows if not np.isfinite(parts).all()]:
            return int(min(broken))
        self.merge(totals, [_widen(*row) for row in rows])
        return None

    def merge(self, totals: Arrays, others: Arrays) -> None:
        for total, other in zip(totals, others, strict=True):
            if not total[:, 1].any():
                total[...] = other
                continue
            np.copyto(total[:, 0], other[:, 0], where=total[:, 1] == 0)
            for power, sums in enumerate(_about(other, total[:, 0])):
                total[:, 1 + power] += sums

    def conclude(self, totals: Arrays, chains: int) -> Arrays:
        """For each of the `_FIELDS`, its leaves."""
        return list(map(list, zip(*(_estimates(total, chains) for total in totals), strict=True)))

    def describe_fault(self, memory: None, states: PyTree, slots: Slots, t: int) -> str | None:
        for path, leaf in jax.tree.leaves_with_path(self.values(states, t)):
            if not jnp.isfinite(_block_sums(leaf, slots.live)[1]).all():
                values = np.asarray(leaf, float)[slots.live].ravel()
                return (
                    f"statistic{jax.tree_util.keystr(path)} is {values[np.argmax(abs(values))]:g}, so it has no "
                    f"mean in {leaf.dtype}. Keep it finite, for instance with jnp.where."
                )
        return None


@pytree
class WeightedSums(PowerSums):
    """The totals of all the leaves under the weights, and then under their squares, which give the errors."""

    weights: PerChain

    def row(self, memory: None, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        leaves, weights = jax.tree.leaves(self.values(states, t)), self.weights.values
        return [_block_sums(leaf, slots.live, weights**power) for power in (1, 2) for leaf in leaves]

    def conclude(self, totals: Arrays, chains: int) -> Arrays:
        pairs = totals[: len(totals) // 2], totals[len(totals) // 2 :]
        return list(map(list, zip(*map(_weighted_estimates, *pairs), strict=True)))


def _block_sums(values: jax.Array, live: Array, weights: Array | None = None) -> tuple[jax.Array, jax.Array]:
    """A value of one chain, and relative to it: the mean, a scale, and the sums of scaled powers."""
    real = jnp.promote_types(values.dtype, jnp.float32) if values.dtype.itemsize < 8 else jnp.float64
    values = stored(values.astype(jnp.int32 if values.dtype == bool else values.dtype))
    anchor = values[jnp.argmax(live)]
    if jnp.issubdtype(values.dtype, jnp.integer):
        # Subtract before rounding to a float. The gap always fits in the unsigned type.
        gap = (jnp.maximum(values, anchor) - jnp.minimum(values, anchor)).view(f"uint{8 * values.dtype.itemsize}")
        offsets = jnp.where(values < anchor, -gap.astype(real), gap.astype(real))
    else:
        offsets = values.astype(real) - anchor.astype(real)

    def weighted(terms: jax.Array) -> jax.Array:
        return terms if weights is None else terms * per_chain(weights.astype(real), terms)

    mask = per_chain(live, values)
    count = live.sum(dtype=real) if weights is None else jnp.where(live, weights, 0).sum(dtype=real)
    offsets = stored(jnp.where(mask, offsets, 0))
    mean = fold(jnp.add, weighted(offsets) * (1 / jnp.maximum(count, jnp.finfo(real).tiny)))
    # Scaling keeps fourth powers within range.
    scale = jnp.maximum(fold(jnp.maximum, abs(offsets)), jnp.finfo(real).tiny)
    unit = stored(jnp.where(mask, (offsets - mean) / scale, 0))
    sums = [fold(jnp.add, weighted(unit**power)) for power in range(1, _POWERS)]
    return jnp.where(count > 0, anchor, 0), jnp.stack([mean, scale, jnp.broadcast_to(count, mean.shape), *sums])


def _widen(anchor: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """A block's rows in the form of the totals."""
    mean, scale, count, *sums = np.moveaxis(parts, 1, 0).astype(float, order="C")
    square = scale * scale
    for one, factor in zip(sums, (scale, square, square * scale, square * square), strict=True):
        one *= factor
    return np.moveaxis(np.stack([anchor + mean, count, *sums]), 0, 1)


def _about(total: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The sums of powers about another centre, by the binomial theorem, with the powers on axis 0."""
    shift = total[:, 0] - centre
    sums, term = np.broadcast_to(np.moveaxis(total[:, 1:], 1, 0), (_POWERS, *shift.shape)).copy(), shift.copy()
    for lowest in range(1, _POWERS):
        for power in reversed(range(lowest, _POWERS)):
            sums[power] += np.multiply(shift, sums[power - 1], out=term)
    return sums


def _estimates(total: np.ndarray, chains: int) -> tuple[np.ndarray, ...]:
    mean = total[:, 0] + total[:, 2] / chains
    _, _, second, _, fourth = _about(total, mean)
    freedom = chains - 1 or math.nan
    variance = np.maximum(second, 0) / freedom
    spread_of_variance = (fourth / chains - variance**2 * (chains - 3) / freedom) / chains
    return mean, np.sqrt(variance / chains), variance, np.sqrt(np.maximum(spread_of_variance, 0))


@np.errstate(divide="ignore", invalid="ignore")
def _weighted_estimates(total: np.ndarray, by_squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Ratios of weighted sums, with errors by the delta method."""
    weight = total[:, 1]
    mean = total[:, 0] + total[:, 2] / weight
    squares, _, second, _, fourth = _about(by_squares, mean)
    freedom = 1 - squares / weight**2  # (n - 1) / n for equal weights
    variance = np.maximum(_about(total, mean)[2], 0) / weight / freedom
    mean_error = np.sqrt(np.maximum(second, 0) / freedom) / weight
    variance_error = np.sqrt(np.maximum(fourth - 2 * variance * second + variance**2 * squares, 0)) / weight
    return mean, mean_error, variance, variance_error


@saved_as("Averages")
class Averages(Observation):
    """Each field has the statistic's structure, with the times on axis 0.

    The errors are standard errors: estimates that are good for many chains, and not bounds.
    """

    times: np.ndarray
    mean: PyTree
    mean_error: PyTree
    variance: PyTree
    variance_error: PyTree

    def _means(self, rows: np.ndarray) -> Estimates:
        (names, mean), (_, error) = self._at(self.mean, rows), self._at(self.mean_error, rows)
        return Estimates("mean", names, mean, mean - 2 * error, mean + 2 * error, band="± 2 standard errors")

    @staticmethod
    def _at(tree: PyTree, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        return columns(jax.tree.map(lambda leaf: leaf[rows], tree), 1)

    def at_end(self, peers: list[Averages]) -> Estimates:
        return self._means(np.array([-1]))

    def summary(self) -> Summary:
        rows = spread(len(self.times))
        table: dict[str, Any] = {"step": self.times[rows]}
        for field in ("mean", "variance"):
            (names, values), (_, errors) = (self._at(getattr(self, key), rows) for key in (field, f"{field}_error"))
            for name, value, error in zip(names[:3], values.T, errors.T, strict=False):
                table[f"{field} {name}".strip()] = list(map(with_error, value, error))
        lines = [f"The first 3 of {len(names):,} numbers:"] * (len(names) > 3)
        return Summary("Moments ± standard errors (.mean, .variance, .mean_error, .variance_error)", lines, table)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        table: dict[str, np.ndarray] = {}
        for field in _FIELDS:
            names, values = columns(getattr(self, field), 1)
            table |= {f"{field} {name}".strip(): column for name, column in zip(names, values.T, strict=True)}
        return pd.DataFrame(table, pd.Index(self.times, name="step"))

    def plot(self, ax: Axes | None = None) -> Axes:
        rows = spread(len(self.times), 2000)
        return curves.bands(ax, self.times[rows], "step", self._means(rows))
