"""Offspring laws, exact theory and the bootstrap: all that needs no simulation."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxchains as jc
from jaxchains import Branching
from tests.support import known, public

KNOWN = {
    "binomial(3, 0.5)": lambda: Branching(stats.binom(3, 0.5)),
    "poisson(2)": lambda: Branching(stats.poisson(2)),
    "poisson(1.01)": lambda: Branching(stats.poisson(1.01)),
    "geometric, f(k) = 0.4 * 0.6**k": lambda: Branching(stats.geom(0.4, loc=-1)),
    "negative binomial, mean 1.63, dispersion 0.16": lambda: Branching.negative_binomial(1.63, 0.16),
}
LAWS = (
    st.lists(st.integers(0, 9), min_size=1, max_size=5)
    .filter(any)
    .map(lambda weights: np.divide(weights, sum(weights)))
)
SCHEDULES = st.lists(LAWS, min_size=1, max_size=3)


def close(value, expected, rtol=1e-11, atol=0):
    return np.allclose(value, expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", KNOWN)
def test_known_extinction_probabilities(name):
    assert abs(KNOWN[name]().extinction_probability - known("extinction")[name]) < 1e-8


def test_small_cases():
    process = Branching([0.25, 0, 0.75])
    assert close(process.extinct_by([0, 1, 2, 3]), [0, 1 / 4, 19 / 64, 5179 / 16384])
    assert close(process.extinction_probability, 1 / 3) and close(Branching(process, 3).extinction_probability, 1 / 27)
    assert [Branching(law).extinction_probability for law in ([0, 1], [1], [0.5, 0, 0.5])] == [0, 1, 1]
    assert (process.mean, process.variance) == (1.5, 0.75)


def test_rounding_does_not_decide_the_regime():
    critical = [[0.4, 0.3, 0.2, 0.1], [1 / 3] * 3, stats.poisson(1), stats.binom(49, 1 / 49), stats.geom(0.5, loc=-1)]
    assert {Branching(law).regime for law in [*critical, Branching.negative_binomial(1, 0.16)]} == {"critical"}
    assert [Branching(stats.poisson(1 + gap)).regime for gap in (-1e-12, 1e-12)] == ["subcritical", "supercritical"]


@pytest.mark.parametrize("mean", [1 + 2.0**-40, 1 + 2.0**-20, 1.01, 1.999, 2.001, 300])
def test_both_chances_keep_their_digits(mean):
    geometric = Branching.negative_binomial(mean, 1)
    assert close(geometric.survival_probability, (mean - 1) / mean) and close(
        geometric.extinction_probability, 1 / mean
    )


def test_a_tiny_extinction_probability():
    assert close(Branching(stats.poisson(100)).extinction_probability, math.exp(-100))
    assert close(Branching([1e-20, 1, 3e-20]).extinction_probability, 1 / 3)
    assert close(Branching({0: 1 - 1e-9, 10**12: 1e-9}).survival_probability, 1e-9)


def test_the_root_where_nearly_all_have_one_child():
    # Those who do not have none or a multitude, so the root is the share of the childless among them.
    assert close(Branching({0: 1e-14, 1: 1, 10**15: 3e-14}).extinction_probability, 1 / 4)
    assert close(Branching({0: 1e-14, 1: 1, 10**13: 3e-14}).extinction_probability, 1 / 4)


@pytest.mark.parametrize(("founders", "generation"), [(10**9, 30), (10**15, 50), (10**18, 60)])
def test_the_last_of_very_many_founders(founders, generation):
    poisson = stats.poisson(founders / 2**generation).pmf(range(5))
    assert close(Branching([0.5, 0.5], founders).size_law(generation, 4), poisson, rtol=1e-7)
    assert close(Branching([{founders // 1000: 1}, [0.5, 0.5]], 1000).size_law(generation + 1, 4), poisson, rtol=1e-7)


def test_a_boom_and_bust_beyond_the_floats_is_refused():
    def boom(length):
        return Branching({0: [0, 0, 1], length: [0.5, 0.5]})

    assert close(boom(900).extinct_by(1800), math.exp(-1)) and boom(1200).extinction_probability == 1
    for question in (lambda: boom(1200).extinct_by(2400), lambda: boom(1200).size_law(2400, 3)):
        with pytest.raises(ValueError, match="float64"):
            question()


def test_a_long_tail_counts_wherever_it_matters():
    process, s = Branching(stats.zipf(4.5, loc=-1)), np.array([0, 0.3, 0.99, 1 - 1e-9, 1])
    counts = np.arange(10**6)
    law = stats.zipf(4.5).pmf(counts + 1)
    assert close(process.generating_function(s), [law @ one**counts for one in s])
    alive = [1 - law[0]]
    for _ in range(14):
        alive.append(-law @ np.expm1(counts * np.log1p(-alive[-1])))
    assert close(process.alive_at(np.arange(1, 16)), alive)


def test_the_chance_of_size_one_falls_by_a_known_ratio():
    process = Branching(stats.poisson(2))
    ratio = process.size_law(61, 1)[1] / process.size_law(60, 1)[1]
    assert abs(ratio - known("poisson(2)_limit_of_P(size 1 at t+1)/P(size 1 at t)")) < 1e-8


@pytest.mark.parametrize("generation", [0, 1, 4, 30])
def test_the_geometric_closed_form_and_its_dual(generation):
    process, dual, s = Branching(stats.geom(0.4, loc=-1)), Branching(stats.geom(0.6, loc=-1)), np.linspace(0, 0.99, 9)
    ratio = (2 / 3) ** generation * (s - 2 / 3) / (s - 1)
    assert close(process.generating_function(s, generation), (ratio - 2 / 3) / (ratio - 1), atol=1e-15)
    doomed = process.conditioned_on_extinction()
    assert close(doomed.generating_function(s, generation), dual.generating_function(s, generation))
    assert close(doomed.size_law(generation, 30), dual.size_law(generation, 30), rtol=1e-9)


def test_a_critical_family_survives_as_two_over_variance_times_t():
    assert close(Branching(stats.geom(0.5, loc=-1)).alive_at([1, 10, 10**4]), [1 / 2, 1 / 11, 1 / 10001])
    process = Branching([0.4, 0.3, 0.2, 0.1])
    assert close(process.alive_at(10**4), 2 / (process.variance * 10**4), rtol=2e-3)


@pytest.mark.parametrize(("mean", "founders"), [(0.5, 1), (1, 1), (2, 3)])
def test_total_size_of_poisson_families_is_borel_tanner(mean, founders):
    n = np.arange(founders, 1000)
    logs = np.log(founders / n) - mean * n + (n - founders) * np.log(mean * n) - special.gammaln(n - founders + 1)
    law = Branching(stats.poisson(mean), founders).total_size_law(999)
    assert close(law[founders:], np.exp(logs), rtol=1e-9) and not law[:founders].any()


def enumerated(schedule, founders, generations, length):
    """The joint law of (size, total) while the total is below `length`, by the chain's own transitions."""
    joint = np.zeros((length, length))
    joint[founders, founders] = 1
    for generation in range(generations):
        law, children, after = schedule[min(generation, len(schedule) - 1)], np.ones(1), np.zeros_like(joint)
        for size in range(length):
            for count, chance in enumerate(children[:length]):
                after[count, count:] += chance * joint[size, : length - count]
            children = np.convolve(children, law)
        joint = after
    return joint


