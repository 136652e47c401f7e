"""The torch engine, which trains any model, objective and optimiser on any device, with autograd and ``torch.optim``.

It is the reference for the fused engine. Its rounding, its dropout and its noise can depend on ``repeats``.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.models.model import Model, Output
from ibrun.models.stacked_feedforward import StackedFeedforward, squared_example_norms
from ibrun.models.torch_seeding import seeded
from ibrun.seeding import stream
from ibrun.threads import parallel_map, thread_count
from ibrun.training.engine import (
    FEWEST_BATCHES,
    NO_ROWS,
    Engine,
    Ensemble,
    GradientAccumulator,
    Probe,
    draw_ensemble,
    fill_exact_std,
    fits_one_thread,
    is_large,
    row_spans,
)
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.schedule import steps_per_epoch
from ibrun.training.torch_trainer import TorchProblem, Trainer, flat_gradient

_GRADIENT_FLOATS = 2**23  # The gradients of the batches that are probed together hold at most this many floats.
_TRIAL_ROWS = 16
_TRIAL_STEPS = 8  # This many steps are enough for a CUDA graph to be captured and replayed.


class TorchEngine(Engine):
    """Stacks the networks' parameters into tensors, so that each call of torch serves them all."""

    name = "torch"

    def __init__(self, model: Model, data: Dataset, objective: Objective, device: str) -> None:
        self.model = model
        self.device = device
        self.variables = objective.variables
        self.problem = TorchProblem(model, data, objective, device)
        self._threads = threading.local()
        self._probing = threading.Lock()
        self._gpu_thread = ThreadPoolExecutor(1)

    def advance(
        self,
        ensemble: Ensemble,
        optimizer: Optimizer,
        batch: int,
        steps: NDArray[np.int64],
        accumulator: GradientAccumulator | None = None,
    ) -> NDArray[np.float32]:
        networks = len(ensemble.keys)
        accumulator = accumulator or GradientAccumulator.disabled(networks, len(steps))

        def train(part: slice, threads: int) -> NDArray[np.float32]:
            torch.set_num_threads(threads)

            # Each thread keeps its trainer, and so any CUDA graphs, from one call to the next.
            size = part.stop - part.start
            if getattr(self._threads, "job", None) != (optimizer, size):
                self._threads.trainer = Trainer(self.problem, optimizer, size)
                self._threads.job = (optimizer, size)
            return self._threads.trainer.advance(ensemble, part, batch, steps, accumulator)

        if self.problem.on_gpu or networks == 1 or not is_large(self.model, batch):
            threads = 1 if fits_one_thread(self.model, networks, batch) else thread_count()
            snapshots = train(slice(0, networks), threads)
        else:
            # A large network fills a core by itself and stays in its cache, so each is trained on its own.
            threads = 1 if self.problem.pure else thread_count()
            parts = [slice(network, network + 1) for network in range(networks)]
            mapping = parallel_map if self.problem.pure else map
            snapshots = np.concatenate(list(mapping(partial(train, threads=threads), parts)))
        ensemble.step = int(steps[-1])
        return snapshots

    def batches_per_epoch(self, examples: int, batch: int) -> int:
        return steps_per_epoch(self.problem.examples_used(examples, batch), batch)

    def probe(
        self,
        parameters: NDArray[np.float32],
        rows: NDArray[np.uint32],
        *,
        kept: range = NO_ROWS,
        examples: int = 0,
        batch: int = 1,
    ) -> Probe:
        if self.problem.on_gpu:
            # Each thread that probes holds activations and a cuBLAS workspace on the GPU, so only one does.
            return self._gpu_thread.submit(run_probe, self.problem, parameters, rows, kept, examples, batch).result()

        if self.problem.pure:
            torch.set_num_threads(thread_count() if threading.current_thread() is threading.main_thread() else 1)
            return run_probe(self.problem, parameters, rows, kept, examples, batch)

        with self._probing:  # A user's module and torch's random generator are not thread-safe.
            torch.set_num_threads(thread_count())
            return run_probe(self.problem, parameters, rows, kept, examples, batch)


