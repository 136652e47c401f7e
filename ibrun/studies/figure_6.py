"""The paper's Figure 6: converged layers beside the IB curve, each with the β that fits it best."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import stats

from ibrun import theory
from ibrun.errors import UserError
from ibrun.plane.figures.plane import frame_plane
from ibrun.plane.paths import end_points, frame
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.point_labels import label_point
from ibrun.plotting.style import GREY, MI_XT, layer_colours, layer_name, note
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import of_single_run, over_networks, unfitted
from ibrun.studies.common.recompute import (
    DOUBLE,
    FLOAT,
    curve_bytes,
    distinct_targets,
    frontier_table,
    joint_of,
    layers_of,
    measured_rows_of,
    solve_curve,
)
from ibrun.studies.common.tables import MAIN, Tables, for_each_run
from ibrun.studies.study import Study

_FINEST_BITS = 1e-4  # The axis of lost label information is linear below this.


def _by_layer(networks: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Arrange a column of a table with a row for each network and layer as (layer, network)."""
    return networks.pivot(index="layer", columns="network", values=column).to_numpy(float)


@of_single_run
def _distance_to_curve(run: Run, tables: Tables) -> Evidence:
    """Measure the I(T;Y) that each network's farthest layer lacks."""
    return over_networks(_by_layer(tables["networks"], "distance").max(axis=0), unfitted(run))


def _distance_of_input(own: Experiment, _: Experiment) -> Evidence:
    """Measure the I(T;Y) that the input itself lacks. It is the same for every network, so its interval is a point."""
    distance = float(own.tables["input"].distance.iloc[0])
    return Evidence(Interval(distance, distance, distance), own.runs[0].results.sizes["network"])


def _beta_trends(networks: pd.DataFrame) -> list[float]:
    """Return the rank correlation of β with depth, in each network whose layers differ in β."""
    trends = []
    for betas in _by_layer(networks, "beta").T:
        if len(set(betas[~np.isnan(betas)])) > 1:
            trends.append(stats.kendalltau(np.arange(len(betas)), betas, nan_policy="omit").statistic)
    return trends


@of_single_run
def _trained_beta_trend(run: Run, tables: Tables) -> Evidence:
    """Measure how β falls with depth after training."""
    obstacle = unfitted(run)
    if not tables.main.soft_labels.all():
        obstacle = "with hard labels a layer's β is 1 or infinite, and shows no trend"
    return over_networks(_beta_trends(tables["networks"]), obstacle)


def _untrained_beta_trend(own: Experiment, _: Experiment) -> Evidence:
    """Measure how β falls with depth before training."""
    return over_networks(_beta_trends(own.tables.of_run(own.runs[0].label)["untrained"]), "")


@dataclass(frozen=True, kw_only=True)
class Figure6(Study):
    """Gives each converged layer's β, and the I(T;Y) that it lacks against the curve at its own I(X;T).

    ``theory.fit_beta`` fits β to a layer's bins. That needs soft labels, because with hard labels β is 1 or infinite.
    The table "networks" has each network's layers, the main table summarises them, and "curve" has the IB curve.

    Training is the claimed cause of both claims. The control of the distance takes the input itself as T, in the table
    "input". The control of the trend in β takes the networks before training, in the table "untrained".
    """

    title: ClassVar[str] = "Figure 6. Converged layers and the IB curve"
    further_tables: ClassVar[tuple[str, ...]] = ("networks", "curve", "input", "untrained")
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=11,
            statement="Layers end near the IB curve",
            measure="I(T;Y) that the farthest layer lacks, bits",
            high=0.05,
            paper="near 0",
            evidence=_distance_to_curve,
            control=Control(name="the input itself", evidence=_distance_of_input),
            digits=3,
        ),
        Claim(
            number=12,
            statement="Deeper layers have lower β",
            measure="Kendall's τ of β against depth",
            high=-0.5,
            paper="β falls with depth",
            evidence=_trained_beta_trend,
            control=Control(name="untrained networks", evidence=_untrained_beta_trend),
        ),
    )

    def check_job(self, task: Plane, setup: Setup) -> None:
        from ibrun.estimators.binning import Binning

        if type(setup.estimator) is not Binning:  # A subclass may count other cells than its grid has.
            raise UserError("The study figure_6 fits a layer's β to its equal bins. Use estimator=binning.")

    def memory(self, task: Plane, setup: Setup) -> float:
        activations = 2 * FLOAT * setup.model.unit_edges[-1] * setup.measured_rows

        # Fitting β holds six copies of a table with a cell for each distinct p(y|x) and each of a layer's codes.
        fit = 6 * DOUBLE * distinct_targets(setup) * setup.measured_rows
        return curve_bytes(setup) + activations + fit

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        curve = solve_curve(run)
        joint = joint_of(run)
        networks = frame(run.final[["mi_xt", "mi_ty"]])
        networks["beta"] = _fitted_betas(run, position=-1)
        networks["distance"] = theory.distance_to_curve(curve, networks.mi_xt, networks.mi_ty)

        # The median is one of the networks' own values, as a mean of two could be infinite.
        layers = [rows for _, rows in networks.groupby("layer")]
        table = end_points(run)
        table["beta"] = [rows.beta.quantile(0.5, interpolation="lower") for rows in layers]
        table["soft_labels"] = bool((np.count_nonzero(joint, axis=1) > 1).any())
        distances = pd.DataFrame([confidence_interval(rows.distance).columns("distance") for rows in layers])

        # As a layer, the input itself lies at H(X) and I(X;Y).
        point = pd.DataFrame({"mi_xt": [theory.entropy(joint.sum(axis=1))], "mi_ty": theory.mutual_information(joint)})
        return {
            MAIN: table.join(distances),
            "networks": networks,
            "curve": frontier_table(curve),
            "input": point.assign(distance=theory.distance_to_curve(curve, point.mi_xt, point.mi_ty)),
            "untrained": networks[["network", "layer"]].assign(beta=_fitted_betas(run, position=0)),
        }

    @for_each_run(panel_count=3)
    def draw(self, tables: Tables, plane: Axes, excess: Axes, betas: Axes) -> None:
        _draw_top_of_plane(plane, tables)
        _draw_excess(excess, tables.main, tables["curve"])
        _draw_betas(betas, tables.main, tables["networks"])


