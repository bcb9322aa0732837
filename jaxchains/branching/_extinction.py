"""The verb `extinction`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks, intervals
from jaxchains.branching.census import ExtinctionTogether, ExtinctionVerb, Request
from jaxchains.branching.fate import Extinction, ExtinctionSweep
from jaxchains.branching.process import MOST_GENERATIONS, Branching
from jaxchains.branching.records import Counts, ending_bits
from jaxchains.branching.schedule import ESCAPE_RISK, NO_ESCAPE
from jaxchains.driver.call import calling
from jaxchains.driver.sweeping import SweepVerb
from jaxchains.ensemble.variants import Variants

Values = ArrayLike | Mapping[str, ArrayLike]


@overload
def extinction(process: Branching, **options: Any) -> Extinction: ...
@overload
def extinction(process: Sequence[Branching], **options: Any) -> ExtinctionSweep: ...
@overload
def extinction(process: Callable[..., Branching], *, sweep: Values, **options: Any) -> ExtinctionSweep: ...
def extinction(  # type: ignore[misc]
    process: Branching | Sequence[Branching] | Callable[..., Branching],
    *,
    chains: int = 100_000,
    generations: int = 100,
    sweep: Values | None = None,
    common_random_numbers: bool = False,
    confidence: float = 0.99,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Extinction | ExtinctionSweep:
    """Follow independent families, and return as an `Extinction` how many had died out by each generation.

    Args:
        process: A `Branching`. A list of them gives an `ExtinctionSweep`, and so does a function with `sweep`.
        chains: How many families, for each process.
        generations: How long to follow them.
        sweep: The values from which the function `process` makes each `Branching`: a sequence of numbers,
            or a dict of equally long sequences for its keywords.
        common_random_numbers: Give each family the same random numbers at every value of a sweep, so that the
            differences between values are less noisy. By default the values are independent.
        confidence: The probability that all the bounds hold together.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    chains = checks.whole("chains", chains, 1)
    generations = checks.whole("generations", generations, 1, MOST_GENERATIONS)
    confidence = checks.fraction("confidence", confidence)
    with calling("extinction", locals(), extensible=True) as call:
        variants = _variants(process, sweep)
        processes = variants.models
        count = len(processes)
        checks.require_memory(
            64 * count * generations, f"{count:,} curves of {generations:,} generations", "Run fewer."
        )
        settings = {"chains": chains, "generations": generations, **call.settings}

        def describe(number: int, records: Counts) -> Extinction:
            own = processes[number]
            return Extinction(
                **_simulated(records, generations, (1 - confidence) / count),
                **_exact(own, generations),
                confidence=confidence,
                uncertainty=own.uncertainty(confidence=confidence, seed=call.seed) if own.observations else None,
                seed=call.seed,
                settings={"model": repr(own), **settings},
                complete=records.total == chains,
            )

        def gather(runs: list[Any], complete: bool) -> ExtinctionSweep:
            values = variants.first_values(len(runs))
            return ExtinctionSweep(
                params=values, runs=runs, confidence=confidence, seed=call.seed, settings=settings, complete=complete
            )

        def counting(number: int, _: object = None) -> ExtinctionVerb:
            return ExtinctionVerb(request, range(number, number + 1))

        common = bool(common_random_numbers)
        request = Request(call.engine, processes, chains, generations, variants.is_sweep, common, describe)
        work = count * chains * generations
        if not variants.is_sweep:
            return call.drive(counting(0), process, steps=work)
        sweeping = SweepVerb(count, counting, gather, ExtinctionTogether(request), variants.describe)
        return call.drive(sweeping, processes, steps=work)


def _variants(process: object, sweep: Values | None) -> Variants:
    if callable(process) != (sweep is not None):
        raise TypeError(
            "sweep= goes with a function that makes a Branching from each value, as in "
            "extinction(lambda mean: Branching.negative_binomial(mean, 0.16), sweep=[0.5, 1, 2])."
        )
    variants = Variants.of(process, sweep)
    for one in variants.models:
        if not isinstance(one, Branching):
            raise TypeError(f"extinction takes a Branching, not {type(one).__name__}. Wrap the offspring law in one.")
    if not isinstance(process, list | tuple):
        return variants
    values = {name: np.array([getattr(one, name) for one in process]) for name in ("mean", "founders")}
    return replace(variants, values=values)


def _simulated(records: Counts, generations: int, risk: float) -> dict[str, Any]:
    chains = records.total
    bits = ending_bits(generations)
    totals = records.values >> bits
    endings = records.values & (1 << bits) - 1
    living = endings == 0
    dead = ~living & (endings & 1 == 0)
    ended = np.zeros(2 * generations + 2, np.int64)
    np.add.at(ended, endings, records.counts)
    ended[0] = 0  # those are the living
    extinct, escaped = ended[::2].cumsum(), ended[1::2].cumsum()
    lower, upper = intervals.binomial_bounds(extinct, chains, risk)
    extinct_totals = Counts.of_sorted(totals[dead], records.counts[dead])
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
    escape = int(process.schedule.escape_sizes[-1])
    return {
        "exact": np.exp(process.founders * process.schedule.log_extinct_by(generations)),
        "extinction_probability": process.extinction_probability,
        "mean": process.mean,
        "regime": process.regime,
        "escape_size": None if escape == NO_ESCAPE else escape,
        "generating_function": process.fixed_point()._asdict(),
    }
