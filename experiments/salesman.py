# %% [markdown]
# # Does annealing find the shortest tour?
#
# A tour of the 8 x 6 grid has 48 legs, none shorter than 1, and a comb-shaped tour uses no longer one. So the
# shortest has length 48. Chains start from random tours, about four times as long, and untangle as they cool.

# %%
import numpy as np

import jaxchains as jc

cities = np.indices((8, 6)).reshape(2, -1).T
route = jc.anneal(jc.Tour.from_points(cities), seed=0)
print(f"From {route.stage_costs[0]:.1f} to {route.cost:g}, known 48, in {np.mean(route.costs == 48):.0%} of the chains")
assert route.cost == 48

# %%
route.plot_stages()
