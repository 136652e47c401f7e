"""Gaussian models of each class of a noisy layer, fitted without iteration.

All points are in units of the noise's standard deviation, so that the noise adds the identity to every covariance.
Arrays start with an axis of snapshots, which are fitted independently. Log-densities are in nats, and leave out the
constant −(units/2)·log 2π.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.noisy_mixture import Floats, squared_lengths

MOST_DIRECTIONS = 256  # a wider layer has a full covariance in so many directions, and one variance for all the rest
_ROWS_FOR_A_DIRECTION = 0.5  # in the average class, before each class gets a covariance of its own


class Projected(NamedTuple):
    """Noisy points, as a model sees them."""

    coordinates: Floats  # (snapshot, direction, draw)
    rest: Floats  # (snapshot, draw): the log-density in all other directions

    def first(self, draws: int) -> "Projected":
        """Keep so many draws."""
        return Projected(self.coordinates[..., :draws], self.rest[..., :draws])


@dataclass(frozen=True)
class GaussianClasses:
    """A Gaussian r(t̃|y) for each class."""

    centre: Floats  # (snapshot, unit, 1)
    basis: Floats | None  # (snapshot, unit, direction); None where the directions are the units themselves
    means: Floats  # (snapshot, direction, class)
    pooled: Floats  # the classes' common covariance, (snapshot, direction, direction)
    separate: Floats | None  # each one's own, (snapshot, class, direction, direction); None where rows are too few
    rest_variance: Floats  # (snapshot, 1)

    def project(self, noisy: Floats) -> Projected:
        """Split noisy points (snapshot, unit, draw) into their coordinates in the basis and the rest."""
        centred = noisy - self.centre
        if self.basis is None:
            return Projected(centred, np.zeros_like(centred[:, 0]))

        coordinates = self.basis.mT @ centred
        left_out = noisy.shape[1] - coordinates.shape[1]
        squares = squared_lengths(centred) - squared_lengths(coordinates)
        return Projected(coordinates, -0.5 * (squares / self.rest_variance + left_out * np.log(self.rest_variance)))

    def pooled_log_densities(self, points: Projected) -> Floats:
        """Return log r(t̃|y) under the common covariance, as (snapshot, class, draw)."""
        whitening, log_determinant = _whitening(self.pooled, self.means.dtype)
        white_points = whitening @ points.coordinates
        white_means = whitening @ self.means

        # With −‖t − μ‖²/2 expanded, all classes take one matrix product.
        densities = white_means.mT @ white_points
        densities -= 0.5 * squared_lengths(white_means)[:, :, None]
        densities += (points.rest + log_determinant - 0.5 * squared_lengths(white_points))[:, None]
        return densities

    def separate_log_densities(self, points: Projected) -> Floats:
        """Return log r(t̃|y) under each class's own covariance, if it has one, as (snapshot, class, draw)."""
        if self.separate is None:
            return self.pooled_log_densities(points)
        whitening, log_determinants = _whitening(self.separate, self.means.dtype)
        white = whitening @ (points.coordinates[:, None] - self.means.mT[..., None])
        return points.rest[:, None] + log_determinants - 0.5 * squared_lengths(white)


def fit_gaussian_classes(points: Floats, classes: NDArray[np.int64], class_count: int) -> GaussianClasses:
    """Fit the model to noiseless points (snapshot, unit, row), which must come in random order."""
    snapshots, units, rows = points.shape
    centre = points.mean(axis=2, keepdims=True)
    points = points - centre

    # A class without rows gets the overall mean.
    members = classes[:, None] == np.arange(class_count)
    counts = members.sum(axis=0)
    means = points @ (members / np.maximum(counts, 1)).astype(points.dtype)
    residuals = points - means.take(classes, axis=2)

    # A wide layer's directions come from half of the rows, so that the other half shows how much they leave out.
    basis = None
    rest_variance = np.zeros(snapshots)
    if units > MOST_DIRECTIONS:
        half = rows // 2
        basis = _main_directions(points[..., :half], means)
        left_out = squared_lengths(residuals[..., half:])
        means = basis.mT @ means
        residuals = basis.mT @ residuals
        left_out -= squared_lengths(residuals[..., half:])
        rest_variance = np.maximum(left_out.mean(axis=1, dtype=np.float64), 0) / (units - basis.shape[2])

    # Pool the classes, and shrink their covariance towards a sphere.
    directions = residuals.shape[1]
    identity = np.eye(directions)
    freedom = max(1, rows - np.count_nonzero(counts))
    pooled = (residuals @ residuals.mT).astype(np.float64) / freedom
    share, sphere = _shrinkage(pooled, rest_variance, units, freedom)
    pooled = (1 - share)[:, None, None] * pooled + (share * sphere)[:, None, None] * identity
    rest_variance = (1 - share) * rest_variance + share * sphere

    separate = None
    if rows >= _ROWS_FOR_A_DIRECTION * directions * class_count:
        separate = _separate_covariances(residuals, members, pooled) + identity
    noisy_rest_variance = (rest_variance[:, None] + 1).astype(points.dtype)
    return GaussianClasses(centre, basis, means, pooled + identity, separate, noisy_rest_variance)


def _main_directions(points: Floats, means: Floats) -> Floats:
    """Find an orthonormal basis for the classes' means and, by one power iteration, for the main components."""
    means = means[..., : MOST_DIRECTIONS // 2]
    start = points[..., : MOST_DIRECTIONS - means.shape[2]]
    components = points @ (points.mT @ start)
    return np.linalg.qr(np.concatenate([means, components], axis=2)).Q


def _shrinkage(covariance: Floats, rest_variance: Floats, units: int, freedom: int) -> tuple[Floats, Floats]:
    """Return the share that a sphere should have in each snapshot's covariance, and that sphere's variance.

    This is oracle approximating shrinkage (Chen, Wiesel, Eldar and Hero 2010).
    """
    left_out = units - covariance.shape[1]
    trace = np.trace(covariance, axis1=1, axis2=2) + left_out * rest_variance
    trace_of_square = np.square(covariance).sum(axis=(1, 2)) + left_out * rest_variance**2

    sampling_error = (trace_of_square + trace**2) / (freedom + 1)
    distance_from_sphere = trace_of_square - trace**2 / units
    share = sampling_error / np.maximum(distance_from_sphere, sampling_error + np.finfo(float).tiny)
    return share, trace / units


def _separate_covariances(residuals: Floats, members: NDArray[np.bool_], pooled: Floats) -> Floats:
    """Estimate each class's covariance. The pooled one counts as one more row for each direction."""
    directions = residuals.shape[1]
    covariances = []
    for is_member in members.T:
        own = residuals.compress(is_member, axis=2)
        covariances.append((own @ own.mT + directions * pooled) / (own.shape[2] + directions))
    return np.stack(covariances, axis=1)


def _whitening(covariances: Floats, precision: np.dtype[np.floating]) -> tuple[Floats, Floats]:
    """Return matrices that turn these covariances into the identity, and their log-determinants, as (..., 1)."""
    factors = np.linalg.cholesky(covariances)
    log_determinants = -np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    return np.linalg.inv(factors).astype(precision), log_determinants.astype(precision)
