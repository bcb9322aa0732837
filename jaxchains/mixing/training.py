"""Logistic regression with a small hidden layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import hardware, options
from jaxchains.engine.program import computed
from jaxchains.engine.pytrees import Array
from jaxchains.mixing.features import Features, joined
from jaxchains.saved import saved_as

_UPDATES = 160
_BATCH = 256  # from each side
_RATE = 0.1  # at first
_SIGNIFICANT = 3.0  # standard errors by which a feature must differ to get a weight of its own
_HIDDEN = 16  # units


@saved_as("witness weights")
class Weights(NamedTuple):
    """Of some classifiers, which are axis 0."""

    linear: Array  # for the features of all groups
    table: Array  # for the one-hot cells: int8, so that one look-up serves four classifiers
    unit: Array  # of the table
    hidden: Array  # (classifiers, units, numbers)
    offsets: Array  # (classifiers, units)
    output: Array  # likewise


class _Scales(NamedTuple):
    """How fast each weight moves, which may be 0."""

    own: Array  # (features,)
    shared: Array  # (groups, features)
    table: Array


def train(features: Features, table_size: int) -> Weights:
    """One classifier that tells the first half of the chains from the second."""
    chains = len(features.cells) // 2
    rows = np.arange(chains + -chains % _BATCH).reshape(-1, _BATCH) % chains
    rows = np.hstack([rows, rows + chains])[:_UPDATES]
    inputs = np.pad(features.mixed, ((0, 0), (1, 0)), constant_values=1)
    batches = joined(features.groups)[rows].astype(np.float32, copy=False), features.cells[rows], inputs[rows]
    shape = _HIDDEN if features.mixed.size else 0, inputs.shape[1]
    hidden = np.random.default_rng(0).normal(0, shape[1] ** -0.5, shape).astype(np.float32)
    scales = _scales(features, table_size)
    # A GPU would add up the slopes in another order each time.
    with jax.default_device(hardware.host_device()):
        linear, table, hidden, output = computed(_descend, batches, scales, hidden)

    unit = max(abs(table).max(initial=0), np.float32(1e-30)) / 127
    weights = linear, np.round(table / unit).astype(np.int8), unit, hidden[:, 1:], hidden[:, 0], output
    return Weights(*(np.asarray(part)[None] for part in weights))


def _scales(features: Features, table_size: int) -> _Scales:
    """The features of a group share one weight. One that differs significantly gets its own as well, so that
    thousands of useless ones add no noise."""
    chains = len(features.cells) // 2

    def own(means: Array, squares: np.ndarray) -> np.ndarray:
        variance = np.maximum(squares - means.mean(axis=0) ** 2, 0)
        significant = (means[0] - means[1]) ** 2 > _SIGNIFICANT**2 * 2 * variance / chains + 1e-12
        return (significant / np.sqrt(variance + 0.01) / np.sqrt(1 + significant.sum() / 4)).astype(np.float32)

    def of_group(group: Array) -> np.ndarray:
        means = group.reshape(2, chains, -1).sum(axis=1, dtype=np.float32) / chains
        return own(means, np.einsum("cf,cf->f", group, group, dtype=np.float32) / (2 * chains))

    spreads = np.array([group.sum(axis=1, dtype=np.float32).std() for group in features.groups])
    shared = np.diag(1 / (spreads + 0.1)).repeat([group.shape[1] for group in features.groups], axis=1)
    means = np.stack([np.bincount(side.ravel(), minlength=table_size) for side in np.split(features.cells, 2)]) / chains
    return _Scales(np.concatenate(list(map(of_group, features.groups))), shared, own(means, means.mean(axis=0)))


@options.jit
def _descend(batches: Sequence[jax.Array], scales: _Scales, hidden: jax.Array) -> list[jax.Array]:
    """The weights of the features, the cells, the hidden units and their outputs."""
    import optax

    def weights(learned: dict[str, jax.Array]) -> list[jax.Array]:
        linear = learned["own"] * scales.own + learned["shared"] @ scales.shared
        return [linear, learned["table"] * scales.table, learned["hidden"], learned["output"] / 4]

    def loss(learned: dict[str, jax.Array], design: jax.Array, cells: jax.Array, inputs: jax.Array) -> jax.Array:
        linear, table, hidden, output = weights(learned)
        # No product of two matrices, whose rounding may depend on the number of cores.
        scores = design @ linear + output @ jax.nn.relu((hidden[:, :, None] * inputs.T).sum(axis=1))
        if cells.size:
            scores += hardware.gather(table, cells.ravel()).reshape(cells.shape) @ jnp.ones(cells.shape[1], table.dtype)
        labels = np.array([1, 0], np.float32).repeat(_BATCH)
        return optax.sigmoid_binary_cross_entropy(scores - scores.mean() + learned["bias"], labels).mean()

    adam = optax.adam(optax.cosine_decay_schedule(_RATE, _UPDATES))

    def update(number: jax.Array, state: Any) -> Any:
        learned, moments = state
        slopes = jax.grad(loss)(learned, *(part[number % len(part)] for part in batches))
        changes, moments = adam.update(slopes, moments)
        return optax.apply_updates(learned, changes), moments

    sizes = {"own": len(scales.own), "shared": len(scales.shared), "table": len(scales.table), "output": len(hidden)}
    learned = {name: jnp.zeros(size, np.float32) for name, size in {**sizes, "bias": 1}.items()} | {"hidden": hidden}
    return weights(jax.lax.fori_loop(0, _UPDATES, update, (learned, adam.init(learned)))[0])
