"""Codes that send one network's weights, and then the labels by its predictions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import gammaln
from torch import Generator, Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from ibrun.coding import networks
from ibrun.coding.code import Code
from ibrun.coding.computation import Computation, seeded
from ibrun.coding.learner import Hyperparameters, Learner
from ibrun.coding.message import Message
from ibrun.coding.settings import CodingSettings

# Lengths of codes for whole numbers.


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


BATCH_SIZE = 128
UPDATES_FACTOR = 10.0  # n labels get UPDATES_FACTOR · √n updates
FLOAT_BITS = 32
KEPT_FRACTION = 0.15  # of the weights, after pruning
GRID_SPACINGS = tuple(2 ** (-index / 2) for index in range(-2, 14))  # the 16 grids that a vector may be rounded to
TRIAL_ROWS = 8192  # the labels on which the sender compares the grids
COORDINATES_PER_WEIGHT = 4  # the coordinates of the subspace that each weight depends on


@dataclass(frozen=True, eq=False)
class SentModel:
    """A model's length and predictions, which are ready once ``computation`` has run."""

    computation: Computation
    model_bits: Tensor  # one number
    logits: Tensor  # (row, class)

    def code(self, message: Message) -> Code:
        """Return the code that sends the model and then the labels: L = L(model) − Σ log2 p(y_i | x_i, model)."""
        label_bits = message.label_bits(self.logits)
        return Code(
            label_bits=label_bits,
            model_bits=float(self.model_bits),
            test_accuracy=message.test_accuracy(self.logits),
            final_bits=float(label_bits.sum()),
        )


def blank_model(computation: Computation, name: str, message: Message) -> SentModel:
    """Return a result for the computation to fill, and add its tensors to the computation's state."""
    model_bits = torch.zeros((), dtype=torch.float64)
    logits = torch.zeros(message.rows, message.classes)
    computation.state[f"{name}.bits"] = model_bits
    computation.state[f"{name}.logits"] = logits
    return SentModel(computation, model_bits, logits)


class ReparametrisedNetwork(nn.Module, ABC):
    """The compact network, run with weights that a subclass computes from parameters of its own."""

    initial_weights: Tensor

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__()
        network = networks.compact(message)
        networks.initialise(network, generator)

        self.register_buffer("initial_weights", parameters_to_vector(network.parameters()).detach())
        self.shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]

        # The tuple hides the network from nn.Module, so that its own weights are neither trained nor stored.
        self.template = (network,)

    @abstractmethod
    def weights(self) -> Tensor:
        """Return all the network's weights and biases, as one vector."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of the network with those weights."""
        weights = {}
        for name, part in zip(self.shapes, self.weights().split(self.sizes), strict=True):
            weights[name] = part.view(self.shapes[name])

        if inputs.ndim == 4:
            inputs = inputs.to(memory_format=torch.channels_last)
        (network,) = self.template
        return torch.func.functional_call(network, weights, (inputs,))


class FullNetwork(ReparametrisedNetwork):
    """A network whose sent vector is all its weights."""

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__(message, generator)
        self.vector = nn.Parameter(self.initial_weights.clone())

    def weights(self) -> Tensor:
        """Return the sent vector itself."""
        return self.vector


class SubspaceNetwork(ReparametrisedNetwork):
    """A network with the weights w₀ + P·z. The seed fixes w₀ and the sparse ±1 matrix P, so only z is sent."""

    columns: Tensor  # where each row of P is not 0
    entries: Tensor  # the values of P there

    def __init__(self, message: Message, dimensions: int, generator: Generator) -> None:
        super().__init__(message, generator)
        weight_count = len(self.initial_weights)
        self.vector = nn.Parameter(torch.zeros(min(dimensions, weight_count)))

        shape = (COORDINATES_PER_WEIGHT, weight_count)
        columns = torch.randint(len(self.vector), shape, generator=generator)
        signs = 2 * torch.randint(2, shape, generator=generator) - 1
        self.register_buffer("columns", columns.flatten())
        self.register_buffer("entries", signs / math.sqrt(COORDINATES_PER_WEIGHT))

    def weights(self) -> Tensor:
        """Return w₀ + P·z."""
        coordinates = self.vector.index_select(0, self.columns).view_as(self.entries)
        return self.initial_weights + (self.entries * coordinates).sum(dim=0)


