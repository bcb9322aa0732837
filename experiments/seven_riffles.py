# %% [markdown]
# # Are seven riffles enough?
#
# A deck has 52! orders, so no histogram of them means anything. Its number of rising sequences says all that
# there is to say about a riffled deck, and takes only 52 values.

# %%
import os

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))

curve = jc.tv_curve(jc.models.Riffle(52), chains=CHAINS, steps=12, seed=0)
for t in range(4, 11):
    print(f"{t} riffles: simulated {curve.lower[t]:.3f} to {curve.upper[t]:.3f}, known {curve.exact[t]:.3f}")
assert curve.mixing_time(0.5) == (7, 7) and curve.mixing_time(0.25) == (8, 8)

# %%
curve.plot()
