"""Each layer's information against time. A late event, which is all one colour in the plane, stands out here."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import add_layer_key
from ibrun.plane.summary import are_bounds, label_entropy
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    MI_TY,
    MI_XT,
    column_count,
    epoch_axis,
    epoch_name,
    information_labels,
    layer_colours,
    legend_above,
    panels,
    plain_ticks,
)
from ibrun.results.run import Run

FINE_NOISE = 0.01  # the relative variance that resolves about what the paper's bins do
_BAND_INK = 0.8  # the opacity that the bands of all layers share, so that many do not hide the lines
_LOGARITHMIC_RATIO = 10  # between the layers' I(X;T), from which on its axis is logarithmic


def draw_by_epoch(axes: Axes, results: xr.Dataset, quantity: str) -> None:
    """Draw each layer's mean "mi_xt" or "mi_ty" over the epochs, and mark the transition."""
    means = results[[name for name in (quantity, f"{quantity}_lower") if name in results]].mean("network")
    has_band = quantity == "mi_xt" and phases.has_bounds(results)
    opacity = min(0.13, _BAND_INK / means.sizes["layer"])
    for layer, colour in zip(means.layer.values, layer_colours(means.sizes["layer"]), strict=True):
        own = means.sel(layer=layer)
        axes.plot(own.epoch, own[quantity], color=colour)
        if has_band:
            axes.fill_between(own.epoch, own.mi_xt_lower, own.mi_xt, color=colour, alpha=opacity, linewidth=0)
    epoch_axis(axes, float(results.epoch[-1]))

    transition = phases.typical(phases.transition(results))
    if transition is not None:
        axes.axvline(transition, color=GREEN, linewidth=1.2, linestyle="-.", label="transition (median)")

    input_label, label_label = information_labels(are_bounds(results))
    if quantity == "mi_ty":
        if np.isfinite(label_entropy(results)):
            axes.axhline(label_entropy(results), color=GREY, linestyle="--", linewidth=0.8, label="H(Y)")
        axes.set(ylabel=label_label, ylim=(0, None))
        return

    if are_bounds(results):
        axes.fill_between([], [], color=GREY, alpha=0.25, linewidth=0, label="down to the lower bound")
    last = means.mi_xt.isel(epoch=-1).fillna(1).clip(min=1)
    bottom = 0.0
    if are_bounds(results) and means.mi_xt.max() > _LOGARITHMIC_RATIO * last.min():
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        input_label = input_label.replace("(bits)", "(bits, log scale)")
        bottom = 0.8 * float(means.mi_xt_lower.fillna(means.mi_xt).min())
    axes.set(ylabel=input_label, ylim=(bottom, None))


def _panels_of(results: xr.Dataset) -> list[tuple[str, xr.Dataset, str]]:
    """List a run's panels, each with its title, its results and its quantity.

    The default point moves with its noise. So a layer with a curve is also shown at one fixed noise, and without any.
    """
    if not phases.searches_noises(results) or FINE_NOISE not in results.noise:
        return [("", results, "mi_xt"), ("", results, "mi_ty")]
    fine = results.sel(noise=FINE_NOISE, drop=True)
    fine = fine.assign(mi_xt=fine.curve_mi_xt, mi_xt_lower=fine.curve_mi_xt_lower)
    return [
        ("at the point in the plane", results, "mi_xt"),
        (f"at a relative variance of {FINE_NOISE:g}", fine, "mi_xt"),
        ("without noise", results.assign(mi_ty=results.mi_ty_noiseless), "mi_ty"),
    ]


def information_by_epoch(runs: Sequence[Run]) -> Figure:
    """Return a figure with a row for each run: its layers' I(X;T) and I(T;Y) over the epochs."""
    rows = [_panels_of(run.results) for run in runs]
    columns = max(map(len, rows))
    figure, grid = panels(columns * len(runs), columns, size=(3.8, 3.4))
    for number, (run, contents) in enumerate(zip(runs, rows, strict=True)):
        row = grid[number * columns : (number + 1) * columns]
        add_layer_key(row, run.results)
        for axes, (title, results, quantity) in zip(row, contents, strict=False):
            draw_by_epoch(axes, results, quantity)
            axes.set_title(", ".join(filter(None, [run.label, title])))
        for spare in row[len(contents) :]:
            spare.set_axis_off()
    legend_above(figure, grid)
    return figure


