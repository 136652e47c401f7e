"""The unit of work: an ensemble to train, and the measurements to take of it on the way."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from ibrun.training.ensemble import Ensemble
from ibrun.training.optimizers.optimizer import Optimizer

# What a trial measured: for each name, an array (measurement, *shape) in order of epoch.
Measured = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Measurement:
    """An array of numbers that is taken of an ensemble after ``epoch`` epochs, and leaves the ensemble unchanged."""

    name: str
    epoch: int
    shape: tuple[int, ...]
    take: Callable[[Ensemble], NDArray[np.float64]]

    @property
    def size(self) -> int:
        """The number of values in the array."""
        return prod(self.shape)


@dataclass(frozen=True)
class Trial:
    """One ensemble's training, at one sample size and with one optimiser."""

    start: Callable[[], Ensemble]  # draws the untrained networks and their samples
    networks: int
    examples: int
    optimizer: Optimizer
    measurements: list[Measurement]  # in order of epoch

    @property
    def size(self) -> int:
        """The number of values in all the measurements."""
        return sum(measurement.size for measurement in self.measurements)

    def unpack(self, values: NDArray[np.float64]) -> Measured:
        """Sort the flat values of all the measurements by name, and give them back their shapes."""
        arrays = defaultdict(list)
        start = 0
        for measurement in self.measurements:
            end = start + measurement.size
            arrays[measurement.name].append(values[start:end].reshape(measurement.shape))
            start = end

        return {name: np.stack(found) for name, found in arrays.items()}
