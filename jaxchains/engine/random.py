"""Counter-based randomness: a draw is a function of seed, stream, chain, step and site.

Every chain has its own Threefry key at every step. The rounds are written out because JAX loops over
them on the CPU, which is several times slower; the bits are those of JAX's own generator.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.hardware import stored

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(k0: Any, k1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), on NumPy or JAX uint32 arrays."""
    schedule = (k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA))
    x0, x1 = x0 + k0, x1 + k1
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << np.uint32(turn) | x1 >> np.uint32(32 - turn))
        x0, x1 = x0 + schedule[group % 3], x1 + (schedule[(group + 1) % 3] + np.uint32(group))
    return x0, x1


_traced_once = jax.jit(threefry)


def _hash(k0: Any, k1: Any, counter: Any) -> tuple[jax.Array, jax.Array]:
    return _traced_once(k0, k1, np.uint32(0), jnp.asarray(counter, jnp.uint32))


def origin(seed: int, stream: int, first_chain: int) -> np.ndarray:
    """The key of `first_chain` at time 0. Later times and chains count up from its two words."""
    epoch, offset = divmod(first_chain, 2**32)
    # As the counter of a cipher, distinct seeds are sure to give distinct origins.
    with np.errstate(over="ignore"):
        high, low = threefry(*map(np.uint32, (stream, epoch, *divmod(seed, 2**32))))
        return np.array([high, low + np.uint32(offset)])


class Keys(NamedTuple):
    """One key for each chain of a block, as two uint32 words. `low` has shape (chains,); `high` may be shared."""

    high: Any
    low: Any

    @classmethod
    def at(cls, origin: jax.Array, chains: jax.Array, time: jax.Array) -> "Keys":
        return cls(origin[0] + time.astype(jnp.uint32), origin[1] + chains)

    def bits(self, site: Any = 0) -> jax.Array:
        """32 random bits for each chain. `site` broadcasts against the chains, which are the last axis."""
        first, second = self.words(site)
        return stored(first ^ second)

    def words(self, site: Any) -> tuple[jax.Array, jax.Array]:
        """64 bits for the price of 32, provided that one elementwise expression uses both words."""
        return _hash(self.high, self.low, site)

    def fork(self, branch: Any) -> "Keys":
        """Independent keys, for one of the kernels inside another. Use a set of keys or its forks, not both."""
        return Keys(*stored(_hash(self.high, self.low, branch)))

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

    def as_jax(self, native: bool) -> jax.Array:
        """Keys for `jax.random`, with the written-out rounds unless JAX's `native` type is needed."""
        impl = "threefry2x32" if native else _fast_keys()
        return jax.random.wrap_key_data(jnp.stack(self, axis=-1), impl=impl)


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(key: jax.Array, data: Any) -> jax.Array:
    return jnp.stack(stored(_hash(key[0], key[1], data)), axis=-1)


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    first, second = _hash(key[0], key[1], _counters(shape))
    if width == 64:
        return stored(first.astype(jnp.uint64) << np.uint64(32) | second.astype(jnp.uint64))
    return stored((first ^ second).astype(f"uint{width}"))


@cache
def _fast_keys() -> Any:
    from jax.extend.random import define_prng_impl, threefry_prng_impl

    return define_prng_impl(
        key_shape=(2,),
        seed=threefry_prng_impl.seed,
        split=lambda key, shape: _fold_in(key, _counters(tuple(shape))),
        random_bits=lambda key, width, shape: _random_bits(key, width, tuple(shape)),
        fold_in=_fold_in,
        name="jaxchains_threefry",
        tag="jcfry",
    )
