"""What every part of the kernel needs as it is written: the kernel's arguments, and loops over a tile's examples.

The Python here runs once, and writes instructions. A Python loop repeats instructions, except that ``loop``, ``blocks``
and the generators that use them write a loop that runs in the kernel.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.models.feedforward import KERNEL, PADDING, STRIDE, Layer, convolved
from ibrun.simd.vectors import INDEX, INT32, LANES, FloatPointer, Index, IndexTable, Vectors, loop, transpose
from ibrun.training.fused.tile import COUNT_BITS, PAIR, Tile


def row(scratch: FloatPointer, count: Index, stride: int = 1) -> FloatPointer:
    """Point ``count`` times ``stride`` rows further on in the scratch memory."""
    return scratch.skip(count, stride * LANES)


def row_offsets(count: int, stride: int = 1) -> range:
    """List the offsets of so many rows, ``stride`` rows apart, for one vector of examples."""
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

        # The kernel's arguments.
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
        """List the offsets of so many rows, ``stride`` rows apart, for a pair of vectors of examples."""
        next_vector = self.tile.rows * LANES
        return [offset + vector * next_vector for offset in row_offsets(rows, stride) for vector in range(PAIR)]

    def zeros(self, count: int) -> Vectors:
        """Make ``count`` registers of zeros."""
        return Vectors.constant(self.builder, 0.0, count)

    def received(self, inputs: Vectors, layer: int) -> Vectors:
        """Round a layer's inputs, if the network is quantised. Scratch keeps them unrounded, for their slope."""
        if layer == 0:
            return inputs
        return self.tile.network.quantize(inputs)


# Which pixels a layer connects, as loops in the kernel.
#
# A convolution connects a *position* of its output to a *pixel* of its input through a *tap* of its filter. Along each
# connection, a matrix maps the input's channels to the output's. A dense layer is the case of a single connection.


class Connection(NamedTuple):
    """Each of these counts row by row."""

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
