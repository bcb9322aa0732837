"""Statistics that tell an ensemble from a reference: the user's own, or small classifiers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import options
from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.program import computed
from jaxchains.engine.pytrees import Array, PyTree, concatenated, pytree, rows_of
from jaxchains.engine.tracing import Traced
from jaxchains.mixing import ranks
from jaxchains.mixing.features import Encoder, Features, arrays, centred, joined, middle
from jaxchains.mixing.ranks import Scores
from jaxchains.mixing.training import Weights, train
from jaxchains.saved import saved_as

_HEADS = 4

Fit = TypeVar("Fit")

_applied = options.jit(lambda statistic, states: statistic(states))


class Witness(ABC, Generic[Fit]):
    """A statistic with numbers that are fitted to samples. A `Fit` holds those, and is saved in a checkpoint."""

    name: ClassVar[str]

    @abstractmethod
    def compare(self, fit: Fit | None, ours: PyTree, theirs: PyTree) -> tuple[Fit, float]:
        """Its fit after seeing two more samples, and how far apart it can show them to be."""

    def final(self, fit: Fit) -> Fit:
        """Once it has seen all the samples, in order of time."""
        return fit

    @abstractmethod
    def scores(self, fit: Fit) -> Scores:
        """The statistic, for the device."""

    @abstractmethod
    def values(self, fit: Fit, states: PyTree) -> np.ndarray:
        """The same on the host, with the shape (chains, components)."""


Bases = list[np.ndarray]  # for each array of a statistic's value, the `middle` that is taken from it


@pytree
class Centred:
    statistic: Traced
    bases: Bases

    @property
    def footprint(self) -> int:
        return self.statistic.footprint

    def __call__(self, states: PyTree) -> list[Array]:
        return list(map(centred, jax.tree.leaves(self.statistic(states)), self.bases))


@dataclass(frozen=True)
class GivenWitness(Witness[Bases]):
    statistic: Traced
    name = "statistic"

    def compare(self, fit: Bases | None, ours: PyTree, theirs: PyTree) -> tuple[Bases, float]:
        fit = fit or self.bases(theirs)
        return fit, ranks.apparent_distance(self.values(fit, ours), self.values(fit, theirs))

    def bases(self, states: PyTree) -> Bases:
        return list(map(middle, self._uncentred(states)))

    def scores(self, fit: Bases) -> Scores:
        return Centred(self.statistic, fit)

    def values(self, fit: Bases, states: PyTree) -> np.ndarray:
        values = ranks.numbers(list(map(centred, self._uncentred(states), fit)))
        if np.isnan(values).any():
            raise ValueError("The statistic is NaN. Look for 0/0, or the log or root of a negative number.")
        return values

    def _uncentred(self, states: PyTree) -> list[np.ndarray]:
        return jax.tree.leaves(computed(_applied, self.statistic, states))


@saved_as("witness classifiers")
@pytree
class Classifiers:
    """Scores of shape (chains, classifiers), for states in NumPy or in JAX."""

    encoders: list[Encoder]
    weights: Weights

    @property
    def footprint(self) -> int:
        return 4 * self.weights.linear.shape[1]

    def only(self, chosen: np.ndarray) -> "Classifiers":
        return Classifiers(self.encoders, rows_of(self.weights, chosen))

    def __call__(self, states: PyTree) -> Any:
        features, weights = Features.of(self.encoders, states), self.weights
        xp: ModuleType = np if isinstance(features.cells, np.ndarray) else jnp
        scores = xp.einsum("cf,hf->ch", joined(features.groups).astype(np.float32), weights.linear)
        if features.cells.size:
            scores += _looked_up(weights.table, features.cells).T * weights.unit
        if features.mixed.size:
            units = xp.maximum(xp.einsum("cn,hun->chu", features.mixed, weights.hidden) + weights.offsets, 0)
            scores += (units * weights.output).sum(axis=2)
        return scores


def _looked_up(table: Array, cells: Array) -> Array:
    """`table[:, cells].sum(axis=2)`."""
    if isinstance(cells, np.ndarray):
        return table.take(cells, axis=1).sum(axis=2, dtype=np.float32)
    shifts = 8 * jnp.arange(len(table), dtype=jnp.int32)[:, None]
    words = stored(sum(jnp.unstack((table.astype(jnp.int32) & 255) << shifts)))
    found = stored(gather(words, stored(cells).ravel()))
    entries = stored((found << 24 - shifts >> 24).astype(jnp.float32))
    return (entries.reshape(-1, cells.shape[1]) @ jnp.ones(cells.shape[1], jnp.float32)).reshape(len(table), -1)


class LearnedWitness(Witness[Classifiers]):
    """Trains a new classifier whenever the last one no longer tells the samples apart nearly always."""

    name = "learned witness"

    @np.errstate(over="ignore")
    def compare(self, fit: Classifiers | None, ours: PyTree, theirs: PyTree) -> tuple[Classifiers, float]:
        sides = arrays(ours), arrays(theirs)
        trained = 3 * len(sides[0][0]) // 4

        def held_out_distance(fit: Classifiers) -> float:
            latest = fit.only(np.array([-1]))
            return ranks.apparent_distance(*map(latest, rows_of(sides, slice(trained, None))))

        if fit and (distance := held_out_distance(fit)) > 0.9:
            return fit, distance
        encoders = fit.encoders if fit else list(map(Encoder.fit, *sides))
        lessons = concatenated(rows_of(sides, slice(trained)))
        weights = train(Features.of(encoders, lessons), sum(one.table_size for one in encoders))
        fit = Classifiers(encoders, concatenated([fit.weights, weights]) if fit else weights)
        return fit, held_out_distance(fit)

    def final(self, fit: Classifiers) -> Classifiers:
        trained = len(fit.weights.linear)
        useful = trained - 1 if trained > _HEADS else trained  # the last one saw little but noise
        return fit.only(np.linspace(0, useful - 1, _HEADS).round().astype(int))

    def scores(self, fit: Classifiers) -> Scores:
        return fit

    @np.errstate(over="ignore")
    def values(self, fit: Classifiers, states: PyTree) -> np.ndarray:
        return fit(states)
