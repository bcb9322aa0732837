# %% [markdown]
# # Does the distance fade, or fall off a cliff?
#
# A chain of two states loses the same share of its distance at every step, so it takes about 20 times as long to
# lose nine tenths of it as one tenth. Top-to-random shuffles do both at about n log(n), ever more nearly.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**5))

curves = [jc.tv_curve(jc.FiniteChain([[0.99, 0.01], [0.01, 0.99]]), chains=CHAINS, steps=300, seed=0)]
for cards in (8, 64) if CHAINS < 10**5 else (8, 64, 512):
    steps = int(2 * cards * np.log(cards))
    curves.append(jc.tv_curve(jc.models.TopToRandom(cards), chains=CHAINS, steps=steps, seed=0))

ratios = []
for curve in curves:
    levels = curve.exact[0] * np.array([0.9, 0.1])
    simulated, (early, late) = map(curve.mixing_time, levels), (curve.exact > levels[:, None]).sum(axis=1)
    print(f"{curve.settings['model']}: simulated {' and '.join(map(str, simulated))}, known {early} and {late}")
    assert ((curve.lower <= curve.exact) & (curve.exact <= curve.upper)).all()
    ratios.append(late / early)
assert ratios == sorted(ratios, reverse=True)

# %%
jc.plot_cutoff(curves[1:])
