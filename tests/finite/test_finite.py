"""`FiniteChain`: its checks, its sampling tables and its exact answers."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxchains as jc
from jaxchains.finite import sampling
from jaxchains.finite.matrices import as_dense
from tests.support import WEATHER, fits, public, random_matrix, same


def cycle(states, forward=0.25, back=0.25):
    index = np.arange(states)
    targets = np.concatenate([index, (index + 1) % states, (index - 1) % states])
    return scipy.sparse.csr_array(
        (np.repeat([1 - forward - back, forward, back], states), (np.tile(index, 3), targets))
    )


def implied(table, row):
    """How many of the 2^64 draws lead from `row` to each state, read from the table in integer arithmetic."""
    packed = None if table.rows is None else int(table.rows[row])
    width = packed & -packed if packed else table.width
    offset = (packed - width) // 2 if packed else row * width
    draws = {}
    for slot in range(width):
        upper, other = divmod(int(table.high[offset + slot]), width)
        kept = upper << 32 | int(table.low[offset + slot])
        for choice, count in ((slot, kept), (other, 2**64 // width - kept)):
            state = int(table.targets[offset + choice]) if packed else choice
            draws[state] = draws.get(state, 0) + count
    return {state: Fraction(count, 2**64) for state, count in draws.items() if count}


@pytest.mark.parametrize("matrix", [[[0.1] * 10] * 10, np.full((41, 41), 1 / 41, np.float32), [[1]]])
def test_rounded_rows_are_accepted_and_stay_in_range(matrix):
    counts = jc.simulate(jc.FiniteChain(matrix), chains=10**5, steps=20, start=0, seed=0).counts
    assert (counts.sum(axis=1) == 10**5).all()
    assert fits(counts[1:].sum(axis=0), np.full(len(matrix), 1 / len(matrix)))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0.5, 0.4]], r"row 1 sums to 0\.9,"),
        ([[1, 0], [1.25, -0.25]], r"row 1, column 1 is -0\.25"),
        ([[1, 0], [np.nan, 1]], "row 1, column 0 is nan"),
        ([[1, 0, 0], [0, 1, 0]], r"square.*\(2, 3\)"),
        ([[0.9, 0.5], [0.1, 0.5]], "columns sum to 1.*transposed"),
    ],
)
def test_bad_matrices_are_refused_by_row_and_value(form, matrix, message):
    with pytest.raises(ValueError, match=message):
        jc.FiniteChain(form(matrix))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0], [1]],), "row 1 has length 1"),
        (([],), "square"),
        (("matrix.csv",), "read_chain"),
        ((np.eye(2, dtype=complex),), "complex"),
        ((WEATHER, ["a"]), "2 states but 1 labels"),
        ((WEATHER, ["a", "a"]), "'a' is given more than once"),
    ],
)
def test_other_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.FiniteChain(*arguments)


def test_a_chain_is_unaffected_by_later_edits():
    matrix = np.array(WEATHER)
    chain = jc.FiniteChain(matrix)
    matrix[0] = 0.5
    assert chain.matrix.tolist() == WEATHER
    with pytest.raises(ValueError, match="read-only"):
        chain.matrix[0, 0] = 1


def test_a_frame_is_matched_by_name():
    chain = jc.FiniteChain(pd.DataFrame({"wet": [0.1, 0.5], "dry": [0.9, 0.5]}, index=["dry", "wet"]))
    assert (chain.labels, chain.matrix.tolist()) == (["dry", "wet"], WEATHER)
    assert jc.FiniteChain(pd.DataFrame(WEATHER, columns=["dry", "wet"])).labels == ["dry", "wet"]
    assert jc.FiniteChain(pd.DataFrame(WEATHER, ["dry", "wet"], ["Wet", "Dry"])).matrix[0].tolist() == [0.1, 0.9]
    with pytest.raises(ValueError, match="'churned' sums to 0"):
        jc.FiniteChain(pd.DataFrame(WEATHER, ["active", "trial"], ["active", "churned"]))
    with pytest.warns(jc.Notice, match="same order"):
        assert jc.FiniteChain(pd.DataFrame(WEATHER, ["dry", "wet"], ["d", "w"])).matrix.tolist() == WEATHER


def test_a_cross_tabulation_is_its_sequence():
    seen = np.array([0, 1, 2, 1, 2, 1, 1, 2, 3])
    counted = jc.FiniteChain.from_counts(pd.crosstab(seen[:-1], seen[1:]), absorbing=3)
    assert same(counted.matrix, jc.FiniteChain.from_sequences(jnp.array(seen), absorbing=3).matrix)


def test_a_start_is_a_label_and_not_a_position():
    chain = jc.FiniteChain(WEATHER, labels=[1, 0])
    assert jc.simulate(chain, chains=5, steps=0, start=0).counts.tolist() == [[0, 5]]
    for bad, message in [({"start": 2}, "not a state"), ({"start": [0.5, 0.5]}, "start_law="), ({}, "start=")]:
        with pytest.raises((ValueError, TypeError), match=message):
            jc.simulate(chain, steps=1, **bad)


@pytest.mark.parametrize("law", [[0.25, 0.75], {"wet": 0.75, "dry": 0.25}, pd.Series({"wet": 0.75, "dry": 0.25})])
def test_start_law(law):
    chain = jc.FiniteChain(WEATHER, labels=["dry", "wet"])
    assert fits(jc.simulate(chain, chains=10**6, steps=0, start_law=law, seed=0).counts, [0.25, 0.75])


@pytest.mark.parametrize("law", [[0.5, 0.4], [1.5, -0.5], [1], [np.nan, 1], {5: 1}])
def test_bad_start_laws(law):
    with pytest.raises(ValueError, match="start_law"):
        jc.simulate(jc.FiniteChain(WEATHER), steps=1, start_law=law)


def test_from_counts_needs_to_be_told_what_absorbs():
    counts = [[3, 1], [0, 0]]
    with pytest.raises(ValueError, match=r"'D'.*absorbing=\['D'\]"):
        jc.FiniteChain.from_counts(counts, ["A", "D"])
    with pytest.raises(ValueError, match="'A' is declared absorbing"):
        jc.FiniteChain.from_counts(counts, ["A", "D"], absorbing=["A", "D"])
    for absorbing in ("D", ["D"], True):
        assert jc.FiniteChain.from_counts(counts, ["A", "D"], absorbing=absorbing).matrix.tolist() == [
            [0.75, 0.25],
            [0, 1],
        ]


@pytest.mark.parametrize(
    ("observed", "labels", "matrix"),
    [
        ("abbab", ["a", "b"], [[0, 1], [0.5, 0.5]]),
        ([["b", "a"], ["b", "b"], [], ["a", "b"]], ["a", "b"], [[0, 1], [0.5, 0.5]]),
        ([10, 2, None, 2, 10, 10], [2, 10], [[0, 1], [0.5, 0.5]]),
        (np.array([[0, 1, 1], [1, 0, 1]]), [0, 1], [[0, 1], [0.5, 0.5]]),
        (pd.Series(["x", "y", "x"], index=[5, 6, 7]), ["x", "y"], [[0, 1], [1, 0]]),
        ([np.array([0, 1, 1]), jnp.array([1, 0, 1])], [0, 1], [[0, 1], [0.5, 0.5]]),
        ([np.array([0, 1, 1]), np.array([1, 0, np.nan, 0])], [0, 1], [[0, 1], [0.5, 0.5]]),
        (pd.Series([["x", "y"], ["y", "x"]]), ["x", "y"], [[0, 1], [1, 0]]),
        (pd.Series(["x", "y", "x", None, "x"], dtype="category"), ["x", "y"], [[0, 1], [1, 0]]),
        (pd.Series([3, 4, None, 4, 3], dtype="Int64"), [3, 4], [[0, 1], [1, 0]]),
        (list(np.array([0, 5, 0], "M8[ns]")), [pd.Timestamp(0), pd.Timestamp(5)], [[0, 1], [1, 0]]),
        (np.array([1, 2, 1], ">i4"), [1, 2], [[0, 1], [1, 0]]),
        (np.tile([7, 9, 9], 10), [7, 9], [[0, 1], [9 / 19, 10 / 19]]),
        (pd.DataFrame({"rain": ["x", "y", "x"]}), ["x", "y"], [[0, 1], [1, 0]]),
    ],
)
def test_from_sequences(observed, labels, matrix):
    chain = jc.FiniteChain.from_sequences(observed)
    assert (chain.labels, chain.matrix.tolist()) == (labels, matrix)


@given(
    st.lists(st.sampled_from([0, 1e-12, 1e-9, 1e-3, 0.25, 1 / 3, 1, 7]), min_size=1, max_size=70).filter(any),
    st.booleans(),
)
def test_tables_imply_every_probability(weights, sparse):
    law = np.array(weights) / sum(weights)
    table = sampling.table_of_law(law) if sparse else sampling.table_of(law[None])
    draws = implied(table, 0)
    assert set(draws) == set(np.flatnonzero(law))
    assert all(abs(share - Fraction(law[state])) <= max(2**-63, 1e-13 * law[state]) for state, share in draws.items())


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_table_built_in_batches_on_threads(form):
    rng = np.random.default_rng(0)
    weights = rng.choice([1, 1, 2, 1e-9], (800, 800)) * (rng.random((800, 800)) < rng.random((800, 1)) ** 2)
    matrix = jc.FiniteChain.from_counts(form(weights), absorbing=True).matrix
    table = sampling.table_of(matrix)
    for row in range(0, 800, 21):
        law, draws = as_dense(matrix[[row]])[0], implied(table, row)
        np.testing.assert_allclose([float(draws.get(state, 0)) for state in range(800)], law, 1e-12, 2**-63)


def test_tiny_entries_are_right_to_one_in_a_million():
    draws = implied(sampling.table_of(np.array([[1 - 1e-9 - 1e-12, 1e-9, 1e-12]])), 0)
    assert [float(draws[1]), float(draws[2])] == pytest.approx([1e-9, 1e-12], rel=1e-6, abs=0)


def test_the_second_word_decides_a_tie():
    table = sampling.table_of(np.array([[1 - 1e-12, 1e-12]]))
    boundary = int(implied(table, 0)[1] * 2**64)
    rows, high = jnp.zeros(256, jnp.uint32), jnp.ones(256, jnp.uint32)
    low = jnp.arange(256, dtype=jnp.uint32) + (boundary - 100)
    assert table.pick_for_block(rows, high, lambda: low).tolist() == [1] * 100 + [0] * 156


def test_an_even_row_is_cut_at_exact_thirds():
    table = sampling.table_of(jc.FiniteChain.from_counts(cycle(300) > 0).matrix)
    for third in (1, 2):
        high, low = divmod(-(-third * 2**64 // 3), 2**32)
        lows = jnp.arange(256, dtype=jnp.uint32) + np.uint32(low - 100)
        picked = table.pick_for_block(jnp.ones(256, jnp.uint32), jnp.full(256, np.uint32(high)), lambda lows=lows: lows)
        assert picked.tolist() == [third - 1] * 100 + [third] * 156


def test_a_zero_is_never_entered_even_at_the_extreme_draws():
    chain = jc.FiniteChain([[0.5, 0.499999, 0], [0, 1, 0], [0, 0.5, 0.5]])
    table = sampling.table_of(chain.matrix)
    words = np.array([0, 1, 2, 3, 2**31, *range(2**32 - 4, 2**32)], np.uint32)
    high, low = (grid.ravel() for grid in np.meshgrid(words, words))
    assert set(implied(table, 0)) == set(table.pick(np.zeros_like(high), high, low).tolist()) == {0, 1}
    assert chain.step_from_uniform(jnp.array([0, 1.0]), jnp.array([[0], [1], [2]])).tolist() == [[0, 1], [1, 1], [1, 2]]


def test_uniforms_are_inverted_in_state_order():
    matrix = random_matrix(9, concentration=0.3)
    uniforms = np.linspace(0, 0.9999, 1001, dtype=np.float32)
    expected = [np.searchsorted(row.cumsum(), uniforms.astype(float), "right") for row in matrix]
    assert same(jc.FiniteChain(matrix).step_from_uniform(uniforms, np.arange(9)[:, None]), np.array(expected))


def test_invalid_input_to_a_step_is_loud():
    chain = jc.FiniteChain(WEATHER)
    assert chain.step(jax.random.key(0), jnp.array([-1, 2])).tolist() == [-1, -1]
    assert chain.step_from_uniform(jnp.array([np.nan, -0.1, 1.1]), 0).tolist() == [-1, -1, -1]
    with pytest.raises(TypeError, match="index"):
        chain.step(jax.random.key(0), "dry")


@pytest.mark.parametrize("matrix", [random_matrix(1000), cycle(1000)], ids=["dense", "sparse"])
def test_a_chain_inside_a_step_takes_the_same_path(matrix):
    chain, options = jc.FiniteChain(matrix), {"chains": 40_000, "steps": 200, "observe": jc.Final(), "seed": 1}
    assert same(jc.simulate(chain, start=5, **options).final, jc.simulate(jc.Chain(chain.step, 5), **options).final)


def test_a_portfolio_with_correlated_ratings():
    ratings = jc.FiniteChain([[0.9, 0.1], [0, 1]])

    def step(key, firms):
        market, *own = jax.random.normal(key, (3,))
        return ratings.step_from_uniform(jax.scipy.stats.norm.cdf(0.6 * market + 0.8 * jnp.array(own)), firms)

    run = jc.simulate(
        jc.Chain(step, np.zeros(2, int)), chains=10**6, times=[1], observe=jc.Histogram(jnp.sum, 3), seed=0
    )
    both = stats.multivariate_normal(cov=[[1, 0.36], [0.36, 1]], seed=0).cdf(stats.norm.ppf([0.1, 0.1]))
    assert fits(run.counts, [0.8 + both, 0.2 - 2 * both, both])


def test_sparse_memory_follows_the_non_zeros():
    leaves = np.arange(1, 10**5 + 1)
    star = scipy.sparse.coo_array((np.ones(10**5), (0 * leaves, leaves)), shape=(10**5 + 1,) * 2)
    for matrix in (cycle(10**6), jc.FiniteChain.from_counts(star + star.T).matrix):
        chain = jc.FiniteChain(matrix)
        assert sum(leaf.nbytes for leaf in jax.tree.leaves(chain.prepare(start=0).kernel)) < 40 * matrix.nnz
        run = jc.simulate(chain, chains=3 * 10**6, times=[3], start=0, seed=0)
        assert fits(run.counts, chain.distribution(3, 0))
        np.testing.assert_allclose(chain.stationary @ matrix, chain.stationary, rtol=1e-9)


@pytest.mark.parametrize("states", [2, 64, 65, 200])
def test_stationary_law_of_a_dense_chain(states):
    chain = jc.FiniteChain(random_matrix(states, concentration=0.1))
    np.testing.assert_allclose(chain.stationary @ chain.matrix, chain.stationary, rtol=1e-12)
    assert chain.stationary.sum() == pytest.approx(1)


def test_stationary_law_with_entries_below_rounding():
    e = 1e-17
    assert jc.FiniteChain([[1 - e, e], [3 * e, 1 - 3 * e]]).stationary == pytest.approx([0.75, 0.25], rel=1e-14)


def test_stationary_law_that_spans_more_than_the_floats():
    np.testing.assert_allclose(
        jc.models.ehrenfest(5000).stationary, stats.binom(5000, 0.5).pmf(range(5001)), rtol=1e-9, atol=1e-300
    )
    climb = np.eye(60, k=1) + 1e-9 * np.eye(60, k=-1) + 1e-12 * np.eye(60, k=2)
    climb[-1, -1] = 1
    assert jc.FiniteChain.from_counts(climb).stationary[-2:] == pytest.approx([1e-9, 1], rel=1e-6)


def test_stationary_law_of_large_irreversible_chains():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.1, 0.9, 20_000)
    ring = scipy.sparse.diags_array(1 - rates) + scipy.sparse.diags_array(rates) @ cycle(20_000, 1, 0)
    np.testing.assert_allclose(jc.FiniteChain(ring).stationary, (1 / rates) / (1 / rates).sum(), rtol=1e-8)
    tangle = jc.FiniteChain.from_counts(ring + scipy.sparse.random_array((20_000,) * 2, density=2e-4, rng=rng))
    np.testing.assert_allclose(tangle.stationary @ tangle.matrix, tangle.stationary, rtol=1e-9)


def two_wells(well):
    wells = scipy.sparse.block_diag([well] * 2).tolil()
    wells[0, well.shape[0]], wells[well.shape[0], 0] = 1e-17, 3e-17
    return jc.FiniteChain(wells)


def test_thin_wells_keep_their_rare_crossings():
    assert two_wells(cycle(2000, 0.5, 0)).stationary == pytest.approx(np.repeat([0.75, 0.25], 2000) / 2000, rel=1e-12)


def test_a_stationary_law_that_cannot_be_trusted_is_refused():
    with pytest.raises(ValueError, match="too rarely"):
        _ = two_wells(scipy.sparse.kron(cycle(45, 0.4, 0.2), cycle(45))).stationary


def test_stationary_law_of_a_molecule():
    chain = jc.read_chain(public("chains/msm_ala2_tProb.mtx"))
    np.testing.assert_allclose(
        chain.stationary, np.loadtxt(public("chains/msm_ala2_Populations.dat")), atol=1e-12, rtol=0
    )


def test_several_classes_and_a_period():
    split = jc.FiniteChain([[0, 0.25, 0.75], [0, 1, 0], [0, 0, 1]])
    assert split.stationary_laws.tolist() == [[0, 1, 0], [0, 0, 1]]
    with pytest.raises(ValueError, match="stationary_laws"):
        _ = split.stationary
    swing = jc.FiniteChain([[0, 1, 0], [0, 0, 1], [0, 1, 0]], labels=[10, 20, 30])
    assert (swing.stationary.tolist(), swing.period, swing.recurrent_classes) == ([0, 0.5, 0.5], 2, [[20, 30]])
    with pytest.warns(jc.Notice, match="never mixes: it has period 2"):
        assert swing.mixing_time() == np.inf


@pytest.mark.parametrize(("flip", "time"), [(0.5, 1), (0.1, 4), (0.001, 347), (1e-7, 3_465_736)])
def test_exact_mixing_time(flip, time):
    chain = jc.FiniteChain([[1 - flip, flip], [flip, 1 - flip]])
    assert chain.mixing_time() == time
    assert chain.distribution(time, 0)[0] == pytest.approx((1 + (1 - 2 * flip) ** time) / 2)


@given(st.integers(0, 1000), st.sampled_from([0.01, 0.25, 0.6]))
def test_the_worst_start_is_the_last_to_mix(seed, eps):
    chain = jc.FiniteChain(0.9 * np.eye(5) + 0.1 * random_matrix(5, seed))
    distances = [abs(np.linalg.matrix_power(chain.matrix, t) - chain.stationary).sum(axis=1) / 2 for t in range(200)]
    times = (np.array(distances) > eps).sum(axis=0)
    assert chain.mixing_time(eps) == times.max() == times[chain.worst_start(eps)]


@pytest.mark.parametrize("observed", [5, [[1, 2, 1], 3], {"ann": [1, 2, 1], "bob": [2, 1]}, {1, 2, 3}])
def test_what_has_no_order_is_not_a_sequence(observed):
    with pytest.raises(TypeError, match="one sequence of states"):
        jc.FiniteChain.from_sequences(observed, absorbing=True)
