"""The observer of annealers and ladders."""

from collections.abc import Callable
from typing import Any

import jax

from jaxchains.engine.inspection import shown
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.reducer import Reducer, Several
from jaxchains.engine.run import Outcome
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

    With `closely`, it also sees that view of the first chain alone. All are functions at module level, since they
    are part of the compiled program's identity.
    """

    def __init__(
        self, kernel: Kernel, count: int, often: View, last: View, statistic: Any = None, closely: View | None = None
    ) -> None:
        self._often, self._last, *self._close = shown(kernel, tuple(filter(None, (often, last, closely))), statistic)
        parts: list[Reducer] = [
            _Viewed(statistic, count, tuple(jax.tree.leaves(self._often)), often),
            _Kept(None, 0, last),
        ]
        if closely:
            parts.append(_Viewed(statistic, 1, tuple(jax.tree.leaves(self._close)), closely))
        self.observer = Several(parts)

    def read(self, outcome: Outcome) -> tuple[PyTree, PyTree]:
        """Arrays of shape (times, chains, ...), and of shape (chains, ...)."""
        often, last = map(jax.tree.structure, (self._often, self._last))
        return jax.tree.unflatten(often, outcome.totals[0]), jax.tree.unflatten(last, outcome.digests[0][1])

    def read_closely(self, outcome: Outcome) -> PyTree:
        """Arrays of shape (times, ...), or None."""
        if not self._close:
            return None
        return jax.tree.unflatten(jax.tree.structure(self._close[0]), [leaf[:, 0] for leaf in outcome.totals[2]])
