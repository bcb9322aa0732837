"""Exact laws of the decks' statistics, in float64. Logarithms keep those of large decks from underflowing."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from jaxchains.finite.matrices import Matrix


def log_factorials(size: int) -> np.ndarray:
    return np.array([math.lgamma(k + 1) for k in range(size + 1)])


@lru_cache(maxsize=4)
def log_rising_sequences(size: int) -> np.ndarray:
    """Of a uniform deck: the Eulerian numbers over size!."""
    logs = np.zeros(1)
    counts = np.log(np.arange(1, size + 1))
    for cards in range(2, size + 1):
        weights = counts[: cards - 1]
        logs = np.logaddexp(np.append(logs + weights, -np.inf), np.append(-np.inf, logs + weights[::-1]))
        logs -= counts[cards - 1]
    return logs


def rising_sequences_after(size: int, riffles: int) -> np.ndarray:
    """A deck with r of them has the probability C(2^t + n - r, n) / 2^(tn) (Bayer and Diaconis, 1992)."""
    factors = np.ldexp(np.arange(size - 1, -size, -1.0), -min(riffles, 2000))
    with np.errstate(divide="ignore"):
        sums = np.append(0, np.log1p(np.maximum(factors, -1)).cumsum())
    return np.exp(log_rising_sequences(size) + sums[size:] - sums[:size])


def log_bottom_run(size: int) -> np.ndarray:
    """Of a uniform deck, in which the bottom k cards are in order with the probability 1 / k!."""
    lengths = np.arange(1, size + 1)
    return np.log(np.where(lengths < size, lengths / (lengths + 1), 1)) - log_factorials(size)[1:]


def untouched(size: int, times: np.ndarray) -> Iterator[np.ndarray]:
    """The law of the number of coupons, out of `size`, that are still missing after each of these many draws."""
    law = np.eye(1, size + 1, size)[0]
    new = np.arange(size + 1) / size  # the chance that a draw is of a missing coupon
    drawn = 0
    for t in times.tolist():
        while drawn < t and law[0] < 1 - 1e-15 and law[1:].max() > 1e-300:
            law = law * (1 - new) + np.append((law * new)[1:], 0)
            drawn += 1
        yield law


def bottom_runs_after(size: int, times: np.ndarray) -> Iterator[np.ndarray]:
    """With m coupons missing, the deck is uniform among those whose bottom m cards are in order."""
    uniform = log_bottom_run(size)
    factorials = log_factorials(size)
    for missing in untouched(size, times):
        with np.errstate(divide="ignore"):
            yield np.exp(uniform + np.logaddexp.accumulate(np.log(missing) + factorials)[1:])


def fixed_points(size: int) -> np.ndarray:
    """Of a uniform deck: the other cards are deranged."""
    inverses = np.exp(-log_factorials(size))
    return inverses * (inverses * (-1) ** np.arange(size + 1)).cumsum()[::-1].clip(0)


@lru_cache(maxsize=2)
def cycle_types(size: int) -> np.ndarray:
    """Of a uniform deck, by rank: 1 / prod(j^m m!), where it has m cycles of length j."""
    laws = [np.ones(1), *[np.zeros(0)] * size]
    for part in range(1, size + 1):
        shorter = laws  # for each number of cards, of the types whose cycles are all shorter than `part`
        laws = []
        for total in range(size + 1):
            counts = range(total // part, -1, -1)
            terms = [shorter[total - m * part] / float(part**m * math.factorial(m)) for m in counts]
            laws.append(np.concatenate(terms))
    return laws[size]


def partitions(total: int, longest: int) -> Iterator[tuple[int, ...]]:
    """In order of rank."""
    if not total:
        yield ()
    for part in range(min(total, longest), 0, -1):
        yield from ((part, *rest) for rest in partitions(total - part, part))


def transpositions_on_cycle_types(size: int) -> Matrix:
    """Two cards of one cycle split it, and cards of two cycles join them."""
    from scipy.sparse import coo_array

    ranks = {parts: rank for rank, parts in enumerate(partitions(size, size))}
    pairs: Counter[tuple[int, int]] = Counter()
    for parts, rank in ranks.items():
        for i, length in enumerate(parts):
            others = parts[:i] + parts[i + 1 :]
            moves = [((*others, piece, length - piece), length) for piece in range(length)]
            moves += [((*others[:j], *others[j + 1 :], length + one), length * one) for j, one in enumerate(others)]
            for after, ways in moves:
                pairs[rank, ranks[tuple(sorted(filter(None, after), reverse=True))]] += ways
    return coo_array((np.array(list(pairs.values())) / size**2, np.array(list(pairs)).T)).tocsr()
