"""Do deeper networks converge in fewer epochs?"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ibrun import theory
from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import confidence_interval
from ibrun.plotting.style import error_bars, note, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import (
    by_network,
    draw_fit,
    median_fit,
    no_evidence,
    only_run,
    over_networks,
)
from ibrun.studies.common.recompute import joint_bytes, joint_of
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study

CONVERGED = 0.9  # A network has converged when its output holds this share of I(X;Y).
SAME_SIZE = 0.1  # The control's number of parameters may differ from the deepest network's by this share.


def _mostly_converged(rows: Any) -> Any:
    """Say whether most networks converged, for one row of the main table or for each row."""
    return 2 * rows.converged > rows.networks


def _speed_up(_: list[Run], tables: Tables) -> Evidence:
    """Measure the shallowest networks' median time to converge over that of the deepest."""
    table = tables.main
    shallowest = table.depth.argmin()
    deepest = table.depth.argmax()

    obstacle = ""
    if shallowest == deepest:
        obstacle = "it takes two depths"
    elif not _mostly_converged(table.iloc[deepest]):
        obstacle = "the deepest networks did not converge; train for longer"

    # The table "networks" has a column for each row of the main table.
    return over_networks(tables["networks"].iloc[:, [shallowest, deepest]].to_numpy().T, obstacle, ratio_of_medians)


def _speed_up_by_width(own: Experiment, wide_layer: Experiment) -> Evidence:
    """Measure the same ratio with wide networks in place of the deepest. They have the shallowest ones' depth."""
    only_run(wide_layer.runs)  # This refuses a sweep of wide layers.
    table = own.tables.main
    shallowest = table.iloc[table.depth.argmin()]
    deepest = table.iloc[table.depth.argmax()]
    wide = wide_layer.tables[SUMMARY].iloc[0]

    if wide.depth != shallowest.depth or not math.isclose(wide.parameters, deepest.parameters, rel_tol=SAME_SIZE):
        return no_evidence(f"it takes networks of depth {shallowest.depth} with about {deepest.parameters} parameters")
    if not _mostly_converged(shallowest) and not _mostly_converged(wide):
        return no_evidence("no shallow networks converged; train for longer")

    narrow_times = own.tables["networks"].set_index("network").iloc[:, table.depth.argmin()]
    wide_times = wide_layer.tables["networks"].set_index("network").epochs
    return over_networks(by_network([narrow_times, wide_times]), "", ratio_of_medians)


def ratio_of_medians(times: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Divide the median of the first row of times by that of the second. ``axis`` runs over the networks."""
    return np.median(times[0], axis=axis) / np.median(times[1], axis=axis)


@dataclass(frozen=True, kw_only=True)
class DepthTime(Study):
    """Gives the median epochs to converge at each depth, and fits a power law through them.

    A network has converged when its output holds 90% of I(X;Y), without any added noise. A network that never converges
    counts with the run's length, so a median at that length is a lower limit. The table "networks" has each network's
    time, and the summary has the fit.

    Depth also adds parameters, so the control is one hidden layer with as many parameters as the deepest network.
    """

    title: ClassVar[str] = "Time to converge by depth"
    further_tables: ClassVar[tuple[str, ...]] = ("networks", SUMMARY)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=10,
            statement="Depth speeds convergence",
            measure="Median epochs to converge, shallowest over deepest",
            low=2,
            paper="over 25",
            evidence=_speed_up,
            control=Control(name="one wide layer", evidence=_speed_up_by_width, experiment="wide_layer"),
            digits=1,
        ),
    )

    def check_job(self, task: Plane, setup: Setup) -> None:
        if not isinstance(setup.model, Network):
            raise UserError(
                "The study depth_time counts hidden layers, and knows the depth only of ibrun's own networks. "
                "Use a shipped architecture, such as architecture=tapered."
            )

    def memory(self, task: Plane, setup: Setup) -> float:
        return joint_bytes(setup)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        enough = CONVERGED * theory.mutual_information(joint_of(run))
        mi_ty = run.results.get("mi_ty_noiseless", run.results.mi_ty)
        reached = phases.first_epoch(mi_ty.isel(layer=-1) >= enough)
        times = reached.fillna(run.task.epochs).clip(min=1).values

        row = {
            "depth": run.results.sizes["layer"] - 1,
            "parameters": run.model.size,
            **confidence_interval(times, np.median).columns("epochs"),
            "converged": int(reached.count()),
            "networks": reached.size,
        }
        return {MAIN: pd.DataFrame([row]), "networks": pd.DataFrame({"network": run.networks, "epochs": times})}

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        by_label = {label or "epochs": rows.set_index("network").epochs for label, rows in by_run(tables["networks"])}
        networks = pd.DataFrame(by_label)
        times = networks.to_numpy(float).T
        networks["network"] = networks.index

        depths = tables[MAIN].depth.to_numpy()
        has_hidden_layers = depths > 0
        fit = median_fit("epochs against depth", depths[has_hidden_layers, None], times[has_hidden_layers])
        return {MAIN: tables[MAIN], "networks": networks, SUMMARY: pd.DataFrame([fit])}

    def draw(self, tables: Tables) -> Figure:
        table = tables.main[tables.main.depth > 0]
        figure, (axes,) = panels(1)
        axes.set(xlabel="hidden layers", ylabel=f"epochs until the output holds {CONVERGED:.0%} of I(X;Y)")
        if not table.converged.any():
            note(axes, "No network converged. Train for more epochs.")
            return figure

        for converged, rows in table.groupby(_mostly_converged(table)):
            label = "median over networks" if converged else "most did not converge: a lower limit"
            marker = "o" if converged else "^"
            axes.errorbar(rows.depth, rows.epochs, error_bars(rows, "epochs"), fmt=marker, label=label)
        draw_fit(axes, tables[SUMMARY].iloc[0], table.depth)
        axes.set(xscale="log", yscale="log")
        axes.legend()
        return figure
