"""How few bits of an image does a classifier need? Test error against the rate of a bottleneck."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.errors import UserError
from ibrun.plane.captions import plane_caption
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.style import GREY, legend_above, panels, plain_ticks, series_colours
from ibrun.results.index import label
from ibrun.results.run import Run
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study
from ibrun.training.objectives.vib import Vib

# Alemi et al. (2017) report these errors for a dense 784-1024-1024 encoder and a T of 256 dimensions, with twelve draws
# of T. Our network is much smaller and convolutional, so the published errors only give the scale.
PUBLISHED = (
    {"run": "Alemi's notebook", "beta": 1000.0, "error": 0.0118},
    {"run": "Alemi et al.'s paper", "beta": 1000.0, "error": 0.0113},
)

_BOTTLENECK_KEYS = ("objective", "objective.beta")


@dataclass(frozen=True, kw_only=True)
class MnistVib(Study):
    """Gives each network's test error, and its rate in bits if it has a bottleneck. Errors are fractions.

    The rate is the cost of one draw of T, so it goes with ``single_draw_error``. The column ``error`` averages the
    predictions of twelve draws, which together hold more than the rate. The summary has each run's means.
    The experiment's settings were chosen on the last 10,000 training images, which were held out for that purpose.
    """

    title: ClassVar[str] = "Error against rate"
    further_tables: ClassVar[tuple[str, ...]] = ("published", SUMMARY)

    def check_job(self, task: Plane, setup: Setup) -> None:
        if setup.measured_on != "test":
            raise UserError("mnist_vib sets the test error against the rate on the same rows. Use measure.data=test.")

    def tabulate(self, run: Run) -> pd.DataFrame:
        final = run.final
        objective = run.task.objective
        has_bottleneck = isinstance(objective, Vib)

        # Without a bottleneck every draw is the same.
        single_draw_accuracy = final.single_draw_accuracy if has_bottleneck else final.test_accuracy
        columns = {
            "label": label({key: value for key, value in run.coordinates.items() if key not in _BOTTLENECK_KEYS}),
            "network": run.networks,
            "beta": objective.beta if has_bottleneck else np.nan,
            "rate": final.rate.values if has_bottleneck else np.nan,
            "single_draw_error": 1 - single_draw_accuracy.values,
            "error": 1 - final.test_accuracy.values,
        }
        return pd.DataFrame(columns)

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        by_run = tables[MAIN].groupby("run", sort=False, as_index=False)
        summary = by_run.agg(
            networks=("network", "size"),
            beta=("beta", "first"),
            rate=("rate", "mean"),
            single_draw_error=("single_draw_error", "mean"),
            least_single_draw_error=("single_draw_error", "min"),
            most_single_draw_error=("single_draw_error", "max"),
            error=("error", "mean"),
        )

        is_mnist = all(run.task.dataset.name == "mnist" for run in runs)
        published = pd.DataFrame(PUBLISHED if is_mnist else (), columns=["run", "beta", "error"])
        return tables | {SUMMARY: summary, "published": published}

    def draw(self, tables: Tables) -> Figure:
        figure, (axes,) = panels(1)
        series = list(tables.main.groupby("label", sort=False))
        for colour, (name, rows) in zip(series_colours(len(series)), series, strict=True):
            suffix = f", {name}" if name else ""
            _draw_bottlenecks(axes, rows[rows.beta.notna()], colour, suffix)
            _draw_baselines(axes, rows[rows.beta.isna()], colour if len(series) > 1 else GREY, suffix)

        axes.set(xlabel="rate of one draw of T (bits)", ylabel="test error from one draw (%)", xscale="log")
        axes.margins(x=0.1, y=0.15)
        plain_ticks(axes.xaxis)
        legend_above(figure, [axes])
        return figure

    def figure_caption(self, runs: list[Run]) -> str:
        """Leave out the estimators, as the figure shows none of their numbers."""
        return plane_caption([run.results for run in runs], without=["estimator"])


def _draw_bottlenecks(axes: Axes, rows: pd.DataFrame, colour: Any, suffix: str) -> None:
    """Draw each network as a dot, and join the means of the βs."""
    if rows.empty:
        return
    means = rows.groupby("beta")[["rate", "single_draw_error"]].mean()
    errors = 100 * means.single_draw_error
    axes.plot(rows.rate, 100 * rows.single_draw_error, ".", color=colour, alpha=0.5)
    axes.plot(means.rate, errors, "o-", color=colour, label=f"bottleneck: each network, and the mean{suffix}")
    for beta, place in zip(means.index, zip(means.rate, errors, strict=True), strict=True):
        axes.annotate(f"β = {beta:g}", place, (5, 5), textcoords="offset points", fontsize=8)


def _draw_baselines(axes: Axes, rows: pd.DataFrame, colour: Any, suffix: str) -> None:
    """Draw networks without a bottleneck, which have no rate, as a line for their mean in a band for their range."""
    for _, networks in rows.groupby("run"):
        errors = 100 * networks.error
        axes.axhspan(errors.min(), errors.max(), color=colour, alpha=0.15, linewidth=0)
        axes.axhline(errors.mean(), color=colour, label=f"no bottleneck: mean and range{suffix}")
