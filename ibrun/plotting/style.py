"""The style that all figures share: colours, grids of panels, legends, and scales for epochs."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
from numpy.typing import NDArray

from ibrun.plotting.settings import figure_settings

# These are Okabe and Ito's colours, which stay distinct under colour blindness.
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
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A dollar sign in a user's label stays a dollar sign.
}
_SMALL_TEXT = {"font.size": 8, "axes.titlesize": 8, "legend.fontsize": 7, "lines.linewidth": 1.1, "lines.markersize": 4}

MOST_NAMED_LAYERS = 8
_FEW_EPOCHS = 12  # A curve of up to so many epochs gets a marker at each.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextmanager
def _style() -> Iterator[None]:
    """Put ibrun's style in force, with smaller text for a figure that is under 6 inches wide."""
    size = figure_settings().size
    is_narrow = size is not None and size[0] < 6
    with mpl.rc_context(_STYLE | (_SMALL_TEXT if is_narrow else {})):
        yield


styled = _style()  # This decorates functions that draw, so that a program that calls ibrun keeps its own style.


class StyledFigure(Figure):
    """A figure that keeps ibrun's style whenever it is saved, and that a notebook shows without pyplot."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.least_height = 0.0  # the inches that its panels need, without the legend, the caption and the title
        self._font_size = mpl.rcParams["font.size"]

    def draw(self, renderer: RendererBase) -> None:
        """Draw with the font size of the layout, by which Matplotlib chooses the number of ticks."""
        with mpl.rc_context({"font.size": self._font_size}):
            super().draw(renderer)

    @styled
    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Return the picture for Jupyter, with the width at which to show it: 100 pixels to the inch."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue(), {"width": round(self.get_figwidth() * 100)}


def series_colours(count: int) -> list[Any]:
    """Return distinct colours for so many series."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.95, count)))


def layer_colours(layers: int) -> list[Any]:
    """Return colours that run in the layers' order, from dark blue to orange. Green is kept for the transition."""
    return list(mpl.colormaps["plasma"](np.linspace(0.05, 0.82, layers)))


def layer_name(layer: int, layers: int) -> str:
    """Name a layer by its number, counted from 1, among so many."""
    return "output" if layer == layers else f"layer {layer}"


def named_layers(layers: Sequence[int]) -> list[int]:
    """Choose the layers that get a label: all of a few, and of many the first, the last and some round numbers."""
    if len(layers) <= MOST_NAMED_LAYERS:
        return list(layers)
    first, last = layers[0], layers[-1]
    round_numbers = ticker.MaxNLocator(5, integer=True, steps=[1, 2, 3, 5, 10]).tick_values(first, last)
    return [layer for layer in layers if layer in (first, last) or layer in round_numbers]


def legend_label(name: str) -> str:
    """Make a user's name fit for a legend, from which Matplotlib drops any label that starts with an underscore."""
    return "\N{ZERO WIDTH SPACE}" + name if name.startswith("_") else name


def information_labels(are_bounds: bool) -> tuple[str, str]:
    """Name I(X;T) and I(T;Y) for their axes."""
    return ("I(X;T), upper bound (bits)", "I(T;Y), lower bound (bits)") if are_bounds else (MI_XT, MI_TY)


