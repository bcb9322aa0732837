"""Lower bounds from any statistic, given or learned, by setting the ensemble against a reference sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.checks import Times
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.run import Run
from jaxchains.mixing import samples, schedule
from jaxchains.mixing.kernels import Either, Waiting
from jaxchains.mixing.method import Found, Method, Question
from jaxchains.mixing.movement import Movement
from jaxchains.mixing.pilot import Pilot
from jaxchains.mixing.waiting import Wait
from jaxchains.mixing.witness import Critic

_FOR_EDGES = 2048  # chains of each snapshot
_LONGEST_PERIOD = 12


@pytree
class OfCopy:
    """A statistic of one state of a pair."""

    statistic: Any
    copy: int = static()

    @property
    def footprint(self) -> int:
        return self.statistic.footprint

    def __call__(self, pairs: Waiting) -> PyTree:
        assert pairs.copies
        return self.statistic(pairs.copies[self.copy])


class Contrast(Method):
    """The reference is a `stationary` sample, the chains from a `rival` start, or else the same chains later.

    A `host` that couples the two starts runs them for it.
    """

    movement: Movement | None = None  # of its pilot
    cut_short = False  # whether the later chains were taken at the limit, before their law was seen to settle

    def __init__(
        self,
        question: Question,
        kernel: Kernel,
        state: PyTree,
        critic: Callable[[], Critic],
        stationary: Kernel | None = None,
        rival: Kernel | None = None,
        host: Wait | None = None,
    ) -> None:
        self._question, self._kernel, self._state, self._new_critic = question, kernel, state, critic
        self._reference, self._two_starts = stationary or rival, stationary is None and rival is not None
        self.name = critic().name + ("" if stationary else ", two starts" if rival else ", later time")
        self._runs: list[Run] = []
        self._host, self._distances = host, dict[int, float]()
        if stationary:
            self._kernel, self._reference = (Either(kernel, stationary, np.bool_(one)) for one in (False, True))

    def explore(self, limit: int, patience: int) -> int:
        question, critic = self._question, self._new_critic()
        ours = Pilot(question, self._kernel, self._state)
        theirs = Pilot(question, self._reference, self._state) if self._reference else ours
        self._later = 0
        if theirs is ours:
            if question.overrun is not None and question.times is not None:
                limit = min(4 * limit, checks.MAX_STEPS)
            settled = self._settling_time(ours, limit)
            self.cut_short = settled is None
            limit = self._later = limit if settled is None else settled
        for t in schedule.landmarks(limit):
            reference = theirs.at(t if self._two_starts else self._later)
            self._distances[t] = critic.distance(ours.at(t), reference)
            mixed = self._distances[t] < max(question.eps / 5, 0.02)
            if mixed and t >= 8 and (question.homogeneous or question.times is None):
                break
            if self._reference and question.times is None and (period := self._period(ours, t, limit)):
                self.advice = (
                    f"Up to step {t:,} the chain moves as if it had period {period}. If it has, it never mixes. "
                    "Give steps= to run on."
                )
                break
        self.movement = Movement.of(ours.seen)
        self._tally = self._tally_for(critic, ours, reference)
        if self._host:
            self._host.guests = [replace(self._tally, statistic=OfCopy(critic.statistic, copy)) for copy in (1, 0)]
        return max(t, self._later)

    def _tally_for(self, critic: Critic, pilot: Pilot, reference: PyTree) -> samples.RankTally:
        critic.settle()
        some = jax.tree.map(lambda leaf: leaf[:_FOR_EDGES], list(pilot.seen.values()))
        bins = 128 if self._question.chains > 2**14 else 32
        edges = samples.edges_for(critic.values(reference), np.concatenate(list(map(critic.values, some))), bins)
        return samples.RankTally(critic.statistic, 2 * bins, edges.shape[:1], edges)

    def _apart(self, pilot: Pilot, first: int, second: int) -> float:
        return self._new_critic().distance(pilot.at(first), pilot.at(second))

    def _period(self, pilot: Pilot, t: int, limit: int) -> int | None:
        """The steps after which the law at a late time comes back, if one step takes it wholly elsewhere."""
        due = 256 <= t <= limit - _LONGEST_PERIOD and math.log2(t).is_integer() and self._question.homogeneous
        # A walk round an odd cycle looks periodic until it has gone round, but it is still getting closer.
        if not due or self._distances[t // 4] - self._distances[t] > 0.05 or self._apart(pilot, t, t + 1) < 0.999:
            return None
        return next((gap for gap in range(2, _LONGEST_PERIOD + 1) if self._apart(pilot, t, t + gap) < 0.1), None)

    def _settling_time(self, pilot: Pilot, limit: int) -> int | None:
        """A time T at which the law has stopped changing, as far as the statistic can tell, if one comes."""
        for t in schedule.landmarks(limit):
            pilot.at(t)
            if t >= 16 and math.log2(t).is_integer():
                recent = self._apart(pilot, t // 4, t)
                # A chain that rarely moves changes little at first, but keeps changing.
                if recent < 0.1 and (self._apart(pilot, 0, t) > 3 * recent or t >= 256 > 1e4 * recent):
                    return t
        return None

    def run(self, times: Times) -> None:
        question, last = self._question, int(times[-1])
        scored = checks.listed(times)
        if question.homogeneous:
            scored = schedule.thinned(scored, self._distances, question.chains)
        self._scored = scored
        checks.require_memory(
            8 * answer_bytes(self._kernel, self._tally, question.chains, len(scored)),
            f"Scoring {self._tally.shape[0]:,} statistics at {len(scored):,} times",
            "Choose fewer with times=, or let the statistic return fewer numbers.",
        )
        if self._host:
            self._host.observed = scored
            return
        if self._reference:
            plans = [(self._reference, scored if self._two_starts else np.zeros(1, int)), (self._kernel, scored)]
        else:
            plans = [(self._kernel, np.union1d(scored, [max(last, self._later)]))]
        for kernel, observed in plans:
            run = question.run(kernel, self._tally, question.chains, every_step=2 * len(observed) > observed[-1])
            self._runs.append(run)
            run.advance(observed, int(observed[-1]), question.report)

    def found(self) -> Found | None:
        begun = self._host.outcomes()[1:] if self._host else [run.so_far() for run in self._runs]
        outcomes = [outcome for outcome in begun if outcome and len(outcome.times)]
        if len(outcomes) < (2 if self._reference else 1) or (self._later and outcomes[0].steps < self._scored[-1]):
            return None
        theirs, ours = (one.totals[0].reshape(*one.totals[0].shape[:2], 2, -1) for one in (outcomes[0], outcomes[-1]))
        times = self._scored[: len(ours)]
        theirs = theirs[: len(times)] if self._reference else theirs[-1:]
        lower, estimate = samples.contrast(ours[: len(times)], theirs, self.risk / len(self._scored))
        # The laws from two starts cannot both be nearer to stationarity than half their distance.
        share, chains = 0.5 if self._two_starts else 1.0, outcomes[-1].chains
        return Found(chains, times, share * lower, 1.0, share * estimate, against_later=not self._reference)
