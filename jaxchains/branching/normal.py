"""The children of very many parents: a normal draw, corrected for skewness and kurtosis (Cornish and Fisher)."""

from typing import Any, NamedTuple

import numpy as np

_GRID = np.linspace(-8.3, 8.3, 2**13)  # the normal deviates that 53 random bits reach


class Cumulants(NamedTuple):
    """The first four, of one parent's share of a sum."""

    mean: Any
    variance: Any
    third: Any
    fourth: Any

    @classmethod
    def of(cls, values: np.ndarray, probabilities: np.ndarray) -> "Cumulants":
        mean = values @ probabilities
        variance, third, fourth = ((values - mean) ** power @ probabilities for power in (2, 3, 4))
        return cls(mean, variance, third, fourth - 3 * variance**2)

    def quantile(self, parents: Any, z: Any) -> Any:
        """The real number that rounds to the sum's quantile at Phi(z). On NumPy or JAX arrays."""
        variance = abs(parents * self.variance - 1 / 12)  # rounding adds the twelfth back
        deviation, skew, tails = variance**0.5, parents * self.third / variance, parents * self.fourth / variance
        square = z * z
        cubic = z * (tails * (square - 3) / 24 - skew * skew * (2 * square - 5) / 36) / deviation
        return parents * self.mean + (deviation * z + skew * (square - 1) / 6 + cubic)

    def error(self, parents: int, least: int, law: np.ndarray) -> float:
        """The largest gap between the distribution function that `quantile` gives and that of the sum's true law."""
        from scipy.special import ndtr

        if parents * self.variance < 1:
            return float(self.variance > 0)
        quantiles = self.quantile(float(parents), _GRID)
        if (np.diff(quantiles) <= 0).any():
            return 1.0
        edges = least + np.arange(len(law) + 1) - 0.5
        return float(abs(ndtr(np.interp(edges, quantiles, _GRID)) - np.append(0, law.cumsum())).max())
