"""Sweeps for sparse couplings: one compiled body, looped over tiles."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import gather, stored
from jaxchains.backend.traits import device_traits
from jaxchains.engine.pytrees import Array, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.models.spins.bytewise import ONES, SHIFTS, ByteKernel, split_lanes

_Pair = tuple[jax.Array, jax.Array]
_Carry = tuple[jax.Array, jax.Array, jax.Array]  # the words, the next layer, and the total so far


def _line(table: Array, layer: jax.Array, level: int) -> jax.Array:
    corner = layer, jnp.int32(level), jnp.int32(0)
    return lax.dynamic_slice(table, corner, (1, 1, table.shape[2]), allow_negative_indices=False).ravel()


@pytree
class GraphKernel(ByteKernel):
    spans: Array  # as in `Tiling`
    neighbours: Array  # likewise
    couplings: Array  # like `neighbours`
    lift: Array | None  # per site, the sum of its negative couplings' sizes; None unless a site's sum fits in a byte
    rest: Array  # per site, its field less twice its sum over neighbours that are up
    groups: tuple[tuple[int | None, int], ...] = static()  # a number of layers or None, and so many tiles in a row

    def _rows(self, array: Array, tile: jax.Array) -> jax.Array:
        width = self.neighbours.shape[-1]
        return lax.dynamic_slice_in_dim(array, gather(self.spans[:, 0], tile), width, allow_negative_indices=False)

    def _add_layer(self, words: jax.Array, layer: jax.Array, total: jax.Array) -> _Pair:
        """Add the couplings to neighbours that are up: four to a word if they fit, and else by lane."""
        for level in range(self.neighbours.shape[1]):
            sites, couplings = (_line(table, layer, level) for table in (self.neighbours, self.couplings))
            if self.lift is not None:
                total += couplings[:, None].astype(jnp.uint32) * gather(words, sites)
                continue
            # Each lane looks its neighbours up for itself, or XLA would not fuse the look-ups.
            if total.ndim == 2:
                up = gather(words[:, 0], jnp.broadcast_to(sites[:, None], total.shape)) & (1 << SHIFTS)
            else:
                up = gather(words, jnp.broadcast_to(sites, total.shape[:2])) & (1 << SHIFTS[:, None, None])
            total += jnp.where(up, couplings[:, None], 0)
        return layer + 1, total

    def _sums(self, words: jax.Array, tile: jax.Array, layer: jax.Array, layers: int | None) -> _Pair:
        """Over so many layers from `layer`, or all of the tile's. Returns the next layer too."""
        shape = self.neighbours.shape[-1], words.shape[1]
        if self.lift is not None:
            blank = jnp.broadcast_to(self._rows(self.lift, tile)[:, None] * ONES, shape)
        else:
            # The lanes of a lone word are all that can fill a vector.
            blank = jnp.zeros((shape[0], 4) if shape[1] == 1 else (4, *shape), self.couplings.dtype)

        def add(carry: _Pair) -> _Pair:
            return self._add_layer(words, *carry)

        if layers is None:
            end = gather(self.spans[:, 2] + self.spans[:, 3], tile)
            layer, sums = lax.while_loop(lambda carry: carry[0] < end, add, (layer, blank))
        else:
            layer, sums = lax.fori_loop(1, layers, lambda _, carry: add(carry), add((layer, blank)))
        sums = stored(sums)
        if self.lift is None and sums.ndim == 2:
            sums = sums.T[..., None]
        return layer, sums

    def _aligned(self, own: jax.Array, sums: jax.Array, tile: jax.Array, lane: int | np.ndarray) -> jax.Array:
        """s x field of one lane, or of all four."""
        shift = (8 * jnp.asarray(lane)).astype(jnp.uint32)[..., None, None]
        if self.lift is None:
            sums = sums if np.ndim(lane) else sums[lane]
        else:
            sums = ((sums >> shift) & np.uint32(255)).astype(jnp.int32)
        field = 2 * sums + self._rows(self.rest, tile)[:, None]
        return jnp.where((own >> shift) & 1, field, -field)

    def _real(self, tile: jax.Array) -> jax.Array:
        """Which of a tile's rows are its own sites, and not padding."""
        return jnp.arange(self.neighbours.shape[-1])[:, None] < gather(self.spans[:, 1], tile)

    def _over_tiles(self, body: Callable[[jax.Array, jax.Array, jax.Array], _Pair], words: jax.Array) -> _Pair:
        """`body(tile, its sums, words)` gives new words, and numbers of shape (4, width, words) to be summed."""
        width = self.neighbours.shape[-1]
        # Parts of a tile's terms are added at once, or a GPU would spend its turns moving the total.
        parts = 1 if device_traits().cheap_loops else math.gcd(4, width)

        def visit(layers: int | None, carry: _Carry, tile: jax.Array) -> tuple[_Carry, None]:
            words, layer, total = carry
            layer, sums = self._sums(words, tile, layer, layers)
            words, terms = body(tile, sums, words)
            return (words, layer, sum(jnp.split(terms, parts, axis=1), total)), None

        total = jnp.zeros((4, width // parts, words.shape[1]), self.fields.dtype)
        layer = jnp.int32(0)
        first = 0
        for layers, count in self.groups:
            tiles = jnp.arange(first, first + count, dtype=jnp.int32)
            (words, layer, total), _ = lax.scan(partial(visit, layers), (words, layer, total), tiles)
            first += count
        return words, total.sum(axis=1, dtype=total.dtype)

    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> _Pair:
        def update(tile: jax.Array, sums: jax.Array, words: jax.Array) -> _Pair:
            first = gather(self.spans[:, 0], tile)
            own = self._rows(words, tile)
            sites = first + jnp.arange(len(own), dtype=jnp.int32)[:, None]
            flips = self.flips(own, [self._aligned(own, sums, tile, k) for k in range(4)], keys, sites, slope)
            flips = stored(jnp.where(self._real(tile), flips, 0))
            words = lax.dynamic_update_slice_in_dim(words, own ^ flips, first, 0, allow_negative_indices=False)
            # Read back from the new words, so that the old ones need no copy.
            aligned = self._aligned(self._rows(words, tile) ^ flips, sums, tile, np.arange(4))
            return words, jnp.where(split_lanes(flips), aligned, 0)

        return self._over_tiles(update, words)

    def alignment(self, words: jax.Array) -> jax.Array:
        def add(tile: jax.Array, sums: jax.Array, words: jax.Array) -> _Pair:
            aligned = self._aligned(self._rows(words, tile), sums, tile, np.arange(4))
            return words, jnp.where(self._real(tile), aligned, 0)

        return self._over_tiles(add, words)[1]
