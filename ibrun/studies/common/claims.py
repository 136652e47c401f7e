"""A claim of Tishby's account, the evidence that runs give on it, and the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # every command imports this file, and these are slow to import
    from ibrun.plane.runs import Run
    from ibrun.plotting.intervals import Interval
    from ibrun.studies.common.tables import Tables

FEWEST_NETWORKS = 10  # below this, a bootstrap interval is too narrow to trust

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Evidence:
    """What runs say of a claim's measure."""

    interval: "Interval"
    networks: int  # behind the interval
    obstacle: str = ""  # why these runs cannot decide the claim, whatever the interval
    remark: str = ""  # what a reader should know beside the verdict


class Judgement(NamedTuple):
    """A verdict, with the reason if it is inconclusive, and otherwise any remark of the evidence."""

    verdict: str
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A statement that holds if its measure lies between ``low`` and ``high``."""

    number: int  # its place in the report
    statement: str
    measure: str
    low: float = -math.inf
    high: float = math.inf
    paper: str  # the paper's value
    evidence: "Callable[[list[Run], Tables], Evidence]"
    digits: int = 2

    def weigh(self, runs: "list[Run]", tables: "Tables") -> Evidence:
        """Gather the evidence, from those runs whose settings were not fitted to a printed figure."""
        from ibrun.plane.protocols import has_fitted_settings
        from ibrun.plotting.intervals import Interval

        if not runs:
            return Evidence(Interval(), 0, "its experiment failed")
        independent = [run for run in runs if not has_fitted_settings(run.results)]
        if not independent:
            return Evidence(Interval(), 0, "its settings were fitted to a printed figure")
        return self.evidence(independent, tables)

    @property
    def criterion(self) -> str:
        """The measure and its limits, in words."""
        if math.isinf(self.high):
            return f"{self.measure}: at least {self.low:g}"
        if math.isinf(self.low):
            return f"{self.measure}: at most {self.high:g}"
        return f"{self.measure}: {self.low:g} to {self.high:g}"


def judge(evidence: Evidence, low: float, high: float) -> Judgement:
    """Find a claim reproduced if the whole interval lies in [low, high], and not reproduced if all of it is outside."""
    interval = evidence.interval
    if evidence.obstacle:
        return Judgement(INCONCLUSIVE, evidence.obstacle)
    if evidence.networks < FEWEST_NETWORKS:
        return Judgement(INCONCLUSIVE, f"{evidence.networks} networks give this value, and it takes {FEWEST_NETWORKS}")
    if any(math.isnan(number) for number in interval):
        return Judgement(INCONCLUSIVE, "these runs do not give the value")

    if low <= interval.low and interval.high <= high:
        return Judgement(REPRODUCED, evidence.remark)
    if interval.high < low or high < interval.low:
        return Judgement(NOT_REPRODUCED, evidence.remark)
    return Judgement(INCONCLUSIVE, "the interval straddles the criterion")
