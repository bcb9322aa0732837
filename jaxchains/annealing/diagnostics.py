"""Signs that independent ladders have not mixed.

Draws come as arrays of shape (ladders, draws, columns). Each ladder's first and last half is a sequence of its own.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing.ladder_totals import Totals
from jaxchains.engine.pytrees import PyTree
from jaxchains.intervals import standard_error

_BATCH = 2**17  # numbers that stay in the cache
_SCREENED = 2048  # draws of each column, over all ladders, by which the worst columns are found
_WORST = 4  # columns of an array that are ranked in full
_USUAL_LIMIT, _HIGHEST_LIMIT = 1.1, 1.25  # of R-hat


class Moments(NamedTuple):
    """Of shape (2 x ladders, columns): the first halves, and then the last."""

    means: np.ndarray
    variances: np.ndarray


class Diagnosis(NamedTuple):
    r_hat: float
    symptoms: list[str]


def drifts(early: Totals, late: Totals) -> bool:
    """Whether the mean cost at some rung differs between two spans by more than chance would, 99 times in 100."""
    from scipy.special import stdtrit

    change = late.mean - early.mean
    limit = stdtrit(len(change) - 1, 1 - 0.005 / change.shape[1])
    return bool((abs(change.mean(axis=0)) > limit * standard_error(change) + 1e-7 * abs(late.mean.mean(axis=0))).any())


@np.errstate(all="ignore")  # a number may be constant, or infinite
def of_draws(costs: np.ndarray, states: PyTree) -> Diagnosis:
    """The worst R-hat over the cost and every number of the state, whose shapes are (ladders, draws, ...).

    It is split, rank-normalised and folded (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).
    """
    half = costs.shape[1] // 2
    if half < 2:
        return Diagnosis(math.nan, [])
    r_hat = 1.0
    parts = []
    for draws in _real_arrays((costs, states)):
        # Ranking and folding only rescale a number that has two values, such as a spin.
        moments = _moments_if_two_valued(draws)
        if moments is None:
            moments = _beyond_rounding(_moments(draws), draws.dtype)
            r_hat = max(r_hat, _worst_ranked_r_hat(draws, moments))
        else:
            r_hat = max(r_hat, _r_hat(moments, half).max())
        parts.append(moments)

    moments = Moments(*np.concatenate(parts, axis=-1))
    limit = _r_hat_limit(moments, half)
    symptoms = []
    # Ranks hide how far off one ladder of many is. Without them, a short sequence can be thrown by two outliers.
    unranked_limit = max(limit, math.sqrt(1 + 4 / half))
    if r_hat > limit:
        symptoms.append(f"R-hat is {r_hat:.2f}")
    elif _r_hat(moments, half).max() > unranked_limit:
        symptoms.append("a few ladders are far from the rest")
    if _persists(moments, half):
        symptoms.append("the ladders keep their differences")
    return Diagnosis(float(r_hat), symptoms)


def _real_arrays(tree: PyTree) -> Iterator[np.ndarray]:
    for leaf in jax.tree.leaves(tree):
        if leaf.size:
            draws = leaf.reshape(*leaf.shape[:2], -1)
            yield from (draws.real, draws.imag) if np.iscomplexobj(draws) else (draws,)


def _halves(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = draws.shape[1] // 2
    return draws[:, :half], draws[:, -half:]


def _batches(array: np.ndarray, axis: int) -> list[np.ndarray]:
    length = max(1, _BATCH * array.shape[axis] // array.size)
    return np.split(array, range(length, array.shape[axis], length), axis)


def _moments(draws: np.ndarray) -> Moments:
    found = []
    for half in _halves(draws):
        for ladders in _batches(half, axis=0):
            values = ladders.astype(float)
            means = values.mean(axis=1)
            values -= means[:, None]
            found.append([means, np.einsum("ldc,ldc->lc", values, values) / (half.shape[1] - 1)])
    return Moments(*np.concatenate(found, axis=1))


def _moments_if_two_valued(draws: np.ndarray) -> Moments | None:
    """Those of 0 for the lower value and 1 for the higher. Counting them is several times quicker than summing."""
    if draws.dtype.kind not in "biu":
        return None
    low, high = draws.min(), draws.max()
    length = draws.shape[1] // 2
    counts = np.zeros((2, len(draws), draws.shape[2]), np.uint32)
    for count, half in zip(counts, _halves(draws), strict=True):
        for batch in _batches(half, axis=1):
            is_high = batch == high
            if not (is_high | (batch == low)).all():
                return None
            count += is_high.sum(axis=1, dtype=np.min_scalar_type(batch.shape[1]))
    means = _beyond_coincidence(np.concatenate(counts), length) / length
    return Moments(means, means * (1 - means) * length / (length - 1))


def _beyond_coincidence(counts: np.ndarray, length: int) -> np.ndarray:
    """With 0 in the columns whose rarer value came so seldom that it might all fall to one sequence by chance."""
    sequences, columns = counts.shape
    totals = counts.sum(axis=0)
    rarer = np.minimum(totals, sequences * length - totals)
    enough = min(2 * length, 1 + math.log(100 * columns, sequences))
    return np.where(rarer < enough, 0, counts)


def _beyond_rounding(moments: Moments, dtype: np.dtype) -> Moments:
    """With the columns that vary only by rounding made constant."""
    precision = max(float(jnp.finfo(dtype).eps), 1e-12) if jnp.issubdtype(dtype, jnp.floating) else 0.0
    deviation = np.sqrt(moments.means.var(axis=0) + moments.variances.mean(axis=0))
    constant = deviation <= precision * abs(moments.means.mean(axis=0))
    return Moments(*np.where(constant, 0.0, moments))


def _r_hat(moments: Moments, length: int) -> np.ndarray:
    """Gelman and Rubin's ratio for each column, of sequences of this `length`."""
    within = moments.variances.mean(axis=0)
    between = moments.means.var(axis=0, ddof=1)
    differ = between > (1e-12 * moments.means.mean(axis=0)) ** 2
    return np.where(differ, np.sqrt(1 - 1 / length + between / within), 1.0)


