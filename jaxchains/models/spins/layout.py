"""Choosing and filling the kernel that suits some couplings."""

from collections import Counter
from typing import Any

import numpy as np

from jaxchains.backend.traits import device_traits
from jaxchains.engine.precision import as_arrays
from jaxchains.finite.matrices import Matrix
from jaxchains.models.spins.bitwise import BitKernel
from jaxchains.models.spins.dense import PANEL, DenseKernel
from jaxchains.models.spins.kernel import RANDOM, SpinKernel
from jaxchains.models.spins.precision import Scale
from jaxchains.models.spins.sparse import GraphKernel
from jaxchains.models.spins.tiles import tile

_FEWEST_FOR_BITS = 64  # sites, below which they do not fill a vector


def is_dense(couplings: Matrix) -> bool:
    """Whether a matrix product finds the fields sooner than look-ups do."""
    sites = couplings.shape[0]
    if device_traits().matrix_units:
        return sites > 8 and 4 * couplings.nnz > sites**2
    return 2 * couplings.nnz > sites * (sites + 256)


class Layout:
    """The order of the sites and the kind of kernel, which depend only on the sizes of the numbers.

    With `in_order`, a sweep takes the sites as they are numbered. That is slower, and its kernel is a `ByteKernel`.
    """

    def __init__(self, couplings: Matrix, fields: np.ndarray, scale: Scale, in_order: bool = False) -> None:
        self._unit, self.whole = scale.unit, scale.whole
        self._couplings, self._fields = couplings / self._unit, fields / self._unit
        sites, degrees = len(fields), np.diff(couplings.indptr)
        plain = self.whole and not in_order and not fields.any() and (abs(self._couplings.data) < 1.5).all()
        self._bitwise = plain and sites >= _FEWEST_FOR_BITS and 2 <= degrees.min() == degrees.max() <= 8
        self._sizes = abs(self._couplings).sum(axis=1)
        self._in_bytes = self.whole and self._sizes.max() < 255.5
        look_ups = None if self._bitwise else 1 if self._in_bytes else 4
        self._tiling = None if is_dense(couplings) and not self._bitwise else tile(couplings, look_ups, in_order)
        self._order = np.arange(sites) if self._tiling is None else self._tiling.order
        self._padding = -sites % min(PANEL, sites) if self._tiling is None else self._tiling.neighbours.shape[-1]

    def kernel(self, sign: int, rough: bool, heat_bath: bool) -> SpinKernel:
        """For the cost times `sign`, starting from random spins."""
        couplings, fields, tiling = sign * self._couplings, sign * self._fields, self._tiling
        number = np.argsort(self._order).astype(np.int32)
        given = self._by_number(np.full(len(fields), RANDOM, np.uint8))
        common: dict[str, Any] = {"unit": as_arrays(self._unit, "J"), "number": number, "given": given}
        common |= {"rough": rough, "heat_bath": heat_bath}
        if tiling is None:
            square = np.pad(self._numbers(couplings.toarray()), (0, self._padding))
            small = not device_traits().matrix_units and self.whole and abs(square).max() < 128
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
            groups=_groups(tiling.spans[:, 3]),
        )

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values).astype(np.int32) if self.whole else as_arrays(values, "J")

    def _by_number(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values[self._order], (0, self._padding))


def _groups(layers: np.ndarray) -> tuple[tuple[int | None, int], ...]:
    """Runs of tiles with the same number of layers, each of which becomes a loop; or one loop that looks it up."""
    # One loop compiles sooner, but on a GPU the number of layers should be fixed.
    if (device_traits().cheap_branches and layers.max() > 1) or (np.diff(layers) < 0).any():
        return ((None, len(layers)),)
    return tuple(Counter(layers.tolist()).items())
