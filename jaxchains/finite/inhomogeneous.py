"""A finite chain whose matrix changes with time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import reduce
from itertools import islice
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.labels import Labels, listing
from jaxchains.ensemble.model import Prepared
from jaxchains.finite import coupling, ergodicity, evolution, inputs, kernel, matrices, reversal, sampling
from jaxchains.finite.ergodicity import Ergodicity
from jaxchains.finite.inputs import ByState, Table
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.states import NamedStates
from jaxchains.finite.theory import Theory

_REMEDY = "Take fewer steps, or estimate the laws with simulate."
_BATCH = 2**16  # entries of small matrices that are checked together


class ChangingMatrices(NamedStates, ABC):
    """All of an `InhomogeneousChain` but what names `FiniteChain`, which in turn makes one."""

    def __init__(
        self,
        P: Iterable[Table] | Callable[[int], Table],
        labels: Iterable[Hashable] | None = None,
        *,
        steps: int | None = None,
        cyclic: bool = False,
        start_law: ByState | None = None,
    ) -> None:
        if callable(P):
            self._source = P
            most = checks.MAX_STEPS
        else:
            single = isinstance(P, str) or getattr(P, "ndim", None) == 2
            given = list(P) if np.iterable(P) and not single else []
            if not given:
                raise TypeError(f"P must be a sequence of matrices, or a function from the time to one, not {P!r}.")
            self._source = given.__getitem__
            most = len(given)
            steps = most if steps is None else steps
        self.steps = None if steps is None else checks.whole("steps", steps, 1, most)
        if cyclic and steps is None:
            raise TypeError("A cyclic chain needs steps=, the length of its cycle.")
        self._cyclic = bool(cyclic)
        self._first = self._chain_at(0, self._source(0))
        self._labels = Labels(self._first.labels if labels is None else labels, len(self._first))
        self._is_numbered = self._first.labels == list(range(len(self)))
        # A sequence is checked now, and a function whenever it is called.
        self._listed = None if callable(P) else list(self._checked(range(most)))
        self.start_law = None if start_law is None else inputs.law(start_law, self._labels, "start_law")

    def __repr__(self) -> str:
        parts = [f"{len(self):,} states"]
        if self.steps:
            parts.append(f"a cycle of {self.steps:,} steps" if self._cyclic else f"{self.steps:,} steps")
        return f"InhomogeneousChain({', '.join(parts)})"

    def for_steps(self, steps: int) -> Self:
        """The chain with an end, at `steps` if it has none yet, as `simulate` needs it."""
        ended = copy(self)
        ended.steps = self.steps or max(1, checks.whole("steps", steps, 0, checks.MAX_STEPS))
        return ended

    def product(self, since: int, until: int) -> Matrix:
        """P_since ... P_until-1, whose entry (i, j) is P(X_until = j | X_since = i). Sparse if they are."""
        from scipy.sparse import eye_array

        def multiplied(product: Matrix, matrix: Matrix) -> Matrix:
            if matrices.is_sparse(product) and matrices.is_sparse(matrix):
                most = min(len(self) ** 2, int(np.diff(matrix.indptr)[product.indices].sum()))
                checks.require_memory(16 * most, "The product", "Follow one start with distribution.")
            return product @ matrix

        span = self._span(since, until, min(len(self), evolution.MOST_FOR_WORST_START))
        identity = matrices.like(self._first.matrix, eye_array(len(self)))
        return reduce(multiplied, self._matrices(span), identity)

    def dobrushin(self, since: int, until: int) -> float:
        """The ergodic coefficient of `product`: how much of the state at `since` is remembered at `until`."""
        return coupling.dobrushin(self.product(since, until))

    def distribution(self, t: int, start: Hashable = None, *, start_law: ByState | None = None) -> np.ndarray:
        """The exact law after t steps."""
        return self.distributions(start=start, start_law=start_law, times=[checks.whole("t", t)])[0]

    def distributions(
        self,
        steps: int | None = None,
        start: Hashable = None,
        *,
        start_law: ByState | None = None,
        times: ArrayLike | None = None,
    ) -> np.ndarray:
        """The exact laws at steps 0..steps, or at the sorted `times`, with shape (times, states)."""
        _, chosen = checks.observation_times(steps, times)
        law = self.law_at_start(start, start_law)
        checks.require_memory(8 * len(chosen) * len(self), f"The laws at {len(chosen):,} times", "Choose fewer times=.")
        gaps = np.diff(checks.listed(chosen), prepend=0)
        period = self.steps or 1
        # Many whole cycles are quicker as a power of their product, and leave the matrices where they were.
        can_skip = self._cyclic and len(self) <= evolution.MOST_FOR_WORST_START
        cycles = gaps // period if can_skip else np.zeros_like(gaps)
        cycles[cycles < len(self) + 20] = 0
        gaps -= cycles * period
        laws = np.empty((len(chosen), len(self)))
        stream = self._matrices(self._span(0, gaps.sum(), 1))
        for row, time in enumerate(chosen):
            for _ in range(gaps[row]):
                law = law @ next(stream)
            if cycles[row]:
                law = next(evolution.laws_at(self.product(time, time + period), law, [int(cycles[row])]))
            laws[row] = law
        return laws

    def ergodicity(self, until: int, *, since: int = 0, block: int = 1, target: ByState | None = None) -> Ergodicity:
        """The quantities behind weak and strong ergodicity, after each `block` steps from `since` to `until`.

        `target` is the supposed limit; by default the stationary law of the last matrix.
        """
        span = self._span(since, until, 0)
        block = checks.whole("block", block, 1)
        if not span or len(span) % block:
            raise ValueError(f"The {len(span):,} steps from since to until must be one or more blocks of {block:,}.")
        evolution.require_affordable(
            len(span) * (len(self) ** 3 + 3e5), f"Ergodicity over {len(span):,} steps", _REMEDY
        )
        law = None if target is None else inputs.law(target, self._labels, "target")
        return ergodicity.measure(self._matrices, span, block, law, repr(self))

    def reversed_run(self, steps: int, start: Hashable = None, *, start_law: ByState | None = None) -> Self:
        """The chain X_steps, ..., X_1, X_0, which starts from the law of X_steps."""
        steps = checks.whole("steps", steps, 1)
        laws = self.distributions(steps, start, start_law=start_law)

        def backwards(t: int) -> Matrix:
            return reversal.backwards(next(self._matrices(range(steps - 1 - t, steps - t))), laws[steps - 1 - t])

        return type(self)(backwards, self.labels, steps=steps, start_law=laws[-1])

    def law_at_start(self, start: Hashable, start_law: ByState | None) -> np.ndarray:
        """With neither given, the chain's own `start_law`."""
        return super().law_at_start(start, self.start_law if start is None and start_law is None else start_law)

    @property
    def definition(self) -> tuple[object, ...]:
        """Of a long chain, some of its matrices."""
        times = np.unique(np.linspace(0, (self.steps or 1) - 1, 64).astype(int)).tolist()
        return tuple(matrices.definition_of(self._chain_at(t, self._source(t)).matrix) for t in times)

    def prepare(self, start: Any = None, start_law: Any = None, params: PyTree = None) -> Prepared:
        """The kernel that runs this chain from that start, with the tables of all its steps."""
        from scipy.sparse import vstack

        if self.steps is None:
            raise TypeError("To simulate a chain made from a function, give it an end: chain.for_steps(steps).")
        law = self.law_at_start(start, start_law)
        first = self._first.matrix
        sparse = not sampling.is_kept_dense(first)
        cells = self.steps * (first.nnz if sparse else len(self) ** 2)
        if cells > 2**29:
            raise ValueError(f"The matrices of all steps may have 2^29 entries, and these have {cells:,}.")
        checks.require_memory(64 * cells, f"The matrices of {self.steps:,} steps", "Run fewer steps.")
        each = self._matrices(self._span(0, self.steps, 1))
        stack = vstack(list(map(matrices.as_sparse, each))) if sparse else np.vstack(list(map(matrices.as_dense, each)))
        table = jax.tree.map(sampling.padded, sampling.table_of(stack))
        inner = kernel.MatrixKernel(table, sampling.table_of_law(law), None)
        last = np.int32(checks.MAX_STEPS if self._cyclic else self.steps)
        blocks = kernel.InhomogeneousKernel(inner, np.uint32(len(self)), np.int32(self.steps), last)
        return self._prepared(blocks, start, law, params)

    def _span(self, since: int, until: int, rows: int) -> range:
        """The times of some steps, once it is known that they exist and that `rows` laws can follow them."""
        since = checks.whole("since", since)
        span = range(since, checks.whole("until", until, since))
        if self.steps and not self._cyclic and span.stop > self.steps:
            raise ValueError(f"The chain has matrices for {self.steps:,} steps, and this needs {span.stop:,}.")
        each = evolution.product_cost(self._first.matrix, rows) + self._cost_of_a_matrix
        evolution.require_affordable(len(span) * each, f"Following {len(span):,} steps", _REMEDY)
        return span

    @property
    def _cost_of_a_matrix(self) -> float:
        """Of getting one from its source, in multiplications."""
        return 0 if self._listed else 3e4

    def _matrices(self, times: range) -> Iterator[Matrix]:
        numbers = (t % self.steps for t in times) if self.steps else times
        return map(self._listed.__getitem__, numbers) if self._listed else self._checked(numbers)

    def _checked(self, times: Iterable[int]) -> Iterator[Matrix]:
        """The matrices from their source. Plain arrays are checked together; anything else as a `FiniteChain`."""
        remaining = iter(times)
        size = max(1, _BATCH // len(self) ** 2)
        while batch := list(islice(remaining, size)):
            given = list(map(self._read, batch))
            plain = [one for one in given if isinstance(one, np.ndarray)]
            if len(plain) == len(given):
                rows = np.concatenate(plain, dtype=np.float64)
                if rows.min() >= 0:
                    sums = rows.sum(axis=1)
                    if (abs(sums - 1) <= inputs.TOLERANCE).all():
                        yield from matrices.normalised(rows, sums).reshape(-1, len(self), len(self))
                        continue
            yield from map(self._checked_alone, batch, given)

    def _read(self, t: int) -> Table:
        """A copy, since a function may give the same array each time with other numbers in it."""
        given = self._source(t)
        if self._is_numbered and isinstance(given, list | np.ndarray):
            with suppress(ValueError):  # rows of unequal lengths
                array = np.array(given, order="C")
                if array.shape == (len(self),) * 2 and array.dtype.kind in "iuf":
                    return array
        return self._chain_at(t, given)

    def _checked_alone(self, t: int, given: Table) -> Matrix:
        chain = self._chain_at(t, given)
        if chain.labels != self._first.labels:
            raise ValueError(
                f"Every matrix must have the same states in the same order, but they are {listing(chain.labels)} at "
                f"time {t:,} and {listing(self._first.labels)} at time 0."
            )
        return chain.matrix

    @abstractmethod
    def _chain_at(self, t: int, given: Table) -> Theory:
        """`given` as a `FiniteChain`."""
