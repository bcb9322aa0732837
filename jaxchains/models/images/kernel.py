"""Sweeps of a whole picture, with vectors along its pixels, so that a few chains fill the machine."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing import metropolis
from jaxchains.annealing.mover import Mover
from jaxchains.backend.hardware import fold_once, stored
from jaxchains.engine.pytrees import Array, pytree, static
from jaxchains.engine.random import Keys


class Board(NamedTuple):
    """A picture's rows laid end to end, with zeros between them that make their length odd.

    The even and the odd places are then the two colours of a chessboard, and each has its neighbours at fixed shifts.
    """

    rows: int
    columns: int

    @property
    def stride(self) -> int:
        return (self.columns + 1) | 1

    @property
    def half(self) -> int:
        """The places of each colour, in whole vectors."""
        return -(-self.rows * self.stride // 128) * 64

    def split(self, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One picture's two colours, on the host."""
        line = np.zeros(2 * self.half, np.int8)
        line[: self.rows * self.stride].reshape(self.rows, -1)[:, : self.columns] = spins.reshape(self)
        return line[::2].copy(), line[1::2].copy()

    def joined(self, colours: tuple[jax.Array, jax.Array]) -> jax.Array:
        """The pictures, with shape (chains, pixels)."""
        even, odd = (colour.view(jnp.uint8).astype(jnp.uint16) for colour in colours)
        line = stored(stored(even | odd << 8).view(jnp.int8))[:, : self.rows * self.stride]
        return stored(stored(line).reshape(-1, self.rows, self.stride)[..., : self.columns]).reshape(len(line), -1)

    def colours(self, pictures: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The inverse of `joined`: `split`, on the device and for a picture in each row."""
        rows = jnp.pad(pictures.reshape(-1, *self), ((0, 0), (0, 0), (0, self.stride - self.columns)))
        line = jnp.pad(rows.reshape(len(rows), -1), ((0, 0), (0, 2 * self.half - self.rows * self.stride)))
        return line[:, ::2], line[:, 1::2]

    def around(self, colour: int, others: jax.Array) -> jax.Array:
        """The sum of the four neighbours of each place of one colour."""
        reach = self.stride // 2 + 1
        edge = jnp.zeros((len(others), reach), others.dtype)
        padded = stored(jnp.hstack([stored(edge), others, stored(edge)]))
        starts = (reach + (2 * colour + step - 1) // 2 for step in (-self.stride, -1, 1, self.stride))
        return stored(reduce(jnp.add, (padded[:, start : start + self.half] for start in starts)))


class Pictures(NamedTuple):
    colours: tuple[jax.Array, jax.Array]  # int8, each of shape (chains, half)
    cost: jax.Array
    accepted: jax.Array


@pytree
class PictureKernel(Mover):
    """Updates one colour of the chessboard, and then the other."""

    seen: tuple[np.ndarray, np.ndarray]  # the colours of the noisy image
    given: tuple[np.ndarray, np.ndarray] | None  # those of the start, or None for a random one
    smoothness: Array
    field: Array
    board: Board = static()
    rough: bool = static()  # Metropolis flips that may only optimise; or else a heat bath, which keeps states in order

    @property
    def chain_axis(self) -> int:
        return 0

    @property
    def footprint(self) -> int:
        return 4 * self.board.half

    @property
    def least_block(self) -> int:
        return max(1, 1024 // self.board.half)

    def start(self, keys: Keys) -> Pictures:
        def colour(index: int) -> jax.Array:
            if self.given is None:
                signs = jnp.where(self._bits(keys, index) & 1, np.int8(1), np.int8(-1))
                return jnp.multiply(self.seen[index], signs)
            return jnp.broadcast_to(self.given[index], (len(keys.low), self.board.half))

        return self._block_of(*stored((colour(0), colour(1))))

    def _block_of(self, even: jax.Array, odd: jax.Array) -> Pictures:
        cost = self._cost(even, odd, self.board.around(1, even))
        return Pictures((even, odd), cost, jnp.zeros(len(cost), jnp.float32))

    def sweep(self, block: Pictures, noise: Keys, beta: jax.Array) -> Pictures:
        old_even, old_odd = block.colours
        even_bits = self._bits(noise, 0)
        even = self._updated(0, old_even, self.board.around(0, old_odd), even_bits, beta)
        around = self.board.around(1, even)
        odd_bits = even_bits >> 16 if self.rough else self._bits(noise, 1)  # a rough move needs only 16
        odd = self._updated(1, old_odd, around, odd_bits, beta)
        flips = _total((even != old_even).astype(jnp.int8) + (odd != old_odd))
        return Pictures((even, odd), self._cost(even, odd, around), flips / np.float32(np.prod(self.board)))

    def _bits(self, keys: Keys, colour: int) -> jax.Array:
        places = jnp.arange(self.board.half, dtype=jnp.uint32) + colour * self.board.half
        return keys.column().bits(places)

    def _updated(self, colour: int, spins: jax.Array, around: jax.Array, bits: jax.Array, beta: jax.Array) -> jax.Array:
        seen = self.seen[colour]
        log_odds = (2 * beta[:, None] * (self.smoothness * around + self.field * seen)).astype(jnp.float32)
        if self.rough:
            return stored(jnp.where(metropolis.accepts(-spins * log_odds, bits, rough=True), -spins, spins))
        # The rule reads the bits backwards where white is likelier.
        white = metropolis.accepts(log_odds, jnp.where(log_odds > 0, ~bits, bits), heat_bath=True)
        return stored(jnp.where(white, abs(seen), -abs(seen)))

    def _cost(self, even: jax.Array, odd: jax.Array, around_odd: jax.Array) -> jax.Array:
        agreement = _total(even * self.seen[0] + odd * self.seen[1])
        return -self.smoothness * _total(odd * around_odd) - self.field * agreement

    def better(self, block: Pictures, best: Pictures) -> Pictures:
        wins = (block.cost < best.cost)[:, None]
        colours = jax.tree.map(lambda new, old: jnp.where(wins, new, old), block.colours, best.colours)
        return Pictures(colours, jnp.minimum(block.cost, best.cost), best.accepted)

    def show(self, block: Pictures) -> jax.Array:
        return self.board.joined(block.colours)

    def take(self, states: jax.Array) -> Pictures:
        return self._block_of(*self.board.colours(states.astype(jnp.int8)))

    def unpack(self, block: Pictures) -> dict[str, jax.Array]:
        # Computed again by another program, a cost might be rounded differently.
        return {"state": self.show(block), "cost": block.cost}

    def pack(self, chains: dict[str, jax.Array]) -> Pictures:
        block = self.take(chains["state"])
        return block._replace(cost=chains["cost"].astype(block.cost.dtype))


def _total(values: jax.Array) -> jax.Array:
    """Each row's sum, for bytes of size at most 4. Sixteen are first added as bytes, which is done in vectors."""
    return fold_once(jnp.add, stored(values), 16, axis=1).sum(axis=1, dtype=jnp.int32)
