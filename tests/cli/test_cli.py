import json
import os

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxchains as jc
from jaxchains.cli import main
from jaxchains.driver.progress import Progress
from tests.support import WEATHER


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weather.csv").write_text(",dry,=wet\ndry,0.9,0.1\n=wet,0.5,0.5\n")
    (tmp_path / "graph.txt").write_text("1 2\n2 3\n1 3\n3 4\n")
    (tmp_path / "square.txt").write_text("4 4\n1 2 1\n2 3 1\n3 4 1\n4 1 2\n")
    (tmp_path / "visits.csv").write_text("id,state\n1,a\n1,b\n1,a\n2,b\n2,a\n2,a\n")
    (tmp_path / "trips.csv").write_text("from,to,count\na,b,3\nb,a,1\nb,c,2\n")
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_json_is_the_python_result(run):
    printed = json.loads(run("simulate weather.csv --start =wet --chains 1e3 --steps 5 --seed 1 --json").stdout)
    result = jc.simulate(jc.FiniteChain(WEATHER, ["dry", "=wet"]), start="=wet", chains=1000, steps=5, seed=1)
    assert printed == result.to_dict() and printed["counts"] == result.counts.tolist()
    assert all(hasattr(result, key) for key in printed)


def test_notices_stay_out_of_the_json(run):
    outcome = run("mix graph.txt --start 4 --json --seed 0")
    curve = json.loads(outcome.stdout)
    assert curve["start"] == 4 and "--directed" in outcome.stderr
    assert (np.array(curve["lower"]) <= curve["exact"]).all() and (np.array(curve["exact"]) <= curve["upper"]).all()


def test_a_curve_is_printed_drawn_and_saved(run, tmp_path):
    outcome = run("mix ehrenfest --size 10 --plot curve.png --out curve.npz")
    assert "Mixing time" in outcome.stdout and "####" in outcome.stdout
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert repr(jc.load("curve.npz")) == outcome.stdout.rstrip("\n")


def test_mix_a_shuffle(run):
    curve = json.loads(run("mix riffle --size 8 --start 1,0,2,3,4,5,6,7 --seed 0 --json").stdout)
    assert curve["mixing_time"] == [4, 4] and curve["upper_method"][4] == "rising sequences"


def test_anneal_and_temper(run):
    best = json.loads(run("anneal square.txt --sweeps 50 --chains 8 --json").stdout)
    assert best["cost"] == -5 and best["state"] in ([1, -1, 1, -1], [-1, 1, -1, 1]) and best["labels"] == [1, 2, 3, 4]
    ladder = json.loads(run("temper square.txt --beta 0.5 --sweeps 200 --seed 0 --json").stdout)
    exact = np.log(np.exp(-0.5 * jc.read_problem("square.txt").enumerated()[1]).sum())
    assert abs(ladder["log_z"] - exact) < 5 * ladder["log_z_error"] < 0.05


def test_a_csv_keeps_labels_as_text(run):
    run("simulate weather.csv --times 0,7 --chains 10 --out counts.csv")
    table = pd.read_csv("counts.csv")
    assert list(table) == ["step", "dry", "'=wet"] and table.iloc[0].tolist() == [0, 10, 0]
    run("analyze weather.csv --out states.csv")
    assert pd.read_csv("states.csv")["state"].tolist() == ["dry", "'=wet"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mix nothing.csv", "no file nothing.csv"),
        ("anneal nothing.txt", "No such file"),
        ("temper graph.txt", "line 2 is"),
        ("mix .", "directory"),
        ("mix riffle --column day", "--column is for a file"),
        ("mix weather.csv --start snow", "'snow' is not a state"),
        ("mix weather.csv --eps 2", "eps must lie"),
        ("simulate weather.csv --chains 0", "chains must be"),
        ("simulate weather.csv --chains many", "not a whole number"),
        ("simulate weather.csv --chains nan", "not a whole number"),
        ("simulate graph.txt --directed", "--absorbing 4"),
        ("simulate trips.csv", "pass --undirected."),
        ("simulate visits.csv --column state", "Pass --by 'id',"),
        ("simulate riffle --start 1,2", "written with commas"),
        ("anneal square.txt --method tempering --schedule linear", "--method tempering takes --betas and no"),
        ("simulate weather.csv --plot curve.doc", "--plot must end in"),
        ("simulate weather.csv --out missing/run.npz", "no folder"),
        ("simulate weather.csv --out weather.csv", "different files"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, line, message):
    outcome = run(line)
    assert (outcome.exit_code, outcome.stdout, outcome.stderr.count("Error")) == (2, "", 1)
    assert message in outcome.stderr


def test_ctrl_c_prints_the_work_so_far(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "show", interrupt)
    outcome = run("simulate weather.csv --steps 100000 --json")
    assert outcome.exit_code == 130 and json.loads(outcome.stdout)["complete"] is False


def test_the_advice_of_a_curve_names_the_option(run):
    assert "Raise --max-steps." in run("mix weather.csv --max-steps 0 --seed 0").stdout


def test_an_output_that_would_mislead_or_fail_is_pointed_out(run, monkeypatch):
    assert "file for jaxchains.load" in run("analyze weather.csv --out law.png").stderr and jc.load("law.png")
    monkeypatch.setattr(os, "access", lambda *_: False)
    outcome = run("analyze weather.csv --out law.csv")
    assert (outcome.exit_code, outcome.stdout) == (2, "") and "read-only" in outcome.stderr
