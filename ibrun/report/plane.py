"""How a plane job is presented."""

from pathlib import Path

import xarray as xr

from ibrun.analysis.captions import caption
from ibrun.analysis.paths import animation_frames, gradient_paths, mean_paths, stacked
from ibrun.analysis.phases import prepared
from ibrun.analysis.runs import Run
from ibrun.analysis.summary import describe, summarise, sweep_row
from ibrun.analysis.summary import epoch_table as table
from ibrun.figures.animation import animate
from ibrun.figures.gradients import gradients
from ibrun.figures.learning import learning_curves
from ibrun.figures.plane import planes
from ibrun.figures.style import save

__all__ = ["FIGURES", "describe", "draw", "draw_animation", "summarise", "sweep_row", "table"]
FIGURES = ("information_plane", "gradient_snr", "learning_curves")


def draw(results: xr.Dataset, folder: Path) -> None:
    """Save a job's information plane, gradient statistics and learning curves in its folder."""
    run = Run(folder, coordinates={}, results=prepared(results))
    text = caption([run.results])
    save(planes(stacked(mean_paths, [run])), folder / "information_plane", text)
    save(gradients(stacked(gradient_paths, [run])), folder / "gradient_snr", text)
    save(learning_curves(run.results), folder / "learning_curves", text)


def draw_animation(results: xr.Dataset, folder: Path) -> None:
    """Save a job's information plane as a GIF in its folder."""
    run = Run(folder, coordinates={}, results=prepared(results))
    animate(animation_frames(run), folder / "information_plane.gif", caption([run.results]))
