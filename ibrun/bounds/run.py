"""Running a generalisation-bounds job."""

import json

import xarray as xr

from ibrun.bounds.gradients import neu_bound, sgld_bounds
from ibrun.bounds.guessing import guessing_game
from ibrun.bounds.prediction import prediction_bounds
from ibrun.bounds.task import GeneralizationBounds
from ibrun.bounds.trainer import ESTIMATE, EnsembleTrainer
from ibrun.datasets.dataset import Dataset
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import Job


def run(task: GeneralizationBounds, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Compute each chosen part, going on from the checkpoints in ``job.scratch`` if there are any."""
    trainer = EnsembleTrainer(task, data, job.scratch, progress)
    parts = task.chosen.parts

    results = xr.Dataset(coords={"size": trainer.sizes, "epoch": trainer.epochs, "estimate": ESTIMATE})
    if "guessing" in parts:
        results = results.merge(guessing_game(trainer))
    if "lipschitz" in parts or "variance" in parts:
        results = results.merge(sgld_bounds(trainer))
    if "neu" in parts:
        results = results.merge(neu_bound(trainer))
    if "prediction" in parts:
        results = results.merge(prediction_bounds(trainer))

    return results.assign_attrs(
        refused=json.dumps(task.chosen.refused),
        population_rows=len(trainer.population.inputs),
        exhaustive=int(trainer.population.exhaustive),
        networks=len(trainer.sizes) * sum(task.ensemble_sizes),
        engine=f"{trainer.engine.name} on {trainer.engine.device}",
    )
