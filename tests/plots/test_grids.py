"""Heat maps of sweeps over two parameters."""

import numpy as np
import pytest

import jaxchains as jc
from jaxchains.plots.grids import grid_of, heat_map


def product(a, b):
    return {"a": np.repeat(a, len(b)), "$\\b{$": np.tile(b, len(a))}


def test_a_grid_is_a_product_in_any_order_that_may_lack_its_tail():
    full = product([1, 2, 3], [0.1, 0.2, 0.3, 0.4])
    for rows in (np.random.default_rng(0).permutation(12), np.arange(5), np.arange(11)):
        assert grid_of({name: values[rows] for name, values in full.items()})
    line = np.arange(2)
    assert not grid_of({"a": line})
    assert not grid_of({"a": line, "b": line})
    assert not grid_of({**full, "c": np.arange(12)})
    assert not grid_of({name: np.tile(values, 2) for name, values in full.items()})


@pytest.mark.parametrize(
    ("levels", "scale", "edges"),
    [
        ([1, 2, 3], "linear", [0.5, 1.5, 2.5, 3.5]),
        ([0, 1, 4], "linear", [-0.5, 0.5, 2.5, 5.5]),
        ([1, 100, 10_000], "log", [0.1, 10, 1000, 100_000]),
        ([0, 0.001, 1], "linear", [-0.5, 0.5, 1.5, 2.5]),
        ([1, 2, np.inf], "linear", [-0.5, 0.5, 1.5, 2.5]),
    ],
)
def test_cells_lie_round_their_values(levels, scale, edges):
    ax = heat_map(None, grid_of(product(levels, [0, 1])), np.arange(6), "$\\q{$")
    ax.figure.canvas.draw()
    assert ax.get_xscale() == scale
    assert np.allclose(ax.collections[0].get_coordinates()[0, :, 0], edges)


def test_a_sweep_over_a_grid_is_a_heat_map():
    chain = jc.Chain(lambda key, x, params: x + params["a"] * params["b"], 0, params={"a": 0, "b": 0})
    values = {"a": [3, 1, 1, 3, 2], "b": [10, 20, 10, 20, 10]}
    sweep = jc.simulate(chain, chains=4, steps=1, sweep=values, common_random_numbers=True, seed=0)
    ax = sweep.plot()
    assert ax.collections[0].get_array().tolist() == [[10, 20, 30], [20, None, 60]]
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.figure.axes[1].get_ylabel()) == ("a", "b", "mean")
    assert "common random numbers" in repr(sweep)
