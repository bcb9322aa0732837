# %% [markdown]
# # How does mixing slow down near the critical point?
#
# The ferromagnet's states lie between all spins down and all up, and sweeps with the same noise keep that order.
# So when those two have met, every start has. The critical beta is 0.4407.

# %%
import os

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**5)) // 10
magnet = jc.Ising.lattice((16, 16))

times = [jc.tv_curve(magnet.at(beta), chains=CHAINS, seed=0).mixing_time() for beta in (0.0, 0.2, 0.3, 0.38)]
print(f"beta 0: simulated {times[0]} sweeps, known 1, since each spin is drawn afresh")
print("beta 0.2, 0.3 and 0.38:", *times[1:])
assert times[0] == (1, 1) and times[1][1] < times[3][0]
