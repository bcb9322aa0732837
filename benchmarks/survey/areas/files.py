"""Readers, beside scripts that are told each file's layout and check nothing; and saving, beside NumPy's."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

import jaxchains as jc
from benchmarks.survey.case import Case

rng = np.random.default_rng(0)


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        for kind in (edge_lists, tables, sequences, problems, offspring, saved):
            yield from kind(Path(folder))


def written(path: Path, head: str, line: str, *columns: np.ndarray, foot: str = "") -> Path:
    cells = np.column_stack([np.asarray(column, object) for column in columns])
    path.write_text(head + f"{line}\n" * len(cells) % tuple(cells.ravel()) + foot)
    return path


def titled(work: str, path: Path) -> str:
    return f"{work}, {megabytes:.0f} MB" if (megabytes := path.stat().st_size / 1e6) > 1 else work


def chain(work: str, path: Path, against: str, script: Callable[[Path], Any], **options: Any) -> Case:
    """The script gives the states and their weights."""

    def peer() -> Any:
        states, weights = script(path)
        return list(states), weights * (1 / weights.sum(axis=1))[:, None]

    def agree(ours: jc.FiniteChain, theirs: Any) -> bool:
        return ours.labels == theirs[0] and abs(ours.matrix - theirs[1]).max() < 1e-12

    return Case(titled(work, path), lambda: jc.read_chain(path, **options), against, peer, agree)


def graph(ends: np.ndarray, weights: np.ndarray | None = None) -> Any:
    codes, states = pd.factorize(ends.ravel(), sort=True)
    values = np.ones(len(ends), bool) if weights is None else weights
    return states.tolist(), scipy.sparse.csr_array((values, (codes[::2], codes[1::2])))


def edge_lists(folder: Path) -> Iterator[Case]:
    def ends(edges: int, nodes: int) -> np.ndarray:
        return np.array([np.arange(edges) % nodes, rng.integers(0, nodes, edges)])

    def plain(path: Path) -> Any:
        return graph(pd.read_csv(path, sep="\t", comment="#", header=None).to_numpy())

    def weighted(path: Path, **options: Any) -> Any:
        frame = pd.read_csv(path, **options)
        return graph(frame[["from", "to"]].to_numpy(), frame["weight"].to_numpy())

    path = written(folder / "numbered.txt", "# A graph\n", "%d\t%d", *ends(7_300_000, 10**6))
    yield chain("7.3e6 edges between numbered nodes", path, "pandas", plain)
    path = written(folder / "named.txt", "", "user%d\tuser%d", *ends(10**6, 200_000))
    yield chain("1e6 edges between named nodes", path, "pandas", plain)
    columns = *ends(10**6, 10**4), rng.integers(0, 100, 10**6), rng.integers(1, 100, 10**6)
    path = written(folder / "long.csv", "from,to,weight\n", "s%d,s%d,%d.%d", *columns)
    yield chain("Long form, 1e6 rows", path, "pandas", weighted)
    path = written(folder / "commas.csv", "from;to;weight\n", "%d;%d;%d,%d", *columns, foot="Source: a survey\n")
    script = partial(weighted, sep=";", decimal=",", nrows=10**6)
    yield chain("Long form with decimal commas and a footnote", path, "pandas", script)
    np.save(path := folder / "edges.npy", ends(2 * 10**6, 10**5).T.copy())
    yield chain("2e6 edges as .npy", path, "NumPy, pandas", lambda path: graph(np.load(path)))
    matrix = graph(ends(10**6, 10**5).T, rng.random(10**6))[1]
    scipy.io.mmwrite(path := folder / "sparse.mtx", matrix * (1 / matrix.sum(axis=1))[:, None])
    read = partial(scipy.io.mmread, spmatrix=False)
    yield chain("Matrix Market", path, "SciPy", lambda path: (range(10**5), read(path).tocsr()))


def tables(folder: Path) -> Iterator[Case]:
    def table(states: int) -> pd.DataFrame:
        names = [f"s{state}" for state in range(states)]
        return pd.DataFrame(rng.dirichlet(np.ones(states), states), names, names)

    def script(path: Path) -> Any:
        frame = (pd.read_csv if path.suffix == ".csv" else pd.read_excel)(path, index_col=0)
        return frame.index, frame.to_numpy()

    for states in (8, 200, 1500):
        frame = table(states)
        head, line = f",{','.join(frame)}\n", "%s" + ",%r" * states
        path = written(folder / f"table{states}.csv", head, line, frame.index, *frame.to_numpy().T)
        yield chain(f"A table of {states:,} states", path, "pandas", script)
    table(200).to_excel(path := folder / "table.xlsx")
    yield chain("A workbook of 200 states", path, "pandas", script)
    np.save(path := folder / "table.npy", table(3000))
    yield chain("A table of 3,000 states as .npy", path, "NumPy", lambda path: (range(3000), np.load(path)))


def sequences(folder: Path) -> Iterator[Case]:
    def script(path: Path, by: list[str]) -> Any:
        frame = pd.read_csv(path, usecols=["sky", *by])
        frame = frame.sort_values(by, kind="stable") if by else frame
        codes, states = pd.factorize(frame["sky"], sort=True)
        pairs = 3 * codes[:-1] + codes[1:]
        return states, np.bincount(pairs[np.diff(frame[by[0]]) == 0] if by else pairs).reshape(3, 3)

    sky = rng.choice(["dry", "snow", "wet"], 3 * 10**6)
    path = written(folder / "sky.csv", "day,sky\n", "%d,%s", np.arange(len(sky)), sky)
    yield chain("A sequence of 3e6 states", path, "pandas", partial(script, by=[]), column="sky")
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(10**6)
    columns = times.astype(str), rng.integers(0, 10**4, 10**6), rng.random(10**6), sky[: 10**6]
    path = written(folder / "panel.csv", "time,id,wind,sky\n", "%s,%d,%.6f,%s", *columns)
    script = partial(script, by=["id"])
    yield chain("A log of 10,000 subjects, with other columns", path, "pandas", script, column="sky", by="id")


def problems(folder: Path) -> Iterator[Case]:
    def problem(work: str, path: Path, script: Callable[[Path], Any], agree: Callable[[Any, Any], bool]) -> Case:
        return Case(titled(work, path), lambda: jc.read_problem(path), "pandas", lambda: script(path), agree)

    def numbers(path: Path, skiprows: int, **options: Any) -> np.ndarray:
        return pd.read_csv(path, sep=r"\s+", header=None, skiprows=skiprows, **options).to_numpy()

    def couplings(path: Path, nodes: int, first: int) -> Any:
        rows, columns, values = numbers(path, 1).T
        upper = scipy.sparse.csr_array((values, (rows.astype(int) - first, columns.astype(int) - first)), (nodes,) * 2)
        return upper + upper.T

    def same_cut(ours: jc.Ising, weights: Any) -> bool:
        side = rng.random(len(ours)) < 0.5
        return np.isclose(ours.cost(2 * side - 1), -(weights @ side) @ ~side)

    def same_cost(ours: jc.Ising, terms: Any) -> bool:
        bits = rng.integers(0, 2, len(ours))
        return np.isclose(ours.cost(2 * bits - 1), terms @ bits @ bits / 2)

    for nodes, edges in ((800, 19_000), (10**5, 10**6)):
        ends = rng.integers(1, nodes // 2, (2, edges)).cumsum(axis=0)
        path = written(folder / f"gset{nodes}.txt", f"{nodes} {edges}\n", "%d %d %d", *ends, rng.choice([-1, 1], edges))
        yield problem(f"Max-Cut, {edges:,} edges", path, partial(couplings, nodes=nodes, first=1), same_cut)
    ends = np.triu_indices(1000)
    path = written(folder / "dense.qubo", "p qubo 0 1000 1000 499500\n", "%d %d %.4f", *ends, rng.normal(size=500_500))
    yield problem("A dense QUBO of 1,000 variables", path, partial(couplings, nodes=1000, first=0), same_cost)

    def same_points(ours: jc.Tour, points: np.ndarray) -> bool:
        return np.array_equal(ours.points, points)

    cities = np.arange(1, 10**4 + 1), *rng.uniform(0, 1e4, (2, 10**4))
    head = "DIMENSION: 10000\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n"
    path = written(folder / "cities.tsp", head, "%d %.3f %.3f", *cities, foot="EOF\n")
    script = partial(numbers, skiprows=3, nrows=10**4, usecols=(1, 2))
    yield problem("TSPLIB, 10,000 cities", path, script, same_points)
    path = written(folder / "cities.csv", "name,x,y\n", "stop %d,%.3f,%.3f", *cities)
    yield Case(
        "A table of 10,000 named cities",
        partial(jc.read_problem, path),
        "pandas",
        partial(pd.read_csv, path, index_col=0),
        lambda ours, frame: same_points(ours, frame.to_numpy()) and ours.labels == list(frame.index),
    )

    def triangle(path: Path) -> np.ndarray:
        matrix = np.zeros((2000, 2000))
        matrix[np.triu_indices(2000, 1)] = numbers(path, 4).ravel()
        return matrix + matrix.T

    head = "DIMENSION: 2000\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: UPPER_ROW\nEDGE_WEIGHT_SECTION\n"
    path = written(folder / "matrix.tsp", head, " %d" * 10, *rng.integers(1, 10**4, (10, 199_900)))
    order = rng.permutation(2000)
    yield problem(
        "TSPLIB, a matrix of 2,000 cities",
        path,
        triangle,
        lambda ours, matrix: ours.cost(order) == matrix[order, np.roll(order, 1)].sum(),
    )


def offspring(folder: Path) -> Iterator[Case]:
    path = written(folder / "cases.csv", "id,cases\n", "P%d,%d", np.arange(10**6), rng.geometric(0.4, 10**6) - 1)
    yield Case(
        titled("Offspring of 1e6 named parents", path),
        lambda: jc.read_offspring(path, column="cases"),
        "pandas",
        lambda: np.bincount(pd.read_csv(path, usecols=["cases"])["cases"]),
        lambda ours, counts: np.isclose(ours.mean, np.average(np.arange(len(counts)), weights=counts)),
    )


def saved(folder: Path) -> Iterator[Case]:
    def savez(path: Path, arrays: dict[str, Any]) -> None:
        with path.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())

    def load(path: Path) -> dict[str, Any]:
        with np.load(path) as arrays:
            return {**arrays, "labels": arrays["labels"].tolist()}

    ours, theirs = folder / "ours.npz", folder / "theirs.npz"
    for states, steps in ((100, 10**5), (10**6, 1)):
        run = jc.simulate(jc.models.ehrenfest(states - 1), start=0, chains=64, steps=steps, seed=0)
        arrays = {"times": run.times, "counts": run.counts, "labels": run.labels}
        work = f"{states:,} states by {steps + 1:,} times"
        run.save(ours)
        savez(theirs, arrays)
        yield Case(
            f"Save counts of {work}",
            partial(run.save, ours),
            "np.savez, synced",
            partial(savez, theirs, arrays),
            lambda *_: np.array_equal(jc.load(ours).counts, load(theirs)["counts"]),
        )
        yield Case(
            f"Load counts of {work}",
            partial(jc.load, ours),
            "np.load",
            partial(load, theirs),
            lambda run, arrays: np.array_equal(run.counts, arrays["counts"]) and run.labels == arrays["labels"],
        )
