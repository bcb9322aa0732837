"""Signs that independent ladders have not mixed."""

from itertools import product

import jax
import numpy as np

from jaxchains.annealing.ladder_totals import Totals
from jaxchains.engine.protocols import PyTree
from jaxchains.intervals import standard_error

_BATCH = 2**16  # numbers that stay in the cache


def drifts(early: Totals, late: Totals) -> bool:
    """Whether the mean cost at some rung differs between two spans by more than chance would, 99 times in 100."""
    from scipy.special import stdtrit

    change = late.mean - early.mean
    limit = stdtrit(len(change) - 1, 1 - 0.005 / change.shape[1])
    return bool((abs(change.mean(axis=0)) > limit * standard_error(change) + 1e-7 * abs(late.mean.mean(axis=0))).any())


def of_draws(costs: np.ndarray, states: PyTree) -> tuple[float, bool]:
    """The worst split R-hat, and whether differences persist, over the cost and up to 256 numbers of each array.

    All have the shape (ladders, draws, ...).
    """
    half = costs.shape[1] // 2
    if half < 2:
        return float("nan"), False
    moments = [_moments(leaf.reshape(*leaf.shape[:2], -1), half) for leaf in jax.tree.leaves((costs, states))]
    means, variances = np.concatenate(moments, axis=-1)
    return float(_r_hat(means, variances, half).max()), _persists(*np.split(means, 2))


def _moments(numbers: np.ndarray, half: int) -> np.ndarray:
    """The means and the variances, each of shape (2 x ladders, columns), over the first halves and then the last."""
    numbers = numbers[..., :: -(-numbers.shape[-1] // 256)]
    size, found = max(1, _BATCH // numbers[0, :half].size), []
    for draws, first in product((slice(half), slice(-half, None)), range(0, len(numbers), size)):
        values = numbers[first : first + size, draws].astype(float)
        means = values.mean(axis=1)
        values -= means[:, None]
        found.append([means, np.einsum("ldc,ldc->lc", values, values) / (half - 1)])
    return np.concatenate(found, axis=1)


def _r_hat(means: np.ndarray, variances: np.ndarray, length: int) -> np.ndarray:
    """Gelman and Rubin's ratio, from the means and variances of equally long sequences on axis 0."""
    within, between = variances.mean(axis=0), means.var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(between > 1e-14 * means.mean(axis=0) ** 2, np.sqrt(1 - 1 / length + between / within), 1.0)


def _persists(early: np.ndarray, late: np.ndarray) -> bool:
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
