"""The unit of work: an ensemble to train, and the measurements to take of it on the way."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from ibrun.bounds.population import population_of, sample_sizes
from ibrun.bounds.task import GeneralizationBounds
from ibrun.datasets.dataset import Dataset
from ibrun.models.feedforward import Network
from ibrun.models.model import Model
from ibrun.plotting.intervals import CONFIDENCE, bootstrap
from ibrun.seeding import stream
from ibrun.training.engine import Ensemble, draw_ensemble
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import log_spaced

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


# From independent replicates to stored values with 95% intervals.
#
# Every stored variable has the dimensions (size, epoch, estimate), or (size, epoch, noise, estimate) if its part
# has levels of noise. Along ``estimate`` lie the value and the two ends of its interval.

ESTIMATE = ["value", "low", "high"]


def variable(values: ArrayLike, meaning: str, noise_dimension: str | None = None, units: str = "1") -> xr.DataArray:
    """Label an array (size, epoch, [noise,] estimate) as a variable of the results."""
    dimensions = ["size", "epoch", "estimate"]
    if noise_dimension:
        dimensions.insert(2, noise_dimension)

    return xr.DataArray(values, dims=dimensions, attrs={"long_name": meaning, "units": units})


def over_networks(
    values: ArrayLike, meaning: str, noise_dimension: str | None = None, statistic: Callable[..., Any] = np.mean
) -> xr.DataArray:
    """Return a statistic of the networks, with its interval, as a variable of the results.

    ``values`` is (size, epoch, [noise,] ..., network). The statistic is given each cell's (..., network).
    """
    values = np.asarray(values)
    cells = values.shape[:3] if noise_dimension else values.shape[:2]

    intervals = [bootstrap(values[cell], statistic) for cell in np.ndindex(cells)]
    return variable(np.reshape(intervals, (*cells, len(ESTIMATE))), meaning, noise_dimension)


def mean_over_draws(values: NDArray[np.float64], limits: tuple[float, float]) -> NDArray[np.float64]:
    """Return the mean of (..., draw) with Student's t interval, as (..., estimate).

    The interval is cut to ``limits``, the range that the quantity can take. One draw gives no interval.
    """
    draws = values.shape[-1]
    mean = np.ascontiguousarray(values).mean(axis=-1)

    half_width = np.nan
    if draws > 1:
        quantile = stats.t.ppf((1 + CONFIDENCE) / 2, df=draws - 1)
        half_width = quantile * values.std(axis=-1, ddof=1) / np.sqrt(draws)

    low = np.maximum(mean - half_width, limits[0])
    high = np.minimum(mean + half_width, limits[1])
    return np.stack([mean, low, high], axis=-1)


def root_mean(squares: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Return the square root of the mean, which is how a bound of the form √(E ...) averages over networks."""
    return np.sqrt(squares.mean(axis))


# What every part does with the population: draw samples and networks, and find the networks' errors.


class Sampler:
    """Draws one job's samples and networks from its seed, and runs the networks on rows of its population."""

    def __init__(self, task: GeneralizationBounds, data: Dataset) -> None:
        self.task = task
        self.bounds = task.bounds
        self.population = population_of(data, task.bounds.classes)
        self.sizes = sample_sizes(self.population, task.bounds.sizes)
        self.epochs = np.setdiff1d(log_spaced(task.epochs, task.measure.points), 0)  # at which results are given

        model = task.build_model(self.population)
        self.engine = task.make_engine(model, self.population, task.device)
        self.trainable = _trainable(model)

    def stream(self, *purpose: int | str) -> np.random.Generator:
        """Return the job's random numbers for one purpose."""
        return stream(self.task.seed, *purpose)

    def draw_rows(self, count: int, *purpose: int | str) -> NDArray[np.uint32]:
        """Draw independent examples, so with replacement. A smaller draw is the beginning of a larger one."""
        rows = len(self.population.inputs)
        return self.stream(*purpose).integers(rows, size=count, dtype=np.uint32)

    def reference_rows(self, number: int) -> NDArray[np.uint32]:
        """Return the rows that a population mean is taken over: all, or if there are too many the numbered draw."""
        rows = len(self.population.inputs)
        if rows <= self.bounds.reference_rows:
            return np.arange(rows, dtype=np.uint32)
        return self.draw_rows(self.bounds.reference_rows, "reference", number)

    def draw_ensemble(self, samples: NDArray[np.uint32], *purpose: int | str) -> Ensemble:
        """Draw a network for each of the samples (network, example). Its start and batch order do not depend on it."""
        seed = int(self.stream(*purpose).integers(2**63))
        return draw_ensemble(self.engine.model, seed, samples)

    def plan_trials(
        self,
        start: Callable[[Sampler, int, int], Ensemble],
        measure: Callable[[Sampler, int, int, Ensemble], NDArray[np.float64]],
        shape: tuple[int, ...],
        *,
        draws: int,
        networks: int,
    ) -> list[Trial]:
        """Plan a trial for each sample size and draw, which measures a "summary" of this shape at each epoch.

        ``start`` and ``measure`` are given this sampler, the sample size and the number of the draw.
        """
        planned = []
        for examples in self.sizes:
            for draw in range(draws):
                take = partial(measure, self, examples, draw)
                trial = Trial(
                    start=partial(start, self, examples, draw),
                    networks=networks,
                    examples=examples,
                    optimizer=self.task.optimizer,
                    measurements=[Measurement("summary", epoch, shape, take) for epoch in self.epochs],
                )
                planned.append(trial)
        return planned

    def predict(self, parameters: NDArray[np.float32], rows: NDArray[np.uint32]) -> NDArray[np.int32]:
        """Return the classes (network, row) that the parameters (network, parameter) predict."""
        return self.engine.probe(parameters, rows).predictions

    def errors(self, predictions: NDArray[np.int32], rows: NDArray[np.uint32]) -> NDArray[np.float32]:
        """Return the chance that each prediction (network, row) is wrong: 0 or 1, unless labels are soft."""
        if self.population.soft:
            return 1 - self.population.targets[rows, predictions]

        labels = self.population.labels[rows].astype(np.int32)
        return (predictions != labels).astype(np.float32)


def _trainable(model: Model) -> NDArray[np.bool_]:
    """Mark the entries of a network's vector that are trained, unlike running means and masks."""
    if type(model) is Network and not model.batch_norm:
        return np.ones(model.size, bool)

    import torch

    stacked = model.stacked("cpu")
    marks = torch.zeros(1, model.size, dtype=torch.bool)
    for tensor, trainable in zip(stacked.unflatten(marks), stacked.trainable, strict=True):
        tensor.fill_(trainable)
    return marks[0].numpy()
