"""Passes through a frozen dense network with noisy layers, T_l = f(W'T_(l−1) + b) + N(0, σ²I)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.models.model import Conditional, Gaussians, Sampler
from ibrun.simd.random import normals

_WIDEST = 32  # Up to this many units in a layer, a covariance matrix is kept for each input.
_REACH = np.sqrt(3)  # Three-point Gauss–Hermite quadrature uses the mean, and this many deviations to either side.


class NoisySampler(Sampler):
    """Samples a network with these layers' weights (input, unit) and biases, on inputs (row, feature).

    The first layer's means have no noise before them, so they are computed once.
    """

    def __init__(
        self,
        weights: list[NDArray[np.float32]],
        biases: list[NDArray[np.float32]],
        activation: Callable[[Any], Any],
        noise: float,
        inputs: NDArray[np.float32],
    ) -> None:
        self.weights = weights
        self.biases = biases
        self.function = activation
        self.scale = np.full((1, 1), noise, np.float32)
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
        """Propagate each input's mean and covariance through the layers, by statistical linearisation of each unit."""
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

            # A unit's slope carries the covariances along. Its curvature adds to its own variance, as its noise does.
            slopes = (above - below) / (2 * reach)
            curvatures = (above + below - 2 * middle) / 6
            covariances = pre_activations.covariances * slopes[:, None] * slopes
            np.einsum("iir->ir", covariances)[:] += 2 * curvatures**2 + variance
            layer = Gaussians(middle + curvatures, covariances)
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
