"""One suite that every kernel passes, and that broken kernels fail."""

import itertools
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy import stats

import jaxchains as jc
from jaxchains.backend import hardware
from jaxchains.engine.reducer import Several
from jaxchains.engine.run import Run
from jaxchains.ensemble.model import Prepared
from jaxchains.models.spins import layout
from tests import kernels
from tests.support import fits, random_matrix, same

CHAINS = 2**20


class Case(NamedTuple):
    """A kernel that shows its states as 0..n-1, with its exact law."""

    kernel: Callable  # of a start law, or of nothing if `start` is given
    matrices: list  # of the first two steps
    start: np.ndarray | None = None
    x64: bool = False

    def begun(self):
        law = np.arange(len(self.matrices[0]), 0, -1) ** 2.0
        return (
            (self.kernel(), self.start) if self.start is not None else (self.kernel(law / law.sum()), law / law.sum())
        )


def finite(matrix, wrap=lambda kernel: kernel):
    dense = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    return Case(lambda law: wrap(jc.FiniteChain(matrix).prepare(start_law=law).kernel), [dense] * 2)


def users(step, matrix):
    def kernel(law):
        return jc.Chain(step, lambda key: jax.random.choice(key, len(law), p=jnp.asarray(law))).prepare().kernel

    return Case(kernel, [matrix] * 2)


def ragged():
    """Rows of 1 to 300 entries."""
    rng = np.random.default_rng(1)
    weights = rng.random((300, 300)) * (rng.random((300, 300)) < np.linspace(0, 1, 300)[:, None] ** 8)
    weights += np.roll(np.eye(300), 1, axis=1)
    return scipy.sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))


def spins(problem, beta=0.6, bitwise=False):
    """From all spins up, with heat-bath updates in the kernel's own order of sites."""
    with mock.patch.object(layout, "_FEWEST_FOR_BITS", 1 if bitwise else 99):
        kernel = problem.at(beta).prepare(start=1).kernel
    weights, codes = np.exp(-beta * problem.enumerated()[1]), np.arange(2 ** len(problem))
    matrix = np.eye(len(codes))
    for site in np.argsort(kernel.inner.number):
        flip = weights[codes ^ 1 << site] / (weights + weights[codes ^ 1 << site])
        matrix = matrix * (1 - flip) + (matrix * flip)[:, codes ^ 1 << site]
    return Case(lambda: kernels.Numbered(kernel), [matrix] * 2, np.eye(len(codes))[-1])


def dense_spins():
    with mock.patch.object(layout, "is_dense", lambda _: True):
        return spins(jc.Ising(np.triu(np.random.default_rng(0).normal(size=(3, 3)), 1), [0.3, 0, -1]))


def house():
    """Metropolis-Hastings on five states, proposing a neighbour at random."""
    walk = jc.FiniteChain.from_counts(
        [[0, 1, 1, 0, 0], [1, 0, 1, 1, 0], [1, 1, 0, 0, 1], [0, 1, 0, 0, 1], [0, 0, 1, 1, 0]]
    )
    degrees, weights = np.array([2.0, 3, 3, 2, 2]), np.array([4.0, 2, 2, 2, 2])

    def propose(key, x):
        y = walk.step(key, x)
        return y, jnp.log(degrees)[x] - jnp.log(degrees)[y]

    def kernel(law):
        problem = jc.Landscape(lambda x: -jnp.log(weights)[x], propose, 0, hastings=True)
        return problem.at(1.0).prepare(start=lambda key: jax.random.choice(key, 5, p=jnp.asarray(law))).kernel

    moves = walk.matrix * np.minimum(1, (weights / degrees) / (weights / degrees)[:, None])
    assert np.allclose(6 * moves[:2], [[0, 1, 1, 0, 0], [2, 0, 2, 2, 0]])
    return Case(kernel, [moves + np.diag(1 - moves.sum(axis=1))] * 2)


def thinning(founders=270, kept=(0.97, 0.2)):
    """A family in which nobody has more than one child. Its size has two digits at first, and then one."""
    sizes, process = np.arange(founders + 1), jc.Branching([[1 - p, p] for p in kept], founders)
    matrices = [stats.binom.pmf(sizes, sizes[:, None], p) for p in kept]
    return Case(lambda: process.prepare().kernel, matrices, np.eye(founders + 1)[-1], x64=True)


P = np.array([[0.0, 0.3, 0.7], [0.6, 0.1, 0.3], [0.5, 0.5, 0.0]])
CHAIN = jc.FiniteChain(P)
CAPPED_POISSON = np.array([[*stats.poisson(k + 1).pmf(range(3)), stats.poisson(k + 1).sf(2)] for k in range(4)])
SETTING = np.array([[0.75, 0.25], [0, 1]])
MEETING = np.array([np.outer(P[x], P[y]) if x != y else np.diag(P[x]) for x in range(3) for y in range(3)])
HALVES = np.array([0.5, 0.5, 0])

