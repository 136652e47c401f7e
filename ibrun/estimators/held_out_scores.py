"""Fitting models r(t̃, y) of a noisy layer on some rows, and scoring them on others.

Gaussian classes with a common covariance are cheap, and are scored on every row. Two dearer models, Gaussians with a
covariance for each class and a Gaussian at every row, are blended in and scored on a few hundred. Scores are in nats,
and points are in units of the noise's standard deviation, as (snapshot, unit, row).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.gaussian_classes import fit_gaussian_classes
from ibrun.estimators.noisy_mixture import Floats, mixture_ratios, squared_lengths

CLOSE_DRAWS = 256  # of noise are scored with the dearer models; where rows are fewer, each gets several draws

# Factors on the evidence for a class. Zero ignores the layer, so that useless evidence costs nothing.
_SHARPNESSES = np.array([1, 0, 0.15, 0.35, 0.6, 0.8, 1.4], np.float32)
_WEAKEST_EVIDENCE = -40.0  # against a class; no row can then cost much more than this
_BLENDS = np.array(  # shares of the common covariance, the separate covariances and the Gaussians at every row
    [
        [1.00, 0.00, 0.00],
        [0.50, 0.50, 0.00],
        [0.02, 0.98, 0.00],
        [0.80, 0.00, 0.20],
        [0.20, 0.60, 0.20],
        [0.40, 0.00, 0.60],
        [0.05, 0.35, 0.60],
        [0.02, 0.08, 0.90],
        [0.01, 0.00, 0.99],
    ]
)
_LARGEST_GAIN = 700.0  # over the cheap model, for one draw; exp would overflow soon after
_TINY = 1e-300


class Fold(NamedTuple):
    """Which rows do what. They must be in random order."""

    fitted: slice
    scored: slice
    population: slice  # the scored rows, and any others that are drawn like them


class Scores(NamedTuple):
    """Means over a fold's scored rows, for each snapshot."""

    upper: Floats  # log N(t̃; t, I) − log r(t̃)
    lower: Floats  # log N(t̃; t, I) − log avg_j N(t̃; t_j, I), over the population
    label: Floats  # log r(y|t̃)


class Prediction(NamedTuple):
    """What a model says of each draw."""

    density: Floats  # log r(t̃) − log N(t̃; t, I), as (snapshot, draw)
    posterior: Floats  # r(y|t̃), as (snapshot, class, draw)


