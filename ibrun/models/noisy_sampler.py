"""Passes through a frozen dense network with noisy layers, T_l = f(W'T_(l−1) + b) + N(0, σ²I)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from ibrun.models.activations import GELU, SILU
from ibrun.models.feedforward import Network
from ibrun.models.model import Conditional, Gaussians, Sampler
from ibrun.simd.random import normals

_WIDEST = 32  # units, up to which a covariance matrix is kept for each input
_REACH = np.sqrt(3)  # Gauss and Hermite's rule has three points: the mean, and this many deviations to either side

# These cannot be inverted, and so have no ``function``.
_GATED = {GELU: lambda z: z * ndtr(z), SILU: lambda z: z * expit(z)}


class NoisySampler(Sampler):
    """The first layer's means have no noise before them, so they are computed once."""

    def __init__(self, network: Network, parameters: NDArray[np.float32], inputs: NDArray[np.float32]) -> None:
        self.function: Callable[[Any], Any] = network.activation.function or _GATED[network.activation]
        self.scale = np.full((1, 1), network.noise, np.float32)
        self.weights = [parameters[layer.weights].reshape(-1, layer.fan_out) for layer in network.layers]
        self.biases = [parameters[layer.biases] for layer in network.layers]
        self.first_means = self._means(0, inputs.T)

        # The softmax is a one-to-one function of the differences between the logits. So it holds the same
        # information as the last hidden layer's projection on the span of their weights, whose noise is still σ²I.
        differences = self.weights[-1][:, 1:] - self.weights[-1][:, :1]
        self.output_basis = np.linalg.qr(differences).Q

    def draw(self, rows: NDArray[np.int64], generator: np.random.Generator) -> list[Conditional]:
        means = [self.first_means.take(rows, axis=1)]
        for number in range(1, len(self.weights) - 1):
            values = normals(generator.integers(2**32, size=(2, len(rows)), dtype=np.uint32), len(means[-1]))
            values *= self.scale
            values += means[-1]
            means.append(self._means(number, values))

        means.append(self.output_basis.T @ means[-1])
        return [Conditional(layer_means, self.scale) for layer_means in means]

    def approximations(self) -> dict[int, Gaussians]:
        """Carry each input's mean and covariance through the layers, as if each unit were linear within its spread."""
        if max(len(biases) for biases in self.biases[:-1]) > _WIDEST:
            return {}
        variance = self.scale.item() ** 2
        units, rows = self.first_means.shape
        covariances = np.tile(variance * np.eye(units)[..., None], rows)
        layer = Gaussians(self.first_means.astype(np.float64), covariances)

        approximations = {}
        for number in range(1, len(self.weights) - 1):
            pre_activations = _mapped(layer, self.weights[number])
            centres = pre_activations.means + self.biases[number][:, None]
            reach = _REACH * np.sqrt(np.einsum("iir->ir", pre_activations.covariances)) + 1e-9
            above = self.function(centres + reach)
            below = self.function(centres - reach)
            middle = self.function(centres)

            # A unit's slope carries the covariances along. Its bend adds to its own variance, as its noise does.
            slopes = (above - below) / (2 * reach)
            bends = (above + below - 2 * middle) / 6
            covariances = pre_activations.covariances * slopes[:, None] * slopes
            np.einsum("iir->ir", covariances)[:] += 2 * bends**2 + variance
            layer = Gaussians(middle + bends, covariances)
            approximations[number] = layer

        approximations[len(self.weights) - 1] = _mapped(layer, self.output_basis)
        return approximations

    def _means(self, number: int, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return f(W'T + b) of a hidden layer as (unit, row), for its inputs T as (input, row)."""
        pre_activations = self.weights[number].T @ inputs
        pre_activations += self.biases[number][:, None]
        return self.function(pre_activations).astype(np.float32, copy=False)


def _mapped(gaussians: Gaussians, matrix: NDArray[np.float32]) -> Gaussians:
    """Return the distributions of W'T, for a matrix W as (input, output)."""
    weights = matrix.T.astype(np.float64)
    half = weights @ gaussians.covariances
    return Gaussians(weights @ gaussians.means, weights @ half.swapaxes(0, 1))
