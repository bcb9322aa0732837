"""Features of a state that assume nothing about the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.hardware import stored
from jaxchains.engine.protocols import PyTree, pytree, static

_MOST_VALUES = 128  # of an integer, for each to have its own one-hot cell
_REAL_CELLS = 32
_REACH = 4  # spreads from the centre, beyond which values look alike
_MOST_SORTED = 32  # entries, for an argsort that needs a real sort


def arrays(states: PyTree) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(states) if leaf.size]


def middle(values: np.ndarray) -> np.ndarray:
    """For each entry, one of its values, if they are integers that a float32 cannot hold. Otherwise 0."""
    some = np.sort(values[:2048], axis=0)
    large = values.dtype.kind in "iu" and abs(some.astype(float)).max() > 2**23
    return np.asarray(some[len(some) // 2] if large else np.zeros_like(some[0]))


def centred(values: Any, base: Any) -> Any:
    """As floats, in which large integers that are near `base` stay distinct."""
    if values.dtype.kind in "iu" and values.dtype.itemsize >= 4:
        values = (values - base).astype(f"int{8 * values.dtype.itemsize}")
    return (values.real + values.imag if values.dtype.kind == "c" else values).astype(float)


def _flat(leaf: Any, base: Any) -> Any:
    return centred(leaf, base).reshape(len(leaf), -1)


@pytree
class Encoder:
    """For one array of the state. Its numbers have an entry for each of that array's."""

    base: Any
    centre: Any
    spread: Any
    low: Any
    cell: Any  # the width of one
    origin: Any  # a state from which a chain started
    cells: int = static()
    order: str | None = static()  # how its argsort is found, if entries never tie: by "scatter" or "sort"

    @classmethod
    def fit(cls, starts: np.ndarray, reference: np.ndarray) -> "Encoder":
        base = middle(reference)
        values = np.nan_to_num(_flat(reference[:2048], base), posinf=1e30, neginf=-1e30)
        size, least = values.shape[1], values.min()
        below, centre, above = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
        spread = np.where(above > below, (above - below) / 2.5, np.ptp(values, axis=0))
        spread = np.where(spread > 0, spread, 1)
        span = int(values.max() - least) + 1
        if (values % 1 == 0).all() and span <= _MOST_VALUES:
            low, cell, cells = np.full(size, least), np.ones(size), 1 << (span - 1).bit_length()
        else:
            low, cell, cells = centre - _REACH * spread, 2 * _REACH * spread / _REAL_CELLS, _REAL_CELLS
        steps = np.diff(np.sort(values, axis=1), axis=1)
        order = None
        if size > 2 and (steps == 1).all() and span == size:
            order = "scatter"
        elif 2 < size <= _MOST_SORTED and (steps > 0).mean() > 0.99:
            order = "sort"
        numbers = np.array([centre, spread, low, cell, _flat(starts, base)[0]], jax.dtypes.canonicalize_dtype(float))
        return cls(base, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], cells, order)

    def standardised(self, leaf: jax.Array) -> jax.Array:
        return jnp.clip((_flat(leaf, self.base) - self.centre) / self.spread, -_REACH, _REACH).astype(jnp.float32)

    def groups(self, leaf: jax.Array) -> list[jax.Array]:
        """Features of shape (chains, some), in groups of a kind."""
        flat, scaled = _flat(leaf, self.base), self.standardised(leaf)
        found = [scaled, flat == self.origin] + [scaled**2] * (self.cells > 2 and self.order != "scatter")
        shaped = flat.reshape(leaf.shape)
        for axis in (axis for axis in range(1, leaf.ndim) if leaf.shape[axis] > 1):
            before, after = (jax.lax.slice_in_dim(shaped, i, j, axis=axis) for i, j in ((0, -1), (1, None)))
            found += [before < after] * (self.cells > 2) + [before == after] * (self.order is None)
        if self.order:
            places = self._argsort(flat)
            found.append(places[:, :-1] < places[:, 1:])
        return [group.reshape(len(leaf), -1).astype(jnp.float32) for group in found]

    def _argsort(self, flat: jax.Array) -> jax.Array:
        if self.order == "sort":
            return jnp.argsort(flat, axis=1)
        chains, size = flat.shape
        rank = jnp.clip(flat - self.origin.min(), 0, size - 1).astype(jnp.int32)
        cells = stored((rank + size * jnp.arange(chains, dtype=jnp.int32)[:, None]).ravel())
        places = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), flat.shape).ravel()
        found = jnp.zeros_like(places).at[cells].max(places, mode="promise_in_bounds", wrap_negative_indices=False)
        return found.reshape(flat.shape)

    def one_hot(self, leaf: jax.Array) -> jax.Array:
        """Which cell each entry is in, among entries x cells. Two values need none: they are features already."""
        flat = _flat(leaf, self.base)
        cell = jnp.clip((flat - self.low) / self.cell, 0, self.cells - 1).astype(jnp.int32)
        return (cell + self.cells * jnp.arange(flat.shape[1], dtype=jnp.int32))[:, : None if self.cells > 2 else 0]
