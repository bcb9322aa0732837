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
from jaxchains.annealing.mover import Scheduled
from jaxchains.backend import hardware
from jaxchains.engine.random import Keys
from jaxchains.engine.reducer import Several
from jaxchains.engine.run import Run
from jaxchains.ensemble.model import Prepared
from jaxchains.finite.chain import InhomogeneousChain
from jaxchains.models import hypercube
from jaxchains.models.decks import cycles, stopping
from jaxchains.models.spins import layout, textbook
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


def at_beta(problem):
    return problem.at(0.4).prepare().kernel


def annealer(problem):
    return Scheduled(problem.setup("anneal").mover, np.array([0.4], np.float32), np.int32(0))


def glass(sites, density, whole):
    rng = np.random.default_rng(0)
    couplings = rng.integers(-3, 4, (sites, sites)) if whole else rng.normal(size=(sites, sites))
    return jc.Ising(np.triu(couplings * (rng.random((sites, sites)) < density), 1), 1)


def sweeper(kind):
    problem = glass(9, 0.4, whole=False)
    return kernels.AllUp(kind.of(problem.J, problem.h, heat_bath=True), 9)


def walk(model):
    return model.prepare().kernel


def picture():
    return jc.models.NoisyImage(np.random.default_rng(0).random((5, 6)) < 0.5, 0.2)


def tour():
    return jc.Tour.from_points(np.random.default_rng(0).random((7, 2)))


# Each makes its kernel afresh, as the device in use would have it. The glasses are sparse on a CPU and dense on a GPU.
WITH_STATES = {
    "matrix": lambda: CHAIN.prepare(start=0).kernel,
    "matrices in turn": lambda: InhomogeneousChain([P, P @ P], cyclic=True).prepare(start=0).kernel,
    "spins in bits": lambda: at_beta(jc.Ising.lattice((8, 8))),
    "whole couplings": lambda: at_beta(glass(35, 0.6, whole=True)),
    "real couplings": lambda: at_beta(glass(35, 0.6, whole=False)),
    "sites in order": lambda: sweeper(textbook.InOrder),
    "sites at random": lambda: sweeper(textbook.AtRandom),
    "picture": lambda: annealer(picture()),
    "sampled tour": lambda: at_beta(tour()),
    "riffle": lambda: walk(jc.models.Riffle(11)),
    "top to random": lambda: walk(jc.models.TopToRandom(5)),
    "transpositions": lambda: walk(jc.models.RandomTranspositions(5)),
    "hypercube": lambda: walk(jc.models.Hypercube(35)),
    "queues": lambda: walk(jc.models.TandemQueue(0.3, [0.5, 0.6])),
    "tables": lambda: walk(jc.models.ContingencyTables([3, 4], [2, 2, 3])),
    **{name: CASES[name].kernel for name in ("packed", "pair", "ladder")},
}
LUMPED = {
    "ones": lambda: hypercube.Ones(walk(jc.models.Hypercube(35))),
    "marked cards": lambda: stopping.AllMarked(walk(jc.models.RandomTranspositions(5))),
    "cycle types": lambda: cycles.CycleTypes(walk(jc.models.RandomTranspositions(5))),
    "cards told apart": lambda: stopping.AllToldApart(walk(jc.models.Riffle(11))),
}


def keys_at(t):
    return Keys(jnp.uint32(t), jnp.arange(128, dtype=jnp.uint32))


def compiled(function):
    """As the engine has it, with the kernel's numbers as inputs. It is traced anew, for the device in use."""
    return jax.jit(lambda *arguments: function(*arguments))


@compiled
def three_steps(kernel, block, first):
    return jax.lax.fori_loop(first, first + 3, lambda t, old: kernel.step(old, kernel.draw(keys_at(t)), t), block)


def midway(kernel):
    return three_steps(kernel, compiled(type(kernel).start)(kernel, keys_at(99)), 0)


def unpacked(kernel, block):
    return jax.device_get(compiled(type(kernel).unpack)(kernel, block))


def packed(kernel, chains):
    return compiled(type(kernel).pack)(kernel, chains)


def form(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)


