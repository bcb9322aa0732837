"""`python -m benchmarks.gpu [tests] [timings]` runs the kernel tests and the benchmarks on a GPU."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import scipy.stats

import jaxchains as jc
from benchmarks.harness import DATA, HEADER, Row, medians, race, seconds
from benchmarks.models import ar_bin, ar_step, glass, plain_jax, queue_step, random_chain, same_law

KERNEL_TESTS = (
    *("extend", "engine", "ensemble", "mixing", "branching"),
    *("models", "annealing", "driver/test_checkpoints.py"),
)
CHAINS, STEPS = 2**24, 1000


def rate(
    work: str, run: Callable[[], object], count: float, unit: str = "G steps/s", target: str = "", scale: float = 1e9
) -> Row:
    cold, [warm] = seconds(run), medians(run, repeats=3)
    return Row(work, "", f"{count / warm / scale:,.1f} {unit}", target, cold, warm)


def ensembles() -> Iterator[Row]:
    chains = {f"Dense matrix, {states:,} states": random_chain(states) for states in (10, 100, 1000)}
    for path in DATA.glob("graphs/facebook_combined.txt"):
        with warnings.catch_warnings(action="ignore"):
            chains["Walk on the Facebook graph"] = jc.read_chain(path)
    for work, chain in chains.items():
        run = partial(jc.simulate, chain, chains=CHAINS, steps=STEPS, start=0, progress=False)
        yield rate(work, run, CHAINS * STEPS, target="20")
    for work, step, start, statistic in (("a queue", queue_step, 0, None), ("AR(1)", ar_step, 0.0, ar_bin)):
        run = partial(jc.simulate, jc.Chain(step, start), chains=CHAINS, steps=100, progress=False)
        observed = partial(run, observe=jc.Histogram(statistic, bins=64))
        peer = {"`vmap` + `scan`": (plain_jax(step, start, statistic or jnp.asarray, CHAINS, 100), "")}
        yield from race(f"User's step: {work}", lambda run=observed: run().counts, peer, same_law, CHAINS * 100)


def shuffles() -> Iterator[Row]:
    top = jc.Histogram(lambda deck: deck[0], bins=52)
    for model in (jc.models.Riffle(), jc.models.TopToRandom(), jc.models.RandomTranspositions()):
        run = partial(jc.simulate, model, chains=2**22, times=[512], observe=top, progress=False)
        yield rate(f"`{model}`", run, 2**22 * 512)


def families() -> Iterator[Row]:
    for mean in (1, 2):
        process = jc.Branching(scipy.stats.poisson(mean))
        run = partial(jc.extinction, process, chains=10**8, generations=30, progress=False)
        yield rate(f"Extinction, mean {mean}, 30 generations", run, 10**8, "M families/s", scale=1e6)


def spins() -> Iterator[Row]:
    problems = {path.stem: (jc.read_problem(path), 4096, "100") for path in sorted(DATA.glob("gset/G*.txt"))}
    for name, (problem, sweeps, target) in (problems | {"64 x 64 ±J lattice": (glass(64), 16384, "500")}).items():
        chains = (2**28 if target == "500" else 2**26) >> len(problem).bit_length()
        run = partial(jc.anneal, problem, chains=chains, sweeps=sweeps, progress=False)
        yield rate(f"Spin updates, {name}, {chains:,} chains", run, chains * sweeps * len(problem), "a ns", target)


def kernel_tests() -> int:
    files = [str(Path(__file__).parents[1] / "tests" / name) for name in KERNEL_TESTS]
    # Compiling takes most of their time, so many processes share the GPU.
    shared = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda,cpu"}
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "--maxprocesses=16", *files], env=shared).returncode


if __name__ == "__main__":
    parts = sys.argv[1:] or ["tests", "timings"]
    failed = kernel_tests() if "tests" in parts else 0
    if "timings" in parts:
        if jax.default_backend() != "gpu":
            sys.exit('JAX finds no GPU. Install with pip install ".[cuda]".')
        print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n\n{HEADER}")
        for suite in (ensembles, shuffles, families, spins):
            for row in suite():
                print(row, flush=True)
    sys.exit(failed)
