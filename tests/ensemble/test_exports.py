"""Simulations for xarray and ArviZ."""

import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxchains as jc
from tests.support import WEATHER, same


class Point(NamedTuple):
    chain: jax.Array
    draw: jax.Array


POINT = jc.Chain(lambda key, p: Point(p.chain + jax.random.normal(key, (2,)), p.draw + 1), Point(np.zeros(2), 0))
MARCH = jc.Chain(lambda key, x, params: x + params["step"] * params["mean"], 0, params={"step": 1, "mean": 1})
SIZE = {"chains": 20, "times": [0, 2, 5], "seed": 0}


def test_every_observer_has_named_dimensions():
    observe = {
        "moments": jc.Moments(),
        "a/b": jc.Histogram(lambda p: p.chain, [-np.inf, 0, np.inf]),
        "hit": jc.Hitting(lambda p: p.draw == 3, per_chain=True),
        "paths": jc.Paths(4),
        "final": jc.Final(),
    }
    run = jc.simulate(POINT, observe=observe, **SIZE)
    moments, law, hit, paths, final = run.to_xarray().children.values()
    assert same(moments["mean.chain"].sel(step=5).values, run.mean.chain[-1])
    assert moments["mean.chain"].dims == moments["variance_error.chain"].dims == ("step", "value.chain_dim_0")
    assert same(law["counts"].sel(bin=0).values, run.counts[..., 1]) and law["upper_edge"][0] == 0
    assert hit["hits"].sel(step=3) == 20 and hit["first_hit"].dims == ("chain",) and hit["mean_time"] == 3
    assert paths["paths.draw"].sel(chain=3).values.tolist() == [0, 2, 5]
    assert same(final["final.chain"].values, run.final.chain)


@pytest.mark.parametrize("labels", [["dry", "wet"], [(0, 1), (1, 0)], [30, 10]])
def test_a_finite_chain_is_shown_by_label(labels):
    weather = jc.FiniteChain(WEATHER, labels)
    run = jc.simulate(weather, start=labels[1], observe=[jc.Histogram(), jc.Paths(2), jc.Final()], **SIZE)
    tree = run.to_xarray()
    assert tree["histogram"]["bin"].values.tolist() == labels
    assert tree["paths"]["paths"].values[0, 0] == labels[1]
    assert run.to_arviz().posterior["state"][0, 0] == (10 if labels[1] == 10 else 1)
    assert run.to_arviz("final").posterior["state"].shape == (20, 1)


def test_a_sweep_has_a_dimension_for_each_parameter_of_a_line_or_a_grid():
    def swept(**values):
        return jc.simulate(MARCH, sweep=values, **SIZE).to_xarray()["mean"].sel(step=5)

    assert swept(step=[3, 1]).sel(step_=3) == 15
    assert swept(step=[1, 1]).dims == swept(step=[1, 2], mean=[3, 4]).dims == ("run",)
    grid = swept(step=[1, 2, 1], mean=[3, 3, 4])
    np.testing.assert_array_equal(grid.transpose("step_", "mean_"), [[15, 20], [30, np.nan]])


def test_the_runs_of_a_sweep_may_differ_in_their_bins_and_hitting_times():
    chains = [jc.FiniteChain(np.roll(np.eye(n), 1, axis=1)) for n in (2, 3)]
    observe = [jc.Histogram(), jc.Hitting(0)]
    tree = jc.simulate(chains, start=1, observe=observe, **SIZE).to_xarray()
    assert tree["histogram"]["counts"].sel(step=0).values.tolist() == [[0, 20, 0]] * 2
    assert tree["hitting"]["hits"].sel(model=1).values.tolist() == [0, 20]


def test_arviz_gets_chains_and_draws_and_keeps_every_field(recwarn):
    run = jc.simulate(POINT, observe=[jc.Paths(8), jc.Final()], **SIZE)
    posterior = run.to_arviz().posterior
    assert posterior["draw"].values.tolist() == [0, 2, 5]
    assert same((posterior["chain_"].values, posterior["draw_"].values), run.paths)
    assert same(run.to_arviz(1).posterior["chain_"].values[:, 0], run.final.chain)
    assert not [warning for warning in recwarn if "chain" in str(warning.message)]


def test_errors_say_what_to_observe_or_install(monkeypatch):
    with pytest.raises(TypeError, match=r"observe=jaxchains\.Paths"):
        jc.simulate(POINT, **SIZE).to_arviz()
    run = jc.simulate(POINT, observe=[jc.Paths(2), jc.Paths(3)], **SIZE)
    with pytest.raises(TypeError, match=r"to_arviz\('paths'\)"):
        run.to_arviz()
    for package, export in (("xarray", run.to_xarray), ("arviz", lambda: run.to_arviz(0))):
        monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(ModuleNotFoundError, match=f"pip install {package}"):
            export()
