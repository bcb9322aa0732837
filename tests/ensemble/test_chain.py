"""Users' own chains: tracing, parameters, sweeps and faults."""

import random
import types
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxchains as jc
from jaxchains.engine import program
from tests.support import WEATHER, compilations, random_matrix, same

STRIDE = 1
TABLE = np.array([1, 2])


class Particle(NamedTuple):
    position: jax.Array
    bounces: dict


def final(chain, steps=3, **options):
    return jax.tree.map(
        lambda leaf: leaf[0].tolist(), jc.simulate(chain, chains=4, steps=steps, observe=jc.Final(), **options).final
    )


def add_stride(x):
    return x + STRIDE


def add_from_table(x):
    return x + jnp.asarray(TABLE)[x % 2]


@pytest.mark.parametrize("helper", [add_stride, add_from_table])
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, jax.jit, lambda f: lambda x: jax.lax.cond(x >= 0, f, jnp.negative, x), jax.custom_jvp],
    ids=["plain", "jitted", "in a cond", "with a custom derivative"],
)
def test_a_changed_global_is_seen(helper, wrap, monkeypatch):
    wrapped = wrap(helper)
    if isinstance(wrapped, jax.custom_jvp):
        wrapped.defjvp(lambda x, dx: (helper(*x), *dx))
    chain = jc.Chain(lambda key, x: wrapped(x), 0)
    assert final(chain, 1) == 1
    monkeypatch.setitem(globals(), "STRIDE", 5)
    monkeypatch.setitem(globals(), "TABLE", np.array([5, 2]))
    assert final(chain, 1) == 5


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_an_array_edited_in_place_is_seen(wrap):
    strides = np.ones(2)
    elsewhere = jax.jit(lambda x: x * strides)
    elsewhere(np.ones(2))  # JAX now holds a float32 copy
    helper = wrap(lambda x: x + strides)
    chain = jc.Chain(lambda key, x: helper(x), np.zeros(2))
    assert final(chain, 1) == [1, 1]
    strides[0] = 5
    assert final(chain, 1) == [5, 1]


