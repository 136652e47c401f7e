"""What an estimator needs of a network whose layers are random functions of the input."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Conditional(NamedTuple):
    """A layer's distribution in one pass, given all the noise before it: N(means, diag(scales²)).

    It may be given in any coordinates from which the layer's values can be recovered, and the other way round, since
    those hold the same information. A layer that has no such form has no ``scales``. Then ``means`` are its values,
    or for the softmax its logits.
    """

    means: NDArray[np.float32]  # (unit, row)
    scales: NDArray[np.float32] | None = None  # (unit, row), or a shape that broadcasts to it


class Gaussians(NamedTuple):
    """A Gaussian for each input."""

    means: NDArray[np.float64]  # (unit, row)
    covariances: NDArray[np.float64]  # (unit, unit, row)


class Scored(NamedTuple):
    """What a network's own marginal r(t) and decoder make of one draw for each of some inputs."""

    rates: NDArray[np.float32]  # (row,): in nats, with the mean E ln [p(t|x) / r(t)]
    logits: NDArray[np.float32]  # (row, class)


class Sampler(ABC):
    """One frozen network on some inputs, through which any number of passes can be drawn."""

    @abstractmethod
    def draw(self, rows: NDArray[np.int64], generator: np.random.Generator) -> list[Conditional]:
        """Pass these of the inputs through the network, and return every measured layer's distribution.

        A row may occur many times, and has fresh noise each time.
        """

    def score(self, rows: NDArray[np.int64], generator: np.random.Generator) -> Scored:
        """Draw a pass of each of these inputs, and score it. Only a network that has a rate needs to define this."""
        raise NotImplementedError(f"{type(self).__name__} has no marginal to take a rate against.")

    def approximations(self) -> dict[int, Gaussians]:
        """Approximate p(t|x) of layers with a noisy input, by their positions. This only tightens the bounds."""
        return {}
