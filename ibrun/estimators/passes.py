"""Noisy passes through a layer, points drawn from them, and the densities p(t|x) that can be made of them.

Log-densities are in nats, and leave out the factors √(2π).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.mixture_sums import Densities, Mixtures, densities, diagonal_mixtures, single_gaussians
from ibrun.models.sampling import Gaussians
from ibrun.theory.tables import Array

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
