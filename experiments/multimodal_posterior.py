# %% [markdown]
# # How much weight does each mode of a posterior have?
#
# The square of x was measured as 4 ± 0.3, and the prior of x is normal with mean 0.3 and variance 1. So x is near 2
# or near -2. Metropolis chains stay on the side where they began. Tempering crosses over by way of the prior, and
# gives the evidence too. In one dimension, quadrature can check both.

# %%
import os

import jax
import numpy as np
from scipy import stats

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**5))


def misfit(x):
    return (x**2 - 4) ** 2 / (2 * 0.3**2)


prior = (lambda key: 0.3 + jax.random.normal(key), lambda x: -((x - 0.3) ** 2) / 2)
posterior = jc.Landscape(misfit, lambda key, x: x + 0.2 * jax.random.normal(key), reference=prior)

grid, spacing = np.linspace(-4, 4, 8001, retstep=True)
masses = stats.norm(0.3).pdf(grid) * np.exp(-misfit(grid)) * spacing
known, log_evidence = masses[grid > 0].sum() / masses.sum(), np.log(masses.sum())

# %%
plain = jc.simulate(posterior.at(1.0), chains=CHAINS, times=[200], observe=jc.Moments(lambda x: x > 0), seed=0)
print(f"P(x > 0) by Metropolis: simulated {plain.mean[0]:.3f} ± {plain.mean_error[0]:.3f}, known {known:.3f}")
assert abs(plain.mean[0] - known) > 5 * plain.mean_error[0]

# %%
ladder = jc.temper(posterior, chains=max(32, CHAINS // 1000), sweeps=500, observe=lambda x: x > 0, seed=0)
share, error = ladder.observed[-1], ladder.observed_error[-1]
print(f"P(x > 0) by tempering: simulated {share:.3f} ± {error:.3f}, known {known:.3f}")
print(f"log evidence: simulated {ladder.log_z:.3f} ± {ladder.log_z_error:.3f}, known {log_evidence:.3f}")
assert ladder.mixed and abs(share - known) < 5 * error and abs(ladder.log_z - log_evidence) < 5 * ladder.log_z_error
