"""The job that sets bounds from mutual information beside the true generalisation gap."""

import json
from itertools import islice
from types import ModuleType

import numpy as np
import xarray as xr

from ibrun.bounds import guessing, langevin, neu, prediction
from ibrun.bounds.conditions import choose_parts
from ibrun.bounds.estimates import ESTIMATE
from ibrun.bounds.population import overlap_note, population_of, sample_sizes
from ibrun.bounds.sampler import Sampler
from ibrun.bounds.trials import Measured, Trial
from ibrun.config.bounds import BoundsConfig, Part
from ibrun.config.network import Network, build_network
from ibrun.config.schema import Config
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.store.journal import Journal
from ibrun.studies.job import Job, Needs, Progress
from ibrun.studies.pacing import Pace
from ibrun.training.choice import make_engine

# Each module has trials(sampler), and collect(sampler, their readings).
_MODULES: dict[Part, ModuleType] = {
    Part.guessing: guessing,
    Part.lipschitz: langevin,
    Part.variance: langevin,
    Part.neu: neu,
    Part.prediction: prediction,
}
_TRAINING_SHARE = 0.9  # of the progress bar; the rest is the bootstrap


def _set_up(config: Config, data: Dataset) -> tuple[BoundsConfig, Dataset, Network]:
    if config.bounds is None:
        raise UserError("task=generalization_bounds lacks its settings. Use experiment=generalization_bounds.")
    rows = population_of(data, config.bounds.classes)
    network = build_network(config.architecture, rows.inputs.shape[1], len(rows.classes), rows.image_shape)
    return config.bounds, rows, network


def check(job: Job, data: Dataset) -> Needs:
    bounds, rows, network = _set_up(job.config, data)
    parts, refused = choose_parts(bounds, job.config.optimizer)
    counts = {Part.guessing: bounds.game_networks, Part.prediction: bounds.coin_draws}
    networks, examples = (
        max(counts.get(part, job.config.repeats) for part in parts),
        max(sample_sizes(rows, bounds.sizes)),
    )
    state = 4.0 * networks * network.size
    memory = 4e8 + data.inputs.nbytes + 2 * rows.inputs.nbytes + 12 * state + 100.0 * networks * examples
    notes = [f"The {part} bound is refused. {reason}" for part, reason in refused.items()]
    note = overlap_note(rows, examples)
    if note:
        notes.append(note)
    return Needs(memory, 6 * state + 1e7, notes)


def run(job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    config = job.config
    bounds, rows, network = _set_up(config, data)
    parts, refused = choose_parts(bounds, config.optimizer)
    engine = make_engine(
        network, rows, config.batch.within(max(sample_sizes(rows, bounds.sizes))), config.engine, config.device
    )
    sampler = Sampler(config, bounds, rows, engine)
    plans = {_MODULES[part]: _MODULES[part].trials(sampler) for part in parts}
    trials = [trial for plan in plans.values() for trial in plan]
    readings = iter(run_trials(sampler, trials, Journal(job.folder), lambda done: progress(_TRAINING_SHARE * done)))
    results = xr.Dataset(coords={"size": sampler.sizes, "epoch": sampler.epochs, "estimate": ESTIMATE})
    for number, (module, plan) in enumerate(plans.items(), 1):
        results = results.merge(module.collect(sampler, list(islice(readings, len(plan)))))
        progress(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * number / len(plans))
    results = results.drop_vars([f"{part}_bound" for part in Part if part not in parts], errors="ignore")
    results.attrs = {
        "refused": json.dumps(refused),
        "population_rows": len(rows.inputs),
        "exhaustive": int(rows.exhaustive),
        "networks": sum(trial.networks for trial in trials),
        "engine": f"{engine.name} on {engine.device}",
    }
    return results


def run_trials(sampler: Sampler, trials: list[Trial], journal: Journal, progress: Progress) -> list[Measured]:
    """Every trial's readings, with a checkpoint every few seconds."""
    ends = np.cumsum([trial.size for trial in trials])
    log = journal.log("readings", (int(ends[-1]),), np.dtype(np.float64))
    work = np.cumsum([0] + [trial.networks * trial.examples for trial in trials])
    saved = journal.restored
    for number, trial in islice(enumerate(trials), int(saved.get("trial", 0)), None):
        ensemble, done, pace = trial.start(), 0, Pace(1)
        if saved:
            ensemble.restore(saved)
            done, saved = int(saved["done"]), {}
        while done < len(trial.measurements):
            measurement = trial.measurements[done]
            if ensemble.epoch < measurement.epoch:
                stops, _ = pace.next_stops(ensemble.epoch, np.array([measurement.epoch]))
                with pace.epochs.timing(int(stops[-1]) - ensemble.epoch):
                    sampler.engine.advance(
                        ensemble, trial.optimizer, sampler.config.batch.within(trial.examples), stops
                    )
                if not np.isfinite(ensemble.parameters).all():
                    raise UserError(f"Training diverged at n = {trial.examples}. Lower optimizer.lr.")
            else:
                log.append(measurement.take(ensemble).astype(np.float64).ravel())
                done += 1
            journal.checkpoint(ensemble.state() | {"trial": number, "done": done})
            progress(np.interp(number + ensemble.epoch / sampler.config.epochs, range(len(work)), work) / work[-1])
    numbers = np.split(np.load(log.path), ends[:-1])
    return [trial.unpack(own) for trial, own in zip(trials, numbers, strict=True)]
