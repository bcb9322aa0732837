# %% [markdown]
# # How does the critical energy of the Ising model approach Onsager's?
#
# On the infinite square lattice the energy per spin at the critical point is -sqrt(2). On a torus of side L
# it is lower by about 0.6224 / L.

# %%
import math
import os

import jaxchains as jc

LADDERS = max(32, int(os.environ.get("CHAINS", 10**6)) // 4000)
critical = math.log(1 + math.sqrt(2)) / 2

for side in (8, 16):
    ladder = jc.temper(jc.Ising.lattice((side, side)), beta=critical, chains=LADDERS, seed=0)
    energy, error = ladder.mean_energy[-1] / side**2, ladder.mean_energy_error[-1] / side**2
    known = -math.sqrt(2) - 0.6224 / side
    print(f"side {side}: simulated {energy:.4f} ± {error:.4f}, known to first order {known:.4f}")
    assert abs(energy - known) < 5 * error + 0.05 / side**2
