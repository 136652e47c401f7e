"""A control: does a shallow network converge as fast as a deep one, if it has as many parameters?"""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.figures.plane import planes
from ibrun.plane.paths import mean_paths
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.depth_time import DepthTime


@dataclass(frozen=True, kw_only=True)
class WideLayer(DepthTime):
    """Gives the epochs to converge as the study depth_time does, and shows the networks' paths."""

    title: ClassVar[str] = "One wide layer in place of depth"
    note: ClassVar[str] = "The summary gives the median number of epochs until the output holds 90% of I(X;Y)."
    claims: ClassVar[tuple[Claim, ...]] = ()

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        times = super().tabulate(run)
        return {MAIN: mean_paths(run), "networks": times["networks"], SUMMARY: times[MAIN]}

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return tables

    def draw(self, tables: Tables) -> Figure:
        return planes(tables.main)
