"""A layer's matrix products, forward and back, for a pair of vectors of examples.

They are computed for a block of channels at a time, whose sums stay in registers. In a dense layer, each unit is a
channel.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ibrun.simd.vectors import REGISTERS, FloatPointer, Index, Variable, Vectors, blocks, is_last, loop
from ibrun.training.fused.tile import PAIR, Connections, Writer, even_size, is_wide, row

_SPARE_REGISTERS = 6  # These registers hold the inputs and weights that go into the sums.
_BLOCK_CHANNELS = (REGISTERS - _SPARE_REGISTERS) // PAIR
_UNROLLED_TERMS = 4  # LLVM reorders longer sums when they are unrolled, and runs out of registers.

# Backward sums of fewer terms than this use smaller blocks, so that one block's slopes overlap the next block's sums.
_SHORT_SUM = 16
_SHORT_BLOCK_CHANNELS = 5

_CACHED_WEIGHTS = 2**17  # A dense layer with more weights sums its forward products in bands of rows.
_BAND_ROWS = 32
_PREFETCHED_TERMS = 4  # Weights are prefetched this many terms ahead.


class Block(NamedTuple):
    """A product's results for a few consecutive channels, at one place in the image."""

    values: Vectors  # a pair of registers for each channel
    first_channel: Index
    channels: int
    place: Index
    places: int  # in a channel

    def among(self, rows: FloatPointer) -> FloatPointer:
        """Point to the block's first row, among rows that hold a layer's units channel by channel."""
        return row(row(rows, self.first_channel, self.places), self.place)


class _ProductTerms(NamedTuple):
    """The terms of several sums: for each term, a row of operands and one weight for each sum."""

    length: int
    operands: FloatPointer
    operand_stride: int  # in rows, from term to term
    weights: FloatPointer
    term_stride: int  # in weights
    sum_stride: int
    prefetch: bool = False  # Weights that lie far apart defeat the processor's own prefetching.


def pre_activations(writer: Writer, layer: int, scratch: FloatPointer) -> Iterator[Block]:
    """Compute W'a + b, one block after another."""
    shape = writer.layers[layer]
    if layer == 0 and writer.tile.has_sparse_inputs:  # ``sparse.py`` has computed them for the whole tile.
        for first_unit, units in blocks(writer.builder, shape.fan_out, _BLOCK_CHANNELS):
            values = row(row(scratch, writer.tile.spare_row), first_unit).load(writer.pair_offsets(units))
            yield Block(values, first_unit, units, place=0, places=1)
        return
    if is_wide(shape) and shape.fan_in * shape.fan_out > _CACHED_WEIGHTS:
        yield from _pre_activations_in_bands(writer, layer, scratch)
        return

    inputs = row(scratch, writer.tile.input_row(layer))
    weights = writer.parameters.skip(shape.offset)  # [input channel][tap][output channel]
    biases = writer.parameters.skip(shape.biases.start)
    connections = Connections(writer.builder, shape, by="position")
    block_size = even_size(shape.fan_out, _BLOCK_CHANNELS)

    for position in connections.each_group():
        for first_channel, channels in blocks(writer.builder, shape.fan_out, block_size):
            totals = []
            for channel in range(channels):
                bias = biases.skip(first_channel).broadcast(channel)
                totals.append(Variable(Vectors.join([bias] * PAIR)))

            for connection in connections.each_in(position):
                terms = _ProductTerms(
                    length=shape.input_channels,
                    operands=row(inputs, connection.pixel),
                    operand_stride=shape.pixels,
                    weights=weights.skip(connection.tap, shape.fan_out).skip(first_channel),
                    term_stride=shape.taps * shape.fan_out,
                    sum_stride=1,
                )
                _add_terms(writer, totals, terms, input_of=layer)

            values = Vectors.join([total.value for total in totals])
            yield Block(values, first_channel, channels, position, shape.positions)


