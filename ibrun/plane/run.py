"""Running a plane job: training and measuring in turn, or measuring the weights that another job kept."""

import os
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.plane import phases
from ibrun.plane.checks import check_weights
from ibrun.plane.meter import Meter
from ibrun.plane.records import OVER_AN_EPOCH, assemble, measurement_attributes
from ibrun.plane.task import Plane, Setup
from ibrun.results.stored import RESULTS, read_results, read_weights, weights_checksum
from ibrun.runner.checkpoint import Checkpoint, ChunkSize, Progress, State, Work, run_resumably
from ibrun.runner.job import SCRATCH, Job
from ibrun.training.engine import Tally, epoch_gradients
from ibrun.training.ensemble import Ensemble, draw_ensemble, training_rows
from ibrun.training.schedule import Epochs, nearest_epochs, steps_per_epoch

_WAITING_FLOATS = 2**22  # in the snapshots that wait to be measured; their tallies take four times the memory


def run_job(task: Plane, job: Job, setup: Setup, progress: Progress) -> xr.Dataset:
    """Compute a job's results."""
    engine = task.make_engine(setup.model, setup.data, task.device)

    # Stored weights are measured on the samples that they were trained on, and format 1 drew those row by row.
    source = _finished(job.source) if job.source else None
    by_input = source is None or bool(source.attrs.get("split_by_input", False))
    networks = range(task.repeats)
    samples = np.stack([training_rows(setup.data, task.seed, i, setup.examples, by_input) for i in networks])
    meter = Meter(engine, setup, samples, task.seed)

    if job.source is None:
        results = _train(task, job, meter, draw_ensemble(setup.model, task.seed, samples), progress)
    else:
        results = _measure_again(task, job, meter, job.source, progress)

    results.attrs["split_by_input"] = int(by_input)
    results.attrs["engine"] = f"{engine.name} on {engine.device}"
    results.attrs |= measurement_attributes(
        setup.estimator,
        measured_on="test" if setup.estimator.gives_bounds else setup.measured_on,
        measured_rows=len(meter.scored_rows(meter.views[0])),
        examples=setup.examples,
        batch=setup.batch,
        exhaustive=setup.data.exhaustive and setup.measured_on == "all",
    )
    return results


def _finished(source: Path) -> xr.Dataset:
    """Return the results of the job whose weights are to be measured."""
    if not (source / RESULTS).exists() or (source / SCRATCH).exists():
        raise UserError(f"It measures the weights of {source.name}, which did not finish.")
    return read_results(source)


def _train(task: Plane, job: Job, meter: Meter, ensemble: Ensemble, progress: Progress) -> xr.Dataset:
    """Train the ensemble, and leave its weights in the job's scratch folder."""
    checkpoint = Checkpoint(job.scratch, f"training by {meter.engine.name} on {meter.engine.device}")
    training = Training(task, meter, ensemble, checkpoint)
    run_resumably(training, checkpoint, progress)

    results = _as_results(training.records.read(), task.measured_epochs(meter.setup), meter)
    checksum = weights_checksum(job.scratch)
    kept_epochs = task.weight_epochs(meter.setup)
    return results.assign_attrs(weights_folder=".", weight_epochs=kept_epochs, weights_checksum=checksum)


def _measure_again(task: Plane, job: Job, meter: Meter, source: Path, progress: Progress) -> xr.Dataset:
    """Measure the weights of the finished job in ``source``."""
    check_weights(source, meter.setup.model)
    trained = read_results(source)
    source = source / trained.attrs["weights_folder"]
    kept_epochs = trained.attrs["weight_epochs"]
    chosen = nearest_epochs(kept_epochs, task.measure.points)
    checksum = weights_checksum(source)

    checkpoint = Checkpoint(job.scratch, f"measuring {checksum}")
    measuring = Measuring(meter, source, chosen, checkpoint)
    run_resumably(measuring, checkpoint, progress)

    results = _as_results(measuring.records.read(), kept_epochs[chosen], meter)
    for name in OVER_AN_EPOCH.keys() & trained.keys():
        results[name].values = trained[name].reindex(epoch=results.epoch).values

    # The transition depends on the training alone, so it must not move with the epochs that are measured here.
    if not results.epoch.equals(trained.epoch):
        transition = phases.transition(phases.prepared(trained)).reindex(network=results.network)
        results["training_transition"] = transition.assign_attrs(long_name="transition epoch of the measured training")

    place = Path(os.path.relpath(source.resolve(), job.folder.resolve())).as_posix()
    return results.assign_attrs(weights_folder=place, weight_epochs=kept_epochs, weights_checksum=checksum)


def _as_results(records: NDArray[np.void], epochs: Epochs, meter: Meter) -> xr.Dataset:
    layers = meter.setup.model.measured_layers
    return assemble(
        records,
        epochs,
        layers,
        meter.estimator,
        meter.ceilings(),
        objective_variables=meter.engine.variables,
        label_entropies=meter.label_entropies(),
    )


