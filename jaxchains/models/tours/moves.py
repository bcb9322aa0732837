"""The one kind of move: cut a tour in up to three places, and join the pieces another way."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxchains.backend.hardware import stored

NO_TWIST = 0
_UNROLLED = 32  # moves that one pass over the positions makes


class Move(NamedTuple):
    """Cut c, from 1 to n, is the edge that leads to position c, so the city at position 0 never moves.

    The sorted cuts enclose two pieces, [low, middle) and [middle, high). `twist` is one of the cuts, or none:

    | twist | the pieces become |
    | --- | --- |
    | `NO_TWIST` | second, first |
    | `low` | second reversed, first |
    | `middle` | first reversed, second reversed |
    | `high` | second, first reversed |
    """

    low: jax.Array
    middle: jax.Array
    high: jax.Array
    twist: jax.Array | int

    @classmethod
    def at(cls, one: jax.Array, two: jax.Array, three: jax.Array, twist: jax.Array | int) -> "Move":
        low = jnp.minimum(jnp.minimum(one, two), three)
        high = jnp.maximum(jnp.maximum(one, two), three)
        return cls(low, one + two + three - low - high, high, twist)

    @classmethod
    def reversal(cls, one: jax.Array, two: jax.Array) -> "Move":
        return cls.at(one, two, two, two)

    def only_if(self, accepted: jax.Array) -> "Move":
        return Move(*(jnp.where(accepted, cut, 0) for cut in self))

    def position_map(self) -> "PositionMap":
        low, middle, high, twist = self
        stay = jnp.asarray(twist == middle)  # whether the pieces keep their order
        seam = jnp.where(stay, middle, low + high - middle)
        front_reversed = stay | (twist == low)
        back_reversed = stay | (twist == high)
        front = jnp.where(stay, low + middle - 1, jnp.where(front_reversed, low + high - 1, middle - low))
        back = jnp.where(stay, middle + high - 1, jnp.where(back_reversed, low + high - 1, middle - high))
        # -p is (p ^ -1) + 1.
        front_flip = -front_reversed.astype(jnp.int32)
        back_flip = -back_reversed.astype(jnp.int32)
        return PositionMap(low, seam, high, front_flip, front - front_flip, back_flip, back - back_flip)


class PositionMap(NamedTuple):
    """A move as a map of positions, which is linear on [low, seam) and on [seam, high)."""

    low: jax.Array
    seam: jax.Array
    high: jax.Array
    front_flip: jax.Array
    front_shift: jax.Array
    back_flip: jax.Array
    back_shift: jax.Array

    def source(self, position: jax.Array) -> jax.Array:
        """Where the city that is now at `position` was before."""
        front = (position ^ self.front_flip) + self.front_shift
        back = (position ^ self.back_flip) + self.back_shift
        moved = (position >= self.low) & (position < self.high)
        return jnp.where(moved, jnp.where(position < self.seam, front, back), position)


def together(offers: Move, cities: int) -> tuple[jax.Array, jax.Array]:
    """Makes each of a chain's offers that crosses no earlier one. They have the shape (chains, offers).

    Returns where the city at each position was before, and which offers were made.
    """
    this, other = (jax.tree.map(lambda cut, axis=axis: jnp.expand_dims(cut, axis), offers) for axis in (1, 2))
    chains, count = offers.low.shape
    index = jnp.arange(count, dtype=jnp.int32)
    earlier = index[:, None] < index
    made = stored((offers.low > 0) & (_compatible(this, other) | ~earlier).all(axis=1))

    # Positions are traced back through an outer move before those within it, so in the order of `low`.
    rank = stored((other.low - earlier < this.low).sum(axis=1, dtype=jnp.int32))
    maps = stored(jnp.stack(offers.only_if(made).position_map()))
    maps = stored(jnp.where(rank[:, :, None] == index, maps[..., None], 0).sum(axis=2, dtype=jnp.int32))

    def trace_back(sources: jax.Array, group: jax.Array) -> tuple[jax.Array, None]:
        for column in range(group.shape[2]):
            sources = PositionMap(*group[:, :, column, None]).source(sources)
        return sources, None

    groups = jnp.moveaxis(maps.reshape(len(maps), chains, -1, min(count, _UNROLLED)), 2, 0)
    return lax.scan(trace_back, lax.broadcasted_iota(jnp.int32, (chains, cities), 1), groups)[0], made


def _compatible(one: Move, other: Move) -> jax.Array:
    """Whether both moves can be made: they lie apart, or one lies within a piece of the other."""

    def clear_of(inner: Move, outer: Move) -> jax.Array:
        within = (outer.low < inner.low) & (inner.high < outer.high)
        return (inner.high < outer.low) | (within & ((inner.high < outer.middle) | (outer.middle < inner.low)))

    return clear_of(one, other) | clear_of(other, one)
