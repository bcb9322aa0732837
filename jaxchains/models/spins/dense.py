"""Sweeps for dense couplings: a matrix product gives a panel of sites their fields, and they flip in turn."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import stored
from jaxchains.engine.pytrees import Array, pytree
from jaxchains.engine.random import Keys
from jaxchains.models.spins.bytewise import ByteKernel, join_lanes, split_lanes

PANEL = 32  # sites

_Arrays = tuple[jax.Array, ...]

_slice = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
_write = partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)


@pytree
class DenseKernel(ByteKernel):
    couplings: Array  # floats or int8, padded with zeros to whole panels

    @property
    def footprint(self) -> int:
        return 4 * min(len(self.fields), 4 * PANEL)

    @property
    def _float(self) -> np.dtype:
        """The dtype of fields. Whole ones are exact in float32, with x64 too."""
        return np.dtype(np.float32) if self._exact else self.fields.dtype

    def _signs(self, words: jax.Array) -> jax.Array:
        """Of shape (sites, 4, words)."""
        return (2 * split_lanes(words) - 1).astype(self.couplings.dtype).swapaxes(0, 1)

    def _local_fields(self, couplings: Array, external: Array, signs: jax.Array) -> jax.Array:
        wide = jnp.promote_types(signs.dtype, jnp.int32)
        sums = jnp.tensordot(couplings, signs, 1, precision="highest", preferred_element_type=wide)
        return sums.astype(self._float) + external.astype(self._float)[:, None, None]

    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = min(PANEL, len(words))

        def panel(carry: _Arrays, rows: _Arrays) -> tuple[_Arrays, None]:
            signs, total = carry
            sites, couplings, external = rows
            own = stored(_slice(signs, sites[0], width, 0).astype(self._float))
            within = _slice(couplings, sites[0], width, 1).astype(self._float)

            def flip(changes: jax.Array, row: _Arrays) -> tuple[jax.Array, jax.Array]:
                site, sign, field, coupling = row
                terms = [coupling[other] * changes[other] for other in range(width)]
                # Four sums side by side, since each addition waits for the one before.
                aligned = stored(sign * sum((sum(terms[part::4]) for part in range(4)), field))
                flips = stored(self.flips(join_lanes(sign > 0), aligned, keys, site, slope) * (site < len(self.number)))
                return _write(changes, jnp.where(split_lanes(flips), -2 * sign, 0)[None], site - sites[0]), aligned

            fields = self._local_fields(couplings, external, signs)
            changes, aligned = lax.scan(flip, jnp.zeros_like(own), (sites, own, fields, within))
            total += jnp.where(changes, aligned, 0).astype(total.dtype).sum(axis=0, dtype=total.dtype)
            return (_write(signs, (own + changes).astype(signs.dtype), sites[0]), total), None

        rows = jnp.arange(len(words), dtype=jnp.int32), self.couplings, self.fields
        panels = jax.tree.map(lambda array: array.reshape(-1, width, *array.shape[1:]), rows)
        before: _Arrays = self._signs(words), jnp.zeros(slope.shape, self.fields.dtype)
        (signs, total), _ = lax.scan(panel, before, panels)
        return join_lanes(signs.swapaxes(0, 1) > 0), total

    def alignment(self, words: jax.Array) -> jax.Array:
        signs = self._signs(words)
        aligned = (signs * self._local_fields(self.couplings, self.fields, signs)).astype(self.fields.dtype)
        return aligned.sum(axis=0, dtype=aligned.dtype)
