"""Loss and accuracy over training."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plotting.epochs import epoch_axis
from ibrun.plotting.style import COLOURS, legend_above, panels

QUANTITY_LABELS = {"loss": "cross-entropy (nats)", "accuracy": "accuracy"}


def _draw_band(axes: Axes, curves: xr.DataArray, split: str, colour: str, linestyle: str) -> None:
    """Draw the mean of (network, epoch) curves, in a band from their 10th to their 90th percentile."""
    values = curves.values
    if not np.isfinite(values).all():  # a run without test rows
        return

    epochs = curves.epoch.values
    low, high = np.percentile(values, [10, 90], axis=0)
    axes.plot(epochs, values.mean(axis=0), linestyle, color=colour, label=f"{split}: mean, and 10% to 90%")
    axes.fill_between(epochs, low, high, color=colour, alpha=0.2, linewidth=0)


def draw_splits(axes: Axes, results: xr.Dataset, quantity: str) -> None:
    """Draw the loss or the accuracy on the training rows and on the test rows."""
    _draw_band(axes, results[f"train_{quantity}"], "train", colour=COLOURS[0], linestyle="-")
    _draw_band(axes, results[f"test_{quantity}"], "test", colour=COLOURS[1], linestyle="--")
    epoch_axis(axes, results.epoch.values[-1])
    axes.set_ylabel(QUANTITY_LABELS[quantity])


def learning_curves(results: xr.Dataset) -> Figure:
    """Return a figure of the loss and the accuracy, from results as ``phases.prepared`` leaves them."""
    figure, grid = panels(2, size=(4.3, 3.4))
    draw_splits(grid[0], results, "loss")
    draw_splits(grid[1], results, "accuracy")
    legend_above(figure, grid)
    return figure
