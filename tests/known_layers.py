"""Layers whose information is known, for the tests and the benchmark of the variational bounds.

Each is a mixture of spherical Gaussians with a label for each component. Its density under added noise is then known
exactly, and its information follows by plain Monte Carlo.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax

import ibrun

NO_NOISE = 1e-9
BOUNDS = {"mi_xt": 1, "mi_xt_lower": -1, "mi_ty": -1, "mi_ty_noiseless": -1}  # the side of the truth that each is on


@dataclass(frozen=True)
class KnownLayer:
    means: np.ndarray  # (component, unit)
    variances: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    noise: float  # the σ² at which it is measured
    copies: int = 1  # of each row
    resampled: bool = False  # as for a bootstrap

    def draw(self, rows, generator):
        components = generator.choice(len(self.means), rows, p=self.weights)
        deviations = np.sqrt(self.variances[components, None]) * generator.normal(size=(rows, self.means.shape[1]))
        return self.means[components] + deviations, self.labels[components]

    def sample(self, rows, seed):
        """Return activations and labels, as a user would have them."""
        generator = np.random.default_rng([seed, 7])
        values, labels = self.draw(rows // self.copies, generator)
        order = generator.integers(rows, size=rows) if self.resampled else generator.permutation(rows) // self.copies
        return values[order], labels[order]

    def information(self, noise, draws):
        """Return I(X;T) and I(T;Y) in bits."""
        generator = np.random.default_rng(0)
        values, _ = self.draw(draws, generator)
        normals = generator.normal(size=values.shape)
        widened = self.variances + noise
        squares = cdist(values + np.sqrt(noise) * normals, self.means, "sqeuclidean")
        log_terms = np.log(self.weights) - squares / (2 * widened) - values.shape[1] / 2 * np.log(widened / noise)
        mi_xt = np.mean(-np.square(normals).sum(axis=1) / 2 - np.logaddexp.reduce(log_terms, axis=1))

        members = self.labels[:, None] == np.unique(self.labels)
        mi_ty = rel_entr(softmax(log_terms, axis=1) @ members, self.weights @ members).sum(axis=1).mean()
        return mi_xt / np.log(2), mi_ty / np.log(2)

    def truth(self, draws):
        mi_xt, mi_ty = self.information(self.noise, draws)
        noiseless = self.information(NO_NOISE, draws)[1]
        return pd.Series({"mi_xt": mi_xt, "mi_xt_lower": mi_xt, "mi_ty": mi_ty, "mi_ty_noiseless": noiseless})

    def estimates(self, rows, seeds):
        """Return the bounds and their errors, with a row for each seed."""
        found = [ibrun.estimate(*self.sample(rows, seed), variance=self.noise) for seed in range(seeds)]
        names = [*BOUNDS, *(f"{name}_error" for name in BOUNDS)]
        return pd.DataFrame([{name: getattr(bits, name) for name in names} for bits in found])


def mixture(means, variances, labels, noise, weights=1.0):
    means = np.asarray(means, float)
    variances, weights = np.broadcast_arrays(variances, weights, np.empty(len(means)))[:2]
    return KnownLayer(means, variances, np.asarray(labels), weights / weights.sum(), noise)


def gaussian(units):
    means = np.random.default_rng(units).normal(size=(10, units)) * 2.5 / np.sqrt(units)
    return mixture(means, 1.0, np.arange(10), noise=1)


def heavy_tailed():
    """Two classes of Student's t with 2 degrees of freedom, which is a Gaussian whose precision is exponential."""
    edges = np.geomspace(1e-6, 20, 41)
    variances = np.tile(1 / np.sqrt(edges[1:] * edges[:-1]), 2)
    weights = np.tile(np.diff(stats.expon.cdf(edges)), 2)
    return mixture(np.repeat([[-1.5, 0], [1.5, 0]], 40, axis=0), variances, np.repeat([0, 1], 40), 1, weights)


def discrete():
    """A checkerboard of 16 points, on which a tenth of the labels are flipped."""
    cells = np.indices((4, 4)).reshape(2, -1).T
    colours = cells.sum(axis=1) % 2
    return mixture(np.tile(cells, (2, 1)), 0.0, np.r_[colours, 1 - colours], 0.05, np.repeat([0.9, 0.1], 16))


def clustered():
    generator = np.random.default_rng(0)
    return mixture(generator.normal(size=(24, 6)), np.geomspace(1e-4, 0.1, 24), np.arange(24) % 4, noise=0.3)


def spirals():
    angles = np.sqrt(np.linspace(0.02, 1, 100)) * 3 * np.pi
    arm = angles[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return mixture(np.r_[arm, -arm], 0.1, np.repeat([0, 1], 100), noise=0.3)


KNOWN_LAYERS = {
    "Gaussian": gaussian(10),
    "Gaussian, wide": gaussian(120),
    "heavy-tailed": heavy_tailed(),
    "discrete": discrete(),
    "clustered": clustered(),
    "curved": spirals(),
    "repeated": replace(gaussian(6), copies=4),
    "resampled": replace(gaussian(6), resampled=True),
    "repeated, random labels": replace(mixture(np.zeros((10, 6)), 1.0, np.arange(10), noise=1), copies=4),
    "imbalanced": mixture([[0, 0, 0], [3, 0, 0]], 1.0, [0, 1], noise=0.5, weights=np.array([0.98, 0.02])),
}
