# %% [markdown]
# # For the same work, does annealing or tempering end in the deeper well?
#
# A high ridge parts a narrow well from a wide one that is nearly as deep. An annealed chain crosses it for the last
# time while still warm, when width counts for more than depth. A ladder goes on sending states up to cross it,
# so its cold rung has the true weights.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS, BETA, RUNGS, SWEEPS, WARMUP = int(os.environ.get("CHAINS", 10**5)), 8.0, 5, 600, 600
nodes = ["deep", "ridge", "wide 1", "wide 2", "wide 3", "wide 4"]
problem = jc.models.GraphCost(np.eye(6, k=1) + np.eye(6, k=-1), costs=[0, 8, 0.5, 0.5, 0.5, 0.5], labels=nodes)
known = problem.law(BETA)[0]

ladder = jc.temper(problem, beta=BETA, chains=max(64, CHAINS // 400), rungs=RUNGS, sweeps=SWEEPS, warmup=WARMUP, seed=0)
by_ladder = (ladder.samples == 0).mean(axis=1)
share, error = by_ladder.mean(), by_ladder.std(ddof=1) / len(by_ladder) ** 0.5
print(f"P(deeper well) by tempering: simulated {share:.3f} ± {error:.3f}, known in equilibrium {known:.3f}")
assert ladder.mixed and abs(share - known) < 5 * error

# %%
steps = RUNGS * (WARMUP + SWEEPS)
cooling = problem.cooled(1 / np.geomspace(0.1, BETA, steps))
run = jc.simulate(cooling, chains=CHAINS, times=range(0, steps + 1, 50), start_law=problem.law(0), seed=0)
annealed, frozen = run.frequencies[-1, 0], cooling.distribution(steps, start_law=problem.law(0))[0]
print(f"P(deeper well) by annealing: simulated {annealed:.3f}, known for this schedule {frozen:.3f}")
assert abs(annealed - frozen) < 2.5 / CHAINS**0.5 and annealed < share / 2

# %% [markdown]
# That is a failure to sample, not to optimise: `anneal` keeps the best state that any of its chains has seen.

# %%
run.plot()
