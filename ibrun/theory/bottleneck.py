"""The information bottleneck: minimise I(X;T) − β·I(T;Y) over encoders p(t|x) (Tishby, Pereira & Bialek 1999)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ibrun.errors import UserError
from ibrun.theory.curve import Curve
from ibrun.theory.growth import Grown, grow
from ibrun.theory.information import (
    LN2,
    Array,
    ConvergenceWarning,
    distribution,
    entropy,
    merge_rows,
    mutual_information,
    sum_rows,
    without_empty_classes,
)
from ibrun.theory.iteration import Relaxed, Source, decoders_of, encode, prune, relax

TOLERANCE = 1e-6  # bits
MAX_CLUSTERS = 256
MAX_STEPS = 10_000  # a symmetric table can need 4000
FIXED_POINT_STEPS = 3000  # for a set number of clusters, in `ib_branch` and `critical_betas`
MAX_BETA = 1e8  # beyond it, rounding in β·KL begins to move the encoder

_DEFAULT_BETAS = 1 + np.geomspace(1e-3, 1e4, 80)
_BRANCH_SETTLED = 1e-7  # a branch's √p(t,y) has settled when it moves by less than this in a step
_START_BLUR = 0.01  # the share of p(y) in a random start's decoders, so that no class is ruled out
_FARTHEST = 2.0  # the greatest squared distance between the square roots of two distributions

_Solver = Callable[[Array, float], Grown]  # takes a p(t,y) to start from, and β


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
        The encoder and its informations in bits. If a limit stops the solver, a `ConvergenceWarning` names it.

    Example:
        >>> best = ib_solve([[9, 1], [1, 9]], beta=2)
        >>> round(best.mi_xt, 3), round(best.mi_ty, 3)
        (0.696, 0.407)
    """
    (beta,) = _checked_betas([beta]).tolist()
    joint = distribution(pxy, "pxy", axes=2)
    merged, place = merge_rows(without_empty_classes(joint))
    source = Source(merged)

    solve = _global_solver(source, tolerance, max_clusters, max_steps)
    solved = solve(source.one_cluster, beta)

    # Go back from the merged rows to the user's.
    encoder = encode(source, solved.pty, beta).encoder.T[place]
    pty = encoder.T @ joint
    mi_xt = mutual_information(joint.sum(axis=1)[:, None] * encoder)
    mi_ty = mutual_information(pty)

    # No encoder keeps more than I(X;Y), which limits the gap too.
    gap = min(solved.gap / LN2, max(0.0, mutual_information(merged) - mi_ty))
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
    source = source_of(pxy)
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

    The problem is not convex, so the previous β's solution competes with random starts.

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
    if clusters < 1 or restarts < 0 or max_steps < 1:
        raise UserError(f"Need clusters ≥ 1, restarts ≥ 0 and max_steps ≥ 1, not {clusters}, {restarts}, {max_steps}.")
    source = source_of(pxy)
    rng = np.random.default_rng(seed)
    (partition_rng,) = rng.spawn(1)

    def solve(start: Array, beta: float) -> Grown:
        grown = grow(source, start, beta, clusters, TOLERANCE * LN2, max_steps)
        if grown.converged:  # the limit does not bind
            return grown

        spread_starts = [_spread_start(source, clusters, rng) for _ in range(restarts)]
        best = _best_fixed_point(source, [grown.pty, *spread_starts], beta, max_steps)

        # Where rows are equally far apart, as hard labels are, the best groups are those of equal mass.
        if restarts:
            balanced_starts = [_balanced_start(source, clusters, partition_rng) for _ in range(restarts)]
            balanced = _best_fixed_point(source, balanced_starts, beta, max_steps)
            if balanced.energy < best.energy - beta * TOLERANCE * LN2:
                best = balanced

        return Grown(prune(best.pty, beta), gap=np.nan, converged=best.settled)

    return _trace(source, betas, solve, max_clusters=None)


