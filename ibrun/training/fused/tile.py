"""A tile of examples: the layout of its scratch memory, and the loops over it from which the kernel is written.

A tile is the group of examples that one call of the kernel handles. Each example has a SIMD lane of its own, so one
vector holds one unit's values for LANES examples.

Code that takes a ``Writer`` runs once, and writes instructions. A Python loop there is unrolled, except that ``loop``,
``blocks`` and the generators that use them write a loop that runs in the kernel.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.models.feedforward import Network
from ibrun.models.layers import KERNEL, PADDING, STRIDE, Layer, convolved
from ibrun.simd.vectors import (
    INDEX,
    INT32,
    LANES,
    FloatPointer,
    Index,
    IndexTable,
    Vectors,
    aligned_zeros,
    loop,
    round_up,
    transpose,
)

PAIR = 2  # This many vectors of examples share each load of a weight.

# A call of the kernel asks for its passes with these bits.
FORWARD = 1  # Compute the activations and the output's deltas.
LOSS = 2  # With FORWARD, compute each example's loss as well.
BACKWARD = 4  # Compute the gradient from what FORWARD left.
NORMS = 8  # With BACKWARD, compute the squared norms of the per-example gradients as well.

COUNT_BITS = 16  # A call's last argument is its passes, shifted by this many bits, plus its number of examples.

_WIDE = 32  # From this many units, a layer fills its vectors well on every processor.


def is_wide(layer: Layer) -> bool:
    """Say whether a layer's gradient is summed with units in the lanes, for which its deltas are transposed."""
    return layer.image is None and layer.fan_out >= _WIDE


@dataclass(frozen=True)
class Tile:
    """Scratch memory as [vector][row][lane], with one example in each lane.

    The rows are the inputs, the targets, every layer's units, and the loss. A layer's deltas are the derivatives of
    the loss by its pre-activations. The output's deltas take the place of the targets, and each hidden layer's deltas
    take the place of its activations. The hidden units' slopes follow, if their outputs do not determine them.
    Last come spare rows for one wide layer at a time. Before the forward pass, the hidden units' rows hold any noise,
    as standard normal numbers, and their slopes' rows hold any dropout masks.
    """

    # This many examples amortise the sums over each gradient's lanes, and still fit in the cache.
    examples: ClassVar[int] = 256

    network: Network
    has_sparse_inputs: bool = False  # If the first layer skips zeros, a list of the nonzero inputs follows the rows.

    @cached_property
    def features(self) -> int:
        """The number of inputs."""
        return self.network.layers[0].input_channels * self.network.layers[0].pixels

    @cached_property
    def classes(self) -> int:
        """The number of outputs."""
        return self.network.layers[-1].fan_out

    @property
    def columns(self) -> int:
        """The length of a row of the data table: inputs and targets, in whole vectors."""
        return round_up(self.features + self.classes, LANES)

    @property
    def target_row(self) -> int:
        """The first row of the targets."""
        return self.features

    def output_row(self, layer: int) -> int:
        """Find the first row of a layer's activations."""
        return self.features + self.classes + self.network.unit_edges[layer]

    def input_row(self, layer: int) -> int:
        """Find the first row of what a layer reads."""
        if layer == 0:
            return 0
        return self.output_row(layer - 1)

    def delta_row(self, layer: int) -> int:
        """Find the first row of a layer's deltas."""
        if layer == len(self.network.layers) - 1:
            return self.target_row
        return self.output_row(layer)

    @property
    def loss_row(self) -> int:
        """The row of the loss, which follows the last layer's."""
        return self.output_row(len(self.network.layers))

    @property
    def keeps_slopes(self) -> bool:
        """Whether the forward pass stores the activation function's slopes, which noise or dropout would hide."""
        return self.network.activation.with_slope is not None or self.network.is_random

    def slope_row(self, layer: int) -> int:
        """Find the first row of a hidden layer's slopes, if they are kept."""
        return self.loss_row + 1 + self.network.unit_edges[layer]

    @property
    def spare_row(self) -> int:
        """The first of the rows that hold a wide layer's partial sums, or its transposed deltas."""
        slopes = self.network.unit_edges[-2] if self.keeps_slopes else 0
        return self.loss_row + 1 + slopes

    @cached_property
    def rows(self) -> int:
        """The number of rows. It is made odd, so that one row's vectors fall into different cache sets."""
        widest = max((layer.fan_out for layer in self.network.layers if is_wide(layer)), default=0)
        return (self.spare_row + round_up(widest, LANES)) | 1

    @property
    def most_entries(self) -> int:
        """The room in the list of nonzero inputs, where the bias counts as an input."""
        return self.examples * (self.features + 1) if self.has_sparse_inputs else 0

    def allocate(self) -> NDArray[np.float32]:
        """Allocate one thread's scratch memory."""
        row_floats = self.examples * self.rows
        list_floats = 2 * self.most_entries + self.features + 2  # values, examples, and where each feature starts
        return aligned_zeros(row_floats + list_floats)[:row_floats].reshape(-1, self.rows, LANES)


