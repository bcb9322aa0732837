import gc
import signal

import matplotlib
import pytest
from hypothesis import settings

from jaxchains.backend import hardware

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
