"""The classic models, each against its stationary law."""

import itertools
import math
from functools import reduce

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxchains as jc
from jaxchains import models
from jaxchains.extend import check_kernel
from jaxchains.finite.matrices import as_dense
from tests.support import fits, known, random_matrix

QUEUE = models.TandemQueue(0.2, [0.5, 0.4])
TABLES = models.ContingencyTables([3, 2, 4], [4, 3, 2])


def test_the_house_graph():
    house = known("house_graph")
    graph = nx.Graph(house["edges"])
    assert 12 * models.random_walk(graph).stationary == pytest.approx(house["walk_stationary_in_twelfths"])
    chain = models.metropolis(graph, house["metropolis_target_in_twelfths"])
    assert 12 * chain.stationary == pytest.approx(house["metropolis_target_in_twelfths"])
    rows = house["metropolis_row_1_in_sixths"], house["metropolis_row_2_in_sixths"]
    np.testing.assert_allclose(6 * chain.matrix[:2].toarray(), rows, rtol=1e-14)


def test_metropolis_is_aperiodic_unless_it_is_the_walk():
    star = nx.star_graph(7)
    assert models.metropolis(star, np.array([7, *[1] * 7]) / 14).period == 2
    assert models.metropolis(star, [7.001, *[1] * 7]).is_ergodic


@given(st.integers(0, 1000), st.booleans())
def test_metropolis_hastings_balances_any_proposal(seed, sparse):
    proposal, logs = random_matrix(5, seed), np.random.default_rng(seed).normal(0, 5, 5)
    proposal[0, 1] = 0
    proposal = jc.FiniteChain.from_counts(scipy.sparse.csr_array(proposal) if sparse else proposal)
    chain, flows = (
        models.metropolis_hastings(proposal, log_weights=logs + 5000),
        as_dense(proposal.matrix).T * np.exp(logs),
    )
    assert chain.is_reversible and scipy.sparse.issparse(chain.matrix) == sparse
    np.testing.assert_allclose(chain.stationary, np.exp(logs) / np.exp(logs).sum(), rtol=1e-10)
    assert chain.matrix[2, 3] * np.exp(logs[2]) == pytest.approx(min(flows[2, 3], flows[3, 2]))


def test_weights_of_zero_and_beyond_the_floats():
    assert models.metropolis(nx.path_graph(4), {0: 0, 1: 0, 2: 1, 3: 3}).stationary == pytest.approx([0, 0, 0.25, 0.75])
    with pytest.warns(jc.Notice, match="do not fit"):
        models.metropolis_hastings(np.full((2, 2), 0.5), log_weights=[0, -800])


def test_walks_on_weighted_and_directed_graphs():
    graph = nx.Graph([("a", "b", {"weight": 3}), ("b", "c")])
    assert 8 * models.random_walk(graph).stationary == pytest.approx([3, 4, 1])
    assert 4 * models.random_walk(graph, "bca", weight=None).stationary == pytest.approx([2, 1, 1])
    dead_end = scipy.sparse.coo_matrix([[0, 1, 3], [0, 0, 0], [1, 0, 0]])
    assert models.random_walk(dead_end, absorbing=1).mean_absorption_times == pytest.approx([7, 0, 8])


def test_birth_and_death():
    assert 7 * models.birth_death([0.2, 0.1], [0.4, 0.2]).stationary == pytest.approx([4, 2, 1])
    assert models.birth_death([1, 0.3, 0.1], [0.7, 0.9, 1]).period == 2


@given(st.lists(st.sampled_from([0, 1, 5]), min_size=1, max_size=6).filter(any))
def test_age_is_the_residual_lifetime_reversed(weights):
    law = np.trim_zeros(np.array(weights) / sum(weights), "b")
    residual, age = models.residual_lifetime(np.array(weights) / sum(weights)), models.age(law)
    tails = law[::-1].cumsum()[::-1]
    assert residual.stationary == pytest.approx(tails / tails.sum()) and residual.matrix[0] == pytest.approx(law)
    np.testing.assert_allclose(residual.reversed().matrix, age.matrix)


