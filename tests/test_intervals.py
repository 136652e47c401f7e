"""The bootstrap over networks."""

import numpy as np
import pytest

from ibrun.plotting.intervals import bootstrap


def test_bootstrap_agrees_with_the_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    found = bootstrap(np.r_[values, np.nan])
    assert found.value == pytest.approx(values.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.07)
    assert (bootstrap([3]).text(0), bootstrap([]).text()) == ("3", "none")
