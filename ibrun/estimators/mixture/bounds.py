"""Bounds on the true I(X;T) and I(T;Y) of one layer that samples, with X uniform on N rows.

Given the noise before it, the layer is Gaussian. So p(t|x) is a mixture over that noise, and an average of the
Gaussians of some passes estimates it. Leaving out the pass that drew t makes the logarithm of that average too small
in expectation, and keeping it makes it too large. Each bound here errs in a known direction in this way.

Each bound is a mean over drawn points, and the helpers here return its term for each point. A "guess" is any posterior
over inputs or labels, since a poor one can only lower a lower bound. The formulas are in docs/noisy_networks.md.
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

# Noisy passes through a layer, points drawn from them, and the densities p(t|x) that can be made of them.
#
# Log-densities are in nats, and leave out the factors √(2π).

_WIDEST = 32  # units, up to which a fitted Gaussian has a full covariance matrix


class Passes(NamedTuple):
    """A layer's Gaussians in several passes of some inputs."""

    means: NDArray[np.float32]  # (unit, row, pass)
    scales: NDArray[np.float32]  # broadcasts to that


class Draws(NamedTuple):
    """Values t of a layer, each drawn from the first of some passes of its input."""

    rows: NDArray[np.int64]
    points: NDArray[np.float32]  # (unit, draw)
    passes: Passes  # (unit, draw, pass)


def draw_points(rows: NDArray[np.int64], passes: Passes, generator: np.random.Generator) -> Draws:
    """Add the layer's own noise to the first pass of each of these rows."""
    means = passes.means[..., 0]
    noise = generator.standard_normal(means.shape, np.float32)
    return Draws(rows, means + passes.scales[..., 0] * noise, passes)


def _log_gaussian(points: NDArray[np.floating], means: NDArray[np.floating], scales: NDArray[np.floating]) -> Array:
    """Return the log-density of diagonal Gaussians, whose first axis runs over units."""
    log_scales = np.broadcast_to(np.log(scales), (len(points), *scales.shape[1:]))
    scores = points - means
    scores /= scales
    return -0.5 * np.einsum("u...,u...->...", scores, scores) - log_scales.sum(axis=0)


def log_pass_densities(draws: Draws) -> Array:
    """Return each point's log-density under each pass of its own input, as (draw, pass)."""
    return _log_gaussian(draws.points[..., None], *draws.passes)


def _log_single(mixtures: Mixtures, rows: NDArray[np.int64], points: NDArray[np.float32]) -> Array:
    """Return each point's log-density under the one Gaussian of its own row."""
    records = mixtures.records[rows, 0].T.astype(np.float64)
    total = records[0]
    place = 1
    for unit in range(len(points)):
        coordinates = points[: unit + 1] if mixtures.triangular else points[unit : unit + 1]
        factors = records[place + 1 : place + 1 + len(coordinates)]
        total = total - 0.5 * (records[place] + (factors * coordinates).sum(axis=0)) ** 2
        place += 1 + len(coordinates)
    return total


def _diagonal_fit(passes: Passes) -> Mixtures:
    """Fit each input's passes with a diagonal Gaussian. All inputs share the variances, as each has few passes."""
    count = passes.means.shape[2]
    spread = passes.means.var(axis=2, ddof=1).mean(axis=1) * (1 + 1 / count)
    variances = spread[:, None, None] + np.square(passes.scales).mean(axis=2, keepdims=True)
    return diagonal_mixtures(passes.means.mean(axis=2, keepdims=True), np.sqrt(variances))


def smooth_densities(
    draws: Draws, everyone: Passes, approximation: Gaussians | None, targets: NDArray[np.float32]
) -> Densities:
    """Evaluate one Gaussian for each input. Where the layer's own noise is small, a few passes are far too spiky."""
    gaussians = _diagonal_fit(everyone) if approximation is None else single_gaussians(approximation)

    # The height of a typical peak is a reference that does not give the point's own input away.
    units, count = draws.points.shape
    references = np.full(count, np.median(gaussians.records[:, 0, 0]) - units / 2)
    return densities(gaussians, targets, draws.points, draws.rows, references)


