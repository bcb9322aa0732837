# %% [markdown]
# # Can a picture be recovered when a fifth of its pixels are flipped?
#
# Neighbouring pixels tend to agree, which is an Ising prior, and each noisy pixel is a field on its spin. Annealing
# looks for the most probable picture, and sampling says how sure each pixel is.

# %%
import numpy as np
from scipy import ndimage

import jaxchains as jc

y, x = np.mgrid[:200, :200]
disc, ring = np.hypot(x - 60, y - 60) < 40, abs(np.hypot(x - 145, y - 145) - 32) < 9
clean = disc | ring | ((abs(x - 145) < 35) & (abs(y - 55) < 25)) | ((y < 185) & (abs(x - 60) < 0.6 * (y - 115)))
noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.2)

problem = jc.models.NoisyImage(noisy)
restored = jc.anneal(problem, seed=0)
wrong, filtered = np.mean(restored.image != clean), np.mean(ndimage.median_filter(noisy, 5) != clean)
print(f"Noise estimated as {problem.flip:.3f}, known 0.2. Wrong: {wrong:.2%}; after a median filter: {filtered:.2%}")
assert wrong < 0.01 and wrong < filtered
restored.plot()

# %%
pixels = problem.probabilities(chains=64, seed=0)
sure = (pixels.lower > 0.5) | (pixels.upper < 0.5)
errors = pixels.image != clean
print(f"Wrong: {errors[sure].mean():.2%} of the sure pixels, and {errors[~sure].mean():.0%} of the others")
assert errors[~sure].mean() > 20 * errors[sure].mean()
pixels.plot()
