"""Checkpoints: resuming, extending, and refusing what is not the same call."""

import dataclasses
import errno
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxchains as jc
from jaxchains.annealing import attempts, climb
from jaxchains.backend import hardware
from jaxchains.branching import census
from jaxchains.cli import main
from jaxchains.engine import journal, progress, wave
from jaxchains.engine.run import environment
from jaxchains.ensemble.model import Prepared
from jaxchains.mixing import claims, schedule
from jaxchains.results import archive, checkpoints
from tests import kernels
from tests.saved import calls
from tests.support import CPU_ONLY, WEATHER, same

SAVED = Path(__file__).parent / "saved"
RUIN = jc.FiniteChain([[1, 0, 0, 0], [0.03, 0.9, 0.07, 0], [0, 0.07, 0.9, 0.03], [0, 0, 0, 1]])
SLOW = jc.FiniteChain([[0.995, 0.005], [0.005, 0.995]])
GLASS = jc.Ising.lattice((4, 4), np.random.default_rng(0).choice([-1, 1], (2, 4, 4)))
FAMILIES = jc.Branching([0.3, 0.3, 0.4])
EVERYTHING = [jc.Histogram(), jc.Moments(), jc.Paths(1500), jc.Hitting(3, per_chain=True), jc.Final()]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Point:
    x: jax.Array


BOWL = jc.Landscape(lambda p: p.x**2, lambda key, p: Point(p.x + jax.random.normal(key)), Point(3.0))
SHRINKING = jc.Chain(lambda key, x: x / 2 + jax.random.normal(key), 9.0)
CALLS = {
    "simulate": partial(jc.simulate, RUIN, chains=2500, steps=300, start=1, observe=EVERYTHING, block=256),
    "tv_curve": partial(jc.tv_curve, SLOW, chains=2000),
    "tv_curve, unlisted": partial(jc.tv_curve, SHRINKING, chains=1000, steps=8, statistic=lambda x: x),
    "extinction": partial(jc.extinction, [FAMILIES, FAMILIES], chains=20_001, generations=20),
    "anneal": partial(jc.anneal, BOWL, chains=8, sweeps=700, method="tempering", betas=(1, 2)),
    "temper": partial(jc.temper, GLASS, chains=4, sweeps=200, warmup=100, rungs=4, draws=5, observe=jnp.mean),
}


class Killed(BaseException):
    """Unlike Ctrl-C, it leaves no time to save."""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture
def short_turns(monkeypatch):
    """Every long loop turns many times in a small run, and every round is saved."""
    monkeypatch.setattr(hardware, "wave_size", lambda block: 1024)
    monkeypatch.setattr(climb, "_LONGEST_STAGE", 16)
    monkeypatch.setattr(census, "_MOST_PER_LANE", 1)
    monkeypatch.setattr(schedule, "MOST_CELLS", 64)
    monkeypatch.setattr(journal.Journal, "tick", journal.Journal.save)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def rounds(monkeypatch):
    """Counts the rounds that are run, and their chain steps. It raises `error` in the round numbered `last`."""

    class Rounds:
        count, steps, last, error = 0, 0, None, Killed

        def stop(self, call, after, error=Killed):
            self.last, self.error = self.count + after, error
            with pytest.raises(error):
                call()

    counter, original = Rounds(), wave.Wave._round

    def counted(self, totals, times, stops):
        moved = original(self, totals, times, stops)
        counter.count += 1
        counter.steps += len(self.chains) * (int(stops[-1]) - max(self.position.time, 0))
        if counter.count == counter.last:
            raise counter.error
        return moved

    monkeypatch.setattr(wave.Wave, "_round", counted)
    return counter


def weather(**options):
    return jc.simulate(jc.FiniteChain(WEATHER), **{"chains": 3000, "steps": 40, "start": 0, "seed": 1, **options})


