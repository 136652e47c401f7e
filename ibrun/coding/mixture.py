"""Log-linear pooling of several forecasts, with weights fitted to the labels already sent."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.coding.forecast import Forecast, blank_forecast, block_edges
from ibrun.coding.message import Message

BLOCK_GROWTH = 1.05
PRIOR_FLOOR_LOGIT = -7.0  # the prior mean of logit(ε)
PRIOR_PRECISION = 0.5
FIT_OPTIONS = {"maxiter": 20, "ftol": 1e-5}  # few iterations are enough, since each fit starts from the one before

# Rough seconds on one core.
STEP_SECONDS = 5e-3
FIT_SECONDS = 4e-7  # for each label and class


def pooled(logits: Tensor, parameters: Tensor) -> Tensor:
    """Pool logits (forecast, row, class) into the log-probabilities log((1 − ε)·softmax(Σ_f w_f·logits_f) + ε/K).

    ``parameters`` holds the weights w followed by logit(ε), and K is the number of classes. The floor ε caps the cost
    of a label that every forecast gets wrong.
    """
    classes = logits.shape[2]
    log_shares = functional.logsigmoid(torch.stack([-parameters[-1], parameters[-1]]))  # log(1 − ε) and log ε
    log_product_share, log_floor = log_shares

    log_product = torch.tensordot(parameters[:-1], logits, dims=1).log_softmax(dim=1)
    return torch.logaddexp(log_product_share + log_product, log_floor - math.log(classes))


def fit_pool(logits: Tensor, labels: Tensor, prior_mean: Tensor, start: Tensor) -> Tensor:
    """Return the most probable parameters of `pooled` with w ≥ 0, under a normal prior, searching from ``start``.

    Of t labels, label i counts i/t in the likelihood, because the forecasts improve as labels arrive.
    """
    recency = torch.arange(1, len(labels) + 1) / len(labels)

    def loss_and_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(values, requires_grad=True)
        log_probabilities = pooled(logits, parameters).gather(1, labels[:, None])[:, 0]
        log_likelihood = (recency * log_probabilities).sum()
        loss = PRIOR_PRECISION * (parameters - prior_mean).square().sum() / 2 - log_likelihood
        (gradient,) = torch.autograd.grad(loss, parameters)
        return loss.item(), gradient.numpy()

    weight_limits = [(0, None)] * len(logits)
    floor_limits = [(None, None)]
    fit = minimize(loss_and_gradient, start.numpy(), jac=True, bounds=weight_limits + floor_limits, options=FIT_OPTIONS)
    return torch.from_numpy(fit.x)


def plan_mixture(message: Message, forecasts: Sequence[Forecast], scales: Sequence[float]) -> Forecast:
    """Plan the pool of the forecasts, refitted before each block. It must run after their own computations.

    ``scales`` are the weights that are expected before any label is seen.
    """
    prior_mean = torch.tensor([1.0] * len(forecasts) + [PRIOR_FLOOR_LOGIT], dtype=torch.float64)
    parameters = prior_mean.clone()
    mixture = blank_forecast("mixture", message, {"parameters": parameters})

    def scaled(logits: list[Tensor]) -> Tensor:
        return torch.stack([scale * part.double() for scale, part in zip(scales, logits, strict=True)])

    def send_block(start: int, stop: int, _: Generator) -> None:
        logits = scaled([forecast.online[:stop] for forecast in forecasts])
        mixture.online[start:stop] = pooled(logits[:, start:], parameters)

        # The receiver now has the block's labels too, so both sides can refit.
        parameters.copy_(fit_pool(logits, message.labels[:stop], prior_mean, start=parameters))

    def predict_all(_: Generator) -> None:
        logits = scaled([forecast.final for forecast in forecasts])
        mixture.final.copy_(pooled(logits, parameters))

    for start, stop in pairwise(block_edges(message.sent, first=1, growth=BLOCK_GROWTH)):
        seconds = STEP_SECONDS + FIT_SECONDS * stop * message.classes
        mixture.computation.add(partial(send_block, start, stop), seconds)
    mixture.computation.add(predict_all, STEP_SECONDS)
    return mixture
