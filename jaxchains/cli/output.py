"""How a command reports: its result, its notices and its errors."""

from __future__ import annotations

import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxchains.checks import Notice, notify
from jaxchains.cli.signals import StopRequests
from jaxchains.driver.interruption import interrupted
from jaxchains.finite.analysis import Analysis
from jaxchains.io.text import format_suffix, is_gzipped, write_text
from jaxchains.io.tsplib import write_tour
from jaxchains.mixing.curve import Curve
from jaxchains.models.images.restored import Restoration
from jaxchains.models.tours.route import Route
from jaxchains.results.records import Result
from jaxchains.results.writing import descriptor, is_stream, writing

if TYPE_CHECKING:
    import pandas as pd

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_OTHER_FORMATS = (*_PICTURES, ".tour", ".tsv", ".txt", ".xlsx", ".xls", ".npy", ".parquet", ".pkl", ".html")

# Messages name Python's arguments; here they name the options.
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\bdirected=True", "--directed"),
    (r"\bdirected=False", "--undirected"),
    (r"""\b(kind|method)=["'](\w+)["']""", r"--\1 \2"),
    (r"\b(column|by)=(?=['\"])", r"--\1 "),
    (r"\babsorbing=True", "--absorbing all"),
    (r"\babsorbing=\[(.*?)\]", lambda match: " ".join(f"--absorbing {name}" for name in match[1].split(", "))),
    (r", or start_law=, their probabilities", ""),
    (r"\bGive either start=", "Give --start"),
    (r", a function start\(key\) that returns one", ", written with commas"),
    (r"\buse Branching.from_observations", "give a file of them"),
    (r"\bstationary_laws has", "`jaxchains analyze` lists"),
    (r"\bRaise (max_steps|steps)", lambda match: f"Raise --{match[1].replace('_', '-')}"),
    (r" for tv_curve", ""),
    (r"\btv_curve\b", "`jaxchains mix`"),
    (r"\b(start|column|by|sheet|steps|times|kind|draws|warmup|betas|schedule)=", r"--\1"),
]


def reporting(command: Callable[..., Result]) -> Callable[..., None]:
    """Turn a function that returns a result into a command."""

    @wraps(command)
    def run(plot: Path | None, out: Path | None, as_json: bool, **options: Any) -> None:
        stop = StopRequests()
        try:
            with stop, warnings.catch_warnings():
                warnings.simplefilter("always", Notice)
                warnings.showwarning = _show_notice
                _check_outputs(plot, out, options.get("checkpoint"), Path(options["source"]), as_json)
                # A request to stop waits for files to be written, but not for a pipe, which nobody may ever read.
                only_files = not any(is_stream(path) for path in (plot, out) if path)
                try:
                    result = command(progress=sys.stderr.isatty(), **options)
                    stop.deferred = only_files
                except KeyboardInterrupt:
                    result = interrupted()
                    if result:
                        _deliver(result, plot, out, as_json)
                    raise
                _deliver(result, plot, out, as_json)
        except KeyboardInterrupt:
            sys.exit(stop.exit_code)
        except BrokenPipeError:
            raise
        except (ValueError, TypeError, OSError) as error:
            click.echo(f"Error: {_spelled(error)}", err=True)
            sys.exit(2)
        if stop.received:
            sys.exit(stop.exit_code)

    return run


def _show_notice(message: Warning | str, *where: object, **more: object) -> None:
    click.echo(f"Notice: {_spelled(message)}", err=True)


def _spelled(message: object) -> str:
    text = str(message)
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _check_outputs(plot: Path | None, out: Path | None, checkpoint: Path | None, source: Path, as_json: bool) -> None:
    """Refuse before the run what would lose its work, or the user's file, after it."""
    if plot and plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot must end in one of {', '.join(_PICTURES)}, not {plot.name!r}.")
    paths = [path for path in (plot, out, checkpoint) if path]
    if any(_are_one_file(*pair) for pair in combinations([source, *paths], 2)):
        raise ValueError("--plot, --out, --checkpoint and the input must be different files. Choose another file.")
    if as_json and _takes_standard_output(plot, out):
        raise ValueError("--json needs standard output to itself. Leave it out, or write to a file.")
    for path in paths:
        _check_writable(path)


def _are_one_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one does not exist yet
        return os.path.realpath(first) == os.path.realpath(second)


def _takes_standard_output(plot: Path | None, out: Path | None) -> bool:
    return any(descriptor(path) == 1 for path in (plot, out) if path)


def _check_writable(path: Path) -> None:
    if is_stream(path):
        is_open = path.exists() if descriptor(path) else os.access(path, os.W_OK)
        if not is_open:
            raise ValueError(f"Cannot write {path}: it is closed or read-only.")
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"Cannot write {path.name}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write {path.name}: the folder {folder} is read-only.")


def _deliver(result: Result, plot: Path | None, out: Path | None, as_json: bool) -> None:
    try:
        if out:
            _write(result, out)
        if plot:
            _draw(result, plot)
    finally:
        text = json.dumps(result.to_dict()) if as_json else _printed(result)
        click.echo(text, err=_takes_standard_output(plot, out))


def _printed(result: Result) -> str:
    """Its text, in which the notes name options too."""
    text = repr(result)
    if isinstance(result, Analysis | Curve):
        for note in result.notes:
            text = text.replace(note, _spelled(note))
    return text


def _write(result: Result, path: Path) -> None:
    suffix = format_suffix(path)
    if suffix == ".csv":
        write_text(path, _inert(result.to_frame()).to_csv())
    elif suffix == ".json":
        write_text(path, json.dumps(result.to_dict()))
    elif suffix == ".tour" and isinstance(result, Route):
        write_tour(path, result.state)
    elif suffix == ".png" and isinstance(result, Restoration) and not is_gzipped(path):
        result.save_png(path)
    else:
        result.save(path)
        if suffix in _OTHER_FORMATS or is_gzipped(path):
            notify(f"Despite its name, {path.name} is a file for jaxchains.load. --plot draws, and .csv gives a table.")


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """A table in whose headings, index and cells no label is a formula."""
    frame = frame.rename(columns=_as_text, index=None if frame.index.dtype.kind in "iuf" else _as_text)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(_as_text)
    return frame


def _as_text(label: object) -> object:
    """A label that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    return f"'{label}" if isinstance(label, str) and label.startswith(tuple("=+-@\t\r")) else label


def _draw(result: Result, path: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    axes = result.plot()
    first = axes[0] if isinstance(axes, list) else axes
    with writing(path) as file:
        first.figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)
