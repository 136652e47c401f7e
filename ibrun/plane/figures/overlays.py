"""Several runs on the same axes, each in a colour of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import SPREAD_LABEL, draw_crosses, frame_plane, label_ends, shows_spread
from ibrun.plane.figures.training import QUANTITY_LABELS, quantity_label
from ibrun.plane.paths import mean_paths
from ibrun.plotting.style import GREY, epoch_axis, legend_above, legend_label, note, panels, series_colours
from ibrun.results.run import Run

_OVER_AN_EPOCH = ("epoch_grad_mean", "epoch_grad_std")


def _coloured(runs: Sequence[Run]) -> Iterator[tuple[Run, Any]]:
    """Give each run the colour that it has in every overlay."""
    return zip(runs, series_colours(len(runs)), strict=True)


def _name_runs(axes: Axes, runs: Sequence[Run]) -> None:
    """Put the runs first in the legend."""
    for run, colour in _coloured(runs):
        axes.plot([], [], color=colour, linewidth=2, label=legend_label(run.label))


def with_alike_gradients(runs: Sequence[Run]) -> list[Run]:
    """Keep only the gradients at frozen weights, if any run has no others. The two kinds cannot be compared."""
    noisy = [run.results for run in runs if phases.has_gradient_noise(run.results)]
    if all(map(phases.uses_epoch_gradients, noisy)):
        return list(runs)
    return [replace(run, results=run.results.drop_vars(_OVER_AN_EPOCH, errors="ignore")) for run in runs]


def overlay_planes(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw the mean path of every layer of every run. Each ends in a dot with the layer's number."""
    tables = [mean_paths(run) for run in runs]
    whole = pd.concat(tables)
    _name_runs(axes, runs)
    for colour, table in zip(series_colours(len(runs)), tables, strict=True):
        frame_plane(axes, table, whole)
        for _, path in table.groupby("layer"):
            axes.plot(path.mi_xt, path.mi_ty, color=colour, linewidth=1.1, alpha=0.75)

        ends = table[table.epoch == table.epoch.max()]
        label_ends(axes, ends, colour)
        if shows_spread(table):
            draw_crosses(axes, ends, colour)
            axes.plot([], [], "+", color=GREY, markersize=10, label=SPREAD_LABEL)


def overlay_snr(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw each run's median signal-to-noise ratio of the whole network, and mark its transition."""
    has_any = False
    has_transition = False
    for run, colour in _coloured(runs):
        snr = phases.network_snr(run.results).transpose("network", "epoch")
        if not phases.has_gradient_noise(run.results) or snr.isnull().all():
            axes.plot([], [], color=colour, label=legend_label(f"{run.label} (no gradient noise)"))
            continue

        has_any = True
        median = np.median(snr.values, axis=0)
        axes.plot(snr.epoch, median, color=colour, linewidth=1.8, label=legend_label(run.label))
        transition = phases.typical(phases.transition(run.results))
        if transition is not None:
            axes.axvline(transition, color=colour, linewidth=1.2, linestyle="-.")
            has_transition = True

    if not has_any:
        note(axes, "No gradient noise, so no signal-to-noise ratio: every batch gives the same gradient.")
        return
    if has_transition:
        axes.plot([], [], "-.", color=GREY, label="transition (median)")
    epoch_axis(axes, _last_epoch(runs))
    axes.set(yscale="log", ylabel="SNR of the whole network, median")


def overlay_learning(axes: Axes, runs: Sequence[Run], quantity: str) -> None:
    """Draw each run's mean "loss" or "accuracy", on the training rows and, dashed, on the test rows."""
    for run, colour in _coloured(runs):
        means = run.results[[f"train_{quantity}", f"test_{quantity}"]].mean("network")
        axes.plot(means.epoch, means[f"train_{quantity}"], color=colour, label=legend_label(run.label))
        axes.plot(means.epoch, means[f"test_{quantity}"], "--", color=colour)

    axes.plot([], [], color=GREY, label="training rows")
    axes.plot([], [], "--", color=GREY, label="test rows")
    epoch_axis(axes, _last_epoch(runs))
    axes.set_ylabel(" or ".join(dict.fromkeys(quantity_label(run.results, quantity) for run in runs)))


def planes_overlay(runs: Sequence[Run]) -> Figure:
    """Return a figure of the runs' information planes."""
    figure, grid = panels(1)
    overlay_planes(grid[0], runs)
    legend_above(figure, grid)
    return figure


def snr_overlay(runs: Sequence[Run]) -> Figure:
    """Return a figure of the runs' signal-to-noise ratios."""
    figure, grid = panels(1)
    overlay_snr(grid[0], runs)
    legend_above(figure, grid)
    return figure


def learning_overlay(runs: Sequence[Run]) -> Figure:
    """Return a figure of the runs' losses and accuracies."""
    figure, grid = panels(2, size=(4.3, 3.6))
    for axes, quantity in zip(grid, QUANTITY_LABELS, strict=True):
        overlay_learning(axes, runs, quantity)
    legend_above(figure, grid)
    return figure


def _last_epoch(runs: Sequence[Run]) -> float:
    """Return the end of the longest run."""
    return max(float(run.results.epoch[-1]) for run in runs)
