"""Views, plots and saved files."""

import io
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
from jaxchains.results import archive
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


def test_labels_stay_text_in_a_legend():
    ax = examples()["histogram"]().plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == NASTY
    assert examples()["curve"]().plot(ax) is ax


def test_a_result_is_read_back_whole(result, tmp_path):
    result.save(tmp_path / "run.any")
    loaded = jc.load(tmp_path / "run.any")
    assert type(loaded) is type(result) and loaded.to_dict() == result.to_dict()
    assert [path.name for path in tmp_path.iterdir()] == ["run.any"]


def test_a_result_can_be_pickled_for_other_processes(result):
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
def test_every_format_version_still_opens(version):
    folder = Path(__file__).parent / "saved"
    expected = json.loads((folder / f"version{version}.json").read_text())
    loaded = jc.load(folder / f"version{version}.npz")
    assert {name: result.to_dict() for name, result in loaded.items()} == expected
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
    return dict(jax.config.values), signal.getsignal(signal.SIGINT), threading.active_count()
before, loaded = state(), set(sys.modules)
import jaxchains
heavy = {name.split(".")[0] for name in set(sys.modules) - loaded} & {"scipy", "pandas", "optax", "matplotlib", "tqdm"}
assert state() == before and not heavy, heavy
jax.config.update("jax_num_cpu_devices", 2)  # fails once any array exists
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
