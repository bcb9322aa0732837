"""The shuffles beside Numba loops, and the time that `tv_curve` takes."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numba
import numpy as np

import jaxchains as jc
from benchmarks.harness import Row, race, seconds
from benchmarks.models import same_law
from jaxchains.models import RandomTranspositions, Riffle, TopToRandom

CARDS, DECKS = 52, 100_000


def numba_shuffle(model):
    """`shuffle(deck, spare, words)`, for a deck of a size that the compiler knows."""
    cards = model.size
    width = max(bits for bits in range(1, 63) if cards % bits == 0)  # of one draw
    draws = cards // width

    def riffle(deck, spare, words):
        cut = 0
        for word in range(draws):
            words[word] = bits = np.random.randint(0, 2**width)
            for bit in range(width):
                spare[word * width + bit] = deck[word * width + bit]
                cut += 1 - (bits >> bit & 1)
        upper, lower = 0, cut
        for word in range(draws):
            bits = words[word]
            for place in range(width):
                bit = bits >> place & 1
                deck[word * width + place] = spare[lower if bit else upper]
                upper, lower = upper + 1 - bit, lower + bit

    def top_to_random(deck, spare, words):
        top, target = deck[0], np.random.randint(0, cards)
        for place in range(target):
            deck[place] = deck[place + 1]
        deck[target] = top

    def transposition(deck, spare, words):
        first, second = divmod(np.random.randint(0, cards * cards), cards)
        deck[first], deck[second] = deck[second], deck[first]

    moves = {Riffle: riffle, TopToRandom: top_to_random, RandomTranspositions: transposition}
    return numba.njit(inline="always")(moves[type(model)])


def numba_decks(model):
    """`run(decks, steps)` gives the final decks."""
    shuffle, cards, dtype = numba_shuffle(model), model.size, np.min_scalar_type(model.size)

    @numba.njit(parallel=True)
    def run(count: int, steps: int) -> np.ndarray:
        decks = np.empty((count, cards), np.int32)
        for chain in numba.prange(count):
            deck, spare, words = np.arange(cards).astype(dtype), np.empty(cards, dtype), np.empty(cards, np.int64)
            for _ in range(steps):
                shuffle(deck, spare, words)
            decks[chain] = deck
        return decks

    return run


def alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Each place holds each card as often on both sides."""
    cards = ours.shape[1]
    cells = cards * np.arange(cards)
    return same_law(*(np.bincount((decks + cells).ravel(), minlength=cards**2) for decks in (ours, theirs)))


def final_states(model, chains: int, steps: int) -> np.ndarray:
    return jc.simulate(model, chains=chains, steps=steps, observe=jc.Final(), progress=False).final


def shuffles() -> Iterator[Row]:
    for model, steps in ((Riffle(CARDS), 200), (TopToRandom(CARDS), 1000), (RandomTranspositions(CARDS), 2000)):
        ours, peer = partial(final_states, model, DECKS), partial(numba_decks(model), DECKS)
        peers = {"Numba `prange`": (partial(peer, steps), "6x")}
        rows = list(race(f"`{model}`", partial(ours, steps), peers, alike, DECKS * steps))
        if not alike(ours(3), peer(3)):  # in the long run any shuffle would agree
            raise AssertionError(f"{model}: the peer shuffles in another way.")
        yield from rows


def mixing_times() -> Iterator[Row]:
    def top_in(key: jax.Array, places: jax.Array) -> jax.Array:
        target = jax.random.randint(key, (), 0, CARDS)
        return jnp.where(places == 0, target, places - (places <= target))

    own = jc.Chain(top_in, np.arange(CARDS), stationary=lambda key: jax.random.permutation(key, CARDS))
    for name, chain, chains, known in (
        ("Riffle", Riffle(CARDS), 10**6, "8"),
        ("Top to random", TopToRandom(CARDS), 10**6, "179"),
        ("Transpositions", RandomTranspositions(CARDS), 10**6, "109"),
        ("Top to random as a user's `Chain`", own, 10**5, "179"),
        ("32 x 32 ferromagnet, beta 0.3", jc.Ising.lattice((32, 32)).at(0.3), 10**5, ""),
    ):
        curves = []
        took = seconds(lambda: curves.append(jc.tv_curve(chain, chains=chains, progress=False)))  # noqa: B023
        yield Row(
            f"`tv_curve`: {name}, {chains:,} chains", "", "{} to {}".format(*curves[0].mixing_time()), known, took
        )


SUITES = [shuffles, mixing_times]
