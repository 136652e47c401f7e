"""The files that compare jobs, for a sweep and for ``ibrun compare``.

Both get the same table and the same figure of outcomes. A sweep's planes stand side by side, while ``ibrun compare``
lays its jobs over one another and adds the differences between them.
"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.compare.figures import bounds_remark, curves, is_plane_sweep, label_row, outcomes
from ibrun.compare.table import differences_text, differing_settings, outcome_differences, outcome_table, settings_text
from ibrun.errors import UserError
from ibrun.plane.analysis import open_runs
from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures.plane import overlay_planes, planes
from ibrun.plane.figures.training import learning_overlay, overlay_snr, with_comparable_gradients
from ibrun.plane.paths import mean_paths, stacked
from ibrun.plane.phases import prepared
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.rendering import Drawing, figure_files, render
from ibrun.plotting.settings import drawing_with, figure_settings
from ibrun.plotting.style import column_count, single_panel, styled
from ibrun.plotting.tables import csv_bytes, text_table
from ibrun.results.files import Files, checksum, locked, slug
from ibrun.results.index import Entry, Index, OutputFolder, Sweep, label
from ibrun.results.load import by_name, open_jobs
from ibrun.results.run import RUN, Run
from ibrun.results.stored import RESULTS
from ibrun.runner.job import CommandSettings
from ibrun.runner.task import Summary, presentation_of

_MOST_JOBS = 16  # More colours than this cannot be told apart.
_JOBS_PER_PAGE = 36
_TABLES = ("settings.csv", "comparison.csv", "differences.csv")
_FIGURES = ("information_plane", "gradient_snr", "learning_curves", "outcomes")
_PRINTED = ("networks", "test_accuracy", "transition_epoch", "onset_epoch", "output_mi_xt", "output_mi_ty")


@styled
def compare_sweep(folder: Path, sweep: Sweep, stem: str, summaries: dict[str, Summary]) -> Files:
    """Make a sweep's table, its planes side by side if its jobs have planes, and a figure of its outcomes."""
    jobs = [job for job in sweep.jobs if job.folder in summaries]
    table = outcome_table(jobs, summaries)
    files = {f"{stem}.csv": csv_bytes(table)}
    if not figure_settings().formats:
        return files

    # Curves show the whole sweep. Without curves, each page of planes gets a figure of its own jobs' outcomes.
    keys = list(jobs[0].coordinates)
    along = curves_of(jobs)
    if along:
        figure = curves(table.drop(columns=[key for key in keys if key != along.key]), *along)
        runs = open_runs(folder, replace(sweep, jobs=jobs))
        files |= _render_outcomes(figure, table, runs, f"{stem}_outcomes" if runs else stem)

    grid = grid_of(sweep.jobs)
    for suffix, page in _pages(jobs, grid):
        runs = open_runs(folder, replace(sweep, jobs=page))
        if not along:
            table = outcome_table(page, summaries).drop(columns=keys)
            figure = outcomes(table, [label(job.coordinates) for job in page])
            files |= _render_outcomes(figure, table, runs, f"{stem}_outcomes{suffix}" if runs else stem + suffix)
        if runs:
            is_full = len(jobs) == len(sweep.jobs) and len(runs) == len(page)
            figure = planes(stacked(mean_paths, runs), grid.columns if grid and is_full else None)
            if grid and is_full and column_count(figure.axes) == grid.columns:
                _label_grid(figure.axes[: len(page)], page, grid)
            files |= render(Drawing(figure, plane_caption([run.results for run in runs])), stem + suffix)
    return files


def compare_folders(command: str, folders: list[Path], experiment: str | None, settings: CommandSettings) -> None:
    """Do ``ibrun compare``: write the tables and figures that compare these folders, and print the tables."""
    named = by_name(folders)

    # The checksum of the paths tells apart comparisons of different folders that have the same names.
    digest = checksum(repr([str(path) for path in named.values()]).encode())[:6]
    output = Path(settings.output or f"outputs/{slug(','.join(['compare', *named]))}-{digest}").expanduser()

    with drawing_with(settings.figure):
        figures = [name for stem in _FIGURES for name in figure_files(stem)]
        _comparison_folder(output).check_free([*_TABLES, *figures])
        runs = _labelled(open_jobs(named, experiment))
        differing = differing_settings(runs)
        table = _summarised(runs)
        is_plane = is_plane_sweep(table)

        files = {"settings.csv": csv_bytes(differing), "comparison.csv": csv_bytes(table)}
        if is_plane:
            differences = outcome_differences(runs)
            files["differences.csv"] = csv_bytes(differences)
        if settings.figure.formats:
            files |= _draw_overlays(runs, table)

    with locked(output):
        folder = _comparison_folder(output)  # Another command may have started here meanwhile.
        folder.index = Index(command, [], files=folder.index.files)
        folder.write(files)

    print(settings_text(differing), end="\n\n")
    print(text_table(table[[RUN, *_PRINTED]] if is_plane else table.drop(columns="folder"), intervals=False))
    if is_plane and len(differences):
        print(f"\n{differences_text(differences)}")
        if remark := bounds_remark(table):
            print(f"Note that {remark}. A difference of bounds is no bound.")
    print(f"Files are in {os.path.normpath(output)}")


def _comparison_folder(output: Path) -> OutputFolder:
    """Open the folder for a comparison, and refuse one that holds a run's results."""
    folder = OutputFolder(output)
    if folder.index.sweeps or (output / RESULTS).exists():
        raise UserError(f"{output} holds a run's results. Give the comparison a folder of its own: output=DIR.")
    return folder


