"""`read_chain`."""

import gzip
import io
import re
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxchains as jc
from jaxchains.finite.matrices import as_dense
from jaxchains.io import bulk, cells, workbooks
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
        ("0,9 0,1\n0,5 0,5", [0, 1]),
        ("dry wet\ndry 0,9 0,1\nwet 0,5 0,5", ["dry", "wet"]),
        ("a a 4,5\na b 0,5\nb a 1,25\nb b 1,25", ["a", "b"]),
        ("To \\ From,dry,wet\ndry,0.9,0.1\nwet,0.5,0.5", ["dry", "wet"]),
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
        ("sep=;\r;DRY ;Wet\rdry;90 %;10 %\rwet;50 %;50 %", ["dry", "wet"]),
        ("\tdry\twet\ndry\t0,9\t0,1\nwet\t0,5\t0,5", ["dry", "wet"]),
        (',dry,wet\ndry,"0,9","0,1"\nwet,"0,5","0,5"', ["dry", "wet"]),
        (",hiver,e\u0301te\u0301\nété,0.1,0.9\nhiver,0.5,0.5", ["été", "hiver"]),
        ("Rain\nin May\nby day\nat sea\n0.9,0.1\n0.5,0.5", [0, 1]),
        ("Year,2020\n,To,\nFrom,dry,wet\n,(%),(%)\ndry,90,10\nwet,50,50", ["dry", "wet"]),
        (",,To,\n,,dry,wet\nFrom,dry,0.9,0.1\n,wet,0.5,0.5", ["dry", "wet"]),
        ("to,dry,wet\nfrom,,\ndry,0.9,0.1\nwet,0.5,0.5", ["dry", "wet"]),
        ("to dry wet\nfrom\ndry 0.9 0.1\nwet 0.5 0.5", ["dry", "wet"]),
        ('"","state","dry","wet"\n"1","dry",0.9,0.1\n"2","wet",0.5,0.5', ["dry", "wet"]),
        ('"","V1","V2"\n"1",0.9,0.1\n"2",0.5,0.5', ["V1", "V2"]),
        ('"1" "2"\n"1" 0.9 0.1\n"2" 0.5 0.5', [1, 2]),
        (",state,5,7\n0,5,0.9,0.1\n1,7,0.5,0.5", [5, 7]),
        ("code,name,D,W\nD,dry,0.9,0.1\nW,wet,0.5,0.5", ["D", "W"]),
        (",dry,wet,Total\ndry,90%,10%,100%\nwet,50%,50%,100%", ["dry", "wet"]),
        ("Row Labels,dry,wet,Grand Total\ndry,9,1,10\nwet,2,2,4\nGrand Total,11,3,14", ["dry", "wet"]),
        ("from,1,2,All\n1,9,1,10\n2,2,2,4\nAll,11,3,14", [1, 2]),
        (";Sum;Win;Summe\nSum;9;1;10\nWin;2;2;4\nSumme;11;3;14", ["Sum", "Win"]),
        (",+,-\n+,0.9,0.1\n-,0.5,0.5", ["+", "-"]),
        (",source,target\nsource,9,1\ntarget,2,2", ["source", "target"]),
        ("from,to,n\na,a,9\na,b,1\nb,a,2\nb,b,2\nTotal,,14", ["a", "b"]),
        (",FromState,ToState,count\n0,1,1,9\n1,1,2,1\n2,2,1,2\n3,2,2,2", [1, 2]),
        ('"","Var1","Var2","Freq"\n"1","a","a",9\n"2","b","a",2\n"3","a","b",1\n"4","b","b",2', ["a", "b"]),
        (",,0\na,a,9\na,b,1\nb,a,2\nb,b,2", ["a", "b"]),
        (" a b\na 9 1\nb 2 2", ["a", "b"]),
        ("none,1\n0.9,0.1\n0.5,0.5", ["none", "1"]),
        ("from,to,n\nA: x,A: x,9\nA: x,B: y,1\nB: y,A: x,2\nB: y,B: y,2", ["A: x", "B: y"]),
        ("dry,wet,from\n0.9,0.1,dry\n0.5,0.5,wet", ["dry", "wet"]),
        (",dry,wet,Remarks\ndry,0.9,0.1,checked\nwet,0.5,0.5,", ["dry", "wet"]),
        ("1E+00,1,9\n1E+00,2,1\n2E+00,1,2\n2E+00,2,2", [1, 2]),
        ("9/10,1/10\n1/2,1/2", [0, 1]),
        (",to_b,to_a\nfrom_a,1,9\nfrom_b,2,2", ["from_a", "from_b"]),
        ("from,to,n\na,a,9\na,b,1\nfrom,to,n\nb,a,2\nb,b,2", ["a", "b"]),
        ("from,to,0\na,a,9\na,b,1\nb,a,2\nb,b,2", ["a", "b"]),
        ("data_source,from,to,next_visit,n\nx,a,a,May,9\nx,a,b,May,1\nx,b,a,May,2\nx,b,b,May,2", ["a", "b"]),
        ("from_name,from_id,to_id,to_name,n\na,1,1,a,9\na,1,2,b,1\nb,2,1,a,2\nb,2,2,b,2", ["a", "b"]),
        ("from,to,n,\na,a,9,checked\na,b,1,\nb,a,2,\nb,b,2,", ["a", "b"]),
        ("from\tto\tn\na\ta\t1.125\na\tb\t0.125\nb\ta\t2\nb\tb\t2", ["a", "b"]),
        ("1 a a 9\n2 a b 1\n3 b a 2\n4 b b 2", ["a", "b"]),
        ("from;to;p\na;a;90%\na;b;10%\nb;a;0,5\nb;b;0,5", ["a", "b"]),
        ("0.0e+00 0.0e+00 9\n0.0e+00 1.0e+00 1\n1.0e+00 0.0e+00 2\n1.0e+00 1.0e+00 2", [0, 1]),
    ],
)
def test_ways_to_write_one_matrix(read, content, labels):
    assert read(content) == (WEATHER, labels, "")


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (",a,b\na,0.9,0.1\nb,0.5,0.5\n\nSource: Smith, 2001\n* rounded", "line 5, 'Source: Smith 2001'; line 6"),
        ("The weather in May 2020\na b\na 0.9 0.1\nb 0.5 0.5\nFrom the met office", "line 1, 'The weather"),
        ("Exported:,2020-05-01\nfrom,to,n\na,a,9\na,b,1\nb,a,1\nb,b,1\nAll figures in days", "line 1.*line 7"),
        ("to\\from,a,b\na,9,7\nb,1,7", "columns are taken as the states moved from"),
        (",A.,B.\na,0.9,0.1\nb,0.5,0.5", "column 'A.' is the state 'a'"),
        (",a,b,Zusammen\na,9,1,10\nb,2,2,4", "last column adds up"),
        (",a,b,\na,0.9,0.1,1\nb,0.5,0.5,1", "last column adds up"),
        ("a,b\n.9,.1\n.5,.5\n1.4,.6", "last row adds up"),
        ("Rating,Issuers,a,b\na,345,90,10\nb,1200,50,50", "'Issuers' is left out"),
        ("from,Total,a,b\na,10,9,1\nb,4,2,2", "'Total' is left out"),
        ("x,y,n\na,a,9\na,b,1\na,Sum,10\nb,a,2\nb,b,2\nb,Sum,4\nSum,a,11\nSum,b,3\nSum,Sum,14", "'Sum' adds up"),
        ("Year,2020\nfrom,to,n\na,a,9\na,b,1\nb,a,2\nb,b,2", "above the header on line 2"),
        ("father,son,sons\na,a,9\na,b,1\nb,a,2\nb,b,2", "'sons' is taken as the weights"),
        ('"from" "to" "n"\n"1" "a" "a" 9\n"2" "a" "b" 1\n"3" "b" "a" 1\n"4" "b" "b" 1', "row numbers"),
        ("from,to,n,p\na,a,9,.9\na,b,1,.1\nb,a,1,.5\nb,b,1,.5", "weights are 'n'"),
    ],
)
def test_what_is_left_out_or_assumed_is_noticed(read, content, notice):
    matrix, labels, notices = read(content)
    assert (matrix, labels) == (WEATHER, ["a", "b"]) and re.search(notice, notices)


