"""Costs keep what matters beside a large offset or large couplings."""

import itertools

import jax
import numpy as np
import pytest

import jaxchains as jc
from jaxchains.models.spins import layout

GLASS = jc.Ising.lattice((3, 4), np.random.default_rng(0).choice([-1, 1], (2, 3, 4)))
GROUND = GLASS.enumerated()[1].min()


def partition(numbers, sign=1):
    """The cost is the square of the difference between the two sides."""
    return jc.Ising(-2.0 * sign * np.triu(np.outer(numbers, numbers), 1), offset=sign * float(numbers @ numbers))


def one_of_each(penalty, prices):
    """A permutation matrix of least price, as a QUBO."""
    rows = np.kron(np.eye(len(prices)), np.ones(len(prices)))
    lines = np.vstack([rows, np.tile(np.eye(len(prices)), len(prices))])
    return jc.Ising.from_qubo(penalty * (lines.T @ lines - 4 * np.eye(prices.size)) + np.diag(prices.ravel()))


@pytest.mark.parametrize(
    ("largest", "options"),
    [(10**5, {}), (10**5, {"method": "tempering"}), (10**5, {"maximize": True}), (1500, {}), (10**6, {})],
)
def test_the_costs_of_a_partition_are_squares(largest, options):
    numbers, sign = np.random.default_rng(0).integers(1, largest, 40), -1 if "maximize" in options else 1
    best = jc.anneal(partition(numbers, sign), chains=64, sweeps=300, seed=0, **options)
    traced = sign * np.append(best.cost_quantiles, best.best_by_time)
    assert (traced >= 0).all() and (np.sqrt(traced) % 1 == 0).all() and best.best_by_time[-1] == best.cost
    squares = (best.states @ numbers) ** 2
    assert f"found by {(squares == squares.min()).sum()} of the chains" in repr(best)
    assert sign * best.cost == squares.min() and not jax.config.jax_enable_x64


@pytest.mark.parametrize("largest", [100, 10**5])
def test_dense_couplings_keep_their_digits_too(largest, monkeypatch):
    monkeypatch.setattr(layout, "is_dense", lambda _: True)
    problem = partition(np.random.default_rng(0).integers(1, largest, 150))
    best = jc.anneal(problem, chains=8, sweeps=100, seed=0)
    assert problem.wants_x64 and best.best_by_time[-1] == best.cost


@pytest.mark.parametrize("kind", ["partition", "max-cut", "penalty"])
def test_the_best_state_seen_is_the_one_kept(kind):
    rng = np.random.default_rng(0)
    numbers = rng.random(16)
    problem = {
        "partition": partition(numbers),
        "max-cut": jc.Ising.from_maxcut(np.outer(numbers, numbers)),
        "penalty": one_of_each(1e8, rng.random((3, 3))),
    }[kind]
    beta = 2e-8 if kind == "penalty" else 1.0  # so hot that each chain passes through the best state, and leaves it
    best = jc.anneal(problem, chains=16, sweeps=60_000, betas=(beta, beta), seed=0)
    assert best.cost == pytest.approx(problem.enumerated()[1].min(), rel=1e-14, abs=1e-13) and best.found_by >= 15


def test_ordinary_problems_stay_in_32_bits():
    numbers = np.random.default_rng(0).normal(size=(2, 60, 60))
    problems = jc.Ising(np.triu(numbers[0], 1)), jc.Ising.from_qubo(numbers[0]), jc.Ising.lattice((60, 60), numbers)
    assert not any(problem.wants_x64 for problem in (*problems, GLASS, jc.Ising.from_qubo(np.rint(50 * numbers[0]))))


def test_costs_that_cancel_only_at_the_top():
    weights = np.triu(np.random.default_rng(0).random((20, 20)), 1)
    problem = jc.Ising.from_maxcut(weights)  # whose greatest cost is 0, with no edge cut
    top = jc.anneal(problem, maximize=True, chains=16, sweeps=100, seed=0)
    assert not problem.wants_x64 and abs(top.best_by_time[-1]) < 1e-12


@pytest.mark.parametrize("offset", [2.0**25 + 4, 1e13, 1e15])
def test_an_offset_does_not_blur_the_target_or_the_count(offset):
    problem = jc.Ising(GLASS.J, offset=offset - GROUND)
    best = jc.anneal(problem, sweeps=3, chains=256, target=offset, seed=0)
    solved = int((GLASS.cost(best.states) == GROUND).sum())
    assert 0 < solved < 256 and best.found_by == solved == 256 * best.success_rate
    assert jc.anneal(problem, sweeps=3, chains=256, target=offset - 0.5, seed=0).success_rate == 0


def test_a_target_allows_for_rounding():
    problem = jc.Ising(np.zeros((2, 2)), [0.1, 0.7], offset=0.8)
    best = jc.anneal(problem, sweeps=100, chains=8, target=0, seed=0)
    assert best.cost > 0 and best.success_rate == 1
    flat = jc.Landscape(lambda x: 0 * x + np.float32(0.1), lambda key, x: x, np.float32(0))
    assert jc.anneal(flat, sweeps=2, chains=8, target=0.1, seed=0).success_rate == 1


def test_a_best_cost_from_an_earlier_cooling_is_counted_there():
    plan = jc.anneal(GLASS, sweeps=100, chains=4, seed=0).plan
    plan = {**plan, "betas": (0.01, 3), "attempts": [*plan["attempts"], [1, [[1, 0.001]]]]}
    best = jc.anneal(GLASS, plan=plan)
    assert best.costs.min() > best.cost and "found by 4 of the chains of an earlier cooling" in repr(best)


@pytest.mark.parametrize("tabulated", [False, True])
def test_a_tour_of_far_clusters_keeps_its_short_edges(tabulated):
    points = np.random.default_rng(0).random((8, 2))
    points[4:, 0] += 1e8
    matrix = np.linalg.norm(points[:, None] - points, axis=-1)
    problem = jc.Tour(matrix) if tabulated else jc.Tour.from_points(points)
    shortest = problem.cost([(0, *rest) for rest in itertools.permutations(range(1, 8))]).min()
    route = jc.anneal(problem, chains=16, sweeps=100, seed=0)
    assert route.cost == pytest.approx(shortest, abs=1e-6) == route.best_by_time[-1]


def test_edges_that_no_tour_needs_may_be_of_any_length():
    matrix = np.random.default_rng(0).random((30, 30))
    assert not jc.Tour(np.where(matrix > 0.5, 1e12, matrix)).wants_x64 and not jc.Tour(matrix + 1e9).wants_x64
