"""How often do estimates break the data-processing inequality, by rising from one layer to the next?"""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.axes import Axes

from ibrun import theory
from ibrun.plotting.style import epoch_axis
from ibrun.results.run import Run
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, for_each_run
from ibrun.studies.study import CountedStudy

TOLERANCE = 1e-5  # A rise of fewer bits than this is rounding error.


@dataclass(frozen=True, kw_only=True)
class DataProcessing(CountedStudy):
    """Counts the pairs of neighbouring layers in which I(X;T) or I(T;Y) rises.

    The layers form a Markov chain, so the true values cannot rise. Their bins form no such chain. The main table has
    the share of violations and the largest one at each epoch, and the summary has the totals.
    """

    title: ClassVar[str] = "The data-processing check"
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        table = pd.DataFrame({"epoch": run.results.epoch})
        totals = []
        for name in ("mi_xt", "mi_ty"):
            by_epoch = run.results[name].transpose("epoch", "network", "layer").values
            violations = [theory.data_processing_violations(bits, TOLERANCE) for bits in by_epoch]

            table[f"{name}_share"] = [found.count / max(found.comparisons, 1) for found in violations]
            table[f"{name}_largest"] = [found.largest for found in violations]
            total = {
                "quantity": name,
                "violations": sum(found.count for found in violations),
                "comparisons": sum(found.comparisons for found in violations),
                "largest_bits": table[f"{name}_largest"].max(),
            }
            totals.append(total)
        return {MAIN: table, SUMMARY: pd.DataFrame(totals)}

    @for_each_run(panel_count=2)
    def draw(self, tables: Tables, left: Axes, right: Axes) -> None:
        """Draw how many of one run's pairs of layers violate the inequality, and by how much."""
        table = tables.main
        for name, style, label in (("mi_xt", "-", "I(X;T)"), ("mi_ty", "--", "I(T;Y)")):
            left.plot(
                table.epoch, 100 * table[f"{name}_share"], style, label=f"{label} rises from one layer to the next"
            )
            right.plot(table.epoch, table[f"{name}_largest"], style)

        for axes, label in ((left, "pairs of layers in violation (%)"), (right, "largest violation (bits)")):
            epoch_axis(axes, table.epoch.max())
            axes.set_ylabel(label)
