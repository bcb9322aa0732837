"""Placing the rungs of a ladder (Syed, Bouchard-Cote, Deligiannidis and Doucet, 2022)."""

import numpy as np

MOST_RUNGS = 1024


def barriers(swap_rates: np.ndarray) -> np.ndarray:
    """The barrier between neighbouring rungs: their rejection rate if it is small, and more as it nears 1."""
    from scipy.special import erfinv

    # For normal costs the rejection rate is erf(barrier x sqrt(pi) / 2).
    return 2 / np.sqrt(np.pi) * erfinv(np.clip(1 - swap_rates, 0, 0.999))


def rungs_for(barrier: float) -> int:
    """About twice the barrier, which gives the most round trips for the work. Even, so that fewer are compiled."""
    return int(np.clip(2 * round(barrier + 1), 4, MOST_RUNGS))


def spread_evenly(betas: np.ndarray, swap_rates: np.ndarray, rungs: int) -> np.ndarray:
    """`rungs` betas over the same range, with equal barriers between them."""
    cumulative = np.append(0, np.cumsum(barriers(swap_rates) + 1e-3))
    levels = np.linspace(0, cumulative[-1], rungs)
    # Barriers tend to follow log beta, except next to beta 0.
    placed = np.interp(levels, cumulative, betas)
    begin = int(betas[0] == 0)
    inside = levels > cumulative[begin]
    placed[inside] = np.exp(np.interp(levels[inside], cumulative[begin:], np.log(betas[begin:])))
    placed[[0, -1]] = betas[[0, -1]]
    return placed
