"""Choosing and filling the kernel that suits some couplings."""

from typing import Any

import numpy as np

from jaxchains.engine.tracing import as_arrays
from jaxchains.finite.matrices import Matrix
from jaxchains.models.spins.dense import PANEL, DenseKernel
from jaxchains.models.spins.kernel import RANDOM, SpinKernel
from jaxchains.models.spins.sparse import GraphKernel
from jaxchains.models.spins.tiles import Tiling


def is_dense(couplings: Matrix) -> bool:
    return couplings.shape[0] > 8 and 4 * couplings.nnz > couplings.shape[0] ** 2


def kernel_for(couplings: Matrix, fields: np.ndarray, tiling: Tiling | None, rough: bool) -> SpinKernel:
    """One that starts from random spins."""
    sites = len(fields)
    unit, whole = _unit(couplings, fields)
    couplings, fields = couplings / unit, fields / unit
    order = np.arange(sites) if tiling is None else tiling.order
    padding = -sites % min(PANEL, sites) if tiling is None else tiling.neighbours.shape[-1]

    def numbers(values: np.ndarray) -> np.ndarray:
        return np.rint(values).astype(np.int32) if whole else as_arrays(values, "J")

    def by_row(values: np.ndarray) -> np.ndarray:
        return np.pad(values[order], (0, padding))

    number = np.argsort(order).astype(np.int32)
    given = by_row(np.full(sites, RANDOM, np.uint8))
    common: dict[str, Any] = {
        "fields": numbers(by_row(fields)),
        "unit": as_arrays(unit, "J"),
        "number": number,
        "given": given,
        "rough": rough,
    }
    if tiling is None:
        return DenseKernel(
            **common, couplings=as_arrays(np.pad(numbers(couplings.toarray()), (0, padding)).astype(float), "J")
        )
    total, size = couplings.sum(axis=1), abs(couplings).sum(axis=1)
    in_bytes = whole and size.max() < 255.5
    return GraphKernel(
        **common,
        spans=tiling.spans,
        neighbours=tiling.neighbours,
        couplings=numbers(np.append(couplings.data, 0)[tiling.edges]),
        lift=numbers(by_row((size - total) / 2)).astype(np.uint32) if in_bytes else None,
        rest=numbers(by_row(fields - (size if in_bytes else total))),
        most_layers=int(tiling.spans[:, 3].max()),
    )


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