@given(SCHEDULES, st.integers(1, 2))
def test_laws_agree_with_enumeration(schedule, founders):
    process, sizes = Branching(schedule, founders), enumerated(schedule, founders, 2, 43).sum(axis=1)
    assert close(process.size_law(2, 42), sizes) and close(process.extinct_by(2), sizes[0])
    assert close(process.generating_function(0.7, 2), sizes @ 0.7 ** np.arange(43))
    assert close(process.mean_size(2), sizes @ np.arange(43))
    assert close(process.total_size_law(9), enumerated(schedule, founders, 10, 10)[0])


@given(SCHEDULES, st.integers(1, 3))
def test_conditioning_on_extinction_is_bayes_rule(schedule, founders):
    process = Branching(schedule, founders)
    if chance := process.extinction_probability:
        doomed = process.conditioned_on_extinction()
        assert close(doomed.extinction_probability, 1)
        assert close(doomed.extinct_by(np.arange(6)) * chance, process.extinct_by(np.arange(6)))
        assert close(doomed.total_size_law(12) * chance, process.total_size_law(12))
    else:
        with pytest.raises(ValueError, match="cannot be conditioned"):
            process.conditioned_on_extinction()


def test_one_law_in_many_forms():
    forms = [
        np.float32([0.25, 0, 0.75]),
        {2: 0.75, 0: 0.25},
        pd.Series([2, 2, 0, 2]).value_counts(normalize=True),
        stats.rv_discrete(values=([0, 2], [0.25, 0.75])),
        stats.rv_discrete(values=([1, 3], [0.25, 0.75]))(loc=-1),
        [[0.25, 0, 0.75]] * 3,
        Branching.from_observations(pd.DataFrame([2, 0, 2.0, 2])),
        Branching.from_observations([0, 1, 2], weights=[5, 0, 15]),
    ]
    assert {Branching(form).schedule for form in forms} == {Branching([0.25, 0, 0.75]).schedule}
    for ours, theirs in [((1.63, 0.16), stats.nbinom(0.16, 0.16 / 1.79)), ((3, math.inf), stats.poisson(3))]:
        assert close(Branching.negative_binomial(*ours).size_law(1, 40), theirs.pmf(range(41)))
    assert close(Branching(stats.Binomial(n=3, p=0.5)).extinction_probability, 5**0.5 - 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Branching([0.5, 0.4]), "sum to 0.9"),
        (lambda: Branching([]), "sum to 0"),
        (lambda: Branching([0, 2, 1]), "from_observations"),
        (lambda: Branching([1.5, -0.5]), "of 1 children is -0.5"),
        (lambda: Branching([math.nan]), "nan"),
        (lambda: Branching(2.0), "probabilities of 0, 1, 2"),
        (lambda: Branching("poisson"), "probabilities of 0, 1, 2"),
        (lambda: Branching([1], founders=0), "founders"),
        (lambda: Branching(stats.norm()), "continuous"),
        (lambda: Branching(stats.poisson), "its parameters"),
        (lambda: Branching(stats.poisson(-1)), "not valid"),
        (lambda: Branching(stats.poisson([1, 2])), "array of laws"),
        (lambda: Branching(stats.skellam(1, 2)), "not negative"),
        (lambda: Branching(stats.poisson(1, loc=0.5)), "begins at 0.5"),
        (lambda: Branching(stats.zipf(1.5, loc=-1)), "heavy a tail"),
        (lambda: Branching(stats.yulesimon(2.5, loc=-1)), "heavy a tail"),
        (lambda: Branching({3: [1]}), "law for generation 0"),
        (lambda: Branching({0: [0, 1], 10**6: [1]}), "10,000"),
        (lambda: Branching.negative_binomial(1, 0), "dispersion"),
        (lambda: Branching.negative_binomial(-1, 1), "mean"),
        (lambda: Branching.from_observations([1, 2.5]), "2.5"),
        (lambda: Branching.from_observations([1, math.nan]), "nan"),
        (lambda: Branching.from_observations([]), "one or more"),
        (lambda: Branching.from_observations({0: 5, 1: 3}), "weights="),
        (lambda: Branching.from_observations([0, 1], weights=[1]), "weights"),
        (lambda: Branching([1]).uncertainty(), "from_observations"),
        (lambda: Branching([1]).extinct_by([1, 1.5, 2]), "1.5"),
        (lambda: Branching([1]).generating_function(1.1), "from 0 to 1"),
        (lambda: Branching([1]).generating_function(np.array([0.5j])), "real number"),
        (lambda: Branching([1]).size_law(1, 10**6), "20,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_the_ebola_counts_leave_the_regime_undecided():
    process = jc.read_offspring(public("offspring/ebola_conakry_2014.csv"))
    data = process.uncertainty(seed=0)
    assert (process.observations, round(process.mean, 3), process.extinction_probability) == (152, 0.954, 1)
    assert data.regime == "undecided" and 1 / 3 < data.supercritical_share < 0.45 and "undecided" in repr(data)
    assert 0.5 < data.mean_interval[0] < 0.6 and 1.5 < data.mean_interval[1] < 2
    assert 0.8 < data.extinction_interval[0] < 0.9 and data.extinction_interval[1] == 1


def test_bootstrap_intervals_cover_and_are_narrow():
    samples = np.random.default_rng(0).negative_binomial(0.5, 0.2, (300, 100))
    chance = Branching.negative_binomial(2, 0.5).extinction_probability
    found = [Branching.from_observations(row).uncertainty(confidence=0.9, resamples=400, seed=1) for row in samples]
    # The deviations that one count gives to the two estimates, by the delta method.
    counts = np.arange(300)
    law = stats.nbinom(0.5, 0.2).pmf(counts)
    deviation = math.sqrt(law @ (chance**counts - chance) ** 2) / (1 - law @ (counts * chance ** (counts - 1)))
    for name, truth, spread in (("mean_interval", 2, 10**0.5), ("extinction_interval", chance, deviation)):
        low, high = np.array([getattr(one, name) for one in found]).T
        assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.96
        assert np.median(high - low) < 1.15 * 2 * stats.norm.ppf(0.95) * spread / 10


@pytest.mark.parametrize(
    ("counts", "regime"),
    [([0] * 1000 + [1] * 3, "subcritical"), ([3] * 99 + [2], "supercritical"), ([0], "undecided"), ([2], "undecided")],
)
def test_counts_with_little_spread_still_get_intervals(counts, regime):
    data = Branching.from_observations(counts).uncertainty(seed=0, resamples=1000)
    assert data.regime == regime and data.mean_interval[0] <= data.mean < data.mean_interval[1] < math.inf
    assert data.extinction_interval[1] > 0  # a childless parent may have been missed
