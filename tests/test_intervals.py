"""Intervals over networks, held to SciPy's and to their coverage in simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ibrun.compare.table import mean_difference
from ibrun.plotting.intervals import confidence_interval, welch


def coverage(intervals, truth):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


def resampled_mean(values, axis):
    return values.mean(axis)


def test_a_mean_gets_students_interval_over_the_networks_that_have_a_value():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert confidence_interval(np.r_[values, np.nan]) == pytest.approx((values.mean(), *expected))
    assert (confidence_interval([3]).text(0), confidence_interval([]).text(), confidence_interval([2, 2]).text(0)) == (
        "3",
        "none",
        "2 [2, 2]",
    )


def test_resampling_agrees_with_the_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    found = confidence_interval(values, resampled_mean)
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.07)


@pytest.mark.parametrize(("distribution", "least"), [(stats.norm, 0.93), (stats.expon, 0.89)])
def test_intervals_of_ten_networks_cover_the_truth(distribution, least):
    samples = distribution.rvs(size=(4000, 10), random_state=0)
    assert coverage(map(confidence_interval, samples), distribution.mean()) >= least
    assert (
        coverage((confidence_interval(sample, resampled_mean) for sample in samples[:1000]), distribution.mean())
        >= least
    )
    assert (
        coverage((confidence_interval(sample, np.median) for sample in samples[:200]), distribution.median()) >= least
    )


def test_differences_agree_with_scipys_and_count_only_whole_pairs():
    generator = np.random.default_rng(0)
    first = pd.Series(generator.normal(size=12))
    second = pd.Series(generator.normal(1, 3, size=7)).mask(lambda values: values.index == 2)
    kept = second.dropna()

    found, counts = mean_difference(first, second, paired=True)
    assert found[1:] == pytest.approx(tuple(stats.ttest_rel(kept, first[kept.index]).confidence_interval()))
    assert counts == (6, 6)

    found, counts = mean_difference(first, second, paired=False)
    assert found[1:] == pytest.approx(tuple(stats.ttest_ind(kept, first, equal_var=False).confidence_interval()))
    assert counts == (12, 6)
    assert [welch(*pair).text(0) for pair in [([1], [3, 5]), ([], [1]), ([1, 1], [3, 3])]] == ["3", "none", "2 [2, 2]"]


@pytest.mark.parametrize("distribution", [stats.norm, stats.expon])
def test_differences_cover_the_truth(distribution):
    shared, first, second = distribution.rvs(size=(3, 1500, 10), random_state=0)
    pairs = zip(3 * shared[:, :5] + first[:, :5], 3 * shared[:, :5] + second[:, :5] + 1, strict=True)
    paired = [mean_difference(pd.Series(one), pd.Series(other), paired=True)[0] for one, other in pairs]
    assert 0.93 <= coverage(paired, 1) <= 0.98

    unpaired = map(welch, first, 2 * second, strict=True)
    assert (0.93 if distribution is stats.norm else 0.89) <= coverage(unpaired, distribution.mean()) <= 0.98
