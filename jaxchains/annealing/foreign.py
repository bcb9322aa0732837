"""A user's own mover, made safe to run."""

import jax
import numpy as np

from jaxchains.annealing.mover import Mover
from jaxchains.backend import options
from jaxchains.backend.stand_ins import afresh
from jaxchains.engine.foreign import Foreign, require_like
from jaxchains.engine.program import computed
from jaxchains.engine.pytrees import PyTree, pytree, rows_of, static


@pytree
class ForeignMover(Foreign[Mover], Mover):
    negated: bool = static(default=False)  # then it sweeps at -beta, and so seeks the greatest cost

    @staticmethod
    def _also_traced(mover: Mover, block: PyTree, noise: PyTree) -> PyTree:
        name = type(mover).__name__
        cost = mover.cost(block)
        chains = len(jax.tree.leaves(mover.show(block))[0])
        if np.shape(cost) != (chains,):
            raise TypeError(f"{name}.cost must return one number for each chain.")
        swept, best = mover.sweep_keeping(block, block, noise, cost.astype(float))
        require_like(block, swept, f"{name}.sweep")
        require_like(block, best, f"{name}.better")
        return cost, swept, best, mover.accepted(block), mover.allowed(block)

    @property
    def usual_chains(self) -> int:
        return self.inner.usual_chains

    @afresh()
    def sweep(self, block: PyTree, noise: PyTree, beta: jax.Array) -> PyTree:
        return self.inner.sweep(block, noise, -beta if self.negated else beta)

    @afresh()
    def cost(self, block: PyTree) -> jax.Array:
        cost = self.inner.cost(block).astype(float)
        return -cost if self.negated else cost

    @afresh()
    def accepted(self, block: PyTree) -> jax.Array:
        return self.inner.accepted(block)

    @afresh()
    def allowed(self, block: PyTree) -> jax.Array:
        return self.inner.allowed(block)

    @afresh()
    def sweep_keeping(self, block: PyTree, best: PyTree, noise: PyTree, beta: jax.Array) -> tuple[PyTree, PyTree]:
        if self.negated:  # its own would keep the least cost
            return super().sweep_keeping(block, best, noise, beta)
        return self.inner.sweep_keeping(block, best, noise, beta)

    def _watched(self, block: PyTree) -> PyTree:
        return self.inner.show(block), self.inner.cost(block)

    def costs(self, states: PyTree) -> np.ndarray:
        """Computed afresh, from states on axis 0."""
        count = len(jax.tree.leaves(states)[0])
        whole_words = np.arange(count + -count % self.lanes) % count
        return np.asarray(computed(_costs, self, rows_of(states, whole_words)), float)[:count]


@options.jit
def _costs(mover: ForeignMover, states: PyTree) -> jax.Array:
    return mover.cost(mover.take(states))
