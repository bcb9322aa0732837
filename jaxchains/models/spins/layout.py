"""Choosing and filling the kernel that suits some couplings."""

from collections import Counter
from typing import Any

import numpy as np

from jaxchains.backend.hardware import on_cpu
from jaxchains.engine.precision import as_arrays
from jaxchains.finite.matrices import Matrix
from jaxchains.models.spins.bitwise import BitKernel
from jaxchains.models.spins.dense import PANEL, DenseKernel
from jaxchains.models.spins.kernel import RANDOM, SpinKernel
from jaxchains.models.spins.sparse import GraphKernel
from jaxchains.models.spins.tiles import tile

_FEWEST_FOR_BITS = 64  # sites, below which they do not fill a vector


def is_dense(couplings: Matrix) -> bool:
    """Whether a matrix product finds the fields sooner than look-ups do."""
    sites = couplings.shape[0]
    return 2 * couplings.nnz > sites * (sites + 256) if on_cpu() else sites > 8 and 4 * couplings.nnz > sites**2


class Layout:
    """The order of the sites and the kind of kernel, which depend only on the sizes of the numbers."""

    def __init__(self, couplings: Matrix, fields: np.ndarray) -> None:
        self._unit, self.whole = _unit(couplings, fields)
        self._couplings, self._fields = couplings / self._unit, fields / self._unit
        sites, degrees = len(fields), np.diff(couplings.indptr)
        plain = self.whole and not fields.any() and (abs(self._couplings.data) < 1.5).all()
        self._bitwise = plain and sites >= _FEWEST_FOR_BITS and 2 <= degrees.min() == degrees.max() <= 8
        self._sizes = abs(self._couplings).sum(axis=1)
        self._in_bytes = self.whole and self._sizes.max() < 255.5
        look_ups = None if self._bitwise else 1 if self._in_bytes else 4
        self._tiling = None if is_dense(couplings) and not self._bitwise else tile(couplings, look_ups)
        self._order = np.arange(sites) if self._tiling is None else self._tiling.order
        self._padding = -sites % min(PANEL, sites) if self._tiling is None else self._tiling.neighbours.shape[-1]

    def kernel(self, sign: int, rough: bool) -> SpinKernel:
        """For the cost times `sign`, starting from random spins."""
        couplings, fields, tiling = sign * self._couplings, sign * self._fields, self._tiling
        number = np.argsort(self._order).astype(np.int32)
        given = self._by_number(np.full(len(fields), RANDOM, np.uint8))
        common: dict[str, Any] = {"unit": as_arrays(self._unit, "J"), "number": number, "given": given, "rough": rough}
        if tiling is None:
            square = np.pad(self._numbers(couplings.toarray()), (0, self._padding))
            small = on_cpu() and self.whole and abs(square).max() < 128
            square = as_arrays(square.astype(np.int8 if small else float), "J")
            return DenseKernel(**common, fields=self._numbers(self._by_number(fields)), couplings=square)
        common |= {"spans": tiling.spans, "neighbours": tiling.neighbours}
        tiled = self._numbers(np.append(couplings.data, 0)[tiling.edges])
        if self._bitwise:
            entries = couplings.tocoo()
            bonds = np.stack([number[entries.row], number[entries.col], -(entries.data < 0).astype(np.int32)])
            bonds = bonds[:, bonds[0] < bonds[1]]
            return BitKernel(**common, negative=(tiled >> 1).astype(np.uint32), bonds=bonds.astype(np.uint32))
        total, size, in_bytes = couplings.sum(axis=1), self._sizes, self._in_bytes
        return GraphKernel(
            **common,
            fields=self._numbers(self._by_number(fields)),
            couplings=tiled,
            lift=self._numbers(self._by_number((size - total) / 2)).astype(np.uint32) if in_bytes else None,
            rest=self._numbers(self._by_number(fields - (size if in_bytes else total))),
            groups=tuple(Counter(tiling.spans[:, 3].tolist()).items()),
        )

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values).astype(np.int32) if self.whole else as_arrays(values, "J")

    def _by_number(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values[self._order], (0, self._padding))


def _unit(couplings: Matrix, fields: np.ndarray) -> tuple[float, bool]:
    """A scale for the numbers, and whether they are all whole multiples of it, small enough to add exactly."""
    values = abs(np.concatenate([couplings.data, fields[fields != 0]]))
    if not len(values):
        return 1.0, True
    per_site = abs(couplings).sum(axis=1) + abs(fields)
    for grain in (values.min(), 2.0**-10):
        multiples = values / grain
        if multiples.max() < 2**52 and (abs(multiples - np.rint(multiples)) <= 1e-14 * multiples).all():
            unit = float(grain * np.gcd.reduce(np.rint(multiples).astype(np.int64)))
            if per_site.max() < 2**23 * unit and per_site.sum() < 2**29 * unit:
                return unit, True
    return float(values.max()), False
