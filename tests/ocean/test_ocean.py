"""The sampler for Ocean: the law of its reads, and that it takes what dwave-samplers' takes."""

import inspect
import itertools
import warnings

import jax
import numpy as np
import pytest

from jaxchains.models.spins import layout
from tests.support import compilations, fits

dimod = pytest.importorskip("dimod")

from jaxchains.ocean import SimulatedAnnealingSampler, default_beta_range  # noqa: E402

SAMPLER = SimulatedAnnealingSampler()
READS = 10**5


def model(size, kind, density=0.6):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(size, size)) if kind == "real" else rng.choice([-1.0, 1.0], (size, size))
    couplings = np.triu(numbers * (rng.random((size, size)) < density), 1)
    return dimod.BQM(np.diag(numbers) * (np.arange(size) % 2), couplings, 0.5, "SPIN")


def exact_law(bqm, betas, gibbs=False, at_random=False):
    """Of the state after these sweeps from all spins up. Bit i of its number is set if variable i is up."""
    codes, bits = np.arange(2 ** len(bqm)), 1 << np.arange(len(bqm))
    energies = bqm.energies((np.where(codes[:, None] & bits, 1, -1), range(len(bqm))))

    def updated(law, bit, beta):
        ratio = np.exp(beta * (energies - energies[codes ^ bit]))
        leaving = law * (ratio / (1 + ratio) if gibbs else np.minimum(ratio, 1))
        return law - leaving + leaving[codes ^ bit]

    law = np.eye(len(codes))[-1]
    for beta, bit in itertools.product(betas, bits):
        law = np.mean([updated(law, one, beta) for one in (bits if at_random else [bit])], axis=0)
    return law


def numbered(samples):
    return (samples.record.sample > 0) @ (1 << np.array(samples.variables))


def counts(bqm, sampler=SAMPLER, **options):
    start = dict.fromkeys(bqm.variables, 1)
    samples = sampler.sample(
        bqm, num_reads=READS, initial_states=start, initial_states_generator="tile", seed=0, **options
    )
    return np.bincount(numbered(samples), minlength=2 ** len(bqm))


@pytest.fixture
def peer():
    return pytest.importorskip("dwave.samplers").SimulatedAnnealingSampler()


@pytest.mark.parametrize("kind", ["whole", "real"])
@pytest.mark.parametrize("criteria", ["Metropolis", "gibbs"])
@pytest.mark.parametrize("at_random", [False, True])
def test_the_law_after_two_sweeps(kind, criteria, at_random):
    bqm, gibbs = model(7, kind), criteria == "gibbs"
    options = {"proposal_acceptance_criteria": criteria, "randomize_order": at_random}
    seen = counts(bqm, beta_range=(0.2, 0.6), num_sweeps=2, **options)
    assert fits(seen, exact_law(bqm, [0.2, 0.6], gibbs, at_random))
    assert not fits(seen, exact_law(bqm, [0.2, 0.6], not gibbs, at_random))
    assert not fits(seen, exact_law(bqm, [0.2, 0.6], gibbs, not at_random))


@pytest.mark.parametrize("form", ["dense", "gpu", "x64", "hub"])
def test_every_form_keeps_the_law(form, monkeypatch, request):
    bqm = model(8, "real", density=0.1 if form == "hub" else 0.6)
    if form == "dense":
        monkeypatch.setattr(layout, "is_dense", lambda _: True)
    if form == "gpu":
        request.getfixturevalue("as_on_gpu")
    if form == "hub":
        bqm.add_quadratic_from({(3, other): 0.4 for other in range(8) if other != 3})
    with jax.enable_x64(form == "x64"):
        for at_random in (False, True):
            seen = counts(bqm, beta_range=(0.4, 0.4), num_sweeps=1, randomize_order=at_random)
            assert fits(seen, exact_law(bqm, [0.4], at_random=at_random))


