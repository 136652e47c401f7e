"""The loops around the kernel: batches, optimiser steps and probes. They are compiled once, for all shapes.

Where ``draws`` or ``noise`` is None, Numba does not compile the code that uses it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.simd.compiling import FLUSH_DENORMALS, call_kernel, compiled, copy_vector, inlined, swap_float_mode
from ibrun.simd.random import fill_dropout_factors, fill_normals
from ibrun.simd.vectors import FLOAT_BYTES, LANES, round_up
from ibrun.training.fused.tile import BACKWARD, COUNT_BITS, FORWARD, LOSS, NORMS, PAIR, Tile
from ibrun.training.optimizers.adam import BETAS, EPSILON
from ibrun.training.optimizers.optimizer import rate_factor
from ibrun.training.randomness import batch_order, langevin_noise, layer_noise_seeds

Singles = NDArray[np.float32]
Rows = NDArray[np.uint32]

_BYTES = 4  # A float and a row's number both have this size.
PROBE_KEY = np.uint64(0)  # This key seeds the noise and the dropout in a probe.

_rate_factor = inlined(rate_factor)


class Draws(NamedTuple):
    """One thread's memory for the noise and dropout masks of a network's hidden units."""

    units: int
    has_noise: bool
    dropout: float
    noise_row: int  # The noise starts at this row of the scratch memory, and the dropout masks at the next field's.
    factor_row: int
    seeds: NDArray[np.uint32]  # (2, example)
    numbers: NDArray[np.float32]  # (unit, example), for an even number of units


def allocate_draws(tile: Tile) -> Draws | None:
    """Allocate one thread's memory for a tile's draws, if the network has noise or dropout."""
    network = tile.network
    if not network.is_random:
        return None

    units = network.unit_edges[-2]
    return Draws(
        units=units,
        has_noise=network.noise > 0,
        dropout=float(network.dropout),
        noise_row=tile.output_row(0),
        factor_row=tile.slope_row(0),
        seeds=np.empty((2, tile.examples), np.uint32),
        numbers=np.empty((round_up(units, 2), tile.examples), np.float32),
    )


@inlined
def _copy_to_scratch(draws: Draws, vectors: int, scratch: NDArray[np.float32], first_row: int) -> None:
    """Copy each unit's numbers to its row of the scratch memory."""
    source = np.int64(draws.numbers.ctypes.data)
    target = np.int64(scratch.ctypes.data)
    for vector in range(vectors):
        for unit in range(draws.units):
            place = unit * draws.numbers.shape[1] + vector * LANES
            row = vector * scratch.shape[1] + first_row + unit
            copy_vector(source + FLOAT_BYTES * place, target + FLOAT_BYTES * LANES * row)


