"""The bits-back code: L = KL(q ‖ prior) + E_q[log-loss], for a diagonal Gaussian posterior q over the weights."""

import math
from functools import partial

import torch
from torch import Generator, Tensor, nn

from ibrun.coding.computation import Computation, seeded, spans
from ibrun.coding.learner import ROWS_PER_PASS, Hyperparameters, Learner
from ibrun.coding.message import Message
from ibrun.coding.sent_weights import BATCH_SIZE, ReparametrisedNetwork, SentModel, blank_model
from ibrun.coding.settings import CodingSettings

UPDATES_FACTOR = 30.0  # n labels get UPDATES_FACTOR · √n updates
WARM_UP = 0.1  # the fraction of training over which the divergence is phased in
INITIAL_STD = 0.01
LOG_STD_RATE = 3.0  # how much faster than the means the log standard deviations learn
PRIOR_STD_BITS = 16  # each of the prior's standard deviations is sent as a bfloat16
WEIGHT_DRAWS = 200  # about the fewest draws of the weights that the expected log-loss is averaged over
DRAW_SECONDS = 1e-4  # roughly, on one core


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

    noise: Tensor

    def __init__(self, message: Message, generator: Generator) -> None:
        super().__init__(message, generator)
        self.mean = nn.Parameter(self.initial_weights.clone())
        self.scaled_log_std = nn.Parameter(torch.full_like(self.mean, math.log(INITIAL_STD) / LOG_STD_RATE))
        self.register_buffer("noise", torch.zeros_like(self.initial_weights))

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
        stds = []
        for group in second_moments.split(self.sizes):
            std = group.mean().sqrt().bfloat16().float()
            stds.append(std.expand_as(group))
        return torch.cat(stds)

    def prior_bits(self) -> int:
        """Return the bits that it takes to say which prior that is."""
        return PRIOR_STD_BITS * len(self.sizes)

    def divergence(self) -> Tensor:
        """Return the posterior's KL divergence from that prior, in nats."""
        return gaussian_kl(self.mean, self.log_std(), self.prior_std())


def plan_posterior(message: Message, settings: CodingSettings, seed: int, device: str) -> tuple[Computation, Learner]:
    """Plan the training of a posterior that makes the code short. It ends up as the learner's average."""
    network = GaussianNetwork(message, seeded(seed, "variational"))
    learner = Learner(network, message, Hyperparameters(lr=4e-3, batch_size=BATCH_SIZE), device)
    computation = Computation("variational", learner.state())

    def draw_and_penalise(fraction_done: float, generator: Generator) -> Tensor:
        network.draw(generator)
        return min(1, fraction_done / WARM_UP) * network.divergence() / message.sent

    updates = settings.effort * UPDATES_FACTOR * math.sqrt(message.sent)
    learner.plan_training(
        computation, known=message.sent, updates=updates, anneal=True, before_update=draw_and_penalise
    )
    return computation, learner


def plan_variational(message: Message, settings: CodingSettings, seed: int, device: str) -> SentModel:
    """Plan that posterior, and an unbiased estimate of its expected log-loss."""
    computation, learner = plan_posterior(message, settings, seed, device)
    posterior = learner.average
    result = blank_model(computation, "posterior", message)

    def draw_and_predict(rows: slice, generator: Generator) -> None:
        posterior.draw(generator)
        result.logits[rows] = learner.predict(message.inputs[rows])

    def count_model_bits(_: Generator) -> None:
        result.model_bits.fill_(posterior.prior_bits() + float(posterior.divergence()) / math.log(2))

    rows_per_draw = min(ROWS_PER_PASS, math.ceil(message.sent / WEIGHT_DRAWS))
    for rows in spans(0, message.rows, rows_per_draw):
        computation.add(partial(draw_and_predict, rows), seconds=DRAW_SECONDS + rows_per_draw * learner.seconds_per_row)
    computation.add(count_model_bits)
    return result