def score_fold(points: Floats, targets: NDArray[np.float32], fold: Fold, generator: np.random.Generator) -> Scores:
    """Fit the models, and score them on noisy draws. ``targets`` is p(y|x), as (class, row)."""
    fitted_targets = targets[:, fold.fitted]
    model = fit_gaussian_classes(points[..., fold.fitted], fitted_targets.argmax(axis=0), len(targets))
    class_sizes = fitted_targets.sum(axis=1) + 0.5  # a class that the fitted rows lack stays possible
    prior = class_sizes / class_sizes.sum()

    # Add noise to the scored rows.
    rows = targets[:, fold.scored].shape[1]
    copies = -(-CLOSE_DRAWS // rows)
    own = np.tile(points[..., fold.scored], copies)
    truth = np.tile(targets[:, fold.scored], copies)
    noise = generator.standard_normal(own.shape[1:], np.float32)
    noisy = own + noise
    noise_density = -0.5 * squared_lengths(noise)

    # Score the cheap model on every draw.
    projected = model.project(noisy)
    likelihoods = model.pooled_log_densities(projected) - noise_density
    evidence, peak = _evidence(likelihoods)
    cheap_density = peak + np.log(prior @ np.exp(evidence))
    sharpness, cheap_label, sharpness_cost = _best_of(_label_scores(evidence, prior, truth), rows)

    # Ask all three models about the first draws.
    close = slice(CLOSE_DRAWS)
    sharpened = _predict(_SHARPNESSES[sharpness, None, None] * evidence[..., close], prior).posterior
    cheap = Prediction(cheap_density[:, close], sharpened)
    separate = _predict(model.separate_log_densities(projected.first(CLOSE_DRAWS)) - noise_density[close], prior)
    sums = mixture_ratios(points, _mixture_weights(targets, fold), own[..., close], noisy[..., close])
    by_row = _predict_by_row(sums[:, :-1], cheap)

    # Blend them.
    close_rows = min(rows, CLOSE_DRAWS)
    _, density, density_cost = _best_of(_blended_densities([cheap, separate, by_row]), close_rows)
    _, label, label_cost = _best_of(_blended_labels([cheap, separate, by_row], truth[:, close]), close_rows)

    # A draw's own row is in the population, and adds 1 to its sum.
    population = targets[:, fold.population].shape[1]
    population_density = np.log(np.maximum(sums[:, -1], 1 / population))
    return Scores(
        upper=density_cost - _controlled_mean(density, cheap_density),
        lower=-_controlled_mean(population_density, cheap_density),
        label=_controlled_mean(label, cheap_label) - label_cost - sharpness_cost,
    )


def _evidence(likelihoods: Floats) -> tuple[Floats, Floats]:
    """Split log r(t̃|y) into how far each class lies below the likeliest one, and that one's value."""
    peak = likelihoods.max(axis=1)
    return np.maximum(likelihoods - peak[:, None], _WEAKEST_EVIDENCE), peak


def _predict(likelihoods: Floats, prior: Floats) -> Prediction:
    """Apply Bayes' rule to log r(t̃|y), given as (snapshot, class, draw)."""
    evidence, peak = _evidence(likelihoods)
    joint = prior[:, None] * np.exp(evidence)
    total = joint.sum(axis=1)
    return Prediction(peak + np.log(total), joint / total[:, None])


def _label_scores(evidence: Floats, prior: Floats, truth: Floats) -> Floats:
    """Return log r(y|t̃) of the true labels at each sharpness, as (snapshot, sharpness, draw)."""
    true_evidence = (evidence * truth).sum(axis=1)
    true_prior = np.log(prior) @ truth
    scores = [
        factor * true_evidence + true_prior - np.log(prior @ np.exp(factor * evidence)) for factor in _SHARPNESSES
    ]
    return np.stack(scores, axis=1)


def _mixture_weights(targets: NDArray[np.float32], fold: Fold) -> NDArray[np.float32]:
    """Weigh the rows, as (set, row): a set for each class of the fitted rows, and a last one for the population."""
    weights = np.zeros((len(targets) + 1, targets.shape[1]), np.float32)
    fitted = targets[:, fold.fitted]
    weights[:-1, fold.fitted] = fitted / fitted.shape[1]
    weights[-1, fold.population] = 1 / targets[:, fold.population].shape[1]
    return weights


def _predict_by_row(joint: Floats, fallback: Prediction) -> Prediction:
    """Turn the mixture's r(t̃, y) into a prediction. A draw that is far from every row gets the fallback's classes."""
    joint = joint + _TINY**0.5 * fallback.posterior.astype(np.float64)
    total = joint.sum(axis=1)
    is_near = total > 2 * _TINY**0.5
    return Prediction(np.where(is_near, np.log(total), -np.inf), joint / total[:, None])


def _blended_densities(models: list[Prediction]) -> Floats:
    """Return the density of each blend of the models, as (snapshot, blend, draw)."""
    densities = np.stack([model.density for model in models], axis=1)
    cheap = densities[:, :1]
    return cheap + np.log(_BLENDS @ np.exp(np.minimum(densities - cheap, _LARGEST_GAIN)))


def _blended_labels(models: list[Prediction], truth: Floats) -> Floats:
    """Return log r(y|t̃) of the true labels under each blend of the models, as (snapshot, blend, draw)."""
    if np.count_nonzero(truth) == truth.shape[1]:  # hard labels need only one class's probability
        chances = np.stack([(model.posterior * truth).sum(axis=1) for model in models], axis=1)
        return np.log(_BLENDS @ chances + _TINY)

    posteriors = np.stack([model.posterior for model in models], axis=2)
    return (np.log(_BLENDS @ posteriors + _TINY) * truth[:, None]).sum(axis=1)


def _best_of(scores: Floats, rows: int) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Choose among candidates' scores (snapshot, candidate, draw). Return the best, its scores and the choice's cost.

    The best mean score flatters. Less the cost, it is what one earns by predicting each row with the candidates
    weighted by how they did on the rows before it. The first candidate starts with half of the weight.
    """
    candidates = scores.shape[1]
    starting_weights = np.full(candidates, 0.5 / (candidates - 1))
    starting_weights[0] = 0.5

    means = scores.mean(axis=2, dtype=np.float64)
    best = means.argmax(axis=1)
    shortfalls = rows * (means - means.max(axis=1, keepdims=True))
    cost = -np.log((starting_weights * np.exp(shortfalls)).sum(axis=1)) / rows
    return best, scores[np.arange(len(scores)), best], cost


def _controlled_mean(values: Floats, control: Floats) -> Floats:
    """Estimate the mean over all draws of values that are known only for the first, by regression on a control.

    Both are (snapshot, draw), and the control is known for all draws.
    """
    known = control[:, : values.shape[1]].astype(np.float64)
    known_mean = known.mean(axis=1)
    deviations = known - known_mean[:, None]
    slope = (deviations * values).sum(axis=1) / (np.square(deviations).sum(axis=1) + _TINY)
    return values.mean(axis=1) + slope.clip(0, 1) * (control.mean(axis=1, dtype=np.float64) - known_mean)
