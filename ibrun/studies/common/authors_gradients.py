"""Gradient statistics as the authors' code draws them, which is not as the paper's captions describe them.

The function ``plot_gradients`` of github.com/ravidziv/IDNNs, at commit 0ff1940, differs from the captions of Figures 4
and 8 in two ways. The curve that it labels STD is the variance, with no square root. And each layer's curves include
all the layers before it. That the printed figures came from this code is our inference.
"""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from ibrun.plane import phases
from ibrun.plane.figures.gradients import draw_layers, draw_moments, frame_axes
from ibrun.plane.paths import frame, gradient_paths
from ibrun.plane.runs import Run

MEAN = "authors_mean"
VARIANCE = "authors_variance"


def authors_curves(results: xr.Dataset) -> xr.Dataset:
    """Return the two curves of the authors' code, over (network, epoch, layer).

    Layer k has the sum of the means, or of the variances, of layers 1 to k, over the sum of those layers' weight norms.
    """
    moments = phases.gradient_moments(results).astype(float)
    terms = xr.Dataset({MEAN: moments.grad_mean, VARIANCE: moments.grad_std**2})
    sums = terms.cumsum("layer").assign_coords(layer=results.layer)
    return sums / results.weight_norm.cumsum("layer")


def authors_initial_ratio(results: xr.Dataset) -> xr.DataArray:
    """Return each untrained network's mean over its "STD", in the last curves, which include every layer."""
    first = authors_curves(results).isel(epoch=0, layer=-1, drop=True)
    return first[MEAN] / first[VARIANCE].where(first[VARIANCE] > 0)


def both_gradient_paths(run: Run) -> pd.DataFrame:
    """Return the table of ``gradient_paths``, with the medians of the authors' curves beside the true ones."""
    medians = authors_curves(run.results).median("network", skipna=False)
    return gradient_paths(run).merge(frame(medians), on=["epoch", "layer"])


def draw_side_by_side(as_printed: Axes, as_described: Axes, table: pd.DataFrame, label: str) -> None:
    """Draw one run's ``both_gradient_paths`` on one scale: the authors' curves, and the true mean and spread."""
    draw_layers(as_printed, table, MEAN)
    draw_layers(as_printed, table, VARIANCE, dashed=True)
    frame_axes(as_printed, table, MEAN, "sum to this layer / weight norms, median")
    as_printed.set_title(f'{label}\nAs the authors\' code draws it:\n"STD" (dashed) is the variance'.strip())

    as_described.sharey(as_printed)
    draw_moments(as_described, table)
    as_described.set_title(f"{label}\nAs the caption describes it:\nmean and true standard deviation".strip())
