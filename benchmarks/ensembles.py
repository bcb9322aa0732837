"""`simulate` on matrices, graphs and users' steps."""

import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numba
import numpy as np
import quantecon
import scipy.sparse

import jaxchains as jc
from benchmarks.harness import DATA, Row, race

CHAINS, STEPS = 500_000, 100


def same_law(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Two tables of counts that differ by no more than chance."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return bool(ours.shape == theirs.shape and (abs(ours - theirs) <= 7 * np.sqrt(ours + theirs + 1)).all())


def against_quantecon(work: str, chain: jc.FiniteChain, target: str) -> Iterator[Row]:
    matrix = chain.matrix
    peer = quantecon.MarkovChain(scipy.sparse.csr_matrix(matrix) if scipy.sparse.issparse(matrix) else matrix.copy())

    def theirs() -> np.ndarray:
        # In batches that stay in the cache, which is its fastest use. It holds the GIL, so it has one core.
        counts = np.zeros((STEPS + 1, len(chain)), np.int64)
        for _ in range(CHAINS // 10_000):
            paths = peer.simulate_indices(STEPS + 1, init=0, num_reps=10_000)
            counts += [np.bincount(states, minlength=len(chain)) for states in paths.T]
        return counts

    def ours() -> np.ndarray:
        return jc.simulate(chain, chains=CHAINS, steps=STEPS, start=0).counts

    return race(work, ours, {"QuantEcon": (theirs, target)}, same_law, CHAINS * STEPS)


def matrices() -> Iterator[Row]:
    for states, target in ((10, "10x"), (100, "20x"), (1000, "50x")):
        chain = jc.FiniteChain(np.random.default_rng(states).dirichlet(np.ones(states), states))
        yield from against_quantecon(f"Dense matrix, {states:,} states", chain, target)


def graph() -> Iterator[Row]:
    path = DATA / "graphs" / "facebook_combined.txt"
    if not path.exists():
        yield Row("Walk on the Facebook graph", "", "skipped: SNAP's facebook_combined.txt is absent")
        return
    with warnings.catch_warnings(action="ignore"):
        chain = jc.read_chain(path)
    yield from against_quantecon("Walk on the Facebook graph", chain, "30x")


def queue_step(key: jax.Array, length: jax.Array) -> jax.Array:
    return jnp.clip(length + jnp.where(jax.random.uniform(key) < 0.45, 1, -1), 0, 63)


def ar_step(key: jax.Array, x: jax.Array) -> jax.Array:
    return 0.9 * x + jax.random.normal(key)


def ar_bin(x: jax.Array) -> jax.Array:
    return jnp.clip(jnp.floor(4 * x) + 32, 0, 63).astype(jnp.int32)


@numba.njit(inline="always")
def numba_queue(length: int) -> tuple[int, int]:
    length = min(max(length + (1 if np.random.random() < 0.45 else -1), 0), 63)
    return length, length


@numba.njit(inline="always")
def numba_ar(x: float) -> tuple[float, int]:
    x = 0.9 * x + np.random.standard_normal()
    return x, min(max(int(np.floor(4 * x)) + 32, 0), 63)


def numba_loop(step, start, first_bin):
    @numba.njit(parallel=True, fastmath=True)
    def run(threads: int) -> np.ndarray:
        counts = np.zeros((threads, STEPS + 1, 64), np.int64)
        for thread in numba.prange(threads):
            own = counts[thread]
            for _ in range(thread, CHAINS, threads):
                state = start
                own[0, first_bin] += 1
                for t in range(1, STEPS + 1):
                    state, cell = step(state)
                    own[t, cell] += 1
        return counts.sum(axis=0)

    return lambda: run(numba.get_num_threads())


def plain_jax(step, start, statistic):
    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        def body(states, key):
            states = jax.vmap(step)(jax.random.split(key, CHAINS), states)
            return states, jnp.bincount(statistic(states), length=64)

        states = jnp.full(CHAINS, start)
        later = jax.lax.scan(body, states, jax.random.split(key, STEPS))[1]
        return jnp.vstack([jnp.bincount(statistic(states), length=64), later])

    return lambda: np.asarray(run(jax.random.key(0)))


def users_steps() -> Iterator[Row]:
    models = [
        ("User's step: a queue", queue_step, numba_queue, 0, None, 0),
        ("User's step: AR(1)", ar_step, numba_ar, 0.0, ar_bin, 32),
    ]
    for work, step, compiled_step, start, statistic, first_bin in models:
        chain, histogram = jc.Chain(step, start), jc.Histogram(statistic, bins=64)
        peers = {
            "`vmap` + `scan`": (plain_jax(step, start, statistic or jnp.asarray), "4x"),
            "Numba `prange`": (numba_loop(compiled_step, start, first_bin), "2x"),
        }

        def ours(chain: jc.Chain = chain, histogram: jc.Histogram = histogram) -> np.ndarray:
            return jc.simulate(chain, chains=CHAINS, steps=STEPS, observe=histogram).counts

        yield from race(work, ours, peers, same_law, CHAINS * STEPS)


SUITES = [matrices, graph, users_steps]