@pytest.mark.parametrize("name", CALLS)
def test_a_call_that_is_stopped_again_and_again_gives_the_same_result(name, path, short_turns, rounds):
    whole = CALLS[name](seed=5).to_dict()
    call, total = partial(CALLS[name], seed=5, checkpoint=path), rounds.count
    for error in (Killed, KeyboardInterrupt, Killed):
        rounds.stop(call, 1 + total // 4, error)
    with pytest.raises(ValueError, match="it is a checkpoint: repeat its call"):
        jc.load(path)
    assert call(workers=1).to_dict() == whole == jc.load(path).to_dict()
    assert rounds.count <= 2 * total + 6  # each stop costs the round that it came in

    before, contents = rounds.count, path.read_bytes()
    assert call().to_dict() == whole
    assert (rounds.count, path.read_bytes()) == (before, contents)


@pytest.mark.parametrize(
    ("name", "length", "short"),
    [("anneal", "sweeps", 6400), ("temper", "sweeps", 200), ("extinction", "chains", 20_001)],
)
@CPU_ONLY
def test_the_file_does_not_grow_with_the_run(name, length, short, tmp_path, short_turns, monkeypatch):
    monkeypatch.setattr(journal.Journal, "tick", lambda _: None)
    for file, size in (("short", short), ("long", 3 * short)):
        CALLS[name](seed=0, checkpoint=tmp_path / file, **{length: size})
    assert (tmp_path / "long").stat().st_size < 1.2 * (tmp_path / "short").stat().st_size


def test_saves_come_every_second_unless_they_are_large(tmp_path, small_waves, rounds, monkeypatch):
    saves, ticks = [], itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: rounds.count / 4 + next(ticks) * 1e-9)
    monkeypatch.setattr(os, "fsync", lambda _: saves.append(rounds.count))
    weather(chains=10_240, steps=8, checkpoint=tmp_path / "small")
    monkeypatch.setattr(journal, "_BYTES_PER_SECOND", 1000)
    weather(chains=10_240, steps=8, checkpoint=tmp_path / "large")
    assert saves == [0, 4, 8, 10, 10, 20]


def test_a_drawn_seed_comes_from_the_checkpoint(path, short_turns, rounds):
    rounds.stop(partial(weather, seed=None, checkpoint=path), 2)
    resumed = weather(seed=None, checkpoint=path)
    assert same(resumed.counts, weather(seed=resumed.seed).counts)
    assert weather(seed=resumed.seed, checkpoint=path).seed == resumed.seed


def test_seconds_count_only_while_the_work_goes_on(path, short_turns, rounds, monkeypatch):
    now = [0.0]  # a tenth of a second for each round, and a day's sleep
    monkeypatch.setattr(time, "perf_counter", lambda: now[0] + rounds.count / 10 + next(ticks) * 1e-7)
    ticks, call = itertools.count(), partial(jc.anneal, GLASS, seconds=4, betas=(0.1, 3), seed=0, checkpoint=path)
    rounds.stop(partial(call, workers=1), 20)
    now[0] += 86_400
    resumed = call(workers=2)
    assert 36 <= rounds.count <= 43 and resumed.betas[-1] == pytest.approx(3)
    assert same(jc.anneal(GLASS, plan=resumed.plan).states, resumed.states)


def test_ctrl_c_between_two_stages_does_not_turn_the_clock_back(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    call, readings = partial(jc.anneal, GLASS, seconds=0.3, betas=(0.1, 3), workers=1, checkpoint=path), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attempts.Attempts, "_reached", interrupt)
        call()
    clock = journal.clock
    monkeypatch.setattr(journal, "clock", lambda: readings.append(clock()) or readings[-1])
    call()
    assert len(readings) > 5 and readings == sorted(readings)


def test_the_bar_goes_on_from_where_it_was(path, short_turns, rounds, monkeypatch):
    rounds.stop(partial(weather, checkpoint=path), 3)
    monkeypatch.setattr(progress.Progress, "__exit__", lambda self, *_: reached.append(self.done))
    reached = []
    weather(checkpoint=path)
    assert reached == [3000 * 40]


class Packed:
    def prepare(self, *_):
        return Prepared(kernels.PackedBits(), jax.ShapeDtypeStruct((), np.int32), None)


