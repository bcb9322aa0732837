"""TSPLIB files, tours and tables of coordinates."""

import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner

import jaxchains as jc
from jaxchains.cli import main
from tests.support import public

MATRIX = np.array([[0, 1, 2, 4], [1, 0, 8, 16], [2, 8, 0, 32], [4, 16, 32, 0]])
TOURS = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]]
SQUARE = "NAME: s\nTYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n3 0 4\n2 3 4\n4 3 0\n"
POINTS, NAMES = [[1.5, 2], [-3, 4.25], [5, 6]], ["Zürich", "São Paulo", "c"]


@pytest.fixture
def read(tmp_path):
    def read(text, name="cities.csv", **options):
        (tmp_path / name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(text.encode()))
        return jc.read_problem(tmp_path / name, **options)

    return read


def test_published_tours_have_their_published_lengths():
    optima = json.loads(public("tsplib/optima.json").read_text())
    tours = {path.name.split(".")[0]: jc.read_tour(path) for path in public("tsplib").glob("*.opt.tour")}
    lengths = {name: jc.read_problem(public(f"tsplib/{name}.tsp")).cost(tour) for name, tour in tours.items()}
    assert len(lengths) >= 13 and lengths == {name: optima[name] for name in tours}


@pytest.mark.parametrize(
    ("layout", "numbers"),
    [
        ("FULL_MATRIX", "9 1 2 4 1 9 8\n16 2 8 9 32 4 16 32 9"),
        ("UPPER_ROW", "1 2 4 8 16 32"),
        ("LOWER_COL", "1 2 4 8 16 32"),
        ("LOWER_ROW", "1 2 8 4 16 32"),
        ("UPPER_COL", "1 2 8 4 16 32"),
        ("UPPER_DIAG_ROW", "0 1 2 4 0 8 16 0 32 0"),
        ("LOWER_DIAG_COL", "0 1 2 4 0 8 16 0 32 0"),
        ("LOWER_DIAG_ROW", "0 1 0 2 8 0 4 16 32 0"),
        ("UPPER_DIAG_COL", "0 1 0 2 8 0 4 16 32 0"),
    ],
)
def test_explicit_formats(read, layout, numbers):
    text = f"DIMENSION : 4\nEDGE_WEIGHT_TYPE : EXPLICIT\nEDGE_WEIGHT_FORMAT : {layout}\nEDGE_WEIGHT_SECTION\n{numbers}"
    assert read(text, "m.tsp.gz").cost(TOURS).tolist() == [45, 30, 51] == jc.Tour(MATRIX).cost(TOURS).tolist()


def test_nodes_are_placed_by_their_numbers(read):
    problem = read(SQUARE.replace("\n", "\r\n") + "EOF\nanything", "square.txt")
    assert problem.labels == [1, 2, 3, 4] and problem.cost(TOURS).tolist() == [16, 14, 18]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("TSP", "CVRP", "TYPE CVRP is not supported"),
        ("EUC_2D", "XRAY1", "EDGE_WEIGHT_TYPE XRAY1 is not supported"),
        ("EUC_2D", "EXPLICIT", "no EDGE_WEIGHT_FORMAT"),
        ("NODE_", "FIXED_EDGES_SECTION\n1 2\n-1\nNODE_", "FIXED_EDGES_SECTION is not supported"),
        ("4 3 0\n", "", "has 9 numbers.*calls for 12"),
        ("4 3 0", "2 3 0", "lacks node 4"),
        ("4 3 0", "4 3,5 0", "line 9 is '4 3,5 0'"),
        ("4 3 0", "1234  " * 99 + "x", "line 9 is '1234 "),
        ("DIMENSION: 4", "DIMENSION: 4000000000", "from 1 to 200,000"),
        ("NODE_COORD", "TOUR", "read_tour"),
    ],
)
def test_a_faulty_tsplib_file_is_refused_by_name(read, old, new, message):
    with pytest.raises(ValueError, match=f"Cannot read s.tsp: .*{message}"):
        read(SQUARE.replace(old, new), "s.tsp")


