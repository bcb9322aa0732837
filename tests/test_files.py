"""`read_chain`."""

import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxchains as jc
from jaxchains.finite.matrices import as_dense
from tests.support import WEATHER, public, random_matrix

PATH = [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Returns the matrix, the labels and the notices of a file with the given content."""
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="chain.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(record=True, action="always") as notices:
            chain = jc.read_chain(folder / name, **options)
        return as_dense(chain.matrix).round(14).tolist(), chain.labels, " ".join(str(one.message) for one in notices)

    return read


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("0.9,0.1\n0.5,0.5\n", [0, 1]),
        ("  9e-1   .1\n\n 0.5\t0.5", [0, 1]),
        ("dry,wet\n0.9,0.1\n0.5,0.5", ["dry", "wet"]),
        ("1,2\n0.9,0.1\n0.5,0.5", [1, 2]),
        ("dry,0.9,0.1\nwet,0.5,0.5", ["dry", "wet"]),
        (",dry,wet\ndry,0.9,0.1\nwet,0.5,0.5", ["dry", "wet"]),
        ("from,wet,dry\ndry,0.1,0.9\nwet,0.5,0.5", ["dry", "wet"]),
        (",0,1\n0,0.9,0.1\n1,0.5,0.5", [0, 1]),
        (",dry,wet\n0,0.9,0.1\n1,0.5,0.5", ["dry", "wet"]),
        ('"dry" "wet"\n"dry" 0.9 0.1\n"wet" 0.5 0.5', ["dry", "wet"]),
        ("\ufeff;sec;mouillé\r\nsec;0,9;0,1\r\nmouillé;0,5;0,5\r\n;;\r\n", ["sec", "mouillé"]),
        ("# rain\n,NA,None\nNA, 90% ,10%\nNone,50%,50%\n", ["NA", "None"]),
        ("\tno rain\train, snow\nno rain\t90.0\t10\nrain, snow\t50\t50", ["no rain", "rain, snow"]),
        (",#1,#2\n#1,0.9,0.1\n#2,0.5,0.5", ["#1", "#2"]),
        (",a,b\na,9,1\nb,7,7", ["a", "b"]),
        ("from,to,weight\na,a,9\na,b,1\nb,a,2\nb,b,1\nb,b,1", ["a", "b"]),
        ("id,Weight,To,From\n1,9,a,a\n2,1,b,a\n3,2,a,b\n4,2,b,b", ["a", "b"]),
        ("Rain in May,,,\n\n,dry,,wet\ndry,0.9,,0.1\nwet,0.5,,0.5", ["dry", "wet"]),
        ("%%MatrixMarket matrix array real general\n2 2\n0.9\n0.5\n0.1\n0.5\n", [0, 1]),
    ],
)
def test_ways_to_write_one_matrix(read, content, labels):
    assert read(content) == (WEATHER, labels, "")


def test_gzip(read):
    assert read(gzip.compress(b"0.9,0.1\n0.5,0.5"), "chain.csv.gz")[0] == WEATHER


@given(st.integers(1, 6), st.booleans(), st.booleans(), st.sampled_from(",;\t "), st.booleans())
def test_a_matrix_written_is_read_back(read, states, header, index, separator, named):
    matrix = random_matrix(states + 1)
    names = [f"s{state}" for state in range(states + 1)] if named else None
    frame = pd.DataFrame(matrix, names, names)
    np.testing.assert_allclose(read(frame.to_csv(header=header, index=index, sep=separator))[0], matrix, atol=1e-13)


def test_matrix_market_stays_sparse(tmp_path):
    scipy.io.mmwrite(tmp_path / "walk.mtx", jc.models.ehrenfest(1000).matrix)
    assert abs(jc.read_chain(tmp_path / "walk.mtx").matrix - jc.models.ehrenfest(1000).matrix).max() < 1e-15
    assert scipy.sparse.issparse(jc.read_chain(tmp_path / "walk.mtx").matrix)


def test_rounded_rows_are_rescaled_with_a_notice(read):
    matrix, _, notice = read("0.5,0.49\n0.5,0.5")
    assert matrix[0] == pytest.approx([50 / 99, 49 / 99]) and "0.01" in notice


@pytest.mark.parametrize(
    "content", ["1 2\n2 10\n# end\n1 2", "1\t2\n2\t1\n2\t10\n10\t2", "source,target\n1,2\n2,10\n1,2"]
)
def test_an_undirected_list_is_recognised_with_a_notice(read, content):
    matrix, labels, notice = read(content)
    assert (matrix, labels) == (PATH, [1, 2, 10]) and "directed=" in notice


def test_other_lists_are_directed_unless_declared(read):
    assert read("0 1\n1 2\n2 0\n0 2") == ([[0, 0.5, 0.5], [0, 0, 1], [1, 0, 0]], [0, 1, 2], "")
    assert read("b a\nb c", directed=False) == (PATH, ["a", "b", "c"], "")
    assert read("0 1\n1 2", kind="edges", directed=True, absorbing=2)[0] == [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    with pytest.raises(ValueError, match="No move out of 'c'"):
        read("a b 2\nb c 2\na b 1\na c 1")


@pytest.mark.parametrize("content", ["0 0\n0 1\n1 2\n1 2", "0 0\n0 1\n1 0\n1 2\n2 1", "0 0 2\n0 1 2\n1 0 2\n1 2 2"])
def test_a_self_loop_counts_once(read, content):
    assert read(content, directed=False)[0] == [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 1, 0]]


def test_headers_and_other_columns_of_a_list(read):
    assert read("id,source,target\n7,a,b\n8,b,a\n9,b,c\n10,c,b")[:2] == (PATH, ["a", "b", "c"])
    assert read("1,2.0\n2,1.0\n2,3.0\n3,2.0")[:2] == (PATH, [1, 2, 3])
    assert read("start,1\n1,2\n2,3\n3,1")[1] == ["1", "2", "3", "start"]
    assert "taken as an edge" in read("user,friend\na,b\nb,c\nc,a", directed=False)[2]


def test_a_sequence_alone_in_its_file(read):
    assert read("state\n1\n2\n1", column="state")[1] == [1, 2]
    assert read("the sky\nlight rain\nsun\nlight rain", column="the sky")[1] == ["light rain", "sun"]


def test_an_observed_sequence_is_not_joined_across_gaps(read):
    assert read("day,sky\n1,a\n2,b\n3,\n4,b\n5,a\n\n7,a\n8,b", column="sky")[:2] == ([[0, 1], [1, 0]], ["a", "b"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no data"),
        ("a,b\n0.5,0.4\n0.5,0.5", {}, r"row 'a' sums to 0\.9.*kind=\"counts\""),
        ("0.9,0.5\n0.1,0.5", {}, "transposed"),
        (",a,b\na,0.5,0.5\n\nb,O.5,0.5", {}, "line 4 has 'O.5'"),
        (",a,b\na,1.5,-0.5\nb,0.5,0.5", {}, "line 2 has '-0.5'"),
        ("0.5,0.5,0\n0.5,0.5,0", {}, "neither a square table"),
        ("0 1 5\n1 2 5\n2 0 5", {}, 'kind="counts" or kind="edges"'),
        ("0 1 5\n1 0 4\n1 2 1\n2 1 1", {"directed": False}, "different weight each way"),
        ("a b 1\nb a x\nb c 1\nc a 1\nc b 1", {}, "line 2 has 'x'"),
        (";a;b\na;1.200;3\nb;4;5", {}, "decimals or thousands"),
        (",a,b\na,90,50\nb,10,50", {}, "transposed"),
        (",a,b,c\na,90,5,5\nb,10,8,10\nc,0,0,100", {}, "row 'b' sums to 0.28"),
        ("from_state,to_state,probability\na,b,0.7\nb,a,1", {}, "row 'a' sums to 0.7"),
        ("0,1,1\n1,0,1\n1,1,0", {"directed": False}, "could be"),
        ("0,2,NA\n2,0,1\n0,1,1\n1,0,1\n1,2,1", {}, "line 1 has 'NA'"),
        ("%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 " + "9" * 30, {}, "Cannot read"),
        ("3,1\n0,0", {"kind": "matrix"}, "sums to 4"),
        ("1", {"kind": "graph"}, "kind must be one of"),
        ("a,b\n1,2", {"column": "c"}, "no column 'c'"),
        ("é,b\n1,0\n0,1".encode("latin-1"), {}, "UTF-8"),
        ("1,0\n0,1".encode("utf-16-le"), {}, "UTF-8"),
        ("%%MatrixMarket matrix coordinate real general\n9999999999 9999999999 1\n1 1 1\n", {}, "limit"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 999999999\n1 1 1\n", {}, "declares"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n", {}, "(?i)truncated"),
    ],
)
def test_a_file_that_is_wrong_or_ambiguous_names_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.filterwarnings("ignore::jaxchains.Notice")
@pytest.mark.parametrize(
    ("name", "options", "states", "moves"),
    [
        ("chains/jlt.csv", {}, 8, None),
        ("chains/blanden.csv", {}, 4, 16),
        ("chains/barrier_island_blank_zeros.csv", {}, 9, None),
        ("chains/tm_abs.csv", {"absorbing": "D"}, 8, None),
        ("chains/alofi_rain.csv", {"column": "rain"}, 3, 9),
        ("chains/msm_ala2_tCounts.mtx", {"kind": "counts"}, 100, 3836),
        ("graphs/facebook_combined.txt", {}, 4039, 2 * 88_234),
        ("graphs/CA-GrQc.txt", {}, 5242, 28_980),
        ("graphs/karate.mtx", {}, 34, 156),
    ],
)
def test_public_files(name, options, states, moves):
    chain = jc.read_chain(public(name), **options)
    assert len(chain) == states and moves in (None, (chain.matrix > 0).sum())
