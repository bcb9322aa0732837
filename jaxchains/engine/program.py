"""The one compiled function: it carries a block of chains through a chunk of steps."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine import hardware, workers
from jaxchains.engine.protocols import Kernel, Observer, PyTree, Slots
from jaxchains.engine.random import Keys

UNSTARTED = -1
NEVER = 2**31 - 1
_CACHE_SIZE = 64


class Chunk(NamedTuple):
    """What a block gives back."""

    carry: PyTree  # the kernel's block and the observer's memory
    rows: PyTree  # one for each stop
    kept: PyTree
    droppable: Any  # per chain, or None
    alarm: Any  # the first time at which a chain was faulty, or NEVER; None for a kernel with no faults


@partial(jax.jit, inline=True)  # jitted only so that it is traced once
def _begin(kernel: Kernel, observer: Observer, keys: Keys) -> PyTree:
    block = kernel.start(keys)
    return block, observer.start(kernel.show(block))


def _chunk(
    shape: hardware.Shape, kernel: Kernel, observer: Observer, slots: Slots, carry: PyTree, plan: jax.Array
) -> Chunk:
    origin = lax.bitcast_convert_type(plan[:2], jnp.uint32)
    first, now, count, stops = plan[2], plan[3], plan[4], plan[5:]
    slots = Slots(slots.index + lax.bitcast_convert_type(first, jnp.uint32), slots.live)
    keys = partial(Keys.at, origin, slots.index)

    def watch(alarm: Any, block: PyTree, t: jax.Array) -> Any:
        faulty = kernel.faulty(block)
        return None if faulty is None else jnp.minimum(alarm, jnp.where(faulty, t, NEVER))

    def step(t: jax.Array, state: PyTree) -> PyTree:
        (block, memory), alarm = state
        block = hardware.stored(kernel.step(block, kernel.draw(keys(t + 1)), t))
        return (block, observer.update(memory, kernel.show(block), t + 1)), watch(alarm, block, t + 1)

    def row(carry: PyTree, t: jax.Array) -> PyTree:
        return observer.row(carry[1], kernel.show(carry[0]), slots, t)

    def leg(index: jax.Array, loop: PyTree) -> PyTree:
        t, state, rows = loop
        state = hardware.take_steps(stops[index] - t, shape.stride, lambda i, state: step(t + i, state), state)
        write = partial(lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False)
        return stops[index], state, jax.tree.map(write, rows, row(state[0], stops[index]))

    carry = lax.cond(now == UNSTARTED, lambda: _begin(kernel, observer, keys(jnp.int32(0))), lambda: carry)
    now = jnp.maximum(now, 0)
    blank = jax.tree.map(lambda one: jnp.zeros((shape.stops, *one.shape), one.dtype), jax.eval_shape(row, carry, now))
    loop = now, (carry, watch(jnp.int32(NEVER), carry[0], now)), blank
    _, ((block, memory), alarm), rows = hardware.repeat(count, shape.stride and shape.stops, leg, loop)

    reasons = [observer.satisfied(memory), kernel.finished(block) if observer.timeless else None]
    masks = [mask for mask in reasons if mask is not None]
    return Chunk(
        carry=(block, memory),
        rows=rows,
        kept=observer.keep(memory, kernel.show(block)),
        droppable=jnp.stack(masks).any(axis=0) if masks else None,
        alarm=None if alarm is None else jnp.where(slots.live, alarm, NEVER).min(),
    )


class Program:
    """A kernel's and an observer's chunk, compiled for one shape of block."""

    def __init__(self, kernel: Kernel, observer: Observer, block: int, every_step: bool) -> None:
        words = jax.ShapeDtypeStruct((block,), np.uint32)
        slots = Slots(words, jax.ShapeDtypeStruct((block,), bool))

        def sample(kernel: Kernel, observer: Observer, keys: Keys, slots: Slots) -> PyTree:
            state, memory = carry = _begin(kernel, observer, keys)
            return carry, observer.row(memory, kernel.show(state), slots, jnp.int32(0))

        carry, row = jax.eval_shape(sample, kernel, observer, Keys(np.uint32(0), words), slots)
        self.shape = hardware.chunk_shape(block, size_in_bytes(row), every_step)
        self.device = hardware.default_device()
        self.blank_carry = self.place(jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), carry))
        self.full_slots = self.place(Slots(np.arange(block, dtype=np.uint32), np.ones(block, bool)))
        # Measured as it runs, to size the next chunk. It never changes a result.
        self.seconds_per_step: float | None = None

        plan = jax.ShapeDtypeStruct((5 + self.shape.stops,), np.int32)
        tree = jax.tree.structure((kernel, observer))
        self.function = jax.jit(lambda inputs, *rest: _chunk(self.shape, *jax.tree.unflatten(tree, inputs), *rest))
        self.arguments = (self.inputs(kernel, observer), self.full_slots, self.blank_carry, plan)
        # Tracing stays in the calling thread, which has the user's x64 setting. Compiling does not, so
        # that Ctrl-C need not wait for it.
        lowered = self.function.lower(*self.arguments)
        self.output: Chunk = lowered.out_info
        options = hardware.compiler_options(block * max(kernel.footprint, observer.footprint))
        self._compiled = workers.wait(partial(lowered.compile, options))
        self.arguments = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype), self.arguments)

    def place(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, self.device)

    def inputs(self, kernel: Kernel, observer: Observer) -> list[jax.Array]:
        return self.place(jax.tree.leaves((kernel, observer)))

    def plan(self, origin: np.ndarray, now: int, stops: Sequence[int] | np.ndarray) -> np.ndarray:
        """A chunk's small inputs in one array, since each argument costs time to pass."""
        plan = np.zeros(5 + self.shape.stops, np.int32)
        plan[:2] = origin.view(np.int32)
        plan[3:5] = now, len(stops)
        plan[5 : 5 + len(stops)] = stops
        return plan

    def __call__(self, inputs: list[jax.Array], first: int, slots: Slots, carry: PyTree, plan: np.ndarray) -> Chunk:
        plan = plan.copy()
        plan.view(np.uint32)[2] = first
        chunk = self._compiled(inputs, slots, self.blank_carry if carry is None else carry, plan)
        return jax.block_until_ready(chunk)


_programs: OrderedDict[Any, Program] = OrderedDict()
_lock = threading.Lock()


def compiled(kernel: Kernel, observer: Observer, block: int, every_step: bool) -> Program:
    """The program for these shapes, compiled on first use."""
    leaves, tree = jax.tree.flatten((kernel, observer))
    every_step = every_step or hardware.on_cpu()  # where one program serves any times
    settings = hardware.setting("enable_x64"), hardware.setting("default_matmul_precision"), hardware.on_cpu()
    key = tree, tuple(map(jax.typeof, leaves)), block, every_step, hardware.default_device(), settings
    with _lock:
        if key not in _programs:
            with usual_rules():
                _programs[key] = Program(kernel, observer, block, every_step)
        _programs.move_to_end(key)
        if len(_programs) > _CACHE_SIZE:
            _programs.popitem(last=False)
        return _programs[key]


@contextmanager
def usual_rules() -> Iterator[None]:
    """JAX's strict and debugging modes are for the user's own functions, which are traced apart."""
    with jax.disable_jit(False), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def size_in_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