def _worst_ranked_r_hat(draws: np.ndarray, moments: Moments) -> float:
    """Sorting is slow, so every column is screened on some of its draws, and only the worst are ranked on all."""
    columns = np.flatnonzero(moments.variances.any(axis=0) | moments.means.any(axis=0))
    if len(columns) > _WORST:
        kept = max(16, _SCREENED // len(draws))
        thinned = draws[:, :: max(1, draws.shape[1] // kept)][..., columns]
        screened = np.concatenate([_ranked_r_hat(batch) for batch in _batches(thinned, axis=2)])
        unranked = _r_hat(moments, draws.shape[1] // 2)[columns]
        columns = np.union1d(columns[screened.argsort()[1 - _WORST :]], columns[unranked.argmax()])
    return _ranked_r_hat(draws[..., columns]).max() if len(columns) else 1.0


def _ranked_r_hat(draws: np.ndarray) -> np.ndarray:
    """For each column, the worse of that of its ranks, and that of the ranks of its distances from the median."""
    sequences = np.concatenate(_halves(draws))
    length = sequences.shape[1]
    pooled = sequences.reshape(-1, sequences.shape[2]).T.astype(float, order="C")
    folded = abs(pooled - np.median(pooled, axis=1, keepdims=True))
    found = []
    for values in (pooled, folded):
        scores = _normal_scores(values).reshape(len(values), -1, length)
        found.append(_r_hat(Moments(scores.mean(axis=2).T, scores.var(axis=2, ddof=1).T), length))
    return np.maximum(*found)


def _normal_scores(rows: np.ndarray) -> np.ndarray:
    """The normal quantile of each value's rank in its row. Ties share their mean rank."""
    from scipy.special import ndtri

    count = rows.shape[1]
    order = (rows.argsort(axis=1) + count * np.arange(len(rows))[:, None]).ravel()
    rising = rows.ravel()[order]
    is_new = np.append(True, rising[1:] != rising[:-1])
    is_new[::count] = True
    firsts = np.flatnonzero(is_new)
    ties = np.diff(firsts, append=rows.size)
    ranks = firsts % count + (ties + 1) / 2
    scores = np.empty(rows.size)
    scores[order] = ndtri((ranks - 3 / 8) / (count + 1 / 4)).repeat(ties)
    return scores.reshape(rows.shape)


def _r_hat_limit(moments: Moments, length: int) -> float:
    """Higher than usual where the draws are so few that independent ones would pass that in some column."""
    from scipy.special import fdtri

    sequences, columns = moments.means.shape
    ratio = fdtri(sequences - 1, sequences * (length - 1), 1 - 0.005 / columns)
    return float(np.clip(np.sqrt(1 + (ratio - 1) / length), _USUAL_LIMIT, _HIGHEST_LIMIT))


def _persists(moments: Moments, length: int) -> bool:
    """Whether ladders that are high in some column in their first half are still high in their last, beyond chance.

    Replicas that never leave their wells still trade rungs freely, which hides them from R-hat.
    """
    early, late = (means - means.mean(axis=0) for means in np.split(moments.means, 2))
    ladders, columns = early.shape
    if ladders < 8:
        return False
    covariance = (early * late).mean(axis=0)
    by_chance = np.tanh(np.sqrt(2 * np.log(1000 * columns) / (ladders - 3)))
    correlated = covariance > max(0.5, by_chance) * early.std(axis=0) * late.std(axis=0)
    # A value that is drawn only twice in all may fall to one ladder both times, and correlate perfectly.
    lasting = covariance > 4 * moments.variances.mean(axis=0) / length
    return bool((correlated & lasting).any())