@pytest.mark.parametrize(
    ("options", "betas"),
    [
        ({"beta_range": (0.1, 0.5)}, np.geomspace(0.1, 0.5, 1000)),
        ({"beta_range": (0.1, 0.9), "num_sweeps": 1}, [0.9]),
        ({"beta_range": (0.1, 0.9), "num_sweeps": 3}, [0.1, 0.3, 0.9]),
        ({"beta_range": (0, 0.8), "num_sweeps": 3, "beta_schedule_type": "linear"}, [0, 0.4, 0.8]),
        ({"beta_range": (0.1, 0.9), "num_sweeps": 4, "num_sweeps_per_beta": 2}, [0.1, 0.1, 0.9, 0.9]),
        ({"beta_schedule": [1, 0.2], "beta_schedule_type": "custom", "num_sweeps_per_beta": 2}, [1, 1, 0.2, 0.2]),
        ({"num_sweeps": 0}, []),
    ],
)
def test_a_read_is_the_last_state_of_its_schedule(options, betas):
    bqm = model(8, "real")
    assert fits(counts(bqm, **options), exact_law(bqm, betas))


def test_a_schedule_goes_on_across_stages():
    bqm, betas = dimod.BQM({0: 1, 1: -1}, {}, 0, "SPIN"), [np.inf] * 5000 + [0]
    samples = SAMPLER.sample(bqm, num_reads=5, beta_schedule=betas, beta_schedule_type="custom")
    assert (samples.record.sample == [1, -1]).all()


@pytest.mark.parametrize("at_random", [False, True])
def test_neighbouring_reads_are_independent(at_random):
    bqm, start = model(3, "whole"), {"initial_states": ([[1, 1, 1]], range(3)), "initial_states_generator": "tile"}
    codes = numbered(SAMPLER.sample(bqm, (0.3, 0.3), READS, 1, seed=0, randomize_order=at_random, **start))
    law = exact_law(bqm, [0.3], at_random=at_random)
    assert fits(np.bincount(8 * codes[::2] + codes[1::2], minlength=64), np.outer(law, law))


@pytest.mark.parametrize("at_random", [False, True])
def test_an_interruption_keeps_the_first_reads(at_random):
    bqm, calls = model(8, "real"), itertools.count(1)
    options = {"num_reads": 600, "num_sweeps": 2, "beta_range": (0.1, 0.3), "seed": 0, "randomize_order": at_random}
    whole = SAMPLER.sample(bqm, **options).record
    assert (SAMPLER.sample(bqm, interrupt_function=lambda: next(calls) == 550, **options).record == whole[:550]).all()
    assert len(SAMPLER.sample(bqm, interrupt_function=lambda: False, **options)) == 600
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert len(SAMPLER.sample(bqm, interrupt_function=lambda: 1 / 0, **options)) == 1


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_the_interface_of_dimod(vartype):
    dimod.testing.assert_sampler_api(SAMPLER)
    bqm = dimod.generators.gnp_random_bqm(["a", 1, ("b", 2), "c", 0], 0.8, vartype, random_state=0)
    samples = SAMPLER.sample(bqm, num_reads=5, num_sweeps=100, seed=0)
    dimod.testing.assert_sampleset_energies(samples, bqm)
    assert len(samples) == 5 and samples.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)
    assert SAMPLER.sample(bqm, num_reads=5, beta_range=[0.1, 4], seed=0).info["beta_range"] == [0.1, 4]
    with pytest.raises(TypeError, match="takes a dimod"):
        SAMPLER.sample(np.eye(2))


def test_seconds_stretch_the_schedule():
    bqm = dimod.BQM({0: 1, 1: -1}, {}, 0, "SPIN")
    for options in ({"seconds": 1e-6}, {"seconds": 0.2}, {"seconds": 1e4, "num_sweeps": 10}):
        assert (SAMPLER.sample(bqm, (0.01, 50), 5, **options).record.energy == -2).all()


def test_a_small_field_counts_beside_a_large_coupling():
    # The first spin's couplings cancel, which leaves its field to decide.
    bqm = dimod.BQM({0: 0.5, 1: -1e10, 2: -1e10}, {(0, 1): 1e9, (0, 2): -1e9}, 0, "SPIN")
    for at_random in (False, True):
        samples = SAMPLER.sample(bqm, (1, 20), 16, 50, seed=0, randomize_order=at_random)
        assert (samples.record.sample == [-1, 1, 1]).all()


def test_other_numbers_and_schedules_need_no_compilation():
    bqm = model(8, "real")
    SAMPLER.sample(bqm, num_reads=20)
    bqm.scale(3)
    with compilations() as compiled:
        SAMPLER.sample(bqm, num_reads=19, num_sweeps=5000, beta_schedule_type="linear")
    assert compiled == []


