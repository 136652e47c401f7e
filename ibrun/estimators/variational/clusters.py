"""A spherical Gaussian at each k-means cluster. It describes layers that are discrete, clustered or curved."""

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.estimators.variational.kernels import (
    Floats,
    Prediction,
    add_offset_products,
    mixture_prediction,
    squared_lengths,
)
from ibrun.simd.compiling import compiled

CLUSTERS = 64  # or one for each class, if there are more classes
_ROWS_IN_A_CLUSTER = 8  # on average, at least
_SEEDING_ROWS = 2048  # the first centres are chosen among at most this many rows
_DIRECTIONS_AT_ONCE = 16  # so many stay in the cache while every centre meets them


class Clusters:
    """The model r(t, y) = Σ_m r(m)·r(y|m)·N(t; c_m, (v_m + σ²)I), fitted to noiseless points."""

    def __init__(
        self, points: Floats, classes: NDArray[np.int64], prior: Floats, generator: np.random.Generator
    ) -> None:
        """Fit points (direction, row), whose rows are in random order. ``prior`` is r(y)."""
        directions, rows = points.shape
        count = max(min(CLUSTERS, rows // _ROWS_IN_A_CLUSTER), len(prior))
        seeds = _seed_centres(np.ascontiguousarray(points[:, :_SEEDING_ROWS]), generator.random(count))

        # Take one step of Lloyd's algorithm: give each row to its nearest centre, and move the centres to the means.
        closeness = points.T @ seeds.T - 0.5 * squared_lengths(seeds.T)
        taken, members, sizes = np.unique(closeness.argmax(axis=1), return_inverse=True, return_counts=True)
        residuals = points - seeds[taken].T.take(members, axis=1)
        shifts = residuals @ (one_hot(members, len(sizes)) / sizes.astype(np.float32))
        residuals -= shifts.take(members, axis=1)
        self.centres = seeds[taken] + shifts.T  # (cluster, direction)
        self.variances = np.bincount(members, squared_lengths(residuals)) / (directions * np.maximum(sizes - 1, 1))
        self.log_weights = np.log(sizes / rows)

        # Count each cluster's labels. The prior counts as half a row.
        counts = np.bincount(members * len(prior) + classes, minlength=len(sizes) * len(prior))
        counts = counts.reshape(len(sizes), len(prior)) + 0.5 * prior
        self.label_probabilities = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)

    def predict(self, points: Floats, draws: Floats, classes: NDArray[np.int64], noises: Floats) -> Prediction:
        """Evaluate the model at points + σ·draws, for each σ² of ``noises``."""
        # The squared distance ‖a + σz‖² / (v + σ²) is a weighted sum of ‖a‖², a·z and ‖z‖².
        precisions = 1 / (self.variances[:, None] + noises)
        factors = np.stack([precisions, 2 * np.sqrt(noises) * precisions, noises * precisions], axis=2)
        distances = factors.astype(np.float32) @ _distance_terms(points, draws, self.centres)

        log_peaks = self.log_weights[:, None] + 0.5 * len(points) * np.log(noises * precisions)
        return mixture_prediction(distances, log_peaks, self.label_probabilities.take(classes, axis=1))


@compiled(fastmath=True)
def _seed_centres(points: Floats, uniforms: Floats) -> Floats:
    """Choose a centre for each uniform number by k-means++, or fewer once every distinct point is a centre."""
    directions, rows = points.shape
    centres = np.empty((len(uniforms), directions), np.float32)
    nearest = np.full(rows, np.float32(1e30))  # each point's squared distance from its nearest centre

    for number in range(len(uniforms)):
        # Draw a point with a probability in proportion to that distance.
        remaining = uniforms[number] * nearest.sum()
        if remaining == 0:
            return centres[:number]
        chosen = 0
        while chosen < rows - 1 and remaining >= nearest[chosen]:
            remaining -= nearest[chosen]
            chosen += 1

        distances = np.zeros(rows, np.float32)
        for direction in range(directions):
            centre = points[direction, chosen]
            centres[number, direction] = centre
            for row in range(rows):
                distances[row] += (points[direction, row] - centre) ** 2
        for row in range(rows):
            nearest[row] = min(nearest[row], distances[row])
    return centres


@compiled(fastmath=True)
def _distance_terms(points: Floats, draws: Floats, centres: Floats) -> Floats:
    """Return ‖a‖², a·z and ‖z‖² as (centre, 3, row), where a is a point less a centre and z is the point's draw."""
    directions, rows = points.shape
    squared_draws = np.zeros(rows, np.float32)
    for direction in range(directions):
        for row in range(rows):
            squared_draws[row] += draws[direction, row] ** 2

    terms = np.zeros((len(centres), 3, rows), np.float32)
    for first in range(0, directions, _DIRECTIONS_AT_ONCE):
        some = slice(first, first + _DIRECTIONS_AT_ONCE)
        for number, centre in enumerate(centres):
            add_offset_products(points[some], draws[some], centre[some], terms[number, 0], terms[number, 1])
    for number in range(len(centres)):
        for row in range(rows):
            terms[number, 2, row] = squared_draws[row]
    return terms
