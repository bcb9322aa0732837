"""Following families until they die out, escape or reach the last generation.

Most families end within a few generations, and a few go on and on. So one chain of the engine is a team of lanes that
share a quota of families. A lane takes the next as soon as its own has ended, and seldom wastes a draw.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import fold, stored
from jaxchains.backend.traits import device_traits
from jaxchains.branching.breeder import SITES, Breeder, at_generation
from jaxchains.branching.packing import breeder_of, by_generation
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import pytree, static
from jaxchains.engine.random import Keys

ESCAPE_RISK = 1e-12
NO_ESCAPE = 2 * LARGEST
COUNTED = 2**15  # records below this are counted on the device, and the others are listed
_GENERATIONS = 2  # in a turn, after which a lane can take another family
_TURNS = 8  # in a round, after which the quota is shared out again


class Layout(NamedTuple):
    lanes: int
    listed: int  # records that a lane can list in a spell; then it waits for the next
    rounds: int | None  # the most in a step, which ends once no lane is busy; None where a step is one turn
    spell: int  # steps between the host's readings


def layout() -> Layout:
    # An accelerator needs many lanes, and steps that ask nothing of the host.
    return Layout(1024, 32, 512, 1) if device_traits().core_per_block else Layout(2**20, 2, None, 32)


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


class Team(NamedTuple):
    family: Family  # each lane's
    left: Any  # the families that each lane has yet to begin
    listed: Any  # how many records it has listed in this spell
    table: Any  # this spell's records: the counts of 0..COUNTED - 1, and then the lanes' lists, in which 0 is no record


@pytree
class TeamKernel(Kernel):
    breeder: Breeder
    escape: Any
    founders: Any
    generations: Any
    shift: Any
    largest_total: Any
    quota: Any  # families for each team
    layout: Layout = static()

    @classmethod
    def of(cls, schedule: Schedule, founders: int, generations: int) -> "TeamKernel":
        """With no quota yet."""
        escape, shift = escape_sizes(schedule), record_shift(generations)
        largest_total = min(LARGEST, 2**62 >> shift)
        if founders > largest_total:
            raise ValueError(f"For {generations:,} generations, there can be at most {largest_total:.1e} founders.")
        return cls(
            breeder=breeder_of(schedule, min(max(founders, int(escape.max()) - 1), LARGEST)),
            escape=by_generation(escape),
            founders=np.int64(founders),
            generations=np.int64(generations),
            shift=np.int64(shift),
            largest_total=np.int64(largest_total),
            quota=np.int32(0),
            layout=layout(),
        )

    @property
    def chain_axis(self) -> int:
        return 0

    @property
    def least_block(self) -> int:
        return 1

    @property
    def footprint(self) -> int:
        return 8 * (COUNTED + self.layout.listed * self.layout.lanes)

    def start(self, keys: Keys) -> Team:
        nothing = jnp.zeros((len(keys.low), self.layout.lanes), jnp.int64)
        none, table = nothing.astype(jnp.int32), jnp.zeros((len(keys.low), self.footprint // 8), jnp.int64)
        return Team(Family(nothing, nothing), none.at[:, 0].set(self.quota), none, table)

    def step(self, block: Team, noise: Keys, t: jax.Array) -> Team:
        return lax.map(lambda one: self._step(one[0], one[1], t), (block, noise.per_chain()))

    def show(self, block: Team) -> jax.Array:
        return block.table

    def _step(self, team: Team, keys: Keys, t: jax.Array) -> Team:
        keys, fresh = keys.fork(jnp.arange(self.layout.lanes)), self.layout.spell == 1 or t % self.layout.spell == 0
        team = team._replace(listed=jnp.where(fresh, 0, team.listed), table=jnp.where(fresh, 0, team.table))
        if self.layout.rounds is None:
            return self._turn(0, self._shared_out(team, t), keys)

        def needed(loop: tuple[Any, Team]) -> jax.Array:
            number, (family, left, listed, _) = loop
            busy = (family.size > 0) | (left > 0) & (listed < self.layout.listed)
            return (number < self.layout.rounds) & (fold(jnp.maximum, busy.astype(jnp.int32)) > 0)

        def one_round(loop: tuple[Any, Team]) -> tuple[Any, Team]:
            number, team = loop
            team, first = self._shared_out(team, number), number * _TURNS
            team = lax.fori_loop(0, _TURNS, lambda turn, team: self._turn(first + turn, team, keys), team)
            return number + 1, team

        return lax.while_loop(needed, one_round, (jnp.int32(0), team))[1]

    def _shared_out(self, team: Team, time: jax.Array) -> Team:
        """The families not yet begun, spread evenly. The odd ones move on, in case their lanes stay busy."""
        lanes = self.layout.lanes
        each, odd = jnp.divmod(fold(jnp.add, team.left), lanes)
        rank = (jnp.arange(lanes, dtype=jnp.int32) + time * (lanes * 5 // 8 + 1)) % lanes
        return team._replace(left=each + (rank < odd))

    def _turn(self, turn: Any, team: Team, keys: Keys) -> Team:
        (size, record), lanes = team.family, self.layout.lanes
        begins = (size == 0) & (team.left > 0) & (team.listed < self.layout.listed)
        family = Family(
            jnp.where(begins, self.founders, size),
            jnp.where(begins, self.founders << self.shift, jnp.where(size == 0, 0, record)),
        )

        def generation(index: Any, family: Family) -> Family:
            return self._generation(family, keys, (_GENERATIONS * turn + index) * SITES)

        size, record = family = lax.fori_loop(0, _GENERATIONS, generation, family)
        # Every lane adds to the table, if only 0, since that costs less than choosing.
        ended, small = size == 0, (record >= 0) & (record < COUNTED)
        in_list = COUNTED + team.listed * lanes + jnp.arange(lanes, dtype=jnp.int32)
        places = stored(jnp.where(ended & small, record.astype(jnp.int32), in_list)[:, None])[:, 0]
        amounts = stored(jnp.where(ended, jnp.where(small, 1, record), 0))
        table = team.table.at[places].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)
        return Team(family, team.left - begins, team.listed + (ended & ~small), table)

    def _generation(self, family: Family, keys: Keys, site: Any) -> Family:
        before = (family.record & (1 << self.shift) - 1) >> 1
        children = stored(self.breeder.children(family.size, before, keys.bits(site), keys, site))
        generation, total = before + 1, (family.record >> self.shift) + children
        escaped, faulty = children >= at_generation(self.escape, generation), total > self.largest_total
        alive = (children > 0) & (generation == self.generations)
        record = jnp.where(escaped, 2 * generation + 1, total << self.shift | jnp.where(alive, 0, 2 * generation))
        record = jnp.where(faulty, jnp.minimum(LARGEST - children, -1), record)
        return Family(
            jnp.where(escaped | alive | faulty, 0, children), jnp.where(family.size == 0, family.record, record)
        )
