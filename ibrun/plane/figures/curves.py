"""Each layer's curve through the information plane as the added noise falls."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane.figures.layer_key import add_layer_key
from ibrun.plane.runs import Run
from ibrun.plane.summary import are_bounds, label_entropy
from ibrun.plotting.style import GREY, epoch_name, information_labels, layer_colours, legend_above, panels

_LINEAR_BITS = 1  # below this I(X;T) the axis is linear, so that it can show the origin
_NEAR_PLATEAU = 0.98  # the axis reaches a little past where every curve holds this share of its plateau


def _means(results: xr.Dataset, position: int) -> xr.Dataset:
    """Average the networks' curves and points at one epoch."""
    names = [name for name in results if "mi_" in str(name)]
    return results[names].isel(epoch=position).mean("network")


def _reach(means: xr.Dataset) -> float:
    """Return the I(X;T) up to which the curves have something to show."""
    is_level = means.curve_mi_ty >= _NEAR_PLATEAU * means.mi_ty_noiseless
    levelling = means.curve_mi_xt.where(is_level).min("noise")
    return 1.5 * float(np.nanmax([*levelling.values, *means.mi_xt.values, _LINEAR_BITS]))


def draw_curves(axes: Axes, results: xr.Dataset, position: int = -1) -> None:
    """Draw the layers' mean curves at this position among the epochs. Each starts at the origin, which is exact."""
    means = _means(results, position)
    for layer, colour in zip(means.layer.values, layer_colours(means.sizes["layer"]), strict=True):
        own = means.sel(layer=layer)
        upper, lower, label = (np.r_[0, own[f"curve_{name}"]] for name in ("mi_xt", "mi_xt_lower", "mi_ty"))
        axes.plot(upper, label, color=colour)
        axes.plot(lower, label, color=colour, linewidth=0.7, linestyle=(0, (1, 1.5)))
        axes.plot(own.mi_xt, own.mi_ty, "o", color=colour, markeredgecolor="white", markersize=6, zorder=4)

    if are_bounds(results):
        axes.plot([], [], color=GREY, linewidth=0.7, linestyle=(0, (1, 1.5)), label="lower bound on I(X;T)")
    axes.plot([], [], "o", color=GREY, label="point in the plane")
    top = label_entropy(results)
    if np.isfinite(top):
        axes.axhline(top, color=GREY, linestyle="--", linewidth=0.8, label="H(Y)")

    across, up = information_labels(are_bounds(results))
    axes.set_xscale("symlog", linthresh=_LINEAR_BITS, linscale=0.5)
    axes.set_xlim(0, max(_reach(_means(results, end)) for end in (0, -1)))
    axes.set_ylim(0, 1.06 * np.nanmax([top, means.mi_ty_noiseless.max(), 0.01]))
    axes.set(xlabel=across.replace("(bits)", "(bits, log scale)"), ylabel=up)


def information_curves(runs: Sequence[Run]) -> Figure:
    """Return a figure with a row for each run: its layers' curves at the first epoch, and at the last."""
    positions = [0, -1] if any(run.results.sizes["epoch"] > 1 for run in runs) else [-1]
    figure, grid = panels(len(runs) * len(positions), columns=len(positions), size=(4.2, 3.6))
    for number, run in enumerate(runs):
        row = grid[number * len(positions) : (number + 1) * len(positions)]
        add_layer_key(row, run.results)
        for axes, position in zip(row, positions, strict=True):
            draw_curves(axes, run.results, position)
            epoch = float(run.results.epoch[position])
            moment = epoch_name(epoch) if epoch or len(positions) > 1 else ""  # one look at a model is stored as 0
            axes.set_title(", ".join(filter(None, [run.label, moment])))
    legend_above(figure, grid)
    return figure
