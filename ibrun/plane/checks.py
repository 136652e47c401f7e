"""What is checked before a plane job starts: that it can be trained and measured, and what it will take."""

import numpy as np

from ibrun.datasets.split import repeated_test_rows
from ibrun.errors import UserError
from ibrun.estimators.estimator import check_sampling, split_layers
from ibrun.estimators.labels import arrange_labels
from ibrun.options.building import SOURCE
from ibrun.options.user_code import blaming
from ibrun.plane.meter import estimate_layers
from ibrun.plane.records import record_type
from ibrun.plane.task import Plane, Setup
from ibrun.results.stored import RESULTS, check_weights, read_results
from ibrun.runner.job import SCRATCH, Job
from ibrun.runner.resources import size_text
from ibrun.runner.task import BASE_MEMORY, Needs
from ibrun.seeding import stream
from ibrun.threads import thread_count
from ibrun.training.engine import is_large
from ibrun.training.fused.support import unsupported
from ibrun.training.objectives.vib import Vib

_FLOAT = 4  # bytes
_ENSEMBLE_COPIES = 24  # in memory: parameters, gradients, Adam's moments, snapshots, gradient sums and a checkpoint
_CHECKPOINT_COPIES = 7  # on disk: parameters, Adam's moments, and the gradient sums in double precision
_RECORD_COPIES = 4  # in memory, as records become a dataset and then a file
_ROW_BYTES = 24  # for each network and row: its number, class and group, and its place in the order of the labels
_MARGINAL_COPIES = 6  # of the tensor (row, component, dimension), in a forward and a backward pass
_TORCH_BYTES = 3e8  # taken by torch and its optimisers once they are imported
_FIGURE_BYTES = 2e6
_ANNOUNCED_BYTES = 1e9  # of weights
_TRIAL_ROWS = 500


def check_job(task: Plane, job: Job, setup: Setup) -> Needs:
    """Raise a UserError if the job cannot run, and estimate what it needs."""
    check_sampling(setup.estimator, setup.model.measured_layers)
    setup.estimator.check(setup.model.measured_layers, setup.measured_rows)
    _check_unseen_rows(setup)
    if SOURCE in job.settings["estimator"]:
        _try_estimator(setup)

    if setup.batch == 1 and not setup.model.stacked("cpu").trains_on_one_example:
        raise UserError("Batch normalisation cannot train on one example at a time. Use batch.size=2 or more.")
    task.check_training(setup.model, setup.data, task.device)
    if job.source and (job.source / RESULTS).exists() and not (job.source / SCRATCH).exists():
        if read_results(job.source).attrs["data_checksum"] != job.data_checksum:
            raise UserError("The data is not what these networks were trained on. Name the original dataset.path.")
        check_weights(job.source, setup.model)
    return _needs(task, setup, trains=job.source is None)


def _check_unseen_rows(setup: Setup) -> None:
    """Raise a UserError if bounds are wanted from a fixed test split that only repeats the training inputs."""
    data = setup.data
    if not (setup.estimator.gives_bounds and data.n_test and setup.examples == data.n_train):
        return
    if repeated_test_rows(data) == data.n_test:
        raise UserError(
            "Every test row repeats a training input, so none can give a bound on information. "
            "Give other test rows, or set measure.data=train for estimates that are no bounds."
        )


def _try_estimator(setup: Setup) -> None:
    """Run a user's estimator on made-up activations of each layer's width, so that a fault shows before training."""
    layers = setup.model.measured_layers
    generator = stream(0, "trial")
    rows = generator.permutation(len(setup.data.targets))[: min(_TRIAL_ROWS, setup.measured_rows)]
    block = generator.random((1, setup.model.unit_edges[-1], len(rows)), np.float32)
    records = np.empty(1, record_type(len(layers), setup.estimator))
    with blaming("A trial of the estimator"):
        labels = arrange_labels(setup.data.targets[rows])
        estimate_layers(records, setup.estimator, split_layers(block, layers, "cpu"), labels)


def _needs(task: Plane, setup: Setup, trains: bool) -> Needs:
    """Estimate the job's peak memory and disk space."""
    data = setup.data
    ensemble = _FLOAT * task.repeats * setup.model.size
    record = record_type(len(setup.model.measured_layers), setup.estimator).itemsize
    records = task.repeats * record * len(task.measured_epochs(setup))
    weights = ensemble * len(task.weight_epochs(setup)) if trains else 0

    soft_label_bytes = 8 * (len(data.classes) + 1) if data.soft else 0
    views = task.repeats * setup.rows * (_ROW_BYTES + soft_label_bytes)
    activations = thread_count() * 2 * _FLOAT * setup.model.unit_edges[-1] * setup.measured_rows
    activations += thread_count() * int(setup.estimator.memory(setup.model.measured_layers, setup.measured_rows))
    dataset = data.inputs.nbytes + data.targets.nbytes

    memory = BASE_MEMORY + dataset + _ENSEMBLE_COPIES * ensemble + _RECORD_COPIES * records + views + activations
    if task.engine == "torch" or unsupported(setup.model, task.objective, task.optimizer):
        memory += _TORCH_BYTES + _marginal_memory(task, setup)
    disk = weights + _CHECKPOINT_COPIES * ensemble + 2 * records + _FIGURE_BYTES
    notes = setup.estimator.notes()
    if weights > _ANNOUNCED_BYTES:
        notes.append(f"A job will write {size_text(weights)} of weights. Lower measure.points to keep fewer.")

    load = task.training_load(setup.model, data, task.device, setup.examples)
    return Needs(memory, disk, notes, cores=load.cores, seconds=load.seconds)


def _marginal_memory(task: Plane, setup: Setup) -> int:
    """Estimate the bytes that a bottleneck's learned marginal takes. It compares each row with every component."""
    if not isinstance(task.objective, Vib) or task.objective.marginal != "learned":
        return 0
    from ibrun.training.torch_trainer import TorchProblem

    model = setup.model
    probed_rows = min(TorchProblem(model, setup.data, task.objective, "cpu").rows_per_pass, setup.rows)
    trained_rows = setup.batch * (1 if is_large(model, setup.batch) else task.repeats)
    dimensions = model.measured_layers[-2].units
    return _MARGINAL_COPIES * _FLOAT * max(probed_rows, trained_rows) * task.objective.components * dimensions
