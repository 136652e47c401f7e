"""Any architecture as the encoder of a Gaussian bottleneck, with a linear decoder and a model of the marginal."""

import threading
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import log, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ibrun.models.activations import LINEAR, SOFTMAX
from ibrun.models.model import Conditional, MeasuredLayer, Model, Output, Sampler, Scored, StackedModel

EVALUATION_DRAWS = 12  # Outside training, a prediction is averaged over this many draws of t, as in Alemi et al.
STD_OFFSET = 2  # With σ = softplus(ρ − STD_OFFSET), an untrained encoder's noise is about 0.13.
_ACTIVATIONS = 2**21  # One pass of the encoder holds at most this many activations.
_SCORED_TOGETHER = 512  # This many rows are scored at a time, against every component in every dimension.


class Bottleneck(Model):
    """The network x → p(t|x) = N(μ(x), diag σ(x)²) → q(y|t), with a marginal r(t) against which the rate is taken.

    The parameter vector holds the encoder, the decoder's weights (class, dimension) and biases, and then a learned
    marginal's logits, means (component, dimension) and log standard deviations.

    Args:
        encoder: It has two outputs for each dimension of T: all the μ, and then all the ρ.
        classes: The decoder's outputs.
        components: Gaussians in the learned marginal. With none, the marginal is N(0, I).
    """

    def __init__(self, encoder: Model, classes: int, components: int) -> None:
        self.encoder = encoder
        self.classes = classes
        self.components = components
        self.dimensions = encoder.measured_layers[-1].units // 2

        # These tensors follow the encoder's in the parameter vector.
        self.shapes: dict[str, tuple[int, ...]] = {"weights": (classes, self.dimensions), "biases": (classes,)}
        if components:
            centres = (components, self.dimensions)
            self.shapes |= {"logits": (components,), "means": centres, "log_stds": centres}
        edges = accumulate(map(prod, self.shapes.values()), initial=encoder.size)
        self.places = {name: slice(*ends) for name, ends in zip(self.shapes, pairwise(edges), strict=True)}

        # Samplers are made in several threads, and a user's module serves one at a time.
        self._frozen_encoder = encoder.stacked("cpu")
        self._encoding = threading.Lock()

    @property
    def size(self) -> int:
        return max(place.stop for place in self.places.values())

    @property
    def measured_layers(self) -> tuple[MeasuredLayer, ...]:
        *hidden, head = self.encoder.measured_layers
        bottleneck = MeasuredLayer("bottleneck", self.dimensions, LINEAR, head.weights, is_stochastic=True)
        output = MeasuredLayer("output", self.classes, SOFTMAX, (self.places["weights"],), is_stochastic=True)
        return (*hidden, bottleneck, output)

    def initial_parameters(self, generator: np.random.Generator) -> NDArray[np.float32]:
        """Draw the encoder as it would be drawn alone. The marginal starts as unit Gaussians around random means."""
        parameters = np.zeros(self.size, np.float32)
        parameters[: self.encoder.size] = self.encoder.initial_parameters(generator)
        for name in ("weights", "means"):
            if name in self.places:
                values = generator.standard_normal(prod(self.shapes[name]))
                parameters[self.places[name]] = values / np.sqrt(self.dimensions)
        return parameters

    def stacked(self, device: str) -> StackedModel:
        return StackedBottleneck(self, self.encoder.stacked(device))

    def sampler(self, parameters: NDArray[np.float32], inputs: NDArray[np.float32]) -> Sampler:
        encoder = self._frozen_encoder
        tensors = encoder.unflatten(torch.tensor(parameters[None, : self.encoder.size]))
        parts = torch.as_tensor(inputs[None]).split(max(1, _ACTIVATIONS // self.unit_edges[-1]), dim=1)
        with self._encoding, torch.no_grad():
            outputs = [encoder.forward(tensors, part, training=False, hidden=False).logits for part in parts]
        mean, std = _gaussians(torch.cat(outputs, dim=1))

        own = {name: parameters[self.places[name]].reshape(shape) for name, shape in self.shapes.items()}
        return BottleneckSampler(
            means=mean[0].numpy(),
            stds=std[0].numpy(),
            weights=own["weights"],
            biases=own["biases"][:, None],
            marginal=[torch.tensor(own[name][None]) for name in ("logits", "means", "log_stds") if name in own],
            layers_before=len(self.encoder.measured_layers) - 1,
        )


@dataclass(frozen=True)
class BottleneckSampler(Sampler):
    """One network's Gaussians for some inputs, and its decoder."""

    means: NDArray[np.float32]  # (dimension, row)
    stds: NDArray[np.float32]
    weights: NDArray[np.float32]  # (class, dimension)
    biases: NDArray[np.float32]  # (class, 1)
    marginal: list[Tensor]  # These are the tensors that ``_rate`` takes.
    layers_before: int  # These layers are deterministic, so no estimator reads their entries.

    def draw(self, rows: NDArray[np.int64], generator: np.random.Generator) -> list[Conditional]:
        means = self.means[:, rows]
        stds = self.stds[:, rows]

        # A softmax over two classes is a function of one difference of logits, which is a Gaussian too.
        if len(self.weights) == 2:
            direction = np.diff(self.weights, axis=0)
            log_odds = direction @ means + np.diff(self.biases, axis=0)
            output = Conditional(log_odds, np.sqrt(direction**2 @ stds**2))
        else:
            draws = means + stds * generator.standard_normal(means.shape, np.float32)
            output = Conditional(self.weights @ draws + self.biases)

        unread = Conditional(means[:0])
        return [*[unread] * self.layers_before, Conditional(means, stds), output]

    def score(self, rows: NDArray[np.int64], generator: np.random.Generator) -> Scored:
        means = self.means[:, rows]
        stds = self.stds[:, rows]
        noise = generator.standard_normal(means.shape, np.float32)
        draws = means + stds * noise

        parts = (torch.from_numpy(values[None]).split(_SCORED_TOGETHER, dim=2) for values in (means, stds, noise))
        rates = [_rate(mean, std, own_noise, self.marginal)[0] for mean, std, own_noise in zip(*parts, strict=True)]
        return Scored(torch.cat(rates).numpy(), (self.weights @ draws + self.biases).T)


class StackedBottleneck(StackedModel):
    """A bottleneck in torch, whose tensors follow its encoder's. The engine seeds the generator that draws t.

    The output has the extras ``rate``, in nats as (network, example), and ``draw_logits``, as (draw, network, example,
    class). Within this class the examples run along the last axis, which is several times faster for few dimensions.
    """

    pure = False

    def __init__(self, model: Bottleneck, encoder: StackedModel) -> None:
        self._model = model
        self._encoder = encoder
        self._encoder_tensors = len(encoder.trainable)
        self.trainable = encoder.trainable + [True] * len(model.shapes)
        self.trains_on_one_example = encoder.trains_on_one_example

    def unflatten(self, vectors: Tensor) -> list[Tensor]:
        model = self._model
        tensors = self._encoder.unflatten(vectors[:, : model.encoder.size])
        for name, shape in model.shapes.items():
            tensors.append(vectors[:, model.places[name]].unflatten(1, shape))
        return tensors

    def one_network(self, tensor: Tensor, position: int, network: int) -> Tensor:
        if position < self._encoder_tensors:
            return self._encoder.one_network(tensor, position, network)
        return tensor[network]

    def forward(self, tensors: list[Tensor], inputs: Tensor, *, training: bool, hidden: bool) -> Output:
        weights, biases, *marginal = tensors[self._encoder_tensors :]

        # Encode each input as a Gaussian, (network, dimension, example).
        encoded = self._encoder.forward(tensors[: self._encoder_tensors], inputs, training=training, hidden=hidden)
        mean, std = _gaussians(encoded.logits)

        # Draw t, decode it, and take its rate.
        logits = []
        rates = []
        for _ in range(1 if training else EVALUATION_DRAWS):
            noise = torch.randn_like(mean)
            draw = torch.addcmul(mean, std, noise)
            logits.append(torch.baddbmm(biases[..., None], weights, draw))
            rates.append(_rate(mean, std, noise, marginal))

        if training:
            return Output(logits[0].mT, [*encoded.hidden, draw.mT], {"rate": rates[0]})

        # The prediction is the mean of the draws' probabilities.
        draw_logits = torch.stack(logits)
        prediction = draw_logits.log_softmax(2).logsumexp(0) - log(EVALUATION_DRAWS)
        extras = {"rate": torch.stack(rates).mean(0), "draw_logits": draw_logits.mT}
        return Output(prediction.mT, [*encoded.hidden, mean.mT], extras)


def _gaussians(encoded: Tensor) -> tuple[Tensor, Tensor]:
    """Turn the encoder's outputs (network, example, unit) into μ and σ, each (network, dimension, example)."""
    mean, rho = encoded.mT.contiguous().chunk(2, dim=1)
    return mean, functional.softplus(rho - STD_OFFSET)


def _rate(mean: Tensor, std: Tensor, noise: Tensor, marginal: list[Tensor]) -> Tensor:
    """Return each example's rate in nats, as (network, example), from tensors (network, dimension, example).

    Against a learned ``marginal`` it is ln [p(t|x) / r(t)] at t = mean + std·noise. Without one it is the expectation
    of that for r = N(0, I), which has a closed form.
    """
    if not marginal:
        return ((mean.square() + std.square() - 1) / 2 - std.log()).sum(1)
    log_density = -(noise.square() / 2 + std.log()).sum(1)
    return log_density - _mixture_log_density(torch.addcmul(mean, std, noise), *marginal)


def _mixture_log_density(draw: Tensor, logits: Tensor, means: Tensor, log_stds: Tensor) -> Tensor:
    """Return ln r(t) as (network, example), without the powers of 2π that it shares with ln p(t|x).

    ``draw`` is (network, dimension, example), ``logits`` is (network, component), and the others are (network,
    component, dimension).
    """
    scores = (draw[:, None] - means[..., None]) * (-log_stds).exp()[..., None]
    log_heights = logits.log_softmax(1) - log_stds.sum(2)
    return (log_heights[..., None] - scores.square().sum(2) / 2).logsumexp(1)
