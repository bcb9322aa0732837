"""Restoring noisy images."""

import struct
import zlib
from functools import partial

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import jaxchains as jc
from jaxchains.cli import main
from jaxchains.engine.random import Keys
from jaxchains.engine.run import Run
from jaxchains.models import NoisyImage

SEEN = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 0]], bool)
IMAGES = (np.arange(2**12)[:, None] >> np.arange(12) & 1).reshape(-1, 3, 4).astype(bool)


def posterior(flip, smoothness):
    """Of every 3 x 4 image, by Bayes's rule."""
    edges = np.diff(IMAGES, axis=1).sum(axis=(1, 2)) + np.diff(IMAGES, axis=2).sum(axis=(1, 2))
    weights = np.exp(-2 * smoothness * edges) * np.where(IMAGES == SEEN, 1 - flip, flip).prod(axis=(1, 2))
    return weights / weights.sum()


def test_the_law_at_beta_one_is_the_posterior():
    weights = np.exp(-NoisyImage(SEEN, 0.1, 0.4).enumerated()[1])
    assert np.allclose(weights / weights.sum(), posterior(0.1, 0.4))


@pytest.mark.parametrize("sweeps", [None, 1])
def test_bounds_hold_the_exact_probabilities_also_before_mixing(sweeps):
    exact = np.tensordot(posterior(0.2, 0.7), IMAGES, 1)
    found = NoisyImage(SEEN, 0.2).probabilities(chains=100_000, sweeps=sweeps, seed=0)
    assert ((found.lower <= exact) & (exact <= found.upper)).all()
    assert np.mean(found.upper - found.lower) < found.unsettled + 0.015
    assert found.unsettled > 0.1 if sweeps else abs(found.probability - exact).max() < 0.007
    assert found.to_frame().loc[(1, 2), "upper"] == found.upper[1, 2] and "undecided" in repr(found)
    assert np.array_equal(found.plot()[1].images[0].get_array(), found.probability)


@pytest.mark.parametrize("shape", [(3, 4), (12, 1)])
def test_annealing_finds_the_most_and_the_least_probable_image(shape):
    problem = NoisyImage(SEEN.reshape(shape), 0.2, 0.3)
    costs, found = problem.enumerated()[1], jc.anneal(problem, seed=0)
    assert found.cost == pytest.approx(costs.min()) == pytest.approx(found.best_by_time[-1])
    assert jc.anneal(problem, maximize=True, seed=0).best_by_time[-1] == pytest.approx(costs.max())


def test_stopped_probabilities_keep_their_bounds_and_resume(tmp_path, monkeypatch):
    run = partial(NoisyImage(SEEN, 0.2).probabilities, chains=500, sweeps=30, seed=0, block=128)
    whole, advance = run(), Run.advance

    def up_to_20(self, times, until, report):
        if until > 20:
            raise KeyboardInterrupt
        return advance(self, times, until, report)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "advance", up_to_20)
        run(checkpoint=tmp_path / "run")
    assert not jc.interrupted().complete and jc.interrupted().to_frame().equals(run(sweeps=16).to_frame())
    assert run(checkpoint=tmp_path / "run").to_dict() == whole.to_dict()


@pytest.mark.parametrize("rough", [False, True])
def test_sweeps_lower_for_cuda(rough, as_on_gpu):
    with jax.enable_x64(rough):
        kernel, words = NoisyImage(SEEN, 0.2)._kernel(None, rough=rough), np.arange(4, dtype=np.uint32)
        step = jax.jit(lambda kernel, keys: kernel.show(kernel.step(kernel.start(keys), keys, 0)))
        assert "callback" not in jax.export.export(step, platforms=["cuda"])(kernel, Keys(words, words)).mlir_module()


def test_the_command_writes_the_most_probable_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = np.tile(np.arange(24) < 10, (16, 1))
    noisy = clean.copy()
    noisy[[3, 7, 12, 5], [4, 18, 6, 14]] ^= True
    Image.fromarray(noisy).save("noisy.png")
    run = CliRunner().invoke(main, ["anneal", "noisy.png", "--out", "clean.png", "--plot", "both.png", "--seed", "0"])
    assert "differs in 1.0%" in run.stdout and np.array_equal(Image.open("clean.png"), clean)
    assert (tmp_path / "both.png").exists()


