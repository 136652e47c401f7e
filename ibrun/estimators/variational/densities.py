"""The generative models of the Barber–Agakov bounds, and the coordinates in which all the models work.

- ``GaussianClasses`` gives r(t) and r(y|t), and suits most layers under a large noise.
- ``ClusterMixture`` gives r(t) and r(y|t), and suits layers that are discrete, clustered or curved.
- ``student_log_density`` gives r(t). Its heavy tail limits what an outlier adds to the upper bound.

Each model is fitted once, without noise, because added noise only widens each covariance. The coordinates are the
principal components within the classes. The noise is isotropic, so this rotation changes no information.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.estimators.variational.kernels import (
    Floats,
    Rows,
    add_offset_products,
    linear_scores,
    log_normalisers,
    mixture_prediction,
    squared_distances,
    squared_lengths,
)
from ibrun.simd.compiling import compiled

WIDEST_EXACT = 512  # A layer with more units is rotated in its leading components only, so time is linear in width.
_WIDEST_WITH_MANY_ROWS = 1024  # With many rows, finding all components is as quick, and gives tighter bounds.
_ROWS_FOR_EACH_UNIT = 10  # This many fitted rows for each unit count as many rows.
LEADING_COMPONENTS = 256
_SKETCHED_ROWS = 1024  # The leading components of a wide layer come from at most this many rows.
_ROUNDING = 1e-12  # A direction with less than this share of the mean variance holds only rounding errors.

OWN_DIRECTIONS = 32  # Each class has its own covariance in this many components, and a shared covariance in the rest.
_LEAST_SHARED = 1e-3  # A shared variance is at least this share of the total variance, or float32 would cancel badly.

CLUSTERS = 64  # With more classes than this, there is one cluster for each class.
_ROWS_IN_A_CLUSTER = 8  # The average cluster has at least this many rows.
_SEEDING_ROWS = 2048  # The first centres are chosen among at most this many rows.
_DIRECTIONS_AT_ONCE = 16  # This many directions stay in the cache while they are compared with every centre.

DEGREES_OF_FREEDOM = 4  # Student's t has this many.


class ClassMoments(NamedTuple):
    """The fitted rows' statistics along each direction. Their overall mean is 0."""

    class_means: Floats  # (direction, class); a class without rows has the overall mean
    within: Floats  # the variance within the classes
    total: Floats  # the variance of all rows


