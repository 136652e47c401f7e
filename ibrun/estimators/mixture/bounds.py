"""Bounds on the true I(X;T) and I(T;Y) of one stochastic layer, with X uniform on N rows.

Given the noise before it, the layer is Gaussian. So p(t|x) is a mixture over that noise, and the mean of the Gaussians
of some forward passes is an unbiased estimate of p(t|x). Each draw takes an input, runs many passes of that input, and
draws t from the first pass. Keeping the first pass in the mean biases the logarithm upward, and leaving the first pass
out biases it downward. Each bound is the mean over the draws of one term:

    I(X;T) ≤ log N·a/(a + b)     a is p(t|x) from all the own passes, and b sums p(t|x′) over the other inputs
    I(X;T) ≥ log N·q(x|t)        Barber–Agakov, for any variational posterior q
    I(X;T) ≥ log p(t|x)/p(t)     the first pass is left out of p(t|x) and kept in p(t)
    I(T;Y) ≤ log p(y|t)/p(y)     the first pass is kept
    I(T;Y) ≥ log q(y|t)/p(y)     Barber–Agakov, for the same q

q blends the posterior from fresh passes with the posterior from one Gaussian for each input, whose covariance the model
carries through its linearised layers. The best lower bound over both forms and three blends is kept. Layers of over 32
units get diagonal Gaussians, and so looser lower bounds. Log-densities are in nats, and leave out the factors √(2π).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.mixture.sums import (
    LARGEST_EXPONENT,
    Densities,
    Mixtures,
    densities,
    diagonal_mixtures,
    single_gaussians,
)
from ibrun.models.model import Gaussians
from ibrun.theory.information import Array

_WIDEST = 32  # Up to this many units, a fitted Gaussian has a full covariance matrix.
_SHARES = (0.02, 0.5, 0.98)  # Each variational density blends two densities, and the best of these shares is kept.
_BROAD_SHARE = 0.002  # Each blend gives a broad density this weight, to limit the cost of a point that both miss.


class Passes(NamedTuple):
    """A layer's Gaussians in several forward passes of some inputs."""

    means: NDArray[np.float32]  # (unit, row, pass)
    scales: NDArray[np.float32]  # standard deviations, which broadcast to the means


class DrawnPoints(NamedTuple):
    """Values t of a layer. Each value is drawn from the first of several forward passes of its input."""

    rows: NDArray[np.int64]
    points: NDArray[np.float32]  # (unit, draw)
    passes: Passes  # (unit, draw, pass)


def draw_points(rows: NDArray[np.int64], passes: Passes, generator: np.random.Generator) -> DrawnPoints:
    """Add the layer's own noise to the first pass of each of these rows."""
    means = passes.means[..., 0]
    noise = generator.standard_normal(means.shape, np.float32)
    return DrawnPoints(rows, means + passes.scales[..., 0] * noise, passes)


def _log_gaussian(points: NDArray[np.floating], means: NDArray[np.floating], scales: NDArray[np.floating]) -> Array:
    """Return the log-density of diagonal Gaussians, whose first axis runs over units."""
    log_scales = np.broadcast_to(np.log(scales), (len(points), *scales.shape[1:]))
    scores = points - means
    scores /= scales
    return -0.5 * np.einsum("u...,u...->...", scores, scores) - log_scales.sum(axis=0)


def _log_pass_densities(draws: DrawnPoints) -> Array:
    """Return each point's log-density under each pass of its own input, as (draw, pass)."""
    return _log_gaussian(draws.points[..., None], *draws.passes)


def _log_single(mixtures: Mixtures, points: NDArray[np.float32]) -> Array:
    """Return the log-density of each point (unit, row) under the single Gaussian of the same row."""
    records = mixtures.records[:, 0].T.astype(np.float64)
    total = records[0]
    place = 1
    for unit in range(len(points)):
        coordinates = points[: unit + 1] if mixtures.triangular else points[unit : unit + 1]
        factors = records[place + 1 : place + 1 + len(coordinates)]
        total = total - 0.5 * (records[place] + (factors * coordinates).sum(axis=0)) ** 2
        place += 1 + len(coordinates)
    return total


