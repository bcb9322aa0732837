"""The shuffles and the hypercube: their moves, statistics, stopping times and exact curves."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxchains as jc
from jaxchains.engine.protocols import Wrapper, pytree
from jaxchains.models import Hypercube, RandomTranspositions, Riffle, TopToRandom
from jaxchains.models.decks import laws, statistics, stopping, tiles
from tests import test_conformance as suite
from tests.support import fits, known, same

SHUFFLES = {Riffle: "riffle", TopToRandom: "top_to_random", RandomTranspositions: "random_transpositions"}
DECKS = np.array(list(itertools.permutations(range(4))))


def moves(model, size):
    """Every equally likely move as the places that the cards come from, written from the definitions."""
    order = list(range(size))
    if model is TopToRandom:
        return [[*order[1 : u + 1], 0, *order[u + 1 :]] for u in order]
    if model is RandomTranspositions:
        return [[j if k == i else i if k == j else k for k in order] for i in order for j in order]
    return [np.argsort(np.argsort(bits, stable=True)) for bits in itertools.product((0, 1), repeat=size)]


def matrix(model, size=4):
    decks = {deck: number for number, deck in enumerate(itertools.permutations(range(size)))}
    counts = np.zeros((len(decks),) * 2)
    for deck, move in itertools.product(decks, moves(model, size)):
        counts[decks[deck], decks[tuple(deck[place] for place in move)]] += 1
    return counts / counts[0].sum()


@pytree
class Ranked(Wrapper):
    """Shows a state as its place in a list."""

    states: np.ndarray

    def show(self, block):
        return (self.inner.show(block)[:, None] == self.states).all(axis=2).argmax(axis=1).astype(jnp.int32)


def case_of(model):
    if model is Hypercube:
        states = np.array(list(itertools.product((0, 1), repeat=3)))
        apart = abs(states[:, None] - states).sum(axis=2)
        steps = (apart == 0) / 2 + (apart == 1) / 6
    else:
        states, steps = DECKS, matrix(model)
    kernel = Ranked(model(states.shape[1]).prepare(states[5]).kernel, states)
    return suite.Case(lambda: kernel, [steps] * 2, np.eye(len(states))[5])


@pytest.mark.parametrize("model", [*SHUFFLES, Hypercube])
def test_conformance(model, monkeypatch, request):
    case = case_of(model)
    assert suite.has_its_law(case) and suite.has_independent_chains(case)
    suite.test_lowers_for_cuda_and_its_fixed_loops_give_the_same_chains(case, request)
    assert suite.ignores_how_work_is_split(case, monkeypatch)


@pytest.mark.parametrize(("model", "steps"), [(Riffle(300), 11), (TopToRandom(70), 250), (Hypercube(100), 200)])
def test_large_models_hold_their_exact_curves(model, steps):
    curve = jc.tv_curve(model, chains=8000, steps=steps, seed=0)
    assert (curve.lower <= curve.exact).all() and (curve.exact <= curve.upper).all()
    assert (curve.upper - curve.lower).max() < 0.08 and 0.1 < curve.exact[-1] < 0.9


@pytest.mark.parametrize("model", SHUFFLES)
def test_exact_curves_are_those_of_the_whole_matrix(model):
    steps, times = matrix(model, 5), np.arange(15)
    whole = [abs(np.linalg.matrix_power(steps, t)[0] - 1 / 120).sum() / 2 for t in times]
    assert np.allclose(model(5).distance(times), whole, atol=1e-12, rtol=0)
    assert model(1).distance(0) == 0 and np.allclose(model(5).distance([9, 2]), np.take(whole, [9, 2]))


def test_exact_curves_are_the_published_ones():
    models = {f"{name}_8": model(8) for model, name in SHUFFLES.items()}
    models |= {
        "riffle_52": Riffle(),
        "top_to_random_52": TopToRandom(),
        "lazy_hypercube_64_from_a_corner": Hypercube(64),
    }
    for name, model in models.items():
        values = known(name)["tv"]
        assert np.allclose(model.distance(list(map(int, values))), list(values.values()), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("model", "chains", "width"), [(Riffle, 10**5, 0), (TopToRandom, 10**5, 5), (RandomTranspositions, 10**5, 15)]
)
def test_fifty_two_cards(model, chains, width):
    curve, answer = jc.tv_curve(model(52), chains=chains, seed=0), known(f"{SHUFFLES[model]}_52")
    for t, value in answer["tv"].items():
        assert int(t) > curve.times[-1] or curve.lower[int(t)] - 1e-6 <= value <= curve.upper[int(t)] + 1e-6
    low, high = curve.mixing_time()
    assert low <= answer["mixing_time"] <= high <= low + width


def test_statistics_of_all_decks_have_their_uniform_laws():
    decks = np.array(list(itertools.permutations(range(6))) * 4, np.uint8)
    for function, law in (
        (statistics.rising_sequences, np.exp(laws.log_rising_sequences(6))),
        (statistics.bottom_run, np.exp(laws.log_bottom_run(6))),
        (statistics.fixed_points, laws.fixed_points(6)),
        (statistics.cycle_type, laws.cycle_types(6)),
    ):
        assert np.allclose(np.bincount(jax.jit(function)(tiles.tiled(decks.T)), minlength=len(law)) / len(decks), law)


def test_cycle_types_of_larger_decks():
    def lengths(deck):
        least = np.minimum.reduce(list(itertools.accumulate([deck] * len(deck), np.take)))
        return tuple(sorted(Counter(least).values(), reverse=True))

    decks = np.random.default_rng(0).permuted(np.tile(np.arange(31, dtype=np.uint8), (64, 1)), axis=1)
    ranks, listed = jax.jit(statistics.cycle_type)(tiles.tiled(decks.T)), list(laws.partitions(31, 31))
    assert [listed[rank] for rank in ranks] == list(map(lengths, decks))


def stops_uniformly(model, rule, noises, steps, inverted=False):
    """Follows every sequence of moves on 4 elements. Given that it stops at any one time, is the state uniform?"""
    kernel, noises = model.prepare().kernel, np.array(noises)
    first = kernel.start(jc.engine.random.Keys(*np.zeros((2, 64), np.uint32)))
    decks = kernel.chain_axis == 0

    @jax.jit
    def advance(block, memory, move):
        """For one chain, as a whole block of copies."""
        if not decks:
            noise = tuple(jnp.full(64, part, jnp.uint32) for part in move)
        else:
            noise = [jnp.full((1, 1, 64), part, jnp.uint32 if inverted else jnp.uint8) for part in move]
            noise = noise[0] if len(noise) == 1 else noise
        block, memory = (jnp.broadcast_to(one, (*one.shape[:-1], 64)) for one in (block, memory))
        moved = tiles.placed(block, stopping.riffled(noise, block)[1]) if inverted else kernel.step(block, noise, 0)
        memory = rule.follow(memory, block, noise)
        return moved[..., :1], memory[..., :1], kernel.show(moved)[0], rule.done(memory)[0]

    blocks, memories = (np.array(one[None, ..., :1]) for one in (first, rule.begin(first)))
    ways, stopped = np.ones(1, np.int64), 0
    for t in range(1, steps + 1):
        # Padded to few sizes, to compile few times.
        rows = np.arange(16 ** math.ceil(math.log(len(ways) * len(noises), 16)))
        source, move = np.divmod(rows, len(noises))
        ways, source = np.where(source < len(ways), ways[source % len(ways)], 0), source % len(ways)
        blocks, memories, states, done = map(
            np.array, jax.vmap(advance)(blocks[source], memories[source], noises[move])
        )
        if ways[done].any():
            counts = np.bincount(
                np.unique(states[done & (ways > 0)], axis=0, return_inverse=True)[1], ways[done & (ways > 0)]
            )
            if len(counts) != (24 if decks else 16) or np.ptp(counts):
                return False
            stopped += counts.sum() / len(noises) ** t
        going = np.flatnonzero(~done & (ways > 0))
        both = np.hstack([one[going].reshape(len(going), -1) for one in (blocks, memories)])
        _, kept, where = np.unique(both, axis=0, return_index=True, return_inverse=True)
        blocks, memories, ways = blocks[going[kept]], memories[going[kept]], np.bincount(where, ways[going]).astype(int)
    assert stopped > 0.25
    return True


PLACES, PAIRS = [[u] for u in range(4)], list(itertools.product(range(4), repeat=2))


@pytest.mark.parametrize(
    ("model", "noises", "steps"),
    [
        (TopToRandom(4), PLACES, 12),
        (RandomTranspositions(4), PAIRS, 14),
        (Riffle(4), [[bits] for bits in range(16)], 3),
        (Hypercube(4), list(itertools.product(range(4), range(2))), 10),
    ],
    ids=lambda value: repr(value) if hasattr(value, "rule") else "",
)
def test_a_stopping_time_is_strong_by_enumeration(model, noises, steps):
    assert stops_uniformly(model, model.rule, noises, steps, inverted=isinstance(model, Riffle))


def test_stopping_a_step_early_is_rejected():
    class Early(stopping.BottomCardInserted):
        def done(self, memory):
            return memory.ravel() == 3

    assert not stops_uniformly(TopToRandom(4), Early(4), PLACES, 12)


def test_the_stopping_time_takes_over_in_the_tail_and_on_large_decks():
    curve = jc.tv_curve(Riffle(8), steps=30, seed=0)
    assert curve.lower.tolist()[12:] == [0] * 19 and curve.upper[-1] < 2e-4
    assert (curve.upper_method[3], curve.upper_method[-1]) == ("rising sequences", "stopping time")
    large = jc.tv_curve(RandomTranspositions(70), chains=2000, seed=0)
    assert {*large.lower_method, *large.upper_method} == {"fixed points", "stopping time", "none"}
    low, high = large.mixing_time()
    assert 0.8 < low / (35 * math.log(70)) < 1.2 and high < 3 * 70 * math.log(70)


def test_a_shuffled_start_gives_the_same_curve():
    start = np.random.default_rng(0).permutation(52)
    usual, shuffled = (jc.tv_curve(Riffle(), start=deck, seed=0) for deck in (None, start))
    assert same((usual.lower, usual.upper), (shuffled.lower, shuffled.upper)) and shuffled.lower[2] > 0.99
    assert same(shuffled.start, start)


def test_a_random_start_gives_no_upper_bound_from_a_statistic():
    def cut(key):
        return jnp.roll(jnp.arange(5), jax.random.randint(key, (), 0, 5))

    curve = jc.tv_curve(TopToRandom(5), start=cut, steps=12, seed=0)
    decks = list(itertools.permutations(range(5)))
    first = np.mean([np.eye(120)[decks.index(tuple(np.roll(range(5), k)))] for k in range(5)], axis=0)
    truth = [abs(first @ np.linalg.matrix_power(matrix(TopToRandom, 5), t) - 1 / 120).sum() / 2 for t in range(13)]
    assert (curve.lower <= truth).all() and (truth <= curve.upper).all() and curve.lower[0] > 0.3
    assert curve.exact is None and {*curve.upper_method} == {"none", "stopping time"}


def test_a_uniform_start_stays_uniform():
    run = jc.simulate(Riffle(4), start="random", steps=1, observe=jc.Final(), seed=0)
    assert fits(np.unique(run.final, axis=0, return_counts=True)[1], np.full(24, 1 / 24))


def test_the_classical_bounds_hold_and_close_in():
    gaps = []
    for cards in (20, 200, 1000):
        model, times = TopToRandom(cards), (cards * math.log(cards) * np.array([0.5, 1, 1.5])).astype(int)
        lower, upper = model.classical_bounds(times)
        assert (lower <= model.distance(times)).all() and (model.distance(times) <= upper).all()
        gaps.append(1 - lower[0] + upper[2])
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 0.05


def test_the_cutoff_plot():
    curve = jc.tv_curve(Riffle(), seed=0)
    ax = jc.plot_cutoff([curve, replace(curve, settings={"model": "$other"})])
    assert len(ax.get_legend().get_texts()) == 2 and ax.lines[0].get_xdata()[8] == 1


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (Riffle(3), [1, 2, 3]),
        (Riffle(3), [0, 1]),
        (Riffle(3), "up"),
        (Hypercube(2), [0, 2]),
        (Riffle(3), lambda key: jnp.zeros(3)),
    ],
)
def test_a_bad_start_is_refused(model, start):
    with pytest.raises(ValueError, match="start must be"):
        jc.simulate(model, start=start, steps=1)
