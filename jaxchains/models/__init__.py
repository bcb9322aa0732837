"""Ready-made chains."""

from jaxchains.annealing.graph_cost import GraphCost
from jaxchains.finite.chain import InhomogeneousChain
from jaxchains.models.decks.shuffles import RandomTranspositions, Riffle, TopToRandom
from jaxchains.models.hypercube import Hypercube
from jaxchains.models.images.posterior import NoisyImage
from jaxchains.models.queues import TandemQueue
from jaxchains.models.renewal import age, residual_lifetime
from jaxchains.models.small_decks import shuffle_chain
from jaxchains.models.tables import ContingencyTables
from jaxchains.models.urns import ehrenfest
from jaxchains.models.walks import birth_death, metropolis, metropolis_hastings, random_walk

__all__ = [
    "ContingencyTables",
    "GraphCost",
    "Hypercube",
    "InhomogeneousChain",
    "NoisyImage",
    "RandomTranspositions",
    "Riffle",
    "TandemQueue",
    "TopToRandom",
    "age",
    "birth_death",
    "ehrenfest",
    "metropolis",
    "metropolis_hastings",
    "random_walk",
    "residual_lifetime",
    "shuffle_chain",
]
