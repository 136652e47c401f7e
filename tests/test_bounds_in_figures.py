"""How the plane shows bounds, H(Y) and fractions of epochs."""

import numpy as np
import pandas as pd
import pytest

from ibrun.plane.figures.plane import planes
from ibrun.plotting.style import epoch_name


def plane_of(first_layer_bits, bounds):
    """Lay out a plane of two layers at three epochs, without rendering it."""
    mi_xt = np.tile([first_layer_bits, 1.1], 3)
    columns = {"epoch": np.repeat([0, 0.004, 5], 2), "layer": [1, 2] * 3, "mi_xt": mi_xt, "mi_ty": 0.5}
    limits = {"ceiling": 12, "ceiling_name": "ceiling", "label_entropy": 3, "at_ceiling": False, "bounds": bounds}
    events = {"gradient_noise": True, "transition_epoch": np.nan, "run": ""}
    return planes(pd.DataFrame(columns | limits | events | {"mi_xt_lower": mi_xt.clip(max=12)})).axes[0]


@pytest.mark.parametrize(
    ("bits", "bounds", "scale", "marks"),
    [
        (12, False, "linear", {"ceiling", "H(Y)"}),
        (500, False, "symlog", {"H(Y)"}),
        (5, True, "linear", {"H(Y)", "between the bounds"}),
        (500, True, "symlog", {"ceiling", "H(Y)", "between the bounds"}),
    ],
)
def test_the_axes_suit_the_estimates(bits, bounds, scale, marks):
    axes = plane_of(bits, bounds)
    assert axes.get_xscale() == scale
    assert axes.get_xlim()[0] < 1.1 < bits < axes.get_xlim()[1]
    assert axes.get_ylim()[1] > 3
    assert set(axes.get_legend_handles_labels()[1]) == marks
    assert ("upper bound" in axes.get_xlabel(), "lower bound" in axes.get_ylabel()) == (bounds, bounds)


def test_epochs_are_named_briefly():
    assert [epoch_name(epoch) for epoch in (0.0, 1 / 235, 1.25, 2000.0)] == [
        "epoch 0",
        "epoch 0.00426",
        "epoch 1.25",
        "epoch 2,000",
    ]
