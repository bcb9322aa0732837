"""Views, plots and saved files."""

import io
import itertools
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxchains as jc
from jaxchains.ensemble.observers.counts import Counts
from jaxchains.ensemble.observers.states import FinalStates, SamplePaths
from jaxchains.plots import tours
from jaxchains.plots.axes import shortened
from jaxchains.results import archive
from jaxchains.results.summary import with_error
from tests.support import WEATHER, random_matrix

NASTY = ["<script>$\\bad{$", "_wet"]


class Point(NamedTuple):
    x: jax.Array
    n: jax.Array


def examples():
    weather = jc.FiniteChain(WEATHER, NASTY)
    point = jc.Chain(
        lambda key, p, params: Point(p.x + params * jax.random.normal(key, (2,)), p.n + 1),
        Point(np.zeros(2), 0),
        params=1.0,
    )
    triangle = jc.Ising(np.triu(-np.ones((3, 3)), 1), labels=[*NASTY, "c"])
    size = {"chains": 200, "steps": 12, "seed": 0}
    edges = [-np.inf, *range(-5, 6), np.inf]
    own = [jc.Moments(), jc.Histogram(lambda p: p.x, edges), jc.Hitting(lambda p: p.x[0] > 2), jc.Paths(3), jc.Final()]
    return {
        "histogram": lambda: jc.simulate(weather, start=NASTY[0], **size),
        "labelled": lambda: jc.simulate(
            weather, start_law=[0.5, 0.5], observe=[jc.Paths(), jc.Final(), jc.Hitting("_wet")], **size
        ),
        "tuple labels": lambda: jc.simulate(jc.FiniteChain(random_matrix(12), np.ndindex(3, 4)), start=(0, 1), **size),
        "pytree": lambda: jc.simulate(point, observe=own, **size),
        "one chain, no steps": lambda: jc.simulate(point, observe=own, chains=1, steps=0, seed=2**64 - 1),
        "sweep": lambda: jc.simulate(point, observe=own[:3], sweep=[2, 0.5, 1], **size),
        "annealing": lambda: jc.anneal(triangle, chains=8, sweeps=20, target=-1, seed=0),
        "tempering": lambda: jc.temper(triangle, observe=jax.numpy.sum, chains=4, sweeps=8, seed=0),
        "disorder": lambda: jc.temper([triangle] * 2, observe=jax.numpy.sum, chains=4, sweeps=8, seed=0),
        "curve": lambda: jc.tv_curve(weather, **size),
    }


@pytest.fixture(scope="module", params=examples())
def result(request):
    return examples()[request.param]()


def test_views(result):
    assert f"seed {result.seed}" in repr(result) and len(repr(result).splitlines()) < 60
    assert "<table>" in result._repr_html_() and "<script>" not in result._repr_html_()
    assert len(result.to_frame()) > 0
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["seed"] == result.seed


def test_plots_have_labelled_axes(result):
    axes = np.ravel(result.plot())
    axes[0].figure.savefig(io.BytesIO())
    assert all(ax.get_xlabel() and ax.get_ylabel() and ax.has_data() for ax in axes)


def test_one_chain_is_not_plural():
    assert repr(jc.simulate(jc.FiniteChain([[1]]), chains=1, steps=2000, start=0)).startswith("1 chain for 2,000 steps")


def test_labels_stay_text_in_a_legend():
    ax = examples()["histogram"]().plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*NASTY, "99% bounds"]
    assert examples()["curve"]().plot(ax) is ax


def counts(labels, times):
    """Chains that move from the first state to the last, which ends fullest."""
    table = np.ones((times, len(labels)), int)
    table[:, -1] += np.arange(1, times + 1)
    table[:, 0] += np.arange(times)[::-1]
    return Counts(chains=int(table[0].sum()), times=np.arange(times), counts=table, labels=labels, edges=None)


def long_names(states):
    return [f"$\\bad{{$ <b>managers and professionals of grade {state}" for state in range(states)]


CROWDED = {
    "few lines": lambda: counts(long_names(5), 9),
    "named heat map": lambda: counts(long_names(14), 9),
    "many lines": lambda: counts(long_names(5000), 9),
    "one time": lambda: counts(long_names(5000), 1),
    "numbered heat map": lambda: counts(list(range(5000)), 9),
    "few times": lambda: counts(list(range(5000)), 2),
    "final": lambda: FinalStates(chains=5000, final=np.arange(5000), labels=long_names(5000)),
    "dense matrix": lambda: jc.FiniteChain(np.full((14, 14), 1 / 14), long_names(14)).analyze(),
    "masses": lambda: jc.FiniteChain(np.full((30, 30), 1 / 30), long_names(30)).analyze(),
}


