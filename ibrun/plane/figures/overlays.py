"""Several runs on the same axes, each in a colour of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ibrun.plane import phases
from ibrun.plane.figures.plane import frame_plane
from ibrun.plane.paths import mean_paths
from ibrun.plane.runs import Run
from ibrun.plotting.style import GREY, epoch_axis, note, series_colours

QUANTITY_LABELS = {"loss": "cross-entropy (nats)", "accuracy": "accuracy"}


def _coloured(runs: Sequence[Run]) -> Iterator[tuple[Run, Any]]:
    """Give each run the colour that it has in every overlay."""
    return zip(runs, series_colours(len(runs)), strict=True)


def overlay_planes(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw the mean path of every layer of every run. Each ends in a disc with the layer's number."""
    tables = [mean_paths(run) for run in runs]
    whole = pd.concat(tables)
    for (run, colour), table in zip(_coloured(runs), tables, strict=True):
        frame_plane(axes, table, whole)
        axes.plot([], [], color=colour, linewidth=2, label=run.label)
        for _, path in table.groupby("layer"):
            axes.plot(path.mi_xt, path.mi_ty, color=colour, linewidth=1.1, alpha=0.75)
        _number_ends(axes, table[table.epoch == table.epoch.max()], colour)
    axes.plot([], [], "o", color=GREY, markersize=8, label="a layer's last place (o: output)")


def _number_ends(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Mark each layer's last place with its number."""
    disc = {"boxstyle": "circle,pad=0.22", "facecolor": colour, "edgecolor": "white", "linewidth": 0.6}
    for _, end in ends.dropna(subset=["mi_xt", "mi_ty"]).iterrows():
        name = "o" if end.layer == ends.layer.max() else str(end.layer)
        axes.text(
            end.mi_xt, end.mi_ty, name, color="white", fontsize=7, weight="bold", ha="center", va="center", bbox=disc
        )


def overlay_snr(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw each run's median signal-to-noise ratio of the whole network, and mark its transition."""
    has_any = False
    for run, colour in _coloured(runs):
        snr = phases.network_snr(run.results).transpose("network", "epoch")
        if not phases.has_gradient_noise(run.results) or snr.isnull().all():
            axes.plot([], [], color=colour, label=f"{run.label} (no gradient noise)")
            continue

        has_any = True
        median = np.median(snr.values, axis=0)
        axes.plot(snr.epoch, median, color=colour, linewidth=1.8, label=run.label)
        transition = phases.typical(phases.transition(run.results))
        if transition is not None:
            axes.axvline(transition, color=colour, linewidth=1.2, linestyle="-.")
            axes.plot([], [], "-.", color=GREY, label="transition (median)")

    if not has_any:
        note(axes, "No gradient noise, so no signal-to-noise ratio: every batch gives the same gradient.")
        return
    epoch_axis(axes, _last_epoch(runs))
    axes.set(yscale="log", ylabel="SNR of the whole network, median")


def overlay_learning(axes: Axes, runs: Sequence[Run], quantity: str) -> None:
    """Draw each run's mean "loss" or "accuracy", on the training rows and, dashed, on the test rows."""
    for run, colour in _coloured(runs):
        means = run.results[[f"train_{quantity}", f"test_{quantity}"]].mean("network")
        axes.plot(means.epoch, means[f"train_{quantity}"], color=colour, label=run.label)
        axes.plot(means.epoch, means[f"test_{quantity}"], "--", color=colour)

    axes.plot([], [], color=GREY, label="train")
    axes.plot([], [], "--", color=GREY, label="test")
    epoch_axis(axes, _last_epoch(runs), np.concatenate([run.results.epoch for run in runs]))
    axes.set_ylabel(QUANTITY_LABELS[quantity])


def _last_epoch(runs: Sequence[Run]) -> float:
    """Return the end of the longest run."""
    return max(float(run.results.epoch[-1]) for run in runs)
