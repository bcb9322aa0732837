"""The commands: one for each verb."""

import gc
from typing import Any

import click

from jaxchains.annealing import schedules
from jaxchains.annealing._anneal import METHODS, anneal
from jaxchains.annealing._temper import temper
from jaxchains.branching._extinction import extinction
from jaxchains.branching.process import Branching
from jaxchains.cli.options import (
    Whole,
    chain_options,
    chains_option,
    confidence_option,
    eps_option,
    output_options,
    problem_options,
    run_options,
    times_option,
)
from jaxchains.cli.output import reporting
from jaxchains.cli.sources import chain_from, family_from, label_from, offspring_from
from jaxchains.ensemble._simulate import simulate
from jaxchains.finite.chain import FiniteChain
from jaxchains.io.problems import read_problem
from jaxchains.mixing._tv_curve import tv_curve
from jaxchains.results.records import Result
from jaxchains.version import __version__


class _Program(click.Group):
    """Commands that have the process to themselves when they are called."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Searching JAX's modules for garbage, while tracing and at exit, would be a quarter of a short run.
        gc.freeze()
        gc.set_threshold(100_000)
        return super().__call__(*args, **kwargs)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="jaxchains")
def main() -> None:
    """Run many Markov chains at once, with error bars that hold."""


@main.command("simulate")
@chains_option
@click.option("--steps", type=Whole(), help="Length of the run.  [default: 100]")
@click.option("--start", metavar="LABEL", help="The state in which every chain begins.  [default: the first]")
@times_option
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
@chains_option
@click.option("--steps", type=Whole(), help="Length of the run.  [default: until the mixing time is settled]")
@click.option("--start", metavar="LABEL", help="The state in which every chain begins.  [default: the worst]")
@times_option
@eps_option
@confidence_option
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


@main.command("extinction")
@click.argument("source")
@click.option("--chains", type=Whole(), default=100_000, show_default=True, help="Independent families to follow.")
@click.option("--generations", "--steps", type=Whole(), default=100, show_default=True, help="Length of the run.")
@click.option("--founders", "--start", type=Whole(), default=1, show_default=True, help="Size of generation 0.")
@click.option(
    "--then",
    type=(Whole(), str),
    multiple=True,
    metavar="GENERATION LAW",
    help="Parents from this generation on have other offspring. Repeatable.",
)
@click.option("--points", type=Whole(), default=21, show_default=True, help="Values to take from a range.")
@click.option("--column", help="Heading of the counts in a file.")
@click.option("--weights", help="Heading of the numbers of parents, in a frequency table.")
@confidence_option
@run_options
@reporting
def extinction_command(
    source: str, founders: int, then: tuple[tuple[int, str], ...], points: int, **options: Any
) -> Result:
    """How likely a family, a mutation or an outbreak is to have died out by each generation.

    SOURCE is the offspring law: poisson:MEAN, geometric:MEAN, negbin:MEAN,DISPERSION or binomial:N,P; the
    probabilities of 0, 1, 2, ... children, as 0.25,0,0.75; or a file of observed counts. One parameter may be a
    range, as in poisson:0.5..3, for a sweep.
    """
    reading = {name: options.pop(name) for name in ("column", "weights")}
    later = {generation: offspring_from(text, reading) for generation, text in then}
    if 0 in later or len(later) < len(then):
        raise ValueError("Each --then needs a generation of its own, from 1 on.")

    def process(first: Branching) -> Branching:
        return Branching({0: first, **later} if later else first, founders)

    family = family_from(source, points)
    if family:
        make, sweep = family
        return extinction(lambda **varied: process(make(**varied)), sweep=sweep, **options)
    return extinction(process(offspring_from(source, reading)), **options)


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


@main.command("analyze")
@click.option("--start", metavar="LABEL", help="The state from which to find the limit and mixing time.")
@click.option("--target", "targets", multiple=True, metavar="LABEL", help="A state to be hit. Repeatable.")
@eps_option
@chain_options
@output_options
@reporting
def analyze_command(source: str, start: str | None, targets: tuple[str, ...], eps: float, **options: Any) -> Result:
    """Classes, period, stationary law, mixing time, spectral gap and absorption, all exact.

    SOURCE is a CSV table, a Matrix Market file, an edge list, or the built-in model `ehrenfest`. --plot draws the
    transition diagram, or above 20 states the stationary law.
    """
    chain = chain_from(source, options)
    if not isinstance(chain, FiniteChain):
        raise ValueError(f"{source} has no matrix to analyze. `jaxchains mix` bounds its mixing time by simulation.")
    labels = [label_from(chain, text) for text in targets]
    return chain.analyze(label_from(chain, start), targets=labels or None, eps=eps)
