# %% [markdown]
# # How can a walk on a graph favour whichever nodes you like?
#
# The house graph is a square with a triangle on top. A plain walk visits each node in proportion to its degree.
# Metropolis refuses some of its moves, and so reaches any law you ask for, from the ratios of its weights alone.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))
nodes = ["roof", "right eave", "right foot", "left foot", "left eave"]
house = np.array([[0, 1, 0, 0, 1], [1, 0, 1, 0, 1], [0, 1, 0, 1, 0], [0, 0, 1, 0, 1], [1, 1, 0, 1, 0]])

even, sloping = np.ones(5), np.arange(1, 6)
walks = {
    "plain walk": (jc.FiniteChain.from_counts(house, nodes), house.sum(axis=1)),
    "Metropolis, equal weights": (jc.models.metropolis(house, even, nodes), even),
    "Metropolis, weights 1 to 5": (jc.models.metropolis(house, sloping, nodes), sloping),
}
for name, (walk, weights) in walks.items():
    run = jc.simulate(walk, chains=CHAINS, steps=60, start="roof", seed=0)
    known, (lower, upper) = weights / weights.sum(), run.bounds()
    print(f"{name}: simulated {run.frequencies[-1].round(3)}, known {known.round(3)}")
    assert ((lower[-1] <= known) & (known <= upper[-1])).all()

# %%
run.plot()

# %%
walk.analyze()

# %%
walk.plot()
