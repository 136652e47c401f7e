"""Linear classifiers on fixed features, with the prior N(0, I) and a Gaussian posterior trained on the bound."""

import math
from functools import cached_property, partial

import torch
from torch import Generator, Tensor
from torch.nn import functional

from ibrun.certificate.candidate import Candidate, Problem
from ibrun.coding.computation import Computation, spans
from ibrun.coding.features import by_chunks, deskew, gradient_histograms

FREQUENCIES = 256  # of the radial features; each gives a cosine and a sine

AXES = 256  # the most directions in which the posterior differs from the prior
AXES_ROWS = 4096  # the rows that give those directions
DRAWS = 32

UPDATES = 3000
UPDATES_PER_STEP = 50
BATCH_SIZE = 512
MEAN_LR = 0.1
LOG_LR = 0.02  # of the parameters that are logarithms
WARM_UP = 0.2  # the fraction of training on the log-loss, whose gradient does not vanish on wrong examples
WARM_UP_WEIGHT = 0.4  # of the log-loss, against the divergence per example
UPDATE_SECONDS = 2e-3  # roughly, on one core
DRAW_SECONDS_PER_ROW = 1e-6


def linear_features(inputs: Tensor) -> Tensor:
    """Return the gradient histograms of deskewed images, or plain features with a constant 1 for the bias."""
    if inputs.ndim == 4:
        return by_chunks(lambda images: gradient_histograms(deskew(images)), inputs)
    return functional.pad(inputs, (0, 1), value=1.0)


def radial_features(features: Tensor, bandwidth: float, generator: Generator) -> Tensor:
    """Return random Fourier features, whose inner products are roughly proportional to exp(−‖u − v‖²/2·bandwidth²)."""
    frequencies = torch.randn(features.shape[1], FREQUENCIES, generator=generator) / bandwidth

    def waves(chunk: Tensor) -> Tensor:
        phases = chunk @ frequencies
        return torch.cat([phases.cos(), phases.sin()], dim=1)

    return by_chunks(waves, features)


class Posterior:
    """A Gaussian over the weights (feature, class).

    Along each principal axis of the sample's features, each class's weight has its own mean and standard deviation.
    In all other directions the posterior is the prior. The prior is the same in every basis, so the axes cost nothing.
    """

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.features = features
        self.labels = labels

        axes = min(AXES, *features.shape)
        self.axes = torch.zeros(features.shape[1], axes, dtype=torch.float64)
        self.mean = torch.zeros(axes, classes, requires_grad=True)
        self.log_std = torch.zeros(axes, classes, requires_grad=True)
        self.log_slope = torch.zeros((), requires_grad=True)  # ln λ in `objective`

    def find_axes(self) -> None:
        """Set the axes, which must be orthonormal for the density of a draw to be right."""
        _, _, directions = torch.linalg.svd(self.features[:AXES_ROWS].double(), full_matrices=False)
        self.axes.copy_(directions[: len(self.mean)].T)

    @cached_property
    def _coordinates(self) -> Tensor:
        """The features as unit vectors, which changes no prediction, along the axes."""
        axes = self.axes.float()
        return by_chunks(lambda chunk: functional.normalize(chunk) @ axes, self.features)

    def divergence(self) -> Tensor:
        """Return KL(Q ‖ P), in nats."""
        return (self.mean**2 + (2 * self.log_std).exp() - 1 - 2 * self.log_std).sum() / 2

    def log_chance_right(self, rows: Tensor) -> Tensor:
        """Approximate the log chance that a draw gets each row right, as if its class beat the others independently."""
        coordinates = self._coordinates[rows]
        labels = self.labels[rows, None]

        # Each logit is Gaussian. Its variance would be 1 under the prior, and the axes change that.
        means = coordinates @ self.mean
        variances = 1 + coordinates**2 @ torch.expm1(2 * self.log_std)
        variances = variances.clamp(min=torch.finfo().eps)

        # The row's own class has a margin of 0, whose ln ½ is taken out again.
        margins = (means.gather(1, labels) - means) / (variances.gather(1, labels) + variances).sqrt()
        return torch.special.log_ndtr(margins).sum(dim=1) + math.log(2)

    def objective(self, rows: Tensor, warming_up: bool) -> Tensor:
        """Return what training lowers: (1 − exp(−λ·L̂ − c))/(1 − exp(−λ)), whose least value over λ is the bound."""
        examples = len(self.labels)
        limit = (self.divergence() + math.log(2 * DRAWS * math.sqrt(examples))) / examples
        log_chances = self.log_chance_right(rows)
        if warming_up:
            return limit - WARM_UP_WEIGHT * log_chances.mean()

        error = 1 - log_chances.exp().mean()
        slope = self.log_slope.exp()
        return torch.expm1(-slope * error - limit) / torch.expm1(-slope)

    @torch.no_grad()
    def draw(self, generator: Generator) -> tuple[Tensor, float]:
        """Draw weights w (feature, class), and return them with ln(Q(w)/P(w))."""
        noise = torch.randn(len(self.axes), self.mean.shape[1], generator=generator, dtype=torch.float64)
        log_std = self.log_std.double()

        # Start from a draw of the prior, and replace its coordinates along the axes.
        along_axes = self.axes.T @ noise
        moved = self.mean + log_std.exp() * along_axes
        weights = noise + self.axes @ (moved - along_axes)

        log_ratio = ((moved**2 - along_axes**2) / 2 - log_std).sum()
        return weights.float(), float(log_ratio)


def plan_linear(name: str, problem: Problem, features: Tensor, effort: float) -> Candidate:
    """Plan a posterior on these features of the message's rows, and the draws of classifiers from it."""
    message = problem.message
    posterior = Posterior(features[: message.sent], message.labels[: message.sent], message.classes)
    parameters = {"mean": posterior.mean, "log_std": posterior.log_std, "log_slope": posterior.log_slope}
    groups = [{"params": [posterior.mean]}, {"params": [posterior.log_std, posterior.log_slope]}]
    optimiser = torch.optim.Adam(groups, fused=True)

    # Give the optimiser its moments now, so that a checkpoint has tensors to fill.
    state = {"axes": posterior.axes} | parameters
    for key, parameter in parameters.items():
        moments = {"exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}
        optimiser.state[parameter] = moments | {"step": torch.zeros(())}
        state |= {f"{key}.{moment}": tensor for moment, tensor in optimiser.state[parameter].items()}

    computation = Computation(name, state)
    candidate = Candidate(name, problem, computation, DRAWS)
    updates = math.ceil(effort * UPDATES)

    def train(span: slice, generator: Generator) -> None:
        for update in range(span.start, span.stop):
            # The rates fall linearly to 0 over the second half.
            fraction_done = update / updates
            for group, lr in zip(optimiser.param_groups, (MEAN_LR, LOG_LR), strict=True):
                group["lr"] = lr * min(1, 2 - 2 * fraction_done)

            rows = torch.randint(message.sent, (BATCH_SIZE,), generator=generator)
            optimiser.zero_grad()
            posterior.objective(rows, warming_up=fraction_done < WARM_UP).backward()
            optimiser.step()

    def draw(generator: Generator) -> None:
        weights, log_ratio = posterior.draw(generator)
        candidate.offer(features @ weights, log_ratio)

    computation.add(lambda _: posterior.find_axes())
    for span in spans(0, updates, UPDATES_PER_STEP):
        computation.add(partial(train, span), seconds=(span.stop - span.start) * UPDATE_SECONDS)
    for _ in range(DRAWS):
        computation.add(draw, seconds=message.rows * DRAW_SECONDS_PER_ROW)
    return candidate
