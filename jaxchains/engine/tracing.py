"""Users' functions, traced afresh on each call and recognised by the program that they make.

`jit` knows a function by its identity, so it would keep the old value of a global. Here an unchanged
program finds its compiled code again, and the arrays that it closes over are inputs to that code.
"""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import draws, stand_ins, widening
from jaxchains.backend.code import Code, Draft, Form, Outputs, finished
from jaxchains.backend.fingerprints import numbers_in
from jaxchains.engine import generators, precision
from jaxchains.engine.precision import Precision
from jaxchains.engine.protocols import PyTree, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.engine.samplers import SAMPLERS

KEY = Keys(jax.ShapeDtypeStruct((), np.uint32), jax.ShapeDtypeStruct((), np.uint32))


@pytree
class Traced:
    """A user's function of one chain, applied to blocks with the chains on axis 0."""

    constants: list[Any]
    params: PyTree
    code: Code = static()
    name: str = static()
    takes_time: bool = static()
    takes_params: bool = static()

    def __call__(self, *arguments: PyTree, t: Any = 0) -> PyTree:
        return self.checked(*arguments, t=t).value

    def checked(self, *arguments: PyTree, t: Any = 0) -> Outputs:
        """Its value for each chain, with what went wrong in making that."""
        arguments = tuple(value.per_chain() if isinstance(value, Keys) else value for value in arguments)
        shared = partial(self.code.run, self.constants, self.params, jnp.asarray(t, np.int32))
        return jax.vmap(shared)(*arguments)

    @property
    def output(self) -> PyTree:
        """The shapes and dtypes that it returns for one chain."""
        return self.code.outputs.value

    @property
    def can_fail(self) -> bool:
        return self.code.outputs.fault is not None

    @property
    def footprint(self) -> int:
        return self.code.footprint(len(self.constants) + len(jax.tree.leaves(self.params)) + 1)


class _Call(NamedTuple):
    """A function, and what it is to be given."""

    function: Callable[..., PyTree]
    name: str
    extras: list[str]  # those of t and params that it takes
    params: PyTree
    examples: list[PyTree]

    @property
    def inputs(self) -> PyTree:
        return self.params, jax.ShapeDtypeStruct((), np.int32), *self.examples


def trace(
    function: Callable[..., PyTree], name: str, examples: dict[str, PyTree], params: PyTree, in_32_bits: bool = False
) -> Traced:
    """Trace `function(*examples.values())`, passing `t` and `params` if it has parameters of those names.

    It works in 64 bits unless asked for 32, which it then has only if the user has x64 off.
    """
    extras = _extra_parameters(function, name, list(examples), params)
    call = _Call(function, name, extras, params if "params" in extras else None, list(examples.values()))
    try:
        draft, form = _draft_and_form(call, in_32_bits)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"{name} must be written in JAX, since it runs on many chains at once: use jax.numpy for NumPy "
            f"and math, and jnp.where for `if`. JAX reports: {error}"
        ) from error
    inputs = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(call.inputs))
    code = finished(draft, form, inputs, fixed_inputs=len(jax.tree.leaves(call.params)) + 1)
    return Traced(draft.constants, call.params, code, name, "t" in extras, "params" in extras)


def _draft_and_form(call: _Call, in_32_bits: bool) -> tuple[Draft, Form]:
    if precision.current.get() is Precision.AS_WRITTEN:
        return _as_written(call), Form.AS_WRITTEN
    if precision.current.get() is Precision.USERS:
        return _vetted(call), Form.CHECKED
    if not in_32_bits and (draft := _in_64_bits(call)):
        return draft, Form.CHECKED
    with jax.enable_x64(False):
        return _vetted(call), Form.CHECKED if in_32_bits else Form.WIDENED


def _in_64_bits(call: _Call) -> Draft | None:
    """None for a function that counts on x64 being off, as by giving `cond` a float32 and a Python number."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "scatter inputs have incompatible types")
            draft = _vetted(call)
    except _Unrepeatable:
        raise
    except Exception:  # if it is the user's own, the trace with x64 off raises it again
        return None
    return None if widening.changed_by_x64(draft.jaxpr) else draft


class _Unrepeatable(ValueError):
    """A function has random numbers that do not come from its key."""


def _vetted(call: _Call) -> Draft:
    with stand_ins.afresh(), draws.replaced(SAMPLERS):
        with generators.watching() as watch:
            draft = _draft(call)
        if watch.used:
            raise _Unrepeatable(
                f"{call.name} draws from {watch.used}. That would run once, and give every chain the same number at "
                "every step. Draw with jax.random from a key, or draw a fixed array beforehand."
            )
        if call.examples[0] is not KEY:
            return draft
        if numbers_in(draft.jaxpr, draft.constants) != numbers_in(*_draft(call)[:2]):
            raise _Unrepeatable(
                f"{call.name} changes from one call to the next. It runs in Python only once, which would give every "
                "chain the same number: draw with jax.random from the key, and keep the rest in the state."
            )
    params, t, _, *others = jax.tree.map(lambda _: False, call.inputs)
    if draws.draws_without(draft.jaxpr, jax.tree.leaves((params, t, Keys(True, True), others))):
        raise _Unrepeatable(
            f"{call.name} draws from a key that is not the one it is given, which would give every chain the same "
            "number. Make all its keys from its first argument with jax.random.split, or draw a fixed array beforehand."
        )
    return draft


def _as_written(call: _Call) -> Draft:
    with stand_ins.afresh():
        try:
            return _draft(call, native_keys=False)
        except NotImplementedError:  # jax.random.poisson accepts no other type of key
            return _draft(call)


def _draft(call: _Call, native_keys: bool = True) -> Draft:
    def apply(params: PyTree, t: jax.Array, *arguments: PyTree) -> PyTree:
        given = [value.as_jax(native_keys) if isinstance(value, Keys) else value for value in arguments]
        extras = {"t": t, "params": params}
        return call.function(*given, **{key: extras[key] for key in call.extras})

    def as_jax_has_it(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype))

    time = jax.ShapeDtypeStruct((), np.int32 if precision.current.get() is Precision.AS_WRITTEN else np.int64)
    inputs = jax.tree.map(as_jax_has_it, (call.params, time, *call.examples))
    closed, output = jax.make_jaxpr(apply, return_shape=True)(*inputs)
    return Draft(closed.jaxpr, list(closed.consts), jax.tree.structure(output))


def with_params(tree: PyTree, params: PyTree) -> PyTree:
    """A kernel or observer whose functions get other `params` of the same shapes."""

    def swap(node: Any) -> Any:
        return replace(node, params=params) if isinstance(node, Traced) and node.takes_params else node

    return jax.tree.map(swap, tree, is_leaf=lambda node: isinstance(node, Traced))


def uses_params(tree: PyTree) -> bool:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Traced))
    return any(isinstance(node, Traced) and node.takes_params for node in nodes)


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
