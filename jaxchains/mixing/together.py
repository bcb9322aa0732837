"""The histograms of a sweep's values, in shared blocks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from jaxchains.driver.sweeping import Together
from jaxchains.engine import groups
from jaxchains.engine.pytrees import shapes_of
from jaxchains.engine.run import Outcome, Run, RunState
from jaxchains.mixing.bounding import CurveState, CurveVerb
from jaxchains.mixing.curve import Curve
from jaxchains.mixing.one_sample import OneSample, OneSampleState
from jaxchains.mixing.stages import Stretch
from jaxchains.saved import saved_as

_MOST_BYTES = 2**27  # of chains and histograms in one run
_WORTH_COMPILING = 2**27  # chain steps


def can_share(verb: CurveVerb, count: int) -> bool:
    """Whether so many curves like this one begin with runs that are small enough to share blocks."""
    method, own = verb.current(verb.init())
    return isinstance(method, OneSample) and groups.can_share(method.run(own), count)


@saved_as("curves together")
class TogetherState(NamedTuple):
    curves: tuple[CurveState, ...]
    members: tuple[int, ...] = ()  # the values that are in the run. Empty once nothing more can be shared
    running: tuple[int, ...] = ()  # those of them that still need it
    run: RunState = RunState()


@dataclass(frozen=True)
class CurvesTogether(Together[CurveState, Curve]):
    """Values whose histograms look alike run as one, and each gets the bounds that it would get alone.

    A new run starts from step 0 and catches up, so the members can be chosen afresh after any stretch.
    """

    verbs: list[CurveVerb]
    _runs: dict[Hashable, Run] = field(default_factory=dict)  # only spares work

    def init(self) -> TogetherState:
        return self._regrouped(tuple(verb.init() for verb in self.verbs))

    def advance(self, state: TogetherState) -> TogetherState:
        run, stretch = self._run(state), self._stretch(state)
        state = state._replace(run=run.advance(state.run, stretch.times, stretch.end))
        if not run.reached(state.run, stretch.end):
            return state
        curves = self._updated(state, OneSample.after_stretch)
        running = tuple(value for value in state.running if curves[value].turn == state.curves[value].turn)
        later = state._replace(curves=curves, running=running)
        return later if self._goes_on(later, stretch.end) else self._regrouped(curves)

    def finished(self, state: TogetherState) -> bool:
        return not state.members and all(map(CurveVerb.finished, self.verbs, state.curves))

    def is_stuck(self, state: TogetherState) -> bool:
        return not state.members and not self.finished(state)

    def result(self, state: TogetherState) -> list[Curve]:
        curves = self._updated(state, OneSample.recorded) if state.run.has_begun else state.curves
        return list(map(CurveVerb.result, self.verbs, curves))

    def split(self, state: TogetherState) -> list[CurveState]:
        return list(state.curves)

    def _updated(
        self, state: TogetherState, update: Callable[[OneSample, OneSampleState, Outcome], OneSampleState]
    ) -> tuple[CurveState, ...]:
        run = self._run(state)
        outcomes = dict(zip(state.members, groups.split(run.outcome(state.run)), strict=True))
        curves = list(state.curves)
        for value in state.running:
            own = update(*self._current(state.curves, value), outcomes[value])
            curves[value] = self.verbs[value].updated(curves[value], own)
        return tuple(curves)

    def _goes_on(self, state: TogetherState, steps: int) -> bool:
        """Whether the same run still fits in memory, and spends too little on finished values to be replaced."""
        if not state.running or len(state.members) > self._room(*self._current(state.curves, state.running[0])):
            return False
        idle = len(state.members) - len(state.running)
        return idle <= len(state.running) or idle * self.verbs[0].options.chains * steps < _WORTH_COMPILING

    def _regrouped(self, curves: tuple[CurveState, ...]) -> TogetherState:
        """With a new run, of the first values that can share one."""
        alike: dict[Hashable, list[int]] = {}
        for value, verb in enumerate(self.verbs):
            method, own = verb.current(curves[value])
            if isinstance(method, OneSample) and method.is_busy(own):
                run = method.run(own)
                shapes, tree = jax.tree.flatten(shapes_of((run.kernel, run.reducer)))
                key = curves[value].turn, own.last_time, own.limit, method.options.risk, tree, *shapes
                alike.setdefault(key, []).append(value)
        for values in alike.values():
            method, own = self._current(curves, values[0])
            members = tuple(values[: self._room(method, own)])
            if groups.can_share(method.run(own), len(members)):
                return TogetherState(curves, members, members)
        return TogetherState(curves)

    def _room(self, method: OneSample, own: OneSampleState) -> int:
        """For how many values."""
        histograms = 8 * method.cells * len(method.stretch(own).times)
        return _MOST_BYTES // (histograms + method.options.chains * method.statistic.kernel.footprint)

    def _current(self, curves: tuple[CurveState, ...], value: int) -> tuple[OneSample, OneSampleState]:
        method, own = self.verbs[value].current(curves[value])
        assert isinstance(method, OneSample)
        return method, own

    def _stretch(self, state: TogetherState) -> Stretch:
        return OneSample.stretch(*self._current(state.curves, state.running[0]))

    def _run(self, state: TogetherState) -> Run:
        turn = state.curves[state.running[0]].turn
        if (turn, state.members) not in self._runs:
            runs = [self._run_alone(value, state.curves[value], turn) for value in state.members]
            stack = groups.stacked([(run.kernel, run.reducer) for run in runs])
            assert stack is not None
            kernel, reducer = stack
            run = groups.grouped(runs[0], kernel, reducer, np.array([run.stream for run in runs]))
            self._runs.clear()
            self._runs[turn, state.members] = replace(run, resident=True)
        return self._runs[turn, state.members]

    def _run_alone(self, value: int, state: CurveState, turn: int) -> Run:
        method = self.verbs[value].methods[turn]
        assert isinstance(method, OneSample)
        return method.run(state.methods[turn])
