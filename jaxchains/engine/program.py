"""The one compiled function: it carries a block of chains through a chunk of steps."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine import hardware, processes, workers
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


@dataclass
class _Replica:
    """A program on one device. Its arrays are made on first use, once they are known to fit."""

    device: Any
    executable: Any
    carry: PyTree
    block: int

    @cached_property
    def blank_carry(self) -> PyTree:
        return jax.device_put(jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), self.carry), self.device)

    @cached_property
    def full_slots(self) -> Slots:
        return jax.device_put(Slots(np.arange(self.block, dtype=np.uint32), np.ones(self.block, bool)), self.device)


def _shape_of(value: Any, sharding: Any = None) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(value.shape, value.dtype, weak_type=value.weak_type, sharding=sharding)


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
        self.carry_bytes = size_in_bytes(carry)
        self.devices, self._replicas = hardware.devices(), list[_Replica]()
        # Measured as it runs, to size the next chunk. It never changes a result.
        self.seconds_per_step: float | None = None

        leaves, tree = jax.tree.flatten((kernel, observer))
        inputs = [_shape_of(jax.typeof(leaf)) for leaf in leaves]
        carry = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype), carry)
        self.function = jax.jit(lambda inputs, *rest: _chunk(self.shape, *jax.tree.unflatten(tree, inputs), *rest))
        self.arguments = inputs, slots, carry, jax.ShapeDtypeStruct((5 + self.shape.stops,), np.int32)
        self._options = hardware.compiler_options(block * max(kernel.footprint, observer.footprint))

    def spread(self, devices: int) -> None:
        """Compile for so many of its devices."""
        # Tracing stays in the calling thread, which has the user's x64 setting. Compiling does not, so
        # that Ctrl-C need not wait for it.
        missing = self.devices[len(self._replicas) : devices]
        placed = [partial(_shape_of, sharding=jax.device_put(np.int32(0), device).sharding) for device in missing]
        lowered = [self.function.lower(*jax.tree.map(place, self.arguments)) for place in placed]
        executables = workers.at_once([partial(one.compile, self._options) for one in lowered])
        for device, one, executable in zip(missing, lowered, executables, strict=True):
            self.output: Chunk = one.out_info
            self._replicas.append(_Replica(device, executable, self.arguments[2], self.shape.block))

    @cached_property
    def working_bytes(self) -> int:
        """The memory that one chunk needs while it runs, besides its arguments."""
        analysis = self._replicas[0].executable.memory_analysis()
        return size_in_bytes(self.output) + (analysis.temp_size_in_bytes if analysis else 0)

    def home(self, number: int) -> int:
        """The position among its devices of the one that runs a wave's block of this number."""
        return number // processes.count() % len(self.devices)

    def place(self, tree: PyTree, number: int) -> PyTree:
        """`tree` on the device of that block, unless the block is another process's."""
        own = number % processes.count() == processes.index()
        return jax.device_put(tree, self.devices[self.home(number)]) if own else tree

    def full_slots(self, number: int) -> Slots:
        return self._replicas[self.home(number)].full_slots

    def inputs(self, kernel: Kernel, observer: Observer, devices: int) -> list[list[jax.Array]]:
        """Their numbers, on each of so many devices."""
        return [jax.device_put(jax.tree.leaves((kernel, observer)), device) for device in self.devices[:devices]]

    def plan(self, origin: np.ndarray, now: int, stops: Sequence[int] | np.ndarray) -> np.ndarray:
        """A chunk's small inputs in one array, since each argument costs time to pass."""
        plan = np.zeros(5 + self.shape.stops, np.int32)
        plan[:2] = origin.view(np.int32)
        plan[3:5] = now, len(stops)
        plan[5 : 5 + len(stops)] = stops
        return plan

    def __call__(
        self, home: int, inputs: list[jax.Array], first: int, slots: Slots, carry: PyTree, plan: np.ndarray
    ) -> Chunk:
        replica, plan = self._replicas[home], plan.copy()
        plan.view(np.uint32)[2] = first
        chunk = replica.executable(inputs, slots, replica.blank_carry if carry is None else carry, plan)
        return jax.block_until_ready(chunk)


_programs: OrderedDict[Any, Program] = OrderedDict()
_lock = threading.Lock()


def compiled(kernel: Kernel, observer: Observer, block: int, every_step: bool, devices: int) -> Program:
    """The program for these shapes, compiled on first use for each of so many devices."""
    leaves, tree = jax.tree.flatten((kernel, observer))
    every_step = every_step or hardware.on_cpu()  # where one program serves any times
    settings = hardware.setting("enable_x64"), hardware.setting("default_matmul_precision"), hardware.on_cpu()
    key = tree, tuple(map(jax.typeof, leaves)), block, every_step, hardware.devices(), settings
    with _lock, usual_rules():
        if key not in _programs:
            _programs[key] = Program(kernel, observer, block, every_step)
        _programs[key].spread(devices)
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
