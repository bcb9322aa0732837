"""Options that the commands share, and how their text becomes arguments."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import click

from jaxchains import models
from jaxchains.finite.chain import FiniteChain
from jaxchains.io import problems
from jaxchains.io.chains import KINDS, read_chain

Decorator = Callable[[Any], Any]

_MODELS: dict[str, Callable[[int | None], Any]] = {
    "ehrenfest": lambda size: models.ehrenfest(100 if size is None else size, lazy=True),
    "riffle": lambda size: models.Riffle(52 if size is None else size),
    "top-to-random": lambda size: models.TopToRandom(52 if size is None else size),
    "transpositions": lambda size: models.RandomTranspositions(52 if size is None else size),
    "hypercube": lambda size: models.Hypercube(64 if size is None else size),
}


class Whole(click.ParamType):
    """A whole number, also when written as 1e6 or 1_000_000."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = Decimal(value)
            if abs(number) < 10**20 and number % 1 == 0:
                return int(number)
        except InvalidOperation:
            pass
        self.fail(f"{value!r} is not a whole number of at most 20 digits.", param, ctx)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


chain_options = together(
    click.argument("source"),
    click.option("--size", type=Whole(), help="Size of a built-in model."),
    click.option("--kind", type=click.Choice(KINDS), help="What the file holds, if it could be read two ways."),
    click.option("--column", help="Heading of a column that holds an observed sequence."),
    click.option("--by", help="Heading of a column that says whose sequence each row belongs to."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--directed/--undirected", default=None, help="Whether the edges of a graph go one way."),
    click.option("--absorbing", multiple=True, metavar="LABEL", help="A state with no move out, or 'all'. Repeatable."),
)

problem_options = together(
    click.argument("source"),
    click.option("--kind", type=click.Choice(problems.KINDS), help="The file's format, if its contents do not say."),
)


def _not_an_output(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    outputs = [context.params.get(name) for name in ("plot", "out")]  # eager, and so already known
    if path and any(isinstance(output, Path) and output.resolve() == path.resolve() for output in outputs):
        raise click.BadParameter("it must be another file than --plot and --out.")
    return path


run_options = together(
    click.option("--seed", type=Whole(), help="Fixes the result. By default one is drawn and shown."),
    click.option("--workers", type=Whole(), help="Threads to use.  [default: one per core]"),
    click.option("--block", type=Whole(), help="Most chains to move at once, on a device that is short of memory."),
    click.option(
        "--checkpoint",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_not_an_output,
        help="Save the work here as it goes. The same command resumes from it.",
    ),
    click.option(
        "--plot",
        type=click.Path(dir_okay=False, path_type=Path),
        is_eager=True,
        help="Draw the result to a PNG, PDF or SVG.",
    ),
    click.option(
        "--out",
        type=click.Path(dir_okay=False, path_type=Path),
        is_eager=True,
        help="Save it for jaxchains.load, or as a .csv table.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object."),
)


def chain_from(source: str, options: dict[str, Any]) -> Any:
    """The model that SOURCE names. Takes the options of `chain_options` out of `options`."""
    size, absorbing = options.pop("size"), options.pop("absorbing")
    reading = {name: options.pop(name) for name in ("kind", "column", "by", "sheet", "directed")}
    if Path(source).exists():
        if size is not None:
            raise ValueError("--size is for a built-in model, not for a file.")
        return read_chain(source, absorbing=True if absorbing == ("all",) else list(absorbing) or None, **reading)
    if source in _MODELS:
        return _MODELS[source](size)
    raise ValueError(f"There is no file {source}, and the built-in models are: {', '.join(_MODELS)}.")


def label_from(chain: Any, text: str | None) -> Any:
    """The label that is written as `text`. A deck or a row of bits is written with commas."""
    if text is not None and not isinstance(chain, FiniteChain):
        return [int(part) for part in text.split(",")] if re.fullmatch(r"\d+(,\d+)*", text) else text
    return None if text is None else next((label for label in chain.labels if str(label) == text), text)