def test_headings_may_say_that_the_rows_are_the_states_moved_to(read):
    assert read(",from a,from b\nto a,0.9,0.5\nto b,0.1,0.5")[:2] == (WEATHER, ["from a", "from b"])


def test_commas_between_names_of_several_numbers_are_not_decimal(read):
    assert read("0 0,0 1\n0 1,0 0", directed=True)[1] == ["0 0", "0 1"]


@pytest.mark.parametrize("zero", ["", "-", "\N{EN DASH}", ".", "0%"])
def test_blanks_and_dashes_are_zeros(read, zero):
    assert read(",a,b,c\na,_,1,_\nb,.5,_,.5\nc,_,1,_".replace("_", zero))[0] == PATH
    assert read("_;1;_\n0,5;_;0,5\n_;1;_".replace("_", zero))[0] == PATH
    assert read("from,to,n\na,a,_\na,b,1\nb,a,2\nb,c,2\nc,b,1".replace("_", zero))[0] == PATH


@pytest.mark.parametrize(
    "content",
    [
        ",a,b,D\na,0.5,0.25,0.25\nb,0.25,0.25,0.5",
        ",D,b,a\na,25,25,50\nb,50,25,25",
        ",a,b,D\na,2,1,1\nb,3,3,6",
        "a,b,D\n0.5,0.25,0.25\n0.25,0.25,0.5",
        ",A1,B1,D\na,50%,25%,25%\nb,25%,25%,50%",
    ],
)
def test_a_column_with_no_row_absorbs(read, content):
    matrix, labels, notice = read(content)
    assert (matrix, labels) == ([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [0, 0, 1]], ["a", "b", "D"])
    assert "no row: 'D'" in notice


