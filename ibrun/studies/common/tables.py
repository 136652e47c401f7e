"""A study's stored tables, and the arrangements of panels in which several studies draw them."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import by_run, draw_planes, mark_printed
from ibrun.plane.figures.training import draw_moments
from ibrun.plotting.style import legend_above, panels
from ibrun.plotting.tables import read_csv
from ibrun.results.format_1 import migrate_table
from ibrun.results.index import Sweep

MAIN = "main"
SUMMARY = "summary"  # The terminal and the report show this table.
PRINTED = "printed"  # This table sets our points beside the paper's.


class Tables:
    """A study's tables: ``tables.main``, and any other as ``tables["summary"]``."""

    def __init__(self, read: Callable[[str], pd.DataFrame]) -> None:
        self._read = cache(read)

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._read(name)

    @property
    def main(self) -> pd.DataFrame:
        """The table that every study has."""
        return self[MAIN]

    def of_run(self, label: str, column: str = "run") -> Tables:
        """Return the same tables with only the rows of one run, or of the runs that share a label in another column."""
        return Tables(lambda name: self[name][self[name][column] == label])


def table_file(sweep: Sweep, name: str) -> str:
    """Name the file of one of a study's tables."""
    return f"{sweep.stem}.csv" if name == MAIN else f"{sweep.stem}_{name}.csv"


def stored_tables(folder: Path, sweep: Sweep) -> Tables:
    """Open the tables of a sweep's study. Each file is read when it is first asked for."""
    return Tables(lambda name: migrate_table(read_csv(folder / table_file(sweep, name))))


def for_each_run(panel_count: int) -> Callable[[Callable[..., None]], Callable[[Any, Tables], Figure]]:
    """Decorate a study's ``draw`` that fills the panels of one run, so that it returns the figure of all runs.

    The method is called for each run, with that run's rows of the tables and ``panel_count`` axes.
    """

    def decorate(draw_run: Callable[..., None]) -> Callable[[Any, Tables], Figure]:
        def draw(study: Any, tables: Tables) -> Figure:
            labels = [label for label, _ in by_run(tables.main)] or [""]
            columns = panel_count if panel_count > 1 else None
            figure, grid = panels(panel_count * len(labels), columns, (4.6, 3.8), least=(2.6, 2.0))
            for label, own_panels in zip(labels, batched(grid, panel_count, strict=True), strict=True):
                own_panels[0].set_title(label)
                draw_run(study, tables.of_run(label), *own_panels)
            legend_above(figure, grid)
            return figure

        return draw

    return decorate


def planes_over_gradients(tables: Tables, *, printed: bool) -> Figure:
    """Draw each run's mean paths above its table "gradients", and the paper's points if ``printed``."""
    runs = by_run(tables["gradients"])
    figure, grid = panels(2 * len(runs), len(runs), (4.6, 3.6))
    above = grid[: len(runs)]
    draw_planes(figure, above, tables.main)
    if printed:
        mark_each_run(above, tables)
    for axes, (_, rows) in zip(grid[len(runs) :], runs, strict=True):
        draw_moments(axes, rows)
    legend_above(figure, grid)
    return figure


def mark_each_run(grid: Sequence[Axes], tables: Tables) -> None:
    """Mark the printed points in each run's plane."""
    for axes, (label, _) in zip(grid, by_run(tables.main), strict=True):
        mark_printed(axes, tables.of_run(label)[PRINTED])
