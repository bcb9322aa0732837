"""Exact answers for finite chains: beside QuantEcon, and on large sparse chains."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import jaxchains as jc
from benchmarks.harness import Row, medians, seconds

# Each operation starts from the matrix, since both libraries keep what they have found.
OPERATIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "stationary laws": (lambda ours: ours.stationary_laws, lambda theirs: theirs.stationary_distributions),
    "classes": (
        lambda ours: (ours.communicating_classes, ours.recurrent_classes),
        lambda theirs: (theirs.communication_classes, theirs.recurrent_classes),
    ),
    "period": (lambda ours: np.lcm.reduce(ours.periods), lambda theirs: theirs.period),
}


def matrices(states: int) -> Iterator[tuple[str, Any]]:
    rng, index = np.random.default_rng(0), np.arange(states)
    weights, ring = rng.random((states, states)), np.roll(np.eye(states), 1, axis=1)
    quarter = index * 4 // states
    shapes = {
        "dense": weights,
        "dense, period 4": weights * ((index[:, None] + 1 - index) % 4 == 0),
        "dense, 3 recurrent classes": weights * ((quarter[:, None] == quarter) | (quarter[:, None] == 0)),
        "dense, 4 wells": weights * np.where(quarter[:, None] == quarter, 1, 1e-9),
        "sparse": scipy.sparse.csr_array(weights * (rng.random((states, states)) < 5 / states) + ring),
        "sparse, reversible": scipy.sparse.csr_array(ring * weights + (ring * weights).T),
    }
    return ((name, jc.FiniteChain.from_counts(shape).matrix) for name, shape in shapes.items())


def comparable(answer: Any) -> np.ndarray:
    """An answer as numbers, whatever the order of its classes."""
    if isinstance(answer, tuple):
        return np.concatenate([[*part, -1] for classes in answer for part in sorted(map(list, classes))])
    return answer.sum(axis=0) if np.ndim(answer) else np.asarray(answer)


def theory() -> Iterator[Row]:
    from quantecon import MarkovChain

    def ask(build: Callable[[Any], Any], question: Callable[[Any], Any], matrix: Any, repeats: int) -> Any:
        return [question(build(matrix)) for _ in range(repeats)][-1]

    for states, repeats in ((100, 20), (1000, 1)):
        for name, matrix in matrices(states):
            for operation, questions in OPERATIONS.items():
                sides = [
                    partial(ask, build, question, matrix, repeats)
                    for build, question in zip((jc.FiniteChain, MarkovChain), questions, strict=True)
                ]
                np.testing.assert_allclose(*(comparable(side()) for side in sides), rtol=1e-10)
                ours, peer = (time / repeats for time in medians(*sides))
                work = f"{operation.capitalize()}; {states:,} states, {name}"
                yield Row(work, "QuantEcon", f"{peer / ours:.1f}x", "1x", None, ours, peer)


def random_chains(count: int) -> Iterator[np.ndarray]:
    """Of 2 to 40 states in a random order, with up to three closed parts of any period, and transient states."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        states = int(rng.integers(2, 41))
        part, period = rng.integers(0, rng.integers(1, 5), states), rng.choice([1, 1, 2, 3])
        phase = rng.permutation(states) % period
        allowed = ((part[:, None] == part) & ((phase[:, None] + 1) % period == phase)) | (part[:, None] == 3)
        weights = rng.random((states, states)) * allowed * (rng.random((states, states)) < rng.uniform(0.2, 1))
        yield jc.FiniteChain.from_counts(weights + weights.T * (rng.random() < 0.2), absorbing=True).matrix


