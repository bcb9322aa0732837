"""Users' functions, traced afresh on each call and recognised by the program that they make.

`jit` knows a function by its identity, so it would keep the old value of a global. Here an unchanged
program finds its compiled code again, and the arrays that it closes over are inputs to that code.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxchains.backend.fingerprints import contents, equations, is_key, outline
from jaxchains.engine import constants
from jaxchains.engine.protocols import PyTree, pytree, static
from jaxchains.engine.random import Keys

KEY = Keys(jax.ShapeDtypeStruct((), np.uint32), jax.ShapeDtypeStruct((), np.uint32))
_TIME = jax.ShapeDtypeStruct((), np.int32)
_TRACES = itertools.count()


@dataclass(frozen=True)
class _Code:
    fingerprint: Hashable
    output_tree: Any
    takes_time: bool
    takes_params: bool
    jaxpr: Any = field(compare=False)

    def run(self, constants: list[Any], *arguments: PyTree) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, constants, *jax.tree.leaves(arguments))


@pytree
class Traced:
    """A user's function of one chain, applied to blocks with the chains on axis 0."""

    constants: list[Any]
    params: PyTree
    code: _Code = static()

    def __call__(self, *arguments: PyTree, t: Any = 0) -> PyTree:
        arguments = tuple(value.per_chain() if isinstance(value, Keys) else value for value in arguments)
        shared = partial(self.code.run, self.constants, self.params, jax.numpy.asarray(t, np.int32))
        return self.code.output_tree.unflatten(jax.vmap(shared)(*arguments))

    @property
    def output(self) -> PyTree:
        """The shapes and dtypes that it returns for one chain."""
        return self.code.output_tree.unflatten([_shape_of(var) for var in self.code.jaxpr.outvars])

    @property
    def reads_state(self) -> bool:
        """Whether anything looks at its last argument, if that is one array."""
        jaxpr = self.code.jaxpr
        used = [*jaxpr.outvars, *(var for equation in jaxpr.eqns for var in equation.invars)]
        return any(var is jaxpr.invars[-1] for var in used)

    @property
    def footprint(self) -> int:
        return _footprint(self.code, len(jax.tree.leaves(self.params)) + 1)


def trace(function: Callable[..., Any], name: str, examples: dict[str, PyTree], params: PyTree) -> Traced:
    """Trace `function(*examples.values())`, passing `t` and `params` if it has parameters of those names."""
    extras = _extra_parameters(function, name, list(examples), params)
    params = params if "params" in extras else None

    def call(native_keys: bool, params: PyTree, t: jax.Array, *arguments: PyTree) -> PyTree:
        given = [value.as_jax(native_keys) if isinstance(value, Keys) else value for value in arguments]
        return function(*given, **{key: {"t": t, "params": params}[key] for key in extras})

    def attempt(native_keys: bool) -> Traced:
        closed, output = jax.make_jaxpr(partial(call, native_keys), return_shape=True)(
            params, _TIME, *examples.values()
        )
        code = _Code(outline(closed.jaxpr), jax.tree.structure(output), "t" in extras, "params" in extras, closed.jaxpr)
        return Traced(list(closed.consts), params, code)

    constants.refresh(function)
    # A new context makes JAX trace again even the helpers that the user has jitted.
    with _fresh_context()(next(_TRACES)):
        try:
            traced = attempt(native_keys := False)
        except NotImplementedError:  # jax.random.poisson accepts no other type of key
            traced = attempt(native_keys := True)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                f"{name} must be written in JAX, since it runs on many chains at once: use jax.numpy for NumPy "
                f"and math, and jnp.where for `if`. JAX reports: {error}"
            ) from error
        if "key" in examples and _numbers(traced) != _numbers(attempt(native_keys)):
            raise ValueError(
                f"{name} changes from one call to the next. A generator such as numpy.random would run once, "
                "and give every chain the same number: draw with jax.random from the key."
            )
    return traced


def with_params(tree: PyTree, params: PyTree) -> PyTree:
    """A kernel or observer whose functions get other `params` of the same shapes."""

    def swap(node: Any) -> Any:
        return replace(node, params=params) if isinstance(node, Traced) and node.code.takes_params else node

    return jax.tree.map(swap, tree, is_leaf=lambda node: isinstance(node, Traced))


def uses_params(tree: PyTree) -> bool:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Traced))
    return any(isinstance(node, Traced) and node.code.takes_params for node in nodes)


def as_arrays(tree: PyTree, name: str) -> PyTree:
    """A user's numbers in the dtypes that JAX will give them, refusing any that would not survive that."""

    def convert(leaf: Any) -> np.ndarray:
        if is_key(leaf):
            raise TypeError(f"{name} must not hold a random key: every step is given a fresh one.")
        array = np.asarray(leaf)
        if array.dtype.kind in "OSUMm":
            raise TypeError(f"{name} must hold only numbers and arrays of at most 64 bits, not {leaf!r}.")
        with np.errstate(over="ignore"):
            narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        lost = narrow != array if array.dtype.kind in "iu" else np.isinf(narrow) != np.isinf(array)
        if lost.any():
            raise ValueError(
                f"{name} holds {array[lost].flat[0]}, which does not fit in {narrow.dtype}. "
                "Switch on 64-bit numbers with jax.config.update('jax_enable_x64', True)."
            )
        return narrow

    return jax.tree.map(convert, tree)


def _extra_parameters(function: Any, name: str, arguments: list[str], params: PyTree) -> list[str]:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-ins have none
        return []
    extras = [key for key in list(signature.parameters)[len(arguments) :] if key in ("t", "params")]
    extras = [key for key in extras if key not in getattr(function, "keywords", ())]  # fixed by a partial
    if params is None and "params" in extras:
        if signature.parameters["params"].default is inspect.Parameter.empty:
            raise TypeError(f"{name} has a parameter named params, but no params= were given.")
        extras.remove("params")
    try:
        signature.bind(*arguments, **dict.fromkeys(extras))
    except TypeError:
        raise TypeError(
            f"{name} must take ({', '.join(arguments)}), and after that only parameters named t and params; "
            f"it takes {signature}."
        ) from None
    return extras


@cache
def _fresh_context() -> Any:
    return jax.make_user_context()


def _shape_of(var: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype)


def _numbers(traced: Traced) -> list[bytes]:
    """Every number that was fixed when the function was traced."""
    jaxpr = traced.code.jaxpr
    used = [*jaxpr.outvars, *(var for equation in equations(jaxpr) for var in equation.invars)]
    return list(map(contents, [*traced.constants, *(var.val for var in used if hasattr(var, "val"))]))


@lru_cache(maxsize=256)
def _footprint(code: _Code, shared_inputs: int) -> int:
    """Bytes per chain of the largest array, found by following a batch of a telltale size."""
    batch = 8191
    shapes = [_shape_of(var) for var in code.jaxpr.invars]
    batched = [jax.ShapeDtypeStruct((batch, *one.shape), one.dtype) for one in shapes[shared_inputs:]]
    fixed = [_shape_of(var) for var in code.jaxpr.constvars]
    jaxpr = jax.make_jaxpr(jax.vmap(code.run, (None, None, 0)))(fixed, shapes[:shared_inputs], batched).jaxpr
    variables = [*jaxpr.invars, *(var for equation in equations(jaxpr) for var in equation.outvars)]
    avals = [var.aval for var in variables if batch in getattr(var.aval, "shape", ())]
    return max([4, *(math.prod(aval.shape) // batch * aval.dtype.itemsize for aval in avals)])
