"""The information plane, drawn from the tables of ``paths``."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ibrun.plane.paths import mean_paths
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
    legend_label,
    named_layers,
    panels,
    plain_ticks,
    series_colours,
)
from ibrun.results.run import Run

LOGARITHMIC_RATIO = 10  # An axis of I(X;T) may be logarithmic if the layers differ by this factor.
LINEAR_BITS = 1  # A logarithmic axis of I(X;T) is linear below this value, so that it can show 0.
TOGETHER = 0.02  # Layers share a label only if all of them lie within this share of the axes' width and height.
_SPREAD_LABEL = "10% to 90% of the networks"
_EPOCH_COLOURS = ListedColormap(mpl.colormaps["plasma"](np.linspace(0, 0.88, 256)))  # Yellow is left out.


def by_run(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split a table into each run's label and rows, in the table's order."""
    return [(str(label), rows) for label, rows in table.groupby("run", sort=False)]


def planes(table: pd.DataFrame, columns: int | None = None) -> Figure:
    """Return a figure with an information plane for each run, as in ``planes(stacked(mean_paths, runs))``."""
    figure, grid = panels(len(by_run(table)), columns)
    draw_planes(figure, grid, table)
    legend_above(figure, grid)
    return figure


def draw_planes(figure: FigureBase, grid: Sequence[Axes], table: pd.DataFrame) -> None:
    """Draw each run's paths on its own axes of ``grid``, all on one scale and with one colour bar."""
    colours = ScalarMappable(epoch_norm(table.epoch.to_numpy(float)), _EPOCH_COLOURS)
    for axes, (label, rows) in zip(grid, by_run(table), strict=True):
        frame_plane(axes, rows, whole=table)
        _draw_paths(axes, rows, colours)
        if label:
            axes.set_title(label)

    if table.epoch.nunique() > 1:
        epoch_colour_bar(figure, grid, colours)
    elif table.epoch.iloc[0] > 0:  # ``ibrun.measure`` knows no epoch, and stores 0.
        label_point(
            grid[0], epoch_name(table.epoch.iloc[0]), (0, 0), leader=False, xycoords="axes fraction", color=GREY
        )
    if _is_coloured_by_layer(table):
        layer_colour_bar(grid, table.layer.min(), table.layer.nunique())


def overlay_planes(axes: Axes, runs: Sequence[Run]) -> None:
    """Draw the mean paths of several runs on the same axes, with a colour for each run."""
    tables = [mean_paths(run) for run in runs]
    whole = pd.concat(tables)
    colours = series_colours(len(runs))
    for run, colour in zip(runs, colours, strict=True):  # The runs come first in the legend.
        axes.plot([], [], color=colour, linewidth=2, label=legend_label(run.label))

    for table, colour in zip(tables, colours, strict=True):
        frame_plane(axes, table, whole)
        for _, path in table.groupby("layer"):
            axes.plot(path.mi_xt, path.mi_ty, color=colour, linewidth=1.1, alpha=0.75)

        ends = table[table.epoch == table.epoch.max()]
        label_ends(axes, ends, colour)
        if _shows_spread(table):
            _draw_crosses(axes, ends, colour)
            axes.plot([], [], "+", color=GREY, markersize=10, label=_SPREAD_LABEL)


def frame_plane(axes: Axes, table: pd.DataFrame, whole: pd.DataFrame) -> None:
    """Label the axes, scale them to the ``whole`` figure's table, and mark the ceiling and H(Y) of ``table``."""
    if _shows_spread(whole):
        whole = whole.assign(mi_xt=np.fmax(whole.mi_xt, whole.mi_xt_p90), mi_ty=np.fmax(whole.mi_ty, whole.mi_ty_p90))
    x_label, y_label = information_labels(whole.bounds.all())

    # The constants keep the axes from closing up where no layer holds any information, or none has an estimate.
    top = np.nanmax([whole.mi_ty.max(), whole.label_entropy.max(), 0.01])
    right = np.nanmax([whole.mi_xt.max(), whole.ceiling[~whole.bounds].max(), 0.1])
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02 * right, 1.05 * right), ylim=(-0.03 * top, 1.12 * top))

    # Values that have no ceiling may differ by orders of magnitude between layers.
    peaks = whole.groupby("layer").mi_xt.max()
    is_unlimited = whole.bounds.any() or _exceeds_ceiling(whole)
    if is_unlimited and peaks.max() >= LOGARITHMIC_RATIO * max(peaks.min(), LINEAR_BITS):
        least = whole.filter(["mi_xt", "mi_xt_lower"]).min().min()
        axes.set_xscale("symlog", linthresh=LINEAR_BITS, linscale=0.5)
        axes.set(xlim=(0.8 * least - 0.02, 1.3 * right), xlabel=x_label.replace("(bits)", "(bits, log scale)"))
        plain_ticks(axes.xaxis)

    first = table.iloc[0]
    if first.ceiling < axes.get_xlim()[1] and (first.bounds or not _exceeds_ceiling(table)):
        axes.axvline(first.ceiling, color=GREY, linestyle=":", linewidth=1, label=first.ceiling_name)
    mark_label_entropy(axes, first.label_entropy)


