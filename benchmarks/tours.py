"""`anneal` on TSPLIB instances, alone and beside 2-opt annealing in Numba; and the restoration of an image."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np
from scipy import ndimage

import jaxchains as jc
from benchmarks.harness import DATA, Row, medians, seconds
from jaxchains.backend.hardware import default_workers

CORES = default_workers()
TSPLIB = DATA / "tsplib"
ABSENT = Row("TSPLIB instances", "", "skipped: the TSPLIB files are absent")
TARGETS = {"a280": "0.5%", "pcb442": "0.5%", "pr1002": "1.5%", "dsj1000": "1.5%"}


def instances() -> dict[str, tuple[jc.Tour, int]]:
    optima = json.loads((TSPLIB / "optima.json").read_text()) if TSPLIB.exists() else {}
    return {name: (jc.read_problem(next(TSPLIB.glob(f"{name}.*tsp"))), length) for name, length in optima.items()}


@numba.njit(inline="always")
def distance(table, a, b):
    """`table` is a matrix of distances, or has two columns of coordinates."""
    if table.shape[1] > 2:
        return table[a, b]
    return math.sqrt((table[a, 0] - table[b, 0]) ** 2 + (table[a, 1] - table[b, 1]) ** 2)


@numba.njit(parallel=True)
def two_opt(table, near, proposals, hot, cold, chains):
    """The length that each chain ends with. Its second city is uniform, or one of `near` if that has columns."""
    n, lengths = len(table), np.zeros(chains)
    for chain in numba.prange(chains):
        order = np.random.permutation(n)
        position, state = np.argsort(order), np.uint64(np.random.randint(1, 2**62))
        for level in range(100):
            temperature = hot * (cold / hot) ** (level / 99)
            for _ in range(proposals // 100):
                state ^= state << np.uint64(13)
                state ^= state >> np.uint64(7)
                state ^= state << np.uint64(17)
                i, draw = np.int64(state & np.uint64(2**20 - 1)) * n >> 20, np.int64(state >> np.uint64(44))
                j = position[near[order[i], draw * near.shape[1] >> 20]] if near.shape[1] else draw * n >> 20
                i, j = min(i, j), max(i, j)
                if state & np.uint64(2**43) and i:  # cut before both cities, and not after
                    i, j = i - 1, j - 1
                if j - i < 2:
                    continue
                a, b, c, d = order[i], order[i + 1], order[j], order[j + 1 if j + 1 < n else 0]
                rise = distance(table, a, c) + distance(table, b, d) - distance(table, a, b) - distance(table, c, d)
                uniform = np.int64(state >> np.uint64(20) & np.uint64(2**23 - 1)) / 2**23
                if rise <= 0 or (rise < 16 * temperature and uniform < math.exp(-rise / temperature)):
                    for k in range((j - i) // 2):
                        left, right = order[i + 1 + k], order[j - k]
                        order[i + 1 + k], order[j - k], position[left], position[right] = right, left, j - k, i + 1 + k
        for k in range(n):
            lengths[chain] += distance(table, order[k - 1], order[k])
    return lengths


def effort_for(goal: float, run: Callable[[int], float], effort: int, patience: float = 8.0) -> tuple[int, bool]:
    """The least effort, in steps of 2x, at which most of three runs reach the goal; or that at which we gave up."""
    run(effort)
    while True:
        lengths: list[float] = []
        took = seconds(lambda: lengths.extend(run(effort) for _ in range(3))) / 3  # noqa: B023
        if (reached := sorted(lengths)[1] <= goal) or took > patience / 2:
            return effort, reached
        effort *= 2


def time_to_two_per_cent(name: str, neighbours: int) -> Row:
    """Each side runs one chain on each core, for as long as it needs. The peer's temperatures were tuned for it."""
    problem, optimum = instances()[name]
    matrix = np.floor(np.linalg.norm(problem.points[:, None] - problem.points, axis=-1) + 0.5).astype(np.float32)
    near, edge = np.argsort(matrix, axis=1)[:, 1 : 1 + neighbours].copy(), optimum / len(problem)

    def ours(sweeps: int) -> float:
        return jc.anneal(problem, chains=CORES, sweeps=sweeps, progress=False).cost

    def theirs(proposals: int) -> float:
        return two_opt(matrix, near, proposals, 0.5 * edge, 0.05 * edge, CORES).min()

    cold = seconds(partial(ours, 8))
    sweeps, _ = effort_for(1.02 * optimum, ours, 2)
    proposals, reached = effort_for(1.02 * optimum, theirs, 250_000)
    warm, peer = medians(partial(ours, sweeps), partial(theirs, proposals))
    against = "Numba 2-opt" + f", {neighbours} nearest" * (neighbours > 0)
    measured = f"{'' if reached else 'over '}{peer / warm:.1f}x"
    return Row(f"Time to within 2%, {name}", against, measured, "4x", cold, warm, peer)


def tour_times() -> Iterator[Row]:
    if not TSPLIB.exists():
        yield ABSENT
        return
    for name in ("pcb442", "pr1002"):
        yield from (time_to_two_per_cent(name, neighbours) for neighbours in (0, 10))


def tour_lengths() -> Iterator[Row]:
    if not TSPLIB.exists():
        yield ABSENT
    for name, (problem, optimum) in instances().items():
        budget = 5 if len(problem) < 200 else 10
        gap = jc.anneal(problem, seconds=budget, progress=False).cost / optimum - 1
        target = "0%" if len(problem) <= 100 else TARGETS.get(name, "")
        yield Row(f"{name} in {budget} s", "the optimum", f"+{gap:.2%}", target)


def restoration() -> Iterator[Row]:
    y, x = np.mgrid[:200, :200]
    disc, ring = np.hypot(x - 60, y - 60) < 40, abs(np.hypot(x - 145, y - 145) - 32) < 9
    clean = disc | ring | ((abs(x - 145) < 35) & (abs(y - 55) < 25)) | ((y < 185) & (abs(x - 60) < 0.6 * (y - 115)))
    noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.2)

    def restore() -> np.ndarray:
        return jc.anneal(jc.models.NoisyImage(noisy), progress=False).image

    cold, [warm] = seconds(restore), medians(restore)
    wrong = f"{np.mean(restore() != clean):.2%} wrong against {np.mean(ndimage.median_filter(noisy, 5) != clean):.2%}"
    yield Row("Restoring 200 x 200 pixels, 20% flipped", "5 x 5 median filter", wrong, "1%, in 5 s", cold, warm)


SUITES = [tour_times, tour_lengths, restoration]
