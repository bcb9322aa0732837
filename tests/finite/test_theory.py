"""The exact answers of a `FiniteChain`, against closed forms and brute force."""

import json
import math
from fractions import Fraction

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import jaxchains as jc
from jaxchains.cli import main
from jaxchains.finite.matrices import as_dense
from jaxchains.models import birth_death, random_walk
from tests.finite.test_finite import cycle
from tests.support import WEATHER, public, random_matrix

SEEDS = st.integers(0, 10**6)
SPLIT = [[0, 0.25, 0.75], [0, 1, 0], [0, 0, 1]]
BOTH = pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array], ids=["dense", "sparse"])


def scattered(seed, states=7):
    """So few transitions that it is often reducible or periodic. Sparse for odd seeds."""
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.2, 1, (states, states)) * (rng.random((states, states)) < rng.uniform(0, 0.25))
    weights[np.arange(states), rng.permutation(states)] = 1
    return jc.FiniteChain.from_counts(scipy.sparse.csr_array(weights) if seed % 2 else weights)


def reversible(seed, states=6):
    weights = random_matrix(states, seed, 0.3)
    return jc.FiniteChain.from_flows(weights + weights.T)


def forever(matrix):
    """The mean of the powers, as the limit of those of the lazy chain."""
    power = (as_dense(matrix) + np.eye(matrix.shape[0])) / 2
    for _ in range(40):
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)
    return power


def torus(*shape):
    """Not reversible, with a law that is not uniform."""
    index, rng = np.arange(math.prod(shape)).reshape(shape), np.random.default_rng(0)
    targets = np.ravel([np.roll(index, shift, axis) for axis in range(len(shape)) for shift in (1, -1)])
    return scipy.sparse.csr_array((rng.uniform(1, 2, len(targets)), (np.resize(index, len(targets)), targets)))


# Structure


@given(SEEDS)
def test_classes_and_periods(seed):
    chain = scattered(seed)
    graph, matrix = chain.to_networkx(), as_dense(chain.matrix)
    assert chain.communicating_classes == sorted(map(sorted, nx.strongly_connected_components(graph)))
    assert chain.recurrent_classes == sorted(map(sorted, nx.attracting_components(graph)))
    assert sorted(chain.recurrent_classes + chain.transient_classes) == chain.communicating_classes
    returns = np.array([np.linalg.matrix_power(matrix, t).diagonal() > 0 for t in range(30)])
    assert chain.periods.tolist() == [math.gcd(*returns[:, one[0]].nonzero()[0]) for one in chain.recurrent_classes]
    assert chain.is_ergodic == (np.linalg.matrix_power(matrix, 50) > 0).all()
    assert (chain.graph.toarray() == (matrix > 0)).all()


def test_cyclic_classes_come_in_the_order_visited():
    chain = random_walk(nx.DiGraph(["ac", "ad", "cb", "db", "ba"]), "abcd")
    assert (chain.period, chain.cyclic_classes, chain.is_irreducible) == (3, [["a"], ["c", "d"], ["b"]], True)


def test_many_classes_take_one_pass():
    pairs = jc.FiniteChain(scipy.sparse.kron(scipy.sparse.eye_array(50_000), [[0.9, 0.1], [0.3, 0.7]]))
    assert len(pairs.recurrent_classes) == 50_000 and pairs.is_reversible and pairs.is_aperiodic
    np.testing.assert_allclose(pairs.stationary_laws.sum(axis=0), np.tile([0.75, 0.25], 50_000))


# Laws


@pytest.mark.filterwarnings("ignore::jaxchains.Notice")
@given(SEEDS)
def test_limits_and_absorption(seed):
    chain = scattered(seed)
    limits = forever(chain.matrix)
    np.testing.assert_allclose([chain.limit(state) for state in chain.labels], limits, atol=1e-12)
    np.testing.assert_allclose(chain.absorption_probabilities @ chain.stationary_laws, limits, atol=1e-12)
    np.testing.assert_allclose(1 / chain.mean_return_times, limits.diagonal(), atol=1e-12)