@pytest.mark.parametrize(("chain", "start"), [(RUIN, 1), (Packed(), None)], ids=["matrix", "32 chains to a word"])
def test_more_chains_extend_a_simulation(chain, start, path, short_turns, rounds):
    observe = [jc.Histogram(bins=4), *EVERYTHING[1:]]
    call = partial(jc.simulate, chain, steps=300, start=start, observe=observe, seed=2, block=256)
    call(chains=1001, checkpoint=path)
    assert call(chains=2500, checkpoint=path).settings["extended_from"] == [1001]
    assert rounds.steps == 2500 * 300
    rounds.stop(partial(call, chains=4000, checkpoint=path), 2)
    extended, fresh = call(chains=4000, checkpoint=path), call(chains=4000)
    assert extended.settings["extended_from"] == [1001, 2500]
    assert all(same(getattr(extended, name), getattr(fresh, name)) for name in ("counts", "paths", "hits", "final"))
    np.testing.assert_allclose(extended.mean, fresh.mean, atol=1e-6)


def test_a_sweep_is_extended_in_larger_blocks(path):
    drift = jc.Chain(lambda key, x, params: x + jax.random.bernoulli(key, params), 0)
    call = partial(jc.simulate, drift, steps=5, sweep=[0.2, 0.7], observe=jc.Histogram(bins=6), seed=0)
    call(chains=100, checkpoint=path)
    assert same(call(chains=50_000, checkpoint=path).counts, call(chains=50_000).counts)


@CPU_ONLY
def test_more_families_extend_an_extinction(tmp_path, short_turns, rounds):
    call = partial(CALLS["extinction"], seed=0)
    first, _ = (call(checkpoint=tmp_path / name) for name in ("straight", "stopped"))
    before, straight = rounds.count, call(chains=30_000, checkpoint=tmp_path / "straight")
    for old, new in zip(first.runs, straight.runs, strict=True):
        added = new.extinct - old.extinct
        assert new.chains == 30_000 and new.complete and (np.diff(added) >= 0).all()
        assert np.abs(added / 9999 - new.exact).max() < 0.025
    rounds.stop(partial(call, chains=30_000, checkpoint=tmp_path / "stopped"), (rounds.count - before) // 3)
    assert call(chains=30_000, checkpoint=tmp_path / "stopped").to_dict() == straight.to_dict()


def refused(call, path, message):
    contents = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        call(checkpoint=path)
    assert path.read_bytes() == contents


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (partial(weather, steps=41), "steps was 40 and is now 41"),
        (partial(weather, seed=2, start=1), "start was 0 and is now 1; seed was 1 and is now 2"),
        (partial(weather, chains=2999), "chains was 3000 and is now 2999"),
        (partial(weather, chains=4000, steps=41), "steps was 40"),
        (partial(weather, block=64), "block was None and is now 64"),
        (partial(weather, observe=jc.Moments()), "observe was None and is now 'a Moments'"),
        (partial(jc.simulate, SLOW, chains=3000, steps=40, start=0), "a change in the model's numbers"),
        (partial(jc.tv_curve, SLOW), "the verb was 'simulate' and is now 'tv_curve'. It"),
        (jax.enable_x64(True)(weather), "x64 was False and is now True"),
    ],
)
def test_another_call_is_refused_and_the_difference_named(other, message, path):
    with jax.enable_x64(False):
        weather(checkpoint=path)
        refused(other, path, message)


def test_only_a_finished_simulation_or_extinction_takes_more_chains(path, tmp_path, short_turns, rounds):
    rounds.stop(partial(weather, checkpoint=path), 2)
    refused(partial(weather, chains=4000), path, "unfinished run of 3,000 chains")
    CALLS["tv_curve"](checkpoint=tmp_path / "curve")
    refused(partial(CALLS["tv_curve"], chains=4000), tmp_path / "curve", "chains was 2000")


