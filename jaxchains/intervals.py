"""Confidence bounds that hold at every sample size. `risk` is the chance that a bound fails."""

import numpy as np
from numpy.typing import ArrayLike


def binomial_lower(successes: ArrayLike, trials: ArrayLike, risk: ArrayLike) -> np.ndarray:
    """Clopper and Pearson's lower bound on a probability."""
    from scipy.special import betaincinv

    k, n = np.asarray(successes, float), np.asarray(trials, float)
    return np.where(k > 0, betaincinv(np.maximum(k, 1), n - k + 1, risk), 0.0)


def binomial_bounds(successes: ArrayLike, trials: int, risk: float) -> tuple[np.ndarray, np.ndarray]:
    """Two-sided bounds that hold for all the probabilities at once."""
    k = np.asarray(successes)
    share = risk / (2 * max(k.size, 1))
    distinct, where = np.unique(k, return_inverse=True)
    lower = binomial_lower(distinct, trials, share)
    upper = 1 - binomial_lower(trials - distinct, trials, share)
    return lower[where].reshape(k.shape), upper[where].reshape(k.shape)


def deviation(samples: ArrayLike, risk: ArrayLike) -> np.ndarray:
    """sqrt(log(1 / risk) / 2n): how far, on one side, a sample may stray from its expectation.

    It serves a mean of values in [0, 1] (Hoeffding), any function that one sample moves by at most
    1 / n (McDiarmid), and a whole distribution function (Dvoretzky, Kiefer, Wolfowitz and Massart).
    """
    return np.sqrt(-np.log(risk) / (2 * np.asarray(samples, float)))
