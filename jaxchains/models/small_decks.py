"""Shuffles of a few cards, as matrices on all their orders."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxchains import checks
from jaxchains.finite.chain import FiniteChain
from jaxchains.finite.sequences import counts_of_pairs

MOST_CARDS = 8

# Each shuffle lists its equally likely outcomes, as the old position of the card now at each position.
Outcomes = Iterator[np.ndarray]


def _riffle(cards: int) -> Outcomes:
    """Each position takes the next card of the upper or the lower packet, by a fair coin."""
    for packets in itertools.product((0, 1), repeat=cards):
        yield np.argsort(np.argsort(packets, kind="stable"))


def _top_to_random(cards: int) -> Outcomes:
    for position in range(cards):
        yield np.insert(np.arange(1, cards), position, 0)


def _random_transpositions(cards: int) -> Outcomes:
    for first, second in itertools.product(range(cards), repeat=2):
        order = np.arange(cards)
        order[[first, second]] = second, first
        yield order


_SHUFFLES = {"riffle": _riffle, "top_to_random": _top_to_random, "random_transpositions": _random_transpositions}


def shuffle_chain(shuffle: str, cards: int) -> FiniteChain:
    """The shuffle "riffle", "top_to_random" or "random_transpositions" of up to 8 cards. Its law tends to uniform.

    A label is the tuple of the cards from the top, numbered from 0. The first is the deck in order.
    """
    if shuffle not in _SHUFFLES:
        raise ValueError(f"shuffle must be one of {', '.join(_SHUFFLES)}, not {shuffle!r}.")
    cards = checks.whole("cards", cards, 1, MOST_CARDS)
    labels = list(itertools.permutations(range(cards)))
    decks = np.array(labels)
    digits = cards ** np.arange(cards)[::-1]
    orders, ways = np.unique(list(_SHUFFLES[shuffle](cards)), axis=0, return_counts=True)
    # Read as numbers, the decks are already sorted.
    targets = (decks @ digits).searchsorted(decks @ digits[np.argsort(orders)].T)
    sources = np.arange(len(decks)).repeat(len(orders))
    counts = counts_of_pairs(sources, targets.ravel(), np.tile(ways, len(decks)), len(decks))
    return FiniteChain.from_counts(counts, labels)