@pytest.mark.parametrize("shuffle", ["top_to_random", "random_transpositions"])
def test_eight_cards_mix_as_known(shuffle):
    answers, deck = known(f"{shuffle}_8"), models.shuffle_chain(shuffle, 8)
    curve = deck.distances(start=deck.labels[0], times=list(map(int, answers["tv"])))
    assert curve == pytest.approx(list(answers["tv"].values()), abs=1e-6)
    assert deck.mixing_time(start=deck.labels[-1]) == answers["mixing_time"]


def test_shuffles_go_the_right_way_round():
    riffle = models.shuffle_chain("riffle", 5)
    rising = 1 + (np.diff(np.argsort(riffle.labels)) < 0).sum(axis=1)
    assert riffle.distribution(2, riffle.labels[0]) == pytest.approx([math.comb(9 - r, 5) / 4**5 for r in rising])
    assert riffle.is_ergodic and riffle.stationary == pytest.approx(np.full(120, 1 / 120))
    top = models.shuffle_chain("top_to_random", 3)
    assert list(itertools.compress(top.labels, top.distribution(1, (2, 0, 1)))) == [(0, 1, 2), (0, 2, 1), (2, 0, 1)]


def test_the_kernel_of_tables_conforms():
    model, start = models.ContingencyTables([2, 1, 2], [3, 1, 1]), ((1, 1, 0), (1, 0, 0), (1, 0, 1))
    chain = model.finite_chain()
    laws = {"matrix": as_dense(chain.matrix), "initial": chain.distribution(0, start)}
    assert "it lowers for CUDA" in check_kernel(model, start=start, states=np.array(chain.labels), **laws)


def test_the_kernel_of_queues_conforms():
    model, start = models.TandemQueue(0.3, [0.5, 1.0, 0.8]), (1, 0, 1)
    assert "it lowers for CUDA" in check_kernel(model, start=start)
    # Queues are unbounded, so the matrix is right only until one could be full.
    chain, cell = model.finite_chain(4), jc.Histogram(lambda lengths: lengths @ np.array([16, 4, 1]), bins=64)
    assert chain.labels == list(itertools.product(range(4), repeat=3))
    counts = jc.simulate(model, chains=2**20, steps=2, start=start, observe=cell, seed=0).counts
    assert all(fits(counts[t], chain.distribution(t, start)) for t in range(3))


def test_a_table_of_many_cells_follows_its_matrix():
    model, start = models.ContingencyTables([1, 32], [1] * 33), np.array([np.arange(33) == 5, np.arange(33) != 5], int)
    final = jc.simulate(model, chains=10**5, steps=40, start=start, observe=jc.Final(), seed=0).final
    assert (final.sum(axis=1) == 1).all() and (final[:, 0].sum(axis=1) == 1).all()
    law = model.finite_chain().distribution(40, tuple(map(tuple, start.tolist())))
    assert fits(final[:, 0].sum(axis=0), law @ model.tables[:, 0])


@pytest.mark.parametrize("x64", [False, True])
def test_queues_settle_to_the_product_law(x64):
    queue, cap = models.TandemQueue(0.2, [0.5, 0.4, 0.9]), 6
    cell = jc.Histogram(lambda lengths: jnp.minimum(lengths, cap) @ (cap + 1) ** np.arange(2, -1, -1), (cap + 1) ** 3)
    with jax.enable_x64(x64):
        start = "stationary" if x64 else None
        run = jc.simulate(queue, chains=200_000, times=[0 if x64 else 499, 500], start=start, observe=cell, seed=0)
    margins = [np.append((1 - load) * load ** np.arange(cap), load**cap) for load in (0.5, 0.625, 5 / 18)]
    assert all(fits(counts, reduce(np.kron, margins)) for counts in run.counts)


def test_departures_are_bernoulli_and_independent_of_the_present():
    paths = jc.simulate(QUEUE, chains=10**6, steps=4, start="stationary", observe=jc.Paths(10**6), seed=0).paths
    for station, load in enumerate(QUEUE.loads):
        lengths = paths[..., station]
        departures = (np.diff(lengths) < 0) @ 2 ** np.arange(4)
        law = np.outer(reduce(np.kron, [[0.8, 0.2]] * 4), np.append((1 - load) * load ** np.arange(5), load**5))
        present, past = (np.bincount(6 * departures + np.minimum(lengths[:, t], 5), minlength=96) for t in (-1, 0))
        assert fits(present, law) and not fits(past, law)