def run_probe(
    problem: TorchProblem,
    parameters: NDArray[np.float32],
    rows: NDArray[np.uint32],
    kept: range,
    examples: int,
    batch: int,
) -> Probe:
    """Compute ``Engine.probe`` on this thread."""
    probe = Probe.empty(problem.model, len(parameters), len(rows), kept, problem.objective.variables)
    on_device = torch.as_tensor(rows.astype(np.int64), device=problem.device)
    spans = row_spans(len(rows), problem.rows_per_pass, examples, kept)
    stacked = problem.stacked
    square_sums = np.zeros_like(probe.gradient_std)
    exact = problem.pure and isinstance(stacked, StackedFeedforward)

    for snapshot, vector in enumerate(parameters):
        flat = torch.tensor(vector[None], device=problem.device)
        with nullcontext() if problem.pure else seeded(0, problem.device):
            for start, end in spans:
                part = on_device[None, start:end]
                if exact and start < examples:
                    output, gradient, squares = _exact_gradients(problem, flat, part)
                    probe.gradient_sum[snapshot] += gradient
                    square_sums[snapshot] += squares
                else:
                    with torch.no_grad():
                        inputs = problem.inputs(part)
                        output = stacked.forward(stacked.unflatten(flat), inputs, training=False, hidden=start in kept)
                _store_output(
                    probe, snapshot, slice(start, end), kept, problem.objective, output, problem.targets(part)
                )

            if examples and not exact:
                total, std = _sampled_gradients(problem, flat, on_device[:examples], batch)
                probe.gradient_sum[snapshot] = total
                probe.gradient_std[snapshot] = std

    if exact:
        fill_exact_std(probe, problem.model, square_sums, examples, batch)
    return probe


@torch.no_grad()
def _store_output(
    probe: Probe, snapshot: int, span: slice, kept: range, objective: Objective, output: Output, targets: Tensor
) -> None:
    """Copy one network's output on a span of the rows into the probe."""
    probe.losses[snapshot, span] = CrossEntropy().losses(output, targets)[0].numpy(force=True)
    probe.predictions[snapshot, span] = output.logits[0].argmax(-1).numpy(force=True)
    if span.start in kept:
        units = torch.cat([*output.hidden, output.logits.softmax(-1)], -1)[0]
        among_kept = slice(span.start - kept.start, span.stop - kept.start)
        probe.activations[snapshot, :, among_kept] = units.T.numpy(force=True)

        measured = objective.measure(output, targets)
        for name, values in probe.variables.items():
            values[snapshot, among_kept] = measured[name][0].numpy(force=True)


def _exact_gradients(
    problem: TorchProblem, flat: Tensor, rows: Tensor
) -> tuple[Output, NDArray[np.float32], NDArray[np.float32]]:
    """Return a feedforward network's output, Σ g over these examples, and each layer's Σ ‖g‖²."""
    stacked = problem.stacked
    assert isinstance(stacked, StackedFeedforward)
    flat = flat.detach().requires_grad_()
    with torch.enable_grad():
        trace = stacked.trace(stacked.unflatten(flat), problem.inputs(rows))
        loss = problem.objective.losses(trace.output, problem.targets(rows)).sum()
    gradient, *deltas = torch.autograd.grad(loss, [flat, *trace.pre_activations])

    squares = []
    for layer, inputs, delta in zip(stacked.layers, trace.inputs, deltas, strict=True):
        squares.append(squared_example_norms(layer, inputs[0].detach(), delta[0]))
    return trace.output, gradient[0].numpy(force=True), torch.stack(squares).numpy(force=True)


