"""The density of noisy points under a mixture with a Gaussian at every row."""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_PAIRS_IN_CACHE = 2**16
_LOWEST = np.float32(-50)  # exponent; terms below it count as 0, which can only understate a density
_HIGHEST = np.float32(20)  # an exponent is at most z²/2 for a standard normal z, so higher ones are rounding errors
_HALVINGS = 6
_TAYLOR = tuple(np.float32(1 / math.factorial(power) / 2 ** (_HALVINGS * power)) for power in range(7, -1, -1))


@njit(inline="always", fastmath=True)
def _exp(exponent: np.float32) -> np.float32:
    """Compute exp(x) as exp(x/64)⁶⁴, to about five digits. Unlike the library's, this compiles to vector code."""
    limited = min(max(exponent, _LOWEST), _HIGHEST)
    result = np.float32(0)
    for coefficient in _TAYLOR:
        result = result * limited + coefficient
    for _ in range(_HALVINGS):
        result *= result
    return result if exponent > _LOWEST else np.float32(0)


@njit(cache=True, nogil=True, fastmath=True)
def _add_terms(exponents: NDArray[np.float32], weights: NDArray[np.float32], sums: NDArray[np.float64]) -> None:
    """Add exp of the exponents (row, draw), times the weights (row, set), to the sums (set, draw)."""
    rows, draws = exponents.shape
    terms = np.empty(draws, np.float32)
    for row in range(rows):
        for draw in range(draws):
            terms[draw] = _exp(exponents[row, draw])

        # With hard labels, a row has weight in one or two sets.
        for weight_set in range(weights.shape[1]):
            weight = weights[row, weight_set]
            if weight > 0:
                for draw in range(draws):
                    sums[weight_set, draw] += weight * terms[draw]


def squared_lengths(vectors: Floats) -> Floats:
    """Return the squared length of each column of (..., coordinate, column), without copying them."""
    return np.einsum("...ij,...ij->...j", vectors, vectors)


def mixture_ratios(points: Floats, weights: Floats, own: Floats, noisy: Floats) -> NDArray[np.float64]:
    """Compute Σ_j w_j·N(t̃; t_j, I) / N(t̃; t, I) for each draw t̃ around a point t, and for several sets of weights.

    Dividing by the draw's own Gaussian keeps the terms in range in any number of dimensions.

    Args:
        points: The centres t_j, as (snapshot, unit, row), in units of the noise's standard deviation.
        weights: Sets of weights w_j, as (set, row).
        own: The point t behind each draw, as (snapshot, unit, draw).
        noisy: The draws t̃, likewise.

    Returns:
        The sums, as (snapshot, set, draw).
    """
    snapshots, _, draws = noisy.shape

    # An exponent is t̃·t_j − ‖t_j‖²/2, less the same for t. With two more units, one matrix product gives all of it.
    offsets = -0.5 * squared_lengths(points)[:, None]
    own_offsets = (own * (0.5 * own - noisy)).sum(axis=1, keepdims=True)
    further_units = np.concatenate([offsets, np.ones_like(offsets)], axis=1)
    queries = np.concatenate([noisy, np.ones_like(own_offsets), own_offsets], axis=1)

    sums = np.zeros((snapshots, len(weights), draws))
    block_rows = max(1, _PAIRS_IN_CACHE // draws)
    by_row = np.ascontiguousarray(weights.T, np.float32)
    for snapshot in range(snapshots):
        for start in range(0, points.shape[2], block_rows):
            block = slice(start, start + block_rows)
            centres = np.concatenate([points[snapshot, :, block], further_units[snapshot, :, block]])
            exponents = centres.T @ queries[snapshot]
            _add_terms(exponents.astype(np.float32, copy=False), by_row[block], sums[snapshot])
    return sums
