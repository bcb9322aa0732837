"""Whether the chains move at all. Those that do not look stationary, and their lagged pairs meet at once."""

from typing import NamedTuple

import jax
import numpy as np

from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.tracing import KEY, Traced
from jaxchains.results.summary import counted
from jaxchains.saved import saved_as

_LEAST_MOVING = 0.1  # of the chains, for them not to count as frozen


@saved_as("movement")
class Movement(NamedTuple):
    """How many of a pilot run's `chains` were seen away from their starts within `steps`."""

    chains: int
    steps: int
    moved: int
    by_number: list[np.ndarray]  # the same for each number of the state
    random: bool  # whether some moved otherwise than others, as a counter does not

    @classmethod
    def of(cls, samples: dict[int, list[np.ndarray]]) -> "Movement":
        steps = max(samples)
        left = list(map(_has_left, samples[0], *samples.values()))
        by_chain = [leaf.any(axis=tuple(range(1, leaf.ndim))) for leaf in left]
        by_number = [leaf.sum(axis=0) for leaf in left]
        random = any(map(_changes_differ, samples[0], samples[steps]))
        return cls(len(left[0]), steps, int(np.any(by_chain, axis=0).sum()), by_number, random)

    def frozen(self, least: float) -> str | None:
        """A warning, if hardly any chains moved, or a smaller share than `least`."""
        if not self.steps or self.moved >= max(least, _LEAST_MOVING) * self.chains:
            return None
        return (
            f"{self._sentence(self.moved, '')} Unless the start is absorbing, the sampler rejects nearly every "
            "move: try a smaller step size, or another start."
        )

    def frozen_part(self, least: float, state: PyTree, should_move: list[bool]) -> str | None:
        """A warning, if some number moved in a smaller share than `least`, and its array `should_move`."""
        for (path, _), counts, expected in zip(
            jax.tree.leaves_with_path(state), self.by_number, should_move, strict=True
        ):
            still = int((counts < least * self.chains).sum())
            if self.steps and still and (expected or not self.random):
                name = f"state{jax.tree_util.keystr(path)}"
                if still < counts.size:
                    name += str(list(map(int, np.unravel_index(counts.argmin(), counts.shape))))
                    name += f" and {counted(still - 1, 'other numbers')}" if still > 1 else ""
                return (
                    f"{self._sentence(counts.min(), f' in {name}')} Look at the moves of that part, or if it is meant "
                    "to be constant, keep it out of the state."
                )
        return None

    def _sentence(self, moved: int, where: str) -> str:
        return (
            f"{'Almost no' if moved else 'No'} chain moved{where}: {moved:,} of the {self.chains:,} that were watched "
            f"left the start in {counted(self.steps, 'steps')}."
        )


def rewritten(step: Traced, state: PyTree) -> list[bool]:
    """For each array of the state, whether `step` does more than hand it back."""
    if len(jax.tree.leaves(state)) == 1:
        return [True]  # otherwise nothing moves at all, which is no less a fault
    one_chain = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((1, *leaf.shape), leaf.dtype), (KEY, state))
    jaxpr = jax.make_jaxpr(Traced.__call__)(step, *one_chain).jaxpr
    given = jaxpr.invars[-len(jaxpr.outvars) :]
    return [new is not old for old, new in zip(given, jaxpr.outvars, strict=True)]


def _has_left(start: np.ndarray, *later: np.ndarray) -> np.ndarray:
    left = np.zeros(start.shape, bool)
    for sample in later:
        left |= sample != start
    return left


def _changes_differ(start: np.ndarray, last: np.ndarray) -> bool:
    moved_to = np.where(last != start, last, 0)
    return bool((moved_to != moved_to[0]).any())
