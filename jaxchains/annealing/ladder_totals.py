"""What independent ladders have measured, and the estimates that follow. Errors come from their spread."""

from typing import NamedTuple

import numpy as np

from jaxchains.annealing.ladder import Sums
from jaxchains.intervals import standard_error
from jaxchains.saved import saved_as


@saved_as("ladder totals")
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
        anchor, gaps, first, second, swaps, forward, backward, allowed, trips = (np.asarray(one, float) for one in sums)
        shift = gaps * anchor[:, 1:] / 2
        with np.errstate(invalid="ignore"):
            mean = anchor + first / rounds
            squares = np.maximum(second - first**2 / rounds, 0)
        return cls(rounds, mean, squares, swaps, forward - shift, backward + shift, allowed, trips)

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
