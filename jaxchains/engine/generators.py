"""Noticing that a function draws from NumPy's or Python's generators, which would run only while it is traced."""

import contextlib
import enum
import functools
import gc
import inspect
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, FunctionType, ModuleType

import jax
import numpy as np

Generator = np.random.Generator | np.random.RandomState | random.Random

# Most of the calls in a trace are to these, which hold no generator.
_PLUMBING = (
    *(os.path.join(folder, "") for folder in (Path(jax.__file__).parent, Path(__file__).parents[1])),
    *(inspect.getfile(module) for module in (contextlib, enum, functools, inspect)),
    "<frozen",
)
_DEPTH = 6  # attributes and items, from a name in the code to a generator
_MOST_PARTS = 10_000  # that one frame leads to at one depth


def is_watched(file: str) -> bool:
    return not file.startswith(_PLUMBING)


class Watch:
    """Looks at what each function that is called can reach, and notes the state of every generator among that."""

    def __init__(self) -> None:
        self._made_one = False
        self._states: dict[Generator, str] = {}
        self._seen: dict[int, object] = {}

    @property
    def saw_a_draw(self) -> bool:
        return self._made_one or any(_state_of(generator) != state for generator, state in self._states.items())

    def hear(self, frame: FrameType, event: str, argument: object) -> None:
        file = frame.f_code.co_filename
        if file.startswith(_PLUMBING) or event != "call":
            return
        if file == random.__file__:  # which is also where NumPy gets a fresh seed
            self._made_one = True
        names = frame.f_code.co_names
        reached = [*frame.f_locals.values(), *(frame.f_globals.get(name) for name in names)]
        for _ in range(_DEPTH):
            reached = [part for value in reached for part in self._parts(value, names)][:_MOST_PARTS]

    def _parts(self, value: object, names: tuple[str, ...]) -> list[object]:
        kind = type(value)
        if value is np.random.default_rng or value is os.urandom:
            self._made_one = True
        if issubclass(kind, ModuleType | type):
            attributes = vars(value)
            return [attributes[name] for name in names if name in attributes]
        if id(value) in self._seen or kind is FunctionType or str(kind.__module__).startswith("jax"):
            return []
        self._seen[id(value)] = value
        if issubclass(kind, Generator) and kind is not random.SystemRandom:
            self._states[value] = _state_of(value)  # type: ignore[index, arg-type]
            return []
        return gc.get_referents(value)


def _state_of(generator: Generator) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return repr(generator.get_state(legacy=False))
    return repr(generator.getstate())


@contextlib.contextmanager
def watching() -> Iterator[Watch]:
    # Python's hook for debuggers is the quicker one, unless a debugger has it.
    get_hook, set_hook = (sys.getprofile, sys.setprofile) if sys.gettrace() else (sys.gettrace, sys.settrace)
    watch, previous = Watch(), get_hook()
    set_hook(watch.hear)
    try:
        yield watch
    finally:
        set_hook(previous if callable(previous) else None)  # type: ignore[arg-type]
