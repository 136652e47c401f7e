"""The paper's Figure 7: converged layers for samples of many sizes."""

from dataclasses import dataclass
from typing import ClassVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import by_run, frame_plane, label_ends, mark_printed
from ibrun.plane.paths import end_points
from ibrun.plotting.style import panels
from ibrun.studies.common.printed import PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables
from ibrun.studies.common.trained import TrainedRun
from ibrun.studies.study import Study

PRINTED_POINTS = (
    PrintedLayers(10_000, [(1.35, 0.27), (3.0, 0.38), (5.3, 0.52)], fraction=0.03, nats=True),
    PrintedLayers(10_000, [(1.35, 0.65), (2.8, 0.675), (5.3, 0.69)], nats=True),
)


@dataclass(frozen=True, kw_only=True)
class Figure7(Study):
    """Shows where the layers end, with a line for each sample size."""

    name: ClassVar[str] = "figure_7"
    title: ClassVar[str] = "Figure 7. Converged layers by sample size"
    further_tables: ClassVar[tuple[str, ...]] = (PRINTED,)

    def tabulate(self, run: TrainedRun) -> dict[str, pd.DataFrame]:
        ends = end_points(run).assign(fraction=run.task.sample.fraction)
        return {MAIN: ends, PRINTED: beside_printed(PRINTED_POINTS, run)}

    def draw(self, tables: Tables) -> Figure:
        table = tables.main
        figure, (axes,) = panels(1)
        frame_plane(axes, table, whole=table)

        runs = by_run(table)
        told_by_fraction = table.fraction.nunique() == len(runs)
        colours = mpl.colormaps["viridis"](np.linspace(0.9, 0, len(runs)))
        for colour, (label, rows) in zip(colours, runs, strict=True):
            name = f"{100 * rows.fraction.iloc[0]:g}% of the data" if told_by_fraction else label
            axes.plot(rows.mi_xt, rows.mi_ty, "o-", color=colour, label=name)

        largest_sample = table.run[table.fraction.idxmax()]
        label_ends(axes, table[table.run == largest_sample])
        mark_printed(axes, tables[PRINTED])
        axes.legend(loc="lower right", bbox_to_anchor=(0.93, 0), ncols=2)
        return figure
