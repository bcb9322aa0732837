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

CARDS, DECKS = 52, 100_000


@numba.njit(inline="always")
def riffle(deck: np.ndarray, spare: np.ndarray) -> None:
    bits, cut = np.random.randint(0, 2**CARDS), 0
    for place in range(CARDS):
        spare[place] = deck[place]
        cut += 1 - (bits >> place & 1)
    upper, lower = 0, cut
    for place in range(CARDS):
        bit = bits >> place & 1
        deck[place] = spare[lower if bit else upper]
        upper, lower = upper + 1 - bit, lower + bit


@numba.njit(inline="always")
def top_to_random(deck: np.ndarray, spare: np.ndarray) -> None:
    top, target = deck[0], np.random.randint(0, CARDS)
    for place in range(target):
        deck[place] = deck[place + 1]
    deck[target] = top


@numba.njit(inline="always")
def transposition(deck: np.ndarray, spare: np.ndarray) -> None:
    first, second = divmod(np.random.randint(0, CARDS * CARDS), CARDS)
    deck[first], deck[second] = deck[second], deck[first]


def numba_loop(shuffle):
    @numba.njit(parallel=True)
    def run(steps: int) -> np.ndarray:
        decks = np.empty((DECKS, CARDS), np.int32)
        for chain in numba.prange(DECKS):
            deck, spare = np.arange(CARDS).astype(np.uint8), np.empty(CARDS, np.uint8)
            for _ in range(steps):
                shuffle(deck, spare)
            decks[chain] = deck
        return decks

    return run


def alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Each place holds each card as often on both sides."""
    cells = CARDS * np.arange(CARDS)
    return same_law(*(np.bincount((decks + cells).ravel(), minlength=CARDS**2) for decks in (ours, theirs)))


def final_decks(model, steps: int) -> np.ndarray:
    return jc.simulate(model, chains=DECKS, steps=steps, observe=jc.Final(), progress=False).final


def shuffles() -> Iterator[Row]:
    for model, shuffle, steps in (
        (jc.models.Riffle(CARDS), riffle, 200),
        (jc.models.TopToRandom(CARDS), top_to_random, 1000),
        (jc.models.RandomTranspositions(CARDS), transposition, 2000),
    ):
        peer = numba_loop(shuffle)
        rows = list(
            race(
                f"`{model}`",
                partial(final_decks, model, steps),
                {"Numba `prange`": (partial(peer, steps), "6x")},
                alike,
                DECKS * steps,
            )
        )
        if not alike(final_decks(model, 3), peer(3)):  # in the long run any shuffle would agree
            raise AssertionError(f"{model}: the peer shuffles in another way.")
        yield from rows


def mixing_times() -> Iterator[Row]:
    def top_in(key: jax.Array, places: jax.Array) -> jax.Array:
        target = jax.random.randint(key, (), 0, CARDS)
        return jnp.where(places == 0, target, places - (places <= target))

    own = jc.Chain(top_in, np.arange(CARDS), stationary=lambda key: jax.random.permutation(key, CARDS))
    for name, chain, chains, known in (
        ("Riffle", jc.models.Riffle(CARDS), 10**6, "8"),
        ("Top to random", jc.models.TopToRandom(CARDS), 10**6, "179"),
        ("Transpositions", jc.models.RandomTranspositions(CARDS), 10**6, "109"),
        ("Top to random as a user's `Chain`", own, 10**5, "179"),
        ("32 x 32 ferromagnet, beta 0.3", jc.Ising.lattice((32, 32)).at(0.3), 10**5, ""),
    ):
        curves = []
        took = seconds(lambda: curves.append(jc.tv_curve(chain, chains=chains, progress=False)))  # noqa: B023
        yield Row(
            f"`tv_curve`: {name}, {chains:,} chains", "", "{} to {}".format(*curves[0].mixing_time()), known, took
        )


SUITES = [shuffles, mixing_times]
