"""Sweeps of spins, four chains to a word: byte k of a site's word is 1 where chain k's spin is up."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing import metropolis
from jaxchains.engine.hardware import gather, stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.spins.kernel import RANDOM, SpinKernel, Spins

ONES = np.uint32(0x01010101)
SHIFTS = np.arange(0, 32, 8, dtype=np.uint32)


def unpacked(words: jax.Array) -> jax.Array:
    """The four bytes of each word, on a new first axis."""
    return ((words >> SHIFTS.reshape(4, *[1] * words.ndim)) & np.uint32(255)).astype(jnp.int32)


def _by_lane(per_chain: jax.Array) -> jax.Array:
    return per_chain.reshape(-1, 4).T


def _by_chain(per_lane: jax.Array) -> jax.Array:
    """(4, ..., words) as (chains, ...)."""
    moved = jnp.moveaxis(per_lane, -1, 0)
    return moved.reshape(-1, *moved.shape[2:])


def packed(per_lane: Any) -> jax.Array:
    first, *rest = (lane.astype(jnp.uint32) << shift for lane, shift in zip(per_lane, SHIFTS, strict=True))
    return sum(rest, first)


@pytree
class ByteKernel(SpinKernel):
    """Words have the shape (sites, chains / 4). If all numbers are whole units, energies are tracked exactly."""

    fields: Any

    @property
    def lanes(self) -> int:
        return 4

    @abstractmethod
    def pass_over(self, words: jax.Array, keys: Keys, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Update every site once. Also returns the sum of s x field over the flips, of shape (4, words)."""

    @abstractmethod
    def alignment(self, words: jax.Array) -> jax.Array:
        """The sum of s x field over all sites, of shape (4, words)."""

    def energy(self, words: jax.Array) -> jax.Array:
        # The alignment counts each coupling twice, and each external field once.
        external = jnp.where(unpacked(words), self.fields[:, None], -self.fields[:, None])
        twice = self.alignment(words) + external.sum(axis=1, dtype=external.dtype)
        return -twice // 2 if jnp.issubdtype(twice.dtype, jnp.integer) else -twice / 2

    @property
    def footprint(self) -> int:
        return len(self.fields)

    def start(self, keys: Keys) -> Spins:
        given = self.given[:, None].astype(jnp.uint32)
        random = self.draw(keys).bits(jnp.arange(len(given))[:, None]) & ONES
        words = stored(jnp.where(given == RANDOM, random, given * ONES))
        return Spins(words, jnp.zeros_like(words), _by_chain(self.energy(words)))

    def sweep(self, block: Spins, noise: Keys, beta: jax.Array) -> Spins:
        slope = stored(_by_lane(self.slope(beta)))
        words, aligned = self.pass_over(block.words, stored(noise), slope)
        exact = jnp.issubdtype(block.energy.dtype, jnp.integer)
        energy = block.energy + 2 * _by_chain(aligned) if exact else _by_chain(self.energy(words))
        return Spins(words, words ^ block.words, energy)

    def flips(self, up: jax.Array, aligned: Any, keys: Keys, site: jax.Array, slope: jax.Array) -> jax.Array:
        """A word of decisions, from the word `up` and each lane's s x field. One loop makes and uses the noise."""
        ratios = [slope[k] * aligned[k].astype(jnp.float32) for k in range(4)]
        if self.rough:
            first, second = keys.words(site)
            noise: Any = first, first >> 16, second, second >> 16
        else:
            # A small draw gives the rarer outcome. Turned over where that is down, it always means up, and so
            # copies of a ferromagnet that share their noise stay in order.
            falls = [((up >> SHIFTS[k]) & 1) ^ (ratios[k] > 0) for k in range(4)]
            words = *keys.words(2 * site), *keys.words(2 * site + 1)
            noise = tuple(word ^ -turned for word, turned in zip(words, falls, strict=True))
        rule = {"rough": self.rough, "heat_bath": not self.rough}
        return packed([metropolis.accepts(ratios[k], noise[k], **rule) for k in range(4)])

    def accepted(self, block: Spins) -> jax.Array:
        return _by_chain(unpacked(block.changed).sum(axis=1)) / len(self.number)

    def agree(self, block: Spins, other: Spins) -> jax.Array:
        return _by_chain(unpacked(self.differing(block, other, 0))) == 0

    def better(self, block: Spins, best: Spins) -> Spins:
        lanes = stored(packed(_by_lane(block.energy < best.energy)))
        words = (block.words & lanes) | (best.words & ~lanes)
        return Spins(words, best.changed, jnp.minimum(block.energy, best.energy))

    def show(self, block: Spins) -> jax.Array:
        return _by_chain((2 * unpacked(gather(block.words, self.number)) - 1).astype(jnp.int8))
