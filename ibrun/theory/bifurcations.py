"""The critical βs, at which a cluster of the bottleneck splits in two (Rose, Gurewitz & Fox 1990)."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ibrun.errors import UserError
from ibrun.theory.bottleneck import FIXED_POINT_STEPS, MAX_BETA, source_of
from ibrun.theory.information import Array, ConvergenceWarning
from ibrun.theory.iteration import Modes, Source, decoders_of, encode, nudge, prune, relax, softest_modes

_STRIDE = 1.02  # the factor by which β rises between tests of stability
_SETTLED = 1e-9  # a fixed point's √p(t,y) moves by less than this in a step
_PRECISION = 1e-8  # relative, of a critical β
_HALVES = np.array([-0.2, 0.2])  # standard deviations from a splitting cluster to its two halves
_DEPARTED = 1e-10  # a row has left a cluster when its p(t|x) is below this share of the cluster's largest


class _FixedPoint(NamedTuple):
    """A solution at one β, with its stability."""

    pty: Array
    settled: bool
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
    source = source_of(pxy)
    rows = len(source.px)
    constant_encoder = np.ones((1, rows))
    eigenvalue = float(softest_modes(source, constant_encoder).eigenvalues[0])
    if rows == 1 or eigenvalue <= 0:
        return np.inf
    return 1 / eigenvalue


def critical_betas(pxy: ArrayLike, max_beta: float = 100, max_splits: int = 16) -> Array:
    """Find the βs at which clusters split, by following one solution from a single cluster as β rises.

    Cluster t splits where β = 1/λ₂ of C[y,y'] = Σ p(x|t)p(y|x)p(y'|x)/p(y|t). Splits within 2% of each other count
    as one.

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
    if not 0 < max_beta <= MAX_BETA or max_splits < 1:
        raise UserError(f"Need 0 < max_beta ≤ {MAX_BETA:g} and max_splits ≥ 1, not {max_beta} and {max_splits}.")

    source = source_of(pxy)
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
    iteration leaves traces of those rows, and λ₂ does not depend on how faint they are: it would report a split that
    never happens, and hide the real ones.
    """
    encoder = encode(source, pty, beta).encoder
    departed = encoder < _DEPARTED * encoder.max(axis=1, keepdims=True)
    return softest_modes(source, np.where(departed, 0, encoder))


def _follow(source: Source, pty: Array, beta: float) -> _FixedPoint:
    """Find the fixed point at this β that lies near `pty`."""
    relaxed = relax(source, pty, beta, _SETTLED, FIXED_POINT_STEPS)
    pty = prune(relaxed.pty, beta)
    largest_eigenvalue = float(_modes_of_members(source, pty, beta).eigenvalues.max())
    return _FixedPoint(pty, relaxed.settled, instability=beta * largest_eigenvalue - 1)


def _split_unstable(source: Source, pty: Array, beta: float) -> Array:
    """Replace each unstable cluster by two halves, one on either side of it."""
    modes = _modes_of_members(source, pty, beta)
    decoders = decoders_of(pty)
    parts = []
    for t, cluster in enumerate(pty):
        if beta * modes.eigenvalues[t] > 1:
            parts.append(cluster.sum() / 2 * nudge(decoders[t], modes.directions[t], _HALVES))
        else:
            parts.append(cluster[None])
    return np.concatenate(parts)


def _step_past_split(source: Source, pty: Array, beta: float) -> tuple[float, Array]:
    """Raise β past a critical value, and split clusters until the solution is stable. Returns that β and p(t,y)."""
    classes = len(source.py)
    while beta < MAX_BETA:
        beta *= _STRIDE
        for _ in range(classes):  # a cluster has at most one unstable direction for each class
            point = _follow(source, _split_unstable(source, pty, beta), beta)
            pty = point.pty
            if point.instability < 0:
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
    if not critical.settled:
        message = f"The IB solver has not converged near the critical β = {beta:g}, so that value is approximate."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return beta, critical.pty
