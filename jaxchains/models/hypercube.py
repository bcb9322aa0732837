"""The lazy walk on the hypercube."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains import checks
from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.finite import evolution
from jaxchains.models.decks.laws import log_factorials
from jaxchains.models.states import StateSpace
from jaxchains.models.symmetric import Collector, Counting, GroupWalk, Reading, WalkKernel
from jaxchains.models.urns import ehrenfest

_PLACES = np.arange(32, dtype=np.uint32)[:, None]
_MOST_PASSED_OVER = 32  # words, beyond which a look-up for each chain costs less
Redraw = tuple[jax.Array, jax.Array]  # a coordinate, and its new value


def ones(block: jax.Array) -> jax.Array:
    return lax.population_count(block).sum(axis=0, dtype=jnp.uint32)


@pytree
class CubeKernel(WalkKernel):
    """A block has the shape (words, chains), with 32 coordinates to a word."""

    @property
    def footprint(self) -> int:
        return 4 * self.size if callable(self.origin) else 4 * -(-self.size // 32)

    def start(self, keys: Keys) -> jax.Array:
        return self._block_of(self.first_states(keys))

    def take(self, states: jax.Array) -> jax.Array:
        return self._block_of(states.T)

    def _block_of(self, coordinates: jax.Array) -> jax.Array:
        """From the shape (size, chains)."""
        bits = jnp.pad(coordinates.astype(jnp.uint32), ((0, -self.size % 32), (0, 0)))
        return (bits.reshape(-1, 32, bits.shape[1]) << _PLACES).sum(axis=1, dtype=jnp.uint32)

    def draw(self, keys: Keys) -> Redraw:
        both = stored(lax.mulhi(keys.bits(), jnp.uint32(2 * self.size)))
        return both >> 1, both & 1

    def step(self, block: jax.Array, noise: Redraw, t: jax.Array) -> jax.Array:
        words, chains = block.shape
        coordinate, value = noise
        word = coordinate >> 5
        bit = jnp.uint32(1) << (coordinate & 31)

        def redrawn(old: jax.Array) -> jax.Array:
            return (old & ~bit) | (bit * value)

        if words <= _MOST_PASSED_OVER:
            return jnp.where(jnp.arange(words, dtype=jnp.uint32)[:, None] == word, redrawn(block), block)
        cells = stored(word * chains + jnp.arange(chains, dtype=jnp.uint32))
        new = stored(redrawn(stored(gather(block.ravel(), cells))))
        flat = block.ravel().at[cells].set(new, mode="promise_in_bounds", wrap_negative_indices=False)
        return flat.reshape(words, -1)

    def show(self, block: jax.Array) -> jax.Array:
        bits = (stored(block.T)[:, :, None] >> _PLACES[: self.size, 0]) & 1
        return stored(bits.astype(jnp.int32)).reshape(len(bits), -1)[:, : self.size]


@pytree
class Ones(Counting):
    """Counts the coordinates that are 1."""

    def step(self, block: jax.Array, noise: Redraw, t: jax.Array) -> jax.Array:
        coordinate, value = (part.astype(jnp.int32) for part in noise)
        return block - (coordinate < block) + value


@pytree
class AllRedrawn(Collector):
    """Counts the coordinates that have been redrawn."""

    def gains(self, count: jax.Array, noise: Redraw) -> jax.Array:
        return noise[0].astype(jnp.int32) >= count


class Hypercube(GroupWalk):
    """States of `bits` zeros and ones, of which each step redraws one at random. The default start is all zeros."""

    kernel = CubeKernel
    stopping = AllRedrawn

    def __init__(self, bits: int) -> None:
        self.size = checks.whole("bits", bits, 1, 2**15)

    def stationary(self, key: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, shape=(self.size,)).astype(jnp.int32)

    def _home(self) -> np.ndarray:
        return np.zeros(self.size, np.int32)

    @property
    def _space(self) -> StateSpace:
        def are_bits(states: np.ndarray) -> np.ndarray:
            return ((states == 0) | (states == 1)).all(axis=1)

        return StateSpace((self.size,), np.int32, f"{self.size:,} zeros and ones", are_bits)

    def _readings(self) -> list[Reading]:
        logs = log_factorials(self.size)
        binomial = np.exp(logs[-1] - logs - logs[::-1] - self.size * np.log(2))
        return [Reading("Hamming distance", ones, binomial, sufficient=True, lumped=Ones)]

    def _laws(self, times: np.ndarray) -> Iterable[np.ndarray]:
        return evolution.laws_at(ehrenfest(self.size, lazy=True).matrix, np.eye(1, self.size + 1)[0], times.tolist())
