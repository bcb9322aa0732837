"""Statistics that tell an ensemble from a reference: the user's own, or small classifiers."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import options
from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.program import computed
from jaxchains.engine.pytrees import PyTree, pytree
from jaxchains.mixing import samples
from jaxchains.mixing.features import Encoder, Features, arrays, centred, joined, middle
from jaxchains.mixing.training import Weights, train

_HEADS = 4

_applied = options.jit(lambda statistic, states: statistic(states))


class Critic(ABC):
    """Shown pilot samples in order of time, it settles on a `statistic`."""

    name: str
    statistic: Any

    @abstractmethod
    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        """How far apart it can show two samples to be."""

    @abstractmethod
    def values(self, states: PyTree) -> np.ndarray:
        """Of its present statistic, with the shape (chains, components)."""

    def settle(self) -> None:  # noqa: B027
        """Called when it has seen all the samples."""


@pytree
class Centred:
    statistic: Any
    bases: PyTree

    @property
    def footprint(self) -> int:
        return self.statistic.footprint

    def __call__(self, states: PyTree) -> PyTree:
        return jax.tree.map(centred, self.statistic(states), self.bases)


class Given(Critic):
    name = "statistic"

    def __init__(self, statistic: Any) -> None:
        self._given, self.statistic = statistic, None

    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        reference = self.values(theirs)
        return samples.apparent_distance(self.values(ours), reference)

    def values(self, states: PyTree) -> np.ndarray:
        found = computed(_applied, self._given, states)
        self.statistic = self.statistic or Centred(self._given, jax.tree.map(middle, found))
        values = samples.numbers(jax.tree.map(centred, found, self.statistic.bases))
        if np.isnan(values).any():
            raise ValueError("The statistic is NaN. Look for 0/0, or the log or root of a negative number.")
        return values


@pytree
class Witness:
    """Scores of shape (chains, classifiers), for states in NumPy or in JAX."""

    encoders: list[Encoder]
    weights: Weights

    @property
    def footprint(self) -> int:
        return 4 * self.weights.linear.shape[1]

    def __call__(self, states: PyTree) -> Any:
        features, weights = Features.of(self.encoders, states), self.weights
        xp: Any = np if isinstance(features.cells, np.ndarray) else jnp
        scores = xp.einsum("cf,hf->ch", joined(features.groups).astype(np.float32), weights.linear)
        if features.cells.size:
            scores += _looked_up(weights.table, features.cells).T * weights.unit
        if features.mixed.size:
            units = xp.maximum(xp.einsum("cn,hun->chu", features.mixed, weights.hidden) + weights.offsets, 0)
            scores += (units * weights.output).sum(axis=2)
        return scores


def _looked_up(table: Any, cells: Any) -> Any:
    """`table[:, cells].sum(axis=2)`."""
    if isinstance(cells, np.ndarray):
        return table.take(cells, axis=1).sum(axis=2, dtype=np.float32)
    shifts = 8 * jnp.arange(len(table), dtype=jnp.int32)[:, None]
    words = stored(sum(jnp.unstack((table.astype(jnp.int32) & 255) << shifts)))
    found = stored(gather(words, stored(cells).ravel()))
    entries = stored((found << 24 - shifts >> 24).astype(jnp.float32))
    return (entries.reshape(-1, cells.shape[1]) @ jnp.ones(cells.shape[1], jnp.float32)).reshape(len(table), -1)


class Learner(Critic):
    """Trains a new classifier whenever the last one no longer tells the samples apart nearly always."""

    name = "learned witness"

    def __init__(self) -> None:
        self._heads: list[Weights] = []

    @np.errstate(over="ignore")
    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        sides = arrays(ours), arrays(theirs)
        trained = 3 * len(sides[0][0]) // 4

        def held_out() -> float:
            return samples.apparent_distance(*(self.values([leaf[trained:] for leaf in side]) for side in sides))

        if self._heads and (distance := held_out()) > 0.9:
            return distance
        encoders = self.statistic.encoders if self._heads else list(map(Encoder.fit, *sides))
        lessons = [np.concatenate([one[:trained], other[:trained]]) for one, other in zip(*sides, strict=True)]
        self._heads.append(train(Features.of(encoders, lessons), sum(one.table_size for one in encoders)))
        self.statistic = Witness(encoders, self._heads[-1])
        return held_out()

    @np.errstate(over="ignore")
    def values(self, states: PyTree) -> np.ndarray:
        return self.statistic(states)

    def settle(self) -> None:
        # The last one saw little but noise.
        useful = self._heads[:-1] if len(self._heads) > _HEADS else self._heads
        chosen = [useful[round(place)] for place in np.linspace(0, len(useful) - 1, _HEADS)]
        self.statistic = Witness(self.statistic.encoders, Weights(*map(np.concatenate, zip(*chosen, strict=True))))
