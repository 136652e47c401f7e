"""The range of the networks around their mean path in the plane, for ``figure.spread=true``."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ibrun.plotting.settings import figure_settings

SPREAD_LABEL = "10% to 90% of the networks"
_BAND_COLOUR = "#DCE6EE"


def shows_spread(table: pd.DataFrame) -> bool:
    """Say whether the spread was asked for, and the table has it. A study's table of version 0.1.0 does not."""
    return figure_settings().spread and "mi_xt_p10" in table


def draw_band(axes: Axes, table: pd.DataFrame) -> None:
    """Shade all that the networks' range covers as each layer moves. The range at one epoch is a rectangle."""
    corners = [
        ["mi_xt_p10", "mi_ty_p10"],
        ["mi_xt_p90", "mi_ty_p10"],
        ["mi_xt_p90", "mi_ty_p90"],
        ["mi_xt_p10", "mi_ty_p90"],
    ]
    shapes = []
    for _, path in table.groupby("layer"):
        boxes = np.stack([path[corner].to_numpy() for corner in corners], axis=1)  # (epoch, corner, coordinate)
        shapes += list(boxes)

        # Between two epochs, the rectangle's two diagonals sweep the rest.
        for diagonal in ([0, 2], [1, 3]):
            shapes += list(np.concatenate([boxes[:-1, diagonal], boxes[1:, diagonal[::-1]]], axis=1))

    axes.add_collection(PolyCollection(shapes, color=_BAND_COLOUR, linewidth=0.3, zorder=0.7, label=SPREAD_LABEL))


def draw_crosses(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Draw the networks' range through each layer's last place, along both axes."""
    axes.hlines(ends.mi_ty, ends.mi_xt_p10, ends.mi_xt_p90, color=colour, linewidth=1, zorder=2.9)
    axes.vlines(ends.mi_xt, ends.mi_ty_p10, ends.mi_ty_p90, color=colour, linewidth=1, zorder=2.9)
