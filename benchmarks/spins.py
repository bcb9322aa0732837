"""`anneal` beside dwave-samplers, and `temper` beside hamon."""

import importlib.util
import json
import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import dimod
import jax
import numpy as np
import scipy.sparse
from dwave.samplers import SimulatedAnnealingSampler

import jaxchains as jc
from benchmarks.harness import DATA, Row, medians, seconds
from benchmarks.models import glass
from jaxchains.backend.hardware import default_workers

CORES = default_workers()
ABSENT = Row("Gset graphs", "", "skipped: the Gset files are absent")


def dwave(problem: jc.Ising):
    """A function of reads per core and sweeps that returns the costs. Its threads do not hold the GIL."""
    pairs = scipy.sparse.triu(problem.J, format="coo")
    bqm = dimod.BQM.from_numpy_vectors(-problem.h, (pairs.row, pairs.col, -pairs.data), problem.offset, "SPIN")
    sampler = SimulatedAnnealingSampler()
    # Its own default range, worked out once so that it is not timed.
    betas = sampler.sample(bqm, num_sweeps=1).info["beta_range"]

    def run(reads: int, sweeps: int) -> np.ndarray:
        def one_core(_: int) -> np.ndarray:
            return sampler.sample(bqm, num_reads=reads, num_sweeps=sweeps, beta_range=betas).record.energy

        with ThreadPoolExecutor(CORES) as pool:
            return np.concatenate(list(pool.map(one_core, range(CORES))))

    return run


def update_rate(work: str, problem: jc.Ising, target: str) -> Row:
    """Both sides anneal for as many sweeps. The peer runs fewer chains, and its time is scaled up."""
    sweeps, reads = 2_000_000 // len(problem), 8
    ours, theirs = partial(jc.anneal, problem, sweeps=sweeps, progress=False), partial(dwave(problem), reads, sweeps)
    cold, costs = seconds(ours), ours().costs
    if costs.mean() > (peer_costs := theirs()).mean() + peer_costs.std():
        raise AssertionError(f"{work}: the peer's sweeps achieve more.")
    warm, peer = medians(ours, theirs)
    peer *= len(costs) / (reads * CORES)
    rate = len(costs) * sweeps * len(problem) / warm / 1e6
    return Row(work, "dwave-samplers", f"{peer / warm:.1f}x ({rate:,.0f} M/s)", target, cold, warm, peer)


def spin_updates() -> Iterator[Row]:
    if not (DATA / "gset").exists():
        yield ABSENT
    for path in sorted(DATA.glob("gset/G*.txt")):
        yield update_rate(f"Spin updates, {path.stem}", jc.read_problem(path), "15x")
    yield update_rate("Spin updates, 64 x 64 ±J lattice", glass(64), "30x")


def time_to_99(run, target: float, budget: float = 2.0) -> float:
    """Repeat a batch for `budget` seconds. How many of them, at least one, reach the target 99 times in 100?"""
    run()
    began, batches = time.perf_counter(), []
    while time.perf_counter() - began < budget:
        batches.append(run() <= target)
    took, rate = (time.perf_counter() - began) / len(batches), np.mean(batches)
    chains = math.log(0.01) / math.log1p(-min(rate, 0.99)) if np.sum(batches) >= 3 else math.inf
    return took * max(1, chains / len(batches[0]))


def solution_times() -> Iterator[Row]:
    if not (DATA / "gset").exists():
        yield ABSENT
        return
    for name, cut, goal in (("G1", 11624, "best"), ("G11", 564, "best"), ("G22", 13346, "within 0.1%")):
        problem = jc.read_problem(DATA / "gset" / f"{name}.txt")
        peer = dwave(problem)

        def ours(sweeps: int, problem: jc.Ising = problem) -> np.ndarray:
            return jc.anneal(problem, chains=64 * CORES, sweeps=sweeps, progress=False).costs

        warm = min(time_to_99(partial(ours, sweeps), -cut) for sweeps in (100, 200, 400, 800, 1600))
        theirs = min(time_to_99(partial(peer, 4, sweeps), -cut, 6.0) for sweeps in (500, 1000, 2000, 4000, 8000))
        yield Row(
            f"Time to solution, {name}, {goal}", "dwave-samplers", f"{theirs / warm:.1f}x", "10x", None, warm, theirs
        )


def cuts() -> Iterator[Row]:
    """What each method finds in ten seconds."""
    for path in sorted(DATA.glob("gset/G*.txt")):
        best = json.loads((path.parent / "best_known.json").read_text())[path.stem]
        annealed, tempered = (
            -jc.anneal(jc.read_problem(path), seconds=10, method=method, progress=False).cost
            for method in ("annealing", "tempering")
        )
        yield Row(
            f"Cut of {path.stem} in 10 s",
            "`method='tempering'`",
            f"{annealed:.0f} against {tempered:.0f}",
            f"best known {best}",
        )


def hamon_trips(betas: np.ndarray, rounds: int, seed: int) -> float:
    """Round trips per second of one warm process, on the given ladder."""
    from hamon import Block, SpinNode, nrpt
    from hamon.models import IsingEBM, IsingSamplingProgram, hinton_init

    pairs = scipy.sparse.triu(glass(16).J, format="coo")
    nodes, colour = [SpinNode() for _ in range(256)], np.indices((16, 16)).sum(axis=0).ravel() % 2
    edges = [(nodes[i], nodes[j]) for i, j in zip(pairs.row, pairs.col, strict=True)]
    model = IsingEBM(nodes, edges, jax.numpy.zeros(256), jax.numpy.asarray(pairs.data), jax.numpy.array(1.0))
    blocks = [Block([nodes[i] for i in np.flatnonzero(colour == which)]) for which in (0, 1)]
    program, key = IsingSamplingProgram(model, blocks, clamped_blocks=[]), jax.random.key(seed)
    states = hinton_init(key, model, blocks, (len(betas),))
    for _ in range(2):
        began = time.perf_counter()
        _, statistics = nrpt(key, model, program, states, [], rounds, 1, betas=jax.numpy.asarray(betas))
        trips = int(np.sum(statistics["round_trip_diagnostics"]["round_trips_per_chain"]))
    return trips / (time.perf_counter() - began)


def round_trips() -> Iterator[Row]:
    work, rounds = "Round trips, 16 x 16 ±J, beta 2", 20_000
    ours = partial(jc.temper, glass(16), beta=2.0, sweeps=rounds, progress=False)
    cold = seconds(partial(ours, sweeps=100))
    began, ladder = time.perf_counter(), ours()
    warm = time.perf_counter() - began
    rate = ladder.round_trips / warm
    if not importlib.util.find_spec("hamon"):
        yield Row(work, "", f"{rate:,.0f}/s; hamon needs Python 3.12", "10x", cold, warm)
        return
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        theirs = sum(pool.map(partial(hamon_trips, ladder.betas, rounds), range(CORES)))
    yield Row(work, "hamon", f"{rate / theirs:.1f}x ({rate:,.0f}/s against {theirs:,.0f}/s)", "10x", cold, warm)


SUITES = [spin_updates, solution_times, cuts, round_trips]
