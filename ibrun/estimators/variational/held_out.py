"""The two Barber-Agakov bounds, from models r that are fitted on some rows and scored on others.

    I(X;T) ≤ E log [N(t; h(x), σ²I) / r(t)]
    I(T;Y) ≥ H(Y) + E log r(y|t)

Both hold for any r that has not seen the scored row (Barber & Agakov 2003; Poole et al. 2019).
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.densities import CLUSTERS, Clusters, GaussianClasses, student_log_density
from ibrun.estimators.variational.folds import Fold
from ibrun.estimators.variational.kernels import Floats, squared_lengths
from ibrun.estimators.variational.logistic import TEMPERATURES, LogisticProbe
from ibrun.estimators.variational.principal_components import principal_coordinates
from ibrun.simd.compiling import compiled

# Stacking (Wolpert 1992; Smyth & Wolpert 1999): averaging models with the weights that suit held-out rows best.
#
# Weights that were fitted to a row would flatter that row's score. So the scored rows are divided into parts, and each
# part is scored with the weights of the other parts.

_MOST_ROWS = 768  # no more rows fit the weights, because there are so few weights
_STEPS = 25
_FALLBACK_ROWS = 0.3  # the last model is credited with this many further rows, so that its weight is never 0
_LEAST_WEIGHT = 1e-9  # a smaller one becomes 0, as tiny numbers are slow to compute with


@compiled
def stack(likelihoods: Floats, edges: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Average the models' likelihoods (model, noise, row) of each part of the rows, which lies between two edges.

    Returns:
        The averages, as (noise, row), and the log-likelihood of the rows that fitted each part's weights, as
        (noise, part). Further choices for a part can be made by the latter.
    """
    models, noises, rows = likelihoods.shape
    averages = np.zeros((noises, rows), np.float32)
    validation = np.empty((noises, len(edges) - 1))
    for part in range(len(edges) - 1):
        start, stop = edges[part], edges[part + 1]
        others = np.empty((models, min(rows - (stop - start), _MOST_ROWS)), np.float32)
        for noise in range(noises):
            # The other rows are those after the part, and then those before it.
            for model in range(models):
                for other in range(others.shape[1]):
                    row = stop + other if stop + other < rows else stop + other - rows
                    others[model, other] = likelihoods[model, noise, row]

            weights, validation[noise, part] = _fit_weights(others)
            for model in range(models):
                for row in range(start, stop):
                    averages[noise, row] += weights[model] * likelihoods[model, noise, row]
    return averages, validation


@compiled(fastmath=True)
def _fit_weights(likelihoods: Floats) -> tuple[Floats, float]:
    """Fit weights to likelihoods (model, row) by expectation-maximisation. Also return their log-likelihood."""
    models, rows = likelihoods.shape
    weights = np.full(models, np.float32(1 / models))
    inverses = np.empty(rows, np.float32)  # of the weighted average's likelihood of each row
    for _ in range(_STEPS):
        for row in range(rows):
            inverses[row] = 0
        for model in range(models):
            weight = weights[model]
            for row in range(rows):
                inverses[row] += weight * likelihoods[model, row]
        for row in range(rows):
            inverses[row] = np.float32(1) / inverses[row]

        # A model's new weight is the share of the rows for which it is responsible.
        for model in range(models):
            ratios = np.float32(0)
            for row in range(rows):
                ratios += likelihoods[model, row] * inverses[row]
            share = weights[model] * ratios / (rows + _FALLBACK_ROWS)
            weights[model] = share if share > _LEAST_WEIGHT else 0
        weights[-1] += _FALLBACK_ROWS / (rows + _FALLBACK_ROWS)

    log_likelihood = 0.0
    for inverse in inverses:
        log_likelihood -= np.log(inverse)
    return weights, log_likelihood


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
