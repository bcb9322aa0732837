"""What the tests share: exact goodness-of-fit, counting compilations, and the public data."""

import json

import jax
import numpy as np
import pytest
from scipy import stats

from benchmarks.harness import DATA as DATA
from benchmarks.harness import compilations as compilations

LEVEL = 1e-6
WEATHER = [[0.9, 0.1], [0.5, 0.5]]
CPU_ONLY = pytest.mark.skipif(jax.default_backend() != "cpu", reason="counts the CPU's batches or compilations")


def public(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data file {name} is not beside this checkout")
    return DATA / name


def known(name):
    return json.loads(public("known_answers.json").read_text())[name]


def fits(counts, law):
    """Whether counts pass a chi-square test against a law. Rare cells are pooled; impossible ones must be empty."""
    counts, law = np.ravel(counts), np.ravel(law)
    if counts[law == 0].any():
        return False
    expected = law * counts.sum()
    common = expected >= 20
    observed, expected = (np.append(values[common], values[~common].sum()) for values in (counts, expected))
    used = expected > 0
    chi_square = ((observed - expected)[used] ** 2 / expected[used]).sum()
    return used.sum() == 1 or stats.chi2.sf(chi_square, used.sum() - 1) > LEVEL


def random_matrix(states, seed=0, concentration=1.0):
    return np.random.default_rng(seed).dirichlet(np.full(states, concentration), states)


def same(first, second):
    """Whether two pytrees are equal to the bit."""
    one, other = jax.tree.leaves(first), jax.tree.leaves(second)
    return len(one) == len(other) and all(map(np.array_equal, one, other))


class Killed(BaseException):
    """Unlike Ctrl-C, it leaves no time to save."""


def refused(call, path, message):
    """A call that is refused its checkpoint leaves the file as it was."""
    contents = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        call(checkpoint=path)
    assert path.read_bytes() == contents
