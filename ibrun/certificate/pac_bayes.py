"""The classifiers that are certified by PAC-Bayes: two linear ones, and the networks of the codes that send weights.

``linear`` and ``radial`` are linear maps of fixed features. Their prior is N(0, I), and their Gaussian posterior is
trained to lower the bound. A posterior's axes, means, variances and training cost nothing, since the theorem holds for
any posterior.

The networks are trained for a short message, and not for a low bound, so on a small table they may learn nothing. They
have no batch normalisation, and their initial weights depend on the seed alone.

The online codes give no certificate, because they never send weights: their final network depends on the sample at no
cost in bits. Their batch-norm statistics, principal axes and neighbour graph also come from the sample's inputs, which
a receiver has but a prior may not see.
"""

import math
from functools import cached_property, partial

import torch
from torch import Generator, Tensor
from torch.distributions import Normal
from torch.nn import functional

from ibrun.certificate.sample import CountedSample
from ibrun.certificate.theorem import Guarantee
from ibrun.coding.code import Predictions
from ibrun.coding.computation import Computation, spans
from ibrun.coding.features import by_chunks, deskew, gradient_histograms
from ibrun.coding.sent_weights import GaussianNetwork
from ibrun.coding.trainer import NetworkTrainer

DRAWS = 32  # A linear classifier is the best of this many draws from its posterior.
VARIATIONAL_DRAWS = 8
FREQUENCIES = 256  # Each frequency of the radial features gives a cosine and a sine.
AXES = 256  # A linear posterior differs from the prior in at most this many directions.
AXES_ROWS = 4096  # This many rows give those directions.

UPDATES = 3000
UPDATES_PER_STEP = 50
BATCH_SIZE = 512
MEAN_LR = 0.1
LOG_LR = 0.02  # The parameters that are logarithms have this learning rate.
WARM_UP = 0.2  # This fraction of training uses the log-loss, whose gradient does not vanish on wrong examples.
WARM_UP_WEIGHT = 0.4  # The log-loss has this weight against the divergence per example.


class DrawnClassifier:
    """The best certified of so many ``draws`` from a posterior, which the steps of a computation offer.

    Attributes:
        computation: The steps that fill in the other attributes.
        nats: The kept classifier's ln(Q(w)/P(w)), plus the cost of choosing it among the draws.
        predictions: The kept classifier's class for each row of the dataset.
    """

    def __init__(self, name: str, sample: CountedSample, computation: Computation, draws: int = 1) -> None:
        self.sample = sample
        self.computation = computation
        self.draws = draws

        register = computation.register
        self.predictions = register(f"{name}.classes", torch.zeros(len(sample.places), dtype=torch.int64)).numpy()
        self.nats = register(f"{name}.nats", torch.tensor(math.inf, dtype=torch.float64))
        self._certified_error = register(f"{name}.certified_error", torch.tensor(math.inf, dtype=torch.float64))

    def guarantee(self) -> Guarantee:
        """Return the bound on the kept classifier's error."""
        return self.sample.certify(self.predictions, float(self.nats))

    def offer(self, logits: Tensor, log_ratio: float) -> None:
        """Keep a classifier if it is the best yet, given its logits on ``sample.order`` and its ln(Q(w)/P(w))."""
        predictions = logits.argmax(dim=1).numpy()[self.sample.places]
        nats = log_ratio + math.log(self.draws)
        certified_error = self.sample.certify(predictions, nats).certified_error

        if certified_error < self._certified_error:
            self.predictions[:] = predictions
            self.nats.fill_(nats)
            self._certified_error.fill_(certified_error)


def plan_sent_network(name: str, sample: CountedSample, model: Predictions) -> DrawnClassifier:
    """Plan the certificate of a network whose weights are sent outright.

    A prefix code that spends b bits on the weights w is a prior with P(w) ≥ 2^−b. The posterior is certain of w, so
    ln(Q(w)/P(w)) ≤ b·ln 2. The b bits include the choice of the rounding grid.
    """
    classifier = DrawnClassifier(name, sample, model.computation)
    model.computation.add(lambda _: classifier.offer(model.final, float(model.model_bits) * math.log(2)))
    return classifier


