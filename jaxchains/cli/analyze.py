"""The command that gives a finite chain's exact answers."""

from pathlib import Path
from typing import Any

import click

from jaxchains.cli.options import chain_from, chain_options, label_from
from jaxchains.cli.output import reporting
from jaxchains.finite.chain import FiniteChain
from jaxchains.results.records import Result

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("analyze")
@click.option("--start", metavar="LABEL", help="The state from which to find the limit and mixing time.")
@click.option("--target", "targets", multiple=True, metavar="LABEL", help="A state to be hit. Repeatable.")
@click.option("--eps", default=0.25, show_default=True, help="The distance that counts as mixed.")
@chain_options
@click.option("--plot", type=_FILE, help="Draw the transition diagram, or above 20 states the stationary law.")
@click.option("--out", type=_FILE, help="Save it for jaxchains.load, or as a .csv table with a row for each state.")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object.")
@reporting
def analyze_command(source: str, start: str | None, targets: tuple[str, ...], eps: float, **options: Any) -> Result:
    """Classes, period, stationary law, mixing time, spectral gap and absorption, all exact.

    SOURCE is a CSV table, a Matrix Market file, an edge list, or the built-in model `ehrenfest`.
    """
    chain = chain_from(source, options)
    if not isinstance(chain, FiniteChain):
        raise ValueError(f"{source} has no matrix to analyze. `jaxchains mix` bounds its mixing time by simulation.")
    return chain.analyze(label_from(chain, start), targets=[label_from(chain, one) for one in targets] or None, eps=eps)
