"""Feedforward networks in torch, with one batched matrix product for each layer of the whole ensemble."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ibrun.models.activations import LINEAR, Activation
from ibrun.models.layers import KERNEL, PADDING, STRIDE, Layer, Norm
from ibrun.models.model import Output, StackedModel


class Trace(NamedTuple):
    """Each layer's inputs and pre-activations in a forward pass, as (network, example, unit)."""

    inputs: list[Tensor]
    pre_activations: list[Tensor]

    @property
    def output(self) -> Output:
        """The logits and the hidden layers."""
        return Output(self.pre_activations[-1], self.inputs[1:])


@dataclass(kw_only=True, eq=False)
class StackedFeedforward(StackedModel):
    """The tensors are each layer's weights (network, in, out) and biases (network, 1, out).

    With batch norm, the four parts of each hidden layer's ``Norm`` follow, shaped like its biases.
    """

    layers: tuple[Layer, ...]
    norms: tuple[Norm, ...]
    activation: Activation
    noise: float
    dropout: float
    quantize: Callable[[Tensor], Tensor] | None

    def __post_init__(self) -> None:
        self.pure = not (self.noise or self.dropout or self.norms)
        self.trains_on_one_example = not self.norms
        self._first_norm = 2 * len(self.layers)  # The batch norms' tensors start at this position.
        self.trainable = [True] * self._first_norm + [True, True, False, False] * len(self.norms)

    def unflatten(self, vectors: Tensor) -> list[Tensor]:
        tensors = []
        for layer in self.layers:
            tensors.append(vectors[:, layer.weights].unflatten(1, (-1, layer.fan_out)))
            tensors.append(vectors[:, layer.biases].unflatten(1, (-1, layer.fan_out)))
        for norm in self.norms:
            tensors += [vectors[:, part].unsqueeze(1) for part in norm]
        return tensors

    def one_network(self, tensor: Tensor, position: int, network: int) -> Tensor:
        is_vector = position % 2 == 1 or position >= self._first_norm
        return tensor[network, 0] if is_vector else tensor[network]

    def forward(self, tensors: list[Tensor], inputs: Tensor, *, training: bool, hidden: bool) -> Output:
        return self.trace(tensors, inputs, training=training).output

    def trace(self, tensors: list[Tensor], inputs: Tensor, *, training: bool = False) -> Trace:
        """Run the networks, and keep every layer's inputs and pre-activations."""
        trace = Trace([inputs], [])
        for number, layer in enumerate(self.layers):
            if trace.pre_activations:
                activations = self._activate(trace.pre_activations[-1])
                if self.noise:
                    activations = activations.add(torch.randn_like(activations), alpha=self.noise)
                if training and self.dropout:
                    activations = _drop_out(activations, self.dropout)
                trace.inputs.append(activations)

            weights, biases = tensors[2 * number : 2 * number + 2]
            pre_activations = _affine(layer, trace.inputs[-1], weights, biases)
            if number < len(self.norms):
                first = self._first_norm + len(Norm._fields) * number
                pre_activations = _normalise(
                    layer, pre_activations, tensors[first : first + len(Norm._fields)], training
                )
            trace.pre_activations.append(pre_activations)
        return trace

    def _activate(self, pre_activations: Tensor) -> Tensor:
        """Apply the activation function. Quantisation uses the straight-through estimator of the gradient."""
        values = pre_activations
        if self.activation != LINEAR:
            values = getattr(functional, self.activation.name)(values)
        if self.quantize is not None:
            values = self.quantize(values.detach()) + (values - values.detach())
        return values


def _affine(layer: Layer, inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """Map (network, example, input) to (network, example, unit). A convolution's units run channel by channel."""
    if layer.image is None:
        return torch.baddbmm(biases, inputs, weights)

    outputs = []
    for pixels, matrix, bias in zip(inputs, weights, biases, strict=True):
        images = pixels.unflatten(1, layer.image)
        filters = matrix.T.unflatten(1, (-1, KERNEL, KERNEL))
        outputs.append(functional.conv2d(images, filters, bias[0], STRIDE, PADDING).flatten(1))
    return torch.stack(outputs)


def _drop_out(activations: Tensor, share: float) -> Tensor:
    """Set this share of the activations to 0 at random, and scale the others up to keep their mean."""
    # Uniform numbers take a fraction of the time of torch's own dropout on a CPU.
    factors = torch.rand(activations.shape, device=activations.device).ge_(share).mul_(1 / (1 - share))
    return activations * factors


def _normalise(layer: Layer, pre_activations: Tensor, norm: list[Tensor], training: bool) -> Tensor:
    """Apply batch norm as ``nn.BatchNorm1d`` does by default. In training, the running statistics move in place."""
    networks, examples, _ = pre_activations.shape
    scale, shift, running_mean, running_variance = (tensor.reshape(-1) for tensor in norm)

    # One call serves the ensemble, with all networks' channels side by side.
    channels = pre_activations.transpose(0, 1).reshape(examples, networks * layer.fan_out, layer.positions)
    normalised = functional.batch_norm(channels, running_mean, running_variance, scale, shift, training)
    return normalised.view(examples, networks, layer.units).transpose(0, 1)


def squared_example_norms(layer: Layer, inputs: Tensor, deltas: Tensor) -> Tensor:
    """Return Σ ‖g‖² of a layer's weights over one network's examples, where g is a per-example gradient.

    ``inputs`` is (example, input), and ``deltas`` is the loss's gradient at the pre-activations, (example, unit).
    """
    if layer.image is None:
        return (inputs.square().sum(1) * deltas.square().sum(1)).sum()

    images = functional.pad(inputs.unflatten(1, layer.image), [PADDING] * 4)
    windows = images.unfold(2, KERNEL, STRIDE).unfold(3, KERNEL, STRIDE)  # (example, channel, y, x, dy, dx)
    patches = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(inputs), layer.fan_in, layer.positions)
    return (deltas.unflatten(1, (layer.fan_out, -1)) @ patches.mT).square().sum()
