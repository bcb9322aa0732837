"""`simulate` on matrices, graphs and users' steps."""

import warnings
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numba
import numpy as np
import quantecon
import scipy.sparse

import jaxchains as jc
from benchmarks.harness import DATA, Row, medians, race, seconds
from benchmarks.models import ar_bin, ar_step, plain_jax, queue_step, random_chain, same_law
from benchmarks.survey.areas import simulation

CHAINS, STEPS = 500_000, 100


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
        yield from against_quantecon(f"Dense matrix, {states:,} states", random_chain(states), target)


def graph() -> Iterator[Row]:
    path = DATA / "graphs" / "facebook_combined.txt"
    if not path.exists():
        yield Row("Walk on the Facebook graph", "", "skipped: SNAP's facebook_combined.txt is absent")
        return
    with warnings.catch_warnings(action="ignore"):
        chain = jc.read_chain(path)
    yield from against_quantecon("Walk on the Facebook graph", chain, "30x")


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


def users_steps() -> Iterator[Row]:
    models = [
        ("User's step: a queue", queue_step, numba_queue, 0, None, 0, "4x"),
        ("User's step: AR(1)", ar_step, numba_ar, 0.0, ar_bin, 32, "3x"),
    ]
    for work, step, compiled_step, start, statistic, first_bin, aim in models:
        chain, histogram = jc.Chain(step, start), jc.Histogram(statistic, bins=64)
        peers = {
            "`vmap` + `scan`": (plain_jax(step, start, statistic or jnp.asarray, CHAINS, STEPS), aim),
            "Numba `prange`": (numba_loop(compiled_step, start, first_bin), "2x"),
        }

        def ours(chain: jc.Chain = chain, histogram: jc.Histogram = histogram) -> np.ndarray:
            return jc.simulate(chain, chains=CHAINS, steps=STEPS, observe=histogram).counts

        yield from race(work, ours, peers, same_law, CHAINS * STEPS)


def samplers() -> Iterator[Row]:
    """Stock BlackJAX steps in float32, on a logistic regression of 200 points in 25 dimensions."""
    import blackjax

    chains, steps = 2048, 200
    design = np.random.default_rng(0).normal(size=(200, 25)) + np.eye(25)[0]

    def log_density(weights: jax.Array) -> jax.Array:
        return -jnp.logaddexp(0, -(design @ weights)).sum() - weights @ weights / 2

    def same_mean(ours: np.ndarray, theirs: np.ndarray) -> bool:
        return bool((abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 7 * ours.std(axis=0) / chains**0.5).all())

    kinds = {"MALA": blackjax.mala(log_density, 0.01), "HMC": blackjax.hmc(log_density, 0.1, jnp.ones(25), 5)}
    for name, sampler in kinds.items():
        chain = jc.Chain(lambda key, state, step=sampler.step: step(key, state)[0], sampler.init(jnp.zeros(25)))

        def ours(chain: jc.Chain = chain) -> np.ndarray:
            return jc.simulate(chain, chains=chains, steps=steps, observe=jc.Final()).final.position

        @jax.jit
        def scanned(key: jax.Array, chain: jc.Chain = chain) -> jax.Array:
            def body(states, key):
                return jax.vmap(chain.step)(jax.random.split(key, chains), states), None

            states = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, [chains]), chain.start)
            return jax.lax.scan(body, states, jax.random.split(key, steps))[0].position

        peers = {"`vmap` + `scan`": (lambda scanned=scanned: np.asarray(scanned(jax.random.key(0))), "1x")}
        yield from race(f"BlackJAX {name}, float32", ours, peers, same_mean, chains * steps)


def counts() -> Iterator[Row]:
    """A step whose cost is its Poisson and binomial draws."""

    def step(key: jax.Array, queue: jax.Array) -> jax.Array:
        arrivals, services = jax.random.split(key)
        return jax.random.poisson(arrivals, 4.0) + jax.random.binomial(services, queue, 0.75).astype(int)

    def ours() -> np.ndarray:
        return jc.simulate(jc.Chain(step, 0), chains=50_000, steps=STEPS, observe=jc.Histogram(bins=64)).counts

    peers = {"`vmap` + `scan`": (plain_jax(step, 0, jnp.asarray, 50_000, STEPS), "3x")}
    yield from race("User's step: Poisson and binomial", ours, peers, same_law, 50_000 * STEPS)


def floors() -> Iterator[Row]:
    """The parts of a step that nothing can spare, each alone."""
    parts = {
        "one word of Threefry": (jc.Chain(lambda key, x: x ^ jax.random.bits(key), np.uint32(0)), jc.Final()),
        "one `jax.random.normal`": (jc.Chain(lambda key, x: x + jax.random.normal(key), 0.0), jc.Final()),
        "a histogram of 64 bins": (
            jc.Chain(lambda key, x: x, lambda key: jax.random.randint(key, (), 0, 64)),
            jc.Histogram(bins=64),
        ),
    }
    for part, (chain, observe) in parts.items():
        run = partial(jc.simulate, chain, chains=CHAINS, steps=STEPS, observe=observe)
        cold, [warm] = seconds(run), medians(run)
        yield Row(f"Floor: {part}", "", f"{CHAINS * STEPS / warm / 1e6:,.0f} M/s", "", cold, warm)


def sweeps() -> Iterator[Row]:
    case = simulation.sweep(700, 150, 120)
    peers = {"NumPy, all values in one array": (case.peer, "3x")}
    return race(case.work, case.ours, peers, case.agree, 700 * 150 * 120)


SUITES = [matrices, graph, users_steps, sweeps, counts, samplers, floors]