def principal_coordinates(points: Floats, classes: NDArray[np.int64], fitted: Rows) -> tuple[Floats, ClassMoments]:
    """Rotate points to the eigenvectors of the pooled covariance within the classes.

    The eigenvectors come from one half of the fitted rows, and the variances along them from the other half. A
    sample's own eigenvalues would overstate the spread of new rows along its leading components (Lam 2016).

    Args:
        points: The layer, as (unit, row).
        classes: Each row's class.
        fitted: The rows that decide the rotation, in random order.

    Returns:
        All the rows' coordinates, as (direction, row), and their moments. Past a wide layer's leading components, the
        coordinates are the residuals of each unit, so all distances stay as they were.
    """
    first_half = fitted[: (len(fitted) + 1) // 2]
    second_half = fitted[len(fitted) // 2 :]
    members = one_hot(classes[fitted], int(classes.max()) + 1)
    counts = members.sum(axis=0)

    # Centre the points, and find the mean of each class.
    sample = points.take(fitted, axis=1)
    centre = sample.mean(axis=1, keepdims=True)
    sample -= centre
    points = points - centre
    class_means: NDArray[np.floating] = sample @ (members / np.maximum(counts, 1))

    # Rotate the points and the class means.
    has_many_rows = len(fitted) >= _ROWS_FOR_EACH_UNIT * len(points)
    if len(points) <= (_WIDEST_WITH_MANY_ROWS if has_many_rows else WIDEST_EXACT):
        basis = _eigenvectors(points.take(first_half, axis=1) - class_means.take(classes[first_half], axis=1))
    else:
        sketched = first_half[:_SKETCHED_ROWS]
        sample = points.take(sketched, axis=1)
        subspace = leading_subspace(sample)
        basis = subspace @ _eigenvectors(subspace.T @ (sample - class_means.take(classes[sketched], axis=1)))
    coordinates = _in_basis(points, basis)
    class_means = _in_basis(class_means, basis)

    # Estimate the variances. Each class mean costs one degree of freedom.
    sample = coordinates.take(second_half, axis=1)
    total = squared_lengths(sample.T).astype(np.float64) / len(second_half)
    sample -= class_means.take(classes[second_half], axis=1)
    freedom = max(1, len(fitted) - int(np.count_nonzero(counts)))
    within = squared_lengths(sample.T).astype(np.float64) / len(second_half) * len(fitted) / freedom

    # Leave out the directions in which no row differs from any other, as they hold no information.
    is_used = squared_lengths(coordinates.T) / coordinates.shape[1] >= _ROUNDING * total.mean()
    if not is_used.all():
        coordinates = coordinates[is_used]
    return coordinates, ClassMoments(class_means[is_used], within[is_used], total[is_used])


def leading_subspace(points: Floats) -> Floats:
    """Return an orthonormal basis (unit, direction) that nearly spans the leading components of centred points.

    The method is one step of subspace iteration, starting from the first points.
    """
    points = points[:, :_SKETCHED_ROWS].astype(np.float64)
    return np.linalg.qr(points @ (points.T @ points[:, :LEADING_COMPONENTS])).Q.astype(np.float32)


def _eigenvectors(residuals: Floats) -> Floats:
    """Return the eigenvectors of the residuals' covariance, as columns, from the largest eigenvalue down."""
    precise = residuals.astype(np.float64)
    basis = np.linalg.eigh(precise @ precise.T).eigenvectors[:, ::-1].astype(np.float32)

    # An eigenvector's sign is arbitrary. Pointing it along the first residual makes the draws of noise repeatable.
    return np.where(basis.T @ residuals[:, 0] < 0, -basis, basis)


def _in_basis(vectors: Floats, basis: Floats) -> Floats:
    """Return the coordinates of column vectors in a basis, followed by the remainder if the basis is incomplete."""
    units, directions = basis.shape
    if directions == units:
        return basis.T @ vectors

    # Both parts are computed in place, since copying a wide layer takes about as long as these products.
    result = np.empty((directions + units, vectors.shape[1]), vectors.dtype)
    coordinates = result[:directions]
    remainder = result[directions:]
    np.matmul(basis.T, vectors, out=coordinates)
    np.matmul(basis, coordinates, out=remainder)
    np.subtract(vectors, remainder, out=remainder)
    return result


class GaussianClasses:
    """Quadratic discriminant analysis: r(t, y) = r(y)·N(t; μ_y, Σ_y + σ²I), fitted in closed form."""

    def __init__(self, points: Floats, classes: NDArray[np.int64], prior: Floats, moments: ClassMoments) -> None:
        """Fit points (direction, row), which have these moments. ``prior`` is r(y)."""
        self.log_prior = np.log(prior)
        counts = np.bincount(classes, minlength=len(prior))
        means = moments.class_means[:OWN_DIRECTIONS]
        residuals = points[:OWN_DIRECTIONS] - means.take(classes, axis=1)
        directions, rows = residuals.shape

        # Shrink each class's covariance towards the pooled covariance, with a weight of two rows for each direction.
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

        # In the other directions, shrink the means by the share of their spread that is sampling error (James–Stein).
        further = slice(OWN_DIRECTIONS, None)
        self.shared_variances = np.maximum(moments.within[further], _LEAST_SHARED * moments.total[further])
        spread = np.square(moments.class_means[further]) @ counts
        error = (np.count_nonzero(counts) - 1) * self.shared_variances
        self.further_means = moments.class_means[further].T * (1 - error / (np.maximum(spread, error) + 1e-300))

    def predict(
        self, points: Floats, draws: Floats, classes: NDArray[np.int64], noises: Floats
    ) -> tuple[Floats, Floats]:
        """Return log r(t), and r(y|t) of each row's own label, at t = points + σ·draws, as (noise, row)."""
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
        log_density, label_probability = mixture_prediction(distances, log_peaks, is_own_class)
        return log_density - 0.5 * shared, label_probability


class ClusterMixture:
    """A spherical Gaussian at each k-means cluster: r(t, y) = Σ_m r(m)·r(y|m)·N(t; c_m, (v_m + σ²)I)."""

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

    def predict(
        self, points: Floats, draws: Floats, classes: NDArray[np.int64], noises: Floats
    ) -> tuple[Floats, Floats]:
        """Return log r(t), and r(y|t) of each row's own label, at t = points + σ·draws, as (noise, row)."""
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
    """Return ‖a‖², a·z and ‖z‖² as (centre, 3, row), where a is a point minus a centre and z is the point's draw."""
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


def student_log_density(points: Floats, draws: Floats, variances: Floats, noises: Floats) -> Floats:
    """Evaluate a centred multivariate Student's t, of squared scales ``variances`` + σ², at points + σ·draws."""
    half_freedom = DEGREES_OF_FREEDOM / 2
    power = half_freedom + len(points) / 2
    constant = math.lgamma(power) - math.lgamma(half_freedom) - len(points) / 2 * math.log(half_freedom)

    log_peaks = (constant + log_normalisers(variances, noises)).astype(np.float32)
    distances = squared_distances(points, draws, variances, noises)
    return log_peaks[:, None] - power * np.log(1 + distances / DEGREES_OF_FREEDOM)