def error_bars(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Turn the ends of a column's intervals into the lengths of error bars, as (2, row)."""
    ends = table[[f"{column}_low", f"{column}_high"]].to_numpy(float).T
    return np.abs(ends - table[column].to_numpy(float))


def plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers. An axis that spans under two decades gets more ticks."""
    low, high = sorted(axis.get_view_interval())
    if low > 0 and high / low <= 10:
        axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5]))
    elif low > 0 and high / low < 100:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.FuncFormatter(_tick_label))
    axis.set_minor_locator(ticker.NullLocator())


def _tick_label(value: float, _position: int) -> str:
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
    characters = 20 if figure_settings().size else 38  # A given size may make the panel narrow.
    axes.text(0.5, 0.5, textwrap.fill(text, characters), ha="center", va="center", transform=axes.transAxes, color=GREY)
    axes.set(xticks=[], yticks=[])


def panels(
    count: int,
    columns: int | None = None,
    size: tuple[float, float] = (4.0, 3.4),
    least: tuple[float, float] | None = None,
    **sharing: Any,
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of so many panels. Under a narrow ``figure.size`` they go into fewer columns.

    Args:
        count: The number of panels.
        columns: The number of panels in a row. By default the grid is about square.
        size: Each panel's usual width and height in inches. A single panel has a size of its own.
        least: The width and height below which a panel is not readable. The figure grows taller to give them.
        sharing: Arguments of ``Figure.subplots``. They hold only if the panels keep their columns.
    """
    columns = columns or (count if count <= 3 else math.ceil(count**0.5))
    width, height = size if count > 1 else (5.6, 4.3)
    least_width, least_height = least or (min(1.8, 0.55 * width), min(1.5, 0.55 * height))

    # A row that does not fit into the given width is broken into lines of equal length.
    wanted = figure_settings().size
    if wanted and wanted[0] < least_width * columns:
        fitting = max(1, int(wanted[0] / least_width))
        lines = math.ceil(columns / fitting)
        columns = math.ceil(columns / lines)
        sharing = {}
    rows = math.ceil(count / columns)

    if wanted is None:
        figure = StyledFigure((width * columns + 0.9, height * rows + 0.7))
    elif len(wanted) == 2:
        figure = StyledFigure((wanted[0], wanted[1]))
    else:
        # Only the width is given. Panels in a single row shrink with it, and stacked panels are made low.
        scale = 0.55 if rows > 1 else float(np.clip(wanted[0] / (width * columns), 0.65, 0.9))
        least_height = max(least_height, scale * height)
        figure = StyledFigure((wanted[0], rows * least_height))
    figure.least_height = rows * least_height

    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def single_panel[Data](draw: Callable[[Axes, Data], None], data: Data) -> Figure:
    """Return a figure whose only panel is drawn by ``draw(axes, data)``, with its legend above."""
    figure, grid = panels(1)
    draw(grid[0], data)
    legend_above(figure, grid)
    return figure


def column_count(grid: Sequence[Axes]) -> int:
    """Count the columns that ``panels`` gave this grid."""
    spec: Any = grid[0].get_gridspec()
    return spec.ncols


def legend_entries(sources: Sequence[Axes]) -> dict[str, Any]:
    """Collect what is labelled on these axes, with each label once."""
    entries: dict[str, Any] = {}
    for axes in sources:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    return entries


def legend_above(figure: Figure, sources: Sequence[Axes]) -> None:
    """Put one legend above the panels."""
    if entries := legend_entries(sources):
        width = figure.get_figwidth() * 72 / legend_points()
        figure.legend(**legend_arguments(entries, width), loc="outside upper center")


def legend_points() -> float:
    """Return the size of a legend's font in the style that is in force."""
    return FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()


def legend_arguments(entries: dict[str, Any], width: float) -> dict[str, Any]:
    """Return the arguments of a legend with as many columns as fit into ``width``, in sizes of its font."""
    character_width = 0.57
    entry_margin = 3.2  # This covers an entry's line sample, and the space on both sides of it.
    labels = [textwrap.fill(label, max(1, int((width - entry_margin) / character_width))) for label in entries]
    lengths = [max(map(len, label.split("\n"))) for label in labels]

    def fits(columns: int) -> bool:
        characters = sum(column.max() for column in np.array_split(lengths, columns))
        return columns * entry_margin + characters * character_width <= width

    columns = max(filter(fits, range(1, len(labels) + 1)), default=1)
    spacing = {"handlelength": 1.7, "handletextpad": 0.5, "columnspacing": 1}
    return {"handles": list(entries.values()), "labels": labels, "ncols": columns} | spacing


def _linear_threshold(epochs: NDArray[np.float64]) -> float | None:
    """Return the power of ten from which a scale of epochs is logarithmic, or None if they span a factor of 20 or less.

    Training is seen best on a logarithmic scale, but a short run has too few epochs for one.
    """
    positive = epochs[epochs > 0]
    if not len(positive) or positive.max() <= 20 * positive.min():
        return None
    return 10.0 ** math.floor(math.log10(positive.min()))


def epoch_norm(epochs: NDArray[np.float64]) -> Normalize:
    """Return the scale of a colour bar for these epochs."""
    if threshold := _linear_threshold(epochs):
        return SymLogNorm(linthresh=threshold, linscale=0.3, vmin=epochs.min(), vmax=epochs.max())
    return Normalize(epochs.min(), epochs.max())


def epoch_colour_bar(figure: FigureBase, grid: Sequence[Axes], colours: ScalarMappable) -> None:
    """Put a colour bar of at most 7 inches beside the panels, for colours on the scale of ``epoch_norm``."""
    shrink = min(1, 7 * figure.dpi / figure.bbox.height)  # type: ignore[attr-defined]
    bar = figure.colorbar(colours, ax=grid, label="epoch", aspect=30, pad=0.02, shrink=shrink)
    if isinstance(colours.norm, SymLogNorm):
        plain_ticks(bar.ax.yaxis)
    else:
        bar.locator = _whole_ticks()


def _whole_ticks() -> ticker.Locator:
    """Return ticks for a linear scale, at whole epochs wherever it spans some."""
    return ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)


def epoch_axis(axes: Axes, last: float) -> None:
    """Scale the x axis to the epochs of the lines that have been drawn, up to ``last``."""
    curves = [line for line in axes.lines if line.get_transform() is axes.transData]
    points = np.concatenate([[[last, 0]], *(np.asarray(line.get_xydata()) for line in curves)])
    epochs = np.unique(points[np.isfinite(points[:, 1]), 0])
    axes.set_xlabel("epoch")

    # A line through one point is invisible, and a line through a few hides which epochs were measured.
    for line in curves:
        if len(epochs) <= _FEW_EPOCHS and line.get_marker() == "None":
            line.set(marker="o", markersize=3.5)

    if threshold := _linear_threshold(epochs):
        axes.set_xscale("symlog", linthresh=threshold, linscale=0.4)
        axes.set_xlim(epochs[0], last)
        return

    margin = 0.03 * (last - epochs[0]) or 1
    axes.set_xlim(epochs[0] - margin, last + margin)
    axes.xaxis.set_major_locator(_whole_ticks() if len(epochs) > 1 else ticker.FixedLocator([last]))
    axes.xaxis.set_major_formatter("{x:,.10g}")
