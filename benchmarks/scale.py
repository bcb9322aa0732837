"""Long and wide runs: one result on any devices and after any kills, their memory, and what checkpoints cost."""

import hashlib
import json
import os
import random
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

import jaxchains as jc
from benchmarks.harness import Row, medians
from benchmarks.overheads import MATRIX, in_fresh_process
from jaxchains.driver import checkpoints
from jaxchains.engine.wave import Wave

ROOT = Path(__file__).resolve().parents[1]
# A network that has only a loopback interface, a host name of its own, and children that die with their parent.
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
KILLS = 20


def call(verb: str, scale: int = 1, **options: Any) -> Any:
    """A run of several blocks, whose length grows with `scale`."""
    options = {"seed": 1, "progress": False, **options}
    glass = jc.Ising.lattice((16, 16), np.random.default_rng(0).choice([-1, 1], (2, 16, 16)))
    if verb == "simulate":
        walk = jc.Chain(lambda key, x: 0.99 * x + jax.random.normal(key), 0.0)
        return jc.simulate(walk, chains=200_000, times=np.arange(11) * 10 * scale, **options)
    if verb == "tv_curve":
        return jc.tv_curve(jc.models.TopToRandom(52), chains=10_000 * scale, **options)
    if verb == "extinction":
        return jc.extinction(jc.Branching([0.25, 0.5, 0.25]), chains=10**6 * scale, generations=100, **options)
    if verb == "anneal":
        return jc.anneal(glass, chains=1024, sweeps=200 * scale, **options)
    return jc.temper(glass, chains=64, sweeps=40 * scale, warmup=20 * scale, rungs=16, draws=20, **options)


# Each takes several seconds on two cores.
LONG = {"simulate": 150, "tv_curve": 100, "extinction": 100, "anneal": 400, "temper": 400}


def digest(result: Any) -> str:
    return hashlib.sha256(json.dumps(result.to_dict()).encode()).hexdigest()


