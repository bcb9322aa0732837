"""The betas that Ocean's arguments stand for."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import dimod
import numpy as np

from jaxchains.checks import MAX_STEPS, notify, whole
from jaxchains.models.spins.ising import Ising

TYPES = ("linear", "geometric", "custom")
_USUAL_SWEEPS = 1000
_LAST_FLIPS = 0.01  # how many spins the last sweep is expected to excite, by default


class Schedule(NamedTuple):
    betas: np.ndarray
    repeats: int  # sweeps at each

    @property
    def sweeps(self) -> int:
        return len(self.betas) * self.repeats


def default_beta_range(bqm: dimod.BinaryQuadraticModel) -> list[float]:
    """The first and last beta that the sampler takes for this model, as dwave-samplers does."""
    return usual_range(Ising.from_bqm(bqm) if bqm.num_variables else None)


def usual_range(problem: Ising | None) -> list[float]:
    """From where the costliest flip is taken half of the time, to where the cheapest ones hardly ever are."""
    if problem is None or not (problem.J.nnz or problem.h.any()):
        notify("All bqm biases are zero, so every state has the same energy. The betas are taken to be 0.1 to 1.")
        return [0.1, 1]
    couplings, fields = abs(problem.J).tocoo(), abs(problem.h)
    strongest = (couplings.sum(axis=1) + fields).max()
    weakest = np.concatenate([couplings.data, fields[fields > 0]]).min()
    easily_excited = np.union1d(couplings.row[couplings.data == weakest], np.flatnonzero(fields == weakest))
    return [math.log(2) / (2 * float(strongest)), math.log(len(easily_excited) / _LAST_FLIPS) / (2 * float(weakest))]


def build(kind: str, beta_range: Any, beta_schedule: Any, sweeps: int | None, repeats: int) -> Schedule:
    """From the sampler's arguments, as the user gave them."""
    repeats = integer("num_sweeps_per_beta", repeats, 1, MAX_STEPS)
    if kind not in TYPES:
        raise ValueError(f"beta_schedule_type must be one of {', '.join(TYPES)}, not {kind!r}.")
    if kind == "custom":
        return _custom(beta_schedule, beta_range, sweeps, repeats)
    if beta_schedule is not None:
        raise ValueError('beta_schedule is followed only with beta_schedule_type="custom".')
    return _interpolated(kind, beta_range, sweeps, repeats)


def _interpolated(kind: str, beta_range: Any, sweeps: int | None, repeats: int) -> Schedule:
    sweeps = _USUAL_SWEEPS if sweeps is None else whole("num_sweeps", sweeps, 0, MAX_STEPS)
    if sweeps % repeats:
        raise ValueError(f"num_sweeps, {sweeps}, must be a multiple of num_sweeps_per_beta, {repeats}.")
    if len(beta_range) != 2 or not all(0 <= beta < math.inf for beta in beta_range):
        raise ValueError(f"beta_range must be the first and the last beta, finite and 0 or more, not {beta_range!r}.")
    first, last = map(float, beta_range)
    if sweeps == repeats:
        return Schedule(np.array([last]), repeats)
    if kind == "linear":
        return Schedule(np.linspace(first, last, sweeps // repeats), repeats)
    if min(first, last) == 0:
        raise ValueError(f"A geometric beta_range, {beta_range!r}, must be above 0. A linear one may start at 0.")
    return Schedule(np.geomspace(first, last, sweeps // repeats), repeats)


def _custom(beta_schedule: Any, beta_range: Any, sweeps: int | None, repeats: int) -> Schedule:
    """`beta_range` and `sweeps` add nothing, and must agree with the rest if they are given."""
    try:
        betas = np.array(beta_schedule, float)
    except (TypeError, ValueError):
        betas = np.zeros(0)
    if betas.ndim != 1 or not len(betas):
        raise ValueError(f'With the type "custom", beta_schedule must be a sequence of betas, not {beta_schedule!r}.')
    if not (betas >= 0).all():
        raise ValueError(f"beta_schedule holds {betas[~(betas >= 0)][0]}. Betas must be 0 or more.")
    schedule = Schedule(betas, repeats)
    if sweeps is not None and sweeps != schedule.sweeps:
        raise ValueError(f"num_sweeps is {sweeps}, but beta_schedule makes {schedule.sweeps}. Leave num_sweeps out.")
    if beta_range is not None and (beta_range[0], beta_range[-1]) != (betas[0], betas[-1]):
        raise ValueError(f"beta_range, {beta_range!r}, is not the ends of beta_schedule. Leave beta_range out.")
    whole("The number of sweeps", schedule.sweeps, 1, MAX_STEPS)
    return schedule


def integer(name: str, value: Any, least: int, most: int) -> int:
    """As `checks.whole`, but Ocean takes no float for a whole number."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    return whole(name, int(value), least, most)
