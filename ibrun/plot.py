"""``ibrun.plot``: a run's figures, for a notebook or for axes of your own.

Each function takes what ``ibrun.run`` or ``ibrun.load`` returned, a selection from it, or a folder, and returns a
Matplotlib figure. Without ``ax`` that is a new figure in ibrun's style, with its caption; pyplot does not know of it,
so use its ``savefig``. With ``ax`` the style, layout and caption are left to you.
"""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.errors import UserError
from ibrun.options.building import build, complete
from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures import overlays
from ibrun.plane.figures.information import (
    draw_by_epoch,
    draw_curves,
    information_by_epoch,
    information_curves,
    layer_profile,
)
from ibrun.plane.figures.plane import add_layer_key, draw_planes, planes
from ibrun.plane.figures.training import draw_snr, draw_splits, learning_curves
from ibrun.plane.figures.training import gradients as gradient_figure
from ibrun.plane.paths import gradient_paths, mean_paths, stacked
from ibrun.plane.runs import Results, plane_runs
from ibrun.plotting.rendering import Drawing, finish, legend_inside, thin_ticks, wrap_labels
from ibrun.plotting.settings import FigureSettings, drawing_with, figure_settings
from ibrun.plotting.style import plain_ticks, styled
from ibrun.results.run import Run

__all__ = ["by_epoch", "curves", "gradients", "layers", "learning", "plane"]

Size = float | tuple[float, float] | None


def plane(
    run: Results,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    size: Size = None,
    caption: bool = True,
    legend: bool = True,
    spread: bool = False,
) -> Figure:
    """Draw the information plane: each layer's I(X;T) and I(T;Y) in bits through training, as a mean over networks.

    Args:
        run: Results. Several jobs get a panel each, or lie over one another if ``ax`` is given.
        ax: Axes to draw on.
        title: A title above the figure, or above ``ax``.
        size: The width of a new figure in inches, or its width and height.
        caption: Whether a new figure gets its caption.
        legend: Whether to draw the legend.
        spread: Whether to show the range from 10% to 90% of the networks.

    Example:
        ``ibrun.plot.plane(run, spread=True).savefig("plane.svg")``
    """
    runs = plane_runs(run)
    with drawing_with(_settings(ax, title=title, size=size, caption=caption, legend=legend, spread=spread)):
        if ax is None:
            return _new_figure(lambda: planes(stacked(mean_paths, runs)), plane_caption, runs)
        if len(runs) > 1:
            return _on_axes(ax, title, partial(overlays.overlay_planes, ax, runs))
        return _on_axes(ax, title, lambda: draw_planes(ax.figure, [ax], stacked(mean_paths, runs)))


def curves(
    run: Results,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    size: Size = None,
    caption: bool = True,
    legend: bool = True,
) -> Figure:
    """Draw each layer's curve through the information plane as the added noise falls, untrained and trained.

    Args:
        run: Results of ``estimator=variational``. Several jobs get a row each.
        ax: Axes on which to draw one job at its last epoch.
        title: A title above the figure, or above ``ax``.
        size: The width of a new figure in inches, or its width and height.
        caption: Whether a new figure gets its caption.
        legend: Whether to draw the legend.

    Example:
        ``ibrun.plot.curves(ibrun.measure(model, loader)).savefig("curves.pdf")``
    """
    runs = plane_runs(run)
    if any("curve_mi_xt" not in each.results for each in runs):
        raise UserError("These results have no curves. To get them, run: ibrun measure FOLDER estimator=variational")

    with drawing_with(_settings(ax, title=title, size=size, caption=caption, legend=legend)):
        if ax is None:
            return _new_figure(partial(information_curves, runs), plane_caption, runs)
        results = _single(runs, "With ax, curves").results
        add_layer_key([ax], results)
        return _on_axes(ax, title, partial(draw_curves, ax, results))


def by_epoch(
    run: Results,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    size: Size = None,
    caption: bool = True,
    legend: bool = True,
    quantity: str = "mi_xt",
) -> Figure:
    """Draw each layer's I(X;T) and I(T;Y) in bits against the epoch, as a mean over networks.

    Args:
        run: Results. Several jobs get a row each.
        ax: Axes on which to draw one job's ``quantity`` alone.
        title: A title above the figure, or above ``ax``.
        size: The width of a new figure in inches, or its width and height.
        caption: Whether a new figure gets its caption.
        legend: Whether to draw the legend.
        quantity: ``"mi_xt"`` or ``"mi_ty"``. A new figure shows both.

    Example:
        ``ibrun.plot.by_epoch(run, ax=ax, quantity="mi_ty")``
    """
    if quantity not in ("mi_xt", "mi_ty"):
        raise UserError(f'quantity takes "mi_xt" or "mi_ty", not {quantity!r}.')

    runs = plane_runs(run)
    with drawing_with(_settings(ax, title=title, size=size, caption=caption, legend=legend)):
        if ax is None:
            return _new_figure(partial(information_by_epoch, runs), plane_caption, runs)
        results = _single(runs, "With ax, by_epoch").results
        add_layer_key([ax], results)
        return _on_axes(ax, title, partial(draw_by_epoch, ax, results, quantity))


