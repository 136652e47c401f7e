"""Running frozen networks in torch, for their activations, losses and gradients."""

from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.models.model import Output
from ibrun.models.stacked_feedforward import StackedFeedforward, squared_example_norms
from ibrun.models.torch_seeding import seeded
from ibrun.seeding import stream
from ibrun.training.engine import FEWEST_BATCHES, Probe, fill_exact_std, row_spans
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective
from ibrun.training.torch_problem import Problem, flat_gradient

_GRADIENT_FLOATS = 2**23  # in the gradients of the batches that go through together


def run_probe(
    problem: Problem, parameters: NDArray[np.float32], rows: NDArray[np.uint32], kept: range, examples: int, batch: int
) -> Probe:
    """Do what ``Engine.probe`` promises."""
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
                _store(probe, snapshot, slice(start, end), kept, problem.objective, output, problem.targets(part))

            if examples and not exact:
                total, std = _batch_gradients(problem, flat, on_device[:examples], batch)
                probe.gradient_sum[snapshot] = total
                probe.gradient_std[snapshot] = std

    if exact:
        fill_exact_std(probe, problem.model, square_sums, examples, batch)
    return probe


@torch.no_grad()
def _store(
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
    problem: Problem, flat: Tensor, rows: Tensor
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
    for layer, inputs, delta in zip(stacked.network.layers, trace.inputs, deltas, strict=True):
        squares.append(squared_example_norms(layer, inputs[0].detach(), delta[0]))
    return trace.output, gradient[0].numpy(force=True), torch.stack(squares).numpy(force=True)


def _batch_gradients(
    problem: Problem, flat: Tensor, rows: Tensor, batch: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return Σ g over the training rows, and each layer's spread of a batch's gradient, for any model and objective.

    The rows are shuffled and go through in training mode, in batches, as they do in training. Copies of the network
    take several batches at once.
    """
    model = problem.model
    examples = len(rows)
    used = problem.examples_used(examples, batch)

    # A full batch has no spread, unless the model or the objective is random.
    if batch == examples:
        first = _mean_gradients(problem, flat, rows[None])[0]
        second = _mean_gradients(problem, flat, rows[None])[0]
        if np.array_equal(first, second, equal_nan=True):
            return examples * first.astype(np.float64), np.zeros(len(model.measured_layers))

    whole_batches = examples // batch
    passes = -(-FEWEST_BATCHES // whole_batches)
    together = max(1, min(problem.rows_per_pass // batch, _GRADIENT_FLOATS // model.size))

    whole_sum = np.zeros(model.size)  # of the whole batches' mean gradients
    rest_sum = np.zeros(model.size)  # of the gradients of the examples that are left over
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

    # The mean over the whole batches of ‖g − ḡ‖², with ḡ the mean gradient of all the rows.
    mean = (batch * whole_sum + rest_sum) / (passes * used)
    whole_mean = whole_sum / (passes * whole_batches)
    within = square_sum / (passes * whole_batches) - model.weight_norms(whole_mean) ** 2
    variance = np.maximum(within, 0) + model.weight_norms(whole_mean - mean) ** 2
    return examples * mean, np.sqrt(variance)


def _mean_gradients(problem: Problem, flat: Tensor, batches: Tensor) -> NDArray[np.float32]:
    """Return one network's mean gradient on each of the batches (batch, example), as (batch, parameter)."""
    tensors = problem.leaves(flat.expand(len(batches), -1))
    with torch.enable_grad():
        problem.losses(tensors, batches).mean(1).sum().backward()
    return flat_gradient(tensors).numpy(force=True)
