"""The IB curve of a run's task: solving it, storing it and drawing it."""

import sys
import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ibrun import theory
from ibrun.plane.task import Setup
from ibrun.results.run import Run
from ibrun.studies.common.trained import DOUBLE, joint_bytes, joint_of
from ibrun.theory.bottleneck import MAX_CLUSTERS

MOST_SPLITS = 6

_JUST_BELOW = 0.999  # at the first critical β itself, points near the origin are as good as the origin
_SOLVER_COPIES = 8  # of each table that the solver works on, with the decoders that it tries


def solve_curve(run: Run) -> theory.Curve:
    """Trace the IB curve of the run's measured rows. Where the solver falls short, a line names the run."""
    with warnings.catch_warnings(record=True) as caught:
        curve = theory.ib_curve(joint_of(run))
    for warning in caught:
        print(f"{run.folder.name}: {warning.message}", file=sys.stderr)
    return curve


def critical_points(run: Run) -> pd.DataFrame:
    """Give a row for each critical β, with its place on the curve in bits. Hard labels have none."""
    joint = joint_of(run)
    with warnings.catch_warnings(action="ignore"):  # the table's own column says what has converged
        critical = theory.critical_betas(joint, max_splits=MOST_SPLITS) if run.data.soft else np.array([])
        if not len(critical):
            return pd.DataFrame(columns=["critical_beta", "mi_xt", "mi_ty", "converged"])
        curve = theory.ib_curve(joint, np.r_[_JUST_BELOW * critical[:1], critical[1:]])

    columns = {"mi_xt": curve.mi_xt, "mi_ty": curve.mi_ty, "converged": curve.converged}
    return pd.DataFrame({"critical_beta": critical} | columns)


def distinct_targets(setup: Setup) -> int:
    """Return an upper limit on the number of different p(y|x) among the measured inputs."""
    data = setup.data
    pure = len(np.unique(data.targets, axis=0)) if data.soft else len(data.classes)
    mixed = int((data.input_counts > 1).sum())  # copies of an input may differ in their labels
    return min(pure + mixed, setup.measured_rows)


def curve_bytes(setup: Setup) -> float:
    """Estimate the memory that solving the curve takes."""
    classes = len(setup.data.classes)
    cells = (distinct_targets(setup) + classes) * (MAX_CLUSTERS + classes)
    return 2 * joint_bytes(setup) + _SOLVER_COPIES * DOUBLE * cells


def frontier_table(curve: theory.Curve) -> pd.DataFrame:
    """Return the corners of the line to draw, in bits."""
    mi_xt, mi_ty = curve.frontier()
    return pd.DataFrame({"mi_xt": mi_xt, "mi_ty": mi_ty, "converged": bool(curve.converged.all())})


def draw_frontier(axes: Axes, frontier: pd.DataFrame, reach: float, label: str = "IB curve", style: str = "k-") -> None:
    """Draw a ``frontier_table``, and continue it level up to an I(X;T) of ``reach``."""
    if not frontier.converged.all():
        label += " (not converged: a lower bound)"
    mi_xt = np.append(frontier.mi_xt, max(reach, frontier.mi_xt.max()))
    mi_ty = np.append(frontier.mi_ty, frontier.mi_ty.max())
    axes.plot(mi_xt, mi_ty, style, label=label)
