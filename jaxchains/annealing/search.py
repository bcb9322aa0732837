"""Fresh chains cooled once, by a schedule or on a ladder."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.annealing import tuning
from jaxchains.annealing.ladder import SearchingLadder
from jaxchains.annealing.mover import Remembering, Scheduled, Searched
from jaxchains.annealing.pacing import Stage
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.schedules import Schedule
from jaxchains.annealing.watch import Watch
from jaxchains.backend.hardware import on_cpu
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree, rows_of
from jaxchains.engine.run import Run
from jaxchains.ensemble.observers.base import per_chain

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_WATCHED = 1024  # chains whose costs are traced
_TRACE_POINTS = 50


class Trace(NamedTuple):
    times: np.ndarray
    betas: np.ndarray
    quantiles: np.ndarray
    best: np.ndarray
    acceptance: np.ndarray


class Film(NamedTuple):
    """The states of the first chain, from its start."""

    times: np.ndarray
    states: PyTree


def _parts(shown: Any) -> tuple[Searched, Any]:
    """A ladder also shows its swaps."""
    return (shown, None) if isinstance(shown, Searched) else shown


def _state(shown: Any, _: None) -> PyTree:
    return _parts(shown)[0].state


def _costs(shown: Any, _: None) -> PyTree:
    return _parts(shown)[0]._replace(state=None, best_state=None)


def _best(shown: Any, _: None) -> PyTree:
    searched, swaps = _parts(shown)
    return searched._replace(accepted=None), swaps


class Search:
    """Follows `schedule`, or else holds a ladder of `rungs`, which it spaces evenly as it goes."""

    carried = "stages", "traces", "_films", "sweeps", "latest", "_rungs"

    def __init__(
        self, setup: Setup, schedule: Schedule | None = None, rungs: np.ndarray | None = None, **options: Any
    ) -> None:
        self._schedule, self._rungs, self._setup, mover = schedule, rungs, setup, setup.mover
        # A ladder is adjusted between stages. After each, the states are fetched, which costs a GPU many sweeps.
        self.longest_stage = 128 if rungs is not None else 2**10 if on_cpu() else 2**14
        self._kernel: Any = (
            Scheduled(Remembering(mover), as_arrays(np.zeros(self.longest_stage), "beta"), np.int32(0))
            if rungs is None
            else SearchingLadder(Remembering(mover), as_arrays(rungs, "beta"), np.int32(0))
        )
        self._watch = Watch(self._kernel, _WATCHED, _costs, _best, closely=_state if setup.present else None)
        self._run = Run(self._kernel, self._watch.observer, resident=True, every_step=False, **options)
        self.stages: list[Stage] = []
        self.traces: list[Trace] = []
        self._films: list[Film] = []
        self.sweeps = 0
        self.latest: Searched

    def best(self) -> tuple[PyTree, np.ndarray]:
        """Each chain's best state and its true cost. The last state may be better by less than float32 can tell."""
        kept = self._setup.costs(self.latest.best_state)
        if self._setup.exact:
            return self.latest.best_state, kept
        last = self._setup.costs(self.latest.state)
        states = jax.tree.map(
            lambda one, other: np.where(per_chain(last < kept, one), other, one),
            self.latest.best_state,
            self.latest.state,
        )
        return states, np.fmin(kept, last)

    def film(self) -> Film:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._films)

    def probe(self) -> np.ndarray:
        """The costs along some free random walks."""
        self._run.retune(replace(self._kernel, betas=self._kernel.betas + 1e-30))
        return self._watch.read(self._run.advance(range(33), 32))[0].cost.astype(float)

    def advance(self, stage: Stage, length: int, report: Callable[[int], None]) -> None:
        before = self.stages[-1].fraction if self.stages else 0.0
        fractions, sweeps = np.linspace(before, stage.fraction, stage.sweeps + 1), self.sweeps + np.arange(stage.sweeps)
        if self._schedule:
            # The first sweep of all is at the first beta, and the last at the last.
            along = fractions[1:] if self.stages or stage.sweeps == 1 else np.linspace(0, stage.fraction, stage.sweeps)
            betas = self._schedule(along, sweeps, length)
            window = np.pad(betas, (0, self.longest_stage - stage.sweeps), mode="edge")
        else:
            assert self._rungs is not None
            betas, window = np.full(stage.sweeps, self._rungs[-1]), self._rungs
        self._run.retune(replace(self._kernel, betas=as_arrays(window, "beta"), since=np.int32(self.sweeps)))
        observed = np.flatnonzero(np.diff(np.floor(fractions * _TRACE_POINTS + 1e-9)))
        times = sweeps[observed] + 1 if self.stages else np.append(0, sweeps[observed] + 1)
        outcome = self._run.advance(times, int(sweeps[-1]) + 1, report)
        seen, (latest, swaps) = self._watch.read(outcome)
        seen = rows_of(seen, times > 0)  # the start is only for the film
        if self._rungs is not None and before < 0.25:
            self._rungs = tuning.spread_evenly(self._rungs, swaps.mean(axis=0) / stage.sweeps, len(self._rungs))
        spread = np.sort(seen.cost, axis=1)[:, (np.array(QUANTILES) * seen.cost.shape[1]).astype(int)]
        best = seen.best_cost.min(axis=1)
        if len(observed) or not self.traces:
            self.traces.append(
                Trace(sweeps[observed] + 1, betas[observed], spread, best, seen.accepted.mean(axis=1, dtype=float))
            )
            self._films.append(Film(times, self._watch.read_closely(outcome)))
        self.latest = latest
        self.sweeps += stage.sweeps
        self.stages.append(stage)
