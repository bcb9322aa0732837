"""Cooling schedules: beta as a function of how far a run has come."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.problem import Temperatures
from jaxchains.backend.hardware import setting

# (fractions of the run from 0 to 1, the numbers of those sweeps, the run's length) -> betas
Schedule = Callable[[np.ndarray, np.ndarray, int], np.ndarray]

_SHAPES: dict[str, Callable[[float, float, np.ndarray, int], np.ndarray]] = {
    "geometric": lambda first, last, f, length: first * (last / first) ** f,
    "linear": lambda first, last, f, length: first + (last - first) * f,
    "power": lambda first, last, f, length: first * (last / first) ** (np.log1p(f * length) / np.log1p(length)),
    "logarithmic": lambda first, last, f, length: first + (last - first) * np.log1p(f * length) / np.log1p(length),
}
NAMES = tuple(_SHAPES)
_WINDOW = 2**14  # sweeps for which a JAX function is evaluated at once


def checked_betas(betas: Any, zero_allowed: bool) -> tuple[float, float]:
    if np.shape(betas) != (2,):
        raise ValueError(f"betas must be a pair (first, last), not {betas!r}.")
    first, last = (checks.real("Each of betas", beta, 0) for beta in betas)
    if not (zero_allowed or min(first, last) > 0):
        raise ValueError(f"These betas, {betas}, must be above 0. A linear schedule may start at 0.")
    return first, last


def build(schedule: Any, betas: Any, scale: Callable[[], Temperatures]) -> Schedule:
    if callable(schedule):
        if betas is not None:
            raise TypeError("A schedule given as a function sets its own temperatures, so it takes no betas=.")
        return _reading_ahead(schedule)
    if schedule is None and betas is None:
        # Geometric, with a short melt before and a short freeze after, which serve problems of many scales.
        knots = -np.log(scale())
        return lambda fractions, sweeps, length: np.exp(np.interp(fractions, [0, 0.02, 0.96, 1], knots))
    if not isinstance(name := "geometric" if schedule is None else schedule, str) or name not in NAMES:
        raise ValueError(f"schedule must be one of {', '.join(NAMES)}, or a function of the sweep, not {schedule!r}.")
    first, last = scale().betas if betas is None else checked_betas(betas, name in ("linear", "logarithmic"))
    return lambda fractions, sweeps, length: _SHAPES[name](first, last, fractions, length)


def _reading_ahead(schedule: Callable[[Any], Any]) -> Schedule:
    """As `from_temperatures`, but a JAX function is evaluated only once for the many stages in a window."""

    @lru_cache(maxsize=1)
    def window(number: int) -> np.ndarray | None:
        return _mapped(schedule, number * _WINDOW + np.arange(_WINDOW))

    def betas(fractions: np.ndarray, sweeps: np.ndarray, length: int) -> np.ndarray:
        numbers, places = np.divmod(sweeps, _WINDOW)
        known = window(int(numbers[0])) if numbers[0] == numbers[-1] else None
        return from_temperatures(schedule, sweeps) if known is None else inverted(known[places], sweeps)

    return betas


def from_temperatures(schedule: Callable[[Any], Any], sweeps: np.ndarray) -> np.ndarray:
    """The betas of a function that gives the temperature of one sweep. It is never handed a vector."""
    temperatures = _mapped(schedule, sweeps)
    if temperatures is None:
        temperatures = _one_by_one(schedule, sweeps)
    return inverted(temperatures, sweeps)


def inverted(temperatures: np.ndarray, sweeps: np.ndarray) -> np.ndarray:
    """The betas of the temperatures at these sweeps."""
    wrong = ~(temperatures >= 0)
    if wrong.any():
        raise ValueError(f"The schedule gives the temperature {temperatures[wrong][0]} at sweep {sweeps[wrong][0]}.")
    return 1 / np.maximum(temperatures, 1e-30)


def _temperature(schedule: Callable[[Any], Any], sweep: int) -> ArrayLike:
    try:
        return schedule(sweep)
    except (ArithmeticError, AttributeError):  # written for NumPy's numbers, among which 1 / 0 is infinite
        return schedule(np.int64(sweep))


def _one_by_one(schedule: Callable[[Any], Any], sweeps: np.ndarray) -> np.ndarray:
    temperatures = np.array([_temperature(schedule, sweep) for sweep in sweeps.tolist()], float)
    if temperatures.size != len(sweeps):
        raise TypeError(f"The schedule must give one temperature for a sweep, not the shape {temperatures.shape[1:]}.")
    return temperatures.ravel()


def _mapped(schedule: Callable[[Any], Any], sweeps: np.ndarray) -> np.ndarray | None:
    """The temperatures of a JAX function, which is too slow to call for each sweep; None for any other."""
    if not isinstance(_temperature(schedule, int(sweeps[0])), jax.Array):
        return None
    # At a fixed size, or it would be compiled again for each length of stage.
    padded = np.pad(sweeps, (0, -len(sweeps) % _WINDOW), mode="edge")
    checked = np.linspace(0, len(sweeps) - 1, 8).astype(int)
    # In a plain call, Python's own arithmetic on the sweep has 64 bits. If that matters, it takes x64 to agree.
    for x64 in (setting("enable_x64"), True):
        try:
            with jax.enable_x64(x64):
                temperatures = np.asarray(jax.vmap(schedule)(padded), float).ravel()
            expected = _one_by_one(schedule, sweeps[checked])
        except Exception:  # it cannot be traced; a true fault is raised again by the calls for each sweep
            continue
        if np.allclose(temperatures[checked], expected, rtol=1e-6, atol=0, equal_nan=True):
            return temperatures[: len(sweeps)]
    return None
