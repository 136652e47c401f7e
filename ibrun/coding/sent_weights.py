"""The codes that send one network's weights, and then the labels by its predictions.

``two_part`` sends each weight as a float. ``compression`` and ``subspace`` send a rounded, entropy-coded vector.
``variational`` sends a draw from a Gaussian posterior. These codes also give certificates of their network's error.
"""

import math
from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import gammaln
from torch import Generator, Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from ibrun.coding import networks
from ibrun.coding.code import Message, Predictions
from ibrun.coding.computation import seeded, spans
from ibrun.coding.task import CodingSettings
from ibrun.coding.trainer import ROWS_PER_PASS, NetworkTrainer

BATCH_SIZE = 128
UPDATES_FACTOR = 10.0  # Training on n labels takes UPDATES_FACTOR · √n updates.
FLOAT_BITS = 32
KEPT_FRACTION = 0.15  # Pruning keeps this fraction of the weights.
GRID_SPACINGS = tuple(2 ** (-index / 2) for index in range(-2, 14))  # A vector is rounded to one of these 16 grids.
TRIAL_ROWS = 8192  # The sender compares the grids on this many labels.
COORDINATES_PER_WEIGHT = 4  # Each weight depends on this many coordinates of the subspace.

VARIATIONAL_UPDATES_FACTOR = 30.0
WARM_UP = 0.1  # The divergence is phased in over this fraction of training.
INITIAL_STD = 0.01
LOG_STD_RATE = 3.0  # The log standard deviations learn this many times as fast as the means.
PRIOR_STD_BITS = 16  # Each of the prior's standard deviations is sent as a bfloat16.
WEIGHT_DRAWS = 200  # The expected log-loss is averaged over about this many draws of the weights, or more.


class ReparametrisedNetwork(nn.Module, ABC):
    """The compact network, run with weights that a subclass computes from parameters of its own."""

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__()
        network = networks.compact(message)
        networks.initialise(network, generator)

        self.initial_weights: Tensor = nn.Buffer(parameters_to_vector(network.parameters()).detach())
        self.shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]

        # The tuple hides the network from nn.Module, so that its own weights are neither trained nor stored.
        self.template = (network,)

    @abstractmethod
    def weights(self) -> Tensor:
        """Return all the network's weights and biases, as one vector."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of the network with those weights."""
        parts = self.weights().split(self.sizes)
        weights = {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

        if inputs.ndim == 4:
            inputs = inputs.to(memory_format=torch.channels_last)
        return torch.func.functional_call(self.template[0], weights, (inputs,))


class FullNetwork(ReparametrisedNetwork):
    """A network whose sent vector is all its weights."""

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__(message, generator)
        self.vector = nn.Parameter(self.initial_weights.clone())

    def weights(self) -> Tensor:
        return self.vector


class SubspaceNetwork(ReparametrisedNetwork):
    """A network with the weights w₀ + P·z. The seed fixes w₀ and the sparse ±1 matrix P, so only z is sent.

    This is training in a random subspace (Li et al. 2018). Each row of P has its ``entries`` at its ``columns``.
    """

    def __init__(self, message: Message, dimensions: int, generator: Generator) -> None:
        super().__init__(message, generator)
        weight_count = len(self.initial_weights)
        self.vector = nn.Parameter(torch.zeros(min(dimensions, weight_count)))

        shape = (COORDINATES_PER_WEIGHT, weight_count)
        self.columns = nn.Buffer(torch.randint(len(self.vector), shape, generator=generator).flatten())
        signs = 2 * torch.randint(2, shape, generator=generator) - 1
        self.entries = nn.Buffer(signs / math.sqrt(COORDINATES_PER_WEIGHT))

    def weights(self) -> Tensor:
        coordinates = self.vector.index_select(0, self.columns).view_as(self.entries)
        return self.initial_weights + (self.entries * coordinates).sum(dim=0)


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_std: Tensor) -> Tensor:
    """Return KL(N(μ, σ²) ‖ N(0, s²)) = Σ log(s/σ) + (μ² + σ²)/(2s²) − ½, in nats.

    torch.distributions.kl_divergence is the same formula, but its other rounding would change every variational length.
    """
    log_ratio = prior_std.log() - log_std
    second_moment = mean**2 + (2 * log_std).exp()
    return (log_ratio + second_moment / (2 * prior_std**2) - 0.5).sum()