@pytest.mark.parametrize("content", ["1;5;;\n2;;;1\n3;7;;", "a,1,,\nb,,,1\nc,1,,", "1\t\t\n\t\t1\n1\t\t"])
def test_a_blank_column_may_be_a_state(read, content):
    assert read(content, kind="counts")[0] == [[1, 0, 0], [0, 0, 1], [1, 0, 0]]


def test_a_state_that_looks_like_totals_is_kept(read):
    assert read(",a,b,Sum\na,.25,.25,.5\nb,.25,.25,.5\nSum,.5,.5,0")[1:] == (["a", "b", "Sum"], "")
    assert read(",a,b,D\na,.3,.2,.5\nb,.1,.4,.5")[1] == ["a", "b", "D"]
    assert "head them Total" in read(",a,b,c\na,1,1,2\nb,1,1,2\nc,2,2,4")[2]


@pytest.mark.parametrize("last", ["b,0,0", "b,,", "b,-,-", "b"])
def test_a_row_of_zeros_must_be_declared_absorbing(read, last):
    with pytest.raises(ValueError, match=r"absorbing=\['b'\]"):
        read(f",a,b\na,0.9,0.1\n{last}")
    assert read(f",a,b\na,0.9,0.1\n{last}", absorbing="b") == ([[0.9, 0.1], [0, 1]], ["a", "b"], "")


def test_kind_settles_a_matrix_that_could_be_edges(read):
    assert read("0 0 100\n1 0 100", kind="edges")[0] == [[1, 0], [1, 0]]
    assert read("0 0 100\n1 0 100", kind="matrix")[0] == [[0, 1], [0, 1]]
    assert read("0 90 10\n1 50 50")[0] == WEATHER and read("0 1 0\n0 0 1\n1 0 0")[0][2] == [1, 0, 0]


def test_rows_win_when_columns_fit_too(read):
    assert read("0.2,0.8,0\n0,0.2,0.8\n0.8,0,0.2")[0][0] == [0.2, 0.8, 0]


@settings(max_examples=200)
@given(st.data())
def test_a_table_in_any_dress_is_the_same_chain(read, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    states = choose(2, 3, 4, 7)
    rng = np.random.default_rng(choose(*range(20)))
    counts = rng.multinomial(1000, rng.dirichlet(np.full(states, 0.4), states))
    names = choose(list("abcdefg"), list(range(1, 8)), ["0", "1-5", "6+", "très sec", "NA", "x y", "Total loss"])[
        :states
    ]
    separator, scale, zero = choose(*",;\t"), choose(1, 10, 1000), choose("0", "", "-")
    suffix, point = choose("", "%") if scale == 10 else "", choose(".", "." if separator == "," else ",")

    def figure(count):
        return f"{count / scale:g}{suffix}".replace(".", point) if count else zero

    order = rng.permutation(states) if choose(False, True) else np.arange(states)
    rows = [[choose("", "From/to"), *(names[column] for column in order)]]
    rows += [[name, *map(figure, row[order])] for name, row in zip(names, counts, strict=True)]
    if choose(False, True):
        rows = [[*row, figure(1000) if index else "Total"] for index, row in enumerate(rows)]
    if choose(False, True):
        rows = [[index or "", *row] for index, row in enumerate(rows)]
    if choose(False, True):
        rows += [["Total", *[""] * (len(rows[0]) - states - 1), *map(figure, counts.sum(axis=0))]]
    rows = choose([], [["Table 1"], []], [["Source: us"]]) + rows + choose([], [[], ["Rounded."]], [["Note: 5 days"]])
    margin = choose([], [""])
    text = choose("\n", "\r\n").join(separator.join(map(str, margin + row + margin)) for row in rows)
    matrix, labels, _ = read(choose("", "\ufeff") + text)
    assert labels == names, text
    np.testing.assert_allclose(matrix, counts / 1000, atol=1e-13)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save(file)
    return file.getvalue()


def test_a_workbook(read):
    rain = [["Rain in May"], [], [None, None, 1, 2], [None, 1, 0.9, 0.1], [None, 2, "50%", 0.5]]
    assert read(workbook(rain=rain), "book.XLSX") == (WEATHER, [1, 2], "")
    both = workbook(rain=rain, log=[["sky"], ["a"], ["b"], ["a"]])
    assert "'log'), pass sheet=" in read(both, "book.xlsx")[2]
    assert read(both, "book.xlsx", sheet="log", column="sky") == ([[0, 1], [1, 0]], ["a", "b"], "")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (workbook(one=[[], [9, "=10-A2"], [1, 1]]), {"kind": "counts"}, "line 2 has '=10-A2'"),
        (workbook(one=[[1]]), {"sheet": "two"}, "no sheet 'two'.*'one'"),
        (workbook(), {}, "no data"),
        (workbook(one=[[1]])[:-100], {}, "not a whole .xlsx"),
    ],
    ids=["formula", "sheet", "empty", "cut"],
)
def test_a_workbook_that_is_wrong_names_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, "book.xlsx", **options)