def test_a_tour_is_written_and_read_back(tmp_path):
    jc.write_tour(tmp_path / "a.tour", [2, 0, 3, 1])
    assert (tmp_path / "a.tour").read_text().split()[-6:] == ["3", "1", "4", "2", "-1", "EOF"]
    assert jc.read_tour(tmp_path / "a.tour").tolist() == [0, 3, 1, 2]
    with pytest.raises(ValueError, match="each of the cities"):
        jc.write_tour(tmp_path / "a.tour", [1, 2, 3])
    for text, message in [("1 2 2 -1", "lacks node 3"), ("1 2 -1", "not its DIMENSION"), ("1 2 3 -1 3 2 1", "several")]:
        (tmp_path / "a.tour").write_text(f"DIMENSION: 3\nTOUR_SECTION\n{text}")
        with pytest.raises(ValueError, match=message):
            jc.read_tour(tmp_path / "a.tour")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("name,x,y\nZürich,1.5,2\nSão Paulo,-3,4.25\nc,5,6\n", NAMES),
        ("\ufeffOur stops,,\r\n\r\nY (km),City,X (km)\r\n2,Zürich,1.5\r\n4.25,São Paulo,-3\r\n6,c,5\r\n,,\r\n", NAMES),
        ("Exported,2024\nNr;Ort;X;Y;Load\n1;Zürich;1,5;2;7\n2;São Paulo;-3;4,25;8\n3;c;5;6;9", NAMES),
        ('Zürich,1.5,2\n"São Paulo",-3,4.25\nc,5,6', NAMES),
        ('"x" "y"\n"Zürich" 1.5 2\n"São Paulo" -3 4.25\n"c" 5 6', NAMES),
        ("1.5,2\n-3,4.25\n5,6", None),
        ("1,5 2\n-3 4,25\n5 6", None),
        ("name,x,y\n,1.5,2\n,-3,4.25\n,5,6", None),
        ("# y,x\n2,1.5\n4.25,-3\n6,5", None),
        ("1\t1.5\t2\n2\t-3\t4.25\n3\t5\t6", [1, 2, 3]),
        (",0,1\n0,1.5,2\n1,-3,4.25\n2,5,6", [0, 1, 2]),
        ("id,xCoord,yCoord,note\n30,1.5,2,ok\n10,\u22123,4.25,ok\n20,5,6,ok", [30, 10, 20]),
    ],
)
def test_coordinates_as_people_save_them(read, text, labels):
    problem = read(text)
    assert (problem.points.tolist(), problem.labels, problem.metric) == (POINTS, labels, "euclidean")


@pytest.mark.parametrize("headings", ["lng,lat", "LONGITUDE,LATITUDE", "Länge (°O),Breite (°N)", "stop_lon,stop_lat"])
def test_degrees_give_kilometres(read, headings):
    problem = read(f"{headings}\n-0.1278,51.5074\n2.3522,48.8566", "london_paris.txt")
    assert problem.cost([0, 1]) / 2 == pytest.approx(343.6, abs=0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,4", "'a' and 'b' are read as x and y"),
        ("51.5,-0.12\n48.85,2.35", "If they are degrees"),
        ("name,x,y\n#1 depot,0,0\nb,1,1\nc,2,0", "are comments"),
    ],
)
def test_a_guess_is_announced(read, text, message):
    with pytest.warns(jc.Notice, match=message):
        assert len(read(text)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y\na,1,2\nb,,4", "line 3 has nothing"),
        ("a,1.o,2\nb,3,4\nc,5,6", "line 1 has '1.o'"),
        ("name,x,y\na,1,5,2,5\nb,3,5,4,5", "line 2 has more cells"),
        ("lat,lon\n120,30\n10,10", "line 2 .* out of range"),
        ("lat,lon\n52°31'N,13°24'E\n48°51'N,2°21'E", "decimal degrees"),
        ("from_lat,from_lon,to_lat,to_lon\n1,2,3,4", "both 'from_lat' and 'to_lat'"),
        ("0.5,1,7\n2.5,3,8\n4,5,9", "3 column.* of numbers"),
        ("0,1\n0.5,0.25\n0.75,0.5", "headings or a city"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6", "line 4 looks like a total"),
        ("x;y\n1.200;3\n4;5", "line 2 has '1.200'.*thousands"),
        ("x,y\n", "no coordinates"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_graph_in_a_csv_is_still_a_graph(read):
    assert isinstance(read("3,2\n1,2,1\n2,3,1\n"), jc.Ising)
    assert isinstance(read("3,2\n1,2\n2,3\n", kind="points"), jc.Tour)


def test_the_command_draws_and_writes_the_tour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.tsp").write_text(SQUARE)
    run = CliRunner().invoke(main, ["anneal", "s.tsp", "--plot", "s.svg", "--out", "s.tour", "--json", "--seed", "0"])
    printed = json.loads(run.stdout)
    assert printed["cost"] == 14 and jc.read_tour("s.tour").tolist() == printed["state"]
    assert "Length 14" in (tmp_path / "s.svg").read_text()
