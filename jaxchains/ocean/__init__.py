"""A sampler for D-Wave's Ocean tools. Importing this package needs dimod."""

from jaxchains.ocean.sampler import SimulatedAnnealingSampler
from jaxchains.ocean.schedules import default_beta_range

Neal = SimulatedAnnealingSampler

__all__ = ["Neal", "SimulatedAnnealingSampler", "default_beta_range"]
