"""Fresh chains cooled once, stage by stage: by a schedule, or on a ladder that is spaced evenly as it goes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxchains.annealing import tuning
from jaxchains.annealing.ladder import SearchingLadder
from jaxchains.annealing.mover import Remembering, Scheduled, Searched
from jaxchains.annealing.pacing import Stage
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.schedules import Schedule
from jaxchains.annealing.views import Views
from jaxchains.engine.kernel import Kernel, Started
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import Array, PerChain, PyTree, rows_of
from jaxchains.engine.run import Engine, Outcome, Run, RunState
from jaxchains.ensemble.observers.base import per_chain
from jaxchains.saved import saved_as

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_TRACED_CHAINS = 1024
_TRACE_POINTS = 50
_PROBE = 32  # steps

Shown = Searched | tuple[Searched, Array]  # a ladder also shows its swaps


@saved_as("trace")
class Trace(NamedTuple):
    times: np.ndarray
    betas: np.ndarray
    quantiles: np.ndarray
    best: np.ndarray
    acceptance: np.ndarray


@saved_as("film")
class Film(NamedTuple):
    """The states of the first chain, from its start."""

    times: np.ndarray
    states: PyTree  # one array, or None


@saved_as("search")
class SearchState(NamedTuple):
    rungs: np.ndarray | None  # the betas of a ladder
    run: RunState = RunState()
    # The rest is as the last whole stage left it.
    sweeps: int = 0
    stages: np.ndarray = np.zeros((0, 2))  # a row for each `Stage`
    traces: tuple[Trace, ...] = ()
    films: tuple[Film, ...] = ()
    latest: list[np.ndarray] | None = None  # the leaves of every chain's last and best state, and of their costs

    @property
    def fraction(self) -> float:
        return float(self.stages[-1, 1]) if self.sweeps else 0.0


@dataclass(frozen=True)
class Search:
    engine: Engine
    setup: Setup
    chains: int
    longest_stage: int
    schedule: Schedule | None = None
    rungs: np.ndarray | None = None  # at first, if there is no schedule
    starts: PyTree = None  # one for each chain

    def init(self) -> SearchState:
        return SearchState(self.rungs)

    def run(self, state: SearchState, stream: int, betas: np.ndarray) -> Run:
        """At these `betas` for the next sweeps."""
        kernel = self._kernel(state, betas)
        if self.starts is not None:
            kernel = Started(kernel, PerChain(self.starts))
        return Run(self.engine, kernel, self._views.reducer, chains=self.chains, stream=stream, resident=True)

    def probe(self) -> np.ndarray:
        """The costs along some free random walks."""
        run = self.run(self.init(), 0, np.array([1e-30]))
        outcome = run.outcome(run.finish(RunState(), range(_PROBE + 1), _PROBE))
        return self._views.observed(outcome).cost.astype(float)

    def betas(self, state: SearchState, stage: Stage, length: int) -> np.ndarray:
        """For each sweep of a stage, in an attempt of that `length`. Those of a ladder are its coldest."""
        if state.rungs is not None:
            return np.full(stage.sweeps, state.rungs[-1])
        assert self.schedule is not None
        return self.schedule(self.fractions(state, stage), state.sweeps + np.arange(stage.sweeps), length)

    def fractions(self, state: SearchState, stage: Stage) -> np.ndarray:
        """How far along the schedule each sweep is. The first of all is at the first beta, and the last at the last."""
        if state.sweeps or stage.sweeps == 1:
            return np.linspace(state.fraction, stage.fraction, stage.sweeps + 1)[1:]
        return np.linspace(0, stage.fraction, stage.sweeps)

    def times(self, state: SearchState, stage: Stage) -> np.ndarray:
        """At which a stage is observed. The start is only for the film."""
        fractions = np.linspace(state.fraction, stage.fraction, stage.sweeps + 1)
        times = state.sweeps + 1 + np.flatnonzero(np.diff(np.floor(fractions * _TRACE_POINTS + 1e-9)))
        return times if state.sweeps else np.append(0, times)

    def after(self, state: SearchState, stage: Stage, betas: np.ndarray, outcome: Outcome) -> SearchState:
        """A stage that was run at these `betas`."""
        latest, swaps = self._views.last(outcome)
        if state.rungs is not None and state.fraction < 0.25:
            rates = swaps.mean(axis=0) / stage.sweeps
            state = state._replace(rungs=tuning.spread_evenly(state.rungs, rates, len(state.rungs)))
        times = outcome.times[outcome.times > 0]
        if len(times) or not state.traces:
            seen = rows_of(self._views.observed(outcome), outcome.times > 0)
            quantiles = np.sort(seen.cost, axis=1)[:, (np.array(QUANTILES) * seen.cost.shape[1]).astype(int)]
            acceptance = seen.accepted.mean(axis=1, dtype=float)
            trace = Trace(times, betas[times - state.sweeps - 1], quantiles, seen.best_cost.min(axis=1), acceptance)
            film = Film(outcome.times, self._views.first_chain(outcome))
            state = state._replace(traces=(*state.traces, trace), films=(*state.films, film))
        stages = np.vstack([state.stages, stage])
        return state._replace(sweeps=state.sweeps + stage.sweeps, stages=stages, latest=jax.tree.leaves(latest))

    def latest(self, state: SearchState) -> Searched:
        return jax.tree.unflatten(jax.tree.structure(self._views.last_shapes[0]), state.latest or [])

    def best(self, state: SearchState) -> tuple[PyTree, np.ndarray]:
        """Each chain's best state and its true cost. The last state may be better by less than float32 can tell."""
        latest = self.latest(state)
        kept = self.setup.costs(latest.best_state)
        if self.setup.exact:
            return latest.best_state, kept
        last = self.setup.costs(latest.state)
        states = jax.tree.map(
            lambda best, now: np.where(per_chain(last < kept, best), now, best), latest.best_state, latest.state
        )
        return states, np.fmin(kept, last)

    def _kernel(self, state: SearchState, betas: np.ndarray) -> Kernel:
        mover, since = Remembering(self.setup.mover), np.int32(state.sweeps)
        if state.rungs is not None:
            return SearchingLadder(mover, as_arrays(state.rungs, "beta"), since)
        return Scheduled.over(mover, betas, since, self.longest_stage)

    @cached_property
    def _views(self) -> Views:
        kernel = self._kernel(self.init(), np.zeros(1))
        return Views(kernel, _TRACED_CHAINS, _costs, _best, of_first_chain=_state if self.setup.present else None)


def _parts(shown: Shown) -> tuple[Searched, Array | None]:
    return (shown, None) if isinstance(shown, Searched) else shown


def _state(shown: Shown, _: None) -> PyTree:
    return _parts(shown)[0].state


def _costs(shown: Shown, _: None) -> PyTree:
    return _parts(shown)[0]._replace(state=None, best_state=None)


def _best(shown: Shown, _: None) -> PyTree:
    searched, swaps = _parts(shown)
    return searched._replace(accepted=None), swaps
