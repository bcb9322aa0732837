"""What SOURCE names: a file, a built-in model or an offspring law."""

import math
import os
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from jaxchains import checks, models
from jaxchains.branching.process import Branching
from jaxchains.finite.chain import FiniteChain
from jaxchains.io.chains import read_chain
from jaxchains.io.offspring import read_offspring

_MODELS: dict[str, Callable[..., Any]] = {
    "ehrenfest": lambda size=100: models.ehrenfest(size, lazy=True),
    "riffle": models.Riffle,
    "top-to-random": models.TopToRandom,
    "transpositions": models.RandomTranspositions,
    "hypercube": lambda size=64: models.Hypercube(size),
}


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


def chain_from(source: str, options: dict[str, Any]) -> Any:
    """The model that SOURCE names. Takes the options of `chain_options` out of `options`."""
    size, absorbing = options.pop("size"), options.pop("absorbing")
    reading = {name: options.pop(name) for name in ("kind", "column", "by", "sheet", "directed")}
    names_a_model = source in _MODELS and not os.path.isfile(source)
    if os.path.exists(source) and not names_a_model:
        if size is not None:
            raise ValueError("--size is for a built-in model, not for a file.")
        return read_chain(source, absorbing=True if absorbing == ("all",) else list(absorbing) or None, **reading)
    if names_a_model:
        if given := [name for name, value in {**reading, "absorbing": absorbing or None}.items() if value is not None]:
            raise ValueError(f"--{given[0]} is for a file, not for a built-in model.")
        return _MODELS[source]() if size is None else _MODELS[source](size)
    raise ValueError(f"There is no file {source}, and the built-in models are: {', '.join(_MODELS)}.")


def label_from(chain: Any, text: str | None) -> Any:
    """The label that is written as `text`. A deck or a row of bits is written with commas."""
    if text is not None and not isinstance(chain, FiniteChain):
        return [int(part) for part in text.split(",")] if re.fullmatch(r"\d+(, *\d+)*", text) else text
    return None if text is None else next((label for label in chain.labels if str(label) == text), text)


def offspring_from(text: str, reading: dict[str, Any]) -> Branching:
    """The process of a file, a named law or a list of probabilities."""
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


def family_from(text: str, points: int) -> tuple[Callable[..., Branching], dict[str, np.ndarray]] | None:
    """For a named law with a range, such as poisson:0.5..3, its maker and the values to sweep."""
    if os.path.exists(text) or ".." not in text or not (law := _named(text)):
        return None
    make, texts = law
    ranged = [name for name, part in texts.items() if ".." in part]
    if len(ranged) > 1:
        raise ValueError(f"Only one parameter can be a range, and {text} has {len(ranged)}.")
    low, _, high = texts.pop(ranged[0]).partition("..")
    sweep = {ranged[0]: np.linspace(_number(low), _number(high), checks.whole("--points", points, 2, 10**4))}
    return partial(make, **{name: _number(part) for name, part in texts.items()}), sweep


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
