# %% [markdown]
# # How long does a gambler last?
#
# A gambler bets one coin at a time, from 10 coins, until ruin or 20. A fair game lasts 10 x 10 bets on
# average; with a chance p of winning and r = (1 - p) / p it lasts (10 - 20 / (1 + r^10)) / (1 - 2p).

# %%
import os

import jax
import jax.numpy as jnp
import numpy as np

import jaxchains as jc

CHAINS = int(os.environ.get("CHAINS", 10**6))


def bet(key, coins, params):
    return coins + jnp.where(jax.random.bernoulli(key, params), 1, -1)


# %%
chances = np.array([0.4, 0.45, 0.49, 0.6])
game_over = jc.Hitting(lambda coins: (coins == 0) | (coins == 20))
games = jc.simulate(jc.Chain(bet, start=10), chains=CHAINS, steps=10**6, observe=game_over, sweep=chances, seed=0)

odds = (1 - chances) / chances
known = (10 - 20 / (1 + odds**10)) / (1 - 2 * chances)
for p, mean, error, exact in zip(chances, games.mean_time, games.mean_time_error, known, strict=True):
    print(f"p = {p:.2f}: simulated {mean:.2f} ± {error:.2f}, known {exact:.2f}")
assert (abs(games.mean_time - known) < 5 * games.mean_time_error).all()
