"""The chains that the CPU and GPU benchmarks share, and what a user would write in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxchains as jc


def same_law(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Two tables of counts that differ by no more than chance."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return bool(ours.shape == theirs.shape and (abs(ours - theirs) <= 7 * np.sqrt(ours + theirs + 1)).all())


def random_chain(states: int) -> jc.FiniteChain:
    return jc.FiniteChain(np.random.default_rng(states).dirichlet(np.ones(states), states))


def glass(side: int) -> jc.Ising:
    return jc.Ising.lattice((side, side), np.random.default_rng(0).choice([-1, 1], (2, side, side)))


def queue_step(key: jax.Array, length: jax.Array) -> jax.Array:
    return jnp.clip(length + jnp.where(jax.random.uniform(key) < 0.45, 1, -1), 0, 63)


def ar_step(key: jax.Array, x: jax.Array) -> jax.Array:
    return 0.9 * x + jax.random.normal(key)


def ar_bin(x: jax.Array) -> jax.Array:
    return jnp.clip(jnp.floor(4 * x) + 32, 0, 63).astype(jnp.int32)


def plain_jax(step, start, statistic, chains: int, steps: int):
    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        def body(states, key):
            states = jax.vmap(step)(jax.random.split(key, chains), states)
            return states, jnp.bincount(statistic(states), length=64)

        states = jnp.full(chains, start)
        later = jax.lax.scan(body, states, jax.random.split(key, steps))[1]
        return jnp.vstack([jnp.bincount(statistic(states), length=64), later])

    return lambda: np.asarray(run(jax.random.key(0)))
