# %% [markdown]
# # What does correlation do to a portfolio's worst years?
#
# A hundred firms move between made-up ratings for five years. When they move independently the number of
# defaults is binomial. A shared market factor leaves the mean alone and stretches the tail.

# %%
import os

import jax
import jax.numpy as jnp
from scipy import stats

import jaxchains as jc

CHAINS, FIRMS, YEARS = int(os.environ.get("CHAINS", 10**5)), 100, 5
ratings = jc.FiniteChain([[0.92, 0.075, 0.005], [0.08, 0.87, 0.05], [0, 0, 1]], labels=["A", "B", "default"])


def year(key, firms, params):
    noise = jax.random.normal(key, (FIRMS + 1,))
    shocks = jnp.sqrt(params) * noise[0] + jnp.sqrt(1 - params) * noise[1:]
    return ratings.step_from_uniform(jax.scipy.stats.norm.cdf(shocks), firms)


def defaults(firms):
    return (firms == ratings.index("default")).sum()


# %%
portfolio = jc.Chain(year, start=jnp.full(FIRMS, ratings.index("A")))
observe = [jc.Histogram(defaults, bins=FIRMS + 1), jc.Moments(defaults)]
runs = jc.simulate(portfolio, chains=CHAINS, times=[YEARS], observe=observe, sweep=[0.0, 0.1, 0.3], seed=0)

independent = stats.binom(FIRMS, ratings.distribution(YEARS, "A")[-1])
print(f"known, if independent: mean {independent.mean():.3f}, 99% quantile {independent.ppf(0.99):.0f}")
for correlation, run in zip(runs.params, runs, strict=True):
    [low], [high] = run.quantile_bounds(0.99)
    mean = f"{run.mean[0]:.3f} ± {run.mean_error[0]:.3f}"
    print(f"correlation {correlation:.1f}: mean {mean}, 99% quantile {low:.0f} to {high:.0f}")
assert (abs(runs.mean - independent.mean()) < 5 * runs.mean_error).all()
