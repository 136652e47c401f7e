"""The shapes of dense layers, convolutions and batch norms, and their places in a parameter vector."""

from dataclasses import dataclass
from typing import NamedTuple

# Every convolution has this geometry, and so halves the image.
KERNEL = 5
STRIDE = 2
PADDING = 2


def convolved(side: int) -> int:
    """Return the length of an image's side after a convolution."""
    return (side + 2 * PADDING - KERNEL) // STRIDE + 1


@dataclass(frozen=True)
class Layer:
    """An affine map, stored row by row as a (fan_in + 1, fan_out) matrix whose last row is the bias."""

    fan_in: int
    fan_out: int
    offset: int  # The matrix starts here in the parameter vector.
    image: tuple[int, int, int] | None = None  # a convolution's input: (channel, height, width)
    positions: int = 1  # The map is applied at this many places in the image.

    @property
    def pixels(self) -> int:
        """The number of inputs in each channel."""
        return 1 if self.image is None else self.image[1] * self.image[2]

    @property
    def taps(self) -> int:
        """The number of weights that lead from one input channel to one output channel."""
        return 1 if self.image is None else KERNEL**2

    @property
    def input_channels(self) -> int:
        """The number of channels that it reads. Each input of a dense layer is a channel of one pixel."""
        return self.fan_in // self.taps

    @property
    def units(self) -> int:
        """The number of its outputs."""
        return self.fan_out * self.positions

    @property
    def weights(self) -> slice:
        """Where its weights stand in the parameter vector."""
        return slice(self.offset, self.offset + self.fan_in * self.fan_out)

    @property
    def biases(self) -> slice:
        """Where its biases stand in the parameter vector."""
        return slice(self.weights.stop, self.weights.stop + self.fan_out)


class Norm(NamedTuple):
    """Where a hidden layer's batch norm stands in the parameter vector. Each part has a number for each channel."""

    scale: slice
    shift: slice
    running_mean: slice
    running_variance: slice
