"""Kernels that run a `Chain` so that a false claim about it shows.

Their blocks have the chains on axis 0. A test runs them from start to end, so no checkpoint ever holds one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.kernel import Kernel, Wrapper
from jaxchains.engine.pytrees import PyTree, pytree
from jaxchains.engine.random import Keys


def _where(chosen: jax.Array, these: PyTree, others: PyTree) -> PyTree:
    """A block with the `chosen` chains from one block, and the rest from another."""

    def select(this: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(chosen, range(chosen.ndim, other.ndim)), this.astype(other.dtype), other)

    return jax.tree.map(select, these, others)


class _Sandwiched(NamedTuple):
    free: PyTree
    bottom: PyTree
    top: PyTree
    eagerness: jax.Array  # out of 2^32, the chance that extremes which have met start again
    gap: jax.Array  # the widest so far between them and the free chain
    widest: tuple[PyTree, PyTree]  # their state and its state at that time
    begun: jax.Array
    have_met: jax.Array


@pytree
class Sandwich(Wrapper):
    """A free chain, and two that start from the extremes again and again, all with the same noise.

    `inner` starts at the bottom, and the free chain as one of the `origins` does. Each time that the extremes have
    met they pause, for up to about 2^`pauses` steps, so that it can wander. It shows the `widest` miss of the two.
    """

    top: Kernel
    origins: list[Kernel]
    pauses: np.uint32

    @property
    def footprint(self) -> int:
        return max(kernel.footprint for kernel in (self.inner, self.top, *self.origins))

    def inner_block(self, block: _Sandwiched) -> PyTree:
        return block.free

    def start(self, keys: Keys) -> _Sandwiched:
        choice = keys.fork(0).bits() % (1 + len(self.origins))
        free = self.inner.start(keys.fork(1))
        for number, origin in enumerate(self.origins):
            free = _where(choice == number, origin.start(keys.fork(1)), free)
        eagerness = np.uint32(2**32 - 1) >> keys.fork(2).bits() % self.pauses
        gap, not_yet = jnp.zeros(choice.shape, jnp.float32), jnp.zeros(choice.shape, bool)
        return _Sandwiched(free, free, free, eagerness, gap, (free, free), not_yet, not_yet)

    def draw(self, keys: Keys) -> PyTree:
        return self.inner.draw(keys.fork(0)), keys.fork(1).bits(), keys.fork(2)

    def step(self, block: _Sandwiched, noise: PyTree, t: jax.Array) -> _Sandwiched:
        shared, coin, start_keys = noise
        again = self.inner.agree(block.bottom, block.top) & (coin <= block.eagerness)
        bottom = _where(again, self.inner.start(start_keys), block.bottom)
        top = _where(again, self.top.start(start_keys), block.top)
        free, bottom, top = (self.inner.step(one, shared, t) for one in (block.free, bottom, top))
        met = self.inner.agree(bottom, top)
        gap = jnp.where(met, self._gap(free, top), 0)
        widest = _where(gap > block.gap, (top, free), block.widest)
        # Until their first start, they are only copies of the free chain.
        begun = block.begun | again
        gap, have_met = jnp.fmax(gap, block.gap), block.have_met | (met & begun)
        return _Sandwiched(free, bottom, top, block.eagerness, gap, widest, begun, have_met)

    def _gap(self, block: PyTree, other: PyTree) -> jax.Array:
        def summed(x: jax.Array, y: jax.Array) -> jax.Array:
            apart = abs(x - y) if jnp.issubdtype(x.dtype, jnp.inexact) else 1
            return jnp.where(x == y, 0, apart).sum(axis=range(1, x.ndim), dtype=jnp.float32)

        return jax.tree.reduce(jnp.add, jax.tree.map(summed, self.inner.show(block), self.inner.show(other)))

    def show(self, block: _Sandwiched) -> PyTree:
        met, free = block.widest
        return self.inner.show(met), self.inner.show(free), self.inner.show(block.free), block.have_met


class Shadows(NamedTuple):
    """Three pairs: where a pair was, where `coupled_step` has taken it since, and where `step` has."""

    before: PyTree
    coupled: PyTree
    stepped: PyTree


@pytree
class Shadowed(Wrapper):
    """A `Pair`, of which a copy is taken every `span` steps after its lag, and moved by the chain's own step.

    A quarter of the pairs are made equal when the lag ends.
    """

    span: np.int32

    def inner_block(self, block: Shadows) -> PyTree:
        return block.coupled

    def start(self, keys: Keys) -> Shadows:
        pair = self.inner.start(keys)
        return Shadows(pair, pair, pair)

    def draw(self, keys: Keys) -> PyTree:
        return self.inner.draw(keys.fork(0)), keys.fork(1).bits()

    def step(self, block: Shadows, noise: PyTree, t: jax.Array) -> Shadows:
        shared, coin = noise
        first, second = block.coupled
        pair = first, _where((t == self.inner.lag) & (coin % 4 == 0), first, second)
        due = (t - self.inner.lag) % self.span == 0
        before = _where(due, pair, block.before)
        stepped = tuple(self.inner.inner.step(one, shared, t) for one in _where(due, pair, block.stepped))
        return Shadows(before, self.inner.step(pair, shared, t), stepped)

    def show(self, block: Shadows) -> Shadows:
        return Shadows(*(tuple(map(self.inner.inner.show, pair)) for pair in block))


class _Caught(NamedTuple):
    running: PyTree
    time: jax.Array  # at which it was told to stop, or 0
    then: PyTree


@pytree
class AtStopping(Wrapper):
    """A `Stopped` kernel that shows the time of its first stop, the state at that time, and the state now."""

    def inner_block(self, block: _Caught) -> PyTree:
        return block.running

    def start(self, keys: Keys) -> _Caught:
        running = self.inner.start(keys)
        return _Caught(running, jnp.zeros(keys.low.shape, jnp.int32), self.inner.inner_block(running))

    def step(self, block: _Caught, noise: PyTree, t: jax.Array) -> _Caught:
        running = self.inner.step(block.running, noise, t)
        stops = self.inner.show(running).done & (block.time == 0)
        time = _where(stops, t + 1, block.time)
        return _Caught(running, time, _where(stops, self.inner.inner_block(running), block.then))

    def show(self, block: _Caught) -> PyTree:
        chain = self.inner.inner
        return block.time, chain.show(block.then), chain.show(self.inner.inner_block(block.running))