def test_jaxs_strict_modes_do_not_break_a_run():
    with jax.disable_jit(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for _ in range(2):  # the second run is known to be short, and stays in this thread
            assert final(jc.Chain(lambda key, x: x + 1, 0)) == 3
    with jax.debug_infs(True):
        for _ in range(2):
            assert final(jc.Chain(lambda key, x: x * x, 1e300)) == np.inf
        assert jc.simulate(jc.FiniteChain(WEATHER), chains=300, steps=2, start=0).counts.sum() == 900


def test_two_callbacks_are_not_confused():
    def calling(function):
        return jc.Chain(lambda key, x: jax.pure_callback(function, x, x, vmap_method="expand_dims"), 1.0)

    assert (final(calling(lambda x: x + 1)), final(calling(lambda x: x * 3))) == (4, 27)


def test_a_second_call_does_not_compile():
    def calls(variant):
        size = {"chains": 3000, "steps": 20 * variant, "seed": variant}
        matrix = random_matrix(6, variant)
        matrix[0] = matrix[0] if variant == 1 else np.eye(6)[0]
        chain = jc.FiniteChain(matrix)

        def step(key, state, params):
            return chain.step(key, state[0]), jax.nn.relu(state[1]) + params * jax.random.normal(key)

        jc.simulate(chain, start=variant, **size)
        jc.simulate(chain, start=variant, times=range(0, 20, variant), **size)
        jc.tv_curve(chain, **size)
        jc.simulate(jc.Chain(step, (variant, 0.0), params=0.5 * variant), **size)

    calls(1)
    with compilations() as compiled:
        calls(2)
    assert compiled == []


def test_a_pytree_state():
    def step(key, state):
        return Particle(state.position + jnp.array([1.0, -1.0]), {"count": state.bounces["count"] + 1})

    assert final(jc.Chain(step, Particle(np.zeros(2), {"count": 0}))) == Particle([3, -3], {"count": 3})


def test_time_goes_only_to_a_parameter_named_t():
    assert final(jc.Chain(lambda key, x, t: 10 * x + t + 1, 0)) == 123
    assert final(jc.Chain(lambda key, x, stride=2: x + stride, 0)) == 6
    assert final(jc.Chain(lambda key, t: t + 5, 0)) == 15
    assert final(jc.Chain(partial(lambda key, x, t: x + t, t=10), 0)) == 30


def test_params_reach_the_step_the_start_and_the_statistic():
    chain = jc.Chain(
        lambda key, x, *, params: x + params["by"], lambda key, params: params["at"], params={"by": 2, "at": 1}
    )
    assert final(chain) == 7
    assert final(chain, params={"by": 1, "at": 0}) == 3
    assert final(chain, start=100) == 106
    assert jc.simulate(chain, chains=2, times=[3], observe=jc.Moments(lambda x, params: x * params["by"])).mean == 14


def test_a_sweep_is_one_compilation_of_independent_runs():
    chain = jc.Chain(lambda key, x, params: x + params["scale"] * jax.random.normal(key) + params["drift"], 0.0)
    with compilations() as compiled:
        sweep = jc.simulate(
            chain, chains=10**4, steps=4, params={"scale": 1.0, "drift": 9}, sweep={"drift": [0, 0, 0.5, 2]}, seed=0
        )
    assert len(compiled) == 1
    assert sweep.params["drift"].tolist() == [0, 0, 0.5, 2] and sweep.mean.shape == (4, 5)
    assert (abs(sweep.mean[:, 4] - [0, 0, 2, 8]) < 5 * sweep.mean_error[:, 4]).all()
    assert sweep[0].mean[4] != sweep[1].mean[4]


def test_the_start_takes_the_steps_dtype():
    assert final(jc.Chain(lambda key, x: x + 0.5, 0)) == 1.5
    assert final(jc.Chain(lambda key, x: jnp.logical_not(x), 0)) is True


def test_with_x64_large_integers_are_exact():
    with jax.enable_x64(True):
        assert final(jc.Chain(lambda key, x: x * 3, 2**40)) == 27 * 2**40
        counts = jc.simulate(jc.FiniteChain(WEATHER), chains=1000, steps=5, start=0, seed=0).counts
    assert same(counts, jc.simulate(jc.FiniteChain(WEATHER), chains=1000, steps=5, start=0, seed=0).counts)


@pytest.mark.parametrize(
    ("step", "start", "options", "message"),
    [
        (lambda key, x: jnp.append(x, 1), np.zeros(2), {}, r"shape of state from \(2,\) to \(3,\)"),
        (lambda key, x: (x, key), 0, {}, "state like the one it is given"),
        (lambda key, x: None, 0, {}, "state like the one it is given"),
        (lambda key, x: jnp.int32(x), 0.5, {}, "cannot hold"),
        (lambda x: x, 0, {}, r"must take \(key, state\)"),
        (lambda key, x, rate: x, 0, {}, "named t and params"),
        (lambda key, x, params: x, 0, {}, "no params="),
        (lambda key, x: x, 0, {"params": 1}, "parameter named params"),
        (lambda key, x: x + 1 if x > 0 else x, 0, {}, "jnp.where"),
        (lambda key, x: x + jax.random.normal(key) + random.random(), 0.0, {}, "same number"),
        (lambda key, x: x + np.random.default_rng().normal(size=2), np.zeros(2), {}, "same number"),
        (lambda key, x: x - 1, 0.0, {"observe": jc.Final(jnp.log)}, "Final is NaN"),
        (lambda key, x: x, 2**70, {}, "at most 64 bits"),
        (lambda key, x: x, "dry", {}, "only numbers"),
        (lambda key, x: x, 0, {"start_law": [1]}, "FiniteChain"),
        (lambda key, x, params: x, 0, {"sweep": []}, "sweep must be"),
        (lambda key, x, params: x, 0, {"sweep": {"a": [1], "b": [1, 2]}}, "equally long"),
        (lambda key, x, params: x, 0, {"sweep": {"b": [1]}, "params": {"a": 1}}, "not all entries"),
        (lambda key, x: x, 0, {"chains": 0}, "chains must be"),
        (lambda key, x: x, 0, {"steps": 2.5}, "steps must be"),
        (lambda key, x: x, 0, {"steps": None}, "Give steps="),
        (lambda key, x: x, 0, {"times": [4]}, "from 0 to 3, not 4"),
        (lambda key, x: x, 0, {"seed": -1}, "seed must be"),
        (lambda key, x: x, 0, {"observe": jnp.sum}, "observe takes"),
    ],
)
def test_bad_input_names_its_cause(step, start, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.simulate(jc.Chain(step, start), **{"chains": 4, "steps": 3, **options})


def test_a_passing_nan_between_observations_is_a_fault():
    chain = jc.Chain(lambda key, state, t: {"a": state["a"], "b": jnp.where(t == 40, jnp.nan, 0.0)}, {"a": 1, "b": 0.0})
    with pytest.raises(ValueError, match=r"step 41 of chain 0: state\['b'\] is NaN"):
        jc.simulate(chain, chains=10, times=[0, 100])


def test_padding_never_raises_a_fault():
    chain = jc.Chain(lambda key, x: jnp.log(jax.random.uniform(key) - 0.002), 0.0)
    draws = jc.simulate(
        jc.Chain(lambda key, x: jax.random.uniform(key), 0.0), chains=5000, steps=1, observe=jc.Final(), seed=0
    ).final
    healthy = int(np.argmax(draws < 0.002))
    assert healthy % 8  # so that its block has room for the faulty chain
    assert np.isfinite(jc.simulate(chain, chains=healthy, steps=1, seed=0).mean).all()
    with pytest.raises(ValueError, match=f"chain {healthy}:"):
        jc.simulate(chain, chains=healthy + 1, steps=1, seed=0)


@pytest.mark.parametrize("chains", [1, 50])
def test_a_nan_written_into_a_large_state_is_found_at_its_step(chains):
    def step(key, state, t, params):
        sites, total = state
        place = jax.random.randint(key, (), 1, 200)
        sites = sites.at[place].set(t).at[params["site"]].add(jnp.where(t == 30, params["value"], 1))
        return sites.at[0].set(jnp.where(t == 31, 0, sites[0])), total + 1

    def final(site, value):
        chain = jc.Chain(step, (np.r_[np.inf, np.zeros(199)], 0.0), params={"site": site, "value": value})
        return jc.simulate(chain, chains=chains, steps=60, observe=jc.Final(), seed=0).final

    for value in (np.nan, -np.inf):  # infinity less infinity, which the next step wipes out
        with pytest.raises(ValueError, match=r"step 31 of chain 0: state\[0\] is NaN"):
            final(0, value)
    assert (final(0, np.inf)[0][:, 0] == 28).all()
    assert (final(999, np.nan)[1] == 60).all()  # JAX drops a write that is out of bounds


@pytest.mark.parametrize("start", [np.zeros(2), jnp.zeros(2)], ids=["64 bits", "32 bits"])
@pytest.mark.parametrize(
    "holder", [lambda: types.ModuleType("settings"), type("Slotted", (), {"__slots__": "strides"})]
)
def test_an_array_is_read_afresh_whoever_holds_it_and_jaxs_copy_is_left_alone(holder, start):
    held = holder()
    held.strides = np.ones(2)
    elsewhere = jax.make_jaxpr(lambda x: x * held.strides)(1.0)
    chain = jc.Chain(lambda key, x: jax.lax.cond(x[0] < 9, lambda: x + held.strides, lambda: x), start)
    assert final(chain, 1) == [1, 1]
    held.strides[0] = 5
    assert final(chain, 1) == [5, 1]
    assert elsewhere.consts[0].tolist() == [1, 1]


def test_an_array_of_starts_is_not_taken_for_one_state():
    chain = jc.Chain(lambda key, x: x + jax.random.normal(key), 0.0)
    for verb in (jc.simulate, jc.tv_curve):
        with pytest.raises(ValueError, match=r"one start for each chain.*Each\(starts\)"):
            verb(chain, chains=1000, steps=1, start=np.linspace(-5, 5, 1000))
    wider = jc.Chain(lambda key, x: x + 1, np.zeros(2))
    assert final(wider, 1, start=np.zeros(4)) == [1] * 4


def test_a_key_may_stand_beside_jaxs_own():
    def step(key, x):
        return x + jax.random.normal(jax.lax.cond(x < 1e9, lambda: key, lambda: jax.random.key(0)))

    assert abs(jc.simulate(jc.Chain(step, 0.0), chains=10**4, steps=4, seed=0).variance[-1] - 4) < 0.3


def test_a_call_inside_a_mesh():
    def calls():
        weights = jnp.ones(2)
        walk = jc.Chain(lambda key, x: x + (weights * jax.random.normal(key, (2,))).sum(), jnp.float32(0))
        runs = [jc.simulate(chain, chains=100, steps=3, seed=0, start=0) for chain in (walk, jc.FiniteChain(WEATHER))]
        return runs[0].mean, runs[1].counts, jc.extinction(jc.Branching([0.5, 0, 0.5]), chains=99, seed=0).extinct

    with jax.set_mesh(jax.make_mesh((1,), ("x",))):
        inside = calls()
    assert same(inside, calls())


def test_a_key_serves_as_a_seed():
    def run(seed):
        return jc.simulate(jc.FiniteChain(WEATHER), chains=100, steps=3, start=0, seed=seed)

    assert run(jax.random.key(7)).seed == run(jax.random.PRNGKey(7)).seed == 7
    runs = [run(key) for key in jax.random.split(jax.random.key(7, impl="rbg"))]
    assert runs[0].seed != runs[1].seed and same(run(runs[0].seed).counts, runs[0].counts)


def test_how_jax_lays_out_its_random_bits_changes_nothing():
    def step(key, x):
        keys = jax.random.split(key, 3)
        return jax.random.poisson(keys[0], 3.0) + jax.random.gamma(keys[1], 2.0) + jax.random.bits(keys[2], (2,))[0]

    def run():
        return final(jc.Chain(step, 0.0), seed=0)

    with jax.threefry_partitionable(False):
        other = run()
    program._programs.clear()
    assert run() == other
