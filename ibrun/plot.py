"""``ibrun.plot``: a run's figures, for a notebook or for axes of your own.

Each function takes what ``ibrun.run`` or ``ibrun.load`` returned, a selection from it, or a folder, and returns a
Matplotlib figure. Without ``ax`` that is a new figure in ibrun's style, with its caption; pyplot does not know of it,
so use its ``savefig``. With ``ax`` the style, layout and caption are left to you. The legend then goes inside the axes,
and their upper limit rises so that all the data lies beneath it. To keep the limits, pass ``legend=False``.

Every function takes these keywords, which are the ``figure.*`` keys of the same names:
    title: A title above the figure, or above ``ax``.
    size: The width of a new figure in inches, or its width and height.
    caption: Whether a new figure gets its caption.
    legend: Whether to draw the legend.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.errors import UserError
from ibrun.options.building import build, complete
from ibrun.plane.analysis import Results, plane_runs
from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures.information import (
    add_layer_key,
    draw_by_epoch,
    draw_curves,
    information_by_epoch,
    information_curves,
    layer_profile,
)
from ibrun.plane.figures.plane import draw_planes, overlay_planes, planes
from ibrun.plane.figures.training import (
    draw_snr,
    draw_splits,
    learning_curves,
    learning_overlay,
    overlay_learning,
    overlay_snr,
    with_comparable_gradients,
)
from ibrun.plane.figures.training import gradients as gradient_figure
from ibrun.plane.paths import gradient_paths, mean_paths, stacked
from ibrun.plotting.rendering import Drawing, finish, finish_axes
from ibrun.plotting.settings import FigureSettings, drawing_with
from ibrun.plotting.style import single_panel, styled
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
        title, size, caption, legend: See ``help(ibrun.plot)``.
        spread: Whether to show the range from 10% to 90% of the networks.

    Example:
        ``ibrun.plot.plane(run, spread=True).savefig("plane.svg")``
    """
    runs = plane_runs(run)
    with _settings(ax, title=title, size=size, caption=caption, legend=legend, spread=spread):
        if ax is None:
            return _new_figure(runs, planes, stacked(mean_paths, runs))
        if len(runs) > 1:
            return _on_axes(ax, overlay_planes, runs)
        return _on_axes(ax, lambda axes: draw_planes(axes.figure, [axes], mean_paths(runs[0]).assign(run="")))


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
        title, size, caption, legend: See ``help(ibrun.plot)``.

    Example:
        ``ibrun.plot.curves(ibrun.measure(model, loader)).savefig("curves.pdf")``
    """
    runs = plane_runs(run)
    if any("curve_mi_xt" not in each.results for each in runs):
        raise UserError("These results have no curves. To get them, run: ibrun measure FOLDER estimator=variational")

    with _settings(ax, title=title, size=size, caption=caption, legend=legend):
        if ax is None:
            return _new_figure(runs, information_curves, runs)
        results = _single(runs, "With ax, curves").results
        add_layer_key([ax], results)
        return _on_axes(ax, draw_curves, results)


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
        title, size, caption, legend: See ``help(ibrun.plot)``.
        quantity: ``"mi_xt"`` or ``"mi_ty"``. A new figure shows both.

    Example:
        ``ibrun.plot.by_epoch(run, ax=ax, quantity="mi_ty")``
    """
    if quantity not in ("mi_xt", "mi_ty"):
        raise UserError(f'quantity takes "mi_xt" or "mi_ty", not {quantity!r}.')

    runs = plane_runs(run)
    with _settings(ax, title=title, size=size, caption=caption, legend=legend):
        if ax is None:
            return _new_figure(runs, information_by_epoch, runs)
        results = _single(runs, "With ax, by_epoch").results
        add_layer_key([ax], results)
        return _on_axes(ax, draw_by_epoch, results, quantity)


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
        title, size, caption, legend: See ``help(ibrun.plot)``.

    Example:
        ``ibrun.plot.gradients(run.sel({"architecture.depth": 3}))``
    """
    runs = with_comparable_gradients(plane_runs(run))
    if all(each.results.grad_mean.isnull().all() for each in runs):
        raise UserError("These results have no gradients. To get them, follow a training with ibrun.Recorder.")

    with _settings(ax, title=title, size=size, caption=caption, legend=legend):
        if ax is None and len(runs) > 1:
            return _new_figure(runs, single_panel, overlay_snr, runs, caption=gradient_caption)
        if ax is None:
            return _new_figure(runs, gradient_figure, stacked(gradient_paths, runs), caption=gradient_caption)
        if len(runs) > 1:
            return _on_axes(ax, overlay_snr, runs)
        return _on_axes(ax, draw_snr, gradient_paths(runs[0]))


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
        title, size, caption, legend: See ``help(ibrun.plot)``.
        quantity: ``"loss"`` or ``"accuracy"``. A new figure shows both.

    Example:
        ``ibrun.plot.learning(run, ax=ax, quantity="accuracy")``
    """
    if quantity not in ("loss", "accuracy"):
        raise UserError(f'quantity takes "loss" or "accuracy", not {quantity!r}.')

    runs = plane_runs(run)
    with _settings(ax, title=title, size=size, caption=caption, legend=legend):
        if ax is None and len(runs) > 1:
            return _new_figure(runs, learning_overlay, runs)
        if ax is None:
            return _new_figure(runs, learning_curves, runs[0].results)
        if len(runs) > 1:
            return _on_axes(ax, overlay_learning, runs, quantity)
        return _on_axes(ax, draw_splits, runs[0].results, quantity)


