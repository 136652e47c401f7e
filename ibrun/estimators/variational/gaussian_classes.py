"""A Gaussian for each class, as in quadratic discriminant analysis. Added noise only widens each covariance."""

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.estimators.variational.kernels import (
    Floats,
    Prediction,
    linear_scores,
    log_normalisers,
    mixture_prediction,
    squared_distances,
)
from ibrun.estimators.variational.principal_components import Moments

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
