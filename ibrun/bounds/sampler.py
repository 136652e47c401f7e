"""What every part does with the population: draw samples and networks, and find the networks' errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ibrun.bounds.population import sample_sizes
from ibrun.config.bounds import BoundsConfig
from ibrun.config.schedule import log_spaced
from ibrun.config.schema import Config
from ibrun.datasets.dataset import Dataset
from ibrun.training.engine import Engine
from ibrun.training.ensemble import Ensemble, draw_ensemble


@dataclass(frozen=True)
class Sampler:
    """Draws one job's samples and networks from its seed, and runs the networks on rows of its population."""

    config: Config
    bounds: BoundsConfig
    population: Dataset
    engine: Engine  # built on the population

    @cached_property
    def sizes(self) -> list[int]:
        """The sample sizes, in rising order."""
        return sample_sizes(self.population, self.bounds.sizes)

    @cached_property
    def epochs(self) -> NDArray[np.int64]:
        """The epochs at which results are given."""
        return np.setdiff1d(log_spaced(self.config.epochs, self.config.measure.points), 0)

    def stream(self, purpose: str, *numbers: int) -> np.random.Generator:
        """Return random numbers that depend on the seed and the arguments alone."""
        key = (crc32(purpose.encode()), *map(int, numbers))
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=key))

    def draw_rows(self, count: int, purpose: str, *numbers: int) -> NDArray[np.uint32]:
        """Draw independent examples, so with replacement. A smaller draw is the beginning of a larger one."""
        rows = len(self.population.inputs)
        return self.stream(purpose, *numbers).integers(rows, size=count, dtype=np.uint32)

    def reference_rows(self, number: int) -> NDArray[np.uint32]:
        """Return the rows that a population mean is taken over: all, or if there are too many the numbered draw."""
        rows = len(self.population.inputs)
        if rows <= self.bounds.reference_rows:
            return np.arange(rows, dtype=np.uint32)
        return self.draw_rows(self.bounds.reference_rows, "reference", number)

    def draw_ensemble(self, samples: NDArray[np.uint32], purpose: str, *numbers: int) -> Ensemble:
        """Draw a network for each of the samples (network, example). Its start and batch order do not depend on it."""
        seed = int(self.stream(purpose, *numbers).integers(2**63))
        init = self.config.architecture.init
        ensemble = draw_ensemble(self.engine.network, init, seed, repeats=len(samples), pool=1, examples=1)
        return replace(ensemble, samples=np.ascontiguousarray(samples))

    def predict(self, parameters: NDArray[np.float32], rows: NDArray[np.uint32]) -> NDArray[np.int32]:
        """Return the classes (network, row) that the parameters (network, parameter) predict."""
        return self.engine.probe(parameters, rows, training=0, kept=range(0)).predictions

    def errors(self, predictions: NDArray[np.int32], rows: NDArray[np.uint32]) -> NDArray[np.float32]:
        """Return the chance that each prediction (network, row) is wrong: 0 or 1, unless labels are soft."""
        if self.population.soft:
            return 1 - self.population.targets[rows, predictions]

        labels = self.population.labels[rows].astype(np.int32)
        return (predictions != labels).astype(np.float32)
