"""Rank correlations over the networks of a sweep, with intervals that allow for what those networks share."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from ibrun.plotting.intervals import RESAMPLES, Interval
from ibrun.seeding import stream

_FEWEST_JOBS = 3  # that give an interval
_LEAST_DEFINED = 0.9  # the share of the resamples that must have a correlation, for there to be an interval


def rank_correlations(
    table: pd.DataFrame, outcome: str, candidates: list[str], within: list[str], resamples: int = RESAMPLES
) -> dict[str, Interval]:
    """Return Spearman's ρ of each candidate column with the outcome, with its 95% interval.

    The networks of a job share its settings, and network i of every job shares one seed. So they are not independent,
    and the bootstrap draws whole jobs and whole seeds, and takes the networks where these cross.

    Args:
        table: A row for each network, with the columns ``run`` and ``network``, and no missing value.
        outcome: The column to be explained.
        candidates: The columns that might explain it. One that does not vary gets no value.
        within: Networks are ranked only among those that agree in these columns, and the ranks are then pooled.
        resamples: The bootstrap's number of draws.

    Example:
        ``rank_correlations(table, "gap", ["weight_norm"], within=["examples"])["weight_norm"].low``
    """
    if table.empty:
        return dict.fromkeys(candidates, Interval())

    values = table[[outcome, *candidates]].to_numpy(float)
    strata = table.groupby(within).ngroup().to_numpy() if within else np.zeros(len(table), np.int64)
    jobs = pd.factorize(table.run)[0]
    seeds = pd.factorize(table.network)[0]
    found = _pooled_spearman(values, strata)
    if jobs.max() + 1 < _FEWEST_JOBS:
        return {name: Interval(float(value)) for name, value in zip(candidates, found, strict=True)}

    generator = stream(0, "rank correlations")
    resampled = np.empty((resamples, len(candidates)))
    for number in range(resamples):
        copies = _times_drawn(jobs, generator) * _times_drawn(seeds, generator)
        rows = np.repeat(np.arange(len(table)), copies)
        resampled[number] = _pooled_spearman(values[rows], strata[rows])

    return {name: _interval(found[column], resampled[:, column]) for column, name in enumerate(candidates)}


def _times_drawn(groups: NDArray[np.intp], generator: np.random.Generator) -> NDArray[np.intp]:
    """Draw as many groups as there are, with replacement, and say for each row how often its group was drawn."""
    count = groups.max() + 1
    return np.bincount(generator.integers(count, size=count), minlength=count)[groups]


def _pooled_spearman(values: NDArray[np.float64], strata: NDArray[np.int64]) -> NDArray[np.float64]:
    """Correlate the first column's ranks with each other column's. Each stratum's ranks span −½ to ½."""
    ranks = np.empty_like(values)
    for stratum in np.unique(strata):
        members = strata == stratum
        ranks[members] = (rankdata(values[members], axis=0) - 0.5) / members.sum() - 0.5

    lengths = np.linalg.norm(ranks, axis=0)
    with np.errstate(invalid="ignore"):  # a constant column gives 0/0
        return ranks[:, 0] @ ranks[:, 1:] / (lengths[0] * lengths[1:])


def _interval(value: float, resampled: NDArray[np.float64]) -> Interval:
    """Put the percentile interval of the resamples beside a value."""
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < _LEAST_DEFINED * len(resampled):
        return Interval(float(value))
    low, high = np.percentile(defined, [2.5, 97.5])
    return Interval(float(value), float(low), float(high))