def test_a_workbook_may_not_declare_any_size(read):
    file = io.BytesIO(workbook(one=[[1]]))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("more", "")
        archive.getinfo("more").file_size = workbooks.MOST_BYTES
    with pytest.raises(ValueError, match=r"declares.*limit"):
        read(file.getvalue(), "book.xlsx")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_numpy_array(read):
    assert read(npy(np.asfortranarray(WEATHER)), "a.npy") == (WEATHER, [0, 1], "")
    assert read(npy(np.array(PATH) > 0), "a.npy")[0] == PATH
    assert read(npy([[5, 6], [6, 7], [6, 5], [7, 6]]), "a.npy")[:2] == (PATH, [5, 6, 7])
    assert read(npy([5, 6, 7, 6, 5]), "a.npy")[:2] == (PATH, [5, 6, 7])
    assert read(npy(list("abcba")), "a.npy")[:2] == (PATH, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(np.ones((2, 2, 2))), "shape"),
        (npy(np.array([{}])), "numbers or text"),
        (npy([[np.nan, 1], [1, 0]]), "row 0, column 0 is nan"),
        (npy([0.1, 0.2, 0.3, 0.4]), "fractions"),
        (npy(WEATHER).replace(b"(2, 2), }" + b" " * 10, b"(999999, 999999), }"), "declares"),
        (b"0.9,0.1\n0.5,0.5", "not a .npy"),
    ],
    ids=["axes", "objects", "nan", "vector", "huge", "text"],
)
def test_an_array_that_is_wrong_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "a.npy")


@pytest.fixture
def in_bulk(monkeypatch):
    """Call it, and all but the first and last lines of a file go through pandas, a few at a time."""

    def switch():
        monkeypatch.setattr(bulk, "is_long", lambda text: True)
        monkeypatch.setattr(bulk, "_PIECE", 500)
        monkeypatch.setattr(bulk, "_PER_COLUMN", 0)
        monkeypatch.setattr(cells, "_MARGIN", 20)
        monkeypatch.setattr(cells, "_SAMPLE_LINES", 30)

    return switch


@pytest.mark.parametrize(
    ("first", "row", "odd", "options"),
    [
        ("# edges", "{0} {1}", "\n1 2\n# more", {}),
        ("from,to,weight", "n{0},n{1},1e-2{0}", "n1,n2,0.000000000000000000012345", {}),
        ("from,time,to", "{0},May {2},{1}", "from,time,to", {"kind": "counts"}),
        ("from,time,to", "{2},a{0},May,a{1}", None, {"kind": "counts"}),
        ("", "{0}\t{1}", "01\tx\nx\t1", {}),
        ("", "{0}\t{1}", "01\t+2\n+2\t01", {}),
        ("from,to", "{0},{1}", "1.10,1.1\n1.1,1.10", {}),
        ("", "{0},{1}", f"{2**60},{2**60 + 1}\n{2**60 + 1},1", {}),
        ("", "{0},{1}", f"{2**40},-5\n-5,{2**40}", {}),
        *(("from,to", "{0},{1}", f"1,{odd}\n{odd},1", {}) for odd in ("1E5", "2.", "2.00", "2.0", "-0", "-07", "True")),
        (",sky", "{2},s{0}", None, {"column": "sky"}),
        ("id,from,to", "{2},1.{0}0,1.{1}0", "7,1.10,1.20", {}),
        ("from,to", "été {0},été {1}", 'e\u0301te\u0301 1 , "été 2"', {"kind": "counts"}),
        ("from,to", "n{0},n{1}", f"n1,{'x' * 20}1\nn1,{'x' * 20}2\nn2,{'x' * 999}", {"absorbing": True}),
        ("from,to", "n{0},n{1}", 'n1,"a' + "\nn2,n3" * 200 + '"', {"absorbing": True}),
        ("from;to;n", "{0};{1};{2}", "1;2;\n2;1;0,5\n1;1;-", {}),
        ("from;to;n", "{0};{1};{2},5", "1;2;0.5", {}),
        ("day,sky", "{2},{0}", "1,\n2,1\n\n3,2\n4,NA", {"column": "sky"}),
        ("sky", "1.{0}0", "1.1\n1.10", {"column": "sky"}),
        ("sky,day", "0{0},{2}", "1,7\n01,8", {"column": "sky"}),
        ('"wind" "sky"', '"{2}" 0.{1} "s{0}"', None, {"column": "sky"}),
        ("Variable:,sky\nsky,day", "s{0},d{2}", None, {"column": "sky"}),
        (f"{'A title ' * 30}\nsky,day", "s{0},d{2}", None, {"column": "sky"}),
        ("note,who,sky", "é{2},p{1},s{0}", ",p1,\nx,p2,s1", {"column": "sky", "by": "who"}),
    ],
)
def test_a_long_file_is_read_as_a_short_one_is(read, in_bulk, first, row, odd, options):
    ends = np.random.default_rng(0).integers(1, 4, (400, 2))
    rows = [row.format(*pair, index) for index, pair in enumerate(ends)]
    content = "\n".join([first, *rows[:200], *[odd] * bool(odd), *rows[200:], "Source: us" * (first != "sky")])
    short = read(content, **options)
    in_bulk()
    assert read(content, **options) == short


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ("1;2;1.200", "line 202 has '1.200'.*thousands"),
        ("1;2;1,200", "line 202 has '1,200'.*thousands"),
        ("1;2;nan", "line 202 has 'nan'"),
        ("1;2;-3", "line 202 has '-3'"),
        ("1;2;3;4", "line 202 has 4 cells"),
        (";2;3", "line 202 does not name both"),
        ('"1;2;3', "quote on line 202"),
    ],
)
def test_a_fault_deep_in_a_long_file_is_named(read, in_bulk, odd, message):
    in_bulk()
    rows = ["1;2;3", "2;1;4"] * 100
    with pytest.raises(ValueError, match=message):
        read("\n".join(["from;to;n", *rows, odd, *rows]))