@BOTH
def test_a_start_between_two_classes(form):
    chain = jc.FiniteChain(form(SPLIT))
    assert (chain.limit(0).tolist(), chain.absorbing_states, chain.mixing_time(start=0)) == ([0, 0.25, 0.75], [1, 2], 1)
    with pytest.raises(ValueError, match="2 recurrent classes"):
        chain.mixing_time()


def test_a_periodic_limit_is_named_a_mean():
    swing = jc.FiniteChain([[0, 0.5, 0.5], [0, 0, 1], [0, 1, 0]])
    with pytest.warns(jc.Notice, match="mean over time"):
        assert swing.limit(1).tolist() == [0, 0.5, 0.5]
    assert swing.mixing_time(start=0) == 1 and swing.mixing_time(0.6) == 1
    with pytest.warns(jc.Notice, match="stays 0.3 from"):
        assert swing.mixing_time(start_law=[0.4, 0.6, 0]) == math.inf


@given(SEEDS)
def test_elimination_keeps_the_digits_of_every_mass(seed):
    rng = np.random.default_rng(seed)
    matrix = jc.FiniteChain.from_counts(10.0 ** -rng.choice([0, 0, 9, 17, 30, 30, 30], (8, 8)) + np.eye(8)).matrix
    table, law = np.vectorize(Fraction)(matrix), [Fraction(1)]
    for k in range(7, 0, -1):
        table[:k, k] /= table[k, :k].sum()
        table[:k, :k] += np.outer(table[:k, k], table[k, :k])
    for k in range(1, 8):
        law.append(np.dot(law, table[:k, k]))
    np.testing.assert_allclose(jc.FiniteChain(matrix).stationary, [float(mass / sum(law)) for mass in law], rtol=1e-12)


def test_wells_behind_a_barrier_that_underflows():
    def wells(half):
        """Mirror images that drift apart. A few long moves break detailed balance."""
        drift = np.repeat([1e-3, 1], half)
        moves = scipy.sparse.diags_array([drift[::-1], drift], offsets=[-1, 1]).tolil()
        moves[2, 0] = moves[-3, -1] = 0.5
        return jc.FiniteChain.from_counts(moves)

    law = wells(200).stationary
    assert law[:200].sum() == pytest.approx(0.5) and law == pytest.approx(law[::-1])
    with pytest.raises(ValueError, match="too rarely"):
        _ = wells(2000).stationary


def shuffled_wells(half):
    drift, order = np.repeat([1e-30, 1], half), np.random.default_rng(0).permutation(2 * half + 1)
    moves = np.diag(drift[::-1], -1) + np.diag(drift, 1)
    moves[2, 0] = moves[-3, -1] = 0.5
    return jc.FiniteChain.from_counts(moves[order][:, order]).stationary[order.argsort()]


@pytest.mark.parametrize("half", [8, 15, 40])
def test_deep_wells_in_any_order_of_states(half):
    law = shuffled_wells(half)
    np.testing.assert_allclose(law, law[::-1], 1e-10, 1e-300)


def test_a_flip_below_the_least_normal_float():
    assert jc.FiniteChain([[1, 2.0**-1060], [3 * 2.0**-1060, 1]]).stationary == pytest.approx([0.75, 0.25])


def tangle(states, tail=0):
    """An expander that is not reversible, and from its last state a path whose masses fall by 1e-3 a step."""
    rng, index = np.random.default_rng(0), np.arange(states)
    weights = scipy.sparse.lil_array((states + tail,) * 2)
    weights[np.tile(index, 4), np.append(np.roll(index, 1), rng.integers(0, states, 3 * states))] = 1
    for state in range(states, states + tail):
        weights[state - 1, state], weights[state, state % 50] = 1e-3, 1
    return jc.FiniteChain.from_counts(weights)


