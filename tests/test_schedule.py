"""The epochs at which a run is measured."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ibrun.training.schedule import log_spaced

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