def test_long_files_of_offspring_and_of_problems(tmp_path, in_bulk):
    in_bulk()
    rng, path = np.random.default_rng(0), tmp_path / "long.txt"
    counts, points = rng.integers(0, 5, 300), rng.random((300, 2))
    pd.DataFrame({"name": [f"P{number}" for number in range(300)], "cases": counts}).to_csv(path)
    assert jc.read_offspring(path).schedule == jc.Branching.from_observations(counts).schedule
    names = [f"{number:04}" for number in range(300)]
    pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "name": names}).to_csv(path, index=False)
    assert (jc.read_problem(path).points == points).all() and jc.read_problem(path).labels == names
    lines = [f" {city} {x!r}\t{y!r} " for city, (x, y) in enumerate(points.tolist(), 1)]
    path.write_text("\n".join(["DIMENSION: 300", "EDGE_WEIGHT_TYPE: EUC_2D", "NODE_COORD_SECTION", *lines, "EOF"]))
    assert (jc.read_problem(path).points == points).all()
    lines = ["301 300", *(f"{node} {node + 1} {weight}" for node, weight in enumerate(counts, 1))]
    path.write_text("\n".join(lines))
    assert jc.read_problem(path).cost((-1) ** np.arange(301)) == -counts.sum()
    for spoilt in ("7 8", "7 8 1 1", "7 8 x"):
        path.write_text("\n".join([*lines[:200], spoilt, *lines[201:]]))
        with pytest.raises(ValueError, match=f"line 201 is '{spoilt}'"):
            jc.read_problem(path)


@pytest.mark.parametrize(
    ("content", "options", "notice"),
    [
        (";n\n0;1\n1;2", {}, ""),
        ("# Ebola, 2014\n1\n2", {}, ""),
        ("Name,Cases\nA,1\nB,2", {"column": "cases"}, ""),
        ('"x"\n"1" 1\n"2" 2', {"column": "x"}, "row numbers"),
        ("name,cases\nA,1\nB,2\n#3,7", {}, "'#3,7' are comments"),
        ("name,cases\nA,one\nB,1\nC,2", {}, "Line 2, 'A one', is taken for a heading"),
    ],
)
def test_no_parent_is_lost_in_silence(tmp_path, content, options, notice):
    (tmp_path / "cases.csv").write_text(content)
    with warnings.catch_warnings(record=True, action="always") as notices:
        assert jc.read_offspring(tmp_path / "cases.csv", **options).mean == 1.5
    assert [notice in str(one.message) for one in notices] == [True] * bool(notice)


def test_a_lone_parent_is_not_joined_by_its_row_number(tmp_path):
    pd.Series([3], name="cases").to_csv(tmp_path / "cases.csv")
    assert jc.read_offspring(tmp_path / "cases.csv").mean == 3


def test_a_count_split_by_its_thousands_mark_is_refused(tmp_path):
    (tmp_path / "cases.csv").write_text("name,cases\nA,3\nB,1,200")
    with pytest.raises(ValueError, match="line 3 has more cells"):
        jc.read_offspring(tmp_path / "cases.csv", column="cases")


@pytest.mark.parametrize("name", ["s{}", "{}", "0{}", "NA{}" + "x" * 300])
def test_a_wide_table_is_read_as_a_short_one_is(read, in_bulk, name):
    counts, names = np.random.default_rng(0).integers(0, 4, (120, 120)), [name.format(row) for row in range(120)]
    frame = pd.DataFrame(counts, names, names).astype(object).mask(counts == 0, "")
    frame.iloc[80, 7] = "-"
    short = read(frame.to_csv())
    in_bulk()
    assert read(frame.to_csv()) == short and list(map(str, short[1])) == names


