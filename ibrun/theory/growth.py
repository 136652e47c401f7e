"""Reaching the bottleneck's global optimum by adding clusters (a vertex direction method), in nats.

The free energy is convex in the distribution of decoders, as a mixture's likelihood is in its mixing distribution
(Lindsay 1983). Moving a little mass to a new decoder θ lowers the free energy exactly when the gradient function

    g(θ) = Σ p(x)·exp(−β·KL[p(y|x) ‖ θ]) / Z(x)

exceeds 1, and no encoder is better than the present one by more than max ln g. So a search for the peaks of g both
proposes clusters and tells when to stop, and nothing is random. The search is local hill climbing from several
starting decoders, so the optimality gap that it reports is an estimate.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.theory.information import Array
from ibrun.theory.iteration import (
    Source,
    decoders_of,
    encode,
    first_equal,
    iterate,
    least_stable_modes,
    log_kernel,
    perturb,
    prune,
    softmax,
)

_ROUND_STEPS = 40  # This many Blahut–Arimoto steps are taken between searches.
_POLISHING_ROUNDS = 2  # A solution that is good enough but still moving gets this many further rounds.
_HOPELESS = 100  # With no room for more clusters, a gap of this many tolerances ends the rounds.

_START_ROWS = 64  # A search starts from this many badly fitted rows, and from as many other rows.
_START_SMOOTHING = 0.01  # This share of p(y), divided by β, is mixed into each starting row.
_SPLIT_OFFSETS = np.array([-0.3, 0.3, -0.1, 0.1, -0.03, 0.03])  # standard deviations from an unstable cluster
_CLIMB_STEPS = 12  # Each start takes this many steps uphill.
_JOIN_EVERY = 4  # After this many steps, candidates that have met are merged.
_LONG_CLIMB_STEPS = 200  # Before a solution is accepted, candidates that still rise get this many further steps.

_APART = 0.01  # A peak is new if β times its squared Hellinger distance from every cluster is at least this.
_PEAK_RATIO = 10  # Peaks that are lower than the highest by more than this factor wait for a later round.
_SHARES = 0.5 ** np.arange(1, 31)[:, None]  # New clusters start with one of these total masses.


class Grown(NamedTuple):
    """The solution at one β."""

    pty: Array
    gap: float  # the highest ln g found, over β: how far I(T;Y) may lie below the curve
    converged: bool


def grow(source: Source, pty: Array, beta: float, max_clusters: int, tolerance: float, max_steps: int) -> Grown:
    """Iterate and add clusters in turn, until I(T;Y) is within `tolerance` of the curve."""
    allowed = beta * tolerance  # A solution is good enough if no ln g exceeds this.
    steps = 0
    polishing_rounds = 0

    while True:
        # Iterate with the present clusters, and search for better decoders.
        iterated = iterate(source, pty, beta, tolerance / 10, min(_ROUND_STEPS, max_steps - steps))
        steps += iterated.steps
        pty = prune(iterated.pty, beta)
        encoder, log_z = encode(source, pty, beta)
        candidates, log_g = _climb(source, _row_starts(source, pty, log_z, beta), log_z, beta)
        peaks = candidates

        # Just past a bifurcation g is too flat for a climb from afar, so also start beside each unstable cluster.
        if log_g[0] <= allowed:
            modes = zip(decoders_of(pty), *least_stable_modes(source, encoder), strict=True)
            starts = [perturb(decoder, axis, _SPLIT_OFFSETS) for decoder, value, axis in modes if beta * value > 1]
            if starts:
                peaks, log_g = _climb(source, np.concatenate([candidates[:1], *starts]), log_z, beta)

        if log_g[0] <= allowed:
            # The point seems to be on the curve, but may still be moving along the curve.
            if not iterated.converged and polishing_rounds < _POLISHING_ROUNDS and steps < max_steps:
                polishing_rounds += 1
                continue

            # Accept the point, unless a longer climb finds a peak after all.
            late = _long_climb(source, pty, candidates, log_z, beta, allowed)
            if late is None:
                return Grown(pty, max(0.0, log_g[0]) / beta, converged=True)
            peaks, log_g = late

        # Give up when the steps or the clusters have run out.
        room = max_clusters - len(pty)
        stuck = room <= 0 and (iterated.converged or log_g[0] > _HOPELESS * allowed)
        if stuck or steps >= max_steps:
            return Grown(pty, log_g[0] / beta, converged=False)

        # Add the high peaks that are new. A peak on top of a cluster usually means that the cluster is still moving,
        # but after convergence such a peak means that the cluster must split.
        is_added = (log_g > max(allowed, log_g[0] / _PEAK_RATIO)) & _lie_apart(pty, peaks, beta)
        is_added[0] |= iterated.converged
        if is_added.any() and room > 0:
            pty = _insert(source, pty, log_z, peaks[is_added][:room], beta)


def _row_starts(source: Source, pty: Array, log_z: Array, beta: float) -> Array:
    """List the clusters' own decoders, the p(y|x) of the worst fitted rows, and an even spread of the other rows."""
    rows = np.argsort(log_z - np.log(source.px))
    if len(rows) > 2 * _START_ROWS:
        spread = np.linspace(_START_ROWS, len(rows) - 1, _START_ROWS, dtype=int)
        rows = np.concatenate([rows[:_START_ROWS], rows[spread]])

    # A little p(y) lets a climb leave the face of the simplex that its row lies on.
    share = _START_SMOOTHING / max(beta, 1)
    return np.concatenate([decoders_of(pty), (1 - share) * source.py_x[rows] + share * source.py])