def _other_passes(draws: Draws) -> Passes:
    """Leave out the pass that drew each point."""
    scales = np.broadcast_to(draws.passes.scales, draws.passes.means.shape)
    return Passes(draws.passes.means[..., 1:], scales[..., 1:])


def log_fitted_density(draws: Draws) -> Array:
    """Return each point's log-density under one Gaussian that is fitted to the other passes of its input."""
    others = _other_passes(draws)
    units, count, passes = others.means.shape
    if units <= _WIDEST:
        centres = others.means.mean(axis=2, keepdims=True)
        deviations = np.subtract(others.means, centres, dtype=np.float64).swapaxes(0, 1)
        covariances = np.moveaxis(deviations @ deviations.mT / passes, 0, -1)
        diagonals = np.einsum("iir->ir", covariances)  # a view
        diagonals += np.square(others.scales[..., 0])
        fitted = single_gaussians(Gaussians(centres[..., 0].astype(np.float64), covariances))
    else:
        fitted = _diagonal_fit(others)
    return _log_single(fitted, np.arange(count), draws.points)


def log_broad_density(draws: Draws) -> Array:
    """Return each point's log-density under one Gaussian for the whole layer, whatever the input."""
    others = _other_passes(draws)
    means = others.means[..., 0]
    noise_variance = np.square(others.scales[..., 0]).mean(axis=1, keepdims=True)
    spread = np.sqrt(means.var(axis=1, keepdims=True) + noise_variance)
    return _log_gaussian(draws.points, means.mean(axis=1, keepdims=True), spread)


# Any density gives a bound, so each is a blend of two, and the best of these shares is kept.
_SHARES = (0.02, 0.5, 0.98)
_DOUBT = 0.002  # the weight of a broad guess in each blend, which limits the cost of a point that both miss


def exact_information(draws: Draws, everyone: Passes, targets: NDArray[np.float32]) -> dict[str, float]:
    """Estimate the information of a layer with no noise before it. Its p(t|x) is known, so the bounds coincide."""
    references = log_pass_densities(draws)[:, 0]
    found = densities(diagonal_mixtures(*everyone), targets, draws.points, draws.rows, references)

    about_input = _about_input(found, len(targets))
    about_label = _about_label(_class_posterior(found, targets[draws.rows]), targets)
    return _variables(xt_upper=about_input, xt_lower=about_input, ty_upper=about_label, ty_lower=about_label)


def bounded_information(
    draws: Draws, everyone: Passes, approximation: Gaussians | None, targets: NDArray[np.float32]
) -> dict[str, float]:
    """Bound the information of a layer whose input is noisy.

    Args:
        draws: The points at which densities are evaluated, with many passes of their own inputs.
        everyone: A few further passes of every input.
        approximation: A Gaussian close to each input's p(t|x), if the model has one.
        targets: p(y|x) as (row, class).
    """
    rows = len(targets)
    own_targets = targets[draws.rows]
    few = everyone.means.shape[2]

    # Densities are in units of that of the Gaussian which drew the point.
    log_kernels = log_pass_densities(draws)
    references = log_kernels[:, 0]
    kernels = np.exp(np.clip(log_kernels - references[:, None], -LARGEST_EXPONENT, LARGEST_EXPONENT))
    fresh = densities(diagonal_mixtures(*everyone), targets, draws.points, draws.rows, references)
    smooth = smooth_densities(draws, everyone, approximation, targets)

    # Upper bounds keep the pass that drew the point.
    informed = Densities(kernels[:, :few].mean(axis=1), fresh.others)
    xt_upper = _about_input(Densities(kernels.mean(axis=1), fresh.others), rows)
    ty_upper = _about_label(_class_posterior(informed, own_targets), targets)

    # Any guess at x or y from t gives a lower bound. These guesses know nothing of the pass that drew the point.
    xt_lowers = []
    ty_lowers = []
    for share in _SHARES:
        guess = _blend(fresh, smooth, share)
        xt_lowers.append(np.log2((1 - _DOUBT) * rows * guess.own + _DOUBT))
        ty_lowers.append(_guessed_labels(guess, informed, own_targets, targets))

    # So does too small a p(t|x) over too large a p(t). That is the tighter bound where many inputs overlap.
    log_marginal = np.log(_total(informed) / rows)
    xt_lowers.append((_own_log_density(draws, kernels, references) - log_marginal) / np.log(2))
    return _variables(xt_upper=xt_upper, xt_lower=_best(xt_lowers), ty_upper=ty_upper, ty_lower=_best(ty_lowers))