def layers(
    run: Results, *, title: str | None = None, size: Size = None, caption: bool = True, legend: bool = True
) -> Figure:
    """Draw each layer's I(X;T) and I(T;Y) in bits beside its name, at the first and the last epoch.

    Args:
        run: The results of one job, of a ``Recorder`` or of ``ibrun.measure``.
        title, size, caption, legend: See ``help(ibrun.plot)``.

    Example:
        ``ibrun.plot.layers(ibrun.measure(model, loader)).savefig("layers.png")``
    """
    job = _single(plane_runs(run), "layers")
    with _settings(None, title=title, size=size, caption=caption, legend=legend):
        return _new_figure([job], layer_profile, job.results)


def _single(runs: list[Run], function: str) -> Run:
    """Return the only job, or raise a UserError that names the function which cannot draw several."""
    if len(runs) > 1:
        raise UserError(
            f"{function} draws one job, and these are {len(runs)}. Select one, as with run.sel({{KEY: VALUE}})."
        )
    return runs[0]


def _settings(ax: Axes | None, **keys: Any) -> AbstractContextManager[object]:
    """Check a function's keywords as the ``figure.*`` keys are checked, and put them in force for a ``with`` block."""
    if ax is not None and not isinstance(ax, Axes):
        raise UserError(f"ax takes one Matplotlib Axes, not a {type(ax).__name__}. Pick one, as in ax=axes[0].")
    if ax is not None and keys["size"] is not None:
        raise UserError("size is for a new figure. With ax, set the size of your own figure.")
    if isinstance(keys["size"], Real):
        keys["size"] = [keys["size"]]
    return drawing_with(build(FigureSettings, complete(FigureSettings, keys, "figure"), "figure"))


@styled
def _new_figure(
    runs: list[Run], draw: Callable[..., Figure], *arguments: Any, caption: Callable[..., str] = plane_caption
) -> Figure:
    """Call ``draw(*arguments)`` in ibrun's style, and finish the figure with the caption of these runs."""
    figure = draw(*arguments)
    finish(Drawing(figure, caption([run.results for run in runs])))
    return figure


def _on_axes(ax: Axes, draw: Callable[..., None], *arguments: Any) -> Figure:
    """Call ``draw(ax, *arguments)``, and finish the axes."""
    draw(ax, *arguments)
    finish_axes(ax)
    return ax.figure.figure  # This is the whole figure, even if the axes are in a subfigure.
