"""Recognising a traced program by what it computes."""

from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np


def fingerprint(part: Any) -> Hashable:
    """A value that is equal for two traces only if they compute the same thing."""
    if isinstance(part, tuple | list):
        return tuple(map(fingerprint, part))
    if hasattr(part, "eqns"):
        return outline(getattr(part, "jaxpr", part)), *map(contents, getattr(part, "consts", ()))
    return part


def outline(jaxpr: Any) -> Hashable:
    """The fingerprint of a program, leaving out its own constants."""
    from jax.extend.core import Literal

    numbers = {var: number for number, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def name(var: Any) -> Hashable:
        return (var.aval, contents(var.val)) if isinstance(var, Literal) else numbers.setdefault(var, len(numbers))

    def line(equation: Any) -> Hashable:
        # Rules for derivatives are new objects in each trace, and have already been applied where needed.
        rules = equation.primitive.name.startswith(("custom_jvp", "custom_vjp"))
        params = [item for item in equation.params.items() if not rules or item[0] == "call_jaxpr"]
        return equation.primitive, fingerprint(params), *map(name, [*equation.invars, *equation.outvars])

    inputs = tuple(var.aval for var in numbers)
    return inputs, tuple(map(line, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those of inner programs too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_programs(equation):
            yield from equations(inner)


def inner_programs(equation: Any) -> Iterator[Any]:
    from jax.extend.core import jaxprs_in_params

    return jaxprs_in_params(equation.params)


def contents(array: Any) -> bytes:
    return np.asarray(jax.random.key_data(array) if is_key(array) else array).tobytes()


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def numbers_in(jaxpr: Any, constants: list[jax.Array]) -> list[bytes]:
    """Every number that was fixed when a function was traced."""
    used = [*jaxpr.outvars, *(var for equation in equations(jaxpr) for var in equation.invars)]
    return [contents(array) for array in [*constants, *(var.val for var in used if hasattr(var, "val"))]]
