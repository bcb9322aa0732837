"""`simulate`: few and many chains, small and large states, and every observer."""

import json
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import quantecon
import scipy.sparse

import jaxchains as jc
from benchmarks.models import random_chain, same_law
from benchmarks.survey.case import Case, command, python

RNG = np.random.default_rng(0)
EDGES = np.linspace(-20, 20, 51)
LOGITS = np.log(RNG.dirichlet(np.ones(20), 20)).astype(np.float32)
WEIGHTS = RNG.normal(0, 0.08, (100, 100)).astype(np.float32)
URN = """
import json, numpy as np
rng, balls, counts = np.random.default_rng(), np.zeros(100_000, int), []
for _ in range(1001):
    counts.append(np.bincount(balls, minlength=21).tolist())
    balls += (rng.random(len(balls)) < 0.5) * np.where(20 * rng.random(len(balls)) < balls, -1, 1)
print(json.dumps({"counts": counts}))
"""


def alike(ours: np.ndarray, theirs: np.ndarray, within: float = 0.05) -> bool:
    """Two large samples of one shape, with the same mean and spread."""
    gaps = np.mean(ours) - np.mean(theirs), np.std(ours) - np.std(theirs)
    return ours.shape == theirs.shape and max(map(abs, gaps)) <= within * np.std(ours)


def matrix(work: str, chain: jc.FiniteChain, chains: int, steps: int, observe, field: str, summary, agree) -> Case:
    peer = quantecon.MarkovChain(
        scipy.sparse.csr_matrix(chain.matrix) if scipy.sparse.issparse(chain.matrix) else chain.matrix.copy()
    )
    return Case(
        work,
        lambda: getattr(
            jc.simulate(chain, chains=chains, steps=steps, start=0, observe=observe, progress=False), field
        ),
        "QuantEcon",
        lambda: summary(peer.simulate_indices(steps + 1, init=0, num_reps=chains)),
        agree,
    )


