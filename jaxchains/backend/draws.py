"""The draws of a user's function: putting other samplers in the place of `jax.random`'s, and finding them again.

A sampler makes its numbers in *routines*, which appear in the jaxpr as calls with known names.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import hardware, stand_ins
from jaxchains.backend.fingerprints import inner_programs

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Sampler = Callable[..., jax.Array]  # (key, shape, dtype, *parameters)

UNDEFINED = "undefined"
_PREFIX = "jaxchains."
# For each law, the private function through which all of `jax.random` draws it, and its names for the parameters.
_LAWS = {
    "uniform": ("_uniform", ["minval", "maxval"]),
    "normal": ("_normal_real", []),
    "exponential": ("_exponential", []),
    "gumbel": ("_gumbel", []),
    "truncated_normal": ("_truncated_normal", ["lower", "upper"]),
    "bernoulli": ("_bernoulli", ["p"]),
    "randint": ("_randint", ["minval", "maxval"]),
    "poisson": ("_poisson", ["lam"]),
    "binomial": ("_binomial", ["count", "prob"]),
}


def routine(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Makes it one equation of a jaxpr, which is traced once and has 64-bit numbers. Keywords are static."""
    parameters = inspect.signature(function).parameters.values()
    named = wraps(function)(lambda *arguments, **options: function(*arguments, **options))
    named.__name__ = _PREFIX + function.__name__.strip("_")
    jitted = jax.jit(named, static_argnames=[one.name for one in parameters if one.kind is one.KEYWORD_ONLY])

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        with (
            stand_ins.cached_under(hardware.platform()),
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.disable_jit(False),
        ):
            return jitted(*arguments, **options)

    return call


def routine_of(equation: JaxprEqn) -> str | None:
    """The name of the routine that an equation calls, if it calls one."""
    name = equation.params["name"] if equation.primitive.name == "jit" else ""
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


@routine
def undefined(mask: jax.Array) -> jax.Array:
    """`mask`, marked: whatever depends on one of its true entries is a fault."""
    return jnp.copy(mask)


@contextmanager
def replaced(samplers: Mapping[str, Sampler]) -> Iterator[None]:
    """While the calling thread traces, `jax.random` draws each law by its sampler."""
    _check_draws_are_replaced()
    with _replaced(samplers):
        yield


@contextmanager
def _replaced(samplers: Mapping[str, Sampler]) -> Iterator[None]:
    module = sys.modules[jax.random.uniform.__module__]
    check_key = stand_ins.private(module, "_check_prng_key")
    rates = []

    def note_rate(name: str, *arguments: object, **options: object) -> object:
        # JAX 0.10 rounds the rate to float32 before it draws. This is the last moment at which it is whole.
        if name == "poisson":
            rates.append(_caller(jax.random.poisson).f_locals["lam"])
        return check_key(name, *arguments, **options)

    def draw(law: str, *arguments: object, **options: object) -> jax.Array:
        given = _signature(law).bind(*arguments, **options).arguments
        values = [rates.pop()] if law == "poisson" else [given[name] for name in _LAWS[law][1]]
        return samplers[law](
            given["key"], _shape(law, given["shape"], values), np.dtype(given.get("dtype", bool)), *values
        )

    replacements = {name: partial(draw, law) for law, (name, _) in _LAWS.items()}
    for law in _LAWS:
        _signature(law)
    with stand_ins.standing_in(module, {**replacements, "_check_prng_key": note_rate}):
        yield


@cache
def _signature(law: str) -> inspect.Signature:
    return inspect.signature(stand_ins.private(sys.modules[jax.random.uniform.__module__], _LAWS[law][0]))


def _caller(function: Callable[..., object]):
    frame = inspect.currentframe()
    while frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame


def _shape(law: str, asked: Sequence[int] | None, parameters: Sequence[object]) -> tuple[int, ...]:
    own = np.broadcast_shapes(*map(np.shape, parameters))
    if asked is None:
        return own
    if np.broadcast_shapes(own, tuple(asked)) != tuple(asked):
        raise ValueError(f"jax.random.{law} was asked for the shape {asked}, and given parameters of shape {own}.")
    return tuple(asked)


@cache
def _check_draws_are_replaced() -> None:
    rate = 2.0**30 + 1  # which a float32 would round
    arguments = {"truncated_normal": (0.0, 1.0), "randint": ((), 0, 2), "poisson": (rate,), "binomial": (3.0, 0.5)}
    seen = {}

    def note(law: str, key: jax.Array, shape: tuple[int, ...], dtype: np.dtype, *parameters: object) -> jax.Array:
        seen[law] = parameters
        return jnp.zeros(shape, dtype)

    def draw_all(words: jax.Array) -> None:
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        for law in _LAWS:
            getattr(jax.random, law)(key, *arguments.get(law, ()))

    try:
        with stand_ins.afresh(), _replaced({law: partial(note, law) for law in _LAWS}):
            jax.make_jaxpr(draw_all)(np.zeros(2, np.uint32))
    except (AttributeError, LookupError, TypeError) as error:
        raise stand_ins.unsupported("the samplers of jax.random take other arguments") from error
    if seen.keys() != _LAWS.keys() or any(seen[law] != arguments[law] for law in ("poisson", "binomial")):
        raise stand_ins.unsupported("the samplers of jax.random could not be replaced")


def draws_without(jaxpr: Jaxpr, keyed: Sequence[bool]) -> bool:
    """Whether it makes a draw from a key that depends on none of the `keyed` inputs."""
    reached = {id(var) for var, mark in zip(jaxpr.invars, keyed, strict=True) if mark}
    for equation in jaxpr.eqns:
        marks = [id(var) in reached for var in equation.invars]
        if _is_draw(equation):
            if not marks[0]:
                return True
        elif any(draws_without(inner, _marks_inside(equation, inner, marks)) for inner in inner_programs(equation)):
            return True
        if any(marks):
            reached.update(map(id, equation.outvars))
    return False


def _is_draw(equation: JaxprEqn) -> bool:
    if not equation.invars or not jax.dtypes.issubdtype(equation.invars[0].aval.dtype, jax.dtypes.prng_key):
        return False
    return equation.primitive.name in ("random_bits", "random_gamma") or routine_of(equation) is not None


def _marks_inside(equation: JaxprEqn, inner: Jaxpr, marks: list[bool]) -> list[bool]:
    """A call, a loop's body or a branch gets the last operands of its equation. Of others, little is known."""
    test = equation.params.get("cond_jaxpr")
    count = len(inner.invars)
    if count > len(marks) or (test is not None and inner is test.jaxpr):
        return [any(marks)] * count
    return marks[len(marks) - count :]
