"""The paper's Figure 7: the layers' final points for samples of many sizes."""

from dataclasses import dataclass
from typing import ClassVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import by_run, frame_plane, label_ends, mark_printed
from ibrun.plane.paths import end_points
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.style import legend_above, panels, series_colours
from ibrun.results.run import Run
from ibrun.studies.common.printed import END, PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables
from ibrun.studies.study import Study

PRINTED_POINTS = (
    PrintedLayers(END, [(1.35, 0.27), (3.0, 0.38), (5.3, 0.52)], fraction=0.03, nats=True),
    PrintedLayers(END, [(1.35, 0.65), (2.8, 0.675), (5.3, 0.69)], nats=True),
)

# These are the colours of viridis, without its palest yellow.
_FRACTION_COLOURS = ListedColormap(mpl.colormaps["viridis"](np.linspace(0.92, 0, 256)))


@dataclass(frozen=True, kw_only=True)
class Figure7(Study):
    """Shows where the layers end, with a line for each sample size.

    The main table has the layers' final means, and "printed" has the paper's points, converted from nats.
    """

    title: ClassVar[str] = "Figure 7. Trained layers by sample size"
    note: ClassVar[str] = (
        "The printed figure states no number of epochs. That of protocol=fitted_figure_7 was chosen to match the "
        "printed points, so their agreement is no independent evidence. No claim uses these runs."
    )
    further_tables: ClassVar[tuple[str, ...]] = (PRINTED,)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        ends = end_points(run).assign(fraction=run.task.sample.fraction)
        return {MAIN: ends, PRINTED: beside_printed(PRINTED_POINTS, run)}

    def figure_caption(self, runs: list[Run]) -> str:
        """Add the length of training, which no axis shows here. Where lengths differ, the usual caption has them."""
        lengths = {int(run.results.epoch[-1]) for run in runs}
        usual = super().figure_caption(runs)
        return f"{usual}{SEPARATOR}after {lengths.pop():,} epochs" if len(lengths) == 1 else usual

    def draw(self, tables: Tables) -> Figure:
        table = tables.main
        figure, (axes,) = panels(1)
        frame_plane(axes, table, whole=table)

        runs = by_run(table)
        if table.fraction.nunique() == len(runs) > 1:
            percent = 100 * table.fraction
            scale = ScalarMappable(Normalize(percent.min(), percent.max()), _FRACTION_COLOURS)
            for share, rows in table.groupby(percent):
                axes.plot(rows.mi_xt, rows.mi_ty, "o-", color=scale.to_rgba(np.array(share)), lw=1, markersize=3.5)
            figure.colorbar(scale, ax=axes, label="training sample (% of the data)", aspect=30, pad=0.02)
        else:
            for colour, (label, rows) in zip(series_colours(len(runs)), runs, strict=True):
                axes.plot(rows.mi_xt, rows.mi_ty, "o-", color=colour, label=label)

        largest_sample = table.run[table.fraction.idxmax()]
        label_ends(axes, table[table.run == largest_sample])
        mark_printed(axes, tables[PRINTED])
        legend_above(figure, [axes])
        return figure
