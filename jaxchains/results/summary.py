"""A short account of a result, laid out as text or as HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

_STYLE = "<style>.jaxchains td, .jaxchains th {text-align:right; padding-left:1em}</style>"


class Drawing(str):
    """A cell drawn in characters, which keeps its spaces and a fixed-width font in HTML."""


@dataclass(frozen=True)
class Summary:
    """A title, some sentences, a table, and the summaries of any parts."""

    title: str
    lines: Sequence[str] = ()
    table: Mapping[str, Any] = field(default_factory=dict)  # columns by heading
    parts: Sequence["Summary"] = ()

    def text(self) -> str:
        """With the columns aligned to the right."""
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
        nested = [line for part in self.parts for line in part.text().splitlines()]
        return "\n  ".join([self.title, *self.lines, *table, *nested])

    def html(self) -> str:
        """With all text escaped."""
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{_cell(cell)}</{tag}>" for cell in row) + "</tr>"
            for number, row in enumerate(self._rows())
            for tag in ["td" if number else "th"]
        )
        lines = "".join(f"<div>{escape(line)}</div>" for line in self.lines)
        parts = "".join(f'<div style="margin:0.7em 0 0 1em">{part.html()}</div>' for part in self.parts)
        # The last two classes stop a notebook from reading dollar signs in labels as mathematics.
        return (
            f'<div class="jaxchains tex2jax_ignore mathjax_ignore"><strong>{escape(self.title)}</strong>{lines}'
            f"{rows and f'{_STYLE}<table>{rows}</table>'}{parts}</div>"
        )

    def _rows(self) -> list[list[str]]:
        columns = [[heading, *map(number, column)] for heading, column in self.table.items()]
        return [list(row) for row in zip(*columns, strict=True)]


def _cell(text: str) -> str:
    return f'<pre style="margin:0;white-space:pre">{escape(text)}</pre>' if isinstance(text, Drawing) else escape(text)


def number(value: Any) -> str:
    """A cell as it is shown: integers with thousands marks, and floats to four digits."""
    if isinstance(value, Drawing):
        return value
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def counted(count: int, things: str) -> str:
    """As in "1 chain" and "2,000 chains"."""
    return f"{count:,} {things}" if count != 1 else f"1 {things.replace('ies', 'y').removesuffix('s')}"


def with_error(value: float, error: float) -> str:
    """`value ± error`, to the second digit of the error."""
    if not (np.isfinite(error) and error > 0):
        return f"{value:.7g}"
    size = max(abs(value), error)
    power = 0 if 1e-3 <= size < 1e7 or not np.isfinite(size) else int(np.floor(np.log10(size)))
    value, error = value / 10.0**power, error / 10.0**power
    places = 1 - int(np.floor(np.log10(error)))
    pair = " ± ".join(f"{round(float(part), places):z,.{max(places, 0)}f}" for part in (value, error))
    return f"({pair})e{power:+03}" if power else pair


def spread(count: int, most: int = 6) -> np.ndarray:
    """Up to `most` evenly spaced positions out of `count`, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))
