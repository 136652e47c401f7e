"""The information-plane experiment: train an ensemble of networks, and measure snapshots of their weights.

``_train_and_measure`` is the experiment's loop. ``_measure_stored_weights`` measures an earlier job's snapshots again.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.plane import phases
from ibrun.plane.meter import Meter, Snapshots
from ibrun.plane.records import OVER_AN_EPOCH
from ibrun.plane.task import Plane, Setup
from ibrun.results.stored import RESULTS, check_weights, read_results, read_weights, weights_checksum
from ibrun.runner.checkpoint import Checkpoint, ChunkSize, Progress
from ibrun.runner.job import SCRATCH, Job
from ibrun.training.engine import Engine, Ensemble, GradientAccumulator, draw_ensemble, training_rows
from ibrun.training.schedule import nearest_epochs, steps_per_epoch

# A chunk's snapshots hold at most this many floats. Their gradient sums take four times as much memory.
_CHUNK_FLOATS = 2**22


def run(task: Plane, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Compute a plane job's results, by training or from the weights that ``job.source`` stored."""
    setup = task.set_up(data)
    if job.source is None:
        return _train_and_measure(task, job, setup, progress)
    return _measure_stored_weights(task, job, setup, job.source, progress)


def _train_and_measure(task: Plane, job: Job, setup: Setup, progress: Progress) -> xr.Dataset:
    """Train the ensemble and return its measurements. The weights are left in the job's scratch folder."""
    # Each network has its own training sample and its own initial weights.
    samples = np.stack([training_rows(setup.data, task.seed, i, setup.examples) for i in range(task.repeats)])
    ensemble = draw_ensemble(setup.model, task.seed, samples)
    engine = task.make_engine(setup.model, setup.data, task.device)
    meter = Meter(engine, setup, samples, task.seed)

    # The records and the weights grow on disk, so that an interrupted run can resume.
    measured_epochs = task.measured_epochs(setup)
    weight_epochs = task.weight_epochs(setup)
    checkpoint = Checkpoint(job.scratch, f"training by {engine.name} on {engine.device}")
    records = checkpoint.log("records", (len(measured_epochs), task.repeats), meter.record_type)
    weights = checkpoint.log("weights", (len(weight_epochs), *ensemble.parameters.shape), ensemble.parameters.dtype)

    # Train to the next snapshots, measure them, and store the records.
    for snapshots, kept_weights in _train_in_chunks(task, setup, engine, ensemble, checkpoint, progress):
        records.append(meter.measure(snapshots))
        weights.append(kept_weights)

    return meter.results(records.read(), measured_epochs).assign_attrs(
        weights_folder=".",
        weight_epochs=weight_epochs,
        weights_checksum=weights_checksum(job.scratch),
        split_by_input=1,
    )


