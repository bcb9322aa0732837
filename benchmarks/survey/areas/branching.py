"""Branching processes, beside NumPy drawing for live families only."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import optimize, stats

import jaxchains as jc
from benchmarks.survey.case import Case, command, python
from jaxchains import Branching
from jaxchains.backend.hardware import default_workers

Children = Callable[[np.random.Generator, np.ndarray, int], np.ndarray]  # of so many parents, in a generation
COUNTS = np.random.default_rng(0).negative_binomial(0.3, 0.2, 500)
SCRIPT = """
import numpy as np
rng, size = np.random.default_rng(), np.ones(10**6, int)
for generation in range(100):
    size = rng.poisson(size)
    size = size[size > 0]
print(10**6 - len(size))
"""


def families(children: Children, generations: int, founders: int, escape: float, count: int) -> np.ndarray:
    """How many had died by each generation. Their total sizes are tallied too."""
    rng, deaths, totals = np.random.default_rng(), np.zeros(generations + 1, int), []
    size, total = np.full((2, count), founders)
    for generation in range(generations):
        size = children(rng, size, generation)
        total += size
        totals.append(total[size == 0])
        deaths[generation + 1], live = len(totals[-1]), np.flatnonzero((size > 0) & (size < escape))
        size, total = size[live], total[live]
        if not len(live):
            break
    np.unique(np.concatenate(totals), return_counts=True)
    return deaths.cumsum()


def fates(
    work: str, make: Callable[[], Branching], children: Children, count: int, generations: int, escape: float = np.inf
) -> Case:
    follow, cores = partial(families, children, generations, make().founders, escape), default_workers()

    def peer() -> np.ndarray:
        with ThreadPoolExecutor(cores) as pool:
            return follow(count) if count < 10**5 else sum(pool.map(follow, [count // cores] * cores))

    return Case(
        f"{work}, {count:,} {'family' if count == 1 else 'families'}, {generations:,} generations",
        lambda: jc.extinction(make(), chains=count, generations=generations, progress=False).extinct,
        "NumPy",
        peer,
        lambda ours, theirs: abs(ours - theirs).max() < 4 * count**0.5,
    )


def poisson(*means: float, founders: int = 1) -> tuple[Callable[[], Branching], Children]:
    """With these means in the first generations, and the last of them for ever."""
    return (
        lambda: Branching([Branching.negative_binomial(mean, np.inf) for mean in means], founders),
        lambda rng, size, generation: rng.poisson(size * means[min(generation, len(means) - 1)]),
    )


def one_by_one(draw: Callable[[np.random.Generator, int], np.ndarray]) -> Children:
    return lambda rng, size, _: np.add.reduceat(draw(rng, size.sum()), size.cumsum() - size)


def simulations() -> Iterator[Case]:
    for count in (1, 100, 10**7):
        yield fates("Poisson(1.2)", *poisson(1.2), count, 100, escape=74)
    yield fates("Poisson(1), 300 founders", *poisson(1, founders=300), 1000, 10**5)
    yield fates("1,000 founders", *poisson(0.95, founders=1000), 10**5, 100)
    yield fates("1e9 founders", *poisson(0.8, founders=10**9), 10**5, 100)
    yield fates("Mean 2 and then 0.5", *poisson(*[2] * 8, 0.5), 10**6, 30)
    yield fates("A new mean each generation", *poisson(*1 + 0.2 * np.cos(np.arange(100) / 3)), 10**6, 100, 10**4)
    yield fates(
        "Dispersion 0.01",
        lambda: Branching.negative_binomial(1, 0.01),
        lambda rng, size, _: rng.negative_binomial(0.01 * size, 0.01 / 1.01),
        10**6,
        100,
    )
    yield fates(
        "Zipf(4.5), 10 founders",
        lambda: Branching(stats.zipf(4.5, loc=-1), 10),
        one_by_one(lambda rng, parents: rng.zipf(4.5, parents) - 1),
        10**6,
        100,
    )
    observed = one_by_one(lambda rng, parents: rng.choice(COUNTS, parents))
    yield fates("500 observed counts", lambda: Branching.from_observations(COUNTS), observed, 10**6, 100, escape=400)
    yield Case(
        "`jaxchains extinction poisson:1`, 1e6 families",
        command("extinction", "poisson:1", "--chains", "1e6", "--json"),
        "A NumPy script",
        python("-c", SCRIPT),
        lambda ours, theirs: abs(json.loads(ours)["extinct"][-1] - int(theirs)) < 1200,
    )


def least_root(law: np.ndarray) -> float:
    return optimize.brentq(lambda s: polyval(s, law) - s, 0, 1 - 1e-9) if law @ range(len(law)) > 1 + 1e-8 else 1.0


def resampled_roots() -> np.ndarray:
    laws = np.random.default_rng().multinomial(len(COUNTS), np.bincount(COUNTS) / len(COUNTS), 1000) / len(COUNTS)
    return np.quantile(list(map(least_root, laws)), [0.005, 0.995])


def iterated(step: Callable, value: object, times: int) -> object:
    for _ in range(times):
        value = step(value)
    return value


def theory() -> Iterator[Case]:
    law, grid, close = stats.poisson(1).pmf(range(20)), np.linspace(0, 1, 10**4), partial(np.allclose, atol=1e-9)
    process, growing, terms = Branching(law), stats.poisson(1.1).pmf(range(20)), law[::-1].tolist()

    def by_horner(s: float) -> float:
        value = 0.0
        for term in terms:
            value = value * s + term
        return value

    def composed(inner: np.ndarray) -> np.ndarray:
        series = np.zeros(len(inner))
        for term in terms:
            series = np.convolve(series, inner)[: len(inner)]
            series[0] += term
        return series

    yield Case(
        "Extinction probability",
        lambda: Branching(growing).extinction_probability,
        "SciPy `brentq`",
        partial(least_root, growing),
        close,
    )
    yield Case(
        "Extinct by generation 100,000",
        partial(process.extinct_by, 10**5),
        "Horner's rule in Python",
        partial(iterated, by_horner, 0.0, 10**5),
        close,
    )
    yield Case(
        "Generating function, 10,000 points, generation 100",
        partial(process.generating_function, grid, 100),
        "NumPy `polyval`",
        partial(iterated, partial(polyval, c=law), grid, 100),
        close,
    )
    yield Case(
        "Law of sizes to 1,000, generation 100",
        partial(process.size_law, 100, 1000),
        "NumPy `convolve`",
        partial(iterated, composed, np.eye(1, 1001, 1)[0], 100),
        close,
    )
    yield Case(
        "Bootstrap of 500 counts",
        lambda: Branching.from_observations(COUNTS).uncertainty().extinction_interval,
        "Percentiles of `brentq`",
        resampled_roots,
        partial(np.allclose, atol=0.05),
        share=0.1,
    )


def cases() -> Iterator[Case]:
    yield from simulations()
    yield from theory()
