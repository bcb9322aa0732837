"""Bounds on the distance between a law and a known target, from the histograms of two halves of a sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import intervals
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.reducer import Slots
from jaxchains.ensemble.observers.tally import Tally
from jaxchains.finite.evolution import distance
from jaxchains.saved import saved_as


@pytree
class HalvesTally(Tally):
    """Counts of the states 0..n-1 among the even chains, then among the odd ones."""

    def bin_of(self, values: jax.Array, slots: Slots) -> jax.Array:
        return values.astype(jnp.uint32) + (slots.number & 1) * (self.bins // 2)


@saved_as("histogram bounds")
class Bounds(NamedTuple):
    """One value for each time."""

    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray


def bounds(halves: np.ndarray, target: np.ndarray, risk: float) -> Bounds:
    """From counts of shape (times, 2, states). The bounds of any one time fail with probability <= `risk`."""
    sizes = halves[0].sum(axis=1)
    chains = sizes.sum()

    # The histogram's own distance is too high on average, by at most `bias`, and is close to its average.
    raw = distance((halves[:, 0] + halves[:, 1]) / chains, target)
    margin, bias = intervals.deviation(chains, risk / 3), intervals.histogram_error(len(target), chains)

    # Any set of states gives a lower bound. Each half scores the set on which the other exceeds the target.
    chosen = (halves > (sizes[:, None] * target).astype(halves.dtype))[:, ::-1]
    inside, expected = np.einsum("ths,ths->th", halves, chosen), np.einsum("ths,s->th", chosen, target)
    held_out = (intervals.binomial_lower(inside, sizes, risk / 6) - expected).mean(axis=1)

    lower = np.maximum(held_out, raw - bias - margin)
    return Bounds(lower.clip(0, 1), (raw + margin).clip(0, 1), (inside / sizes - expected).mean(axis=1))


def noise_floor(target: np.ndarray, chains: int, risk: float) -> float:
    """About what the upper bound shows for a perfect sample of the target."""
    # The mean absolute error of a frequency: normal where counts are large, twice its mean where they are rare.
    errors = np.where(
        chains * target < 1, 2 * target * (1 - target) ** chains, np.sqrt(2 / np.pi * target * (1 - target) / chains)
    )
    return float(errors.sum() / 2 + intervals.deviation(chains, risk / 3))
