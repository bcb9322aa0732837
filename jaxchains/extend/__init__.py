"""For writing your own kernels, observers and problems. See docs/extending.md."""

from jaxchains.annealing.metropolis import accepts
from jaxchains.annealing.mover import Mover
from jaxchains.annealing.problem import Problem, Setup, Temperatures
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import pytree, static
from jaxchains.engine.random import Keys
from jaxchains.ensemble.observers import Observer
from jaxchains.extend.conformance import check_kernel
from jaxchains.extend.draws import jax_keys, uniform

__all__ = [
    "Kernel",
    "Keys",
    "Mover",
    "Observer",
    "Problem",
    "Setup",
    "Temperatures",
    "accepts",
    "check_kernel",
    "jax_keys",
    "pytree",
    "static",
    "uniform",
]
