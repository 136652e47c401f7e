"""The information plane, drawn from the tables of ``paths``."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ibrun.plane.phases import epoch_digits
from ibrun.plotting.point_labels import label_point
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import (
    GREEN,
    GREY,
    MARKERS,
    MOST_NAMED_LAYERS,
    epoch_colour_bar,
    epoch_name,
    epoch_norm,
    information_labels,
    layer_colours,
    layer_name,
    legend_above,
    named_layers,
    panels,
    plain_ticks,
    series_colours,
)

# The range of the networks around their mean path in the plane, for ``figure.spread=true``.

SPREAD_LABEL = "10% to 90% of the networks"
_BAND_COLOUR = "#DCE6EE"


def shows_spread(table: pd.DataFrame) -> bool:
    """Say whether the spread was asked for, and the table has it. A study's table of version 0.1.0 does not."""
    return figure_settings().spread and "mi_xt_p10" in table


def draw_band(axes: Axes, table: pd.DataFrame) -> None:
    """Shade all that the networks' range covers as each layer moves. The range at one epoch is a rectangle."""
    corners = [
        ["mi_xt_p10", "mi_ty_p10"],
        ["mi_xt_p90", "mi_ty_p10"],
        ["mi_xt_p90", "mi_ty_p90"],
        ["mi_xt_p10", "mi_ty_p90"],
    ]
    shapes = []
    for _, path in table.groupby("layer"):
        boxes = np.stack([path[corner].to_numpy() for corner in corners], axis=1)  # (epoch, corner, coordinate)
        shapes += list(boxes)

        # Between two epochs, the rectangle's two diagonals sweep the rest.
        for diagonal in ([0, 2], [1, 3]):
            shapes += list(np.concatenate([boxes[:-1, diagonal], boxes[1:, diagonal[::-1]]], axis=1))

    axes.add_collection(PolyCollection(shapes, color=_BAND_COLOUR, linewidth=0.3, zorder=0.7, label=SPREAD_LABEL))


