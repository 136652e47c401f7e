"""Pick-to-Learn (Paccagnan, Campi and Garatti 2023), with kernel ridge regression as the learner.

The bound needs the preference property: any subset of the examples that holds the picks must give the same picks. So
the rounds have fixed sizes, ties are broken by an example's content, and a row's scores depend on the picks and on that
row alone, down to the last bit.

Pick-to-Learn picks mislabelled examples first, so label noise ruins its classifier, though the bound stays true.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from ibrun.datasets.dataset import hash_rows, one_hot
from ibrun.simd.compiling import compiled
from ibrun.threads import serial_blas

RIDGE = 0.1
PICKS_PER_ROUND_SIZE = 128  # Rounds grow by one pick after every so many picks.

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]


class Round(NamedTuple):
    """The state of Pick-to-Learn after some number of rounds.

    The ``picks`` are in the order in which they were picked. The ``compression_set`` holds the picks, and then the
    other examples that are misclassified. The ``predictions`` give the class of every row.
    """

    picks: Rows
    compression_set: Rows
    predictions: NDArray[np.int64]


def round_sizes(most_picks: int) -> list[int]:
    """Return the number of picks in each round. Later rounds are larger, because each takes a pass over all rows."""
    sizes = []
    picks = 0
    while picks < most_picks:
        sizes.append(min(1 + picks // PICKS_PER_ROUND_SIZE, most_picks - picks))
        picks += sizes[-1]
    return sizes


class KernelRidge:
    """Ridge regression of one-hot labels with the kernel k(u, v) = exp(−‖u − v‖²), which learns a few rows at a time.

    This is a Gaussian process whose noise has the variance RIDGE. Let L be the Cholesky factor of the learned rows'
    kernel matrix plus RIDGE·I. Each row x keeps its coordinates L⁻¹·k(learned rows, x), to which every learned row
    adds one. Its scores are the posterior means, and its variance is the posterior variance.
    """

    def __init__(self, features: Floats, classes: int, capacity: int) -> None:
        self.features = features
        self.learned = 0
        self.coordinates = np.zeros((len(features), capacity), np.float32)
        self.scores = np.zeros((len(features), classes), np.float32)
        self.variances = np.ones(len(features), np.float32)

    def learn(self, rows: Rows, labels: NDArray[np.int64]) -> None:
        """Condition on the labels of these rows, and update the scores and the variance of every row."""
        classes = self.scores.shape[1]
        centres = self.features[rows]
        known = self.coordinates[rows, : self.learned].astype(np.float64)
        residuals = one_hot(labels, classes) - 1 / classes - self.scores[rows]

        # Extend L by a line for each new row. These products see picked rows alone.
        with serial_blas():
            covariance = np.exp(-cdist(centres, centres, "sqeuclidean")) - known @ known.T
            corner = np.linalg.cholesky(covariance + RIDGE * np.eye(len(rows)))
            innovations = solve_triangular(corner, residuals, lower=True).astype(np.float32, order="C")
        lower = np.hstack([known, corner]).astype(np.float32, order="C")

        _update_rows(self.features, centres, lower, innovations, self.coordinates, self.scores, self.variances)
        self.learned += len(rows)


@compiled(fastmath=True)
def _update_rows(
    features: Floats,
    centres: Floats,
    lower: Floats,
    innovations: Floats,
    coordinates: Floats,
    scores: Floats,
    variances: Floats,
) -> None:
    """Give each row a coordinate for each new centre, by forward substitution in the new lines of L.

    Every row goes through the same instructions. A matrix product would round a row differently according to its
    place in the matrix and the number of other rows.
    """
    learned = lower.shape[1] - len(centres)
    for row in range(len(features)):
        for new in range(len(centres)):
            squared_distance = np.float32(0)
            for feature in range(features.shape[1]):
                difference = features[row, feature] - centres[new, feature]
                squared_distance += difference * difference

            column = learned + new
            explained = np.float32(0)
            for earlier in range(column):
                explained += coordinates[row, earlier] * lower[new, earlier]

            coordinate = (math.exp(-squared_distance) - explained) / lower[new, column]
            coordinates[row, column] = coordinate
            variances[row] -= coordinate * coordinate
            for label in range(scores.shape[1]):
                scores[row, label] += coordinate * innovations[new, label]


def pick_to_learn(features: Floats, labels: NDArray[np.int64], classes: int, sizes: Sequence[int]) -> Iterator[Round]:
    """Pick the worst misclassified examples, learn from the picks alone, and repeat until no other example is wrong.

    The worst example has the lowest margin, in standard deviations of the regression's prediction.

    Args:
        features: The inputs (row, feature). The leading rows are the examples, and any others are only predicted.
        labels: The class of each example.
        classes: The number of classes.
        sizes: The most picks of each round.

    Yields:
        The state before the first round, and after each one.
    """
    examples = len(labels)
    model = KernelRidge(features, classes, capacity=sum(sizes))
    hashes = hash_rows(features[:examples])
    picks = np.zeros(0, np.int64)

    for size in (*sizes, 0):
        predictions = model.scores.argmax(axis=1)
        is_wrong = predictions[:examples] != labels
        is_wrong[picks] = False
        wrong = np.flatnonzero(is_wrong)

        yield Round(picks, np.concatenate([picks, wrong]), predictions)
        if not size or not len(wrong):
            return

        margins = model.scores[wrong, labels[wrong]] - model.scores[wrong, predictions[wrong]]
        margins /= np.sqrt(model.variances[wrong] + RIDGE)
        worst_first = np.lexsort([labels[wrong], hashes[wrong], margins])

        new_picks = wrong[worst_first[:size]]
        model.learn(new_picks, labels[new_picks])
        picks = np.concatenate([picks, new_picks])
