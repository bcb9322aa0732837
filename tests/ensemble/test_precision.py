"""Small and large numbers in a user's functions, with JAX's x64 setting off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import jaxchains as jc

ONE = jnp.float32(1)


def final(step, start, steps=3, chains=4, **options):
    chain = jc.Chain(step, start, params=options.pop("params", None))
    return jc.simulate(chain, chains=chains, steps=steps, observe=jc.Final(), seed=0, **options).final


def near(step, start, steps, expected):
    run = jc.simulate(jc.Chain(step, start), chains=2000, times=[steps], seed=0)
    return bool((abs(run.mean[0] - expected) < 5 * run.mean_error[0]).all() and (run.mean_error > 0).all())


def drift(key, x):
    return x + 0.01 + 0.01 * random.normal(key)


@pytest.mark.parametrize("start", [100, np.full(2, 100), jnp.array([100, 100]), lambda key: jnp.array(100)])
def test_counts_pass_32_bits(start):
    assert near(lambda key, n: n + random.binomial(key, n, 0.5).astype(int), start, 45, 100 * 1.5**45)
    assert near(lambda key, n: random.poisson(key, 2.0 * n), start, 40, 100 * 2.0**40)


@pytest.mark.parametrize("start", [1e6, 10**6, np.array([1e6]), lambda key: 1e6 + 0 * random.normal(key)])
def test_a_small_increment_is_kept_in_a_large_number(start):
    assert near(drift, start, 1000, 1e6 + 10)


def test_a_float32_table_does_not_narrow_a_whole_start():
    table = jnp.array([1 / 64])
    assert final(lambda key, x: x + table[0], 10**6)[0] == 1e6 + 3 / 64


@pytest.mark.parametrize("start", [np.array([10]), jnp.array([10.0])])
def test_the_chance_behind_a_count_has_64_bits_whatever_it_is_made_of(start):
    contacts = jnp.array([0.3])
    assert near(lambda key, ill: random.binomial(key, 10**9, 1 - jnp.exp(-contacts * ill / 1e9)), start, 1, 3)


def test_integers_beside_a_float32_have_64_bits():
    table = np.array([3 * 10**9, 1])

    def step(key, state):
        x, left, _ = state
        return drift(key, x), left - random.binomial(key, left, 1.0).astype(int), jnp.asarray(table)[left * 0]

    assert [leaf[0] for leaf in final(step, (np.float32(0), 10**8 + 5, 0))[1:]] == [0, 3 * 10**9]
    assert final(lambda key, x: jnp.asarray(table)[(x * 0).astype(int)] + 0 * x, np.float32(0))[0] == 3e9


def test_a_drawn_start_suits_a_step_that_returns_int32():
    flip = jc.FiniteChain([[0, 1], [1, 0]])
    assert final(flip.step, lambda key: random.randint(key, (), 0, 1)).tolist() == [1] * 4


def test_time_params_and_constants_have_64_bits():
    offsets = np.array([1e15 + 1, 0.1])
    assert final(lambda key, x, t: t * t * t, 0, 3000)[0] == 2999**3
    assert final(lambda key, n: 2**n + 10**12, np.array([40, 3]), 1)[0].tolist() == [2**40 + 10**12, 8 + 10**12]
    assert final(lambda key, x, params: x + params, 0, params=2**40)[0] == 3 * 2**40
    assert final(lambda key, x: offsets - 1e15 * jnp.arange(1, -1, -1), np.zeros(2))[0].tolist() == [1, 0.1]


def test_statistics_of_built_in_models_have_64_bits():
    flip = jc.FiniteChain([[0, 1], [1, 0]], [10**12, 10**12 + 1])

    def seen(observer):
        return jc.simulate(flip, start=10**12, chains=3, steps=1, observe=observer)

    assert seen(jc.Moments()).mean.tolist() == [10**12, 10**12 + 1]
    assert seen(jc.Moments([1e9, 1e9 + 0.5])).mean.tolist() == [1e9, 1e9 + 0.5]
    assert seen({"a": jc.Moments(lambda state: 1e9 + 0.5 * state)})["a"].mean.tolist() == [1e9, 1e9 + 0.5]


def test_a_landscape_has_64_bits():
    far = jc.Landscape(lambda x: (x - 1e7 - 0.25) ** 2, lambda key, x: x + 0.02 * random.normal(key), 1e7)
    assert abs(jc.anneal(far, chains=16, sweeps=200, seed=0).state - 1e7 - 0.25) < 1e-3


def test_the_users_setting_is_left_as_it_was():
    table = np.arange(3.0)
    final(lambda key, x: x + table, np.zeros(3))
    assert not jax.config.jax_enable_x64
    assert jax.jit(lambda x: x + table)(1.0).dtype == np.float32


def test_narrow_arrays_stay_narrow():
    def step(key, state):
        x, spins, count, clock = state
        return x + np.ones(2) + random.normal(key, (2,)), -spins, count + 2**31, clock + 1e-9

    states = final(step, (jnp.zeros(2), np.ones(2, np.int8), 0, 1.0))
    assert [leaf.dtype.name for leaf in states] == ["float32", "int8", "int64", "float64"]
    assert states[2][0] == 3 * 2**31 and states[3][0] > 1


def test_a_float32_state_is_stepped_in_32_bits():
    seen = []

    def step(key, x):
        moved = np.eye(3) @ x + random.normal(key, (3,))
        seen.append(moved.dtype)
        return moved

    assert final(step, jnp.zeros(3)).dtype == seen[-1] == np.float32
    assert final(lambda key, x: x + random.poisson(key, 1e12) / 1e12, jnp.zeros(())) == pytest.approx(3, rel=1e-4)


def test_a_python_number_beside_a_float32_has_64_bits():
    x, total = final(lambda key, state: (drift(key, state[0]), state[1] + 0.01), (jnp.zeros(()), 10**6))
    assert x.dtype == np.float32 and total[0] == pytest.approx(1e6 + 0.03, rel=1e-14)


@pytest.mark.parametrize(
    ("step", "start", "expected"),
    [
        (lambda key, x: x + lax.cond(x > 0, lambda: ONE / 64, lambda: 0 * x), 1e6, 1e6 + 3 / 64),
        (lambda key, x: x + lax.scan(lambda total, _: (total + x, None), 0 * ONE, None, 2)[0], 1e6 + 0.01, 27e6 + 0.27),
        (lambda key, n: lax.while_loop(lambda m: m < 4 * n, lambda m: m + n, jnp.int32(0)), 2**30, 2**36),
        (lambda key, n: lax.add(n, jnp.int32(2**30)), 0, 3 * 2**30),
        (lambda key, n: n + lax.dynamic_slice(jnp.eye(2, dtype=int), (jnp.int32(1), n * 0 + 1), (1, 1))[0, 0], 0, 3),
        (lambda key, n: n + (random.bits(key) / 2.0**32 <= 1), 0, 3),
        (lambda key, n: 32 - lax.clz(random.randint(key, (), 8, 16)), 0, 4),
        (lambda key, n: n + ((random.bits(key) | np.uint32(2**31)).astype(jnp.int32) < 0), 0, 3),
        (lambda key, n: random.binomial(key, n + (random.bits(key) > 0), 1.0).astype(int), 5 * 10**9, 5 * 10**9 + 3),
        (lambda key, x: x.view(jnp.int32).astype(float) * 0 + 2, 1.0, 2),
        (lambda key, x: jnp.zeros(2, jnp.float32).at[0].set(x + 1)[0], 0.0, 3),
        (lambda key, x: lax.cond(x > 0, lambda: x + random.uniform(key) * 0 + 1, lambda: x), ONE, 4),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_step_that_counts_on_32_bits_still_runs(step, start, expected):
    assert final(step, start) == pytest.approx(np.full(4, expected), rel=1e-14)


@pytest.mark.parametrize(
    ("step", "start", "steps"),
    [
        (drift, np.float32(1e6), 1000),
        (drift, jnp.array([0, 1e4]), 100),
        (lambda key, x: x + 0.01 * random.normal(key), np.float32(1e6), 1000),
        (lambda key, x: x + 0.002 + random.normal(key) / 4, np.float32(1e5), 1000),
        (lambda key, x: x + 1, np.float32(2**24 - 100), 200),
        (lambda key, x: x.at[random.randint(key, (), 0, 3)].add(0.01), jnp.full(3, 1e6), 1000),
        (lambda key, x: {"x": drift(key, x["x"]), "n": x["n"] + 1}, {"x": np.float32(1e6), "n": 0}, 10**9),
        (lambda key, x, t: x + jnp.where(t % 12 == 5, 0.01, 0), np.float32(1e6), 5000),
        (lambda key, x: x - 8, jnp.array([8e9]), 100),
        (lambda key, x: x + 0.01, np.float16(100), 100),
    ],
)
@pytest.mark.parametrize("chains", [1, 1000])
def test_increments_that_drown_in_float32_stop_the_run(step, start, steps, chains):
    with pytest.raises(ValueError, match=r"drown in rounding.*float64"):
        final(step, start, steps, chains)


def test_every_verb_notices_drowning():
    far = np.float32(1e6)
    with pytest.raises(ValueError, match="drown"):
        jc.tv_curve(jc.Chain(drift, far), chains=1000, steps=200)
    with pytest.raises(ValueError, match="drown"):
        jc.simulate(jc.Chain(drift, far), chains=10, steps=10**4, observe=jc.Hitting(lambda x: x > far + 1))
    landscape = jc.Landscape(lambda x: abs(x - far - 5), lambda key, x: x + 0.01 * random.normal(key), far)
    with pytest.raises(ValueError, match="drown"):
        jc.anneal(landscape, chains=16, sweeps=100)
    with pytest.raises(ValueError, match="drown"):
        jc.temper(landscape, chains=4, sweeps=100)


def test_harmless_rounding_does_not():
    def step(key, x, t):
        noise = random.normal(key)
        parts = [
            x[0] + 0.05 * (0.7 - x[0]),  # settles
            x[1] + 0.3 * (1 / 3 - x[1]),  # starts settled
            x[2] + 0.9**t * noise,  # a discounted sum
            x[3] + (noise + 3 - x[3]) / (t + 1),  # a running mean
            0.9 * x[4] + 100 + 0.1 * noise,
            x[5] + 0.1 * noise,
            x[6] + 0.01,
            x[7],
            0.5 * x[8],
        ]
        return jnp.stack(parts)

    for chains in (1, 64):
        final(step, jnp.array([0, 1 / 3, 0, 0, 1e3, 1e4, 0, 5, 1]), 50_000, chains)