@compiled
def draw(
    draws: Draws,
    scratch: NDArray[np.float32],
    key: np.uint64,
    step: int,
    rows: NDArray[np.uint32],
    count: int,
    training: bool,
) -> None:
    """Put the noise and the dropout masks of the first ``count`` ``rows`` in the scratch memory, for a forward pass.

    The count is rounded up to whole pairs of vectors, which the kernel reads.
    """
    vectors = -(-count // (PAIR * LANES)) * PAIR
    examples = vectors * LANES
    layer_noise_seeds(key, step, rows[:examples], draws.seeds)

    if draws.has_noise:
        fill_normals(draws.seeds, examples, draws.numbers)
        _copy_to_scratch(draws, vectors, scratch, draws.noise_row)

    if draws.dropout:
        share = draws.dropout if training else 0.0
        fill_dropout_factors(draws.seeds, examples, share, draws.numbers)
        _copy_to_scratch(draws, vectors, scratch, draws.factor_row)


class Workspace(NamedTuple):
    """A kernel with its data and one thread's memory."""

    kernel: int  # This is the address of the machine code.
    table: Singles  # (row, column): inputs, then targets
    scratch: Singles  # (vector, row, lane)
    gradient: Singles  # The parameters' gradient is followed by one squared norm for each layer.


class UpdateRule(NamedTuple):
    """An optimiser's settings, with 0 for what is switched off."""

    adam: bool
    lr: float
    schedule: int
    schedule_steps: int
    momentum: float
    weight_decay: float  # This decay is added to the gradient.
    decoupled_decay: float  # This decay is AdamW's.
    clip: float
    noise: float


class NetworkState(NamedTuple):
    """One network's parameters, optimiser state and training sample."""

    parameters: Singles
    moments: Singles  # (2, parameter): Adam's running means of the gradient and of its square, or SGD's velocity
    sample: Rows
    order: Rows  # Training shuffles this ``padded`` copy of the sample.
    key: np.uint64


class SnapshotBuffers(NamedTuple):
    """The snapshot steps, and one network's parts of the snapshots and of the ``GradientAccumulator``."""

    steps: NDArray[np.int64]
    snapshots: Singles  # (snapshot, parameter)
    sum_starts: NDArray[np.int64]
    running_sums: NDArray[np.float64]  # (2, parameter)
    sums: NDArray[np.float64]  # (snapshot, 2, parameter)


class ProbeLayout(NamedTuple):
    """The roles of a probe's rows, and the position of the units in the scratch memory."""

    spans: NDArray[np.int64]  # (span, 2): the start and end of each tile of rows
    examples: int  # Gradients are summed over this many leading rows, and dropout applies to those alone.
    draw: int  # This counter selects the noise and the dropout masks.
    first_kept: int
    first_unit_row: int
    classes: int


def padded(rows: Rows) -> Rows:
    """Lengthen rows with zeros. The kernel reads whole pairs of vectors, though it ignores what is past the count."""
    return np.concatenate([rows, np.zeros(PAIR * LANES, np.uint32)], dtype=np.uint32)


@inlined
def _run_kernel(work: Workspace, parameters: Singles, rows: Rows, start: int, count: int, passes: int) -> None:
    """Run these passes on ``count`` of the rows, from ``start`` on."""
    arguments = (
        np.int64(parameters.ctypes.data),
        np.int64(work.table.ctypes.data),
        np.int64(rows.ctypes.data) + _BYTES * start,
        np.int64(work.scratch.ctypes.data),
        np.int64(work.gradient.ctypes.data),
        (passes << COUNT_BITS) + count,
    )
    call_kernel(work.kernel, arguments)


@inlined
def _gradient_scale(gradient: Singles, size: int, count: int, clip: float) -> np.float32:
    """Return the factor that turns a gradient summed over ``count`` examples into their clipped mean."""
    if not clip:
        return np.float32(1 / count)
    square = np.float32(0)
    for i in range(size):
        square += gradient[i] * gradient[i]
    return np.float32(min(1 / count, clip / np.sqrt(square)))


@inlined
def _accumulate(sums: NDArray[np.float64], gradient: Singles, count: int, is_first: bool) -> None:
    """Add a batch's mean gradient and its square to the sums, which the first batch starts anew."""
    share = 1 / count
    for i in range(sums.shape[1]):
        mean = share * gradient[i]
        sums[0, i] = mean if is_first else sums[0, i] + mean
        sums[1, i] = mean * mean if is_first else sums[1, i] + mean * mean


@inlined
def _sgd_step(parameters: Singles, gradient: Singles, scale: np.float32, lr: float, rule: UpdateRule) -> None:
    """Step against the gradient, and clear it."""
    rate = np.float32(lr)
    decay = np.float32(rule.weight_decay)
    for i in range(len(parameters)):
        parameters[i] -= rate * (scale * gradient[i] + decay * parameters[i])
        gradient[i] = 0


@inlined
def _momentum_step(
    parameters: Singles, moments: Singles, gradient: Singles, scale: np.float32, lr: float, rule: UpdateRule
) -> None:
    """Add the gradient to the velocity, step against that, and clear the gradient."""
    rate = np.float32(lr)
    decay = np.float32(rule.weight_decay)
    momentum = np.float32(rule.momentum)
    for i in range(len(parameters)):
        velocity = momentum * moments[0, i] + (scale * gradient[i] + decay * parameters[i])
        moments[0, i] = velocity
        gradient[i] = 0
        parameters[i] -= rate * velocity


@inlined
def _adam_step(
    parameters: Singles, moments: Singles, gradient: Singles, scale: np.float32, step: int, lr: float, rule: UpdateRule
) -> None:
    """Take Adam's step number ``step``, counted from 1, and clear the gradient."""
    decay = np.float32(rule.weight_decay)
    rate = np.float32(lr / (1 - BETAS[0] ** float(step)))
    correction = np.float32(1 / np.sqrt(1 - BETAS[1] ** float(step)))
    for i in range(len(parameters)):
        g = scale * gradient[i] + decay * parameters[i]
        first = moments[0, i] + np.float32(1 - BETAS[0]) * (g - moments[0, i])
        second = np.float32(BETAS[1]) * moments[1, i] + np.float32(1 - BETAS[1]) * g * g
        moments[0, i] = first
        moments[1, i] = second
        gradient[i] = 0
        parameters[i] -= rate * first / (np.sqrt(second) * correction + np.float32(EPSILON))


@compiled
def train(
    work: Workspace,
    draws: Draws | None,
    noise: Singles | None,
    network: NetworkState,
    rule: UpdateRule,
    batch: int,
    step: int,
    buffers: SnapshotBuffers,
) -> None:
    """Train one network that has taken ``step`` steps up to each of the snapshot steps.

    ``noise`` is memory for a step's Langevin noise, if the optimiser adds any.
    """
    float_mode = swap_float_mode(FLUSH_DENORMALS)
    parameters = network.parameters
    examples = len(network.sample)
    tile = len(work.scratch) * LANES
    order = network.order

    epoch, position = divmod(step, -(-examples // batch))
    start = position * batch
    shuffled_epoch = -1
    for number in range(len(buffers.steps)):
        sum_start = buffers.sum_starts[number]
        while step < buffers.steps[number]:
            if batch < examples and shuffled_epoch != epoch:
                batch_order(network.sample, network.key, epoch, order)
                shuffled_epoch = epoch

            # Sum the gradient over the batch, a tile at a time.
            end = min(start + batch, examples)
            for first in range(start, end, tile):
                count = min(tile, end - first)
                if draws is not None:
                    draw(draws, work.scratch, network.key, step, order[first:], count, training=True)
                _run_kernel(work, parameters, order, first, count, FORWARD | BACKWARD)
            if step >= sum_start:
                _accumulate(buffers.running_sums, work.gradient, end - start, step == sum_start)

            # Update the parameters.
            lr = rule.lr * _rate_factor(rule.schedule, step, rule.schedule_steps)
            step += 1
            scale = _gradient_scale(work.gradient, len(parameters), end - start, rule.clip)
            if rule.decoupled_decay:
                kept_share = np.float32(1 - lr * rule.decoupled_decay)
                for i in range(len(parameters)):
                    parameters[i] *= kept_share
            if rule.adam:
                _adam_step(parameters, network.moments, work.gradient, scale, step, lr, rule)
            elif rule.momentum:
                _momentum_step(parameters, network.moments, work.gradient, scale, lr, rule)
            else:
                _sgd_step(parameters, work.gradient, scale, lr, rule)
            if noise is not None:
                langevin_noise(network.key, step, noise)
                for i in range(len(parameters)):
                    parameters[i] += np.float32(rule.noise) * noise[i]

            start = end
            if end == examples:
                start = 0
                epoch += 1

        for i in range(len(parameters)):
            buffers.snapshots[number, i] = parameters[i]
        for power in range(2):
            for i in range(buffers.running_sums.shape[1]):
                buffers.sums[number, power, i] = buffers.running_sums[power, i]
    swap_float_mode(float_mode)


@inlined
def _unpack(scratch: Singles, row: int, count: int, out: Singles, start: int) -> None:
    """Copy the first ``count`` examples of a scratch row to ``out``, from ``start`` on."""
    for vector in range(count // LANES):
        source = np.int64(scratch.ctypes.data) + _BYTES * LANES * (vector * scratch.shape[1] + row)
        target = np.int64(out.ctypes.data) + _BYTES * (start + vector * LANES)
        copy_vector(source, target)
    for i in range(count - count % LANES, count):
        out[start + i] = scratch[i // LANES, row, i % LANES]


@inlined
def _predict(scratch: Singles, first_row: int, classes: int, predicted: NDArray[np.int32], spare: Singles) -> None:
    """Find each example's most probable class. ``spare`` is (2, example) of memory to work in."""
    best = spare[0]
    probability = spare[1]
    for k in range(classes):
        _unpack(scratch, first_row + k, len(predicted), probability, 0)
        for i in range(len(predicted)):
            better = (k == 0) | (probability[i] > best[i])
            predicted[i] = k if better else predicted[i]
            best[i] = probability[i] if better else best[i]


@compiled
def probe(
    work: Workspace,
    draws: Draws | None,
    snapshots: Singles,
    rows: Rows,
    layout: ProbeLayout,
    activations: Singles,
    losses: Singles,
    predictions: NDArray[np.int32],
    gradient_sums: NDArray[np.float64],
    spare: Singles,
) -> None:
    """Fill in a probe's arrays.

    ``gradient_sums`` gets Σ g, followed by each layer's Σ ‖g‖². ``spare`` is (2, example) of memory to work in.
    """
    float_mode = swap_float_mode(FLUSH_DENORMALS)
    _, units, kept = activations.shape
    loss_row = layout.first_unit_row + units

    for snapshot in range(len(snapshots)):
        parameters = snapshots[snapshot]
        totals = gradient_sums[snapshot]
        for number in range(len(layout.spans)):
            start = layout.spans[number, 0]
            count = layout.spans[number, 1] - start

            # Run the forward pass, and copy out what the tile holds. A row has the same draws in every snapshot.
            needs_gradient = start < layout.examples
            if draws is not None:
                draw(draws, work.scratch, PROBE_KEY, layout.draw, rows[start:], count, training=needs_gradient)
            _run_kernel(work, parameters, rows, start, count, FORWARD | LOSS)
            position = start - layout.first_kept
            if 0 <= position < kept:
                for unit in range(units):
                    _unpack(work.scratch, layout.first_unit_row + unit, count, activations[snapshot, unit], position)
            _unpack(work.scratch, loss_row, count, losses[snapshot], start)
            predicted = predictions[snapshot, start : start + count]
            _predict(work.scratch, loss_row - layout.classes, layout.classes, predicted, spare)

            # Run the backward pass on the training rows, and add up in double precision.
            if needs_gradient:
                _run_kernel(work, parameters, rows, start, count, BACKWARD | NORMS)
                for i in range(len(totals)):
                    totals[i] += work.gradient[i]
                    work.gradient[i] = 0
    swap_float_mode(float_mode)
