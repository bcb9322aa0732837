"""Logistic regression with a small hidden layer, in NumPy: it takes less time than JAX would to compile it.

`einsum` stands for the matrix product, whose rounding would depend on the number of cores.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxchains.mixing.features import Features

_UPDATES = 160
_BATCH = 256  # from each side
_RATE = 0.1  # at first
_SIGNIFICANT = 3.0  # standard errors by which a feature must differ to get a weight of its own
_HIDDEN = 16  # units


class Weights(NamedTuple):
    """Of some classifiers, which are axis 0."""

    linear: Any  # for the features of all groups
    table: Any  # for the one-hot cells: int8, so that one look-up serves four classifiers
    unit: Any  # of the table
    hidden: Any  # (classifiers, units, numbers)
    offsets: Any  # (classifiers, units)
    output: Any  # likewise


def train(features: Features, table_size: int) -> Weights:
    """One classifier that tells the first half of the chains from the second.

    The features of a group share one weight. One that differs significantly gets its own as well, so that
    thousands of useless ones add no noise.
    """
    chains = len(features.cells) // 2
    columns, own, shared = [], [], []
    for group in features.groups:
        sides = group.reshape(2, chains, -1)
        means = sides.sum(axis=1, dtype=np.float32) / chains
        squares = means.mean(axis=0) if group.dtype == bool else np.einsum("cf,cf->f", group, group) / (2 * chains)
        scale, total = _scale(means, squares, chains), group.sum(axis=1, dtype=np.float32)
        own.append(scale)
        shared.append(1 / (total.std() + 0.1))
        columns += [(total * shared[-1])[:, None], group.compress(scale > 0, axis=1) * scale[scale > 0]]
    means = np.stack([np.bincount(side.ravel(), minlength=table_size) for side in np.split(features.cells, 2)]) / chains
    by_cell = _scale(means, means.mean(axis=0), chains)

    design = np.concatenate(columns, axis=1)
    linear, table, hidden, output = _descend(design, features.cells.astype(np.intp), by_cell, features.mixed)

    parts = np.split(linear, np.cumsum([part.shape[1] for part in columns]))
    for scale, common, together, apart in zip(own, shared, parts[::2], parts[1::2], strict=False):
        scale[scale > 0] *= apart
        scale += common * together
    unit = max(abs(table).max(initial=0), np.float32(1e-30)) / 127
    weights = np.concatenate(own), np.round(table / unit).astype(np.int8), unit, hidden[:, 1:], hidden[:, 0], output
    return Weights(*(np.asarray(part)[None] for part in weights))


def _scale(means: np.ndarray, squares: np.ndarray, chains: int) -> np.ndarray:
    """For features with these means on the two sides: how fast each one's own weight moves, which may be 0."""
    variance = np.maximum(squares - means.mean(axis=0) ** 2, 0)
    significant = (means[0] - means[1]) ** 2 > _SIGNIFICANT**2 * 2 * variance / chains + 1e-12
    return (significant / np.sqrt(variance + 0.01) / np.sqrt(1 + significant.sum() / 4)).astype(np.float32)


def _descend(design: np.ndarray, cells: np.ndarray, by_cell: np.ndarray, mixed: np.ndarray) -> list[np.ndarray]:
    """Adam (Kingma and Ba, 2015) at a rate that falls as a cosine. Returns the weights of each of its inputs."""
    chains, units = len(design) // 2, _HIDDEN if mixed.size else 0
    rows = np.arange(chains + -chains % _BATCH).reshape(-1, _BATCH) % chains
    inputs = np.pad(mixed, ((0, 0), (1, 0)), constant_values=1)
    batches = [(design[some], cells[some], inputs[some].T.copy()) for some in np.hstack([rows, rows + chains])]
    labels = np.repeat(np.array([0.5, -0.5], np.float32), _BATCH)

    sizes = design.shape[1], len(by_cell), units * inputs.shape[1], units, 1
    learned, mean, square = np.zeros((3, sum(sizes)), np.float32)
    linear, table, hidden, output, bias = np.split(learned, np.cumsum(sizes[:-1]))
    hidden = hidden.reshape(units, inputs.shape[1])
    hidden[:] = np.random.default_rng(0).normal(0, inputs.shape[1] ** -0.5, hidden.shape)
    for number in range(_UPDATES):
        x, where, z = batches[number % len(batches)]
        active = np.maximum(np.einsum("un,nc->uc", hidden, z), 0)
        scores = np.einsum("cf,f->c", x, linear) + np.einsum("uc,u->c", active, output / 4)
        scores += np.einsum("ce->c", (by_cell * table).take(where))
        errors = (np.tanh((scores - scores.mean() + bias) / 2) / 2 - labels) / len(labels)
        centred = errors - errors.mean()
        slopes = (
            np.einsum("c,cf->f", centred, x),
            by_cell * np.bincount(where.ravel(), centred.repeat(where.shape[1]), len(by_cell)),
            (np.einsum("uc,nc->un", (active > 0) * centred, z) * output[:, None] / 4).ravel(),
            np.einsum("uc,c->u", active, centred) / 4,
            errors.sum(keepdims=True),
        )
        slope = np.concatenate(slopes, dtype=np.float32)
        mean += 0.1 * (slope - mean)
        square += 0.001 * (slope**2 - square)
        rate = _RATE * (1 + math.cos(math.pi * number / _UPDATES)) / 2 / (1 - 0.9 ** (number + 1))
        learned -= rate * mean / (np.sqrt(square / (1 - 0.999 ** (number + 1))) + 1e-8)
    return [linear, by_cell * table, hidden, output / 4]
