"""Statistics that tell an ensemble from a reference: the user's own, or small classifiers."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine import workers
from jaxchains.engine.hardware import SAFE_OPTIONS, gather, stored
from jaxchains.engine.program import usual_rules
from jaxchains.engine.protocols import PyTree, pytree
from jaxchains.mixing import samples
from jaxchains.mixing.features import Encoder, arrays, centred, middle

_HEADS = 4
_UPDATES = 160
_BATCH = 256  # from each side
_SIGNIFICANT = 3.0  # standard errors by which a feature must differ to get a weight of its own
_HIDDEN = 16  # units, for states of 2 to _MOST_MIXED numbers
_MOST_MIXED = 32

_numbers = jax.jit(samples.numbers, compiler_options=SAFE_OPTIONS)
_applied = jax.jit(lambda statistic, states: statistic(states), compiler_options=SAFE_OPTIONS)


def _computed(function: Any, *arguments: PyTree) -> PyTree:
    return workers.wait(usual_rules()(lambda: jax.device_get(function(*arguments))))


def values_of(statistic: Any, states: PyTree) -> np.ndarray:
    values = _computed(_numbers, statistic, states)
    if np.isnan(values).any():
        raise ValueError("The statistic is NaN. Look for 0/0, or the log or root of a negative number.")
    return values


class Critic(ABC):
    """Shown pilot samples in order of time, it settles on a statistic."""

    name: str

    @abstractmethod
    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        """How far apart it can show two samples to be."""

    @abstractmethod
    def statistic(self) -> Any: ...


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
        self._statistic = statistic

    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        if not isinstance(self._statistic, Centred):
            self._statistic = Centred(
                self._statistic, jax.tree.map(middle, _computed(_applied, self._statistic, theirs))
            )
        return samples.apparent_distance(values_of(self._statistic, ours), values_of(self._statistic, theirs))

    def statistic(self) -> Any:
        return self._statistic


class Weights(NamedTuple):
    """Of some classifiers, which are the last axis."""

    groups: list[Any]
    tables: list[Any]  # for the one-hot cells of each array
    hidden: Any  # (numbers + 1, units, heads)
    output: Any  # (units, heads)


class Features(NamedTuple):
    groups: list[jax.Array]
    cells: list[jax.Array]
    mixed: jax.Array  # what the hidden units read

    @classmethod
    def of(cls, encoders: list[Encoder], states: PyTree) -> "Features":
        pairs = list(zip(encoders, arrays(states), strict=True))
        scaled = jnp.concatenate([encoder.standardised(leaf) for encoder, leaf in pairs], axis=1)
        return cls(
            [group for encoder, leaf in pairs for group in encoder.groups(leaf)],
            [encoder.one_hot(leaf) for encoder, leaf in pairs],
            scaled if 2 <= scaled.shape[1] <= _MOST_MIXED else scaled[:, :0],
        )

    def scores(self, weights: Weights) -> jax.Array:
        total = jnp.concatenate(self.groups, axis=1) @ jnp.concatenate(weights.groups)
        for cells, table in zip(self.cells, weights.tables, strict=True):
            # Entries come first, so that the sum runs along whole rows.
            total += stored(gather(table, stored(cells.T))).sum(axis=0)
        if self.mixed.size:
            units = jax.nn.relu(jnp.tensordot(self.mixed, weights.hidden[1:], 1) + weights.hidden[0])
            total += (units * weights.output).sum(axis=1)
        return total


@pytree
class Witness:
    encoders: list[Encoder]
    weights: Weights

    @property
    def footprint(self) -> int:
        return 4 * sum(len(group) for group in self.weights.groups)

    def __call__(self, states: PyTree) -> jax.Array:
        return Features.of(self.encoders, states).scores(self.weights)


class Learner(Critic):
    """Trains a new classifier whenever the last one no longer tells the samples apart nearly always."""

    name = "learned witness"

    def __init__(self) -> None:
        self._heads: list[Witness] = []

    def distance(self, ours: PyTree, theirs: PyTree) -> float:
        trained = 3 * len(jax.tree.leaves(ours)[0]) // 4

        def held_out() -> float:
            return samples.apparent_distance(*(values_of(self._heads[-1], one)[trained:] for one in (ours, theirs)))

        if self._heads and (distance := held_out()) > 0.9:
            return distance
        fitted = map(Encoder.fit, arrays(ours), arrays(theirs))
        encoders = self._heads[0].encoders if self._heads else list(fitted)
        lessons = jax.tree.map(
            lambda *sides: np.stack([side[:trained] for side in sides]), arrays(ours), arrays(theirs)
        )
        self._heads.append(Witness(encoders, _computed(_train, encoders, lessons)))
        return held_out()

    def statistic(self) -> Witness:
        # The last one saw little but noise.
        useful = self._heads[:-1] if len(self._heads) > _HEADS else self._heads
        chosen = [useful[round(place)].weights for place in np.linspace(0, len(useful) - 1, _HEADS)]
        return Witness(useful[0].encoders, jax.tree.map(lambda *heads: np.concatenate(heads, axis=-1), *chosen))


@partial(jax.jit, compiler_options=SAFE_OPTIONS)
def _train(encoders: list[Encoder], lessons: PyTree) -> Weights:
    """Logistic regression with a small hidden layer, on states of shape (2, chains, ...).

    The features of a group share one weight. One that differs significantly gets its own as well, so that
    thousands of useless ones add no noise.
    """
    import optax

    chains = jax.tree.leaves(lessons)[0].shape[1]
    features = Features.of(encoders, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), lessons))

    def own_scale(means: jax.Array, variance: jax.Array) -> jax.Array:
        significant = (means[0] - means[1]) ** 2 > _SIGNIFICANT**2 * 2 * variance / chains + 1e-12
        return significant / jnp.sqrt(variance + 0.01) / jnp.sqrt(1 + significant.sum(dtype=jnp.float32) / 4)

    def cell_scale(cells: jax.Array, encoder: Encoder) -> jax.Array:
        size = len(encoder.low) * encoder.cells
        means = jnp.stack([jnp.zeros(size, jnp.float32).at[side].add(1.0) for side in jnp.split(cells, 2)]) / chains
        return own_scale(means, means.mean(axis=0) * (1 - means.mean(axis=0)))

    groups = [group - group.mean(axis=0) for group in features.groups]
    own = [own_scale(group.reshape(2, chains, -1).mean(axis=1), (group**2).mean(axis=0)) for group in groups]
    shared = [1 / (group.sum(axis=1).std() + 0.1) for group in groups]
    tables = list(map(cell_scale, features.cells, encoders))
    features, mixed = features._replace(groups=groups), features.mixed.shape[1]

    def weights(learned: Any) -> Weights:
        return Weights(
            [
                (a * x + b * y)[:, None]
                for a, x, b, y in zip(own, learned["own"], shared, learned["shared"], strict=True)
            ],
            [(scale * table)[:, None] for scale, table in zip(tables, learned["tables"], strict=True)],
            learned["hidden"],
            learned["output"] / 4,
        )

    def loss(learned: Any, rows: jax.Array) -> jax.Array:
        scores = jax.tree.map(lambda array: gather(array, rows), features).scores(weights(learned))[:, 0]
        return optax.sigmoid_binary_cross_entropy(scores - scores.mean() + learned["bias"], rows < chains).mean()

    learned = jax.tree.map(jnp.zeros_like, {"own": own, "shared": shared, "tables": tables, "bias": shared[0]})
    hidden = np.random.default_rng(0).normal(0, 1 / np.sqrt(mixed + 1), (mixed + 1, _HIDDEN, 1))
    learned |= {"hidden": hidden.astype(np.float32), "output": np.zeros((_HIDDEN, 1), np.float32)}
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, _UPDATES))

    def update(carry: Any, number: jax.Array) -> Any:
        learned, state = carry
        rows = (number * _BATCH + jnp.arange(_BATCH, dtype=jnp.int32)) % chains
        changes, state = optimiser.update(jax.grad(loss)(learned, jnp.append(rows, rows + chains)), state)
        return (optax.apply_updates(learned, changes), state), None

    carry = learned, optimiser.init(learned)
    return weights(jax.lax.scan(update, carry, jnp.arange(_UPDATES, dtype=jnp.int32))[0][0])