def _measuring_pace(meter: Meter) -> ChunkSize:
    """Make the pace of snapshots, with a limit on those that are in memory together."""
    networks = len(meter.views)
    return ChunkSize(most=max(1, _WAITING_FLOATS // (networks * meter.setup.model.size)), networks=networks)


class Training(Work):
    """Trains from snapshot to snapshot. A snapshot is measured, or kept as weights, or both."""

    def __init__(self, task: Plane, meter: Meter, ensemble: Ensemble, checkpoint: Checkpoint) -> None:
        self.task = task
        self.meter = meter
        self.ensemble = ensemble

        measured_epochs = task.measured_epochs(meter.setup)
        kept_epochs = task.weight_epochs(meter.setup)
        epochs = np.union1d(measured_epochs, kept_epochs)
        epoch_steps = steps_per_epoch(meter.setup.examples, meter.setup.batch)
        self.snapshot_steps = np.rint(epochs * epoch_steps).astype(np.int64)
        self.is_measured = np.isin(epochs, measured_epochs)
        self.is_kept = np.isin(epochs, kept_epochs)
        self.optimizer = task.optimizer.for_run(task.epochs * epoch_steps)
        self.done = 0  # snapshots

        # Gradients are tallied from the start of the epoch that each snapshot ends, or lies in.
        self.tally_starts = (self.snapshot_steps - 1) // epoch_steps * epoch_steps
        self.ends_an_epoch = (self.snapshot_steps % epoch_steps == 0) & (self.snapshot_steps > 0)
        self.running_sums = np.zeros((len(ensemble.keys), 2, meter.setup.model.size))

        parameters = ensemble.parameters
        self.records = checkpoint.log("records", (int(self.is_measured.sum()), len(parameters)), meter.record_type)
        self.weights = checkpoint.log("weights", (int(self.is_kept.sum()), *parameters.shape), parameters.dtype)
        self.training_pace = ChunkSize(networks=len(parameters))
        self.measuring_pace = _measuring_pace(meter)

    @property
    def finished(self) -> bool:
        return self.done == len(self.snapshot_steps)

    def advance(self) -> float:
        # Take the snapshots that lie within reach, or if the next is far, just train towards it.
        reach = self.ensemble.step + self.training_pace.items
        near = self.snapshot_steps[self.done :][: self.measuring_pace.items]
        near = near[near <= reach]
        stops = near if len(near) else np.array([reach])
        tally = Tally.from_steps(self.tally_starts[self.done :][: len(stops)], self.running_sums)
        batch = self.meter.setup.batch
        with self.training_pace.timing(int(stops[-1]) - self.ensemble.step):
            snapshots = self.meter.engine.advance(self.ensemble, self.optimizer, batch, stops, tally)

        # Measure them, and keep their weights.
        if len(near):
            taken = slice(self.done, self.done + len(near))
            with self.measuring_pace.timing(len(near)):
                self.records.append(self._measure(snapshots, tally, taken))
            self.weights.append(snapshots[:, self.is_kept[taken]].swapaxes(0, 1))
            self.done += len(near)

        whole = self._seconds(int(self.snapshot_steps[-1]), len(self.snapshot_steps))
        return self._seconds(self.ensemble.step, self.done) / whole

    @np.errstate(all="ignore")  # a diverged network's sums overflow
    def _measure(self, snapshots: NDArray[np.float32], tally: Tally, taken: slice) -> NDArray[np.void]:
        """Return the records of those snapshots that are measured, with the statistics of the epochs that they end."""
        setup = self.meter.setup
        is_measured = self.is_measured[taken]
        records = self.meter.measure(snapshots[:, is_measured])

        batches = self.meter.engine.batches_per_epoch(setup.examples, setup.batch)
        gradients = epoch_gradients(setup.model, tally.sums[:, is_measured].swapaxes(0, 1), batches)
        is_known = self.ends_an_epoch[taken][is_measured, None, None] & np.isfinite(records["weight_norm"])
        records["epoch_grad_mean"] = np.where(is_known, gradients.mean, np.nan)
        records["epoch_grad_std"] = np.where(is_known, gradients.std, np.nan)
        return records

    def _seconds(self, steps: int, snapshots: int) -> float:
        """Estimate the time of so many steps and snapshots, at the latest speeds."""
        return steps * self.training_pace.seconds_each + snapshots * self.measuring_pace.seconds_each

    def state(self) -> State:
        return self.ensemble.state() | {"done": self.done, "running_sums": self.running_sums}

    def restore(self, state: State) -> None:
        self.ensemble.restore(state)
        self.done = int(state["done"])
        self.running_sums = state["running_sums"]


class Measuring(Work):
    """Measures stored weights, at the ``chosen`` positions among their epochs."""

    def __init__(self, meter: Meter, source: Path, chosen: NDArray[np.int64], checkpoint: Checkpoint) -> None:
        self.meter = meter
        self.source = source
        self.chosen = chosen
        self.records = checkpoint.log("records", (len(chosen), len(meter.views)), meter.record_type)
        self.pace = _measuring_pace(meter)

    @property
    def finished(self) -> bool:
        return self.records.length == len(self.chosen)

    def advance(self) -> float:
        positions = self.chosen[self.records.length :][: self.pace.items]
        with self.pace.timing(len(positions)):
            snapshots = read_weights(self.source)[positions].swapaxes(0, 1)
            self.records.append(self.meter.measure(snapshots))
        return self.records.length / len(self.chosen)
