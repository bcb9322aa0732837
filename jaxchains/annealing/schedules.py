"""Cooling schedules: beta as a function of how far a run has come."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.annealing.problem import Temperatures

# (fractions of the run from 0 to 1, the numbers of those sweeps, the run's length) -> betas
Schedule = Callable[[np.ndarray, np.ndarray, int], np.ndarray]

_SHAPES: dict[str, Callable[[float, float, np.ndarray, int], np.ndarray]] = {
    "geometric": lambda first, last, f, length: first * (last / first) ** f,
    "linear": lambda first, last, f, length: first + (last - first) * f,
    "power": lambda first, last, f, length: first * (last / first) ** (np.log1p(f * length) / np.log1p(length)),
    "logarithmic": lambda first, last, f, length: first + (last - first) * np.log1p(f * length) / np.log1p(length),
}
NAMES = tuple(_SHAPES)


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
        return lambda fractions, sweeps, length: from_temperatures(schedule, sweeps)
    if schedule is None and betas is None:
        # Geometric, with a short melt before and a short freeze after, which serve problems of many scales.
        knots = -np.log(scale())
        return lambda fractions, sweeps, length: np.exp(np.interp(fractions, [0, 0.02, 0.96, 1], knots))
    if not isinstance(name := "geometric" if schedule is None else schedule, str) or name not in NAMES:
        raise ValueError(f"schedule must be one of {', '.join(NAMES)}, or a function of the sweep, not {schedule!r}.")
    first, last = scale().betas if betas is None else checked_betas(betas, name in ("linear", "logarithmic"))
    return lambda fractions, sweeps, length: _SHAPES[name](first, last, fractions, length)


def from_temperatures(schedule: Callable[[Any], Any], sweeps: np.ndarray) -> np.ndarray:
    try:
        # At a fixed size, or a JAX function would be compiled again for each length of stage.
        padded = np.pad(sweeps, (0, -len(sweeps) % 1024), mode="edge")
        temperatures = np.broadcast_to(np.asarray(schedule(padded), float), padded.shape)[: len(sweeps)]
    except (TypeError, ValueError):  # written for one sweep at a time
        temperatures = np.array([schedule(sweep) for sweep in sweeps.tolist()], float)
    if (wrong := ~(temperatures >= 0)).any():
        raise ValueError(f"The schedule gives the temperature {temperatures[wrong][0]} at sweep {sweeps[wrong][0]}.")
    return 1 / np.maximum(temperatures, 1e-30)
