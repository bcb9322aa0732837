"""Checks of arguments, shared by every verb."""

import hashlib
import math
import numbers
import secrets
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

MAX_CHAINS = 2**53
MAX_STEPS = 2**31 - 2

# Sorted distinct steps. A range stays one, since a long run may be stopped long before its end.
Times = range | np.ndarray
FilePath = str | PathLike[str]


class Notice(UserWarning):
    """Says how an input was read, where it could have been read another way."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=3)


def whole(name: str, value: Any, low: int = 0, high: int = MAX_CHAINS) -> int:
    """`value` as an int in [low, high]. Floats such as 1e6 count when they are whole."""
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def fraction(name: str, value: object) -> float:
    """`value` as a float strictly between 0 and 1."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number between 0 and 1, not {value!r}.")
    if not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)


def real(name: str, value: Any, low: float = -math.inf) -> float:
    """`value` as a finite float, at least `low`."""
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (math.isfinite(value) and float(value) >= low):
        raise ValueError(f"{name} must be a finite number{f', {low:g} or more' * (low > -math.inf)}, not {value!r}.")
    return float(value)


def seed_or_fresh(seed: object) -> int:
    """A whole number. A JAX key gives the one that it would be made from."""
    if seed is None:
        return secrets.randbits(53)  # which every JSON reader keeps exact
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        if seed.ndim:
            raise TypeError(f"seed must be one key, not an array of {seed.size} keys.")
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray) and seed.dtype == np.uint32 and seed.shape in ((2,), (4,)):
        words = np.asarray(seed).astype(">u4").tobytes()
        return int.from_bytes(words if len(words) == 8 else hashlib.sha256(words).digest()[:8])
    return whole("seed", seed, 0, 2**64 - 1)


def observation_times(steps: float | None, times: ArrayLike | None) -> tuple[int, Times]:
    """The length of a run, and the times to observe: by default every step."""
    if steps is not None:
        steps = whole("steps", steps, 0, MAX_STEPS)
    if times is None:
        if steps is None:
            raise TypeError("Give steps=, the length of the run, or times=, the steps to observe.")
        return steps, range(steps + 1)
    chosen = np.atleast_1d(times)
    if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iuf":
        raise ValueError(f"times must be a list of one or more steps, not {times!r}.")
    last = MAX_STEPS if steps is None else steps
    wrong = (chosen < 0) | (chosen > last) | (chosen != np.round(chosen))
    if wrong.any():
        raise ValueError(f"times must be whole numbers from 0 to {last:,}, not {chosen[wrong][0]}.")
    chosen = np.unique(chosen.astype(np.int64))
    return int(chosen[-1]) if steps is None else steps, chosen


def listed(times: Times) -> np.ndarray:
    return np.arange(times.start, times.stop, times.step) if isinstance(times, range) else times


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse a request for `size` bytes that this machine cannot hold."""
    if size > 2**28 and size > (free := _free_memory()):
        raise ValueError(f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {remedy}")


def _free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else "max"
    return free if limit == "max" else min(free, int(limit))