def draw_crosses(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Draw the networks' range through each layer's last place, along both axes."""
    axes.hlines(ends.mi_ty, ends.mi_xt_p10, ends.mi_xt_p90, color=colour, linewidth=1, zorder=2.9)
    axes.vlines(ends.mi_xt, ends.mi_ty_p10, ends.mi_ty_p90, color=colour, linewidth=1, zorder=2.9)


# The labels on the layers' last places in the plane.

TOGETHER = 0.02  # layers share a label only if all of them lie within this share of the axes' width and height


def label_ends(axes: Axes, ends: pd.DataFrame, colour: Any = "black") -> None:
    """Mark and number the layers' last places, as ``mark_ends`` and ``number_ends`` do."""
    mark_ends(axes, ends, colour)
    number_ends(axes, ends, colour)


def mark_ends(axes: Axes, ends: pd.DataFrame, colours: Any) -> None:
    """Put a dot on each layer, or a ring if it is at the ceiling. ``colours`` is one colour, or one for each layer."""
    at_ceiling = ends.at_ceiling.to_numpy(bool)
    edges = np.broadcast_to(to_rgba_array(colours), (len(ends), 4))
    faces = np.where(at_ceiling[:, None], 1.0, edges)
    sizes = np.where(at_ceiling, 26, np.where(ends.layer.isin(named_layers(ends.layer.tolist())), 16, 5))
    axes.scatter(ends.mi_xt, ends.mi_ty, s=sizes, color=faces, edgecolor=edges, zorder=5)
    if at_ceiling.any():
        axes.scatter([], [], s=26, color="white", edgecolor="black", label="layer at the ceiling")


def number_ends(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Number the layers' last places. Layers at one place share a label, and of many layers only some get one."""
    output_layer = ends.layer.max()
    named = named_layers(ends.layer.tolist())
    ends = ends.dropna(subset=["mi_xt", "mi_ty"])  # an estimator may have no value for a layer

    places = ends[["mi_xt", "mi_ty"]].to_numpy(float)
    shares = (axes.transScale + axes.transLimits).transform(places)
    layers = ends.layer.to_numpy()
    for group in _groups(layers, shares):
        if np.isin(layers[group], named).any():
            names = ["out" if layer == output_layer else f"L{layer}" for layer in layers[group]]
            text = names[0] if len(names) == 1 else f"{names[0]}–{names[-1]}"
            label_point(axes, text, tuple(places[group].mean(axis=0)), color=colour)


def _groups(layers: NDArray[np.int64], shares: NDArray[np.float64]) -> list[list[int]]:
    """Gather the positions of consecutive layers that lie together. Their places are given as shares of the axes."""
    groups: list[list[int]] = []
    for position, layer in enumerate(layers):
        follows = position > 0 and layer == layers[position - 1] + 1
        if follows and np.ptp(shares[[*groups[-1], position]], axis=0).max() <= TOGETHER:
            groups[-1].append(position)
        else:
            groups.append([position])
    return groups


# The key that says which colour is which layer.


def add_layer_key(grid: Sequence[Axes], results: xr.Dataset) -> None:
    """Put a few layers in the legend of the first axes, or many on a colour bar beside all the axes."""
    layers = results.sizes["layer"]
    colours = layer_colours(layers)
    if layers <= MOST_NAMED_LAYERS:
        last = int(results.layer[-1])
        has_output = results.layer_name.values[-1] == "output"
        for layer, colour in zip(results.layer.values, colours, strict=True):
            grid[0].plot([], [], color=colour, label=layer_name(layer, last if has_output else 0))
        return
    layer_colour_bar(grid, int(results.layer[0]), layers)


def layer_colour_bar(grid: Sequence[Axes], first: int, layers: int) -> None:
    """Put a colour bar beside the axes, for so many layers that are numbered from ``first``."""
    scale = ScalarMappable(Normalize(first - 0.5, first + layers - 0.5), ListedColormap(layer_colours(layers)))
    grid[0].figure.colorbar(
        scale, ax=grid, label="layer", ticks=MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]), aspect=30, pad=0.02
    )


EPOCH_COLOURS = ListedColormap(
    mpl.colormaps["plasma"](np.linspace(0, 0.88, 256))
)  # without the yellow that white hides
PATH_COLOUR = "#BBBBBB"
JOINED_EPOCHS = 40  # at so many epochs, a line joins the layers
NEAR_CEILING = 0.95  # times the ceiling
PAST_CEILING = 1.05  # times the ceiling; an estimator that goes so far has none
GAP_INK = 15  # the opacity that the bars of all epochs share, so that many do not hide the path
LOGARITHMIC_RATIO = 10  # between layers' I(X;T)
LINEAR_BITS = 1  # below this a logarithmic axis is linear, so that it can show 0


