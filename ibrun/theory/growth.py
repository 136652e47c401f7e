"""Reaching the bottleneck's global optimum by adding the clusters that it lacks, in nats.

The free energy is convex in the distribution of decoders, as a mixture's likelihood is in its mixing distribution
(Lindsay 1983). Moving a little mass to a new decoder θ lowers it exactly when

    g(θ) = Σ p(x)·exp(−β·KL[p(y|x) ‖ θ]) / Z(x)

exceeds 1, and no encoder is better than the present one by more than max ln g. So a search for the peaks of g both
proposes clusters and tells when to stop, with no random restarts and no spare clusters to carry.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.theory.information import Array
from ibrun.theory.iteration import (
    Encoding,
    Source,
    decoders_of,
    encode,
    first_equal,
    log_kernel,
    nudge,
    prune,
    relax,
    softest_modes,
    softmax,
)

# Rounds of relaxing and searching.
_ROUND_STEPS = 40  # steps of relaxation between searches
_POLISHING_ROUNDS = 2  # further rounds for a solution that is good enough but still moving
_HOPELESS = 100  # with no room for more clusters, a gap of this many tolerances ends the rounds

# The search for peaks.
_SEED_ROWS = 64  # rows of each kind that a search starts from
_SEED_BLUR = 0.01  # the share of p(y) that is mixed into such a row, times β
_SEED_NUDGES = np.array([-0.3, 0.3, -0.1, 0.1, -0.03, 0.03])  # standard deviations beside an unstable cluster
_CLIMB_STEPS = 12  # steps uphill from each seed
_JOIN_EVERY = 4  # steps after which climbers that have met go on as one
_LONG_CLIMB_STEPS = 200  # further steps for climbers that are still rising when a solution is about to be accepted

# New clusters.
_APART = 0.01  # a peak is new if β times its squared Hellinger distance from every cluster is at least this
_PEAK_RATIO = 10  # peaks lower than the highest by more than this factor wait for a later round
_SHARES = 0.5 ** np.arange(1, 31)[:, None]  # the masses that new clusters may start with


class Grown(NamedTuple):
    """The solution at one β."""

    pty: Array
    gap: float  # the highest ln g found, over β: how far I(T;Y) may lie below the curve
    converged: bool


class _Peaks(NamedTuple):
    """Decoders at or near local maxima of g, highest first."""

    decoders: Array
    log_g: Array

    @property
    def highest(self) -> float:
        """The highest ln g, which the clusters themselves keep from being negative."""
        return max(0.0, float(self.log_g[0]))


def grow(source: Source, pty: Array, beta: float, max_clusters: int, tolerance: float, max_steps: int) -> Grown:
    """Relax and add clusters in turn, until I(T;Y) is within `tolerance` of the curve."""
    allowed = beta * tolerance  # the highest ln g that is good enough
    steps = 0
    polishing_rounds = 0

    while True:
        # Let the present clusters settle, and look for better decoders.
        relaxed = relax(source, pty, beta, tolerance / 10, min(_ROUND_STEPS, max_steps - steps))
        steps += relaxed.steps
        pty = prune(relaxed.pty, beta)
        encoding = encode(source, pty, beta)
        peaks, climbers = _search(source, pty, encoding, beta, allowed)

        if peaks.highest <= allowed:
            # The point seems to be on the curve, but may still be sliding along it.
            if not relaxed.settled and polishing_rounds < _POLISHING_ROUNDS and steps < max_steps:
                polishing_rounds += 1
                continue

            # Accept it, unless a slow climber finds a peak after all.
            late_peaks = _climb_on(source, pty, climbers, encoding.log_z, beta, allowed)
            if late_peaks is None:
                return Grown(pty, peaks.highest / beta, converged=True)
            peaks = late_peaks

        # Give up when the steps or the clusters have run out.
        room = max_clusters - len(pty)
        stuck = room <= 0 and (relaxed.settled or peaks.highest > _HOPELESS * allowed)
        if stuck or steps >= max_steps:
            return Grown(pty, peaks.highest / beta, converged=False)

        new_decoders = _worth_adding(pty, peaks, beta, allowed, relaxed.settled)
        if len(new_decoders) and room > 0:
            pty = _insert(source, pty, encoding.log_z, new_decoders[:room], beta)


def _search(source: Source, pty: Array, encoding: Encoding, beta: float, allowed: float) -> tuple[_Peaks, Array]:
    """Climb g from the rows and, if that finds nothing, from beside unstable clusters.

    Returns the last climb's peaks, and the decoders at which the climb from the rows ended.
    """
    from_rows = _climb(source, _row_seeds(source, pty, encoding.log_z, beta), encoding.log_z, beta)
    if from_rows.highest > allowed:
        return from_rows, from_rows.decoders

    split_seeds = _split_seeds(source, pty, encoding.encoder, beta)
    if not split_seeds:
        return from_rows, from_rows.decoders

    seeds = np.concatenate([from_rows.decoders[:1], *split_seeds])
    return _climb(source, seeds, encoding.log_z, beta), from_rows.decoders


def _row_seeds(source: Source, pty: Array, log_z: Array, beta: float) -> Array:
    """List the clusters' own decoders, the p(y|x) of the worst served rows, and an even spread of the other rows."""
    rows = np.argsort(log_z - np.log(source.px))
    if len(rows) > 2 * _SEED_ROWS:
        spread = np.linspace(_SEED_ROWS, len(rows) - 1, _SEED_ROWS, dtype=int)
        rows = np.concatenate([rows[:_SEED_ROWS], rows[spread]])

    # A little p(y) lets a climb leave the face of the simplex that its row lies on.
    share = _SEED_BLUR / max(beta, 1)
    blurred_rows = (1 - share) * source.py_x[rows] + share * source.py
    return np.concatenate([decoders_of(pty), blurred_rows])


