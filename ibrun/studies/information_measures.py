"""A task's entropies, divergences and minimum-information bounds, beside its trained layers."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun import theory
from ibrun.errors import UserError
from ibrun.plane.paths import end_points
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.style import COLOURS, MI_TY, layer_name
from ibrun.results.run import Run
from ibrun.studies.common.recompute import DOUBLE, FLOAT, joint_bytes, joint_of, measured_rows_of
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, for_each_run
from ibrun.studies.study import CountedStudy


@dataclass(frozen=True, kw_only=True)
class InformationMeasures(CountedStudy):
    """Gives the entropies and divergences of the measured rows in the summary, and the final layers in the main table.

    The minimum information of order 1 is the label information that the statistics of single features guarantee. That
    of order 2 uses pairs of features.
    """

    title: ClassVar[str] = "The task's information, and the minimum-information bound"
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)

    def memory(self, task: Plane, setup: Setup) -> float:
        # The minimum information numbers the values of every feature.
        inputs = (FLOAT + 2 * DOUBLE) * setup.measured_rows * setup.data.inputs.shape[1]
        return 2 * joint_bytes(setup) + inputs

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        joint = joint_of(run)
        bits = {
            "H(X)": theory.entropy(joint.sum(axis=1)),
            "H(Y)": theory.entropy(joint.sum(axis=0)),
            "H(X,Y)": theory.joint_entropy(joint),
            "H(Y|X)": theory.conditional_entropy(joint),
            "I(X;Y)": theory.mutual_information(joint),
            **_divergences(joint, run.data.classes),
        }
        rows = [(name, value, "") for name, value in bits.items()]
        rows += [_minimum_information(run, order) for order in (1, 2)]
        return {MAIN: end_points(run), SUMMARY: pd.DataFrame(rows, columns=["measure", "bits", "note"])}

    @for_each_run(panel_count=2)
    def draw(self, tables: Tables, left: Axes, right: Axes) -> None:
        """Draw one run's measures as bars, and its layers' I(T;Y) against the levels that bound it."""
        measures = tables[SUMMARY].dropna(subset="bits")
        bars = left.barh(range(len(measures)), measures.bits, tick_label=measures.measure)
        left.bar_label(bars, fmt="%.4f", padding=3)
        left.set(xlabel="bits", xlim=(0, 1.3 * max(measures.bits.max(), 0.1)))
        left.invert_yaxis()

        layers = tables.main
        right.errorbar(layers.layer, layers.mi_ty, layers.mi_ty_std, fmt="o", color="black", label="trained layers")
        levels = measures[measures.measure.str.startswith(("I(X;Y)", "minimum"))]
        for colour, style, (_, level) in zip(COLOURS, ("-", "--", "-."), levels.iterrows(), strict=False):
            right.axhline(level.bits, color=colour, linestyle=style, label=level.measure)
        right.set_xticks(
            layers.layer, [layer_name(layer, len(layers)).removeprefix("layer ") for layer in layers.layer]
        )
        right.set(xlabel="layer", ylabel=MI_TY, ylim=(0, None))


def _divergences(joint: NDArray[np.float64], classes: tuple[str, ...]) -> dict[str, float]:
    """Compare the inputs of the first two classes that occur with all inputs, and with each other."""
    p_x = joint.sum(axis=1)
    p_y = joint.sum(axis=0)
    conditionals = {f"p(x|y={classes[y]})": joint[:, y] / p_y[y] for y in np.flatnonzero(p_y)[:2]}

    measures = {f"KL[{name} ‖ p(x)]": theory.kl_divergence(p, p_x) for name, p in conditionals.items()}
    if len(conditionals) == 2:
        measures[f"JS[{', '.join(conditionals)}]"] = theory.js_divergence(*conditionals.values())
    return measures


def _minimum_information(run: Run, order: int) -> tuple[str, float, str]:
    """Return the summary's row for the least I(X;Y) that the data's moments up to this order allow."""
    name = f"minimum information, order {order}"
    rows = measured_rows_of(run, run.first_network)
    try:
        bound = theory.minimum_information(run.data.inputs[rows], run.data.targets[rows], order)
    except UserError as error:  # The bound is defined only for a few discrete features.
        return name, np.nan, str(error)
    return name, bound.bits, "" if bound.converged else "not converged"