@pytest.mark.parametrize("flip", [0.02, 0.2, 0.35])
def test_the_noise_is_estimated_despite_edges(flip):
    checks = (np.indices((400, 400)) // 16).sum(axis=0) % 2 == 0
    noisy = checks ^ (np.random.default_rng(0).random(checks.shape) < flip)
    assert NoisyImage(noisy).flip == pytest.approx(flip, abs=0.008)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "I;16", "ink on nothing"])
def test_kinds_of_png(mode, tmp_path):
    if mode == "I;16":
        image = Image.fromarray(np.where(SEEN, 60_000, 1000).astype(np.uint16))
    elif mode == "ink on nothing":
        image = Image.fromarray(np.dstack([0 * SEEN, 255 * ~SEEN]).astype(np.uint8))
    else:
        image = Image.fromarray(SEEN).convert(mode)
    image.save(tmp_path / "a.png")
    assert np.array_equal(NoisyImage.from_png(tmp_path / "a.png", flip=0.1).noisy, SEEN)


def png(samples, depth, colour_type, **chunks):
    """The bytes of a PNG file, in the forms too that Pillow does not write."""
    bits = samples.reshape(len(samples), -1, 1) >> np.arange(depth)[::-1] & 1
    rows = np.packbits(bits.reshape(len(samples), -1), axis=1)
    header = struct.pack(">IIBBBBB", samples.shape[1], len(samples), depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    contents = b"\x89PNG\r\n\x1a\n"
    for name, data in {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}.items():
        chunk = name.encode() + data
        contents += struct.pack(">I", len(data)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return contents


@pytest.mark.parametrize(
    ("depth", "colour_type", "clear", "ink"),
    [
        *((depth, 0, [0], [1]) for depth in (2, 4, 8, 16)),
        (16, 0, [0], [20_000]),
        (8, 2, [0, 0, 0], [0, 0, 1]),
        (16, 2, [0, 0, 0], [0, 0, 1]),
        (16, 2, [0x1200] * 3, [0] * 3),
        *((depth, 3, [0], [1]) for depth in (1, 8)),
        *((depth, 4, [0, 0], [0, 2**depth - 1]) for depth in (8, 16)),
        *((depth, 6, [0, 0, 0, 0], [0, 0, 0, 2**depth - 1]) for depth in (8, 16)),
    ],
)
def test_what_is_transparent_is_white(depth, colour_type, clear, ink, tmp_path):
    key = {"tRNS": np.array(clear, ">u2").tobytes()}
    chunks = {0: key, 2: key, 3: {"PLTE": bytes(6), "tRNS": b"\0"}}.get(colour_type, {})
    (tmp_path / "a.png").write_bytes(png(np.where(SEEN[..., None], clear, ink), depth, colour_type, **chunks))
    assert np.array_equal(NoisyImage.from_png(tmp_path / "a.png", flip=0.1).noisy, SEEN)


def test_grey_levels_are_announced():
    with pytest.warns(jc.Notice, match="3 grey levels"):
        assert NoisyImage([[0, 0.2, 1]], 0.1).noisy.tolist() == [[False, False, True]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NoisyImage(SEEN, 0.6), "below 0.5"),
        (lambda: NoisyImage(SEEN, 0.1, -1), "smoothness"),
        (lambda: NoisyImage(np.zeros((4, 4, 3))), "rows and columns"),
        (lambda: NoisyImage([[0, np.nan]]), "holds nan"),
        (lambda: NoisyImage("a.png"), "from_png"),
        (lambda: NoisyImage(np.zeros((2000, 2000), bool)), "limit is 2,097,152"),
        (lambda: NoisyImage(np.indices((8, 8)).sum(axis=0) % 2), "Give flip="),
        (lambda: NoisyImage.from_png(__file__), "not a whole PNG"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
