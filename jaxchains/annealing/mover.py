"""What annealers and ladders ask of a problem's kernel, and the kernels made from it that need no ladder."""

from abc import abstractmethod
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.kernel import Kernel, Wrapper
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import Array, PyTree, Scalar, pytree
from jaxchains.engine.random import Keys
from jaxchains.ensemble.observers.base import per_chain


class Mover(Kernel):
    """A kernel that sweeps each chain at a `beta` of its own. Stepped as it stands, it samples at beta 0."""

    @property
    def usual_chains(self) -> int:
        """How many `anneal` gives each core by default."""
        return self.least_block

    @abstractmethod
    def sweep(self, block: PyTree, noise: PyTree, beta: jax.Array) -> PyTree:
        """Moves that leave the law with weight exp(-beta x cost) unchanged. `beta` has the shape (chains,)."""

    def cost(self, block: PyTree) -> jax.Array:
        """Each chain's cost as a float, less the problem's constant offset."""
        return block.cost

    def accepted(self, block: PyTree) -> jax.Array:
        """The fraction of each chain's last sweep that was accepted, or NaN if the block does not say."""
        return block.accepted if hasattr(block, "accepted") else jnp.full(self.cost(block).shape, jnp.nan)

    def better(self, block: PyTree, best: PyTree) -> PyTree:
        """A block that has, for each chain, whichever of its two states costs less."""
        is_better = self.cost(block) < self.cost(best)

        def chosen(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(per_chain(is_better, new), new, old)

        return self.pack(jax.tree.map(chosen, self.unpack(block), self.unpack(best)))

    def sweep_keeping(self, block: PyTree, best: PyTree, noise: PyTree, beta: jax.Array) -> tuple[PyTree, PyTree]:
        """A sweep, and the best states so far."""
        block = self.sweep(block, noise, beta)
        return block, self.better(block, best)

    def allowed(self, block: PyTree) -> jax.Array:
        """At beta 0: whether the last sweep's draw from the reference law, if any, had a finite cost."""
        return jnp.ones(self.cost(block).shape, bool)

    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        return self.sweep(block, noise, jnp.zeros_like(self.cost(block)))


@pytree
class Scheduled(Wrapper):
    """Sweeps at `betas[t - since]`, and at the last of them after that."""

    betas: Array
    since: Scalar

    @classmethod
    def over(cls, inner: Kernel, betas: np.ndarray, since: Scalar, window: int) -> Self:
        """For up to `window` sweeps. Any number of `betas` then has the same program."""
        return cls(inner, as_arrays(np.pad(betas, (0, window - len(betas)), mode="edge"), "beta"), since)

    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        beta = jnp.asarray(self.betas)[jnp.minimum(t - jnp.asarray(self.since), len(self.betas) - 1)]
        if hasattr(self.inner, "cost"):  # a mover takes a beta for each chain
            beta = jnp.full_like(self.inner.cost(block), beta)
        return self.inner.sweep(block, noise, beta)


class Searched(NamedTuple):
    """How a search shows a chain."""

    state: PyTree
    cost: Array
    accepted: Array | None
    best_cost: Array
    best_state: PyTree


@pytree
class Remembering(Wrapper[Mover]):
    """A mover that also carries each chain's best state."""

    def inner_block(self, block: PyTree) -> PyTree:
        return block[0]

    def start(self, keys: Keys) -> PyTree:
        return (self.inner.start(keys),) * 2

    def take(self, states: PyTree) -> PyTree:
        return (self.inner.take(states),) * 2

    def unpack(self, block: PyTree) -> PyTree:
        return tuple(map(self.inner.unpack, block))

    def pack(self, chains: PyTree) -> PyTree:
        return tuple(map(self.inner.pack, chains))

    def sweep(self, block: PyTree, noise: PyTree, beta: jax.Array) -> PyTree:
        now, best = block
        return self.inner.sweep_keeping(now, best, noise, beta)

    def cost(self, block: PyTree) -> jax.Array:
        return self.inner.cost(block[0])

    def allowed(self, block: PyTree) -> jax.Array:
        return self.inner.allowed(block[0])

    def show(self, block: PyTree) -> Searched:
        now, best = block
        return Searched(
            self.inner.show(now),
            self.inner.cost(now),
            self.inner.accepted(now),
            self.inner.cost(best),
            self.inner.show(best),
        )
