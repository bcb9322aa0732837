# %% [markdown]
# # How unusual is a table, among all those with its margins?
#
# Chi-squared measures how far a table of counts is from independence. A walk that keeps the row and column sums
# samples the tables uniformly, and so finds the share that are at least as far. This made-up table is small enough
# for all of them to be listed. The uniform law is not Fisher's, under which tables near independence weigh more.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))
table = np.array([[8, 2, 1], [2, 6, 2], [1, 2, 7]])
walk = jc.models.ContingencyTables(rows=table.sum(axis=1), columns=table.sum(axis=0))
expected = np.outer(walk.rows, walk.columns) / table.sum()


def chi_squared(tables):
    return ((tables - expected) ** 2 / expected).sum(axis=(-2, -1))


def as_far(tables):
    return chi_squared(tables) > chi_squared(table) - 1e-3  # so that ties count, however they are rounded


# %%
run = jc.simulate(walk, chains=CHAINS, times=range(0, 601, 10), start=table, observe=jc.Moments(as_far), seed=0)
known = as_far(walk.tables).mean()
print(f"Share of the {len(walk.tables):,} tables with a chi-squared of {chi_squared(table):.1f} or more:")
print(f"simulated {run.mean[-1]:.4f} ± {run.mean_error[-1]:.4f}, known {known:.4f}")
assert abs(run.mean[-1] - known) < 5 * run.mean_error[-1]

# %%
run.plot()
