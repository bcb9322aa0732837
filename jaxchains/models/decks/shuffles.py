"""The three shuffles. A state is the cards from the top, numbered from 0; the default start is in order."""

from collections.abc import Iterable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.finite import evolution
from jaxchains.models.decks import cycles, kernels, laws, statistics
from jaxchains.models.decks.stopping import AllMarked, AllToldApart, BottomCardInserted
from jaxchains.models.states import StateSpace, are_permutations
from jaxchains.models.symmetric import GroupWalk, Reading

_MOST_CARDS = 2**15
_MOST_FOR_CYCLE_TYPES = 60  # cards, which have a million of them
_MOST_FOR_EXACT_TRANSPOSITIONS = 30


class Shuffle(GroupWalk):
    def __init__(self, cards: int = 52) -> None:
        self.size = checks.whole("cards", cards, 1, _MOST_CARDS)

    def stationary(self, key: jax.Array) -> jax.Array:
        return jax.random.permutation(key, self.size)

    def _home(self) -> np.ndarray:
        return np.arange(self.size, dtype=np.int32)

    @property
    def _space(self) -> StateSpace:
        return StateSpace((self.size,), np.int32, f"an order of the cards 0 to {self.size - 1:,}", are_permutations)


class Riffle(Shuffle):
    """The Gilbert-Shannon-Reeds riffle: a binomial cut, and the two packets interleaved uniformly."""

    kernel = kernels.RiffleKernel
    stopping = AllToldApart

    def _readings(self) -> list[Reading]:
        law = np.exp(laws.log_rising_sequences(self.size))
        return [Reading("rising sequences", statistics.rising_sequences, law, sufficient=True)]

    def _laws(self, times: np.ndarray) -> Iterable[np.ndarray]:
        return (laws.rising_sequences_after(self.size, t) for t in times.tolist())


class TopToRandom(Shuffle):
    """The top card goes to a uniform place, which may be the top."""

    kernel = kernels.TopToRandomKernel
    stopping = BottomCardInserted

    def _readings(self) -> list[Reading]:
        law = np.exp(laws.log_bottom_run(self.size))
        return [Reading("bottom cards in order", statistics.bottom_run, law, sufficient=True)]

    def _laws(self, times: np.ndarray) -> Iterable[np.ndarray]:
        return laws.bottom_runs_after(self.size, times)

    def classical_bounds(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds on the distance with which Aldous and Diaconis proved its cutoff.

        Below: until the a-th card from the bottom reaches the top, those a cards are in order, which has the
        chance 1 / a! in a uniform deck; the best a is taken. Above: the coupon collector's n (1 - 1/n)^t.
        """
        distinct = checks.listed(checks.observation_times(None, times)[1])
        by_chance = np.exp(-laws.log_factorials(self.size))
        lower = [(law[::-1].cumsum()[::-1] - by_chance).max() for law in laws.untouched(self.size, distinct + 1)]
        upper = np.minimum(1, self.size * (1 - 1 / self.size) ** np.asarray(times))
        return np.clip(lower, 0, 1)[np.searchsorted(distinct, times)], upper


class RandomTranspositions(Shuffle):
    """Two cards are chosen independently, so that they may be the same, and trade places."""

    kernel = kernels.TranspositionKernel
    stopping = AllMarked

    def _readings(self) -> list[Reading]:
        fixed = Reading("fixed points", statistics.fixed_points, laws.fixed_points(self.size), sufficient=False)
        if self.size > _MOST_FOR_CYCLE_TYPES:
            return [fixed]
        law = laws.cycle_types(self.size)
        return [Reading("cycle type", cycles.cycle_type, law, sufficient=True, lumped=cycles.CycleTypes), fixed]

    def _is_cheap(self, last: int) -> bool:
        return self.size <= _MOST_FOR_EXACT_TRANSPOSITIONS and last <= 10**4

    def _laws(self, times: np.ndarray) -> Iterable[np.ndarray]:
        if self.size > _MOST_FOR_EXACT_TRANSPOSITIONS:
            raise ValueError(
                f"The exact distance is computed for up to {_MOST_FOR_EXACT_TRANSPOSITIONS} cards. tv_curve bounds it."
            )
        matrix = laws.transpositions_on_cycle_types(self.size)  # whose last state is the deck in order
        return evolution.laws_at(matrix, np.append(np.zeros(matrix.shape[0] - 1), 1), times.tolist())
