"""JAX's own generator with its rounds written out. JAX loops over them on the CPU, which is several times slower."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxchains.backend.hardware import stored
from jaxchains.backend.interpreter import bind

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

Words = TypeVar("Words", jax.Array, np.ndarray, np.uint32)

_NATIVE = "threefry2x32"
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(k0: Words, k1: Words, x0: Words, x1: Words) -> tuple[Words, Words]:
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


def hashed(k0: ArrayLike, k1: ArrayLike, counter: ArrayLike) -> tuple[jax.Array, jax.Array]:
    return _traced_once(k0, k1, np.uint32(0), jnp.asarray(counter, jnp.uint32))


def counters(shape: Sequence[int]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def is_native(key: jax.Array) -> bool:
    return jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and jax.random.key_impl(key) == _NATIVE


def as_keys(words: jax.Array, native: bool) -> jax.Array:
    """Keys for `jax.random`, of JAX's `native` type or with the rounds written out. Both give the same bits."""
    return jax.random.wrap_key_data(words, impl=_NATIVE if native else _fast_keys())


@cache
def _fast_keys() -> Hashable:
    from jax.extend.random import define_prng_impl, threefry_prng_impl

    return define_prng_impl(
        key_shape=(2,),
        seed=threefry_prng_impl.seed,
        split=lambda key, shape: _fold_in(key, counters(shape)),
        random_bits=_random_bits,
        fold_in=_fold_in,
        name="jaxchains_threefry",
        tag="jcfry",
    )


def written_out(equation: JaxprEqn, operands: Sequence[jax.Array]) -> list[jax.Array] | None:
    """The outputs of an equation that hashes a key of JAX's default type, with the rounds written out; else None."""
    name = equation.primitive.name
    if name not in ("random_bits", "random_split", "random_fold_in") or not is_native(operands[0]):
        return None
    if equation.params.get("num_streams", 1) != 1:
        return None
    outputs = bind(equation, [as_keys(jax.random.key_data(operands[0]), native=False), *operands[1:]])
    return outputs if name == "random_bits" else [as_keys(jax.random.key_data(key), native=True) for key in outputs]


def _fold_in(key: jax.Array, data: ArrayLike) -> jax.Array:
    return jnp.stack(stored(hashed(key[0], key[1], data)), axis=-1)


def _random_bits(key: jax.Array, width: int, shape: Sequence[int]) -> jax.Array:
    first, second = hashed(key[0], key[1], counters(shape))
    if width == 64:
        return stored(first.astype(jnp.uint64) << np.uint64(32) | second.astype(jnp.uint64))
    return stored((first ^ second).astype(f"uint{width}"))
