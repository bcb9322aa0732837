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

# Most of the calls in a trace are to these, which hold no generator.
_PLUMBING = (
    *(os.path.join(folder, "") for folder in (Path(jax.__file__).parent, Path(__file__).parents[1])),
    *(module.__file__ for module in (contextlib, enum, functools, inspect)),
    "<frozen",
)
_DEPTH = 5  # attributes and items, from a name in the code to a generator
_MOST_PARTS = 1000  # of one object, and of all that one frame leads to at one depth


class Watch:
    """Looks at what each function that is called can reach, and notes the state of every generator among that."""

    def __init__(self) -> None:
        self._called: str | None = None
        self._states: dict[np.random.Generator | np.random.RandomState, str] = {}
        self._seen: dict[int, object] = {}

    @property
    def used(self) -> str | None:
        """The generator that was drawn from, if any was."""
        moved = any(_state_of(generator) != state for generator, state in self._states.items())
        return "numpy.random" if moved else self._called

    def hear(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "c_call":
            if argument is os.urandom or isinstance(getattr(argument, "__self__", None), random.Random):
                self._called = self._called or "Python's random"
        elif event == "call" and not frame.f_code.co_filename.startswith(_PLUMBING):
            self._look_round(frame)

    def _look_round(self, frame: FrameType) -> None:
        names = frame.f_code.co_names
        reached = [*frame.f_locals.values(), *(frame.f_globals.get(name) for name in names)]
        for _ in range(_DEPTH):
            reached = [part for value in reached for part in self._parts(value, names)][:_MOST_PARTS]

    def _parts(self, value: object, names: tuple[str, ...]) -> list[object]:
        kind = type(value)
        if value is np.random.default_rng:
            self._called = "numpy.random"
        if issubclass(kind, ModuleType | type):
            attributes = vars(value)
            return [attributes[name] for name in names if name in attributes]
        if id(value) in self._seen or kind is FunctionType or str(kind.__module__).startswith("jax"):
            return []
        self._seen[id(value)] = value
        if issubclass(kind, np.random.Generator | np.random.RandomState):
            self._states.setdefault(value, _state_of(value))
            return []
        return gc.get_referents(value)[:_MOST_PARTS]


def _state_of(generator: np.random.Generator | np.random.RandomState) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.get_state(legacy=False))


@contextlib.contextmanager
def watching() -> Iterator[Watch]:
    watch, profiler = Watch(), sys.getprofile()
    sys.setprofile(watch.hear)
    try:
        yield watch
    finally:
        if hasattr(profiler, "enable"):  # cProfile's
            profiler.enable()
        else:
            sys.setprofile(profiler)
