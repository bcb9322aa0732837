"""Chains that change with time, and the theorem of annealing."""

import math

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxchains as jc
from jaxchains.extend import check_kernel
from jaxchains.finite.matrices import as_dense
from jaxchains.models import GraphCost, InhomogeneousChain
from tests.finite.test_finite import cycle
from tests.kernels import Bare
from tests.support import WEATHER, fits, random_matrix

SEASONS = [random_matrix(3, seed) for seed in range(3)]
# Two global minima of different degrees, and a local one at "e".
VALLEYS = GraphCost(nx.Graph(["ab", "bc", "bd", "cd", "de"]), {"a": 0, "b": 1, "c": 0, "d": 2, "e": 1})


def test_products_and_laws():
    chain = InhomogeneousChain(SEASONS, "xyz", cyclic=True)
    np.testing.assert_allclose(chain.product(2, 5), SEASONS[2] @ SEASONS[0] @ SEASONS[1])
    np.testing.assert_allclose(chain.distributions(4, "y"), [chain.product(0, t)[1] for t in range(5)])
    assert chain.dobrushin(1, 1) == 1 and chain.dobrushin(4, 5) == chain.at(1).dobrushin < 1


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_whole_cycles_are_skipped(form):
    slow = [0.999 * np.roll(np.eye(3), 1, axis=1) + 0.001 * season for season in SEASONS[:2]]
    chain, times = InhomogeneousChain(map(form, slow), cyclic=True), [1, 200, 203, 501]
    np.testing.assert_allclose(chain.distributions(start=0, times=times), chain.distributions(501, 0)[times])
    np.testing.assert_allclose(chain.distribution(10**9, 0), jc.FiniteChain(slow[0] @ slow[1]).stationary)


def test_a_function_may_refill_one_array():
    buffer = np.empty((3, 3))

    def refilled(t):
        buffer[:] = SEASONS[t]
        return buffer

    np.testing.assert_allclose(InhomogeneousChain(refilled).product(0, 3), np.linalg.multi_dot(SEASONS))


def test_the_kernel_conforms():
    chain = InhomogeneousChain(SEASONS, cyclic=True)
    initial = np.arange(len(chain), 0, -1.0) / np.arange(len(chain) + 1).sum()
    kernel = chain.prepare(start_law=initial).kernel
    assert "it lowers for CUDA" in check_kernel(Bare(kernel), matrix=SEASONS[:2], initial=initial)


@pytest.mark.parametrize("states", [4, 300])
def test_a_function_of_sparse_matrices_is_simulated(states):
    chain = InhomogeneousChain(lambda t: cycle(states, 1 / (t + 2), 0.1)).for_steps(9)
    run = jc.simulate(chain, chains=10**5, steps=9, start=1, seed=0)
    assert all(map(fits, run.counts, chain.distributions(9, 1))) and scipy.sparse.issparse(chain.product(0, 3))
    with pytest.raises(ValueError, match="matrices for 9 steps only"):
        jc.simulate(chain, chains=10**5, steps=10, start=1)


