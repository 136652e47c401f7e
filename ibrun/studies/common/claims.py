"""A claim of Tishby's account, its control, the evidence that runs give on each, and the verdict.

Each claim has a measure and a criterion, which are fixed in its study's file. The claim is reproduced if the measure's
whole 95% interval meets the criterion, and not reproduced if none of the interval does. It is inconclusive in between,
with fewer than ten networks (ten pairs for a correlation), or if the runs have an obstacle, such as too short a
training.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Every command imports this file, and these modules are slow to import.
    from ibrun.plotting.intervals import Interval
    from ibrun.results.run import Run
    from ibrun.studies.common.tables import Tables

FEWEST_NETWORKS = 10  # The intervals' coverage is tested from this many independent networks, or pairs of them, on.

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"


class Undecidable(Exception):
    """The runs give no value of a claim's measure. The message says why."""


@dataclass(frozen=True)
class Evidence:
    """An estimate of a claim's measure.

    Attributes:
        interval: The estimate, with its 95% interval.
        networks: The number of networks behind the interval.
        obstacle: The reason why these runs cannot decide the claim, whatever the interval, or "".
        remark: A note to show beside the verdict.
        in_pairs: Whether each independent value comes from two networks.
    """

    interval: Interval
    networks: int
    obstacle: str = ""
    remark: str = ""
    in_pairs: bool = False


class Judgement(NamedTuple):
    """A verdict, with the reason if it is inconclusive, and otherwise any remark of the evidence."""

    verdict: str
    reason: str = ""


class Experiment(NamedTuple):
    """The finished runs of an experiment, with its study's tables. An experiment that failed has no runs."""

    runs: list[Run]
    tables: Tables


@dataclass(frozen=True, kw_only=True)
class Control:
    """A claim's measure, taken where the claimed cause is absent.

    If the criterion is met there too, then meeting it is no evidence of that cause. A criterion that
    fails in its control has passed this one test, which does not prove the cause.

    Attributes:
        name: What is measured, as in "untrained networks".
        evidence: A function of the claim's experiment and the control's. It is called only if the claim's own runs
            have no obstacle.
        experiment: The name of the experiment that has the control's runs, if that is not the claim's own.
    """

    name: str
    evidence: Callable[[Experiment, Experiment], Evidence]
    experiment: str | None = None


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A statement that holds if its measure lies between ``low`` and ``high``."""

    number: int  # The report sorts the claims by their numbers.
    statement: str
    measure: str
    low: float = -math.inf
    high: float = math.inf
    paper: str  # This is the value that the paper reports.
    evidence: Callable[[list[Run], Tables], Evidence]
    control: Control | None = None
    for_each_run: bool = False  # If true, each run of a sweep gets a verdict of its own.
    digits: int = 2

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
    units = evidence.networks // 2 if evidence.in_pairs else evidence.networks
    if units < FEWEST_NETWORKS:
        unit = "pairs of networks" if evidence.in_pairs else "networks"
        return Judgement(INCONCLUSIVE, f"{units} {unit} give this value, and it takes {FEWEST_NETWORKS}")
    if any(math.isnan(number) for number in interval):
        return Judgement(INCONCLUSIVE, "these runs do not give the value")

    if low <= interval.low and interval.high <= high:
        return Judgement(REPRODUCED, evidence.remark)
    if interval.high < low or high < interval.low:
        return Judgement(NOT_REPRODUCED, evidence.remark)
    return Judgement(INCONCLUSIVE, "the interval straddles the criterion")