@pytest.mark.parametrize(
    "build",
    [lambda: tangle(450, 60), lambda: jc.FiniteChain.from_counts(torus(22, 22)), lambda: tangle(450, 120)],
    ids=["iterated", "thinned", "underflows"],
)
def test_a_sparse_law_has_the_digits_of_the_dense_one(build):
    chain = build()
    np.testing.assert_allclose(chain.stationary, jc.FiniteChain(chain.matrix.toarray()).stationary, 1e-11, 1e-300)


def test_rare_states_of_a_large_chain_can_be_reversed():
    chain = tangle(4000, 40)
    np.testing.assert_allclose(chain.reversed().stationary, chain.stationary, rtol=1e-9)
    assert chain.mean_return_times[-1] / chain.mean_return_times[-2] == pytest.approx(1001, rel=1e-9)


def test_masses_lost_in_a_solvers_error_are_not_inverted_in_silence():
    rng, index = np.random.default_rng(0), np.arange(3600)
    ends = np.tile(index, 5), np.append(np.roll(index, 1), rng.integers(0, 3600, 4 * 3600))
    chain = jc.FiniteChain.from_counts(scipy.sparse.csr_array((1e-20 ** rng.random(5 * 3600), ends)))
    with pytest.warns(jc.Notice, match="too rare for their return times"):
        assert chain.mean_return_times.min() == 1 / chain.stationary.max()


def test_iteration_goes_on_where_the_solvers_fail(monkeypatch):
    matrix = jc.FiniteChain.from_counts(torus(15, 15, 15)).matrix
    solved = jc.FiniteChain(matrix).stationary
    monkeypatch.setattr("jaxchains.finite.solvers.ERROR_ALLOWED", 0)
    np.testing.assert_allclose(jc.FiniteChain(matrix).stationary, solved, rtol=1e-9)


def test_a_large_reversible_law_over_a_great_hill():
    law = jc.models.ehrenfest(10**5).stationary
    assert law @ (np.arange(10**5 + 1) - 50_000) ** 2.0 == pytest.approx(25_000, rel=1e-9)


@given(SEEDS)
def test_distance_curves(seed):
    chain = jc.FiniteChain(0.8 * np.eye(4) + 0.2 * random_matrix(4, seed))
    by_start = np.array([abs(np.linalg.matrix_power(chain.matrix, t) - chain.stationary).sum(1) / 2 for t in range(99)])
    np.testing.assert_allclose(chain.distances(98), by_start.max(axis=1), atol=1e-13)
    np.testing.assert_allclose(chain.distances(start=2, times=[3, 90]), by_start[[3, 90], 2], atol=1e-13)
    assert chain.mixing_time(0.2, 2) == (by_start[:, 2] > 0.2).sum()


@pytest.mark.parametrize("e", [1e-7, 1e-17])
def test_mixing_that_takes_very_long(e):
    chain = jc.FiniteChain([[1 - e, e], [3 * e, 1 - 3 * e]])
    rate = -math.log1p(-4 * e)
    assert chain.mixing_time() == pytest.approx(math.ceil(math.log(3) / rate), rel=1e-12)
    assert chain.mixing_time(0.1, 0) == pytest.approx(math.ceil(math.log(2.5) / rate), rel=1e-12)
    assert chain.relaxation_time == pytest.approx(1 / (4 * e), rel=1e-12)


@pytest.mark.parametrize("period", [2, 3, 5])
def test_a_periodic_chain_comes_within_its_own_floor(period):
    turn = np.kron(np.roll(np.eye(period), 1, axis=1), np.ones((3, 3)))
    for seed in range(10):
        chain = jc.FiniteChain.from_counts(turn * np.random.default_rng(seed).uniform(1, 2, turn.shape))
        assert chain.mixing_time((period - 1) / period) == 1


