"""A solved IB curve, and how far points lie below it. Information is in bits.

The rate of an encoder is its I(X;T), and its relevance is its I(T;Y).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError
from ibrun.theory.information import LN2, Array

_AT_AN_END = 1e-12  # bits of rate within which a point counts as one of the curve's ends

_Corner = tuple[float, float]  # (rate, relevance)


@dataclass(frozen=True, eq=False)
class Curve:
    """The solutions at several βs, with one entry for each. Every point belongs to a real encoder, converged or not."""

    beta: Array
    mi_xt: Array
    mi_ty: Array
    clusters: NDArray[np.int64]
    gap: Array  # an estimate of the most by which I(T;Y) is too low; NaN where a branch's limit binds
    converged: NDArray[np.bool_]
    sufficient_rate: float  # the entropy of the minimal sufficient statistic: the least I(X;T) that keeps all of I(X;Y)
    mi_xy: float

    @property
    def objective(self) -> Array:
        """The value that was minimised at each β, I(X;T) − β·I(T;Y), in bits."""
        return self.mi_xt - self.beta * self.mi_ty

    def frontier(self) -> tuple[Array, Array]:
        """Find the line to draw: the concave hull of the points, from (0, 0) to (sufficient_rate, I(X;Y)).

        Mixing two encoders reaches any point between them. With hard labels the line is min(I(X;T), H(Y)).

        Returns:
            The I(X;T) and the I(T;Y) of the line's corners, in bits.
        """
        inner = (self.mi_xt > _AT_AN_END) & (self.mi_xt < self.sufficient_rate - _AT_AN_END)
        points = sorted(zip(self.mi_xt[inner], np.minimum(self.mi_ty[inner], self.mi_xy), strict=True))
        points.append((self.sufficient_rate, self.mi_xy))

        # Walk to the right, dropping each corner that the next point shows to lie under the hull.
        hull = [(0.0, 0.0)]
        for point in points:
            while len(hull) > 1 and not _above_chord(hull[-1], left=hull[-2], right=point):
                hull.pop()
            hull.append(point)

        rates, relevances = np.array(hull).T
        return rates, relevances

    def relevance(self, mi_xt: ArrayLike) -> Array:
        """Find the most I(T;Y) at each I(X;T), both in bits, by linear interpolation along the frontier."""
        rates, relevances = self.frontier()
        return np.interp(np.asarray(mi_xt, dtype=np.float64), rates, relevances)


def distance_to_curve(curve: Curve, mi_xt: ArrayLike, mi_ty: ArrayLike) -> Array:
    """Find the I(T;Y) that each point lacks, against the best encoder with the same I(X;T).

    Args:
        curve: A result of `ib_curve`.
        mi_xt: The points' I(X;T), in bits.
        mi_ty: The points' I(T;Y), in bits. The two arrays broadcast.

    Returns:
        Distances in bits. Chords lie under the true curve, so on a coarse grid of β an optimal point can get a
        slightly negative one.

    Example:
        >>> from ibrun.theory import ib_curve
        >>> curve = ib_curve(np.eye(2))
        >>> distance_to_curve(curve, mi_xt=[0.5, 3], mi_ty=0.25).round(3).tolist()
        [0.25, 0.75]
    """
    return curve.relevance(mi_xt) - np.asarray(mi_ty, dtype=np.float64)


def _above_chord(corner: _Corner, left: _Corner, right: _Corner) -> bool:
    """Say whether a corner lies before `right`, and above the straight line from `left` to `right`."""
    x, y = corner
    left_x, left_y = left
    right_x, right_y = right
    return right_x > x and (y - left_y) * (right_x - left_x) > (right_y - left_y) * (x - left_x)


# The IB curve as a finite sample can vouch for it (Tishby & Zaslavsky 2015). Information is in bits.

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
