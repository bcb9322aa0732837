"""Lower bounds from any statistic, given or learned, by setting the ensemble against a reference sample."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.checks import Times
from jaxchains.engine.program import size_in_bytes
from jaxchains.engine.protocols import Kernel, PyTree
from jaxchains.engine.run import Run, answer_bytes
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.mixing import samples, schedule
from jaxchains.mixing.method import Found, Method, Question
from jaxchains.mixing.witness import Critic, values_of

_PILOT_BYTES = 2**24  # of one snapshot


class Pilot:
    """The states of a few chains, which run on as later ones are asked for."""

    def __init__(self, question: Question, kernel: Kernel, state: PyTree) -> None:
        chains = max(512, min(max(question.chains // 4, 2048), 2**15, _PILOT_BYTES // size_in_bytes(state)))
        self._run = question.run(kernel, LastStates(None, 0), chains, resident=True)
        self._report, self._tree = question.report, jax.tree.structure(state)
        self.seen: dict[int, PyTree] = {}

    def __getitem__(self, t: int) -> PyTree:
        if t not in self.seen:
            self.seen[t] = jax.tree.unflatten(self._tree, self._run.advance(range(0), t, self._report).digests[0])
        return self.seen[t]


class Contrast(Method):
    """The reference is a `stationary` sample, the chains from a `rival` start, or else the same chains later."""

    def __init__(
        self,
        question: Question,
        kernel: Kernel,
        state: PyTree,
        critic: Callable[[], Critic],
        stationary: Kernel | None = None,
        rival: Kernel | None = None,
    ) -> None:
        self._question, self._kernel, self._state, self._new_critic = question, kernel, state, critic
        self._reference, self._two_starts = stationary or rival, stationary is None and rival is not None
        self.name = critic().name + ("" if stationary else ", two starts" if rival else ", later time")
        self._runs: list[Run] = []

    def explore(self, limit: int, patience: int) -> int:
        question, critic = self._question, self._new_critic()
        ours = Pilot(question, self._kernel, self._state)
        theirs = Pilot(question, self._reference, self._state) if self._reference else ours
        self._later = 0
        if theirs is ours:
            fixed = question.times is not None
            limit = self._later = self._settling_time(ours, min(4 * limit, checks.MAX_STEPS) if fixed else limit)
        for t in schedule.landmarks(limit):
            reference = theirs[t if self._two_starts else self._later]
            mixed = critic.distance(ours[t], reference) < max(question.eps / 5, 0.02)
            if mixed and t >= 8 and (question.homogeneous or question.times is None):
                break
        statistic = critic.statistic()
        # Edges need only a part of each snapshot.
        others = np.concatenate([values_of(statistic, states)[:2048] for states in ours.seen.values()])
        edges = samples.edges_for(values_of(statistic, reference), others, 128 if question.chains > 2**14 else 32)
        self._tally: Any = samples.RankTally(statistic, 2 * edges.shape[1], edges.shape[:1], edges)
        return max(t, self._later)

    def _settling_time(self, pilot: Pilot, limit: int) -> int:
        """A time T at which the law has stopped changing, as far as the statistic can tell."""
        for t in schedule.landmarks(limit):
            states = pilot[t]
            if t >= 16 and math.log2(t).is_integer():
                recent = self._new_critic().distance(pilot[t // 4], states)
                # A chain that rarely moves changes little at first, but keeps changing.
                if recent < 0.1 and (
                    self._new_critic().distance(pilot[0], states) > 3 * recent or t >= 256 > 1e4 * recent
                ):
                    break
        return t

    def run(self, times: Times) -> None:
        question, last = self._question, int(times[-1])
        scored = schedule.thinned(checks.listed(times)) if question.homogeneous else checks.listed(times)
        self._scored = scored
        checks.require_memory(
            8 * answer_bytes(self._kernel, self._tally, question.chains, len(scored)),
            f"Scoring {self._tally.shape[0]:,} statistics at {len(scored):,} times",
            "Choose fewer with times=, or let the statistic return fewer numbers.",
        )
        if self._reference:
            plans = [(self._reference, scored if self._two_starts else np.zeros(1, int)), (self._kernel, scored)]
        else:
            plans = [(self._kernel, np.union1d(scored, [max(last, self._later)]))]
        for kernel, observed in plans:
            run = question.run(kernel, self._tally, question.chains, every_step=2 * len(observed) > observed[-1])
            self._runs.append(run)
            run.advance(observed, int(observed[-1]), question.report)

    def found(self) -> Found | None:
        outcomes = [outcome for run in self._runs if (outcome := run.so_far()) and len(outcome.times)]
        if len(outcomes) < (2 if self._reference else 1) or (self._later and outcomes[0].steps < self._scored[-1]):
            return None
        theirs, ours = (one.totals[0].reshape(*one.totals[0].shape[:2], 2, -1) for one in (outcomes[0], outcomes[-1]))
        times = self._scored[: len(ours)]
        theirs = theirs[: len(times)] if self._reference else theirs[-1:]
        lower, estimate = samples.contrast(ours[: len(times)], theirs, self.risk / len(self._scored))
        # The laws from two starts cannot both be nearer to stationarity than half their distance.
        share = 0.5 if self._two_starts else 1.0
        return Found(
            outcomes[-1].chains, times, share * lower, 1.0, share * estimate, against_later=not self._reference
        )
