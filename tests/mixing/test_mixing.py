"""`tv_curve`: coverage, width, and when it stops."""

import math

import numpy as np
import pytest
import scipy.sparse

import jaxchains as jc
from jaxchains.mixing import histograms, stages
from tests.support import public, random_matrix, same


def flip(p):
    return jc.FiniteChain([[1 - p, p], [p, 1 - p]])


def holds(curve):
    return bool(((curve.lower <= curve.exact) & (curve.exact <= curve.upper)).all())


def lazy(matrix, moving):
    return jc.FiniteChain((1 - moving) * np.eye(len(matrix)) + moving * matrix)


def open_ended(cells, limit=10**5):
    stretches = [stages.next_of_open_ended(-1, limit, 0.01, cells)]
    while stretches[-1].end < limit:
        stretches.append(stages.next_of_open_ended(stretches[-1].end, limit, 0.01, cells))
    return stretches


def one_slow_pair():
    """Uniform in the end, and nearly so after a step except on two states: the hardest case for the width."""
    matrix = np.full((100, 100), 0.01)
    matrix[:, :2] = 0.001
    matrix[:2] = 0.001
    matrix[0, 0] = matrix[1, 1] = 0.901
    return jc.FiniteChain.from_counts(matrix)


@pytest.mark.parametrize(
    "chain", [lazy(np.full((100, 100), 0.01), 0.04), lazy(random_matrix(100, concentration=0.05), 0.1), one_slow_pair()]
)
def test_a_million_chains_give_bounds_within_a_hundredth(chain):
    curve = jc.tv_curve(chain, chains=10**6, steps=200, seed=0)
    assert holds(curve) and (curve.upper - curve.lower).max() <= 0.01
    assert abs(curve.estimate - curve.exact).max() < 0.005


@pytest.mark.parametrize(
    ("chain", "options"),
    [
        (flip(0.05), {"chains": 400, "steps": 40}),
        (lazy(random_matrix(30), 0.2), {"chains": 2000, "steps": 30}),
        (lazy(random_matrix(200), 0.3), {"chains": 51, "steps": 20}),
        (flip(0.004), {"chains": 400}),
    ],
    ids=["two states", "many chains", "fewer chains than states", "stops by itself"],
)
def test_coverage_over_seeds(chain, options):
    # At a confidence this low failures can happen, and the allowance means something.
    curves = [jc.tv_curve(chain, start=0, confidence=0.8, seed=seed, **options) for seed in range(300)]
    assert np.mean(list(map(holds, curves))) >= 0.8
    width = np.mean([(curve.upper - curve.lower)[1] for curve in curves])
    assert (
        width < 1.3 * math.sqrt(len(chain) / options["chains"]) / 2 + 5 / math.sqrt(options["chains"]) and width < 0.95
    )


@pytest.mark.parametrize("states", [2, 10, 1000])
@pytest.mark.parametrize("distance", [0, 0.02, 0.3])
def test_each_time_spends_no_more_than_its_risk(states, distance):
    target = np.full(states, 1 / states)
    law = target * (1 + 2 * distance * (-1) ** np.arange(states))
    bounds = histograms.bounds(np.random.default_rng(0).multinomial(250, law, (4000, 2)), target, risk=0.1)
    assert (bounds.lower > distance).mean() <= 0.1 * 2 / 3
    assert (bounds.upper < distance).mean() <= 0.1 / 3


def test_an_open_ended_run_covers_every_step_within_its_risk():
    stretches = open_ended(cells=2000)
    assert same(np.concatenate([stretch.times for stretch in stretches]), np.arange(10**5 + 1))
    assert 0.009 < sum(stretch.risk * len(stretch.times) for stretch in stretches) <= 0.01


def test_the_bias_of_a_sparse_histogram_is_no_lower_bound():
    states = 40_320
    turning = jc.FiniteChain(scipy.sparse.eye_array(states, k=1) + scipy.sparse.eye_array(states, k=1 - states))
    curve = jc.tv_curve(turning, start_law=np.full(states, 1 / states), chains=10**5, steps=3, seed=0)
    assert curve.lower.max() == 0 and 0.25 < curve.upper.min() < 0.28
    assert "too few" in curve.notes[-1]


