"""The look that all figures share, and the pieces that they are built from."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ibrun.plotting.settings import figure_settings

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000", "#999999")
BLUE, ORANGE, GREEN, RED, SKY, PINK, BLACK, _ = COLOURS
GREY = "#666666"
MARKERS = "os^Dv<>P"
MI_XT = "I(X;T) (bits)"
MI_TY = "I(T;Y) (bits)"

_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "figure.constrained_layout.use": True,
    "figure.dpi": 160,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's label stays a dollar sign
}
styled = mpl.rc_context(_STYLE)  # a decorator, so that a program that calls ibrun keeps its own style

_SCREEN_PIXELS_PER_INCH = 100
_SINGLE_PANEL = (5.6, 4.3)  # inches
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class StyledFigure(Figure):
    """A figure that keeps ibrun's style whenever it is saved, and that a notebook shows without pyplot."""

    @styled
    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Return the picture for Jupyter, with the width at which to show it."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue(), {"width": round(self.get_figwidth() * _SCREEN_PIXELS_PER_INCH)}


def series_colours(count: int) -> list[Any]:
    """Return distinct colours for so many series."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.95, count)))


def layer_colours(layers: int) -> list[Any]:
    """Return colours that run in the layers' order, from dark blue to orange. None is the green of the transition."""
    return list(mpl.colormaps["plasma"](np.linspace(0.05, 0.82, layers)))


def layer_name(layer: int, layers: int) -> str:
    """Name a layer by its number, counted from 1, among so many."""
    return "output" if layer == layers else f"layer {layer}"


def information_labels(are_bounds: bool) -> tuple[str, str]:
    """Name I(X;T) and I(T;Y) for their axes."""
    return ("I(X;T), upper bound (bits)", "I(T;Y), lower bound (bits)") if are_bounds else (MI_XT, MI_TY)


def error_bars(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Turn the ends of a column's intervals into the lengths of error bars, as (2, row)."""
    ends = table[[f"{column}_low", f"{column}_high"]].to_numpy(float).T
    return np.abs(ends - table[column].to_numpy(float))


def plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers. One that spans under two decades also gets them at 2 and 5."""
    low, high = sorted(axis.get_view_interval())
    if low > 0 and high / low <= 10:
        axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5]))
    elif low > 0 and high / low < 100:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.FuncFormatter(_tick_label))
    axis.set_minor_locator(ticker.NullLocator())


def _tick_label(value: float, _: object = None) -> str:
    """Write an ordinary number in full, and a very small or large one as a power of ten."""
    if value == 0 or 0.001 <= abs(value) < 1e5:
        return f"{value:,.6g}"
    digits, exponent = f"{value:.3e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}×"
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"


def epoch_name(epoch: float) -> str:
    """Name a measured epoch, as in "epoch 1,000" or "epoch 0.0426"."""
    return f"epoch {epoch:,.0f}" if epoch % 1 == 0 else f"epoch {epoch:.3g}"


def note(axes: Axes, text: str) -> None:
    """Say in an empty panel why there is nothing to draw."""
    axes.text(0.5, 0.5, textwrap.fill(text, 38), ha="center", va="center", transform=axes.transAxes, color=GREY)
    axes.set(xticks=[], yticks=[])


def panels(
    count: int, columns: int | None = None, size: tuple[float, float] = (4.0, 3.4), **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of so many panels, each of ``size`` inches."""
    columns = columns or _columns_for(count)
    rows = math.ceil(count / columns)
    width, height = size if count > 1 else _SINGLE_PANEL

    inches: Any = figure_settings().size or (width * columns + 0.9, height * rows + 0.7)
    figure = StyledFigure(inches)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def _columns_for(count: int) -> int:
    """Choose a grid that is about square, and wide where there are few panels."""
    if count <= 3:
        return count
    if count == 4:
        return 2
    return max(3, math.ceil(count**0.5))


def legend_entries(sources: Sequence[Axes]) -> dict[str, Any]:
    """Collect what is labelled on these axes, with each label once."""
    entries: dict[str, Any] = {}
    for axes in sources:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    return entries


def legend_above(figure: Figure, sources: Sequence[Axes]) -> None:
    """Put one legend above the panels."""
    entries = legend_entries(sources)
    if not entries:
        return

    entry_inches = 0.6 + 0.065 * max(map(len, entries))
    columns = max(1, int(figure.get_figwidth() / entry_inches))
    figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=columns)