class GaussianNetwork(ReparametrisedNetwork):
    """A network with the weights μ + σ·noise.

    The prior is a centred Gaussian, with one standard deviation for each layer's weights and one for its biases.
    """

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__(message, generator)
        self.mean = nn.Parameter(self.initial_weights.clone())
        self.scaled_log_std = nn.Parameter(torch.full_like(self.mean, math.log(INITIAL_STD) / LOG_STD_RATE))
        self.noise = nn.Buffer(torch.zeros_like(self.initial_weights))
        self.prior_bits = PRIOR_STD_BITS * len(self.sizes)  # These bits say which prior is used.

    def log_std(self) -> Tensor:
        """Return log σ for each weight."""
        return LOG_STD_RATE * self.scaled_log_std

    def weights(self) -> Tensor:
        """Return the weights that were drawn last."""
        return self.mean + self.log_std().exp() * self.noise

    def draw(self, generator: Generator) -> None:
        """Draw new weights from the posterior."""
        self.noise.copy_(torch.randn(len(self.noise), generator=generator))

    @torch.no_grad()
    def prior_std(self) -> Tensor:
        """Return each weight's standard deviation under the prior that is closest to the posterior."""
        second_moments = self.mean**2 + (2 * self.log_std()).exp()

        # That prior has s² = mean(μ² + σ²) in each group of weights. It is rounded as it will be sent.
        stds = [group.mean().sqrt().expand_as(group) for group in second_moments.split(self.sizes)]
        return torch.cat(stds).bfloat16().float()

    def divergence(self) -> Tensor:
        """Return the posterior's KL divergence from the closest prior, in nats."""
        return gaussian_kl(self.mean, self.log_std(), self.prior_std())


def plan_two_part_and_compression(
    message: Message, settings: CodingSettings, seed: int, device: str
) -> tuple[Predictions, Predictions]:
    """Plan a network sent at 32 bits a weight, and the same network after pruning, rounding and entropy coding."""
    network = FullNetwork(message, seeded(seed, "two_part"))
    trainer = NetworkTrainer("two_part", network, message, device, lr=5e-3, batch_size=BATCH_SIZE)
    mask = trainer.computation.register("mask", torch.ones_like(network.vector))  # Pruned weights have a 0 here.
    updates = settings.effort * UPDATES_FACTOR * math.sqrt(message.sent)

    @torch.no_grad()
    def prune(fraction_done: float, _: Generator) -> float:
        """Zero the smallest weights, on a cubic schedule that ends halfway through training. There is no penalty."""
        still_to_prune = max(0, 1 - 2 * fraction_done) ** 3
        kept = math.ceil(len(mask) * (KEPT_FRACTION + (1 - KEPT_FRACTION) * still_to_prune))
        if kept < mask.sum():
            largest = (network.vector.abs() * mask).topk(kept, sorted=False).indices
            mask.zero_()
            mask[largest] = 1
        network.vector.mul_(mask)
        return 0.0

    two_part = Predictions(trainer.computation, message, "whole")
    two_part.model_bits.fill_(FLOAT_BITS * len(network.vector))
    trainer.plan_training(known=message.sent, updates=updates, anneal=True)
    trainer.plan_prediction(two_part.final)

    trainer.plan_training(known=message.sent, updates=updates, anneal=True, before_update=prune)
    return two_part, _plan_rounding(trainer, mask)


def plan_subspace(message: Message, settings: CodingSettings, seed: int, device: str) -> Predictions:
    """Plan a network that is trained in a random subspace, and whose coordinates are rounded and entropy-coded."""
    network = SubspaceNetwork(message, settings.subspace, seeded(seed, "subspace"))
    trainer = NetworkTrainer("subspace", network, message, device, lr=1e-2, batch_size=BATCH_SIZE)

    updates = settings.effort * UPDATES_FACTOR * math.sqrt(message.sent)
    trainer.plan_training(known=message.sent, updates=updates, anneal=True)
    return _plan_rounding(trainer, mask=torch.ones_like(network.vector))


