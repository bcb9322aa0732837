"""The commands: one for each verb."""

from typing import Any

import click

from jaxchains.annealing import schedules
from jaxchains.annealing.optimise import METHODS, anneal
from jaxchains.annealing.tempering import temper
from jaxchains.cli.extinction import extinction_command
from jaxchains.cli.options import Whole, chain_from, chain_options, label_from, problem_options, run_options
from jaxchains.cli.output import reporting
from jaxchains.ensemble.simulation import simulate
from jaxchains.finite.chain import FiniteChain
from jaxchains.io.problems import read_problem
from jaxchains.mixing.distance import tv_curve
from jaxchains.results.records import Result
from jaxchains.version import __version__

_chains = click.option("--chains", type=Whole(), default=100_000, show_default=True, help="Independent chains to run.")


def _times(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    return None if text is None else [Whole().convert(part, option, context) for part in text.split(",")]


_chosen_times = click.option(
    "--times", callback=_times, metavar="T,T,...", help="Steps to observe.  [default: every one]"
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="jaxchains")
def main() -> None:
    """Run many Markov chains at once, with error bars that hold."""


main.add_command(extinction_command)


@main.command("simulate")
@_chains
@click.option("--steps", type=Whole(), help="Length of the run.  [default: 100]")
@click.option("--start", metavar="LABEL", help="The state in which every chain begins.  [default: the first]")
@_chosen_times
@chain_options
@run_options
@reporting
def simulate_command(source: str, start: str | None, **options: Any) -> Result:
    """The law of a chain at each step.

    SOURCE is a CSV table, a Matrix Market file, an edge list, or a built-in model: ehrenfest, riffle,
    top-to-random, transpositions or hypercube.
    """
    chain = chain_from(source, options)
    if options["steps"] is None and options["times"] is None:
        options["steps"] = 100
    first = chain.labels[0] if start is None and isinstance(chain, FiniteChain) else label_from(chain, start)
    return simulate(chain, start=first, **options)


@main.command("mix")
@_chains
@click.option("--steps", type=Whole(), help="Length of the run.  [default: until the mixing time is settled]")
@click.option("--start", metavar="LABEL", help="The state in which every chain begins.  [default: the worst]")
@_chosen_times
@click.option("--eps", default=0.25, show_default=True, help="The distance that counts as mixed.")
@click.option("--confidence", default=0.99, show_default=True, help="Probability that all the bounds hold.")
@click.option("--max-steps", type=Whole(), help="Limit on a run with no --steps.  [default: 100,000 at most]")
@chain_options
@run_options
@reporting
def mix_command(source: str, start: str | None, **options: Any) -> Result:
    """Bounds on the distance from stationarity at each step, and on the mixing time.

    SOURCE is a CSV table, a Matrix Market file, an edge list, or a built-in model: ehrenfest, riffle,
    top-to-random, transpositions or hypercube.
    """
    chain = chain_from(source, options)
    return tv_curve(chain, start=label_from(chain, start), **options)


@main.command("anneal")
@click.option("--chains", type=Whole(), help="Independent chains, or ladders.  [default: by the problem's size]")
@click.option("--sweeps", "--steps", "sweeps", type=Whole(), help="Length of the schedule.")
@click.option("--seconds", type=float, help="Finish in this time, compilation included.")
@click.option("--target", type=float, help="Stop at this cost. For Max-Cut the cost is minus the cut.")
@click.option("--maximize", is_flag=True, help="Seek the greatest cost.")
@click.option("--method", type=click.Choice(METHODS), default=METHODS[0], show_default=True)
@click.option("--schedule", type=click.Choice(schedules.NAMES), help="[default: geometric, with a melt and a freeze]")
@click.option("--betas", type=float, nargs=2, metavar="FIRST LAST", help="[default: by the problem's scale]")
@problem_options
@run_options
@reporting
def anneal_command(source: str, kind: str | None, **options: Any) -> Result:
    """Search for the state of least cost.

    SOURCE is a Max-Cut edge list, a qbsolv .qubo file, a Biq Mac .sparse file, a TSPLIB .tsp or .atsp file, a CSV
    of coordinates, or a noisy PNG. --out also writes a tour as .tour, and a restored image as .png.
    """
    return anneal(read_problem(source, kind=kind), **options)


@main.command("temper")
@click.option("--beta", default=1.0, show_default=True, help="Inverse temperature of the target.")
@click.option("--chains", type=Whole(), default=64, show_default=True, help="Independent ladders.")
@click.option("--sweeps", "--steps", "sweeps", type=Whole(), default=2000, show_default=True, help="Measured rounds.")
@click.option("--warmup", type=Whole(), help="Rounds before those.  [default: until the ladders settle]")
@click.option("--rungs", type=Whole(), help="[default: about twice the communication barrier]")
@click.option("--draws", type=Whole(), help="Samples to keep from each ladder.  [default: up to 1,000]")
@problem_options
@run_options
@reporting
def temper_command(source: str, kind: str | None, **options: Any) -> Result:
    """Sample the Boltzmann law by parallel tempering, with its mean energy and log Z.

    SOURCE is any file that `jaxchains anneal` reads.
    """
    return temper(read_problem(source, kind=kind), **options)
