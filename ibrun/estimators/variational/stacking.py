"""Stacking (Wolpert 1992; Smyth & Wolpert 1999): averaging models with the weights that suit held-out rows best.

Weights that were fitted to a row would flatter that row's score. So the scored rows are divided into parts, and each
part is scored with the weights of the other parts.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.kernels import Floats
from ibrun.simd.compiling import compiled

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
