"""Each observer against NumPy on the same chains, and against exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxchains as jc
from tests.support import WEATHER, fits, random_matrix, same

NORMAL = jc.Chain(lambda key, x: jax.random.normal(key), 0.0)
WALK = jc.Chain(lambda key, x: x + jax.random.rademacher(key, ()), 0)


def constant(value):
    return jc.Chain(lambda key, x: x, value)


def test_a_long_run_gives_the_exact_law_and_no_paths():
    run = jc.simulate(jc.FiniteChain([[0.9, 0.1], [0.1, 0.9]]), chains=10**5, steps=10**4, start=0, seed=0)
    assert (run.counts.shape, run.counts.dtype) == ((10_001, 2), np.int64)
    lower, upper = run.bounds()
    exact = (1 + 0.8**run.times) / 2
    assert (lower[:, 0] <= exact).all() and (exact <= upper[:, 0]).all() and (upper - lower).max() < 0.017


def test_counts_pass_2_to_the_31():
    tally = jc.Histogram().bind(jc.FiniteChain([[1]]).prepare(0)).reducer
    totals = tally.empty(1, range(1))
    for _ in range(3):
        tally.add(totals, {"counts": np.array([[2**30, 0, 0]], np.int32)})
    assert totals[0].tolist() == [[3 * 2**30]]


@pytest.mark.parametrize("chains", [1, 7, 3001])
def test_observers_agree_with_numpy_on_the_paths(chains, small_waves):
    observe = [
        jc.Paths(10**4),
        jc.Histogram(bins=range(-30, 31)),
        jc.Moments(),
        jc.Hitting(3, per_chain=True),
        jc.Final(),
    ]
    run = jc.simulate(WALK, chains=chains, steps=30, observe=observe, seed=0)
    paths = run.paths
    assert paths.shape == (chains, 31)
    assert same(run.counts, np.array([np.bincount(column + 30, minlength=61) for column in paths.T]))
    assert same(run.final, paths[:, -1])
    assert same(run.first_hit, np.where((paths == 3).any(axis=1), (paths == 3).argmax(axis=1), -1))
    assert run.unfinished == (run.first_hit < 0).sum()
    assert same(run.quantile([0, 0.07, 0.5, 1]), np.quantile(paths, [0, 0.07, 0.5, 1], axis=0, method="inverted_cdf"))
    np.testing.assert_allclose(run.mean, paths.mean(axis=0), atol=1e-5)
    if chains > 1:
        np.testing.assert_allclose(run.variance, paths.var(axis=0, ddof=1), rtol=1e-5)
        np.testing.assert_allclose(run.mean_error, stats.sem(paths), rtol=1e-5)


def test_chosen_times_are_rows_of_the_full_run():
    options = {"chains": 500, "steps": 5000, "observe": [jc.Moments(), jc.Final(), jc.Hitting(20)], "seed": 0}
    full, some = jc.simulate(WALK, **options), jc.simulate(WALK, times=[4000, 3, 17, 3], **options)
    assert some.times.tolist() == [3, 17, 4000]
    assert same((some.mean, some.final, some.hits), (full.mean[some.times], full.final, full.hits))


@pytest.mark.parametrize("edges", [np.linspace(-6, 6, 41), [-np.inf, -1, 0, 0.1, 2.5, np.inf], [-9, 9]])
def test_edges_bin_as_numpy_does(edges):
    run = jc.simulate(NORMAL, chains=10**6, times=[1], observe=[jc.Histogram(bins=edges), jc.Final()], seed=0)
    assert same(run.counts[0], np.histogram(run.final, np.float32(edges))[0])
    assert fits(run.counts, np.diff(stats.norm.cdf(edges)))


def test_values_on_the_edges():
    edges = np.linspace(0, 0.7, 8)
    run = jc.simulate(constant(edges), chains=9, steps=0, observe=jc.Histogram(bins=edges))
    assert run.counts[0].argmax(axis=1).tolist() == [0, 1, 2, 3, 4, 5, 6, 6]
    large = jc.simulate(constant(2**30 + 1), chains=9, steps=0, observe=jc.Histogram(bins=[0, 2**30 + 1.5, np.inf]))
    assert large.counts.tolist() == [[9, 0]]


def test_quantiles_of_real_values_and_their_bounds():
    run = jc.simulate(NORMAL, chains=10**5, times=[1], observe=jc.Histogram(bins=np.linspace(-6, 6, 241)), seed=0)
    levels = np.array([0.05, 0.5, 0.9])
    lower, upper = run.quantile_bounds(levels)
    exact = stats.norm.ppf(levels)[:, None]
    assert (lower <= exact).all() and (exact <= upper).all() and (upper - lower).max() < 0.21
    assert abs(run.quantile(levels) - exact).max() < 0.03
    assert run.quantile_bounds(0.9999)[1] == np.inf


def test_labels_give_moments_and_quantiles_their_values():
    die = jc.FiniteChain([[0.25, 0.75]] * 2, labels=[30, 10])
    run = jc.simulate(die, chains=10**4, times=[0, 1], start=30, observe=[jc.Histogram(), jc.Moments()], seed=0)
    assert run.mean == pytest.approx(run.frequencies @ [30, 10])
    assert run.quantile(0.5).tolist() == [30, 10]
    weather = jc.FiniteChain(WEATHER, ["dry", "wet"])
    rain = jc.simulate(
        weather, chains=100, steps=3, start="dry", observe=[jc.Moments({"wet": 8, "dry": 0}), jc.Histogram()]
    )
    assert rain.mean == pytest.approx(8 * rain.frequencies[:, 1])
    with pytest.raises(TypeError, match="Give each a value"):
        jc.simulate(weather, steps=1, start="dry", observe=jc.Moments())


@pytest.mark.parametrize(
    ("value", "bins", "message"),
    [
        (64, 64, r"value 64 is outside its bins, 0 to 63.*range"),
        (-1, 64, "value -1 is outside"),
        (np.uint32(2**32 - 1), range(-5, 5), "value 4294967295 is outside"),
        (0.5, 4, r"0\.5 is not a whole number.*edges"),
        (np.inf, 4, "inf is outside"),
        (2.5, [0, 1, 2], r"2\.5 is outside its edges"),
        (np.array([0, 4]), 4, "value 4 is outside"),
        (0, None, "Give Histogram bins="),
        (0, [2, 1], "increasing"),
        ((0, 1), 4, "give a statistic"),
    ],
)
@pytest.mark.parametrize("chains", [2, 500])
def test_a_value_outside_the_bins_is_an_error(value, bins, message, chains):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.simulate(constant(value), chains=chains, steps=1, observe=jc.Histogram(bins=bins))


@pytest.mark.parametrize("observer", [jc.Histogram(jnp.log, [-np.inf, np.inf]), jc.Moments(jnp.log)])
def test_a_nan_statistic_is_an_error_only_where_observed(observer):
    chain = jc.Chain(lambda key, x, t: jnp.where(t == 15, -1.0, 1.0), 1.0)
    assert jc.simulate(chain, chains=5, times=[15, 17, 40], observe=observer).complete
    with pytest.raises(ValueError, match=r"(?i)step 16: .* is nan"):
        jc.simulate(chain, chains=5, steps=40, observe=observer)


@pytest.mark.parametrize(
    ("statistic", "mean", "variance"),
    [
        (lambda x: x + 1e4, 1e4, 1),
        (lambda x: x * 1e25, 0, 1e50),
        (lambda x: x * 1e-25, 0, 1e-50),
        (lambda x: (x > 0) + 2 * 10**9, 2e9 + 0.5, 0.25),
        (lambda x: jnp.where(x > 0, 2 * 10**9, -2 * 10**9), 0, 4e18),
        (lambda x: (x > 0).astype(jnp.uint8) * 255, 127.5, 127.5**2),
        (lambda x: x > 3, stats.norm.sf(3), stats.norm.sf(3) * stats.norm.cdf(3)),
    ],
)
def test_moments_keep_their_digits(statistic, mean, variance):
    run = jc.simulate(NORMAL, chains=10**6, times=[1], observe=jc.Moments(statistic), seed=0)
    assert abs(run.mean - mean) < 5 * np.sqrt(variance / 1e6)
    assert abs(run.variance - variance) < 5 * run.variance_error + 3e-5 * variance < 0.2 * variance


def test_standard_errors_match_the_spread_over_repeats():
    chain = jc.Chain(lambda key, x: jax.random.exponential(key), 0.0)
    run = jc.simulate(chain, chains=5000, times=range(1, 4001), seed=0)
    for estimate, error in ((run.mean, run.mean_error), (run.variance, run.variance_error)):
        assert ((estimate - 1) / error).std() == pytest.approx(1, abs=0.06)


def test_hitting_keeps_unfinished_chains_apart():
    chain = jc.FiniteChain(random_matrix(3), labels="abc")
    run = jc.simulate(chain, chains=10**5, steps=2, start="a", observe=jc.Hitting(["b", "c"]), seed=0)
    stay = chain.matrix[0, 0]
    assert fits([*run.hits, run.unfinished], [1 - stay, stay * (1 - stay), stay**2])
    lower, upper = run.hit_by_bounds(2)
    assert lower <= 1 - stay**2 <= upper < lower + 0.011
    assert np.isnan(run.mean_time) and "at least" in repr(run)
    assert abs(run.restricted_mean()[0] - (1 + stay)) < 5 * run.restricted_mean()[1]
    with pytest.raises(ValueError, match="cannot say"):
        run.hit_by(3)
    assert jc.simulate(chain, chains=9, steps=2, start="a", observe=jc.Hitting("a")).mean_time == 0
    with pytest.raises(TypeError, match="one boolean"):
        jc.simulate(WALK, steps=2, observe=jc.Hitting(lambda x: x - 3))


def test_a_finite_target_is_a_mask_or_labels_and_never_a_comparison_with_text():
    line = jc.FiniteChain([[0, 1, 0], [0, 0, 1], [0, 0, 1]])
    for target in (np.array([False, False, True]), [False, False, True], {0: False, 2: True}, [2], 2):
        assert jc.simulate(line, chains=9, steps=3, start=0, observe=jc.Hitting(target)).mean_time == 2
    with pytest.raises(TypeError, match=r"chain\.index"):
        jc.simulate(jc.FiniteChain(WEATHER, "dw"), steps=3, start="d", observe=jc.Hitting(lambda state: state == "w"))


def test_observers_by_name_and_position():
    run = jc.simulate(WALK, chains=9, steps=2, observe={"x": jc.Moments(), "size": jc.Moments(abs)})
    assert run["size"] is run[1] and run["size"].mean[1] == 1
    with pytest.raises(AttributeError, match="pick one"):
        _ = run.mean
    with pytest.raises(AttributeError, match="observe="):
        _ = run.counts
