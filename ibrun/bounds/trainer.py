"""What all the bounds share: training ensembles on samples from the population, and averaging their measurements.

Every stored variable has the dimensions (size, epoch, estimate), or (size, epoch, noise, estimate) if it has levels of
noise. The dimension ``estimate`` holds the value and the two ends of its 95% interval.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from ibrun.bounds.population import population_of, sample_sizes
from ibrun.bounds.task import GeneralizationBounds
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.models.model import Model
from ibrun.plotting.intervals import CONFIDENCE, confidence_interval
from ibrun.runner.checkpoint import Checkpoint, ChunkSize, Progress
from ibrun.seeding import stream
from ibrun.training.engine import Ensemble, draw_ensemble
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import log_spaced, steps_per_epoch

ESTIMATE = ["value", "low", "high"]


class EnsembleTrainer:
    """Draws one job's samples and networks from its seed, trains the networks, and runs them on the population."""

    def __init__(self, task: GeneralizationBounds, data: Dataset, scratch: Path, progress: Progress) -> None:
        self.task = task
        self.population = population_of(data, task.bounds.classes)
        self.sizes = sample_sizes(self.population, task.bounds.sizes)
        self.epochs = np.setdiff1d(log_spaced(task.epochs, task.measure.points), 0)  # Results are given at these.
        self.engine = task.make_engine(task.build_model(self.population), self.population, task.device)
        self.trainable = _trainable(self.engine.model)

        # An ensemble's cost, which scales the progress, is its number of networks times its sample size.
        self._total_cost = sum(task.ensemble_sizes) * sum(self.sizes)
        self._finished_costs: list[int] = []
        self._scratch = scratch
        self._progress = progress

    def draw_rows(self, count: int, *purpose: int | str) -> NDArray[np.uint32]:
        """Draw independent examples, with replacement. A smaller draw is the beginning of a larger one."""
        return stream(self.task.seed, *purpose).integers(len(self.population.inputs), size=count, dtype=np.uint32)

    def reference_rows(self, draw: int) -> NDArray[np.uint32]:
        """Return the rows that a population mean is taken over: all rows, or a random draw if there are too many."""
        if len(self.population.inputs) <= self.task.bounds.reference_rows:
            return np.arange(len(self.population.inputs), dtype=np.uint32)
        return self.draw_rows(self.task.bounds.reference_rows, "reference", draw)

    def draw_ensemble(self, samples: NDArray[np.uint32], *purpose: int | str) -> Ensemble:
        """Draw a network for each sample (network, example), with initial weights and batch order independent of it."""
        seed = int(stream(self.task.seed, *purpose).integers(2**63))
        return draw_ensemble(self.engine.model, seed, samples)

    def train(
        self,
        ensemble: Ensemble,
        optimizer: Optimizer,
        epochs: NDArray[np.int64],
        measure: Callable[[], ArrayLike],
    ) -> NDArray[np.float64]:
        """Train the ensemble in place, call ``measure`` after each of these epochs, and return (epoch, ...).

        Each ensemble of a job has its own checkpoint. A resumed job asks for the same ensembles in the same order, and
        gets the measurements of the finished ones at once.
        """
        examples = ensemble.samples.shape[1]
        batch = self.task.batch.within(examples)
        due_steps = epochs * steps_per_epoch(examples, batch)
        last_step = self.task.epochs * steps_per_epoch(examples, batch)
        optimizer = optimizer.for_run(last_step)

        identity = f"{self.engine.name} on {self.engine.device}"
        checkpoint = Checkpoint(self._scratch, identity, f"ensemble_{len(self._finished_costs)}")
        state = checkpoint.load() or {"measured": []}
        measured = list(state["measured"])
        if "parameters" in state:
            ensemble.restore(state)

        chunk_size = ChunkSize()
        while len(measured) < len(epochs):
            # Train for a chunk of steps towards the next measurement, or take that measurement if it is due.
            steps = min(due_steps[len(measured)] - ensemble.step, chunk_size.items)
            if steps:
                with chunk_size.timing(steps):
                    self.engine.advance(ensemble, optimizer, batch, steps=np.array([ensemble.step + steps]))
            else:
                measured.append(measure())

            # A bound is about every network that training can give, so a diverged network cannot be left out.
            if not np.isfinite(ensemble.parameters).all(where=self.trainable):
                raise UserError(f"Training diverged at n = {examples}. Lower optimizer.lr.")

            if checkpoint.due:
                checkpoint.save(ensemble.state() | {"measured": measured})
            cost = sum(self._finished_costs) + ensemble.samples.size * ensemble.step / last_step
            self._progress(cost / self._total_cost)

        checkpoint.save({"measured": measured})
        self._finished_costs.append(ensemble.samples.size)
        return np.array(measured, np.float64)

    def errors(self, predictions: NDArray[np.int32], rows: NDArray[np.uint32]) -> NDArray[np.float32]:
        """Return the chance that each prediction (network, row) is wrong: 0 or 1, unless labels are soft."""
        if self.population.soft:
            return 1 - self.population.targets[rows, predictions]

        return (predictions != self.population.labels[rows].astype(np.int32)).astype(np.float32)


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


def variable(values: ArrayLike, meaning: str, noise_dimension: str | None = None, units: str = "1") -> xr.DataArray:
    """Label an array (size, epoch, [noise,] estimate) as a variable of the results."""
    dimensions = ["size", "epoch", noise_dimension, "estimate"] if noise_dimension else ["size", "epoch", "estimate"]
    return xr.DataArray(values, dims=dimensions, attrs={"long_name": meaning, "units": units})


def over_networks(
    values: NDArray[np.float64],
    meaning: str,
    noise_dimension: str | None = None,
    statistic: Callable[..., Any] = np.mean,
) -> xr.DataArray:
    """Return a statistic of the networks, with its interval, as a variable of the results.

    ``values`` is (size, epoch, [noise,] ..., network). The statistic is given each cell's (..., network).
    """
    cells = values.shape[:3] if noise_dimension else values.shape[:2]

    intervals = [confidence_interval(values[cell], statistic) for cell in np.ndindex(cells)]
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
