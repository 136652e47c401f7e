"""A solved IB curve, and how far points lie below it. Information is in bits.

The rate of an encoder is its I(X;T), and its relevance is its I(T;Y).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.theory.tables import Array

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
