"""The work of `anneal`: searches, one attempt after another, and the result that they add up to."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains import intervals
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.pacing import Attempt, Pacing, Stage
from jaxchains.annealing.search import Search, SearchState
from jaxchains.driver.verb import Verb
from jaxchains.engine.pytrees import concatenated
from jaxchains.engine.run import Run, RunState
from jaxchains.saved import saved_as


@saved_as("anneal")
class AnnealState(NamedTuple):
    attempt: Attempt
    search: SearchState
    stage: Stage | None  # under way, or None once the last attempt has ended
    since: float  # when that stage began, or that attempt ended
    earlier: tuple[tuple[int, SearchState], ...] = ()  # the length and the end of each attempt before this one


@dataclass(frozen=True)
class AnnealVerb(Verb[AnnealState, Annealing]):
    """Inside, every cost is one to be minimised; `sign` turns it back into the user's."""

    search: Search
    pacing: Pacing
    clock: Callable[[], float]
    sign: int
    target: float | None
    plan: dict[str, Any]  # without its attempts
    described: dict[str, Any]  # the result's fields that do not depend on the run

    def init(self) -> AnnealState:
        self.search.run(self.search.init(), 1, np.zeros(1)).compile()  # before any attempt reads the clock
        return self._begun((), took=0.0)

    def advance(self, state: AnnealState) -> AnnealState:
        assert state.stage is not None
        search, stage = state.search, state.stage
        betas = self.search.betas(search, stage, state.attempt.length)
        run, until = self.run(state, betas), search.sweeps + stage.sweeps
        search = search._replace(run=run.advance(search.run, self.search.times(search, stage), until))
        if not run.reached(search.run, until):
            return state._replace(search=search)
        return self._next(state._replace(search=self.search.after(search, stage, betas, run.outcome(search.run))))

    def finished(self, state: AnnealState) -> bool:
        return state.stage is None

    def run(self, state: AnnealState, betas: np.ndarray) -> Run:
        return self.search.run(state.search, 1 + len(state.earlier), betas)

    def result(self, state: AnnealState) -> Annealing | None:
        made = [*state.earlier, (state.attempt.length, self._so_far(state))]
        made = [(length, search) for length, search in made if search.sweeps]
        if not made:
            return None
        setup, sign, complete = self.search.setup, self.sign, self.finished(state)
        found = [self.search.best(search) for _, search in made]
        states, costs = min(reversed(found), key=lambda best: best[1].min())
        if costs.min() == math.inf:
            raise ValueError("Every state that the chains met is forbidden. Give a start of finite cost.")
        last = made[-1][1]
        trace = concatenated(last.traces)
        quantiles = trace.quantiles if sign == 1 else trace.quantiles[:, ::-1]
        attempts = [[length, [[int(sweeps), end] for sweeps, end in one.stages.tolist()]] for length, one in made]
        result = Annealing(
            state=jax.tree.map(lambda leaf: leaf[costs.argmin()].copy(), states),
            cost=sign * float(costs.min()),
            found_by=int(self._no_worse(costs, costs.min()).sum()),
            states=found[-1][0],
            costs=sign * found[-1][1],
            sweeps=last.sweeps,
            times=trace.times,
            betas=trace.betas,
            cost_quantiles=sign * (quantiles.astype(float) + setup.offset),
            best_by_time=sign * (trace.best.astype(float) + setup.offset),
            acceptance=trace.acceptance,
            target=self.target,
            **(self._success(state, found[-1][1]) if self.target is not None and complete else {}),
            plan={**self.plan, "attempts": attempts},
            complete=complete,
            **self.described,
        )
        return setup.present(result, concatenated(last.films)) if setup.present else result

    def _begun(self, earlier: tuple[tuple[int, SearchState], ...], took: float) -> AnnealState:
        now = self.clock()
        state = AnnealState(self.pacing.attempt(len(earlier), took, now), self.search.init(), None, now, earlier)
        return state._replace(stage=self._next_stage(state, now))

    def _next_stage(self, state: AnnealState, now: float) -> Stage | None:
        if self.pacing.plan is not None:
            return self.pacing.planned_stage(len(state.earlier), len(state.search.stages))
        return self.pacing.stage(state.attempt, state.search.sweeps, state.stage, now - state.since, now)

    def _next(self, state: AnnealState) -> AnnealState:
        """After a stage: another, or a new attempt, or the end."""
        now = self.clock()
        stage = None if self._all_succeeded(state.search) else self._next_stage(state, now)
        if stage is not None:
            return state._replace(stage=stage, since=now)
        search = state.search._replace(run=RunState())
        if state.attempt.is_last or self._reached(self.search.best(search)[1]).any():
            return state._replace(search=search, stage=None, since=now)
        return self._begun((*state.earlier, (state.attempt.length, search)), took=now - state.attempt.began)

    def _so_far(self, state: AnnealState) -> SearchState:
        """With the stage under way cut short."""
        search, stage = state.search, state.stage
        if stage is None or search.run.wave is None or search.run.wave.time == search.sweeps:
            return search
        sweeps = search.run.wave.time - search.sweeps
        betas = self.search.betas(search, stage, state.attempt.length)
        cut = Stage(sweeps, self.search.fractions(search, stage)[sweeps - 1])
        return self.search.after(search, cut, betas, self.run(state, betas).outcome(search.run))

    def _all_succeeded(self, search: SearchState) -> bool:
        if self.target is None:
            return False
        # The mover's rounded costs only say when to look: success is judged on the true ones.
        rounded = self.search.latest(search).best_cost.astype(float)
        hopeful = np.minimum(rounded * (1 - 1e-5), rounded * (1 + 1e-5)) + self.search.setup.offset
        return bool(self._reached(hopeful).all() and self._reached(self.search.best(search)[1]).all())

    def _reached(self, costs: np.ndarray) -> np.ndarray:
        if self.target is None:
            return np.zeros(len(costs), bool)
        goal = self.sign * self.target
        if self.search.setup.float32_costs:  # then the float32 nearest to the target meets it
            with np.errstate(over="ignore"):
                goal = max(goal, float(np.float32(goal)))
        return self._no_worse(costs, goal)

    def _no_worse(self, costs: np.ndarray, level: float) -> np.ndarray:
        """Which costs are at most `level`, but for the rounding of a long sum and of adding the offset to it."""
        rounding = 1e-14 * abs(level - self.search.setup.offset) + 2 * np.spacing(abs(level))
        # Whole numbers are not rounded, however large they are.
        return costs <= level + min(rounding, 0.25)

    def _success(self, state: AnnealState, costs: np.ndarray) -> dict[str, Any]:
        hits, chains = int(self._reached(costs).sum()), len(costs)
        # Attempt k spends 1 / k(k + 1) of the risk, so the bounds hold at whichever one the search stopped.
        attempts = len(state.earlier) + 1
        low, high = intervals.binomial_bounds(hits, chains, 0.01 / (attempts * (attempts + 1)))
        rate = hits / chains
        repeats = 1.0 if hits else math.inf
        if 0 < rate < 1:
            repeats = max(1, math.log(0.01) / (chains * math.log1p(-rate)))
        solved = (state.since - state.attempt.began) * repeats
        return {"success_rate": rate, "success_bounds": (float(low), float(high)), "time_to_solution": solved}
