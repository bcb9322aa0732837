"""The exact answers for a finite chain, on one screen."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.finite import convergence, hitting, matrices
from jaxchains.finite.inputs import States
from jaxchains.finite.theory import Theory
from jaxchains.plots import diagram, laws
from jaxchains.plots.axes import shortened
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary, number
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Answer = TypeVar("Answer")

_ROWS, _CLASSES = 12, 4  # shown
_MOST_ENTRIES = 10**6  # of a table of states by recurrent classes


@saved_as("Analysis")
class Analysis(Result):
    """Fields are named as the members of `FiniteChain`. One that does not exist, or is too large to find, is None.

    `stationary_masses` gives each state's mass in the law of its own class, and `class_of` the number of that class,
    or -1 if the state is transient. `mixing_time` is from `start`, or else from `worst_start`.
    """

    seed: Any = None
    labels: list[Hashable]
    transitions: int
    matrix: np.ndarray | None  # if small enough to draw
    communicating_classes: list[list[Hashable]]
    recurrent_classes: list[list[Hashable]]
    transient_classes: list[list[Hashable]]
    class_of: np.ndarray
    periods: np.ndarray
    period: int | None
    is_irreducible: bool
    is_ergodic: bool
    is_reversible: bool
    stationary: np.ndarray | None
    stationary_laws: np.ndarray | None
    stationary_masses: np.ndarray | None
    start: Hashable
    limit: np.ndarray | None
    eps: float
    mixing_time: float | None
    worst_start: Hashable
    mixing_bounds: tuple[float, float] | None
    spectral_gap: float | None
    relaxation_time: float | None
    dobrushin: float | None
    absorption_probabilities: np.ndarray | None
    mean_absorption_times: np.ndarray | None
    targets: list[Hashable] | None
    hitting_probabilities: np.ndarray | None
    mean_hitting_times: np.ndarray | None
    notes: list[str]

    def summary(self) -> Summary:
        kinds = [
            "Irreducible" if self.is_irreducible else "Reducible",
            "ergodic" if self.is_ergodic else "not ergodic",
            "reversible" if self.is_reversible else "not reversible",
        ]
        lines = [", ".join(kinds) + ".", *self.notes, *self._class_lines(), *self._mixing_lines()]
        if self.targets is not None:
            lines.append(f"Targets: {listing(self.targets)}")
        rows = np.arange(min(len(self.labels), _ROWS))
        if len(self.labels) > _ROWS:
            law = None if self.transient_classes else self.stationary
            if law is not None:
                rows = np.argsort(-law.astype(np.float32), kind="stable")[:_ROWS]  # ties to rounding stay in order
            lines.append(f"The {'first' if law is None else 'likeliest'} {_ROWS} states (all are in .to_frame()):")
        table = {"state": shortened([self.labels[row] for row in rows], 40)}
        table |= {name: column[rows] for name, column in self._columns(_CLASSES).items()}
        title = f"Exact analysis of {self.settings['model']}, with {self.transitions:,} transitions"
        return Summary(title, lines, table)

    def _class_lines(self) -> Iterator[str]:
        for index, (members, period) in enumerate(zip(self.recurrent_classes[:_CLASSES], self.periods, strict=False)):
            kind = "absorbing" if len(members) == 1 else f"period {period:,}"
            yield f"Recurrent class {index}, {kind}: {listing(members)}"
        more = len(self.recurrent_classes) - _CLASSES
        if more > 0:
            yield f"... and {more:,} more (.recurrent_classes)."
        if self.transient_classes:
            yield f"Transient: {listing([name for members in self.transient_classes for name in members])}"

    def _mixing_lines(self) -> Iterator[str]:
        if self.mixing_time is not None and self.mixing_time < math.inf:
            origin = f"the worst start, {self.worst_start!r}" if self.start is None else repr(self.start)
            yield f"Mixing time {number(self.mixing_time)} (eps {self.eps:g}), from {origin}."
        rates = {
            "spectral gap": self.spectral_gap,
            "relaxation time": self.relaxation_time,
            "Dobrushin's coefficient": self.dobrushin,
        }
        known = ", ".join(f"{name} {number(value)}" for name, value in rates.items() if value is not None)
        if known:
            yield f"{known[0].upper()}{known[1:]}."
        if self.mixing_bounds and self.mixing_bounds[0] < math.inf:
            low, high = self.mixing_bounds
            span = f"{low:,} or more" if high == math.inf else f"{low:,} to {high:,}"
            yield f"By the spectrum, the worst start mixes in {span} steps."

    def _columns(self, endings: int | None = None) -> dict[str, Any]:
        columns = {"stationary": self.stationary}
        if len(self.recurrent_classes) > 1:
            columns = {"class": self.class_of, "stationary in class": self.stationary_masses, "limit": self.limit}
            if self.absorption_probabilities is not None:
                chances = self.absorption_probabilities.T[:endings]
                columns |= {f"P(ends in {index})": column for index, column in enumerate(chances)}
        columns["steps to absorption"] = self.mean_absorption_times
        columns |= {"P(hits)": self.hitting_probabilities, "steps to hit": self.mean_hitting_times}
        return {name: column for name, column in columns.items() if column is not None}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self.labels, name="state", tupleize_cols=False))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The transition diagram of a small chain, and the stationary masses of a larger one."""
        if self.matrix is not None:
            return diagram.transitions(ax, self.matrix, list(map(str, self.labels)), self.class_of)
        if self.stationary_masses is None:
            raise ValueError("The chain is too large for a diagram, and its stationary law was not found.")
        quantity = "stationary mass within its class" if len(self.recurrent_classes) > 1 else "stationary mass"
        return laws.masses(ax, self.stationary_masses, self.labels, quantity)


