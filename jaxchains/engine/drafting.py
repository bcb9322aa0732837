"""Tracing a user's function: at which precision, with which draws, and whether all its randomness is its key's."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxchains.backend import dependence, draws, overflow, stand_ins, widening
from jaxchains.backend.code import Draft, Form
from jaxchains.backend.fingerprints import not_traced_again, numbers_in, outline
from jaxchains.backend.settings import x64_is_raised
from jaxchains.engine import generators
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.random import Keys
from jaxchains.engine.samplers import SAMPLERS, counts

_cleared: set[tuple[str, Hashable]] = set()  # the jitted helpers of libraries, which need watching only once


class Call(NamedTuple):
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


class _Unrepeatable(ValueError):
    """A function has random numbers that do not come from its key."""


def draft_and_form(call: Call, float32: bool) -> tuple[Draft, Form]:
    """Its draft, and what is still to be done to that. With `float32`, its floats need not have 64 bits."""
    if not x64_is_raised():
        return _vetted(call), Form.CHECKED

    # With x64 off, a 64-bit integer would meet float32s, and an array of them would be cut short.
    if float32 and not any(leaf.dtype == np.int64 for leaf in jax.tree.leaves(call.examples)):
        draft = _with_x64_off(call)
        if draft and not _draws_counts(draft) and all(array.dtype != np.int32 for array in draft.constants):
            return draft, Form.WIDE_INTEGERS

    try:
        wide = _vetted(call)
    except _Unrepeatable:
        raise
    except Exception:  # it may count on x64 being off, as by giving `cond` a float32 and a Python number
        if not (draft := _with_x64_off(call)):
            raise
    else:
        if not (widening.changed_by_x64(wide.jaxpr) and (draft := _with_x64_off(call))):
            return wide, Form.WIDE_FLOATS if _draws_counts(wide) else Form.CHECKED
    return draft, Form.WIDE_INTEGERS if float32 and not _draws_counts(draft) else Form.WIDENED


def _with_x64_off(call: Call) -> Draft | None:
    """None if it cannot be traced so. Then what happens with x64 on decides."""
    try:
        with jax.enable_x64(False):
            return _vetted(call)
    except _Unrepeatable:
        raise
    except Exception:
        return None


def _draws_counts(draft: Draft) -> bool:
    """Then all its floats get 64 bits: the chance behind a count is often tiny, and the draw costs far more."""
    return not counts.ROUTINES.isdisjoint(draws.routines_in(draft.jaxpr))


def _vetted(call: Call) -> Draft:
    """Its draft, if all its random numbers come from its key."""
    with draws.replaced(SAMPLERS), overflow.in_powers(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scatter inputs have incompatible types")  # x64 brings it on
        with stand_ins.afresh():
            draft = _draft(call)
            # Watching is slow, so it is done on a second trace, for which JAX remembers its own functions.
            again = _watched_draft(call)
        cached = not_traced_again(draft.jaxpr, again.jaxpr)
        unseen = {(file, outline(inner)) for file, inner in cached if generators.is_watched(file)}
        if unseen - _cleared:
            with stand_ins.afresh():
                again = _watched_draft(call)
            _cleared.update((file, program) for file, program in unseen if "site-packages" in file)

    if not isinstance(call.examples[0], Keys):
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


def _watched_draft(call: Call) -> Draft:
    with generators.watching() as watch:
        draft = _draft(call)
    if watch.saw_a_draw:
        raise _Unrepeatable(
            f"{call.name} draws from NumPy's or Python's generator. That would run once, and give every chain the same "
            "number at every step. Draw with jax.random from a key, or draw a fixed array beforehand."
        )
    return draft


def _draft(call: Call) -> Draft:
    def apply(params: PyTree, t: jax.Array, *arguments: PyTree) -> PyTree:
        given = [value.as_jax() if isinstance(value, Keys) else value for value in arguments]
        extras = {"t": t, "params": params}
        return call.function(*given, **{key: extras[key] for key in call.extras})

    def as_jax_has_it(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype))

    time = jax.ShapeDtypeStruct((), np.int64)
    inputs = jax.tree.map(as_jax_has_it, (call.params, time, *call.examples))
    closed, output = jax.make_jaxpr(apply, return_shape=True)(*inputs)
    return Draft(closed.jaxpr, list(closed.consts), jax.tree.structure(output))
