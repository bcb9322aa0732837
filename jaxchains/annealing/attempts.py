"""The coolings of one call of `anneal`, and the result that they add up to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxchains import intervals
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.pacing import Attempt
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.search import Search, Trace


@dataclass
class Attempts:
    """Inside, every cost is one to be minimised; `sign` turns it back into the user's."""

    setup: Setup
    sign: int
    target: float | None
    float32_costs: bool  # if so, the target is met by the float32 nearest to it
    _made: list[tuple[int, Search]] = field(default_factory=list)
    _seconds: float = 0.0

    def __len__(self) -> int:
        return len(self._made)

    def make(self, attempt: Attempt, search: Search, report: Callable[[int], None]) -> bool:
        """Run one, and say whether it reached the target."""
        self._made.append((attempt.length, search))
        began = journal.clock()
        for stage in journal.resumable(attempt.stages, search):
            search.advance(stage, attempt.length, report)
            # The mover's rounded costs only say when to look: success is judged on the true ones.
            rounded = search.latest.best_cost.astype(float)
            hopeful = np.minimum(rounded * (1 - 1e-5), rounded * (1 + 1e-5)) + self.setup.offset
            if self._reached(hopeful).all() and self._reached(search.best()[1]).all():
                break
        self._seconds = journal.clock() - began
        return self.target is not None and bool(self._reached(search.best()[1]).any())

    def _reached(self, costs: np.ndarray) -> np.ndarray:
        if self.target is None:
            return np.zeros(len(costs), bool)
        goal = self.sign * self.target
        if self.float32_costs:
            with np.errstate(over="ignore"):
                goal = max(goal, float(np.float32(goal)))
        return self._no_worse(costs, goal)

    def _no_worse(self, costs: np.ndarray, level: float) -> np.ndarray:
        """Which costs are at most `level`, but for the rounding of a long sum and of adding the offset to it."""
        rounding = 1e-14 * abs(level - self.setup.offset) + 2 * np.spacing(abs(level))
        # Whole numbers are not rounded, however large they are.
        return costs <= level + min(rounding, 0.25)

    def result(self, plan: dict[str, Any], complete: bool, **described: Any) -> Annealing | None:
        made = [(length, search) for length, search in self._made if search.stages]
        if not made:
            return None
        found, last = [search.best() for _, search in made], made[-1][1]
        states, costs = min(reversed(found), key=lambda best: best[1].min())
        if costs.min() == math.inf:
            raise ValueError("Every state that the chains met is forbidden. Give a start of finite cost.")
        trace, sign, offset = Trace(*map(np.concatenate, zip(*last.traces, strict=True))), self.sign, self.setup.offset
        result = Annealing(
            state=jax.tree.map(lambda leaf: leaf[costs.argmin()].copy(), states),
            cost=sign * float(costs.min()),
            found_by=int(self._no_worse(costs, costs.min()).sum()),
            states=found[-1][0],
            costs=sign * found[-1][1],
            sweeps=last.sweeps,
            times=trace.times,
            betas=trace.betas,
            cost_quantiles=sign * (trace.quantiles[:, ::sign].astype(float) + offset),
            best_by_time=sign * (trace.best.astype(float) + offset),
            acceptance=trace.acceptance,
            target=self.target,
            **(self._success(found[-1][1]) if self.target is not None and complete else {}),
            plan={**plan, "attempts": [[length, list(map(list, search.stages))] for length, search in made]},
            complete=complete,
            **described,
        )
        return self.setup.present(result, last.film()) if self.setup.present else result

    def _success(self, costs: np.ndarray) -> dict[str, Any]:
        hits, chains = int(self._reached(costs).sum()), len(costs)
        # Attempt k spends 1 / k(k + 1) of the risk, so the bounds hold at whichever one the search stopped.
        low, high = intervals.binomial_bounds(hits, chains, 0.01 / (len(self) * (len(self) + 1)))
        rate = hits / chains
        repeats = 1.0 if rate == 1 else math.log(0.01) / (chains * math.log1p(-rate)) if rate else math.inf
        solved = self._seconds * max(1, repeats)
        return {"success_rate": rate, "success_bounds": (float(low), float(high)), "time_to_solution": solved}
