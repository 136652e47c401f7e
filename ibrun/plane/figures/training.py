"""Figures of training: the gradient's mean, standard deviation and signal-to-noise ratio (SNR), loss and accuracy.

One run's gradients are drawn from the table of ``paths.gradient_paths``. An overlay shows several runs on the same
axes, with a colour for each run.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run
from ibrun.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    column_count,
    epoch_axis,
    layer_colours,
    layer_name,
    legend_above,
    legend_label,
    named_layers,
    note,
    panels,
    series_colours,
)
from ibrun.results.run import Run

_NORM_LABEL = "gradient norm / weight norm, median"
_NO_NOISE = "No gradient noise, so no signal-to-noise ratio: every batch gives the same gradient."


def draw_layers(axes: Axes, table: pd.DataFrame, column: str, *, dashed: bool = False, alpha: float = 1) -> None:
    """Draw a line for each layer. Dashed lines repeat the solid lines' colours, so the legend leaves them out."""
    layers = table.layer.max()
    named = [] if dashed else named_layers(table.layer.unique().tolist())
    for colour, (layer, rows) in zip(layer_colours(layers), table.groupby("layer"), strict=True):
        positive = rows[column].where(rows[column] > 0)  # A logarithmic axis cannot show 0.
        name = rows.layer_name.iloc[0] if "layer_name" in rows else layer_name(layer, layers)  # Format 1 has no names.
        label = legend_label(name) if layer in named else None
        axes.plot(rows.epoch, positive, "--" if dashed else "-", color=colour, linewidth=1, alpha=alpha, label=label)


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

    frame_axes(axes, table, "grad_mean", _NORM_LABEL)


def draw_snr(axes: Axes, table: pd.DataFrame) -> None:
    """Draw the signal-to-noise ratio of the whole network, and behind it each layer's, over one run's epochs."""
    if not table.gradient_noise.iloc[0] or table.snr.isna().all():
        note(axes, _NO_NOISE)
        return

    draw_layers(axes, table, "snr", alpha=0.5)
    whole = table.drop_duplicates("epoch")  # Every layer's row repeats the whole network's value.
    axes.plot(whole.epoch, whole.network_snr, color="black", linewidth=2.4, label="whole network")
    frame_axes(axes, table, "snr", "SNR (mean / std), median")


def gradients(table: pd.DataFrame) -> Figure:
    """Return a figure with each run's SNR, signal and noise in a row: ``gradients(stacked(gradient_paths, runs))``."""
    runs = by_run(table)
    figure, grid = panels(3 * len(runs), columns=3, size=(3.7, 3.7), least=(2.4, 1.6), width_ratios=(1.7, 1, 1))
    if len(grid) == 3 and column_count(grid) == 2:  # The SNR takes the whole upper row.
        cells: Any = grid[0].get_gridspec()
        for axes, cell in zip(grid, (cells[0, :], cells[1, 0], cells[1, 1]), strict=True):
            axes.set_subplotspec(cell)

    for snr, signal, noise, (label, rows) in zip(grid[::3], grid[1::3], grid[2::3], runs, strict=True):
        draw_snr(snr, rows)
        snr.set_title(label or "signal-to-noise ratio")

        draw_layers(signal, rows, "grad_mean")
        frame_axes(signal, rows, "grad_mean", _NORM_LABEL)
        signal.set_title("signal: the mean gradient")

        noise.set_title("noise: its standard deviation")
        if rows.gradient_noise.iloc[0]:
            noise.sharey(signal)
            draw_layers(noise, rows, "grad_std")
            frame_axes(noise, rows, "grad_std", _NORM_LABEL)
        else:
            note(noise, "full batch: no gradient noise")
    legend_above(figure, grid)
    return figure


def with_comparable_gradients(runs: Sequence[Run]) -> list[Run]:
    """Keep only the gradients at frozen weights, if any run has no others. The two kinds cannot be compared."""
    noisy = [run.results for run in runs if phases.has_gradient_noise(run.results)]
    if all(map(phases.uses_epoch_gradients, noisy)):
        return list(runs)
    over_an_epoch = ["epoch_grad_mean", "epoch_grad_std"]
    return [replace(run, results=run.results.drop_vars(over_an_epoch, errors="ignore")) for run in runs]