def _plan_rounding(trainer: NetworkTrainer, mask: Tensor) -> Predictions:
    """Add steps that round the trained vector to the grid that promises the shortest message, and predict with it."""
    message = trainer.message
    rounded = Predictions(trainer.computation, message, "rounded")
    message_bits = trainer.computation.register("message_bits", torch.zeros(len(GRID_SPACINGS), dtype=torch.float64))

    trial_count = min(TRIAL_ROWS, message.sent)
    trial_rows = torch.linspace(0, message.sent - 1, trial_count, dtype=torch.float64).round().long()

    def round_to(spacing: float) -> float:
        """Put the rounded vector into the model that predicts, and return the bits of the grid and the vector."""
        integers = (trainer.model.vector.detach() * mask / spacing).round()
        trainer.average.vector.copy_(integers * spacing)
        return math.log2(len(GRID_SPACINGS)) + integer_bits(integers.long().cpu().numpy())

    def try_grid(grid: int, _: Generator) -> None:
        model_bits = round_to(GRID_SPACINGS[grid])
        logits = trainer.predict(message.inputs[trial_rows])
        nats_per_label = functional.cross_entropy(logits, message.labels[trial_rows])
        message_bits[grid] = model_bits + message.sent * nats_per_label / math.log(2)

    def choose_grid(_: Generator) -> None:
        best = int(message_bits.argmin())
        rounded.model_bits.fill_(round_to(GRID_SPACINGS[best]))

    for grid in range(len(GRID_SPACINGS)):
        trainer.computation.add(partial(try_grid, grid), seconds=trial_count * trainer.seconds_per_row)
    trainer.computation.add(choose_grid)
    trainer.plan_prediction(rounded.final)
    return rounded


def elias_gamma_bits(number: int) -> int:
    """Return 2·⌊log2 number⌋ + 1, the length of Elias's prefix code for a whole number from 1."""
    return 2 * number.bit_length() - 1


def integer_bits(values: NDArray[np.integer]) -> float:
    """Return the bits that it takes to send N integers to a receiver who knows N.

    Their largest magnitude M goes first, and then each value by Krichevsky and Trofimov's estimate. Over the
    S = 2M + 1 symbols with counts c, that gives the sequence the probability Γ(S/2)/Γ(N + S/2) · Π Γ(c + ½)/Γ(½).
    The estimate is adaptive, so there is no table of frequencies to pay for.
    """
    largest = int(np.abs(values).max())
    half_symbols = largest + 0.5
    counts = np.unique_counts(values).counts

    log_normaliser = gammaln(values.size + half_symbols) - gammaln(half_symbols)
    log_product = (gammaln(counts + 0.5) - gammaln(0.5)).sum()
    nats = float(log_normaliser - log_product)
    return elias_gamma_bits(largest + 1) + nats / math.log(2)


def plan_posterior(message: Message, settings: CodingSettings, seed: int, device: str) -> NetworkTrainer:
    """Plan the training of a posterior that makes the variational code short. It ends up as the trainer's average."""
    network = GaussianNetwork(message, seeded(seed, "variational"))
    trainer = NetworkTrainer("variational", network, message, device, lr=4e-3, batch_size=BATCH_SIZE, weight_decay=0.0)

    def draw_and_penalise(fraction_done: float, generator: Generator) -> Tensor:
        network.draw(generator)
        return min(1, fraction_done / WARM_UP) * network.divergence() / message.sent

    updates = settings.effort * VARIATIONAL_UPDATES_FACTOR * math.sqrt(message.sent)
    trainer.plan_training(known=message.sent, updates=updates, anneal=True, before_update=draw_and_penalise)
    return trainer


def plan_variational(message: Message, settings: CodingSettings, seed: int, device: str) -> Predictions:
    """Plan the variational code: L = KL(q ‖ prior) + E_q[log-loss], for a diagonal Gaussian posterior q.

    This length assumes bits-back coding (Hinton & van Camp 1993). The expectation is an unbiased Monte Carlo estimate,
    with new weights for every 256 rows or fewer. The test accuracy is that of those drawn weights.
    """
    trainer = plan_posterior(message, settings, seed, device)
    posterior = trainer.average
    predictions = Predictions(trainer.computation, message)

    def draw_and_predict(rows: slice, generator: Generator) -> None:
        posterior.draw(generator)
        predictions.final[rows] = trainer.predict(message.inputs[rows])

    def count_model_bits(_: Generator) -> None:
        predictions.model_bits.fill_(posterior.prior_bits + float(posterior.divergence()) / math.log(2))

    rows_per_draw = min(ROWS_PER_PASS, math.ceil(message.sent / WEIGHT_DRAWS))
    for rows in spans(0, message.rows, rows_per_draw):
        trainer.computation.add(partial(draw_and_predict, rows), seconds=1e-4 + rows_per_draw * trainer.seconds_per_row)
    trainer.computation.add(count_model_bits)
    return predictions
