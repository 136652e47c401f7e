"""Functions of the inputs alone, which cost the sender nothing: features, and random distortions of images."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Generator, Tensor
from torch.nn import functional

REFERENCE_ROWS = 10_000  # This many leading rows give the principal axes and the neighbour graph.
ROWS_PER_CHUNK = 256
TINY = 1e-12  # This keeps a divisor from being 0.

PRINCIPAL_COMPONENTS = 128
SUBSPACE_ITERATIONS = 8

SMALLEST_VARIANCE = 1e-6  # This keeps the shear of a flat stroke finite.
STANDARD_HEIGHT = 0.4  # This is the standard deviation of a resized image's mass along y, which runs from −1 to 1.
DIRECTIONS = 12  # A histogram of gradients has this many bins.
WINDOWS = 7  # Each side of an image has this many windows, and each window has its own histogram.
WINDOW_STD = 0.055  # A window's standard deviation is this fraction of the side.

NEIGHBOURS = 10
LINK_DECAY = 4  # The link to a row's farthest neighbour weighs exp(−LINK_DECAY).
LOOP_REMOVED = 0.99  # This share of a node's self-loop is removed. The rest keeps an isolated node from dividing by 0.
DIFFUSION_STEPS = 48

# A distortion draws its parts with these standard deviations, for an image that spans [−1, 1].
ROTATION_STD = 0.15
STRETCH_STD = 0.08
SHIFT_STD = 0.07
ELASTIC_STD = 0.06
LOG_GAMMA_STD = 0.5
KNOTS = 6  # A displacement is drawn on a grid of KNOTS × KNOTS points, and interpolated between them.
DARKEST = 1e-4  # This keeps the logarithm of a pixel finite.


def deskew(images: Tensor, standard_size: bool = False) -> Tensor:
    """Centre each image (image, channel, height, width) on its mass, and shear it until x and y are uncorrelated.

    With ``standard_size`` the image is also scaled by its second moments, which is known as moment normalisation.
    """
    count, _, height, width = images.shape
    x = (2 * torch.arange(width) + 1) / width - 1
    y = (2 * torch.arange(height)[:, None] + 1) / height - 1
    mass = images.abs().sum(dim=1)
    mass = mass / mass.sum(dim=(1, 2), keepdim=True).clamp(min=TINY)

    def mean(values: Tensor) -> Tensor:
        """Average over the pixels of each image, weighted by their mass."""
        return (mass * values).sum(dim=(1, 2), keepdim=True)

    centre_x = mean(x)
    centre_y = mean(y)
    y_variance = mean((y - centre_y) ** 2).clamp(min=SMALLEST_VARIANCE)
    slant = mean((x - centre_x) * (y - centre_y)) / y_variance

    x_scale = y_scale = torch.ones_like(slant)
    if standard_size:
        # The aspect ratio becomes its square root, so that a thin stroke stays thin.
        x_variance = (mean((x - centre_x) ** 2) - slant**2 * y_variance).clamp(min=SMALLEST_VARIANCE)
        y_scale = y_variance.sqrt() / STANDARD_HEIGHT
        x_scale = (y_scale * x_variance.sqrt() / STANDARD_HEIGHT).sqrt()

    entries = [x_scale, slant * y_scale, centre_x, torch.zeros_like(slant), y_scale, centre_y]
    affine = torch.cat(entries, dim=1).view(count, 2, 3)
    positions = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(images, positions, align_corners=False)


def gradient_histograms(images: Tensor) -> Tensor:
    """Describe each image by its histograms of oriented gradients, as a unit vector of DIRECTIONS·WINDOWS² numbers.

    For one direction and one Gaussian window, the number is the square root of Σ |∇|·max(0, cos angle)⁴ over the
    pixels, where the angle lies between that direction and the gradient ∇. The method is after Dalal & Triggs 2005.
    """
    count, _, height, width = images.shape

    # Take central differences. Each gradient is divided by |∇|^¾, so that its fourth power is proportional to |∇|.
    grey = functional.pad(images.mean(dim=1, keepdim=True), (1, 1, 1, 1))
    dx = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
    dy = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    gradients = torch.cat([dx, dy], dim=1) * (dx**2 + dy**2 + TINY) ** (-3 / 8)

    # Project the gradients on each direction, and raise the positive part to the fourth power, in place.
    angles = torch.arange(DIRECTIONS) * 2 * math.pi / DIRECTIONS
    directions = torch.stack([angles.cos(), angles.sin()], dim=1)
    projections = directions @ gradients.flatten(2)
    energy = projections.relu_().square_().square_().view(count, DIRECTIONS, height, width)

    histograms = _windows(height) @ (energy @ _windows(width).T)
    return functional.normalize(histograms.flatten(1).sqrt())


def _windows(pixels: int) -> Tensor:
    """Return the weights (window, pixel) of evenly spaced Gaussian windows along one side of an image."""
    positions = (torch.arange(pixels) + 0.5) / pixels
    centres = torch.arange(1, WINDOWS + 1)[:, None] / (WINDOWS + 1)
    return torch.exp(-0.5 * ((positions - centres) / WINDOW_STD) ** 2)


def embedding(inputs: Tensor, generator: Generator) -> Tensor:
    """Return the principal components (row, component) of plain features, or of images' gradient histograms.

    They are scaled to a mean squared norm of 1.
    """
    are_images = inputs.ndim == 4

    def features(chunk: Tensor) -> Tensor:
        """Return the vectors whose principal components are wanted."""
        return gradient_histograms(deskew(chunk)) if are_images else chunk

    reference = by_chunks(features, inputs[:REFERENCE_ROWS])
    mean = reference.mean(dim=0)
    reference -= mean

    # Find the principal axes by subspace iteration. torch.pca_lowrank would draw from the global generator.
    dimensions = reference.shape[1]
    axes = torch.randn(dimensions, min(PRINCIPAL_COMPONENTS, dimensions), generator=generator)
    for _ in range(SUBSPACE_ITERATIONS):
        axes = torch.linalg.qr(reference.T @ (reference @ axes)).Q

    points = by_chunks(lambda chunk: (features(chunk) - mean) @ axes, inputs)
    if are_images:
        return functional.normalize(points)
    mean_squared_norm = points[:REFERENCE_ROWS].square().sum(dim=1).mean()
    return points / mean_squared_norm.sqrt().clamp(min=TINY)


def diffusion_features(points: Tensor, dimensions: int, generator: Generator) -> Tensor:
    """Return unit vectors (row, dimensions) that are close where a random walk between neighbours joins two points.

    White noise on the graph of the reference rows is averaged over neighbours again and again, so that inner products
    approximate the graph's heat kernel. Every row then takes the weighted mean of its neighbours among those rows.
    """
    nodes = points[:REFERENCE_ROWS]
    links = _neighbour_links(points, nodes)

    # Build the random walk's transition matrix, on the symmetrised graph of the nodes.
    among_nodes = links[: len(nodes)]
    graph = among_nodes + among_nodes.T
    graph = graph - LOOP_REMOVED * sparse.diags_array(graph.diagonal())
    walk = sparse.diags_array(1 / graph.sum(axis=1)) @ graph

    noise = torch.randn(len(nodes), dimensions, generator=generator).numpy()
    for _ in range(DIFFUSION_STEPS):
        noise = walk @ noise

    features = links @ (noise - noise.mean(axis=0))
    return functional.normalize(torch.from_numpy(features))


def _neighbour_links(points: Tensor, nodes: Tensor) -> sparse.csr_array:
    """Return the weights (point, node) that link each point to its nearest nodes, the nearer the stronger."""
    count = min(NEIGHBOURS + 1, len(nodes))  # A node is its own nearest neighbour.
    squared_norms = nodes.square().sum(dim=1)

    def nearest(chunk: Tensor) -> Tensor:
        """Rank the nodes v for each point u by ‖v‖² − 2·u·v, which differs from ‖u − v‖² by a constant."""
        return torch.addmm(squared_norms, chunk, nodes.T, alpha=-2).topk(count, largest=False).indices

    neighbours = by_chunks(nearest, points)  # (point, count)
    squared_distances = torch.stack([(points - nodes[column]).square().sum(dim=1) for column in neighbours.T], dim=1)
    farthest = squared_distances.amax(dim=1, keepdim=True).clamp(min=TINY)
    weights = torch.exp(-LINK_DECAY * squared_distances / farthest)

    row_starts = count * np.arange(len(points) + 1)
    entries = (weights.flatten().numpy(), neighbours.flatten().numpy(), row_starts)
    return sparse.csr_array(entries, shape=(len(points), len(nodes)))


def by_chunks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Compute function(rows) a few rows at a time."""
    # The result is allocated at once, because collecting the chunks in a list would fragment the heap by gigabytes.
    first = function(rows[:1])
    result = first.new_empty(len(rows), *first.shape[1:])

    for chunk, out in zip(rows.split(ROWS_PER_CHUNK), result.split(ROWS_PER_CHUNK), strict=True):
        out.copy_(function(chunk))
    return result


def distort(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Augment images (image, channel, height, width) by a random elastic distortion and gamma correction.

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
