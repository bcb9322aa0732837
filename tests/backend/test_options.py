"""XLA's options: each still has its effect, and one that is missing breaks nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxchains as jc
from jaxchains.backend import hardware, options
from jaxchains.engine import program
from tests.support import CPU_ONLY, WEATHER, compilations, same

pytestmark = CPU_ONLY
LARGE = np.zeros((2048, 512), np.float32)


def compiled(function, argument, chosen):
    return jax.jit(function).lower(argument).compile(chosen).as_text()


@pytest.mark.parametrize(
    ("function", "mark", "is_wanted"),
    [
        pytest.param(
            jnp.exp,
            'outer_dimension_partitions":["',
            False,
            marks=pytest.mark.skipif(hardware.cores() < 2, reason="XLA spreads nothing over one core"),
            id="spreading",
        ),
        pytest.param(lambda x: x.sum(axis=1), "ynn", False, id="the library's reductions"),
        pytest.param(lambda x: lax.optimization_barrier(3 * x) + 1, "opt-barrier", True, id="barriers"),
    ],
)
def test_an_option_of_chunks_has_its_effect(function, mark, is_wanted):
    assert (mark in compiled(function, LARGE, options.for_chunk(1024))) == is_wanted
    assert (mark in compiled(function, LARGE, {})) != is_wanted


def test_hoisting_can_be_switched_off():
    def loop(x):
        return lax.fori_loop(0, 9, lambda _, x: 3 * x + 1, x)

    assert "xla_cpu_small_call" in compiled(loop, LARGE[0, :4], {})
    assert "xla_cpu_small_call" not in compiled(loop, LARGE[0, :4], dict([options.without(options.HOISTING)]))


def test_wide_vectors_are_asked_for(tmp_path):
    dumped = {"xla_dump_to": str(tmp_path), "xla_dump_emitter_re": "llvm"}
    compiled(lambda x: 3 * x, LARGE, options.for_chunk(1024) | dumped)
    assert any('"prefer-vector-width"="512"' in file.read_text() for file in tmp_path.glob("*.ll"))


def test_each_is_probed_once():
    options.for_chunk(1024)
    with compilations() as probes:
        options.for_chunk(4096)
    assert not probes


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("WIDE_VECTORS", ("xla_cpu_no_such_option", 512)),
        ("LIBRARY_FOR_PRODUCTS_ONLY", (options.LIBRARY_FOR_PRODUCTS_ONLY[0], "NO_SUCH_VALUE")),
        ("SPREADING", "no-such-pass"),
        ("BARRIER_REMOVAL", "no-such-pass"),
    ],
)
def test_a_jax_that_lacks_one_still_runs(name, missing, monkeypatch):
    def counts():
        return jc.simulate(jc.FiniteChain(WEATHER), chains=4096, steps=20, start=0, seed=0).counts

    usual = counts()
    monkeypatch.setattr(options, name, missing)
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    assert same(counts(), usual)
    assert options.jit(jnp.sum)(np.ones(3)) == 3
