import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import random

import jaxchains as jc
from jaxchains.backend.threefry import as_keys, threefry
from jaxchains.engine.random import Keys, origin
from tests.support import WEATHER, same

WORDS = st.integers(0, 2**32 - 1)


@given(st.tuples(WORDS, WORDS, WORDS, WORDS))
def test_threefry_is_jaxs(words):
    from jax.extend.random import threefry_2x32

    words = np.array(words, np.uint32)
    assert same(np.concatenate(threefry(*words[:, None])), threefry_2x32(words[:2], words[2:]))


@pytest.mark.parametrize("x64", [False, True])
def test_fast_keys_give_jaxs_own_numbers(x64):
    def draws(key):
        widths = [jnp.uint8, jnp.uint16, jnp.uint32, *[jnp.uint64] * x64]
        later = random.split(random.fold_in(key, 5), (2, 3))[1, 2]
        return [random.bits(later, (2, 3), width) for width in widths], random.uniform(key), random.key_data(later)

    with jax.enable_x64(x64):
        keys = Keys(np.arange(3, dtype=np.uint32), np.array([7, 0, 2**32 - 1], np.uint32))
        assert same(*(jax.jit(jax.vmap(draws))(as_keys(jnp.stack(keys, axis=-1), native)) for native in (False, True)))
        assert same(keys.bits(4), jax.vmap(lambda key: random.bits(key, (5,), jnp.uint32)[4])(keys.as_jax()))


def test_every_sampler_works_in_a_step():
    arguments = {
        "ball": (2,), "bernoulli": (), "beta": (1.0, 2.0), "binomial": (10, 0.3), "bits": (), "cauchy": (),
        "categorical": (jnp.zeros(3),), "chisquare": (2.0,), "choice": (4,), "dirichlet": (jnp.ones(2),),
        "double_sided_maxwell": (0.0, 1.0), "exponential": (), "f": (3.0, 4.0), "gamma": (2.0,),
        "generalized_normal": (2.0,), "geometric": (0.3,), "gumbel": (), "laplace": (), "loggamma": (2.0,),
        "logistic": (), "lognormal": (), "maxwell": (), "multinomial": (5.0, jnp.ones(2) / 2),
        "multivariate_normal": (jnp.zeros(2), jnp.eye(2)), "normal": (), "orthogonal": (2,), "pareto": (2.0,),
        "permutation": (4,), "rademacher": (), "randint": ((), 0, 9), "rayleigh": (1.0,), "t": (3.0,),
        "triangular": (0.0, 0.5, 1.0), "truncated_normal": (-1.0, 1.0), "uniform": (), "wald": (1.0,),
        "weibull_min": (1.0, 2.0),
    }  # fmt: skip

    def step(key, state):
        return jnp.stack(
            [getattr(random, name)(key, *rest).ravel()[0].astype(float) for name, rest in arguments.items()]
        )

    final = jc.simulate(jc.Chain(step, np.zeros(len(arguments))), chains=30, steps=1, observe=jc.Final(), seed=0).final
    assert (final.std(axis=0) > 0).all()


def test_every_bit_of_the_seed_counts():
    seeds = [5, *(5 ^ (1 << bit) for bit in range(64))]
    chain = jc.FiniteChain(WEATHER)
    runs = {jc.simulate(chain, chains=1000, steps=9, start=0, seed=seed).counts.tobytes() for seed in seeds}
    assert len(runs) == len(seeds)


def test_chains_past_2_to_the_32_have_keys_of_their_own():
    first, later, wrapped = (origin(1, 0, chain) for chain in (0, 1000, 2**32))
    assert (later - first).tolist() == [0, 1000]
    assert first[0] != wrapped[0]


def test_a_drawn_seed_is_recorded_and_repeats_the_run():
    chain = jc.FiniteChain(WEATHER)
    first, second = (jc.simulate(chain, chains=1000, steps=9, start=0) for _ in range(2))
    assert first.seed != second.seed
    assert same(first.counts, jc.simulate(chain, chains=1000, steps=9, start=0, seed=first.seed).counts)