def test_the_faulty_line_of_a_graph_without_weights_is_named(tmp_path):
    (tmp_path / "graph.txt").write_text("3 2\n1 2\n2 x\n")
    with pytest.raises(ValueError, match="line 3 is '2 x'"):
        jc.read_problem(tmp_path / "graph.txt")


def test_a_long_table_keeps_every_digit(tmp_path):
    matrix = random_matrix(300, concentration=0.05)
    pd.DataFrame(matrix).to_csv(tmp_path / "long.csv", float_format="%.40f")
    np.testing.assert_allclose(jc.read_chain(tmp_path / "long.csv").matrix, matrix, rtol=1e-14, atol=1e-40)


def test_labels_stay_text(read):
    names = ["=1+1", "<b>x</b>", "$a^$", "007", "1.10", "TRUE", "1-5"]
    frame = pd.DataFrame(np.eye(7), names, names)
    assert read(frame.to_csv())[1] == names
    assert sorted(read(frame.stack().to_csv())[1]) == sorted(names)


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


@pytest.mark.parametrize("symmetry", ["symmetric", "Hermitian", "skew-symmetric"])
@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("coordinate real", "2 2 3\n1 1 1\n1 2 1\n2 1 1", "both triangles, as in the entries 2 1 and 1 2"),
        ("coordinate pattern", "2 2 2\n1 2\n2 1", "both triangles"),
        ("array real", "2 2\n1\n2\n2\n3", "has 4 numbers.*one triangle"),
        ("array real", "2 2\n1 2\n2 3", "has 4 numbers.*one triangle"),
        ("array real", "2 2\n1\n2", "has 2 numbers"),
        ("coordinate pattern", "2 2 2\n1 1 5\n2 1 3", "a line has 2 number.*not '1 1 5'"),
    ],
)
def test_matrix_market_that_belies_its_banner_is_refused(read, symmetry, kind, body, message):
    with pytest.raises(ValueError, match=message):
        read(f"%%MatrixMarket matrix {kind} {symmetry}\n{body}")


@pytest.mark.parametrize(
    ("layout", "body"),
    [
        ("coordinate", "2 2 3\n1 1 9\n2 1 1\n2 2 1"),
        ("coordinate", "2 2 3\n1 1 9\n1 2 1\n2 2 1"),
        ("coordinate", "2 2 4\n1 1 9\n2 1 0.5\n2 1 0.5\n2 2 1"),
        ("array", "2 2\n9\n1\n1"),
    ],
)
def test_one_triangle_stands_for_both(read, layout, body):
    assert read(f"%%MatrixMarket matrix {layout} real symmetric\n{body}", kind="counts")[0] == WEATHER


def test_matrix_market_integers_may_have_exponents(read):
    content = "%%MatrixMarket matrix coordinate integer general\n2 2 4\n1 1 900000\n1 2 1e5\n2 1 2.0\n2 2 2"
    assert read(content) == (WEATHER, [0, 1], "")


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
    assert read("Source,Target,Type,Weight\nb,a,Undirected,2\nb,c,Undirected,2") == (PATH, ["a", "b", "c"], "")
    assert read("a b {}\nb c {}")[:2] == (PATH, ["a", "b", "c"])
    assert read("1,2.0\n2,1.0\n2,3.0\n3,2.0")[:2] == (PATH, [1, 2, 3])
    assert read("start,1\n1,2\n2,3\n3,1")[1] == ["1", "2", "3", "start"]
    assert "taken as an edge" in read("user,friend\na,b\nb,c\nc,a", directed=False)[2]


def test_repeated_pairs_are_counted_on_request(read):
    content = "from,to\n1,1\n1,1\n1,1\n1,2\n2,1"
    assert 'kind="counts"' in read(content)[2]
    assert read(content, kind="counts") == ([[0.75, 0.25], [1, 0]], [1, 2], "")
    assert read("from,to,p\na,a,0.9\na,b,0.1\nb,a,0.2\nb,b,0.2", kind="counts")[0] == WEATHER


@pytest.mark.parametrize("edges", [[[1, 2], [2, 3], [3, 1], [3, 2]], [[0, 2], [2, 1], [1, 0], [2, 0]]])
def test_the_header_that_pandas_gives_an_array_is_no_silent_edge(read, edges):
    clean = read(pd.DataFrame(edges).to_csv(index=False, header=False))
    assert "0, 1, is taken as an edge" in read(pd.DataFrame(edges).to_csv(index=False))[2]
    assert read(pd.DataFrame(edges, dtype=float).to_csv(index=False)) == clean
    assert read(pd.DataFrame(edges).to_csv()) == clean


