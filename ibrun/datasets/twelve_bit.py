"""The 12-bit tasks of Shwartz-Ziv & Tishby (2017, arXiv 1703.00810), generated from closed forms.

X is uniform on the 4096 patterns of 12 bits. The paper does not state its labelling rules. The closed forms here were
recovered from the authors' data files, and reproduce them on all 4096 rows.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial import Legendre
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.source import DataSource
from ibrun.options.settings import POSITIVE, setting

BITS = 12

# Each bit sits on a vertex of an icosahedron.
_NEIGHBOURS = (
    (1, 3, 5, 10, 11),
    (0, 2, 3, 4, 11),
    (1, 3, 4, 8, 9),
    (0, 1, 2, 8, 10),
    (1, 2, 6, 9, 11),
    (0, 6, 7, 10, 11),
    (4, 5, 7, 9, 11),
    (5, 6, 8, 9, 10),
    (2, 3, 7, 9, 10),
    (2, 4, 6, 7, 8),
    (0, 3, 5, 7, 8),
    (0, 1, 4, 5, 6),
)
_OPPOSITES = (9, 7, 5, 6, 10, 2, 3, 1, 11, 0, 4, 8)

_COMMITTEE = (
    (0.10, 0.40, 0.30, 0.50, 0.30, 0.70, 0.10, 0.20, 0.40, 0.30, 0.50, 0.25),
    (0.40, 0.70, 0.70, 0.40, 0.60, 0.60, 0.30, 0.10, 0.15, 0.25, 0.45, 0.05),
    (0.40, 0.20, 0.30, 0.60, 0.10, 0.65, 0.55, 0.25, 0.10, 0.25, 0.70, 0.15),
)


@dataclass(frozen=True, kw_only=True)
class Symmetric(DataSource):
    """The rotation-invariant rule, on all 4096 patterns."""

    name: ClassVar[str] = "symmetric_12bit"

    def read(self) -> Dataset:
        return symmetric()


@dataclass(frozen=True, kw_only=True)
class SymmetricSoft(DataSource):
    """The rotation-invariant rule with probabilities as labels."""

    name: ClassVar[str] = "symmetric_12bit_soft"

    gain: float = setting(12.0, "steepness of the sigmoid; 42 gives the paper's I(X;Y) = 0.99", between=POSITIVE)

    def read(self) -> Dataset:
        return symmetric_soft(self.gain)


@dataclass(frozen=True, kw_only=True)
class Committee(DataSource):
    """A committee of three units with no symmetry, on all 4096 patterns."""

    name: ClassVar[str] = "committee_12bit"

    def read(self) -> Dataset:
        return committee()


def patterns() -> NDArray[np.float64]:
    """Return all inputs (4096, 12). Row r is r in binary, most significant bit first."""
    rows = np.arange(2**BITS)[:, None]
    shifts = np.arange(BITS)[::-1]
    return ((rows >> shifts) & 1).astype(np.float64)


def band_power(x: NDArray[np.float64], band: int) -> NDArray[np.float64]:
    """Return each pattern's power in a spherical-harmonic band, which no rotation changes.

    Q_l(x) = Σ_ij x_i x_j P_l(v_i·v_j), where v_i are the icosahedron's vertices and P_l is the Legendre polynomial.

    Args:
        x: Patterns (row, 12).
        band: The degree l.

    Returns:
        Q_l for each row. For example, Q_0 is the square of the number of ones.
    """
    # The cosine between two vertices is 1/√5 for neighbours, −1 for opposites, and −1/√5 for the rest.
    vertices = np.arange(BITS)
    cosines = np.full((BITS, BITS), -(5**-0.5))
    cosines[vertices[:, None], _NEIGHBOURS] = 5**-0.5
    cosines[vertices, _OPPOSITES] = -1
    cosines[vertices, vertices] = 1

    power = np.einsum("ri,ij,rj->r", x, Legendre.basis(band)(cosines), x)

    # Rounding leaves a zero power at ±1e-15, and its square root would tell equivalent patterns apart.
    return np.where(power < 1e-9, 0, power)


def symmetric() -> Dataset:
    """Make the rotation-invariant task with hard labels: y = 1 iff √Q_0 + √Q_1 > 7.63."""
    x = patterns()
    score = np.sqrt(band_power(x, band=0)) + np.sqrt(band_power(x, band=1))
    return _task(one_hot(score > 7.63, 2))


def symmetric_soft(gain: float) -> Dataset:
    """Make the rotation-invariant task with probabilities as labels.

    p(y=1|x) = sigmoid(gain·(2N_0 + (5/3)N_1 + (4/5)N_2 − 5.89)), with N_l = (π/3)·√((2l+1)·Q_l/4π).

    Args:
        gain: The steepness of the sigmoid. The authors' data file has 12, and 42 gives the paper's I(X;Y) = 0.99 bits.

    Example:
        p_positive = symmetric_soft(gain=12).targets[:, 1]
    """
    x = patterns()
    norms = [np.pi / 3 * np.sqrt((2 * band + 1) * band_power(x, band) / (4 * np.pi)) for band in range(3)]
    logit = gain * (2 * norms[0] + 5 / 3 * norms[1] + 4 / 5 * norms[2] - 5.89)
    return _task(np.stack([_sigmoid(-logit), _sigmoid(logit)], axis=1))


def committee() -> Dataset:
    """Make the task without symmetry: y = 1 iff Σ_j sigmoid(7·(w_j·x / Σw_j − 0.41)) > 1.945, for three fixed w_j."""
    weights = np.array(_COMMITTEE)
    weighted_means = patterns() @ weights.T / weights.sum(axis=1)
    votes = _sigmoid(7 * (weighted_means - 0.41))
    return _task(one_hot(votes.sum(axis=1) > 1.945, 2))


def _sigmoid(z: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute 1 / (1 + exp(−z)) without overflow."""
    return np.exp(-np.logaddexp(0, -z))


def _task(probabilities: NDArray[np.generic]) -> Dataset:
    """Pair all patterns with their p(y|x), of shape (4096, 2)."""
    targets = probabilities.astype(np.float32)
    targets[targets < np.finfo(np.float32).tiny] = 0  # Denormal targets would slow training down.
    return Dataset(patterns().astype(np.float32), targets, classes=("0", "1"), exhaustive=True)
