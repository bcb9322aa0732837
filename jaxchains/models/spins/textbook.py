"""Sweeps as a textbook has them, for callers to whom the law after each sweep matters.

The moves are exact, and visit the sites in their own order or at random. No energy is tracked.
"""

import math
from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.annealing import metropolis
from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import Array, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.finite.matrices import Matrix
from jaxchains.models.spins.bytewise import ByteKernel
from jaxchains.models.spins.layout import Layout
from jaxchains.models.spins.precision import scale_of


class Sweeper(Kernel):
    """A kernel that starts from given spins, and is swept at a beta that its chains share."""

    @abstractmethod
    def take(self, states: jax.Array) -> jax.Array:
        """The block that holds these spins, of shape (chains, sites)."""

    @abstractmethod
    def sweep(self, block: jax.Array, keys: Keys, beta: jax.Array) -> jax.Array: ...

    def start(self, keys: Keys) -> jax.Array:
        raise NotImplementedError("A sweeper is started by `take`.")

    def step(self, block: jax.Array, noise: Keys, t: jax.Array) -> jax.Array:
        return self.sweep(block, noise, jnp.zeros(()))


@pytree
class InOrder(Sweeper):
    """A sweep updates each site once, from the first to the last."""

    kernel: ByteKernel

    @classmethod
    def of(cls, couplings: Matrix, fields: np.ndarray, heat_bath: bool) -> "InOrder":
        layout = Layout(couplings, fields, scale_of(couplings, fields), in_order=True)
        kernel = layout.kernel(1, rough=False, heat_bath=heat_bath)
        assert isinstance(kernel, ByteKernel)
        return cls(kernel)

    @property
    def lanes(self) -> int:
        return self.kernel.lanes

    @property
    def least_block(self) -> int:
        return self.kernel.least_block

    @property
    def footprint(self) -> int:
        return self.kernel.footprint

    def take(self, states: jax.Array) -> jax.Array:
        return self.kernel.words_of(states)

    def sweep(self, block: jax.Array, keys: Keys, beta: jax.Array) -> jax.Array:
        return self.kernel.swept(block, self.kernel.draw(keys), jnp.full(keys.low.shape, beta))[0]

    def show(self, block: jax.Array) -> jax.Array:
        return self.kernel.spins_of(block)


@pytree
class AtRandom(Sweeper):
    """A sweep is as many updates as there are sites, each at a site that every chain draws for itself."""

    bounds: Array  # where each site's entries begin, and the last one's end
    neighbours: Array  # with one more entry, for padding
    couplings: Array
    fields: Array
    unit: Array
    depth: int = static()  # neighbours that are looked up at once
    heat_bath: bool = static()

    @classmethod
    def of(cls, couplings: Matrix, fields: np.ndarray, heat_bath: bool) -> "AtRandom":
        degrees = np.diff(couplings.indptr)
        depth = max(1, min(int(degrees.max()), math.ceil(2 * degrees.mean())))
        unit = scale_of(couplings, fields).unit
        return cls(
            bounds=couplings.indptr.astype(np.int32),
            neighbours=np.pad(couplings.indices.astype(np.int32), (0, 1)),
            couplings=as_arrays(np.pad(couplings.data, (0, 1)) / unit, "J"),
            fields=as_arrays(fields / unit, "h"),
            unit=as_arrays(unit, "J"),
            depth=depth,
            heat_bath=heat_bath,
        )

    @property
    def chain_axis(self) -> int:
        return 0

    @property
    def least_block(self) -> int:
        return 32

    @property
    def footprint(self) -> int:
        return 8 * len(self.fields)

    def take(self, states: jax.Array) -> jax.Array:
        return states.astype(jnp.int8)

    def sweep(self, block: jax.Array, keys: Keys, beta: jax.Array) -> jax.Array:
        count = len(self.fields)
        rows = count * jnp.arange(len(block), dtype=jnp.int32)
        slope = jnp.maximum(-2 * self.unit * beta, -1e30)

        def update(spins: jax.Array, draws: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            site, bits = draws
            own = stored(gather(spins, rows + site))
            log_ratio = slope * own * self._field(spins, rows, site)
            flips = metropolis.accepts(log_ratio.astype(jnp.float32), bits, heat_bath=self.heat_bath)
            cells = spins.at[rows + site]
            return cells.set(stored(jnp.where(flips, -own, own)), mode="promise_in_bounds", unique_indices=True), None

        site_bits, bits = keys.words(jnp.arange(count, dtype=jnp.uint32)[:, None])
        draws = stored(((site_bits % np.uint32(count)).astype(jnp.int32), bits))
        return lax.scan(update, block.ravel(), draws)[0].reshape(block.shape)

    def _field(self, spins: jax.Array, rows: jax.Array, site: jax.Array) -> jax.Array:
        """At each chain's own `site`. `spins` are flat, and each chain's begin at its entry of `rows`."""
        begin, end = stored((gather(self.bounds, site), gather(self.bounds, site + 1)))

        def add(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            first, total = carry
            entries = first + jnp.arange(self.depth, dtype=jnp.int32)[:, None]
            entries = jnp.where(entries < end, entries, len(self.neighbours) - 1)
            terms = gather(self.couplings, entries) * gather(spins, rows + gather(self.neighbours, entries))
            return first + self.depth, total + stored(terms).sum(axis=0)

        return lax.while_loop(lambda carry: (carry[0] < end).any(), add, (begin, gather(self.fields, site)))[1]
