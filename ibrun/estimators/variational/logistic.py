"""The linear probe as a decoder r(y|t): multinomial logistic regression with a ridge penalty.

The probe suits wide layers under a small noise. It is scored at five temperatures, among which stacking chooses.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.densities import ClassMoments
from ibrun.estimators.variational.kernels import Floats, column_maxima, exp, linear_scores, squared_lengths
from ibrun.simd.compiling import compiled

TEMPERATURES = 5  # The logits are multiplied by the inverse temperatures ¼, ½, 1, 2 and 4.
_LEAST_LOGIT = np.float32(-10)  # Logits are clipped at this distance below the row's largest logit.
_WHITENING = 0.2  # A direction's variance v becomes v^(1 − this), so 0 changes nothing and 1 whitens in full.

_MOST_STEPS = 60
_TOLERANCE = 1e-4  # Fitting ends once a step gains fewer nats for each row than this, and the penalty is stable.
_INITIAL_PENALTY = 0.01  # The penalty's strength starts at this value times the number of rows.
_PENALTY_STEP = 3  # The strength changes by at most this factor in one step.
_LONGEST_STEP = 1000  # An ordinary step has a length near 1.
_MOST_HALVINGS = 20
_TINY = 1e-30


class LogisticProbe:
    """The probe is fitted once, without noise. Under noise, it sees the Wiener filter's estimate of the clean point."""

    def __init__(self, points: Floats, classes: NDArray[np.int64], prior: Floats, moments: ClassMoments) -> None:
        """Fit points (direction, row), which have these moments. ``prior`` is r(y)."""
        self.variances = moments.total

        # Partial whitening lets a direction of low variance count, though less than a direction of high variance.
        mean_variance = moments.total.mean() or 1
        relative_variances = moments.total / mean_variance + 1e-6
        scales = np.sqrt(mean_variance * relative_variances**_WHITENING).astype(np.float32)
        features = np.concatenate([points, np.ones_like(points[:1])])
        features[:-1] /= scales[:, None]
        parameters = _fit(features, classes, prior)
        self.weights = parameters[:, :-1] / scales  # (class, direction)
        self.biases = parameters[:, -1:]

    def predict(self, points: Floats, draws: Floats, classes: NDArray[np.int64], noises: Floats) -> Floats:
        """Return r(y|t) of each row's own label at t = points + σ·draws, as (temperature, noise, row)."""
        gains = self.variances / (self.variances + noises[:, None])  # (noise, direction)
        logits = linear_scores(self.weights[:, None] * gains, points, draws, noises)
        logits += self.biases[..., None]
        return _tempered_softmax(logits, classes)


def _fit(features: Floats, classes: NDArray[np.int64], prior: Floats) -> Floats:
    """Minimise the cross-entropy plus a ridge penalty, and return the parameters as (class, feature).

    The last feature is the constant 1, whose parameters have no penalty. The method is preconditioned conjugate
    gradients with a damped Newton step along each direction (Minka 2003). The penalty's strength follows MacKay's
    (1992) evidence approximation, so no rows are spent on choosing it.
    """
    rows = features.shape[1]
    squared_norms = squared_lengths(features.T)
    is_weight = np.arange(len(features)) < len(features) - 1

    parameters = np.zeros((len(prior), len(features)), np.float32)
    parameters[:, -1] = np.log(prior)
    logits = parameters @ features
    probabilities = np.empty_like(logits)
    loss, errors, uncertainty = _softmax_errors(logits, classes, probabilities)
    strength = _INITIAL_PENALTY * rows
    direction = np.zeros_like(parameters)
    previous_descent = np.zeros_like(parameters)
    previous_slope = np.inf

    for step in range(_MOST_STEPS):
        curvatures = np.float32(uncertainty) * squared_norms  # roughly the diagonal of the Hessian

        # MacKay's rule divides the effective number of parameters by the squared norm of the weights.
        old_strength = strength
        if step:
            determined = (len(prior) - 1) * float((curvatures / (curvatures + strength))[:-1].sum())
            weights = parameters[:, :-1]
            suggested = determined / (float(np.vdot(weights, weights)) + _TINY)
            strength = min(max(suggested, strength / _PENALTY_STEP, 1e-12), strength * _PENALTY_STEP)
        penalties = np.float32(strength) * is_weight

        # The Polak–Ribière rule keeps part of the last direction.
        gradient = errors @ features.T + penalties * parameters
        descent = -gradient / (curvatures + penalties)
        slope = -float(np.vdot(gradient, descent))
        momentum = max(0, (slope + float(np.vdot(gradient, previous_descent))) / previous_slope)
        direction = descent + momentum * direction
        previous_descent = descent
        previous_slope = slope + _TINY

        # Find the length of Newton's step along that direction.
        logit_changes = direction @ features
        curvature = _curvature(probabilities, logit_changes) + float(np.vdot(penalties * direction, direction))
        gain = -float(np.vdot(gradient, direction))
        length = float(np.clip(gain / (curvature + _TINY), -_LONGEST_STEP, _LONGEST_STEP))

        # Newton's step overshoots where the softmax has saturated, so halve it until the objective falls.
        objective = loss + 0.5 * float(np.vdot(penalties * parameters, parameters))
        for _ in range(_MOST_HALVINGS):
            new_parameters = parameters + length * direction
            new_logits = logits + length * logit_changes
            loss, errors, uncertainty = _softmax_errors(new_logits, classes, probabilities)
            if loss + 0.5 * float(np.vdot(penalties * new_parameters, new_parameters)) <= objective:
                break
            length /= 2
        else:
            return parameters
        parameters = new_parameters
        logits = new_logits

        penalty_is_stable = 0.8 < strength / old_strength < 1.25
        if length * gain / 2 < _TOLERANCE * rows and penalty_is_stable:
            break
    return parameters


