# %% [markdown]
# # How fast may annealing cool?
#
# Three nodes in a row have the costs 1, 2 and 0. Under the temperatures r L / log(n) a chain leaves the local
# minimum for good. Under 1 / n^c it tries to climb out at step n with chance exp(-n^c). Those chances have a
# finite sum for every c > 0, so it may stay for ever.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS, STEPS = int(os.environ.get("CHAINS", 10**6)), 2000

problem = jc.models.GraphCost([[0, 1, 0], [1, 0, 1], [0, 1, 0]], costs=[1, 2, 0], labels=["trap", "hill", "best"])
print(f"r = {problem.radius}, L = {problem.largest_change:g}")

schedules = {"r L / log(n)": problem.schedule, "1 / sqrt(n)": lambda n: (n + 1.0) ** -0.5}
trapped = {}
for name, schedule in schedules.items():
    chain = problem.cooled(schedule, steps=STEPS)
    simulated = jc.simulate(chain, chains=CHAINS, times=[STEPS], start="trap", seed=0).counts[0, 0] / CHAINS
    trapped[name] = problem.cooled(schedule).distributions(start="trap", times=[STEPS, 10 * STEPS, 100 * STEPS])[:, 0]
    print(f"{name}: P(trap) simulated {simulated:.4f}, known {trapped[name].round(4)} at 1, 10 and 100 times as long")
    assert abs(simulated - trapped[name][0]) < 2.5 / CHAINS**0.5

# %%
never_leaves = np.prod(-np.expm1(-np.sqrt(np.arange(1.0, 10**4))))
print(f"Under 1 / sqrt(n), a chain never moves at all with probability {never_leaves:.4f}.")
assert (np.diff(trapped["r L / log(n)"]) < -0.02).all()
assert np.ptp(trapped["1 / sqrt(n)"]) < 1e-12 and trapped["1 / sqrt(n)"][-1] > never_leaves > 0.1

# %% [markdown]
# A quench is the fastest cooling of all: straight from infinite temperature to 0, where a chain only descends. A
# quarter of the chains are caught in the trap, and half of the half that are on the hill roll into it.

# %%
quench = jc.simulate(problem.at(np.inf), chains=CHAINS, steps=10, start_law=problem.law(0), seed=0)
lower, upper = quench.bounds()
print(f"quench: P(trap) simulated {quench.frequencies[-1, 0]:.4f}, known 1/4 + 1/4")
assert lower[-1, 0] <= 1 / 2 <= upper[-1, 0]