def _exceeds_ceiling(table: pd.DataFrame) -> bool:
    """Say whether I(X;T) is over 5% above the ceiling, which shows that the number of rows does not limit it."""
    return bool((table.mi_xt > 1.05 * table.ceiling).any())


def mark_label_entropy(axes: Axes, bits: float) -> None:
    """Draw a horizontal line at H(Y), unless H(Y) is NaN."""
    if pd.notna(bits):
        axes.axhline(bits, color=GREY, linestyle="--", linewidth=0.8, label="H(Y)")


def _draw_paths(axes: Axes, table: pd.DataFrame, colours: ScalarMappable) -> None:
    """Draw one run's ``mean_paths``, coloured by epoch."""
    epochs = table.epoch.unique()
    points = table[["mi_xt", "mi_ty"]].to_numpy().reshape(len(epochs), -1, 2)  # (epoch, layer, coordinate)
    is_named = table.layer.isin(named_layers(table.layer.unique().tolist()))

    if table.bounds.all():
        _draw_bounds(axes, table[is_named], colours)
    else:
        # At up to 40 epochs, a line joins the layers.
        joined = np.unique(np.linspace(0, len(epochs) - 1, 40).astype(int))
        lines = LineCollection(list(points[joined]), colors=colours.to_rgba(epochs[joined]), linewidth=0.5, alpha=0.5)
        axes.add_collection(lines)

    # A grey line follows each layer through the epochs.
    axes.plot(points[..., 0], points[..., 1], color="#BBBBBB", linewidth=0.6, zorder=2)
    if len(epochs) > 1:
        shades = colours.to_rgba(table.epoch.to_numpy())
        axes.scatter(table.mi_xt, table.mi_ty, s=np.where(is_named, 11, 3), c=shades, linewidths=0, zorder=3)

    ends = table[table.epoch == epochs[-1]]
    if _shows_spread(table):
        _draw_spread(axes, table)
        _draw_crosses(axes, ends, "black")
    _mark_ends(axes, ends, layer_colours(len(ends)) if _is_coloured_by_layer(table) else "black")
    _mark_transition(axes, table)
    _number_ends(axes, ends, "black")


def _is_coloured_by_layer(table: pd.DataFrame) -> bool:
    """Say whether the colours tell the layers apart, because the layers are many and there is only one epoch."""
    return table.epoch.nunique() == 1 and table.layer.nunique() > MOST_NAMED_LAYERS


def layer_colour_bar(grid: Sequence[Axes], first: int, layers: int) -> None:
    """Put a colour bar beside the axes, for so many layers that are numbered from ``first``."""
    scale = ScalarMappable(Normalize(first - 0.5, first + layers - 0.5), ListedColormap(layer_colours(layers)))
    ticks = MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    grid[0].figure.colorbar(scale, ax=grid, label="layer", ticks=ticks, aspect=30, pad=0.02)


def _draw_bounds(axes: Axes, table: pd.DataFrame, colours: ScalarMappable) -> None:
    """Draw a bar between the two bounds on I(X;T), for each layer and epoch. The true value lies on the bar.

    A layer whose lower bound stays within 5% of its ceiling gets only its last bar, as the others would hide its path.
    """
    is_below_ceiling = table.mi_xt_lower < 0.95 * table.ceiling
    bars = table[is_below_ceiling.groupby(table.layer).transform("any")]
    shades = list(colours.to_rgba(bars.epoch.to_numpy()))
    alpha = min(0.25, 15 / table.epoch.nunique())  # The more bars there are, the fainter each is.
    axes.hlines(bars.mi_ty, bars.mi_xt_lower, bars.mi_xt, colors=shades, linewidth=2.2, alpha=alpha, zorder=1.5)

    ends = table[table.epoch == table.epoch.max()]
    label = "between the bounds"
    axes.hlines(ends.mi_ty, ends.mi_xt_lower, ends.mi_xt, colors="black", linewidth=0.8, zorder=4.5, label=label)
    axes.plot(ends.mi_xt_lower, ends.mi_ty, "|", color="black", markersize=6, zorder=5)


def _mark_transition(axes: Axes, table: pd.DataFrame) -> None:
    """Mark the layers at the transition. Without gradient noise there is no transition, so the onset is marked."""
    first = table.iloc[0]
    epoch = first.transition_epoch if first.gradient_noise else first.onset_epoch
    if pd.isna(epoch):
        return

    name = "drift-to-diffusion transition" if first.gradient_noise else "compression onset (no gradient noise)"
    distances = (table.epoch - epoch).abs()
    layers = table[table.epoch == table.epoch.iloc[distances.argmin()]]
    axes.plot(
        layers.mi_xt, layers.mi_ty, "D-", color=GREEN, markersize=4.5, markeredgecolor="white", label=name, zorder=4
    )
    text = f"◆ epoch {epoch:,.{epoch_digits(epoch)}f}"
    label_point(axes, text, (0.8, 0), leader=False, xycoords="axes fraction", color=GREEN)


