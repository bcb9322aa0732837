"""What users give as offspring, turned into checked laws with names."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.branching.offspring import NEGLIGIBLE, Offspring
from jaxchains.ensemble.labels import listing
from jaxchains.finite.inputs import TOLERANCE

MOST_CHILDREN = 10**15
MOST_VALUES = 2**20
_REACHES = [2**bits for bits in range(6, MOST_VALUES.bit_length())]  # numbers of values to try


class Named(NamedTuple):
    law: Offspring
    name: str
    observations: int | None = None  # how many, for an empirical law


def named(given: Any) -> Named:
    """A law from probabilities, listed or by number of children, or from a SciPy distribution."""
    if hasattr(given, "support"):
        return _from_scipy(given)
    by_count = hasattr(given, "items")
    try:
        probabilities = np.array([value for _, value in given.items()] if by_count else given)
    except ValueError:
        probabilities = np.array(None)
    if probabilities.ndim != 1 or probabilities.dtype.kind not in "iuf":
        raise TypeError(
            "offspring must be the probabilities of 0, 1, 2, ... children, or a frozen discrete scipy.stats law "
            f"such as poisson(2), not {given!r:.80}."
        )
    counts = _whole_counts(list(given.keys()), "Numbers of children") if by_count else np.arange(len(probabilities))
    wrong = ~np.isfinite(probabilities) | (probabilities < 0)
    if wrong.any():
        raise ValueError(
            f"The probability of {counts[wrong][0]} children is {probabilities[wrong][0]}. "
            "Probabilities must be finite and not negative."
        )
    total = probabilities.sum(dtype=float)
    if abs(total - 1) > TOLERANCE:
        observed = total > 1 and not (probabilities % 1).any()
        hint = " For observed numbers of children, use Branching.from_observations." if observed else ""
        raise ValueError(f"The offspring probabilities sum to {total:.10g}, not 1.{hint}")
    distinct, where = np.unique(counts, return_inverse=True)
    law = Offspring.of(distinct, np.bincount(where, probabilities.astype(float)))
    if len(counts) > 6:
        return Named(law, f"{len(counts):,} probabilities")
    shown = [float(f"{value:.4g}") for value in probabilities]
    return Named(law, str(dict(zip(counts.tolist(), shown, strict=True)) if by_count else shown))


def negative_binomial(mean: float, dispersion: float) -> Named:
    mean = checks.real("mean", mean, 0)
    if np.ndim(dispersion) or dispersion != math.inf:
        dispersion = checks.real("dispersion", dispersion)
    if dispersion <= 0:
        raise ValueError(f"dispersion must be above 0, not {dispersion:g}. Infinity gives the Poisson law.")

    def pmf(counts: np.ndarray) -> np.ndarray:
        # By the ratios of neighbours, since gamma functions cancel badly at a large mean or dispersion.
        ratios = mean / counts[1:] * (1 + counts[:-1] / dispersion) / (1 + mean / dispersion)
        logs = np.append(0, np.log(ratios).cumsum())
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    name = f"poisson({mean:g})" if dispersion == math.inf else f"negative_binomial({mean:g}, {dispersion:g})"
    return Named(_tabulated(pmf, 0, math.inf, mean, name), name)


def observed(counts: ArrayLike | Iterable[int], weights: ArrayLike | Iterable[int] | None) -> Named:
    """The empirical law of observed numbers of children, each seen once or `weights` times."""
    values = _whole_counts(counts, "Observed counts")
    seen = np.ones(len(values)) if weights is None else _whole_counts(weights, "weights")
    if len(seen) != len(values) or not 0 < seen.sum(dtype=float) <= MOST_CHILDREN:
        raise ValueError(f"weights must say how many parents had each of the {len(values):,} counts, and not all be 0.")
    distinct, where = np.unique(values, return_inverse=True)
    return Named(
        Offspring.of(distinct, np.bincount(where, seen)), f"{seen.sum():,.0f} observed counts", int(seen.sum())
    )


def _whole_counts(given: object, what: str) -> np.ndarray:
    if isinstance(given, Mapping):
        raise TypeError(f"{what} must be a list. For a frequency table, give its keys, and its values as weights=.")
    values = np.asarray(given if hasattr(given, "shape") or not np.iterable(given) else list(given))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not len(values):
        raise TypeError(f"{what} must be a list of one or more whole numbers, not {given!r:.80}.")
    wrong = ~((values >= 0) & (values <= MOST_CHILDREN)) | (values != values.round())
    if wrong.any():
        raise ValueError(
            f"{what} must be whole numbers from 0 to {MOST_CHILDREN:.0e}, not {listing(values[wrong][:7].tolist())}."
        )
    return values.astype(np.int64)


def _from_scipy(given: Any) -> Named:
    family = getattr(given, "dist", given)
    name = _name_of(given, family)
    if not hasattr(given, "pmf"):
        raise TypeError(f"offspring must be a discrete law, and {name} is continuous.")
    try:
        with np.errstate(all="ignore"):
            (low, high), mean = given.support(), given.mean()
    except TypeError:
        raise TypeError(f"Give {name} its parameters, as in scipy.stats.poisson(2).") from None
    if np.ndim(mean):
        raise TypeError(f"{name} is an array of laws. Give one; for several, see sweep= in extinction.")
    if np.isnan(low):
        raise ValueError(f"The parameters of {name} are not valid.")
    if low < 0 or low % 1:
        raise ValueError(f"Numbers of children are whole and not negative, and {name} begins at {low:g}.")
    if hasattr(family, "xk"):  # made from listed values, which may lie far apart
        return Named(named(dict(zip(family.xk - family.xk[0] + low, family.pk, strict=True))).law, name)
    return Named(_tabulated(given.pmf, int(low), float(high), float(mean), name), name)


def _name_of(given: Any, family: Any) -> str:
    def shown(value: object) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    name = getattr(family, "name", None)
    if name is None or given is family:
        return name or str(given)
    arguments = [*map(shown, given.args), *(f"{key}={shown(value)}" for key, value in given.kwds.items())]
    return f"{name}({', '.join(arguments)})"


def _tabulated(pmf: Callable[[np.ndarray], np.ndarray], low: int, high: float, mean: float, name: str) -> Offspring:
    """A law's probabilities about its mean: down to where they underflow, and up to where they are negligible."""
    if MOST_CHILDREN < mean < math.inf:
        raise ValueError(f"The mean number of children can be at most {MOST_CHILDREN:.0e}, and is {mean:g}.")
    for reach in _REACHES if math.isfinite(mean) else ():
        first = max(low, int(mean) - reach // 2)
        counts = np.arange(first, int(min(high + 1, first + reach)))
        with np.errstate(all="ignore"):
            weights = pmf(counts)
        total = weights.sum()
        ends = (first == low or weights[0] == 0) and (counts[-1] == high or weights[-reach // 4 :].sum() < NEGLIGIBLE)
        # A rare, distant value would show in the mean though not in the sum.
        if ends and abs(total - 1) < TOLERANCE and counts @ weights >= total * mean * (1 - 1e-6):
            return Offspring.of(counts, weights, mean)
    raise ValueError(
        f"{name} has too heavy a tail, or is too wide, to simulate truly: {MOST_VALUES:,} values do not hold all but "
        f"{NEGLIGIBLE:.0e} of its probability. Cut it at a largest number of children, and give those probabilities."
    )
