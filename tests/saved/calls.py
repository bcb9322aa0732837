"""The calls whose killed checkpoints, written by release 0.2.0 on JAX 0.10.2, are in `checkpoints1.zip`.

Run with that release, this file writes them again, each with the result that the call gave when left alone.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxchains as jc

STRIDES = np.array([0.5, 0.25])
GLASS = jc.Ising.lattice((8, 8), np.random.default_rng(0).choice([-1, 1], (2, 8, 8)))
GRAPH = jc.Ising(np.triu(np.random.default_rng(0).integers(-2, 3, (9, 9)), 1))
NUMBERS = np.random.default_rng(0).integers(1, 10**5, 6)
PARTITION = jc.Ising(-np.triu(np.outer(NUMBERS, NUMBERS), 1))
BOWL = jc.Landscape(lambda x: (x**2).sum(), lambda key, x: x + STRIDES * jax.random.normal(key, (2,)), np.ones(2))
QUEUE = jc.Chain(lambda key, n: n // 2 + jax.random.poisson(key, 1.5), 0)
WALK = jc.Chain(
    lambda key, x, params: params * x + jax.random.normal(key),
    3.0,
    params=0.6,
    stationary=lambda key: 1.25 * jax.random.normal(key),
)
CALLS = {
    "simulate-chain": partial(jc.simulate, QUEUE, chains=64, steps=2000, times=[5, 2000], observe=jc.Moments(jnp.sqrt)),
    "simulate-decks": partial(
        jc.simulate, jc.models.Riffle(5), chains=64, times=[2000], start="random", observe=jc.Moments(jnp.argmax)
    ),
    "simulate-branching": partial(jc.simulate, jc.Branching([0, 1]), chains=64, times=[2000]),
    "tv_curve": partial(jc.tv_curve, WALK, chains=256, steps=6, statistic=lambda x: x),
    "tv_curve-lagged": partial(jc.tv_curve, QUEUE, chains=256, steps=6),
    "extinction": partial(jc.extinction, [jc.Branching([0.3, 0.3, 0.4])] * 3, chains=200, generations=20),
    "anneal-landscape": partial(jc.anneal, BOWL, chains=4, sweeps=3000),
    "anneal-lattice": partial(jc.anneal, GLASS, chains=32, sweeps=3000),
    "anneal-graph": partial(jc.anneal, GRAPH, chains=8, sweeps=3000),
    "anneal-large": partial(jc.anneal, PARTITION, chains=8, sweeps=3000, schedule=lambda t: 1e10 * 0.99**t),
    "temper-landscape": partial(jc.temper, BOWL, chains=4, sweeps=200, warmup=32, rungs=3, draws=4),
    "temper-lattice": partial(jc.temper, GLASS, chains=4, sweeps=200, warmup=32, rungs=4, draws=4, observe=jnp.mean),
}


def write(archive):
    import shutil
    import tempfile
    import zipfile
    from pathlib import Path

    from jaxchains.engine import journal

    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as files:
        for name, call in CALLS.items():
            path, copies = Path(folder, name), []

            def save_a_copy(kept, path=path, copies=copies):
                kept.save()
                copies.append(shutil.copy(path, f"{path}.{len(copies)}"))

            journal.Journal.tick = save_a_copy
            call(seed=1, checkpoint=path)
            files.write(copies[(len(copies) - 1) // 2], f"{name}.killed")
            files.write(path, f"{name}.finished")


if __name__ == "__main__":
    write(__file__.replace("calls.py", "checkpoints1.zip"))