CASES = {
    "dense": finite(P),
    "dense, 70 states": finite(random_matrix(70, concentration=0.2)),
    "sparse": finite(ragged()),
    "unweighted graph": finite(jc.FiniteChain.from_counts(ragged() > 0).matrix),
    "user's step": users(lambda key, x: jax.random.categorical(key, jnp.log(P)[x]), P),
    "user's step with poisson": users(lambda key, x: jnp.minimum(jax.random.poisson(key, x + 1), 3), CAPPED_POISSON),
    "matrix inside a step": users(CHAIN.step, P),
    "matrix from uniforms": users(lambda key, x: CHAIN.step_from_uniform(jax.random.uniform(key), x), P),
    "spins in bytes": spins(jc.Ising([[0, 1, -2], [0, 0, 1], [0, 0, 0]], [1, 0, 0])),
    "spins with large couplings": spins(jc.Ising([[0, 301, -200], [0, 0, 100], [0, 0, 0]]), beta=0.004),
    "spins with real couplings": spins(jc.Ising([[0, 0.7, -(2**0.5)], [0, 0, 0], [0, 0, 0]], 0.3)),
    "dense spins": dense_spins(),
    "spins in bits, even degree": spins(jc.Ising.lattice(4, [[1, 1, -1, 1]]), bitwise=True),
    "spins in bits, odd degree": spins(jc.Ising(np.triu(-np.ones((4, 4)), 1)), bitwise=True),
    "landscape": house(),
    "branching": thinning(),
    "packed": Case(kernels.PackedBits, [np.kron(SETTING, SETTING)] * 2, np.eye(4)[0]),
    "pair": Case(
        lambda: kernels.Pair(CHAIN.prepare(start_law=HALVES).kernel, np.uint32(3)),
        [MEETING.reshape(9, 9)] * 2,
        np.kron(HALVES, HALVES),
    ),
    "ladder": Case(
        lambda: kernels.Ladder(np.array([2**31, 2**29], np.uint32)),
        [np.tile(np.kron([0.5, 0.5], [7 / 8, 1 / 8]), (4, 1)), np.eye(4)[[0, 2, 1, 3]]],
        np.eye(4)[0],
    ),
}
ALL = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def precision(request):
    wide = "case" in request.fixturenames and request.getfixturevalue("case").x64
    with jax.enable_x64(True) if wide else nullcontext():
        yield


def run_of(kernel, requests, chains, **options):
    model = Prepared(kernel, jax.ShapeDtypeStruct((), np.int32), None)
    return Run(
        kernel, Several([request.bind(model).observer for request in requests]), chains=chains, seed=7, **options
    )


def paths(kernel, chains=CHAINS, steps=2, **options):
    """Shape (times, chains)."""
    return run_of(kernel, [jc.Paths(chains)], chains, **options).advance(np.arange(steps + 1), steps).totals[0][0]


def joint(first, second, states):
    return np.bincount(first * states + second, minlength=states**2)


def has_its_law(case):
    kernel, law = case.begun()
    x, n = paths(kernel), len(law)
    first, second = case.matrices
    return (
        fits(joint(x[0], x[1], n), law[:, None] * first)
        and fits(joint(x[1], x[2], n), (law @ first)[:, None] * second)
        and fits(joint(x[0], x[2], n), law[:, None] * (first @ second))
    )


def keeps_its_stationary_law(case):
    law = jc.FiniteChain(case.matrices[0]).stationary
    return all(fits(np.bincount(states, minlength=len(law)), law) for states in paths(case.kernel(law)))


def has_independent_chains(case):
    kernel, law = case.begun()
    x, laws = paths(kernel), [law, law @ case.matrices[0], law @ case.matrices[0] @ case.matrices[1]]
    # Next door, in the next word and in the next block; at one time, and a step apart.
    for gap, first in itertools.product((1, 2, 32, 2**15), (0, 1)):
        groups = x.reshape(3, -1, gap)
        left, right = groups[:, first:-1:2].reshape(3, -1), groups[:, first + 1 :: 2].reshape(3, -1)
        for s, t in ((1, 1), (1, 2), (2, 1)):
            if not fits(joint(left[s], right[t], len(law)), np.outer(laws[s], laws[t])):
                return False
    return True


def ignores_how_work_is_split(case, monkeypatch):
    kernel, _ = case.begun()
    whole = paths(kernel, 3000, 40, workers=1)
    monkeypatch.setattr(hardware, "block_size", lambda *_: 192)
    monkeypatch.setattr(hardware, "wave_size", lambda _: 1024)
    return same(whole, paths(kernel, 3000, 40, workers=3))


@ALL
def test_one_step_law(case):
    assert has_its_law(case)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.start is None])
def test_stationary_law_is_unchanged(name):
    assert keeps_its_stationary_law(CASES[name])


@ALL
def test_chains_are_independent(case):
    assert has_independent_chains(case)


@ALL
def test_result_ignores_how_work_is_split(case, monkeypatch):
    assert ignores_how_work_is_split(case, monkeypatch)


@ALL
def test_lowers_for_cuda_and_its_fixed_loops_give_the_same_chains(case, request):
    kernel, law = case.begun()
    requests, times = [jc.Histogram(bins=len(law)), jc.Moments(), jc.Hitting(1), jc.Final()], np.array([0, 3, 50])
    usual = run_of(kernel, requests, 3000).advance(times, 70)
    request.getfixturevalue("as_on_gpu")
    run = run_of(case.begun()[0] if case.x64 else kernel, requests, 3000, every_step=False)
    fixed = run.advance(times, 70)
    assert same((fixed.totals[0], fixed.digests), (usual.totals[0], usual.digests))

    program = run.job.program
    module = jax.export.export(program.function, platforms=["cuda"])(*program.arguments).mlir_module()
    assert "callback" not in module
    if case is not CASES["user's step with poisson"]:  # whose rejection loop is the user's own
        assert not re.search(r"\bwhile\[", str(program.function.trace(*program.arguments).jaxpr))


def test_a_one_per_cent_bias_is_rejected():
    assert not has_its_law(finite(random_matrix(3), kernels.Sticky))
    assert not keeps_its_stationary_law(finite(P, kernels.Leaky))


def test_shared_noise_is_rejected():
    assert not has_independent_chains(finite(P, kernels.Twins))


def test_dependence_on_the_block_is_rejected(monkeypatch):
    assert not ignores_how_work_is_split(finite(P, kernels.BlockBound), monkeypatch)
