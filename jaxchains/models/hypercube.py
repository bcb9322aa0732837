"""The lazy walk on the hypercube."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains import checks
from jaxchains.engine.hardware import stored
from jaxchains.engine.protocols import pytree, static
from jaxchains.engine.random import Keys
from jaxchains.finite import evolution
from jaxchains.mixing.waits import Rule
from jaxchains.models.symmetric import GroupWalk, Reading, WalkKernel
from jaxchains.models.urns import ehrenfest

_PLACES = np.arange(32, dtype=np.uint32)[:, None]
Redraw = tuple[jax.Array, jax.Array]  # a coordinate, and its new value


def _mask(block: jax.Array, coordinate: jax.Array) -> jax.Array:
    words = jnp.arange(len(block), dtype=jnp.uint32)[:, None]
    return (words == coordinate >> 5).astype(jnp.uint32) << (coordinate & 31)


def ones(block: jax.Array) -> jax.Array:
    return lax.population_count(block).sum(axis=0, dtype=jnp.uint32)


@pytree
class CubeKernel(WalkKernel):
    """A block has the shape (words, chains), with 32 coordinates to a word."""

    @property
    def footprint(self) -> int:
        return 4 * self.size if callable(self.origin) else 4 * -(-self.size // 32)

    def start(self, keys: Keys) -> jax.Array:
        bits = jnp.pad(self.first_states(keys).astype(jnp.uint32), ((0, -self.size % 32), (0, 0)))
        return (bits.reshape(-1, 32, bits.shape[1]) << _PLACES).sum(axis=1, dtype=jnp.uint32)

    def draw(self, keys: Keys) -> Redraw:
        both = stored(lax.mulhi(keys.bits(), jnp.uint32(2 * self.size)))
        return both >> 1, both & 1

    def step(self, block: jax.Array, noise: Redraw, t: jax.Array) -> jax.Array:
        mask = _mask(block, noise[0])
        return (block & ~mask) | (mask * noise[1])

    def show(self, block: jax.Array) -> jax.Array:
        return ((block[:, None] >> _PLACES) & 1).reshape(-1, block.shape[1])[: self.size].T.astype(jnp.int32)


@pytree
class AllRedrawn(Rule):
    size: int = static()

    def begin(self, block: jax.Array) -> jax.Array:
        return jnp.zeros_like(block)

    def follow(self, memory: jax.Array, block: jax.Array, noise: Redraw) -> jax.Array:
        return memory | _mask(memory, noise[0])

    def done(self, memory: jax.Array) -> jax.Array:
        return ones(memory) == self.size


class Hypercube(GroupWalk):
    """States of `bits` zeros and ones, of which each step redraws one at random. The default start is all zeros."""

    kernel = CubeKernel

    def __init__(self, bits: int) -> None:
        self.size = checks.whole("bits", bits, 1, 2**15)
        self.rule, self._what = AllRedrawn(self.size), f"{self.size:,} zeros and ones"

    def stationary(self, key: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, shape=(self.size,)).astype(jnp.int32)

    def _home(self) -> np.ndarray:
        return np.zeros(self.size, np.int32)

    def _are_states(self, states: np.ndarray) -> bool:
        return bool(np.isin(states, (0, 1)).all())

    def _law_of_ones(self) -> np.ndarray:
        from scipy.special import gammaln

        logs = gammaln(np.arange(self.size + 1) + 1)
        return np.exp(logs[-1] - logs - logs[::-1] - self.size * np.log(2))

    def _readings(self) -> list[Reading]:
        return [Reading("Hamming distance", ones, self._law_of_ones(), True)]

    def _distances(self, times: np.ndarray) -> np.ndarray:
        target, first = self._law_of_ones(), np.eye(1, self.size + 1)[0]
        laws = evolution.laws_at(ehrenfest(self.size, lazy=True).matrix, first, times.tolist())
        return np.array([evolution.distance(law, target) for law in laws])