def _split_seeds(source: Source, pty: Array, encoder: Array, beta: float) -> list[Array]:
    """List decoders beside each unstable cluster. Just past a bifurcation g is too flat for a climb from afar."""
    modes = softest_modes(source, encoder)
    seeds = []
    for decoder, eigenvalue, direction in zip(decoders_of(pty), modes.eigenvalues, modes.directions, strict=True):
        if beta * eigenvalue > 1:
            seeds.append(nudge(decoder, direction, _SEED_NUDGES))
    return seeds


def _step_uphill(source: Source, decoders: Array, log_weights: Array, beta: float) -> tuple[Array, Array]:
    """Take a step that never lowers g. Returns the new decoders, and ln g at the old ones."""
    px_t, log_g = softmax(log_kernel(source, decoders, beta) + log_weights, axis=1)
    return px_t @ source.py_x, log_g


def _highest_first(decoders: Array, log_g: Array) -> _Peaks:
    """Sort decoders by their ln g."""
    order = np.argsort(-log_g)
    return _Peaks(decoders[order], log_g[order])


def _climb(source: Source, decoders: Array, log_z: Array, beta: float) -> _Peaks:
    """Move decoders a fixed number of steps towards local maxima of g."""
    log_weights = np.log(source.px) - log_z
    for step in range(_CLIMB_STEPS):
        decoders, _ = _step_uphill(source, decoders, log_weights, beta)
        if step % _JOIN_EVERY == 0:
            decoders = decoders[np.unique(first_equal(decoders, beta))]

    _, log_g = _step_uphill(source, decoders, log_weights, beta)
    return _highest_first(decoders, log_g)


def _climb_on(source: Source, pty: Array, climbers: Array, log_z: Array, beta: float, allowed: float) -> _Peaks | None:
    """Go on with the climbers whose pace could still take ln g above `allowed`. Returns None if none gets there.

    Symmetric tables, and clusters that appear from zero weight, have long flat ridges on which a short climb stalls.
    """
    log_weights = np.log(source.px) - log_z
    last_log_g = np.full(len(climbers), -np.inf)
    for steps_left in range(_LONG_CLIMB_STEPS, 0, -1):
        # A climber that has reached a cluster, or another climber, would find nothing new.
        if steps_left % _JOIN_EVERY == 0:
            apart = _lie_apart(pty, climbers, beta)
            climbers = climbers[apart]
            last_log_g = last_log_g[apart]
        if not len(climbers):
            break

        next_climbers, log_g = _step_uphill(source, climbers, log_weights, beta)
        if log_g.max() > allowed:
            return _highest_first(climbers, log_g)

        hopeful = log_g + steps_left * (log_g - last_log_g) > allowed
        climbers = next_climbers[hopeful]
        last_log_g = log_g[hopeful]
    return None


def _lie_apart(pty: Array, decoders: Array, beta: float) -> NDArray[np.bool_]:
    """Say which decoders lie apart from every cluster, and from the decoders before them."""
    together = np.concatenate([decoders_of(pty), decoders])
    is_first = first_equal(together, beta, _APART) == np.arange(len(together))
    return is_first[len(pty) :]


def _worth_adding(pty: Array, peaks: _Peaks, beta: float, allowed: float, settled: bool) -> Array:
    """Choose the high peaks that lie apart from the clusters and from each other."""
    high = peaks.log_g > max(allowed, peaks.highest / _PEAK_RATIO)
    chosen = high & _lie_apart(pty, peaks.decoders, beta)

    # A peak on top of a cluster usually says that the cluster is still moving. If it has settled, it must split.
    if settled:
        chosen[0] = True
    return peaks.decoders[chosen]


def _insert(source: Source, pty: Array, log_z: Array, decoders: Array, beta: float) -> Array:
    """Give the new decoders equal parts of that share of the mass which lowers the free energy most."""
    new_log_z = softmax(log_kernel(source, decoders, beta), axis=0).log_total - np.log(len(decoders))
    log_ratio = new_log_z - log_z

    gains = np.logaddexp(np.log1p(-_SHARES), np.log(_SHARES) + log_ratio) @ source.px
    share = _SHARES[gains.argmax()]
    return np.concatenate([(1 - share) * pty, share / len(decoders) * decoders])
