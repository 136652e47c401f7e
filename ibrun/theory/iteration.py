"""The Blahut–Arimoto iteration for the information bottleneck at one β (Tishby, Pereira & Bialek 1999), in nats.

A cluster is one value t of the representation T, and its decoder is p(y|t). The whole state of an encoder is its table
p(t,y), of shape (cluster, class). It gives

    p(t|x) = p(t)·exp(−β·KL[p(y|x) ‖ p(y|t)]) / Z(x)        F = −Σ p(x) ln Z(x)

and at a fixed point the free energy F is the objective I(X;T) − β·I(T;Y), plus β·I(X;Y).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from ibrun.theory.information import Array, distribution, merge_rows

_TINY = 1e-300  # This stands for a probability of 0 under a logarithm.
_UNDERFLOW = -300.0  # Exponents are clipped here, well before the slow denormal range.
_ROUNDING = 1e-14  # The rounding error in β·KL is below this times β.
_DEAD = 1e-12  # A cluster with less mass than this is dropped.
_SAME = 1e-4  # Two decoders are one cluster when β times their squared Hellinger distance is below this.
_LENGTH_FACTOR = 4.0  # SQUAREM's longest step grows by this factor after a success, and shrinks after a failure.
_MOST_SHRINKING = 10  # A perturbation divides no probability by more than this.


class Source:
    """A user's joint table (x, y), checked and in the forms that each step needs.

    Empty classes are dropped and rows with equal p(y|x) are merged, which leaves the IB curve unchanged.
    """

    def __init__(self, table: ArrayLike) -> None:
        self.unmerged = distribution(table, "pxy", axes=2)
        self.pxy, self.merged_index = merge_rows(self.unmerged[:, self.unmerged.any(axis=0)])
        self.px: Array = self.pxy.sum(axis=1)
        self.py: Array = self.pxy.sum(axis=0)
        self.py_x: Array = self.pxy / self.px[:, None]  # p(y|x)
        self.entropies: Array = entr(self.py_x).sum(axis=1)  # H(Y|X=x)
        self.one_cluster: Array = self.py[None]  # p(t,y) for a constant T


class Iterated(NamedTuple):
    """The state in which the iteration ended."""

    pty: Array
    energy: float  # the free energy F
    steps: int
    converged: bool  # True at a fixed point, within the tolerance


class Modes(NamedTuple):
    """Each cluster's least stable mode, along which the cluster would split first."""

    eigenvalues: Array  # λ₂: the cluster splits once β > 1/λ₂
    directions: Array  # (cluster, class), each as long as one standard deviation of the cluster's p(y|x)


def log_kernel(source: Source, decoders: Array, beta: float) -> Array:
    """Compute −β·KL[p(y|x) ‖ p(y|t)] as (cluster, x), for decoders (cluster, class)."""
    return beta * (np.log(decoders + _TINY) @ source.py_x.T + source.entropies)


def softmax(logits: Array, axis: int) -> tuple[Array, Array]:
    """Compute the softmax in the memory of `logits`, together with the logarithm of its normaliser.

    SciPy needs two calls for the pair, and on small tables their overhead is most of a step's time.
    """
    largest = logits.max(axis=axis, keepdims=True)
    logits -= largest
    np.maximum(logits, _UNDERFLOW, out=logits)

    probabilities = np.exp(logits, out=logits)
    total = probabilities.sum(axis=axis, keepdims=True)
    probabilities /= total
    return probabilities, (largest + np.log(total)).ravel()


def encode(source: Source, pty: Array, beta: float) -> tuple[Array, Array]:
    """Compute the encoder p(t|x) that the table p(t,y) gives, as (cluster, x), and its normaliser ln Z(x)."""
    pt = pty.sum(axis=1, keepdims=True) + _TINY

    # Each p(y|x) sums to 1, so ln p(t) can be added before the product. H(Y|X=x) is the same for every cluster.
    scores = np.log(pt) + beta * np.log(pty / pt + _TINY)
    encoder, log_total = softmax(scores @ source.py_x.T, axis=0)
    return encoder, log_total + beta * source.entropies


def decoders_of(pty: Array) -> Array:
    """Compute p(y|t) from p(t,y)."""
    return pty / pty.sum(axis=1, keepdims=True)


def iterate(source: Source, pty: Array, beta: float, tolerance: float, max_steps: int) -> Iterated:
    """Take Blahut–Arimoto steps until one moves √p(t,y) by less than `tolerance`. The free energy never rises.

    Plain iteration is slow near a bifurcation, so steps are extrapolated by SQUAREM (Varadhan & Roland 2008).
    Working on square roots keeps the extrapolated table non-negative.
    """

    def step(root: Array) -> tuple[Array, float]:
        """Return the next √p(t,y), and the free energy of this one."""
        encoder, log_z = encode(source, root * root, beta)
        return np.sqrt(encoder @ source.pxy), -float(source.px @ log_z)

    root = np.sqrt(pty)
    once, energy = step(root)
    steps = 1
    max_length = _LENGTH_FACTOR

    while True:
        moved = float(np.linalg.norm(once - root))
        if not (moved >= tolerance and steps < max_steps):
            return Iterated(once * once, energy, steps, converged=moved < tolerance)

        # Take a second plain step, and extrapolate along the parabola through the three points.
        twice, plain_energy = step(once)
        bend = twice - 2 * once + root
        length = moved / (float(np.linalg.norm(bend)) + _TINY)
        length = min(max_length, max(1.0, length))
        extrapolated = root + 2 * length * (once - root) + length**2 * bend

        # A plain step stabilises the extrapolated table, and a second step gives its free energy.
        root, _ = step(extrapolated / np.linalg.norm(extrapolated))
        once, energy = step(root)
        steps += 3

        # If the extrapolation did worse than the plain steps, continue from the plain steps.
        if energy > plain_energy + _ROUNDING * beta:
            root = twice
            once, energy = step(root)
            steps += 1
            max_length = max(1.0, length / _LENGTH_FACTOR)
        elif length == max_length:
            max_length *= _LENGTH_FACTOR


def least_stable_modes(source: Source, encoder: Array) -> Modes:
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


def perturb(decoder: Array, direction: Array, sizes: Array) -> Array:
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
