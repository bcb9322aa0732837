"""The verb `tv_curve`."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxchains import checks, intervals
from jaxchains.engine import precision
from jaxchains.ensemble.model import Model
from jaxchains.ensemble.observers.base import bind_statistic
from jaxchains.ensemble.starts import refuse_a_start_for_each
from jaxchains.mixing import caveats
from jaxchains.mixing.claims import Tests
from jaxchains.mixing.contrast import Contrast
from jaxchains.mixing.curve import Curve
from jaxchains.mixing.kernels import Pair
from jaxchains.mixing.knowledge import LEARN, Knowledge
from jaxchains.mixing.listed import Listed
from jaxchains.mixing.method import Best, Method, Question, best_of
from jaxchains.mixing.offers import knowledge_of
from jaxchains.mixing.waiting import Lagged, Wait
from jaxchains.mixing.witness import Critic, Given, Learner

_MAX_STEPS = 100_000
_MAX_WORK = 2**38  # chains x steps x numbers in a state, where the states are not listed


def tv_curve(
    chain: Model,
    *,
    chains: int = 100_000,
    steps: int | None = None,
    start: Any = None,
    start_law: Any = None,
    starts: Any = None,
    statistic: Any = None,
    times: Any = None,
    eps: float = 0.25,
    max_steps: int | None = None,
    confidence: float = 0.99,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Curve:
    """Bound the total-variation distance from stationarity at each step, and so the mixing time.

    It uses all that the chain offers, and takes the best bound at each step. What a `Chain` vouches for is tested,
    and a claim that fails raises a ValueError.

    Args:
        chain: A `FiniteChain`, a `Chain`, a built-in model, or `problem.at(beta)`.
        chains: How many copies each method runs. The bounds narrow as 1 / sqrt(chains).
        steps: How long to run. No chain of any method goes further. With neither this nor `times`, the run goes
            on until the mixing time is settled, cannot be, or exceeds `max_steps`.
        start: As for `simulate`, or "worst". A `Chain` has a start of its own; for others the default is the worst.
        start_law: For a `FiniteChain`, probabilities in state order or by label.
        starts: Two states far apart. The curve is then for the worst start, and they give its lower bound.
        statistic: A JAX function of one state, for a lower bound; or "learn", to train one. That is the
            default where nothing better is known.
        times: The steps at which to bound the distance; by default every one, from 0. The last ends the run.
        eps: The distance that counts as mixed, for choosing the start and when to stop.
        max_steps: For a run that chooses its own length. By default 100,000, or fewer for many large states.
        confidence: The probability that all the bounds hold together.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    chains, seed = checks.whole("chains", chains, 2), checks.seed_or_fresh(seed)
    eps, risk = checks.fraction("eps", eps), 1 - checks.fraction("confidence", confidence)
    chosen = None if steps is None and times is None else checks.observation_times(steps, times)[1]
    if chosen is not None:
        checks.require_memory(300 * len(chosen), f"A curve of {len(chosen):,} steps", "Choose fewer with times=.")
    refuse_a_start_for_each(chain, start, chains)
    known = knowledge_of(chain, start, start_law, starts, eps)
    most = _step_limit(max_steps, known, chains)
    limit = most if chosen is None else int(chosen[-1])
    settings = {"model": repr(chain), "start": known.start, "chains": chains, **environment()}
    settings["max_steps" if chosen is None else "steps"] = limit
    alone = chosen is not None and statistic is None and len(known.statistics) == 1 and not known.waits
    report = Progress(chains * limit if alone else None, progress)
    overrun = most if precision.current.get() is Precision.AS_WRITTEN else None
    question = Question(chains, chosen, eps, known.homogeneous, seed, itertools.count(), workers, report, overrun)
    statistic = known.witness if statistic is None else statistic
    critic = None if statistic is None else _critic(statistic, known)
    methods = _methods(question, known, critic)
    for method in methods:
        method.risk = risk / len(methods)
    given = critic().values if critic and not isinstance(statistic, str) else None
    tests = Tests(known.claims, question, known.model.state, limit, given)
    lagged: Lagged | None = None

    def curve(complete: bool) -> Curve | None:
        findings = [(method.name, found) for method in methods if (found := method.found())]
        if not findings:
            return None
        used, last = min(found.chains for _, found in findings), max(found.times[-1] for _, found in findings)
        observed = np.arange(last + 1) if chosen is None else checks.listed(chosen[: np.searchsorted(chosen, last) + 1])
        best = _uncrossed(best_of(findings, observed, known.homogeneous), observed, known, used)
        freeze = caveats.freeze_of(known, methods, chains)
        notes, warning = list(known.notes), None
        if complete and best.upper.min() > eps:
            warning = caveats.warning(freeze, known, best, eps)
            notes += caveats.advice(known, methods, question, int(last))
            if warning is None:
                notes += caveats.cut_short(methods, question, int(last))
            if freeze.whole and known.stationary is None:  # the later chains look the same only because they are stuck
                best = best._replace(estimate=best.upper)
        vetted = caveats.vetted(lagged, freeze, best, observed, eps) if lagged else None
        if vetted:
            notes.append(vetted.note(eps, question.limit_name))
        return Curve(
            times=observed,
            **best._asdict(),
            exact=known.exact(observed, used),
            upper_estimate=vetted.curve(observed) if vetted else None,
            estimated_mixing_time=vetted.mixing_time(eps) if vetted else None,
            start=known.start,
            chains=used,
            confidence=float(confidence),
            eps=eps,
            homogeneous=known.homogeneous,
            vouched=known.vouched,
            tested=tests.passed,
            warning=warning,
            notes=notes,
            seed=seed,
            settings=settings,
            complete=complete,
        )

    with keeping(partial(curve, False)), report:
        if chosen is None:
            tests.screen()
        else:
            tests.cover(limit)
        reach, worthwhile = 0, limit
        for method in methods:
            reach = max(reach, method.explore(worthwhile, reach))
            worthwhile = reach if method.settled else worthwhile
        if known.lagged and (limit >= 2 or overrun is not None):
            lagged = Lagged.run(question, known.lagged, max(16, reach // 2), limit)
            reach = reach if lagged.unmet else max(reach, min(worthwhile, math.ceil(1.5 * lagged.mixing_time(eps))))
        if chosen is None:
            tests.cover(reach)
        for method in methods:
            method.run(range(reach + 1) if chosen is None else chosen)
        result = curve(True)
        assert result is not None
        return result


def _step_limit(given: int | None, known: Knowledge, chains: int) -> int:
    if given is not None:
        return checks.whole("max_steps", given, 0, checks.MAX_STEPS)
    size = sum(leaf.size for leaf in jax.tree.leaves(known.model.state))
    return _MAX_STEPS if known.statistics else min(_MAX_STEPS, max(1024, _MAX_WORK // (chains * size)))


def _methods(question: Question, known: Knowledge, critic: Callable[[], Critic] | None) -> list[Method]:
    methods: list[Method] = [Listed(question, one) for one in known.statistics]
    waits = [Wait(question, name, kernel) for name, kernel in known.waits.items()]
    if critic is not None:
        model = known.model
        contrast = partial(Contrast, question, state=model.state, critic=critic)
        if known.stationary:
            stationary = known.stationary()
            methods += [contrast(one, stationary=stationary) for one in (model.kernel, known.rival) if one]
        else:
            pairs = (wait for wait in waits if isinstance(wait.kernel, Pair) and wait.kernel.other is known.rival)
            methods.append(contrast(model.kernel, rival=known.rival, host=next(pairs, None)))
    return [*methods, *waits]


def _critic(statistic: Any, known: Knowledge) -> Callable[[], Critic]:
    if isinstance(statistic, str):
        if statistic != LEARN:
            raise ValueError(f'statistic must be a function of the state, or "{LEARN}", not {statistic!r}.')
        return Learner
    traced, value = bind_statistic(statistic, known.model)
    if traced and traced.takes_time:
        raise TypeError("statistic must be a function of the state alone, and take no t.")
    if any(np.dtype(leaf.dtype).kind == "c" or not leaf.size for leaf in jax.tree.leaves(value)):
        raise TypeError(f"statistic must return real numbers, and returned {value}.")
    return partial(Given, traced)


def _uncrossed(best: Best, times: np.ndarray, known: Knowledge, chains: int) -> Best:
    row = int((best.lower - best.upper).argmax())
    if known.vouched and best.lower[row] - best.upper[row] > intervals.deviation(chains, 1e-9):
        raise ValueError(
            f"At step {times[row]:,} the lower bound, {best.lower[row]:.3f} by {best.lower_method[row]}, is above the "
            f"upper one, {best.upper[row]:.3f} by {best.upper_method[row]}. So one of these is false: "
            f"{'; '.join(known.vouched)}."
        )
    lower, upper = np.minimum(best.lower, best.upper), np.maximum(best.lower, best.upper)
    return best._replace(lower=lower, upper=upper, estimate=best.estimate.clip(lower, upper))
