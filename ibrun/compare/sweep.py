"""The table and figures that set a sweep's jobs side by side."""

import math
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.compare.figures import curves, label_row, outcome_caption, outcomes
from ibrun.options.settings import as_typed
from ibrun.plane.captions import plane_caption
from ibrun.plane.figures.plane import planes
from ibrun.plane.paths import mean_paths, stacked
from ibrun.plane.runs import Run, open_run
from ibrun.plotting.rendering import Drawing, figure_files, render
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import column_count, styled
from ibrun.plotting.tables import csv_bytes
from ibrun.results.files import Files
from ibrun.results.index import Coordinates, Entry, Index, Sweep, label
from ibrun.runner.job_files import presentation_of
from ibrun.runner.task import Summary

# How a sweep's keys are laid out in its figures: across and down a grid of planes, or along curves.

_WIDEST_GRID = 8  # panels
_MOST_CURVES = 8  # in a panel
_MOST_ROWS_OF_CURVES = 6


class Grid(NamedTuple):
    """A grid whose columns run through the values of the last keys, and whose rows through those of the others."""

    columns: int
    across: list[str]  # the keys that change along a row


class Curves(NamedTuple):
    """The key on the x axis, and for each job the names of its curve and of its row of panels."""

    key: str
    lines: list[str]
    rows: list[str]


