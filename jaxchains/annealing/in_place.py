"""Moves that name the entries of a state that they change, so that making one takes no longer for a larger state."""

from collections.abc import Callable
from functools import wraps
from operator import itemgetter

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxchains.backend.hardware import stored
from jaxchains.backend.writes import waiting_for
from jaxchains.engine.pytrees import PyTree, pytree

_FEW = 4  # entries that are quicker to write one by one
_KINDS = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)  # each can hold those before it


@pytree
class Write:
    """Stands for `array.at[index].set(value)` in the state that a `Landscape` with `in_place=True` proposes.

    Args:
        index: An integer or an array of them, or a tuple of those for the first few axes. As in JAX, a negative one
            counts from the end, and one that is out of range writes nothing.
        value: What those entries become. An entry that is named twice must be given the same value each time.
    """

    index: ArrayLike | tuple[ArrayLike, ...]
    value: ArrayLike


Writes = dict[int, Write]  # by the position of the array among the leaves of the state


def holds_a_write(tree: PyTree) -> bool:
    return any(map(_is_write, jax.tree.leaves(tree, is_leaf=_is_write)))


def spelled_out(propose: Callable[..., PyTree], split: Callable[[PyTree], tuple[PyTree, ...]]) -> Callable[..., PyTree]:
    """`propose`, but returning the whole new state, then its other outputs, and last its `Writes`.

    `split` finds the proposed state and the other outputs. XLA leaves out the whole state if nothing reads it.
    """

    @wraps(propose)  # its signature says whether it takes params
    def spelled(key: jax.Array, state: PyTree, **extras: PyTree) -> PyTree:
        proposed, *others = split(propose(key, state, **extras))
        leaves, structure = jax.tree.flatten(proposed, is_leaf=_is_write)
        _check_form(proposed, state)
        writes = Writes()
        for position, (path, array) in enumerate(jax.tree.leaves_with_path(state)):
            if _is_write(leaves[position]):
                write = _fitted(leaves[position], array, f"state{jax.tree_util.keystr(path)}")
                writes[position] = write
                leaves[position] = _written(array, write)
        return jax.tree.unflatten(structure, leaves), *others, writes

    vars(spelled)["keywords"] = getattr(propose, "keywords", {})  # those that a partial has fixed
    return spelled


def commit(writes: Writes, accepted: jax.Array, old: PyTree, chosen: PyTree) -> PyTree:
    """The states `chosen`, with each array that has a write made from that of `old`, in the chains that accepted it."""
    arrays, structure = jax.tree.flatten(old)
    leaves = {position: leaf for position, leaf in enumerate(jax.tree.leaves(chosen)) if position not in writes}
    pieces = stored({position: _pieces(write) for position, write in writes.items()})
    if len(arrays) > 1:
        # XLA copies an array before it writes to it, unless the write depends on all that is read from it.
        accepted, (pieces, leaves) = waiting_for(accepted, (pieces, leaves))
    for position, listed in pieces.items():
        array = arrays[position]
        for piece in listed:
            array = jax.vmap(_written_if)(accepted, array, piece)
        leaves[position] = array
    return jax.tree.unflatten(structure, [leaves[position] for position in range(len(arrays))])


def _pieces(write: Write) -> list[Write]:
    """A block's write to a few entries, as one for each. A short last axis would leave the CPU's vectors empty."""
    assert isinstance(write.index, tuple)
    shape = jnp.shape(write.index[0])
    if len(shape) != 2 or shape[1] > _FEW:
        return [write]
    return [jax.tree.map(itemgetter((slice(None), entry)), write) for entry in range(shape[1])]


def _written(array: jax.Array, write: Write) -> jax.Array:
    return array.at[write.index].set(jnp.asarray(write.value, array.dtype), mode="drop", wrap_negative_indices=False)


def _written_if(accepted: jax.Array, array: jax.Array, write: Write) -> jax.Array:
    """Choosing between two arrays would pass over both. So a refused write is sent out of range, and dropped."""
    assert isinstance(write.index, tuple)
    first, *others = write.index
    first = stored(jnp.where(accepted, first, -1))
    return _written(array, Write((first, *others), write.value))


def _is_write(node: object) -> bool:
    return isinstance(node, Write)


def _check_form(proposed: PyTree, state: PyTree) -> None:
    if not holds_a_write(proposed):
        raise TypeError(
            "With in_place=True, propose must return a jaxchains.Write for an array of the state: "
            "`Write(index, value)` where it would have `array.at[index].set(value)`."
        )
    given: object = jax.tree.structure(state)
    returned = jax.tree.structure(proposed, is_leaf=_is_write)
    if returned != given:
        raise TypeError(
            "propose must return a state like the one it is given, with one Write or a new array for each array: it "
            f"took {given} and returned {returned}. To change several entries, give one Write an array of indices."
        )


def _fitted(write: Write, array: jax.Array, name: str) -> Write:
    """With a tuple of arrays as its index, and a value of the dtype of `array`."""
    index = write.index if isinstance(write.index, tuple) else (write.index,)
    if not 1 <= len(index) <= array.ndim:
        raise TypeError(
            f"A Write to {name}, of shape {array.shape}, has indices for {len(index)} axes. A tuple holds one index "
            "for each axis, and an array several along one axis. For a single number, return its new value."
        )
    positions = [_positions(part, length, name) for part, length in zip(index, array.shape, strict=False)]
    positions = jnp.broadcast_arrays(*positions)
    value = jnp.asarray(write.value)
    if _kind(value) > _kind(array):
        raise TypeError(
            f"A Write puts {value.dtype} into {name}, which holds {array.dtype}. Make the two agree with .astype, or "
            "give the start that dtype."
        )
    entries = positions[0].shape + array.shape[len(index) :]
    try:
        value = jnp.broadcast_to(value, entries)
    except ValueError:
        raise ValueError(
            f"A Write to {name} names entries of shape {entries}, and has a value of shape {value.shape}."
        ) from None
    return Write(tuple(positions), value.astype(array.dtype))


def _positions(index: ArrayLike, length: int, name: str) -> jax.Array:
    """Along an axis of this length, counted from its start."""
    is_array = not (index is None or index is Ellipsis or isinstance(index, slice))
    if not (is_array and jnp.issubdtype(jnp.asarray(index).dtype, jnp.integer)):
        raise TypeError(
            f"The index of a Write to {name} must be integers, not {index!r}. For a slice, use start + jnp.arange(n)."
        )
    index = jnp.asarray(index).astype(jnp.int32)
    return jnp.where(index < 0, index + length, index)


def _kind(array: jax.Array) -> int:
    return next(rank for rank, kind in enumerate(_KINDS) if jnp.issubdtype(array.dtype, kind))
