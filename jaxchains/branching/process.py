"""`Branching`: a Galton-Watson process, with its exact theory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.branching import laws, series
from jaxchains.branching.bootstrap import Uncertainty, uncertainty_of
from jaxchains.branching.laws import Named
from jaxchains.branching.packing import Needs, breeder_for
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sizes import SizeKernel
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.model import Prepared
from jaxchains.plots import families

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GENERATIONS = 10**6
LAST_CHANGE = 10_000
LONGEST_LAW = 20_000
_LOG_GRID = np.append(-np.inf, np.log(np.linspace(0, 1, 201)[1:]))


class Branching:
    """A family in which everyone has a random number of children, independently. Its state is a generation's size.

    Args:
        offspring: The probabilities of 0, 1, 2, ... children, a dict of them by number of children, a frozen
            discrete `scipy.stats` law, or another `Branching` for its offspring. For offspring that change,
            a list of such laws, one for each generation of parents, or a dict `{first generation: law}`;
            the last goes on for ever.
        founders: The size of generation 0.

    `mean`, `variance` and `regime` are those of the offspring law, or of the last one if it changes.
    """

    wants_x64 = True

    def __init__(self, offspring: Any, founders: int = 1) -> None:
        self.founders = checks.whole("founders", founders, 1, LARGEST)
        self._phases: dict[int, Named] = _phases(offspring)
        self.schedule = Schedule(tuple(self._phases), tuple(phase.law for phase in self._phases.values()))

    @classmethod
    def negative_binomial(cls, mean: float, dispersion: float, founders: int = 1) -> Branching:
        """Offspring with variance mean + mean^2 / dispersion: the R and k of epidemiology. Infinite k is Poisson."""
        return cls(laws.negative_binomial(mean, dispersion), founders)

    @classmethod
    def from_observations(
        cls, counts: ArrayLike | Iterable[int], founders: int = 1, *, weights: ArrayLike | Iterable[int] | None = None
    ) -> Branching:
        """Offspring like these observed numbers of children, one for each parent, the childless included.

        For a frequency table, `weights` says how many parents had each of the `counts`.
        """
        return cls(laws.observed(counts, weights), founders)

    def __repr__(self) -> str:
        names = [f"{start}: {phase.name}" for start, phase in self._phases.items()]
        names = [*names[:2], "...", names[-1]] if len(names) > 4 else names
        offspring = f"{{{', '.join(names)}}}" if len(names) > 1 else self._phases[0].name
        return f"Branching({offspring}, founders={self.founders})" if self.founders > 1 else f"Branching({offspring})"

    @property
    def mean(self) -> float:
        """Of the offspring; of their last law, if it changes."""
        return self.schedule.laws[-1].mean

    @property
    def variance(self) -> float:
        """Of the same law as `mean`."""
        return self.schedule.laws[-1].variance

    @property
    def regime(self) -> str:
        """`"subcritical"`, `"critical"` or `"supercritical"`: a mean below, at or above 1."""
        return self.schedule.laws[-1].regime

    @property
    def extinction_probability(self) -> float:
        """The chance that the family ever dies out."""
        return math.exp(self.founders * self.schedule.log_extinction[0])

    @property
    def survival_probability(self) -> float:
        """1 - `extinction_probability`, with all its digits however small it is."""
        return abs(math.expm1(self.founders * self.schedule.log_extinction[0]))

    def extinct_by(self, generation: ArrayLike) -> np.ndarray | float:
        """P(the size is 0) in a generation, or in each of an array of them."""
        return np.exp(self._log_extinct_by(generation))

    def alive_at(self, generation: ArrayLike) -> np.ndarray | float:
        """1 - `extinct_by`, with all its digits however small it is."""
        return abs(np.expm1(self._log_extinct_by(generation)))

    def generating_function(self, s: ArrayLike, generation: int = 1) -> np.ndarray | float:
        """E s^size in a generation, for s from 0 to 1. With one founder and one law f, that is an iterate of f."""
        points = np.asarray(s)
        if points.dtype.kind not in "iufO":
            raise TypeError(f"s must be a real number or an array of them, not {s!r}.")
        points = points.astype(float)
        if not ((points >= 0) & (points <= 1)).all():
            raise ValueError(f"s must lie from 0 to 1, not {s!r}.")
        with np.errstate(divide="ignore"):
            return np.exp(self.founders * self.schedule.log_pgf(np.log(points), _generation(generation)))

    def mean_size(self, generation: int) -> float:
        """The expected size of a generation."""
        with np.errstate(divide="ignore", over="ignore"):
            logs = [length * np.log(law.mean) for law, length in self.schedule.backwards(_generation(generation))]
            return float(self.founders * np.exp(sum(logs)))

    def size_law(self, generation: int, largest: int = 100) -> np.ndarray:
        """P(a generation's size is k), for k = 0..largest."""
        sizes, log_first = self.schedule.size_law(_generation(generation), _length(largest))
        return series.power(sizes, self.founders, log_first)

    def total_size_law(self, largest: int = 100) -> np.ndarray:
        """P(the family has k members in all, founders included), for k = 0..largest: its total progeny."""
        return series.power(self.schedule.total_size_law(_length(largest)), self.founders, -math.inf)

    def conditioned_on_extinction(self) -> Branching:
        """The branching process that this one is, given that it dies out."""
        logs = self.schedule.log_extinction
        if logs[0] == -math.inf:
            raise ValueError(f"{self} cannot be conditioned on extinction, whose probability is 0 or below 1e-308.")
        if not logs.any():
            return self
        pairs = zip(self.schedule.by_generation(), [*logs[1:], logs[-1]], strict=True)
        tilted = [law.tilted(x) for law, x in pairs]
        return Branching([Named(law, f"mean {law.mean:.4g} given extinction") for law in tilted], self.founders)

    @property
    def observations(self) -> int | None:
        """How many observed counts the offspring law comes from, if it is one such law throughout."""
        return self._phases[0].observations if len(self._phases) == 1 else None

    def uncertainty(self, *, confidence: float = 0.99, resamples: int = 10_000, seed: int | None = None) -> Uncertainty:
        """Bootstrap intervals for the mean and the extinction probability of the law behind the observed counts."""
        if self.observations is None:
            raise ValueError(f"Only a process made by from_observations has data to resample, and {self} is not one.")
        return uncertainty_of(self.schedule.laws[0], self.observations, self.founders, confidence, resamples, seed)

    def fixed_point(self) -> families.FixedPoint:
        """The last offspring law's generating function on a grid, and its least fixed point."""
        law = self.schedule.laws[-1]
        values = np.exp(law.log_pgf(_LOG_GRID))
        return families.FixedPoint(values, math.exp(law.log_extinction), self.schedule.starts[-1])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The generating function, and its iterates as they climb to the fixed point."""
        return families.fixed_point(ax, self.fixed_point())

    @property
    def definition(self) -> PyTree:
        return self.founders, self.schedule.starts, [law.definition for law in self.schedule.laws]

    def check_states(self, states: np.ndarray) -> np.ndarray:
        """The sizes of generations as its kernel takes them."""
        if states.ndim != 1 or states.dtype.kind not in "iuf":
            raise ValueError(f"start must hold one whole number for each chain, not an array of shape {states.shape}.")
        for suspect in (states.min(), states.max(), *states[states != states.round()][:1]):
            checks.whole("start", suspect, 0, LARGEST)
        return states.astype(np.int64)

    def prepare(self, start: int | None = None, start_law: None = None, params: PyTree = None) -> Prepared:
        if start_law is not None:
            raise TypeError("start_law= is for a FiniteChain. A Branching starts from a number of founders.")
        founders = self.founders if start is None else checks.whole("start", start, 0, LARGEST)
        kernel = SizeKernel(breeder_for((Needs(self.schedule),)), np.array(founders, np.int64))
        return Prepared(kernel, jax.ShapeDtypeStruct((), np.int64), founders, as_arrays(params, "params"))

    def _log_extinct_by(self, generation: ArrayLike) -> np.ndarray:
        wanted = np.asarray(generation)
        if wanted.dtype.kind not in "iuf":
            raise TypeError(f"generation must be a whole number or an array of them, not {generation!r}.")
        # These three are at fault if any is.
        for suspect in (wanted.min(initial=0), wanted.max(initial=0), *wanted[wanted != wanted.round()][:1]):
            _generation(suspect)
        return self.founders * self.schedule.log_extinct_by(int(wanted.max(initial=0)))[wanted.astype(np.intp)]


def _generation(value: object) -> int:
    return checks.whole("generation", value, 0, MOST_GENERATIONS)


def _length(largest: object) -> int:
    return checks.whole("largest", largest, 0, LONGEST_LAW) + 1


def _phases(offspring: Any) -> dict[int, Named]:
    """The laws by their first generations, in order and without repeats."""
    if isinstance(offspring, Branching):
        return offspring._phases
    listed = type(offspring) in (list, tuple) or (isinstance(offspring, np.ndarray) and offspring.ndim == 2)
    given = dict(enumerate(offspring)) if listed else offspring if isinstance(offspring, dict) else {}
    if not any(np.iterable(law) or hasattr(law, "support") or isinstance(law, Branching) for law in given.values()):
        given = {0: offspring}
    starts = sorted(checks.whole("The first generation of a law", start, 0, LAST_CHANGE) for start in given)
    if starts[0]:
        raise ValueError(f"Offspring that change need a law for generation 0, and the first here is for {starts[0]}.")
    # A list often holds one law many times.
    read = {key: _one_law(law) for key, law in {id(law): law for law in given.values()}.items()}
    phases = [read[id(given[start])] for start in starts]
    return {
        start: phase
        for start, phase, before in zip(starts, phases, [None, *phases], strict=False)
        if before is None or before.law != phase.law
    }


def _one_law(given: object) -> Named:
    if not isinstance(given, Branching):
        return given if isinstance(given, Named) else laws.named(given)
    if len(given._phases) > 1:
        raise ValueError(f"Each generation takes one offspring law, and {given} has several.")
    return given._phases[0]