def grid_of(jobs: Sequence[Entry]) -> Grid | None:
    """Return the most nearly square grid that the jobs fill in their order, or None if they fill none."""
    keys = list(jobs[0].coordinates)
    grids = []
    for first_across in range(1, len(keys)):
        across = keys[first_across:]
        headings = [_label(job, across) for job in jobs]
        row_names = [_label(job, keys[:first_across]) for job in jobs]
        columns = len(set(headings))
        rows = len(set(row_names))

        repeats_headings = headings == headings[:columns] * rows
        keeps_rows = all(name == row_names[job // columns * columns] for job, name in enumerate(row_names))
        if repeats_headings and keeps_rows and columns <= _WIDEST_GRID:
            grids.append(Grid(columns, across))

    # Of two grids that are equally square, the wider comes first.
    return min(grids, key=lambda grid: round(abs(math.log(grid.columns**2 / len(jobs))), 9), default=None)


def label_grid(panels: Sequence[Axes], jobs: Sequence[Entry], grid: Grid) -> None:
    """Name each column above and each row at its right, and keep the axes' labels only at the grid's edges."""
    for position, (axes, job) in enumerate(zip(panels, jobs, strict=True)):
        row, column = divmod(position, grid.columns)
        axes.set_title(_label(job, grid.across).replace(", ", "\n") if row == 0 else "")
        axes.label_outer()
        if column == grid.columns - 1:
            label_row(axes, _label(job, [key for key in job.coordinates if key not in grid.across]))


def curves_of(jobs: Sequence[Entry]) -> Curves | None:
    """Lay the jobs along curves, or return None if no key is numeric or the curves would be too many to read.

    The numeric key with the most values goes on the x axis. The last of the other keys tells the curves apart, and
    the rest the rows.
    """
    values = {key: [job.coordinates[key] for job in jobs] for key in jobs[0].coordinates}
    counts = {key: len(set(map(str, found))) for key, found in values.items()}
    varying = [key for key in values if counts[key] > 1]
    numeric = [key for key in varying if key != "seed" and all(map(_is_number, values[key]))]
    if not numeric:
        return None

    key = max(numeric, key=lambda key: counts[key])
    others = [other for other in varying if other != key]
    lines = [_label(job, others[-1:]) for job in jobs]
    rows = [_label(job, others[:-1]) for job in jobs]
    if len(set(lines)) > _MOST_CURVES or len(set(rows)) > _MOST_ROWS_OF_CURVES:
        return None
    return Curves(key, lines, rows)


def _is_number(value: object) -> bool:
    """Say whether a swept value has a place on an axis."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _label(job: Entry, keys: Sequence[str]) -> str:
    """Name a job by some of its keys."""
    coordinates: Coordinates = {key: job.coordinates[key] for key in keys}
    return label(coordinates)


_PAGE = 36  # the most jobs in one figure


def is_compared(index: Index, sweep: Sweep) -> bool:
    """Say whether a sweep gets a comparison. The paper's report stands in for those of its experiments."""
    return len({job.folder for job in sweep.jobs}) > 1 and not index.report


def comparison_stem(index: Index, sweep: Sweep) -> str:
    """Return how the names of a sweep's comparison files start."""
    return "comparison" if len(index.sweeps) == 1 else f"comparison_{sweep.stem}"


def comparison_names(index: Index, sweep: Sweep) -> list[str]:
    """List every file that a sweep's comparison may write."""
    if not is_compared(index, sweep):
        return []
    stem = comparison_stem(index, sweep)
    suffixes = [suffix for suffix, _ in _pages(sweep.jobs, grid_of(sweep.jobs))]
    figures = [f"{stem}{part}{suffix}" for part in ("", "_outcomes") for suffix in suffixes]
    return [f"{stem}.csv", *(name for figure in figures for name in figure_files(figure))]


def sweep_table(jobs: list[Entry], summaries: dict[str, Summary]) -> pd.DataFrame:
    """Make a row for each job that has a summary."""
    rows = []
    for job in jobs:
        if job.folder in summaries:
            summary = summaries[job.folder]
            swept = {
                key: as_typed(value) if isinstance(value, bool) else value for key, value in job.coordinates.items()
            }
            rows.append(swept | presentation_of(summary["task"]).sweep_row(summary) | {"folder": job.folder})

    # A deeper network's further layers would otherwise come after the folder.
    table = pd.DataFrame(rows)
    return table[sorted(table, key=lambda name: name == "folder")]


@styled
def compare(folder: Path, sweep: Sweep, stem: str, summaries: dict[str, Summary]) -> Files:
    """Make a sweep's table, its planes side by side if its jobs have planes, and a figure of its outcomes."""
    jobs = [job for job in sweep.jobs if job.folder in summaries]
    files = {f"{stem}.csv": csv_bytes(sweep_table(jobs, summaries))}
    if not figure_settings().formats:
        return files

    # Curves take the whole sweep. Without them, each page of planes gets a figure of its own jobs' outcomes.
    along = curves_of(jobs)
    if along:
        table = _outcome_table(jobs, summaries, kept=along.key)
        figure = curves(table, along.key, along.lines, along.rows)
        files |= _render_outcomes(figure, table, _open_runs(folder, jobs), stem, suffix="")

    grid = grid_of(sweep.jobs)
    for suffix, page in _pages(jobs, grid):
        runs = _open_runs(folder, page)
        if not along:
            table = _outcome_table(page, summaries)
            figure = outcomes(table, [label(job.coordinates) for job in page])
            files |= _render_outcomes(figure, table, runs, stem, suffix)
        if not runs:
            continue

        is_full = len(jobs) == len(sweep.jobs) and len(runs) == len(page)
        figure = planes(stacked(mean_paths, runs), grid.columns if grid and is_full else None)
        if grid and is_full and column_count(figure.axes) == grid.columns:
            label_grid(figure.axes[: len(page)], page, grid)
        files |= render(Drawing(figure, plane_caption([run.results for run in runs])), f"{stem}{suffix}")
    return files


def _open_runs(folder: Path, jobs: list[Entry]) -> list[Run]:
    """Open those of the jobs that have an information plane."""
    opened = [open_run(folder, job) for job in jobs]
    return [run for run in opened if run is not None]


def _outcome_table(jobs: list[Entry], summaries: dict[str, Summary], kept: str | None = None) -> pd.DataFrame:
    """Make the sweep's table without the columns of its swept keys, but for the one that is ``kept``."""
    return sweep_table(jobs, summaries).drop(columns=[key for key in jobs[0].coordinates if key != kept])


def _render_outcomes(figure: Figure, table: pd.DataFrame, runs: list[Run], stem: str, suffix: str) -> Files:
    """Return the files of a figure of outcomes. Where the jobs have no planes, it is the comparison's main figure."""
    if not runs:
        return render(Drawing(figure, ""), f"{stem}{suffix}")
    caption = plane_caption([run.results for run in runs])
    return render(Drawing(figure, outcome_caption(caption, table)), f"{stem}_outcomes{suffix}")


def _pages(jobs: list[Entry], grid: Grid | None) -> Iterator[tuple[str, list[Entry]]]:
    """Cut the jobs into pages of whole rows, each with the suffix of its files' names."""
    size = _PAGE // grid.columns * grid.columns if grid else _PAGE
    for number, start in enumerate(range(0, len(jobs), size), 1):
        yield (f"_{number}" if number > 1 else ""), jobs[start : start + size]
