"""Millions of Markov chains at once, with error bars that hold."""

from jaxchains import models
from jaxchains.checks import Notice
from jaxchains.ensemble.chain import Chain
from jaxchains.ensemble.observers import Final, Histogram, Hitting, Moments, Paths
from jaxchains.ensemble.results import Simulation, Sweep
from jaxchains.ensemble.simulation import simulate
from jaxchains.finite.chain import FiniteChain
from jaxchains.io.chains import read_chain
from jaxchains.mixing.curve import Curve
from jaxchains.mixing.distance import tv_curve
from jaxchains.results.interruption import interrupted
from jaxchains.results.records import load
from jaxchains.version import __version__

__all__ = [
    "Chain",
    "Curve",
    "Final",
    "FiniteChain",
    "Histogram",
    "Hitting",
    "Moments",
    "Notice",
    "Paths",
    "Simulation",
    "Sweep",
    "__version__",
    "interrupted",
    "load",
    "models",
    "read_chain",
    "simulate",
    "tv_curve",
]
