"""The gradient's mean, spread and signal-to-noise ratio, drawn from the table of ``paths.gradient_paths``."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import by_run
from ibrun.plotting.style import (
    COLOURS,
    GREEN,
    GREY,
    column_count,
    epoch_axis,
    layer_colours,
    layer_name,
    legend_above,
    legend_label,
    named_layers,
    note,
    panels,
)

NORM_LABEL = "gradient norm / weight norm, median"
_SNR_WIDTH = 1.7  # of its panel, in widths of the two beside it
_LEAST_PANEL = (2.4, 1.6)  # inches


def draw_layers(axes: Axes, table: pd.DataFrame, column: str, *, dashed: bool = False, alpha: float = 1) -> None:
    """Draw a line for each layer. The legend names some of many layers, and no dashed line, as those repeat colours."""
    layers = table.layer.max()
    named = named_layers(table.layer.unique().tolist())
    for colour, (layer, rows) in zip(layer_colours(layers), table.groupby("layer"), strict=True):
        positive = rows[column].where(rows[column] > 0)  # a logarithmic axis has no place for 0
        if dashed:
            axes.plot(rows.epoch, positive, "--", color=colour, linewidth=1, alpha=alpha)
        else:
            name = rows.layer_name.iloc[0] if "layer_name" in rows else layer_name(layer, layers)  # 0.1.0 stored none
            label = legend_label(name) if layer in named else None
            axes.plot(rows.epoch, positive, color=colour, linewidth=1, alpha=alpha, label=label)


def frame_axes(axes: Axes, table: pd.DataFrame, column: str, label: str) -> None:
    """Scale and label the axes for a column, and mark the two phases if there is a transition."""
    last_epoch = table.epoch.max()
    epoch_axis(axes, last_epoch)
    axes.set_ylabel(label)
    if (table[column] > 0).any():
        axes.set_yscale("log")

    transition = table.transition_epoch.iloc[0]
    if pd.isna(transition):
        return
    axes.axvline(transition, color=GREEN, linewidth=1.2, linestyle="-.", label="transition (median)")
    axes.axvspan(transition, last_epoch, color=GREEN, alpha=0.06, linewidth=0)

    at_transition: Any = {"xy": (transition, 0), "xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
    axes.annotate("drift", xytext=(-4, 2), ha="right", color=GREY, fontsize="small", **at_transition)
    axes.annotate("diffusion", xytext=(4, 2), ha="left", color=GREY, fontsize="small", **at_transition)
    axes.margins(y=0.15)


def draw_moments(axes: Axes, table: pd.DataFrame) -> None:
    """Draw each layer's gradient mean and standard deviation over one run's epochs."""
    # The empty grey lines put the two line styles in the legend.
    draw_layers(axes, table, "grad_mean")
    axes.plot([], [], color=GREY, label="mean")
    if table.gradient_noise.iloc[0]:
        draw_layers(axes, table, "grad_std", dashed=True)
        axes.plot([], [], "--", color=GREY, label="standard deviation")
    else:
        axes.text(0.03, 0.03, "full batch: no gradient noise", color=GREY, transform=axes.transAxes)

    frame_axes(axes, table, "grad_mean", NORM_LABEL)


def draw_snr(axes: Axes, table: pd.DataFrame) -> None:
    """Draw the signal-to-noise ratio of the whole network, and behind it each layer's, over one run's epochs."""
    if not table.gradient_noise.iloc[0] or table.snr.isna().all():
        note(axes, "No gradient noise, so no signal-to-noise ratio: every batch gives the same gradient.")
        return

    draw_layers(axes, table, "snr", alpha=0.5)
    whole = table.drop_duplicates("epoch")  # every layer's row repeats the whole network's value
    axes.plot(whole.epoch, whole.network_snr, color="black", linewidth=2.4, label="whole network")
    frame_axes(axes, table, "snr", "SNR (mean / std), median")


def _draw_signal_and_noise(signal: Axes, noise: Axes, table: pd.DataFrame) -> None:
    """Draw each layer's mean and standard deviation in two panels on one scale."""
    draw_layers(signal, table, "grad_mean")
    frame_axes(signal, table, "grad_mean", NORM_LABEL)
    signal.set_title("signal: the mean gradient")

    noise.set_title("noise: its standard deviation")
    if not table.gradient_noise.iloc[0]:
        note(noise, "full batch: no gradient noise")
        return
    noise.sharey(signal)
    draw_layers(noise, table, "grad_std")
    frame_axes(noise, table, "grad_std", NORM_LABEL)


def gradients(table: pd.DataFrame) -> Figure:
    """Return a figure with each run's SNR, signal and noise in a row: ``gradients(stacked(gradient_paths, runs))``."""
    runs = by_run(table)
    figure, grid = panels(
        3 * len(runs), columns=3, size=(3.7, 3.7), least=_LEAST_PANEL, width_ratios=(_SNR_WIDTH, 1, 1)
    )
    if len(grid) == 3 and column_count(grid) == 2:  # the SNR takes the whole upper row
        cells: Any = grid[0].get_gridspec()
        for axes, cell in zip(grid, (cells[0, :], cells[1, 0], cells[1, 1]), strict=True):
            axes.set_subplotspec(cell)

    for snr, signal, noise, (label, rows) in zip(grid[::3], grid[1::3], grid[2::3], runs, strict=True):
        draw_snr(snr, rows)
        snr.set_title(label or "signal-to-noise ratio")
        _draw_signal_and_noise(signal, noise, rows)
    legend_above(figure, grid)
    return figure


# Loss and accuracy over training.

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
