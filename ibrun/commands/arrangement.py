"""How a sweep's keys are laid out in its figures: across and down a grid of planes, or along curves."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

from matplotlib.axes import Axes

from ibrun.plotting.curves import label_row
from ibrun.runner.index import Coordinates, Entry, label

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
