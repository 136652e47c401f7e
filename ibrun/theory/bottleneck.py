"""The information bottleneck: minimise I(X;T) − β·I(T;Y) over encoders p(t|x) (Tishby, Pereira & Bialek 1999).

The solver alternates the Blahut–Arimoto iteration (`iteration.py`) with adding clusters (`growth.py`). Both terms of
the objective are in bits, so β has no unit. The rate of an encoder is its I(X;T), and its relevance is its I(T;Y).

A point has converged when its `gap` is within the tolerance. Expect a `ConvergenceWarning` within about 0.1% of a
critical β (further on a symmetric table, where several splits coincide), and at high β on tables with many distinct
rows. Such a point still belongs to a real encoder.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError
from ibrun.theory.growth import Grown, grow
from ibrun.theory.information import (
    LN2,
    Array,
    ConvergenceWarning,
    check_positive,
    entropy,
    mutual_information,
    sum_rows,
)
from ibrun.theory.iteration import Iterated, Source, decoders_of, encode, iterate, prune

TOLERANCE = 1e-6  # bits
MAX_CLUSTERS = 256
MAX_STEPS = 10_000  # A symmetric table can need 4000.
FIXED_POINT_STEPS = 3000  # This limit applies to a set number of clusters, in `ib_branch` and `critical_betas`.
MAX_BETA = 1e8  # Beyond this, rounding in β·KL begins to move the encoder.

_DEFAULT_BETAS = 1 + np.geomspace(1e-3, 1e4, 80)
_BRANCH_TOLERANCE = 1e-7  # A branch has converged when one step moves its √p(t,y) by less than this.
_START_SMOOTHING = 0.01  # A random start's decoders get this share of p(y), so that no class is ruled out.
_AT_AN_END = 1e-12  # A point within this many bits of rate counts as an end of the curve.
_FARTHEST = 2.0  # The square roots of two distributions are at most this squared distance apart.

_Solver = Callable[[Array, float], Grown]  # A solver takes a p(t,y) to start from, and β.


@dataclass(frozen=True, eq=False)
class Solution:
    """The optimum at one β. Information is in bits."""

    beta: float
    mi_xt: float
    mi_ty: float
    encoder: Array  # p(t|x), (x, cluster), with a row for each row of the table given
    decoder: Array  # p(y|t), (cluster, class)
    gap: float  # an estimate of the most by which I(T;Y) lies below the true curve
    converged: bool

    @property
    def objective(self) -> float:
        """The value that was minimised, I(X;T) − β·I(T;Y), in bits."""
        return self.mi_xt - self.beta * self.mi_ty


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

        # Andrew's monotone chain algorithm drops each corner that the next point shows to lie under the hull.
        hull = [(0.0, 0.0)]
        for point in points:
            while len(hull) > 1 and not _above_chord(hull[-1], left=hull[-2], right=point):
                hull.pop()
            hull.append(point)

        rates, relevances = np.array(hull).T
        return rates, relevances

    def relevance(self, mi_xt: ArrayLike) -> Array:
        """Find the most I(T;Y) at each I(X;T), both in bits, by linear interpolation along the frontier."""
        return np.interp(np.asarray(mi_xt, dtype=np.float64), *self.frontier())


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


def _above_chord(corner: tuple[float, float], left: tuple[float, float], right: tuple[float, float]) -> bool:
    """Say whether a corner lies before `right`, and above the straight line from `left` to `right`."""
    x, y = corner
    left_x, left_y = left
    right_x, right_y = right
    return right_x > x and (y - left_y) * (right_x - left_x) > (right_y - left_y) * (x - left_x)


def ib_solve(
    pxy: ArrayLike,
    beta: float,
    *,
    tolerance: float = TOLERANCE,
    max_clusters: int = MAX_CLUSTERS,
    max_steps: int = MAX_STEPS,
) -> Solution:
    """Find the encoder p(t|x) that minimises I(X;T) − β·I(T;Y) at one β.

    Args:
        pxy: Probabilities or counts, as (x, y). With equally likely rows, p(y|x) will do.
        beta: How many bits of I(X;T) one bit of I(T;Y) is worth.
        tolerance: How far I(T;Y) may lie below the true curve, in bits.
        max_clusters: The most values that T may take.
        max_steps: The most steps of the iteration.

    Returns:
        The encoder and its I(X;T) and I(T;Y) in bits. If a limit stops the solver, a `ConvergenceWarning` names it.

    Example:
        >>> best = ib_solve([[9, 1], [1, 9]], beta=2)
        >>> round(best.mi_xt, 3), round(best.mi_ty, 3)
        (0.696, 0.407)
    """
    (beta,) = _checked_betas([beta]).tolist()
    source = Source(pxy)
    solve = _global_solver(source, tolerance, max_clusters, max_steps)
    solved = solve(source.one_cluster, beta)

    # Go back from the merged rows to the rows of the user's table.
    encoder = encode(source, solved.pty, beta)[0].T[source.merged_index]
    pty = encoder.T @ source.unmerged
    mi_xt = mutual_information(source.unmerged.sum(axis=1)[:, None] * encoder)
    mi_ty = mutual_information(pty)

    # No encoder keeps more than I(X;Y), which limits the gap too.
    gap = min(float(solved.gap) / LN2, max(0.0, mutual_information(source.pxy) - mi_ty))
    if not solved.converged:
        _warn(np.array([beta]), gap, out_of_clusters=len(pty) >= max_clusters, stacklevel=3)
    return Solution(beta, mi_xt, mi_ty, encoder, decoders_of(pty), gap, solved.converged)


def ib_curve(
    pxy: ArrayLike,
    betas: ArrayLike | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_clusters: int = MAX_CLUSTERS,
    max_steps: int = MAX_STEPS,
) -> Curve:
    """Trace the IB curve: the optimal I(X;T) and I(T;Y) at each β.

    Args:
        pxy: Probabilities or counts, as (x, y). With equally likely rows, p(y|x) will do.
        betas: The βs to solve at. By default they are 80 values from 1.001 to 10,001, log-spaced in β − 1.
        tolerance: How far I(T;Y) may lie below the true curve, in bits.
        max_clusters: The most values that T may take.
        max_steps: The most steps of the iteration at each β.

    Returns:
        A point in bits for each β, in the order of `betas`. If a limit stops the solver, a `ConvergenceWarning`
        names it.

    Example:
        >>> curve = ib_curve([[9, 1], [1, 9]], betas=[1, 2, 100])
        >>> curve.mi_ty.round(3).tolist()
        [0.0, 0.407, 0.531]
    """
    source = Source(pxy)
    solve = _global_solver(source, tolerance, max_clusters, max_steps)
    return _trace(source, betas, solve, max_clusters)


def ib_branch(
    pxy: ArrayLike,
    clusters: int,
    betas: ArrayLike | None = None,
    *,
    restarts: int = 4,
    seed: int = 0,
    max_steps: int = FIXED_POINT_STEPS,
) -> Curve:
    """Trace the best encoders with a limited number of clusters. This branch leaves the curve where more are needed.

    The problem is not convex, so the previous β's solution competes with random starts of two kinds: clusters on
    rows that lie far apart, and random groups of equal mass. More restarts can find a better point.

    Args:
        pxy: Probabilities or counts, as (x, y).
        clusters: The most values that T may take.
        betas: The βs to solve at, by default those of `ib_curve`.
        restarts: The number of random starts, of each of two kinds, at each β where the limit binds.
        seed: The seed of the random starts.
        max_steps: The most steps of the iteration from each start.

    Returns:
        A point in bits for each β. Here `converged` means that the best encoder found is a fixed point.

    Example:
        >>> branch = ib_branch(np.eye(4), clusters=2, betas=[10])
        >>> branch.mi_ty.round(3).tolist()
        [1.0]
    """
    check_positive(clusters=clusters, max_steps=max_steps)
    if restarts < 0:
        raise UserError(f"restarts must be zero or more, not {restarts}.")
    source = Source(pxy)
    rng = np.random.default_rng(seed)
    (partition_rng,) = rng.spawn(1)

    def solve(start: Array, beta: float) -> Grown:
        grown = grow(source, start, beta, clusters, TOLERANCE * LN2, max_steps)
        if grown.converged:  # The limit does not bind.
            return grown

        spread_starts = [_spread_start(source, clusters, rng) for _ in range(restarts)]
        best = _best_fixed_point(source, [grown.pty, *spread_starts], beta, max_steps)

        # Where rows are equally far apart, as hard labels are, the best groups are those of equal mass.
        if restarts:
            balanced_starts = [_balanced_start(source, clusters, partition_rng) for _ in range(restarts)]
            balanced = _best_fixed_point(source, balanced_starts, beta, max_steps)
            if balanced.energy < best.energy - beta * TOLERANCE * LN2:
                best = balanced

        return Grown(prune(best.pty, beta), gap=np.nan, converged=best.converged)

    return _trace(source, betas, solve)


def _global_solver(source: Source, tolerance: float, max_clusters: int, max_steps: int) -> _Solver:
    """Check the limits, and return a function that finds the global optimum at one β."""
    check_positive(tolerance=tolerance, max_clusters=max_clusters, max_steps=max_steps)

    def solve(start: Array, beta: float) -> Grown:
        if beta <= 1:  # I(T;Y) ≤ I(X;T), so nothing beats a constant T.
            return Grown(source.one_cluster, gap=0, converged=True)
        if not source.entropies.any():  # With hard labels, T = Y is best at every β > 1.
            return Grown(source.pxy, gap=0, converged=True)
        return grow(source, start, beta, max_clusters, tolerance * LN2, max_steps)

    return solve


def _trace(source: Source, requested: ArrayLike | None, solve: _Solver, max_clusters: float = np.inf) -> Curve:
    """Solve at rising β, each time starting from the solution before."""
    betas = _checked_betas(_DEFAULT_BETAS if requested is None else requested)
    points = np.empty((5, len(betas)))
    pty = source.one_cluster
    for i in np.argsort(betas):
        pty, gap_nats, has_converged = solve(pty, betas[i])
        encoder, _ = encode(source, pty, betas[i])
        information = mutual_information(encoder * source.px), mutual_information(encoder @ source.pxy)
        points[:, i] = *information, gap_nats / LN2, len(pty), has_converged
    mi_xt, mi_ty, gap, clusters, converged = points

    # No encoder keeps more than I(X;Y), which limits the gap too.
    mi_xy = mutual_information(source.pxy)
    gap = np.minimum(gap, np.maximum(mi_xy - mi_ty, 0))

    failed = converged == 0
    if failed.any():
        _warn(betas[failed], gap[failed].max(), out_of_clusters=clusters[failed].max() >= max_clusters, stacklevel=4)
    return Curve(betas, mi_xt, mi_ty, clusters.astype(np.int64), gap, ~failed, entropy(source.px), mi_xy)


def _best_fixed_point(source: Source, starts: list[Array], beta: float, max_steps: int) -> Iterated:
    """Iterate from each p(t,y), and return the result with the lowest free energy."""
    results = [iterate(source, pty, beta, _BRANCH_TOLERANCE, max_steps) for pty in starts]
    return min(results, key=lambda result: result.energy)


def _balanced_start(source: Source, clusters: int, rng: np.random.Generator) -> Array:
    """Make a p(t,y) by cutting the shuffled rows into groups of about equal mass."""
    order = rng.permutation(len(source.px))
    mass = source.px[order]
    middles = mass.cumsum() - mass / 2
    groups = np.minimum(middles * clusters, clusters - 1).astype(int)
    pty = sum_rows(source.pxy[order], groups)
    return pty[pty.any(axis=1)]


def _spread_start(source: Source, clusters: int, rng: np.random.Generator) -> Array:
    """Make a p(t,y) of equally heavy clusters, on rows that are drawn far apart as k-means++ draws them."""
    roots = np.sqrt(source.py_x)
    distance = np.full(len(roots), _FARTHEST)  # squared, from each row to the nearest one drawn
    rows = []
    for _ in range(clusters):
        weights = source.px * distance
        if not weights.any():  # Every row has been drawn.
            break
        row = rng.choice(len(roots), p=weights / weights.sum())
        rows.append(row)
        distance = np.minimum(distance, ((roots - roots[row]) ** 2).sum(axis=1))

    decoders = (1 - _START_SMOOTHING) * source.py_x[rows] + _START_SMOOTHING * source.py
    return decoders / len(rows)


def _checked_betas(betas: ArrayLike) -> Array:
    """Copy the user's βs to an array, and check their range."""
    values = np.array(betas, dtype=np.float64, ndmin=1)
    in_range = (values >= 0) & (values <= MAX_BETA)
    if values.ndim != 1 or not len(values) or not in_range.all():
        raise UserError(f"Give one or more values of β between 0 and {MAX_BETA:g}, not {values}.")
    return values


def _warn(betas: Array, gap: float, out_of_clusters: bool, stacklevel: int) -> None:
    """Warn that the solver stopped short at these βs, and name the limit to raise."""
    where = f"{len(betas)} values of β in [{betas.min():g}, {betas.max():g}]" if len(betas) > 1 else f"β = {betas[0]:g}"
    message = f"The IB solver has not converged at {where}"
    if not np.isnan(gap):
        message += f": I(T;Y) may be up to {gap:.2g} bits too low"

    limit = "max_clusters" if out_of_clusters else "max_steps"
    warnings.warn(f"{message}. Raise {limit}.", ConvergenceWarning, stacklevel=stacklevel)
