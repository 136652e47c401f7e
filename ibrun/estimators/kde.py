"""Pairwise-distance kernel bounds on the information in T = h + N(0, σ²I) (Kolchinsky & Tracey 2017).

The estimator comes first. The rest of the file sums Gaussian kernels over all pairs of points, on the CPU or a GPU.
The CPU code computes distances from differences, because the faster ‖a‖² + ‖b‖² − 2ab cancels badly in float32 when
the kernel is narrow.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting
from ibrun.simd.compiling import compile_kernel, python_kernel
from ibrun.simd.functions import exp
from ibrun.simd.vectors import (
    FLOAT,
    INDEX,
    LANES,
    REGISTERS,
    FloatPointer,
    Variable,
    Vectors,
    aligned_zeros,
    loop,
    round_up,
)

VARIANCE = 0.001  # Saxe et al. (2018) use this for the 12-bit task.
IMAGE_VARIANCE = 0.1  # Saxe et al. use this for MNIST.
MOST_ROWS = 200_000  # The time grows with the square of the rows.
_NEGLIGIBLE = 1e-12  # Points with less than this share of the largest weight are left out.

# One step compares a block of points, which fills a few vectors, with a few neighbours.
_BLOCK_VECTORS = REGISTERS // 8
_BLOCK_POINTS = _BLOCK_VECTORS * LANES
_BLOCK_OFFSETS = range(0, _BLOCK_POINTS, LANES)
_NEIGHBOURS = 4

_TINY = 1e-9  # A kernel this small counts as 0, since its fourth power would soon be denormal and slow.
_TORCH_PAIRS = 2**25  # Torch holds this many pairs of points in memory at once.


@dataclass(frozen=True, kw_only=True)
class KernelBounds(Estimator):
    """With U(c) = −avg_i log2 avg_j exp(−‖h_i − h_j‖²/(cσ²)), the bounds are U(8) ≤ I(X;T) ≤ U(2).

    From either bound, I(T;Y) ≈ U(all rows) − Σ_y p(y)·U(rows of class y), which is an estimate and not a bound.
    """

    name: ClassVar[str] = "kde"
    variables: ClassVar[dict[str, str]] = Estimator.variables | {
        "mi_xt_lower": "lower kernel bound on I(X;T); mi_xt is the upper",
        "mi_ty_lower": "I(T;Y) from the lower kernel bound",
    }

    variance: float | None = setting(
        None,
        f"a fixed σ² for the added noise; for kde, null is {IMAGE_VARIANCE} on images and else {VARIANCE}",
        between=(1e-18, 1e18),
    )

    def for_data(self, facts: DataFacts) -> Estimator:
        if self.variance is not None:
            return self
        return replace(self, variance=IMAGE_VARIANCE if facts.images else VARIANCE)

    def caption(self) -> str:
        return f"kernel upper bound, σ² = {self.variance or VARIANCE:g}"

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        if rows > MOST_ROWS:
            raise UserError(
                f"estimator=kde takes at most {MOST_ROWS:,} rows, not {rows:,}. "
                "Use measure.data=test with a larger sample.fraction."
            )

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        rows = len(labels.order)
        classes = _class_weights(labels)

        def estimate_one(points: NDArray[np.float32]) -> dict[str, float]:
            mi_xt = self._bounds(points, np.ones(rows), layer.device)
            mi_ty = mi_xt.copy()
            for members, weights in classes:
                mi_ty -= weights.sum() / rows * self._bounds(points[:, members], weights, layer.device)
            return {"mi_xt_lower": mi_xt[0], "mi_xt": mi_xt[1], "mi_ty_lower": mi_ty[0], "mi_ty": mi_ty[1]}

        return self.over_snapshots(layer.values, estimate_one)

    def _bounds(self, points: NDArray[np.float32], weights: NDArray[np.float64], device: str) -> NDArray[np.float64]:
        """Return (U(8), U(2)) in bits, for points (unit, point) of these weights."""
        present = weights > _NEGLIGIBLE * weights.max()
        weights = weights[present] / weights.max()
        scale = 1 / (8 * (self.variance or VARIANCE))
        sums = kernel_sums(points[:, present], weights.astype(np.float32), scale, device)
        return -(np.log2(sums / weights.sum()) * weights).sum(axis=1) / weights.sum()


def _class_weights(labels: Labels) -> list[tuple[NDArray[np.uint32], NDArray[np.float64]]]:
    """Return the rows of each class that occurs, with each row's p(y|x)."""
    if len(labels.soft):
        return [(labels.order, weights[labels.order]) for weights in labels.soft.T if weights.any()]
    classes = np.split(labels.order, labels.edges[1:-1])
    return [(members, np.ones(len(members))) for members in classes if len(members)]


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
        return _with_vectors(points, weights, scale).astype(np.float64)
    return with_torch(points, weights, scale, device).astype(np.float64)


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