@pytest.mark.parametrize("name", CROWDED)
def test_many_states_and_long_labels_stay_readable(name):
    result = CROWDED[name]()
    assert "<b>" not in result._repr_html_() and len(result._repr_html_()) < 5000
    ax = result.plot()
    ax.figure.draw_without_rendering()
    page, drawn = ax.figure.bbox.padded(1), ax.get_tightbbox()
    assert page.contains(*drawn.min) and page.contains(*drawn.max) and ax.bbox.width > 0.45 * page.width
    for texts in (ax.get_xticklabels(), ax.get_yticklabels()):
        assert len({text.get_text() for text in texts}) == len(texts)
        boxes = [text.get_window_extent().padded(-1) for text in texts if not text.get_rotation()]
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


def test_the_states_that_end_fullest_are_drawn_with_bounds_that_allow_for_the_choice():
    result = counts([f"s{state}" for state in range(100)], 9)
    ax = result.plot()
    assert ax.get_legend().get_texts()[7].get_text() == "s99" and "s99" in repr(result)
    assert ax.collections[7].get_paths()[0].vertices[:, 1].max() == pytest.approx(result.bounds()[1][-1, -1])


def test_quantiles_are_those_of_the_sample_in_every_row():
    sample, levels = np.random.default_rng(0).integers(2, 17, (3, 2, 40)), [0, 0.025, 0.33, 0.5, 1]
    labels = list(range(20))[::-1]
    table = (sample[..., None] == labels).sum(axis=2)
    result = Counts(chains=40, times=np.arange(3), counts=table, labels=labels, edges=None)
    assert (result.quantile(levels) == np.quantile(sample, levels, axis=2, method="inverted_cdf")).all()


def test_an_open_bound_on_a_quantile_is_a_whole_tuple_label():
    lower, upper = counts([(0, 1), (2, 3), (4, 5)], 2).quantile_bounds(0.5)
    assert lower.tolist() == [(0, 1)] * 2 and upper.tolist() == [(4, 5)] * 2


def test_a_sweep_shows_quantiles_of_many_bins_and_the_mean_of_finished_times():
    march = jc.Chain(lambda key, x, params: x + params, start=0, params=1)
    observe = [jc.Histogram(bins=61), jc.Hitting(lambda x: x >= 12)]
    law, times = jc.simulate(march, chains=1000, steps=20, observe=observe, sweep=[3, 1, 2], seed=0).plot()
    assert law.lines[1].get_ydata().tolist() == [20, 40, 60] and times.lines[0].get_ydata().tolist() == [12, 6, 4]


def test_an_infinite_bound_is_drawn_to_the_edge():
    march = jc.Chain(lambda key, x, params: x + params, start=0, params=1)
    ax = jc.simulate(march, chains=20, steps=20, observe=jc.Histogram(bins=61), sweep=[1, 2], seed=0).plot()
    assert ax.collections[2].get_paths()[0].vertices[:, 1].max() == ax.get_ylim()[1] > 40


def test_a_long_path_is_thinned_and_keeps_its_ends_and_spikes():
    path = np.zeros(100_003, int)
    path[[0, 777, 50_001, -2, -1]] = 1, 9, -7, 5, 2
    [line] = SamplePaths(chains=1, times=2 * np.arange(len(path)), paths=path[None], labels=None).plot().lines
    x, y = line.get_data()
    assert len(x) < 3000 and (np.diff(x) >= 0).all() and (path[x // 2] == y).all() and {*y} == {*path}


@pytest.mark.parametrize(
    ("values", "counts", "ends"),
    [
        ([3, 5, 5], [1, 0, 2], [2.5, 5.5]),
        ([True, False, True], [1, 2], [-0.5, 1.5]),
        (np.arange(300.0), [3] * 100, [-0.5, 299.5]),
        ([0.5, 1, 2, 2.5, np.inf], [2, 2], [0.5, 2.5]),
    ],
)
def test_final_states_are_binned_evenly(values, counts, ends):
    [stairs] = FinalStates(chains=len(values), final=np.array(values), labels=None).plot().patches
    assert stairs.get_data().values.tolist() == counts and stairs.get_data().edges[[0, -1]].tolist() == ends


def test_shortened_names_stay_distinct():
    assert shortened(["dry", "a name that goes on and on"], 10) == ["dry", "a name th…"]
    assert shortened(["the class of 1990", "the class of 1991"], 10) == ["the c…1990", "the c…1991"]
    hidden = shortened([f"{'x' * 20}{digit}{'x' * 20}" for digit in range(12)], 10)
    assert len(set(hidden)) == 12 and max(map(len, hidden)) == 10


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (50.61, 4.0, "50.6 ± 4.0"),
        (3861.0, 172.0, "3,860 ± 170"),
        (-1e-5, 0.05, "0.000 ± 0.050"),
        (1.6091e7, 7.1e5, "(1.609 ± 0.071)e+07"),
        (2.5e-6, 1e-7, "(2.50 ± 0.10)e-06"),
        (3.0, np.nan, "3"),
    ],
)
def test_a_value_is_given_to_the_second_digit_of_its_error(value, error, text):
    assert with_error(value, error) == text


