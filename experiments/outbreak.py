# %% [markdown]
# # Does one imported case start an epidemic?
#
# SARS in Singapore had a mean of 1.63 secondary cases and a dispersion of 0.16 (Lloyd-Smith et al., 2005): most
# cases infected nobody, and a few infected many. That makes a single import far likelier to fizzle out.

# %%
import math
import os

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))
dispersions = [0.16, 1, math.inf]
fates = jc.extinction(lambda k: jc.Branching.negative_binomial(1.63, k), sweep=dispersions, chains=CHAINS, seed=0)
print(fates, f"\nknown at dispersion 1: 1 / 1.63 = {1 / 1.63:.6f}")
assert fates.lower[1, -1] <= 1 / 1.63 <= fates.upper[1, -1]

# %% [markdown]
# Control measures bring the mean down to 0.7, so that every outbreak ends. How much does their delay matter?

# %%
free, controlled = (jc.Branching.negative_binomial(mean, 0.16) for mean in (1.63, 0.7))
for delay in (2, 4, 8):
    outbreak = jc.Branching({0: free, delay: controlled})
    low, high = jc.extinction(outbreak, chains=CHAINS, seed=delay).total_size_bounds(100)
    exact = 1 - outbreak.total_size_law(99).sum()
    print(f"control after {delay} generations: P(100 cases or more) is {low:.4f} to {high:.4f}; known: {exact:.4f}")
    assert low <= exact <= high
