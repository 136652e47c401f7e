"""Scales for epochs. Training is seen best on a logarithmic one, but a short run has too few epochs for that."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike, NDArray

from ibrun.plotting.style import plain_ticks

FEW_EPOCHS = 12  # up to so many records, each gets a marker
_TALLEST_COLOUR_BAR = 7  # inches
_LINEAR_SPAN = 20  # epochs that span no more than this factor get a linear scale


def _first_step(epochs: NDArray[np.float64]) -> float | None:
    """Return the power of ten at which a logarithmic scale should start, or None if a linear scale is better."""
    positive = epochs[epochs > 0]
    if not len(positive) or positive.max() <= _LINEAR_SPAN * positive.min():
        return None
    return 10.0 ** math.floor(math.log10(positive.min()))


def epoch_norm(epochs: ArrayLike) -> Normalize:
    """Return the scale of a colour bar for these epochs."""
    values = np.asarray(epochs, float)
    first_step = _first_step(values)
    if first_step is None:
        return Normalize(values.min(), values.max())
    return SymLogNorm(linthresh=first_step, linscale=0.3, vmin=values.min(), vmax=values.max())


def epoch_colour_bar(figure: FigureBase, grid: Sequence[Axes], colours: ScalarMappable) -> None:
    """Put a colour bar beside the panels, for colours on the scale of ``epoch_norm``."""
    shrink = min(1, _TALLEST_COLOUR_BAR * figure.dpi / figure.bbox.height)  # type: ignore[attr-defined]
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

    # A line through one point is invisible, and one through a few hides where the records are.
    for line in curves:
        if len(epochs) <= FEW_EPOCHS and line.get_marker() == "None":
            line.set(marker="o", markersize=3.5)

    first_step = _first_step(epochs)
    if first_step is not None:
        axes.set_xscale("symlog", linthresh=first_step, linscale=0.4)
        axes.set_xlim(epochs[0], last)
        return

    margin = 0.03 * (last - epochs[0]) or 1
    axes.set_xlim(epochs[0] - margin, last + margin)
    axes.xaxis.set_major_locator(_whole_ticks() if len(epochs) > 1 else ticker.FixedLocator([last]))
    axes.xaxis.set_major_formatter("{x:,.10g}")
