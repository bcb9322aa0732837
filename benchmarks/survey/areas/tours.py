"""Tours and images. A peer that searches stops at a tour that is seldom as short as ours."""

import json
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numba
import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import jaxchains as jc
from benchmarks.survey.case import Case, command, python
from benchmarks.tours import CORES, two_opt

SIDES = (0, 1), (0, -1), (1, 0), (-1, 0)
SCRIPT = """
import sys, numpy as np
from benchmarks.survey.areas.tours import by_two_opt
print(by_two_opt(np.loadtxt(sys.argv[1], delimiter=",", skiprows=1), 10**7))
"""


def cities(count: int, clusters: int = 0) -> np.ndarray:
    rng = np.random.default_rng(count)
    if not clusters:
        return rng.random((count, 2))
    return rng.choice(rng.random((clusters, 2)), count) + rng.normal(0, 0.03, (count, 2))


def annealed(table: np.ndarray, **effort: int) -> float:
    return jc.anneal(
        jc.Tour(table) if table.shape[1] > 2 else jc.Tour.from_points(table), progress=False, **effort
    ).cost


def by_two_opt(table: np.ndarray, proposals: int) -> float:
    if table.shape[1] > 2:
        near = np.argpartition(table, 10)[:, :11]
        edge = np.take_along_axis(table, near, axis=1).mean() / 2
    else:
        gaps, near = KDTree(table).query(table, np.arange(2, min(12, len(table) + 1)))
        edge = gaps.mean() / 2
    return two_opt(table, near.copy(), proposals, 0.5 * edge, 0.05 * edge, CORES).min()


def by_integer_programming(matrix: np.ndarray) -> float:
    """Solves the assignment problem, and forbids each cycle that it finds until there is only one."""
    n, (origins, ends) = len(matrix), np.nonzero(1 - np.eye(len(matrix)))
    rules = [optimize.LinearConstraint(sparse.eye_array(n, format="csc")[:, side], 1, 1) for side in (origins, ends)]
    while True:
        found = optimize.milp(matrix[origins, ends], integrality=1, bounds=(0, 1), constraints=rules)
        count, cycle = csgraph.connected_components(sparse.coo_array((found.x > 0.5, (origins, ends))).toarray())
        if count == 1:
            return found.fun
        inside = cycle == np.arange(count)[:, None]
        rules.append(optimize.LinearConstraint(inside[:, origins] & inside[:, ends], ub=inside.sum(axis=1) - 1))


@numba.njit(parallel=True)
def by_tempering(matrix, betas, ladders, sweeps):
    """The mean length at each rung, over the later half of the sweeps."""
    n, means = len(matrix), np.zeros((ladders, len(betas)))
    for ladder in numba.prange(ladders):
        tours = [np.random.permutation(n) for _ in betas]
        lengths = np.array([sum([matrix[tour[k - 1], tour[k]] for k in range(n)]) for tour in tours])
        for sweep in range(sweeps):
            for rung, tour in enumerate(tours):
                for _ in range(n):
                    i, j = divmod(int(np.random.random() * n * n), n)
                    i, j = min(i, j), max(i, j)
                    a, b, c, d = tour[i - 1], tour[i], tour[j - 1], tour[j]
                    rise = matrix[a, c] + matrix[b, d] - matrix[a, b] - matrix[c, d]
                    if i < j and np.random.random() < math.exp(-betas[rung] * rise):
                        lengths[rung] += rise
                        for k in range((j - i) // 2):
                            tour[i + k], tour[j - 1 - k] = tour[j - 1 - k], tour[i + k]
            for k in range(sweep % 2, len(betas) - 1, 2):
                if np.random.random() < math.exp((betas[k + 1] - betas[k]) * (lengths[k + 1] - lengths[k])):
                    tours[k], tours[k + 1], lengths[k], lengths[k + 1] = (
                        tours[k + 1],
                        tours[k],
                        lengths[k + 1],
                        lengths[k],
                    )
            if 2 * sweep >= sweeps:
                means[ladder] += lengths * 2 / sweeps
    return means.sum(axis=0) / ladders


def near_enough(ours: float, theirs: float) -> bool:
    """Ours is at most 1% longer, and theirs may be far longer."""
    return 0.85 * theirs < ours < 1.01 * theirs


def tours() -> Iterator[Case]:
    for work, table, proposals, effort in [
        ("10 cities", cities(10), 10**4, {}),
        ("100 cities", cities(100), 3 * 10**6, {}),
        ("1,000 cities", cities(1000), 10**8, {}),
        ("1,000 cities in clusters, 16 sweeps", cities(1000, 20), 10**7, {"chains": CORES, "sweeps": 16}),
        (
            "1,000 cities as a matrix, 32 sweeps",
            cdist(cities(1000), cities(1000)),
            10**7,
            {"chains": CORES, "sweeps": 32},
        ),
        ("10,000 cities, 8 sweeps", cities(10_000), 3 * 10**7, {"chains": CORES, "sweeps": 8}),
    ]:
        ours, peer = partial(annealed, table, **effort), partial(by_two_opt, table, proposals)
        yield Case(f"Annealing {work}", ours, "Numba 2-opt, 10 nearest", peer, near_enough)
    matrix = np.random.default_rng(5).integers(1, 1000, (100, 100)).astype(float)
    ours, peer = partial(annealed, matrix), partial(by_integer_programming, matrix)
    yield Case("Annealing a random asymmetric matrix, 100 cities", ours, "SciPy `milp`", peer, near_enough)
    for count, sweeps in ((10, 4000), (100, 1000)):
        points, betas = cities(count), np.linspace(1, 10, 16)
        options = {"betas": betas, "chains": 32, "warmup": sweeps // 2, "sweeps": sweeps // 2, "progress": False}
        yield Case(
            f"Tempering {count} cities",
            partial(jc.temper, jc.Tour.from_points(points), **options),
            "Numba",
            partial(by_tempering, cdist(points, points), betas, 32, sweeps),
            lambda ours, theirs: np.allclose(ours.mean_energy, theirs, rtol=0.01),
        )
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "stops.csv"), cities(300), delimiter=",", header="x,y", comments="")
        yield Case(
            "`jaxchains anneal stops.csv`, 300 cities",
            command("anneal", path, "--json"),
            "A Numba script",
            python("-c", SCRIPT, path),
            lambda ours, theirs: near_enough(json.loads(ours)["cost"], float(theirs)),
        )