@given(st.integers(0, 1000), st.booleans())
def test_a_reversed_run_has_the_reversed_paths(seed, sparse):
    matrix = random_matrix(3, seed) * [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    chain = jc.FiniteChain.from_counts(scipy.sparse.csr_array(matrix) if sparse else matrix)
    back, forth = chain.reversed_run(2, 0), as_dense(chain.matrix)
    first, second = (as_dense(back.at(t).matrix) for t in (0, 1))
    paths = np.einsum("i,ij,jk->kji", back.start_law, first, second)
    np.testing.assert_allclose(paths, np.einsum("i,ij,jk->ijk", [1, 0, 0], forth, forth), atol=1e-15)
    steady = chain.reversed_run(3, start_law=chain.stationary).at(1).matrix
    np.testing.assert_allclose(as_dense(steady), as_dense(chain.reversed().matrix))


def test_weak_ergodicity_without_strong():
    found = InhomogeneousChain([[[0.2, 0.8]] * 2, [[0.8, 0.2]] * 2], cyclic=True).ergodicity(6)
    assert found.dobrushin.max() == 0 and found.overlap_sum.tolist() == [1, 2, 3, 4, 5, 6]
    assert found.drift_sum == pytest.approx(0.6 * np.arange(6)) and found.distance == pytest.approx([0.6, 0] * 3)


@pytest.mark.parametrize("states", [3, 16, 30])
def test_ergodicity_agrees_with_the_matrices_one_by_one(states):
    chain = InhomogeneousChain([random_matrix(states, seed) for seed in range(70)] + [np.eye(states)] * 2)
    found, laws = chain.ergodicity(72, block=3, target=np.eye(states)[0]), [chain.at(t).stationary for t in range(70)]
    drifts = np.append(0, abs(np.diff(laws, axis=0)).sum(axis=1).cumsum() / 2)
    np.testing.assert_allclose(found.drift_sum, [*drifts[2::3], np.nan])
    np.testing.assert_allclose(found.overlap_sum, np.cumsum([1 - chain.dobrushin(t - 3, t) for t in found.times]))


def test_a_chain_that_never_forgets(tmp_path):
    def flips(t):
        return np.eye(2) + np.array([[-1, 1], [1, -1]]) / (2 * (t + 1) ** 2)

    assert InhomogeneousChain(flips).ergodicity(3).dobrushin[-1] == 0
    found = InhomogeneousChain(flips).ergodicity(101, since=1, block=10)
    # The product of 1 - 1 / k^2 telescopes.
    assert found.dobrushin == pytest.approx((found.times + 1) / (2 * found.times)) == found.dobrushin_bound
    found.save(tmp_path / "found")
    assert jc.load(tmp_path / "found").to_frame().equals(found.to_frame()) and len(found.plot()[0].lines) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InhomogeneousChain([WEATHER, [[1, 1], [0, 1]]]), "At time 1: .* row 0 sums to 2"),
        (lambda: InhomogeneousChain([WEATHER, SEASONS[0]]), "same states"),
        (lambda: InhomogeneousChain([WEATHER, [[2, -1], [0, 1]]]), "At time 1: .* is -1"),
        (lambda: InhomogeneousChain([WEATHER, [[1], [0, 1]]]), "At time 1: .* length 1"),
        (lambda: InhomogeneousChain([]), "sequence of matrices"),
        (lambda: InhomogeneousChain(SEASONS).distribution(4, 0), "matrices for 3 steps"),
        (lambda: InhomogeneousChain(lambda t: WEATHER).prepare(0), "for_steps"),
        (lambda: InhomogeneousChain(lambda t: WEATHER).distribution(10**9, 0), "operations"),
        (lambda: GraphCost(nx.Graph(["ab", "cd"]), [0, 1, 2, 3]), "no path joins 'a' to 'c'"),
        (lambda: GraphCost(nx.DiGraph(["ab"]), [0, 1]), "from 'a' to 'b' and none back"),
        (lambda: GraphCost(nx.path_graph(2), [0, np.nan]), "cost of 1 is nan"),
        (lambda: GraphCost(nx.path_graph(2), [1, 1]).radius, "same at every node"),
        (lambda: VALLEYS.cooled([1, -1]).distribution(2, "a"), "temperature -1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@given(st.integers(0, 1000))
def test_radius_and_largest_change(seed):
    graph = nx.connected_watts_strogatz_graph(14, 2, 0.4, seed=seed)
    costs = np.random.default_rng(seed).permutation(14) // 2
    problem, far = GraphCost(graph, costs), nx.eccentricity(graph)
    assert problem.radius == min(
        far[node] for node in graph if any(costs[other] > costs[node] for other in graph[node])
    )
    assert problem.largest_change == max(abs(costs[one] - costs[other]) for one, other in graph.edges)


def test_the_laws_are_weighted_by_degree():
    weights = np.array([1, 3, 2, 3, 1]) * np.exp(-0.7 * VALLEYS.costs)
    assert VALLEYS.law(0.7) == pytest.approx(weights / weights.sum()) == VALLEYS.at(0.7).stationary
    assert VALLEYS.optimal_law == pytest.approx([1 / 3, 0, 2 / 3, 0, 0])
    assert VALLEYS.at(math.inf).absorbing_states == ["a", "c", "e"]
    temperatures = VALLEYS.schedule(np.arange(9))
    assert (np.diff(temperatures) < 0).all() and temperatures[8] == pytest.approx(2 * 2 / math.log(8))


def test_the_steps_of_the_proof():
    cooled, r = VALLEYS.cooled(), VALLEYS.radius
    found = cooled.ergodicity(200, block=r, target=VALLEYS.optimal_law)
    promised = 3.0**-r * np.exp(-r * VALLEYS.largest_change / VALLEYS.schedule(found.times - 1))
    assert (np.diff(found.overlap_sum, prepend=0) >= promised).all() and found.drift_sum[-1] < 1
    assert (found.dobrushin <= found.dobrushin_bound + 1e-15).all() and (np.diff(found.distance[5:]) < 0).all()


def test_cooling_a_large_graph_matches_its_matrices():
    problem, temperatures = GraphCost(nx.cycle_graph(150), np.sin(np.arange(150))), [2.0, 1.0, 0.5]
    matrices = [problem.at(1 / temperature).matrix for temperature in temperatures]
    expected = (matrices[0] @ matrices[1] @ matrices[2]).toarray()[4]
    np.testing.assert_allclose(problem.cooled(temperatures).distribution(3, 4), expected)


def test_anneal_follows_the_exact_chain():
    problem = GraphCost(nx.relabel_nodes(nx.lollipop_graph(3, 3), str), 1e9 + np.array([0, 1, 2, 3, 1, 2]))
    best = jc.anneal(problem, chains=10**5, sweeps=12, schedule=problem.schedule, start="4", seed=0)
    # A chain misses the optimum by keeping to the other nodes.
    moves, above = [problem.cooled().at(t).matrix for t in range(12)], problem.costs > 1e9
    missed = np.linalg.multi_dot([np.eye(6)[4], *(move * above for move in moves)]).sum()
    assert fits(np.bincount(best.costs == 1e9), np.array([missed, 1 - missed]))
    assert (problem.nodes[best.state], best.cost, best.plan["start"]) == ("0", 1e9, "4")
    assert jc.anneal(problem, chains=10**5, sweeps=12, schedule=problem.schedule, maximize=True, seed=0).cost == 1e9 + 3


def test_temper_finds_the_law_and_its_normaliser():
    problem = GraphCost(nx.star_graph(3), [5, 4, 6, 7])
    ladder = jc.temper(problem, beta=1.5, chains=4000, sweeps=64, warmup=64, rungs=3, draws=1, seed=0)
    assert fits(np.bincount(ladder.samples.ravel(), minlength=4), problem.law(1.5))
    exact = math.log(np.exp(-1.5 * problem.costs) @ [3, 1, 1, 1])
    assert abs(ladder.log_z - exact) < 4 * ladder.log_z_error < 0.02


def test_the_limit_on_cooling_follows_the_cost_of_its_matrices():
    assert len(VALLEYS.cooled()._span(0, 10**7, 1)) == 10**7
    with pytest.raises(ValueError, match="operations"):
        GraphCost(nx.path_graph(2000), np.arange(2000)).cooled(lambda t: 1.0).distribution(10**6, 0)
