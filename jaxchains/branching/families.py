"""Following families until they die out, escape or reach the last generation.

Most families end within a few generations, and a few go on and on. So one chain of the engine is a relay: it follows
some families one after another, and seldom spends a draw on one that has ended.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.branching.kernel import SITES, Breeder, at_generation, breeder_of, by_generation
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.hardware import fold, on_cpu, stored
from jaxchains.engine.protocols import Kernel, pytree, static
from jaxchains.engine.random import Keys

ESCAPE_RISK = 1e-12
NO_ESCAPE = 2 * LARGEST
_BLOCK, _FEWEST_BLOCKS, _LONGEST_RELAY = 1024, 4, 256
_GENERATIONS = 2  # in a turn
_TURNS, _UNCHECKED = 512, 4  # in a step on the CPU; and between looks at whether the block needs any more


def escape_sizes(schedule: Schedule) -> np.ndarray:
    """By generation up to the last change: the least size whose chance of ever dying out is below ESCAPE_RISK."""
    with np.errstate(divide="ignore", over="ignore"):
        sizes = np.floor(-np.log(ESCAPE_RISK) / abs(schedule.log_doom)) + 1
    return np.where(sizes > LARGEST, NO_ESCAPE, sizes).astype(np.int64)


def record_shift(generations: int) -> int:
    return (2 * generations + 1).bit_length()


class Family(NamedTuple):
    """A record is the family's total size, above `record_shift` bits that say how it ended.

    Those are 2 g if it died in generation g, 2 g + 1 if it escaped then, and 0 if it lived to the last. An escaped
    family has no total. A negative record is a fault: LARGEST less the size that stands for it.
    """

    size: Any  # 0 once it has ended
    record: Any  # until then, as if it had just died


class Relay(NamedTuple):
    family: Family
    done: Any  # families
    records: Any  # (chains, families + 1); the last column takes what is written after the end


@pytree
class RelayKernel(Kernel):
    breeder: Breeder
    escape: Any
    founders: Any
    generations: Any
    shift: Any
    largest_total: Any
    families: int = static()  # in each relay
    turns: int = static()  # in each step

    @classmethod
    def of(cls, schedule: Schedule, founders: int, generations: int, families: int) -> "RelayKernel":
        """For a run of so many families in all."""
        escape, shift = escape_sizes(schedule), record_shift(generations)
        largest_total = min(LARGEST, 2**62 >> shift)
        if founders > largest_total:
            raise ValueError(f"For {generations:,} generations, there can be at most {largest_total:.1e} founders.")
        breeder = breeder_of(schedule, min(max(founders, int(escape.max()) - 1), LARGEST))
        # An accelerator needs many short chains, and steps that ask nothing of the host.
        length = min(_LONGEST_RELAY, 1 << (families // (_BLOCK * _FEWEST_BLOCKS)).bit_length())
        return cls(
            breeder=breeder,
            escape=by_generation(escape),
            founders=np.int64(founders),
            generations=np.int64(generations),
            shift=np.int64(shift),
            largest_total=np.int64(largest_total),
            families=length if on_cpu() else 1,
            turns=_TURNS if on_cpu() else 1,
        )

    @property
    def steps(self) -> int:
        """Enough for any relay."""
        return -(-self.families * math.ceil(self.generations / _GENERATIONS) // self.turns)

    @property
    def chain_axis(self) -> int:
        return 0

    @property
    def least_block(self) -> int:
        return _BLOCK

    @property
    def footprint(self) -> int:
        return 8 * (self.families + 1)

    def start(self, keys: Keys) -> Relay:
        founders = jnp.full(keys.low.shape, self.founders)
        records = jnp.zeros((len(founders), self.families + 1), jnp.int64)
        return Relay(Family(founders, founders << self.shift), jnp.zeros(len(founders), jnp.int32), records)

    def step(self, block: Relay, noise: Keys, t: jax.Array) -> Relay:
        if self.turns == 1:
            return self._turn(0, block, noise)

        def needed(loop: tuple[Any, Relay]) -> jax.Array:
            return (loop[0] < self.turns) & (fold(jnp.minimum, loop[1].done) < self.families)

        def some_turns(loop: tuple[Any, Relay]) -> tuple[Any, Relay]:
            first, relay = loop
            return first + _UNCHECKED, lax.fori_loop(0, _UNCHECKED, lambda i, r: self._turn(first + i, r, noise), relay)

        return lax.while_loop(needed, some_turns, (jnp.int32(0), block))[1]

    def _turn(self, turn: Any, relay: Relay, keys: Keys) -> Relay:
        """Some generations. Then the next family takes over if this one has ended."""

        def generation(index: Any, family: Family) -> Family:
            site = (_GENERATIONS * turn + index) * SITES
            return self._generation(family, keys.bits(site), keys, site)

        size, record = lax.fori_loop(0, _GENERATIONS, generation, relay.family)
        # Writing at every turn costs less than choosing; the last record written is the one that counts.
        places = stored((jnp.arange(len(size), dtype=jnp.int32) * (self.families + 1) + relay.done)[:, None])[:, 0]
        records = relay.records.ravel().at[places].set(record, mode="promise_in_bounds", wrap_negative_indices=False)
        done = stored(jnp.minimum(relay.done + (size == 0), self.families))
        family = Family(
            jnp.where((size == 0) & (done < self.families), self.founders, size),
            jnp.where(size == 0, self.founders << self.shift, record),
        )
        return Relay(family, done, records.reshape(relay.records.shape))

    def _generation(self, family: Family, bits: jax.Array, keys: Keys, site: Any) -> Family:
        before = (family.record & (1 << self.shift) - 1) >> 1
        children = stored(self.breeder.children(family.size, before, bits, keys, site))
        generation, total = before + 1, (family.record >> self.shift) + children
        escaped, faulty = children >= at_generation(self.escape, generation), total > self.largest_total
        alive = (children > 0) & (generation == self.generations)
        record = jnp.where(escaped, 2 * generation + 1, total << self.shift | jnp.where(alive, 0, 2 * generation))
        record = jnp.where(faulty, jnp.minimum(LARGEST - children, -1), record)
        return Family(
            jnp.where(escaped | alive | faulty, 0, children), jnp.where(family.size == 0, family.record, record)
        )

    def show(self, block: Relay) -> jax.Array:
        return block.records[:, :-1]

    def finished(self, block: Relay) -> jax.Array:
        return block.done == self.families

    @property
    def can_finish(self) -> bool:
        return True