def noisy(side: int) -> np.ndarray:
    y, x = np.mgrid[:side, :side]
    return (np.sin(x / 17) + np.cos(y / 23 + x / 50) > 0) ^ (np.random.default_rng(0).random((side, side)) < 0.2)


def by_minimum_cut(image: np.ndarray) -> np.ndarray:
    """The most probable image, exactly (Greig, Porteous and Seheult, 1989)."""
    (side, _), n, white = image.shape, image.size, image.ravel()
    line, field = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1), round(500 * math.log(4))
    grid, nothing = 700 * sparse.kronsum(line, line), sparse.csr_array((1, 1))
    blocks = [[grid, None, field * ~white[:, None]], [field * white[None], nothing, None], [None, None, nothing]]
    graph = sparse.block_array(blocks, format="csr", dtype=np.int32)
    slack = graph - csgraph.maximum_flow(graph, n, n + 1).flow > 0
    return np.isin(np.arange(n), csgraph.breadth_first_order(slack, n)[0]).reshape(image.shape)


def by_gibbs(image: np.ndarray, chains: int, sweeps: int) -> np.ndarray:
    """Each pixel's share of white."""
    rng, field = np.random.default_rng(), np.float32(math.log(2) * np.where(image, 1, -1))
    spins = np.pad(np.broadcast_to(np.sign(field), (chains, *image.shape)), [(0, 0), (1, 1), (1, 1)])
    for _ in range(sweeps):
        for y, x in ((1, 1), (2, 2), (1, 2), (2, 1)):
            around = sum(
                spins[:, y + dy :: 2, x + dx :: 2][:, : len(image) // 2, : len(image) // 2] for dy, dx in SIDES
            )
            chance = special.expit(2 * (0.7 * around + field[y - 1 :: 2, x - 1 :: 2]))
            spins[:, y:-1:2, x:-1:2] = 2 * (rng.random(chance.shape, np.float32) < chance) - 1
    return (spins[:, 1:-1, 1:-1] > 0).mean(axis=0)


def images() -> Iterator[Case]:
    for image in map(noisy, (32, 200, 1000)):
        yield Case(
            f"Restoring {len(image):,} x {len(image):,} pixels",
            lambda image=image: jc.anneal(jc.models.NoisyImage(image, 0.2), progress=False).image,
            "SciPy `maximum_flow`",
            partial(by_minimum_cut, image),
            lambda ours, theirs: np.mean(ours != theirs) < 0.02,
        )
    yield Case(
        "Probabilities of 100 x 100 pixels",
        lambda: jc.models.NoisyImage(noisy(100), 0.2).probabilities(sweeps=64, progress=False).probability,
        "NumPy Gibbs sampling",
        partial(by_gibbs, noisy(100), 64, 64),
        lambda ours, theirs: abs(ours - theirs).mean() < 0.015,
        share=64 / 512,
    )


def cases() -> Iterator[Case]:
    yield from tours()
    yield from images()
