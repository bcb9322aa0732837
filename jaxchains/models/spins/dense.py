"""Sweeps for dense couplings: a matrix product gives a panel of sites their fields, and they flip in turn."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxchains.engine.hardware import stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.spins.bytewise import ByteKernel, packed, unpacked

PANEL = 32


@pytree
class DenseKernel(ByteKernel):
    couplings: Any  # floats, padded with zeros to whole panels

    @property
    def footprint(self) -> int:
        return 4 * min(len(self.fields), 4 * PANEL)

    def _signs(self, words: jax.Array) -> jax.Array:
        """Of shape (sites, 4, words)."""
        return (2 * unpacked(words) - 1).astype(self.couplings.dtype).swapaxes(0, 1)

    def _fields(self, couplings: jax.Array, external: jax.Array, signs: jax.Array) -> jax.Array:
        return jnp.tensordot(couplings, signs, 1, precision="highest") + external.astype(signs.dtype)[:, None, None]

    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = min(PANEL, len(words))

        def panel(carry: Any, rows: Any) -> Any:
            (signs, total), (sites, couplings, external) = carry, rows
            within = lax.dynamic_slice_in_dim(couplings, sites[0], width, axis=1)

            def flip(fields: jax.Array, row: Any) -> Any:
                site, sign, coupling = row
                aligned = stored(sign * fields[site - sites[0]])
                flipped = unpacked(
                    stored(self.flips(packed(sign > 0), aligned, keys, site, slope) * (site < len(self.number)))
                )
                change = stored(-2 * sign * flipped.astype(sign.dtype))
                return fields + coupling[:, None, None] * change, (sign + change, jnp.where(flipped, aligned, 0))

            own = lax.dynamic_slice_in_dim(signs, sites[0], width)
            _, (own, aligned) = lax.scan(flip, self._fields(couplings, external, signs), (sites, own, within))
            total += aligned.astype(total.dtype).sum(axis=0, dtype=total.dtype)
            return (lax.dynamic_update_slice_in_dim(signs, own, sites[0], 0), total), None

        rows = jnp.arange(len(words), dtype=jnp.int32), self.couplings, self.fields
        panels = jax.tree.map(lambda array: array.reshape(-1, width, *array.shape[1:]), rows)
        signs, total = lax.scan(panel, (self._signs(words), jnp.zeros(slope.shape, self.fields.dtype)), panels)[0]
        return packed(signs.swapaxes(0, 1) > 0), total

    def alignment(self, words: jax.Array) -> jax.Array:
        signs = self._signs(words)
        aligned = (signs * self._fields(self.couplings, self.fields, signs)).astype(self.fields.dtype)
        return aligned.sum(axis=0, dtype=aligned.dtype)