def test_questions_too_large_point_to_simulation(monkeypatch):
    ring = jc.FiniteChain(cycle(10_000, 0.3, 0.2))
    monkeypatch.setattr("jaxchains.finite.evolution._MOST_SEARCH", 10**6)
    for question in (
        ring.mixing_time,
        lambda: ring.mixing_time(start=0),
        lambda: ring.distances(5),
        lambda: ring.distances(2 * 10**9, 0),
        lambda: ring.distribution(10**9, 0),
        lambda: ring.spectral_gap,
    ):
        with pytest.raises(ValueError, match="tv_curve"):
            question()
    assert ring.dobrushin == 1 and ring.analyze().mixing_time is None


@given(SEEDS)
def test_a_maximal_coupling(seed):
    first, second = np.random.default_rng(seed).dirichlet(np.full(7, 0.3), 2)
    joint = as_dense(scattered(seed).maximal_coupling(first, second))
    np.testing.assert_allclose([joint.sum(axis=1), joint.sum(axis=0)], [first, second], atol=1e-15)
    assert joint.min() >= 0 and 1 - joint.trace() == pytest.approx(abs(first - second).sum() / 2)


@given(SEEDS)
def test_dobrushins_inequalities(seed):
    first, second = (jc.FiniteChain(random_matrix(5, seed + shift, 0.5)) for shift in (0, 1))
    assert first.dobrushin == pytest.approx(abs(first.matrix[:, None] - first.matrix).sum(axis=2).max() / 2)
    assert jc.FiniteChain(first.matrix @ second.matrix).dobrushin <= first.dobrushin * second.dobrushin + 1e-15
    assert first.dobrushin <= 1 - first.matrix.min(axis=0).max()


# Hitting


@given(SEEDS)
def test_hitting(seed):
    chain = scattered(seed)
    stopped = as_dense(chain.matrix).copy()
    stopped[:2] = np.eye(7)[:2]
    ends = forever(stopped)
    np.testing.assert_allclose(chain.hitting_probabilities(0, avoiding=1), ends[:, 0], atol=1e-12)
    times, sure = chain.mean_hitting_times([0, 1]), ends[:, :2].sum(axis=1) > 1 - 1e-9
    assert (np.isfinite(times) == sure).all()
    np.testing.assert_allclose(times[sure], ((np.arange(7) > 1) + stopped[:, sure] @ times[sure])[sure])


def test_a_mask_is_never_read_as_the_labels_0_and_1():
    chain, mask = birth_death([0.5] * 3, 0.5), [False, False, False, True]
    series = pd.Series(mask)[::-1]
    for given_as in (mask, tuple(mask), np.array(mask), jnp.array(mask), series, series.astype(object), dict(series)):
        assert chain.mean_hitting_times(given_as) == pytest.approx([12, 10, 6, 0])
    assert chain.analyze(targets=iter([3])).mean_hitting_times == pytest.approx([12, 10, 6, 0])
    assert jc.FiniteChain.from_counts(np.eye(4, k=1), absorbing=mask).absorbing_states == [3]
    with pytest.raises(ValueError, match="each of the 4 states"):
        chain.mean_hitting_times(mask[1:])


def test_booleans_may_be_labels_too():
    coin = jc.FiniteChain(WEATHER, [False, True])
    for given_as in (True, [True], [False, True], {True: True}):
        assert coin.mean_hitting_times(given_as) == pytest.approx([10, 0])
    pairs = jc.FiniteChain(WEATHER, [(False, True), (True, False)])
    assert pairs.mean_hitting_times((True, False)) == pytest.approx([10, 0])


@BOTH
def test_absorption_at_a_rate_near_rounding(form):
    e = 1e-14
    chain = jc.FiniteChain(form([[1 - 4 * e, e, 3 * e], [0, 1, 0], [0, 0, 1]]))
    assert chain.absorption_probabilities[0] == pytest.approx([0.25, 0.75], rel=1e-14)
    assert chain.limit(0) == pytest.approx([0, 0.25, 0.75], rel=1e-14)
    assert chain.mean_absorption_times == pytest.approx([2.5e13, 0, 0], rel=1e-14)