def overlay_snr(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw each run's median SNR of the whole network, and mark its transition."""
    has_noise = False
    has_transition = False
    for run, colour in zip(runs, series_colours(len(runs)), strict=True):
        snr = phases.network_snr(run.results).transpose("network", "epoch")
        if not phases.has_gradient_noise(run.results) or snr.isnull().all():
            axes.plot([], [], color=colour, label=legend_label(f"{run.label} (no gradient noise)"))
            continue

        has_noise = True
        axes.plot(snr.epoch, np.median(snr.values, axis=0), color=colour, linewidth=1.8, label=legend_label(run.label))
        if (transition := phases.typical(phases.transition(run.results))) is not None:
            axes.axvline(transition, color=colour, linewidth=1.2, linestyle="-.")
            has_transition = True

    if not has_noise:
        note(axes, _NO_NOISE)
        return
    if has_transition:
        axes.plot([], [], "-.", color=GREY, label="transition (median)")
    epoch_axis(axes, max(float(run.results.epoch[-1]) for run in runs))
    axes.set(yscale="log", ylabel="SNR of the whole network, median")


def _quantity_label(results: xr.Dataset, quantity: str) -> str:
    """Name "loss" or "accuracy" for an axis. A recorded model may have a loss of its own."""
    return results.attrs.get("loss", "cross-entropy (nats)") if quantity == "loss" else quantity


def draw_splits(axes: Axes, results: xr.Dataset, quantity: str) -> None:
    """Draw the mean "loss" or "accuracy" on the training rows and on the test rows, within the networks' range."""
    epochs = results.epoch.values
    for split, colour, linestyle in (("train", BLUE, "-"), ("test", ORANGE, "--")):
        values = results[f"{split}_{quantity}"].values  # (network, epoch)
        if np.isfinite(values).all():  # A run may have no test rows.
            low, high = np.percentile(values, [10, 90], axis=0)
            axes.plot(epochs, values.mean(axis=0), linestyle, color=colour, label=f"{split}: mean, and 10% to 90%")
            axes.fill_between(epochs, low, high, color=colour, alpha=0.2, linewidth=0)
    epoch_axis(axes, epochs[-1])
    axes.set_ylabel(_quantity_label(results, quantity))


def learning_curves(results: xr.Dataset) -> Figure:
    """Return a figure of the loss and the accuracy, from results as ``phases.prepared`` leaves them."""
    has_accuracy = results.train_accuracy.notnull().any()  # A recorded model may have no classification head.
    quantities = ["loss", "accuracy"] if has_accuracy else ["loss"]
    figure, grid = panels(len(quantities), size=(4.3, 3.4))
    for axes, quantity in zip(grid, quantities, strict=True):
        draw_splits(axes, results, quantity)
    legend_above(figure, grid)
    return figure


def overlay_learning(axes: Axes, runs: Sequence[Run], quantity: str) -> None:
    """Draw each run's mean "loss" or "accuracy", on the training rows and, dashed, on the test rows."""
    for run, colour in zip(runs, series_colours(len(runs)), strict=True):
        means = run.results[[f"train_{quantity}", f"test_{quantity}"]].mean("network")
        axes.plot(means.epoch, means[f"train_{quantity}"], color=colour, label=legend_label(run.label))
        axes.plot(means.epoch, means[f"test_{quantity}"], "--", color=colour)

    axes.plot([], [], color=GREY, label="training rows")
    axes.plot([], [], "--", color=GREY, label="test rows")
    epoch_axis(axes, max(float(run.results.epoch[-1]) for run in runs))
    axes.set_ylabel(" or ".join(dict.fromkeys(_quantity_label(run.results, quantity) for run in runs)))


def learning_overlay(runs: Sequence[Run]) -> Figure:
    """Return a figure of the runs' losses and accuracies."""
    figure, grid = panels(2, size=(4.3, 3.6))
    overlay_learning(grid[0], runs, "loss")
    overlay_learning(grid[1], runs, "accuracy")
    legend_above(figure, grid)
    return figure
