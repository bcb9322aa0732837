"""The stretches of time in which a curve is run, and the risk that each may spend."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from jaxchains.checks import Times, listed

_FIRST_STAGE = 32
_ALWAYS_SCORED = 64  # times
_MOST_IN_A_STAGE = 2**27  # cells, over all its times
MOST_CELLS = 2**22  # of histogram held at once


class Stretch(NamedTuple):
    """Times whose histograms fit in memory together."""

    times: np.ndarray
    risk: float  # for each of its times
    ends_stage: bool

    @property
    def end(self) -> int:
        return int(self.times[-1])


def next_of_fixed(after: int, times: Times, risk: float, cells: int) -> Stretch:
    """The `times` share the `risk` equally. Each has a histogram of so many `cells`."""
    begin = bisect_right(times, after)
    end = begin + max(1, MOST_CELLS // cells)
    return Stretch(listed(times[begin:end]), risk / len(times), end >= len(times))


def next_of_open_ended(after: int, limit: int, risk: float, cells: int) -> Stretch:
    """Stages double in length. Stage k spends risk / k(k + 1), so a run may stop after any of them."""
    stage = 1 + (max(after, 0) // _FIRST_STAGE).bit_length()
    end = _FIRST_STAGE << (stage - 1)
    begin = 0 if stage == 1 else end // 2 + 1
    last = min(end, limit)
    # A huge histogram is not worth making at every step of a long stage.
    stride = 1 + (last - begin) // max(64, _MOST_IN_A_STAGE // cells)
    times = range(begin + (last - begin) % stride, last + 1, stride)
    return next_of_fixed(after, times, risk / (stage * (stage + 1)), cells)


def harmonic_shares(times: np.ndarray, limit: int) -> np.ndarray:
    """Shares of a risk that fall as 1 / t, and sum to at most 1 over the times 0 to `limit`."""
    return 1 / ((times + 1.0) * (1 + np.log(limit + 1)))


def next_look(t: int, limit: int) -> int:
    """A pilot run is looked at after 0, 1, 2, 3, 4, 6, 8, 12, 16 steps and so on, and lastly at `limit`."""
    return min(limit, t + (1 << max(t.bit_length() - 2, 0)))


def thinned(times: np.ndarray, seen: dict[int, float], chains: int) -> np.ndarray:
    """The times worth scoring, given the distances that a pilot run has `seen`: the first ones, 8 in each doubling,
    and as many more as leave the distance falling by about 2 / sqrt(chains) from one to the next."""
    fallen = np.interp(times, list(seen), np.append(0, abs(np.diff(list(seen.values()))).cumsum()))
    progress = np.floor(fallen * np.sqrt(chains) / 2 + 8 * np.log2(times + 1.0))
    return times[(np.diff(progress, append=np.inf) > 0) | (np.arange(len(times)) < _ALWAYS_SCORED)]


def up_to(times: Times, last: int) -> np.ndarray:
    return listed(times[: bisect_right(times, last)])
