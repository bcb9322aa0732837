"""Sweeps for sparse couplings: one compiled body, looped over tiles."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import gather, on_cpu, stored
from jaxchains.engine.protocols import pytree, static
from jaxchains.engine.random import Keys
from jaxchains.models.spins.bytewise import ONES, SHIFTS, ByteKernel, unpacked


def _line(table: jax.Array, layer: jax.Array, level: int) -> jax.Array:
    corner = layer, jnp.int32(level), jnp.int32(0)
    return lax.dynamic_slice(table, corner, (1, 1, table.shape[2]), allow_negative_indices=False).ravel()


@pytree
class GraphKernel(ByteKernel):
    spans: Any
    neighbours: Any
    couplings: Any  # like `neighbours`
    lift: Any  # per site, the sum of its negative couplings' sizes; None unless a site's sum fits in a byte
    rest: Any  # per site, its field less twice its sum over neighbours that are up
    groups: tuple[tuple[int, int], ...] = static()  # a number of layers, and how many tiles in a row have it

    def _rows(self, array: jax.Array, tile: jax.Array) -> jax.Array:
        width = self.neighbours.shape[-1]
        return lax.dynamic_slice_in_dim(array, gather(self.spans[:, 0], tile), width, allow_negative_indices=False)

    def _sums(self, words: jax.Array, tile: jax.Array, layers: Any) -> jax.Array:
        """The couplings to neighbours that are up, summed: four to a word if they fit, and else by lane."""
        first = gather(self.spans[:, 2], tile)

        def add(layer: jax.Array, total: Any) -> jax.Array:
            for level in range(self.neighbours.shape[1]):
                sites, couplings = (_line(table, first + layer, level) for table in (self.neighbours, self.couplings))
                if self.lift is None:
                    # Each lane looks its neighbours up for itself, or XLA would not fuse the look-ups.
                    up = gather(words, jnp.broadcast_to(sites, (4, len(sites)))) & (1 << SHIFTS[:, None, None])
                    total += jnp.where(up, couplings[:, None], 0)
                else:
                    total += couplings[:, None].astype(jnp.uint32) * gather(words, sites)
            return total

        total = add(jnp.int32(0), 0 if self.lift is None else self._rows(self.lift, tile)[:, None] * ONES)
        return stored(lax.fori_loop(np.int32(1), layers, add, total))

    def _aligned(self, own: jax.Array, sums: jax.Array, tile: jax.Array, lane: Any) -> jax.Array:
        """s x field of one lane, or of all four."""
        shift = (8 * jnp.asarray(lane)).astype(jnp.uint32)[..., None, None]
        if self.lift is None:
            sums = sums if np.ndim(lane) else sums[lane]
        else:
            sums = ((sums >> shift) & np.uint32(255)).astype(jnp.int32)
        field = 2 * sums + self._rows(self.rest, tile)[:, None]
        return jnp.where((own >> shift) & 1, field, -field)

    def _real(self, tile: jax.Array) -> jax.Array:
        return jnp.arange(self.neighbours.shape[-1])[:, None] < gather(self.spans[:, 1], tile)

    def _over_tiles(self, body: Any, words: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`body(tile, its sums, words)` gives new words, and numbers of shape (4, width, words) to be summed."""
        parts = 1 if on_cpu() else 4  # added up at once, since a GPU would spend its time moving the total

        def visit(layers: Any, carry: Any, tile: jax.Array) -> Any:
            words, total = carry
            sums = self._sums(words, tile, gather(self.spans[:, 3], tile) if layers is None else np.int32(layers))
            words, terms = body(tile, sums, words)
            return (words, sum(jnp.split(terms, parts, axis=1), total)), None

        # One loop compiles sooner, but on a GPU the number of layers must be fixed.
        groups = ((None, len(self.spans)),) if on_cpu() and len(self.groups) > 1 else self.groups
        total, first = jnp.zeros((4, self.neighbours.shape[-1] // parts, words.shape[1]), self.fields.dtype), 0
        for layers, count in groups:
            tiles, first = jnp.arange(first, first + count, dtype=jnp.int32), first + count
            words, total = lax.scan(partial(visit, layers), (words, total), tiles)[0]
        return words, total.sum(axis=1, dtype=total.dtype)

    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        def update(tile: jax.Array, sums: jax.Array, words: jax.Array) -> tuple[jax.Array, jax.Array]:
            first = gather(self.spans[:, 0], tile)
            own = stored(self._rows(words, tile))
            sites = first + jnp.arange(len(own), dtype=jnp.int32)[:, None]
            flips = self.flips(own, [self._aligned(own, sums, tile, k) for k in range(4)], keys, sites, slope)
            flips = stored(jnp.where(self._real(tile), flips, 0))
            gains = jnp.where(unpacked(flips), self._aligned(own, sums, tile, np.arange(4)), 0)
            return lax.dynamic_update_slice_in_dim(words, own ^ flips, first, 0, allow_negative_indices=False), gains

        return self._over_tiles(update, words)

    def alignment(self, words: jax.Array) -> jax.Array:
        def add(tile: jax.Array, sums: jax.Array, words: jax.Array) -> tuple[jax.Array, jax.Array]:
            aligned = self._aligned(self._rows(words, tile), sums, tile, np.arange(4))
            return words, jnp.where(self._real(tile), aligned, 0)

        return self._over_tiles(add, words)[1]
