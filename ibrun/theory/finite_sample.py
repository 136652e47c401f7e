"""The IB curve as a finite sample can vouch for it (Tishby & Zaslavsky 2015). Information is in bits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ibrun.errors import UserError
from ibrun.theory.curve import Curve
from ibrun.theory.tables import LN2, Array

_EVEN_RATES = 257  # evenly spaced rates at which the curve is given, besides its corners
_TINY = 1e-300  # stands for the height or width of a segment that has none


@dataclass(frozen=True, eq=False)
class FiniteSampleCurve:
    """The distortion D = I(X;Y) − I(T;Y) against the rate R = I(X;T), with unlimited data and at worst."""

    rate: Array
    distortion: Array  # D(R), with unlimited data
    worst_case: Array  # D(R) + c·2^R·|Y|/√n
    best_rate: float  # R*, where the worst case is least
    best_distortion: float  # D*, the worst case there
    mi_xy: float

    def generalisation_gap(self, mi_ty: ArrayLike) -> Array:
        """Compute D_N − D* in bits, for a network whose output has this I(T;Y). It is negative if that beats D*."""
        return self.mi_xy - np.asarray(mi_ty, dtype=np.float64) - self.best_distortion

    def complexity_gap(self, mi_xt: ArrayLike) -> Array:
        """Compute R_N − R* in bits, for a network whose output has this I(X;T)."""
        return np.asarray(mi_xt, dtype=np.float64) - self.best_rate


def finite_sample_curve(
    curve: Curve, examples: int, classes: int, constant: float, max_rate: float | None = None
) -> FiniteSampleCurve:
    """Compute the worst distortion that a sample allows, D(R) + c·2^R·|Y|/√n, and the rate at which it is least.

    Args:
        curve: A result of `ib_curve`, which gives D(R).
        examples: The number n of training examples.
        classes: The number |Y| of classes.
        constant: The factor c, for which no value is published.
        max_rate: The last rate in bits, by default one bit past the curve's end.

    Returns:
        Rates and distortions in bits. The minimum is exact along the curve's frontier.

    Example:
        >>> from ibrun.theory import ib_curve
        >>> finite = finite_sample_curve(ib_curve(np.eye(2)), examples=400, classes=2, constant=1)
        >>> round(finite.best_rate, 3), round(finite.best_distortion, 3)
        (1.0, 0.2)
    """
    if max_rate is None:
        max_rate = curve.sufficient_rate + 1
    arguments = (examples, classes, constant, max_rate)
    if not all(0 < value < np.inf for value in arguments):
        raise UserError(f"examples, classes, constant and max_rate must be positive, not {arguments}.")

    penalty = constant * classes / np.sqrt(examples)

    def distortion(rate: Array) -> Array:
        return curve.mi_xy - curve.relevance(rate)

    def worst_case(rate: Array) -> Array:
        return distortion(rate) + penalty * 2**rate

    # On a segment of slope s the minimum lies where penalty·ln2·2^R = s, or else at an end.
    corners, relevances = curve.frontier()
    slopes = np.maximum(np.diff(relevances), _TINY) / np.maximum(np.diff(corners), _TINY)
    candidates = np.clip(np.log2(slopes / (penalty * LN2)), corners[:-1], corners[1:])
    best_rate = candidates[worst_case(candidates).argmin()]

    special_rates = np.append(corners, best_rate)
    rates = np.union1d(np.linspace(0, max_rate, _EVEN_RATES), special_rates[special_rates <= max_rate])
    return FiniteSampleCurve(
        rate=rates,
        distortion=distortion(rates),
        worst_case=worst_case(rates),
        best_rate=float(best_rate),
        best_distortion=float(worst_case(best_rate)),
        mi_xy=curve.mi_xy,
    )