def plan_two_part_and_compression(
    message: Message, settings: CodingSettings, seed: int, device: str
) -> tuple[SentModel, SentModel]:
    """Plan a network sent at 32 bits a weight, and the same one after pruning, rounding and entropy coding."""
    network = FullNetwork(message, seeded(seed, "two_part"))
    learner = Learner(network, message, Hyperparameters(lr=5e-3, batch_size=BATCH_SIZE, weight_decay=0.05), device)
    mask = torch.ones_like(network.vector)  # 0 for the weights that are pruned
    computation = Computation("two_part", learner.state() | {"mask": mask})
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

    two_part = blank_model(computation, "whole", message)
    two_part.model_bits.fill_(FLOAT_BITS * len(network.vector))
    learner.plan_training(computation, known=message.sent, updates=updates, anneal=True)
    learner.plan_prediction(computation, two_part.logits, start=0, stop=message.rows)

    learner.plan_training(computation, known=message.sent, updates=updates, anneal=True, before_update=prune)
    compression = _plan_rounding(computation, learner, mask)
    return two_part, compression


def plan_subspace(message: Message, settings: CodingSettings, seed: int, device: str) -> SentModel:
    """Plan a network that is trained in a random subspace, and whose coordinates are rounded and entropy-coded."""
    network = SubspaceNetwork(message, settings.subspace, seeded(seed, "subspace"))
    learner = Learner(network, message, Hyperparameters(lr=1e-2, batch_size=BATCH_SIZE, weight_decay=0.05), device)
    computation = Computation("subspace", learner.state())

    updates = settings.effort * UPDATES_FACTOR * math.sqrt(message.sent)
    learner.plan_training(computation, known=message.sent, updates=updates, anneal=True)
    return _plan_rounding(computation, learner, mask=torch.ones_like(network.vector))


def _plan_rounding(computation: Computation, learner: Learner, mask: Tensor) -> SentModel:
    """Add steps that round the trained vector to the grid that promises the shortest message, and predict with it."""
    message = learner.message
    rounded = blank_model(computation, "rounded", message)
    message_bits = torch.zeros(len(GRID_SPACINGS), dtype=torch.float64)  # what each grid promises
    computation.state["message_bits"] = message_bits

    trial_count = min(TRIAL_ROWS, message.sent)
    trial_rows = torch.linspace(0, message.sent - 1, trial_count, dtype=torch.float64).round().long()

    def round_to(spacing: float) -> float:
        """Put the rounded vector into the model that predicts, and return the bits of the grid and the vector."""
        integers = (learner.model.vector.detach() * mask / spacing).round()
        learner.average.vector.copy_(integers * spacing)
        return math.log2(len(GRID_SPACINGS)) + integer_bits(integers.long().cpu().numpy())

    def try_grid(grid: int, _: Generator) -> None:
        model_bits = round_to(GRID_SPACINGS[grid])
        logits = learner.predict(message.inputs[trial_rows])
        nats_per_label = functional.cross_entropy(logits, message.labels[trial_rows])
        message_bits[grid] = model_bits + message.sent * nats_per_label / math.log(2)

    def choose_grid(_: Generator) -> None:
        best = int(message_bits.argmin())
        rounded.model_bits.fill_(round_to(GRID_SPACINGS[best]))

    for grid in range(len(GRID_SPACINGS)):
        computation.add(partial(try_grid, grid), seconds=trial_count * learner.seconds_per_row)
    computation.add(choose_grid)
    learner.plan_prediction(computation, rounded.logits, start=0, stop=message.rows)
    return rounded
