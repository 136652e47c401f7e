"""Feedforward networks in torch, with one batched matrix product for each layer of the whole ensemble."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ibrun.models.activations import LINEAR
from ibrun.models.feedforward import KERNEL, PADDING, STRIDE, Layer, Network
from ibrun.models.model import Output, StackedModel


class Trace(NamedTuple):
    """What each layer met in a forward pass, as (network, example, unit)."""

    inputs: list[Tensor]
    pre_activations: list[Tensor]

    @property
    def output(self) -> Output:
        """The logits and the hidden layers."""
        return Output(self.pre_activations[-1], self.inputs[1:])


class StackedFeedforward(StackedModel):
    """Its tensors are each layer's weights (network, in, out) and biases (network, 1, out)."""

    pure = True

    def __init__(self, network: Network) -> None:
        self.network = network
        self.trainable = [True] * (2 * len(network.layers))

    def unflatten(self, vectors: Tensor) -> list[Tensor]:
        tensors = []
        for layer in self.network.layers:
            tensors.append(vectors[:, layer.weights].unflatten(1, (-1, layer.fan_out)))
            tensors.append(vectors[:, layer.biases].unflatten(1, (-1, layer.fan_out)))
        return tensors

    def one_network(self, tensor: Tensor, position: int, network: int) -> Tensor:
        is_bias = position % 2 == 1
        return tensor[network, 0] if is_bias else tensor[network]

    def forward(self, tensors: list[Tensor], inputs: Tensor, *, training: bool, hidden: bool) -> Output:
        return self.trace(tensors, inputs).output

    def trace(self, tensors: list[Tensor], inputs: Tensor) -> Trace:
        """Run the networks, and keep every layer's inputs and pre-activations."""
        trace = Trace([inputs], [])
        for layer, weights, biases in zip(self.network.layers, tensors[::2], tensors[1::2], strict=True):
            if trace.pre_activations:
                trace.inputs.append(self._activate(trace.pre_activations[-1]))
            trace.pre_activations.append(_affine(layer, trace.inputs[-1], weights, biases))
        return trace

    def _activate(self, pre_activations: Tensor) -> Tensor:
        """Apply the activation function. Quantisation rounds going forward, and is ignored going back."""
        values = pre_activations
        if self.network.activation != LINEAR:
            values = getattr(functional, self.network.activation.name)(values)
        if self.network.levels is not None:
            values = self.network.quantize(values.detach()) + (values - values.detach())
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


def squared_example_norms(layer: Layer, inputs: Tensor, deltas: Tensor) -> Tensor:
    """Return Σ ‖g‖² of a layer's weights over one network's examples, without forming any example's gradient twice.

    ``inputs`` is (example, input), and ``deltas`` is the loss's gradient at the pre-activations, (example, unit).
    """
    if layer.image is None:
        return (inputs.square().sum(1) * deltas.square().sum(1)).sum()

    images = functional.pad(inputs.unflatten(1, layer.image), [PADDING] * 4)
    windows = images.unfold(2, KERNEL, STRIDE).unfold(3, KERNEL, STRIDE)  # (example, channel, y, x, dy, dx)
    patches = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(inputs), layer.fan_in, layer.positions)
    return (deltas.unflatten(1, (layer.fan_out, -1)) @ patches.mT).square().sum()
