"""What independent ladders have measured, and the estimates that follow. Errors come from their spread."""

from typing import NamedTuple

import numpy as np

from jaxchains.annealing.ladder import Sums


class Totals(NamedTuple):
    """Over some rounds, in float64, with the ladders on axis 0."""

    rounds: int
    mean: np.ndarray
    squares: np.ndarray  # about the mean
    swaps: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    allowed: np.ndarray
    trips: np.ndarray

    @classmethod
    def of(cls, sums: Sums, rounds: int) -> "Totals":
        anchor, gaps, first, second, swaps, forward, backward, *rest = (np.asarray(array, float) for array in sums)
        rest = [swaps, forward - gaps * anchor[:, :-1] / 2, backward + gaps * anchor[:, 1:] / 2, *rest]
        with np.errstate(invalid="ignore"):
            return cls(rounds, anchor + first / rounds, np.maximum(second - first**2 / rounds, 0), *rest)

    def joined(self, other: "Totals") -> "Totals":
        rounds = self.rounds + other.rounds
        with np.errstate(invalid="ignore"):
            gap = other.mean - self.mean
            return Totals(
                rounds,
                self.mean + gap * (other.rounds / rounds),
                self.squares + other.squares + gap**2 * (self.rounds * other.rounds / rounds),
                self.swaps + other.swaps,
                np.logaddexp(self.forward, other.forward),
                np.logaddexp(self.backward, other.backward),
                self.allowed + other.allowed,
                self.trips + other.trips,
            )

    @property
    def swap_rates(self) -> np.ndarray:
        return self.swaps.mean(axis=0) / self.rounds

    def log_z(self) -> tuple[float, float]:
        """log Z(last beta) / Z(first beta), by a bridge between each pair of rungs, and its standard error."""
        with np.errstate(divide="ignore"):
            logs = np.concatenate([self.forward, self.backward, np.log(self.allowed / self.rounds)[:, None]], axis=1)
        signs = np.repeat([1, -1, 1], [self.forward.shape[1], self.forward.shape[1], 1])
        peak = logs.max(axis=0)
        weights = np.exp(logs - peak)
        pooled = weights.mean(axis=0)
        # To first order the estimate is a mean over ladders of this influence.
        return float((np.log(pooled) + peak) @ signs), float(standard_error((weights / pooled) @ signs))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over axis 0, whose entries are independent."""
    return np.sqrt(((values - values.mean(axis=0)) ** 2).mean(axis=0) / (len(values) - 1 or np.nan))


def drifts(early: Totals, late: Totals) -> bool:
    """Whether the mean cost at some rung differs between two spans by more than chance would, 99 times in 100."""
    from scipy.special import stdtrit

    change = late.mean - early.mean
    limit = stdtrit(len(change) - 1, 1 - 0.005 / change.shape[1])
    return bool((abs(change.mean(axis=0)) > limit * standard_error(change) + 1e-7 * abs(late.mean.mean(axis=0))).any())


def r_hat(means: np.ndarray, variances: np.ndarray, length: int) -> np.ndarray:
    """Gelman and Rubin's ratio, from the means and variances of equally long sequences on axis 0."""
    within, between = variances.mean(axis=0), means.var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(between > 1e-14 * means.mean(axis=0) ** 2, np.sqrt(1 - 1 / length + between / within), 1.0)


def persists(early: np.ndarray, late: np.ndarray) -> bool:
    """Whether ladders that are high in some column of `early` are still high in `late`, beyond chance.

    Replicas that never leave their wells still trade rungs freely, which hides them from R-hat.
    """
    if len(early) < 8:
        return False
    early, late = early - early.mean(axis=0), late - late.mean(axis=0)
    scale = np.sqrt((early**2).sum(axis=0) * (late**2).sum(axis=0))
    correlation = (early * late).sum(axis=0) / np.where(scale > 0, scale, np.inf)
    by_chance = np.tanh(np.sqrt(2 * np.log(1000 * early.shape[1]) / (len(early) - 3)))
    return bool(correlation.max() > max(0.5, by_chance))