def _train_in_chunks(
    task: Plane, setup: Setup, engine: Engine, ensemble: Ensemble, checkpoint: Checkpoint, progress: Progress
) -> Iterator[tuple[Snapshots, NDArray[np.float32]]]:
    """Train for about a second at a time, and yield the snapshots taken, with the weights to keep among them.

    The weights are (epoch, network, parameter). Training resumes from the checkpoint, which is saved between chunks,
    once the caller has stored what was yielded. Where the chunks end changes no result.
    """
    # A snapshot is taken at each epoch that is measured, or whose weights are kept.
    measured_epochs = task.measured_epochs(setup)
    weight_epochs = task.weight_epochs(setup)
    epochs = np.union1d(measured_epochs, weight_epochs)
    is_measured = np.isin(epochs, measured_epochs)
    is_kept = np.isin(epochs, weight_epochs)
    epoch_steps = steps_per_epoch(setup.examples, setup.batch)
    snapshot_steps = np.rint(epochs * epoch_steps).astype(np.int64)
    optimizer = task.optimizer.for_run(task.epochs * epoch_steps)

    # Gradients are accumulated from the start of the epoch that each snapshot ends, or lies in.
    epoch_starts = (snapshot_steps - 1) // epoch_steps * epoch_steps
    ends_an_epoch = (snapshot_steps % epoch_steps == 0) & (snapshot_steps > 0)

    done = 0  # snapshots
    running_sums = np.zeros((task.repeats, 2, setup.model.size))
    if state := checkpoint.load():
        ensemble.restore(state)
        done = int(state["done"])
        running_sums = state["running_sums"]

    training = ChunkSize(networks=task.repeats)
    measuring = _snapshot_chunk_size(task.repeats, setup)
    while done < len(epochs):
        # Train through the snapshots that this chunk reaches. If it reaches none, train towards the next one.
        last_step = ensemble.step + training.items
        count = np.count_nonzero(snapshot_steps[done : done + measuring.items] <= last_step)
        chunk = slice(done, done + count)
        steps = snapshot_steps[chunk] if count else np.array([last_step])
        accumulator = GradientAccumulator(epoch_starts[done : done + len(steps)], running_sums)
        with training.timing(int(steps[-1]) - ensemble.step):
            parameters = engine.advance(ensemble, optimizer, setup.batch, steps, accumulator)

        if count:
            accumulator.sums[:, ~ends_an_epoch[chunk]] = np.nan
            snapshots = Snapshots(parameters, np.flatnonzero(is_measured[chunk]), accumulator.sums)
            with measuring.timing(int(count)):
                yield snapshots, parameters[:, is_kept[chunk]].swapaxes(0, 1)
            done += int(count)

        if checkpoint.due:
            checkpoint.save(ensemble.state() | {"done": done, "running_sums": running_sums})

        # Progress is the share of the time, estimated at the latest speeds.
        seconds_done = ensemble.step * training.seconds_each + done * measuring.seconds_each
        seconds = int(snapshot_steps[-1]) * training.seconds_each + len(epochs) * measuring.seconds_each
        progress(seconds_done / seconds)


def _snapshot_chunk_size(networks: int, setup: Setup) -> ChunkSize:
    """Make the chunk size of snapshots, with a limit on how many are in memory together."""
    return ChunkSize(most=max(1, _CHUNK_FLOATS // (networks * setup.model.size)), networks=networks)


def _measure_stored_weights(task: Plane, job: Job, setup: Setup, source: Path, progress: Progress) -> xr.Dataset:
    """Measure the weights that the finished job in ``source`` stored."""
    if not (source / RESULTS).exists() or (source / SCRATCH).exists():
        raise UserError(f"It measures the weights of {source.name}, which did not finish.")
    check_weights(source, setup.model)
    trained = read_results(source)
    weights_folder = source / trained.attrs["weights_folder"]
    weight_epochs = trained.attrs["weight_epochs"]
    checksum = weights_checksum(weights_folder)

    # The networks are measured on the samples that they were trained on.
    by_input = bool(trained.attrs["split_by_input"])
    samples = np.stack([training_rows(setup.data, task.seed, i, setup.examples, by_input) for i in range(task.repeats)])
    meter = Meter(task.make_engine(setup.model, setup.data, task.device), setup, samples, task.seed)

    chosen = nearest_epochs(weight_epochs, task.measure.points)
    checkpoint = Checkpoint(job.scratch, f"measuring {checksum}")
    records = checkpoint.log("records", (len(chosen), task.repeats), meter.record_type)
    checkpoint.load()

    # Measure a chunk of the stored snapshots at a time.
    chunk_size = _snapshot_chunk_size(task.repeats, setup)
    while records.length < len(chosen):
        positions = chosen[records.length :][: chunk_size.items]
        with chunk_size.timing(len(positions)):
            records.append(meter.measure(Snapshots(read_weights(weights_folder).swapaxes(0, 1), positions)))
        if checkpoint.due:
            checkpoint.save({})
        progress(records.length / len(chosen))
    results = meter.results(records.read(), weight_epochs[chosen])

    # Only training can give the statistics over an epoch, so they are copied.
    for name in OVER_AN_EPOCH.keys() & trained.keys():
        results[name].values = trained[name].reindex(epoch=results.epoch).values

    # The transition depends on the training alone, so it must not move with the epochs that are measured here.
    if not results.epoch.equals(trained.epoch):
        transition = phases.transition(phases.prepared(trained)).reindex(network=results.network)
        results["training_transition"] = transition.assign_attrs(long_name="transition epoch of the measured training")

    return results.assign_attrs(
        weights_folder=Path(os.path.relpath(weights_folder.resolve(), job.folder.resolve())).as_posix(),
        weight_epochs=weight_epochs,
        weights_checksum=checksum,
        split_by_input=int(by_input),
    )