def _fit_diagonal(passes: Passes) -> Mixtures:
    """Fit each input's passes with a diagonal Gaussian. All inputs share the variances, as each has few passes."""
    count = passes.means.shape[2]
    spread = passes.means.var(axis=2, ddof=1).mean(axis=1) * (1 + 1 / count)
    variances = spread[:, None, None] + np.square(passes.scales).mean(axis=2, keepdims=True)
    return diagonal_mixtures(passes.means.mean(axis=2, keepdims=True), np.sqrt(variances))


def exact_information(draws: DrawnPoints, every_input: Passes, targets: NDArray[np.float32]) -> dict[str, float]:
    """Estimate the information of a layer with no noise before it. Its p(t|x) is known, so the bounds coincide."""
    references = _log_pass_densities(draws)[:, 0]
    found = densities(diagonal_mixtures(*every_input), targets, draws.points, draws.rows, references)

    input_terms = _input_terms(found, len(targets))
    label_terms = _label_terms(_class_posterior(found, targets[draws.rows]), targets)
    return _variables(xt_upper=input_terms, xt_lower=input_terms, ty_upper=label_terms, ty_lower=label_terms)


def bounded_information(
    draws: DrawnPoints, every_input: Passes, approximation: Gaussians | None, targets: NDArray[np.float32]
) -> dict[str, float]:
    """Bound the information of a layer whose input is noisy.

    Args:
        draws: The points at which densities are evaluated, with many passes of their own inputs.
        every_input: A few further passes of every input.
        approximation: A Gaussian close to each input's p(t|x), if the model has one.
        targets: p(y|x) as (row, class).
    """
    rows = len(targets)
    own_targets = targets[draws.rows]
    few = every_input.means.shape[2]

    # Each point's densities are divided by its density under the first pass, which drew the point.
    log_kernels = _log_pass_densities(draws)
    references = log_kernels[:, 0]
    kernels = np.exp(np.clip(log_kernels - references[:, None], -LARGEST_EXPONENT, LARGEST_EXPONENT))
    fresh = densities(diagonal_mixtures(*every_input), targets, draws.points, draws.rows, references)

    # Under a small noise a few passes give a spiky density, so also evaluate one Gaussian for each input. The
    # reference is the height of a typical peak, which does not reveal the point's own input.
    gaussians = _fit_diagonal(every_input) if approximation is None else single_gaussians(approximation)
    typical_peak = np.median(gaussians.records[:, 0, 0]) - len(draws.points) / 2
    smooth = densities(gaussians, targets, draws.points, draws.rows, np.full(len(draws.rows), typical_peak))

    # The upper bounds keep the first pass.
    with_first_pass = Densities(kernels[:, :few].mean(axis=1), fresh.others)
    xt_upper = _input_terms(Densities(kernels.mean(axis=1), fresh.others), rows)
    ty_upper = _label_terms(_class_posterior(with_first_pass, own_targets), targets)

    # The Barber–Agakov lower bounds use a variational posterior that does not depend on the first pass.
    xt_lowers = []
    ty_lowers = []
    for share in _SHARES:
        variational = _blend(fresh, smooth, share)
        xt_lowers.append(np.log2((1 - _BROAD_SHARE) * rows * variational.own + _BROAD_SHARE))
        ty_lowers.append(_label_lower_terms(variational, with_first_pass, own_targets, targets))

    # Underestimating p(t|x) and overestimating p(t) also gives a lower bound, which is tighter if many inputs overlap.
    log_marginal = np.log(_total(with_first_pass) / rows)
    xt_lowers.append((_own_log_density(draws, kernels, references) - log_marginal) / np.log(2))
    return _variables(xt_upper=xt_upper, xt_lower=_best(xt_lowers), ty_upper=ty_upper, ty_lower=_best(ty_lowers))


def _best(candidates: list[Array]) -> Array:
    """Choose among lower bounds, each given by its terms, the one with the highest mean."""
    return max(candidates, key=lambda terms: terms.mean())


def _variables(*, xt_upper: Array, xt_lower: Array, ty_upper: Array, ty_lower: Array) -> dict[str, float]:
    """Average each bound's terms over the draws. Clipping keeps 0 ≤ lower bound ≤ upper bound."""
    mi_xt = np.maximum(xt_upper.mean(), 0)
    mi_ty_upper = np.maximum(ty_upper.mean(), 0)
    root_draws = np.sqrt(len(xt_upper))
    return {
        "mi_xt": mi_xt,
        "mi_xt_lower": np.clip(xt_lower.mean(), 0, mi_xt),
        "mi_ty": np.clip(ty_lower.mean(), 0, mi_ty_upper),
        "mi_ty_upper": mi_ty_upper,
        "mi_xt_error": xt_upper.std() / root_draws,
        "mi_xt_lower_error": xt_lower.std() / root_draws,
        "mi_ty_error": ty_lower.std() / root_draws,
    }


