"""The table and figures that set a sweep's jobs side by side."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from ibrun.options.settings import as_typed
from ibrun.plane.captions import plane_caption
from ibrun.plane.figures.plane import planes
from ibrun.plane.paths import mean_paths, stacked
from ibrun.plane.runs import open_run
from ibrun.plotting.outcomes import outcomes
from ibrun.plotting.rendering import Drawing, figure_files, render
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes
from ibrun.runner.files import Files
from ibrun.runner.index import Entry, Index, Sweep, label
from ibrun.runner.job_files import presentation_of
from ibrun.runner.task import Summary

_PAGE = 36  # the most jobs in one figure
_WIDEST_GRID = 8  # panels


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
    suffixes = [suffix for suffix, _ in _pages(sweep.jobs, _grid_columns(sweep))]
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
    return pd.DataFrame(rows)


@styled
def compare(folder: Path, sweep: Sweep, stem: str, summaries: dict[str, Summary]) -> Files:
    """Make a sweep's table, its planes side by side if its jobs have planes, and a figure of its outcomes."""
    jobs = [job for job in sweep.jobs if job.folder in summaries]
    files = {f"{stem}.csv": csv_bytes(sweep_table(jobs, summaries))}
    if not figure_settings().formats:
        return files

    columns = _grid_columns(sweep)
    for suffix, page in _pages(jobs, columns):
        opened = [open_run(folder, job) for job in page]
        runs = [run for run in opened if run is not None]
        table = sweep_table(page, summaries).drop(columns=list(page[0].coordinates))
        figure = outcomes(table, [label(job.coordinates) for job in page])
        if not runs:
            files |= render(Drawing(figure, ""), f"{stem}{suffix}")
            continue

        caption = plane_caption([run.results for run in runs])
        files |= render(Drawing(figure, f"{caption} · bars: 95% intervals"), f"{stem}_outcomes{suffix}")
        figure = planes(stacked(mean_paths, runs), columns if len(jobs) == len(sweep.jobs) else None)
        files |= render(Drawing(figure, caption), f"{stem}{suffix}")
    return files


def _grid_columns(sweep: Sweep) -> int | None:
    """Return the number of values of the last swept key, if the jobs make a grid with a column for each."""
    last_values = {list(job.coordinates.values())[-1] for job in sweep.jobs}
    is_grid = len(sweep.jobs[0].coordinates) > 1 and None not in last_values
    return len(last_values) if is_grid and len(last_values) <= _WIDEST_GRID else None


def _pages(jobs: list[Entry], columns: int | None) -> Iterator[tuple[str, list[Entry]]]:
    """Cut the jobs into pages of whole rows, each with the suffix of its files' names."""
    size = _PAGE // columns * columns if columns else _PAGE
    for number, start in enumerate(range(0, len(jobs), size), 1):
        yield (f"_{number}" if number > 1 else ""), jobs[start : start + size]
