"""Three more views of the layers' information: against the epoch, against the added noise, and by the layers' names."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import LINEAR_BITS, LOGARITHMIC_RATIO, layer_colour_bar, mark_label_entropy
from ibrun.plane.paths import mean_information
from ibrun.plane.phases import are_bounds, label_entropy
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    MI_TY,
    MI_XT,
    MOST_NAMED_LAYERS,
    column_count,
    epoch_axis,
    epoch_name,
    information_labels,
    layer_colours,
    layer_name,
    legend_above,
    panels,
)
from ibrun.results.run import Run

_FINE_NOISE = 0.01  # Noise of this relative variance resolves about as much as the paper's bins do.


def add_layer_key(grid: Sequence[Axes], results: xr.Dataset) -> None:
    """Put a few layers in the legend of the first axes, or many on a colour bar beside all the axes."""
    layers = results.layer.values
    if len(layers) > MOST_NAMED_LAYERS:
        layer_colour_bar(grid, layers[0], len(layers))
        return
    output_layer = layers[-1] if results.layer_name.values[-1] == "output" else 0  # A recorded model may have none.
    for layer, colour in zip(layers, layer_colours(len(layers)), strict=True):
        grid[0].plot([], [], color=colour, label=layer_name(layer, output_layer))


def draw_by_epoch(axes: Axes, results: xr.Dataset, quantity: str) -> None:
    """Draw each layer's mean "mi_xt" or "mi_ty" over the epochs, and mark the transition."""
    means = mean_information(results)
    opacity = min(0.13, 0.8 / means.sizes["layer"])  # The more bands there are, the fainter each is.
    for layer, colour in zip(means.layer.values, layer_colours(means.sizes["layer"]), strict=True):
        own = means.sel(layer=layer)
        axes.plot(own.epoch, own[quantity], color=colour)
        if quantity == "mi_xt" and phases.proves_compression(results):
            axes.fill_between(own.epoch, own.mi_xt_lower, own.mi_xt, color=colour, alpha=opacity, linewidth=0)
    epoch_axis(axes, float(results.epoch[-1]))

    if (transition := phases.typical(phases.transition(results))) is not None:
        axes.axvline(transition, color=GREEN, linewidth=1.2, linestyle="-.", label="transition (median)")

    mi_xt_label, mi_ty_label = information_labels(are_bounds(results))
    if quantity == "mi_ty":
        mark_label_entropy(axes, label_entropy(results))
        axes.set(ylabel=mi_ty_label, ylim=(0, None))
        return

    bottom = 0.0
    if are_bounds(results):
        axes.fill_between([], [], color=GREY, alpha=0.25, linewidth=0, label="down to the lower bound")
        last = means.mi_xt.isel(epoch=-1).fillna(LINEAR_BITS).clip(min=LINEAR_BITS)
        if means.mi_xt.max() > LOGARITHMIC_RATIO * last.min():
            axes.set_yscale("symlog", linthresh=LINEAR_BITS, linscale=0.3)
            mi_xt_label = mi_xt_label.replace("(bits)", "(bits, log scale)")
            bottom = 0.8 * float(means.mi_xt_lower.fillna(means.mi_xt).min())
    axes.set(ylabel=mi_xt_label, ylim=(bottom, None))


def _panels_of(results: xr.Dataset) -> list[tuple[str, xr.Dataset, str]]:
    """List a run's panels, each with its title, its results and its quantity.

    The noise at a layer's point in the plane changes from epoch to epoch. So a layer with a curve is also shown at one
    fixed noise, and without noise.
    """
    if not phases.searches_noises(results) or _FINE_NOISE not in results.noise:
        return [("", results, "mi_xt"), ("", results, "mi_ty")]
    fine = results.sel(noise=_FINE_NOISE, drop=True)
    fine = fine.assign(mi_xt=fine.curve_mi_xt, mi_xt_lower=fine.curve_mi_xt_lower)
    return [
        ("at the point in the plane", results, "mi_xt"),
        (f"at a relative variance of {_FINE_NOISE:g}", fine, "mi_xt"),
        ("without noise", results.assign(mi_ty=results.mi_ty_noiseless), "mi_ty"),
    ]