def _step_uphill(source: Source, decoders: Array, log_weights: Array, beta: float) -> tuple[Array, Array]:
    """Take a step that never lowers g. Returns the new decoders, and ln g at the old ones."""
    px_t, log_g = softmax(log_kernel(source, decoders, beta) + log_weights, axis=1)
    return px_t @ source.py_x, log_g


def _climb(source: Source, decoders: Array, log_z: Array, beta: float) -> tuple[Array, Array]:
    """Move decoders a fixed number of steps towards local maxima of g. Return them and ln g, highest first."""
    log_weights = np.log(source.px) - log_z
    for step in range(_CLIMB_STEPS):
        decoders, _ = _step_uphill(source, decoders, log_weights, beta)
        if step % _JOIN_EVERY == 0:
            decoders = decoders[np.unique(first_equal(decoders, beta))]

    _, log_g = _step_uphill(source, decoders, log_weights, beta)
    order = np.argsort(-log_g)
    return decoders[order], log_g[order]


def _long_climb(
    source: Source, pty: Array, candidates: Array, log_z: Array, beta: float, allowed: float
) -> tuple[Array, Array] | None:
    """Continue `_climb` with the candidates that rise fast enough to pass `allowed`. Return None if all fall short.

    Symmetric tables, and clusters that appear from zero weight, have long flat ridges on which a short climb stalls.
    """
    log_weights = np.log(source.px) - log_z
    last_log_g = np.full(len(candidates), -np.inf)
    for steps_left in range(_LONG_CLIMB_STEPS, 0, -1):
        # A candidate that has reached a cluster, or another candidate, would find nothing new.
        if steps_left % _JOIN_EVERY == 0:
            apart = _lie_apart(pty, candidates, beta)
            candidates = candidates[apart]
            last_log_g = last_log_g[apart]
        if not len(candidates):
            break

        next_candidates, log_g = _step_uphill(source, candidates, log_weights, beta)
        if log_g.max() > allowed:
            order = np.argsort(-log_g)
            return candidates[order], log_g[order]

        can_pass = log_g + steps_left * (log_g - last_log_g) > allowed
        candidates = next_candidates[can_pass]
        last_log_g = log_g[can_pass]
    return None


def _lie_apart(pty: Array, decoders: Array, beta: float) -> NDArray[np.bool_]:
    """Say which decoders lie apart from every cluster, and from the decoders before them."""
    together = np.concatenate([decoders_of(pty), decoders])
    is_first = first_equal(together, beta, _APART) == np.arange(len(together))
    return is_first[len(pty) :]


def _insert(source: Source, pty: Array, log_z: Array, decoders: Array, beta: float) -> Array:
    """Give the new decoders equal parts of that share of the mass which lowers the free energy most."""
    new_log_z = softmax(log_kernel(source, decoders, beta), axis=0)[1] - np.log(len(decoders))
    log_ratio = new_log_z - log_z

    gains = np.logaddexp(np.log1p(-_SHARES), np.log(_SHARES) + log_ratio) @ source.px
    share = _SHARES[gains.argmax()]
    return np.concatenate([(1 - share) * pty, share / len(decoders) * decoders])
