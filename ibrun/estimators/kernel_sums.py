"""Sums of Gaussian kernels over all pairs of points, in blocks, on the CPU or a GPU.

On the CPU, distances come from differences. The faster ‖a‖² + ‖b‖² − 2ab cancels badly in float32 when the Gaussian
is narrow.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.simd.compiling import compile_kernel, python_kernel
from ibrun.simd.functions import exp
from ibrun.simd.vectors import INDEX, LANES, REGISTERS, FloatPointer, Variable, Vectors, aligned_zeros, loop, round_up

# One step compares a block of points, which fills a few vectors, with a few neighbours.
_BLOCK_VECTORS = REGISTERS // 8
_BLOCK_POINTS = _BLOCK_VECTORS * LANES
_BLOCK_OFFSETS = range(0, _BLOCK_POINTS, LANES)
_NEIGHBOURS = 4

_TINY = 1e-9  # a Gaussian this small counts as 0, since its fourth power would soon be denormal and slow
_TORCH_PAIRS = 2**25  # pairs of points that torch holds in memory at once


def _block_of_zeros(builder: ir.IRBuilder) -> Variable:
    """Start a running sum for each point of a block."""
    return Variable(Vectors.constant(builder, 0.0, _BLOCK_VECTORS))


def _squared_distances(block: FloatPointer, neighbours: FloatPointer, units: ir.Value) -> list[Variable]:
    """Write the squared distances from a block's points to each of a few neighbours."""
    builder = block.builder
    distances = [_block_of_zeros(builder) for _ in range(_NEIGHBOURS)]
    with loop(builder, builder.mul(units, INDEX(_BLOCK_POINTS)), _BLOCK_POINTS) as unit_offset:
        coordinates = block.skip(unit_offset).load(_BLOCK_OFFSETS)
        for neighbour, distance in enumerate(distances):
            difference = coordinates - neighbours.skip(unit_offset).broadcast(neighbour)
            distance.value = difference.fma(difference, distance.value)
    return distances


def _gaussian(exponent: Vectors) -> Vectors:
    """Write exp(exponent), with tiny results set to 0."""
    gaussian = exp(exponent.at_least(np.log(_TINY)))
    return gaussian.where(">", 2 * _TINY, gaussian, 0.0)


def _write_sums(
    builder: ir.IRBuilder,
    points_address: ir.Value,
    weights_address: ir.Value,
    sums_address: ir.Value,
    scale_address: ir.Value,
    units: ir.Value,
    count: ir.Value,
) -> None:
    """Write the instructions that sum over all pairs of ``count`` points, a whole number of blocks."""
    points = FloatPointer.at(builder, points_address)  # [block][unit][point]
    weights = FloatPointer.at(builder, weights_address)  # [point]
    sums = FloatPointer.at(builder, sums_address)  # [wide or narrow][point]
    negative_scale = FloatPointer.at(builder, scale_address)

    with loop(builder, count, _BLOCK_POINTS) as first_point:
        block = points.skip(first_point, units)
        with loop(builder, count, _BLOCK_POINTS) as first_neighbour:
            # Sum over one block of neighbours. The fourth power of a Gaussian is a Gaussian of half its width.
            wide_sum = _block_of_zeros(builder)
            narrow_sum = _block_of_zeros(builder)
            with loop(builder, _BLOCK_POINTS, _NEIGHBOURS) as within_block:
                neighbours = points.skip(first_neighbour, units).skip(within_block)
                for neighbour, distance in enumerate(_squared_distances(block, neighbours, units)):
                    gaussian = _gaussian(distance.value * negative_scale.broadcast())
                    weight = weights.skip(first_neighbour).skip(within_block).broadcast(neighbour)
                    square = gaussian * gaussian
                    wide_sum.value = gaussian.fma(weight, wide_sum.value)
                    narrow_sum.value = (square * square).fma(weight, narrow_sum.value)

            # Adding to the totals once for each block keeps rounding errors small.
            for row, block_sum in enumerate((wide_sum, narrow_sum)):
                totals = sums.skip(row, count).skip(first_point)
                totals.store(totals.load(_BLOCK_OFFSETS) + block_sum.value, _BLOCK_OFFSETS)


@cache
def _compiled_sums() -> Callable[..., None]:
    """Compile the sums when they are first needed."""
    return python_kernel(compile_kernel(_write_sums, variant=None))


def _on_cpu(points: NDArray[np.float32], weights: NDArray[np.float32], scale: float) -> NDArray[np.float32]:
    """Compute the sums with vector instructions."""
    units, count = points.shape

    # Fill the last block with points that weigh nothing.
    padded_count = round_up(count, _BLOCK_POINTS)
    padded_points = np.pad(points, ((0, 0), (0, padded_count - count)))
    padded_weights = np.pad(weights, (0, padded_count - count))
    blocks = aligned_zeros(units * padded_count).reshape(-1, units, _BLOCK_POINTS)
    blocks[:] = padded_points.reshape(units, -1, _BLOCK_POINTS).swapaxes(0, 1)

    sums = np.zeros((2, padded_count), np.float32)
    negative_scale = np.array([-scale], np.float32)
    addresses = [array.ctypes.data for array in (blocks, padded_weights, sums, negative_scale)]
    _compiled_sums()(*addresses, units, padded_count)
    return sums[:, :count]


def with_torch(
    points: NDArray[np.float32], weights: NDArray[np.float32], scale: float, device: str
) -> NDArray[np.float32]:
    """Compute the sums as matrix products, which a GPU is built for. Float64 absorbs the cancellation."""
    import torch

    rows = torch.as_tensor(points.T, device=device).double()
    rows = rows - rows.mean(0)
    row_weights = torch.as_tensor(weights, device=device).double()

    sums = []
    for block in rows.split(max(1, _TORCH_PAIRS // len(rows))):
        gaussians = torch.cdist(block, rows).square_().mul_(-scale).exp_()
        sums.append(torch.stack([gaussians @ row_weights, gaussians.pow(4) @ row_weights]))
    return torch.cat(sums, dim=1).float().numpy(force=True)


def kernel_sums(
    points: NDArray[np.float32], weights: NDArray[np.float32], scale: float, device: str
) -> NDArray[np.float64]:
    """Sum, for each point i, the Gaussians k_ij = exp(−scale·‖h_i − h_j‖²) over all points j.

    Args:
        points: The points h, as (unit, point).
        weights: The weight w of each point.
        scale: The factor of the squared distance.
        device: ``"cpu"``, or the name of a torch device.

    Returns:
        An array (2, point) of Σ_j w_j·k_ij and Σ_j w_j·k_ij⁴.
    """
    if device == "cpu":
        return _on_cpu(points, weights, scale).astype(np.float64)
    return with_torch(points, weights, scale, device).astype(np.float64)