def information_by_epoch(runs: Sequence[Run]) -> Figure:
    """Return a figure with a row for each run: its layers' I(X;T) and I(T;Y) over the epochs.

    A late event, which is all one colour in the information plane, stands out here.
    """
    rows = [_panels_of(run.results) for run in runs]
    columns = max(map(len, rows))
    figure, grid = panels(columns * len(runs), columns, size=(3.8, 3.4))
    for run, contents, row in zip(runs, rows, batched(grid, columns, strict=True), strict=True):
        add_layer_key(row, run.results)
        for axes, (title, results, quantity) in zip(row, contents, strict=False):
            draw_by_epoch(axes, results, quantity)
            axes.set_title(", ".join(filter(None, [run.label, title])))
        for spare in row[len(contents) :]:
            spare.set_axis_off()
    legend_above(figure, grid)
    return figure


def draw_curves(axes: Axes, results: xr.Dataset, position: int = -1) -> None:
    """Draw each layer's mean curve through the plane as the added noise falls, at this position among the epochs.

    Each curve starts at the origin, which is exact for infinite noise.
    """
    all_means = results[[name for name in results if "mi_" in str(name)]].mean("network")
    means = all_means.isel(epoch=position)
    for layer, colour in zip(means.layer.values, layer_colours(means.sizes["layer"]), strict=True):
        own = means.sel(layer=layer)
        upper, lower, mi_ty = (np.r_[0, own[f"curve_{name}"]] for name in ("mi_xt", "mi_xt_lower", "mi_ty"))
        axes.plot(upper, mi_ty, color=colour)
        axes.plot(lower, mi_ty, color=colour, linewidth=0.7, linestyle=(0, (1, 1.5)))
        axes.plot(own.mi_xt, own.mi_ty, "o", color=colour, markeredgecolor="white", markersize=6, zorder=4)

    if are_bounds(results):
        axes.plot([], [], color=GREY, linewidth=0.7, linestyle=(0, (1, 1.5)), label="lower bound on I(X;T)")
    axes.plot([], [], "o", color=GREY, label="point in the plane")
    mark_label_entropy(axes, label_entropy(results))

    # The x axis reaches past where each curve, at the first epoch and at the last, holds 98% of its plateau.
    ends = all_means.isel(epoch=[0, -1])
    plateau_starts = ends.curve_mi_xt.where(ends.curve_mi_ty >= 0.98 * ends.mi_ty_noiseless).min("noise")
    right = 1.5 * float(np.nanmax([plateau_starts.max(), ends.mi_xt.max(), LINEAR_BITS]))
    top = 1.06 * np.nanmax([label_entropy(results), means.mi_ty_noiseless.max(), 0.01])

    x_label, y_label = information_labels(are_bounds(results))
    axes.set_xscale("symlog", linthresh=LINEAR_BITS, linscale=0.5)
    axes.set(xlim=(0, right), ylim=(0, top), xlabel=x_label.replace("(bits)", "(bits, log scale)"), ylabel=y_label)


def information_curves(runs: Sequence[Run]) -> Figure:
    """Return a figure with a row for each run: its layers' curves at the first epoch, and at the last."""
    positions = [0, -1] if any(run.results.sizes["epoch"] > 1 for run in runs) else [-1]
    figure, grid = panels(len(runs) * len(positions), columns=len(positions), size=(4.2, 3.6))
    for run, row in zip(runs, batched(grid, len(positions), strict=True), strict=True):
        add_layer_key(row, run.results)
        for axes, position in zip(row, positions, strict=True):
            draw_curves(axes, run.results, position)
            epoch = float(run.results.epoch[position])
            moment = epoch_name(epoch) if epoch or len(positions) > 1 else ""  # ``ibrun.measure`` stores epoch 0.
            axes.set_title(", ".join(filter(None, [run.label, moment])))
    legend_above(figure, grid)
    return figure


