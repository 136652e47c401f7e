"""Figures of jobs' outcomes: a line for each job, or curves against a numeric key."""

import math
import re
import textwrap
from itertools import batched, cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from ibrun.plotting.intervals import ENDS
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import (
    BLACK,
    GREEN,
    GREY,
    MARKERS,
    MI_TY,
    MI_XT,
    SKY,
    column_count,
    error_bars,
    layer_colours,
    legend_above,
    named_layers,
    note,
    panels,
    series_colours,
)

# These columns of a plane sweep's table are drawn, with these axis labels.
_PLANE_OUTCOMES = {
    "test_accuracy": "test accuracy",
    "generalization_gap": "generalisation gap\n(train − test accuracy)",
    "last_hidden_compressed_bits": "last hidden layer's\ncompression (bits)",
    "output_compressed_bits": "output's\ncompression (bits)",
    "transition_epoch": "transition (epoch)",
    "onset_epoch": "compression onset (epoch)",
}
_BY_LAYER = {"compressed_bits": "compression (bits)", "mi_xt": f"final {MI_XT}", "mi_ty": f"final {MI_TY}"}


def is_plane_sweep(table: pd.DataFrame) -> bool:
    """Say whether a sweep's table is that of jobs with an information plane."""
    return _PLANE_OUTCOMES.keys() <= set(table)


def bounds_remark(table: pd.DataFrame) -> str:
    """Say how to read a plane sweep's information if any of it is bounds, or else return ""."""
    if not is_plane_sweep(table) or not table["bounds"].any():
        return ""
    where = "" if table["bounds"].all() else "under variational bounds, "
    return f"{where}I(X;T) is an upper bound, I(T;Y) is a lower bound, and only proved compression counts"


def layer_columns(table: pd.DataFrame, quantity: str) -> dict[str, str]:
    """Find a plane sweep's columns of one quantity, such as "mi_xt", by the names of their layers."""
    matches = [re.fullmatch(rf"layer_(\d+)_{quantity}", name) for name in table]
    hidden = {f"layer {match[1]}": match[0] for match in matches if match}
    return hidden | {"output": f"output_{quantity}"}


def _shown_columns(table: pd.DataFrame) -> dict[str, str]:
    """Choose the columns to draw, with their axis labels: the main ones of a plane sweep, or else every number."""
    if is_plane_sweep(table):
        return _PLANE_OUTCOMES
    numbers = [name for name in table.select_dtypes("number") if not name.endswith(ENDS)]
    return {name: name.replace("_", " ") for name in numbers}


def outcomes(table: pd.DataFrame, labels: list[str]) -> Figure:
    """Return a figure with a panel for each outcome, and in each panel a line for each job.

    Args:
        table: A sweep's table, without the columns of the swept keys.
        labels: A name for each of its rows.
    """
    columns = _shown_columns(table)
    rows = math.ceil(len(columns) / 6)
    across = math.ceil(len(columns) / rows)

    # If the jobs' names would take over 27% of a given width, the jobs are numbered, and the legend names them.
    letter_inches = 0.08
    wanted = figure_settings().size
    is_numbered = wanted is not None and letter_inches * max(map(len, labels)) > 0.27 * wanted[0]
    ticks = [str(number + 1) for number in range(len(labels))] if is_numbered else labels

    # The panels of a row share out the room that the jobs' names take. All sizes are in inches.
    names_width = letter_inches * max(map(len, ticks))
    width = 2.1 + names_width / across
    height = 1.0 + 0.24 * len(table)
    least_width = 1.2 / (1 - names_width / wanted[0]) if wanted else width
    figure, grid = panels(len(columns), across, size=(width, height), least=(least_width, 0.75 * height))

    for axes, (column, axis_label) in zip(grid, columns.items(), strict=True):
        _draw_outcome(axes, table, column)
        axes.set(xlabel=axis_label, ylim=(len(table) - 0.5, -0.5))  # The first job is at the top.
        axes.set_yticks(range(len(table)), ticks)
        axes.tick_params(labelleft=axes in grid[:: column_count(grid)])

    if is_numbered:
        for tick, label in zip(ticks, labels, strict=True):
            grid[0].plot([], [], " ", label=f"{tick}: {label}")
        legend_above(figure, grid)
    return figure


