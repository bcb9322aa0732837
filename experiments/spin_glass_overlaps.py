# %% [markdown]
# # How alike are two copies of a spin glass?
#
# The overlap q of two independent samples is the mean over the sites of s x s'. When hot it is near 0. When cold its
# law has peaks, whose places change from one draw of the couplings to the next. With 16 spins that law is known: the
# sites at which two samples differ follow the Boltzmann law convolved with itself.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np

import jaxchains as jc

LADDERS, BETA, SITES = max(64, int(os.environ.get("CHAINS", 10**6)) // 4000), 1.5, 16
glasses = [jc.Ising.lattice((4, 4), couplings) for couplings in np.random.default_rng(0).normal(size=(3, 2, 4, 4))]
disorder = jc.temper(glasses, beta=BETA, chains=LADDERS, sweeps=1000, seed=0)

# %%
bits = np.indices((2,) * SITES).reshape(SITES, -1).T
q = 1 - 2 * np.arange(SITES + 1) / SITES  # by the number of sites that differ
ax = plt.subplots(layout="constrained")[1]
for number, (glass, overlaps) in enumerate(zip(glasses, disorder.overlaps, strict=True)):
    weights = np.exp(-BETA * np.asarray(glass.cost(2 * bits - 1), float)).reshape((2,) * SITES)
    differences = np.fft.ifftn(np.fft.fftn(weights / weights.sum()) ** 2).real
    known = np.bincount(bits.sum(axis=1), differences.ravel())

    by_pair = (overlaps**2).mean(axis=1)
    error = by_pair.std(ddof=1) / len(by_pair) ** 0.5
    print(f"glass {number}: mean of q^2 simulated {by_pair.mean():.4f} ± {error:.4f}, known {known @ q**2:.4f}")
    assert abs(by_pair.mean() - known @ q**2) < 5 * error

    ax.plot(q, (overlaps.reshape(-1, 1) == q).mean(axis=0), f"C{number}o", label=f"glass {number}, simulated")
    ax.plot(q, known, f"C{number}", lw=1, label=f"glass {number}, known")
ax.set(xlabel="overlap q", ylabel="probability")
ax.figure.legend(loc="outside upper center", ncols=3, fontsize="small")
