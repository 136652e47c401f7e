"""The classifiers. Each comes in a form for images and one for plain features, and starts at uniform predictions."""

import math

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from ibrun.coding.code import Message

# A convolution is given as (channels, kernel, stride). It is padded, so that only its stride shrinks the image.
DEEP_CONVOLUTIONS = ((24, 5, 2), (24, 3, 1), (48, 3, 2), (48, 3, 1), (64, 3, 2), (64, 3, 1))
COMPACT_CONVOLUTIONS = ((16, 5, 2), (24, 3, 2), (32, 3, 2))
COMPACT_MAP_SIDE = 4  # A larger last feature map is pooled to this side, which keeps the last layer small.


class AveragePool(nn.Module):
    """``nn.AdaptiveAvgPool2d`` as two matrix products, because its own gradient is not deterministic on a GPU."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        """Average maps (example, channel, height, width) down to ``side`` pixels each way."""
        height, width = maps.shape[-2:]
        over_rows = functional.adaptive_avg_pool1d(torch.eye(height, device=maps.device), self.side)
        over_columns = functional.adaptive_avg_pool1d(torch.eye(width, device=maps.device), self.side)
        return over_rows.T @ maps @ over_columns


def deep(message: Message) -> nn.Sequential:
    """Return the strongest classifier: six convolutions with batch normalisation, or three dense layers."""
    if not message.has_images:
        return dense(message, widths=[128, 128, 128])

    layers: list[nn.Module] = []
    inputs = message.inputs.shape[1]
    for channels, kernel, stride in DEEP_CONVOLUTIONS:
        convolution = nn.Conv2d(inputs, channels, kernel, stride, padding=kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        inputs = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, message.classes))


def compact(message: Message) -> nn.Sequential:
    """Return the classifier whose weights are sent. It has few of them, and no other state."""
    if not message.has_images:
        return dense(message, widths=[32, 32])

    layers: list[nn.Module] = []
    inputs, height, width = message.inputs.shape[1:]
    for channels, kernel, stride in COMPACT_CONVOLUTIONS:
        layers += [nn.Conv2d(inputs, channels, kernel, stride, padding=kernel // 2), nn.ReLU(inplace=True)]
        inputs = channels
        height = math.ceil(height / stride)
        width = math.ceil(width / stride)

    if max(height, width) > COMPACT_MAP_SIDE:
        layers.append(AveragePool(COMPACT_MAP_SIDE))
        height = width = COMPACT_MAP_SIDE
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * height * width, message.classes))


@torch.no_grad()
def initialise(network: nn.Sequential, generator: Generator) -> None:
    """Draw the network's weights from N(0, 1/fan_in). Biases and the last layer are 0, so predictions are uniform."""
    for layer in network:
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            fan_in = layer.weight[0].numel()
            std = 0 if layer is network[-1] else fan_in**-0.5
            layer.weight.copy_(std * torch.randn(layer.weight.shape, generator=generator))
            if layer.bias is not None:
                layer.bias.zero_()


def dense(message: Message, widths: list[int]) -> nn.Sequential:
    """Return a fully connected ReLU network with hidden layers of these widths."""
    layers: list[nn.Module] = [nn.Flatten()]
    inputs = message.inputs[0].numel()
    for width in widths:
        layers += [nn.Linear(inputs, width), nn.ReLU(inplace=True)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, message.classes))