def test_doubtful_states_are_noticed(read):
    assert "'A' and 'a'" in read("from,to\na,b\nb,A\nA,a")[2]
    assert "'#N/A' is taken as a state" in read("from,to\na,b\nb,a\n#N/A,a")[2]
    assert "If it is a header" in read("0,1,2\n0,1,5\n1,0,1\n1,1,1\n0,0,2")[2]
    assert "files were joined" in read("day,sky\n1,a\n2,b\nday,sky\n1,b\n2,a", column="sky")[2]
    assert "gives the sizes" in read("4 5\n1 2\n2 3\n3 4\n1 4\n1 3")[2]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a\nb\nc\nb\na", {}),
        ("a,b,c,b,a", {}),
        ("sky\na\nb\nc\nb\na", {}),
        ("Log\nSite:,Alofi\nday,SKY \n1,a\n2,b\n3,c\n4,b\n5,a\nTotal,5\nSource: us", {"column": "sky"}),
        ('"sky" "wind"\n"1" "a" 5\n"2" "b" 6\n"3" "c" 5\n"4" "b" 6\n"5" "a" 5', {"column": "sky"}),
        *((pd.Series([*"abcba"], name="sky").to_csv(sep=sep), {"column": "sky"}) for sep in ",;\t"),
        ('"x"\n"1" "a"\n"2" "b"\n"3" "c"\n"4" "b"\n"5" "a"', {"column": "x"}),
        ("Sky,\n,sky\n0,a\n1,b\n2,c\n3,b\n4,a", {"column": "sky"}),
        ("sky,\na,\nb,\nc,odd\nb,\na,", {"column": "sky"}),
        ("sky;people\na;1.200\nb;900\nc;1.300\nb;5\na;6", {"column": "sky"}),
        ("id,sky\n1,a\n2,c\n1,b\n2,b\n1,c\n2,a", {"column": "sky", "by": "id"}),
    ],
)
def test_ways_to_write_one_sequence(read, content, options):
    assert read(content, **options)[:2] == (PATH, ["a", "b", "c"])


@pytest.mark.parametrize("dates", [["2020-01-31", "2020-02-01", "2020-02-02"], [999, 1000, 1000]])
def test_a_log_with_the_latest_row_first_is_noticed(read, dates):
    for order, notice in ((dates, ""), (dates[::-1], "'Date' falls")):
        assert read("Date,sky\n{},a\n{},b\n{},a".format(*order), column="sky")[2][:12] == notice


def test_the_last_rows_of_a_log_with_remarks_are_no_footnotes(read):
    assert read("day,sky,note\nMo,a,\nTu,b,\nWe,c,\nTh,b,hail\nFr,a,", column="sky") == (PATH, ["a", "b", "c"], "")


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
        (",a,b\na,9,1\nb,5,,5x", {}, "line 3 has '5x'"),
        ("0 0 100\n1 0 100", {}, 'kind="matrix" or kind="edges"'),
        ("1,2,100\n2,1,100", {}, 'kind="matrix" or kind="edges"'),
        ("0 1 100\n1 2 100", {}, 'kind="matrix" or kind="edges"'),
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
        ("a b c\na 0.5 0.5\nb 0.2 0.3 0.5\nc     0.5 0.5", {}, "line 2 has fewer cells"),
        (",a,b\na,9,1\nb,5,5\nmean,7,3", {}, "line 4, 'mean', is a row with no column"),
        (",a,b\na,9,1\nb,5,5\n,a,b\na,8,2\nb,5,5", {}, "line 4"),
        (",a,b\na,0.9,0.1\nb,NA,NA", {}, "line 3 has 'NA'"),
        (",a,b\na,NA,NA\nb,0.5,0.5", {}, "line 2 has 'NA'"),
        (",b,x\na,0.9,0.1\nb,0.5,0.5", {}, "'b' has different places"),
        (',a,b\na,"1,200",3\nb,4,5', {}, "line 2 has '1,200'.*decimals or thousands"),
        ("x,y,z\na,b,0.5\na,c,0.3\nb,a,1\nc,a,1", {}, "row 'a' sums to 0.8"),
        ("x,y,z\na,b,1\nb,a,?\nb,b,1\na,a,1", {}, r"line 3 has '\?'"),
        ("x,y,z,t\na,b,1,1\nb,a,1,1\nb,b,1,1\na,a,1,1\na,b,1,2", {}, "2 or 3 columns.*'t'"),
        ("from,to,weight\na,b,1\nb,a,", {}, "line 3 has ''"),
        ("a b\nb c\na c\nc d\nb a", {}, "No move out of 'd'.*directed=False"),
        ("day,state\n1,2\n2,1\n3,1\n4,2", {}, "kind=\"edges\".*column='state'"),
        ("date,sky\nMay 1,a\nMay 2,b\nMay 3,a", {}, "column="),
        ("id,sky\n1,a\n1,b\n2,b\n2,a", {"column": "sky"}, "one sequence, or.*by='id'"),
        ("day sky\n1 light rain\n2 sun\n3 light snow\n4 sun", {"column": "sky"}, "fewer cells"),
        ("1 2 1082040961\n2 1 1082155839\n2 3 1082414391\n3 1 1082439619\n1 3 1082439756", {}, "Unix times"),
        ("id,sky\n1,a\n,b\n2,b\n,a", {"column": "sky", "by": "id"}, "line 3 has nothing under 'id'"),
        ("who,sky\nAnn,a\nLi, Bo,b\nCy,a", {"column": "sky"}, "line 3 has more cells"),
        ("from,to,n\na,b,3\na,a,1,200\nb,a,1", {}, "line 3 has more cells"),
        ("from,to,weight\na,a,1,9\na,b,2,1\nb,a,3,5", {}, "line 2 has more cells"),
        ("from\tto\tcount\na\ta\t1.200\na\tb\t300\nb\ta\t1", {}, "line 2 has '1.200'.*thousands"),
        ("from\tto\tweight\na\ta\t1.200\na\tb\t30,5\nb\ta\t1", {}, "line 2 has '1.200'.*thousands"),
        *(
            (f"\n%%MatrixMarket matrix coordinate real general\n% a, b\n2 2 2\n1 2 1\n2 1 {odd}", {}, "line 6 holds")
            for odd in ("1,5", "1/3", "1D+02", "5%")
        ),
        ("sky,sky\na,b\nb,a", {"column": "sky"}, "2 columns headed"),
        ("1,0\n0,1".encode("utf-16"), {}, "not UTF-8.*UTF-16"),
        ("1", {"name": "old.xls"}, "Save it as"),
        ("1", {"name": "chain.gz"}, "gzip"),
        ("1", {"sheet": "one"}, "sheet= is for"),
        ("1", {"by": "id"}, "needs column="),
        ("%%MatrixMarket matrix coordinate real general\n99999999 99999999 1\n1 1 1\n", {}, "limit"),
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
        ("chains/credit_percent_signs.csv", {}, 8, 57),
        ("chains/mobility_glass_long.csv", {}, 5, 25),
        ("chains/msm_ala2_tProb.mtx", {}, 100, 3836),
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