def by_run(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split a table into each run's label and rows, in the table's order."""
    return [(str(label), rows) for label, rows in table.groupby("run", sort=False)]


def frame_plane(axes: Axes, table: pd.DataFrame, whole: pd.DataFrame) -> None:
    """Label the axes, give them the limits of the ``whole`` figure's table, and mark the limits of ``table``."""
    if shows_spread(whole):
        whole = whole.assign(mi_xt=np.fmax(whole.mi_xt, whole.mi_xt_p90), mi_ty=np.fmax(whole.mi_ty, whole.mi_ty_p90))

    first = table.iloc[0]
    across, up = information_labels(whole.bounds.all())
    axes.set(xlabel=across, ylabel=up)

    # The least limits keep the axes from closing up where no layer holds any information, or none has an estimate.
    top = np.nanmax([whole.mi_ty.max(), whole.label_entropy.max(), 0.01])
    axes.set_ylim(-0.03 * top, 1.12 * top)
    _scale_across(axes, whole)

    if first.ceiling < axes.get_xlim()[1] and (first.bounds or not _passes_ceiling(table)):
        axes.axvline(first.ceiling, color=GREY, linestyle=":", linewidth=1, label=first.ceiling_name)
    if pd.notna(first.label_entropy):
        axes.axhline(first.label_entropy, color=GREY, linestyle="--", linewidth=0.8, label="H(Y)")


def _passes_ceiling(table: pd.DataFrame) -> bool:
    """Say whether the estimates of I(X;T) are evidently not limited by the number of rows."""
    return bool((table.mi_xt > PAST_CEILING * table.ceiling).any())


def _scale_across(axes: Axes, whole: pd.DataFrame) -> None:
    """Fit the x axis to the ceiling, or to estimates that have none. It is logarithmic if those differ tenfold."""
    ceilings = whole.ceiling[~whole.bounds]
    right = np.nanmax([whole.mi_xt.max(), ceilings.max(), 0.1])
    peaks = whole.groupby("layer").mi_xt.max()
    is_unlimited = whole.bounds.any() or _passes_ceiling(whole)
    if not (is_unlimited and peaks.max() >= LOGARITHMIC_RATIO * max(peaks.min(), LINEAR_BITS)):
        axes.set_xlim(-0.02 * right, 1.05 * right)
        return

    least = whole.filter(["mi_xt", "mi_xt_lower"]).min().min()
    axes.set_xscale("symlog", linthresh=LINEAR_BITS, linscale=0.5)
    axes.set_xlim(0.8 * least - 0.02, 1.3 * right)
    axes.set_xlabel(axes.get_xlabel().replace("(bits)", "(bits, log scale)"))
    plain_ticks(axes.xaxis)


def _draw_gaps(axes: Axes, table: pd.DataFrame, colours: ScalarMappable) -> None:
    """Draw a bar from each upper bound on I(X;T) to the lower one. The true value lies on it.

    A layer whose lower bound stays at its ceiling gets only its last bar. The others would hide its path.
    Of many layers, only those with a label get bars.
    """
    table = table[table.layer.isin(named_layers(table.layer.unique().tolist()))]
    is_below_ceiling = table.mi_xt_lower < NEAR_CEILING * table.ceiling
    bars = table[is_below_ceiling.groupby(table.layer).transform("any")]
    shades = list(colours.to_rgba(bars.epoch.to_numpy()))
    alpha = min(0.25, GAP_INK / table.epoch.nunique())
    axes.hlines(bars.mi_ty, bars.mi_xt_lower, bars.mi_xt, colors=shades, linewidth=2.2, alpha=alpha, zorder=1.5)

    ends = table[table.epoch == table.epoch.max()]
    label = "between the bounds"
    axes.hlines(ends.mi_ty, ends.mi_xt_lower, ends.mi_xt, colors="black", linewidth=0.8, zorder=4.5, label=label)
    axes.plot(ends.mi_xt_lower, ends.mi_ty, "|", color="black", markersize=6, zorder=5)


def _mark_turn(axes: Axes, table: pd.DataFrame) -> None:
    """Mark the layers at the transition, or at the onset where there is no gradient noise to have a transition."""
    first = table.iloc[0]
    if first.gradient_noise:
        epoch = first.transition_epoch
        name = "drift-to-diffusion transition"
    else:
        epoch = first.onset_epoch
        name = "compression onset (no gradient noise)"
    if pd.isna(epoch):
        return

    epochs = table.epoch.unique()
    nearest = epochs[np.abs(epochs - epoch).argmin()]
    layers = table[table.epoch == nearest]
    axes.plot(
        layers.mi_xt, layers.mi_ty, "D-", color=GREEN, markersize=4.5, markeredgecolor="white", label=name, zorder=4
    )
    text = f"◆ epoch {epoch:,.{epoch_digits(epoch)}f}"
    label_point(axes, text, (0.8, 0), leader=False, xycoords="axes fraction", color=GREEN)


def draw_paths(axes: Axes, table: pd.DataFrame, colours: ScalarMappable) -> None:
    """Draw one run's ``mean_paths``, coloured by epoch."""
    epochs = table.epoch.unique()
    points = table[["mi_xt", "mi_ty"]].to_numpy().reshape(len(epochs), -1, 2)  # (epoch, layer, coordinate)

    if table.bounds.all():
        _draw_gaps(axes, table, colours)
    else:  # join the layers of one epoch, for some of the epochs
        joined = np.unique(np.linspace(0, len(epochs) - 1, JOINED_EPOCHS).astype(int))
        lines = LineCollection(list(points[joined]), colors=colours.to_rgba(epochs[joined]), linewidth=0.5, alpha=0.5)
        axes.add_collection(lines)

    # Follow each layer through the epochs.
    axes.plot(points[..., 0], points[..., 1], color=PATH_COLOUR, linewidth=0.6, zorder=2)
    if len(epochs) > 1:
        sizes = np.where(table.layer.isin(named_layers(table.layer.unique().tolist())), 11, 3)
        shades = colours.to_rgba(table.epoch.to_numpy())
        axes.scatter(table.mi_xt, table.mi_ty, s=sizes, c=shades, linewidths=0, zorder=3)

    ends = table[table.epoch == epochs[-1]]
    if shows_spread(table):
        draw_band(axes, table)
        draw_crosses(axes, ends, "black")
    mark_ends(axes, ends, layer_colours(len(ends)) if _is_coloured_by_layer(table) else "black")
    _mark_turn(axes, table)
    number_ends(axes, ends, "black")


def _is_coloured_by_layer(table: pd.DataFrame) -> bool:
    """Say whether the colours tell the layers apart, because those are many and there is only one epoch."""
    return table.epoch.nunique() == 1 and table.layer.nunique() > MOST_NAMED_LAYERS


def draw_planes(figure: FigureBase, grid: Sequence[Axes], table: pd.DataFrame) -> None:
    """Draw each run's paths on its own axes of ``grid``, all on one scale and with one colour bar."""
    colours = ScalarMappable(epoch_norm(table.epoch), EPOCH_COLOURS)
    for axes, (label, rows) in zip(grid, by_run(table), strict=True):
        frame_plane(axes, rows, whole=table)
        draw_paths(axes, rows, colours)
        axes.set_title(label)

    if table.epoch.nunique() > 1:
        epoch_colour_bar(figure, grid, colours)
    elif table.epoch.iloc[0] > 0:  # one look at a trained model has no epoch of its own, and is stored as 0
        name = epoch_name(table.epoch.iloc[0])
        label_point(grid[0], name, (0, 0), leader=False, xycoords="axes fraction", color=GREY)
    if _is_coloured_by_layer(table):
        layer_colour_bar(grid, table.layer.min(), table.layer.nunique())


def planes(table: pd.DataFrame, columns: int | None = None) -> Figure:
    """Return a figure with an information plane for each run, as in ``planes(stacked(mean_paths, runs))``."""
    figure, grid = panels(len(by_run(table)), columns)
    draw_planes(figure, grid, table)
    legend_above(figure, grid)
    return figure


def draw_networks(axes: Axes, points: pd.DataFrame) -> list[PathCollection]:
    """Draw every network's layers at one epoch, coloured by layer, and return each layer's cloud of points."""
    layers = points.layer.max()
    colours = series_colours(layers)

    clouds = []
    for position, (_, rows) in enumerate(points.groupby("layer")):
        cloud = axes.scatter(
            rows.mi_xt,
            rows.mi_ty,
            s=20,
            color=colours[position],
            marker=MARKERS[position % len(MARKERS)],
            alpha=0.75,
            linewidths=0,
            label=layer_name(position + 1, layers),
        )
        clouds.append(cloud)
    return clouds


def mark_printed(axes: Axes, printed: pd.DataFrame) -> None:
    """Mark with crosses the points of which the paper prints both coordinates."""
    known = printed.dropna(subset="printed_mi_ty")
    if known.empty:
        return
    axes.plot(
        known.printed_mi_xt,
        known.printed_mi_ty,
        "x",
        color="black",
        markersize=7,
        label="printed in the paper",
        zorder=7,
    )
