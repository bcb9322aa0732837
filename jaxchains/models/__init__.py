"""Ready-made chains."""

from jaxchains.models.decks.shuffles import RandomTranspositions, Riffle, TopToRandom
from jaxchains.models.hypercube import Hypercube
from jaxchains.models.urns import ehrenfest

__all__ = ["Hypercube", "RandomTranspositions", "Riffle", "TopToRandom", "ehrenfest"]
