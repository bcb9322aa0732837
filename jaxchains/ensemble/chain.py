"""A user's own Markov chain."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.stepping import chain_kernel


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    """A Markov chain on any pytree of arrays, given by a JAX function for one chain.

    Args:
        step: `step(key, state) -> state`. A further parameter named `t` receives the time of `state`,
            0 on the first step; one named `params` receives `params`.
        start: A state, or a function `start(key) -> state`, which may take `params` too.
        params: Any pytree of numbers. Other values of the same shapes need no new compilation.

    The rest is optional knowledge for `tv_curve`, which tests it and then relies on it:
        stationary: `stationary(key) -> state`, a draw from the stationary law.
        coupled_step: `coupled_step(key, x, y) -> x, y`, which moves each state as `step` does, and draws them
            together. By default both are stepped with the same key.
        extremes: `(bottom, top)`, of an order on the states that `step` keeps when given the same key.
        stopping: `(watch, memory)`, a strong stationary time. `watch(key, state, memory) -> memory, stopped` gets
            the key and the state that each step gets.
    """

    step: Callable[..., PyTree]
    start: Any
    _: KW_ONLY
    params: PyTree = None
    stationary: Callable[..., PyTree] | None = None
    coupled_step: Callable[..., tuple[PyTree, PyTree]] | None = None
    extremes: tuple[PyTree, PyTree] | None = None
    stopping: tuple[Callable[..., tuple[PyTree, Any]], PyTree] | None = None

    wants_x64 = True

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise TypeError(f"step must be a function step(key, state) -> state, not {self.step!r}.")
        for name, form in (("stationary", "(key) -> state"), ("coupled_step", "(key, x, y) -> x, y")):
            if (given := getattr(self, name)) is not None and not callable(given):
                raise TypeError(f"{name} must be a function {name}{form}, not {given!r}.")
        for name, form in (("extremes", "(bottom, top)"), ("stopping", "(watch, memory)")):
            if (given := getattr(self, name)) is not None and not (isinstance(given, tuple | list) and len(given) == 2):
                raise TypeError(f"{name} must be a pair {form}, not {given!r}.")

    def __repr__(self) -> str:
        return f"Chain({getattr(self.step, '__name__', type(self.step).__name__)})"

    def prepare(self, start: Any = None, start_law: Any = None, params: PyTree = None) -> Prepared:
        if start_law is not None:
            raise TypeError("start_law= is for a FiniteChain. Give a Chain a function start(key) instead.")
        params = as_arrays(self.params if params is None else params, "params")
        return Prepared(*chain_kernel(self.step, "step", self.start if start is None else start, params), params)
