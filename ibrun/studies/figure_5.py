"""The paper's Figure 5: mean paths in the plane for one to six hidden layers."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.paths import mean_paths
from ibrun.results.run import Run
from ibrun.studies.common.printed import PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables, planes_beside_printed
from ibrun.studies.study import Study

# These are the output's final points at each depth.
PRINTED_POINTS = (
    PrintedLayers(10_000, [(2.7, 0.63)], fraction=0.8, widths=(12, 2), nats=True),
    PrintedLayers(10_000, [(1.6, 0.67)], fraction=0.8, widths=(12, 10, 2), nats=True),
    PrintedLayers(10_000, [(1.1, 0.68)], fraction=0.8, widths=(12, 10, 8, 2), nats=True),
    PrintedLayers(10_000, [(0.9, 0.69)], fraction=0.8, widths=(12, 10, 8, 6, 2), nats=True),
    PrintedLayers(10_000, [(0.7, 0.68)], fraction=0.8, widths=(12, 10, 8, 6, 4, 2), nats=True),
    PrintedLayers(10_000, [(0.7, 0.67)], fraction=0.8, widths=(12, 10, 8, 6, 4, 2, 2), nats=True),
)


@dataclass(frozen=True, kw_only=True)
class Figure5(Study):
    """Shows how further hidden layers change the paths.

    The main table has the layers' mean paths, and "printed" sets them beside the paper's points, converted from nats.
    """

    title: ClassVar[str] = "Figure 5. Mean paths by depth"
    note: ClassVar[str] = (
        "The rate of protocol=fitted_figure_5 was chosen to match the printed points, so their agreement is no "
        "independent evidence. The claim about depth uses depth_time, at the rate of protocol=published."
    )
    further_tables: ClassVar[tuple[str, ...]] = (PRINTED,)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        return {MAIN: mean_paths(run), PRINTED: beside_printed(PRINTED_POINTS, run)}

    def draw(self, tables: Tables) -> Figure:
        return planes_beside_printed(tables)
