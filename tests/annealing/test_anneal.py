"""`anneal`, and `Landscape` under it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxchains as jc
from jaxchains.annealing import pacing, schedules
from tests.support import compilations, fits, public, same

GLASS = jc.Ising.lattice((4, 4), np.random.default_rng(0).choice([-1, 1], (2, 4, 4)))
GROUND = GLASS.enumerated()[1].min()
WEIGHTS = np.arange(-9.0, 11)


def nudge(key, x):
    return x + 0.3 * jax.random.normal(key, x.shape)


def hop(key, x):
    return (x + jax.random.rademacher(key, ())) % 6


def flip(error):
    def propose(key, bits):
        site = jax.random.randint(key, (), 0, len(bits))
        return bits.at[site].set(1 - bits[site]), error * (1 - 2 * bits[site]) * jnp.asarray(WEIGHTS)[site]

    return jc.Landscape(lambda bits: bits @ WEIGHTS, propose, np.zeros(20, int), difference=True)


@pytest.mark.parametrize(("spins", "field"), [(20, 1e-4), (20, 1e4), (1000, 1)])
def test_defaults_follow_the_scale(spins, field):
    assert jc.anneal(jc.Ising(np.zeros((spins, spins)), field), seed=0).cost == pytest.approx(-spins * field)


def test_defaults_serve_many_scales_at_once():
    fields = np.geomspace(1e-4, 1e4, 300)
    assert (jc.anneal(jc.Ising(np.zeros((300, 300)), fields), seed=0).state == 1).all()


@pytest.mark.parametrize("method", ["annealing", "tempering"])
def test_both_methods_find_the_ground_state_and_the_top(method):
    best = jc.anneal(GLASS, method=method, sweeps=200, seed=0)
    assert best.cost == GROUND == GLASS.cost(best.state) and same(best.costs, GLASS.cost(best.states))
    assert (np.diff(best.best_by_time) <= 0).all() and (np.diff(best.cost_quantiles) >= 0).all()
    top = jc.anneal(GLASS, method=method, sweeps=200, maximize=True, seed=0)
    assert top.cost == GLASS.enumerated()[1].max() == top.best_by_time[-1] and (np.diff(top.cost_quantiles) >= 0).all()


def test_the_best_state_ever_seen_is_kept():
    hot = jc.anneal(GLASS, sweeps=2000, betas=(0.1, 0.1), seed=0)
    assert hot.cost == GROUND < hot.cost_quantiles[-1, 0]


@pytest.mark.parametrize(
    ("options", "first", "middle", "last"),
    [
        ({"schedule": "geometric", "betas": (1, 100)}, 1, 10, 100),
        ({"schedule": "linear", "betas": (0, 10)}, 0, 5, 10),
        ({"schedule": "power", "betas": (1, 25)}, 1, 13, 25),
        ({"schedule": "logarithmic", "betas": (0, np.log(26))}, 0, np.log(13.5), np.log(26)),
        ({"schedule": optax.linear_schedule(4.0, 1.0, 24)}, 0.25, 0.4, 1),
        ({"schedule": lambda sweep: 2.0 if sweep < 12 else 0.5}, 0.5, 2, 2),
    ],
)
def test_schedules(options, first, middle, last):
    betas = jc.anneal(GLASS, sweeps=25, seed=0, **options).betas
    assert betas[[0, 12, 24]] == pytest.approx([first, middle, last], rel=0.01)


@pytest.mark.parametrize(
    "schedule",
    [
        optax.piecewise_interpolate_schedule("linear", 2.0, {500: 0.05}),
        optax.piecewise_interpolate_schedule("cosine", 2.0, {500: 0.5, 60_000: 0.1}),
        optax.piecewise_constant_schedule(2.0, {500: 0.05}),
        optax.cosine_onecycle_schedule(10**5, 2.0),
        optax.linear_onecycle_schedule(10**5, 2.0),
        optax.exponential_decay(2.0, 1, 0.99999),
        optax.warmup_cosine_decay_schedule(1.0, 2.0, 100, 10**5, 0.1),
        optax.constant_schedule(2.0),
        lambda t: jnp.exp(-(t**2) / 1e10),
        lambda t: jnp.maximum(0.1, 2 * 0.99999**t),
        lambda t: jnp.float32(2) if t < 500 else jnp.float32(1),
        lambda t: 2 / (1 + np.sum(t >= np.array([500]))),
        lambda t: 5.0 if np.any(t == 700) else 1.0,
        lambda t: 1 / (1 + t**5 / 1e24),
    ],
)
def test_a_schedule_gives_what_it_does_sweep_by_sweep(schedule):
    built = schedules.build(schedule, None, None)
    for first in (0, 49_000, 50_000):
        sweeps = first + np.arange(1024)
        expected = [float(schedule(sweep)) for sweep in sweeps[::20].tolist()]
        for betas in (schedules.from_temperatures(schedule, sweeps), built(None, sweeps, 10**5)):
            assert 1 / betas[::20] == pytest.approx(expected, rel=1e-6)


def test_a_jax_schedule_is_not_called_for_each_sweep():
    calls, schedule = [], optax.piecewise_interpolate_schedule("linear", 2.0, {500: 0.05})
    best = jc.anneal(jc.Ising.lattice((8, 8)), sweeps=5000, schedule=lambda t: calls.append(0) or schedule(t), seed=0)
    assert best.cost == -128 and 1 / best.betas[[0, -1]] == pytest.approx([1.6238, 0.1]) and len(calls) < 50


def test_a_schedule_may_start_infinitely_hot():
    with np.errstate(divide="ignore"):
        assert schedules.from_temperatures(lambda t: 4 / t, np.arange(3)).tolist() == [0, 0.25, 0.5]


def test_a_target_gives_a_success_rate_that_is_true():
    options = {"sweeps": 3, "betas": (0.5, 1), "target": GROUND}
    rate = jc.anneal(GLASS, chains=10**5, seed=0, **options).success_rate
    best = jc.anneal(GLASS, chains=256, seed=1, **options)
    assert best.success_rate == np.mean(best.costs == GROUND) and 0 < best.time_to_solution < np.inf
    assert 0 < best.success_bounds[0] < rate < best.success_bounds[1] < best.success_bounds[0] + 0.2
    missed = jc.anneal(GLASS, sweeps=3, target=GROUND - 1, seed=0)
    assert missed.time_to_solution == np.inf and "not reached" in repr(missed)


def test_a_target_stops_the_search():
    assert jc.anneal(GLASS, target=GROUND, seed=0).cost == GROUND
    assert jc.anneal(GLASS, target=GROUND, sweeps=10**9, seed=0).sweeps < 10**5


@pytest.mark.parametrize("options", [{}, {"target": GROUND - 1}, {"method": "tempering"}, {"start": 1}])
def test_a_timed_run_is_repeated_by_its_plan(options, tmp_path):
    jc.anneal(GLASS, sweeps=1, chains=64, **options)
    jc.anneal(GLASS, seconds=0.2, chains=64, **options).save(tmp_path / "run")
    timed = jc.load(tmp_path / "run")
    again = jc.anneal(GLASS, plan=timed.plan)
    assert same((again.states, again.times, again.cost_quantiles), (timed.states, timed.times, timed.cost_quantiles))


def test_a_plan_asks_for_its_functions():
    schedule = optax.linear_schedule(4.0, 1.0, 24)
    first = jc.anneal(GLASS, sweeps=25, schedule=schedule, seed=0)
    assert same(jc.anneal(GLASS, plan=first.plan, schedule=schedule).states, first.states)
    with pytest.raises(TypeError, match="schedule was a function"):
        jc.anneal(GLASS, plan=first.plan)


@pytest.mark.parametrize("slowing", [1, 1.02, 0.98])
def test_a_timed_schedule_ends_on_time_whatever_the_pace(slowing):
    timed = pacing.Pacing(1024, None, deadline=10.0)
    now, took, pace, stages = 0.0, 0.0, 1e-4, []
    attempt = timed.attempt(0, took, now)
    while stage := timed.stage(attempt, sum(one.sweeps for one in stages), stages[-1] if stages else None, took, now):
        took = stage.sweeps * pace
        now += took
        pace *= slowing if len(stages) < 100 else 1
        stages.append(stage)
    assert 9.95 < now < 10.05 and stages[-1].fraction == 1
    assert all(one.fraction < other.fraction for one, other in itertools.pairwise(stages))


def test_a_run_with_no_time_still_answers():
    assert np.isfinite(jc.anneal(GLASS, seconds=1e-6).cost)


@pytest.mark.parametrize("after", [2, 12])
def test_an_interrupted_search_keeps_its_best(after, rounds):
    rounds.stop(lambda: jc.anneal(GLASS, sweeps=10**6, seed=0), after, KeyboardInterrupt)
    assert same(jc.anneal(GLASS, plan=jc.interrupted().plan).states, jc.interrupted().states)
    partial = jc.interrupted()
    assert not partial.complete and partial.cost == GLASS.cost(partial.state) and "INCOMPLETE" in repr(partial)


def test_workers_and_second_calls():
    other = jc.Ising.lattice((4, 4), np.random.default_rng(1).choice([-3, 3], (2, 4, 4)))
    first = jc.anneal(GLASS, sweeps=30, seed=0, workers=1)
    with compilations() as compiled:
        assert jc.anneal(GLASS, sweeps=30, seed=0, workers=3).to_dict() == first.to_dict()
        jc.anneal(other, sweeps=2000, schedule="linear")
    assert compiled == []


@pytest.mark.parametrize("name", ["G1", "G11"])
def test_best_known_cuts(name):
    cut = {"G1": 11624, "G11": 564}[name]
    assert jc.anneal(jc.read_problem(public(f"gset/{name}.txt")), target=-cut, chains=128, seed=0).cost == -cut


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_rugged_pytree_landscape_at_any_scale(scale):
    def cost(state):
        return scale * ((state["x"] ** 2 - 3 * jnp.cos(2 * jnp.pi * state["x"]) + 3).sum() + abs(state["n"] - 4))

    def propose(key, state):
        first, second = jax.random.split(key)
        return {"x": nudge(first, state["x"]), "n": state["n"] + jax.random.randint(second, (), -1, 2)}

    best = jc.anneal(jc.Landscape(cost, propose, {"x": np.full(2, 5.0), "n": 0}), chains=64, sweeps=300, seed=0)
    assert best.state["n"] == 4 and abs(best.state["x"]).max() < 0.01
    assert best.cost == pytest.approx(float(cost(best.state)), abs=1e-5 * scale)


def test_a_cheap_difference_is_used_and_checked():
    assert jc.anneal(flip(1), chains=32, sweeps=100, seed=0).cost == -45
    assert jc.anneal(flip(1), chains=32, sweeps=100, maximize=True, seed=0).cost == 55
    with pytest.raises(ValueError, match="disagree with cost"):
        jc.anneal(flip(1.05), chains=32, sweeps=100, seed=0)


def test_a_nan_cost_is_an_early_error():
    with pytest.raises(ValueError, match=r"At step \d\d? .*cost gave NaN at the state -0"):
        jc.anneal(jc.Landscape(jnp.sqrt, nudge, 1.0), sweeps=10**8, seed=0)


@pytest.mark.parametrize("beta", [0, 0.5])
def test_an_infinite_cost_forbids_a_state(beta):
    problem = jc.Landscape(lambda x: jnp.where(x == 5, jnp.inf, x), hop, 0)
    counts = jc.simulate(problem.at(beta), steps=150, observe=jc.Histogram(bins=6), seed=0).counts
    weights = np.append(np.exp(-beta * np.arange(5)), 0)
    assert not counts[:, 5].any() and fits(counts[-1], weights / weights.sum())


def test_a_forbidden_start_is_left_if_it_can_be():
    fenced = jc.Landscape(lambda x: jnp.where(x < 1, jnp.inf, x), nudge, 0.0)
    assert jc.anneal(fenced, chains=64, sweeps=100, seed=0).cost == pytest.approx(1, abs=1e-3)
    with pytest.raises(ValueError, match="forbidden"):
        jc.anneal(fenced, chains=64, sweeps=10, start=-1000.0, seed=0)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (np.eye(2), {}, "takes an Ising or a Landscape"),
        (GLASS, {"schedule": "cosine"}, "schedule must be"),
        (GLASS, {"schedule": np.linspace(3, 1, 10)}, "schedule must be"),
        (GLASS, {"plan": {}}, "earlier result"),
        (GLASS, {"betas": (0, 1)}, "above 0"),
        (GLASS, {"betas": 1}, "pair"),
        (GLASS, {"schedule": lambda sweep: 5.0 - sweep}, "temperature -1.0 at sweep 6"),
        (GLASS, {"method": "magic"}, "method must be"),
        (GLASS, {"seconds": -1}, "seconds must be"),
        (GLASS, {"start": [0] * 16}, r"\+1 or -1"),
        (jc.Landscape(lambda x: x, nudge, np.zeros(2)), {}, "one real number"),
        (jc.Landscape(jnp.sum, nudge, np.zeros(2), hastings=True), {}, "its log ratio"),
    ],
)
def test_bad_input(problem, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.anneal(problem, **{"sweeps": 10, **options})


def test_a_state_outside_the_reference_is_never_the_best():
    prior = jax.random.uniform, lambda x: jnp.where((x > 0) & (x < 1), 0.0, -jnp.inf)
    best = jc.anneal(jc.Landscape(jnp.negative, nudge, 3.0, reference=prior), chains=64, sweeps=50, seed=0)
    assert best.cost == pytest.approx(-1, abs=1e-3) and np.inf in best.costs
