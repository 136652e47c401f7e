"""Which pixels a layer connects, as loops in the kernel.

A convolution connects a *position* of its output to a *pixel* of its input through a *tap* of its filter. Along each
connection, a matrix maps the input's channels to the output's. A dense layer is the case of a single connection.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ibrun.models.feedforward import KERNEL, PADDING, STRIDE, Layer, convolved
from ibrun.simd.vectors import INDEX, Index, IndexTable, loop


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
