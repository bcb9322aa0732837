"""What the conditions for weak and strong ergodicity come to over a finite horizon."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains.ensemble.labels import Labels
from jaxchains.finite import coupling, elimination, evolution, stationary
from jaxchains.finite.matrices import Matrix, as_dense
from jaxchains.finite.recurrence import Recurrence
from jaxchains.plots.axes import label, panels, whole_ticks
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLUMNS = ("dobrushin", "dobrushin_bound", "distance", "overlap_sum", "drift_sum")
_BATCH = 2**18  # operations on a stack of matrices
_FEW = 16  # states up to which a whole stack is quicker than its matrices one by one


@saved_as("Ergodicity")
class Ergodicity(Result):
    """For the product of the matrices from `since` to each of `times`, which end blocks of steps.

    `dobrushin` is its ergodic coefficient, and tends to 0 under weak ergodicity. It is at most `dobrushin_bound`,
    the product of the blocks' coefficients. `distance` is that of its worst row from `target`, and tends to 0 under
    strong ergodicity. The chain is weakly ergodic if `overlap_sum`, of 1 less each block's coefficient, diverges.
    It is strongly ergodic if also `drift_sum`, of the distances between successive stationary laws, converges.
    What needs a stationary law is NaN where a matrix has several.
    """

    seed: Any = None
    since: int
    times: np.ndarray
    dobrushin: np.ndarray
    dobrushin_bound: np.ndarray
    distance: np.ndarray
    overlap_sum: np.ndarray
    drift_sum: np.ndarray
    target: np.ndarray

    def summary(self) -> Summary:
        rows = spread(len(self.times))
        table = {"step": self.times[rows], **{name: getattr(self, name)[rows] for name in _COLUMNS}}
        return Summary(f"Ergodicity of {self.settings['model']} since step {self.since:,}", table=table)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in _COLUMNS}, pd.Index(self.times, name="step"))

    def plot(self, ax: Axes | None = None) -> list[Axes]:
        axes = panels(ax, 2)
        for panel, quantity, names in zip(axes, ("total variation", "sum"), (_COLUMNS[:3], _COLUMNS[3:]), strict=True):
            # The dashes keep a line in view when it lies on another.
            styles = zip(names, ("-", "--", "-."), strict=False)
            marker = "." if len(self.times) <= 30 else ""
            lines = [panel.plot(self.times, getattr(self, name), marker + dashes)[0] for name, dashes in styles]
            label(panel, "step", quantity, list(zip(lines, names, strict=True)))
            whole_ticks(panel.xaxis)
        if 0 < self.dobrushin[-1] < self.dobrushin[0] / 100:
            axes[0].set_yscale("log", nonpositive="mask")
        return axes


def measure(
    matrices_at: Callable[[range], Iterator[Matrix]], span: range, block: int, target: np.ndarray | None, model: str
) -> Ergodicity:
    if target is None:
        target = _stationary(as_dense(next(matrices_at(span[-1:]))))
    identity = np.eye(len(target))
    whole = identity  # the product of all the blocks so far
    part = identity  # and of the steps of this block
    stream = map(as_dense, matrices_at(span))
    size = max(1, _BATCH // len(target) ** 3)
    rows = []
    drifts = []
    previous = None
    for done in range(0, len(span), size):
        stack = np.array(list(islice(stream, size)))
        products = []
        laws = _stationary_laws(stack)
        earlier = np.vstack([laws[0] if previous is None else previous, laws[:-1]])
        drifts.append(evolution.distance(laws, earlier))
        previous = laws[-1]
        for step, matrix in enumerate(stack, done + 1):
            part = part @ matrix
            if step % block == 0:
                whole = whole @ part
                products.append((whole, part))
                part = identity
        if products:
            wholes, parts = np.array(products).swapaxes(0, 1)
            rows.append([_dobrushins(wholes), _dobrushins(parts), evolution.distance(wholes, target).max(axis=1)])
    dobrushin, of_blocks, distance = np.hstack(rows)
    return Ergodicity(
        since=span.start,
        times=np.array(span[block - 1 :: block]) + 1,
        dobrushin=dobrushin,
        dobrushin_bound=of_blocks.cumprod(),
        distance=distance,
        overlap_sum=(1 - of_blocks).cumsum(),
        drift_sum=np.concatenate(drifts).cumsum()[block - 1 :: block],
        target=target,
        settings={"model": model, "block": block},
    )


def _dobrushins(stack: np.ndarray) -> np.ndarray:
    if stack.shape[1] > _FEW:
        return np.array(list(map(coupling.dobrushin, stack)))
    return np.minimum(evolution.distance(stack[:, :, None], stack[:, None]).max(axis=(1, 2)), 1)


def _stationary_laws(stack: np.ndarray) -> np.ndarray:
    laws = elimination.stationary_laws(stack) if stack.shape[1] <= _FEW else np.zeros(stack.shape[:2])
    for doubtful in np.flatnonzero(~(laws.min(axis=1) > stationary.NEAR_UNDERFLOW)):
        laws[doubtful] = _stationary(stack[doubtful])
    return laws


def _stationary(matrix: np.ndarray) -> np.ndarray:
    recurrence = Recurrence(matrix, Labels(None, len(matrix)))
    return recurrence.law(0) if recurrence.count == 1 else np.full(len(matrix), np.nan)
