"""The verb `simulate`."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.progress import Progress
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.reducer import Several
from jaxchains.engine.run import Outcome, Run, answer_bytes, environment
from jaxchains.engine.series import advance_all
from jaxchains.engine.tracing import uses_params, with_params
from jaxchains.ensemble.model import Model, Unending
from jaxchains.ensemble.observers import Histogram, Moments, Observer
from jaxchains.ensemble.results import Simulation, Sweep
from jaxchains.ensemble.starts import refuse_a_start_for_each
from jaxchains.results.interruption import keep, keeping
from jaxchains.results.records import plain
from jaxchains.results.verbs import extensible_verb


@extensible_verb
def simulate(
    chain: Model,
    *,
    chains: int = 100_000,
    steps: int | None = None,
    start: Any = None,
    start_law: Any = None,
    observe: Observer | Sequence[Observer] | Mapping[str, Observer] | None = None,
    times: Any = None,
    params: PyTree = None,
    sweep: Any = None,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Any:
    """Run independent copies of a chain, and return what was observed as a `Simulation`.

    Args:
        chain: A `FiniteChain`, a `Chain` or a `Branching`.
        chains: How many copies.
        steps: How long each runs; by default, to the last of `times`.
        start: A label of a `FiniteChain`, or what replaces another model's own start.
        start_law: For a `FiniteChain`, probabilities in state order or by label.
        observe: One observer, or a list or dict of them. The default is `Histogram()` for a
            `FiniteChain` and `Moments()` otherwise.
        times: The steps to observe; by default every one, from 0.
        params: Replaces the chain's own `params`.
        sweep: A sequence of `params`, or a dict of equally long sequences that replace those entries of
            them. Each value gets `chains` independent chains, and the result is a `Sweep`.
        seed: From 0 to 2^64 - 1. With none, one is drawn and recorded.
        progress: Show a bar once the run has taken two seconds.
        workers: Threads to use; by default one per core. The result does not depend on it.
        block: The most chains to move at once, for a device that is short of memory. It is recorded, since
            it changes how floats are rounded.
        checkpoint: A file in which the work is saved as it goes. The same call resumes from it, and once it
            has finished, a call with more `chains` runs only the new ones.
    """
    if not isinstance(chain, Model):
        raise TypeError(
            f"simulate takes a FiniteChain or a Chain, or a model such as Branching, not {type(chain).__name__}. "
            "Wrap a matrix or step in one."
        )
    chains, seed = checks.whole("chains", chains, 1), checks.seed_or_fresh(seed)
    steps, observed = checks.observation_times(steps, times)
    refuse_a_start_for_each(chain, start, chains)
    chain = chain.for_steps(steps) if isinstance(chain, Unending) else chain
    base = getattr(chain, "params", None) if params is None else params
    variants = [base] if sweep is None else _sweep_values(sweep, base)
    model = chain.prepare(start, start_law, variants[0])
    requests = _named(observe if observe is not None else Histogram() if model.labels else Moments())
    bound = [request.bind(model) for request in requests.values()]
    observer = Several([*(one.observer for one in bound), *(one.guard for one in bound if one.guard)])
    if model.params is not None and not uses_params((model.kernel, observer)):
        raise TypeError("params were given, but no step, start or statistic has a parameter named params.")

    if not jax.tree.leaves(observer.empty(0, range(chains))):
        observed = range(0)
    rows, every_step = len(observed), len(observed) > steps
    checks.require_memory(
        len(variants) * answer_bytes(model.kernel, observer, chains, rows),
        f"Observing {chains:,} chains at {rows:,} times",
        "Observe fewer times with times=, or fewer bins, paths or final states.",
    )
    variants = [model.params] if sweep is None else variants
    settings = {"model": repr(chain), "start": model.start, "chains": chains, "steps": steps, **environment()}
    outcomes: list[Outcome] = []

    def run_of(stream: int) -> Run:
        kernel, watcher = with_params((model.kernel, observer), variants[stream])
        return Run(kernel, watcher, chains=chains, seed=seed, stream=stream, every_step=every_step, workers=workers)

    def simulation(outcome: Outcome, params: PyTree) -> Simulation:
        observations = {
            name: one.report(
                outcome._replace(totals=outcome.totals[index], digests=[wave[index] for wave in outcome.digests])
            )
            for index, (name, one) in enumerate(zip(requests, bound, strict=True))
        }
        return Simulation(
            chains=outcome.chains,
            steps=outcome.steps,
            times=outcome.times,
            observations=observations,
            seed=seed,
            settings={**settings, "params": params},
            complete=(outcome.chains, outcome.steps) == (chains, steps),
        )

    def result() -> Simulation | Sweep | None:
        # An interrupted sweep keeps the values that were finished, so that its runs stay alike.
        available = outcomes or list(filter(None, [first.so_far()]))
        if rows and available and not len(available[0].times):
            return None  # stopped before the first observed time
        runs = list(map(simulation, available, variants))
        if sweep is None or not runs:
            return runs[0] if runs else None
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *variants[: len(runs)])
        complete = len(outcomes) == len(variants)
        return Sweep(params=stacked, runs=runs, seed=seed, settings=settings, complete=complete)

    first = run_of(0)
    with keeping(result), Progress(len(variants) * chains * steps, progress) as report:
        try:
            outcomes.extend(advance_all(first, run_of, len(variants), observed, steps, report))
        except ValueError as fault:
            if sweep is not None:
                fault.add_note(f"That is value {len(outcomes):,} of the sweep: {plain(variants[len(outcomes)])}.")
            if outcomes:
                keep(result, fault)
            raise
        return result()


def _named(observe: Any) -> dict[str, Observer]:
    """The observers by name. One in a list is named for its class, with a number if that is taken."""
    named = dict(observe) if isinstance(observe, Mapping) else {}
    if not isinstance(observe, Mapping):
        for position, request in enumerate(observe if isinstance(observe, list | tuple) else [observe]):
            name = type(request).__name__.lower()
            named[f"{name} {position}" if name in named else name] = request
    if not named or not all(isinstance(request, Observer) for request in named.values()):
        raise TypeError(
            "observe takes Histogram(...), Moments(...), Paths(...), Hitting(...) or Final(...), "
            f"or a list or dict of them, not {observe!r}."
        )
    return named


def _sweep_values(sweep: Any, base: PyTree) -> list[PyTree]:
    """The params of each run of a sweep, all of one structure and dtype."""
    sequences = list(sweep.values()) if isinstance(sweep, Mapping) else [sweep]
    if not all(isinstance(one, Sized) and np.iterable(one) and len(one) for one in sequences):
        raise TypeError(f"sweep must be a sequence of params, or a dict of sequences, not {sweep!r}.")
    if isinstance(sweep, Mapping):
        if len(set(map(len, sequences))) != 1:
            raise ValueError(f"The sequences in sweep must be equally long, not {list(map(len, sequences))}.")
        if base is not None and not (isinstance(base, Mapping) and set(sweep) <= set(base)):
            raise ValueError(f"sweep names {list(sweep)}, which are not all entries of params, {base!r}.")
        sweep = [{**(base or {}), **dict(zip(sweep, row, strict=True))} for row in zip(*sequences, strict=True)]
    try:
        if base is not None:  # a list stands for an array where the params have one
            sweep = [jax.tree.map(lambda _, given: np.asarray(given), base, value) for value in sweep]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *sweep)
    except ValueError as error:
        raise ValueError(f"Every value in sweep must have the same structure and shapes: {error}") from None
    leaves, tree = jax.tree.flatten(as_arrays(stacked, "sweep"))
    return [jax.tree.unflatten(tree, [leaf[index, ...] for leaf in leaves]) for index in range(len(sweep))]
