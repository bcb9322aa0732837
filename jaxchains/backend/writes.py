"""Writes to a few entries of a large array: making them without a copy, and looking for a NaN only there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")

_FEW = 16  # a function writes few entries of an array if it is one in so many


class Write(NamedTuple):
    """A scatter."""

    indices: jax.Array
    shape: tuple[int, ...]  # of the updates
    numbers: lax.ScatterDimensionNumbers


def waiting_for(mask: jax.Array, blocks: Tree) -> tuple[jax.Array, Tree]:
    """Both unchanged, but with `mask` worked out after `blocks`, whose arrays have the chains on axis 0.

    A barrier alone orders nothing, since XLA removes it before it decides what to copy. So the mask takes in a test of
    one entry of each array, which is always true, though XLA cannot see that through the barrier.
    """
    blocks = jax.tree.map(lax.optimization_barrier, blocks)
    glance = jnp.zeros_like(mask)
    for array in jax.tree.leaves(blocks):
        if array.size:
            glance |= array.reshape(len(mask), -1)[:, 0] != 0
    return mask & (glance | ~lax.optimization_barrier(glance)), blocks


def nan_written(array: jax.Array, writes: Sequence[Write]) -> jax.Array | None:
    """Whether those writes left a NaN in it. None if it is as quick to look at the whole."""
    written = sum(math.prod(write.shape) for write in writes)
    if not jnp.issubdtype(array.dtype, jnp.inexact) or array.size < _FEW * max(1, written):
        return None
    found = [jnp.isnan(_read_back(array, write)).any() for write in writes]
    return reduce(jnp.logical_or, found, jnp.bool_(False))


def _read_back(array: jax.Array, write: Write) -> jax.Array:
    numbers = write.numbers
    single = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    window = (write.shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in single else next(window) for axis in range(array.ndim)]
    reading = lax.GatherDimensionNumbers(
        offset_dims=tuple(numbers.update_window_dims),
        collapsed_slice_dims=tuple(numbers.inserted_window_dims),
        start_index_map=tuple(numbers.scatter_dims_to_operand_dims),
        operand_batching_dims=tuple(numbers.operand_batching_dims),
        start_indices_batching_dims=tuple(numbers.scatter_indices_batching_dims),
    )
    return lax.gather(array, write.indices, reading, sizes, mode="clip")
