"""A control: how the weights move in gradient descent, which has no gradient noise and so no diffusion."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes

from ibrun.plotting.style import GREY, note
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim
from ibrun.studies.common.tables import MAIN, Tables, for_each_run
from ibrun.studies.weight_diffusion import FREE_DIFFUSION, WeightDiffusion, displacement, late_power_law


@dataclass(frozen=True, kw_only=True)
class FullBatch(WeightDiffusion):
    """Fits the exponent of the study weight_diffusion from every starting epoch, as there is no transition here."""

    title: ClassVar[str] = "The weights' distance without gradient noise"
    note: ClassVar[str] = (
        "At full batch an epoch is one step. The control takes each network's exponent from the step at which the "
        "same network has its transition when it trains in batches."
    )
    further_tables: ClassVar[tuple[str, ...]] = ()
    claims: ClassVar[tuple[Claim, ...]] = ()

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        epochs = run.weight_epochs
        rows = []
        for network in run.networks:
            for start in range(1, len(epochs) - 1):
                elapsed, distance = displacement(run, network, start)
                rows.append((network, epochs[start], float(late_power_law(elapsed, distance, epochs[start]).exponent)))
        return {MAIN: pd.DataFrame(rows, columns=["network", "start_epoch", "exponent"]).dropna()}

    @for_each_run(panel_count=1)
    def draw(self, tables: Tables, axes: Axes) -> None:
        """Draw one run's exponent against the epoch from which the distance is measured."""
        axes.set(xlabel="epoch from which the distance is measured", ylabel="exponent of distance against time")
        if tables.main.empty:
            note(axes, "The run is too short for a fit. Train for more epochs.")
            return

        by_start = tables.main.groupby("start_epoch").exponent
        median = by_start.median()
        axes.plot(median.index, median, label="median, and 10% to 90%")
        axes.fill_between(median.index, by_start.quantile(0.1), by_start.quantile(0.9), alpha=0.2, linewidth=0)
        axes.axhline(FREE_DIFFUSION, linestyle=":", color=GREY, label="free diffusion: ½")
        axes.set(xscale="log")
