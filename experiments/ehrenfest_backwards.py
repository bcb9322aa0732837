# %% [markdown]
# # Can you tell whether a film of the Ehrenfest urn is running backwards?
#
# Not in equilibrium. Among the films whose middle frame has k of the n balls in the first urn, the mean t frames
# later is n/2 + (k - n/2) (1 - 2/n)^t, and so is the mean t frames earlier: an excess rises just as it fades.

# %%
import os

import numpy as np

import jaxchains as jc

CHAINS, BALLS, STEPS = int(os.environ.get("CHAINS", 10**6)), 20, 16
urn = jc.models.ehrenfest(BALLS)
film = {"chains": CHAINS, "steps": STEPS, "observe": jc.Paths(CHAINS)}

films = jc.simulate(urn, start_law=urn.stationary, seed=0, **film).paths
crowded = films[films[:, STEPS // 2] == 14]
for t in (-8, -4, -1, 1, 4, 8):
    frame, known = crowded[:, STEPS // 2 + t], BALLS / 2 + (14 - BALLS / 2) * (1 - 2 / BALLS) ** abs(t)
    error = frame.std() / len(frame) ** 0.5
    print(f"{t:+} frames from 14 balls: simulated {frame.mean():.3f} ± {error:.3f}, known {known:.3f}")
    assert abs(frame.mean() - known) < 5 * error

# %% [markdown]
# A film that begins with a full urn is another matter. Backwards it is still a Markov chain, but one that changes
# with time, and that drives every ball home.

# %%
run = jc.simulate(urn, start=BALLS, seed=1, **film)
films, backwards = run.paths[:, ::-1], urn.reversed_run(STEPS, start=BALLS)
for t in (0, 6, 10):
    simulated, known = (after := films[films[:, t] == 14, t + 1] == 15).mean(), backwards.at(t).matrix[14, 15]
    print(f"P(14 to 15) at step {t} backwards: simulated {simulated:.3f}, known {known:.3f}; forwards it is 0.3")
    assert abs(simulated - known) < 2.5 / len(after) ** 0.5
run.plot()
