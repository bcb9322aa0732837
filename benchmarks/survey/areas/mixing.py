"""Shuffles and `tv_curve`. A peer of `tv_curve` gives only the raw distance of a histogram, which is no bound."""

import json
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numba
import numpy as np
import scipy.sparse
from scipy.special import ndtr

import jaxchains as jc
from benchmarks.models import same_law
from benchmarks.shuffles import alike, final_states, numba_decks, numba_shuffle
from benchmarks.survey.case import Case, command, python
from jaxchains.models import Hypercube, RandomTranspositions, Riffle, TopToRandom
from jaxchains.models.decks import laws

_URN = """
import numpy as np, math
rng, x, law = np.random.default_rng(), np.zeros(10**5, int), [math.comb(100, k) / 2**100 for k in range(101)]
for step in range(256):
    move = rng.integers(0, 200, len(x))
    x += move % 2 - (move // 2 < x)
    distance = abs(np.bincount(x, minlength=101) / len(x) - law).sum() / 2
print(distance)
"""


@numba.njit
def rising_sequences(deck, spare):
    for place, card in enumerate(deck):
        spare[card] = place
    count = 0
    for card in range(1, len(deck)):
        count += spare[card] < spare[card - 1]
    return count


@numba.njit
def bottom_run(deck, spare):
    wanted = len(deck) - 1
    for card in deck[::-1]:
        wanted -= card == wanted
    return len(deck) - 2 - wanted


@numba.njit
def fixed_points(deck, spare):
    count = 0
    for place, card in enumerate(deck):
        count += place == card
    return count


