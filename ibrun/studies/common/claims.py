"""A claim of Tishby's account, its control, the evidence that runs give on each, and the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # every command imports this file, and these are slow to import
    from ibrun.plotting.intervals import Interval
    from ibrun.results.run import Run
    from ibrun.studies.common.tables import Tables

FEWEST_NETWORKS = 10  # The intervals' coverage is tested from this many independent networks, or pairs of them, on.

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Evidence:
    """What runs say of a claim's measure."""

    interval: Interval
    networks: int  # behind the interval
    obstacle: str = ""  # why these runs cannot decide the claim, whatever the interval
    remark: str = ""  # what a reader should know beside the verdict
    in_pairs: bool = False  # whether each value comes from two networks

    @property
    def units(self) -> int:
        """The number of independent values behind the interval."""
        return self.networks // 2 if self.in_pairs else self.networks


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

    If the criterion is met there too, then meeting it is no evidence of that cause.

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

    number: int  # its place in the report
    statement: str
    measure: str
    low: float = -math.inf
    high: float = math.inf
    paper: str  # the paper's value
    evidence: Callable[[list[Run], Tables], Evidence]
    control: Control | None = None
    for_each_run: bool = False  # whether each run of a sweep gets a verdict of its own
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
    if evidence.units < FEWEST_NETWORKS:
        unit = "pairs of networks" if evidence.in_pairs else "networks"
        return Judgement(INCONCLUSIVE, f"{evidence.units} {unit} give this value, and it takes {FEWEST_NETWORKS}")
    if any(math.isnan(number) for number in interval):
        return Judgement(INCONCLUSIVE, "these runs do not give the value")

    if low <= interval.low and interval.high <= high:
        return Judgement(REPRODUCED, evidence.remark)
    if interval.high < low or high < interval.low:
        return Judgement(NOT_REPRODUCED, evidence.remark)
    return Judgement(INCONCLUSIVE, "the interval straddles the criterion")
