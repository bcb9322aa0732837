"""Running ladders: a warm-up that tunes them, then rounds that are measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.annealing import tuning
from jaxchains.annealing.diagnostics import drifts
from jaxchains.annealing.ladder import Ladder, Rungs
from jaxchains.annealing.ladder_totals import Totals
from jaxchains.annealing.mover import Mover
from jaxchains.annealing.watch import Watch
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.run import Run

_LONGEST_STAGE = 256  # rounds, over which float32 sums keep their digits
_SURVEY = 64  # the length of the stage after which the number of rungs is decided
_MOST_RESIZES = 3
_PATIENCE = 8  # how many times longer than asked a warm-up may grow


class Draws(NamedTuple):
    """With shape (times, ladders, ...)."""

    states: PyTree  # at the target
    costs: Any
    observed: PyTree  # at every rung


def _draws(rungs: Rungs, observe: Any) -> Draws:
    observed = None
    if observe is not None:
        values = observe(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), rungs.states))
        observed = jax.tree.map(lambda leaf: leaf.reshape(*rungs.costs.shape, *leaf.shape[1:]), values)
    return Draws(jax.tree.map(lambda leaf: leaf[:, -1], rungs.states), rungs.costs[:, -1], observed)


def _sums(rungs: Rungs, _: None) -> PyTree:
    return rungs.sums


class Climb:
    carried = "_time", "_joined"
    _joined: Any = None

    def __init__(
        self, mover: Mover, betas: np.ndarray, observe: Any, report: Callable[[int], None], **options: Any
    ) -> None:
        self._mover, self._observe, self._report, self._options = mover, observe, report, options
        self.warmup = 0
        self._begin(betas)

    def _begin(self, betas: np.ndarray) -> None:
        self.betas, self._time = as_arrays(betas, "beta"), 0
        self._kernel = Ladder(self._mover, self.betas, np.int32(0))
        self._watch = Watch(self._kernel, self._options["chains"], _draws, _sums, self._observe)
        self._run = Run(self._kernel, self._watch.observer, resident=True, every_step=False, **self._options)

    def stage(self, rounds: int, observed: np.ndarray) -> tuple[Totals, Draws]:
        """At most `_LONGEST_STAGE` rounds, with draws after those whose numbers, from 1, are `observed`."""
        self._run.retune(replace(self._kernel, betas=self.betas, since=np.int32(self._time)))
        draws, sums = self._watch.read(self._run.advance(self._time + observed, self._time + rounds, self._report))
        self._time += rounds
        return Totals.of(sums, rounds), draws

    def _unobserved(self, rounds: int) -> Totals:
        self.warmup += rounds
        for done, length in resumable(stages(0, rounds), self):
            totals = self.stage(length, np.array([], int))[0]
            self._joined = self._joined.joined(totals) if done else totals
        return self._joined

    def tune(self, rounds: int, resize: bool) -> None:
        """Move the rungs after stages that double in length, and if `resize` start again with a better number."""
        length, resizes = 8, _MOST_RESIZES * resize
        while self._time + length <= rounds:
            rates = self._unobserved(length).swap_rates
            rungs, wanted = len(self.betas), tuning.rungs_for(tuning.barriers(rates).sum())
            if length == _SURVEY and resizes and abs(wanted - rungs) > max(2, 0.2 * wanted):
                self._begin(tuning.spread_evenly(self.betas.astype(float), rates, wanted))
                length, resizes = 8, resizes - 1
            else:
                self.betas = as_arrays(tuning.spread_evenly(self.betas.astype(float), rates, rungs), "beta")
                length *= 2

    def settle(self, rounds: int, patient: bool) -> None:
        """Run the frozen ladder, and if `patient` go on while costs drift or replicas have yet to go round."""
        length, trips = rounds // 2, 0
        while length:
            early, late = self._unobserved(length), self._unobserved(length)
            trips += early.trips.mean() + late.trips.mean()
            settled = np.isfinite(early.mean).all() and trips >= 1 and not drifts(early, late)
            length = 0 if settled or not patient or 4 * length > _PATIENCE * rounds else 2 * length


def stages(begin: int, end: int) -> list[tuple[int, int]]:
    return [(done, min(_LONGEST_STAGE, end - done)) for done in range(begin, end, _LONGEST_STAGE)]
