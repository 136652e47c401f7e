"""Cross-fitting and stacking of the models r(t) and r(y|t) in the Barber–Agakov bounds.

The bounds hold for any models that have not seen the row that they score. So the test rows are divided into folds, and
each fold is scored by models that are fitted to the other folds. If there are under 1000 test rows and more training
rows, up to 1000 training rows fit the models instead, and all test rows are scored.

Duplicate inputs form a group, and so do the positions of one sequence. A model that was fitted on one row of a group
could look up the label of another row, so a group is never divided, and it counts once in a standard error.

At each noise the models are averaged by stacking (Wolpert 1992; Smyth & Wolpert 1999), with weights of maximum
likelihood. Weights that were fitted to a row would bias that row's score upward. So each fold is divided into parts,
and each part is scored with the weights of the other parts.

The bounds are loose where none of the models fits: under a small noise in a layer that is far from Gaussian, with few
rows in a class, or where a wide layer holds the label in a form such as parity.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.densities import (
    CLUSTERS,
    ClusterMixture,
    GaussianClasses,
    principal_coordinates,
    student_log_density,
)
from ibrun.estimators.variational.kernels import Floats, Rows, squared_lengths
from ibrun.estimators.variational.logistic import TEMPERATURES, LogisticProbe
from ibrun.simd.compiling import compiled

MOST_ROWS = 40_000  # No more rows are scored, because further rows would narrow the error by little.
ENOUGH_ROWS = 1000  # With fewer test rows than this, up to this many training rows fit the models.
FOLDS = 5
PARTS = 4  # Stacking divides each fold into this many parts.
MANY_INPUTS = 5000  # From this number of inputs on, two folds of two parts leave enough rows for fitting.
MANY_ROWS = 10_000  # From this number of rows on, as with the tokens of a few hundred sequences, three folds do.

_PAIRS_AT_ONCE = 2**17  # Limiting rows times mixture components bounds the memory of one block of rows.
_FEWEST_ROWS_AT_ONCE = 64
_LEAST_LOG_RATIO = -40  # A model's density is at least e^−40 times the best model's, so that none rounds to 0.
_CLEARLY_BETTER = 3  # This many nats of log-likelihood are a likelihood ratio of 20.

_STACKING_ROWS = 768  # No more rows fit the stacking weights, because there are so few weights.
_EM_STEPS = 25
_FALLBACK_ROWS = 0.3  # The last model gets this pseudo-count, so that its weight is never 0.
_LEAST_WEIGHT = 1e-9  # A smaller weight becomes 0, because denormal numbers are slow.


class Fold(NamedTuple):
    """The rows that fit one set of models, and the rows that those models score, as positions in ``FoldSplit.rows``."""

    fitted: Rows
    scored: slice
    edges: Rows  # the boundaries of the parts for stacking, counted from the first scored row


class FoldSplit(NamedTuple):
    """The rows in use, and their folds."""

    rows: Rows  # the scored rows, and after them any training rows that fit the models
    groups: NDArray[np.int64]  # each scored row's group, with the rows of a group adjacent
    folds: list[Fold]


def split_rows(
    groups: NDArray[np.int64], is_scored: NDArray[np.bool_], generator: np.random.Generator
) -> FoldSplit | None:
    """Shuffle the groups, and divide those that are to be scored into folds. Return None if they are too few."""
    if not is_scored.any():
        return None

    # Give each group a random rank. The rank depends on where the group first occurs, and not on its number.
    _, first_rows, numbers = np.unique(groups, return_index=True, return_inverse=True)
    ranks = generator.permutation(len(groups))[first_rows[numbers]]

    order = generator.permutation(len(groups))
    scored = order[is_scored[order]][:MOST_ROWS]
    scored = scored[np.argsort(ranks[scored], kind="stable")]
    trained_on = order[~is_scored[order]][:ENOUGH_ROWS]
    trained_on = trained_on[np.argsort(ranks[trained_on], kind="stable")]
    edges = np.r_[_group_starts(groups[scored]), len(scored)]
    inputs = len(edges) - 1

    if len(trained_on) > len(scored) or (inputs == 1 and len(trained_on)):
        fitted = np.arange(len(trained_on)) + len(scored)
        return FoldSplit(np.r_[scored, trained_on], groups[scored], [_fold(fitted, edges)])
    if inputs == 1:
        return None

    folds = []
    count = 2 if inputs >= MANY_INPUTS else min(3 if len(scored) >= MANY_ROWS else FOLDS, inputs)
    for first, last in pairwise(np.arange(count + 1) * inputs // count):
        fitted = np.r_[edges[last] : len(scored), 0 : edges[first]]
        folds.append(_fold(fitted, edges[first : last + 1]))
    return FoldSplit(scored, groups[scored], folds)


def _fold(fitted: Rows, group_edges: Rows) -> Fold:
    """Make the fold that scores the groups between these edges."""
    inputs = len(group_edges) - 1
    parts = 2 if 2 * inputs >= MANY_INPUTS else PARTS
    part_edges = group_edges[np.arange(parts + 1) * inputs // parts]
    return Fold(fitted, slice(group_edges[0], group_edges[-1]), part_edges - group_edges[0])


def _group_starts(groups: NDArray[np.int64]) -> Rows:
    """Return the position of each group's first row."""
    return np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])


