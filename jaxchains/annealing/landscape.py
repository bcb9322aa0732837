"""Any cost on any pytree, with the user's own proposals."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.in_place import holds_a_write, spelled_out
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
        in_place: In the state that `propose` returns, a `Write(index, value)` stands for an array with those entries
            changed. With `difference`, a move then takes no longer for a larger state. `anneal` notes the best state
            after each sweep, and not after each move.
        reference: `(sample, log_density)`, with `sample(key)` a draw of that law. The target is then
            reference x exp(-beta cost), and `log_z` the evidence.
        moves: Proposals in a sweep; by default, as many as the state has numbers, and at least 16.
        params: Goes to any of the functions that has a parameter of that name.
    """

    cost: Callable[..., ArrayLike]
    propose: Callable[..., PyTree]
    start: PyTree | Callable[..., PyTree] = None
    _: KW_ONLY
    hastings: bool = False
    difference: bool = False
    in_place: bool = False
    reference: tuple[Callable[..., PyTree], Callable[..., ArrayLike]] | None = None
    moves: int | None = None
    params: PyTree = None

    def __post_init__(self) -> None:
        if self.reference is not None and not (isinstance(self.reference, tuple | list) and len(self.reference) == 2):
            raise TypeError(f"reference must be a pair (sample, log_density), not {self.reference!r}.")
        if self.start is None and self.reference is None:
            raise TypeError("A Landscape needs a start, or a reference to draw one from.")

    def __repr__(self) -> str:
        return f"Landscape({getattr(self.cost, '__name__', type(self.cost).__name__)})"

    def setup(self, purpose: str, start: PyTree = None, negated: bool = False) -> Setup:
        params = as_arrays(self.params, "params")
        if start is None:
            drawn = self.start is None or purpose == "temper"
            start = self.reference[0] if self.reference and drawn else self.start
        propose = self.propose
        if self.in_place and callable(propose):
            propose = spelled_out(propose, self._split)
        chain, state, record = chain_kernel(propose, "propose", start, params, self._proposed_state)
        cost = _traced_number(self.cost, "cost", state, params)
        sample, log_density = self._traced_reference(state, params)
        if any(part.takes_time for part in (chain.move, cost, log_density) if part):
            raise TypeError(
                "The functions of a Landscape take no t. To change the temperature, give anneal a schedule=."
            )
        moves = 1 if purpose == "at" else self._moves_in_a_sweep(state)
        sign = np.float32(-1 if negated else 1)
        mover = LandscapeMover(
            chain,
            cost,
            sample,
            log_density,
            sign,
            np.int32(moves),
            moves,
            self.hastings,
            self.difference,
            self.in_place,
        )

        def temperatures(probe: Probe) -> Temperatures:
            return Temperatures.of_walks(probe(replace(mover, moves=np.int32(1))), moves)

        def costs(states: PyTree) -> np.ndarray:
            values = sign * np.asarray(_evaluate(cost, states), float)
            if log_density is None:
                return values
            return np.where(np.isneginf(_evaluate(log_density, states)), np.inf, values)

        return Setup(
            mover,
            state,
            record,
            moves,
            costs,
            temperatures,
            log_reference_mass=0.0 if self.reference else None,
            params=params,
            float32_costs=cost.output.dtype == np.float32,
        )

    def _traced_reference(self, state: PyTree, params: PyTree) -> tuple[Traced | None, Traced | None]:
        if self.reference is None:
            return None, None
        sample = trace(self.reference[0], "The reference's sample", {"key": KEY}, params)
        log_density = _traced_number(self.reference[1], "The reference's log_density", state, params)
        if jax.tree.map(np.shape, sample.output) != jax.tree.map(np.shape, state):
            raise TypeError(f"The reference's sample must be a state, {state}, and is {sample.output}.")
        return sample, log_density

    def _moves_in_a_sweep(self, state: PyTree) -> int:
        numbers = sum(leaf.size for leaf in jax.tree.leaves(state))
        return checks.whole("moves", max(16, numbers) if self.moves is None else self.moves, 1, 2**30)

    @property
    def _extras(self) -> list[str]:
        """What `propose` returns after the state."""
        wanted = {"its log ratio": self.hastings, "the difference in cost": self.difference}
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def _split(self, output: PyTree) -> tuple[PyTree, ...]:
        """What `propose` returned, as the state and then the extras."""
        if not self._extras:
            return (output,)
        if not (isinstance(output, tuple) and len(output) == 1 + len(self._extras)):
            raise TypeError(f"propose must return a tuple: the new state, then {', then '.join(self._extras)}.")
        return output

    def _proposed_state(self, output: PyTree) -> PyTree:
        state, *extras = output[:-1] if self.in_place else self._split(output)
        if holds_a_write(state):
            raise TypeError("propose returned a Write, so give the Landscape in_place=True.")
        for value, name in zip(extras, self._extras, strict=True):
            _check_number(value, f"As {name}, propose")
        return state


@options.jit
def _evaluate(function: Traced, states: PyTree) -> jax.Array:
    return function(states).ravel()


def _traced_number(function: Callable[..., ArrayLike], name: str, state: PyTree, params: PyTree) -> Traced:
    traced = trace(function, name, {"state": state}, params)
    _check_number(traced.output, name)
    return traced


def _check_number(value: PyTree, name: str) -> None:
    if not isinstance(value, jax.ShapeDtypeStruct) or value.size != 1 or np.dtype(value.dtype).kind == "c":
        raise TypeError(f"{name} must return one real number, and returned {value}.")
