"""Users' own kernels, observers and problems."""

import subprocess
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxchains as jc
from jaxchains.backend import hardware
from jaxchains.engine.run import Run
from jaxchains.extend import (
    Kernel,
    Keys,
    Mover,
    Observer,
    Problem,
    accepts,
    check_kernel,
    jax_keys,
    pytree,
    static,
    uniform,
)
from tests.support import WEATHER, compilations, fits, same

STRIDE = 1
TABLE = np.zeros(1)


@pytree
class Counter(Kernel):
    """Counts heads, up to `most`."""

    p: float = 0.5
    most: int = static(default=2**40)

    def start(self, keys):
        return jnp.zeros(len(keys.low), int)

    def step(self, block, keys, t):
        return jnp.minimum(block + STRIDE * (uniform(keys) < self.p), self.most)


@pytree
class Cloud(Kernel):
    """A Gaussian autoregression in three dimensions."""

    def start(self, keys):
        return jnp.zeros((len(keys.low), 3))

    def step(self, block, keys, t):
        return 0.8 * block + 0.6 * jax.vmap(lambda key: jax.random.normal(key, (3,)))(jax_keys(keys))


def kernel_with(base=Counter, **methods):
    return pytree(type("Own", (base,), methods))()


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(call)` stops it with Ctrl-C after its first round."""

    def interrupted(call):
        advance = Run.advance

        def once(run, state, *arguments):
            if state.has_begun:
                raise KeyboardInterrupt
            return advance(run, state, *arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Run, "advance", once)
            call()

    return interrupted


def test_importing_jaxchains_leaves_it_out():
    code = "import sys, jaxchains; assert not {'jaxchains.extend', 'xarray', 'arviz'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("x64", [False, True])
def test_uniforms_are_uniform_and_independent_by_site(x64):
    with jax.enable_x64(x64):
        draws = np.asarray(uniform(Keys(jnp.uint32(0), jnp.arange(10**5, dtype=jnp.uint32)), np.arange(2)))
    assert fits(np.bincount((8 * draws).astype(int) @ [8, 1]), np.full(64, 1 / 64))
    assert (draws * 2**40 % 1).any() == x64


# Kernels


def test_a_kernel_runs_from_any_start_in_64_bits():
    def final(**options):
        return jc.simulate(Counter(0.3), steps=5, observe=jc.Final(), seed=0, **options).final

    assert fits(np.bincount(final()), stats.binom.pmf(range(6), 5, 0.3))
    assert same(final(chains=50, start=2**35), final(chains=50) + 2**35)
    assert final(start=jc.Each([0, 100, 200])).tolist() == pytest.approx([0, 100, 200], abs=5)
    assert set(final(chains=50, start=lambda key: 100 * jax.random.randint(key, (), 0, 2)) // 100) == {0, 1}
    for start, message in (([1, 2], "one state"), (0.5, "cannot hold")):
        with pytest.raises(TypeError, match=message):
            final(start=start)


def test_kernels_in_a_list_are_a_sweep_of_one_program():
    options = {"chains": 1000, "times": [10], "seed": 0}
    sweep = jc.simulate([Counter(p) for p in (0.0, 0.2, 1.0)], **options)
    assert sweep.mean[:, 0] == pytest.approx([0, 2, 10], abs=0.2)
    with compilations() as compiled:
        assert same(jc.simulate(Counter, sweep=[0.0, 0.2, 1.0], **options).mean, sweep.mean)
    assert not compiled


def test_a_global_that_changes_is_seen_also_through_a_jitted_helper(monkeypatch):
    helper = jax.jit(lambda block: block + STRIDE + jnp.asarray(TABLE)[0].astype(int))
    kernel = kernel_with(step=lambda self, block, keys, t: helper(block))

    def end():
        return jc.simulate(kernel, chains=4, times=[2]).mean[0]

    monkeypatch.setitem(globals(), "TABLE", np.zeros(1))
    assert end() == 2
    monkeypatch.setitem(globals(), "STRIDE", 3)
    assert end() == 6
    TABLE[0] = 10
    assert end() == 26
    monkeypatch.setattr(type(kernel), "step", lambda self, block, keys, t: block - 1)
    assert end() == -2


def test_chains_of_a_kernel_are_dropped_along_the_right_axis(small_waves):
    hitting = jc.Hitting(lambda x: x[1] > 1.5, per_chain=True)
    alone, watched = (
        jc.simulate(Cloud(), chains=1000, steps=70, observe=observe, seed=0)
        for observe in (hitting, [hitting, jc.Moments()])
    )
    assert same(alone.first_hit, watched.first_hit)


def test_a_kernel_has_a_curve():
    curve = jc.tv_curve(
        Cloud(), starts=(np.full(3, -3.0), np.full(3, 3.0)), statistic=jnp.sum, steps=12, chains=20_000, seed=0
    )
    t = curve.times[1:]
    apart = 2 * stats.norm.cdf(27**0.5 * 0.8**t / np.sqrt(1 - 0.64**t)) - 1
    assert (curve.lower[1:] <= apart).all() and (curve.lower[1:] > apart / 2 - 0.1).all()


def test_a_kernel_and_an_observer_resume_to_the_bit_and_on_another_device(interrupt, tmp_path, monkeypatch):
    def call(name=None, p=0.5):
        path = name and tmp_path / name
        return jc.simulate(Counter(p), chains=100, times=[9, 3000], observe=Area(), seed=0, checkpoint=path)

    whole = call()
    for name in ("here", "there"):
        interrupt(lambda name=name: call(name))
    assert same(call("here").to_dict(), whole.to_dict())
    monkeypatch.setattr(jax, "__version__", "another")
    with pytest.raises(ValueError, match="model's numbers"):
        call("there", p=0.6)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="functions do"):
        patch.setitem(globals(), "STRIDE", 2)
        call("there")
    with hardware.as_if_on("gpu"), pytest.warns(jc.Notice):
        assert same(call("there").final, whole.final)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (type("Bare", (Counter,), {})(), "Bare needs the decorator @pytree"),
        (Counter(p="half"), r"static\(\)"),
        (kernel_with(show=lambda self, block: 2 * block), "overrides show, so it needs take"),
        (kernel_with(step=lambda self, block, keys, t: block + 0.5), r"step must return.*int64\[chains\].*float64"),
        (kernel_with(step=lambda self, block, keys, t: block + 1 if t else block), "written in JAX"),
        (kernel_with(start=lambda self, keys: jnp.zeros((2, len(keys.low)), int)), "chains on axis 0"),
        (kernel_with(finished=lambda self, block: block), "one boolean for each chain"),
    ],
)
def test_a_kernel_that_is_written_wrongly_gets_a_clear_error(kernel, message):
    with pytest.raises(TypeError, match=message):
        jc.simulate(kernel, steps=1)
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel)


def test_a_nan_in_a_kernel_is_a_fault():
    kernel = kernel_with(Cloud, step=lambda self, block, keys, t: block + jnp.sqrt(2.0 - t))
    with pytest.raises(ValueError, match="At step 4 of chain 0: Own made a NaN"):
        jc.simulate(kernel, chains=4, steps=9, observe=jc.Final())


def test_a_real_kernel_is_checked_without_a_law():
    assert "neighbouring chains are independent" in check_kernel(Cloud())


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"show": lambda self, block: block + 1, "take": lambda self, states: states}, "take does not undo show"),
        ({"unpack": lambda self, block: block // 2}, "pack does not undo unpack"),
        ({"finished": lambda self, block: block == 2}, "finished at time 2 changed"),
        ({"step": lambda self, block, keys, t: block + (uniform(keys)[0] < 0.5)}, "not independent|split"),
    ],
)
def test_check_kernel_says_what_is_wrong(methods, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel_with(**methods))


def test_check_kernel_compares_the_law_of_another_form_for_a_gpu():
    def with_chance_on_gpu(p):
        def step(self, block, keys, t):
            return block + ((uniform(keys) < 0.5) if hardware.on_cpu() else (uniform(keys, 1) < p))

        return kernel_with(step=step)

    assert "its form for a GPU gives the same law" in check_kernel(with_chance_on_gpu(0.5))
    with pytest.raises(AssertionError, match="GPU has another law"):
        check_kernel(with_chance_on_gpu(0.55))


@pytest.mark.parametrize(
    ("laws", "message"),
    [
        ({"matrix": [[0.5, 0.6], [0, 1]]}, "sum to 1"),
        ({"matrix": np.eye(2), "stationary": [1, 0, 0]}, "does not suit 2 states"),
        ({"stationary": [0, 1], "states": [0, 1, 2]}, "must list that many"),
        ({"stationary": [0, 1], "states": [1, 1]}, "each state once"),
    ],
)
def test_check_kernel_refuses_bad_laws(laws, message):
    with pytest.raises(ValueError, match=message):
        check_kernel(Counter(most=1), **laws)


# Observers

WALK = jc.Chain(lambda key, x, params: x + params * jax.random.rademacher(key, ()), 0, params=1)


class Area(Observer):
    def start(self, state):
        return 0

    def update(self, area, state):
        return area + state / 2

    def measure(self, area, state):
        return {"area": area}

    def keep(self, area, state):
        return area


def observer_with(**methods):
    return type("Own", (Observer,), methods)()


def test_an_observer_agrees_with_numpy_and_is_saved(small_waves, tmp_path):
    run = jc.simulate(WALK, chains=1500, steps=20, observe=[Area(), jc.Paths(1500)], seed=0)
    areas = run.paths.cumsum(axis=1) / 2
    assert same(run.final, areas[:, -1])
    np.testing.assert_allclose(run.mean["area"], areas.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(run.mean_error["area"], stats.sem(areas), atol=1e-12)
    run.save(tmp_path / "run")
    loaded = jc.load(tmp_path / "run")
    assert loaded.to_dict() == run.to_dict() and "(.final)" in repr(loaded) and loaded.plot()
    assert set(run.to_xarray()["area"]) >= {"mean.area", "final"}


def test_a_memory_goes_on_after_its_chain_is_absorbed():
    line = jc.FiniteChain([[0, 1], [0, 1]])
    assert jc.simulate(line, chains=10**4, times=[500], start=0, observe=Area()).mean["area"] == 250


@dataclass
class Displacement(Observer):
    scale: float = 1

    def start(self, state):
        return state

    def measure(self, first, state, t, params):
        return self.scale * abs(state - first) + 100 * t + 1000 * params

    def keep(self, first, state, params):
        return first + params


def test_an_observer_gets_times_and_params_in_a_sweep_and_for_each_chain():
    sweep = jc.simulate(WALK, chains=10, times=[1], sweep=[1, 2, 3], observe=Displacement(2), start=5)
    assert sweep.mean[:, 0].tolist() == [1102, 2104, 3106] and sweep.final[:, 0].tolist() == [6, 7, 8]
    each = {"start": jc.Each([10, 20], weights=[1, 3]), "params": jc.Each([1, 5])}
    run = jc.simulate(WALK, times=[1], observe=Displacement(), **each)
    assert run.mean[0] == pytest.approx(4104) and run.final.tolist() == [11, 25]


def test_an_observer_needs_no_memory_and_is_traced_afresh(monkeypatch):
    observer = observer_with(keep=lambda self, memory, state: STRIDE * (state + 1))
    for stride in (1, 7):
        monkeypatch.setitem(globals(), "STRIDE", stride)
        assert jc.simulate(jc.FiniteChain(WEATHER), chains=2, steps=0, start=0, observe=observer).final[0] == stride


KEEP = {"start": lambda self, state: 1, "keep": lambda self, memory, state: memory}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "must define measure"),
        ({"measure": lambda self, state: state}, r"Own.measure must take \(memory, state\)"),
        ({"keep": lambda self, memory, state: None}, "Own.keep must return a value"),
        ({"keep": lambda self, memory, state, t: t}, "takes no t"),
        ({"update": lambda self, memory, state: state, "keep": KEEP["keep"]}, "needs start"),
        ({**KEEP, "update": lambda self, memory, state: (memory, state)}, "memory like start's"),
        ({**KEEP, "update": lambda self, memory, state: memory * 1000}, "Own.update.*overflow|overflow.*Own.update"),
        ({"measure": lambda self, memory, state: jnp.log(state - 9.0)}, "is nan"),
    ],
)
def test_an_observer_that_is_wrong_gets_a_clear_error(methods, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.simulate(WALK, chains=4, steps=9, observe=observer_with(**methods))


# Problems

COSTS = np.array([3.0, 0.0, 2.0, 5.0, 1.0])


class Walkers(NamedTuple):
    state: jax.Array
    cost: jax.Array
    accepted: jax.Array


@pytree
class Hopper(Mover):
    costs: np.ndarray

    def start(self, keys):
        return self.take(jnp.zeros(len(keys.low), int))

    def show(self, block):
        return block.state

    def take(self, states):
        return Walkers(states, self.costs[states], jnp.zeros(len(states)))

    def sweep(self, block, keys, beta):
        proposed = (uniform(keys, 1) * len(self.costs)).astype(int)
        accepted = accepts(-beta * (self.costs[proposed] - block.cost), keys.bits())
        return self.take(jnp.where(accepted, proposed, block.state))._replace(accepted=accepted.astype(float))


@dataclass
class Levels(Problem):
    costs: np.ndarray
    log_reference_mass = np.log(5)

    def mover(self):
        return Hopper(self.costs)


def test_a_problem_needs_only_a_mover():
    problem, weights = Levels(COSTS), np.exp(-0.7 * COSTS)
    assert "the stationary law is unchanged" in check_kernel(problem.at(0.7), stationary=weights / weights.sum())
    ladder = jc.temper(problem, beta=0.7, sweeps=200, seed=0)
    assert abs(ladder.log_z - np.log(weights.sum())) < 4 * ladder.log_z_error < 0.05
    least = jc.anneal(problem, sweeps=50, start=jc.Each([3, 4]), seed=0)
    greatest = jc.anneal(problem, chains=4, sweeps=50, maximize=True, method="tempering", seed=0)
    assert (least.state, least.cost, greatest.state, greatest.cost) == (1, 0, 3, 5)


def test_a_problem_may_alter_its_setup_and_must_have_a_mover():
    class Brief(Levels):
        def setup(self, *arguments, **options):
            return replace(super().setup(*arguments, **options), effort=(3, 7))

    assert jc.anneal(Brief(COSTS), seed=0).settings["sweeps"] == 7
    with pytest.raises(TypeError, match="must define mover"):
        jc.anneal(Problem())
    with pytest.raises(ValueError, match="Hopper made a NaN"):
        jc.anneal(Levels(np.full(5, np.nan)), chains=3, sweeps=7)


def drawing_by(draw):
    @pytree
    class Coin(Kernel):
        def start(self, keys):
            return jnp.zeros(len(keys.low), int)

        def step(self, block, keys, t):
            return (draw(keys) < 0.5).astype(int)

    return Coin()


@pytest.mark.parametrize(
    ("draw", "message"),
    [(lambda keys: np.random.rand(len(keys.low)), "NumPy's or Python's generator"), (jax.random.uniform, "jax_keys")],
)
def test_a_kernel_must_draw_from_its_keys(draw, message):
    with pytest.raises(TypeError, match=message):
        jc.simulate(drawing_by(draw), steps=1)


def test_a_finite_chain_may_be_the_matrix_of_a_check():
    assert check_kernel(drawing_by(uniform), matrix=jc.FiniteChain(np.full((2, 2), 0.5)), chains=4096)