def _total(found: Densities) -> Array:
    """Sum the densities at each point over all the inputs."""
    return found.own + found.others.sum(axis=0)


def _input_terms(found: Densities, rows: int) -> Array:
    """Return log2(p(x|t)/p(x)) of each point's own input."""
    return np.log2(rows * found.own / _total(found))


def _class_posterior(found: Densities, own_targets: NDArray[np.float32]) -> Array:
    """Return p(y|t) as (point, class)."""
    return (found.others.T + found.own[:, None] * own_targets) / _total(found)[:, None]


def _label_terms(posterior: Array, targets: NDArray[np.float32], q: Array | None = None) -> Array:
    """Return Σ_y p(y|t)·log2(q(y|t)/p(y)) at each point, where the variational q is p itself by default."""
    q = posterior if q is None else q
    prior = targets.mean(axis=0, dtype=np.float64)
    ratios = np.divide(q, prior, out=np.ones_like(q), where=(posterior > 0) & (prior > 0))
    return (posterior * np.log2(ratios)).sum(axis=1)


def _label_lower_terms(
    variational: Densities, with_first_pass: Densities, own_targets: NDArray[np.float32], targets: NDArray[np.float32]
) -> Array:
    """Return the terms of the Barber–Agakov bound on I(T;Y), whose mean is E log2(q(y|t)/p(y)).

    The points' own labels would make that mean noisy, so the posterior that keeps the first pass is a control variate.
    Its terms have about the same noise, and their mean is known far more precisely from its entropy.
    """
    decoder = (1 - _BROAD_SHARE) * _class_posterior(variational, own_targets) + _BROAD_SHARE * targets.mean(axis=0)
    control = _class_posterior(with_first_pass, own_targets)
    labels = own_targets.astype(np.float64)
    shortfall = _label_terms(labels, targets, control) - _label_terms(labels, targets, decoder)
    return _label_terms(control, targets) - shortfall


def _blend(first: Densities, second: Densities, share: float) -> Densities:
    """Average the posteriors p(x|t) that two sets of densities give, with this share for the first."""
    first_weights = share / _total(first)
    second_weights = (1 - share) / _total(second)
    own = first.own * first_weights + second.own * second_weights
    return Densities(own, first.others * first_weights + second.others * second_weights)


def _own_log_density(draws: DrawnPoints, kernels: Array, references: Array) -> Array:
    """Estimate each point's log p(t|x), minus its reference, without the first pass. The estimate is biased low."""
    log_mixture = np.log(kernels[:, 1:].mean(axis=1))
    means = draws.passes.means[..., 1:]
    scales = np.broadcast_to(draws.passes.scales, draws.passes.means.shape)[..., 1:]
    noise_variances = np.square(scales[..., 0])

    # Fit one Gaussian to the other passes of each point's input.
    if len(means) <= _WIDEST:
        centres = means.mean(axis=2, keepdims=True)
        deviations = np.subtract(means, centres, dtype=np.float64).swapaxes(0, 1)
        covariances = np.moveaxis(deviations @ deviations.mT / means.shape[2], 0, -1)
        np.einsum("iir->ir", covariances)[:] += noise_variances  # This view holds the diagonals.
        fitted = single_gaussians(Gaussians(centres[..., 0].astype(np.float64), covariances))
    else:
        fitted = _fit_diagonal(Passes(means, scales))
    log_fitted = _log_single(fitted, draws.points) - references

    # Fit one broad Gaussian to the whole layer, whatever the input.
    spread = np.sqrt(means[..., 0].var(axis=1, keepdims=True) + noise_variances.mean(axis=1, keepdims=True))
    log_broad = _log_gaussian(draws.points, means[..., 0].mean(axis=1, keepdims=True), spread) - references

    candidates = []
    for share in _SHARES:
        blended = np.logaddexp(log_mixture + np.log(share), log_fitted + np.log(1 - share))
        candidates.append(np.logaddexp(blended + np.log(1 - _BROAD_SHARE), log_broad + np.log(_BROAD_SHARE)))
    return _best(candidates)
