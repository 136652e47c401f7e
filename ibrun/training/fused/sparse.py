"""The first layer's two products on inputs that are mostly 0, such as MNIST's pixels. Neither touches a zero.

The tile's inputs are first listed feature by feature, as a compressed sparse column matrix. The bias counts as one more
feature, which is 1 in every example. Each entry (example e, feature i, value x) then adds to one row in each product:

    pre-activations    z[e] += x · W[i]
    gradient           G[i] += x · δ[e]

The lanes hold units here, so z and δ stand transposed in the tile's spare rows.
"""

from collections.abc import Iterator

from llvmlite import ir
from numba.core import cgutils

from ibrun.simd.vectors import FLOAT, INDEX, INT32, LANES, FloatPointer, Index, Variable, Vectors, blocks, loop
from ibrun.training.fused.tile import Writer, row, row_offsets

# A panel is the units that go through all entries together. Its z or δ must fit in the first-level cache.
_FORWARD_PANEL_UNITS = 4 * LANES
_BACKWARD_PANEL_UNITS = 64

_PREFETCHED_ROWS = 3  # The rows of W or G are prefetched this far ahead.
_CACHE_LINE_FLOATS = 16


class _Entries:
    """The tile's nonzero inputs. They follow the tile's rows in the scratch memory."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        tile = writer.tile
        self.values = writer.scratch.skip(tile.examples * tile.rows)
        self.examples = self.values.skip(tile.most_entries)  # as offsets into the spare rows
        self.starts = self.examples.skip(tile.most_entries)  # each feature's first entry, and then their number

    def collect(self) -> None:
        """List the nonzero inputs. Every input is written, but only those lengthen the list, which needs no branch."""
        writer = self.writer
        builder = writer.builder
        length = cgutils.alloca_once_value(builder, INDEX(0))

        for feature, is_bias in self._each_feature():
            self.starts.skip(feature).store_index(builder.load(length))
            for first_example, scratch in writer.each_example(1):
                vector_offset = builder.mul(first_example, INDEX(writer.tile.rows))
                for lane in range(LANES):
                    value = FLOAT(1) if is_bias else builder.load(row(scratch, feature).skip(lane).pointer)
                    entry = builder.load(length)
                    builder.store(value, self.values.skip(entry).pointer)
                    self.examples.skip(entry).store_index(builder.add(vector_offset, INDEX(lane * LANES)))

                    is_nonzero = builder.icmp_unsigned("!=", builder.bitcast(value, INT32), INT32(0))
                    builder.store(builder.add(entry, builder.zext(is_nonzero, INDEX)), length)
        self.starts.skip(writer.tile.features + 1).store_index(builder.load(length))

    def _each_feature(self) -> Iterator[tuple[Index, bool]]:
        """Loop over the features and then the bias, yielding each one's number and whether it is the bias."""
        with loop(self.writer.builder, self.writer.tile.features) as feature:
            yield feature, False
        yield self.writer.tile.features, True

    def each_matrix_row(self, panel: FloatPointer, width: int) -> Iterator[tuple[ir.Value, FloatPointer]]:
        """Loop over the rows of a panel of W or G, yielding each one's feature and its place."""
        shape = self.writer.layers[0]
        with loop(self.writer.builder, shape.fan_in + 1) as feature:
            matrix_row = panel.skip(feature, shape.fan_out)
            for column in range(0, width + 1, _CACHE_LINE_FLOATS):
                matrix_row.skip(_PREFETCHED_ROWS * shape.fan_out + column).prefetch()
            yield feature, matrix_row

    def each_of(self, feature: ir.Value, first_unit: Index) -> Iterator[tuple[Vectors, FloatPointer]]:
        """Loop over a feature's entries, yielding each one's value and its example's z or δ from ``first_unit`` on."""
        panel = row(row(self.writer.scratch, self.writer.tile.spare_row), first_unit)
        start = self.starts.skip(feature).load_index()
        stop = self.starts.skip(feature).skip(1).load_index()
        with loop(self.writer.builder, stop, start=start) as entry:
            yield self.values.skip(entry).broadcast(), panel.skip(self.examples.skip(entry).load_index())


def sparse_pre_activations(writer: Writer) -> None:
    """Compute the first layer's W'a + b for the whole tile, and leave it in the spare rows, with examples in lanes."""
    shape = writer.layers[0]
    entries = _Entries(writer)
    entries.collect()

    for first_unit, width in blocks(writer.builder, shape.fan_out, _FORWARD_PANEL_UNITS):
        columns = range(0, width, LANES)
        for _, scratch in writer.each_example(1):
            with loop(writer.builder, len(columns) * LANES) as unit:
                row(row(row(scratch, writer.tile.spare_row), first_unit), unit).store(writer.zeros(1))

        offsets = row_offsets(len(columns), LANES)
        for feature, matrix_row in entries.each_matrix_row(writer.parameters.skip(first_unit), width):
            weights = matrix_row.load(columns)
            for value, sums in entries.each_of(feature, first_unit):
                sums.store(weights.fma(value, sums.load(offsets)), offsets)
    writer.transpose_to_spare_rows(writer.tile.spare_row, shape.fan_out)


def add_sparse_gradient(writer: Writer) -> None:
    """Add Σ aδ' to the first layer's gradient. The forward pass has listed the entries."""
    shape = writer.layers[0]
    entries = _Entries(writer)
    writer.transpose_to_spare_rows(writer.tile.delta_row(0), shape.fan_out)

    for first_unit, width in blocks(writer.builder, shape.fan_out, _BACKWARD_PANEL_UNITS):
        vectors = len(range(0, width, LANES))
        for feature, matrix_row in entries.each_matrix_row(writer.gradient.skip(first_unit), width):
            total = Variable(writer.zeros(vectors))
            for value, deltas in entries.each_of(feature, first_unit):
                total.value = deltas.load(row_offsets(vectors, LANES)).fma(value, total.value)
            matrix_row.accumulate_first(width, total.value)
