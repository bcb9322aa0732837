"""Users' functions, traced afresh on each call and recognised by the program that they make.

`jit` knows a function by its identity, so it would keep the old value of a global. Here an unchanged
program finds its compiled code again, and the arrays that it closes over are inputs to that code.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend import dependence, draws, overflow, stand_ins, widening
from jaxchains.backend.code import Code, Draft, Form, Outputs, finished
from jaxchains.backend.fingerprints import files_not_traced_again, numbers_in
from jaxchains.engine import generators, precision
from jaxchains.engine.precision import Precision
from jaxchains.engine.protocols import PyTree, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.engine.samplers import SAMPLERS, counts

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
    def drawn_outputs(self) -> list[bool]:
        """For a function of a key alone: which of the arrays that it returns depend on that."""
        keyed = [False] * (len(self.code.jaxpr.invars) - len(KEY)) + [True] * len(KEY)
        return dependence.outputs_reached(self.code.jaxpr, keyed)[: len(jax.tree.leaves(self.output))]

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
    seeded: Sequence[bool]

    @property
    def inputs(self) -> PyTree:
        return self.params, jax.ShapeDtypeStruct((), np.int32), *self.examples


def trace(
    function: Callable[..., PyTree],
    name: str,
    examples: dict[str, PyTree],
    params: PyTree,
    *,
    float32: bool = False,
    seeded: Sequence[bool] = (),
) -> Traced:
    """Trace `function(*examples.values())`, passing `t` and `params` if it has parameters of those names.

    It works in 64 bits. With `float32`, its floats need not. `seeded` says which arrays of the state were drawn
    for each chain, and so may be made into keys.
    """
    extras = _extra_parameters(function, name, list(examples), params)
    call = _Call(function, name, extras, params if "params" in extras else None, list(examples.values()), seeded)
    try:
        draft, form = _draft_and_form(call, float32)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            f"{name} must be written in JAX, since it runs on many chains at once: use jax.numpy for NumPy "
            f"and math, and jnp.where for `if`. JAX reports: {error}"
        ) from error
    inputs = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(call.inputs))
    code = finished(draft, form, inputs, fixed_inputs=len(jax.tree.leaves(call.params)) + 1)
    return Traced(draft.constants, call.params, code, name, "t" in extras, "params" in extras)


def _draft_and_form(call: _Call, float32: bool) -> tuple[Draft, Form]:
    if precision.current.get() is Precision.AS_WRITTEN:
        return _as_written(call), Form.AS_WRITTEN
    if precision.current.get() is Precision.USERS:
        return _vetted(call), Form.CHECKED
    # With x64 off, a 64-bit integer would meet float32s, and an array of them would be cut short.
    if float32 and not any(leaf.dtype == np.int64 for leaf in jax.tree.leaves(call.examples)):
        with suppress(OverflowError), jax.enable_x64(False):  # a Python integer may be too large for that
            draft = _vetted(call)
            if not _draws_counts(draft) and all(array.dtype != np.int32 for array in draft.constants):
                return draft, Form.WIDE_INTEGERS
    if wide_draft := _in_64_bits(call):
        return wide_draft, Form.WIDE_FLOATS if _draws_counts(wide_draft) else Form.CHECKED
    with jax.enable_x64(False):
        draft = _vetted(call)
    return draft, Form.WIDE_INTEGERS if float32 and not _draws_counts(draft) else Form.WIDENED


def _draws_counts(draft: Draft) -> bool:
    """Then all its floats get 64 bits: the chance behind a count is often tiny, and the draw costs far more."""
    return not counts.ROUTINES.isdisjoint(draws.routines_in(draft.jaxpr))


def _in_64_bits(call: _Call) -> Draft | None:
    """None for a function that counts on x64 being off, as by giving `cond` a float32 and a Python number."""
    try:
        draft = _vetted(call)
    except _Unrepeatable:
        raise
    except Exception:  # if it is the user's own, the trace with x64 off raises it again
        return None
    return None if widening.changed_by_x64(draft.jaxpr) else draft


class _Unrepeatable(ValueError):
    """A function has random numbers that do not come from its key."""


def _vetted(call: _Call) -> Draft:
    """Its draft, if all its random numbers come from its key."""
    with draws.replaced(SAMPLERS), overflow.in_powers(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scatter inputs have incompatible types")  # x64 brings it on
        with stand_ins.afresh():
            draft = _draft(call)
            # Watching is slow, so it is done on a second trace, for which JAX remembers its own functions.
            again = _watched_draft(call)
        if any(map(generators.is_watched, files_not_traced_again(draft.jaxpr, again.jaxpr))):
            with stand_ins.afresh():
                again = _watched_draft(call)

    if call.examples[0] is not KEY:
        return draft  # with no key, it may well use a fixed one, as for a random projection
    if numbers_in(draft.jaxpr, draft.constants) != numbers_in(again.jaxpr, again.constants):
        raise _Unrepeatable(
            f"{call.name} changes from one call to the next. It runs in Python only once, which would give every "
            "chain the same number: draw with jax.random from the key, and keep the rest in the state."
        )
    params, t, _, *others = jax.tree.map(lambda _: False, call.inputs)
    keyed = jax.tree.leaves((params, t, Keys(True, True), call.seeded or others))
    if dependence.draws_without(draft.jaxpr, keyed):
        raise _Unrepeatable(
            f"{call.name} draws from a key that is not the one it is given, which would give every chain the same "
            "number. Make its keys from its first argument with jax.random.split. For a random environment, draw an "
            "array beforehand, or let a function start(key) put a seed in the state."
        )
    return draft


def _watched_draft(call: _Call) -> Draft:
    with generators.watching() as watch:
        draft = _draft(call)
    if watch.saw_a_draw:
        raise _Unrepeatable(
            f"{call.name} draws from NumPy's or Python's generator. That would run once, and give every chain the same "
            "number at every step. Draw with jax.random from a key, or draw a fixed array beforehand."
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
