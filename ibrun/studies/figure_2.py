"""The paper's Figure 2: every network's layers at three moments of training."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import draw_networks, frame_plane, mark_printed
from ibrun.plane.paths import network_points
from ibrun.plotting.style import epoch_name, legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import (
    RISE_AND_FALL,
    from_results,
    noiseless,
    only_run,
    over_networks,
    rise_and_fall,
    unfitted,
    with_shuffled_labels,
)
from ibrun.studies.common.printed import PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables
from ibrun.studies.study import Study
from ibrun.training.schedule import at_shares

MOMENTS = (0, 0.04, 0.9)  # These shares of a run's length are epochs 0, 400 and 9000 of the paper's 10,000.

PRINTED_POINTS = (
    PrintedLayers(0, [(2.4, 0.02), (8.3, 0.20), (11, 0.65), (11.9, 0.96)]),
    PrintedLayers(400, [(4.4, 0.69), (7.8, 0.80), (10.3, 0.94), (11.9, 1)]),
    PrintedLayers(9000, [(1.1, 0.98), (1.7, 0.98), (3.5, 0.99)]),
)


def _share_compressing(run: Run) -> Evidence:
    """Measure the share of the epochs that follow each network's onset, which is 0 for one that has none."""
    share = 1 - phases.onset(run.results) / int(run.results.epoch[-1])
    return over_networks(share.fillna(0), unfitted(run))


def _noiseless_compression(run: Run) -> Evidence:
    """Measure the bits that the output compresses without gradient noise."""
    obstacle = "the run is not at full batch" if phases.has_gradient_noise(run.results) else unfitted(run)
    return over_networks(phases.compression(run.results).isel(layer=-1), obstacle)


def _noisy_compression(_: Experiment, in_batches: Experiment) -> Evidence:
    """Measure the bits that the output compresses with gradient noise."""
    run = only_run(in_batches.runs)
    return over_networks(phases.compression(run.results).isel(layer=-1), noiseless(run) or unfitted(run))


@dataclass(frozen=True, kw_only=True)
class Figure2(Study):
    """Shows the networks before training, at the turn of their paths, and near the end.

    The main table has every network's layers at those moments, and "printed" sets their means beside the paper's.

    The two phases are said to come from learning a rule, so their control has shuffled labels. The claim that
    compression needs gradient noise is tested at full batch, and its control is the experiment figure_4, which trains
    in batches.
    """

    title: ClassVar[str] = "Figure 2. Every network's layers at three moments"
    further_tables: ClassVar[tuple[str, ...]] = (PRINTED,)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=1,
            statement="Training has two phases: fitting, then compression",
            measure=RISE_AND_FALL,
            low=0.5,
            paper="2.4",
            evidence=from_results(rise_and_fall),
            control=with_shuffled_labels(rise_and_fall, protocol="published"),
        ),
        Claim(
            number=2,
            statement="Most epochs are spent compressing",
            measure="Share of the epochs that follow the onset",
            low=0.5,
            paper="0.96",
            evidence=from_results(_share_compressing),
            control=with_shuffled_labels(_share_compressing, protocol="published"),
        ),
        Claim(
            number=7,
            statement="Gradient noise is needed for compression",
            measure="Bits that the output compresses at full batch",
            high=0.5,
            paper="none expected",
            evidence=from_results(_noiseless_compression),
            control=Control(name="SGD in batches", evidence=_noisy_compression, experiment="figure_4"),
        ),
    )

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        positions = at_shares(run.results.epoch.values, MOMENTS)
        return {MAIN: network_points(run, positions), PRINTED: beside_printed(PRINTED_POINTS, run)}

    def draw(self, tables: Tables) -> Figure:
        moments = tables.main.groupby(["run", "epoch"], sort=False)
        figure, grid = panels(len(moments), min(len(MOMENTS), len(moments)))
        for axes, ((label, epoch), points) in zip(grid, moments, strict=True):
            printed = tables.of_run(label)[PRINTED]
            draw_networks(axes, points)
            frame_plane(axes, points, whole=tables.main)
            mark_printed(axes, printed[printed.epoch == epoch])
            axes.set_title(f"{label}  {epoch_name(points.epoch.iloc[0])}".strip())
        legend_above(figure, grid)
        return figure