def test_a_function_is_known_by_its_program_and_constants(path):
    def call(scale=2, last=1.0, statistic=jnp.abs, **options):
        table = np.append(np.zeros(999), last)
        chain = jc.Chain(lambda key, x: jax.nn.relu(scale * x) + jnp.sum(table * jax.random.normal(key)), 0.0)
        return jc.simulate(chain, chains=64, steps=3, observe=jc.Moments(statistic), **options)

    first = call(checkpoint=path)
    assert same(call(checkpoint=path).mean, first.mean)
    refused(partial(call, scale=3), path, "a change in the model's program")
    refused(partial(call, last=1.000001), path, "a change in the model's numbers")
    refused(partial(call, statistic=jnp.sin), path, "a change in what is observed")


def test_a_schedule_that_differs_only_in_its_middle_is_refused(path):
    call = partial(jc.anneal, GLASS, chains=4, sweeps=4000, seed=0)
    call(schedule=lambda n: 1 + 0 * n, checkpoint=path)
    refused(partial(call, schedule=lambda n: 1 + (n == 1500)), path, "a change in the schedule")


def test_a_damaged_checkpoint_is_refused_and_left(path, short_turns, rounds):
    rounds.stop(partial(weather, checkpoint=path), 2)
    whole, expected, rng, refusals = path.read_bytes(), weather().counts, np.random.default_rng(0), 0
    for contents in (b"", b"a,b\n1,2\n", whole[:100], whole[:-1]):
        path.write_bytes(contents)
        refused(weather, path, "not a whole checkpoint.*left as it is")
    for place in [*rng.integers(len(whole), size=40), *range(len(whole) - 200, len(whole), 3)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert same(weather(checkpoint=path).counts, expected)  # the bit was in a date, or the like
        except ValueError as error:
            assert "not a whole checkpoint" in str(error) and path.read_bytes() == damaged
            refusals += 1
    assert refusals > 40


def test_results_checkpoints_and_later_formats_are_told_apart(path, tmp_path, monkeypatch):
    weather().save(tmp_path / "result")
    refused(weather, tmp_path / "result", "it is a result")
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "VERSION", checkpoints.VERSION + 1)
        weather(checkpoint=path)
    refused(weather, path, "Upgrade")
    assert same(jc.load(path).counts, weather().counts)


@pytest.mark.parametrize("version", range(1, checkpoints.VERSION + 1))
def test_every_format_version_still_opens(version, path):
    path.write_bytes((SAVED / f"checkpoint{version}.npz").read_bytes())
    refused(partial(weather, steps=41), path, "checkpoint of another call.*steps was 40 and is now 41")
    settings = archive.decoded(io.BytesIO(path.read_bytes()), "", {}, archive.CHECKPOINT)["settings"]
    if environment().items() <= settings.items():  # only the JAX that wrote it can resume it
        assert same(weather(checkpoint=path).counts, weather().counts)


def test_a_finished_checkpoint_gives_its_result_to_another_jax(path, monkeypatch):
    run = weather(checkpoint=path)
    monkeypatch.setattr(jax, "__version__", "9.0")
    refused(weather, path, r"is now '9\.0'.*Read its result with jaxchains\.load")
    assert jc.load(path).to_dict() == run.to_dict()


def test_narrow_floats_and_scalars_keep_their_types(path):
    value = [np.arange(6).astype(jnp.bfloat16).reshape(2, 3), np.float32(0.1), np.zeros((0, 2), jnp.bfloat16)]
    archive.write(path, value, archive.CHECKPOINT)
    with path.open("rb") as file:
        read = archive.decoded(file, "", {}, archive.CHECKPOINT)
    assert same(read, value) and [(type(one), one.dtype) for one in read] == [(type(one), one.dtype) for one in value]


