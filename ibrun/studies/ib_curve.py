"""A task's IB curve, with its critical βs and its branches."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ibrun import theory
from ibrun.datasets.dataset import one_hot
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.point_labels import label_point
from ibrun.plotting.style import COLOURS, MI_TY, MI_XT, RED
from ibrun.results.run import Run
from ibrun.studies.common.recompute import (
    critical_points,
    curve_bytes,
    draw_frontier,
    frontier_table,
    joint_bytes,
    joint_of,
    solve_curve,
)
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, for_each_run
from ibrun.studies.study import Study

BRANCH_SIZES = (2, 3, 4)  # On a branch, T takes at most this many values.


@dataclass(frozen=True, kw_only=True)
class IbCurve(Study):
    """Gives the curve, its branches of fixed |T|, and the curve of the same task with each input's likeliest label.

    The IB curve is the most I(T;Y) that any representation has at a given I(X;T). The main table has the solution at
    each β, "curve" and "hard" have the two curves' corners, and the summary has the critical βs, at each of which the
    optimum gains a cluster.
    """

    title: ClassVar[str] = "The IB curve, its critical βs and its branches"
    further_tables: ClassVar[tuple[str, ...]] = ("curve", "hard", SUMMARY)

    def memory(self, task: Plane, setup: Setup) -> float:
        return curve_bytes(setup) + joint_bytes(setup)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        joint = joint_of(run)
        curve = solve_curve(run)
        hard_joint = joint.sum(axis=1, keepdims=True) * one_hot(joint.argmax(axis=1), joint.shape[1])

        with warnings.catch_warnings(action="ignore"):  # The tables have a column that says what converged.
            hard_curve = theory.ib_curve(hard_joint)
            branches = [_solutions(theory.ib_branch(joint, size), f"|T| = {size}") for size in BRANCH_SIZES]

        return {
            MAIN: pd.concat([_solutions(curve, "optimal"), *branches]),
            "curve": frontier_table(curve),
            "hard": frontier_table(hard_curve),
            SUMMARY: critical_points(run),
        }

    @for_each_run(panel_count=2)
    def draw(self, tables: Tables, whole: Axes, close: Axes) -> None:
        """Draw one run's curves twice: whole, and where they level off."""
        branches = tables.main[tables.main.curve != "optimal"]
        critical = tables[SUMMARY]
        reach = 1.15 * max(0.1, *branches.mi_xt, *critical.mi_xt, *tables["hard"].mi_xt)

        for axes in (whole, close):
            draw_frontier(axes, tables["hard"], reach, "hard labels: min(I(X;T), H(Y))", "k:")
            draw_frontier(axes, tables["curve"], reach)
            for colour, (name, branch) in zip(COLOURS, branches.groupby("curve"), strict=False):
                mi_xt = np.append(branch.mi_xt, reach)
                mi_ty = np.append(branch.mi_ty, branch.mi_ty.max())
                axes.plot(mi_xt, mi_ty, "o--", color=colour, markevery=[-2], linewidth=1, label=f"{name}, and its end")
            if len(critical):
                axes.plot(critical.mi_xt, critical.mi_ty, "D", color=RED, label="critical β")
            axes.set(xlabel=MI_XT, ylabel=MI_TY, xlim=(-0.03 * reach, reach))

        # The first split lies at the origin, and the others in the close-up.
        for number, split in enumerate(critical.itertuples()):
            label_point(close if number else whole, f"β = {split.critical_beta:.4g}", (split.mi_xt, split.mi_ty))

        top = max(tables["curve"].mi_ty.max(), 0.01)
        close.set(xlim=(0.4 * reach, reach), ylim=(0.9 * top, 1.02 * top), title="close-up")

    def figure_caption(self, runs: list[Run]) -> str:
        """Name only the dataset, as the figure shows no network."""
        return super().figure_caption(runs).partition(SEPARATOR)[0]


def _solutions(curve: theory.Curve, name: str) -> pd.DataFrame:
    """Give a row for each β at which a curve was solved."""
    return pd.DataFrame(
        {
            "curve": name,
            "beta": curve.beta,
            "mi_xt": curve.mi_xt,
            "mi_ty": curve.mi_ty,
            "clusters": curve.clusters,
            "converged": curve.converged,
        }
    )
