"""A layer's gradient Σ aδ' over a tile's examples, and the squared norms of the per-example gradients.

A block of the gradient matrix stays in registers while it is summed. What the lanes hold depends on the layer:

    narrow dense layer    examples, and the lanes are added up after the whole tile
    wide dense layer      units, which leaves nothing to add up, and no lane empty in a small batch
    convolution           examples, and the lanes are added up after each vector of images
"""

from collections.abc import Callable, Iterator

from ibrun.simd.vectors import (
    LANES,
    REGISTERS,
    FloatPointer,
    Index,
    Variable,
    Vectors,
    blocks,
    index,
    is_last,
    lane_sums,
    loop,
)
from ibrun.training.fused.sparse import add_sparse_gradient
from ibrun.training.fused.tile import NORMS, Connection, Connections, Writer, even_size, is_wide, row, row_offsets

# The register blocks of a gradient matrix are chosen by a rough count of cycles.
_LOAD_CYCLES = 2
_LEAST_STEP_CYCLES = 8  # A step takes at least this long, since it waits for the one before.
_COSTED_SIDE = 64  # A larger matrix is costed by a corner of this size.

# A wide layer's block leaves registers for a row of deltas, an input and a constant.
_WIDE_VECTORS = 2
_WIDE_ROWS = (REGISTERS - _WIDE_VECTORS - 2) // _WIDE_VECTORS
_PANEL_COLUMNS = 128  # The deltas of this many columns of a wide layer fit in the cache.

_UNROLLED_SQUARES = 16


def add_gradient(writer: Writer, layer: int) -> None:
    """Add the tile's examples to a layer's gradient, and to its sum of squared norms if the call asks for NORMS."""
    shape = writer.layers[layer]
    if shape.image is not None:
        _convolution_gradient(writer, layer)
        return

    with writer.if_asked(NORMS):
        _dense_norms(writer, layer)
    if layer == 0 and writer.tile.has_sparse_inputs:
        add_sparse_gradient(writer)
    elif is_wide(shape):
        _wide_gradient(writer, layer)
    else:
        _narrow_gradient(writer, layer)


# In a dense layer the bias counts as one more input, which is always 1.


def _narrow_gradient(writer: Writer, layer: int) -> None:
    """Sum each block of products over the tile in each lane separately, and then over the lanes."""
    shape = writer.layers[layer]
    most_rows, most_columns = _best_block(shape.fan_in + 1, shape.fan_out)
    for first_row, height in blocks(writer.builder, shape.fan_in + 1, most_rows):
        for first_column, width in blocks(writer.builder, shape.fan_out, most_columns):
            totals = [Variable(writer.zeros(width)) for _ in range(height)]
            for _, scratch in writer.each_example(1):
                deltas = row(row(scratch, writer.tile.delta_row(layer)), first_column).load(row_offsets(width))
                inputs = row(row(scratch, writer.tile.input_row(layer)), first_row)
                _add_products(writer, layer, totals, first_row, deltas, inputs, read=FloatPointer.load)

            corner = writer.gradient.skip(shape.offset).skip(first_row, shape.fan_out).skip(first_column)
            _add_lanes(corner, totals, shape.fan_out)


def _wide_gradient(writer: Writer, layer: int) -> None:
    """Transpose the deltas, and go down one panel of columns after another, whose deltas stay in the cache."""
    shape = writer.layers[layer]
    builder = writer.builder
    writer.transpose_to_spare_rows(writer.tile.delta_row(layer), shape.fan_out)

    for panel_start, panel_width in blocks(builder, shape.fan_out, _PANEL_COLUMNS):
        for first_row, height in blocks(builder, shape.fan_in + 1, even_size(shape.fan_in + 1, _WIDE_ROWS)):
            for column_in_panel, width in blocks(builder, panel_width, _WIDE_VECTORS * LANES):
                first_column = builder.add(index(panel_start), index(column_in_panel))
                _wide_block(writer, layer, first_row, height, first_column, width)


def _wide_block(writer: Writer, layer: int, first_row: Index, height: int, first_column: Index, width: int) -> None:
    """Sum one block over the examples, one at a time, with units in the lanes."""
    shape = writer.layers[layer]
    squares = range(0, width, LANES)  # the first column of each
    totals = [Variable(writer.zeros(len(squares))) for _ in range(height)]
    for lane, scratch in writer.each_lane():
        transposed = row(row(scratch, writer.tile.spare_row), first_column)
        deltas = row(transposed, lane).load(row_offsets(len(squares), LANES))
        inputs = row(row(scratch, writer.tile.input_row(layer)), first_row).skip(lane)
        _add_products(writer, layer, totals, first_row, deltas, inputs, read=FloatPointer.broadcast)

    # Add the block to the gradient, without the lanes that lie past the last unit.
    corner = writer.gradient.skip(shape.offset).skip(first_row, shape.fan_out).skip(first_column)
    for number, total in enumerate(totals):
        corner.skip(number, shape.fan_out).accumulate_first(width, total.value)


def _add_products(
    writer: Writer,
    layer: int,
    totals: list[Variable],
    first_row: Index,
    deltas: Vectors,
    inputs: FloatPointer,
    read: Callable[[FloatPointer], Vectors],
) -> None:
    """Add the deltas, times each row's input, to that row of a block. ``read`` takes an input from its row."""
    for number, total in enumerate(totals):
        is_bias = is_last(first_row, number + 1, writer.layers[layer].fan_in + 1)
        if is_bias:
            total.value = total.value + deltas
        else:
            activation = writer.quantized_inputs(read(row(inputs, number)), layer)
            total.value = deltas.fma(activation, total.value)


