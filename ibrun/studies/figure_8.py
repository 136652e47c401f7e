"""The paper's Figure 8: paths and gradients for a rule without symmetry."""

import math
from dataclasses import dataclass, replace
from itertools import batched
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import by_run, draw_planes
from ibrun.plane.paths import mean_paths
from ibrun.plotting.style import GREY, legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import RISE_AND_FALL, only_run, rise_and_fall, with_shuffled_labels
from ibrun.studies.common.printed import (
    MEAN,
    TURN,
    PrintedLayers,
    beside_printed,
    both_gradient_paths,
    draw_side_by_side,
    is_printed_setup,
)
from ibrun.studies.common.tables import MAIN, PRINTED, Tables, mark_each_run, planes_over_gradients
from ibrun.studies.study import Study

_DATASET = "committee_12bit"

# The final I(T;Y) cannot be read from the printed figure.
PRINTED_POINTS = (
    PrintedLayers(TURN, [(4.9, 0.8)], dataset=_DATASET),
    PrintedLayers(10_000, [(mi_xt, math.nan) for mi_xt in (1.0, 1.4, 2.5, 8.8, 12)], dataset=_DATASET),
)


def _two_phases_without_symmetry(runs: list[Run], _: Tables) -> Evidence:
    """Measure the rise and fall of the output's I(X;T), under the protocol of the printed figure if that was run."""
    published = [run for run in runs if run.settings["protocol"] == "published"]
    run = only_run(published or runs)
    evidence = rise_and_fall(run)
    if run.settings["dataset"].get("name", "").startswith("symmetric"):
        return replace(evidence, obstacle="the rule that was run is symmetric")
    return evidence


@dataclass(frozen=True, kw_only=True)
class Figure8(Study):
    """Shows whether the two phases depend on the symmetry of the paper's main task.

    A committee machine gives the labels. The main table has the mean paths, and "gradients" has the curves of Figure 4.
    The control shares the main task's shuffled labels, because both tasks have the same inputs.
    """

    title: ClassVar[str] = "Figure 8. A rule without symmetry"
    note: ClassVar[str] = (
        "As in Figure 4, the authors' code draws a variance under the name STD, summed over layers. It has this "
        "figure's axis label and limits; that it drew the figure is our inference."
    )
    shows_gradients: ClassVar[bool] = True
    further_tables: ClassVar[tuple[str, ...]] = ("gradients", PRINTED)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=13,
            statement="A rule without symmetry behaves alike",
            measure=RISE_AND_FALL,
            low=0.5,
            paper="falls from 4.9 to 1.0",
            evidence=_two_phases_without_symmetry,
            control=with_shuffled_labels(rise_and_fall, protocol="published"),
        ),
    )

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        gradients = both_gradient_paths(run).assign(printed_setup=is_printed_setup(run, dataset=_DATASET))
        return {MAIN: mean_paths(run), "gradients": gradients, PRINTED: beside_printed(PRINTED_POINTS, run)}

    def draw(self, tables: Tables) -> Figure:
        """Draw each run's plane, and then the gradients in both ways for each run that has gradient noise."""
        table = tables["gradients"]
        noisy = by_run(table[table.gradient_noise])
        if not noisy or MEAN not in table:  # Format 1 has only the true statistics.
            return planes_over_gradients(tables, printed=True)

        # The planes fill whole rows of two, so that each run's pair of gradient panels has a row.
        planes = len(by_run(table))
        plane_cells = planes + planes % 2
        figure, grid = panels(plane_cells + 2 * len(noisy), columns=2, size=(4.6, 3.9))
        draw_planes(figure, grid[:planes], tables.main)
        mark_each_run(grid[:planes], tables)
        for spare in grid[planes:plane_cells]:
            spare.set_visible(False)

        pairs = batched(grid[plane_cells:], 2, strict=True)
        for (label, rows), (as_printed, as_described) in zip(noisy, pairs, strict=True):
            draw_side_by_side(as_printed, as_described, rows, label)
            if rows.printed_setup.all():
                _mark_printed_events(as_printed)
        legend_above(figure, grid)
        return figure


def _mark_printed_events(axes: Axes) -> None:
    """Mark the epochs of the printed mean's bump, and of the collapse of all the printed curves."""
    height = 0.11  # This share of the axes' height lies just above the names of the phases.
    by_epoch = axes.get_xaxis_transform()
    axes.plot(150, height, "^", color="black", transform=by_epoch, label="printed bump of the mean")
    axes.plot((2000, 4000), (height, height), color=GREY, lw=5, transform=by_epoch, label="printed collapse")
