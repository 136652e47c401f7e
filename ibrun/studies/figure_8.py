"""The paper's Figure 8: paths and gradients for a rule without symmetry."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.paths import gradient_paths, mean_paths
from ibrun.plane.runs import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import RISE_AND_FALL, rise_and_fall, several_runs
from ibrun.studies.common.layouts import planes_over_gradients
from ibrun.studies.common.printed import TURN, PrintedLayers, beside_printed
from ibrun.studies.common.tables import MAIN, PRINTED, Tables
from ibrun.studies.common.trained import TrainedRun
from ibrun.studies.study import Study

_UNREADABLE = math.nan

PRINTED_POINTS = (
    PrintedLayers(TURN, [(4.9, 0.8)], dataset="committee_12bit"),
    PrintedLayers(10_000, [(mi_xt, _UNREADABLE) for mi_xt in (1.0, 1.4, 2.5, 8.8, 12)], dataset="committee_12bit"),
)


def _two_phases_without_symmetry(runs: list[Run], _: Tables) -> Evidence:
    """Measure the rise and fall of the output's I(X;T), under the protocol of the printed figure if that was run."""
    published = [run for run in runs if run.settings["protocol"] == "published"]
    candidates = published or runs
    if len(candidates) > 1:
        return several_runs(candidates)

    (run,) = candidates
    evidence = rise_and_fall(run)
    if run.settings["dataset"].get("name", "").startswith("symmetric"):
        return replace(evidence, obstacle="the rule that was run is symmetric")
    return evidence


@dataclass(frozen=True, kw_only=True)
class Figure8(Study):
    """Shows whether the two phases depend on the symmetry of the paper's main task."""

    name: ClassVar[str] = "figure_8"
    title: ClassVar[str] = "Figure 8. A rule without symmetry"
    further_tables: ClassVar[tuple[str, ...]] = ("gradients", PRINTED)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=13,
            statement="A rule without symmetry behaves alike",
            measure=RISE_AND_FALL,
            low=0.5,
            paper="falls from 4.9 to 1.0",
            evidence=_two_phases_without_symmetry,
        ),
    )

    def tabulate(self, run: TrainedRun) -> dict[str, pd.DataFrame]:
        return {MAIN: mean_paths(run), "gradients": gradient_paths(run), PRINTED: beside_printed(PRINTED_POINTS, run)}

    def draw(self, tables: Tables) -> Figure:
        return planes_over_gradients(tables, printed=True)
