"""The verb `anneal`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing import schedules, tuning
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.annealer import AnnealVerb
from jaxchains.annealing.mover import Mover
from jaxchains.annealing.pacing import Pacing, deadline_for
from jaxchains.annealing.problem import Problem, Setup, Temperatures
from jaxchains.annealing.search import Search
from jaxchains.backend import hardware
from jaxchains.backend.traits import device_traits
from jaxchains.driver.call import Call, calling
from jaxchains.driver.identity import Subject
from jaxchains.engine import processes
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble import each, starts

METHODS = ("annealing", "tempering")
_SECONDS_FOR_A_TARGET = 60.0
_LADDER_STAGE = 128  # sweeps
_PLANNED = ("seed", "chains", "target", "maximize", "method", "betas")


def anneal(
    problem: Problem,
    *,
    chains: int | None = None,
    sweeps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    maximize: bool = False,
    method: str = "annealing",
    schedule: str | Callable[[int], ArrayLike] | None = None,
    betas: ArrayLike | None = None,
    start: PyTree = None,
    plan: Mapping[str, Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Annealing:
    """Search for the state of least cost with an ensemble of independent chains, and return an `Annealing`.

    Args:
        problem: An `Ising`, a `Tour` or a `Landscape`.
        chains: How many chains, or ladders.
        sweeps: The length of the schedule.
        seconds: Finish the schedule in this time, compilation included.
        target: A cost that is good enough. With `sweeps` the schedule runs once, and stops early if every
            chain gets there. Without, ever longer schedules are tried until one chain does, for up to
            `seconds` (60 by default).
        maximize: Seek the greatest cost. Costs and `target` keep their own sign.
        method: "annealing", or "tempering", in which each chain is a ladder over `betas`.
        schedule: "geometric", "linear", "power" or "logarithmic", or a function from the number of a sweep
            to its temperature, such as an Optax schedule.
        betas: The first and last beta; by default they come from the problem's scale.
        start: Replaces the problem's own start. `Each(states)` gives every chain its own.
        plan: The `plan` of an earlier result, which it repeats exactly. A schedule or start given as a
            function must be given again.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    with calling("anneal", locals()) as call:
        if not isinstance(problem, Problem):
            raise TypeError(
                f"anneal takes an Ising or a Landscape, or a model such as a Tour, not {type(problem).__name__}."
            )
        given = {"schedule": schedule, "start": start}
        functions = [name for name, value in given.items() if callable(value) or isinstance(value, each.Each)]
        seed = call.seed
        if plan is not None:
            _check_plan(plan, functions)
            seed, chains, target, maximize, method, betas = (plan[key] for key in _PLANNED)
            schedule = plan["schedule"] or schedule
            start = plan["start"] if start is None else start
        if method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
        if method == "tempering" and schedule is not None:
            raise TypeError("A ladder holds its temperatures, so method='tempering' takes betas= and no schedule=.")
        sweeps = None if sweeps is None else checks.whole("sweeps", sweeps, 1, checks.MAX_STEPS)
        seconds = None if seconds is None else checks.real("seconds", seconds, 1e-9)
        target = None if target is None else checks.real("target", target)
        if target is not None and sweeps is None and seconds is None:
            seconds = _SECONDS_FOR_A_TARGET
        start = starts.read_for(problem.at(0), start)
        chains = each.count_of(chains, start)
        if chains is not None:
            starts.refuse_a_start_for_each(problem, start, chains)
        example, states = starts.of_each(problem, start) if isinstance(start, each.Each) else (start, None)
        setup = problem.setup("anneal", example, negated=bool(maximize))
        if chains is None:
            chains = call.once("chains", partial(_usual_chains, setup, method, workers, is_timed=seconds is not None))
        chains = checks.whole("chains", chains, 1)
        if seconds is None and sweeps is None:
            sweeps = setup.effort[1] if setup.effort else int(np.clip(2 * 10**6 // setup.size, 500, 2000))

        # After each stage the states are fetched, which may cost many sweeps, and a ladder is adjusted.
        longest = call.once("the longest stage", lambda: 2**10 if device_traits().cheap_fetches else 2**14)
        search = _heated(call, Search(replace(call.engine, seed=seed), setup, chains, longest), method, schedule, betas)
        deadline = None if seconds is None or plan else deadline_for(seconds)
        pacing = Pacing(search.longest_stage, sweeps, deadline, target is not None, plan["attempts"] if plan else None)

        betas = None if betas is None else tuple(np.asarray(betas, float).tolist())
        planned = dict(zip(_PLANNED, (seed, chains, target, bool(maximize), method, betas), strict=True))
        planned |= {"schedule": schedule if isinstance(schedule, str) else None, "functions": functions}
        planned["start"] = None if start is None or "start" in functions else setup.start
        settings = {"model": repr(problem), "chains": chains, "sweeps": sweeps, "seconds": seconds, **call.settings}
        described = {"labels": problem.labels, "seed": seed, "settings": settings}
        sign = -1 if maximize else 1
        annealer = AnnealVerb(replace(search, starts=states), pacing, call.clock, sign, target, planned, described)
        steps = None if seconds or plan else chains * (sweeps or 0)
        return call.drive(annealer, problem, _subjects(setup, schedule, sweeps), steps)


def _check_plan(plan: object, functions: list[str]) -> None:
    if not (isinstance(plan, Mapping) and "attempts" in plan):
        raise TypeError(f"plan must be the .plan of an earlier result, and this {type(plan).__name__} is not one.")
    for name in plan.get("functions", ()):
        if name not in functions:
            raise TypeError(f"This plan's {name} was a function, or an Each. Give it again, as {name}=.")


def _usual_chains(setup: Setup, method: str, workers: int | None, is_timed: bool) -> int:
    if setup.effort and not is_timed:
        return setup.effort[0]
    if not device_traits().core_per_block:
        blocks = 64
    elif is_timed:  # only such a run may follow the machine: its plan repeats it anywhere
        blocks = processes.agreed(workers or hardware.default_workers())
    else:
        blocks = 4
    return blocks * (setup.mover.usual_chains if method == "annealing" else 8)


def _heated(call: Call, search: Search, method: str, schedule: object, betas: ArrayLike | None) -> Search:
    """With its schedule, or its rungs."""
    setup = search.setup

    def probe(mover: Mover) -> np.ndarray:
        probing = replace(search, engine=search.engine.silent, setup=replace(setup, mover=mover))
        return call.once("the probe", probing.probe)

    def scale() -> Temperatures:
        return setup.temperatures(probe)

    if method == "annealing":
        return replace(search, schedule=schedules.build(schedule, betas, scale))
    hot, cold = scale().betas if betas is None else sorted(schedules.checked_betas(betas, False))
    rungs = min(32, tuning.rungs_for(0.2 * math.sqrt(setup.size) * math.log(cold / hot) + 2))
    return replace(search, rungs=np.geomspace(hot, cold, rungs), longest_stage=_LADDER_STAGE)


def _subjects(setup: Setup, schedule: object, sweeps: int | None) -> Iterator[Subject]:
    some_sweeps = np.linspace(0, sweeps or 4096, 4096, endpoint=False, dtype=int)
    betas = schedules.from_temperatures(schedule, some_sweeps) if callable(schedule) else None
    yield Subject(setup.mover, schedule=betas)
