"""Any cost on any pytree, with the user's own proposals."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.annealing.problem import Probe, Problem, Setup, Temperatures
from jaxchains.annealing.walkers import LandscapeMover
from jaxchains.backend import options
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.tracing import KEY, Traced, trace
from jaxchains.ensemble.stepping import chain_kernel


@dataclass(frozen=True, eq=False, repr=False)
class Landscape(Problem):
    """A cost to minimise or sample by Metropolis moves. An infinite cost forbids a state.

    Args:
        cost: `cost(state)`, a JAX function that returns one number.
        propose: `propose(key, state) -> state`, symmetric unless `hastings`.
        start: A state, or `start(key)`. With a reference it may be None.
        hastings: `propose` returns `(state, log q(old | new) - log q(new | old))`.
        difference: `propose` returns, last, the new cost less the old. It is checked after each sweep.
            If it changes large arrays only by `.at[...]`, a move takes no longer for a larger state.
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

    wants_x64 = True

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
        if any(part.takes_time for part in (chain.move, cost, log_density) if part):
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
            outside = log_density is not None and np.isneginf(_evaluate(log_density, states))
            return np.where(outside, np.inf, sign * np.asarray(_evaluate(cost, states), float))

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


@options.jit
def _evaluate(function: Traced, states: PyTree) -> jax.Array:
    return function(states).ravel()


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