# Each layer's curve through the information plane as the added noise falls.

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


# Each layer's information at the last epoch, beside the layer's name.

_INCHES_PER_LAYER = 0.2
_INCHES_PER_LETTER = 0.07
_LONGEST_NAME = 40  # characters
_NAMES_SHARE = 0.4  # the most of a figure's given width that the names take
_LOG_AXIS_RATIO = 10  # between the layers' I(X;T), from which on its axis is logarithmic
_LEAST_ON_LOG_AXIS = 0.1  # bits


def _short_names(results: xr.Dataset) -> list[str]:
    """Return the layers' names, of which a very long one keeps only its end."""
    names = results.layer_name.values.tolist()
    size = figure_settings().size
    longest = int(_NAMES_SHARE * size[0] / _INCHES_PER_LETTER) if size else _LONGEST_NAME
    return [name if len(name) <= longest else "…" + name[-longest:] for name in names]


def _draw_epoch(left: Axes, right: Axes, means: xr.Dataset, colour: str, when: str) -> None:
    """Draw the layers at one epoch. A triangle points from a bound towards the true value."""
    layers = means.layer.values
    if not means.attrs.get("bounds"):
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


def draw_layers(left: Axes, right: Axes, results: xr.Dataset) -> None:
    """Draw I(X;T) on the left and I(T;Y) on the right, from the first layer down, as means over the networks."""
    information = [name for name in results if str(name).startswith("mi_")]
    means = results[information].mean("network", keep_attrs=True)
    epochs = results.epoch.values
    if len(epochs) > 1:
        _draw_epoch(left, right, means.isel(epoch=0), GREY, f", epoch {epochs[0]:g}")
    _draw_epoch(left, right, means.isel(epoch=-1), BLUE, f", epoch {epochs[-1]:g}" if len(epochs) > 1 else "")

    # Mark the most that the labels hold, and the most that so many rows can show.
    if "label_entropy" in results and results.label_entropy.notnull().all():
        right.axvline(float(results.label_entropy.mean()), color=GREY, linestyle="--", linewidth=1, label="H(Y)")
    ceiling = "lower bound's ceiling" if results.attrs.get("bounds") else "ceiling"
    left.axvline(float(results.ceiling.mean()), color=GREY, linestyle=":", linewidth=1, label=ceiling)

    shown = means.mi_xt.values[[0, -1]]
    shown = shown[np.isfinite(shown)]
    if len(shown) and shown.min() > _LEAST_ON_LOG_AXIS and shown.max() > _LOG_AXIS_RATIO * shown.min():
        left.set_xscale("log")
        plain_ticks(left.xaxis)
    else:
        left.set_xlim(left=0)
    left.set_xlabel(MI_XT)
    right.set_xlabel(MI_TY)
    right.set_xlim(left=-0.03 * right.get_xlim()[1])

    # The numbers are those that label the layers in the information plane.
    names = _short_names(results)
    layers = results.layer.values
    ticks = [f"{name}   L{layer}" for name, layer in zip(names, layers, strict=True)]
    is_stacked = column_count([left]) == 1
    left.set_yticks(layers, ticks)
    right.set_yticks(layers, ticks if is_stacked else [""] * len(layers))
    for axes in (left, right):
        axes.set_ylim(layers[-1] + 0.5, 0.5)


def layer_profile(results: xr.Dataset) -> Figure:
    """Return a figure of each layer's information, from results as ``phases.prepared`` leaves them."""
    letters = max(map(len, _short_names(results)))
    width = 3.2 + _INCHES_PER_LETTER * letters / 2
    least_width = 1.3 + _INCHES_PER_LETTER * letters / 2
    height = max(2.6, 0.8 + _INCHES_PER_LAYER * results.sizes["layer"])
    figure, (left, right) = panels(2, size=(width, height), least=(least_width, 0.65 * height))
    draw_layers(left, right, results)
    legend_above(figure, [left, right])
    return figure
