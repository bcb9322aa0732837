"""Options that the commands share."""

from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from pathlib import Path

import click

from jaxchains.io import chains, problems

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


class Whole(click.ParamType):
    """A whole number, also when written as 1e6 or 1_000_000."""

    name = "integer"

    def convert(self, value: str | int, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = Decimal(value)
            if abs(number) < 10**20 and number % 1 == 0:
                return int(number)
        except InvalidOperation:
            pass
        self.fail(f"{value!r} is not a whole number of at most 20 digits.", param, ctx)


def _times(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    return None if text is None else [Whole().convert(part, option, context) for part in text.split(",")]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


chains_option = click.option(
    "--chains", type=Whole(), default=100_000, show_default=True, help="Independent chains to run."
)
times_option = click.option(
    "--times", callback=_times, metavar="T,T,...", help="Steps to observe.  [default: every one]"
)
eps_option = click.option("--eps", default=0.25, show_default=True, help="The distance that counts as mixed.")
confidence_option = click.option(
    "--confidence", default=0.99, show_default=True, help="Probability that all the bounds hold."
)

chain_options = _together(
    click.argument("source"),
    click.option("--size", type=Whole(), help="Size of a built-in model."),
    click.option("--kind", type=click.Choice(chains.KINDS), help="What the file holds, if it could be read two ways."),
    click.option("--column", help="Heading of a column that holds an observed sequence."),
    click.option("--by", help="Heading of a column that says whose sequence each row belongs to."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--directed/--undirected", default=None, help="Whether the edges of a graph go one way."),
    click.option("--absorbing", multiple=True, metavar="LABEL", help="A state with no move out, or 'all'. Repeatable."),
)

problem_options = _together(
    click.argument("source"),
    click.option("--kind", type=click.Choice(problems.KINDS), help="The file's format, if its contents do not say."),
)

output_options = _together(
    click.option("--plot", type=_FILE, help="Draw the result to a PNG, PDF or SVG."),
    click.option("--out", type=_FILE, help="Save it for jaxchains.load, or as a .csv table."),
    click.option("--json", "as_json", is_flag=True, help="Print it as one JSON object."),
)

run_options = _together(
    click.option("--seed", type=Whole(), help="Fixes the result. By default one is drawn and shown."),
    click.option("--workers", type=Whole(), help="Threads to use.  [default: one per core]"),
    click.option("--block", type=Whole(), help="Most chains to move at once, on a device that is short of memory."),
    click.option("--checkpoint", type=_FILE, help="Save the work here as it goes. The same command resumes from it."),
    output_options,
)