def _draw_outcome(axes: Axes, table: pd.DataFrame, column: str) -> None:
    """Draw a column's value for each job, with its interval if the table has one."""
    values = table[column].to_numpy(float)
    if np.isnan(values).all():
        note(axes, "none in any job")
        return

    bars = error_bars(table, column) if f"{column}_low" in table else None
    axes.errorbar(values, np.arange(len(table)), xerr=bars, fmt="o", capsize=2)
    for job in np.flatnonzero(np.isnan(values)):
        axes.text(0.5, float(job), "none", ha="center", va="center", color=GREY, transform=axes.get_yaxis_transform())


def curves(table: pd.DataFrame, key: str, lines: list[str], rows: list[str]) -> Figure:
    """Return a figure with a panel for each outcome, drawn against one key.

    Args:
        table: A sweep's table, in which ``key`` is the only column of a swept key.
        key: The swept key on the x axis.
        lines: For each job, the name of the curve that it lies on.
        rows: For each job, the name of the row of panels that it belongs in.
    """
    if len(set(lines)) == len(set(rows)) == 1 and is_plane_sweep(table):
        figure, grid = _every_layer(table, key)
    else:
        figure, grid = _main_outcomes(table, key, lines, rows)

    # A key that has over 8 characters to an inch of its panel is broken after its group.
    is_long = len(key) > 8 * figure.get_figwidth() / column_count(grid)
    for axes in grid:
        if axes.lines:
            _scale_key_axis(axes, table[key])
            axes.set_xlabel(key.replace(".", ".\n") if is_long else key)
    return figure


def label_row(last_panel: Axes, name: str) -> None:
    """Write a row's name to the right of its last panel, with a line for each key."""
    text = "\n".join(textwrap.fill(part, width=24) for part in name.split(", "))
    rotation = 270 if figure_settings().size else 0  # A given width leaves no room for horizontal text.
    last_panel.annotate(
        text, (1, 0.5), (6, 0), xycoords="axes fraction", textcoords="offset points", va="center", rotation=rotation
    )


def _every_layer(table: pd.DataFrame, key: str) -> tuple[Figure, list[Axes]]:
    """Draw a plane sweep of a single key: how the networks learned, above what each of their layers holds."""
    figure, grid = panels(6, columns=3, size=(3.3, 2.7), least=(1.6, 1.6))
    accuracy, gap, events, *by_layer = grid

    _draw_curve(accuracy, table, key, "train_accuracy", color=GREY, linestyle="--", marker="s", label="train")
    _draw_curve(accuracy, table, key, "test_accuracy", color=BLACK, label="test")
    _finish_panel(accuracy, "accuracy")
    _draw_curve(gap, table, key, "generalization_gap", color=BLACK)
    _finish_panel(gap, _PLANE_OUTCOMES["generalization_gap"])
    _draw_curve(events, table, key, "transition_epoch", color=GREEN, marker="D", label="transition")
    _draw_curve(events, table, key, "onset_epoch", color=SKY, marker="^", label="compression onset")
    _finish_panel(events, "epoch", logarithmic=True)

    for axes, (quantity, axis_label) in zip(by_layer, _BY_LAYER.items(), strict=True):
        columns = layer_columns(table, quantity)
        named = named_layers(range(1, len(columns) + 1))
        styles = zip(columns, layer_colours(len(columns)), cycle(MARKERS))
        for layer, (name, colour, marker) in enumerate(styles, 1):
            label = name if layer in named else None
            _draw_curve(axes, table, key, columns[name], color=colour, marker=marker, label=label)
        _finish_panel(axes, axis_label)
    legend_above(figure, grid)
    return figure, grid


