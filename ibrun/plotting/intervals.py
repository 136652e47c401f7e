"""Confidence intervals of 95%, over the networks of an ensemble.

A mean gets Student's t interval, and a difference of independent means gets Welch's. Any other statistic, such as a
median, a ratio of medians or a fitted exponent, gets the expanded percentile bootstrap interval of Hesterberg (2015).
With 10 networks, each method covers the truth in at least 93% of simulated normal samples, and in at least 89% of
exponential ones. The intervals cover the variation between networks on the given data. They are not corrected for
multiple comparisons.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
RESAMPLES = 2000
ENDS = ("_low", "_high")  # in a table, the columns that follow a value with its interval


class Interval(NamedTuple):
    """A value with its 95% interval. A missing number, such as the interval of a single network, is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @staticmethod
    def of(row: Any, name: str) -> Interval:
        """Read the interval that ``columns`` wrote into a table's row."""
        return Interval(*np.array([row[name + end] for end in ("", *ENDS)], float).tolist())

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> Interval:
        """Read the interval that ``to_json`` wrote. JSON's null becomes NaN."""
        return Interval(*np.array([entry[name] for name in Interval._fields], float).tolist())

    def columns(self, name: str) -> dict[str, Any]:
        """Give the value and its ends as three columns of a table."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def to_json(self) -> dict[str, Any]:
        """Give the value and its ends as an entry of ``summary.json``."""
        return self._asdict()

    def text(self, digits: int = 2) -> str:
        """Write the interval as in "2.38 [2.15, 2.58]"."""
        if math.isnan(self.value):
            return "none"
        value, low, high = (f"{number:z.{digits}f}" for number in self)
        return value if math.isnan(self.low) else f"{value} [{low}, {high}]"


def confidence_interval(values: ArrayLike, statistic: Callable[..., Any] = np.mean) -> Interval:
    """Return ``statistic(values, axis=-1)`` with its interval over the last axis, which runs over networks.

    The mean needs no resampling, and gets Student's t interval. Any other statistic is computed on 2000 resamples of
    the networks, and its interval runs between the quantiles of ``percentile_levels``. Such an interval lies within
    the networks' range, so it is too narrow with fewer than five networks.

    Leading axes hold quantities of the same networks, which are resampled together. A network with a NaN is left out.
    """
    sample: NDArray[np.float64] = np.asarray(values, np.float64)
    complete = np.isfinite(sample).all(axis=tuple(range(sample.ndim - 1)))
    sample = sample[..., complete]
    networks = sample.shape[-1]
    if not networks:
        return Interval()

    with warnings.catch_warnings(action="ignore"):  # networks that all agree give an interval of no width
        value = float(statistic(sample, axis=-1))
        if networks == 1:
            return Interval(value)
        if statistic is np.mean:
            return _student(value, sample.var(ddof=1) / networks, networks - 1)

        # scipy.stats.bootstrap has no expanded interval, and importing it would add a tenth to a short command's time.
        resamples = np.random.default_rng(0).integers(networks, size=(RESAMPLES, networks))
        low, high = np.quantile(statistic(sample[..., resamples], axis=-1), percentile_levels(networks))
    return Interval(value, float(low), float(high))


def _student(value: float, variance: float, degrees_of_freedom: float) -> Interval:
    """Return Student's t interval around an estimate whose own variance has been estimated as ``variance``."""
    half_width = float(_t_quantile(degrees_of_freedom) * np.sqrt(variance))
    return Interval(value, value - half_width, value + half_width)


def welch(first: ArrayLike, second: ArrayLike) -> Interval:
    """Return the mean of ``second`` minus that of ``first``, two independent samples, with Welch's t interval."""
    samples = [np.asarray(values, np.float64) for values in (first, second)]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() == 0:
        return Interval()

    difference = float(samples[1].mean() - samples[0].mean())
    if sizes.min() == 1:
        return Interval(difference)

    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes  # of the two means
    if not variances.any():
        return Interval(difference, difference, difference)
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return _student(difference, variances.sum(), degrees_of_freedom)


def percentile_levels(units: int) -> tuple[float, float]:
    """Return the two quantiles of a bootstrap distribution that end its expanded percentile interval (Hesterberg 2015).

    The plain 2.5% and 97.5% cover only 90% with ten units, because the bootstrap's variance is too small by a factor
    (n − 1) / n and is treated as known. The expanded levels correct both, as Student's t does.

    Args:
        units: The number n of independent units that are resampled, which is at least 2.
    """
    width = np.sqrt(units / (units - 1)) * _t_quantile(units - 1)
    tail = float(scipy.special.ndtr(-width))
    return tail, 1 - tail


def _t_quantile(degrees_of_freedom: float) -> float:
    """Return the number of standard errors on each side of Student's t interval."""
    return float(scipy.special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
