"""The arithmetic that the models share: an exponential, Gaussian log-densities, and sums over a mixture.

Log-densities are in nats. All of them leave out the normalising constant of the added noise, (2πσ²)^(−directions/2),
because that constant cancels in every bound.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ibrun.simd.compiling import compiled

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]

_LOG2_E = np.float32(math.log2(math.e))
_LOWEST_POWER = np.float32(-30) * _LOG2_E  # A result below e^−30 becomes 0.
_MANTISSA_BITS = 23  # A float32's exponent starts at this bit.

# This polynomial, with the highest power first, fits 2^r on [−½, ½] with a relative error below 4e-6.
_POLYNOMIAL = tuple(map(np.float32, (0.0096004, 0.05591689, 0.24023718, 0.69312199, 1)))


@njit(inline="always", fastmath=True)
def exp(exponent: np.float32) -> np.float32:
    """Compute exp(x) for x < 80, to five digits. Unlike ``math.exp``, this compiles to vector code.

    ``ibrun.simd.functions.exp`` is a different approximation, which writes LLVM instructions for hand-vectorised loops.
    """
    # Write the result as 2^r · 2^n, with a whole n.
    power = _LOG2_E * exponent
    whole = np.rint(power)
    mantissa = np.float32(0)
    for coefficient in _POLYNOMIAL:
        mantissa = mantissa * (power - whole) + coefficient

    # Adding n to a float's exponent multiplies the float by 2^n.
    bits = np.float32(mantissa).view(np.int32) + np.int32(np.int32(whole) << _MANTISSA_BITS)
    return np.int32(bits).view(np.float32) if power > _LOWEST_POWER else np.float32(0)


@compiled(fastmath=True)
def column_maxima(values: Floats) -> Floats:
    """Return the largest value of each column."""
    largest = values[0].copy()
    larger = np.empty_like(largest)  # Updating one array in place compiles to masked stores, which are slow.
    for row in range(1, len(values)):
        for column in range(len(largest)):
            larger[column] = max(largest[column], values[row, column])
        largest, larger = larger, largest
    return largest


def squared_lengths(vectors: Floats) -> Floats:
    """Return the squared length of each column of (..., coordinate, column)."""
    return np.einsum("...ij,...ij->...j", vectors, vectors)


@compiled(fastmath=True)
def add_offset_products(points: Floats, draws: Floats, centre: Floats, squares: Floats, products: Floats) -> None:
    """Add up ‖a‖² and a·z, where a is a point minus the centre and z is its draw. They give ‖a + σz‖² at every σ.

    Points and draws are (direction, row). Taking differences first keeps a small ‖a‖² exact, which matrix products
    would not.
    """
    directions, rows = points.shape

    # Four directions at a time need a quarter of the traffic to memory.
    in_fours = directions - directions % 4
    for first in range(0, in_fours, 4):
        four_points = (points[first], points[first + 1], points[first + 2], points[first + 3])
        four_draws = (draws[first], draws[first + 1], draws[first + 2], draws[first + 3])
        four_centres = (centre[first], centre[first + 1], centre[first + 2], centre[first + 3])
        for row in range(rows):
            square = squares[row]
            product = products[row]
            for each in range(4):
                offset = four_points[each][row] - four_centres[each]
                square += offset * offset
                product += offset * four_draws[each][row]
            squares[row] = square
            products[row] = product

    for direction in range(in_fours, directions):
        position = centre[direction]
        for row in range(rows):
            offset = points[direction, row] - position
            squares[row] += offset * offset
            products[row] += offset * draws[direction, row]


def squared_distances(offsets: Floats, draws: Floats, variances: Floats, noises: Floats) -> Floats:
    """Return the squared Mahalanobis distances of noisy points from Gaussians with diagonal covariances.

    The distance is Σ (a + σz)² / (v + σ²) over the directions. Expanding the square gives the same three products
    a², az and z² for every σ, so a further noise costs little.

    Args:
        offsets: The noiseless points minus the Gaussian's mean, a, as (..., direction, row).
        draws: Standard normal numbers z, of the same shape.
        variances: The Gaussian's variances v before noise is added, as (..., direction).
        noises: The variances σ² of the added noise.

    Returns:
        The distances, as (..., noise, row).
    """
    noises = noises[:, None]
    precisions = 1 / (variances[..., None, :] + noises)
    distances = precisions.astype(np.float32) @ (offsets * offsets)
    distances += (2 * np.sqrt(noises) * precisions).astype(np.float32) @ (offsets * draws)
    distances += (noises * precisions).astype(np.float32) @ (draws * draws)
    return distances


def linear_scores(weights: Floats, points: Floats, draws: Floats, noises: Floats) -> Floats:
    """Apply weights (class, noise, direction) to points + σ·draws, and return the products as (class, noise, row)."""
    directions = len(points)
    scores = weights.astype(np.float32).reshape(-1, directions) @ points
    scores += (weights * np.sqrt(noises)[:, None]).astype(np.float32).reshape(-1, directions) @ draws
    return scores.reshape(*weights.shape[:2], -1)


def log_normalisers(variances: Floats, noises: Floats) -> Floats:
    """Return −½ Σ log(1 + v/σ²), the log-density at a diagonal Gaussian's mean, as (..., noise)."""
    return -0.5 * np.log1p(variances[..., None, :] / noises[:, None]).sum(axis=-1)


def mixture_prediction(distances: Floats, log_peaks: Floats, label_probabilities: Floats) -> tuple[Floats, Floats]:
    """Sum a Gaussian mixture over its components, and apply Bayes' rule.

    Args:
        distances: Squared Mahalanobis distances from each component, as (component, noise, row).
        log_peaks: The logarithm of each component's weight times its density at its mean, as (component, noise).
        label_probabilities: Each component's probability of each row's own label, as (component, row).

    Returns:
        log r(t), and r(y|t) of each row's own label, as (noise, row).
    """
    largest, total, own_label = _mixture_sums(distances, log_peaks.astype(np.float32), label_probabilities)
    return largest + np.log(total), own_label / total


@compiled(fastmath=True)
def _mixture_sums(distances: Floats, log_peaks: Floats, label_probabilities: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the largest log-term, and the sums of r(t, component) and of r(t, component, y) relative to it."""
    components, noises, rows = distances.shape
    largest = np.empty((noises, rows), np.float32)
    total = np.zeros((noises, rows), np.float32)
    own_label = np.zeros((noises, rows), np.float32)
    log_terms = np.empty((components, rows), np.float32)

    for noise in range(noises):
        for component in range(components):
            peak = log_peaks[component, noise]
            for row in range(rows):
                log_terms[component, row] = peak - np.float32(0.5) * distances[component, noise, row]

        own_largest = column_maxima(log_terms)
        for component in range(components):
            for row in range(rows):
                term = exp(log_terms[component, row] - own_largest[row])
                total[noise, row] += term
                own_label[noise, row] += term * label_probabilities[component, row]
        for row in range(rows):
            largest[noise, row] = own_largest[row]
    return largest, total, own_label
