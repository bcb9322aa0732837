"""The numbers in which a kernel holds a problem: int32 where that is exact, float32 where it will do, or float64."""

import math
from typing import NamedTuple

import numpy as np

from jaxchains.finite.matrices import Matrix

_FINEST = 1e-5  # relative size below which float32 keeps too few digits of a number in a sum
_MOST_ROUNDS = 24  # of a descent


class Scale(NamedTuple):
    unit: float  # by which a kernel's numbers are divided
    whole: bool  # whether they are then integers that can be added in int32
    large_integers: bool = False  # whether they have a common divisor, but only float64 adds them exactly


def scale_of(couplings: Matrix, fields: np.ndarray) -> Scale:
    """The greatest common divisor of the numbers if int32 can then add them, and otherwise about the largest."""
    sizes = _sizes(couplings, fields)
    if not len(sizes):
        return Scale(1.0, True)
    per_site = abs(couplings).sum(axis=1) + abs(fields)
    for grain in (sizes.min(), 2.0**-10):
        multiples = sizes / grain
        if multiples.max() < 2**52 and (abs(multiples - np.rint(multiples)) <= 1e-14 * multiples).all():
            unit = float(grain * np.gcd.reduce(np.rint(multiples).astype(np.int64)))
            if per_site.max() < 2**23 * unit and per_site.sum() < 2**29 * unit:
                return Scale(unit, True)
    if (sizes * 2**10 % 1 == 0).all():
        # Dividing by a power of two rounds nothing.
        return Scale(2.0 ** math.frexp(sizes.max())[1], False, large_integers=True)
    return Scale(float(sizes.max()), False)


def wants_x64(couplings: Matrix, fields: np.ndarray, offset: float, scale: Scale) -> bool:
    """Whether float32 would spoil the costs near the least."""
    sizes = _sizes(couplings, fields)
    if not len(sizes):
        return False
    most = abs(couplings.data).sum() / 2 + abs(fields).sum()  # that an energy can be
    may_cancel = 0 < offset < 2 * most
    if scale.whole:
        # The kernel's energies are exact, and are rounded only as they become costs.
        numerator = scale.unit.as_integer_ratio()[0]
        odd_part = numerator // (numerator & -numerator)
        rounded = most / scale.unit * odd_part > 2**24
        return bool(rounded and (may_cancel or sizes.max() > 2**14 * scale.unit))
    if scale.large_integers or np.mean(sizes < _FINEST * sizes.max()) > 0.1:
        return True

    # Large terms may also cancel, and that shows only in states of low energy.
    large = couplings.nnz + 8 * len(fields) > 2**18
    if large and couplings.nnz < 16 * len(fields) and not may_cancel:
        return False
    energies = np.sort(_low_energies(couplings, fields, 1 if large else 8))
    depth = abs(energies[0])
    gaps = np.diff(energies)
    gaps = gaps[gaps > 1e-13 * depth]
    against_the_offset = may_cancel and offset > depth / 2
    against_each_other = depth < local_scales(couplings, fields).sum() / 4  # a glass has about three times that
    leaving_near_ties = len(gaps) > 0 and np.median(gaps) < _FINEST * depth
    return bool(against_the_offset or against_each_other or leaving_near_ties)


def local_scales(couplings: Matrix, fields: np.ndarray) -> np.ndarray:
    """The root mean square of each site's field among random spins."""
    return np.sqrt((couplings**2).sum(axis=1) + fields**2)


def _sizes(couplings: Matrix, fields: np.ndarray) -> np.ndarray:
    return abs(np.concatenate([couplings.data, fields[fields != 0]]))


def _low_energies(couplings: Matrix, fields: np.ndarray, descents: int) -> np.ndarray:
    """Of quick descents. Each round flips a share of the spins that would gain, and fewer after it overshoots."""
    rng = np.random.default_rng(0)
    fields = fields[:, None]

    def measure(spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        local = couplings @ spins + fields
        return spins * local, -(spins * (local + fields)).sum(axis=0) / 2

    spins = rng.choice([-1.0, 1.0], (len(fields), descents))
    aligned, energies = measure(spins)
    shares = np.full(descents, 0.5)
    for _ in range(_MOST_ROUNDS):
        draws = np.where(aligned < 0, rng.random(spins.shape), np.inf)
        flipped = (aligned < 0) & (draws <= np.maximum(shares, draws.min(axis=0)))
        if not flipped.any():
            break
        tried = np.where(flipped, -spins, spins)
        new_aligned, new_energies = measure(tried)
        gained = new_energies < energies
        spins = np.where(gained, tried, spins)
        aligned = np.where(gained, new_aligned, aligned)
        energies = np.where(gained, new_energies, energies)
        shares = np.where(gained, shares, shares / 4)
    return energies
