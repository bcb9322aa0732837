# %% [markdown]
# # When is the Ehrenfest urn mixed?
#
# With all n balls in one urn at first, the lazy chain mixes after about n log(n) / 2 steps.

# %%
import math
import os

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))

for balls in (16, 64, 256):
    urn = jc.models.ehrenfest(balls, lazy=True)
    low, high = jc.tv_curve(urn, chains=CHAINS, start=0, seed=0).mixing_time()
    rule = balls * math.log(balls) / 2
    print(f"{balls} balls: simulated {low} to {high}, known {urn.mixing_time()}, n log(n) / 2 = {rule:.0f}")
    assert low <= urn.mixing_time() <= high
