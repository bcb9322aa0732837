import gc
import os
import signal

import matplotlib
import pytest
from hypothesis import settings

from jaxchains.backend import hardware
from jaxchains.driver.checkpoints import Checkpoint
from jaxchains.engine.wave import Wave
from tests.support import Killed

gc.set_threshold(100_000, 20, 20)  # tracing makes millions of small objects
# A background job starts with Ctrl-C ignored, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
matplotlib.use("Agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def as_on_gpu(monkeypatch):
    """Build programs as for an accelerator: fixed-length loops, large blocks, no barriers."""
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")


@pytest.fixture
def small_waves(monkeypatch):
    """Blocks of 256 chains in waves of 1,024, so that a small run crosses every boundary."""
    monkeypatch.setattr(hardware, "block_size", lambda *_: 256)
    monkeypatch.setattr(hardware, "wave_size", lambda block: 1024)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture
def saving_always(monkeypatch):
    """Every advance is saved, in waves of 1,024 chains."""
    monkeypatch.setattr(hardware, "wave_size", lambda block: 1024)
    monkeypatch.setattr(Checkpoint, "is_due", lambda *_: True)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def rounds(monkeypatch):
    """Counts the rounds that are run, and their chain steps. It raises `error` in the round numbered `last`."""

    class Rounds:
        count, steps, last, error = 0, 0, None, Killed

        def __init__(self):
            self.kernels = set()

        def stop(self, call, after, error=Killed):
            self.last, self.error = self.count + after, error
            with pytest.raises(error):
                call()

    counter, advanced = Rounds(), Wave.advanced

    def counted(wave):
        later = advanced(wave)
        counter.count += 1
        counter.kernels.add(type(wave.job.kernel))
        counter.steps += len(wave.chains) * getattr(wave.job.kernel, "chains", 1) * (later.time - max(wave.time, 0))
        if counter.count == counter.last:
            raise counter.error
        return later

    monkeypatch.setattr(Wave, "advanced", counted)
    return counter
