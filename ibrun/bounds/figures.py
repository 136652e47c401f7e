"""The figures of the generalisation bounds, each beside the gap that it bounds, and of the guessing game."""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plotting.style import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    legend_above,
    note,
    panels,
    series_colours,
)

VACUOUS = 1.0  # No gap in error can exceed this.
LINEAR_BELOW = 0.01  # The axis of gaps is linear below this, since a measured gap can be zero or negative.
OLIVE = "#999933"  # The overview has more curves than the shared style has colours.

GAP_LABEL = "gap in error (fraction of examples)"
INFORMATION_LABEL = "I(coin;W | samples), from below (bits)"
AXIS_LABELS = {
    "epoch": "epoch",
    "size": "training examples n",
    "noise": "SGLD's noise σ in each step",
    "sigma": "the analysis's noise σ in each step",
    "game_noise": "noise σ on the weights",
}

Curves = dict[str, tuple[Any, str, str]]  # A variable's name gives its curve's colour, style and label.

PREDICTION_CURVES: Curves = {
    "prediction_gap": (BLACK, "o-", "measured gap"),
    "prediction_pooled_bound": (PINK, "P-", "prediction-based bound (pooled, from above)"),
    "prediction_bound": (BLUE, "s-", "prediction-based bound (plug-in, errs either way)"),
    "prediction_floor": (SKY, ":", "the plug-in with unrelated coins"),
    "loss_difference_bound": (OLIVE, "x--", "loss-difference bound (estimate)"),
}
SGLD_CURVES: Curves = {
    "sgld_gap": (BLACK, "o-", "measured gap"),
    "lipschitz_bound": (RED, "^-", "Lipschitz bound (closed form)"),
    "variance_bound": (ORANGE, "v-", "gradient-variance bound (estimate)"),
}
SGD_CURVES: Curves = {
    "sgd_gap": (BLACK, "o-", "measured gap"),
    "neu_bound": (GREEN, "D-", "Neu et al.'s bound (estimate)"),
}
NEU_TERM_CURVES: Curves = {
    "neu_variance": (ORANGE, "--", "gradient variance V (estimate)"),
    "neu_sensitivity": (BLUE, "-.", "gradient sensitivity Γ (estimate)"),
    "neu_output": (PINK, ":", "output sensitivity Δ (estimate)"),
}

# Each column of the overview has a title, its curves, and its dimensions of noise.
OVERVIEW_COLUMNS = (
    ("Pairs: ", PREDICTION_CURVES, ()),
    ("SGLD: ", SGLD_CURVES, ("noise",)),
    ("Plain SGD: ", SGD_CURVES, ("sigma",)),
)


def middle(results: xr.Dataset, dimension: str) -> Any:
    """Return the middle sample size or level of noise, which is shown where there is room for only one."""
    return results[dimension][results.sizes[dimension] // 2].item()


def _draw_panel(axes: Axes, results: xr.Dataset, curves: Curves, along: str, title: str = "", **noise: float) -> None:
    """Draw curves with their intervals along one dimension, at the middle size, the last epoch and the given noise.

    A curve that the results lack is left out. Its part was not run, or the results are from an older version.
    """
    fixed = {"size": middle(results, "size"), "epoch": int(results.epoch[-1])}
    facts = {"size": f"n = {fixed['size']:,}", "epoch": f"epoch {fixed['epoch']:,}"}
    facts |= {dimension: f"σ = {level:g}" for dimension, level in noise.items()}
    fixed.pop(along, None)
    facts.pop(along, None)
    axes.set(xlabel=AXIS_LABELS[along], title=title + ", ".join(facts.values()))

    # A logarithmic axis needs a linear part to show a noise of 0.
    x = results[along].values
    if x[0] > 0:
        axes.set_xscale("log")
    else:
        axes.set_xscale("symlog", linthresh=x[1] if len(x) > 1 else 1, linscale=0.5)

    shown = results.sel(fixed | noise)
    for name, (colour, style, label) in curves.items():
        if name in shown:
            value, low, high = shown[name].broadcast_like(shown[along]).transpose("estimate", along).values
            axes.plot(x, value, style, color=colour, label=label, markersize=3)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)


def _share_gap_axis(row: list[Axes]) -> None:
    """Give these panels one logarithmic scale, and shade the range in which a bound is vacuous."""
    least = min(axes.dataLim.y0 for axes in row)
    most = max(axes.dataLim.y1 for axes in row)
    top = 2 * max(VACUOUS, most)

    for axes in row:
        if least > LINEAR_BELOW / 2:
            axes.set(yscale="log", ylim=(least / 2, top))
        else:
            axes.set_yscale("symlog", linthresh=LINEAR_BELOW, linscale=0.7)
            axes.set_ylim(min(1.1 * least, 0) - LINEAR_BELOW / 5, top)
        axes.axhspan(VACUOUS, top, color=GREY, alpha=0.13, linewidth=0, label="vacuous: no gap exceeds 1")

    row[0].set_ylabel(GAP_LABEL)


