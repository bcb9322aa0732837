"""A cost on the nodes of a graph: a problem small enough for the theory of annealing to be exact."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing import metropolis, schedules
from jaxchains.annealing.landscape import Landscape
from jaxchains.annealing.problem import Problem, Setup
from jaxchains.engine.precision import as_arrays
from jaxchains.finite import graphs, hastings, kernel, matrices, sampling, structure
from jaxchains.finite.chain import FiniteChain, InhomogeneousChain
from jaxchains.finite.inputs import ByState, Table
from jaxchains.finite.matrices import Matrix

_DENSE = 100  # nodes up to which a step is quicker by a dense matrix
_BATCH = 2**18  # entries of the matrices that are built together
_MOST_SEARCH = 10**9  # edges and nodes visited for the radius


class GraphCost(Problem):
    """Metropolis on a graph: propose a neighbour at random, and accept with chance min(1, exp(-beta x rise)).

    The law at `beta` is proportional to degree x exp(-beta cost), and `temper` gives the log of that sum as `log_z`.
    A sweep is one proposal. Results hold positions in `nodes`.

    Args:
        graph: A connected, undirected NetworkX graph or adjacency matrix. Weights and self-loops are ignored.
        costs: A finite number for each node, in order or by name.
        labels: The nodes' names; by default the graph's own, or else 0..n-1.
    """

    wants_x64 = False

    def __init__(self, graph: Table, costs: ByState, labels: Iterable[Hashable] | None = None) -> None:
        adjacency, self._nodes = graphs.neighbours(graph, labels)
        self.nodes = self._nodes.names
        self.degrees = adjacency.sum(axis=1).astype(np.int64)
        self.costs = self._nodes.vector(costs, "costs").astype(float)
        finite = np.isfinite(self.costs)
        if not finite.all():
            raise ValueError(
                f"The cost of {self.nodes[finite.argmin()]!r} is {self.costs[~finite][0]}. Costs must be finite: "
                "to forbid a node, remove it."
            )
        self._walk = matrices.normalised(matrices.as_sparse(adjacency))
        reached = structure.reachable(self._walk, np.array([0]))
        if not reached.all():
            raise ValueError(
                f"The graph must be connected, but no path joins {self.nodes[0]!r} to {self.nodes[reached.argmin()]!r}."
            )
        self._rises = self.costs[self._walk.indices] - self.costs[structure.sources_of(self._walk)]

    def __repr__(self) -> str:
        return f"GraphCost({len(self.nodes):,} nodes, {self._walk.nnz // 2:,} edges)"

    # The theorem: under `schedule`, the law from every start tends to `optimal_law`.

    @property
    def largest_change(self) -> float:
        """L: the greatest difference in cost along an edge."""
        return float(self._rises.max())

    @cached_property
    def radius(self) -> int:
        """r: the fewest steps in which some node that is not a local maximum can be reached from all the others."""
        candidates = np.maximum.reduceat(self._rises, self._walk.indptr[:-1]) > 0
        if not candidates.any():
            raise ValueError("The cost is the same at every node, so there is no radius and nothing to anneal.")
        # Each search bounds every node's eccentricity from below. Those from far-out nodes do so best.
        bounds = np.where(candidates, 0, np.inf)
        best = math.inf
        node = int(candidates.argmax())
        for search in range(max(8, _MOST_SEARCH // (self._walk.nnz + 30 * len(bounds)))):
            depths = structure.depths(self._walk, np.array([node]))
            if candidates[node]:
                best = min(best, depths.max())
            bounds = np.maximum(bounds, np.maximum(depths, depths.max() - depths))
            if bounds.min() >= best:
                return int(best)
            node = int(bounds.argmin() if search % 2 else depths.argmax())
        raise ValueError(
            f"The radius is from {bounds.min():,.0f} to {best:,}, and the graph is too large to settle it. The theorem "
            f"holds for the temperatures {best * self.largest_change:g} / log(n), and any higher ones."
        )

    def schedule(self, n: ArrayLike) -> np.ndarray:
        """The temperature r L / log(n) of step n. Steps 0 and 1 are hotter than step 2, but finite."""
        n = np.asarray(n, float)
        return self.radius * self.largest_change / np.log(np.maximum(n, 1.5 + n / 4))

    def law(self, beta: float) -> np.ndarray:
        """The stationary law at the temperature 1 / beta: degree x exp(-beta cost), normalised."""
        weights = self.degrees * np.exp(metropolis.log_ratio(_beta(beta), self.costs - self.costs.min()))
        return weights / weights.sum()

    @property
    def optimal_law(self) -> np.ndarray:
        """The limit of `law` as it cools: on the global minima, in proportion to their degrees."""
        return self.law(math.inf)

    def at(self, beta: float) -> FiniteChain:  # type: ignore[override]
        """The Metropolis chain at this `beta`, as a matrix. At inf it only descends."""
        return FiniteChain(next(self.matrices(np.array([_beta(beta)]))), self.nodes)

    def cooled(
        self, schedule: Callable[..., ArrayLike] | ArrayLike | None = None, steps: int | None = None
    ) -> InhomogeneousChain:
        """The annealing chain, for exact laws and for `simulate`.

        `schedule` is a function from the step, from 0, to its temperature, or a sequence of temperatures. By
        default it is the theorem's.
        """
        if schedule is None or (callable(schedule) and schedule == self.schedule):
            return _Cooled(self, lambda times: schedules.inverted(self.schedule(times), times), steps)
        if callable(schedule):
            return _Cooled(self, partial(schedules.from_temperatures, schedule), steps)
        temperatures = np.array(schedule)
        if temperatures.ndim != 1 or not len(temperatures) or temperatures.dtype.kind not in "iuf":
            raise TypeError(f"schedule must be a function of the step or a sequence of temperatures, not {schedule!r}.")
        most = len(temperatures)
        steps = checks.whole("steps", most if steps is None else steps, 1, most)
        return _Cooled(self, lambda times: schedules.inverted(temperatures[times].astype(float), times), steps)

    def matrices(self, betas: np.ndarray) -> Iterator[Matrix]:
        """The transition matrix at each of `betas`."""
        ratios = metropolis.log_ratio(betas[:, None], self._rises)
        return hastings.accepting(self._walk, ratios, dense=len(self.nodes) <= _DENSE)

    # For the verbs

    def setup(self, purpose: str, start: Hashable = None, negated: bool = False) -> Setup:
        costs = -self.costs if negated else self.costs
        table = self._table
        count = len(self.nodes)
        # Measured from the bottom, where a float32 then has the most digits.
        offset = float(costs.min())
        heights = as_arrays(costs - offset, "costs")
        by_degree = sampling.table_of_law(self.law(0))

        def sample(key: jax.Array) -> jax.Array:
            return kernel.step_from_key(by_degree, count, key, np.int32(0))

        # The walk already balances the degrees, so as a reference they add nothing to the ratio.
        landscape = Landscape(
            lambda node: jnp.asarray(heights)[node],
            lambda key, node: kernel.step_from_key(table, count, key, node),
            reference=(sample, lambda node: 0.0),
            moves=1,
        )
        position = None if start is None else np.int32(self._nodes.position(start, "start"))
        setup = landscape.setup(purpose, position)
        return replace(
            setup,
            start=setup.start if position is None else self.nodes[position],
            costs=lambda nodes: costs[nodes],
            offset=offset,
            float32_costs=False,
            log_reference_mass=math.log(self.degrees.sum()),
        )

    @cached_property
    def _table(self) -> sampling.Table:
        return sampling.table_of(self._walk)


class _Cooled(InhomogeneousChain):
    """Builds many matrices at once, as a logarithmic schedule needs millions."""

    def __init__(self, problem: GraphCost, betas_at: Callable[[np.ndarray], np.ndarray], steps: int | None) -> None:
        self._problem = problem
        self._betas_at = betas_at
        super().__init__(lambda t: next(self._matrices(range(t, t + 1))), problem.nodes, steps=steps)

    @property
    def _cost_of_a_matrix(self) -> float:
        return 0 if len(self) <= _DENSE else 2e5 + 30 * self._problem.degrees.sum()

    def _matrices(self, times: range) -> Iterator[Matrix]:
        entries = max(int(self._problem.degrees.sum()), min(len(self._problem.nodes), _DENSE) ** 2)
        size = max(1, _BATCH // entries)
        for begin in range(0, len(times), size):
            steps = checks.listed(times[begin : begin + size])
            yield from self._problem.matrices(self._betas_at(steps))


def _beta(value: float) -> float:
    return math.inf if value == math.inf else checks.real("beta", value, 0)
