"""`extinction` beside NumPy drawing for live families only."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy import stats

import jaxchains as jc
from benchmarks.harness import Row, medians, race, seconds
from jaxchains.backend.hardware import default_workers

FAMILIES, GENERATIONS = 10**6, 30


def numpy_families(mean: float, dispersion: float, escape: float, families: int) -> np.ndarray:
    """The same output: families extinct by each generation, and a tally of their total sizes."""
    rng, extinct, totals = np.random.default_rng(), [0], []
    size, total = np.ones(families, np.int64), np.ones(families, np.int64)
    for _ in range(GENERATIONS):
        if dispersion == math.inf:
            size = rng.poisson(mean * size)
        else:
            size = rng.negative_binomial(dispersion * size, dispersion / (dispersion + mean))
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


def extinction_sweep() -> Iterator[Row]:
    """Each value's tables are built afresh, since there are more of them than are kept."""
    means = np.linspace(0.5, 3, 100)

    def ours() -> None:
        make = partial(jc.Branching.negative_binomial, dispersion=math.inf)
        jc.extinction(make, sweep=means, generations=GENERATIONS, progress=False)

    cold = seconds(ours)
    warm, peer = medians(ours, lambda: [numpy_families(mean, math.inf, 1000, 10**5) for mean in means])
    yield Row(
        "Extinction, 100 means of 1e5 families", "NumPy, to size 1,000", f"{peer / warm:.1f}x", "", cold, warm, peer
    )


SUITES = [extinction, extinction_sweep]
