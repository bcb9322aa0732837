"""What independent ladders have measured, and the estimates that follow. Errors come from their spread."""

from typing import NamedTuple

import numpy as np

from jaxchains.annealing.ladder import Sums
from jaxchains.intervals import standard_error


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
        shift = gaps * anchor[:, 1:] / 2
        rest = [swaps, forward - shift, backward + shift, *rest]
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
