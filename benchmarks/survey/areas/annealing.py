"""`anneal`, `temper` and `Ising` on problems of many shapes."""

import inspect
import json
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import dimod
import jax
import jax.numpy as jnp
import networkx
import numba
import numpy as np
import scipy.sparse
from dwave.samplers import SimulatedAnnealingSampler

import jaxchains as jc
from benchmarks.models import glass
from benchmarks.spins import CORES, dwave
from benchmarks.survey.case import Case, command, python
from jaxchains import ocean

rng = np.random.default_rng(0)

ANNEAL_SCRIPT = """
import sys, dimod, numpy as np
from concurrent.futures import ThreadPoolExecutor
from dwave.samplers import SimulatedAnnealingSampler
i, j, w = np.loadtxt(sys.argv[1], int, skiprows=1).T
bqm = dimod.BQM.from_numpy_vectors(np.zeros(j.max()), (i - 1, j - 1, w / 2), -w.sum() / 2, "SPIN")
run = lambda _: SimulatedAnnealingSampler().sample(bqm, num_reads=128, num_sweeps=1000).first.energy
print(min(ThreadPoolExecutor().map(run, range(2))))
"""
TEMPER_SCRIPT = """
import sys, numba, numpy as np, scipy.sparse
{}
i, j, w = np.loadtxt(sys.argv[1], int, skiprows=1).T
J = scipy.sparse.csr_array((-np.r_[w, w] / 2, (np.r_[i, j] - 1, np.r_[j, i] - 1)))
print(spin_ladders(J.indptr, J.indices, J.data, np.linspace(0, 1, 16), 64, 1000).mean() - w.sum() / 2)
"""


@numba.njit(parallel=True, fastmath=True)
def dense_annealer(J, betas, chains):
    """Keeps each spin's field, so that only a flip costs a row of J."""
    costs = np.empty(chains)
    for chain in numba.prange(chains):
        spins = np.where(np.random.random(len(J)) < 0.5, np.float32(1), np.float32(-1))
        fields = (J * spins).sum(axis=1)
        for beta in betas:
            for i in range(len(J)):
                rise = 2 * spins[i] * fields[i]
                if rise <= 0 or np.random.random() < np.exp(-beta * rise):
                    spins[i] = -spins[i]
                    for j in range(len(J)):
                        fields[j] += np.float32(2) * spins[i] * J[i, j]
        costs[chain] = -(spins * fields).sum() / 2
    return costs


@numba.njit(parallel=True, fastmath=True)
def spin_ladders(starts, neighbours, couplings, betas, ladders, rounds):
    """Each ladder's mean energy at the last beta, over the second half of its rounds."""
    means, sites = np.zeros(ladders), len(starts) - 1
    for ladder in numba.prange(ladders):
        spins, holder = np.ones((len(betas), sites), np.int8), np.arange(len(betas))
        energy = np.full(len(betas), -couplings.sum() / 2)
        for t in range(rounds):
            for rung, replica in enumerate(holder):
                for i in range(sites):
                    field = 0.0
                    for edge in range(starts[i], starts[i + 1]):
                        field += couplings[edge] * spins[replica, neighbours[edge]]
                    rise = 2 * spins[replica, i] * field
                    if np.random.random() * (1 + np.exp(betas[rung] * rise)) < 1:
                        spins[replica, i], energy[replica] = -spins[replica, i], energy[replica] + rise
            for k in range(t % 2, len(betas) - 1, 2):
                if np.random.random() < np.exp((betas[k + 1] - betas[k]) * (energy[holder[k + 1]] - energy[holder[k]])):
                    holder[k], holder[k + 1] = holder[k + 1], holder[k]
            means[ladder] += energy[holder[-1]] * (2 * t >= rounds) * 2 / rounds
    return means


@numba.njit(parallel=True, fastmath=True)
def wells_annealer(size, betas, moves, chains):
    costs = np.empty(chains)
    for chain in numba.prange(chains):
        x = np.zeros(size)
        for beta in betas:
            for _ in range(moves):
                i = np.random.randint(size) if size > 1 else 0
                y = x[i] + 0.3 * np.random.standard_normal()
                rise = (y**2 - 1) ** 2 - (x[i] ** 2 - 1) ** 2
                if rise <= 0 or np.random.random() < np.exp(-beta * rise):
                    x[i] = y
        costs[chain] = ((x**2 - 1) ** 2).sum()
    return costs