def _dense_norms(writer: Writer, layer: int) -> None:
    """Add up ‖a‖²‖δ‖² over the examples. Each term is the squared norm of one example's weight gradient."""
    shape = writer.layers[layer]
    total = Variable(writer.zeros(1))
    for _, scratch in writer.each_example(1):
        input_norm = Variable(writer.zeros(1))
        for values in _each_row(writer, row(scratch, writer.tile.input_row(layer)), shape.fan_in):
            activation = writer.quantized_inputs(values, layer)
            input_norm.value = activation.fma(activation, input_norm.value)

        delta_norm = Variable(writer.zeros(1))
        for delta in _each_row(writer, row(scratch, writer.tile.delta_row(layer)), shape.fan_out):
            delta_norm.value = delta.fma(delta, delta_norm.value)

        total.value = input_norm.value.fma(delta_norm.value, total.value)
    _add_to_norm(writer, layer, total)


def _convolution_gradient(writer: Writer, layer: int) -> None:
    """Sum each tap's products over its connections. A lane then holds one example's gradient, which gives its norm."""
    shape = writer.layers[layer]
    gradient = writer.gradient.skip(shape.offset)  # [input channel][tap][output channel]
    channel_weights = shape.taps * shape.fan_out  # of one input channel
    connections = Connections(writer.builder, shape, by="tap")
    most_rows, most_columns = _best_block(shape.input_channels, shape.fan_out)

    squared_norms = Variable(writer.zeros(1))
    for _, scratch in writer.each_example(1):
        for first_column, width in blocks(writer.builder, shape.fan_out, most_columns):
            delta_rows = row(row(scratch, writer.tile.delta_row(layer)), first_column, shape.positions)
            delta_offsets = row_offsets(width, shape.positions)

            # Sum the biases' gradient.
            bias_total = Variable(writer.zeros(width))
            with loop(writer.builder, shape.positions) as position:
                bias_total.value = bias_total.value + row(delta_rows, position).load(delta_offsets)
            _add_lanes(writer.gradient.skip(shape.biases.start).skip(first_column), [bias_total], shape.fan_out)

            # Sum the filters' gradient.
            for first_row, height in blocks(writer.builder, shape.input_channels, most_rows):
                input_rows = row(row(scratch, writer.tile.input_row(layer)), first_row, shape.pixels)
                for tap in connections.each_group():
                    totals = _tap_block(writer, layer, connections.each_in(tap), input_rows, height, delta_rows, width)
                    corner = gradient.skip(first_row, channel_weights).skip(tap, shape.fan_out).skip(first_column)
                    _add_lanes(corner, totals, channel_weights)
                    with writer.if_asked(NORMS):
                        for value in Vectors.join([total.value for total in totals]).split(1):
                            squared_norms.value = value.fma(value, squared_norms.value)

    with writer.if_asked(NORMS):
        _add_to_norm(writer, layer, squared_norms)


def _tap_block(
    writer: Writer,
    layer: int,
    connections: Iterator[Connection],
    input_rows: FloatPointer,
    height: int,
    delta_rows: FloatPointer,
    width: int,
) -> list[Variable]:
    """Sum the products of ``height`` input channels and ``width`` output channels over one tap's connections."""
    shape = writer.layers[layer]
    totals = [Variable(writer.zeros(width)) for _ in range(height)]
    for connection in connections:
        deltas = row(delta_rows, connection.position).load(row_offsets(width, shape.positions))
        inputs = row(input_rows, connection.pixel)
        for number, total in enumerate(totals):
            activation = writer.quantized_inputs(row(inputs, number, shape.pixels).load(), layer)
            total.value = deltas.fma(activation, total.value)
    return totals


# Dense layers and convolutions share the following.


def _each_row(writer: Writer, rows: FloatPointer, count: int) -> Iterator[Vectors]:
    """Loop over ``count`` rows, yielding the values of each."""
    for first_row, length in blocks(writer.builder, count, _UNROLLED_SQUARES):
        for offset in row_offsets(length):
            yield row(rows, first_row).load([offset])


def _add_lanes(corner: FloatPointer, totals: list[Variable], stride: int) -> None:
    """Sum the lanes of a block of totals, and add the block to a matrix whose rows are ``stride`` floats apart."""
    block = Vectors.join([total.value for total in totals])
    width = len(block.registers) // len(totals)
    for number, sums in enumerate(lane_sums(block, width)):
        corner.skip(number, stride).accumulate(sums)


def _add_to_norm(writer: Writer, layer: int, squared_norms: Variable) -> None:
    """Add all lanes to the layer's sum of squared norms, which follows the gradient."""
    _add_lanes(writer.gradient.skip(writer.tile.network.size + layer), [squared_norms], stride=1)


def _best_block(rows: int, columns: int) -> tuple[int, int]:
    """Choose the (height, width) of the block of a gradient matrix to hold in registers, for the fewest cycles."""

    def cycles(shape: tuple[int, int]) -> int:
        total = 0
        for height in _block_lengths(min(rows, _COSTED_SIDE), shape[0]):
            for width in _block_lengths(min(columns, _COSTED_SIDE), shape[1]):
                step = max(height * width, _LOAD_CYCLES * (height + width), _LEAST_STEP_CYCLES)
                overhead = 2 * height + width
                total += step + overhead
        return total

    # A block needs registers for its sums, for one row of deltas, and for an input.
    shapes = []
    for height in range(1, rows + 1):
        for width in range(1, min(columns, LANES) + 1):
            if (height + 1) * width < REGISTERS - 1:
                shapes.append((height, width))
    return min(shapes, key=cycles)


def _block_lengths(total: int, size: int) -> list[int]:
    """List the lengths of the blocks of at most ``size`` that cover ``total``."""
    return [min(size, total - start) for start in range(0, total, size)]
