"""Any cost on any pytree, with the user's own proposals."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks
from jaxchains.annealing import metropolis
from jaxchains.annealing.mover import Mover
from jaxchains.annealing.problem import Probe, Problem, Setup, Temperatures
from jaxchains.engine.hardware import SAFE_OPTIONS, on_cpu, repeat
from jaxchains.engine.protocols import PyTree, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.engine.tracing import KEY, Traced, as_arrays, trace
from jaxchains.ensemble.chain import ChainKernel, cast, chain_kernel
from jaxchains.ensemble.observers.base import per_chain


@dataclass(frozen=True, eq=False, repr=False)
class Landscape(Problem):
    """A cost to minimise or sample by Metropolis moves. An infinite cost forbids a state.

    Args:
        cost: `cost(state)`, a JAX function that returns one number.
        propose: `propose(key, state) -> state`, symmetric unless `hastings`.
        start: A state, or `start(key)`. With a reference it may be None.
        hastings: `propose` returns `(state, log q(old | new) - log q(new | old))`.
        difference: `propose` returns, last, the new cost less the old. It is checked after each sweep.
        reference: `(sample, log_density)`, with `sample(key)` a draw of that law. The target is then
            reference x exp(-beta cost), and `log_z` the evidence.
        moves: Proposals in a sweep; by default, as many as the state has numbers, and at least 16.
        params: Goes to any of the functions that has a parameter of that name.
    """

    cost: Callable[..., Any]
    propose: Callable[..., Any]
    start: Any = None
    _: KW_ONLY
    hastings: bool = False
    difference: bool = False
    reference: tuple[Callable[..., Any], Callable[..., Any]] | None = None
    moves: int | None = None
    params: PyTree = None

    def __post_init__(self) -> None:
        if self.reference is not None and not (isinstance(self.reference, tuple | list) and len(self.reference) == 2):
            raise TypeError(f"reference must be a pair (sample, log_density), not {self.reference!r}.")
        if self.start is None and self.reference is None:
            raise TypeError("A Landscape needs a start, or a reference to draw one from.")

    def __repr__(self) -> str:
        return f"Landscape({getattr(self.cost, '__name__', type(self.cost).__name__)})"

    def setup(self, purpose: str, start: Any = None, negated: bool = False) -> Setup:
        params = as_arrays(self.params, "params")
        if start is None:
            drawn = self.start is None or purpose == "temper"
            start = self.reference[0] if self.reference and drawn else self.start
        chain, state, record = chain_kernel(self.propose, "propose", start, params, self._proposed_state)

        def number(function: Any, name: str) -> Traced:
            traced = trace(function, name, {"state": state}, params)
            _check_number(traced.output, name)
            return traced

        cost, sample, log_density = number(self.cost, "cost"), None, None
        if self.reference:
            sample = trace(self.reference[0], "The reference's sample", {"key": KEY}, params)
            log_density = number(self.reference[1], "The reference's log_density")
            if jax.tree.map(np.shape, sample.output) != jax.tree.map(np.shape, state):
                raise TypeError(f"The reference's sample must be a state, {state}, and is {sample.output}.")
        if any(part.code.takes_time for part in (chain.move, cost, log_density) if part):
            raise TypeError(
                "The functions of a Landscape take no t. To change the temperature, give anneal a schedule=."
            )
        size = max(16, sum(leaf.size for leaf in jax.tree.leaves(state))) if self.moves is None else self.moves
        size = 1 if purpose == "at" else checks.whole("moves", size, 1, 2**30)
        sign = np.float32(-1 if negated else 1)
        mover = LandscapeMover(
            chain, cost, sample, log_density, sign, np.int32(size), size, self.hastings, self.difference
        )

        def temperatures(probe: Probe) -> Temperatures:
            return _temperatures(probe(replace(mover, moves=np.int32(1))), size)

        def costs(states: PyTree) -> np.ndarray:
            return sign * np.asarray(_evaluate(cost, states), float)

        return Setup(mover, state, record, size, costs, temperatures, 0.0, 0.0 if self.reference else None, params)

    def _proposed_state(self, output: PyTree) -> PyTree:
        extras = ["its log ratio"] * self.hastings + ["the difference in cost"] * self.difference
        if not extras:
            return output
        if not (isinstance(output, tuple) and len(output) == 1 + len(extras)):
            raise TypeError(f"propose must return a tuple: the new state, then {', then '.join(extras)}.")
        for value, name in zip(output[1:], extras, strict=True):
            _check_number(value, f"As {name}, propose")
        return output[0]


@partial(jax.jit, compiler_options=SAFE_OPTIONS)
def _evaluate(cost: Traced, states: PyTree) -> jax.Array:
    return cost(states).ravel()


def _check_number(value: PyTree, name: str) -> None:
    if not isinstance(value, jax.ShapeDtypeStruct) or value.size != 1 or np.dtype(value.dtype).kind == "c":
        raise TypeError(f"{name} must return one real number, and returned {value}.")


def _temperatures(costs: np.ndarray, size: int) -> Temperatures:
    """From the costs along free random walks, of shape (steps, chains)."""
    with np.errstate(invalid="ignore"):
        changes = abs(np.diff(costs, axis=0)).ravel()
    changes = changes[np.isfinite(changes) & (changes > 0)]
    if not len(changes):
        return Temperatures(10, 1, 0.01, 1e-6)
    reached = costs[np.isfinite(costs)]
    hot = max(np.quantile(changes, 0.75), np.ptp(np.quantile(reached, [0.25, 0.75])) / np.sqrt(size))
    # A smallest change that keeps coming up is the grain of a discrete cost, below which nothing happens.
    grain = changes.min()
    discrete = np.mean(changes < 1.001 * grain) > 0.01
    cool = grain / 8 if discrete else hot / 300
    return Temperatures(30 * hot, hot, cool, cool / (4 if discrete else 1e4))


class Walkers(NamedTuple):
    state: PyTree
    cost: jax.Array
    log_density: jax.Array
    accepted: jax.Array
    allowed: jax.Array
    # Zero unless something is wrong: NaN if a NaN was met, or else the error of the summed differences.
    error: jax.Array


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
    def least_block(self) -> int:
        return max(16, 2**12 // self.footprint)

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
        return self._at(self.chain.start(keys))

    def _move(self, now: Walkers, keys: Keys, beta: jax.Array) -> Walkers:
        output = self.chain.move(keys.fork(0), now.state)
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
        taken = metropolis.accepts(log_ratio, keys.bits(1)) | stranded
        # A walker that meets a NaN stops there, so that the error can show the state.
        moved = _choose((taken | broken) & (now.error == 0), new._replace(error=jnp.where(broken, jnp.nan, 0.0)), now)
        return moved._replace(accepted=now.accepted + taken, allowed=now.allowed)

    def sweep(self, block: Walkers, noise: Keys, beta: jax.Array) -> Walkers:
        return self.sweep_keeping(block, None, noise, beta)[0]

    def sweep_keeping(self, block: Walkers, best: Walkers | None, noise: Keys, beta: jax.Array) -> tuple[Walkers, Any]:
        def move(keys: Keys, now: Walkers, best: Walkers | None, travel: jax.Array) -> Any:
            later = self._move(now, keys, beta)
            return (
                later,
                best and self.better(later, best),
                travel + jnp.nan_to_num(abs(later.cost - now.cost), posinf=0),
            )

        zero = jnp.zeros_like(block.cost)
        carry = block._replace(accepted=zero), best, zero
        if self.most_moves == 1:
            now, best, travel = move(noise, *carry)
        else:
            most = None if on_cpu() else self.most_moves
            now, best, travel = repeat(
                self.moves, most, lambda index, carry: move(noise.fork(4 + index), *carry), carry
            )
        if self.difference:
            now = self._checked(now, travel)
        if self.sample:
            fresh = self._at(cast(self.sample(noise.fork(2)), self.chain.dtypes))
            redrawn = (beta == 0) & (fresh.allowed | jnp.isnan(fresh.error)) & (now.error == 0)
            now = _choose(redrawn, fresh, now)._replace(accepted=now.accepted, allowed=fresh.allowed)
        return now, best

    def _checked(self, now: Walkers, travel: jax.Array) -> Walkers:
        """With the cost computed afresh, and an error where the differences missed it by more than rounding."""
        fresh = self._at(now.state)
        gap = now.cost - fresh.cost
        wrong = (now.cost < jnp.inf) & (abs(gap) > 1e-3 * travel + 1e-5 * abs(now.cost) + 1e-4 * (travel > 0))
        return now._replace(cost=fresh.cost, error=now.error + fresh.error + jnp.where(wrong, gap, 0))

    def cost(self, block: Walkers) -> jax.Array:
        return block.cost

    def accepted(self, block: Walkers) -> jax.Array:
        return block.accepted / self.moves

    def allowed(self, block: Walkers) -> jax.Array:
        return block.allowed

    def better(self, block: Walkers, best: Walkers) -> Walkers:
        return _choose(block.cost < best.cost, block, best)

    def show(self, block: Walkers) -> PyTree:
        return block.state

    def faulty(self, block: Walkers) -> jax.Array:
        return block.error != 0

    def describe_fault(self, block: Walkers, slot: int) -> str:
        walker = jax.tree.map(lambda leaf: np.asarray(leaf)[slot], block)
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
    return jax.tree.map(lambda one, two: jnp.where(per_chain(mask, one), one, two), chosen, other)
