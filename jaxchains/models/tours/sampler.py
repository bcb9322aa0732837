"""The chain that samples tours: one uniform proposal at a time, under the Metropolis rule."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing import metropolis
from jaxchains.engine.hardware import stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.tours.distances import edges
from jaxchains.models.tours.kernel import TourKernel, take
from jaxchains.models.tours.moves import NO_TWIST, Move


@pytree
class Sampler(TourKernel):
    """Reverses the cities between two cuts. With asymmetric distances it exchanges two pieces, and reverses none."""

    @property
    def footprint(self) -> int:
        return 8 * max(self.cities, self.rounds)

    def round(self, order: jax.Array, keys: Keys, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
        n, symmetric = self.cities, self.distances.symmetric
        bits = keys.bits(jnp.arange(3 if symmetric else 4)[:, None])
        # Draws beyond the last whole multiple of n propose nothing, so that the cuts are exactly uniform.
        fair = (bits[1:] <= np.uint32(2**32 // n * n - 1)).all(axis=0)
        cuts = stored(1 + (bits[1:] % np.uint32(n)).astype(jnp.int32))
        move = Move.reversal(*cuts) if symmetric else Move.at(cuts[0], cuts[1], cuts[2], NO_TWIST)
        ends = jnp.stack([move.low, move.high] if symmetric else move[:3], axis=1)
        before, after = take(order, ends - 1).T, take(order, jnp.where(ends == n, 0, ends)).T
        between = partial(edges, self.distances)
        if symmetric:
            added, real = between(*before) + between(*after), move.low + 1 < move.high
        else:
            added = between(before, jnp.roll(after, -1, axis=0)).sum(axis=0)
            real = (move.low < move.middle) & (move.middle < move.high)
        rise = added - between(before, after).sum(axis=0)
        taken = real & fair & metropolis.accepts(metropolis.log_ratio(beta, rise), bits[0])
        shuffle = jax.tree.map(lambda part: part[:, None], stored(move.only_if(taken).shuffle()))
        return take(order, shuffle.source(jnp.arange(n, dtype=jnp.int32))), taken
