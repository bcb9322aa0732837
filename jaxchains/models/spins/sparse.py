"""Sweeps for sparse couplings: one compiled body, looped over tiles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import gather, on_cpu, repeat
from jaxchains.engine.protocols import pytree, static
from jaxchains.engine.random import Keys
from jaxchains.models.spins.bytewise import ONES, ByteKernel, unpacked


@pytree
class GraphKernel(ByteKernel):
    spans: Any
    neighbours: Any
    couplings: Any  # like `neighbours`
    lift: Any  # per site, the sum of its negative couplings' sizes; None unless a site's sum fits in a byte
    rest: Any  # per site, its field less twice its sum over neighbours that are up
    most_layers: int = static()

    def _rows(self, array: jax.Array, tile: jax.Array) -> jax.Array:
        width = self.neighbours.shape[-1]
        return lax.dynamic_slice_in_dim(array, gather(self.spans[:, 0], tile), width, allow_negative_indices=False)

    def _sums(self, words: jax.Array, tile: jax.Array) -> jax.Array:
        """The couplings to neighbours that are up, summed: four to a word if they fit, and else by lane."""
        first, layers = gather(self.spans[:, 2], tile), gather(self.spans[:, 3], tile)

        def add(layer: jax.Array, total: Any) -> jax.Array:
            for level in range(self.neighbours.shape[1]):
                sites, couplings = (
                    lax.dynamic_slice(
                        table,
                        (first + layer, jnp.int32(level), jnp.int32(0)),
                        (1, 1, table.shape[2]),
                        allow_negative_indices=False,
                    ).ravel()
                    for table in (self.neighbours, self.couplings)
                )
                up, couplings = gather(words, sites), couplings[:, None]
                total += (
                    couplings * unpacked(up).astype(couplings.dtype)
                    if self.lift is None
                    else couplings.astype(jnp.uint32) * up
                )
            return total

        total = add(jnp.int32(0), 0 if self.lift is None else self._rows(self.lift, tile)[:, None] * ONES)
        if self.most_layers > 1:
            total = repeat(
                layers - 1,
                None if on_cpu() else self.most_layers - 1,
                lambda layer, total: add(layer + 1, total),
                total,
            )
        return lax.optimization_barrier(total)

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
        total = jnp.zeros((4, self.neighbours.shape[-1], words.shape[1]), self.fields.dtype)
        words, total = lax.scan(
            lambda carry, tile: (body(tile, *carry), None), (words, total), jnp.arange(len(self.spans), dtype=jnp.int32)
        )[0]
        return words, total.sum(axis=1, dtype=total.dtype)

    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        def update(tile: jax.Array, words: jax.Array, total: jax.Array) -> tuple[jax.Array, jax.Array]:
            first = gather(self.spans[:, 0], tile)
            own, sums = lax.optimization_barrier(self._rows(words, tile)), self._sums(words, tile)
            sites = first + jnp.arange(len(own), dtype=jnp.int32)[:, None]
            flips = self.flips([self._aligned(own, sums, tile, k) for k in range(4)], keys, sites, slope)
            flips = lax.optimization_barrier(jnp.where(self._real(tile), flips, 0))
            total += jnp.where(unpacked(flips), self._aligned(own, sums, tile, np.arange(4)), 0)
            return lax.dynamic_update_slice_in_dim(words, own ^ flips, first, 0, allow_negative_indices=False), total

        return self._over_tiles(update, words)

    def alignment(self, words: jax.Array) -> jax.Array:
        def add(tile: jax.Array, words: jax.Array, total: jax.Array) -> tuple[jax.Array, jax.Array]:
            aligned = self._aligned(self._rows(words, tile), self._sums(words, tile), tile, np.arange(4))
            return words, total + jnp.where(self._real(tile), aligned, 0)

        return self._over_tiles(add, words)[1]