def analyze(chain: Theory, start: Hashable, targets: States, eps: float) -> Analysis:
    # What is wrong with the arguments is an error, and not a note.
    eps = checks.fraction("eps", eps)
    law = None if start is None else chain.law_at_start(start, None)
    has_targets = targets is not None
    goal = chain.mask(targets if has_targets else (), "targets")
    matrix = chain.matrix
    recurrence = chain.recurrence
    notes = []
    one_class = recurrence.count == 1
    has_transients = not recurrence.recurrent.all()

    def found(applies: bool, answer: Callable[[], Answer]) -> Answer | None:
        """None if the question does not apply, or if it is refused, which makes a note."""
        try:
            return answer() if applies else None
        except ValueError as refusal:
            notes.append(str(refusal))
            return None

    masses = found(True, recurrence.masses)
    solved = masses is not None
    if not one_class and law is None:
        notes.append("It never mixes: where it ends depends on its start. Choose one with start=.")
    mixing = found(solved and (one_class or law is not None), lambda: convergence.mixing(matrix, recurrence, law, eps))
    if mixing and mixing.obstacle:
        notes.append(mixing.obstacle)
    gap = found(one_class, lambda: chain.spectral_gap)
    relaxation = found(gap is not None, lambda: chain.relaxation_time)
    few_endings = recurrence.count <= max(_CLASSES, _MOST_ENTRIES // len(chain))
    if has_transients and not few_endings:
        notes.append("There are too many classes to list the chance of each from every state. Choose a start=.")
    return Analysis(
        labels=list(chain.labels),
        transitions=int(np.count_nonzero(matrices.entries(matrix))),
        matrix=matrices.as_dense(matrix) if len(chain) <= diagram.MOST_STATES else None,
        communicating_classes=chain.communicating_classes,
        recurrent_classes=chain.recurrent_classes,
        transient_classes=chain.transient_classes,
        class_of=recurrence.number.copy(),
        periods=chain.periods,
        period=chain.period if one_class else None,
        is_irreducible=chain.is_irreducible,
        is_ergodic=chain.is_ergodic,
        is_reversible=chain.is_reversible,
        stationary=masses if one_class else None,
        stationary_laws=found(solved and few_endings, lambda: matrices.as_dense(chain.stationary_laws)),
        stationary_masses=masses,
        start=None if law is None else chain.labels[law.argmax()],
        limit=None if law is None else found(solved, lambda: convergence.limit(matrix, recurrence, law)),
        eps=eps,
        mixing_time=mixing.time if mixing else None,
        worst_start=chain.labels[mixing.start] if mixing and law is None else None,
        mixing_bounds=found(solved and relaxation is not None, lambda: chain.mixing_bounds(eps)),
        spectral_gap=gap,
        relaxation_time=relaxation,
        dobrushin=found(len(chain) <= 1000, lambda: chain.dobrushin),
        absorption_probabilities=found(has_transients and few_endings, lambda: chain.absorption_probabilities),
        mean_absorption_times=found(has_transients, lambda: chain.mean_absorption_times),
        targets=[chain.labels[state] for state in np.flatnonzero(goal)] if has_targets else None,
        hitting_probabilities=found(has_targets, lambda: hitting.probabilities(matrix, goal, np.zeros_like(goal))),
        mean_hitting_times=found(has_targets, lambda: hitting.mean_times(matrix, goal)),
        notes=notes,
        settings={"model": repr(chain)},
    )