def gradients(
    run: Results,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    size: Size = None,
    caption: bool = True,
    legend: bool = True,
) -> Figure:
    """Draw the gradient's signal-to-noise ratio by epoch, with its mean and standard deviation beside it.

    Args:
        run: Results. Of several jobs, the whole networks' ratios lie over one another.
        ax: Axes on which to draw the ratio alone.
        title: A title above the figure, or above ``ax``.
        size: The width of a new figure in inches, or its width and height.
        caption: Whether a new figure gets its caption.
        legend: Whether to draw the legend.

    Example:
        ``ibrun.plot.gradients(run.sel({"architecture.depth": 3}))``
    """
    runs = overlays.with_alike_gradients(plane_runs(run))
    if all(each.results.grad_mean.isnull().all() for each in runs):
        raise UserError("These results have no gradients. To get them, follow a training with ibrun.Recorder.")

    with drawing_with(_settings(ax, title=title, size=size, caption=caption, legend=legend)):
        if ax is None and len(runs) > 1:
            return _new_figure(partial(overlays.snr_overlay, runs), gradient_caption, runs)
        if ax is None:
            return _new_figure(lambda: gradient_figure(stacked(gradient_paths, runs)), gradient_caption, runs)
        if len(runs) > 1:
            return _on_axes(ax, title, partial(overlays.overlay_snr, ax, runs))
        return _on_axes(ax, title, lambda: draw_snr(ax, gradient_paths(runs[0])))


def learning(
    run: Results,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    size: Size = None,
    caption: bool = True,
    legend: bool = True,
    quantity: str = "loss",
) -> Figure:
    """Draw the loss in nats and the accuracy by epoch, on the training rows and on the test rows.

    Args:
        run: Results. Several jobs lie over one another.
        ax: Axes on which to draw ``quantity`` alone.
        title: A title above the figure, or above ``ax``.
        size: The width of a new figure in inches, or its width and height.
        caption: Whether a new figure gets its caption.
        legend: Whether to draw the legend.
        quantity: ``"loss"`` or ``"accuracy"``. A new figure shows both.

    Example:
        ``ibrun.plot.learning(run, ax=ax, quantity="accuracy")``
    """
    if quantity not in ("loss", "accuracy"):
        raise UserError(f'quantity takes "loss" or "accuracy", not {quantity!r}.')

    runs = plane_runs(run)
    with drawing_with(_settings(ax, title=title, size=size, caption=caption, legend=legend)):
        if ax is None and len(runs) > 1:
            return _new_figure(partial(overlays.learning_overlay, runs), plane_caption, runs)
        if ax is None:
            return _new_figure(partial(learning_curves, runs[0].results), plane_caption, runs)
        if len(runs) > 1:
            return _on_axes(ax, title, partial(overlays.overlay_learning, ax, runs, quantity))
        return _on_axes(ax, title, partial(draw_splits, ax, runs[0].results, quantity))


def layers(
    run: Results, *, title: str | None = None, size: Size = None, caption: bool = True, legend: bool = True
) -> Figure:
    """Draw each layer's I(X;T) and I(T;Y) in bits beside its name, at the first and the last epoch.

    Args:
        run: The results of one job, of a ``Recorder`` or of ``ibrun.measure``.
        title: A title above the figure.
        size: Its width in inches, or its width and height.
        caption: Whether it gets its caption.
        legend: Whether to draw the legend.

    Example:
        ``ibrun.plot.layers(ibrun.measure(model, loader)).savefig("layers.png")``
    """
    job = _single(plane_runs(run), "layers")
    with drawing_with(_settings(None, title=title, size=size, caption=caption, legend=legend)):
        return _new_figure(partial(layer_profile, job.results), plane_caption, [job])


def _single(runs: list[Run], function: str) -> Run:
    """Return the only job, or raise a UserError that names the function which cannot draw several."""
    if len(runs) > 1:
        raise UserError(
            f"{function} draws one job, and these are {len(runs)}. Select one, as with run.sel({{KEY: VALUE}})."
        )
    return runs[0]


def _settings(ax: Axes | None, **keys: Any) -> FigureSettings:
    """Check a function's arguments, as the ``figure.*`` keys of the same names are checked."""
    if ax is not None and not isinstance(ax, Axes):
        raise UserError(f"ax takes one Matplotlib Axes, not a {type(ax).__name__}. Pick one, as in ax=axes[0].")
    if ax is not None and keys["size"] is not None:
        raise UserError("size is for a new figure. With ax, set the size of your own figure.")
    if isinstance(keys["size"], Real):
        keys["size"] = [keys["size"]]
    return build(FigureSettings, complete(FigureSettings, keys, "figure"), "figure")


@styled
def _new_figure(draw: Callable[[], Figure], caption: Callable[[Sequence[xr.Dataset]], str], runs: list[Run]) -> Figure:
    """Draw a figure, and finish it as its file would be."""
    figure = draw()
    finish(Drawing(figure, caption([run.results for run in runs])))
    return figure


def _on_axes(ax: Axes, title: str | None, draw: Callable[[], None]) -> Figure:
    """Draw on the caller's axes, with the legend inside them above the data."""
    earlier_title = ax.get_title()
    draw()
    ax.title.set_text(earlier_title)
    if title:
        ax.set_title(title, parse_math=False)

    if figure_settings().legend:
        legend_inside(ax)

    wrap_labels(ax)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() in ("log", "symlog"):
            plain_ticks(axis)
        thin_ticks(axis)
    return ax.figure.figure  # the whole figure, also of axes in a subfigure