def _sampled_gradients(
    problem: TorchProblem, flat: Tensor, rows: Tensor, batch: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return Σ g over the training rows, and for each layer the standard deviation of a batch's gradient.

    This serves any model and objective, since it needs no per-example gradients. The rows are shuffled and go through
    in batches, in training mode. Copies of the network take several batches at once.
    """
    model = problem.model
    examples = len(rows)
    used = problem.examples_used(examples, batch)

    # A full batch has no variance, unless the model or the objective is random.
    if batch == examples:
        first = _mean_gradients(problem, flat, rows[None])[0]
        second = _mean_gradients(problem, flat, rows[None])[0]
        if np.array_equal(first, second, equal_nan=True):
            return examples * first.astype(np.float64), np.zeros(len(model.measured_layers))

    whole_batches = examples // batch
    passes = -(-FEWEST_BATCHES // whole_batches)
    together = max(1, min(problem.rows_per_pass // batch, _GRADIENT_FLOATS // model.size))

    whole_sum = np.zeros(model.size)  # This sums the whole batches' mean gradients.
    rest_sum = np.zeros(model.size)  # This sums the gradients of the examples that are left over.
    square_sum = np.zeros(len(model.measured_layers))
    for number in range(passes):
        order = rows[stream(0, "probe", number).permutation(examples)]
        for batches in order[: whole_batches * batch].view(-1, batch).split(together):
            gradients = _mean_gradients(problem, flat, batches)
            whole_sum += gradients.sum(0, dtype=np.float64)
            square_sum += np.square(model.weight_norms(gradients)).sum(0)
        rest = order[whole_batches * batch : used]
        if len(rest):
            rest_sum += len(rest) * _mean_gradients(problem, flat, rest[None])[0]

    # The variance is the mean over the whole batches of ‖g − ḡ‖², with ḡ the mean gradient of all the rows.
    mean = (batch * whole_sum + rest_sum) / (passes * used)
    whole_mean = whole_sum / (passes * whole_batches)
    within = square_sum / (passes * whole_batches) - model.weight_norms(whole_mean) ** 2
    variance = np.maximum(within, 0) + model.weight_norms(whole_mean - mean) ** 2
    return examples * mean, np.sqrt(variance)


def _mean_gradients(problem: TorchProblem, flat: Tensor, batches: Tensor) -> NDArray[np.float32]:
    """Return one network's mean gradient on each of the batches (batch, example), as (batch, parameter)."""
    tensors = problem.leaves(flat.expand(len(batches), -1))
    with torch.enable_grad():
        problem.losses(tensors, batches).mean(1).sum().backward()
    return flat_gradient(tensors).numpy(force=True)


def try_a_step(model: Model, data: Dataset, objective: Objective, optimizer: Optimizer, device: str) -> None:
    """Train two networks on a few rows, resume once and probe them, so that faulty code fails before any real work."""
    rows = np.linspace(0, data.n_train - 1, _TRIAL_ROWS).astype(int)
    few = replace(data, inputs=data.inputs[rows], targets=data.targets[rows], n_test=0)
    sample = np.arange(_TRIAL_ROWS, dtype=np.uint32)
    ensemble = draw_ensemble(model, seed=0, samples=np.stack([sample, sample]))
    engine = TorchEngine(model, few, objective, device)

    start = engine.probe(ensemble.parameters, sample, kept=range(_TRIAL_ROWS), examples=_TRIAL_ROWS, batch=_TRIAL_ROWS)
    if not np.isfinite(start.gradient_sum).all():
        raise UserError("The gradient of an untrained network is not finite. Check the model and the objective.")
    for step in (1, 2):
        engine.advance(ensemble, optimizer.for_run(2), _TRIAL_ROWS, np.array([step]))


def disagreement(device: str) -> float:
    """Train and probe briefly on this device and on the CPU, and return the largest relative difference, or NaN."""
    differences = []
    for result, reference in zip(_results(device), _results("cpu"), strict=True):
        differences.append(np.linalg.norm(result - reference) / np.linalg.norm(reference))
    return float(np.max(differences))


def _results(device: str) -> list[NDArray[np.floating]]:
    """Train two small convolutional networks on random images, and return how they moved and what a probe finds."""
    generator = stream(0, "trial")
    images = generator.standard_normal((64, 7 * 7), np.float32)
    targets = one_hot(generator.integers(2, size=len(images)), 2)
    data = Dataset(images, targets, ("0", "1"), image_shape=(1, 7, 7))
    network = Feedforward(channels=(2,), widths=(5,)).build(data)
    engine = TorchEngine(network, data, CrossEntropy(), device)
    rows = np.arange(len(images), dtype=np.uint32)

    results: list[NDArray[np.floating]] = []
    for optimizer in (SGD(lr=0.1), Adam(lr=0.01)):
        ensemble = draw_ensemble(network, seed=0, samples=np.stack([rows, rows]))
        start = ensemble.parameters.copy()
        engine.advance(ensemble, optimizer, _TRIAL_ROWS, np.array([_TRIAL_STEPS]))
        probe = engine.probe(ensemble.parameters, rows, kept=range(len(rows)), examples=len(rows), batch=_TRIAL_ROWS)
        results += [ensemble.parameters - start, probe.activations, probe.gradient_sum, probe.gradient_std]
    return results
