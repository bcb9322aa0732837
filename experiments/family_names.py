# %% [markdown]
# # Will the family name die out?
#
# Galton's question. Every man has three children, each as likely a son as a daughter, and sons keep the name.
# Then the same in a population that just replaces itself, where every name is doomed, but slowly.

# %%
import math
import os

from scipy import stats

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))
fate = jc.extinction(jc.Branching(stats.binom(3, 0.5)), chains=CHAINS, generations=50, seed=0)
print(fate, f"\nknown: sqrt(5) - 2 = {math.sqrt(5) - 2:.6f}")
assert fate.lower[-1] <= math.sqrt(5) - 2 <= fate.upper[-1]

# %%
steady = jc.Branching(stats.binom(2, 0.5))
fate = jc.extinction(steady, chains=CHAINS, generations=1000, seed=0)
for t in (10, 100, 1000):
    bounds = f"{1 - fate.upper[t]:.4f} to {1 - fate.lower[t]:.4f}"
    print(f"names left after {t} generations: {bounds}; known for large t: {2 / (steady.variance * t):.4f}")
assert 1 - fate.upper[-1] <= 2 / (steady.variance * 1000) <= 1 - fate.lower[-1]
