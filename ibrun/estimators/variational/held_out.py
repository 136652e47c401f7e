"""The two Barber-Agakov bounds, from models r that are fitted on some rows and scored on others.

    I(X;T) ≤ E log [N(t; h(x), σ²I) / r(t)]
    I(T;Y) ≥ H(Y) + E log r(y|t)

Both hold for any r that has not seen the scored row (Barber & Agakov 2003; Poole et al. 2019).
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.clusters import CLUSTERS, Clusters
from ibrun.estimators.variational.folds import Fold
from ibrun.estimators.variational.gaussian_classes import GaussianClasses
from ibrun.estimators.variational.kernels import Floats, squared_lengths
from ibrun.estimators.variational.logistic import TEMPERATURES, LogisticProbe
from ibrun.estimators.variational.principal_components import principal_coordinates
from ibrun.estimators.variational.stacking import stack
from ibrun.estimators.variational.student import student_log_density

_PAIRS_AT_ONCE = 2**17  # of rows and mixture components, which bounds the memory of one block of rows
_FEWEST_ROWS_AT_ONCE = 64
_LEAST_LOG_RATIO = -40  # of a model's density to the best one's; the fallback's must not round to 0
_CLEARLY_BETTER = 3  # nats of log-likelihood, which is a likelihood ratio of 20


class FoldModels:
    """The four models of one fold, and the noisy rows on which they are scored."""

    def __init__(
        self,
        points: Floats,
        classes: NDArray[np.int64],
        is_outlier: NDArray[np.bool_],
        fold: Fold,
        generator: np.random.Generator,
    ) -> None:
        """Fit the models to the fold's rows of points (unit, row). Only the clusters are fitted to outliers too."""
        inliers = fold.fitted[~is_outlier[fold.fitted]]
        if not len(inliers):
            inliers = fold.fitted
        coordinates, moments = principal_coordinates(points, classes, inliers)
        self.variances = moments.total

        # Half a row for each class keeps a class possible that the fitted rows lack.
        counts = np.bincount(classes[fold.fitted], minlength=classes.max() + 1) + 0.5
        self.prior = counts / counts.sum()

        fitted = coordinates.take(inliers, axis=1)
        self.gaussian_classes = GaussianClasses(fitted, classes[inliers], self.prior, moments)
        self.probe = LogisticProbe(fitted, classes[inliers], self.prior, moments)
        fitted = coordinates.take(fold.fitted, axis=1)
        self.clusters = Clusters(fitted, classes[fold.fitted], self.prior, generator)

        self.points = coordinates[:, fold.scored].copy()
        self.draws = generator.standard_normal(self.points.shape, np.float32)
        self.classes = classes[fold.scored]
        self.edges = fold.edges

    def score(self, noises: Floats) -> tuple[Floats, Floats]:
        """Return log N(t; h(x), σ²I) − log r(t), and log r(y|t), as (noise, row). The noises must be falling."""
        log_densities, label_probabilities = self._predict(noises)

        # Dividing by the best model's density keeps the others within range.
        largest = log_densities.max(axis=0)
        densities, _ = stack(np.exp(np.maximum(log_densities - largest, _LEAST_LOG_RATIO)), self.edges)
        upper_terms = -0.5 * squared_lengths(self.draws) - largest - np.log(densities)

        # A decoder may add noise of its own. It does so where a larger noise was clearly better on the other rows.
        probabilities, validation = stack(label_probabilities, self.edges)
        positions = np.arange(len(noises))[:, None]
        best_so_far = np.maximum.accumulate(validation)
        best_positions = np.maximum.accumulate(np.where(validation == best_so_far, positions, 0))
        chosen = np.where(best_so_far > validation + _CLEARLY_BETTER, best_positions, positions)
        probabilities = np.take_along_axis(probabilities, chosen.repeat(np.diff(self.edges), axis=1), axis=0)
        return upper_terms, np.log(probabilities)

    def _predict(self, noises: Floats) -> tuple[Floats, Floats]:
        """Return each model's log r(t), and each decoder's r(y|t) of the true label, as (model, noise, row)."""
        rows = len(self.classes)
        log_densities = np.empty((3, len(noises), rows), np.float32)
        label_probabilities = np.empty((3 + TEMPERATURES, len(noises), rows), np.float32)

        size = max(_FEWEST_ROWS_AT_ONCE, _PAIRS_AT_ONCE // max(CLUSTERS, len(self.prior)))
        for start in range(0, rows, size):
            block = slice(start, start + size)
            points = np.ascontiguousarray(self.points[:, block])
            draws = np.ascontiguousarray(self.draws[:, block])
            classes = self.classes[block]

            by_class = self.gaussian_classes.predict(points, draws, classes, noises)
            by_cluster = self.clusters.predict(points, draws, classes, noises)
            log_densities[0, :, block], label_probabilities[0, :, block] = by_class
            log_densities[1, :, block], label_probabilities[1, :, block] = by_cluster
            label_probabilities[2:-1, :, block] = self.probe.predict(points, draws, classes, noises)

            # The last model of each kind is the fallback for rows that surprise the others.
            log_densities[-1, :, block] = student_log_density(points, draws, self.variances, noises)
            label_probabilities[-1, :, block] = self.prior[classes]
        return log_densities, label_probabilities