@pytest.mark.parametrize(
    ("name", "options", "move", "probability", "notice"),
    [
        ("chains/jlt.csv", {}, (0, 1), 0.0963, "rescaled"),
        ("chains/credit_percent_signs.csv", {}, ("CCC/C", "D"), 31.215 / 99.999, "no row: 'D'"),
        ("chains/barrier_island_blank_zeros.csv", {}, ("Marsh", "Back bay"), 0.1, "same order"),
        ("chains/blanden.csv", {}, ("2nd", "Top"), 0.22 / 1.01, "off by 0.01"),
        ("chains/mobility_glass_long.csv", {}, ("Professional", "Managerial"), 45 / 129, "^$"),
        ("chains/tm_abs.csv", {"absorbing": "D"}, ("C", "D"), 19 / 110, "^$"),
        ("chains/alofi_rain.csv", {"column": "rain"}, ("0", "1-5"), 126 / 548, "^$"),
        ("graphs/karate.mtx", {}, (0, 1), 1 / 16, "^$"),
    ],
)
def test_a_move_in_a_public_file(read, name, options, move, probability, notice):
    matrix, labels, notices = read(public(name).read_bytes(), **options)
    assert matrix[labels.index(move[0])][labels.index(move[1])] == pytest.approx(probability)
    assert re.search(notice, notices)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tm_abs.csv", r"'D'.*absorbing=\['D'\]"),
        ("sp_with_stdev_rows.csv", "line 3 "),
        ("msm_ala2_tCounts.mtx", 'kind="counts"'),
        ("alofi_rain.csv", "column="),
    ],
)
def test_a_public_file_that_is_refused(read, name, message):
    with pytest.raises(ValueError, match=message):
        read(public(f"chains/{name}").read_bytes())


@pytest.mark.parametrize(("name", "loops", "components"), [("facebook_combined.txt", 0, 1), ("CA-GrQc.txt", 12, 355)])
def test_the_structure_of_a_public_graph(name, loops, components):
    with pytest.warns(jc.Notice, match="undirected"):
        chain = jc.read_chain(public(f"graphs/{name}"))
    assert (np.count_nonzero(chain.matrix.diagonal()), len(chain.recurrent_classes)) == (loops, components)


@pytest.mark.parametrize("name", ["G1", "G11", "G14", "G22", "G55"])
def test_a_public_max_cut_file_costs_minus_the_cut(name):
    path = public(f"gset/{name}.txt")
    problem = jc.read_problem(path)
    spins = np.random.default_rng(0).choice([-1, 1], len(problem))
    first, second, weight = np.loadtxt(path, int, skiprows=1).T
    assert problem.cost(spins) == -weight[spins[first - 1] != spins[second - 1]].sum()
