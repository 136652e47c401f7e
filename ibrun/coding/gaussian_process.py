"""Kernel regression on the labels, updated after every one. It learns from far fewer labels than a network."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.coding.computation import seeded, spans
from ibrun.coding.features import diffusion_features, embedding
from ibrun.coding.forecast import Forecast, blank_forecast
from ibrun.coding.message import Message

RADIAL_CENTRES = 2048
RADIAL_NOISE_VARIANCE = 0.1
JITTER = 1e-4  # added to the diagonal of a kernel matrix, so that equal inputs leave it invertible
GRAPH_FEATURES = 384
GRAPH_NOISE_VARIANCE = 0.3
ROWS_PER_STEP = 256

# Rough seconds on one core.
EMBEDDING_SECONDS = 1e-4  # for each row
UPDATE_SECONDS = 8e-11  # for each row and each entry of the covariance
PREDICTION_SECONDS = 1e-8  # for each row and each feature


def kalman_update(mean: Tensor, covariance: Tensor, features: Tensor, targets: Tensor, noise_variance: float) -> Tensor:
    """Update a Bayesian linear regression with some rows, and return each row's prediction from the rows before it.

    The model is targets = Φ·W + N(0, noise_variance), for the features Φ (row, feature). The columns of W (feature,
    output) are N(mean, covariance), and those two tensors are updated in place.

    With L·Lᵀ = Φ·covariance·Φᵀ + noise_variance·I, the innovations are e = L⁻¹(targets − Φ·mean). The predictions
    (row, output) are Φ·mean + (L less its diagonal)·e, in which no row sees its own target or a later one.
    """
    prior_predictions = features @ mean
    cross_covariance = features @ covariance
    noise = noise_variance * torch.eye(len(features), dtype=features.dtype)
    lower = torch.linalg.cholesky(cross_covariance @ features.T + noise)

    innovations = torch.linalg.solve_triangular(lower, targets - prior_predictions, upper=False)
    gain = torch.linalg.solve_triangular(lower, cross_covariance, upper=False)
    mean.addmm_(gain.T, innovations)
    covariance.addmm_(gain.T, gain, alpha=-1)

    return prior_predictions + lower.tril(-1) @ innovations


def plan_regressions(message: Message, seed: int) -> tuple[Forecast, Forecast]:
    """Plan the radial regression and the graph regression, which share one embedding of the inputs.

    The radial one has the kernel exp(−‖u − v‖²), in Nyström's approximation with the leading inputs as centres. The
    graph one has the heat kernel of the embedding's neighbour graph.
    """
    centres = min(RADIAL_CENTRES, message.sent)

    # These two are slow, so they wait until a step needs them.
    @cache
    def points() -> Tensor:
        return embedding(message.inputs, seeded(seed, "embedding"))

    @cache
    def diffused() -> Tensor:
        return diffusion_features(points(), GRAPH_FEATURES, seeded(seed, "diffusion"))

    def radial_features(rows: slice) -> Tensor:
        distances = torch.cdist(points()[rows].double(), points()[:centres].double())
        return distances.square_().neg_().exp_()

    def radial_prior() -> Tensor:
        kernel = radial_features(slice(centres)) + JITTER * torch.eye(centres)
        return torch.cholesky_inverse(torch.linalg.cholesky(kernel))

    def graph_features(rows: slice) -> Tensor:
        return diffused()[rows].double()

    def graph_prior() -> Tensor:
        return torch.eye(GRAPH_FEATURES)

    radial = _plan_regression("radial", message, radial_features, centres, radial_prior, RADIAL_NOISE_VARIANCE)
    graph = _plan_regression("graph", message, graph_features, GRAPH_FEATURES, graph_prior, GRAPH_NOISE_VARIANCE)
    return radial, graph


def _plan_regression(
    name: str,
    message: Message,
    features: Callable[[slice], Tensor],
    dimensions: int,
    prior_covariance: Callable[[], Tensor],
    noise_variance: float,
) -> Forecast:
    """Plan a Bayesian linear regression of the one-hot labels. Its means serve as logits, which the mixture scales."""
    mean = torch.zeros(dimensions, message.classes, dtype=torch.float64)
    covariance = torch.zeros(dimensions, dimensions, dtype=torch.float64)
    forecast = blank_forecast(name, message, {"mean": mean, "covariance": covariance})

    def begin(_: Generator) -> None:
        covariance.copy_(prior_covariance())
        features(slice(1))  # computes the embedding now, in the step whose time allows for it

    def learn(rows: slice, _: Generator) -> None:
        one_hot = functional.one_hot(message.labels[rows], message.classes).double()
        centred = one_hot - 1 / message.classes
        forecast.online[rows] = kalman_update(mean, covariance, features(rows), centred, noise_variance)

    def predict(rows: slice, _: Generator) -> None:
        forecast.final[rows] = features(rows) @ mean

    computation = forecast.computation
    computation.add(begin, seconds=EMBEDDING_SECONDS * message.rows)
    for rows in spans(0, message.sent, ROWS_PER_STEP):
        computation.add(partial(learn, rows), seconds=UPDATE_SECONDS * ROWS_PER_STEP * dimensions**2)
    for rows in spans(0, message.rows, ROWS_PER_STEP):
        computation.add(partial(predict, rows), seconds=PREDICTION_SECONDS * ROWS_PER_STEP * dimensions)
    return forecast
