"""What studies recompute from a finished job's data and weights: its activations, p(x,y) and the IB curve."""

import sys
import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun import theory
from ibrun.estimators.estimator import LayerValues, split_layers
from ibrun.plane.task import Setup
from ibrun.results.run import Run
from ibrun.theory.bottleneck import MAX_CLUSTERS
from ibrun.training.engine import Engine, training_rows

FLOAT = 4  # bytes
DOUBLE = 8


def measured_rows_of(run: Run, network: int) -> NDArray[np.uint32]:
    """Return the rows of the dataset on which this network's information was measured."""
    from ibrun.plane.meter import view_of

    data = run.data
    sample = training_rows(data, run.task.seed, network, run.examples)
    return view_of(data, sample, run.results.attrs["measured_on"]).measured_rows


def layers_of(run: Run, engine: Engine, network: int, position: int, rows: NDArray[np.uint32]) -> list[LayerValues]:
    """Run one network on these rows, with its weights at a ``position`` among the ``weight_epochs``."""
    parameters = np.array(run.weights[position, network][None])
    probe = engine.probe(parameters, rows, kept=range(len(rows)))
    return split_layers(probe.activations, run.model.measured_layers, engine.device)


def joint_of(run: Run) -> NDArray[np.float64]:
    """Return p(x,y) as (input, class), over the distinct inputs among the first network's measured rows."""
    data = run.data
    rows = measured_rows_of(run, run.first_network)
    targets = pd.DataFrame(data.targets[rows], dtype=float)
    counts = targets.groupby(data.row_hashes[rows], sort=False).sum().to_numpy()
    return counts / counts.sum()


def joint_bytes(setup: Setup) -> float:
    """Estimate the memory of ``joint_of``, which holds four copies of p(x,y) as it groups, sums and normalises."""
    return 4 * DOUBLE * setup.measured_rows * len(setup.data.classes)


def solve_curve(run: Run) -> theory.Curve:
    """Solve the IB curve of the run's measured rows, and print any warning of the solver with the run's name."""
    with warnings.catch_warnings(record=True) as caught:
        curve = theory.ib_curve(joint_of(run))
    for warning in caught:
        print(f"{run.folder.name}: {warning.message}", file=sys.stderr)
    return curve


def critical_points(run: Run) -> pd.DataFrame:
    """Give a row for each of the first critical βs, with its point on the curve in bits. Hard labels have none."""
    joint = joint_of(run)
    with warnings.catch_warnings(action="ignore"):  # The table has a column that says what converged.
        critical = theory.critical_betas(joint, max_splits=6) if run.data.soft else np.array([])
        if not len(critical):
            return pd.DataFrame(columns=["critical_beta", "mi_xt", "mi_ty", "converged"])

        # At the first critical β itself, points near the origin are as good as the origin. So solve just below it.
        curve = theory.ib_curve(joint, np.r_[0.999 * critical[:1], critical[1:]])

    columns = {"mi_xt": curve.mi_xt, "mi_ty": curve.mi_ty, "converged": curve.converged}
    return pd.DataFrame({"critical_beta": critical} | columns)


def distinct_targets(setup: Setup) -> int:
    """Return an upper limit on the number of different p(y|x) among the measured inputs."""
    data = setup.data
    pure = len(np.unique(data.targets, axis=0)) if data.soft else len(data.classes)
    mixed = int((data.input_counts > 1).sum())  # Duplicate inputs may differ in their labels.
    return min(pure + mixed, setup.measured_rows)


def curve_bytes(setup: Setup) -> float:
    """Estimate the memory of solving the curve. With its trial decoders, the solver holds eight copies of a table."""
    classes = len(setup.data.classes)
    cells = (distinct_targets(setup) + classes) * (MAX_CLUSTERS + classes)
    return 2 * joint_bytes(setup) + 8 * DOUBLE * cells


def frontier_table(curve: theory.Curve) -> pd.DataFrame:
    """Tabulate the corners of the IB curve, in bits."""
    mi_xt, mi_ty = curve.frontier()
    return pd.DataFrame({"mi_xt": mi_xt, "mi_ty": mi_ty, "converged": bool(curve.converged.all())})


def draw_frontier(axes: Axes, frontier: pd.DataFrame, reach: float, label: str = "IB curve", style: str = "k-") -> None:
    """Draw a ``frontier_table``, and continue it level up to an I(X;T) of ``reach``."""
    if not frontier.converged.all():
        label += " (not converged: a lower bound)"
    mi_xt = np.append(frontier.mi_xt, max(reach, frontier.mi_xt.max()))
    mi_ty = np.append(frontier.mi_ty, frontier.mi_ty.max())
    axes.plot(mi_xt, mi_ty, style, label=label)
