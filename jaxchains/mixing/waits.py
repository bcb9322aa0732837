"""Kernels that wait for something: two copies of a chain to meet, or a strong stationary time to come."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxchains.engine.protocols import Kernel, PyTree, Wrapper, pytree
from jaxchains.engine.random import Keys
from jaxchains.engine.tracing import KEY, Traced, as_arrays, trace
from jaxchains.ensemble.chain import cast, check_same_shape
from jaxchains.ensemble.model import Prepared


class Waiting(NamedTuple):
    """How these kernels show a chain."""

    done: jax.Array
    gap: jax.Array | None  # how far apart a pair is


@pytree
class Pair(Wrapper):
    """Two copies of `inner`, of which the second starts as `other` does. A pair is one chain."""

    other: Kernel
    lag: Any = None  # steps for which the second stands still
    coupled: Traced | None = None  # moves both; by default they get the same noise

    @property
    def footprint(self) -> int:
        return max(self.inner.footprint, self.other.footprint, self.coupled.footprint if self.coupled else 0)

    def start(self, keys: Keys) -> PyTree:
        first = self.inner.start(keys.fork(0))
        return first, _like(first, self.other.start(keys.fork(1)))

    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        if self.coupled:
            first, second = _like(block, tuple(self.coupled(noise, *block, t=t)))
        else:
            first, second = (self.inner.step(one, noise, t) for one in block)
        if self.lag is not None:
            second = jax.tree.map(lambda old, new: jnp.where(t < self.lag, old, new), block[1], second)
        return first, second

    def show(self, block: PyTree) -> Waiting:
        first, second = (jax.tree.leaves(self.inner.show(one)) for one in block)
        gaps = [abs(1.0 * x - 1.0 * y).sum(axis=range(1, x.ndim)) for x, y in zip(first, second, strict=True)]
        return Waiting(self.inner.agree(*block), sum(gaps[1:], gaps[0]))

    def faulty(self, block: PyTree) -> jax.Array | None:
        first, second = map(self.inner.faulty, block)
        return None if first is None else first | second

    def describe_fault(self, block: PyTree, slot: int) -> str:
        return self.inner.describe_fault(block[0 if self.inner.faulty(block[0])[slot] else 1], slot)


class Rule(ABC):
    """Follows a kernel's moves, and says when to stop. Its memory holds chains on the same axis as the block."""

    @abstractmethod
    def begin(self, block: PyTree) -> PyTree: ...

    @abstractmethod
    def follow(self, memory: PyTree, block: PyTree, noise: PyTree) -> PyTree:
        """The memory after `block` has been moved by `noise`."""

    @abstractmethod
    def done(self, memory: PyTree) -> jax.Array: ...


@pytree
class Stopped(Wrapper):
    rule: Rule

    def inner_block(self, block: PyTree) -> PyTree:
        return block[0]

    def start(self, keys: Keys) -> PyTree:
        block = self.inner.start(keys)
        return block, self.rule.begin(block)

    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        return self.inner.step(block[0], noise, t), self.rule.follow(block[1], block[0], noise)

    def show(self, block: PyTree) -> Waiting:
        return Waiting(self.rule.done(block[1]), None)


@pytree
class UsersRule(Rule):
    watch: Traced
    first: PyTree

    @classmethod
    def of(cls, stopping: Any, model: Prepared) -> "UsersRule":
        watch, memory = stopping
        memory = as_arrays(memory, "The memory of stopping")
        for _ in range(2):  # the memory takes the dtypes that the function returns
            traced = trace(watch, "stopping", {"key": KEY, "state": model.state, "memory": memory}, model.params)
            output = traced.output
            if not (isinstance(output, tuple) and len(output) == 2 and output[1] == jax.ShapeDtypeStruct((), bool)):
                raise TypeError(f"stopping must return its new memory and one boolean, and returned {output}.")
            check_same_shape(memory, output[0], "stopping")
            memory = _like(output[0], memory)
        if traced.code.takes_time:
            raise TypeError("stopping takes no t: count the steps in its memory.")
        return cls(traced, memory)

    def begin(self, block: PyTree) -> PyTree:
        chains = len(jax.tree.leaves(block)[0])
        return jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, [chains]), self.first), jnp.zeros(chains, bool)

    def follow(self, memory: PyTree, block: PyTree, noise: Keys) -> PyTree:
        return _like(memory, self.watch(noise, block, memory[0]))

    def done(self, memory: PyTree) -> jax.Array:
        return memory[1]


def _like(model: PyTree, tree: PyTree) -> PyTree:
    return cast(tree, tuple(leaf.dtype for leaf in jax.tree.leaves(model)))
