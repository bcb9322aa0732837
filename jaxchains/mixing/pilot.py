"""A few chains whose states come to the host."""

import jax

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, size_in_bytes
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.mixing.method import Question

_BYTES = 2**24  # of one snapshot


def pilot_size(question: Question, state: PyTree) -> int:
    return max(512, min(max(question.chains // 4, 2048), 2**15, _BYTES // size_in_bytes(state)))


class Pilot:
    """The states of a few chains, which run on as later ones are asked for. The kernel shows the like of `state`."""

    def __init__(self, question: Question, kernel: Kernel, state: PyTree, chains: int | None = None) -> None:
        self._run = question.run(kernel, LastStates(None, 0), chains or pilot_size(question, state), resident=True)
        self._report, self._tree = question.report, jax.tree.structure(state)
        self.seen: dict[int, PyTree] = {}

    def at(self, t: int) -> PyTree:
        """At a time that it has seen, or a later one than all those."""
        if t not in self.seen:
            self.seen[t] = jax.tree.unflatten(self._tree, self._run.advance(range(0), t, self._report).digests[0])
        return self.seen[t]