def test_a_full_disk_keeps_the_previous_checkpoint(path, short_turns, rounds, monkeypatch):
    saved = []

    def fsync(_):
        if rounds.count == 2 and not saved:
            saved.append(path.read_bytes())
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"could not be written: No space left on device\. The one before it is intact"):
        weather(checkpoint=path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == saved
    assert jc.interrupted().chains == 1024
    assert same(weather(checkpoint=path).counts, weather().counts)


def test_a_path_that_cannot_be_written_is_refused_before_any_work(tmp_path, rounds):
    with pytest.raises(OSError, match="there is no folder"):
        weather(checkpoint=tmp_path / "missing" / "run")
    with pytest.raises(ValueError, match="path of a file"):
        weather(checkpoint=tmp_path)
    with pytest.raises(TypeError, match="path of a file"):
        weather(checkpoint=True)
    assert not rounds.count


def test_the_command_line_keeps_its_checkpoint_apart_from_its_output(path):
    command = ["simulate", "ehrenfest", "--size", "3", "--chains", "64", "--json", "--checkpoint", str(path)]
    first, second = (CliRunner().invoke(main, command) for _ in range(2))
    assert first.exit_code == 0 and first.stdout == second.stdout
    for more, message in ((["--out", str(path)], "another file"), (["--steps", "5"], "steps was 100 and is now 5")):
        result = CliRunner().invoke(main, [*command, *more])
        assert result.exit_code == 2 and message in result.stderr


# The command line, with a save after every round, which takes long enough to be killed in.
EAGER = """
import os, signal, sys, time
from jaxchains.cli import main
from jaxchains.engine.journal import Journal
signal.signal(signal.SIGINT, signal.default_int_handler)
Journal.tick = Journal.save
os.fsync = lambda _: (print(file=sys.stderr, flush=True), time.sleep(0.05))
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_process_survives_ctrl_c_and_a_kill_in_the_middle_of_a_save(path):
    command = ["simulate", "ehrenfest", "--size", "3", "--chains", "64", "--steps", "200000", "--json"]
    command += ["--times", "0,10,200000", "--checkpoint", str(path)]

    def stopped(number):
        with subprocess.Popen([sys.executable, "-c", EAGER, *command], stdout=-1, stderr=-1) as process:
            for _ in range(3):
                process.stderr.readline()
            process.send_signal(number)
            return process.communicate(timeout=60)[0], process.returncode

    output, code = stopped(signal.SIGINT)
    so_far = json.loads(output)
    assert code == 130 and not so_far["complete"] and so_far["times"] == [0, 10]
    assert stopped(signal.SIGKILL)[1] == -signal.SIGKILL
    resumed, whole = (
        CliRunner().invoke(main, one) for one in (command, [*command[:-2], "--seed", str(so_far["seed"])])
    )
    assert resumed.exit_code == 0 and resumed.stdout == whole.stdout
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="only the JAX that wrote a checkpoint can resume it")
@pytest.mark.filterwarnings("ignore:.*goes on as it was begun")
@pytest.mark.parametrize("name", calls.CALLS)
@CPU_ONLY
def test_a_killed_run_of_format_1_goes_on_to_its_own_result(name, tmp_path, rounds, monkeypatch):
    zipfile.ZipFile(SAVED / "checkpoints1.zip").extractall(tmp_path)
    expected = jc.load(tmp_path / f"{name}.finished").to_frame()
    monkeypatch.setattr(claims.Tests, "cover", lambda *_: None)  # so that only the journal's work is counted
    calls.CALLS[name](seed=1)
    whole, rounds.steps = rounds.steps, 0
    for state in ("killed", "finished"):
        found = calls.CALLS[name](checkpoint=tmp_path / f"{name}.{state}").to_frame()
        if state == "killed" and name in ("anneal-lattice", "anneal-graph", "anneal-large"):
            # Flips of no cost are now sometimes refused, so only the first third is the same.
            pd.testing.assert_frame_equal(found[:16], expected[:16], rtol=1e-4)
            assert found.index.equals(expected.index)
        else:
            pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    assert 0 < rounds.steps < whole


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="only the JAX that wrote a checkpoint can resume it")
@CPU_ONLY
def test_format_1_says_that_it_is_unchecked_and_still_refuses_another_step(path):
    path.write_bytes(zipfile.ZipFile(SAVED / "checkpoints1.zip").read("simulate-chain.killed"))
    other = jc.Chain(lambda key, n: n // 3 + jax.random.poisson(key, 1.5), 0)
    with pytest.warns(jc.Notice, match="in 32 bits") as said:
        refused(partial(jc.simulate, other, **calls.CALLS["simulate-chain"].keywords), path, "the model's program")
    assert said[0].filename == __file__
