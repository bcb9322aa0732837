"""What `anneal` and `temper` take."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxchains import checks
from jaxchains.annealing.foreign import ForeignMover
from jaxchains.annealing.mover import Mover, Scheduled
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import Array, PyTree
from jaxchains.ensemble.kernels import begun
from jaxchains.ensemble.model import Prepared


class Temperatures(NamedTuple):
    """The scale of a problem. Annealing is most useful between `hot` and `cool`."""

    melted: float
    hot: float
    cool: float
    frozen: float

    @property
    def betas(self) -> tuple[float, float]:
        return 1 / self.hot, 1 / self.cool

    @classmethod
    def of_walks(cls, costs: np.ndarray, size: int, moves: int = 1) -> Self:
        """From the costs along free random walks, of shape (steps, chains), with so many `moves` to a step."""
        with np.errstate(invalid="ignore"):
            changes = abs(np.diff(costs, axis=0)).ravel()
        changes = changes[np.isfinite(changes) & (changes > 0)]
        if not len(changes):
            return cls(melted=10, hot=1, cool=0.01, frozen=1e-6)
        reached = costs[np.isfinite(costs)]
        spread = np.ptp(np.quantile(reached, [0.25, 0.75]))
        hot = max(np.quantile(changes, 0.75) / np.sqrt(moves), spread / np.sqrt(size))
        # A smallest change that keeps coming up is the grain of a discrete cost, below which nothing happens.
        grain = changes.min()
        discrete = np.mean(changes < 1.001 * grain) > 0.01
        cool = grain / 8 if discrete else hot / 300
        frozen = cool / 4 if discrete else cool / 1e4
        return cls(30 * hot, hot, cool, frozen)


# Runs a mover at beta 0, and returns the costs of some chains with shape (steps, chains).
Probe = Callable[[Mover], np.ndarray]


@dataclass(frozen=True)
class Setup:
    """A problem with its start, ready to run."""

    mover: Mover
    state: PyTree  # the shapes and dtypes of one state
    start: object  # as a result records it
    size: int  # proposals in a sweep
    costs: Callable[[PyTree], np.ndarray]  # in float64, computed afresh from states on axis 0
    temperatures: Callable[[Probe], Temperatures]
    offset: float = 0.0  # what the mover's costs leave out
    log_reference_mass: float | None = None  # log Z at beta 0, if the law there is proper
    params: PyTree = None
    effort: tuple[int, int] | None = None  # the chains and sweeps that `anneal` takes by default, if not its own
    exact: bool = False  # whether the mover's costs rank states without rounding
    present: Callable[[Any, Any], Any] | None = None  # makes the problem's own result of an `Annealing` and a `Film`
    float32_costs: bool = False  # whether even a cost that is computed afresh has no more digits than that


class Problem:
    """A cost to be minimised, or to be sampled with weight exp(-beta x cost).

    A subclass defines `mover`. One that knows more about itself than its mover shows defines `setup` instead.
    """

    labels: list[Hashable] | None = None  # of the entries of a state
    log_reference_mass: float | None = None  # log Z at beta 0, such as the log of the number of states

    def __repr__(self) -> str:
        return type(self).__name__

    @property
    def wants_x64(self) -> bool:
        """Whether a verb that is given this problem works in 64 bits, even with JAX's x64 off."""
        return True

    @property
    def wants_x64_to_maximize(self) -> bool:
        """Whether it does when it seeks the greatest cost, though it would not otherwise."""
        return False

    @property
    def definition(self) -> PyTree:
        """Any numbers by which a checkpoint should know it in another release, or on another device."""
        return None

    def mover(self) -> Mover:
        """What starts, sweeps and costs its chains."""
        raise TypeError(f"{type(self).__name__} must define mover(self), which returns a Mover.")

    def setup(self, purpose: str, start: Any = None, negated: bool = False) -> Setup:
        """For the `purpose` of "anneal", "temper", or "at", which runs it as a chain."""
        own = self.mover()
        if not isinstance(own, Mover):
            raise TypeError(f"{type(self).__name__}.mover must return a Mover, and returned {own!r}.")
        mover, record = begun(replace(ForeignMover.of(own), negated=negated), start)
        size = sum(leaf.size for leaf in jax.tree.leaves(mover.state))

        def temperatures(probe: Probe) -> Temperatures:
            # From chain to chain, since a sweep that takes every move may leave the cost as it was.
            return Temperatures.of_walks(probe(mover).reshape(-1, 1), size, moves=size)

        return Setup(mover, mover.state, record, size, mover.costs, temperatures, 0.0, self.log_reference_mass)

    def barrier(self, beta: float) -> float:
        """A first guess at the summed swap rejection rates between beta 0 and `beta`."""
        return 2.0

    def enumerated(self) -> tuple[Callable[[PyTree], Array], np.ndarray] | None:
        """A JAX function that numbers the states, and the cost of each, if they can be listed."""
        return None

    def at(self, beta: float) -> "AtBeta":
        """The Markov chain that samples at this `beta`, for `simulate` and `tv_curve`."""
        return AtBeta(self, checks.real("beta", beta, 0))


@dataclass(frozen=True)
class AtBeta:
    problem: Problem
    beta: float

    def __repr__(self) -> str:
        return f"{self.problem!r} at beta {self.beta:g}"

    @property
    def definition(self) -> PyTree:
        return self.problem, self.beta

    def retuned(self, prepared: Prepared) -> Prepared:
        """The same as `prepared`, which is of this problem, but at this beta."""

        def swap(node: PyTree) -> PyTree:
            return replace(node, betas=self._betas) if isinstance(node, Scheduled) else node

        kernel = jax.tree.map(swap, prepared.kernel, is_leaf=lambda node: isinstance(node, Scheduled))
        return replace(prepared, kernel=kernel)

    @property
    def _betas(self) -> np.ndarray:
        return as_arrays(np.array([self.beta]), "beta")

    def prepare(self, start: PyTree = None, start_law: PyTree = None, params: PyTree = None) -> Prepared:
        if start_law is not None:
            raise TypeError("start_law= is for a FiniteChain.")
        setup = self.problem.setup("at", start)
        kernel = Scheduled(setup.mover, self._betas, np.int32(0))
        params = setup.params if params is None else as_arrays(params, "params")
        return Prepared(kernel, setup.state, setup.start, params)