def overview(results: xr.Dataset, refused: dict[str, str], published: pd.DataFrame) -> Figure:
    """Draw a column for each way of training, against epoch above and against sample size below."""
    columns = [(title, curves, noises) for title, curves, noises in OVERVIEW_COLUMNS if curves.keys() & results.keys()]
    if not columns:
        figure, (axes,) = panels(1)
        note(axes, "No bound was asked for. The guessing game has its own figure.")
        return figure

    # Refusals take a column of their own. The two panels of a lone column stand side by side.
    width = len(columns) + 1 if refused else len(columns)
    figure, grid = panels(2 * width, columns=max(width, 2))
    rows = {"epoch": grid[:width], "size": grid[width:]}

    for along, row in rows.items():
        for axes, (title, curves, noises) in zip(row, columns, strict=False):
            _draw_panel(axes, results, curves, along, title, **{noise: middle(results, noise) for noise in noises})
    if len(published):
        style: dict[str, Any] = {"data": published, "markerfacecolor": "none", "markersize": 9}
        rows["size"][0].plot("size", "gap", "o", color=BLACK, label="published gap", **style)
        rows["size"][0].plot("size", "bound", "s", color=BLUE, label="published bound (plug-in)", **style)
    for row in rows.values():
        _share_gap_axis(row[: len(columns)])

    if refused:
        parts_by_reason = {why: [part for part in refused if refused[part] == why] for why in refused.values()}
        sentences = [f"Refused: {', '.join(parts)}. {reason}" for reason, parts in parts_by_reason.items()]
        note(rows["epoch"][-1], " ".join(sentences))
        for row in rows.values():
            row[-1].set_axis_off()

    legend_above(figure, grid)
    return figure


def langevin(results: xr.Dataset) -> Figure:
    """Draw the bounds for SGLD at each level of noise, then the bounds and the error against the noise."""
    noises = results.noise.values.tolist()
    width = max(2, len(noises))
    figure, grid = panels(3 * width, columns=width, size=(3.2, 2.7))

    # The first two rows have a panel for each level of noise.
    for first, along in ((0, "epoch"), (width, "size")):
        row = grid[first : first + len(noises)]
        for axes, noise in zip(row, noises, strict=True):
            _draw_panel(axes, results, SGLD_CURVES, along, noise=noise)
        _share_gap_axis(row)

    # The last row shows how noise tightens the bounds, and how it raises the error.
    bound_axes, error_axes = grid[2 * width : 2 * width + 2]
    _draw_panel(bound_axes, results, SGLD_CURVES, "noise")
    _share_gap_axis([bound_axes])
    _draw_panel(error_axes, results, {"sgld_error": (GREEN, "o-", "population error")}, "noise")
    error_axes.set(ylabel="error (fraction of examples)", ylim=(0, None))

    legend_above(figure, grid)
    for axes in grid:
        if not axes.lines:
            axes.remove()
    return figure


def neu(results: xr.Dataset) -> Figure:
    """Draw Neu et al.'s bound and its three terms against the analysis's noise, the epoch and the sample size."""
    figure, grid = panels(3)
    for axes, along in zip(grid, ("sigma", "epoch", "size"), strict=True):
        noise = {} if along == "sigma" else {"sigma": middle(results, "sigma")}
        _draw_panel(axes, results, SGD_CURVES | NEU_TERM_CURVES, along, **noise)

    _share_gap_axis(grid)
    legend_above(figure, grid)
    return figure


def guessing(results: xr.Dataset) -> Figure:
    """Draw what the guesser learns, and what the noise does to the networks, with a line for each sample size."""
    figure, grid = panels(4)
    sizes = results["size"].values.tolist()
    least_noise = results.game_noise[0].item()
    contents = (
        ("guess_information", "game_noise", INFORMATION_LABEL),
        ("guess_information", "epoch", INFORMATION_LABEL),
        ("guess_gap", "game_noise", GAP_LABEL),
        ("guess_error", "game_noise", "test error (fraction of examples)"),
    )

    for axes, (name, along, label) in zip(grid, contents, strict=True):
        noise = {"game_noise": least_noise} if along == "epoch" else {}
        for size, colour in zip(sizes, series_colours(len(sizes)), strict=True):
            _draw_panel(axes, results.sel(size=[size]), {name: (colour, "o-", f"n = {size:,}")}, along, **noise)
        axes.set(ylabel=label, title=f"σ = {least_noise:g}" if noise else f"epoch {int(results.epoch[-1]):,}")

    legend_above(figure, grid)
    return figure
