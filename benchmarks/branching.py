"""`extinction` beside NumPy drawing for live families only."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy import optimize, special, stats

import jaxchains as jc
from benchmarks.harness import Row, medians, race, seconds
from jaxchains.backend.hardware import default_workers

FAMILIES, GENERATIONS = 10**6, 30


def children(rng: np.random.Generator, parents: np.ndarray, mean: float, dispersion: float) -> np.ndarray:
    if dispersion == math.inf:
        return rng.poisson(mean * parents)
    return rng.negative_binomial(dispersion * parents, dispersion / (dispersion + mean))


def numpy_families(mean: float, dispersion: float, escape: float, families: int) -> np.ndarray:
    """The same output: families extinct by each generation, and a tally of their total sizes."""
    rng, extinct, totals = np.random.default_rng(), [0], []
    size, total = np.ones(families, np.int64), np.ones(families, np.int64)
    for _ in range(GENERATIONS):
        size = children(rng, size, mean, dispersion)
        total += size
        totals.append(total.compress(size == 0))
        extinct.append(extinct[-1] + len(totals[-1]))
        live = np.flatnonzero((size > 0) & (size < escape))
        size, total = size[live], total[live]
    np.bincount(np.concatenate(totals))
    return np.array(extinct)


def on_every_core(mean: float, dispersion: float, escape: float) -> np.ndarray:
    cores = default_workers()
    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(partial(numpy_families, mean, dispersion, escape), [FAMILIES // cores] * cores))


def extinction() -> Iterator[Row]:
    for mean, dispersion in [*((mean, math.inf) for mean in (1, 2, 0.5, 1.01, 10)), (1.63, 0.16)]:
        target = "10x" if mean in (1, 2) else "1x"
        law = stats.poisson(mean) if dispersion == math.inf else stats.nbinom(dispersion, 1 / (1 + mean / dispersion))

        def ours(law=law) -> np.ndarray:
            return jc.extinction(jc.Branching(law), chains=FAMILIES, generations=GENERATIONS, progress=False).extinct

        chance = jc.Branching(law).extinction_probability
        escape = math.log(1e-12) / math.log(chance) if chance < 1 else math.inf
        peers = {}
        if mean**GENERATIONS < 1e12:  # or else NumPy overflows
            peers["NumPy"] = partial(numpy_families, mean, dispersion, math.inf, FAMILIES), target
        if escape < mean**GENERATIONS:
            peers["NumPy, with our escape size"] = partial(numpy_families, mean, dispersion, escape, FAMILIES), target
        peers["the last, a thread per core"] = partial(on_every_core, mean, dispersion, escape), ""
        work = f"Extinction, mean {mean}" + f", dispersion {dispersion}" * (dispersion < math.inf)
        yield from race(work, ours, peers, lambda a, b: abs(a - b).max() < 5 * FAMILIES**0.5, FAMILIES * GENERATIONS)


def nudged(means: np.ndarray) -> np.ndarray:
    """So that no table is kept from an earlier call."""
    return means - 1e-9 * np.random.default_rng().random()


def extinction_sweep() -> Iterator[Row]:
    means = np.linspace(0.5, 3, 100)

    def ours() -> None:
        make = partial(jc.Branching.negative_binomial, dispersion=math.inf)
        jc.extinction(make, sweep=nudged(means), generations=GENERATIONS, progress=False)

    cold = seconds(ours)
    warm, peer = medians(ours, lambda: [numpy_families(mean, math.inf, 1000, 10**5) for mean in means])
    yield Row(
        "Extinction, 100 means of 1e5 families", "NumPy, to size 1,000", f"{peer / warm:.1f}x", "", cold, warm, peer
    )


def numpy_fate(mean: float, dispersion: float, families: int, generations: int, risk: float) -> dict[str, np.ndarray]:
    """All that a run of a sweep holds. Its generating function is known in closed form."""

    def pgf(s):
        return np.exp(mean * (s - 1)) if dispersion == math.inf else (1 + mean / dispersion * (1 - s)) ** -dispersion

    chance = optimize.brentq(lambda s: pgf(s) - s, 0, 1 - 1e-6) if mean > 1 + 1e-4 else 1.0
    escape = math.log(1e-12) / math.log(chance) if chance < 1 else math.inf
    rng, totals = np.random.default_rng(), []
    size, total = np.ones((2, families), np.int64)
    died, escaped = np.zeros((2, generations + 1), np.int64)
    for generation in range(1, generations + 1):
        size = children(rng, size, mean, dispersion)
        total += size
        totals.append(total.compress(size == 0))
        live = np.flatnonzero((size > 0) & (size < escape))
        died[generation] = len(totals[-1])
        escaped[generation] = len(size) - len(live) - len(totals[-1])
        size, total = size[live], total[live]
        if not len(live):
            break
    extinct = died.cumsum()
    distinct, where = np.unique(extinct, return_inverse=True)
    share = risk / (2 * len(extinct))
    return {
        "extinct": extinct,
        "escaped": escaped.cumsum(),
        "lower": special.betaincinv(np.maximum(distinct, 1), families - distinct + 1, share)[where],
        "upper": 1 - special.betaincinv(np.maximum(families - distinct, 1), distinct + 1, share)[where],
        "extinct_totals": np.unique(np.concatenate(totals), return_counts=True),
        "alive_totals": np.unique(total, return_counts=True),
        "exact": np.array(list(itertools.accumulate(range(generations), lambda s, _: pgf(s), initial=0.0))),
        "generating_function": pgf(np.linspace(0, 1, 201)),
    }


def swept(means: np.ndarray, families: int, dispersion=math.inf, generations=100, target="") -> Iterator[Row]:
    make = partial(jc.Branching.negative_binomial, dispersion=dispersion)
    fate = partial(
        numpy_fate, dispersion=dispersion, families=families, generations=generations, risk=0.01 / len(means)
    )

    def ours() -> np.ndarray:
        return jc.extinction(
            make, sweep=nudged(means), chains=families, generations=generations, progress=False
        ).extinct

    def peer(threads: int) -> np.ndarray:
        with ThreadPoolExecutor(threads) as pool:
            return np.array([one["extinct"] for one in pool.map(fate, means.tolist())])

    peers = {
        "NumPy": (partial(peer, 1), target),
        "NumPy, a thread per core": (partial(peer, default_workers()), target),
    }
    work = f"Extinction, {len(means):,} means from {means[0]:g} to {means[-1]:g}, of {families:,} families"
    if dispersion < math.inf:
        work += f", dispersion {dispersion}"
    steps = len(means) * families * generations
    yield from race(work, ours, peers, lambda a, b: abs(a - b).max() < 5 * families**0.5, steps)


def extinction_small_values() -> Iterator[Row]:
    return swept(np.linspace(0.5, 3, 150), 10**4, target="2x")


SUITES = [extinction, extinction_sweep, extinction_small_values]