def mean_and_error(terms: Floats, groups: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Return the mean of terms (..., row), and its cluster-robust standard error, which is NaN for a single group."""
    mean = terms.mean(axis=-1, dtype=np.float64)
    deviations = terms - mean[..., None]
    starts = _group_starts(groups)
    if len(starts) < len(groups):
        deviations = np.add.reduceat(deviations, starts, axis=-1)

    correction = len(starts) / (len(starts) - 1) if len(starts) > 1 else np.nan
    return mean, np.sqrt(correction * np.vecdot(deviations, deviations)) / len(groups)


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
        """Fit the models to the fold's rows of points (unit, row). Only the clusters see the outliers."""
        inliers = fold.fitted[~is_outlier[fold.fitted]]
        if not len(inliers):
            inliers = fold.fitted
        coordinates, moments = principal_coordinates(points, classes, inliers)
        self.variances = moments.total

        # A pseudo-count of ½ keeps a class possible even if the fitted rows lack that class.
        counts = np.bincount(classes[fold.fitted], minlength=classes.max() + 1) + 0.5
        self.prior = counts / counts.sum()

        fitted = coordinates.take(inliers, axis=1)
        self.gaussian_classes = GaussianClasses(fitted, classes[inliers], self.prior, moments)
        self.probe = LogisticProbe(fitted, classes[inliers], self.prior, moments)
        if len(inliers) < len(fold.fitted):
            fitted = coordinates.take(fold.fitted, axis=1)
        self.clusters = ClusterMixture(fitted, classes[fold.fitted], self.prior, generator)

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

        # A decoder may add noise of its own. Use a larger noise where it was clearly better on the other parts.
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

            # The last model of each kind is the fallback for rows to which the other models give a tiny likelihood.
            log_densities[-1, :, block] = student_log_density(points, draws, self.variances, noises)
            label_probabilities[-1, :, block] = self.prior[classes]
        return log_densities, label_probabilities


@compiled
def stack(likelihoods: Floats, edges: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Average the models' likelihoods (model, noise, row) of each part of the rows, which lies between two edges.

    Returns:
        The averages, as (noise, row), and the log-likelihood of the rows that fitted each part's weights, as
        (noise, part). That log-likelihood can guide further choices for the part, because it omits the part's rows.
    """
    models, noises, rows = likelihoods.shape
    averages = np.zeros((noises, rows), np.float32)
    validation = np.empty((noises, len(edges) - 1))
    for part in range(len(edges) - 1):
        start, stop = edges[part], edges[part + 1]
        others = np.empty((models, min(rows - (stop - start), _STACKING_ROWS)), np.float32)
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
    """Fit weights to likelihoods (model, row) by expectation-maximisation. Also return the log-likelihood."""
    models, rows = likelihoods.shape
    weights = np.full(models, np.float32(1 / models))
    inverses = np.empty(rows, np.float32)  # 1 / the stacked likelihood of each row
    for _ in range(_EM_STEPS):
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