@pytest.mark.parametrize("name", WITH_STATES)
def test_take_undoes_show_in_any_integer_dtype(name):
    kernel = WITH_STATES[name]()
    block = midway(kernel)
    show, take = compiled(type(kernel).show), compiled(type(kernel).take)
    states = np.asarray(show(kernel, block))
    taken = take(kernel, states.astype(np.int16))
    assert same(show(kernel, taken), states) and form(taken) == form(block)
    if isinstance(kernel, Scheduled):
        np.testing.assert_allclose(kernel.inner.cost(taken), kernel.inner.cost(block), atol=1e-3)


@pytest.mark.parametrize("name", WITH_STATES | LUMPED)
def test_an_unpacked_block_goes_on_to_the_bit_and_suits_any_device(name, request):
    make = (WITH_STATES | LUMPED)[name]
    kernel = make()
    block = midway(kernel)
    chains = unpacked(kernel, block)
    assert {len(leaf) for leaf in jax.tree.leaves(chains)} == {128}
    again = packed(kernel, chains)
    assert form(again) == form(block)
    assert same(three_steps(kernel, again, 3), three_steps(kernel, block, 3))

    request.getfixturevalue("as_on_gpu")
    other = make()
    moved = packed(other, chains)
    assert form(moved) == form(jax.eval_shape(other.start, keys_at(0)))
    returned = unpacked(other, moved)
    assert form(returned) == form(chains) and same(returned, chains)


@pytest.mark.parametrize("name", ["spins in bits", "whole couplings", "real couplings", "picture", "sampled tour"])
def test_the_best_states_and_their_costs_survive_unpacking(name):
    kernel = WITH_STATES[name]()
    mover = kernel.inner
    earlier = midway(kernel)
    block = three_steps(kernel, earlier, 3)

    @compiled
    def best_of(mover, block, best):
        best = mover.better(block, best)
        return best, mover.show(best), mover.cost(best)

    best, *expected = best_of(mover, block, earlier)
    restored = [packed(mover, unpacked(mover, one)) for one in (earlier, best)]
    assert same(best_of(mover, *restored)[1:], expected)


@pytest.mark.parametrize(
    ("model", "good", "bad", "rule"),
    [
        (jc.Ising.lattice(3), [1, -1, 1], [1, 0, 1], "3 spins of"),
        (picture(), [1] * 30, [255] * 30, "30 spins of"),
        (tour(), range(7), [0] * 7, "an order of the cities 0 to 6"),
        (jc.models.Riffle(3), [2, 0, 1], [1, 2, 3], "an order of the cards 0 to 2"),
        (jc.models.Hypercube(2), [0, 1], [0, 0.5], "2 zeros and ones"),
        (jc.models.TandemQueue(0.3, [0.5, 0.6]), [0, 7], [0, 2**31], "a whole length"),
        (jc.models.ContingencyTables([1, 2], [2, 1]), [[1, 0], [1, 1]], [[1, 0], [0, 2]], "a table of counts"),
        (jc.models.ContingencyTables([1, 2], [2, 1]), [[1, 0], [1, 1]], [[2, -1], [0, 2]], "a table of counts"),
        (jc.models.ContingencyTables([1, 2], [2, 1]), [[1, 0], [1, 1]], [[1, 0], [1, np.nan]], "a table of counts"),
    ],
)
def test_a_model_checks_a_batch_of_states(model, good, bad, rule):
    states = model.check_states(np.array([good, good], float))
    assert states.dtype.kind == "i" and same(states, np.array([good, good]))
    with pytest.raises(ValueError, match=f"State 2 must be {rule}"):
        model.check_states(np.array([good, good, bad, bad]))
    with pytest.raises(ValueError, match=f"State 0 must be {rule}"):
        model.check_states(np.full(states.shape, "a"))
    with pytest.raises(ValueError, match=f"must have the shape .* Each must be {rule}"):
        model.check_states(np.array(good))


def test_checked_states_are_as_a_kernel_shows_them():
    assert tour().check_states(np.array([[5, 6, 0, 1, 2, 3, 4], range(7)])).tolist() == [[*range(7)]] * 2
    assert picture().check_states(np.ones((2, 5, 6))).shape == (2, 30)


def test_a_one_per_cent_bias_is_rejected():
    assert not has_its_law(finite(random_matrix(3), kernels.Sticky))
    assert not keeps_its_stationary_law(finite(P, kernels.Leaky))


def test_shared_noise_is_rejected():
    assert not has_independent_chains(finite(P, kernels.Twins))


def test_dependence_on_the_block_is_rejected(monkeypatch):
    assert not ignores_how_work_is_split(finite(P, kernels.BlockBound), monkeypatch)