def row(scratch: FloatPointer, count: Index, stride: int = 1) -> FloatPointer:
    """Point ``count`` times ``stride`` rows further on in the scratch memory."""
    return scratch.skip(count, stride * LANES)


def row_offsets(count: int, stride: int = 1) -> range:
    """List the offsets of ``count`` rows, ``stride`` rows apart, for one vector of examples."""
    return range(0, count * stride * LANES, stride * LANES)


def even_size(total: int, most: int) -> int:
    """Find the block size that covers ``total`` most evenly with the fewest blocks of at most ``most``."""
    block_count = math.ceil(total / most)
    return math.ceil(total / block_count)


class Writer:
    """Writes instructions that work on one tile."""

    def __init__(self, tile: Tile, builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        self.tile = tile
        self.builder = builder
        self.layers = tile.network.layers

        # Unpack the kernel's arguments.
        parameters, table, rows, scratch, gradient, request = arguments
        self.parameters = FloatPointer.at(builder, parameters)
        self.table = FloatPointer.at(builder, table)
        self.scratch = FloatPointer.at(builder, scratch)
        self.gradient = FloatPointer.at(builder, gradient)
        self.table_rows = builder.inttoptr(rows, INT32.as_pointer())
        self.passes = builder.lshr(request, INDEX(COUNT_BITS))
        self.count = builder.and_(request, INDEX(2**COUNT_BITS - 1))

        # The kernel works on whole pairs of vectors, so it rounds the number of examples up.
        pair_examples = PAIR * LANES
        self.padded_count = builder.and_(builder.add(self.count, INDEX(pair_examples - 1)), INDEX(-pair_examples))

    def if_asked(self, flag: int) -> AbstractContextManager[None]:
        """Make what the ``with`` block writes run only if the call asks for this pass."""
        asked = self.builder.icmp_unsigned("!=", self.builder.and_(self.passes, INDEX(flag)), INDEX(0))
        return self.builder.if_then(asked)

    def each_example(self, vectors: int) -> Iterator[tuple[ir.Value, FloatPointer]]:
        """Loop over the tile, this many vectors at a time, yielding the first example's number and its scratch."""
        with loop(self.builder, self.padded_count, vectors * LANES) as first_example:
            yield first_example, self.scratch.skip(first_example, self.tile.rows)

    def each_lane(self) -> Iterator[tuple[ir.Value, FloatPointer]]:
        """Loop over the examples one by one, yielding each one's lane and the scratch of its vector."""
        builder = self.builder
        with loop(builder, self.count, LANES) as first_example:
            left = builder.sub(self.count, first_example)
            filled_lanes = builder.select(builder.icmp_signed("<", left, INDEX(LANES)), left, INDEX(LANES))
            with loop(builder, filled_lanes) as lane:
                yield lane, self.scratch.skip(first_example, self.tile.rows)

    def transpose_to_spare_rows(self, first_row: int, units: int) -> None:
        """Copy a layer's rows to the spare rows in squares of LANES units, with examples and units swapped."""
        for _, scratch in self.each_example(1):
            with loop(self.builder, units, LANES) as first_unit:
                square = row(row(scratch, first_row), first_unit).load(row_offsets(LANES))
                row(row(scratch, self.tile.spare_row), first_unit).store(transpose(square), row_offsets(LANES))

    def pair_offsets(self, rows: int = 1, stride: int = 1) -> list[int]:
        """List the offsets of several rows, ``stride`` rows apart, for a pair of vectors of examples."""
        next_vector = self.tile.rows * LANES
        return [offset + vector * next_vector for offset in row_offsets(rows, stride) for vector in range(PAIR)]

    def zeros(self, count: int) -> Vectors:
        """Make ``count`` registers of zeros."""
        return Vectors.constant(self.builder, 0.0, count)

    def quantized_inputs(self, inputs: Vectors, layer: int) -> Vectors:
        """Round a layer's inputs, if the network is quantised. Scratch keeps them unrounded, for their slope."""
        if layer == 0:
            return inputs
        return self.tile.network.quantize(inputs)


class Connection(NamedTuple):
    """A convolution connects a *position* of its output to a *pixel* of its input through a *tap* of its filter.

    All three are numbered row by row. Along each connection, a matrix maps the input's channels to the output's. A
    dense layer is the case of a single connection.
    """

    position: Index
    pixel: Index
    tap: Index


def _list_connections(height: int, width: int) -> NDArray[np.int64]:
    """List a convolution's connections as rows of (position, pixel, tap). Those into the padding are left out."""
    y, x, tap_y, tap_x = np.indices((convolved(height), convolved(width), KERNEL, KERNEL))
    pixel_y = STRIDE * y + tap_y - PADDING
    pixel_x = STRIDE * x + tap_x - PADDING
    is_inside = (pixel_y >= 0) & (pixel_y < height) & (pixel_x >= 0) & (pixel_x < width)

    position = y * convolved(width) + x
    pixel = pixel_y * width + pixel_x
    tap = tap_y * KERNEL + tap_x
    return np.stack([position, pixel, tap], axis=-1)[is_inside]


class Connections:
    """A layer's connections, in groups that share a position, a pixel or a tap."""

    def __init__(self, builder: ir.IRBuilder, layer: Layer, by: Literal["position", "pixel", "tap"]) -> None:
        self.builder = builder
        self.is_dense = layer.image is None
        if layer.image is None:
            return

        _, height, width = layer.image
        connections = _list_connections(height, width)
        groups = connections[:, Connection._fields.index(by)]
        self.group_count = {"position": layer.positions, "pixel": layer.pixels, "tap": layer.taps}[by]
        group_sizes = np.bincount(groups, minlength=self.group_count)

        self.starts = IndexTable(builder, np.r_[0, np.cumsum(group_sizes)])
        in_order = connections[np.argsort(groups, kind="stable")]
        self.columns = [IndexTable(builder, column) for column in in_order.T]

    def each_group(self) -> Iterator[Index]:
        """Loop over the groups, yielding the position, pixel or tap that each one shares."""
        if self.is_dense:
            yield 0
            return
        with loop(self.builder, self.group_count) as group:
            yield group

    def each_in(self, group: Index) -> Iterator[Connection]:
        """Loop over the connections of one group."""
        if self.is_dense:
            yield Connection(position=0, pixel=0, tap=0)
            return
        start = self.starts[group]
        stop = self.starts[self.builder.add(group, INDEX(1))]
        with loop(self.builder, stop, start=start) as number:
            yield Connection(*(column[number] for column in self.columns))
