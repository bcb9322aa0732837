"""The runs that `check_kernel` makes, in which a state is boiled down to one number."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend import options
from jaxchains.engine.kernel import Kernel, Wrapper
from jaxchains.engine.program import computed
from jaxchains.engine.pytrees import PerChain, PyTree, Scalar, pytree
from jaxchains.engine.random import Keys
from jaxchains.engine.run import Engine, Run, RunState
from jaxchains.ensemble.observers.states import FirstChains


class Listing(NamedTuple):
    """All the states that a kernel can be in."""

    states: PyTree  # on axis 0
    codes: np.ndarray

    @classmethod
    def of(cls, states: PyTree) -> Self:
        codes = computed(options.jit(codes_of), states)
        if len(np.unique(codes)) < len(codes):
            raise ValueError("states must list each state once.")
        return cls(states, codes)

    def positions(self, codes: np.ndarray) -> np.ndarray:
        order = np.argsort(self.codes)
        found = order[self.codes[order].searchsorted(codes).clip(max=len(order) - 1)]
        if (self.codes[found] != codes).any():
            raise AssertionError(f"A chain came to a state that is not among the {len(order):,} of the law.")
        return found


def codes_of(states: PyTree) -> jax.Array:
    """A hash of each state."""
    words = jnp.column_stack([_as_words(leaf) for leaf in jax.tree.leaves(states)])
    words += np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype=np.uint32)
    for factor in np.array([0x7FEB352D, 0x846CA68B], np.uint32):
        words = (words ^ words >> 16) * factor
    return (words ^ words >> 16).sum(axis=1, dtype=jnp.uint32)


def projections_of(states: PyTree) -> jax.Array:
    """Each state along a fixed direction, so that states that are close stay close."""
    numbers = jnp.column_stack([leaf.real.astype(float).reshape(len(leaf), -1) for leaf in jax.tree.leaves(states)])
    return jnp.nan_to_num((numbers * np.random.default_rng(0).uniform(1, 2, numbers.shape[1])).sum(axis=1))


def _as_words(leaf: jax.Array) -> jax.Array:
    numbers = leaf.reshape(len(leaf), -1)
    if jnp.issubdtype(leaf.dtype, jnp.inexact):
        return jnp.where(numbers == 0, np.uint32(0), lax.bitcast_convert_type(numbers.astype(jnp.float32), jnp.uint32))
    return numbers.astype(jnp.uint32)


@pytree
class Boiled(Wrapper):
    """Shows each state as one number. With a listing that is its code, and chains can be `placed` among its states."""

    states: PyTree = None
    positions: PerChain | None = None
    placed: Scalar | None = None

    def start(self, keys: Keys) -> PyTree:
        if self.positions is None:
            return self.inner.start(keys)
        positions = self.positions.values
        states = jax.tree.map(lambda leaf: leaf[positions], self.states)
        return lax.cond(self.placed, lambda: self.inner.take(states), lambda: self.inner.start(keys))

    def show(self, block: PyTree) -> jax.Array:
        return (projections_of if self.positions is None else codes_of)(self.inner.show(block))

    def checked_step(self, block: PyTree, noise: PyTree, t: jax.Array) -> tuple[PyTree, jax.Array | None]:
        return self.inner.checked_step(block, noise, t)


def run_of(engine: Engine, kernel: Kernel, state: PyTree, chains: int) -> Run:
    """One that records all its chains, whose states have these shapes."""
    return Run(engine, kernel, FirstChains(None, chains, tuple(jax.tree.leaves(state))), chains=chains)


def paths(run: Run, times: list[int]) -> list[np.ndarray]:
    """The leaves of the states, each of shape (times, chains, ...)."""
    return run.outcome(run.finish(RunState(), np.array(times), times[-1])).totals
