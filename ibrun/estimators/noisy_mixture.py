"""The density of noisy points under a mixture with a Gaussian at every row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_PAIRS_IN_CACHE = 2**17
# Exponents are held within these limits. Lower ones give slow denormal numbers, and higher ones are rounding errors.
_LOWEST = -60.0
_HIGHEST = 30.0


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
    offsets = -0.5 * np.square(points).sum(axis=1, keepdims=True)
    own_offsets = (own * (0.5 * own - noisy)).sum(axis=1, keepdims=True)
    centres = np.concatenate([points, offsets, np.ones_like(offsets)], axis=1)
    queries = np.concatenate([noisy, np.ones_like(own_offsets), own_offsets], axis=1)

    sums = np.zeros((snapshots, len(weights), draws))
    block_rows = max(1, _PAIRS_IN_CACHE // draws)
    buffer = np.empty((block_rows, draws), centres.dtype)  # fresh memory for each block would take most of the time
    for snapshot in range(snapshots):
        for start in range(0, points.shape[2], block_rows):
            block = slice(start, start + block_rows)
            some_centres = centres[snapshot, :, block].T
            terms = np.matmul(some_centres, queries[snapshot], out=buffer[: len(some_centres)])
            terms.clip(_LOWEST, _HIGHEST, out=terms)
            np.exp(terms, out=terms)
            sums[snapshot] += weights[:, block] @ terms

    # Take away what the lower limit added, so that no density is overstated.
    excess = 2 * np.exp(_LOWEST) * weights.sum(axis=1, keepdims=True)
    return np.maximum(sums - excess, 0)