def test_the_table_of_a_curve_has_its_mixing_time_and_keeps_its_bars_in_html():
    curve = jc.tv_curve(jc.FiniteChain([[0.99, 0.01], [0.01, 0.99]]), chains=5000, steps=300, seed=0)
    assert {*curve.mixing_time()} <= {*curve.summary().table["step"]}
    assert 'white-space:pre">####' in curve._repr_html_()


def test_a_result_is_read_back_whole(result, tmp_path):
    result.save(tmp_path / "run.any")
    loaded = jc.load(tmp_path / "run.any")
    assert type(loaded) is type(result) and loaded.to_dict() == result.to_dict()
    assert [path.name for path in tmp_path.iterdir()] == ["run.any"]


def test_a_result_can_be_pickled_for_other_processes(result):
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_every_format_version_still_opens(version):
    folder = Path(__file__).parents[1] / "saved"
    expected = json.loads((folder / f"version{version}.json").read_text())
    loaded = jc.load(folder / f"version{version}.npz")
    assert loaded.keys() == expected.keys()
    for name, result in loaded.items():
        assert result.to_dict().items() >= expected[name].items()  # later releases may add fields
    assert all(repr(result) and len(result.to_frame()) for result in loaded.values())


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    result = examples()["histogram"]()
    (tmp_path / "run").write_text("precious")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        result.save(tmp_path / "run")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_foreign_damaged_and_newer_files_are_refused(tmp_path, monkeypatch):
    path, result = tmp_path / "run.npz", examples()["histogram"]()
    result.save(path)
    whole = path.read_bytes()
    np.savez(path, manifest=np.array([print], object))
    for content in (path.read_bytes(), b"", b"a,b\n", whole[:-40], whole[:300] + b"\xff" + whole[301:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole result"):
            jc.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        result.save(path)
    with pytest.raises(ValueError, match="version 99"):
        jc.load(path)


def test_importing_leaves_the_session_alone():
    script = """
import signal, sys, threading, jax
def state():
    return dict(jax.config.values), list(map(signal.getsignal, signal.valid_signals())), threading.active_count()
before, loaded = state(), set(sys.modules)
import jaxchains
heavy = {name.split(".")[0] for name in set(sys.modules) - loaded} & {"scipy", "pandas", "optax", "matplotlib", "tqdm"}
assert state() == before and not heavy, heavy
jax.config.update("jax_num_cpu_devices", 2)  # fails once any array exists
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("times", [[2], [0, 40]])
def test_bounds_at_lone_times_are_drawn_as_bars(times):
    curve = jc.tv_curve(jc.FiniteChain(WEATHER), chains=200, times=times, seed=0)
    bars = np.array(curve.plot().collections[0].get_segments())
    assert bars[:, 0, 0].tolist() == times and np.array_equal(bars[..., 1].T, [curve.lower, curve.upper])


def test_long_names_leave_room_for_a_tour():
    ax = tours.tour(None, tours.Map(np.random.default_rng(0).random((8, 2)), False), np.arange(8), "", long_names(8))
    ax.figure.draw_without_rendering()
    assert ax.bbox.width > 0.8 * ax.figure.bbox.width


@pytest.mark.parametrize("states", [1, 2, 4, 5, 6])
def test_the_numbers_of_a_diagram_do_not_overlap(states):
    ax = jc.FiniteChain(np.random.default_rng(0).dirichlet(np.ones(states), states)).plot()
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