def _fitted_betas(run: Run, position: int) -> list[float]:
    """Fit a β to the cells of each layer of each network in turn, at this position among the stored weights."""
    from ibrun.estimators.binning import Binning
    from ibrun.estimators.counting import grid_codes

    binning = run.task.set_up(run.data).estimator
    assert isinstance(binning, Binning)
    engine = run.make_engine()

    betas = []
    for network in run.networks:
        rows = measured_rows_of(run, network)
        targets = run.data.targets[rows]
        for layer in layers_of(run, engine, network, position, rows):
            counted = layer.with_prediction() if binning.keep_prediction else layer
            codes = grid_codes(counted.values[0], binning.grid(layer.layer.activation))
            betas.append(theory.fit_beta(codes, targets).beta)
    return betas


def _layer_axis(axes: Axes, layers: pd.DataFrame) -> None:
    """Name the layers along the x axis."""
    names = [layer_name(layer, len(layers)).removeprefix("layer ") for layer in layers.layer]
    axes.set_xticks(layers.layer, names)
    axes.set(xlabel="layer", xlim=(0.4, len(layers) + 0.6))
    axes.grid(False, axis="x")


def _draw_excess(axes: Axes, layers: pd.DataFrame, curve: pd.DataFrame) -> None:
    """Draw each layer's I(X;T) beside the least with which the curve reaches the same I(T;Y)."""
    needed = np.interp(layers.mi_ty, curve.mi_ty, curve.mi_xt)
    held = axes.bar(layers.layer - 0.2, layers.mi_xt, 0.4, color=layer_colours(len(layers)))
    least = axes.bar(layers.layer + 0.2, needed, 0.4, color="#BBBBBB", label="least I(X;T) for the same I(T;Y)")
    for bars in (held, least):
        axes.bar_label(bars, fmt="%.1f", fontsize="x-small")

    _layer_axis(axes, layers)
    axes.set(ylabel=MI_XT, title="Bits held, and bits needed")


def _draw_top_of_plane(axes: Axes, tables: Tables) -> None:
    """Draw the plane with its top edge spread out: the height is the logarithm of the label information lost."""
    layers = tables.main
    curve = tables["curve"]
    top = curve.mi_ty.max()

    # The curve's straight pieces bend on a logarithmic axis, so it needs many points.
    mi_xt = np.linspace(0, curve.mi_xt.max(), 2000)
    lost = top - np.interp(mi_xt, curve.mi_xt, curve.mi_ty)
    label = "IB curve" if curve.converged.all() else "IB curve (not converged: a lower bound)"
    axes.plot([*mi_xt, max(layers.ceiling.max(), mi_xt[-1])], [*lost, 0], "k-", label=label)
    for colour, (_, mean) in zip(layer_colours(len(layers)), layers.iterrows(), strict=True):
        networks = tables["networks"][tables["networks"].layer == mean.layer]
        axes.scatter(networks.mi_xt, (top - networks.mi_ty).clip(lower=0), 8, color=colour, alpha=0.4, linewidths=0)
        name = layer_name(mean.layer, len(layers)) + (" (at the ceiling)" if mean.at_ceiling else "")
        axes.plot(mean.mi_xt, max(top - mean.mi_ty, 0), "o", color=colour, markeredgecolor="black", label=name)

    frame_plane(axes, layers.assign(label_entropy=np.nan), whole=layers)  # H(Y) has no place on this y axis
    axes.set_yscale("symlog", linthresh=_FINEST_BITS, linscale=0.5)
    axes.set(ylim=(max(1.2 * top, 0.01), -0.4 * _FINEST_BITS), ylabel="I(X;Y) − I(T;Y) (bits)")
    axes.set_title(f"{axes.get_title()}\nThe plane, with its top edge spread out".strip())


def _draw_betas(axes: Axes, layers: pd.DataFrame, networks: pd.DataFrame) -> None:
    """Draw every network's fitted β by layer, with the medians. An infinite β lies on a line above the rest."""
    axes.set_title("The β that fits each layer best")
    if networks.beta.isna().all():
        note(axes, "No layer has a β.")
        return

    infinite = 10 * np.fmax(networks.beta[np.isfinite(networks.beta)].max(), 1)
    axes.axhline(infinite, color=GREY, linewidth=0.6)
    for colour, (_, median) in zip(layer_colours(len(layers)), layers.iterrows(), strict=True):
        own = networks[networks.layer == median.layer]
        axes.scatter(own.layer, own.beta.clip(upper=infinite), 8, color=colour, alpha=0.4, linewidths=0)
        place = (median.layer, min(median.beta, infinite))
        axes.plot(*place, "o", color=colour, markeredgecolor="black")
        rounded = float(f"{median.beta:.3g}")
        label_point(axes, f"{rounded:,g}".replace("inf", "∞").replace("nan", "undefined"), place)

    _layer_axis(axes, layers)
    axes.set(yscale="log", ylabel="β, each network and the median")
    axes.margins(y=0.1)
