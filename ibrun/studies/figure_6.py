"""The paper's Figure 6: converged layers beside the IB curve, each with the β that fits it best."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import stats

from ibrun import theory
from ibrun.errors import UserError
from ibrun.plane.figures.plane import frame_plane
from ibrun.plane.paths import end_points, frame
from ibrun.plane.runs import Run
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import bootstrap
from ibrun.plotting.style import MARKERS, layer_name, series_colours
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.curves import curve_bytes, distinct_targets, draw_frontier, frontier_table, solve_curve
from ibrun.studies.common.evidence import of_single_run, over_networks, unfitted
from ibrun.studies.common.layouts import panels_for_each_run
from ibrun.studies.common.tables import MAIN, Tables
from ibrun.studies.common.trained import DOUBLE, FLOAT, TrainedRun
from ibrun.studies.study import Study

_FIT_COPIES = 6  # of the table of divergences, which has a cell for each distinct p(y|x) and each of a layer's codes


def _by_layer(tables: Tables, column: str) -> NDArray[np.float64]:
    """Arrange a column of the table "networks" as (layer, network)."""
    return tables["networks"].pivot(index="layer", columns="network", values=column).to_numpy(float)


@of_single_run
def _distance_to_curve(run: Run, tables: Tables) -> Evidence:
    """Measure the I(T;Y) that each network's farthest layer lacks."""
    return over_networks(_by_layer(tables, "distance").max(axis=0), unfitted(run))


@of_single_run
def _beta_trend(run: Run, tables: Tables) -> Evidence:
    """Measure the rank correlation of β with depth, in each network whose layers differ in β."""
    trends = []
    for betas in _by_layer(tables, "beta").T:
        if len(set(betas[~np.isnan(betas)])) > 1:
            trends.append(stats.kendalltau(np.arange(len(betas)), betas, nan_policy="omit").statistic)

    if not tables.main.soft_labels.all():
        return over_networks(trends, "with hard labels a layer's β is 1 or infinite, and shows no trend")
    return over_networks(trends, unfitted(run))


@dataclass(frozen=True, kw_only=True)
class Figure6(Study):
    """Gives each converged layer's β, and the I(T;Y) that it lacks against the curve at its own I(X;T)."""

    name: ClassVar[str] = "figure_6"
    title: ClassVar[str] = "Figure 6. Converged layers and the IB curve"
    further_tables: ClassVar[tuple[str, ...]] = ("networks", "curve")
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=11,
            statement="Layers end near the IB curve",
            measure="I(T;Y) that the farthest layer lacks, bits",
            high=0.05,
            paper="near 0",
            evidence=_distance_to_curve,
            digits=3,
        ),
        Claim(
            number=12,
            statement="Deeper layers have lower β",
            measure="Kendall's τ of β against depth",
            high=-0.5,
            paper="β falls with depth",
            evidence=_beta_trend,
        ),
    )

    def check_job(self, task: Plane, setup: Setup) -> None:
        from ibrun.estimators.binning import Binning

        if type(setup.estimator) is not Binning:  # a subclass may count other cells than those of its grid
            raise UserError("The study figure_6 fits a layer's β to its equal bins. Use estimator=binning.")

    def memory(self, task: Plane, setup: Setup) -> float:
        activations = 2 * FLOAT * setup.model.unit_edges[-1] * setup.measured_rows
        fit = _FIT_COPIES * DOUBLE * distinct_targets(setup) * setup.measured_rows
        return curve_bytes(setup) + activations + fit

    def tabulate(self, run: TrainedRun) -> dict[str, pd.DataFrame]:
        curve = solve_curve(run)
        networks = frame(run.final[["mi_xt", "mi_ty"]])
        networks["beta"] = _fitted_betas(run)
        networks["distance"] = theory.distance_to_curve(curve, networks.mi_xt, networks.mi_ty)

        # The median is one of the networks' own values, as a mean of two could be infinite.
        layers = [rows for _, rows in networks.groupby("layer")]
        table = end_points(run)
        table["beta"] = [rows.beta.quantile(0.5, interpolation="lower") for rows in layers]
        table["soft_labels"] = bool((np.count_nonzero(run.joint(), axis=1) > 1).any())
        distances = pd.DataFrame([bootstrap(rows.distance).columns("distance") for rows in layers])
        return {MAIN: table.join(distances), "networks": networks, "curve": frontier_table(curve)}

    def draw(self, tables: Tables) -> Figure:
        return panels_for_each_run(tables, _draw_run, count=2)


def _fitted_betas(run: TrainedRun) -> list[float]:
    """Fit a β to the cells of each layer of each network in turn, at the last epoch."""
    from ibrun.estimators.binning import Binning
    from ibrun.estimators.counting import grid_codes

    binning = run.task.set_up(run.data).estimator
    assert isinstance(binning, Binning)
    engine = run.make_engine()

    betas = []
    for network in run.networks:
        rows = run.measured_rows(network)
        targets = run.data.targets[rows]
        for layer in run.layers(engine, network, position=-1, rows=rows):
            counted = layer.with_prediction() if binning.keep_prediction else layer
            codes = grid_codes(counted.values[0], binning.grid(layer.layer.activation))
            betas.append(theory.fit_beta(codes, targets).beta)
    return betas


def _draw_run(tables: Tables, whole: Axes, close: Axes) -> None:
    """Draw one run's layers and curve twice: the whole plane, and its top edge."""
    layers = tables.main
    curve = tables["curve"]
    top = curve.mi_ty.max()
    colours = series_colours(len(layers))

    for axes in (whole, close):
        draw_frontier(axes, curve, reach=layers.ceiling.max())
        frame_plane(axes, layers, whole=layers.assign(mi_ty=max(top, layers.mi_ty.max())))
        for number, (_, row) in enumerate(layers.iterrows()):
            label = f"{layer_name(row.layer, len(layers))}: β = {_beta_text(row.beta)}"
            if row.at_ceiling:
                label += " (at the ceiling)"
            marker = MARKERS[number % len(MARKERS)]
            axes.errorbar(
                row.mi_xt,
                row.mi_ty,
                yerr=row.mi_ty_std,
                xerr=row.mi_xt_std,
                fmt=marker,
                color=colours[number],
                capsize=2,
                label=label,
            )

    lowest = (layers.mi_ty - layers.mi_ty_std.fillna(0)).min()
    depth = max(top - lowest, 0.01)
    close.set(ylim=(top - 1.3 * depth, top + 0.2 * depth), title="close-up; bars are standard deviations")


def _beta_text(beta: float) -> str:
    """Write a β with three significant digits."""
    if np.isnan(beta):
        return "undefined"
    if np.isinf(beta):
        return "∞"
    rounded = float(f"{beta:.3g}")
    return f"{rounded:,g}"
