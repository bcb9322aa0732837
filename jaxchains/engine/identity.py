"""Digests by which another process, now or later, can tell whether it is running the same thing."""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxchains.backend.fingerprints import contents, fingerprint, is_key
from jaxchains.backend.hardware import usual_rules
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.program import Program
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.random import Keys
from jaxchains.engine.reducer import Reducer, Slots

DIGEST = "sha256:"
PROGRAM, SCHEDULE = "the model's program", "the schedule"
_programs: WeakKeyDictionary[Program, tuple[str, str]] = WeakKeyDictionary()


def of_job(kernel: Kernel, reducer: Reducer, program: Program) -> dict[str, str]:
    """Digests that do not depend on the size of a block, each under the name that a user knows it by."""
    if program not in _programs:
        _programs[program] = _traced(_moves, kernel, None), _traced(_watches, kernel, reducer)
    moves, watches = _programs[program]
    return {
        PROGRAM: moves,
        "the model's numbers (its tables, start, params or constants)": of_numbers(kernel),
        "what is observed": watches + of_numbers(reducer),
    }


def of_numbers(tree: PyTree) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(f"{np.shape(leaf)}".encode())
        digest.update(repr(leaf).encode() if isinstance(leaf, range) else contents(leaf))
    return DIGEST + digest.hexdigest()


def of_argument(value: Any) -> Any:
    """Small values as they are, and long ones as digests. Models and functions are known by the runs they make."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_key(value):
        if value.size > 8 and value.dtype.kind in "biufc":
            return of_numbers(np.asarray(value))
        value = value.tolist()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return _brief([[str(key), of_argument(value[key])] for key in sorted(value, key=str)])
    if isinstance(value, list | tuple | range):
        return _brief(list(map(of_argument, value)))
    if isinstance(value, float):
        return value if value == value else "nan"
    return "a function" if callable(value) else f"a {type(value).__name__}"


def _brief(items: list[Any]) -> Any:
    return items if len(text := repr(items)) <= 80 else of_text(text)


def of_text(text: str) -> str:
    return DIGEST + hashlib.sha256(text.encode()).hexdigest()


def _moves(kernel: Kernel, _: None, keys: Keys, slots: Slots, t: jax.Array) -> PyTree:
    block = kernel.step(kernel.start(keys), kernel.draw(keys), t)
    return block, kernel.show(block), kernel.finished(block), kernel.faulty(block)


def _watches(kernel: Kernel, reducer: Reducer, keys: Keys, slots: Slots, t: jax.Array) -> PyTree:
    states = kernel.show(kernel.start(keys))
    memory = reducer.update(reducer.start(states), states, t)
    return reducer.row(memory, states, slots, t), reducer.keep(memory, states), reducer.satisfied(memory)


@usual_rules()
def _traced(function: Callable[..., PyTree], kernel: Kernel, reducer: Reducer | None) -> str:
    words, live = (jax.ShapeDtypeStruct((kernel.lanes,), dtype) for dtype in (np.uint32, bool))
    closed = jax.make_jaxpr(function)(kernel, reducer, Keys(np.uint32(0), words), Slots(words, live), np.int32(0))
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(fingerprint(closed)))
    return of_text(text)
