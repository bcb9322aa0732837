"""Finite chains: building them, their exact answers, and short runs of large ones. Each call starts from the matrix."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
from quantecon import MarkovChain
from scipy.sparse.linalg import bicgstab, eigs, eigsh, spsolve

import jaxchains as jc
from benchmarks.survey.case import Case, command, python

Finite, close = jc.FiniteChain, partial(np.allclose, rtol=1e-6, atol=1e-14)
rng = np.random.default_rng(0)

ANALYSIS = """
import sys, numpy as np, quantecon
P = np.loadtxt(sys.argv[1], delimiter=",")
chain = quantecon.MarkovChain(P)
law, period, values, power, time = chain.stationary_distributions[0], chain.period, np.linalg.eigvals(P), P, 1
while abs(power - law).sum(axis=1).max() > 0.5:
    power, time = power @ P, time + 1
print(law.tolist())
"""


def dense(*shape: int) -> np.ndarray:
    """A random matrix, or a stack of them."""
    return rng.dirichlet(np.ones(shape[-1]), shape)


def walk(targets: Any, undirected: bool = False) -> Any:
    """With random weights on the edges from each state to the entries of its column of `targets`."""
    sources = np.resize(np.arange(len(targets[0])), np.size(targets))
    weights = sp.csr_array((rng.uniform(1, 2, len(sources)), (sources, np.ravel(targets))))
    return Finite.from_counts(weights + weights.T if undirected else weights).matrix


def torus(*shape: int) -> list[np.ndarray]:
    index = np.arange(np.prod(shape)).reshape(shape)
    return [np.roll(index, shift, axis).ravel() for axis in range(len(shape)) for shift in (1, -1)]


def expander(states: int, skew: int = 1) -> list[np.ndarray]:
    """A ring with random chords. With a `skew` above 1, they crowd on to a few hubs."""
    return [np.roll(np.arange(states), 1), *(states * rng.random((4, states)) ** skew).astype(int)]


def iterated(system: Any, load: np.ndarray) -> np.ndarray:
    return bicgstab(system, load, rng.random(len(load)), rtol=1e-10)[0]


def solved(P: Any, solve: Any, transposed: bool) -> np.ndarray:
    """The stationary law if `transposed`, and otherwise the mean times to hit state 0."""
    states = P.shape[0]
    system = (sp.eye_array(states - 1) if sp.issparse(P) else np.eye(states - 1)) - P[1:, 1:]
    if not transposed:
        return np.append(0, solve(system, np.ones(states - 1)))
    law = np.append(1, solve(system.T, (np.eye(1, states)[0] @ P)[1:]))
    return law / law.sum()


def leading_vector(P: Any) -> np.ndarray:
    vector = eigs(P.T, 1, tol=1e-12)[1][:, 0].real
    return vector / vector.sum()


def stepped(matrices: Any, states: int) -> np.ndarray:
    law = np.eye(1, states)[0]
    for matrix in matrices:
        law = law @ matrix
    return law


def stationary(name: str, P: Any, against: str, peer: Any) -> Case:
    return Case(f"Stationary law; {name}", lambda: Finite(P).stationary, against, partial(peer, P), close)


def hitting(name: str, P: Any, against: str, solve: Any) -> Case:
    peer = partial(solved, P, solve, False)
    return Case(f"Mean hitting times; {name}", lambda: Finite(P).mean_hitting_times(0), against, peer, close)


def run(name: str, P: Any, chains: int, steps: int) -> Case:
    def ours() -> np.ndarray:
        return jc.simulate(Finite(P), chains=chains, steps=steps, start=0, observe=jc.Final()).final

    def peer() -> np.ndarray:
        return MarkovChain(P).simulate_indices(steps + 1, init=0, num_reps=chains)[:, -1]

    def agree(first: np.ndarray, second: np.ndarray) -> bool:
        return abs(first.mean() - second.mean()) < 8 * second.std() / chains**0.5

    return Case(f"Tables, then {chains:,} chains for {steps} steps; {name}", ours, "QuantEcon", peer, agree)


def building() -> Iterator[Case]:
    def counted(paths: Any) -> np.ndarray:
        codes = pd.factorize(np.ravel(paths), sort=True)[0].reshape(np.shape(paths))
        counts = np.bincount((20 * codes[..., :-1] + codes[..., 1:]).ravel()).reshape(20, 20)
        return counts / counts.sum(axis=1, keepdims=True)

    def observed(name: str, paths: Any) -> Case:
        peer = partial(counted, paths)
        return Case(f"`from_sequences`; {name}", lambda: Finite.from_sequences(paths).matrix, "pandas", peer, close)

    yield observed("one of 2e6 integers", rng.integers(0, 20, 2 * 10**6))
    yield observed("20,000 lists of 10 letters", rng.choice(list("abcdefghijklmnopqrst"), (20_000, 10)).tolist())
    graph = nx.barabasi_albert_graph(20_000, 3, seed=0)
    yield Case(
        "`random_walk` and its law; a NetworkX graph of 20,000 nodes",
        lambda: jc.models.random_walk(graph).stationary,
        "`pagerank`",
        lambda: list(nx.pagerank(graph, alpha=1, tol=1e-15, max_iter=1000).values()),
        close,
    )


def answers() -> Iterator[Case]:
    def gth(P: np.ndarray) -> np.ndarray:
        return MarkovChain(P).stationary_distributions[0]

    direct, krylov = (partial(solved, solve=solve, transposed=True) for solve in (spsolve, iterated))
    large, tangle, line = dense(2000), walk(expander(200_000)), walk(torus(100_000), undirected=True)
    for states in (2, 100):
        yield stationary(f"{states} states", dense(states), "QuantEcon", gth)
    yield stationary("2,000 dense", large, "`solve`", partial(solved, solve=np.linalg.solve, transposed=True))
    yield stationary("an expander of 2,000", walk(expander(2000)), "`eigs`", leading_vector)
    yield stationary("an expander of 200,000", tangle, "`eigs`", leading_vector)
    yield stationary("a 30 x 30 x 30 torus", walk(torus(30, 30, 30)), "`bicgstab`", krylov)
    yield stationary("a 200 x 200 torus", walk(torus(200, 200)), "`spsolve`", direct)
    yield hitting("2,000 dense", large, "`solve`", np.linalg.solve)
    yield hitting("a ring of 100,000", line, "`spsolve`", spsolve)
    yield hitting("100,000 with hubs", walk(expander(100_000, 6), undirected=True), "`bicgstab`", iterated)
    yield Case(
        "Period; an expander of 200,000",
        lambda: Finite(tangle).period,
        "QuantEcon",
        lambda: MarkovChain(tangle).period,
        close,
    )
    medium, undirected = dense(600), walk(expander(20_000), undirected=True)
    yield Case(
        "Spectral gap; 600 dense",
        lambda: Finite(medium).spectral_gap,
        "`eigvals`",
        lambda: 1 - np.sort(np.linalg.eigvals(medium).real)[-2],
        close,
    )
    yield Case(
        "Spectral gap; a reversible expander of 20,000",
        lambda: Finite(undirected).spectral_gap,
        "`eigsh`",
        lambda: 1 - eigsh((undirected * undirected.T).sqrt(), 2, which="LA", tol=1e-10)[0][0],
        close,
    )
    slow = Finite(walk(torus(20, 20))).lazy().matrix.toarray()

    def mixing_time() -> int:
        law, power, time = gth(slow), slow, 1
        while abs(power - law).sum(axis=1).max() > 0.5:
            power, time = power @ slow, time + 1
        return time

    yield Case("Mixing time, worst start; 400 states", lambda: Finite(slow).mixing_time(), "NumPy", mixing_time, close)


def changing() -> Iterator[Case]:
    days = dense(20_000, 5)
    yield Case(
        "A law after 20,000 different matrices",
        lambda: jc.models.InhomogeneousChain(days).distribution(len(days), 0),
        "NumPy",
        lambda: stepped(days, 5),
        close,
    )
    yield Case(
        "A law after 10,000 cycles of 12 matrices",
        lambda: jc.models.InhomogeneousChain(days[:12], cyclic=True).distribution(120_000, 0),
        "`matrix_power`",
        lambda: np.linalg.matrix_power(np.linalg.multi_dot(days[:12]), 10_000)[0],
        close,
    )


def tables(side: int, chains: int, steps: int) -> Case:
    model, start = jc.models.ContingencyTables([side] * side, [side] * side), np.ones((side, side), np.int32)

    def peer() -> np.ndarray:
        cells, each = np.tile(start, (chains, 1, 1)), np.arange(chains)
        for _ in range(steps):
            top, left = corner = rng.integers(0, side, (2, chains))
            bottom, right = (corner + rng.integers(1, side, (2, chains))) % side
            unit = (cells[each, top, left] > 0) & (cells[each, bottom, right] > 0)
            cells[each, [top, bottom], [left, right]] -= unit
            cells[each, [top, bottom], [right, left]] += unit
        return cells

    return Case(
        f"`ContingencyTables`, {side} x {side}; {chains:,} chains for {steps:,} steps",
        lambda: jc.simulate(model, chains=chains, steps=steps, start=start, observe=jc.Final()).final,
        "NumPy",
        peer,
        lambda ours, theirs: abs(ours.var() / theirs.var() - 1) < 0.01,
    )


def cases() -> Iterator[Case]:
    yield from building()
    yield from answers()
    yield from changing()
    yield run("2 states", dense(2), 100_000, 100)
    yield run("5,000 dense", dense(5000), 10_000, 300)
    yield run("an expander of 1e6", walk(expander(10**6)), 10_000, 300)
    yield run("200,000 with a hub of 1e5", walk(expander(200_000, 60), undirected=True), 10_000, 300)
    yield tables(60, 1000, 2000)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(table := Path(folder, "chain.csv"), dense(100), delimiter=",")
        yield Case(
            "`jaxchains analyze`; 100 states",
            command("analyze", table, "--json"),
            "A QuantEcon script",
            python("-c", ANALYSIS, table),
            lambda ours, theirs: close(json.loads(ours)["stationary"], json.loads(theirs)),
        )