def well(x):
    return (x**2 - 1) ** 2


def nudge(key, x):
    return x + 0.3 * jax.random.normal(key, x.shape)


def nudge_one(key, x):
    where, step = jax.random.split(key)
    i = jax.random.randint(where, (), 0, len(x))
    y = nudge(step, x[i])
    return jc.Write(i, y), well(y) - well(x[i])


def numpy_ladders(betas, ladders, rounds):
    """As `spin_ladders`, for 16 nudges a round in `well`."""
    x, means = np.zeros((len(betas), ladders)), 0
    for t in range(rounds):
        for _ in range(16):
            y = x + 0.3 * rng.normal(size=x.shape)
            x = np.where(betas[:, None] * (well(y) - well(x)) < rng.exponential(size=x.shape), y, x)
        k = np.arange(t % 2, len(betas) - 1, 2)
        swap = np.diff(betas)[k, None] * (well(x[k]) - well(x[k + 1])) < rng.exponential(size=x[k].shape)
        x[k], x[k + 1] = np.where(swap, x[k + 1], x[k]), np.where(swap, x[k], x[k + 1])
        means += well(x[-1]) * (2 * t >= rounds) * 2 / rounds
    return means


def no_worse(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.mean() <= theirs.mean() + 2 * theirs.std() + 0.01 * abs(theirs.mean())


def costs(problem, chains: int, sweeps: int, **options):
    return lambda: jc.anneal(problem, chains=chains, sweeps=sweeps, progress=False, **options).costs


def sparse(work: str, problem: jc.Ising, chains: int = 256, sweeps: int = 500, reads: int = 8) -> Case:
    ours, peer, share = costs(problem, chains, sweeps), cache(partial(dwave, problem)), min(1, reads * CORES / chains)
    return Case(f"Anneal {work}", ours, "dwave-samplers", lambda: peer()(reads, sweeps), no_worse, share)


def dense(work: str, J: np.ndarray, sweeps: int, peer_chains: int) -> Case:
    betas, J = np.array([1.25, 5]) / np.sqrt(len(J)), np.triu(J, 1) + np.triu(J, 1).T
    ours = costs(jc.Ising(J), 256, sweeps, betas=betas)
    peer = partial(dense_annealer, J.astype(np.float32), np.geomspace(*betas, sweeps), peer_chains)
    return Case(f"Anneal {work}", ours, "Numba", peer, no_worse, peer_chains / 256)


def wells(work: str, problem: jc.Landscape, chains: int, sweeps: int) -> Case:
    size = np.size(problem.start)
    peer = partial(wells_annealer, size, np.geomspace(1, 100, sweeps), max(16, size), chains)
    return Case(f"Anneal {work}", costs(problem, chains, sweeps, betas=(1, 100)), "Numba", peer, no_worse)


def ladders(work: str, problem, betas: np.ndarray, rounds: int, peer_ladders: int = 8) -> Case:
    ours = partial(jc.temper, problem, betas=betas, sweeps=rounds // 2, warmup=rounds // 2, progress=False)
    if isinstance(problem, jc.Ising):
        against, peer = "Numba", partial(spin_ladders, problem.J.indptr, problem.J.indices, problem.J.data)
    else:
        against, peer = "NumPy", numpy_ladders

    def agree(ladder, means):
        return abs(ladder.mean_energy[-1] - means.mean()) < 6 * ladder.mean_energy_error[-1] * np.sqrt(72 / len(means))

    return Case(f"Temper {work}", ours, against, partial(peer, betas, peer_ladders, rounds), agree, peer_ladders / 64)


def weighted(graph: networkx.Graph, draw=rng.normal):
    upper = scipy.sparse.triu(networkx.to_scipy_sparse_array(graph), format="csr").astype(float)
    upper.data = draw(size=upper.nnz).astype(float)
    return upper


def with_hubs(nodes: int) -> networkx.Graph:
    return networkx.barabasi_albert_graph(nodes, 3, seed=0)


def written(graph: networkx.Graph, folder: str) -> Path:
    path = Path(folder, f"{len(graph)}.txt")
    path.write_text(f"{len(graph)} {len(graph.edges)}\n" + "".join(f"{i + 1} {j + 1} 1\n" for i, j in graph.edges))
    return path


def cases() -> Iterator[Case]:
    signs = partial(rng.choice, [-1, 1])
    real = weighted(networkx.gnm_random_graph(2000, 10_000, seed=0))
    yield sparse("a star of 2,000 spins", jc.Ising(weighted(networkx.star_graph(1999), signs)))
    yield sparse("2,000 spins with hubs", jc.Ising(weighted(with_hubs(2000), signs)))
    yield sparse("2,000 spins, real couplings and fields", jc.Ising(real, rng.normal(size=2000)))
    qubo = np.triu(rng.integers(-100, 101, (1000, 1000)) * (rng.random((1000, 1000)) < 0.1))
    yield sparse("a QUBO of 1,000 bits, a tenth full", jc.Ising.from_qubo(qubo), sweeps=200)
    yield sparse("a 12 x 12 x 12 Gaussian glass", jc.Ising.lattice((12,) * 3, rng.normal(size=(3, 12, 12, 12))))
    yield sparse("10 spins", jc.Ising(np.triu(rng.normal(size=(10, 10)), 1)), reads=128)
    yield sparse("2 chains of 250,000 spins", glass(500), chains=2, sweeps=50, reads=1)
    yield sparse("1 chain of 2,000 spins", jc.Ising(real), chains=1, sweeps=2000, reads=1)
    yield dense("SK, 100 spins, Gaussian", rng.normal(size=(100, 100)), 1000, 64)
    yield dense("SK, 2,000 spins, ±1", signs((2000, 2000)), 50, 32)

    yield wells("a scalar", jc.Landscape(well, nudge, 0.0), 1024, 500)
    many = jc.Landscape(lambda x: jnp.sum(well(x)), nudge_one, np.zeros(10_000), difference=True, in_place=True)
    yield wells("10,000 numbers, one at a time", many, 128, 5)

    yield ladders("a 16 x 16 ±J glass", glass(16), np.linspace(0, 1, 16), 1000)
    yield ladders("SK, 64 spins", jc.Ising(np.triu(rng.normal(size=(64, 64)), 1) / 8), np.linspace(0, 2, 10), 1000)
    yield ladders("a scalar", jc.Landscape(well, nudge, 0.0), np.geomspace(0.1, 10, 8), 1000, 64)

    matrix, spins = np.triu(rng.normal(size=(2000, 2000))), signs(2000)
    yield Case(
        "Ising.from_qubo, 2,000 bits, dense",
        partial(jc.Ising.from_qubo, matrix),
        "dimod",
        lambda: dimod.BQM(matrix, "BINARY").change_vartype("SPIN"),
        lambda ours, theirs: np.isclose(ours.cost(spins), theirs.energy((spins, range(2000)))),
    )
    pairs = dict(scipy.sparse.triu(glass(300).J).todok().items())
    yield Case(
        "Ising from a dict of 180,000 pairs",
        partial(jc.Ising, pairs),
        "dimod",
        partial(dimod.BQM, {}, pairs, 0, "SPIN"),
        lambda ours, theirs: ours.J.nnz == 2 * theirs.num_interactions,
    )
    bqm = dimod.generators.gnp_random_bqm(200, 0.1, "SPIN", random_state=0, bias_generator=lambda n: rng.normal(size=n))
    for reads in (1, 100):
        ours, theirs = (
            partial(module().sample, bqm, num_reads=reads)
            for module in (ocean.SimulatedAnnealingSampler, SimulatedAnnealingSampler)
        )
        yield Case(
            f"The dimod sampler, 200 spins, num_reads={reads}",
            ours,
            "dwave-samplers",
            theirs,
            lambda ours, theirs: ours.first.energy < 0.97 * theirs.first.energy,
        )

    with tempfile.TemporaryDirectory() as folder:
        path = written(with_hubs(2000), folder)
        yield Case(
            "`jaxchains anneal`, 2,000 nodes",
            command("anneal", path, "--json"),
            "a dwave-samplers script",
            python("-c", ANNEAL_SCRIPT, path),
            lambda ours, theirs: json.loads(ours)["cost"] < 0.998 * float(theirs),
        )
        path = written(with_hubs(200), folder)
        yield Case(
            "`jaxchains temper`, 200 nodes",
            command("temper", path, "--rungs=16", "--sweeps=500", "--warmup=500", "--draws=4", "--json"),
            "a Numba script",
            python("-c", TEMPER_SCRIPT.format(inspect.getsource(spin_ladders.py_func)), path),
            lambda ours, theirs: abs(json.loads(ours)["mean_energy"][-1] - float(theirs)) < 1,
        )
