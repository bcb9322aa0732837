"""Bounds from the histogram of a statistic whose stationary law is known."""

import numpy as np

from jaxchains.checks import Times
from jaxchains.engine.run import Outcome, Run
from jaxchains.mixing import histograms, schedule
from jaxchains.mixing.histograms import Bounds
from jaxchains.mixing.knowledge import Statistic
from jaxchains.mixing.method import Found, Method, Question


class Listed(Method):
    """It needs no pilot, since its risk is spread over stages after any of which it may stop."""

    carried = "_parts", "settled"

    def __init__(self, question: Question, statistic: Statistic) -> None:
        self.name, self._question, self._statistic = statistic.name, question, statistic
        self._run: Run | None = None
        self._parts: list[tuple[np.ndarray, Bounds]] = []
        self._chains = question.chains

    def explore(self, limit: int, patience: int) -> int:
        question, statistic = self._question, self._statistic
        times, eps, cells = question.times, question.eps, 2 * len(statistic.law)
        stretches = (
            schedule.open_ended(limit, self.risk, cells) if times is None else schedule.fixed(times, self.risk, cells)
        )
        self._run = question.run(
            statistic.kernel,
            histograms.HalvesTally(statistic.position, cells, ()),
            question.chains,
            resident=times is None or len(times) * cells > schedule.MOST_CELLS,
            every_step=times is None or isinstance(times, range),
        )
        for stretch in resumable(stretches, self):
            self._stretch, end = stretch, int(stretch.times[-1])
            latest = self._record(self._run.advance(stretch.times, end, question.report))
            bounds = self._parts[-1][1]
            self.settled |= statistic.sufficient and bool(bounds.upper.min() <= eps)
            self.hopeless = statistic.floor(latest, question.chains) > eps
            if times is None and stretch.ends_stage:
                # Once no lower bound is above eps, only more chains could say more.
                spent = bounds.lower[-1] <= eps and end >= patience and (not statistic.sufficient or self._starved())
                if self.settled or self.hopeless or spent:
                    break
        if statistic.sufficient and not self.settled and self._starved():
            self.advice = (
                f"{question.chains:,} chains are too few to show a distance below {eps:g} on "
                f"{len(statistic.law):,} states. Run more."
            )
        return end

    def _starved(self) -> bool:
        """Whether even a perfect sample would not show a distance below eps."""
        question = self._question
        return histograms.noise_floor(self._statistic.law, question.chains, self._stretch.risk) > question.eps

    def run(self, times: Times) -> None:
        """Exploring did it all."""

    def _record(self, outcome: Outcome) -> np.ndarray:
        """Keep an outcome's bounds, and return the latest law that it saw."""
        law = self._statistic.law
        halves = outcome.totals[0].reshape(-1, 2, len(law))
        self._parts.append((outcome.times, histograms.bounds(halves, law, self._stretch.risk)))
        self._chains = outcome.chains
        return halves[-1].sum(axis=0) / outcome.chains

    def found(self) -> Found | None:
        outcome, parts = self._run.so_far() if self._run else None, self._parts
        if outcome and len(outcome.times) and not (parts and outcome.times[0] <= parts[-1][0][-1]):
            self._record(outcome)
        if not parts:
            return None
        times, bounds = zip(*parts, strict=True)
        lower, upper, estimate = map(np.concatenate, zip(*bounds, strict=True))
        return Found(self._chains, np.concatenate(times), lower, upper if self._statistic.sufficient else 1.0, estimate)
