"""The sum of very many whole numbers: a normal draw, corrected by the higher cumulants (Cornish and Fisher)."""

from typing import Any, NamedTuple

import numpy as np

from jaxchains.engine.pytrees import Array

_GRID = np.linspace(-8.3, 8.3, 2**13)  # the normal deviates that 53 random bits reach


class Cumulants(NamedTuple):
    """Of one term of a sum. With the fifth and sixth, the expansion serves from fewer terms."""

    mean: Array | float
    variance: Array | float
    third: Array | float
    fourth: Array | float
    fifth: Array | float | None = None
    sixth: Array | float | None = None

    @classmethod
    def of(cls, values: np.ndarray, probabilities: np.ndarray) -> "Cumulants":
        mean = values @ probabilities
        variance, third, fourth = ((values - mean) ** power @ probabilities for power in (2, 3, 4))
        return cls(mean, variance, third, fourth - 3 * variance**2)

    def quantile(self, terms: Any, z: Array) -> Array:
        """The real number that rounds to the sum's quantile at Phi(z). On NumPy or JAX arrays."""
        variance = abs(terms * self.variance - 1 / 12)  # rounding adds the twelfth back
        deviation, skew, tails = variance**0.5, terms * self.third / variance, terms * self.fourth / variance
        square = z * z
        cubic = z * (tails * (square - 3) / 24 - skew * skew * (2 * square - 5) / 36) / deviation
        mean = terms * self.mean
        offset = deviation * z + skew * (square - 1) / 6 + cubic
        if self.fifth is None:
            return mean + offset
        return mean + (offset + self._next_orders(terms, z, deviation))

    def _next_orders(self, terms: Any, z: Any, deviation: Any) -> Any:
        """Abramowitz and Stegun, 26.2.49 to 26.2.51. Rounding changes the fourth cumulant by 1/120 too."""
        unit, zz = 1 / deviation, z * z
        a, b, c, d = (terms * unit**2 * unit**order * self[order + 1] for order in range(1, 5))
        rounding = unit**4 / 120 * z * (zz - 3) / 24
        third = (
            c * (zz * (zz - 6) + 3) / 120 - a * b * (zz * (zz - 5) + 2) / 24 + a**3 * (zz * (12 * zz - 53) + 17) / 324
        )
        fourth = (
            d * (zz * (zz - 10) + 15) / 720
            - b * b * (zz * (3 * zz - 24) + 29) / 384
            - a * c * (zz * (2 * zz - 17) + 21) / 180
            + a * a * b * (zz * (14 * zz - 103) + 107) / 288
            - a**4 * (zz * (252 * zz - 1688) + 1511) / 7776
        )
        return deviation * (third + z * fourth + rounding)

    def error(self, terms: int, least: int, law: np.ndarray) -> float:
        """The largest gap between the distribution function that `quantile` gives and that of the sum's true law."""
        from scipy.special import ndtr

        if terms * self.variance < 1:
            return float(self.variance > 0)
        quantiles = self.quantile(float(terms), _GRID)
        if (np.diff(quantiles) <= 0).any():
            return 1.0
        edges = least + np.arange(len(law) + 1) - 0.5
        return float(abs(ndtr(np.interp(edges, quantiles, _GRID)) - np.append(0, law.cumsum())).max())
