"""The information bottleneck's self-consistent equations at one β (Tishby, Pereira & Bialek 1999), in nats.

A cluster is one value t of the representation T, and its decoder is p(y|t). The whole state of an encoder is its table
p(t,y), of shape (cluster, class). It gives

    p(t|x) = p(t)·exp(−β·KL[p(y|x) ‖ p(y|t)]) / Z(x)        F = −Σ p(x) ln Z(x)

and at a fixed point the free energy F is the objective I(X;T) − β·I(T;Y), plus β·I(X;Y).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from ibrun.theory.information import Array

_TINY = 1e-300  # stands for a probability of 0 under a logarithm
_UNDERFLOW = -300.0  # exponentials stop here, well before the slow denormal range
_ROUNDING = 1e-14  # the rounding error in β·KL is below this times β
_DEAD = 1e-12  # a cluster lighter than this is dropped
_SAME = 1e-4  # two decoders are one cluster when β times their squared Hellinger distance is below this
_LEAP_FACTOR = 4.0  # by which the longest allowed extrapolation grows after a success, or shrinks after a failure
_MOST_SHRINKING = 10  # a nudge divides no probability by more than this


class Source:
    """A joint table (x, y) with no empty row or column, in the forms that each step needs."""

    def __init__(self, pxy: Array) -> None:
        self.pxy = pxy
        self.px: Array = pxy.sum(axis=1)
        self.py: Array = pxy.sum(axis=0)
        self.py_x: Array = pxy / self.px[:, None]  # p(y|x)
        self.entropies: Array = entr(self.py_x).sum(axis=1)  # H(Y|X=x)
        self.one_cluster: Array = self.py[None]  # p(t,y) for a constant T


class Encoding(NamedTuple):
    """The encoder that a table p(t,y) gives."""

    encoder: Array  # p(t|x), as (cluster, x)
    log_z: Array  # ln Z(x)


class Relaxed(NamedTuple):
    """Where the iteration ended."""

    pty: Array
    energy: float  # the free energy F
    steps: int
    settled: bool  # whether it is a fixed point, within the tolerance


class Modes(NamedTuple):
    """The way in which each cluster would split first."""

    eigenvalues: Array  # λ₂: the cluster splits once β > 1/λ₂
    directions: Array  # (cluster, class), each as long as one standard deviation of the cluster's p(y|x)


class Softmax(NamedTuple):
    """A softmax, with the logarithm of the sum by which it was divided."""

    probabilities: Array
    log_total: Array


def log_kernel(source: Source, decoders: Array, beta: float) -> Array:
    """Compute −β·KL[p(y|x) ‖ p(y|t)] as (cluster, x), for decoders (cluster, class)."""
    return beta * (np.log(decoders + _TINY) @ source.py_x.T + source.entropies)


def softmax(logits: Array, axis: int) -> Softmax:
    """Compute the softmax in the memory of `logits`, together with the logarithm of its normaliser.

    SciPy needs two calls for the pair, and on small tables their overhead is most of a step's time.
    """
    largest = logits.max(axis=axis, keepdims=True)
    logits -= largest
    np.maximum(logits, _UNDERFLOW, out=logits)

    probabilities = np.exp(logits, out=logits)
    total = probabilities.sum(axis=axis, keepdims=True)
    probabilities /= total
    return Softmax(probabilities, (largest + np.log(total)).ravel())


def encode(source: Source, pty: Array, beta: float) -> Encoding:
    """Compute the encoder p(t|x) that the table p(t,y) gives, and its normaliser."""
    pt = pty.sum(axis=1, keepdims=True) + _TINY

    # Each p(y|x) sums to 1, so ln p(t) can be added before the product. H(Y|X=x) is the same for every cluster.
    scores = np.log(pt) + beta * np.log(pty / pt + _TINY)
    encoder, log_total = softmax(scores @ source.py_x.T, axis=0)
    return Encoding(encoder, log_total + beta * source.entropies)


def decoders_of(pty: Array) -> Array:
    """Compute p(y|t) from p(t,y)."""
    return pty / pty.sum(axis=1, keepdims=True)


def relax(source: Source, pty: Array, beta: float, tolerance: float, max_steps: int) -> Relaxed:
    """Iterate until one step moves √p(t,y) by less than `tolerance`. The free energy never rises.

    Plain iteration crawls near a bifurcation, so steps are extrapolated by SQUAREM (Varadhan & Roland 2008).
    Working on square roots keeps the extrapolated table non-negative.
    """

    def step(root: Array) -> tuple[Array, float]:
        """Return the next √p(t,y), and the free energy of this one."""
        encoder, log_z = encode(source, root * root, beta)
        return np.sqrt(encoder @ source.pxy), -float(source.px @ log_z)

    root = np.sqrt(pty)
    once, energy = step(root)
    steps = 1
    longest_leap = _LEAP_FACTOR

    while True:
        moved = float(np.linalg.norm(once - root))
        if not (moved >= tolerance and steps < max_steps):
            return Relaxed(once * once, energy, steps, settled=moved < tolerance)

        # Take a second plain step, and leap along the parabola through the three points.
        twice, plain_energy = step(once)
        bend = twice - 2 * once + root
        length = moved / (float(np.linalg.norm(bend)) + _TINY)
        length = min(longest_leap, max(1.0, length))
        leap = root + 2 * length * (once - root) + length**2 * bend

        # A plain step steadies the leap, and another one tells its free energy.
        root, _ = step(leap / np.linalg.norm(leap))
        once, energy = step(root)
        steps += 3

        # If the leap did worse than the plain steps, go on from those.
        if energy > plain_energy + _ROUNDING * beta:
            root = twice
            once, energy = step(root)
            steps += 1
            longest_leap = max(1.0, length / _LEAP_FACTOR)
        elif length == longest_leap:
            longest_leap *= _LEAP_FACTOR


def softest_modes(source: Source, encoder: Array) -> Modes:
    """Find each cluster's λ₂, and the direction in which its decoder splits once β > 1/λ₂.

    λ₂ is the second eigenvalue of C[y,y'] = Σ p(x|t)p(y|x)p(y'|x)/p(y|t). Centring removes the first, which is 1.
    """
    pt = encoder @ source.px
    eigenvalues = []
    directions = []
    for px_t in encoder * source.px / pt[:, None]:
        decoder = px_t @ source.py_x
        scale = np.sqrt(decoder + _TINY)
        deviations = np.sqrt(px_t)[:, None] * (source.py_x - decoder) / scale

        values, vectors = np.linalg.eigh(deviations.T @ deviations)
        eigenvalue = max(values[-1], 0)
        eigenvalues.append(eigenvalue)
        directions.append(np.sqrt(eigenvalue) * scale * vectors[:, -1])
    return Modes(np.array(eigenvalues), np.array(directions))


def nudge(decoder: Array, direction: Array, sizes: Array) -> Array:
    """Move a decoder along `direction` by each of `sizes`, keeping it a distribution. Returns (size, class)."""
    moved = decoder + sizes[:, None] * direction
    return decoders_of(np.maximum(moved, decoder / _MOST_SHRINKING))


def first_equal(decoders: Array, beta: float, within: float = _SAME) -> NDArray[np.intp]:
    """Find, for each decoder, the index of the first one that is practically equal to it."""
    roots = np.sqrt(decoders)
    squared_hellinger = 1 - roots @ roots.T
    equal = max(beta, 1) * squared_hellinger < max(within, _ROUNDING * beta)
    return equal.argmax(axis=1)


def prune(pty: Array, beta: float) -> Array:
    """Drop the clusters that have lost their mass, and join those that coincide."""
    alive = pty[pty.sum(axis=1) > _DEAD]
    joined = np.zeros_like(alive)
    np.add.at(joined, first_equal(decoders_of(alive), beta), alive)
    return joined[joined.any(axis=1)] / alive.sum()