def _best(candidates: list[Array]) -> Array:
    """Choose among lower bounds, each given by its terms, the one with the highest mean."""
    return max(candidates, key=lambda terms: terms.mean())


def _variables(*, xt_upper: Array, xt_lower: Array, ty_upper: Array, ty_lower: Array) -> dict[str, float]:
    """Average each bound's terms over the draws. Monte Carlo error may not take one below 0, or past the other."""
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


def _about_input(found: Densities, rows: int) -> Array:
    """Return log2(p(x|t)/p(x)) of each point's own input."""
    return np.log2(rows * found.own / _total(found))


def _class_posterior(found: Densities, own_targets: NDArray[np.float32]) -> Array:
    """Return p(y|t) as (point, class)."""
    return (found.others.T + found.own[:, None] * own_targets) / _total(found)[:, None]


def _about_label(posterior: Array, targets: NDArray[np.float32], guess: Array | None = None) -> Array:
    """Return Σ_y p(y|t)·log2(q(y|t)/p(y)) at each point, where the guess q is p itself by default."""
    guess = posterior if guess is None else guess
    prior = targets.mean(axis=0, dtype=np.float64)
    ratios = np.divide(guess, prior, out=np.ones_like(guess), where=(posterior > 0) & (prior > 0))
    return (posterior * np.log2(ratios)).sum(axis=1)


def _guessed_labels(
    guess: Densities, informed: Densities, own_targets: NDArray[np.float32], targets: NDArray[np.float32]
) -> Array:
    """Return the terms of the lower bound on I(T;Y) that a guess gives, which is its mean of log2(q(y|t)/p(y)).

    The points' own labels would make that mean noisy. A guess that knows the true pass has about the same noise, and
    a mean that is known far more precisely from its entropy. So only the difference between the two uses the labels.
    """
    guessed = (1 - _DOUBT) * _class_posterior(guess, own_targets) + _DOUBT * targets.mean(axis=0)
    known = _class_posterior(informed, own_targets)
    labels = own_targets.astype(np.float64)
    shortfall = _about_label(labels, targets, known) - _about_label(labels, targets, guessed)
    return _about_label(known, targets) - shortfall


def _blend(first: Densities, second: Densities, share: float) -> Densities:
    """Average the posteriors p(x|t) that two sets of densities give, with this share for the first."""
    first_weights = share / _total(first)
    second_weights = (1 - share) / _total(second)
    own = first.own * first_weights + second.own * second_weights
    return Densities(own, first.others * first_weights + second.others * second_weights)


def _own_log_density(draws: Draws, kernels: Array, references: Array) -> Array:
    """Estimate each point's log p(t|x), over its reference, without the pass that drew it. That errs downward."""
    log_mixture = np.log(kernels[:, 1:].mean(axis=1))
    log_fitted = log_fitted_density(draws) - references
    log_broad = log_broad_density(draws) - references

    candidates = []
    for share in _SHARES:
        blended = np.logaddexp(log_mixture + np.log(share), log_fitted + np.log(1 - share))
        candidates.append(np.logaddexp(blended + np.log(1 - _DOUBT), log_broad + np.log(_DOUBT)))
    return _best(candidates)
