"""`read_chain` on large files, beside a script of plain pandas and SciPy that knows each file's layout."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

import jaxchains as jc
from benchmarks.harness import HEADER, Row, seconds


def race(work: str, path: Path, script: Callable[[], Any], **options: Any) -> Row:
    """One run of each, since a run takes seconds. The script gives weights in proportion to the chain's rows."""
    found = {}
    with warnings.catch_warnings(action="ignore", category=jc.Notice):
        ours = seconds(lambda: found.update(ours=jc.read_chain(path, **options)))
    peer = seconds(lambda: found.update(peer=jc.FiniteChain.from_counts(script())))
    if abs(found["ours"].matrix - found["peer"].matrix).max() > 1e-12:
        raise AssertionError(f"{work}: pandas gives a different answer.")
    return Row(f"{work}, {path.stat().st_size / 1e6:.0f} MB", "pandas", f"{peer / ours:.2f}x", "", None, ours, peer)


def edge_list(path: Path) -> Row:
    nodes, edges = 10**6, 7_300_000
    ends = np.column_stack([np.arange(edges) % nodes, np.random.default_rng(0).integers(0, nodes, edges)])
    path.write_text("# A random graph\n" + "%d\t%d\n" * edges % tuple(ends.ravel().tolist()))

    def script() -> Any:
        codes, _ = pd.factorize(pd.read_csv(path, sep="\t", comment="#", header=None).to_numpy().ravel(), sort=True)
        return scipy.sparse.csr_array((np.ones(edges), (codes[::2], codes[1::2]))) > 0

    return race("7.3e6 edges", path, script)


def table(path: Path) -> Row:
    names = [f"s{state}" for state in range(2000)]
    rows = np.random.default_rng(0).dirichlet(np.ones(2000), 2000).tolist()
    lines = [",".join([name, *map(repr, row)]) for name, row in zip(names, rows, strict=True)]
    path.write_text("\n".join([",".join(["", *names]), *lines]))
    return race("2,000 x 2,000 table", path, lambda: pd.read_csv(path, index_col=0))


def sequence(path: Path) -> Row:
    states = np.random.default_rng(0).choice(["dry", "snow", "wet"], 5 * 10**6).tolist()
    path.write_text("day,sky\n" + "".join(f"{day},{state}\n" for day, state in enumerate(states)))

    def script() -> Any:
        codes, _ = pd.factorize(pd.read_csv(path)["sky"], sort=True)
        return np.bincount(3 * codes[:-1] + codes[1:]).reshape(3, 3)

    return race("A sequence of 5e6 states", path, script, column="sky")


def files() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for case in (edge_list, table, sequence):
            yield case(Path(folder) / "chain.csv")


SUITES = [files]

if __name__ == "__main__":
    print(HEADER, *files(), sep="\n")
