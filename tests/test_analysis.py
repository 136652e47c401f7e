"""Schedules, intervals, fits and verdicts on curves whose answers are known."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from ibrun.analysis.fits import power_law
from ibrun.analysis.intervals import Interval, bootstrap
from ibrun.analysis.verdicts import Evidence, judge
from ibrun.config.schedule import log_spaced
from ibrun.studies.tables.estimators import verdict
from ibrun.studies.tables.geometry import classical_scaling

EPOCHS = log_spaced(10_000, 300)


@given(st.integers(1, 10**7), st.integers(2, 500))
def test_schedules_rise_from_zero_to_the_last_epoch(epochs, points):
    schedule = log_spaced(epochs, points)
    assert schedule[[0, 1, -1]].tolist() == [0, 1, epochs]
    assert (np.diff(schedule) > 0).all()
    assert len(schedule) <= points + 1


def test_the_default_schedule_has_the_first_epochs_and_those_of_figure_2():
    assert len(EPOCHS) == 301
    assert {*range(20), 400, 9000} <= set(EPOCHS)


def test_bootstrap_agrees_with_the_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    found = bootstrap(np.r_[values, np.nan])
    assert found.value == pytest.approx(values.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.07)
    assert (bootstrap([3]).text(0), bootstrap([]).text()) == ("3", "none")


def test_power_law():
    assert power_law([1, 4, 9], [3, 6, 9]) == pytest.approx((0.5, 3))
    assert np.isnan(power_law([2, 2], [1, 5])).all()


def test_scaling_keeps_the_distances_of_a_flat_cloud():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 7)) + 5
    np.testing.assert_allclose(pdist(classical_scaling(points)), pdist(points))


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence(Interval(2, 1.5, 3), 50), "reproduced"),
        (Evidence(Interval(0.5, 0, 0.9), 50), "not reproduced"),
        (Evidence(Interval(2, 0.9, 3), 50), "inconclusive"),
        (Evidence(Interval(2, 1.5, 3), 2), "inconclusive"),
        (Evidence(Interval(0, 0, 0), 50, "not trained"), "inconclusive"),
        (Evidence(Interval(math.nan, math.nan, math.nan), 50), "inconclusive"),
    ],
)
def test_verdicts(evidence, expected):
    assert judge(evidence, 1, math.inf)[0] == expected


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (["compresses", "at the ceiling"], "survives"),
        (["compresses", "does not", "unclear"], "depends on the estimator"),
        (["compresses", "unclear"], "inconclusive"),
        (["does not"], "no compression"),
        (["at the ceiling"], "at the ceiling"),
    ],
)
def test_whether_compression_survives(findings, expected):
    assert verdict(pd.Series(findings)) == expected
