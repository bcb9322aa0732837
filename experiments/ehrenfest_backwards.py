# %% [markdown]
# # Can you tell whether a film of the Ehrenfest urn is running backwards?
#
# Not in equilibrium. Among the films whose middle frame has k of the n balls in the first urn, the mean t frames
# later is n/2 + (k - n/2) (1 - 2/n)^t, and so is the mean t frames earlier: an excess rises just as it fades.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np

import jaxchains as jc

CHAINS, BALLS, STEPS = int(os.environ.get("CHAINS", 10**6)), 20, 16
urn = jc.models.ehrenfest(BALLS)
film = {"chains": CHAINS, "steps": STEPS, "observe": jc.Paths(CHAINS)}

films = jc.simulate(urn, start_law=urn.stationary, seed=0, **film).paths
crowded = films[films[:, STEPS // 2] == 14]
frames = np.arange(STEPS + 1) - STEPS // 2
mean, error = crowded.mean(axis=0), crowded.std(axis=0) / len(crowded) ** 0.5
known = BALLS / 2 + (14 - BALLS / 2) * (1 - 2 / BALLS) ** abs(frames)
for row in (0, 4, 7, 9, 12, 16):
    print(f"{frames[row]:+} frames from 14 balls: simulated {mean[row]:.3f} ± {error[row]:.3f}, known {known[row]:.3f}")
assert (abs(mean - known) <= 5 * error).all()

ax = plt.subplots()[1]
ax.errorbar(frames, mean, 2 * error, fmt="o", label="simulated, ± 2 standard errors")
ax.plot(frames, known, "k--", lw=1, label="known")
ax.set(xlabel="frames from the middle", ylabel="mean balls in the first urn")
ax.legend()

# %% [markdown]
# A film that begins with a full urn is another matter. Backwards it is still a Markov chain, but one that changes
# with time, and that drives every ball home.

# %%
films = jc.simulate(urn, start=BALLS, seed=1, **film).paths[:, ::-1]
backwards = urn.reversed_run(STEPS, start=BALLS)
for t in (0, 6, 10):
    rose = films[films[:, t] == 14, t + 1] == 15
    simulated, known = rose.mean(), backwards.at(t).matrix[14, 15]
    print(f"P(14 to 15) at step {t} backwards: simulated {simulated:.3f}, known {known:.3f}; forwards it is 0.3")
    assert abs(simulated - known) < 2.5 / len(rose) ** 0.5
