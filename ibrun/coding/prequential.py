"""The prequential code (Dawid 1984): each label is sent by a mixture of models that learn as the labels arrive.

The mixture pools an ensemble of networks with two Gaussian-process regressions. The regressions are updated after every
label, and learn from far fewer labels than a network does. The graph regression carries the first labels.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.coding import networks
from ibrun.coding.code import Message, Predictions, block_edges
from ibrun.coding.computation import Computation, seeded, spans
from ibrun.coding.features import diffusion_features, embedding
from ibrun.coding.task import CodingSettings
from ibrun.coding.trainer import NetworkTrainer

FIRST_BLOCK = 32  # The networks first train on this many labels.
BLOCK_GROWTH = 1.05

# By label t, a network has had UPDATES_FACTOR · t^UPDATES_EXPONENT updates.
UPDATES_FACTOR = 8.0
CONVOLUTIONS_UPDATES_FACTOR = 6.5  # Images use this factor, since their updates cost more and achieve more.
UPDATES_EXPONENT = 0.7

RADIAL_CENTRES = 2048
JITTER = 1e-4  # This is added to the diagonal of a kernel matrix, so that duplicate inputs leave it invertible.
GRAPH_FEATURES = 384
NOISE_VARIANCES = {"radial": 0.1, "graph": 0.3}
ROWS_PER_STEP = 256

# The mixture expects these weights before it has seen a label. The networks share their weight.
PRIOR_WEIGHTS = {"networks": 0.5, "radial": 5.0, "graph": 3.0}
PRIOR_FLOOR_LOGIT = -7.0  # This is the prior mean of logit(ε).
PRIOR_PRECISION = 0.5
FIT_OPTIONS = {"maxiter": 20, "ftol": 1e-5}  # Few iterations are enough, since each fit starts from the one before.


def plan_prequential(
    message: Message, settings: CodingSettings, seed: int, device: str
) -> tuple[list[Predictions], Predictions]:
    """Plan the models and their mixture, and return both. The mixture must run after the models."""
    members = settings.ensemble
    ensemble = [_plan_replay(f"replay_{member}", message, settings, seed, device) for member in range(members)]
    models = [*ensemble, *_plan_regressions(message, seed)]
    scales = [PRIOR_WEIGHTS["networks"] / members] * members + [PRIOR_WEIGHTS["radial"], PRIOR_WEIGHTS["graph"]]
    return models, _plan_mixture(message, models, scales)


def _plan_replay(name: str, message: Message, settings: CodingSettings, seed: int, device: str) -> Predictions:
    """Plan one network that trains on every label sent so far, predicts the next block, and goes on training."""
    network = networks.deep(message)
    networks.initialise(network, seeded(seed, name))
    trainer = NetworkTrainer(
        name,
        network,
        message,
        device,
        lr=8e-3,
        batch_size=64,
        distortion=settings.distortion,
        prioritised=True,
        mixed_precision=True,
    )
    predictions = Predictions(trainer.computation, message, online=True)

    factor = CONVOLUTIONS_UPDATES_FACTOR if message.has_images else UPDATES_FACTOR
    edges = block_edges(message.sent, FIRST_BLOCK, BLOCK_GROWTH)
    for previous, known, end in zip(edges[:-1], edges[1:], [*edges[2:], message.sent], strict=True):
        growth = known**UPDATES_EXPONENT - previous**UPDATES_EXPONENT
        trainer.plan_training(known=known, updates=settings.effort * factor * growth, anneal=False)
        trainer.plan_prediction(predictions.sending, slice(known, end))

    trainer.plan_prediction(predictions.final)
    return predictions


def _plan_regressions(message: Message, seed: int) -> tuple[Predictions, Predictions]:
    """Plan the radial regression and the graph regression, which share one embedding of the inputs.

    The radial regression has the kernel exp(−‖u − v‖²), in Nyström's approximation with the leading inputs as centres.
    The graph regression has the heat kernel of the embedding's neighbour graph.
    """
    centres = min(RADIAL_CENTRES, message.sent)

    # The embedding and the diffusion are slow, so they wait until a step needs them.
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

    radial = _plan_regression("radial", message, radial_features, centres, radial_prior)
    graph = _plan_regression(
        "graph", message, lambda rows: diffused()[rows].double(), GRAPH_FEATURES, lambda: torch.eye(GRAPH_FEATURES)
    )
    return radial, graph


def _plan_regression(
    name: str,
    message: Message,
    features: Callable[[slice], Tensor],
    dimensions: int,
    prior_covariance: Callable[[], Tensor],
) -> Predictions:
    """Plan a Bayesian linear regression of the one-hot labels. Its means serve as logits, which the mixture scales."""
    computation = Computation(name)
    mean = computation.register("mean", torch.zeros(dimensions, message.classes, dtype=torch.float64))
    covariance = computation.register("covariance", torch.zeros(dimensions, dimensions, dtype=torch.float64))
    predictions = Predictions(computation, message, online=True)

    def begin(_: Generator) -> None:
        covariance.copy_(prior_covariance())
        features(slice(1))  # This computes the embedding now, in the step whose time allows for it.

    def learn(rows: slice, _: Generator) -> None:
        centred = functional.one_hot(message.labels[rows], message.classes).double() - 1 / message.classes
        predictions.sending[rows] = kalman_update(mean, covariance, features(rows), centred, NOISE_VARIANCES[name])

    def predict(rows: slice, _: Generator) -> None:
        predictions.final[rows] = features(rows) @ mean

    computation.add(begin, seconds=1e-4 * message.rows)
    for rows in spans(0, message.sent, ROWS_PER_STEP):
        computation.add(partial(learn, rows), seconds=8e-11 * ROWS_PER_STEP * dimensions**2)
    for rows in spans(0, message.rows, ROWS_PER_STEP):
        computation.add(partial(predict, rows), seconds=1e-8 * ROWS_PER_STEP * dimensions)
    return predictions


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


def _plan_mixture(message: Message, models: Sequence[Predictions], scales: Sequence[float]) -> Predictions:
    """Plan the log-linear pool of the models, whose weights are refitted to the past labels before each block.

    ``scales`` are the weights that are expected before any label is seen.
    """
    computation = Computation("mixture")
    prior_mean = torch.tensor([1.0] * len(models) + [PRIOR_FLOOR_LOGIT], dtype=torch.float64)
    parameters = computation.register("parameters", prior_mean.clone())
    mixture = Predictions(computation, message, online=True)

    def scaled(logits: list[Tensor]) -> Tensor:
        return torch.stack([scale * part.double() for scale, part in zip(scales, logits, strict=True)])

    def send_block(start: int, stop: int, _: Generator) -> None:
        logits = scaled([model.sending[:stop] for model in models])
        mixture.sending[start:stop] = pooled(logits[:, start:], parameters)

        # The receiver now has the block's labels too, so both sides can refit.
        parameters.copy_(fit_pool(logits, message.labels[:stop], prior_mean, start=parameters))

    def predict_all(_: Generator) -> None:
        logits = scaled([model.final for model in models])
        mixture.final.copy_(pooled(logits, parameters))

    for start, stop in pairwise(block_edges(message.sent, first=1, growth=BLOCK_GROWTH)):
        computation.add(partial(send_block, start, stop), seconds=5e-3 + 4e-7 * stop * message.classes)
    computation.add(predict_all)
    return mixture


def pooled(logits: Tensor, parameters: Tensor) -> Tensor:
    """Pool logits (model, row, class) into the log-probabilities log((1 − ε)·softmax(Σ_m w_m·logits_m) + ε/K).

    ``parameters`` holds the weights w followed by logit(ε), and K is the number of classes. The floor ε caps the cost
    of a label that every model gets wrong.
    """
    classes = logits.shape[2]
    log_product_share, log_floor = functional.logsigmoid(torch.stack([-parameters[-1], parameters[-1]]))

    log_product = torch.tensordot(parameters[:-1], logits, dims=1).log_softmax(dim=1)
    return torch.logaddexp(log_product_share + log_product, log_floor - math.log(classes))


def fit_pool(logits: Tensor, labels: Tensor, prior_mean: Tensor, start: Tensor) -> Tensor:
    """Return the most probable parameters of ``pooled`` with w ≥ 0, under a normal prior, searching from ``start``.

    Of t labels, label i counts i/t in the likelihood, because the models improve as labels arrive.
    """
    recency = torch.arange(1, len(labels) + 1) / len(labels)

    def loss_and_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(values, requires_grad=True)
        log_probabilities = pooled(logits, parameters).gather(1, labels[:, None])[:, 0]
        log_likelihood = (recency * log_probabilities).sum()
        loss = PRIOR_PRECISION * (parameters - prior_mean).square().sum() / 2 - log_likelihood
        (gradient,) = torch.autograd.grad(loss, parameters)
        return loss.item(), gradient.numpy()

    limits = [(0, None)] * len(logits) + [(None, None)]
    fit = minimize(loss_and_gradient, start.numpy(), jac=True, bounds=limits, options=FIT_OPTIONS)
    return torch.from_numpy(fit.x)