def numba_curve(model, statistic, law):
    shuffle, cards, dtype = numba_shuffle(model), model.size, np.min_scalar_type(model.size)

    @numba.njit(parallel=True)
    def counts(chains, steps):
        found = np.zeros((4, steps, cards + 1), np.int32)
        for part in numba.prange(4):
            spare, words = np.empty(cards, dtype), np.empty(cards, np.int64)
            for _ in range(chains // 4):
                deck = np.arange(cards).astype(dtype)
                for t in range(steps):
                    shuffle(deck, spare, words)
                    found[part, t, statistic(deck, spare)] += 1
        return found

    return lambda chains, steps: distance(counts(chains, steps).sum(axis=0)[:, : len(law)] / chains, law)


@numba.njit(parallel=True)
def numba_cube(bits, chains, steps):
    states = np.zeros((chains, bits), np.int32)
    for chain in numba.prange(chains):
        for _ in range(steps):
            move = np.random.randint(0, 2 * bits)
            states[chain, move >> 1] = move & 1
    return states


def numpy_curve(step, start, law, chains, steps, cell=lambda states: states):
    rng, states, found = np.random.default_rng(), np.full(chains, start), []
    for _ in range(steps):
        states = step(rng, states)
        found.append(distance(np.bincount(cell(states), minlength=len(law)) / chains, law))
    return np.array(found)


def distance(frequencies, law):
    return abs(frequencies - law).sum(axis=-1) / 2


def curve(chain, chains, steps, **options):
    return partial(jc.tv_curve, chain, chains=chains, steps=steps, progress=False, **options)


def within(slack):
    def agree(ours, raw):
        return bool(((ours.lower[1:] - slack <= raw) & (raw <= ours.upper[1:] + slack)).all())

    return agree


def decks() -> Iterator[Case]:
    for model, chains, steps in (
        (Riffle(5), 10**5, 100),
        (Riffle(1000), 2000, 100),
        (TopToRandom(1000), 2000, 5000),
        (RandomTranspositions(5), 10**5, 300),
        (RandomTranspositions(1000), 4000, 5000),
    ):
        ours, peer = partial(final_states, model, chains, steps), partial(numba_decks(model), chains, steps)
        yield Case(f"`simulate`: `{model}`, {chains:,} x {steps:,} steps", ours, "Numba", peer, alike)
    for model, statistic, law, chains, steps, slack in (
        (Riffle(52), rising_sequences, np.exp(laws.log_rising_sequences(52)), 200_000, 16, 0.02),
        (TopToRandom(52), bottom_run, np.exp(laws.log_bottom_run(52)), 100_000, 256, 0.02),
        (RandomTranspositions(100), fixed_points, laws.fixed_points(100), 100_000, 256, 0.02),
        (Riffle(1000), rising_sequences, np.exp(laws.log_rising_sequences(1000)), 4000, 24, 0.1),
        (TopToRandom(1000), bottom_run, np.exp(laws.log_bottom_run(1000)), 512, 8000, 0.15),
    ):
        peer, work = partial(numba_curve(model, statistic, law), chains, steps), f"{chains:,} x {steps:,} steps"
        against = f"Numba, {statistic.__name__.replace('_', ' ')}"
        yield Case(f"`tv_curve`: `{model}`, {work}", curve(model, chains, steps), against, peer, within(slack))


def cubes() -> Iterator[Case]:
    def agree(ours, theirs):
        return same_law(*(np.bincount(one.sum(axis=1), minlength=one.shape[1] + 1) for one in (ours, theirs)))

    for bits, chains, steps in ((16, 10**5, 300), (10_000, 1000, 30_000)):
        ours, peer = partial(final_states, Hypercube(bits), chains, steps), partial(numba_cube, bits, chains, steps)
        yield Case(f"`simulate`: `Hypercube({bits})`, {chains:,} x {steps:,} steps", ours, "Numba", peer, agree)


def matrices() -> Iterator[Case]:
    for p, chains, steps in ((0.1, 100, 32), (0.1, 10**7, 4), (1e-4, 1000, 20_000)):

        def flip(rng, states, p=p):
            return states ^ (rng.random(len(states)) < p)

        ours = curve(jc.FiniteChain([[1 - p, p], [p, 1 - p]]), chains, steps, start=0)
        peer = partial(numpy_curve, flip, 0, [0.5, 0.5], chains, steps)
        yield Case(f"`tv_curve`: 2 states, {chains:,} x {steps:,} steps", ours, "NumPy", peer, within(3 / chains**0.5))
    for states, chains in ((1000, 10**6), (10**6, 10**6)):
        targets = np.random.default_rng(0).permuted(np.tile(np.arange(states), (4, 1)), axis=1).T.ravel()
        matrix = scipy.sparse.csr_array((np.full(4 * states, 0.25), (np.arange(states).repeat(4), targets)))

        def walk(rng, at, targets=targets):
            return targets[4 * at + rng.integers(0, 4, len(at))]

        ours = curve(jc.FiniteChain(matrix), chains, 16, start=0)
        peer = partial(numpy_curve, walk, 0, np.full(states, 1 / states), chains, 16)
        yield Case(f"`tv_curve`: {states:,} states, {chains:,} x 16 steps", ours, "NumPy", peer, within(0.01))


def own_chains() -> Iterator[Case]:
    def move(rng, x):
        return 0.8 * x + 0.6 * rng.standard_normal(len(x))

    def cell(x):
        return (8 * x + 32).clip(0, 63).astype(int)

    chain = jc.Chain(lambda key, x: 0.8 * x + 0.6 * jax.random.normal(key), 5.0, stationary=jax.random.normal)
    law = np.diff(ndtr(np.arange(-31, 32) / 8), prepend=0, append=1)
    peer = partial(numpy_curve, move, 5.0, law, 10**6, 32, cell)
    for name, statistic in (("learned witness", "learn"), ("given statistic", jnp.asarray)):
        ours = curve(chain, 10**6, 32, statistic=statistic)
        work = f"`tv_curve`: a user's AR(1), {name} and coupling, 1,000,000 x 32 steps"
        yield Case(
            work,
            ours,
            "NumPy, with the stationary density",
            peer,
            lambda c, raw: np.allclose(c.lower[1:], raw, atol=0.02),
        )


def cases() -> Iterator[Case]:
    yield from (*decks(), *cubes(), *matrices(), *own_chains())
    yield Case(
        "`jaxchains mix hypercube`, 100 bits",
        command("mix", "hypercube", "--size", 100, "--steps", 256, "--json"),
        "a NumPy script",
        python("-c", _URN),
        lambda ours, raw: abs(json.loads(ours)["estimate"][-1] - float(raw)) < 0.02,
    )