def test_the_queue_as_a_sparse_matrix():
    chain = QUEUE.finite_chain(90)
    assert not chain.is_reversible and QUEUE.mean_lengths == pytest.approx([1, 5 / 3])
    np.testing.assert_allclose(chain.stationary, QUEUE.stationary_mass(chain.labels), atol=1e-13)


def test_an_unstable_queue_says_so_and_still_runs():
    with pytest.warns(jc.Notice, match="unstable.* station 1 has load 1"):
        queue = models.TandemQueue(0.2, [0.5, 0.25])
    for question in (lambda: queue.mean_lengths, lambda: queue.prepare("stationary")):
        with pytest.raises(ValueError, match="unstable"):
            question()
    with pytest.raises(ValueError, match=r"2\^31"):
        jc.simulate(queue, chains=100, steps=5, start=[2**31 - 1, 0], seed=0)


def test_the_walk_is_uniform_on_the_tables():
    count = known("contingency_tables_with_rows_(3,2,4)_and_columns_(4,3,2)")
    chain = TABLES.finite_chain()
    assert chain.is_ergodic and chain.stationary == pytest.approx(np.full(count, 1 / count))
    with jax.enable_x64():
        final = jc.simulate(TABLES, chains=200_000, steps=200, observe=jc.Final(), seed=0).final
    digits = 5 ** np.arange(8, -1, -1)
    codes, counts = np.unique(final.reshape(-1, 9) @ digits, return_counts=True)
    assert (codes == TABLES.tables.reshape(-1, 9) @ digits).all() and fits(counts, chain.stationary)


def test_tempering_counts_the_tables():
    with jax.enable_x64():
        ladder = jc.temper(TABLES.penalty(), sweeps=1000, rungs=6, seed=0, progress=False)
    assert abs(ladder.log_z - math.log(39)) < 4 * ladder.log_z_error < 0.04


@given(st.lists(st.integers(0, 2), min_size=6, max_size=6))
def test_every_table_is_listed(cells):
    table = np.reshape(cells, (2, 3))
    rows, columns = table.sum(axis=1), table.sum(axis=0)
    tops = [top for top in np.ndindex(*columns + 1) if sum(top) == rows[0]]
    assert list(map(tuple, models.ContingencyTables(rows, columns).tables[:, 0])) == tops


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.birth_death([0.5, 0.7], [0.5, 0.5]), "state 1 sum to 1.2"),
        (lambda: models.birth_death([0.5], [0.1, 0.2]), "shapes"),
        (lambda: models.random_walk(nx.DiGraph(["ab"])), "No move out of 'b'"),
        (lambda: models.metropolis(nx.path_graph(2), [1, -1]), "1 has -1"),
        (lambda: models.metropolis(nx.path_graph(2)), "either weights"),
        (lambda: models.metropolis(nx.empty_graph(2), [1, 1]), "no neighbour"),
        (lambda: models.age([0.5, 0.4]), "lifetimes must sum to 1"),
        (lambda: models.shuffle_chain("riffle", 9), "from 1 to 8"),
        (lambda: models.TandemQueue(0.2, [0.5, 1.5]), "service"),
        (lambda: QUEUE.prepare([1, 2, 3]), "2 stations"),
        (lambda: QUEUE.finite_chain(10**5), "too many"),
        (lambda: models.ContingencyTables([1, 2], [2, 2]), "rows sum to 3"),
        (lambda: TABLES.prepare(np.ones((3, 3))), "margins"),
        (lambda: models.ContingencyTables([200] * 4, [200] * 4).tables, "too many to list"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_lifetimes_may_be_the_frequencies_of_observed_ones():
    import pandas as pd

    law = pd.Series([1, 3, 3, 1]).value_counts(normalize=True)
    assert models.age(law).stationary == pytest.approx([0.5, 0.25, 0.25])
