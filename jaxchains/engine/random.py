"""Counter-based randomness: a draw is a function of seed, stream, chain, step and site.

Every chain has its own Threefry key at every step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxchains.backend.hardware import stored
from jaxchains.backend.threefry import as_keys, hashed, threefry
from jaxchains.engine.pytrees import Array, PyTree


def origin(seed: int, stream: int | np.ndarray, first_chain: int) -> np.ndarray:
    """The key of `first_chain` at time 0. Later times and chains count up from its two words, on axis 0."""
    epoch, offset = divmod(first_chain, 2**32)
    # As the counter of a cipher, distinct seeds are sure to give distinct origins.
    with np.errstate(over="ignore"):
        high, low = threefry(*(np.asarray(word, np.uint32) for word in (stream, epoch, *divmod(seed, 2**32))))
        return np.array([high, low + np.uint32(offset)])


class Keys(NamedTuple):
    """One key for each chain of a block, as two uint32 words. `low` has shape (chains,); `high` may be shared."""

    high: PyTree
    low: PyTree

    @classmethod
    def at(cls, origin: Array, chains: Array, time: Array) -> "Keys":
        return cls(origin[0] + time.astype(jnp.uint32), origin[1] + chains)

    def bits(self, site: ArrayLike = 0) -> jax.Array:
        """32 random bits for each chain. `site` broadcasts against the chains, which are the last axis."""
        first, second = self.words(site)
        return stored(first ^ second)

    def words(self, site: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """64 bits for the price of 32, provided that one elementwise expression uses both words."""
        return hashed(self.high, self.low, site)

    def fork(self, branch: ArrayLike) -> "Keys":
        """Independent keys, for one of the kernels inside another. Use a set of keys or its forks, not both."""
        return Keys(*stored(hashed(self.high, self.low, branch)))

    def arranged(self, arrange: Callable[[jax.Array], jax.Array]) -> "Keys":
        """With the chains picked or reshaped. A shared word stays as it is."""
        return Keys(*(arrange(word) if word.ndim else word for word in self))

    def column(self) -> "Keys":
        """For a kernel whose sites are the last axis."""
        return self.arranged(lambda word: word[:, None])

    def every(self, lanes: int) -> "Keys":
        """One key for each word, in a kernel that packs `lanes` chains into a word."""
        return self.arranged(lambda word: word[::lanes])

    def per_chain(self) -> "Keys":
        return Keys(jnp.broadcast_to(self.high, self.low.shape), self.low)

    def as_jax(self) -> jax.Array:
        return as_keys(jnp.stack(self, axis=-1), native=True)
