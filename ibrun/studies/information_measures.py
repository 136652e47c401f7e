"""A task's entropies, divergences and minimum-information bounds, beside its trained layers."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ibrun import theory
from ibrun.errors import UserError
from ibrun.plane.paths import end_points
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.style import COLOURS, MI_TY, layer_name
from ibrun.results.run import Run
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, panels_for_each_run
from ibrun.studies.common.trained import DOUBLE, FLOAT, joint_bytes, joint_of, measured_rows_of
from ibrun.studies.study import CountedStudy


class _Measure(NamedTuple):
    """A row of the summary."""

    measure: str
    bits: float
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class InformationMeasures(CountedStudy):
    """Applies the theory's formulas to the measured rows."""

    name: ClassVar[str] = "information_measures"
    title: ClassVar[str] = "The task's information, and the minimum-information bound"
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)

    def memory(self, task: Plane, setup: Setup) -> float:
        # The minimum information numbers the values of every feature.
        inputs = (FLOAT + 2 * DOUBLE) * setup.measured_rows * setup.data.inputs.shape[1]
        return 2 * joint_bytes(setup) + inputs

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        joint = joint_of(run)
        measures = [
            _Measure("H(X)", theory.entropy(joint.sum(axis=1))),
            _Measure("H(Y)", theory.entropy(joint.sum(axis=0))),
            _Measure("H(X,Y)", theory.joint_entropy(joint)),
            _Measure("H(Y|X)", theory.conditional_entropy(joint)),
            _Measure("I(X;Y)", theory.mutual_information(joint)),
            *_divergences(joint, run.data.classes),
            _minimum_information(run, order=1),
            _minimum_information(run, order=2),
        ]
        return {MAIN: end_points(run), SUMMARY: pd.DataFrame(measures)}

    def draw(self, tables: Tables) -> Figure:
        return panels_for_each_run(tables, _draw_run, count=2)


def _divergences(joint: NDArray[np.float64], classes: tuple[str, ...]) -> list[_Measure]:
    """Compare the inputs of the first two classes that occur with all inputs, and with each other."""
    p_x = joint.sum(axis=1)
    p_y = joint.sum(axis=0)
    conditionals = {f"p(x|y={classes[y]})": joint[:, y] / p_y[y] for y in np.flatnonzero(p_y)[:2]}

    measures = [_Measure(f"KL[{name} ‖ p(x)]", theory.kl_divergence(p, p_x)) for name, p in conditionals.items()]
    if len(conditionals) == 2:
        first, second = conditionals.values()
        measures.append(_Measure(f"JS[{', '.join(conditionals)}]", theory.js_divergence(first, second)))
    return measures


def _minimum_information(run: Run, order: int) -> _Measure:
    """Find the least I(X;Y) that the data's moments up to this order allow, or say why it cannot be had."""
    name = f"minimum information, order {order}"
    rows = measured_rows_of(run, run.first_network)
    try:
        bound = theory.minimum_information(run.data.inputs[rows], run.data.targets[rows], order)
    except UserError as error:  # it is defined for a few discrete features only
        return _Measure(name, np.nan, str(error))
    return _Measure(name, bound.bits, "" if bound.converged else "not converged")


def _draw_run(tables: Tables, left: Axes, right: Axes) -> None:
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
    right.set_xticks(layers.layer, [layer_name(layer, len(layers)).removeprefix("layer ") for layer in layers.layer])
    right.set(xlabel="layer", ylabel=MI_TY, ylim=(0, None))
