"""Running a generalisation-bounds job: planning the trials, training them in turn, and collecting the results."""

import json
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
import xarray as xr

from ibrun.bounds import guessing, langevin, neu, prediction
from ibrun.bounds.task import GeneralizationBounds
from ibrun.bounds.trials import ESTIMATE, Measured, Sampler, Trial
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.runner.checkpoint import Checkpoint, ChunkSize, Progress, State, Work, run_resumably
from ibrun.runner.job import Job
from ibrun.training.engine import Ensemble
from ibrun.training.schedule import steps_per_epoch

TRAINING_SHARE = 0.9  # of the progress bar; the rest is the bootstrap


class Method(NamedTuple):
    """A way of training and measuring networks, and the parts whose results come from those networks."""

    parts: set[str]
    trials: Callable[[Sampler], list[Trial]]
    collect: Callable[[Sampler, list[Measured]], xr.Dataset]


METHODS = (
    Method({"guessing"}, guessing.trials, guessing.collect),
    Method({"lipschitz", "variance"}, langevin.trials, langevin.collect),
    Method({"neu"}, neu.trials, neu.collect),
    Method({"prediction"}, prediction.trials, prediction.collect),
)


def run(task: GeneralizationBounds, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Compute a job's results, going on from the checkpoint in ``job.scratch`` if there is one."""
    sampler = Sampler(task, data)
    engine = f"{sampler.engine.name} on {sampler.engine.device}"

    # Plan the trials of every method that a chosen part needs.
    methods = [method for method in METHODS if method.parts.intersection(task.chosen.parts)]
    plans = [method.trials(sampler) for method in methods]
    trials = [trial for plan in plans for trial in plan]

    # Train and measure them.
    checkpoint = Checkpoint(job.scratch, f"trials by {engine}")
    work = Trials(sampler, trials, checkpoint)
    run_resumably(work, checkpoint, lambda fraction: progress(TRAINING_SHARE * fraction))

    # Hand each method the measurements of its own trials.
    measured = iter(work.measured())
    results = xr.Dataset(coords={"size": sampler.sizes, "epoch": sampler.epochs, "estimate": ESTIMATE})
    for number, (method, plan) in enumerate(zip(methods, plans, strict=True), start=1):
        own = list(islice(measured, len(plan)))
        results = results.merge(method.collect(sampler, own))
        progress(TRAINING_SHARE + (1 - TRAINING_SHARE) * number / len(methods))

    return results.assign_attrs(
        refused=json.dumps(task.chosen.refused),
        population_rows=len(sampler.population.inputs),
        exhaustive=int(sampler.population.exhaustive),
        networks=sum(trial.networks for trial in trials),
        engine=engine,
    )


class Trials(Work):
    """Trains the trials one after another, and logs the values of their measurements end to end."""

    def __init__(self, sampler: Sampler, trials: list[Trial], checkpoint: Checkpoint) -> None:
        self.sampler = sampler
        self.trials = trials
        self.log = checkpoint.log("measurements", (sum(trial.size for trial in trials),), np.dtype(np.float64))

        # Time goes roughly with the number of examples in an ensemble's epoch.
        costs = np.array([trial.networks * trial.examples for trial in trials])
        self.shares = costs / costs.sum()

        self.trials_done = 0
        self._start_trial()

    @property
    def finished(self) -> bool:
        return self.trials_done == len(self.trials)

    def advance(self) -> float:
        trial = self.trials[self.trials_done]
        measurement = trial.measurements[self.measurements_done]
        batch = self.sampler.task.batch.within(trial.examples)
        epoch_steps = steps_per_epoch(trial.examples, batch)

        # Train towards the next measurement, or take it if it is due.
        due_step = measurement.epoch * epoch_steps
        if self.ensemble.step < due_step:
            self._train(trial, batch, until=min(due_step, self.ensemble.step + self.pace.items))
        else:
            self.log.append(measurement.take(self.ensemble).astype(np.float64).ravel())
            self.measurements_done += 1

        within_trial = self.ensemble.step / (self.sampler.task.epochs * epoch_steps)
        fraction = self.shares[: self.trials_done].sum() + within_trial * self.shares[self.trials_done]

        if self.measurements_done == len(trial.measurements):
            self.trials_done += 1
            self._start_trial()
        return float(fraction)

    def state(self) -> State:
        return self.ensemble.state() | {"trials_done": self.trials_done, "measurements_done": self.measurements_done}

    def restore(self, state: State) -> None:
        self.trials_done = int(state["trials_done"])
        self._start_trial()
        self.ensemble.restore(state)
        self.measurements_done = int(state["measurements_done"])

    def measured(self) -> list[Measured]:
        """Return what each trial measured, once all are finished."""
        ends = np.cumsum([trial.size for trial in self.trials])
        values = np.split(self.log.read(), ends[:-1])
        return [trial.unpack(own) for trial, own in zip(self.trials, values, strict=True)]

    def _start_trial(self) -> None:
        """Draw the untrained ensemble of the next trial, if one is left."""
        self.measurements_done = 0
        self.pace = ChunkSize()
        if not self.finished:
            self.ensemble: Ensemble = self.trials[self.trials_done].start()

    def _train(self, trial: Trial, batch: int, until: int) -> None:
        """Train the ensemble until it has taken this many steps."""
        optimizer = trial.optimizer.for_run(self.sampler.task.epochs * steps_per_epoch(trial.examples, batch))
        with self.pace.timing(until - self.ensemble.step):
            self.sampler.engine.advance(self.ensemble, optimizer, batch, steps=np.array([until]))

        # A bound is about every network that training can give, so none can be left out.
        if not np.isfinite(self.ensemble.parameters).all(where=self.sampler.trainable):
            raise UserError(f"Training diverged at n = {trial.examples}. Lower optimizer.lr.")