@compiled(fastmath=True)
def _softmax_errors(logits: Floats, classes: NDArray[np.int64], probabilities: Floats) -> tuple[float, Floats, float]:
    """Fill in the softmax p of logits (class, row).

    Returns:
        The summed cross-entropy, p minus the one-hot labels, and the mean of p(1 − p).
    """
    labels, rows = logits.shape
    largest = column_maxima(logits)
    total = np.zeros(rows, np.float32)
    for label in range(labels):
        for row in range(rows):
            probabilities[label, row] = exp(logits[label, row] - largest[row])
            total[row] += probabilities[label, row]

    loss = 0.0
    for row in range(rows):
        loss += np.log(total[row]) + (largest[row] - logits[classes[row], row])

    errors = np.empty_like(probabilities)
    uncertainty = np.float32(0)
    for label in range(labels):
        for row in range(rows):
            probability = probabilities[label, row] / total[row]
            probabilities[label, row] = probability
            errors[label, row] = probability - np.float32(classes[row] == label)
            uncertainty += probability * (np.float32(1) - probability)
    return loss, errors, uncertainty / (labels * rows) + 1e-7


@compiled(fastmath=True)
def _curvature(probabilities: Floats, logit_changes: Floats) -> float:
    """Return the cross-entropy's second derivative along a direction: the summed variances of the logits' changes."""
    labels, rows = probabilities.shape
    means = np.zeros(rows, np.float32)
    for label in range(labels):
        for row in range(rows):
            means[row] += probabilities[label, row] * logit_changes[label, row]

    total = np.float32(0)
    for label in range(labels):
        for row in range(rows):
            total += probabilities[label, row] * (logit_changes[label, row] - means[row]) ** 2
    return float(total)


@compiled(fastmath=True)
def _tempered_softmax(logits: Floats, classes: NDArray[np.int64]) -> Floats:
    """Return the softmax of logits (class, noise, row) at each row's own class, as (temperature, noise, row)."""
    labels, noises, rows = logits.shape
    probabilities = np.empty((TEMPERATURES, noises, rows), np.float32)
    terms = np.empty(rows, np.float32)
    quarter = np.float32(0.25)  # the first inverse temperature
    for noise in range(noises):
        largest = column_maxima(logits[:, noise].copy())

        # Squaring a term doubles its logit, so one exponential serves all temperatures.
        totals = np.zeros((TEMPERATURES, rows), np.float32)
        for label in range(labels):
            for row in range(rows):
                terms[row] = exp(quarter * max(logits[label, noise, row] - largest[row], _LEAST_LOGIT))
            for temperature in range(TEMPERATURES):
                for row in range(rows):
                    totals[temperature, row] += terms[row]
                    terms[row] *= terms[row]

        # Divide the term of each row's own class by those totals.
        for row in range(rows):
            terms[row] = exp(quarter * max(logits[classes[row], noise, row] - largest[row], _LEAST_LOGIT))
        for temperature in range(TEMPERATURES):
            for row in range(rows):
                probabilities[temperature, noise, row] = terms[row] / totals[temperature, row]
                terms[row] *= terms[row]
    return probabilities