def _gaussians(distances: list[Variable], negative_scale: Vectors) -> Iterator[tuple[Vectors, Vectors]]:
    """Write each neighbour's wide Gaussian, and its fourth power, which is a Gaussian of half the width."""
    exponents = Vectors.join([distance.value for distance in distances]) * negative_scale
    gaussians = exp(exponents, lowest=np.log(_TINY))
    for wide in gaussians.where(">", 2 * _TINY, gaussians, 0.0).split(_BLOCK_VECTORS):
        square = wide * wide
        yield wide, square * square


def _add_products(target: FloatPointer, gaussians: Vectors, weights: Vectors) -> None:
    """Add a block's weighted Gaussians to one vector in memory, lane by lane."""
    total = target.load()
    for gaussian, weight in zip(gaussians.split(1), weights.split(1), strict=True):
        total = gaussian.fma(weight, total)
    target.store(total)


def _write_sums(
    builder: ir.IRBuilder,
    points_address: ir.Value,
    weights_address: ir.Value,
    sums_address: ir.Value,
    scale_address: ir.Value,
    units: ir.Value,
    count: ir.Value,
) -> None:
    """Write the instructions that sum over all pairs of ``count`` points, a whole number of blocks.

    The kernel is symmetric, so a block is compared only with itself and later blocks, and each kernel value is added
    to the sums of both its points.
    """
    points = FloatPointer.at(builder, points_address)  # [block][unit][point]
    weights = FloatPointer.at(builder, weights_address)  # [point]
    sums = FloatPointer.at(builder, sums_address)  # [wide or narrow][point]
    mirrored_sums = sums.skip(count, 2)  # [point][wide or narrow][lane], over the points of earlier blocks
    negative_scale = FloatPointer.at(builder, scale_address)

    with loop(builder, count, _BLOCK_POINTS) as first_point:
        block = points.skip(first_point, units)
        with loop(builder, count, _BLOCK_POINTS, start=first_point) as first_neighbour:
            # Within one block both orders of each pair come up anyway, so nothing is mirrored.
            is_later = builder.icmp_signed(">", first_neighbour, first_point)
            mirrors = Vectors.scalar(builder, builder.uitofp(is_later, FLOAT))
            block_weights = weights.skip(first_point).load(_BLOCK_OFFSETS) * mirrors

            # Sum over one block of neighbours.
            block_sums = [_block_of_zeros(builder), _block_of_zeros(builder)]
            with loop(builder, _BLOCK_POINTS, _NEIGHBOURS) as within_block:
                neighbours = points.skip(first_neighbour, units).skip(within_block)
                distances = _squared_distances(block, neighbours, units)
                for number, both in enumerate(_gaussians(distances, negative_scale.broadcast())):
                    neighbour = builder.add(builder.add(first_neighbour, within_block), INDEX(number))
                    weight = weights.skip(neighbour).broadcast()
                    for kind, gaussian in enumerate(both):
                        block_sums[kind].value = gaussian.fma(weight, block_sums[kind].value)
                        neighbour_sum = mirrored_sums.skip(neighbour, 2 * LANES).skip(kind, LANES)
                        _add_products(neighbour_sum, gaussian, block_weights)

            # Adding to the totals once for each block keeps rounding errors small.
            for kind, block_sum in enumerate(block_sums):
                totals = sums.skip(kind, count).skip(first_point)
                totals.store(totals.load(_BLOCK_OFFSETS) + block_sum.value, _BLOCK_OFFSETS)


@cache
def _compiled_sums() -> Callable[..., None]:
    """Compile the sums when they are first needed."""
    return python_kernel(compile_kernel(_write_sums, variant=None))


def _with_vectors(points: NDArray[np.float32], weights: NDArray[np.float32], scale: float) -> NDArray[np.float32]:
    """Compute the sums with vector instructions."""
    units, count = points.shape

    # Fill the last block with points of zero weight.
    padded_count = round_up(count, _BLOCK_POINTS)
    padded_points = np.pad(points, ((0, 0), (0, padded_count - count)))
    padded_weights = np.pad(weights, (0, padded_count - count))
    blocks = aligned_zeros(units * padded_count).reshape(-1, units, _BLOCK_POINTS)
    blocks[:] = padded_points.reshape(units, -1, _BLOCK_POINTS).swapaxes(0, 1)

    sums = aligned_zeros(2 * padded_count * (1 + LANES))
    negative_scale = np.array([-scale], np.float32)
    addresses = [array.ctypes.data for array in (blocks, padded_weights, sums, negative_scale)]
    _compiled_sums()(*addresses, units, padded_count)

    from_later = sums[: 2 * padded_count].reshape(2, padded_count)
    from_earlier = sums[2 * padded_count :].reshape(padded_count, 2, LANES).sum(axis=2).T
    return (from_later + from_earlier)[:, :count]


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
