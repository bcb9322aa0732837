"""Plots, text views and tables of results, beside plain Matplotlib and pandas; and whole commands, beside scripts."""

import io
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd

import jaxchains as jc
from benchmarks.survey.case import Case, command, python

WEATHER = jc.FiniteChain([[0.9, 0.1], [0.5, 0.5]], ["dry", "wet"])


def cases() -> Iterator[Case]:
    plt.switch_backend("Agg")
    for kind in (histograms, chains, models, commands):
        yield from kind()


def plot(work: str, result: Any, draw: Callable[[Any], Any], shown: Callable[[Any], Any]) -> Case:
    """Both sides go as far as a PNG. `shown` reads from their axes some numbers that must be the same."""

    def rendered(ax: Any) -> Any:
        ax.figure.savefig(io.BytesIO())
        plt.close(ax.figure)
        return shown(ax)

    def peer() -> Any:
        ax = plt.subplots(figsize=(7, 4), layout="constrained")[1]
        draw(ax)
        ax.set(xlabel="x", ylabel="y")
        return rendered(ax)

    return Case(f"Plot {work}", lambda: rendered(result.plot()), "Matplotlib", peer, np.allclose)


def last_point(ax: Any) -> np.ndarray:
    return ax.lines[0].get_xydata()[-1]


def extent(ax: Any) -> np.ndarray:
    return ax.dataLim.get_points()


def histograms() -> Iterator[Case]:
    def bands(ax: Any, run: Any) -> None:
        for label, share in zip(run.labels, run.frequencies.T, strict=True):
            error = 3 * np.sqrt(share * (1 - share) / run.chains)
            ax.plot(run.times, share, label=label)
            ax.fill_between(run.times, share - error, share + error, alpha=0.25)
        ax.legend(loc="upper right")

    def frame(run: Any) -> pd.DataFrame:
        return pd.DataFrame(run.counts, run.times, run.labels)

    def quantiles(run: Any) -> str:
        below, levels = run.counts[:: run.steps // 5].cumsum(axis=1), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
        return pd.DataFrame([row.searchsorted(levels * run.chains) for row in below]).to_html()

    def same_last_row(*pages: str) -> bool:
        ours, theirs = (re.findall(r"<td>(\d+)", page.replace(",", ""))[-5:] for page in pages)
        return ours == theirs

    for steps in (20, 10**6):
        run = jc.simulate(WEATHER, start="dry", chains=64, steps=steps, seed=0)
        yield plot(f"2 states for {steps:,} steps", run, lambda ax, run=run: bands(ax, run), last_point)
    yield Case("Table of 1e6 steps", run.to_frame, "pandas", lambda: frame(run), pd.DataFrame.equals)

    for states, steps in ((200, 1000), (10**6, 10)):
        urn, start = jc.models.ehrenfest(states - 1, lazy=True), np.full(states, 1 / states)
        run = jc.simulate(urn, start_law=start, chains=10**5, steps=steps, seed=0)
        yield plot(
            f"a heat map of {states:,} states for {steps:,} steps",
            run,
            lambda ax, run=run: plt.colorbar(ax.imshow(run.frequencies.T, norm="log", aspect="auto", origin="lower")),
            extent,
        )
    yield Case("HTML view of 1e6 states", run._repr_html_, "pandas", lambda: quantiles(run), same_last_row)
    yield Case("Table of 1e6 states", run.to_frame, "pandas", lambda: frame(run), pd.DataFrame.equals)


def chains() -> Iterator[Case]:
    walk = jc.Chain(lambda key, x: 0.99 * x + jax.random.normal(key), start=0.0)
    paths = jc.simulate(walk, chains=10, steps=200_000, observe=jc.Paths(10), seed=0)
    yield plot("10 paths of 200,000 steps", paths, lambda ax: ax.plot(paths.paths.T, lw=1), extent)
    final = jc.simulate(walk, chains=10**7, steps=1, observe=jc.Final(), seed=0)
    yield plot("1e7 final states", final, lambda ax: ax.hist(final.final, 100), lambda ax: extent(ax)[:, 0])
    yield Case(
        "Table of 1e7 final states",
        final.to_frame,
        "pandas",
        partial(pd.DataFrame, {"state": final.final}),
        pd.DataFrame.equals,
    )


def models() -> Iterator[Case]:
    curve = jc.tv_curve(WEATHER, chains=1000, steps=20, seed=0)

    def distance(ax: Any) -> None:
        ax.plot(curve.times, curve.estimate, curve.times, curve.exact)
        ax.fill_between(curve.times, curve.lower, curve.upper, alpha=0.3)
        ax.legend(["estimate", "exact", "bounds"])

    yield plot("a distance curve", curve, distance, last_point)

    cities = jc.Tour.from_points(np.random.default_rng(0).random((10**4, 2)))
    route = jc.anneal(cities, chains=2, sweeps=2, seed=0, progress=False)
    yield plot("a tour of 10,000 cities", route, lambda ax: ax.plot(*route.points[route.state].T, ".-", lw=0.5), extent)

    urn = jc.models.ehrenfest(11, lazy=True)

    def diagram(ax: Any) -> None:
        places, bent = nx.circular_layout(graph := urn.to_networkx()), {"ax": ax, "connectionstyle": "arc3,rad=0.16"}
        nx.draw(graph, places, with_labels=True, **bent)
        chances = {(source, target): f"{chance:.3g}" for source, target, chance in graph.edges.data("weight")}
        nx.draw_networkx_edge_labels(graph, places, chances, **bent)

    yield plot("a diagram of 12 states", urn, diagram, lambda ax: sorted(float(text.get_text()) for text in ax.texts))


_SIMULATE = """
import json, sys, numpy as np, pandas as pd
rows, rng = pd.read_csv(sys.argv[1], index_col=0).to_numpy().cumsum(axis=1), np.random.default_rng(0)
chains, steps = map(int, sys.argv[2:])
rows, states = (rows + np.arange(len(rows))[:, None]), np.zeros(chains, int)
counts = [np.bincount(states, minlength=len(rows)).tolist()]
for _ in range(steps):
    states = rows.ravel().searchsorted(states + rng.random(chains)) % len(rows)
    counts.append(np.bincount(states, minlength=len(rows)).tolist())
print(json.dumps({"counts": counts}))
"""
_USAGE = """
import click, jax
click.version_option("1")(click.group(help="Run many Markov chains")(lambda: None))()
"""


def commands() -> Iterator[Case]:
    def same_law(ours: str, theirs: str) -> bool:
        first, second = (np.array(json.loads(text)["counts"]) for text in (ours, theirs))
        return first.shape == second.shape and np.allclose(first[1:].mean(axis=0), second[1:].mean(axis=0), rtol=0.1)

    for option, word in (("--help", "Markov"), ("--version", "version")):
        yield Case(
            f"`jaxchains {option}`",
            command(option),
            "a Click script that imports JAX",
            python("-c", _USAGE, option),
            lambda ours, theirs, word=word: word in ours and word in theirs,
        )
    with tempfile.TemporaryDirectory() as folder:
        for states, chains, steps in ((2, 10**5, 100), (200, 1000, 20_000)):
            names, path = [f"s{state}" for state in range(states)], Path(folder) / f"{states}.csv"
            pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(states), states), names, names).to_csv(path)
            yield Case(
                f"`jaxchains simulate --json`, {states} states, {chains:,} chains, {steps:,} steps",
                command("simulate", path, "--chains", chains, "--steps", steps, "--json"),
                "a NumPy script",
                python("-c", _SIMULATE, path, chains, steps),
                same_law,
            )
