"""The chain that shortens tours: many near-neighbour moves scored at once. It keeps no detailed balance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.annealing import metropolis
from jaxchains.engine.hardware import gather, stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.tours.kernel import TourKernel, take
from jaxchains.models.tours.moves import NO_TWIST, Move, Shuffle, compatible
from jaxchains.models.tours.neighbours import SLOTS

ROUNDS = 64
_STRIDE = 1_000_003  # a prime, which spreads a round's proposals over the tour

_REFUSED, _REVERSAL, _TWIST_ONE, _TWIST_TWO, _TWIST_THREE, _EXCHANGE = map(np.int32, range(6))


class Proposals(NamedTuple):
    """Each of shape (chains, proposals)."""

    kind: jax.Array
    cuts: tuple[jax.Array, ...]


@pytree
class Optimiser(TourKernel):
    """A round's proposals are dealt to teams. Each team offers one that was accepted, and all the offers that do
    not cross are made together."""

    origins: Any  # as in `Neighbourhood`

    @property
    def teams(self) -> int:
        return 4 if self.cities < 32 else 8 if self.cities < 128 else 16 if self.cities < 1500 else 32

    @property
    def proposals(self) -> int:
        return min(max(32, 1 << (self.cities - 1).bit_length()), 4096)

    @property
    def footprint(self) -> int:
        return 16 * max(self.cities, self.proposals)

    @property
    def least_block(self) -> int:
        # Small tours are best served by many tries, and large ones by a long one.
        return min(max(1, 2**19 // self.proposals**2), 32)

    def round(self, order: jax.Array, keys: Keys, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
        offers = self._offers(self._propose(order, keys, beta))
        this, other = (jax.tree.map(lambda cut, axis=axis: jnp.expand_dims(cut, axis), offers) for axis in (1, 2))
        team = jnp.arange(self.teams, dtype=jnp.int32)
        earlier = team[:, None] < team
        made = stored((offers.low > 0) & (compatible(this, other) | ~earlier).all(axis=1))

        # Positions are traced back through an outer move before those within it, so in the order of `low`.
        rank = stored((other.low - earlier < this.low).sum(axis=1, dtype=jnp.int32))
        shuffles = stored(jnp.stack(offers.only_if(made).shuffle()))
        shuffles = stored(jnp.where(rank[:, :, None] == team, shuffles[..., None], 0).sum(axis=2, dtype=jnp.int32))
        source = lax.broadcasted_iota(jnp.int32, order.shape, 1)
        for index in range(self.teams):
            source = Shuffle(*shuffles[:, :, index, None]).source(source)
        return take(order, source), made.sum(axis=1, dtype=jnp.float32) / self.proposals

    def _offers(self, proposals: Proposals) -> Move:
        """Each team's last accepted proposal, or a move of zeros."""
        numbered = jnp.arange(self.proposals, dtype=jnp.int32) << 3 | proposals.kind
        accepted = stored(jnp.where(proposals.kind == _REFUSED, 0, numbered))
        winner = stored(accepted.reshape(len(accepted), -1, self.teams).max(axis=1))
        kind, (one, two, three) = winner & 7, (take(cut, winner >> 3) for cut in proposals.cuts)
        three = jnp.where(kind == _REVERSAL, two, three)
        twist = jnp.where(kind == _TWIST_ONE, one, jnp.where(kind == _TWIST_TWO, two, three))
        return stored(Move.at(one, two, three, jnp.where(kind == _EXCHANGE, NO_TWIST, twist)).only_if(kind != _REFUSED))

    def _propose(self, order: jax.Array, keys: Keys, beta: jax.Array) -> Proposals:
        """Sequential moves (Lin and Kernighan, 1973), of cities t1 to t6 at positions p1 to p6.

        The edges t1-t2, t3-t4 and t5-t6 give way to t3-t2, t5-t4 and t1-t6, where t3 is near t2 and t5 near t4.
        If t1-t4 closes a shorter tour, the move stops there as a reversal. With asymmetric distances every edge
        is cut in its own direction, which exchanges two pieces and reverses none.
        """
        n, symmetric, between = self.cities, self.distances.symmetric, self.distances.between
        keys, sites = Keys(keys.high[:, None], keys.low[:, None]), np.arange(self.proposals)
        noise, positions = keys.bits(sites), _positions(order)
        choices = (noise >> 16).astype(jnp.int32)  # the other half is for the acceptance rule
        offsets = stored((keys.bits(self.proposals + np.arange(3)) % np.uint32(n)).astype(jnp.int32))

        def coin(bit: int) -> Any:
            return symmetric and choices >> bit & 1 == 1

        def wrapped(position: jax.Array) -> jax.Array:
            return jnp.where(position < 0, position + n, jnp.where(position >= n, position - n, position))

        def anywhere(draw: int) -> jax.Array:
            return wrapped(offsets[:, draw, None] + (sites * _STRIDE % n).astype(np.int32))

        def near(city: jax.Array, draw: int) -> jax.Array:
            slot = choices >> 5 * draw & SLOTS - 1
            # One slot stands for any city at all, so that no edge is out of reach.
            return jnp.where(
                slot == 0, anywhere(draw), stored(gather(self.origins.ravel(), stored(city * SLOTS + slot)))
            )

        def cut(position: jax.Array, beside: jax.Array) -> jax.Array:
            return jnp.where(abs(position - beside) == 1, jnp.maximum(position, beside), n)

        step, four_behind = jnp.where(coin(0), np.int32(-1), 1), coin(1)
        p1 = stored(anywhere(0))
        p2 = wrapped(p1 + step)
        t1, t2 = take(order, p1), take(order, p2)
        t3 = near(t2, 1)
        p3 = take(positions, t3)
        p4 = wrapped(p3 + jnp.where(four_behind, -step, step))
        t4 = take(order, p4)
        t5 = near(t4, 2)
        p5 = take(positions, t5)
        # Counted from t2, away from t1.
        to3, to5 = wrapped((p3 - p2) * step), wrapped((p5 - p2) * step)
        six_behind = jnp.where(four_behind, to5 > to3, coin(2))
        p6 = wrapped(p5 + jnp.where(six_behind, -step, step))
        t1, t2, t3, t4, t5, t6 = map(self.distances.locate, (t1, t2, t3, t4, t5, take(order, p6)))

        # Only these close a single tour, and a new one.
        begun = (to3 < n - 1) & (to3 > symmetric * 1)
        closes = jnp.where(four_behind, (to5 < to3 - 2) | six_behind, (to5 < to3) & (to5 >= six_behind))
        kind = jnp.where(six_behind, jnp.where(four_behind, _TWIST_ONE, _TWIST_THREE), _EXCHANGE)
        kind = jnp.where(four_behind & ~six_behind, _TWIST_TWO, kind)
        opened = between(t3, t2) - between(t1, t2) - between(t3, t4)
        rise = jnp.where(closes, between(t5, t4) - between(t5, t6) + between(t1, t6), jnp.inf)
        if symmetric:
            reversal = jnp.where(four_behind, between(t1, t4), jnp.inf)
            kind, rise = jnp.where(reversal <= rise, _REVERSAL, kind), jnp.minimum(reversal, rise)
        log_ratio = metropolis.log_ratio(beta[:, None], stored(opened + rise)).astype(jnp.float32)
        taken = begun & metropolis.accepts(log_ratio, noise, rough=True)
        return Proposals(jnp.where(taken, kind, _REFUSED), (cut(p1, p2), cut(p3, p4), cut(p5, p6)))


def _positions(order: jax.Array) -> jax.Array:
    """Where each city is in its chain's order."""
    chain, position = (lax.broadcasted_iota(jnp.int32, order.shape, axis) for axis in (0, 1))
    cells = jnp.zeros(order.size, jnp.int32).at[stored(order + order.shape[1] * chain).ravel()]
    filled = cells.set(position.ravel(), mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return stored(filled).reshape(order.shape)
