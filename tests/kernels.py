"""Small kernels of the kinds that the engine must carry, and some broken ones."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxchains.engine.inspection import shown
from jaxchains.engine.kernel import Kernel, Wrapper
from jaxchains.engine.pytrees import pytree, static
from jaxchains.engine.random import Keys
from jaxchains.ensemble.model import Prepared

LANE = np.arange(32, dtype=np.uint32)


@pytree
class PackedBits(Kernel):
    """Two bits per chain, 32 chains to a word. Each bit is set with probability 1/4 a step, and stays set."""

    lanes = 32

    def start(self, keys):
        return jnp.zeros((2, len(keys.low) // 32), jnp.uint32)

    def draw(self, keys):
        return keys.every(32).bits(jnp.arange(4)[:, None])

    def step(self, block, noise, t):
        return block | (noise[:2] & noise[2:])

    def show(self, block):
        bits = ((block[..., None] >> LANE) & 1).reshape(2, -1)
        return (2 * bits[0] + bits[1]).astype(jnp.int32)

    def take(self, states):
        bits = jnp.stack([states >> 1, states & 1]).astype(jnp.uint32)
        return (bits.reshape(2, -1, 32) << LANE).sum(axis=-1, dtype=jnp.uint32)

    def finished(self, block):
        return self.show(block) == 3

    can_finish = True


@pytree
class Copies(Wrapper):
    """A `Pair`, shown as its two states."""

    def show(self, block):
        return self.inner.show(block).copies

    def take(self, states):
        return tuple(map(self.inner.inner.take, states))


@pytree
class ByRung(Wrapper):
    """A `Ladder`, shown as the state on each rung."""

    chain_axis = -1

    def show(self, block):
        return self.inner.show(block).states

    def take(self, states):
        return self.inner.take(states[:, 0])._replace(replicas=self.inner.inner.take(states.T.ravel()))


@pytree
class AllUp(Wrapper):
    """A sweeper, which has no start of its own, from all spins up."""

    sites: int = static()

    def start(self, keys):
        return self.inner.take(jnp.ones((len(keys.low), self.sites), jnp.int32))


@pytree
class Sticky(Wrapper):
    """Broken: skips 1% of its steps."""

    def draw(self, keys):
        return self.inner.draw(keys), keys.bits(9) < np.uint32(2**32 // 100)

    def step(self, block, noise, t):
        return jnp.where(noise[1], block, self.inner.step(block, noise[0], t))


@pytree
class Leaky(Wrapper):
    """Broken: 1% of its steps go to state 0."""

    draw = Sticky.draw

    def step(self, block, noise, t):
        return jnp.where(noise[1], 0, self.inner.step(block, noise[0], t))


@pytree
class Twins(Wrapper):
    """Broken: each chain has the right law, but neighbours share their noise."""

    def draw(self, keys):
        return self.inner.draw(keys._replace(low=keys.low >> 1))


@pytree
class BlockBound(Wrapper):
    """Broken: its draws depend on a chain's place in the block."""

    def draw(self, keys):
        return self.inner.draw(keys._replace(low=keys.low[::-1]))


@pytree
class Echoing(Wrapper):
    """Broken: every step has the right law, but uses the noise of the first again."""

    def start(self, keys):
        return self.inner.start(keys.fork(0)), keys.fork(1).per_chain()

    def step(self, block, noise, t):
        return self.inner.step(block[0], self.inner.draw(block[1]), t), block[1]

    def inner_block(self, block):
        return block[0]

    def take(self, states):
        return self.inner.take(states), Keys(*[jnp.zeros(len(states), jnp.uint32)] * 2)

    def unpack(self, block):
        return block

    def pack(self, chains):
        return chains


@dataclass
class Bare:
    """A kernel as the verbs run their own: as it is, and in 32 bits."""

    kernel: Kernel

    def prepare(self, *_):
        return Prepared(self.kernel, shown(self.kernel, (itself,), None)[0], None)


def itself(states, _):
    return states
