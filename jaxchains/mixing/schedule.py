"""The stretches of time in which a curve is run, and the risk that each may spend."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxchains.checks import Times, listed

_FIRST_STAGE = 32
_ALWAYS_SCORED = 64  # times
_MOST_IN_A_STAGE = 2**27  # cells, over all its times
MOST_CELLS = 2**22  # of histogram held at once


class Stretch(NamedTuple):
    times: np.ndarray
    risk: float  # for each of its times
    ends_stage: bool


def fixed(times: Times, risk: float, cells: int) -> Iterator[Stretch]:
    """`times` in pieces whose histograms of `cells` cells a time fit in memory, sharing `risk` equally."""
    length = max(1, MOST_CELLS // cells)
    for begin in range(0, len(times), length):
        yield Stretch(listed(times[begin : begin + length]), risk / len(times), begin + length >= len(times))


def open_ended(limit: int, risk: float, cells: int) -> Iterator[Stretch]:
    """Stages that double in length. Stage k spends risk / k(k + 1), so a run may stop after any of them."""
    begin, end, stage = 0, _FIRST_STAGE, 1
    while begin <= limit:
        last = min(end, limit)
        # A huge histogram is not worth making at every step of a long stage.
        stride = 1 + (last - begin) // max(64, _MOST_IN_A_STAGE // cells)
        yield from fixed(
            range(last - (last - begin) // stride * stride, last + 1, stride), risk / (stage * (stage + 1)), cells
        )
        begin, end, stage = end + 1, 2 * end, stage + 1


def harmonic_shares(times: np.ndarray, limit: int) -> np.ndarray:
    """Shares of a risk that fall as 1 / t, and sum to at most 1 over the times 0 to `limit`."""
    return 1 / ((times + 1.0) * (1 + np.log(limit + 1)))


def landmarks(limit: int) -> Iterator[int]:
    """The times at which a pilot run is looked at: 0, 1, 2, 3, 4, 6, 8, 12, 16 and so on, and lastly `limit`."""
    t = 0
    while t < limit:
        yield t
        t += 1 << max(t.bit_length() - 2, 0)
    yield limit


def thinned(times: np.ndarray, seen: dict[int, float], chains: int) -> np.ndarray:
    """The times worth scoring, given the distances that a pilot has `seen`: the first ones, 8 in each doubling, and
    as many more as leave the distance falling by about 2 / sqrt(chains) from one to the next."""
    fallen = np.interp(times, list(seen), np.append(0, abs(np.diff(list(seen.values()))).cumsum()))
    progress = np.floor(fallen * np.sqrt(chains) / 2 + 8 * np.log2(times + 1.0))
    return times[(np.diff(progress, append=np.inf) > 0) | (np.arange(len(times)) < _ALWAYS_SCORED)]
