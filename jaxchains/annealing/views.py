"""The reducer of annealers and ladders."""

from collections.abc import Callable

import jax
from jax.typing import ArrayLike

from jaxchains.engine.inspection import shown
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.reducer import Reducer, Several
from jaxchains.engine.run import Outcome
from jaxchains.ensemble.observers.states import FirstChains, LastStates

View = Callable[[PyTree, PyTree], PyTree]


@pytree
class _Observed(FirstChains):
    view: View = static()
    timeless = False

    def values(self, states: PyTree, t: ArrayLike) -> PyTree:
        return self.view(states, self.statistic)


@pytree
class _Last(LastStates):
    view: View = static()

    def values(self, states: PyTree, t: ArrayLike) -> PyTree:
        return self.view(states, self.statistic)


class Views:
    """Sees `observed(shown, statistic)` of the first `count` chains now and then, and `last(...)` of all at the end.

    The views are functions at module level, since they are part of the compiled program's identity.
    """

    def __init__(
        self,
        kernel: Kernel,
        count: int,
        observed: View,
        last: View,
        statistic: PyTree = None,
        of_first_chain: View | None = None,
    ) -> None:
        views = tuple(filter(None, (observed, last, of_first_chain)))
        self.observed_shapes, self.last_shapes, *first = shown(kernel, views, statistic)
        parts: list[Reducer] = [
            _Observed(statistic, count, tuple(jax.tree.leaves(self.observed_shapes)), observed),
            _Last(None, 0, last),
        ]
        if of_first_chain:
            parts.append(_Observed(statistic, 1, tuple(jax.tree.leaves(first)), of_first_chain))
        self.reducer = Several(parts)

    def observed(self, outcome: Outcome) -> PyTree:
        """Arrays of shape (times, chains, ...)."""
        return jax.tree.unflatten(jax.tree.structure(self.observed_shapes), outcome.totals[0])

    def last(self, outcome: Outcome) -> PyTree:
        """Arrays of shape (chains, ...)."""
        return jax.tree.unflatten(jax.tree.structure(self.last_shapes), outcome.digests[0][1])

    def first_chain(self, outcome: Outcome) -> PyTree:
        """An array of shape (times, ...), if there is such a view and it gives one array."""
        arrays = outcome.totals[2] if len(outcome.totals) > 2 else []
        return arrays[0][:, 0] if len(arrays) == 1 else None
