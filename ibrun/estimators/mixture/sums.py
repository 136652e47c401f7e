"""Evaluating every input's mixture of Gaussians at many points, with vector instructions.

A Gaussian is stored by the map z = At − b that whitens it, where A is diagonal or lower triangular. Its record holds
the logarithm of its density's peak, and then for each unit −b and that row of A.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.models.model import Gaussians
from ibrun.simd.compiling import compile_kernel, compiled, python_kernel
from ibrun.simd.functions import exp
from ibrun.simd.vectors import INDEX, LANES, FloatPointer, Variable, Vectors, aligned_zeros, loop, round_up

# One step evaluates a Gaussian at a block of points, which fills a few vectors.
_BLOCK_VECTORS = 4
_BLOCK_POINTS = _BLOCK_VECTORS * LANES
_BLOCK_OFFSETS = range(0, _BLOCK_POINTS, LANES)

LARGEST_EXPONENT = 60.0  # Densities stay within e^±60 of the reference, so that sums neither overflow nor are denormal.


class Mixtures(NamedTuple):
    """For each input, an equally weighted mixture of Gaussians. Densities leave out the factor (2π)^(−units/2)."""

    records: NDArray[np.float32]  # (row, Gaussian, its numbers)
    triangular: bool


def diagonal_mixtures(means: NDArray[np.float32], scales: NDArray[np.float32]) -> Mixtures:
    """Arrange Gaussians whose means are (unit, row, Gaussian), and whose standard deviations broadcast to that."""
    units, rows, count = means.shape
    records = np.empty((rows, count, 1 + 2 * units), np.float32)
    log_scales = np.broadcast_to(np.log(scales), (units, *scales.shape[1:]))
    records[..., 0] = -log_scales.sum(axis=0) - np.log(count)
    records[..., 1::2] = np.moveaxis(means / -scales, 0, -1)
    records[..., 2::2] = np.moveaxis(1 / scales, 0, -1)
    return Mixtures(records, triangular=False)


def single_gaussians(gaussians: Gaussians) -> Mixtures:
    """Arrange one Gaussian of any covariance for each input."""
    units, rows = gaussians.means.shape
    records = np.empty((rows, 1, 1 + units * (units + 3) // 2), np.float32)
    _whiten(np.ascontiguousarray(gaussians.means), np.ascontiguousarray(gaussians.covariances), records[:, 0])
    return Mixtures(records, triangular=True)


@compiled
def _whiten(means: NDArray[np.float64], covariances: NDArray[np.float64], records: NDArray[np.float32]) -> None:
    """Fill in each Gaussian's record. A is the inverse of the covariance's Cholesky factor, found by Gram–Schmidt.

    On thousands of small matrices this is several times faster than LAPACK's factorisation and inverse. A floor on each
    pivot also admits a covariance that rounding has made singular.
    """
    units, rows = means.shape
    inverse = np.zeros((units, units))
    for row in range(rows):
        log_peak = 0.0
        place = 1
        for i in range(units):
            # Subtract the regression of unit i on the earlier whitened units.
            for k in range(i + 1):
                inverse[i, k] = k == i
            variance = covariances[i, i, row]
            for j in range(i):
                factor = 0.0
                for k in range(j + 1):
                    factor += inverse[j, k] * covariances[i, k, row]
                variance -= factor**2
                for k in range(j + 1):
                    inverse[i, k] -= factor * inverse[j, k]

            # Scale the residual to a variance of 1.
            scale = np.sqrt(max(variance, 1e-12 * covariances[i, i, row]))
            log_peak -= np.log(scale)
            centre = 0.0
            for k in range(i + 1):
                inverse[i, k] /= scale
                centre += inverse[i, k] * means[k, row]
                records[row, place + 1 + k] = inverse[i, k]
            records[row, place] = -centre
            place += i + 2
        records[row, 0] = log_peak


def _squared_length(record: FloatPointer, block: FloatPointer, units: ir.Value, triangular: bool) -> Vectors:
    """Write ‖At − b‖² for one Gaussian and a block of points t."""
    builder = record.builder
    total = Variable(Vectors.constant(builder, 0.0, _BLOCK_VECTORS))
    with loop(builder, units) as unit:
        if triangular:
            # The units before this one take 2 + 3 + … + (unit + 1) numbers.
            numbers = record.skip(builder.lshr(builder.mul(unit, builder.add(unit, INDEX(3))), INDEX(1)))
            partial_sum = Variable(Vectors.join([numbers.broadcast(1)] * _BLOCK_VECTORS))
            with loop(builder, builder.add(unit, INDEX(1))) as term:
                coordinates = block.skip(term, _BLOCK_POINTS).load(_BLOCK_OFFSETS)
                partial_sum.value = coordinates.fma(numbers.skip(term).broadcast(2), partial_sum.value)
            whitened = partial_sum.value
        else:
            numbers = record.skip(unit, 2)
            coordinates = block.skip(unit, _BLOCK_POINTS).load(_BLOCK_OFFSETS)
            whitened = coordinates.fma(numbers.broadcast(2), numbers.broadcast(1))
        total.value = whitened.fma(whitened, total.value)
    return total.value


def _write_densities(
    triangular: bool,
    builder: ir.IRBuilder,
    records_address: ir.Value,
    block_address: ir.Value,
    densities_address: ir.Value,
    rows: ir.Value,
    count: ir.Value,
    units: ir.Value,
) -> None:
    """Write the instructions that evaluate all the mixtures, of ``count`` Gaussians each, at one block of points."""
    records = FloatPointer.at(builder, records_address)  # [row][Gaussian][number]
    block = FloatPointer.at(builder, block_address)  # [unit][point], and then the references
    densities = FloatPointer.at(builder, densities_address)  # [row][point]
    references = block.skip(units, _BLOCK_POINTS)
    if triangular:
        numbers = builder.lshr(builder.mul(units, builder.add(units, INDEX(3))), INDEX(1))
    else:
        numbers = builder.mul(units, INDEX(2))
    record_size = builder.add(numbers, INDEX(1))

    with loop(builder, rows) as row:
        density = Variable(Vectors.constant(builder, 0.0, _BLOCK_VECTORS))
        with loop(builder, count) as gaussian:
            record = records.skip(builder.add(builder.mul(row, count), gaussian), record_size)
            peak = record.broadcast() - references.load(_BLOCK_OFFSETS)
            exponent = _squared_length(record, block, units, triangular).fma(-0.5, peak)
            density.value = density.value + exp(exponent.at_least(-LARGEST_EXPONENT).at_most(LARGEST_EXPONENT))
        densities.skip(row, _BLOCK_POINTS).store(density.value, _BLOCK_OFFSETS)


@cache
def _compiled_densities(triangular: bool) -> Callable[..., None]:
    """Compile the sums when they are first needed."""

    def write(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        _write_densities(triangular, builder, *arguments)

    return python_kernel(compile_kernel(write, variant=triangular))


class Densities(NamedTuple):
    """The densities p(t|x) at some points t, divided by a reference. Each point was drawn from its own input x."""

    own: NDArray[np.float64]  # (point,): under the point's own input
    others: NDArray[np.float64]  # (class, point): Σ p(y|x)·p(t|x) over all the other inputs


def densities(
    mixtures: Mixtures,
    targets: NDArray[np.float32],
    points: NDArray[np.float32],
    owners: NDArray[np.int64],
    references: NDArray[np.float64],
) -> Densities:
    """Evaluate every input's mixture at every point.

    Args:
        mixtures: The mixture of each input.
        targets: p(y|x) as (row, class).
        points: The points t, as (unit, point).
        owners: The input from which each point was drawn.
        references: For each point, the logarithm of a density near the largest, by which its densities are divided.
    """
    rows, count, _ = mixtures.records.shape
    units, total = points.shape
    padded = np.zeros((units + 1, round_up(total, _BLOCK_POINTS)), np.float32)
    padded[:units, :total] = points
    padded[units, :total] = references

    kernel = _compiled_densities(mixtures.triangular)
    block = aligned_zeros((units + 1) * _BLOCK_POINTS).reshape(-1, _BLOCK_POINTS)
    values = aligned_zeros(rows * _BLOCK_POINTS).reshape(rows, _BLOCK_POINTS)
    result = Densities(np.empty(total), np.empty((targets.shape[1], total)))
    for start in range(0, total, _BLOCK_POINTS):
        block[:] = padded[:, start : start + _BLOCK_POINTS]
        kernel(mixtures.records.ctypes.data, block.ctypes.data, values.ctypes.data, rows, count, units)

        part = slice(start, start + _BLOCK_POINTS)
        columns = np.arange(len(owners[part]))
        result.own[part] = values[owners[part], columns]
        values[owners[part], columns] = 0
        result.others[:, part] = (targets.T @ values)[:, columns]
    return result