def _draw_epoch(left: Axes, right: Axes, means: xr.Dataset, bounds: bool, colour: str, when: str) -> None:
    """Draw the layers at one epoch. A triangle points from a bound towards the true value."""
    layers = means.layer.values
    if not bounds:
        left.plot(means.mi_xt, layers, "o-", color=colour, label=f"estimate{when}")
        right.plot(means.mi_ty, layers, "o-", color=colour)
        return

    left.fill_betweenx(layers, means.mi_xt_lower, means.mi_xt, color=colour, alpha=0.15, linewidth=0)
    left.plot(means.mi_xt_lower, layers, ">-", color=colour, linewidth=1, label=f"lower bound{when}")
    left.plot(means.mi_xt, layers, "<-", color=colour, linewidth=1, markerfacecolor="white", label=f"upper bound{when}")
    right.plot(means.mi_ty, layers, ">-", color=colour, linewidth=1)
    if "mi_ty_noiseless" in means:
        right.plot(means.mi_ty_noiseless, layers, "s:", color=colour, markersize=3.5, label=f"without noise{when}")

    # Bars reach two standard errors to each side.
    for axes, name in ((left, "mi_xt_lower"), (left, "mi_xt"), (right, "mi_ty"), (right, "mi_ty_noiseless")):
        if f"{name}_error" in means:
            axes.errorbar(means[name], layers, xerr=2 * means[f"{name}_error"], fmt="none", color=colour, linewidth=0.8)
    right.plot([], [], "_", color=GREY, markersize=12, label="± 2 standard errors" if "mi_ty_error" in means else None)


def layer_profile(results: xr.Dataset) -> Figure:
    """Return a figure of each layer's I(X;T) and I(T;Y) beside its name, at the first epoch and at the last."""
    # A long name keeps only its end, so that the names take at most 40% of a given width.
    letter_inches = 0.07
    size = figure_settings().size
    longest = int(0.4 * size[0] / letter_inches) if size else 40
    names = [name if len(name) <= longest else "…" + name[-longest:] for name in results.layer_name.values.tolist()]

    # Each of the two panels makes room for half of the names' width.
    margin = letter_inches * max(map(len, names)) / 2
    height = max(2.6, 0.8 + 0.2 * len(names))
    figure, grid = panels(2, size=(3.2 + margin, height), least=(1.3 + margin, 0.65 * height))
    left, right = grid

    means = mean_information(results)
    epochs = results.epoch.values
    bounds = are_bounds(results)
    if len(epochs) > 1:
        _draw_epoch(left, right, means.isel(epoch=0), bounds, GREY, f", epoch {epochs[0]:g}")
    _draw_epoch(left, right, means.isel(epoch=-1), bounds, BLUE, f", epoch {epochs[-1]:g}" if len(epochs) > 1 else "")

    if np.isfinite(label_entropy(results)):
        right.axvline(label_entropy(results), color=GREY, linestyle="--", linewidth=1, label="H(Y)")
    ceiling = "lower bound's ceiling" if bounds else "ceiling"
    left.axvline(float(results.ceiling.mean()), color=GREY, linestyle=":", linewidth=1, label=ceiling)

    shown = means.mi_xt.isel(epoch=[0, -1])
    if shown.min() > 0.1 and shown.max() > LOGARITHMIC_RATIO * shown.min():
        left.set_xscale("log")
    else:
        left.set_xlim(left=0)
    right.set_xlim(left=-0.03 * right.get_xlim()[1])

    # The numbers are those that label the layers in the information plane. The first layer is at the top.
    layers = results.layer.values
    ticks = [f"{name}   L{layer}" for name, layer in zip(names, layers, strict=True)]
    left.set_yticks(layers, ticks)
    right.set_yticks(layers, ticks if column_count(grid) == 1 else [""] * len(layers))
    left.set(xlabel=MI_XT, ylim=(layers[-1] + 0.5, 0.5))
    right.set(xlabel=MI_TY, ylim=(layers[-1] + 0.5, 0.5))
    legend_above(figure, grid)
    return figure
