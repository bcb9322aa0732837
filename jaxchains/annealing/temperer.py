"""The work of `temper` on one problem: ladders that run in stages, first of the warm-up and then measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.annealing.ladder import Ladder, Rungs
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.annealing.measurements import Draws, Measurements, estimated
from jaxchains.annealing.problem import Setup
from jaxchains.annealing.tempered import Tempering
from jaxchains.annealing.views import Views
from jaxchains.annealing.warmup import Warmup, WarmupState
from jaxchains.driver.verb import Verb
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.run import Engine, Outcome, Run, RunState
from jaxchains.saved import saved_as

_LONGEST_STAGE = 256  # rounds, over which float32 sums keep their digits
_IN_WARMUP = (
    "NOT MIXED: it was stopped in the warm-up. These figures are of the last {} rounds of that; do not trust them."
)


@saved_as("temper")
class TemperState(NamedTuple):
    """The `run` is in a stage, or at its end. The rest is as the stage before left it."""

    warmup: WarmupState
    measured: Measurements = Measurements()
    run: RunState = RunState()

    @property
    def time(self) -> int:
        return self.warmup.time + self.measured.rounds


@dataclass(frozen=True)
class TemperVerb(Verb[TemperState, Tempering]):
    engine: Engine
    stream: int
    setup: Setup
    betas: np.ndarray  # at first
    warmup: Warmup
    chains: int
    sweeps: int
    kept: np.ndarray  # the measured rounds, from 1, after which samples are kept
    statistic: PyTree  # to be averaged at every rung
    settings: dict[str, Any]

    def init(self) -> TemperState:
        return TemperState(self.warmup.init(self.betas))

    def advance(self, state: TemperState) -> TemperState:
        times, until = self.stage(state)
        run = self.run(state)
        if not run.reached(state.run, until):
            return state._replace(run=run.advance(state.run, times, until))
        totals, draws, _ = self._read(state, run.outcome(state.run))
        state = self.after(state, totals, draws)
        if self.finished(state):
            return state._replace(run=RunState())
        return self.advance(state)

    def finished(self, state: TemperState) -> bool:
        return state.measured.rounds == self.sweeps

    def result(self, state: TemperState) -> Tempering | None:
        if state.run.wave is None or state.run.wave.time == state.time:
            return self._estimated(state, state.measured) if state.measured.has_draws else None
        totals, draws, last = self._read(state, self.run(state).outcome(state.run))
        if not np.isfinite(totals.mean).all():
            return None
        if not state.warmup.length:
            measured = self.after(state, totals, draws).measured
            return self._estimated(state, measured if measured.has_draws else measured.with_draws(last))
        glimpse = self._estimated(state, Measurements((totals,)).with_draws(last))
        warmup = state.warmup.rounds + totals.rounds
        return replace(glimpse, sweeps=0, warmup=warmup, mixed=False, notes=[_IN_WARMUP.format(totals.rounds)])

    def run(self, state: TemperState) -> Run:
        kernel = Ladder(self.setup.mover, state.warmup.betas, np.int32(state.time))
        reducer = self.views(len(kernel.betas)).reducer
        return Run(self.engine, kernel, reducer, chains=self.chains, stream=self.stream, resident=True)

    def stage(self, state: TemperState) -> tuple[np.ndarray, int]:
        """The times at which the next stage takes draws, and that at which it ends."""
        if state.warmup.length:
            return np.array([], int), state.time + min(_LONGEST_STAGE, state.warmup.left)
        done, half = state.measured.rounds, self.sweeps // 2
        end = min(done + _LONGEST_STAGE, half if done < half else self.sweeps)
        return state.warmup.time + self.kept[(self.kept > done) & (self.kept <= end)], state.warmup.time + end

    def after(self, state: TemperState, totals: Totals, draws: Draws) -> TemperState:
        """A stage that gave these."""
        if not state.warmup.length:
            half = int(state.measured.rounds >= self.sweeps // 2)
            return state._replace(measured=state.measured.after(half, totals, draws))
        warmup = self.warmup.after(state.warmup, totals)
        return TemperState(warmup, run=state.run if warmup.time else RunState())

    def views(self, rungs: int) -> Views:
        if rungs not in self._views:
            kernel = Ladder(self.setup.mover, np.zeros(rungs, self.warmup.init(self.betas).betas.dtype), np.int32(0))
            self._views[rungs] = Views(kernel, self.chains, _draws, _sums_and_last_draws, self.statistic)
        return self._views[rungs]

    @cached_property
    def _views(self) -> dict[int, Views]:
        return {}

    def _read(self, state: TemperState, outcome: Outcome) -> tuple[Totals, Draws, Draws]:
        """The totals and the draws of a stage so far, and one more draw at its last time."""
        views = self.views(len(state.warmup.betas))
        sums, last = views.last(outcome)
        last = jax.tree.map(lambda leaf: leaf[None], last)
        return Totals.of(sums, outcome.steps - state.time), views.observed(outcome), last

    def _estimated(self, state: TemperState, measured: Measurements) -> Tempering:
        betas = np.append(state.warmup.betas[:-1].astype(float), self.betas[-1])
        shapes = self.views(len(betas)).observed_shapes
        described = {"seed": self.engine.seed, "settings": self.settings, "warmup": state.warmup.rounds}
        return estimated(measured, shapes, self.setup, betas, complete=self.finished(state), **described)


def _draws(rungs: Rungs, statistic: PyTree) -> Draws:
    observed = None
    if statistic is not None:
        values = statistic(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), rungs.states))
        observed = jax.tree.map(lambda leaf: leaf.reshape(*rungs.costs.shape, *leaf.shape[1:]), values)
    return Draws(jax.tree.map(lambda leaf: leaf[:, -1], rungs.states), rungs.costs[:, -1], observed)


def _sums_and_last_draws(rungs: Rungs, _: None) -> PyTree:
    return rungs.sums, _draws(rungs, None)