def matrices() -> Iterator[Case]:
    def counts(states: int):
        def summary(paths: np.ndarray) -> np.ndarray:
            cells = paths + states * np.arange(paths.shape[1])
            return np.bincount(cells.ravel(), minlength=states * paths.shape[1]).reshape(-1, states)

        return None, "counts", summary, same_law

    two, hundred, size = random_chain(2), random_chain(100), 10**6
    moves = np.full(4 * size, 0.25), (np.arange(4 * size) // 4, RNG.integers(0, size, 4 * size))
    large = jc.FiniteChain(scipy.sparse.csr_array(moves))
    yield matrix("2 states, 1 chain, 100 steps", two, 1, 100, *counts(2))
    yield matrix("2 states, 1 chain, its path of 1e7 steps", two, 1, 10**7, jc.Paths(1), "paths", np.asarray, alike)
    yield matrix(
        "100 states, 1 chain, its path of 1e7 steps", hundred, 1, 10**7, jc.Paths(1), "paths", np.asarray, alike
    )
    yield matrix("2 states, 100 chains, 2e5 steps", two, 100, 200_000, *counts(2))
    yield matrix("2 states, 1e7 chains, 5 steps", two, 10**7, 5, *counts(2))
    yield matrix("1e6 states, 100 chains, 20 steps", large, 100, 20, *counts(size))
    yield matrix("1e6 states, 1e5 chains, 20 steps", large, 10**5, 20, *counts(size))


def step_by_scan(work: str, step, start, chains: int, steps: int, observe, field: str, look=None, agree=alike) -> Case:
    """Against `vmap` + `scan`, which keeps `look(states)` of every step, or else the last states."""

    @jax.jit
    def scan(key: jax.Array) -> jax.Array:
        def body(states, key):
            return jax.vmap(step)(jax.random.split(key, chains), states), look and look(states)

        first = jnp.broadcast_to(start, (chains, *np.shape(start)))
        last, seen = jax.lax.scan(body, first, jax.random.split(key, steps + bool(look)))
        return seen if look else last

    def ours() -> np.ndarray:
        run = jc.simulate(jc.Chain(step, start), chains=chains, steps=steps, observe=observe, progress=False)
        return run.paths.T if field == "paths" else getattr(run, field)

    return Case(work, ours, "`vmap` + `scan`", lambda: np.asarray(scan(jax.random.key(0))), agree)


def ar(key: jax.Array, x: jax.Array) -> jax.Array:
    return 0.9 * x + jax.random.normal(key, x.shape)


def one_site(key: jax.Array, x: jax.Array) -> jax.Array:
    site = jax.random.randint(key, (), 0, len(x))
    return x.at[site].set(1 - x[site])


def metropolis(key: jax.Array, x: jax.Array) -> jax.Array:
    move, coin = jax.random.split(key)
    y = x + jax.random.normal(move, x.shape)
    return jnp.where(jnp.log(jax.random.uniform(coin)) < (x @ x - y @ y) / 2, y, x)


def users_steps() -> Iterator[Case]:
    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    final, variance = (jc.Final(), "final"), (jc.Moments(), "variance", lambda x: x.var(axis=0, ddof=1))
    histogram = jc.Histogram(bins=EDGES), "counts", lambda x: jnp.bincount((1.25 * x + 25).astype(int), length=50)
    for work, *case in [
        ("AR(1), 1 chain, its path of 1e6 steps", ar, zeros(), 1, 10**6, jc.Paths(1), "paths", jnp.asarray),
        ("AR(1), 100 paths of 2e5 steps", ar, zeros(), 100, 200_000, jc.Paths(100), "paths", jnp.asarray),
        ("AR(1), 100 chains, 2e5 steps, moments", ar, zeros(), 100, 200_000, *variance),
        ("AR(1), 1e7 chains, 5 steps, moments", ar, zeros(), 10**7, 5, *variance),
        ("AR(1), 1e6 chains, 30 steps, bins with edges", ar, zeros(), 10**6, 30, *histogram, same_law),
        ("3 numbers, 1e5 chains, 50 steps, moments", ar, zeros(3), 10**5, 50, *variance),
        ("10,000 numbers, 100 chains, 50 steps, moments", ar, zeros(10**4), 100, 50, *variance),
        ("10,000 numbers, one changed in each of 20,000 steps", one_site, zeros(10**4), 200, 20_000, *final),
        ("100 numbers through a matrix", lambda k, x: ar(k, jnp.tanh(WEIGHTS @ x)), zeros(100), 2000, 100, *final),
        ("Metropolis in the plane, 1e5 chains", metropolis, zeros(2), 10**5, 50, *final),
        ("`categorical`", lambda k, x: jax.random.categorical(k, jnp.asarray(LOGITS)[x]), 0, 10**5, 20, *final),
        ("`poisson`", lambda k, x: jax.random.poisson(k, x / 2 + 3), 0, 10**5, 10, *final),
    ]:
        yield step_by_scan(work, *case)


def hitting(work: str, far, chains: int, steps: int) -> Case:
    ends = np.unique(np.geomspace(1, steps, 20).astype(int))
    walk = jc.Chain(lambda key, x: x + jax.random.normal(key), 0.0)

    def loop() -> np.ndarray:
        x, left = np.zeros(chains), np.zeros(steps + 1, int)
        for t in range(1, steps + 1):
            x = x + RNG.standard_normal(len(x))
            left[t] = len(x := x[~far(x)])
            if not len(x):
                break
        return left[ends]

    def ours() -> np.ndarray:
        run = jc.simulate(walk, chains=chains, steps=steps, observe=jc.Hitting(far), progress=False)
        return chains * (1 - run.hit_by(ends))

    return Case(work, ours, "NumPy, dropping those that hit", loop, same_law)


def sweep(values: int, chains: int, steps: int) -> Case:
    slopes = np.linspace(0, 0.9, values)
    chain = jc.Chain(lambda key, x, params: params * x + jax.random.normal(key), 0.0)

    def loop() -> np.ndarray:
        x, rows = np.zeros((values, chains)), []
        for _ in range(steps + 1):
            rows.append(x.var(axis=1, ddof=1))
            x = slopes[:, None] * x + RNG.standard_normal(x.shape)
        return np.transpose(rows)

    def ours() -> np.ndarray:
        return jc.simulate(chain, chains=chains, steps=steps, sweep=slopes).variance

    return Case(f"A sweep of {values:,} values, each {chains:,} chains for {steps:,} steps", ours, "NumPy", loop, alike)


def cases() -> Iterator[Case]:
    yield from matrices()
    yield from users_steps()
    yield hitting("Hitting times with a short tail", lambda x: abs(x) > 10, 10**5, 10**5)
    yield hitting("Hitting times with a heavy tail", lambda x: x > 1, 10**5, 2 * 10**5)
    yield sweep(30, 10**4, 100)
    yield sweep(1000, 100, 100)
    yield sweep(40, 100, 20_000)
    yield Case(
        "`jaxchains simulate`, an urn, 1e5 chains, 1,000 steps",
        command("simulate", "ehrenfest", "--size", 20, "--steps", 1000, "--json"),
        "A NumPy script",
        python("-c", URN),
        lambda *outputs: same_law(*(json.loads(output)["counts"] for output in outputs)),
    )
