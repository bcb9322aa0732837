"""The verb `anneal`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.annealing import pacing, schedules, tuning
from jaxchains.annealing.attempts import Attempts
from jaxchains.annealing.landscape import Landscape
from jaxchains.annealing.problem import Problem, Setup, Temperatures
from jaxchains.annealing.search import Search
from jaxchains.backend import hardware
from jaxchains.ensemble.starts import refuse_a_start_for_each

METHODS = ("annealing", "tempering")
_SECONDS_FOR_A_TARGET = 60.0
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
    schedule: Any = None,
    betas: Any = None,
    start: Any = None,
    plan: Mapping[str, Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Any:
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
        start: Replaces the problem's own start.
        plan: The `plan` of an earlier result, which it repeats exactly. A schedule or start given as a
            function must be given again.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    began = journal.clock()
    if not isinstance(problem, Problem):
        raise TypeError(
            f"anneal takes an Ising or a Landscape, or a model such as a Tour, not {type(problem).__name__}."
        )
    functions = [name for name, value in (("schedule", schedule), ("start", start)) if callable(value)]
    if plan is not None:
        if not (isinstance(plan, Mapping) and "attempts" in plan):
            raise TypeError(f"plan must be the .plan of an earlier result, and this {type(plan).__name__} is not one.")
        if missing := [name for name in plan.get("functions", ()) if name not in functions]:
            raise TypeError(f"This plan's {missing[0]} was a function. Give it again, as {missing[0]}=.")
        seed, chains, target, maximize, method, betas = (plan[key] for key in _PLANNED)
        schedule, start = plan["schedule"] or schedule, plan["start"] if start is None else start
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if method == "tempering" and schedule is not None:
        raise TypeError("A ladder holds its temperatures, so method='tempering' takes betas= and no schedule=.")
    sweeps = None if sweeps is None else checks.whole("sweeps", sweeps, 1, checks.MAX_STEPS)
    seconds = None if seconds is None else checks.real("seconds", seconds, 1e-9)
    target = None if target is None else checks.real("target", target)
    if target is not None and sweeps is None and seconds is None:
        seconds = _SECONDS_FOR_A_TARGET
    if chains is not None:
        refuse_a_start_for_each(problem, start, chains)
    seed, setup = checks.seed_or_fresh(seed), problem.setup("anneal", start, negated=bool(maximize))
    if chains is None and setup.effort and seconds is None:
        chains = setup.effort[0]
    if chains is None:
        # Only a timed run may follow the machine: its plan repeats it anywhere.
        cores = journal.lasting(workers or hardware.default_workers()) if seconds else 4
        chains = (cores if hardware.on_cpu() else 64) * (setup.mover.usual_chains if method == "annealing" else 8)
    chains = checks.whole("chains", chains, 1)
    if seconds is None:
        sweeps = sweeps or (setup.effort[1] if setup.effort else int(np.clip(2 * 10**6 // setup.size, 500, 2000)))
    if callable(schedule) and sweeps:
        journal.identify(
            identity.SCHEDULE, lambda: schedules.from_temperatures(schedule, np.arange(4096) * sweeps >> 12)
        )
    new_search = _searches(setup, method, schedule, betas, chains=chains, seed=seed, workers=workers)

    betas = None if betas is None else tuple(map(float, betas))
    planned = dict(zip(_PLANNED, (seed, chains, target, bool(maximize), method, betas), strict=True))
    planned |= {"schedule": schedule if isinstance(schedule, str) else None, "functions": functions}
    planned["start"] = None if start is None or callable(start) else setup.start
    settings = {"model": repr(problem), "chains": chains, "sweeps": sweeps, "seconds": seconds, **environment()}
    attempts = Attempts(setup, -1 if maximize else 1, target, _has_float32_costs(problem, setup))
    result = partial(attempts.result, planned, labels=problem.labels, seed=seed, settings=settings)

    with (
        keeping(partial(result, False)),
        Progress(None if seconds or plan else chains * (sweeps or 0), progress) as report,
    ):
        first = new_search(stream=1)  # compiled before any attempt reads the clock
        deadline = None if seconds is None else pacing.deadline(began, seconds)
        for attempt in pacing.attempts(plan, sweeps, deadline, target is not None, first.longest_stage):
            if attempts.make(attempt, new_search(stream=1 + len(attempts)) if attempts else first, report):
                break
        return result(True)


def _has_float32_costs(problem: Problem, setup: Setup) -> bool:
    """Whether even a cost that is computed afresh has no more digits than that."""
    if not isinstance(problem, Landscape):
        return False
    return setup.mover.costing.output.dtype == np.float32  # type: ignore[attr-defined]


def _searches(setup: Setup, method: str, schedule: Any, betas: Any, **options: Any) -> Callable[..., Search]:
    """Makes a fresh search for a given `stream`."""

    def scale() -> Temperatures:
        return setup.temperatures(lambda mover: Search(replace(setup, mover=mover), stream=0, **options).probe())

    if method == "annealing":
        return partial(Search, setup, schedule=schedules.build(schedule, betas, scale), **options)
    hot, cold = scale().betas if betas is None else sorted(schedules.checked_betas(betas, False))
    rungs = min(32, tuning.rungs_for(0.2 * math.sqrt(setup.size) * math.log(cold / hot) + 2))
    return partial(Search, setup, rungs=np.geomspace(hot, cold, rungs), **options)
