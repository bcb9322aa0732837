"""The observer of annealers and ladders."""

from collections.abc import Callable
from typing import Any

import jax

from jaxchains.engine.protocols import Kernel, Observer, PyTree, Several, pytree, static
from jaxchains.engine.run import Outcome, shown
from jaxchains.ensemble.observers.states import FirstChains, LastStates

View = Callable[[PyTree, Any], PyTree]


@pytree
class _Viewed(FirstChains):
    view: View = static()
    timeless = False

    def values(self, states: PyTree, t: Any) -> PyTree:
        return self.view(states, self.statistic)


@pytree
class _Kept(LastStates):
    view: View = static()

    def values(self, states: PyTree, t: Any) -> PyTree:
        return self.view(states, self.statistic)


class Watch:
    """Sees `often(shown, statistic)` of the first `count` chains at observed times, and `last(...)` of all at the end.

    Both are functions at module level, since they are part of the compiled program's identity.
    """

    def __init__(self, kernel: Kernel, count: int, often: View, last: View, statistic: Any = None) -> None:
        self._often, self._last = shown(kernel, (often, last), statistic)
        parts: list[Observer] = [
            _Viewed(statistic, count, tuple(jax.tree.leaves(self._often)), often),
            _Kept(None, 0, last),
        ]
        self.observer = Several(parts)

    def read(self, outcome: Outcome) -> tuple[PyTree, PyTree]:
        """Arrays of shape (times, chains, ...), and of shape (chains, ...)."""
        often, last = map(jax.tree.structure, (self._often, self._last))
        return jax.tree.unflatten(often, outcome.totals[0]), jax.tree.unflatten(last, outcome.digests[0][1])
