"""A Gaussian for each class, as in quadratic discriminant analysis. Added noise only widens each covariance."""

import math

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.estimators.variational.kernels import (
    Floats,
    Prediction,
    add_offset_products,
    linear_scores,
    log_normalisers,
    mixture_prediction,
    squared_distances,
    squared_lengths,
)
from ibrun.estimators.variational.principal_components import Moments
from ibrun.simd.compiling import compiled

OWN_DIRECTIONS = 32  # each class has its own covariance in this many principal components, and shares it in the others
_LEAST_SHARED = 1e-3  # of a direction's total variance; with a smaller shared variance, float32 would cancel badly


class GaussianClasses:
    """The model r(t, y) = r(y)·N(t; μ_y, Σ_y + σ²I), fitted in closed form to noiseless points."""

    def __init__(self, points: Floats, classes: NDArray[np.int64], prior: Floats, moments: Moments) -> None:
        """Fit points (direction, row), which have these moments. ``prior`` is r(y)."""
        self.log_prior = np.log(prior)
        counts = np.bincount(classes, minlength=len(prior))
        means = moments.class_means[:OWN_DIRECTIONS]
        residuals = points[:OWN_DIRECTIONS] - means.take(classes, axis=1)
        directions, rows = residuals.shape

        # Shrink each class's covariance towards the pooled one, which counts as two more rows for each direction.
        by_class = np.split(residuals.T[np.argsort(classes, kind="stable")].astype(np.float64), counts.cumsum()[:-1])
        scatters = np.array([members.T @ members for members in by_class])
        freedom = rows - np.count_nonzero(counts)
        pooled = (scatters.sum(axis=0) + directions * np.diag(moments.within[:directions])) / (freedom + directions)
        prior_rows = 2 * directions
        covariances = (scatters + prior_rows * pooled) / (np.maximum(counts - 1, 0) + prior_rows)[:, None, None]

        # Along a class's own eigenvectors, its covariance is diagonal at every noise.
        eigenvalues, eigenvectors = np.linalg.eigh(covariances)
        self.variances = np.maximum(eigenvalues, 0)
        self.rotations = np.ascontiguousarray(eigenvectors.mT, np.float32)
        self.means = self.rotations @ means.T[..., None]

        # In the other directions, shrink the means by the share of their spread that is sampling error (James-Stein).
        further = slice(OWN_DIRECTIONS, None)
        self.shared_variances = np.maximum(moments.within[further], _LEAST_SHARED * moments.total[further])
        spread = np.square(moments.class_means[further]) @ counts
        error = (np.count_nonzero(counts) - 1) * self.shared_variances
        self.further_means = moments.class_means[further].T * (1 - error / (np.maximum(spread, error) + 1e-300))

    def predict(self, points: Floats, draws: Floats, classes: NDArray[np.int64], noises: Floats) -> Prediction:
        """Evaluate the model at points + σ·draws, for each σ² of ``noises``."""
        offsets = self.rotations @ points[:OWN_DIRECTIONS]
        offsets -= self.means
        distances = squared_distances(offsets, self.rotations @ draws[:OWN_DIRECTIONS], self.variances, noises)
        log_peaks = self.log_prior[:, None] + log_normalisers(self.variances, noises)

        # Under a shared covariance, ‖t − μ‖² = ‖t‖² − 2μ·t + ‖μ‖², and the first term is the same for all classes.
        shared: Floats = np.zeros(1, np.float32)
        if len(self.shared_variances):
            points = points[OWN_DIRECTIONS:]
            draws = draws[OWN_DIRECTIONS:]
            weights = self.further_means[:, None] / (self.shared_variances + noises[:, None])
            shared = squared_distances(points, draws, self.shared_variances, noises)
            distances -= linear_scores(2 * weights, points, draws, noises)
            log_peaks -= 0.5 * np.vecdot(weights, self.further_means[:, None])
            log_peaks += log_normalisers(self.shared_variances, noises)

        is_own_class = one_hot(classes, len(self.log_prior)).T.copy()
        prediction = mixture_prediction(distances, log_peaks, is_own_class)
        return Prediction(prediction.log_density - 0.5 * shared, prediction.label_probability)


# A spherical Gaussian at each k-means cluster. It describes layers that are discrete, clustered or curved.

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


# A multivariate Student's t. Its heavy tail limits what a row far from all the fitted ones adds to the upper bound.

DEGREES_OF_FREEDOM = 4


def student_log_density(points: Floats, draws: Floats, variances: Floats, noises: Floats) -> Floats:
    """Evaluate the t with mean 0 and squared scales ``variances`` + σ² at points + σ·draws, as (noise, row)."""
    half_freedom = DEGREES_OF_FREEDOM / 2
    power = half_freedom + len(points) / 2
    constant = math.lgamma(power) - math.lgamma(half_freedom) - len(points) / 2 * math.log(half_freedom)

    log_peaks = (constant + log_normalisers(variances, noises)).astype(np.float32)
    distances = squared_distances(points, draws, variances, noises)
    return log_peaks[:, None] - power * np.log(1 + distances / DEGREES_OF_FREEDOM)