def _main_outcomes(table: pd.DataFrame, key: str, lines: list[str], rows: list[str]) -> tuple[Figure, list[Axes]]:
    """Draw the main outcomes, with a curve for each of the ``lines`` and a row of panels for each of the ``rows``."""
    columns = _shown_columns(table.drop(columns=key))
    row_names = list(dict.fromkeys(rows))
    line_names = list(dict.fromkeys(lines))
    if len(row_names) == 1:
        figure, grid = panels(len(columns), min(len(columns), 3), size=(3.3, 2.7), least=(1.6, 1.6))
    else:
        figure, grid = panels(len(row_names) * len(columns), len(columns), (2.5, 2.2), least=(1.6, 1.6), sharey="col")

    for row_name, own_panels in zip(row_names, batched(grid, len(columns), strict=True), strict=True):
        for axes, (column, axis_label) in zip(own_panels, columns.items(), strict=True):
            for line_name, colour, marker in zip(line_names, series_colours(len(line_names)), cycle(MARKERS)):
                jobs = table[(np.array(rows) == row_name) & (np.array(lines) == line_name)]
                _draw_curve(axes, jobs, key, column, color=colour, marker=marker, label=line_name)
            _finish_panel(axes, axis_label, logarithmic=column.endswith("_epoch"))
            axes.tick_params(labelleft=bool(axes.lines))

        if column_count(grid) == len(columns):
            label_row(own_panels[-1], row_name)
        else:  # A narrow figure has broken the row into several.
            for axes in own_panels:
                axes.set_title(row_name)
    legend_above(figure, grid)
    return figure, grid


def _draw_curve(axes: Axes, jobs: pd.DataFrame, key: str, column: str, marker: str = "o", **style: Any) -> None:
    """Draw a column against the key, with its intervals if the table has them. A missing value breaks the curve."""
    jobs = jobs.sort_values(key)
    values = jobs[column].to_numpy(float)
    if not np.isnan(values).all():
        bars = error_bars(jobs, column) if f"{column}_low" in jobs else None
        axes.errorbar(jobs[key], values, yerr=bars, marker=marker, markersize=4, capsize=2, elinewidth=0.8, **style)


def _finish_panel(axes: Axes, label: str, *, logarithmic: bool = False) -> None:
    """Label a panel's y axis, and say so if no job has a value in it."""
    axes.set_ylabel(label)
    if not axes.lines:
        # Ticks are hidden and not removed, since other panels may share them.
        axes.text(0.5, 0.5, "none in any job", ha="center", va="center", color=GREY, transform=axes.transAxes)
        axes.tick_params(left=False, bottom=False, labelleft=False, labelbottom=False)
        axes.grid(False)
    elif logarithmic:
        axes.set_yscale("log")


def _scale_key_axis(axes: Axes, swept: ArrayLike) -> None:
    """Make the x axis logarithmic if the values rise by factors, with room for a 0. Up to 7 values get a tick each."""
    values = np.unique(swept)
    positive = values[values > 0]
    if values[0] >= 0 and _rise_by_factors(positive):
        if values[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=math.log10(positive[1] / positive[0]))

    # Every panel spans all the values, even if some jobs have nothing in it.
    axes.update_datalim([(value, 1) for value in values], updatey=False)
    axes.autoscale_view()
    if len(values) <= 7:
        axes.xaxis.set_major_locator(ticker.FixedLocator(values.tolist()))


def _rise_by_factors(values: NDArray[np.float64]) -> bool:
    """Say whether rising positive values span a factor of 8 or more, and are spread more evenly in their logarithms."""
    if len(values) < 2 or values[-1] < 8 * values[0]:
        return False
    steps = np.diff(values)
    log_steps = np.diff(np.log(values))
    return bool(log_steps.max() / log_steps.min() <= steps.max() / steps.min())
