"""What a curve's reader must be told besides its numbers, and the estimates that must be withheld."""

from typing import NamedTuple

import numpy as np

from jaxchains.mixing.contrast import Contrast
from jaxchains.mixing.knowledge import Knowledge
from jaxchains.mixing.method import Best, Method, Question
from jaxchains.mixing.waiting import Lagged, least_moving


class Freeze(NamedTuple):
    """Warnings that the chains hardly moved, and that a part of their state hardly did."""

    whole: str | None = None
    part: str | None = None


def freeze_of(known: Knowledge, methods: list[Method], chains: int) -> Freeze:
    movement = next((method.movement for method in methods if isinstance(method, Contrast)), None)
    if movement is None:
        return Freeze()
    least = least_moving(chains)
    if known.should_move is None:
        return Freeze(movement.frozen(least))
    return Freeze(movement.frozen(least), movement.frozen_part(least, known.should_move))


def warning(freeze: Freeze, known: Knowledge, best: Best, eps: float) -> str | None:
    """What to say first of a curve that did not settle."""
    # Beside a stationary sample, a number that rarely moves is no worry unless the lower bound says so.
    if known.stationary and best.lower[-1] <= eps:
        return freeze.whole
    return freeze.whole or freeze.part


def vetted(lagged: Lagged, freeze: Freeze, best: Best, times: np.ndarray, eps: float) -> Lagged:
    """With a doubt, if the run has evidence against its estimate."""
    if any(freeze) and best.upper[0] > eps:
        return lagged._replace(doubt="copies that do not move meet without mixing")
    if (best.lower[times >= lagged.mixing_time(eps)] > eps).any():
        return lagged._replace(doubt="the lower bound shows that they met before the chain had mixed")
    return lagged


def advice(known: Knowledge, methods: list[Method], question: Question, last: int) -> list[str]:
    """Why the mixing time has no upper bound, and what would give one."""
    if not known.homogeneous or any(method.hopeless for method in methods):
        return []
    if not known.waits and not any(one.sufficient for one in known.statistics):
        offers = "extremes=" if known.rival else "stationary= (a sampler of its stationary law), extremes= or stopping="
        return [f"Nothing gives an upper bound, so it is 1. Written as a Chain, it can get one from {offers}."]
    reasons = [method.advice for method in methods if method.advice]
    return reasons or [f"Not settled by step {last:,}. Raise {question.limit_name}."]


def cut_short(methods: list[Method], question: Question, last: int) -> list[str]:
    if not any(isinstance(method, Contrast) and method.cut_short for method in methods):
        return []
    return [
        f"Each step is compared with step {last:,}, by which the law was not seen to settle, so the lower bound and "
        f"the estimate may fall too soon. Raise {question.limit_name}."
    ]
