"""Only the last suffix of a name says what a file is."""

import gzip
import json

import pandas as pd
import pytest
from click.testing import CliRunner

import jaxchains as jc
from jaxchains.cli import main


def costs(path):
    path.parent.mkdir(exist_ok=True)
    contents = b"2 1\n1 2 3\n"
    path.write_bytes(gzip.compress(contents) if path.suffix.lower() == ".gz" else contents)
    return jc.read_problem(path).enumerated()[1].tolist()


@pytest.mark.parametrize("name", ["x.sparse.mc", "X.SPARSE.MC.GZ", "sparse", "sparse.gz", "a.sparse/x", "x.png.txt"])
def test_max_cut_under_any_other_name(name, tmp_path):
    assert costs(tmp_path / name) == [0, -3, -3, 0]


@pytest.mark.parametrize("name", ["x.sparse", "x.mc.Sparse", "x.sparse.gz"])
def test_a_qubo_by_its_last_suffix(name, tmp_path):
    assert costs(tmp_path / name) == [0, 0, 0, 6]


def test_a_suffix_within_a_name_does_not_make_edges_into_cities(tmp_path):
    (tmp_path / "g.csv.mc").write_text("3 3\n1 2\n2 3\n")
    with pytest.raises(ValueError, match="cut short"):
        jc.read_problem(tmp_path / "g.csv.mc")


def test_what_is_named_gz_is_written_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ehrenfest").mkdir()  # a folder does not hide the model
    notices = {
        name: CliRunner().invoke(main, ["analyze", "ehrenfest", "--size", "3", "--out", name]).stderr
        for name in ("a.CSV.gz", "a.json.gz", "a.csv.npz", "a.tsv")
    }
    assert pd.read_csv("a.CSV.gz")["state"].tolist() == [0, 1, 2, 3]
    assert json.loads(gzip.decompress((tmp_path / "a.json.gz").read_bytes())) == jc.load("a.csv.npz").to_dict()
    assert [name for name, notice in notices.items() if notice] == ["a.tsv"]
    jc.write_tour("a.tour.gz", [0, 2, 1])
    assert jc.read_tour("a.tour.gz").tolist() == [0, 2, 1]