def test_it_declares_what_the_peer_does(peer):
    def positional(sampler):
        parameters = inspect.signature(sampler.sample).parameters.values()
        return [(one.name, one.default) for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]

    assert positional(SAMPLER) == positional(peer)
    assert SAMPLER.parameters == {**peer.parameters, "seconds": []} and SAMPLER.properties == peer.properties


@pytest.mark.parametrize(
    "bqm",
    [
        dimod.BQM({}, {}, 3, "BINARY"),
        dimod.BQM({"b": 0, "a": 0}, {("a", "b"): 0}, 1, "SPIN"),
        dimod.BQM({"b": 2, "a": -2, "c": 0}, {}, 0, "BINARY"),
        dimod.generators.gnp_random_bqm(["z", 1, ("b", 2), "c", 0], 0.8, "BINARY", random_state=0),
        dimod.generators.ran_r(3, 9, seed=0),
    ],
)
def test_it_starts_and_reports_as_the_peer_does(bqm, peer):
    given = np.ones((2, len(bqm.variables)), np.int8), list(bqm.variables)[::-1]
    for options in ({}, {"initial_states": given}, {"initial_states": given, "num_reads": 5}):
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = (sampler.sample(bqm, num_sweeps=0, seed=7, **options) for sampler in (SAMPLER, peer))
            assert ours.info["beta_range"] == pytest.approx(theirs.info["beta_range"]) == default_beta_range(bqm)
        assert list(ours.variables) == list(theirs.variables) and ours.vartype is theirs.vartype
        assert np.array_equal(ours.record.sample, theirs.record.sample)
        assert ours.record.energy == pytest.approx(theirs.record.energy)
        assert ours.info.keys() == theirs.info.keys() and ours.info["timing"].keys() == theirs.info["timing"].keys()


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("names", [range(300), [*range(299, 0, -1), "last"]])
def test_a_quench_visits_the_variables_in_the_order_of_the_peer(names, gpu, peer, request):
    if gpu:
        request.getfixturevalue("as_on_gpu")
    bqm = model(300, "whole", density=0.03).relabel_variables(dict(enumerate(names)), inplace=False)
    ours, theirs = (sampler.sample(bqm, (100, 100), 70, 3, seed=0) for sampler in (SAMPLER, peer))
    assert list(ours.variables) == list(theirs.variables) and (ours.record == theirs.record).all()


CUSTOM = {"beta_schedule_type": "custom"}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"num_reads": 0}, ValueError),
        ({"num_reads": 1.5}, TypeError),
        ({"num_sweeps": -1}, ValueError),
        ({"num_sweeps": 10, "num_sweeps_per_beta": 3}, ValueError),
        ({"num_sweeps_per_beta": 0}, ValueError),
        ({"num_sweeps_per_beta": 1.0}, TypeError),
        ({"seed": -1}, ValueError),
        ({"seed": 2**31}, ValueError),
        ({"seed": 1.5}, TypeError),
        ({"beta_range": (0, 1)}, ValueError),
        ({"beta_range": (-1, 1)}, ValueError),
        ({"beta_range": (1, 2, 3)}, ValueError),
        ({"beta_schedule_type": "cosine"}, ValueError),
        ({"beta_schedule": [1, 2]}, ValueError),
        (CUSTOM, ValueError),
        ({**CUSTOM, "beta_schedule": []}, ValueError),
        ({**CUSTOM, "beta_schedule": ["hot"]}, ValueError),
        ({**CUSTOM, "beta_schedule": [1, -1]}, ValueError),
        ({**CUSTOM, "beta_schedule": [1, 2], "num_sweeps": 3}, ValueError),
        ({**CUSTOM, "beta_schedule": [1, 2], "beta_range": (1, 3)}, ValueError),
        ({"interrupt_function": 1}, TypeError),
        ({"initial_states": {"other": 1}}, ValueError),
        ({"initial_states_generator": "none"}, ValueError),
        ({"initial_states_generator": "tile"}, ValueError),
        ({"initial_states_generator": "magic"}, ValueError),
        ({"proposal_acceptance_criteria": "Barker"}, ValueError),
    ],
)
def test_it_refuses_what_the_peer_does(options, error, peer):
    for sampler in (SAMPLER, peer):
        with pytest.raises(error):
            sampler.sample(model(3, "whole"), **options)