@BOTH
def test_the_way_out_of_a_well_is_right_or_refused(form):
    def urn(balls):
        return jc.FiniteChain(form(as_dense(jc.models.ehrenfest(balls).matrix)))

    assert urn(980).hitting_probabilities(0, avoiding=980)[490] == pytest.approx(0.5)
    with pytest.raises(ValueError, match="stays too long"):
        urn(1200).hitting_probabilities(0, avoiding=1200)


def test_a_long_gamblers_ruin():
    goal, fortune = 10**5, np.arange(10**5 + 1)
    bets = np.append(0, np.full(goal - 1, 0.5))
    game = birth_death(bets, bets[::-1])
    np.testing.assert_allclose(game.hitting_probabilities(fortune == goal), fortune / goal, rtol=1e-11)
    np.testing.assert_allclose(game.mean_absorption_times, fortune * (goal - fortune), rtol=1e-11)
    assert game.limit(30_000)[[0, -1]] == pytest.approx([0.7, 0.3], rel=1e-11)


@pytest.mark.parametrize("stay", [0.3, 1, 1.9272861859102979, 7])
def test_a_pivot_that_subtraction_leaves_subnormal(stay):
    moves = np.zeros((8, 8))
    moves[[0, 1, 2, 3, 4, 5, 6, 7], [6, 3, 4, 1, 5, 4, 2, 7]] = 1
    moves[[1, 3, 5, 6, 7], [0, 3, 7, 0, 3]] = 1e-180, stay, 1e-160, 1e-60, 1e-157
    times = jc.FiniteChain.from_counts(moves).mean_hitting_times(0)
    assert times[1:] == pytest.approx((2 + stay) * 1e180)


def test_hitting_against_a_drift():
    climb = birth_death(np.full(900, 0.25), 0.5)
    assert climb.mean_hitting_times(900)[0] == pytest.approx(2.0**903, rel=1e-11)
    with pytest.raises(ValueError, match="stays too long"):
        birth_death(np.full(1100, 0.25), 0.5).mean_hitting_times(1100)


@pytest.mark.parametrize("shape", [(100, 100), (5,) * 6], ids=["factorised", "iterated"])
def test_large_sparse_chains_agree_with_kacs_formula(shape):
    chain = jc.FiniteChain.from_counts(torus(*shape))
    law, matrix = chain.stationary, chain.matrix
    assert 1 + (matrix @ chain.mean_hitting_times(7))[7] == pytest.approx(1 / law[7], rel=1e-8)
    # As many excursions go from one state to another as come back.
    out = chain.hitting_probabilities(4000, avoiding=7)
    assert law[7] * (matrix @ out)[7] == pytest.approx(law[4000] * (matrix @ (1 - out))[4000], rel=1e-8)


# Reversibility


@given(SEEDS)
def test_flows_and_reversal(seed):
    chain = jc.FiniteChain(random_matrix(4, seed), "abcd")
    assert not chain.is_reversible and reversible(seed).is_reversible and chain.reversed().labels == list("abcd")
    np.testing.assert_allclose(chain.reversed().flows, chain.flows.T)
    np.testing.assert_allclose(jc.FiniteChain.from_flows(7 * chain.flows).matrix, chain.matrix)


def test_what_cannot_be_reversed():
    assert not jc.FiniteChain(SPLIT).is_reversible and not jc.FiniteChain(cycle(500, 0.25, 0.250001)).is_reversible
    with pytest.raises(ValueError, match=r"0 is transient.*reversed_run"):
        jc.FiniteChain(SPLIT).reversed()
    with pytest.raises(ValueError, match="for 0 they are 3 and 2"):
        jc.FiniteChain.from_flows([[1, 1], [2, 1]])