def theory_peers() -> Iterator[Row]:
    from deeptime.markov.tools import analysis
    from quantecon import MarkovChain

    errors: dict[str, list[float]] = {"QuantEcon": [], "deeptime": []}
    reducible = periodic = 0

    def compare(peer: str, ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
        errors[peer].append(np.max(abs(np.asarray(ours, float) - theirs) / np.maximum(1, np.abs(theirs))))

    for number, matrix in enumerate(random_chains(1000)):
        ours, theirs = jc.FiniteChain(scipy.sparse.csr_array(matrix) if number % 2 else matrix), MarkovChain(matrix)
        reducible, periodic = reducible + (not ours.is_irreducible), periodic + (not ours.is_aperiodic)
        for our, their in OPERATIONS.values():
            compare("QuantEcon", comparable(our(ours)), comparable(their(theirs)))
        compare("QuantEcon", [ours.is_irreducible, ours.is_aperiodic], [theirs.is_irreducible, theirs.is_aperiodic])
        if not ours.is_irreducible:
            recurrent = np.concatenate(ours.recurrent_classes)
            compare("deeptime", ours.mean_absorption_times, analysis.mfpt(matrix, recurrent))
            for members, chances in zip(ours.recurrent_classes, ours.absorption_probabilities.T, strict=True):
                if len(others := np.setdiff1d(recurrent, members)):
                    compare("deeptime", chances, analysis.committor(matrix, others, members))
            continue
        compare("QuantEcon", comparable((ours.cyclic_classes,)), comparable((theirs.cyclic_classes,)))
        compare("deeptime", ours.stationary, analysis.stationary_distribution(matrix))
        compare("deeptime", ours.is_reversible, float(analysis.is_reversible(matrix)))
        compare("deeptime", ours.mean_hitting_times(0), analysis.mfpt(matrix, 0))
        compare("deeptime", ours.hitting_probabilities(1, avoiding=0), analysis.committor(matrix, [0], [1]))
        compare("deeptime", 1 - ours.absolute_spectral_gap, abs(analysis.eigenvalues(matrix)[1]))
    for peer, found in errors.items():
        work = f"{len(found):,} answers on 1,000 random chains; {reducible} reducible, {periodic} periodic"
        yield Row(work, peer, f"differ by {max(found):.0e} at most", "agree")


def large_theory() -> Iterator[Row]:
    states, rng = 10**6, np.random.default_rng(0)
    index = np.arange(states)
    # Every edge leads from one residue modulo 4 to the next.
    targets = (index + 1 + 4 * rng.integers(0, states // 4, (3, states)) * np.array([[0], [1], [1]])) % states
    tangle = scipy.sparse.csr_array((np.ones(3 * states), (np.tile(index, 3), targets.ravel())))
    line = partial(jc.models.birth_death, np.full(states - 1, 0.25), 0.25)
    queue = jc.models.TandemQueue(0.3, [0.5, 0.48])

    def structure() -> bool:
        chain = jc.FiniteChain.from_counts(tangle)
        return len(chain.communicating_classes) == 1 and chain.period == 4

    def undirected() -> bool:
        degrees = (graph := tangle + tangle.T).sum(axis=1)
        return np.allclose(jc.models.random_walk(graph).stationary, degrees / degrees.sum(), rtol=1e-10, atol=0)

    def product_law() -> bool:
        chain = queue.finite_chain(300)
        return abs(chain.stationary - queue.stationary_mass(chain.labels)).sum() < 1e-10

    def refusal() -> bool:
        try:
            line().mixing_time()
        except ValueError as error:
            return "tv_curve" in str(error)
        return False

    checks = {
        "Classes and period; 1e6 states, 3e6 transitions": structure,
        "Stationary law; reversible, 1e6 states, 6e6 transitions": undirected,
        "Stationary law; 300 x 300 tandem queue": product_law,
        "Mean hitting times; a line of 1e6 states": lambda: np.allclose(
            line().mean_hitting_times(0), 2.0 * index * (2 * states - 1 - index), rtol=1e-10
        ),
        "Spectral gap; a line of 1e6 states": lambda: (
            abs(line().spectral_gap / np.sin(np.pi / 2 / states) ** 2 - 1) < 1e-6
        ),
        "Refusing the worst start; 1e6 states": refusal,
    }
    for work, agrees in checks.items():

        def checked(work: str = work, agrees: Callable[[], bool] = agrees) -> None:
            if not agrees():
                raise AssertionError(f"{work}: the answer is wrong.")

        time = seconds(checked)
        yield Row(work, "the known answer", f"{time:.1f} s", "seconds", time)


SUITES = [theory, theory_peers, large_theory]
