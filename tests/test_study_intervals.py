"""The studies' own intervals: how often they cover the truth with ten networks, and what they count as a unit."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from ibrun.plotting import intervals
from ibrun.plotting.intervals import Interval
from ibrun.studies.bottleneck_training import largest_median
from ibrun.studies.common.evidence import median_fit, over_networks, share_of_networks
from ibrun.studies.depth_time import ratio_of_medians

NETWORKS = 10
TRIALS = 300

# Each has the median 0, with the coverage that an interval must reach on it.
NOISES = {
    "normal": (lambda rng, shape: rng.normal(size=shape), 0.93),
    "exponential": (lambda rng, shape: rng.exponential(size=shape) - np.log(2), 0.89),
}


def ratio(noise):
    return over_networks(np.array([[40], [10]]) + noise[:2], "", ratio_of_medians).interval


def exponent(noise):
    x = np.array([[10.0], [20], [40], [80]])
    return Interval.of(median_fit("", x + noise[:4], 3 * x + 3 * noise[4:8]), "exponent")


def worst_of_equal_medians(noise):
    return largest_median(noise).interval


def worst_of_distinct_medians(noise):
    return largest_median(noise - 10 * np.arange(len(noise))[:, None]).interval


@pytest.mark.parametrize("distribution", NOISES)
@pytest.mark.parametrize(
    ("interval_of", "truth"), [(ratio, 4), (exponent, 1), (worst_of_equal_medians, 0), (worst_of_distinct_medians, 0)]
)
def test_an_interval_covers_the_truth_with_ten_networks(monkeypatch, interval_of, truth, distribution):
    monkeypatch.setattr(intervals, "RESAMPLES", 300)
    draw, needed = NOISES[distribution]
    found = [interval_of(noise) for noise in draw(np.random.default_rng(0), (TRIALS, 11, NETWORKS))]
    assert np.mean([low <= truth <= high for _, low, high in found]) >= needed


def test_the_interval_of_a_share_covers_every_true_share():
    counts = np.arange(NETWORKS + 1)
    found = [share_of_networks(xr.DataArray(np.arange(NETWORKS) < count), "").interval for count in counts]
    for share in np.linspace(0.01, 0.99, 50):
        covers = [low <= share <= high for _, low, high in found]
        assert stats.binom.pmf(counts, NETWORKS, share)[covers].sum() >= 0.95
