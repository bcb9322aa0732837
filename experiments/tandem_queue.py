# %% [markdown]
# # Does a long first queue mean a long second one?
#
# Every job at the second station came from the first. Yet in equilibrium their lengths at one moment are
# independent and geometric, because jobs leave the first station just as they arrived: as tosses of a coin.

# %%
import os

import jaxchains as jc

CHAINS, ARRIVAL = int(os.environ.get("CHAINS", 10**5)), 0.2
office = jc.models.TandemQueue(ARRIVAL, service=[0.5, 0.4])

# The queues begin empty, and have long forgotten it.
paths = jc.simulate(office, chains=CHAINS, times=[999, 1000], observe=jc.Paths(CHAINS), seed=0).paths
before, (first, second) = paths[:, 0, 0], paths[:, 1].T
idle, busy = first == 0, first >= 2

questions = {
    "mean of the first queue": (first, office.mean_lengths[0]),
    "mean of the second, when the first is empty": (second[idle], office.mean_lengths[1]),
    "mean of the second, when the first has 2 or more": (second[busy], office.mean_lengths[1]),
    "P(a job just left the first), when it is empty": ((first < before)[idle], ARRIVAL),
    "P(a job just left the first), when it has 2 or more": ((first < before)[busy], ARRIVAL),
}
for question, (values, known) in questions.items():
    error = values.std() / len(values) ** 0.5
    print(f"{question}: simulated {values.mean():.3f} ± {error:.3f}, known {known:.3f}")
    assert abs(values.mean() - known) < 5 * error
