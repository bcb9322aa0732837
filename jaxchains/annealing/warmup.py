"""The warm-up of ladders, in stretches: some that tune the rungs, then pairs that show whether all has settled."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxchains.annealing import tuning
from jaxchains.annealing.diagnostics import drifts
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.engine.precision import as_arrays
from jaxchains.saved import saved_as

_FIRST_STRETCH = 8  # rounds
_SURVEY = 64  # the length of the stretch after which the number of rungs is decided
_MOST_RESIZES = 3
_PATIENCE = 8  # how many times longer than asked a warm-up may grow


@saved_as("warm-up")
class WarmupState(NamedTuple):
    betas: np.ndarray
    length: int  # of the stretch under way, or 0 once the warm-up is over
    is_tuning: bool
    resizes: int  # that are left
    rounds: int = 0  # so far, also those of ladders that were given up
    time: int = 0  # of these ladders
    totals: Totals | None = None  # of the stretch so far
    early: Totals | None = None  # of the first stretch of a pair
    trips: float = 0.0  # for each ladder, since the tuning

    @property
    def left(self) -> int:
        """The rounds to the end of the stretch."""
        return self.length - (self.totals.rounds if self.totals else 0)


@dataclass(frozen=True)
class Warmup:
    tuning_rounds: int
    settling_rounds: int
    may_resize: bool  # the ladders, which then start again
    is_patient: bool  # then it goes on while costs drift, or replicas have yet to go round

    def init(self, betas: np.ndarray) -> WarmupState:
        resizes = _MOST_RESIZES if self.may_resize else 0
        return self._tuning_if_time(WarmupState(as_arrays(betas, "beta"), _FIRST_STRETCH, True, resizes))

    def after(self, state: WarmupState, totals: Totals) -> WarmupState:
        """Some more rounds, which gave these totals."""
        state = state._replace(
            rounds=state.rounds + totals.rounds,
            time=state.time + totals.rounds,
            totals=state.totals.joined(totals) if state.totals else totals,
        )
        if state.left:
            return state
        assert state.totals is not None
        if state.is_tuning:
            return self._tuning_if_time(self._tuned(state._replace(totals=None), state.totals.swap_rates))
        if state.early is None:
            return state._replace(totals=None, early=state.totals)
        return self._settled(state._replace(totals=None, early=None), state.early, state.totals)

    def _tuning_if_time(self, state: WarmupState) -> WarmupState:
        if state.time + state.length <= self.tuning_rounds:
            return state
        return state._replace(is_tuning=False, length=self.settling_rounds // 2)

    def _tuned(self, state: WarmupState, swap_rates: np.ndarray) -> WarmupState:
        rungs, wanted = len(state.betas), tuning.rungs_for(tuning.barriers(swap_rates).sum())
        if state.length == _SURVEY and state.resizes and abs(wanted - rungs) > max(2, 0.2 * wanted):
            rungs = wanted
            state = state._replace(length=_FIRST_STRETCH, resizes=state.resizes - 1, time=0)
        else:
            state = state._replace(length=2 * state.length)
        betas = tuning.spread_evenly(state.betas.astype(float), swap_rates, rungs)
        return state._replace(betas=as_arrays(betas, "beta"))

    def _settled(self, state: WarmupState, early: Totals, late: Totals) -> WarmupState:
        trips = state.trips + float(early.trips.mean() + late.trips.mean())
        settled = np.isfinite(early.mean).all() and trips >= 1 and not drifts(early, late)
        is_over = settled or not self.is_patient or 4 * state.length > _PATIENCE * self.settling_rounds
        return state._replace(trips=trips, length=0 if is_over else 2 * state.length)
