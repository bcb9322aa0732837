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
    size = options.pop("size")
    absorbing = options.pop("absorbing")
    reading = {name: options.pop(name) for name in ("kind", "column", "by", "sheet", "directed")}
    if source in _MODELS and not os.path.isfile(source):
        given = [name for name, value in reading.items() if value is not None]
        if absorbing:
            given.append("absorbing")
        if given:
            raise ValueError(f"--{given[0]} is for a file, not for a built-in model.")
        return _MODELS[source]() if size is None else _MODELS[source](size)
    if not os.path.exists(source):
        raise ValueError(f"There is no file {source}, and the built-in models are: {', '.join(_MODELS)}.")
    if size is not None:
        raise ValueError("--size is for a built-in model, not for a file.")
    if absorbing == ("all",):
        return read_chain(source, absorbing=True, **reading)
    return read_chain(source, absorbing=list(absorbing) or None, **reading)


def label_from(chain: object, text: str | None) -> Any:
    """The label that is written as `text`. A deck or a row of bits is written with commas."""
    if text is None:
        return None
    if isinstance(chain, FiniteChain):
        return next((label for label in chain.labels if str(label) == text), text)
    if re.fullmatch(r"\d+(, *\d+)*", text):
        return [int(part) for part in text.split(",")]
    return text


def offspring_from(text: str, reading: dict[str, Any]) -> Branching:
    """The process of a file, a named law or a list of probabilities."""
    if os.path.exists(text):
        return read_offspring(text, **reading)
    law = _named(text)
    if law:
        make, texts = law
        return make(*map(_number, texts.values()))
    try:
        probabilities = [_number(part) for part in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise ValueError(
            f"There is no file {text}, and it is neither a list of probabilities nor one of {_SPELLINGS}."
        ) from None
    return Branching(probabilities)


def family_from(text: str, points: int) -> tuple[Callable[..., Branching], dict[str, np.ndarray]] | None:
    """For a named law with a range, such as poisson:0.5..3, its maker and the values to sweep."""
    if os.path.exists(text) or ".." not in text:
        return None
    law = _named(text)
    if law is None:
        return None
    make, texts = law
    ranged = [name for name, part in texts.items() if ".." in part]
    if len(ranged) > 1:
        raise ValueError(f"Only one parameter can be a range, and {text} has {len(ranged)}.")
    [swept] = ranged
    low, _, high = texts.pop(swept).partition("..")
    values = np.linspace(_number(low), _number(high), checks.whole("--points", points, 2, 10**4))
    fixed = {name: _number(part) for name, part in texts.items()}
    return partial(make, **fixed), {swept: values}


def _named(text: str) -> tuple[Callable[..., Branching], dict[str, str]] | None:
    """The maker of the law that `text` names, and the text of each of its parameters."""
    name, _, rest = text.partition(":")
    if name.lower() not in _LAWS:
        return None
    parameters, make = _LAWS[name.lower()]
    given = rest.split(",")
    if not rest or len(given) != len(parameters):
        raise ValueError(f"Write {name}:{','.join(parameters).upper()}, not {text}.")
    return make, dict(zip(parameters, given, strict=True))


def _number(text: str) -> float:
    try:
        return float(Fraction(text) if "/" in text else text)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a number.") from None
