"""The verb `anneal`."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxchains import checks, intervals
from jaxchains.annealing import pacing, schedules, tuning
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.pacing import Attempt, Stage
from jaxchains.annealing.problem import Problem, Temperatures
from jaxchains.annealing.search import Search, Trace
from jaxchains.engine import hardware
from jaxchains.engine.progress import Progress
from jaxchains.engine.run import environment
from jaxchains.results.interruption import keeping, verb

METHODS = ("annealing", "tempering")
_SECONDS_FOR_A_TARGET = 60.0


@verb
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
) -> Annealing:
    """Search for the state of least cost with an ensemble of independent chains.

    Args:
        problem: An `Ising` or a `Landscape`.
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
        seed, progress, workers: As for `simulate`.
    """
    began = time.perf_counter()
    if not isinstance(problem, Problem):
        raise TypeError(f"anneal takes an Ising or a Landscape, not {type(problem).__name__}.")
    if plan is not None:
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
    seed, sign = checks.seed_or_fresh(seed), -1 if maximize else 1
    setup = problem.setup("anneal", start, negated=bool(maximize))
    if chains is None:
        # Only a timed run may follow the machine: its plan repeats it anywhere.
        cores = (workers or hardware.default_workers()) if seconds and hardware.on_cpu() else 4
        chains = cores * (setup.mover.least_block if method == "annealing" else 8)
    chains = checks.whole("chains", chains, 1)
    options = {"chains": chains, "seed": seed, "workers": workers}

    @cache
    def scale() -> Temperatures:
        return setup.temperatures(lambda mover: Search(mover, None, None, stream=0, **options).probe())

    if method == "annealing":
        new_search = partial(Search, setup.mover, schedules.build(schedule, betas, scale), None, **options)
    else:
        hot, cold = 1 / np.array(scale()[1:3]) if betas is None else sorted(schedules.checked_betas(betas, False))
        rungs = min(32, tuning.rungs_for(0.2 * math.sqrt(setup.size) * math.log(cold / hot) + 2))
        new_search = partial(Search, setup.mover, None, np.geomspace(hot, cold, rungs), **options)

    def reached(costs: np.ndarray) -> np.ndarray:
        return costs <= sign * target + 1e-9 * abs(target) if target is not None else np.zeros(len(costs), bool)

    attempts: list[Search] = []
    lengths: list[int] = []
    took: list[float] = []

    def result(complete: bool) -> Annealing | None:
        searches = [search for search in attempts if search.stages]
        if not searches:
            return None
        costs = [setup.costs(search.best_states) for search in searches]
        winner, last = int(np.argmin([some.min() for some in costs])), searches[-1]
        if costs[winner].min() == math.inf:
            raise ValueError("Every state that the chains met is forbidden. Give a start of finite cost.")
        trace = Trace(*map(np.concatenate, zip(*last.traces, strict=True)))
        success: dict[str, Any] = {}
        if target is not None and complete:
            success = _success(int(reached(costs[-1]).sum()), chains, len(searches), took[-1])
        return Annealing(
            state=jax.tree.map(lambda leaf: leaf[costs[winner].argmin()].copy(), searches[winner].best_states),
            cost=sign * float(costs[winner].min()),
            labels=problem.labels,
            states=last.best_states,
            costs=sign * costs[-1],
            sweeps=last.sweeps,
            times=trace.times,
            betas=trace.betas,
            cost_quantiles=sign * (trace.quantiles[:, ::sign].astype(float) + setup.offset),
            best_by_time=sign * (trace.best.astype(float) + setup.offset),
            acceptance=trace.acceptance,
            target=target,
            **success,
            plan={
                **dict(
                    zip(_PLANNED, (seed, chains, target, bool(maximize), method, betas and tuple(betas)), strict=True)
                ),
                "schedule": schedule if isinstance(schedule, str) else None,
                "start": None if start is None or callable(start) else setup.start,
                "attempts": [
                    [length, [*map(list, search.stages)]] for length, search in zip(lengths, searches, strict=False)
                ],
            },
            seed=seed,
            settings={"model": repr(problem), "chains": chains, "sweeps": sweeps, "seconds": seconds, **environment()},
            complete=complete,
        )

    longest = pacing.LONGEST_STAGE if method == "annealing" else 128
    if seconds is None:
        sweeps = sweeps or int(np.clip(2 * 10**6 // setup.size, 500, 2000))
    with keeping(partial(result, False)), Progress(chains * sweeps if sweeps else None, progress) as report:
        first = new_search(stream=1)  # compiled before any attempt reads the clock
        deadline = None if seconds is None else began + 0.98 * seconds - 0.02
        for attempt in _attempts(plan, sweeps, deadline, target is not None, longest):
            search, clock = new_search(stream=1 + len(attempts)) if attempts else first, time.perf_counter()
            attempts.append(search)
            lengths.append(attempt.length)
            for stage in attempt.stages:
                search.advance(stage, attempt.length, report)
                # The mover's float32 costs only say when to look: success is judged on the true ones.
                near = (
                    target is not None
                    and reached(
                        search.best_costs - 1e-5 * abs(search.best_costs.clip(-1e38, 1e38)) + setup.offset
                    ).all()
                )
                if near and reached(setup.costs(search.best_states)).all():
                    break
            took.append(time.perf_counter() - clock)
            if target is not None and reached(setup.costs(search.best_states)).any():
                break
        finished = result(True)
    assert finished is not None
    return finished


_PLANNED = ("seed", "chains", "target", "maximize", "method", "betas")


def _attempts(
    plan: Mapping[str, Any] | None, sweeps: int | None, deadline: float | None, aimed: bool, longest: int
) -> Iterable[Attempt]:
    if plan is not None:
        return [Attempt(length, _stages(stages)) for length, stages in plan["attempts"]]
    if deadline is None:
        return [pacing.counted(sweeps or 0, longest)]
    if aimed and sweeps is None:
        return pacing.doubling(deadline, checks.MAX_STEPS, longest)
    return [pacing.timed(deadline, sweeps or checks.MAX_STEPS, longest)]


def _stages(recorded: list[Any]) -> Iterator[Stage]:
    return (Stage(*stage) for stage in recorded)


def _success(hits: int, chains: int, attempt: int, seconds: float) -> dict[str, Any]:
    """Attempt k spends 1 / k(k + 1) of the risk, so the bounds hold at whichever one the search stopped."""
    low, high = intervals.binomial_bounds(hits, chains, 0.01 / (attempt * (attempt + 1)))
    rate = hits / chains
    repeats = 1.0 if rate == 1 else math.log(0.01) / (chains * math.log1p(-rate)) if rate else math.inf
    return {
        "success_rate": rate,
        "success_bounds": (float(low), float(high)),
        "time_to_solution": seconds * max(1, repeats),
    }