def _pre_activations_in_bands(writer: Writer, layer: int, scratch: FloatPointer) -> Iterator[Block]:
    """Compute a large dense layer's W'a + b from one band of W's rows after another.

    Neighbouring blocks read the same cache lines. Down a whole column of W, those would be gone before the next block.
    """
    shape = writer.layers[layer]
    inputs = row(scratch, writer.tile.input_row(layer))
    weights = writer.parameters.skip(shape.offset)
    sums = row(scratch, writer.tile.spare_row)
    with loop(writer.builder, shape.fan_out) as unit:
        bias = writer.parameters.skip(shape.biases.start).skip(unit).broadcast()
        row(sums, unit).store(Vectors.join([bias] * PAIR), writer.pair_offsets())

    for first_input, band in blocks(writer.builder, shape.fan_in, _BAND_ROWS):
        for first_unit, units in blocks(writer.builder, shape.fan_out, even_size(shape.fan_out, _BLOCK_CHANNELS)):
            so_far = row(sums, first_unit).load(writer.pair_offsets(units))
            totals = [Variable(pair) for pair in so_far.split(PAIR)]
            terms = _ProductTerms(
                length=band,
                operands=row(inputs, first_input),
                operand_stride=1,
                weights=weights.skip(first_input, shape.fan_out).skip(first_unit),
                term_stride=shape.fan_out,
                sum_stride=1,
                prefetch=True,
            )
            _add_terms(writer, totals, terms, input_of=layer)

            values = Vectors.join([total.value for total in totals])
            if is_last(first_input, band, shape.fan_in):
                yield Block(values, first_unit, units, place=0, places=1)
            else:
                row(sums, first_unit).store(values, writer.pair_offsets(units))


def input_gradients(writer: Writer, layer: int, scratch: FloatPointer) -> Iterator[Block]:
    """Compute Wδ, the loss's gradient at a layer's inputs, one block after another."""
    shape = writer.layers[layer]
    deltas = row(scratch, writer.tile.delta_row(layer))
    weights = writer.parameters.skip(shape.offset)
    channel_weights = shape.taps * shape.fan_out  # of one input channel
    connections = Connections(writer.builder, shape, by="pixel")
    most_channels = _SHORT_BLOCK_CHANNELS if channel_weights < _SHORT_SUM else _BLOCK_CHANNELS
    block_size = even_size(shape.input_channels, most_channels)

    for pixel in connections.each_group():
        for first_channel, channels in blocks(writer.builder, shape.input_channels, block_size):
            # Adding to −0 changes no number, so LLVM drops that addition.
            totals = [Variable(-writer.zeros(PAIR)) for _ in range(channels)]

            for connection in connections.each_in(pixel):
                terms = _ProductTerms(
                    length=shape.fan_out,
                    operands=row(deltas, connection.position),
                    operand_stride=shape.positions,
                    weights=weights.skip(connection.tap, shape.fan_out).skip(first_channel, channel_weights),
                    term_stride=1,
                    sum_stride=channel_weights,
                )
                _add_terms(writer, totals, terms)

            values = Vectors.join([total.value for total in totals])
            yield Block(values, first_channel, channels, pixel, shape.pixels)


def _add_terms(writer: Writer, totals: list[Variable], terms: _ProductTerms, input_of: int | None = None) -> None:
    """Load each operand once, and add its product with a weight to every total.

    If the operands are a layer's inputs, ``input_of`` names that layer.
    """
    unrolled = terms.length if terms.length <= _UNROLLED_TERMS else 1
    for first_term, length in blocks(writer.builder, terms.length, unrolled):
        operands = row(terms.operands, first_term, terms.operand_stride)
        weights = terms.weights.skip(first_term, terms.term_stride)
        if terms.prefetch:
            # A term's weights span at most two cache lines.
            coming = weights.skip(_PREFETCHED_TERMS, terms.term_stride)
            coming.prefetch()
            coming.skip(len(totals) - 1, terms.sum_stride).prefetch()

        for term in range(length):
            operand = row(operands, term, terms.operand_stride).load(writer.pair_offsets())
            if input_of is not None:
                operand = writer.quantized_inputs(operand, input_of)
            for number, total in enumerate(totals):
                weight = weights.broadcast(term * terms.term_stride + number * terms.sum_stride)
                total.value = operand.fma(weight, total.value)