def test_a_small_circulation_far_from_the_first_state():
    moves = scipy.sparse.diags_array([1e-30, 0.5], offsets=[-1, 1], shape=(20_000, 20_000)).tolil()
    moves[-1, -3] = 1e-60
    for forward, is_reversible in ((0.25, True), (0.2501, False)):
        moves[-3, -1] = forward
        chain = jc.FiniteChain(moves + scipy.sparse.diags_array(1 - moves.sum(axis=1)))
        assert chain.is_reversible == is_reversible


def test_a_flow_that_underflows_is_reversed():
    chain = jc.FiniteChain([[1, 1e-200, 1e-200], [1, 0, 1e-200], [1, 0, 0]])
    assert chain.reversed().matrix[2, 1] == pytest.approx(1e-200, abs=0)


@BOTH
def test_lazy_and_slowed_chains(form):
    chain = jc.FiniteChain(form(reversible(0).matrix))
    slowed, weights = chain.slowed([1, 4], 0.1), chain.stationary * [1, 10, 1, 1, 10, 1]
    assert slowed.is_reversible and slowed.stationary == pytest.approx(weights / weights.sum())
    assert slowed.matrix[1, 4] == chain.matrix[1, 4] and slowed.matrix[1, 0] == 0.1 * chain.matrix[1, 0]
    assert scipy.sparse.issparse(slowed.matrix) == scipy.sparse.issparse(chain.lazy().matrix) == (form is not np.array)
    ring = jc.FiniteChain(form(np.roll(np.eye(3), 1, axis=1)))
    assert ring.lazy(0.2).is_ergodic and ring.lazy(0.2).matrix[0, 1] == 0.8
    # Without reversibility only the state with the exit gains.
    assert ring.slowed([0, 1], 0.5).stationary == pytest.approx([0.25, 0.5, 0.25])


@given(SEEDS, st.booleans(), st.sampled_from([0.01, 0.25, 0.7]))
def test_the_spectrum_brackets_the_mixing_time(seed, balanced, eps):
    chain = reversible(seed) if balanced else jc.FiniteChain(random_matrix(6, seed, 0.3))
    values = np.linalg.eigvals(chain.matrix)
    assert chain.spectral_gap == pytest.approx(1 - np.sort(values.real)[-2])
    assert chain.relaxation_time == pytest.approx(1 / (1 - np.sort(abs(values))[-2]))
    low, high = chain.mixing_bounds(eps)
    assert low <= chain.mixing_time(eps) <= high < math.inf
    assert not balanced or high <= math.ceil(chain.relaxation_time * math.log(1 / eps / chain.stationary.min()))


def test_bounds_allow_for_the_rounding_of_a_small_gap():
    for seed in range(3):
        flows = np.kron(np.eye(2), np.ones((2, 2))) * np.random.default_rng(seed).uniform(1, 2, (4, 4))
        flows[0, 2], flows[3, 1] = 1e-10, 1e-17
        chain = jc.FiniteChain.from_counts(flows)
        low = chain.mixing_bounds(0.25)[0]
        assert 0.998 < low * chain.spectral_gap / math.log(2) < 0.9999 and low <= chain.mixing_time()


def test_gaps_that_are_known():
    assert jc.FiniteChain([[0.999, 0.001], [0.001, 0.999]]).mixing_bounds() == (347, 520)
    urn = jc.models.ehrenfest(5000)
    assert (urn.spectral_gap, urn.mixing_bounds()) == (pytest.approx(2 / 5000), (math.inf, math.inf))
    odd = jc.FiniteChain(cycle(40_001, 0.5, 0.5))
    assert odd.absolute_spectral_gap == pytest.approx(2 * math.sin(math.pi / 80_002) ** 2, rel=1e-9, abs=0)
    assert random_walk(nx.hypercube_graph(12)).lazy().relaxation_time == pytest.approx(12)
    # A general eigenvalue solver is far off on a walk that drifts.
    ruin = birth_death(np.append(0, np.full(299, 0.3)), 0.6)
    assert ruin.spectral_gap == pytest.approx(0.9 - 2 * 0.18**0.5, rel=2e-3)


