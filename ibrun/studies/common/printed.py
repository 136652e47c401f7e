"""Comparisons with the printed figures of Shwartz-Ziv & Tishby 2017.

A model read the coordinates from the printed planes, to about 2% of an axis. A run is set beside them only if it has
the task, the sample and the network of the printed figure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from ibrun.options.building import TARGET
from ibrun.plane import phases
from ibrun.plane.figures.training import draw_layers, draw_moments, frame_axes
from ibrun.plane.paths import frame, gradient_paths
from ibrun.results.run import Run

# These stand in place of an epoch, where a figure gives none.
TURN = None  # The paths turn from fitting to compression.
END = -1  # Training ends.

# These are the columns of the gradient curves that the authors' code draws.
MEAN = "authors_mean"
VARIANCE = "authors_variance"

# Most of the printed figures show this task, sample and network.
DATASET = "symmetric_12bit"
FRACTION = 0.85
WIDTHS = (10, 7, 5, 4, 3, 2)

_COLUMNS = {
    "moment": str,
    "epoch": int,
    "layer": int,
    "printed_mi_xt": float,
    "mi_xt": float,
    "printed_mi_ty": float,
    "mi_ty": float,
}


@dataclass(frozen=True)
class PrintedLayers:
    """Where a printed figure shows one network's last layers at one moment."""

    epoch: int | None
    points: list[tuple[float, float]]  # (I(X;T), I(T;Y)), from the output layer backwards
    fraction: float = FRACTION
    widths: tuple[int, ...] = WIDTHS
    dataset: str = DATASET
    nats: bool = False  # If true, the figure's axes are in nats.


def beside_printed(figure: Sequence[PrintedLayers], run: Run) -> pd.DataFrame:
    """Set a run's mean layers beside the printed points that show the same networks, all in bits."""
    means = run.results[["mi_xt", "mi_ty"]].mean("network")
    rows = []
    for printed in figure:
        is_shown = is_printed_setup(run, dataset=printed.dataset, fraction=printed.fraction, widths=printed.widths)
        epoch = _our_epoch(printed, run) if is_shown else None
        if epoch is None:
            continue

        moment = "turn" if printed.epoch is TURN else "epoch"
        per_bit = math.log(2) if printed.nats else 1
        for layer, (mi_xt, mi_ty) in zip(means.layer.values[::-1], printed.points, strict=False):
            ours = means.sel(epoch=epoch, layer=layer)
            rows.append((moment, epoch, layer, mi_xt / per_bit, float(ours.mi_xt), mi_ty / per_bit, float(ours.mi_ty)))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def is_printed_setup(
    run: Run, *, dataset: str = DATASET, fraction: float = FRACTION, widths: tuple[int, ...] = WIDTHS
) -> bool:
    """Say whether the run has the task, sample and network that a printed figure had."""
    task = run.settings["dataset"]
    architecture = run.settings["architecture"]
    if TARGET in task or TARGET in architecture:
        return False

    same_task = task["name"] == dataset and not task["shuffle_labels"] and not task.get("label_noise")
    same_network = architecture["activation"] == "tanh" and tuple(run.results.layer_width.values) == widths
    return same_task and same_network and run.settings["sample"]["fraction"] == fraction


def _our_epoch(printed: PrintedLayers, run: Run) -> int | None:
    """Find the measured epoch that matches the printed moment, if any. Our turn is the median compression onset."""
    epochs = run.results.epoch
    if printed.epoch == END:
        return int(epochs[-1])
    if printed.epoch is not TURN:
        return printed.epoch if printed.epoch in epochs else None
    onset = phases.typical(phases.onset(run.results))
    return None if onset is None else int(epochs.sel(epoch=onset, method="nearest"))


def authors_curves(results: xr.Dataset) -> xr.Dataset:
    """Return the two curves of the authors' code, over (network, epoch, layer).

    The code is ``plot_gradients`` in idnns/plots/plot_figures.py of github.com/ravidziv/IDNNs, at commit 0ff1940. It
    differs from the captions of Figures 4 and 8 in two ways. The curve that it labels STD is the variance, with no
    square root. Its lists are not emptied between layers, so the curves of layer k sum over the layers j ≤ k:

    ``mean = Σ mean_j / Σ ‖W_j‖`` and ``STD = Σ std_j² / Σ ‖W_j‖``.

    The code has Figure 8's axis label and limits, but that it drew the printed figures is our inference. At that commit
    its loop skips the first weight matrix. The printed figures have six curves, so we include that matrix.
    """
    moments = phases.gradient_moments(results).astype(float)
    terms = xr.Dataset({MEAN: moments.grad_mean, VARIANCE: moments.grad_std**2})
    sums = terms.cumsum("layer").assign_coords(layer=results.layer)
    return sums / results.weight_norm.cumsum("layer")


def authors_initial_ratio(results: xr.Dataset) -> xr.DataArray:
    """Return each untrained network's mean over its "STD", in the last curves, which include every layer."""
    first = authors_curves(results).isel(epoch=0, layer=-1, drop=True)
    return first[MEAN] / first[VARIANCE].where(first[VARIANCE] > 0)


def both_gradient_paths(run: Run) -> pd.DataFrame:
    """Return the table of ``gradient_paths``, with the medians of the authors' curves beside the true ones."""
    medians = authors_curves(run.results).median("network", skipna=False)
    return gradient_paths(run).merge(frame(medians), on=["epoch", "layer"])


def draw_side_by_side(as_printed: Axes, as_described: Axes, table: pd.DataFrame, label: str) -> None:
    """Draw one run's ``both_gradient_paths`` on one scale: the authors' curves, and the true mean and spread."""
    draw_layers(as_printed, table, MEAN)
    draw_layers(as_printed, table, VARIANCE, dashed=True)
    frame_axes(as_printed, table, MEAN, "sum to this layer / weight norms, median")
    as_printed.set_title(f'{label}\nAs the authors\' code draws it:\n"STD" (dashed) is the variance'.strip())

    as_described.sharey(as_printed)
    draw_moments(as_described, table)
    as_described.set_title(f"{label}\nAs the caption describes it:\nmean and true standard deviation".strip())