def source_of(pxy: ArrayLike) -> Source:
    """Check a table, drop its empty classes and merge rows with equal p(y|x), which leaves the curve unchanged."""
    joint = distribution(pxy, "pxy", axes=2)
    merged, _ = merge_rows(without_empty_classes(joint))
    return Source(merged)


def _global_solver(source: Source, tolerance: float, max_clusters: int, max_steps: int) -> _Solver:
    """Check the limits, and return a function that finds the global optimum at one β."""
    if not 0 < tolerance < np.inf or max_clusters < 1 or max_steps < 1:
        raise UserError(
            f"tolerance, max_clusters and max_steps must be positive, not {tolerance}, {max_clusters} and {max_steps}."
        )

    def solve(start: Array, beta: float) -> Grown:
        if beta <= 1:  # I(T;Y) ≤ I(X;T), so nothing beats a constant T
            return Grown(source.one_cluster, gap=0, converged=True)
        if not source.entropies.any():  # with hard labels, T = Y is best at every β > 1
            return Grown(source.pxy, gap=0, converged=True)
        return grow(source, start, beta, max_clusters, tolerance * LN2, max_steps)

    return solve


def _trace(source: Source, requested: ArrayLike | None, solve: _Solver, max_clusters: int | None) -> Curve:
    """Solve at rising β, each time starting from the solution before."""
    betas = _checked_betas(_DEFAULT_BETAS if requested is None else requested)
    mi_xt = np.empty(len(betas))
    mi_ty = np.empty(len(betas))
    gap_nats = np.empty(len(betas))
    clusters = np.empty(len(betas), np.int64)
    converged = np.empty(len(betas), bool)

    pty = source.one_cluster
    for i in np.argsort(betas):
        solved = solve(pty, betas[i])
        pty = solved.pty
        encoder = encode(source, pty, betas[i]).encoder
        mi_xt[i] = mutual_information(encoder * source.px)
        mi_ty[i] = mutual_information(encoder @ source.pxy)
        gap_nats[i] = solved.gap
        clusters[i] = len(pty)
        converged[i] = solved.converged

    # No encoder keeps more than I(X;Y), which limits the gap too.
    mi_xy = mutual_information(source.pxy)
    gap = np.minimum(gap_nats / LN2, np.maximum(mi_xy - mi_ty, 0))

    failed = ~converged
    if failed.any():
        out_of_clusters = max_clusters is not None and bool((clusters[failed] >= max_clusters).any())
        _warn(betas[failed], gap[failed].max(), out_of_clusters, stacklevel=4)
    return Curve(betas, mi_xt, mi_ty, clusters, gap, converged, sufficient_rate=entropy(source.px), mi_xy=mi_xy)


def _best_fixed_point(source: Source, starts: list[Array], beta: float, max_steps: int) -> Relaxed:
    """Relax each p(t,y), and return the result with the lowest free energy."""
    results = [relax(source, pty, beta, _BRANCH_SETTLED, max_steps) for pty in starts]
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
        if not weights.any():  # every row has been drawn
            break
        row = rng.choice(len(roots), p=weights / weights.sum())
        rows.append(row)
        distance = np.minimum(distance, ((roots - roots[row]) ** 2).sum(axis=1))

    decoders = (1 - _START_BLUR) * source.py_x[rows] + _START_BLUR * source.py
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
    message = "The IB solver has not converged at "
    if len(betas) == 1:
        message += f"β = {betas[0]:g}"
    else:
        message += f"{len(betas)} values of β in [{betas.min():g}, {betas.max():g}]"
    if not np.isnan(gap):
        message += f": I(T;Y) may be up to {gap:.2g} bits too low"

    limit = "max_clusters" if out_of_clusters else "max_steps"
    warnings.warn(f"{message}. Raise {limit}.", ConvergenceWarning, stacklevel=stacklevel)