def _labelled(opened: list[Run]) -> dict[str, Run]:
    """Keep each job once, under a label of its own, and refuse too few or too many."""
    jobs: dict[Path, Run] = {}
    for job in opened:
        jobs.setdefault(job.folder, job)

    if len(jobs) < 2:
        raise UserError("There is only one job to compare. Give two or more: ibrun compare DIR DIR.")
    if len(jobs) > _MOST_JOBS:
        raise UserError(
            f"These folders hold {len(jobs)} jobs, and a comparison shows at most {_MOST_JOBS}. "
            "Name some of the jobs' own folders."
        )
    return {job.label: job for job in jobs.values()}


def _summarised(runs: dict[str, Run]) -> pd.DataFrame:
    """Summarise each run, and return the table of outcomes with the runs' labels in place of swept keys."""
    summaries = {}
    for run in runs.values():
        task = run.settings["task"]
        summary = summaries[str(run.folder)] = {"task": task} | presentation_of(task).summarise(run.results)
        if "failure" in summary:
            raise UserError(f"{run.folder} cannot be compared, so leave it out. {summary['failure']}")
    return outcome_table([Entry(str(run.folder), {RUN: name}) for name, run in runs.items()], summaries)


@styled
def _draw_overlays(labelled: dict[str, Run], table: pd.DataFrame) -> Files:
    """Draw the runs' outcomes, and if they have planes, the runs over one another."""
    runs = [replace(run, results=prepared(run.results)) for run in labelled.values() if is_plane_sweep(table)]
    files = _render_outcomes(outcomes(table.drop(columns=[RUN, "folder"]), list(labelled)), table, runs, "outcomes")
    if runs:
        caption = plane_caption([run.results for run in runs])
        files |= render(Drawing(single_panel(overlay_planes, runs), caption), "information_plane")
        files |= render(Drawing(learning_overlay(runs), caption), "learning_curves")

        runs = with_comparable_gradients(runs)
        caption = gradient_caption([run.results for run in runs])
        files |= render(Drawing(single_panel(overlay_snr, runs), caption), "gradient_snr")
    return files


def _render_outcomes(figure: Figure, table: pd.DataFrame, runs: list[Run], stem: str) -> Files:
    """Return the files of a figure of outcomes. The ``runs`` are the jobs that have planes, and give the caption."""
    facts = [plane_caption([run.results for run in runs]), bounds_remark(table), "bars: 95% intervals"] if runs else []
    return render(Drawing(figure, SEPARATOR.join(filter(None, facts))), stem)


def is_compared(index: Index, sweep: Sweep) -> bool:
    """Say whether a sweep gets a comparison. A paper's sweeps get its report instead."""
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


def _pages(jobs: list[Entry], grid: PanelGrid | None) -> Iterator[tuple[str, list[Entry]]]:
    """Cut the jobs into pages of whole rows, each with the suffix of its files' names."""
    size = _JOBS_PER_PAGE // grid.columns * grid.columns if grid else _JOBS_PER_PAGE
    for number, start in enumerate(range(0, len(jobs), size), 1):
        yield (f"_{number}" if number > 1 else ""), jobs[start : start + size]


class PanelGrid(NamedTuple):
    """A grid whose columns run through the values of the last keys, and whose rows through those of the others."""

    columns: int
    across: list[str]  # the keys that change along a row


class CurveLayout(NamedTuple):
    """The key on the x axis, and for each job the names of its curve and of its row of panels."""

    key: str
    lines: list[str]
    rows: list[str]


def grid_of(jobs: Sequence[Entry]) -> PanelGrid | None:
    """Return the most nearly square grid of up to 8 columns that the jobs fill in their order, or else None."""
    keys = list(jobs[0].coordinates)
    grids = []
    for first_across in range(1, len(keys)):
        down, across = keys[:first_across], keys[first_across:]
        cells = [(_label(job, down), _label(job, across)) for job in jobs]
        rows = dict.fromkeys(row for row, _ in cells)
        columns = dict.fromkeys(column for _, column in cells)
        if cells == list(product(rows, columns)) and len(columns) <= 8:
            grids.append(PanelGrid(len(columns), across))

    # Of two grids that are equally square, the wider comes first.
    return min(grids, key=lambda grid: round(abs(math.log(grid.columns**2 / len(jobs))), 9), default=None)


def _label_grid(panels: Sequence[Axes], jobs: Sequence[Entry], grid: PanelGrid) -> None:
    """Name each column above and each row at its right, and keep the axes' labels only at the grid's edges."""
    for position, (axes, job) in enumerate(zip(panels, jobs, strict=True)):
        row, column = divmod(position, grid.columns)
        axes.set_title(_label(job, grid.across).replace(", ", "\n") if row == 0 else "")
        axes.label_outer()
        if column == grid.columns - 1:
            label_row(axes, _label(job, [key for key in job.coordinates if key not in grid.across]))


def curves_of(jobs: Sequence[Entry]) -> CurveLayout | None:
    """Lay the jobs along curves, or return None if no key is numeric or the curves would be too many to read.

    The numeric key with the most values goes on the x axis. The last of the other keys gives up to 8 curves in a
    panel, and the remaining keys give up to 6 rows of panels.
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
    if len(set(lines)) > 8 or len(set(rows)) > 6:
        return None
    return CurveLayout(key, lines, rows)


def _is_number(value: object) -> bool:
    """Say whether a swept value has a place on an axis."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _label(job: Entry, keys: Sequence[str]) -> str:
    """Name a job by some of its keys."""
    return label({key: job.coordinates[key] for key in keys})
