"""The command `extinction`, and how it spells offspring laws."""

import math
import os
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click
import numpy as np

from jaxchains import checks
from jaxchains.branching.following import extinction
from jaxchains.branching.process import Branching
from jaxchains.cli.options import Whole, run_options
from jaxchains.cli.output import reporting
from jaxchains.io.offspring import read_offspring
from jaxchains.results.records import Result


def _binomial(n: float, p: float) -> Branching:
    from scipy.stats import binom

    return Branching(binom(checks.whole("n", n), p))


# Each law's parameters, and its maker.
_LAWS: dict[str, tuple[tuple[str, ...], Callable[..., Branching]]] = {
    "poisson": (("mean",), lambda mean: Branching.negative_binomial(mean, math.inf)),
    "geometric": (("mean",), lambda mean: Branching.negative_binomial(mean, 1)),
    "negbin": (("mean", "dispersion"), Branching.negative_binomial),
    "binomial": (("n", "p"), _binomial),
}
_SPELLINGS = ", ".join(f"{name}:{','.join(parameters).upper()}" for name, (parameters, _) in _LAWS.items())


@click.command("extinction")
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
@click.option("--confidence", default=0.99, show_default=True, help="Probability that all the bounds hold.")
@run_options
@reporting
def extinction_command(source: str, founders: int, then: Any, points: int, **options: Any) -> Result:
    """How likely a family, a mutation or an outbreak is to have died out by each generation.

    SOURCE is the offspring law: poisson:MEAN, geometric:MEAN, negbin:MEAN,DISPERSION or binomial:N,P; the
    probabilities of 0, 1, 2, ... children, as 0.25,0,0.75; or a file of observed counts. One parameter may be a
    range, as in poisson:0.5..3, for a sweep.
    """
    reading = {name: options.pop(name) for name in ("column", "weights")}
    later = {generation: _offspring(text, reading) for generation, text in then}
    if 0 in later or len(later) < len(then):
        raise ValueError("Each --then needs a generation of its own, from 1 on.")

    def process(first: Branching) -> Branching:
        return Branching({0: first, **later} if later else first, founders)

    if os.path.exists(source) or not (law := _named(source)) or ".." not in source:
        return extinction(process(_offspring(source, reading)), **options)
    make, texts = law
    ranged = [name for name, text in texts.items() if ".." in text]
    if len(ranged) > 1:
        raise ValueError(f"Only one parameter can be a range, and {source} has {len(ranged)}.")
    low, _, high = texts.pop(ranged[0]).partition("..")
    sweep = {ranged[0]: np.linspace(_number(low), _number(high), checks.whole("--points", points, 2, 10**4))}
    fixed = {name: _number(text) for name, text in texts.items()}
    return extinction(lambda **varied: process(make(**fixed, **varied)), sweep=sweep, **options)


def _offspring(text: str, reading: dict[str, Any]) -> Branching:
    if os.path.exists(text):
        return read_offspring(text, **reading)
    if law := _named(text):
        return law[0](*map(_number, law[1].values()))
    try:
        probabilities = [_number(part) for part in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise ValueError(
            f"There is no file {text}, and it is neither a list of probabilities nor one of {_SPELLINGS}."
        ) from None
    return Branching(probabilities)


def _named(text: str) -> tuple[Callable[..., Branching], dict[str, str]] | None:
    """The maker of the law that `text` names, and the text of each of its parameters."""
    name, _, rest = text.partition(":")
    if name.lower() not in _LAWS:
        return None
    (parameters, make), given = _LAWS[name.lower()], rest.split(",")
    if not rest or len(given) != len(parameters):
        raise ValueError(f"Write {name}:{','.join(parameters).upper()}, not {text}.")
    return make, dict(zip(parameters, given, strict=True))


def _number(text: str) -> float:
    try:
        return float(Fraction(text) if "/" in text else text)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a number.") from None