def test_a_gap_is_given_only_if_its_eigenvalue_is_firm():
    assert jc.FiniteChain(cycle(60, 0.5, 0.2)).spectral_gap == pytest.approx(0.7 * (1 - math.cos(math.pi / 30)))
    streak = np.eye(60)[np.minimum(np.arange(60) + 1, 59)] / 2 + np.eye(60)[0] / 2
    # All the other eigenvalues are 0, in one Jordan block, which rounding spreads into a wide circle.
    with pytest.raises(ValueError, match="rounding"):
        _ = jc.FiniteChain(streak).spectral_gap


def test_a_gap_below_rounding():
    flows = np.kron(np.eye(2), np.ones((3, 3)))
    flows[0, 3] = flows[3, 0] = 1e-18
    assert jc.FiniteChain.from_flows(flows).spectral_gap == pytest.approx(2e-18 / 9, rel=1e-6, abs=0)
    flows[0, 1] = 2
    with pytest.raises(ValueError, match="rounding"):
        _ = jc.FiniteChain.from_counts(flows).spectral_gap


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda chain: chain.mean_hitting_times("snow"), "targets 'snow' is not a state"),
        (lambda chain: chain.hitting_probabilities("dry", ["dry"]), "both a target"),
        (lambda chain: chain.mixing_time(1e-17), "rounding"),
        (lambda chain: chain.lazy(1), "stay"),
        (lambda chain: chain.maximal_coupling([1, 1], [1, 0]), "first must sum to 1"),
        (lambda chain: chain.analyze("snow"), "start 'snow'"),
    ],
)
def test_bad_questions(question, message):
    with pytest.raises(ValueError, match=message):
        question(jc.FiniteChain(WEATHER, ["dry", "wet"]))


# On one screen


def test_an_analysis_is_a_result(tmp_path):
    names = ["<b>$\\bad{$", "won", (0, 1)]
    found = jc.FiniteChain(SPLIT, names).analyze(names[0], targets="won")
    assert found.to_frame()["P(hits)"].tolist() == [0.25, 1, 0] and found.limit.tolist() == [0, 0.25, 0.75]
    assert "<b>" not in found._repr_html_() and found.stationary is None
    found.save(tmp_path / "analysis")
    assert repr(jc.load(tmp_path / "analysis")) == repr(found)
    axes = found.plot()
    axes.figure.canvas.draw()
    assert {text.get_text() for text in axes.texts} == {*map(str, names), "0.25", "0.75", "1"}
    with pytest.raises(ValueError, match="up to 20"):
        jc.models.ehrenfest(20).plot()


def test_the_command(tmp_path):
    def run(*words):
        return CliRunner().invoke(main, ["analyze", *map(str, words)], catch_exceptions=False)

    (table := tmp_path / "swing.csv").write_text(",10,20,30\n10,0,1,0\n20,0,0,1\n30,0,1,0\n")
    assert "period 2: 20, 30" in run(table).stdout and "never mixes" in run(table).stdout
    found = json.loads(run(table, "--target", 30, "--json").stdout)
    assert (found["stationary"], found["period"], found["mean_hitting_times"]) == ([0, 0.5, 0.5], 2, [2, 1, 0])
    assert run(table, "--start", 40).exit_code == 2
    large = run("ehrenfest", "--size", 3000, "--plot", tmp_path / "law.png").stdout
    assert "--start; `jaxchains mix`" in large and "relaxation time 3000" in large and len(large.splitlines()) < 25
    assert (tmp_path / "law.png").read_bytes().startswith(b"\x89PNG")


def test_a_molecule_is_reversible_and_its_bounds_hold():
    found = jc.read_chain(public("chains/msm_ala2_tProb.mtx")).analyze()
    assert found.is_reversible and found.mixing_bounds[0] <= found.mixing_time <= found.mixing_bounds[1]
