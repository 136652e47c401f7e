"""The paper's Figure 3: mean paths in the plane for small, medium and large samples."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run, draw_planes
from ibrun.plane.paths import mean_paths
from ibrun.plotting.style import legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import last_hidden, over_networks, unfitted
from ibrun.studies.common.printed import TURN, PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables, mark_each_run
from ibrun.studies.study import Study

SMALL_SAMPLE = 0.1  # A sample is small if it has at most this share of the data.

PRINTED_POINTS = (
    PrintedLayers(10_000, [(1.2, 0.47), (2.1, 0.56), (4.8, 0.74), (9.9, 0.98)], fraction=0.05),
    PrintedLayers(10_000, [(1.1, 0.83), (1.5, 0.87), (3.4, 0.95), (8.4, 1)], fraction=0.45),
    PrintedLayers(10_000, [(1.1, 0.98), (1.8, 0.98), (3.8, 0.99), (10.4, 1)]),
    PrintedLayers(TURN, [(4.8, 0.65), (8.7, 0.80), (10.9, 0.93)]),
)


def _label_information_lost(run: Run, obstacle: str) -> Evidence:
    """Measure how far the last hidden layer's I(T;Y) falls from its peak."""
    if run.results.attrs.get("bounds"):
        obstacle = "a lower bound on I(T;Y) cannot show that it falls"
    return over_networks(last_hidden(phases.compression(run.results, "mi_ty")), obstacle or unfitted(run))


def _lost_on_smallest_sample(runs: list[Run], _: Tables) -> Evidence:
    """Measure the label information that the run with the smallest sample loses."""
    smallest = min(runs, key=lambda run: run.results.attrs["train_examples"])
    is_small = smallest.settings["sample"]["fraction"] <= SMALL_SAMPLE
    return _label_information_lost(smallest, "" if is_small else "the smallest sample is not small")


def _lost_on_largest_sample(own: Experiment, _: Experiment) -> Evidence:
    """Measure the label information that the run with the largest sample loses."""
    largest = max(own.runs, key=lambda run: run.results.attrs["train_examples"])
    is_small = largest.settings["sample"]["fraction"] <= SMALL_SAMPLE
    return _label_information_lost(largest, "the largest sample is small too" if is_small else "")


@dataclass(frozen=True, kw_only=True)
class Figure3(Study):
    """Shows whether compression costs label information when the sample is small.

    The main table has the layers' mean paths, and "printed" sets them beside the paper's points. The claim is decided
    on the smallest sample, and its control is the largest sample.
    """

    title: ClassVar[str] = "Figure 3. Mean paths by sample size"
    further_tables: ClassVar[tuple[str, ...]] = (PRINTED,)
    printed_points: ClassVar[tuple[PrintedLayers, ...]] = PRINTED_POINTS
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=9,
            statement="Small samples lose label information as they compress",
            measure="Fall of the last hidden layer's I(T;Y) from its peak, on the smallest sample, bits",
            low=0.05,
            paper="ends at 0.56, against 0.98 on 85%",
            evidence=_lost_on_smallest_sample,
            control=Control(name="the largest sample", evidence=_lost_on_largest_sample),
        ),
    )

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        return {MAIN: mean_paths(run), PRINTED: beside_printed(self.printed_points, run)}

    def draw(self, tables: Tables) -> Figure:
        figure, grid = panels(len(by_run(tables.main)))
        draw_planes(figure, grid, tables.main)
        mark_each_run(grid, tables)
        legend_above(figure, grid)
        return figure