@pytest.mark.parametrize(("p", "time"), [(0.1, 4), (0.001, 347)])
def test_it_runs_until_the_mixing_time_is_settled(p, time):
    curve = jc.tv_curve(flip(p), chains=10**6, seed=0)
    low, high = curve.mixing_time()
    assert low <= time <= high <= 1.04 * low and curve.times[-1] <= max(32, 2 * high)
    assert curve.mixing_time(1e-6)[1] == math.inf


def test_chosen_times_bracket_the_mixing_time():
    assert jc.tv_curve(flip(0.001), times=[0, 300, 400, 1000], seed=0).mixing_time() == (301, 400)


def test_it_stops_at_its_limit_and_never_claims_that_wells_mix():
    curve = jc.tv_curve(flip(1e-15), chains=1000, max_steps=500, seed=0)
    assert curve.mixing_time() == (501, math.inf) and curve.upper.min() >= 0.5 and "max_steps" in curve.notes[-1]


def test_it_stops_when_more_steps_cannot_help():
    periodic = jc.tv_curve(jc.models.ehrenfest(10), chains=1000, seed=0)
    starved = jc.tv_curve(jc.FiniteChain(random_matrix(500)), chains=100, seed=0)
    assert periodic.mixing_time() == (33, math.inf) and "period 2" in repr(periodic)
    late = jc.tv_curve(jc.FiniteChain([[0, 1, 0], [0, 0, 1], [0, 1, 0]]), start=0, chains=1000, seed=0)
    assert late.times[-1] == 32 and "never mixes" in repr(late)
    assert starved.times[-1] == 32 and "too few" in repr(starved)


def test_the_start_is_the_worst_and_is_named():
    chain = jc.FiniteChain([[0.5, 0.5, 0], [0.5, 0.49, 0.01], [0, 0.02, 0.98]], labels=["a", "b", "slow"])
    curve = jc.tv_curve(chain, seed=0)
    assert curve.start == "slow" and "'slow'" in repr(curve)
    assert (curve.exact > 0.25).sum() == chain.mixing_time()
    with pytest.raises(ValueError, match="start="):
        jc.tv_curve(jc.models.ehrenfest(5000, lazy=True))


def test_a_start_picks_its_recurrent_class():
    chain = jc.FiniteChain([[0, 0.5, 0, 0.5], [0, 0.5, 0.5, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1]])
    curve = jc.tv_curve(chain, start=1, steps=2, seed=0)
    assert curve.exact.tolist() == [0.5, 0, 0] and holds(curve) and "2 recurrent classes" in curve.notes[0]
    for options in ({}, {"start": 0}):
        with pytest.raises(ValueError, match="no single stationary law"):
            jc.tv_curve(chain, **options)


def test_the_exact_curve_never_feeds_the_bounds(monkeypatch):
    with_exact = jc.tv_curve(flip(0.1), start=0, seed=0)
    monkeypatch.setattr("jaxchains.finite.evolution.cost_of_laws_at", lambda *_: math.inf)
    without = jc.tv_curve(flip(0.1), start=0, seed=0)
    assert without.exact is None and without.to_dict() == {**with_exact.to_dict(), "exact": None}


def test_histograms_held_in_pieces_give_the_same_curve(monkeypatch):
    whole = jc.tv_curve(flip(0.1), steps=50, seed=0)
    monkeypatch.setattr(stages, "MOST_CELLS", 28)
    assert jc.tv_curve(flip(0.1), steps=50, seed=0).to_dict() == whole.to_dict()


def test_a_molecule():
    chain = jc.read_chain(public("chains/msm_ala2_tProb.mtx"))
    curve = jc.tv_curve(chain, seed=0)
    assert holds(curve) and curve.mixing_time()[0] <= chain.mixing_time() <= curve.mixing_time()[1]


def test_huge_histograms_skip_steps_within_the_same_risk():
    stretches = open_ended(cells=2**21)
    times = np.concatenate([stretch.times for stretch in stretches])
    assert len(times) < 900 and times[-1] == 10**5 and (np.diff(times) <= 1 + times[1:] / 60).all()
    assert sum(stretch.risk * len(stretch.times) for stretch in stretches) <= 0.01
