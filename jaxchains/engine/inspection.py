"""What can be learned of a kernel by tracing it, without a run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxchains.backend.hardware import usual_rules
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.random import Keys


def shown(kernel: Kernel, views: tuple[Callable[..., PyTree], ...], argument: PyTree) -> list[PyTree]:
    """For each view, the shapes for one chain of `view(kernel.show(block), argument)`."""
    words = jax.ShapeDtypeStruct((kernel.lanes,), np.uint32)
    with usual_rules():
        shapes = _views_of_start.eval_shape(views, kernel, Keys(words, words), argument)
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), shapes)


@partial(jax.jit, static_argnums=0)  # jitted only so that its trace is cached
def _views_of_start(views: Any, kernel: Kernel, keys: Keys, argument: PyTree) -> list[PyTree]:
    states = kernel.show(kernel.start(keys))
    return [view(states, argument) for view in views]


@usual_rules()
def reads_time(kernel: Kernel) -> bool:
    """Whether its step looks at the time."""
    keys = Keys(*[jax.ShapeDtypeStruct((kernel.lanes,), np.uint32)] * 2)
    step = jax.make_jaxpr(lambda t, kernel, keys: kernel.step(kernel.start(keys), kernel.draw(keys), t))
    program = step(np.int32(0), kernel, keys).jaxpr
    return any(var is program.invars[0] for equation in program.eqns for var in equation.invars)
