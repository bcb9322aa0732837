"""The mover of a `Landscape`: Metropolis moves by the user's proposals."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing import edits, metropolis
from jaxchains.annealing.mover import Mover
from jaxchains.backend.faults import Fault
from jaxchains.backend.hardware import on_cpu, repeat, stored
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.engine.tracing import Traced
from jaxchains.ensemble import rounding
from jaxchains.ensemble.observers.base import per_chain
from jaxchains.ensemble.stepping import ChainKernel, cast, suspects


class Walkers(NamedTuple):
    state: PyTree
    cost: jax.Array
    log_density: jax.Array
    accepted: jax.Array
    allowed: jax.Array
    # Zero unless something is wrong: NaN if a NaN was met, or else the error of the summed differences.
    error: jax.Array
    fault: jax.Array | None = None  # the worst `Fault` of a start or a proposal, if they can have one


@pytree
class LandscapeMover(Mover):
    chain: ChainKernel  # its start, and its proposal as the chain's move
    costing: Traced
    sample: Traced | None
    log_density: Traced | None
    sign: Any
    moves: Any
    most_moves: int = static()
    hastings: bool = static()
    difference: bool = static()

    @property
    def footprint(self) -> int:
        return max(part.footprint for part in (self.chain, self.costing, self.sample, self.log_density) if part)

    @property
    def _functions(self) -> list[Traced | PyTree]:
        return [self.chain.move, self.chain.origin, self.costing, self.sample]

    @property
    def least_block(self) -> int:
        return 64 if self._writes else max(16, 2**12 // self.footprint)

    @property
    def _writes(self) -> edits.Writes:
        """Those to be made in place. There are none unless a move can be judged without seeing its state."""
        unseen = self.difference and not self.log_density
        return edits.writes_of(self.chain.move, len(self.chain.dtypes)) if unseen else {}

    def _at(self, state: PyTree, cost: jax.Array | None = None) -> Walkers:
        """Walkers who have just arrived at `state`."""
        cost = self.sign * self.costing(state).ravel().astype(float) if cost is None else cost
        zero = jnp.zeros_like(cost)
        log_density = self.log_density(state).ravel().astype(float) if self.log_density else zero
        # Outside the reference's support the cost need not be defined.
        cost = jnp.where(log_density == -jnp.inf, jnp.inf, cost)
        error = jnp.where(jnp.isnan(cost + 0 * jnp.sign(log_density)) | (cost == -jnp.inf), jnp.nan, zero)
        return Walkers(state, cost, log_density, zero, cost < jnp.inf, error)

    def start(self, keys: Keys) -> Walkers:
        chains = self.chain.start(keys)
        return self._at(chains.states)._replace(fault=chains.fault if suspects(self._functions) else None)

    def _move(self, now: Walkers, keys: Keys, beta: jax.Array) -> Walkers:
        if writes := self._writes:
            (output, fault, _), commit = edits.held_back(self.chain.move, writes, keys.fork(0), now.state)
            output = output[0], *stored(output[1:])
        else:
            output, fault, _ = self.chain.move.checked(keys.fork(0), now.state)
        state, *extras = output if self.hastings or self.difference else (output,)
        extras = [extra.ravel().astype(float) for extra in extras]
        stranded = now.cost == jnp.inf
        # From a forbidden state a difference means nothing, so such a walker roams until the sweep ends.
        tracked = jnp.where(stranded, jnp.inf, now.cost + self.sign * extras[-1]) if self.difference else None
        new = self._at(cast(state, self.chain.dtypes), tracked)
        rise = jnp.where(new.allowed, self.sign * extras[-1], jnp.inf) if self.difference else new.cost - now.cost
        log_ratio = (
            metropolis.log_ratio(beta, rise) + (new.log_density - now.log_density) + (extras[0] if self.hastings else 0)
        )
        broken = jnp.isnan(new.error) | (jnp.isnan(log_ratio) & new.allowed & ~stranded)
        if self.chain.is_checked:
            log_ratio = log_ratio.astype(jnp.float32)  # as fine as the uniform that it meets, and twice as quick
        taken = metropolis.accepts(log_ratio, keys.bits(1)) | stranded
        # A walker that meets a NaN stops there, so that the error can show the state.
        moving = (taken | broken) & (now.error == 0)
        moved = _choose(moving, new._replace(error=jnp.where(broken, jnp.nan, 0.0)), now)
        moved = _noting(fault, moved)
        state = commit(moving, moved.state) if writes else moved.state
        return moved._replace(state=state, accepted=now.accepted + taken, allowed=now.allowed)

    def sweep(self, block: Walkers, noise: Keys, beta: jax.Array) -> Walkers:
        return self.sweep_keeping(block, None, noise, beta)[0]

    def sweep_keeping(self, block: Walkers, best: Walkers | None, noise: Keys, beta: jax.Array) -> tuple[Walkers, Any]:
        def move(keys: Keys, now: Walkers, best: Walkers | None, travel: jax.Array) -> Any:
            later = self._move(now, keys, beta)
            best = best and self.better(later, best)
            return later, best, travel + jnp.nan_to_num(abs(later.cost - now.cost), posinf=0)

        zero = jnp.zeros_like(block.cost)
        # Where moves are made in place, copying the best state after each would take far longer than they do.
        postponed = best if self._writes else None
        carry = block._replace(accepted=zero), None if postponed else best, zero
        if self.most_moves == 1:
            now, best, travel = move(noise, *carry)
        else:
            most = None if on_cpu() else self.most_moves
            now, best, travel = repeat(
                self.moves, most, lambda index, carry: move(noise.fork(4 + index), *carry), carry
            )
        if self.difference:
            now = self._checked(now, travel)
        if self.costing.can_fail:  # once in a sweep, since the check costs as much as the cost
            now = _noting(self._fault_of_cost(now), now)
        if postponed:
            best = self.better(now, postponed)
        if self.sample:
            drawn = self.sample.checked(noise.fork(2))
            fresh, now = self._at(cast(drawn.value, self.chain.dtypes)), _noting(drawn.fault, now)
            redrawn = (beta == 0) & (fresh.allowed | jnp.isnan(fresh.error)) & (now.error == 0)
            now = _choose(redrawn, fresh, now)._replace(accepted=now.accepted, allowed=fresh.allowed)
        return now, best

    def _fault_of_cost(self, now: Walkers) -> jax.Array:
        faults = self.costing.checked(now.state).fault
        assert faults is not None
        return jnp.where(now.log_density > -jnp.inf, faults, np.uint8(0))

    def _checked(self, now: Walkers, travel: jax.Array) -> Walkers:
        """With the cost computed afresh, and an error where the differences missed it by more than rounding."""
        fresh = self._at(now.state)
        gap = now.cost - fresh.cost
        wrong = (now.cost < jnp.inf) & (abs(gap) > 1e-3 * travel + 1e-5 * abs(now.cost) + 1e-4 * (travel > 0))
        return now._replace(cost=fresh.cost, error=now.error + fresh.error + jnp.where(wrong, gap, 0))

    def accepted(self, block: Walkers) -> jax.Array:
        return block.accepted / self.moves

    def allowed(self, block: Walkers) -> jax.Array:
        return block.allowed

    def better(self, block: Walkers, best: Walkers) -> Walkers:
        return _choose(block.cost < best.cost, block, best)

    def show(self, block: Walkers) -> PyTree:
        return block.state

    def faulty(self, block: Walkers) -> jax.Array:
        return block.error != 0 if block.fault is None else (block.error != 0) | (block.fault != 0)

    @property
    def rounds_coarsely(self) -> bool:
        return self.chain.rounds_coarsely

    def describe_rounding(self, first: Walkers, block: Walkers, t: int) -> str | None:
        return rounding.describe_loss(self.chain.move, first.state, block.state, t, int(self.moves))

    def describe_fault(self, block: Walkers, slot: int) -> str:
        walker = jax.tree.map(lambda leaf: np.asarray(leaf)[slot], block)
        if walker.fault:
            return Fault(int(walker.fault)).describe(suspects(self._functions))
        state = jax.tree.map(partial(np.array2string, threshold=12), walker.state)
        if not np.isnan(walker.error):
            return (
                f"the differences that propose returned disagree with cost: at the state {state} their sum is off "
                f"by {self.sign * walker.error:g}. A difference must be cost(new) - cost(old)."
            )
        if walker.cost == -np.inf:
            return f"the cost at the state {state} is {self.sign * walker.cost}, so there is no best state."
        culprit = "cost" if np.isnan(walker.cost) else "log_density" if np.isnan(walker.log_density) else "propose"
        return f"{culprit} gave NaN at the state {state}. To forbid a state, let the cost be {self.sign * np.inf}."


def _choose(mask: jax.Array, chosen: Walkers, other: Walkers) -> Walkers:
    """The faults stay those of `other`."""
    pair = chosen._replace(fault=None), other._replace(fault=None)
    return jax.tree.map(lambda one, two: jnp.where(per_chain(mask, one), one, two), *pair)._replace(fault=other.fault)


def _noting(fault: jax.Array | None, walkers: Walkers) -> Walkers:
    if fault is None or walkers.fault is None:
        return walkers
    return walkers._replace(fault=jnp.maximum(walkers.fault, fault))