def _shows_spread(table: pd.DataFrame) -> bool:
    """Say whether ``figure.spread`` is set, and the table has the networks' percentiles, as ``mean_paths`` has."""
    return figure_settings().spread and "mi_xt_p10" in table


def _draw_spread(axes: Axes, table: pd.DataFrame) -> None:
    """Shade all that the networks' range covers as each layer moves. The range at one epoch is a rectangle."""
    corners = [[f"mi_xt_p{x}", f"mi_ty_p{y}"] for x, y in ((10, 10), (90, 10), (90, 90), (10, 90))]
    shapes = []
    for _, path in table.groupby("layer"):
        boxes = np.stack([path[corner].to_numpy() for corner in corners], axis=1)  # (epoch, corner, coordinate)
        shapes += list(boxes)

        # Between two epochs, the rectangle's two diagonals sweep the rest.
        for diagonal in ([0, 2], [1, 3]):
            shapes += list(np.concatenate([boxes[:-1, diagonal], boxes[1:, diagonal[::-1]]], axis=1))

    axes.add_collection(PolyCollection(shapes, color="#DCE6EE", linewidth=0.3, zorder=0.7, label=_SPREAD_LABEL))


def _draw_crosses(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Draw the networks' range through each layer's final point, along both axes."""
    axes.hlines(ends.mi_ty, ends.mi_xt_p10, ends.mi_xt_p90, color=colour, linewidth=1, zorder=2.9)
    axes.vlines(ends.mi_xt, ends.mi_ty_p10, ends.mi_ty_p90, color=colour, linewidth=1, zorder=2.9)


def label_ends(axes: Axes, ends: pd.DataFrame, colour: Any = "black") -> None:
    """Mark and number the layers' final points."""
    _mark_ends(axes, ends, colour)
    _number_ends(axes, ends, colour)


def _mark_ends(axes: Axes, ends: pd.DataFrame, colours: Any) -> None:
    """Put a dot on each layer, or a ring if it is at the ceiling. ``colours`` is one colour, or one for each layer."""
    at_ceiling = ends.at_ceiling.to_numpy(bool)
    edges = np.broadcast_to(to_rgba_array(colours), (len(ends), 4))
    faces = np.where(at_ceiling[:, None], 1.0, edges)
    sizes = np.where(at_ceiling, 26, np.where(ends.layer.isin(named_layers(ends.layer.tolist())), 16, 5))
    axes.scatter(ends.mi_xt, ends.mi_ty, s=sizes, color=faces, edgecolor=edges, zorder=5)
    if at_ceiling.any():
        axes.scatter([], [], s=26, color="white", edgecolor="black", label="layer at the ceiling")


def _number_ends(axes: Axes, ends: pd.DataFrame, colour: Any) -> None:
    """Number the layers' final points. Layers that lie together share a label, and of many layers only some get one."""
    output_layer = ends.layer.max()
    named = named_layers(ends.layer.tolist())
    ends = ends.dropna(subset=["mi_xt", "mi_ty"])  # An estimator may have no value for a layer.

    points = ends[["mi_xt", "mi_ty"]].to_numpy(float)
    shares = (axes.transScale + axes.transLimits).transform(points)
    layers = ends.layer.to_numpy()
    for group in _groups(layers, shares):
        if np.isin(layers[group], named).any():
            names = ["out" if layer == output_layer else f"L{layer}" for layer in layers[group]]
            text = names[0] if len(names) == 1 else f"{names[0]}–{names[-1]}"
            label_point(axes, text, tuple(points[group].mean(axis=0)), color=colour)


def _groups(layers: NDArray[np.int64], shares: NDArray[np.float64]) -> list[list[int]]:
    """Gather the positions of consecutive layers that lie together. Their points are given as shares of the axes."""
    groups: list[list[int]] = []
    for position, layer in enumerate(layers):
        follows = position > 0 and layer == layers[position - 1] + 1
        if follows and np.ptp(shares[[*groups[-1], position]], axis=0).max() <= TOGETHER:
            groups[-1].append(position)
        else:
            groups.append([position])
    return groups


def draw_networks(axes: Axes, points: pd.DataFrame) -> list[PathCollection]:
    """Draw every network's layers at one epoch, coloured by layer, and return each layer's cloud of points."""
    layers = points.layer.max()
    clouds = []
    for (layer, rows), colour, marker in zip(points.groupby("layer"), series_colours(layers), cycle(MARKERS)):
        label = layer_name(layer, layers)
        clouds.append(
            axes.scatter(rows.mi_xt, rows.mi_ty, 20, color=colour, marker=marker, alpha=0.75, linewidths=0, label=label)
        )
    return clouds


def mark_printed(axes: Axes, printed: pd.DataFrame) -> None:
    """Mark with crosses the points of which the paper prints both coordinates."""
    known = printed.dropna(subset="printed_mi_ty")
    if not known.empty:
        label = "printed in the paper"
        axes.plot(known.printed_mi_xt, known.printed_mi_ty, "x", color="black", markersize=7, label=label, zorder=7)
