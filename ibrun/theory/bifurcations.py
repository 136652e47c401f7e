"""The critical βs, at which a cluster of the bottleneck splits in two (Rose, Gurewitz & Fox 1990)."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ibrun.errors import UserError
from ibrun.theory.bottleneck import FIXED_POINT_STEPS, MAX_BETA
from ibrun.theory.information import Array, ConvergenceWarning, check_positive
from ibrun.theory.iteration import Modes, Source, decoders_of, encode, iterate, least_stable_modes, perturb, prune

_STRIDE = 1.02  # β rises by this factor between tests of stability.
_TOLERANCE = 1e-9  # At a fixed point, one step moves √p(t,y) by less than this.
_PRECISION = 1e-8  # Each critical β is found to this relative precision.
_HALVES = np.array([-0.2, 0.2])  # standard deviations from a splitting cluster to its two halves
_DEPARTED = 1e-10  # A row has left a cluster when its p(t|x) is below this share of the cluster's largest.


class _FixedPoint(NamedTuple):
    """A solution at one β, with its stability."""

    pty: Array
    converged: bool
    instability: float  # the largest β·λ₂ − 1, which is positive if a cluster should split


def first_critical_beta(pxy: ArrayLike) -> float:
    """Find the β at which a single cluster first splits.

    It is 1/λ₂, for the second eigenvalue of C[y,y'] = Σ p(x)p(y|x)p(y'|x)/p(y).

    Args:
        pxy: Probabilities or counts, as (x, y).

    Returns:
        β, which has no unit. It is infinite if X and Y are independent.

    Example:
        >>> round(first_critical_beta([[9, 1], [1, 9]]), 4)
        1.5625
    """
    source = Source(pxy)
    constant_encoder = np.ones((1, len(source.px)))
    eigenvalue = float(least_stable_modes(source, constant_encoder).eigenvalues[0])
    return 1 / eigenvalue if len(source.px) > 1 and eigenvalue > 0 else np.inf


def critical_betas(pxy: ArrayLike, max_beta: float = 100, max_splits: int = 16) -> Array:
    """Find the βs at which clusters split, by following one solution from a single cluster as β rises.

    Cluster t splits where β = 1/λ₂ of C[y,y'] = Σ p(x|t)p(y|x)p(y'|x)/p(y|t). Splits within 2% of each other count
    as one. This is deterministic annealing. The global optimum can gain a cluster at a lower β, when a cluster appears
    from zero weight.

    Args:
        pxy: Probabilities or counts, as (x, y).
        max_beta: The β at which the search ends.
        max_splits: The most critical βs to find.

    Returns:
        The critical βs, in rising order.

    Example:
        >>> critical_betas([[2, 2, 0], [0, 2, 0], [0, 2, 2]]).round(3).tolist()
        [2.0, 6.0]
    """
    check_positive(max_beta=max_beta, max_splits=max_splits)
    if max_beta > MAX_BETA:
        raise UserError(f"max_beta must be at most {MAX_BETA:g}, not {max_beta}.")

    source = Source(pxy)
    beta = first_critical_beta(pxy)
    pty = source.one_cluster
    found = []
    while beta <= max_beta:
        found.append(beta)
        if len(found) == max_splits:
            break
        beta, pty = _step_past_split(source, pty, beta)
        beta, pty = _next_instability(source, pty, beta, max_beta)
    return np.array(found)


def _modes_of_members(source: Source, pty: Array, beta: float) -> Modes:
    """Find how each cluster would split, counting only the rows that still belong to it.

    In a table with zeros, a cluster can lose a class altogether, and with it every row that has this class. The
    iteration leaves traces of those rows, and λ₂ does not depend on how faint the traces are. Counting them would
    report a split that never happens, and hide the real splits.
    """
    encoder, _ = encode(source, pty, beta)
    departed = encoder < _DEPARTED * encoder.max(axis=1, keepdims=True)
    return least_stable_modes(source, np.where(departed, 0, encoder))


def _follow(source: Source, pty: Array, beta: float) -> _FixedPoint:
    """Find the fixed point at this β that lies near `pty`."""
    iterated = iterate(source, pty, beta, _TOLERANCE, FIXED_POINT_STEPS)
    pty = prune(iterated.pty, beta)
    largest_eigenvalue = float(_modes_of_members(source, pty, beta).eigenvalues.max())
    return _FixedPoint(pty, iterated.converged, instability=beta * largest_eigenvalue - 1)


def _split_unstable(source: Source, pty: Array, beta: float) -> Array:
    """Replace each unstable cluster by two halves, one on either side of it."""
    modes = _modes_of_members(source, pty, beta)
    decoders = decoders_of(pty)
    parts = []
    for t, cluster in enumerate(pty):
        if beta * modes.eigenvalues[t] > 1:
            parts.append(cluster.sum() / 2 * perturb(decoders[t], modes.directions[t], _HALVES))
        else:
            parts.append(cluster[None])
    return np.concatenate(parts)


def _step_past_split(source: Source, pty: Array, beta: float) -> tuple[float, Array]:
    """Raise β past a critical value, and split clusters until the solution is stable. Returns that β and p(t,y)."""
    while beta < MAX_BETA:
        beta *= _STRIDE
        for _ in range(len(source.py)):  # A cluster has at most one unstable direction for each class.
            pty, _, instability = _follow(source, _split_unstable(source, pty, beta), beta)
            if instability < 0:
                return beta, pty
    return beta, pty


def _next_instability(source: Source, pty: Array, beta: float, max_beta: float) -> tuple[float, Array]:
    """Find the β at which a stable solution turns unstable, and its p(t,y). β is infinite if none is in range."""
    # Stride upwards until the next stride would be unstable.
    while True:
        if beta >= max_beta:
            return np.inf, pty
        ahead = _follow(source, pty, beta * _STRIDE)
        if ahead.instability > 0:
            break
        beta *= _STRIDE
        pty = ahead.pty

    # Find the crossing within that stride.
    def instability(trial_beta: float) -> float:
        return _follow(source, pty, trial_beta).instability

    if instability(beta) < 0:
        beta = scipy.optimize.brentq(instability, beta, beta * _STRIDE, rtol=_PRECISION)

    critical = _follow(source, pty, beta)
    if not critical.converged:
        message = f"The IB solver has not converged near the critical β = {beta:g}, so that value is approximate."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return beta, critical.pty
