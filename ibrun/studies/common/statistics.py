"""Rank correlations over the networks of a sweep, with intervals that allow for what those networks share."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from ibrun.plotting.intervals import RESAMPLES, Interval, bootstrap, percentile_levels
from ibrun.plotting.style import ORANGE
from ibrun.seeding import stream

_FEWEST_UNITS = 3  # With fewer jobs or seeds than this there is no interval.
_LEAST_DEFINED = 0.9  # the share of the resamples that must have a correlation, for there to be an interval


def rank_correlations(
    table: pd.DataFrame, outcome: str, candidates: list[str], within: list[str], resamples: int = RESAMPLES
) -> dict[str, Interval]:
    """Return Spearman's ρ of each candidate column with the outcome, with its 95% interval.

    The networks of a job share its settings, and network i of every job shares one seed. So they are not independent,
    and the bootstrap draws whole jobs and whole seeds, and takes the networks where these cross. Its percentiles are
    expanded to suit the number of ``resampled_units``.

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
    units = resampled_units(table)
    if units < _FEWEST_UNITS:
        return {name: Interval(float(value)) for name, value in zip(candidates, found, strict=True)}

    generator = stream(0, "rank correlations")
    resampled = np.empty((resamples, len(candidates)))
    for number in range(resamples):
        copies = _times_drawn(jobs, generator) * _times_drawn(seeds, generator)
        rows = np.repeat(np.arange(len(table)), copies)
        resampled[number] = _pooled_spearman(values[rows], strata[rows])

    return {name: _interval(found[column], resampled[:, column], units) for column, name in enumerate(candidates)}


def resampled_units(table: pd.DataFrame) -> int:
    """Count the jobs or the seeds, whichever are fewer. An interval is no more reliable than that number allows."""
    return min(table.run.nunique(), table.network.nunique())


def _times_drawn(groups: NDArray[np.intp], generator: np.random.Generator) -> NDArray[np.intp]:
    """Draw as many groups as there are, with replacement, and say for each row how often its group was drawn."""
    count = groups.max() + 1
    return np.bincount(generator.integers(count, size=count), minlength=count)[groups]


def _pooled_spearman(values: NDArray[np.float64], strata: NDArray[np.int64]) -> NDArray[np.float64]:
    """Correlate the first column's ranks with each other column's. Each stratum's ranks span −½ to ½."""
    sizes = np.bincount(strata)[strata]
    ranks = pd.DataFrame(values).groupby(strata).rank().to_numpy()
    ranks = (ranks - 0.5) / sizes[:, None] - 0.5

    lengths = np.linalg.norm(ranks, axis=0)
    with np.errstate(invalid="ignore"):  # a constant column gives 0/0
        return ranks[:, 0] @ ranks[:, 1:] / (lengths[0] * lengths[1:])


def _interval(value: float, resampled: NDArray[np.float64], units: int) -> Interval:
    """Put the expanded percentile interval of the resamples beside a value."""
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < _LEAST_DEFINED * len(resampled):
        return Interval(float(value))
    low, high = np.quantile(defined, percentile_levels(units))
    return Interval(float(value), float(low), float(high))


# Power laws, fitted as straight lines in log-log space.

_SAME_X = 1e-6  # values of ln x that span less than this give no slope


class PowerLaw(NamedTuple):
    """y = factor · x^exponent."""

    exponent: NDArray[np.float64]
    factor: NDArray[np.float64]


def power_law(x: ArrayLike, y: ArrayLike) -> PowerLaw:
    """Fit a power law along the first axis, for all the other axes at once. It is NaN unless x takes two values.

    Example:
        ``power_law([1, 4, 9], [3, 6, 9])`` has the exponent 0.5 and the factor 3.
    """
    with np.errstate(all="ignore"):
        log_x, log_y = np.broadcast_arrays(np.log(np.asarray(x, float)), np.log(np.asarray(y, float)))
        if len(log_x) < 2:
            missing = np.full(log_x.shape[1:], np.nan)
            return PowerLaw(missing, missing)

        # Least squares. SciPy's linregress would refuse a whole bootstrap for one resample in which x is constant.
        centred = log_x - log_x.mean(axis=0)
        spread = np.where(np.ptp(log_x, axis=0) > _SAME_X, (centred**2).sum(axis=0), np.nan)
        exponent = (centred * log_y).sum(axis=0) / spread
        return PowerLaw(exponent, np.exp(log_y.mean(axis=0) - exponent * log_x.mean(axis=0)))


def by_network(series: list[pd.Series]) -> NDArray[np.float64]:
    """Align each run's values as (run, network), with NaN where it lacks one. Network i has one seed in every run."""
    return pd.DataFrame(series).to_numpy(float)


def median_fit(name: str, x: NDArray[np.float64], y: NDArray[np.float64]) -> dict[str, Any]:
    """Fit a power law through the medians over networks of x and y, each (run, network), as a row of a summary."""
    pairs = np.stack(np.broadcast_arrays(x, y))
    complete = pairs[..., np.isfinite(pairs).all(axis=(0, 1))]

    def exponent(chosen: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
        return power_law(*np.median(chosen, axis=axis)).exponent

    factor = float(power_law(*np.median(complete, axis=-1)).factor) if complete.size else np.nan
    interval = bootstrap(complete, exponent)
    return {"fit": name, **interval.columns("exponent"), "factor": factor, "networks": complete.shape[-1]}


def draw_fit(axes: Axes, fit: pd.Series, x: pd.Series) -> None:
    """Draw a row of ``median_fit`` across the range of ``x``, if it has an exponent."""
    if pd.notna(fit.exponent):
        span = np.array([x.min() / 1.1, x.max() * 1.1])
        axes.plot(span, fit.factor * span**fit.exponent, color=ORANGE, label="power-law fit")
        axes.set_title(f"fitted exponent {Interval.of(fit, 'exponent').text()}")
