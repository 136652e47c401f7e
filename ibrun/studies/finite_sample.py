"""The finite-sample IB curve, with the networks' generalisation and complexity gaps."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes

from ibrun import theory
from ibrun.options.settings import POSITIVE, setting
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import BLUE, GREY, RED
from ibrun.results.run import Run
from ibrun.studies.common.recompute import curve_bytes, solve_curve
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, for_each_run
from ibrun.studies.study import CountedStudy


@dataclass(frozen=True, kw_only=True)
class FiniteSample(CountedStudy):
    """Sets the networks' output beside the least worst-case distortion that their sample allows.

    The worst case at the rate R is D(R) + c·2^R·|Y|/√n (Tishby & Zaslavsky 2015). The main table has both curves. The
    summary has the minimum (R*, D*), and the output's gaps from it in distortion and in rate. No value of c is
    published, and both gaps depend on c.
    """

    title: ClassVar[str] = "The finite-sample curve"
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)

    finite_sample_constant: float = setting(1.0, "c in the worst-case distortion D(R) + c·2^R·|Y|/√n", between=POSITIVE)

    def memory(self, task: Plane, setup: Setup) -> float:
        return curve_bytes(setup)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        output = run.final.isel(layer=-1)
        curve = solve_curve(run)
        max_rate = max(curve.sufficient_rate, float(output.mi_xt.max())) + 1
        finite = theory.finite_sample_curve(
            curve, run.examples, len(run.data.classes), self.finite_sample_constant, max_rate
        )

        table = pd.DataFrame({"rate": finite.rate, "distortion": finite.distortion, "worst_case": finite.worst_case})
        summary = {
            "constant": self.finite_sample_constant,
            "best_rate": finite.best_rate,
            "best_distortion": finite.best_distortion,
            "rate": float(output.mi_xt.mean()),
            "distortion": finite.mi_xy - float(output.mi_ty.mean()),
            **confidence_interval(finite.generalisation_gap(output.mi_ty.values)).columns("generalisation_gap"),
            **confidence_interval(finite.complexity_gap(output.mi_xt.values)).columns("complexity_gap"),
        }
        return {MAIN: table, SUMMARY: pd.DataFrame([summary])}

    @for_each_run(panel_count=1)
    def draw(self, tables: Tables, axes: Axes) -> None:
        """Draw one run's two curves, and the way from the best point to the networks' own."""
        table = tables.main
        row = tables[SUMMARY].iloc[0]
        axes.plot(table.rate, table.distortion, color="black", label="unlimited data")
        axes.plot(table.rate, table.worst_case, label=f"worst case for this sample, c = {row.constant:g}")
        axes.plot(row.best_rate, row.best_distortion, "o", color=BLUE, label="its minimum (R*, D*)")
        axes.plot(row.rate, row.distortion, "s", color=RED, label="the networks' output")

        # The complexity gap runs across, and the generalisation gap up or down.
        rates = [row.best_rate, row.rate, row.rate]
        distortions = [row.best_distortion, row.best_distortion, row.distortion]
        axes.plot(rates, distortions, ":", color=GREY)
        gaps = [
            f"{name} gap\n{Interval.of(row, f'{name}_gap').text(3)} bits" for name in ("generalisation", "complexity")
        ]
        axes.text(
            0.13, 0.97, "\n".join(gaps), va="top", transform=axes.transAxes, bbox={"facecolor": "white", "linewidth": 0}
        )

        top = 1.25 * max(table.worst_case.iloc[0], row.distortion)
        right = max(table.rate[table.worst_case <= top].max(), 1.1 * row.rate)
        axes.set(xlabel="rate R = I(X;T) (bits)", xlim=(0, right))
        axes.set(ylabel="distortion D = I(X;Y) − I(T;Y) (bits)", ylim=(-0.02 * top, top))
