"""The verb `extinction`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxchains import checks, intervals
from jaxchains.branching.census import Tally, census
from jaxchains.branching.families import ESCAPE_RISK, NO_ESCAPE, TeamKernel, escape_sizes, record_shift
from jaxchains.branching.fate import Extinction, ExtinctionSweep
from jaxchains.branching.process import MOST_GENERATIONS, Branching


def extinction(
    process: Branching | Sequence[Branching] | Callable[..., Branching],
    *,
    chains: int = 100_000,
    generations: int = 100,
    sweep: Any = None,
    confidence: float = 0.99,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Any:
    """Follow independent families, and return as an `Extinction` how many had died out by each generation.

    Args:
        process: A `Branching`. A list of them gives an `ExtinctionSweep`, and so does a function with `sweep`.
        chains: How many families, for each process.
        generations: How long to follow them.
        sweep: The values from which the function `process` makes each `Branching`: a sequence of numbers,
            or a dict of equally long sequences for its keywords.
        confidence: The probability that all the bounds hold together.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    chains, seed = checks.whole("chains", chains, 1), checks.seed_or_fresh(seed)
    generations = checks.whole("generations", generations, 1, MOST_GENERATIONS)
    confidence = checks.fraction("confidence", confidence)
    processes, params = _processes(process, sweep)
    checks.require_memory(
        64 * len(processes) * generations, f"{len(processes):,} curves of {generations:,} generations", "Run fewer."
    )
    settings = {"chains": chains, "generations": generations, **environment()}
    fates: list[Extinction] = []
    counted: dict[int, Tally] = {}  # the records so far, of the process in hand

    def fate(which: int, records: Tally) -> Extinction:
        own = processes[which]
        return Extinction(
            **_simulated(records, generations, (1 - confidence) / len(processes)),
            **_exact(own, generations),
            confidence=confidence,
            uncertainty=own.uncertainty(confidence=confidence, seed=seed) if own.observations else None,
            seed=seed,
            settings={"model": repr(own), **settings},
            complete=int(records.counts.sum()) == chains,
        )

    def result() -> Extinction | ExtinctionSweep | None:
        # An interrupted sweep keeps the values that were finished, so that its runs stay alike.
        done: list[Any] = fates or [fate(*begun) for begun in counted.items()]
        if params is None or not done:
            return done[0] if done else None
        return ExtinctionSweep(
            params=jax.tree.map(lambda values: values[: len(done)], params),
            runs=done,
            confidence=confidence,
            seed=seed,
            settings=settings,
            complete=len(fates) == len(processes),
        )

    with keeping(result), Progress(len(processes) * chains * generations, progress) as report, jax.enable_x64(True):
        for which, own in enumerate(processes):
            kernel, streams = (
                TeamKernel.of(own.schedule, own.founders, generations),
                range(which, 2**32, len(processes)),
            )
            for records in census(
                kernel, chains, streams, lambda n: report(n * generations), seed=seed, workers=workers
            ):
                counted = {which: records}
            fates.append(fate(which, counted[which]))
        return result()


def _simulated(records: Tally, generations: int, risk: float) -> dict[str, Any]:
    chains, (totals, endings) = int(records.counts.sum()), np.divmod(records.values, 1 << record_shift(generations))
    living, dead = endings == 0, (endings > 0) & (endings % 2 == 0)
    ended = np.zeros(2 * generations + 2, np.int64)
    np.add.at(ended, endings[~living], records.counts[~living])
    extinct, escaped = ended[::2].cumsum(), ended[1::2].cumsum()
    lower, upper = intervals.binomial_bounds(extinct, chains, risk)
    extinct_totals = Tally.merged([(totals[dead], records.counts[dead])])
    return {
        "chains": chains,
        "generations": generations,
        "times": np.arange(generations + 1),
        "frequency": extinct / chains,
        "lower": lower,
        "upper": np.minimum(upper + ESCAPE_RISK, 1),
        "extinct": extinct,
        "alive": chains - extinct - escaped,
        "escaped": escaped,
        "extinct_totals": extinct_totals.values,
        "extinct_total_counts": extinct_totals.counts,
        "alive_totals": totals[living],
        "alive_total_counts": records.counts[living],
    }


def _exact(process: Branching, generations: int) -> dict[str, Any]:
    escape = int(escape_sizes(process.schedule)[-1])
    return {
        "exact": process.extinct_by(np.arange(generations + 1)),
        "extinction_probability": process.extinction_probability,
        "mean": process.mean,
        "regime": process.regime,
        "escape_size": None if escape == NO_ESCAPE else escape,
        "generating_function": process.fixed_point()._asdict(),
    }


def _processes(process: Any, sweep: Any) -> tuple[list[Branching], Any]:
    """The processes to run, and for a sweep the values that tell them apart."""
    if callable(process) != (sweep is not None):
        raise TypeError(
            "sweep= goes with a function that makes a Branching from each value, as in "
            "extinction(lambda mean: Branching.negative_binomial(mean, 0.16), sweep=[0.5, 1, 2])."
        )
    params: Any = None
    if isinstance(sweep, Mapping):
        params = {name: _numbers(values) for name, values in sweep.items()}
        if len(set(map(len, params.values()))) != 1:
            raise ValueError(f"The sequences in sweep must be equally long, not {list(map(len, params.values()))}.")
        rows = zip(*(values.tolist() for values in params.values()), strict=True)
        processes = [process(**dict(zip(params, row, strict=True))) for row in rows]
    elif sweep is not None:
        params = _numbers(sweep)
        processes = list(map(process, params.tolist()))
    else:
        processes = list(process) if isinstance(process, list | tuple) and process else [process]
    for one in processes:
        if not isinstance(one, Branching):
            raise TypeError(f"extinction takes a Branching, not {type(one).__name__}. Wrap the offspring law in one.")
    if sweep is None and not isinstance(process, Branching):
        params = {name: np.array([getattr(one, name) for one in processes]) for name in ("mean", "founders")}
    return processes, params


def _numbers(values: Any) -> np.ndarray:
    array = np.array(values)
    if array.ndim != 1 or not len(array) or array.dtype.kind not in "iuf":
        raise TypeError(f"sweep must be a sequence of numbers, or a dict of such sequences, not {values!r:.80}.")
    return array
