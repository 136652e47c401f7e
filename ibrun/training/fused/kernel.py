"""The forward and backward pass over one tile of examples, written out for one network shape.

This is the project's only hand-written backward pass. Tests hold it to the torch engine.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache

from llvmlite import ir

from ibrun.config.network import Network
from ibrun.simd.compiling import compile_kernel
from ibrun.simd.functions import exp, log
from ibrun.simd.lanes import lane_sums, transpose
from ibrun.simd.vectors import (
    INDEX,
    INT32,
    LANES,
    REGISTERS,
    VECTOR,
    FloatPointer,
    Index,
    Variable,
    Vectors,
    blocks,
    loop,
)
from ibrun.training.fused.activations import NONLINEARITIES
from ibrun.training.fused.tile import BACKWARD, COUNT_BITS, FORWARD, LOSS, NORMS, PAIR, Tile

_UNROLL = 4  # longer sums stay loops; LLVM reorders them when written out, and runs out of registers
_GROUP = 6  # vectors that go through an activation function together
_SHORT_BLOCK = 5  # units in a block of short backward sums, so that one block's slopes overlap the next one's sums


@cache
def compile_pass(network: Network) -> int:
    """The address of ``kernel(parameters, table, rows, scratch, gradient, passes and count)``.

    The backward pass adds the examples' gradients to ``gradient``. With NORMS, the sum over examples of each weight
    matrix's squared gradient norm is added to the floats that follow it.
    """

    def write(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        _Pass(Tile(network), builder, *arguments).write()

    return compile_kernel(write, network)


def _even_size(total: int, most: int) -> int:
    """The block size that covers ``total`` most evenly with the fewest blocks of at most ``most``."""
    return math.ceil(total / math.ceil(total / most))


def _gradient_block(rows: int, columns: int) -> tuple[int, int]:
    """The block of a gradient matrix to hold in registers: the shape that needs the fewest cycles in all."""

    def cycles(shape: tuple[int, int]) -> int:
        heights, widths = (
            [min(n, total - i) for i in range(0, total, n)] for n, total in zip(shape, size, strict=True)
        )
        return sum(max(h * w, 2 * (h + w), 8) + 2 * h + w for h in heights for w in widths)

    size = (min(rows, 64), min(columns, 64))
    shapes = [
        (h, w) for h in range(1, rows + 1) for w in range(1, min(columns, LANES) + 1) if (h + 1) * w < REGISTERS - 1
    ]
    return min(shapes, key=cycles)


class _Pass:
    """Writes the kernel's instructions. Its methods run once, at compile time."""

    def __init__(self, tile: Tile, builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        parameters, table, rows, scratch, gradient, request = arguments
        self.tile, self.b = tile, builder
        self.layers = tile.network.layers
        self.nonlinearity = NONLINEARITIES[tile.network.activation]
        self.parameters, self.table, self.scratch, self.gradient = (
            FloatPointer.at(builder, address) for address in (parameters, table, scratch, gradient)
        )
        self.rows = builder.inttoptr(rows, INT32.as_pointer())
        self.passes = builder.lshr(request, INDEX(COUNT_BITS))
        self.count = builder.and_(request, INDEX(2**COUNT_BITS - 1))
        self.padded = builder.and_(builder.add(self.count, INDEX(PAIR * LANES - 1)), INDEX(-PAIR * LANES))

    def write(self) -> None:
        with self.asked(FORWARD):
            for layer in range(len(self.layers)):
                self.forward(layer)
            self.softmax()
        with self.asked(BACKWARD):
            for layer in reversed(range(len(self.layers))):
                with self.asked(NORMS):
                    self.example_norms(layer)
                self.weight_gradient(layer)
                if layer:
                    self.backward(layer)

    def asked(self, flag: int) -> AbstractContextManager[None]:
        return self.b.if_then(self.b.icmp_unsigned("!=", self.b.and_(self.passes, INDEX(flag)), INDEX(0)))

    def examples(self, vectors: int) -> Iterator[tuple[ir.Value, FloatPointer]]:
        """Loop over the tile, this many vectors at a time, giving the first example's number and its scratch."""
        with loop(self.b, self.padded, vectors * LANES) as first:
            yield first, self.scratch.skip(first, self.tile.rows)

    def offsets(self, rows: int = 1) -> list[int]:
        """Where consecutive rows stand for a pair of vectors."""
        return [(row + vector * self.tile.rows) * LANES for row in range(rows) for vector in range(PAIR)]

    def zeros(self, count: int) -> Vectors:
        return Vectors.constant(self.b, 0.0, count)

    def transmitted(self, values: Vectors, layer: int) -> Vectors:
        """A layer's inputs as it receives them. Scratch keeps them unrounded, for their slope."""
        return self.tile.network.quantize(values) if layer else values

    def gather(self, first: ir.Value, scratch: FloatPointer) -> None:
        """Copy the table's rows for a pair of vectors into the lanes."""
        b, tile = self.b, self.tile
        for vector in range(PAIR):
            numbers = (b.load(b.gep(self.rows, [b.add(first, INDEX(vector * LANES + lane))])) for lane in range(LANES))
            sources = [self.table.skip(b.zext(number, INDEX), tile.columns) for number in numbers]
            for start, length in blocks(b, tile.features + tile.classes, LANES):
                columns = transpose(Vectors.join([source.skip(start).load() for source in sources]))
                target = scratch.skip(vector * tile.rows, LANES).skip(start, LANES)
                target.store(columns.split(length)[0], range(0, length * LANES, LANES))

    def products(self, layer: int, scratch: FloatPointer, *, transposed: bool) -> Iterator[tuple[Index, int, Vectors]]:
        """W'a + b, or Wδ if transposed, for a pair of vectors: (first unit, number of units, their sums) by block."""
        shape = self.layers[layer]
        weights = self.parameters.skip(shape.offset)
        if transposed:
            terms, units, term_stride, unit_stride = shape.fan_out, shape.fan_in, 1, shape.fan_out
            source = scratch.skip(self.tile.error_row(layer), LANES)
        else:
            terms, units, term_stride, unit_stride = shape.fan_in, shape.fan_out, shape.fan_out, 1
            source = scratch.skip(self.tile.input_row(layer), LANES)
        most = _SHORT_BLOCK if transposed and terms < 16 else (REGISTERS - 6) // PAIR
        for unit, width in blocks(self.b, units, _even_size(units, most)):
            biases = self.parameters.skip(shape.biases.start).skip(unit)
            starts = [Vectors.constant(self.b, -0.0) if transposed else biases.broadcast(j) for j in range(width)]
            sums = [Variable(Vectors.join([start] * PAIR)) for start in starts]
            for term, length in blocks(self.b, terms, terms if terms <= _UNROLL else 1):
                block = weights.skip(unit, unit_stride).skip(term, term_stride)
                for i in range(length):
                    values = source.skip(term, LANES).skip(i, LANES).load(self.offsets())
                    values = values if transposed else self.transmitted(values, layer)
                    for j, total in enumerate(sums):
                        total.value = values.fma(block.broadcast(i * term_stride + j * unit_stride), total.value)
            yield unit, width, Vectors.join([total.value for total in sums])

    def forward(self, layer: int) -> None:
        for first, scratch in self.examples(PAIR):
            if not layer:
                self.gather(first, scratch)
            for unit, width, sums in self.products(layer, scratch, transposed=False):
                outputs = scratch.skip(self.tile.output_row(layer), LANES).skip(unit, LANES)
                for group, offsets in self.groups(sums, width):
                    outputs.store(self.nonlinearity.forward(group) if layer < len(self.layers) - 1 else group, offsets)

    def backward(self, layer: int) -> None:
        for _, scratch in self.examples(PAIR):
            for unit, width, sums in self.products(layer, scratch, transposed=True):
                inputs = scratch.skip(self.tile.input_row(layer), LANES).skip(unit, LANES)
                for group, offsets in self.groups(sums, width):
                    inputs.store(self.nonlinearity.backward(inputs.load(offsets), group), offsets)

    def groups(self, sums: Vectors, width: int) -> Iterator[tuple[Vectors, list[int]]]:
        """A block's sums and their offsets, in groups that leave registers for an activation function."""
        size, offsets = _even_size(width * PAIR, _GROUP), self.offsets(width)
        for number, group in enumerate(sums.split(size)):
            yield group, offsets[number * size : (number + 1) * size]

    def softmax(self) -> None:
        """Turn the logits into probabilities p, the targets y into errors p − y, and fill in the loss."""
        b, tile, pair = self.b, self.tile, self.offsets()
        for first, scratch in self.examples(PAIR):

            def classes(scratch: FloatPointer = scratch) -> Iterator[tuple[FloatPointer, FloatPointer]]:
                for start, length in blocks(b, tile.classes, 4):
                    for k in range(length):
                        row = scratch.skip(start, LANES).skip(k, LANES)
                        yield row.skip(tile.output_row(len(self.layers) - 1), LANES), row.skip(tile.features, LANES)

            peak = Variable(Vectors.constant(b, -math.inf, PAIR))
            for output, _ in classes():
                peak.value = output.load(pair).at_least(peak.value)
            total, loss = Variable(-self.zeros(PAIR)), Variable(self.zeros(PAIR))
            for output, target in classes():
                logit = output.load(pair) - peak.value
                loss.value = (-logit).fma(target.load(pair), loss.value)
                output.store(odds := exp(logit), pair)
                total.value = total.value + odds
            lanes = Vectors(b, [ir.Constant(VECTOR, [float(v * LANES + i) for i in range(LANES)]) for v in range(PAIR)])
            remaining = Vectors.scalar(b, b.sitofp(b.sub(self.count, first), ir.FloatType()))
            for output, target in classes():
                output.store(probability := output.load(pair) / total.value, pair)
                target.store(lanes.where("<", remaining, probability - target.load(pair), 0.0), pair)
            with self.asked(LOSS):
                scratch.skip(tile.loss_row, LANES).store(loss.value + log(total.value), pair)

    def weight_gradient(self, layer: int) -> None:
        """Σ a δ' over the examples, with the bias as one more input that is always 1."""
        shape, tile = self.layers[layer], self.tile
        most_rows, most_columns = _gradient_block(shape.fan_in + 1, shape.fan_out)
        for row, height in blocks(self.b, shape.fan_in + 1, most_rows):
            for column, width in blocks(self.b, shape.fan_out, most_columns):
                sums = [Variable(self.zeros(width)) for _ in range(height)]
                for _, scratch in self.examples(1):
                    errors = scratch.skip(tile.error_row(layer), LANES).skip(column, LANES)
                    deltas = errors.load(range(0, width * LANES, LANES))
                    inputs = scratch.skip(tile.input_row(layer), LANES).skip(row, LANES)
                    for i, total in enumerate(sums):
                        if isinstance(row, int) and row + i == shape.fan_in:
                            total.value = total.value + deltas
                        else:
                            total.value = deltas.fma(self.transmitted(inputs.load([i * LANES]), layer), total.value)
                corner = self.gradient.skip(shape.offset).skip(row, shape.fan_out).skip(column)
                for i, values in enumerate(lane_sums(Vectors.join([total.value for total in sums]), width)):
                    corner.skip(i, shape.fan_out).accumulate(values)

    def example_norms(self, layer: int) -> None:
        """Σ ‖a‖²‖δ‖², each term being the squared norm of one example's gradient."""
        shape, total = self.layers[layer], Variable(self.zeros(1))
        for _, scratch in self.examples(1):
            inputs = self.squared_norm(scratch.skip(self.tile.input_row(layer), LANES), shape.fan_in, layer)
            errors = self.squared_norm(scratch.skip(self.tile.error_row(layer), LANES), shape.fan_out, 0)
            total.value = inputs.fma(errors, total.value)
        self.gradient.skip(self.tile.network.size + layer).accumulate(lane_sums(total.value, 1)[0])

    def squared_norm(self, rows: FloatPointer, count: int, entering: int) -> Vectors:
        total = Variable(self.zeros(1))
        for start, length in blocks(self.b, count, 16):
            for i in range(length):
                values = self.transmitted(rows.skip(start, LANES).load([i * LANES]), entering)
                total.value = values.fma(values, total.value)
        return total.value
