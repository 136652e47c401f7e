"""Random warps of training images: the codes' data augmentation."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

# Standard deviations, for an image that spans [−1, 1].
ROTATION_STD = 0.15
STRETCH_STD = 0.08
SHIFT_STD = 0.07
ELASTIC_STD = 0.06
LOG_GAMMA_STD = 0.5  # of the log of the power that pixels are raised to

KNOTS = 6  # the displacement is drawn on a grid of KNOTS × KNOTS points, and interpolated between them
DARKEST = 1e-4  # keeps the logarithm of a pixel finite


def distort(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Warp each image (image, channel, height, width) at random, and thicken or thin its strokes.

    The pixel at u is read from u + s·(A·u + b + e(u)), with zeros outside the frame. A is a small rotation plus a
    random matrix, b a shift and e a smooth field. Each image has its own s between 0 and ``strength``, so a network
    also sees nearly clean images, which matters where classes differ in fine detail.
    """
    count, _, height, width = images.shape

    def normal(*shape: int) -> Tensor:
        """Draw standard normal numbers of this shape for each image."""
        return torch.randn(count, *shape, generator=generator)

    strengths = strength * torch.rand(count, 1, 1, 1, generator=generator).sqrt()

    # Displace the knots.
    quarter_turn = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
    stretch = STRETCH_STD * normal(2, 2)
    rotation = ROTATION_STD * normal(1, 1) * quarter_turn
    shift = SHIFT_STD * normal(2, 1, 1)
    elastic = ELASTIC_STD * normal(2, KNOTS, KNOTS)
    linear = (stretch + rotation) @ _coordinates(KNOTS, KNOTS).view(2, -1)
    at_knots = strengths * (linear.view(count, 2, KNOTS, KNOTS) + shift + elastic)

    # Read each pixel from its displaced position.
    at_pixels = _interpolation(height) @ at_knots @ _interpolation(width).T
    positions = _coordinates(height, width) + at_pixels
    warped = functional.grid_sample(images, positions.permute(0, 2, 3, 1), align_corners=True)

    # A power below 1 thickens strokes, and one above 1 thins them.
    gamma = (LOG_GAMMA_STD * strengths * normal(1, 1, 1)).exp()
    log_magnitude = warped.abs().clamp(min=DARKEST).log()
    return warped.sign() * (gamma * log_magnitude).exp()


def _coordinates(height: int, width: int) -> Tensor:
    """Return the x and y of every pixel, (2, height, width), each from −1 to 1."""
    x = torch.linspace(-1, 1, width)
    y = torch.linspace(-1, 1, height)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def _interpolation(pixels: int) -> Tensor:
    """Return the matrix (pixel, knot) that interpolates linearly along one side. It is faster than resizing."""
    positions = torch.linspace(0, KNOTS - 1, pixels)
    distances = (positions[:, None] - torch.arange(KNOTS)).abs()
    return (1 - distances).clamp(min=0)
