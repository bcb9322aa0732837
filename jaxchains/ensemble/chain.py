"""A user's own Markov chain, and the kernel that applies it to blocks."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.hardware import on_cpu, stored
from jaxchains.engine.protocols import Kernel, PyTree, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.engine.rewriting import with_writes
from jaxchains.engine.tracing import KEY, Traced, as_arrays, trace
from jaxchains.ensemble.model import Prepared

_FEW = 16  # a step writes few of its numbers if it is one in so many


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    """A Markov chain on any pytree of arrays, given by a JAX function for one chain.

    Args:
        step: `step(key, state) -> state`. A further parameter named `t` receives the time of `state`,
            0 on the first step; one named `params` receives `params`.
        start: A state, or a function `start(key) -> state`, which may take `params` too.
        params: Any pytree of numbers. Other values of the same shapes need no new compilation.

    The rest is optional knowledge for `tv_curve`, which takes it on trust:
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


def chain_kernel(
    step: Any, name: str, start: Any, params: PyTree, state_of: Callable[[PyTree], PyTree] = lambda output: output
) -> tuple["ChainKernel", PyTree, Any]:
    """The kernel of a user's step, the shapes of its state, and its start as a result records it."""
    if callable(start):
        origin = trace(start, "start", {"key": KEY}, params)
        state, record = origin.output, "random"
    else:
        origin = record = as_arrays(start, "start")
        state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), origin)
    if not jax.tree.leaves(state):
        raise ValueError(f"start must hold at least one number, not {start!r}.")

    # The start takes the dtypes that the step returns, so start=0 suits a walk on the reals.
    for _ in range(2 + len(jax.tree.leaves(state))):
        move = trace(step, name, {"key": KEY, "state": state}, params)
        returned = state_of(move.output)
        check_same_shape(state, returned, name)
        if returned == state:
            break
        state = returned
    else:
        raise TypeError(f"{name} must keep the state's dtypes, but keeps changing them (last to {state}).")
    _check_start_fits(origin, state, name)
    dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(state))
    return ChainKernel(origin if isinstance(origin, Traced) else cast(origin, dtypes), move, dtypes), state, record


@pytree
class ChainKernel(Kernel):
    origin: Traced | PyTree
    move: Traced
    dtypes: tuple[Any, ...] = static()

    @property
    def chain_axis(self) -> int:
        return 0

    @property
    def footprint(self) -> int:
        return max(self.move.footprint, self.origin.footprint if isinstance(self.origin, Traced) else 0)

    def start(self, keys: Keys) -> PyTree:
        if isinstance(self.origin, Traced):
            return cast(self.origin(keys), self.dtypes)
        return jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, keys.low.shape), self.origin)

    def step(self, block: PyTree, noise: Keys, t: jax.Array) -> PyTree:
        return cast(self.move(noise, block, t=t), self.dtypes)

    def faulty(self, block: PyTree) -> jax.Array | None:
        masks = [jnp.isnan(leaf).any(axis=range(1, leaf.ndim)) for leaf in _inexact(block)]
        return reduce(jnp.logical_or, masks) if masks else None

    def checked_step(self, block: PyTree, noise: Keys, t: jax.Array) -> tuple[PyTree, jax.Array | None]:
        """A step that changes a few numbers of a large state has only those checked, until one is not finite."""
        if not on_cpu():
            return super().checked_step(block, noise, t)
        moved, written = with_writes(lambda block: self.step(block, noise, t), block)
        moved, written, chains = stored(moved), _inexact(written), len(noise.low)
        if sum(leaf.size for leaf in _inexact(block)) < _FEW * max(chains, sum(part.size for part in written)):
            return moved, self.faulty(moved)
        finite = jnp.array([jnp.isfinite(part).all() for part in written]).all()
        return moved, jax.lax.cond(finite, lambda: jnp.zeros(chains, bool), lambda: self.faulty(moved))

    def describe_fault(self, block: PyTree, slot: int) -> str:
        state = jax.tree.map(lambda leaf: leaf[slot], block)
        path, leaf = next(item for item in jax.tree.leaves_with_path(state) if jnp.isnan(item[1]).any())
        return (
            f"state{jax.tree_util.keystr(path)} is NaN: {np.array2string(np.asarray(leaf), threshold=8)}. Look "
            "for 0/0, inf - inf, or the log or root of a negative number, and guard it with jnp.where."
        )


def _inexact(tree: PyTree) -> list[jax.Array]:
    return [leaf for leaf in map(jnp.asarray, jax.tree.leaves(tree)) if jnp.issubdtype(leaf.dtype, jnp.inexact)]


def cast(state: PyTree, dtypes: tuple[Any, ...]) -> PyTree:
    leaves, tree = jax.tree.flatten(state)
    return jax.tree.unflatten(tree, [leaf.astype(dtype) for leaf, dtype in zip(leaves, dtypes, strict=True)])


def check_same_shape(before: PyTree, after: PyTree, name: str) -> None:
    taken: Any = jax.tree.structure(before)
    if taken != jax.tree.structure(after):
        raise TypeError(
            f"{name} must return a state like the one it is given: it took {taken} and "
            f"returned {jax.tree.structure(after)}. Return the new state alone, and use an array, not a list, "
            "for a start that is a vector."
        )
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        if old.shape != new.shape:
            raise ValueError(
                f"{name} changed the shape of state{jax.tree_util.keystr(path)} from {old.shape} to {new.shape}. "
                "A state keeps its shape: give the start its full size, or draw noise of the state's shape."
            )


def _check_start_fits(origin: Traced | PyTree, state: PyTree, name: str) -> None:
    """Refuse a start that the step's dtypes would alter by more than rounding."""
    starts = origin.output if isinstance(origin, Traced) else origin
    for (path, old), new in zip(jax.tree.leaves_with_path(starts), jax.tree.leaves(state), strict=True):
        if jnp.issubdtype(new.dtype, jnp.inexact):
            fits = np.dtype(new.dtype).kind == "c" or np.dtype(old.dtype).kind != "c"
        else:
            fits = np.can_cast(old.dtype, new.dtype) or (
                isinstance(old, np.ndarray) and np.isfinite(old).all() and (old.astype(new.dtype) == old).all()
            )
        if not fits:
            raise TypeError(
                f"{name} returns {new.dtype} for state{jax.tree_util.keystr(path)}, which cannot hold the "
                f"{old.dtype} start. Make the two agree with .astype."
            )