def plan_variational_network(sample: CountedSample, trainer: NetworkTrainer) -> DrawnClassifier:
    """Plan the draws of networks from the variational code's posterior, whose training is already planned."""
    classifier = DrawnClassifier("variational", sample, trainer.computation, VARIATIONAL_DRAWS)

    def draw(generator: Generator) -> None:
        trainer.average.draw(generator)
        classifier.offer(trainer.predict(trainer.message.inputs), log_density_ratio(trainer.average))

    for _ in range(VARIATIONAL_DRAWS):
        trainer.computation.add(draw, seconds=trainer.message.rows * trainer.seconds_per_row)
    return classifier


def log_density_ratio(network: GaussianNetwork) -> float:
    """Return ln(Q(w)/P(w)) for the weights that were drawn last, with the choice of the prior's scales paid for."""
    weights = network.weights().double()
    posterior = Normal(network.mean.double(), network.log_std().double().exp())
    prior = Normal(0.0, network.prior_std().double())

    log_ratio = (posterior.log_prob(weights) - prior.log_prob(weights)).sum()
    return float(log_ratio) + network.prior_bits * math.log(2)


def linear_features(inputs: Tensor) -> Tensor:
    """Return the gradient histograms of deskewed images, or plain features with a constant 1 for the bias."""
    if inputs.ndim == 4:
        return by_chunks(lambda images: gradient_histograms(deskew(images)), inputs)
    return functional.pad(inputs, (0, 1), value=1.0)


def radial_features(features: Tensor, bandwidth: float, generator: Generator) -> Tensor:
    """Return random Fourier features (Rahimi & Recht 2007).

    Their inner products are roughly proportional to exp(−‖u − v‖²/(2·bandwidth²)).
    """
    frequencies = torch.randn(features.shape[1], FREQUENCIES, generator=generator) / bandwidth

    def waves(chunk: Tensor) -> Tensor:
        phases = chunk @ frequencies
        return torch.cat([phases.cos(), phases.sin()], dim=1)

    return by_chunks(waves, features)


class LinearPosterior:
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
        self.log_slope = torch.zeros((), requires_grad=True)  # This is ln λ in `objective`.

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
        """Return Catoni's form of the bound, (1 − exp(−λ·L̂ − c))/(1 − exp(−λ)), whose least value over λ is kl⁻¹."""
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


def plan_linear(name: str, sample: CountedSample, features: Tensor) -> DrawnClassifier:
    """Plan a posterior on these features of the rows ``sample.order``, and the draws of classifiers from it."""
    labels = torch.from_numpy(sample.data.labels[sample.counted_rows])
    posterior = LinearPosterior(features[: len(labels)], labels, len(sample.data.classes))
    groups = [{"params": [posterior.mean]}, {"params": [posterior.log_std, posterior.log_slope]}]
    optimiser = torch.optim.Adam(groups, fused=True)

    computation = Computation(name)
    computation.register("axes", posterior.axes)
    classifier = DrawnClassifier(name, sample, computation, DRAWS)

    # Give the optimiser its moments now, so that a checkpoint has tensors to fill.
    for number, parameter in enumerate((posterior.mean, posterior.log_std, posterior.log_slope)):
        optimiser.state[parameter] = {
            "exp_avg": computation.register(f"exp_avg.{number}", torch.zeros_like(parameter)),
            "exp_avg_sq": computation.register(f"exp_avg_sq.{number}", torch.zeros_like(parameter)),
            "step": computation.register(f"step.{number}", torch.zeros(())),
        }
        computation.register(f"parameter.{number}", parameter)
    updates = math.ceil(sample.settings.effort * UPDATES)

    def train(span: slice, generator: Generator) -> None:
        for update in range(span.start, span.stop):
            # The rates fall linearly to 0 over the second half.
            fraction_done = update / updates
            for group, lr in zip(optimiser.param_groups, (MEAN_LR, LOG_LR), strict=True):
                group["lr"] = lr * min(1, 2 - 2 * fraction_done)

            rows = torch.randint(len(labels), (BATCH_SIZE,), generator=generator)
            optimiser.zero_grad()
            posterior.objective(rows, warming_up=fraction_done < WARM_UP).backward()
            optimiser.step()

    def draw(generator: Generator) -> None:
        weights, log_ratio = posterior.draw(generator)
        classifier.offer(features @ weights, log_ratio)

    computation.add(lambda _: posterior.find_axes())
    for span in spans(0, updates, UPDATES_PER_STEP):
        computation.add(partial(train, span), seconds=2e-3 * (span.stop - span.start))
    for _ in range(DRAWS):
        computation.add(draw, seconds=1e-6 * len(features))
    return classifier
