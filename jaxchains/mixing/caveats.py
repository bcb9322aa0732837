"""What a curve's reader must be told besides its numbers, and the estimates that must be withheld."""

from typing import NamedTuple

import numpy as np

from jaxchains.mixing.bounds import BestBounds, MethodBounds
from jaxchains.mixing.lagged import LaggedEstimate, least_moving
from jaxchains.mixing.method import CurveOptions, Outlook
from jaxchains.mixing.movement import Movement
from jaxchains.mixing.structure import Structure


class Freeze(NamedTuple):
    """Warnings that the chains hardly moved, and that a part of their state hardly did."""

    whole: str | None = None
    part: str | None = None


def freeze_of(structure: Structure, movement: Movement | None, chains: int) -> Freeze:
    if movement is None:
        return Freeze()
    least = least_moving(chains)
    if structure.should_move is None:
        return Freeze(movement.frozen(least))
    return Freeze(movement.frozen(least), movement.frozen_part(least, structure.model.state, structure.should_move))


def warning(freeze: Freeze, structure: Structure, best: BestBounds, eps: float) -> str | None:
    """What to say first of a curve that did not settle."""
    # Beside a stationary sample, a number that rarely moves is no worry unless the lower bound says so.
    if structure.stationary and best.lower[-1] <= eps:
        return freeze.whole
    return freeze.whole or freeze.part


def vetted(lagged: LaggedEstimate, freeze: Freeze, best: BestBounds, times: np.ndarray, eps: float) -> LaggedEstimate:
    """With a doubt, if the run has evidence against its estimate."""
    if any(freeze) and best.upper[0] > eps:
        return lagged._replace(doubt="copies that do not move meet without mixing")
    if (best.lower[times >= lagged.mixing_time(eps)] > eps).any():
        return lagged._replace(doubt="the lower bound shows that they met before the chain had mixed")
    return lagged


def without_guesses(best: BestBounds, found: list[MethodBounds], times: np.ndarray) -> BestBounds:
    """Of an unfinished curve. Its estimate is NaN where no method has come to give one."""
    last = max((bounds.times[-1] for bounds in found if bounds.estimate is not None), default=-1)
    return best._replace(estimate=np.where(times <= last, best.estimate, np.nan))


def advice(structure: Structure, outlooks: list[Outlook], options: CurveOptions, last: int) -> list[str]:
    """Why the mixing time has no upper bound, and what would give one."""
    if not structure.homogeneous or any(outlook.hopeless for outlook in outlooks):
        return []
    if not structure.waits and not any(one.sufficient for one in structure.statistics):
        remedies = "stationary= (a sampler of its stationary law), extremes= or stopping="
        if structure.second_start:
            remedies = "extremes="
        return [f"Nothing gives an upper bound, so it is 1. Written as a Chain, it can get one from {remedies}."]
    reasons = [outlook.advice for outlook in outlooks if outlook.advice]
    return reasons or [f"Not settled by step {last:,}. Raise {options.limit_name}."]


def cut_short(options: CurveOptions, last: int) -> str:
    return (
        f"Each step is compared with step {last:,}, by which the law was not seen to settle, so the lower bound and "
        f"the estimate may fall too soon. Raise {options.limit_name}."
    )
