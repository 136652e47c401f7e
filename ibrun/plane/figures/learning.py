"""Loss and accuracy over training."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plotting.epochs import epoch_axis
from ibrun.plotting.style import COLOURS, legend_above, panels

QUANTITY_LABELS = {"loss": "cross-entropy (nats)", "accuracy": "accuracy"}


def quantity_label(results: xr.Dataset, quantity: str) -> str:
    """Name "loss" or "accuracy" for an axis. A recorded model may have a loss of its own."""
    if quantity == "loss" and "loss" in results.attrs:
        return results.attrs["loss"]
    return QUANTITY_LABELS[quantity]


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
    axes.set_ylabel(quantity_label(results, quantity))


def learning_curves(results: xr.Dataset) -> Figure:
    """Return a figure of the loss and the accuracy, from results as ``phases.prepared`` leaves them."""
    has_accuracy = results.train_accuracy.notnull().any()  # a recorded model may have no head
    quantities = ["loss", "accuracy"] if has_accuracy else ["loss"]
    figure, grid = panels(len(quantities), size=(4.3, 3.4))
    for axes, quantity in zip(grid, quantities, strict=True):
        draw_splits(axes, results, quantity)
    legend_above(figure, grid)
    return figure
