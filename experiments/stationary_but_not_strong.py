# %% [markdown]
# # Why must a stationary time be strong?
#
# Two states alternate for ever. Toss a coin, and stop at step 0 or at step 1: the state then is exactly uniform.
# If that were enough, the distance would be 0 from step 1 on. It stays at 1/2, because the time gives the state away.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))
chain = jc.FiniteChain([[0, 1], [1, 0]])

paths = jc.simulate(chain, chains=CHAINS, steps=1, start=0, observe=jc.Paths(CHAINS), seed=0).paths
stops = np.random.default_rng(0).integers(2, size=CHAINS)
share = paths[np.arange(CHAINS), stops].mean()
print(f"P(state 1 at the stop): simulated {share:.3f}, known 0.5")

curve = jc.tv_curve(chain, chains=CHAINS, steps=5, start=0, seed=0)
print(f"Distance at step 5: simulated at least {curve.lower[5]:.3f}, known {curve.exact[5]}, though P(T > 5) = 0")
assert abs(share - 0.5) < 2.5 / CHAINS**0.5 and curve.lower[5] > 0.45
