"""The verb `NoisyImage.probabilities`: chains from an all-black picture and from an all-white one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains import intervals
from jaxchains.driver.verb import Verb
from jaxchains.engine.pytrees import pytree, static
from jaxchains.engine.reducer import Arrays, Reducer, Slots
from jaxchains.engine.run import Run, RunState
from jaxchains.models.images.restored import PixelProbabilities
from jaxchains.saved import saved_as

CHECKS = [round(2 ** (power / 2)) for power in range(8, 23)]  # sweeps, from 16 to 2,048
_SETTLED = 1e-3  # the share of pixels at which chains from black and from white may still differ


@pytree
class Whites(Reducer):
    """For each pixel, the number of chains in which it is white."""

    pixels: int = static()

    def row(self, memory: None, states: jax.Array, slots: Slots, t: jax.Array) -> jax.Array:
        return ((states > 0) & slots.live[:, None]).sum(axis=0, dtype=np.int32)

    def empty(self, rows: int, chains: range) -> Arrays:
        return [np.zeros((rows, self.pixels), np.int64)]

    def add(self, totals: Arrays, rows: np.ndarray) -> None:
        totals[0] += rows


@saved_as("probabilities")
class ProbabilitiesState(NamedTuple):
    runs: tuple[RunState, ...] = RunState(), RunState()  # of the dark chains and of the light
    sweeps: int = 0  # at the last check
    whites: np.ndarray | None = None  # of both kinds then


@dataclass(frozen=True)
class ProbabilitiesVerb(Verb[ProbabilitiesState, PixelProbabilities]):
    runs: list[Run]
    sweeps: int | None  # or else until the two kinds nearly agree
    confidence: float
    noisy: np.ndarray
    settings: dict[str, Any]

    def init(self) -> ProbabilitiesState:
        return ProbabilitiesState()

    def advance(self, state: ProbabilitiesState) -> ProbabilitiesState:
        until, states = self.next_check(state), list(state.runs)
        for kind, run in enumerate(self.runs):
            if not run.reached(states[kind], until):
                states[kind] = run.advance(states[kind], np.array([until]), until)
                return state._replace(runs=tuple(states))
        whites = [run.outcome(own).totals[0][0] for run, own in zip(self.runs, states, strict=True)]
        state = ProbabilitiesState(state.runs, until, np.reshape(whites, (2, *self.noisy.shape)))
        return state._replace(runs=()) if self.finished(state) else state

    def next_check(self, state: ProbabilitiesState) -> int:
        last = self.sweeps or CHECKS[-1]
        return next((check for check in CHECKS if state.sweeps < check < last), last)

    def finished(self, state: ProbabilitiesState) -> bool:
        if self.sweeps or state.whites is None:
            return state.sweeps == self.sweeps
        return (
            state.sweeps == CHECKS[-1] or np.mean(state.whites[1] - state.whites[0]) <= _SETTLED * self.runs[0].chains
        )

    def result(self, state: ProbabilitiesState) -> PixelProbabilities | None:
        if state.whites is None:
            return None
        dark, light = state.whites
        chains = self.runs[0].chains
        # The risk is shared among the times at which the run might choose to stop.
        risk = (1 - self.confidence) / (1 if self.sweeps else len(CHECKS))
        lower, upper = intervals.binomial_bounds(state.whites, chains, risk)
        return PixelProbabilities(
            probability=(dark + light) / (2 * chains),
            lower=lower[0],
            upper=upper[1],
            confidence=self.confidence,
            unsettled=float(np.mean(light - dark)) / chains,
            sweeps=state.sweeps,
            noisy=self.noisy,
            seed=self.runs[0].engine.seed,
            settings=self.settings,
            complete=bool(self.finished(state)),
        )