def start(code: str, *before: str, devices: int = 1) -> subprocess.Popen[str]:
    """Run `code` with this module's names."""
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment = {**inherited, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [*before, sys.executable, "-c", f"from benchmarks.scale import *\n{code}"]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def answer(process: subprocess.Popen[str]) -> Any:
    """The JSON on the last line that it prints."""
    with process:
        try:
            output = process.communicate(timeout=600)[0]
        finally:
            process.kill()
    if process.returncode:
        raise AssertionError(f"A process ended with status {process.returncode}.")
    return json.loads(output.splitlines()[-1])


def in_two_processes(code: str, devices: int = 1) -> list[Any]:
    """The `answer` of each of two processes that are joined by `jax.distributed`, inside a network of their own."""
    return answer(start(f"launch_pair({code!r}, {devices})", *ISOLATED))


def launch_pair(code: str, devices: int) -> None:
    import fcntl

    if any(one.isup for one in psutil.net_if_stats().values()):
        raise AssertionError("This must run in a network namespace of its own.")
    socket.sethostname("localhost")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS with IFF_UP
    join = "jax.distributed.initialize('127.0.0.1:9000', 2, {}, coordinator_bind_address='127.0.0.1:9000')\n"
    with ExitStack() as stack:
        pair = [start(join.format(index) + code, devices=devices) for index in range(2)]
        for process in pair:
            stack.callback(process.kill)
        print(json.dumps(list(map(answer, pair))))


def devices() -> Iterator[Row]:
    code = "print(json.dumps([digest(call(verb)) for verb in LONG]))"
    alone = answer(start(code))
    others = {f"{count} devices": [answer(start(code, devices=count))] for count in (2, 4)}
    for name, answers in {**others, "2 processes": in_two_processes(code)}.items():
        equal = sum(all(one[place] == expected for one in answers) for place, expected in enumerate(alone))
        yield Row(f"Five verbs on {name}", "1 device", f"{equal} of 5 equal to the bit", "5 of 5")


def saving_often(verb: str, path: str | None) -> None:
    """Say when it has saved some work, and at the end give its digest and its seconds. It saves as often as it can."""
    checkpoints.Checkpoint.is_due = lambda *_: True
    began, advanced, save = [], Wave.advanced, checkpoints.Checkpoint.save_so_far

    def timed(wave: Wave) -> Wave:
        began.append(time.perf_counter())
        return advanced(wave)

    def announced(*arguments: Any) -> None:
        save(*arguments)
        print(flush=True)

    Wave.advanced, checkpoints.Checkpoint.save_so_far = timed, announced
    result = call(verb, LONG[verb], checkpoint=path)
    print(json.dumps([digest(result), time.perf_counter() - began[0] if began else 0]))


def killed(verb: str) -> Row:
    """One kill in five comes while it starts up, and the others while it runs or saves."""
    code, kills, saves = f"saving_often({verb!r}, %r)", 0, set()
    expected, took = answer(start(code % None))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run")
        for number in range(KILLS):
            with start(code % str(path)) as process:
                if number % 5:
                    process.stdout.readline()
                time.sleep(random.uniform(0, took / KILLS if number % 5 else 2))
                process.kill()
            kills += process.returncode != 0
            saves.add(path.read_bytes() if path.exists() else None)
        equal = answer(start(code % str(path)))[0] == expected
    verdict = f"{'equal to the bit' if equal else 'DIFFERENT'}, through {len(saves - {None})} checkpoints"
    return Row(f"`{verb}` killed {kills} times", "one whole run", verdict, "equal", None, None, took)


def kills() -> Iterator[Row]:
    return map(killed, LONG)


def full_disk() -> Iterator[Row]:
    """On a real file system of 4 MB, which the final states outgrow."""
    code = f"""
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", %(folder)r], check=True)
run = partial(jc.simulate, {MATRIX}, steps=10, start=0, observe=jc.Final(), seed=0, checkpoint=%(folder)r + "/run")
first = run(chains=1000)
try:
    run(chains=10**7)
except OSError as error:
    subprocess.run(["mount", "-o", "remount,size=200m", %(folder)r], check=True)
    resumed, whole = run(chains=10**7), run(chains=10**7, checkpoint=None)
    kept = resumed.settings["extended_from"] == [1000] and bool((resumed.final == whole.final).all())
    print(json.dumps([str(error).partition(": ")[2], kept]))
"""
    with tempfile.TemporaryDirectory() as folder:
        message, kept = answer(start(code % {"folder": folder}, *ISOLATED))
    yield Row("A full disk", "", f'"{message}" {"It resumed." if kept else "IT WAS LOST."}', "resumes")


def memory() -> Iterator[Row]:
    for name, size in {
        "1e9 chains for 10 steps": "chains=10**9, steps=10",
        "100 chains for 1e8 steps, seen at 100 times": "chains=100, times=range(10**6, 10**8 + 1, 10**6)",
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            options = f"{size}, start=0, progress=False, checkpoint={str(Path(folder, 'run'))!r}"
            took, peak = in_fresh_process(f"jc.simulate({MATRIX}, {options})")
        yield Row(f"{name}, with a checkpoint", "", f"{peak:.0f} MB at peak", "under 1 GB", took)


def watched(verb: str, scale: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "bar").open("w") as bar, redirect_stderr(bar):
        call(verb, scale, checkpoint=Path(folder, "run"), progress=True)


def checkpoint_cost() -> Iterator[Row]:
    for verb, scale in LONG.items():
        watched(verb, 1)
        both, neither = medians(partial(watched, verb, scale), partial(call, verb, scale))
        cost = f"{both / neither - 1:+.1%}"
        yield Row(f"`{verb}` with a checkpoint and a bar", "neither", cost, "under 3%", None, both, neither)


SUITES = [devices, kills, full_disk, memory, checkpoint_cost]
