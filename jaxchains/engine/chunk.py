"""The one compiled function: it carries a block of chains through a chunk of steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxchains.backend import hardware
from jaxchains.backend.hardware import Shape
from jaxchains.backend.rewriting import Step, can_batch, drawing_ahead
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import Array, PyTree
from jaxchains.engine.random import Keys
from jaxchains.engine.reducer import Reducer, Slots

UNSTARTED = -1
NEVER = 2**31 - 1

Row = Callable[[PyTree, jax.Array], PyTree]
_write = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


class Chunk(NamedTuple):
    """What a block gives back."""

    carry: PyTree  # the kernel's block and the reducer's memory
    rows: PyTree  # one for each stop
    kept: PyTree
    droppable: Array | None  # for each chain
    alarm: Array | None  # the first time at which a chain was faulty, or NEVER; None for a kernel with no faults


@partial(jax.jit, inline=True)  # jitted only so that it is traced once
def begin(kernel: Kernel, reducer: Reducer, keys: Keys) -> PyTree:
    block = kernel.start(keys)
    return block, reducer.start(kernel.show(block))


def run_chunk(shape: Shape, kernel: Kernel, reducer: Reducer, slots: Slots, carry: PyTree, bounds: jax.Array) -> Chunk:
    origin = lax.bitcast_convert_type(bounds[:2], jnp.uint32)
    first, now, count = bounds[2], bounds[3], bounds[4]
    stops = bounds[5:]
    slots = Slots(slots.number + lax.bitcast_convert_type(first, jnp.uint32), slots.live)
    keys = partial(Keys.at, origin, slots.number)

    def watch(alarm: Array | None, faulty: Array | None, t: jax.Array) -> Array | None:
        return alarm if alarm is None or faulty is None else jnp.minimum(alarm, jnp.where(faulty, t, NEVER))

    def step(t: jax.Array, state: PyTree) -> PyTree:
        (block, memory), alarm = state
        block, faulty = kernel.checked_step(block, kernel.draw(keys(t + 1)), t)
        return (block, reducer.update(memory, kernel.show(block), t + 1)), watch(alarm, faulty, t + 1)

    def row(carry: PyTree, t: jax.Array) -> PyTree:
        return reducer.row(carry[1], kernel.show(carry[0]), slots, t)

    carry = lax.cond(now == UNSTARTED, lambda: begin(kernel, reducer, keys(jnp.int32(0))), lambda: carry)
    now = jnp.maximum(now, 0)
    faulty = kernel.faulty(carry[0])
    state = carry, watch(None if faulty is None else jnp.int32(NEVER), faulty, now)
    batched = shape.batch and can_batch(lambda t, state: row(step(t, state)[0], t), now, state)
    walk = _in_batches if batched else _stop_by_stop
    ((block, memory), alarm), rows = walk(shape, step, row, state, now, stops, count)

    reasons = [reducer.satisfied(memory), kernel.finished(block) if reducer.timeless else None]
    masks = [mask for mask in reasons if mask is not None]
    if alarm is not None:
        alarm = jnp.where(slots.live, alarm.reshape(shape.block, -1).min(axis=1), NEVER).min()
    return Chunk(
        carry=(block, memory),
        rows=rows,
        kept=reducer.keep(memory, kernel.show(block)),
        droppable=jnp.stack(masks).any(axis=0) if masks else None,
        alarm=alarm,
    )


def _stop_by_stop(
    shape: Shape, step: Step, row: Row, state: PyTree, now: jax.Array, stops: jax.Array, count: jax.Array
) -> tuple[PyTree, PyTree]:
    """The state at the last of the first `count` stops, and a row for each of them."""

    def leg(index: jax.Array, loop: PyTree) -> PyTree:
        t, state, rows = loop
        state = hardware.take_steps(stops[index] - t, shape.stride, lambda i, state: step(t + i, state), state)
        return stops[index], state, jax.tree.map(partial(_write, index=index), rows, row(state[0], stops[index]))

    blank = _blank(jax.eval_shape(row, state[0], now), shape.stops)
    return hardware.repeat(count, shape.stride and shape.stops, leg, (now, state, blank))[1:]


def _in_batches(
    shape: Shape, step: Step, row: Row, state: PyTree, now: jax.Array, stops: jax.Array, count: jax.Array
) -> tuple[PyTree, PyTree]:
    """The same for a few chains, which fill no vector: the draws and the rows of many steps are made at once."""
    size, end, one_row = shape.batch, stops[count - 1], jax.eval_shape(row, state[0], now)
    stops = jnp.pad(jnp.where(jnp.arange(shape.stops) < count, stops, NEVER), (0, size), constant_values=NEVER)

    def batch(loop: PyTree) -> PyTree:
        first, index, state, rows = loop
        steps, quick_step = jnp.minimum(end - first, size - 1), drawing_ahead(step, state, first, size)

        def recorded(i: jax.Array, inner: PyTree) -> PyTree:
            state = quick_step(first + i, inner[0])
            return state, jax.tree.map(partial(_write, index=i + 1), inner[1], state[0])

        trail = jax.tree.map(lambda leaf: lax.broadcast(leaf, (size,)), state[0])  # the state now, and after each step
        state, trail = hardware.repeat(steps, None, recorded, (state, trail))
        # Rows past the end of this batch are written again by the next.
        due = lax.dynamic_slice_in_dim(stops, index, min(size, shape.stops))
        times = jnp.minimum(due, first + steps)
        states = jax.tree.map(lambda leaf: hardware.gather(leaf, times - first), trail)
        seen = lax.cond(due[0] == times[0], jax.vmap(row), lambda *_: _blank(one_row, len(due)), states, times)
        rows = jax.tree.map(partial(_write, index=index), rows, seen)
        return first + steps, index + (due == times).sum(dtype=jnp.int32), state, rows

    blank = _blank(one_row, shape.stops + min(size, shape.stops))
    return lax.while_loop(lambda loop: loop[1] < count, batch, (now, jnp.int32(0), state, blank))[2:]


def _blank(row: PyTree, rows: int) -> PyTree:
    return jax.tree.map(lambda one: jnp.zeros((rows, *one.shape), one.dtype), row)
