"""How a plane job's results are shown: its summary, its table and its figures."""

from pathlib import Path

import xarray as xr

from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures.animation import animate
from ibrun.plane.figures.information import information_by_epoch, information_curves, layer_profile
from ibrun.plane.figures.plane import planes
from ibrun.plane.figures.training import gradients, learning_curves
from ibrun.plane.paths import animation_frames, gradient_paths, mean_paths, stacked
from ibrun.plane.phases import prepared
from ibrun.plane.summary import describe, summarise, sweep_row, table
from ibrun.plotting.rendering import Drawing
from ibrun.results.run import Run
from ibrun.results.stored import stored_settings

__all__ = ["animations", "describe", "draw", "summarise", "sweep_row", "table"]


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Draw a job's information, gradient statistics and learning curves, by the stems of their files."""
    run = Run(Path(), {}, prepared(results))
    caption = plane_caption([run.results])
    drawings = {"information_plane": Drawing(planes(stacked(mean_paths, [run])), caption)}

    if "curve_mi_xt" in results and results.curve_mi_ty.notnull().any():
        drawings["information_curves"] = Drawing(information_curves([run]), caption)
    if run.results.sizes["epoch"] > 1:
        drawings["information_by_epoch"] = Drawing(information_by_epoch([run]), caption)

    # A user's own model has layers with names, and may have no gradients and no training loss.
    if "model" in stored_settings(results):
        drawings["layers"] = Drawing(layer_profile(run.results), caption)
    if results.grad_mean.notnull().any():
        drawings["gradient_snr"] = Drawing(gradients(stacked(gradient_paths, [run])), gradient_caption([run.results]))
    if results.train_loss.notnull().any():
        drawings["learning_curves"] = Drawing(learning_curves(run.results), caption)
    return drawings


def animations(results: xr.Dataset) -> dict[str, bytes]:
    """Draw a job's information plane as a GIF."""
    run = Run(Path(), {}, prepared(results))
    return {"information_plane.gif": animate(animation_frames(run), plane_caption([run.results]))}
