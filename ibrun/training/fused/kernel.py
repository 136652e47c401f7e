"""The forward and backward pass over one tile of examples, written out for one network shape.

For a layer with inputs a, weights W and biases b:

    pre-activations    z = W'a + b              activations       f(z)
    output's deltas    δ = softmax(z) − y       earlier deltas    f'(z) · Wδ
    gradient           Σ aδ' over the examples

The Python here runs once, and writes instructions. A Python loop repeats instructions, except that ``loop``, ``blocks``
and ``each_example`` write a loop that runs in the kernel.

This is the project's only hand-written backward pass. Tests hold it to the torch engine.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from ibrun.models.feedforward import Network
from ibrun.simd.compiling import compile_kernel
from ibrun.simd.functions import exp, log
from ibrun.simd.lanes import lane_sums, transpose
from ibrun.simd.vectors import (
    FLOAT,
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
from ibrun.training.fused.activations import NONLINEARITIES, WITH_KEPT_SLOPES, Sloped
from ibrun.training.fused.tile import BACKWARD, COUNT_BITS, FORWARD, LOSS, NORMS, PAIR, Tile

# Matrix products are computed for a block of units at a time, whose sums stay in registers.
_SPARE_REGISTERS = 6  # for the inputs and weights that go into those sums
_BLOCK_UNITS = (REGISTERS - _SPARE_REGISTERS) // PAIR
_SHORT_SUM = 16  # a backward sum of fewer terms is short
_SHORT_BLOCK_UNITS = 5  # with short sums, smaller blocks let one block's slopes overlap the next one's sums
_ACTIVATION_VECTORS = 6  # vectors that go through an activation function together

# How much is written out in a row, in place of a loop.
_UNROLLED_TERMS = 4  # LLVM reorders longer sums when they are written out, and runs out of registers
_UNROLLED_CLASSES = 4
_UNROLLED_SQUARES = 16

# A rough count of cycles, by which the blocks of a gradient matrix are chosen.
_LOAD_CYCLES = 2
_LEAST_STEP_CYCLES = 8  # a step waits for the one before
_COSTED_SIDE = 64  # a larger matrix is costed by a corner of this size


@cache
def compile_pass(network: Network) -> int:
    """Compile the pass for this network, and return its address.

    It is called as ``kernel(parameters, table, rows, scratch, gradient, passes and count)``, where ``rows`` lists
    the examples by their rows in the data ``table``. The backward pass adds their gradients to ``gradient``. With
    NORMS, the sum over examples of each weight matrix's squared gradient norm is added to the floats that follow it.
    """

    def write(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        _PassWriter(Tile(network), builder, *arguments).write()

    return compile_kernel(write, variant=network)


def _even_size(total: int, most: int) -> int:
    """Find the block size that covers ``total`` most evenly with the fewest blocks of at most ``most``."""
    block_count = math.ceil(total / most)
    return math.ceil(total / block_count)


def _block_lengths(total: int, size: int) -> list[int]:
    """List the lengths of the blocks of at most ``size`` that cover ``total``."""
    return [min(size, total - start) for start in range(0, total, size)]


def _gradient_block(rows: int, columns: int) -> tuple[int, int]:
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


def _row(scratch: FloatPointer, row: Index) -> FloatPointer:
    """Point this many rows further on in the scratch memory."""
    return scratch.skip(row, LANES)


def _row_offsets(rows: int) -> range:
    """List the offsets of consecutive rows, for one vector of examples."""
    return range(0, rows * LANES, LANES)


class _Block(NamedTuple):
    """A matrix product's results for a few consecutive units and a pair of vectors."""

    first_unit: Index
    units: int
    values: Vectors  # a pair of registers for each unit


class _PassWriter:
    """Writes the kernel's instructions. Its methods run once, at compile time."""

    def __init__(self, tile: Tile, builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        self.tile = tile
        self.builder = builder
        self.layers = tile.network.layers
        self.last_layer = len(self.layers) - 1
        self.activation = tile.network.activation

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

    def write(self) -> None:
        """Write the whole kernel."""
        with self.if_asked(FORWARD):
            for layer in range(len(self.layers)):
                self.forward(layer)
            self.softmax()

        with self.if_asked(BACKWARD):
            for layer in reversed(range(len(self.layers))):
                with self.if_asked(NORMS):
                    self.example_norms(layer)
                self.weight_gradient(layer)
                if layer > 0:
                    self.backward(layer)

    # Tools for all passes.

    def if_asked(self, flag: int) -> AbstractContextManager[None]:
        """Make what the ``with`` block writes run only if the call asks for this pass."""
        asked = self.builder.icmp_unsigned("!=", self.builder.and_(self.passes, INDEX(flag)), INDEX(0))
        return self.builder.if_then(asked)

    def each_example(self, vectors: int) -> Iterator[tuple[ir.Value, FloatPointer]]:
        """Loop over the tile, this many vectors at a time, yielding the first example's number and its scratch."""
        with loop(self.builder, self.padded_count, vectors * LANES) as first_example:
            yield first_example, self.scratch.skip(first_example, self.tile.rows)

    def pair_offsets(self, rows: int = 1) -> list[int]:
        """List the offsets of consecutive rows, for a pair of vectors of examples."""
        return [(row + vector * self.tile.rows) * LANES for row in range(rows) for vector in range(PAIR)]

    def zeros(self, count: int) -> Vectors:
        """Make ``count`` registers of zeros."""
        return Vectors.constant(self.builder, 0.0, count)

    def received(self, inputs: Vectors, layer: int) -> Vectors:
        """Round a layer's inputs, if the network is quantised. Scratch keeps them unrounded, for their slope."""
        if layer == 0:
            return inputs
        return self.tile.network.quantize(inputs)

    def products(self, layer: int, scratch: FloatPointer, *, backward: bool) -> Iterator[_Block]:
        """Compute W'a + b, or going backward Wδ, for a pair of vectors and one block of units after another."""
        shape = self.layers[layer]
        weights = self.parameters.skip(shape.offset)  # [input][output]
        if backward:
            operands = _row(scratch, self.tile.delta_row(layer))
            terms = shape.fan_out
            term_stride = 1
            units = shape.fan_in
            unit_stride = shape.fan_out
        else:
            operands = _row(scratch, self.tile.input_row(layer))
            terms = shape.fan_in
            term_stride = shape.fan_out
            units = shape.fan_out
            unit_stride = 1

        most_units = _SHORT_BLOCK_UNITS if backward and terms < _SHORT_SUM else _BLOCK_UNITS
        unrolled_terms = terms if terms <= _UNROLLED_TERMS else 1

        for first_unit, width in blocks(self.builder, units, _even_size(units, most_units)):
            # Start each unit's sum. Adding to −0 changes no number, so LLVM drops that addition.
            if backward:
                starts = [Vectors.constant(self.builder, -0.0)] * width
            else:
                biases = self.parameters.skip(shape.biases.start).skip(first_unit)
                starts = [biases.broadcast(unit) for unit in range(width)]
            totals = [Variable(Vectors.join([start] * PAIR)) for start in starts]

            # Load each operand once, and add its product with a weight to every sum.
            for first_term, length in blocks(self.builder, terms, unrolled_terms):
                corner = weights.skip(first_unit, unit_stride).skip(first_term, term_stride)
                for term in range(length):
                    operand = _row(_row(operands, first_term), term).load(self.pair_offsets())
                    if not backward:
                        operand = self.received(operand, layer)
                    for unit, total in enumerate(totals):
                        weight = corner.broadcast(term * term_stride + unit * unit_stride)
                        total.value = operand.fma(weight, total.value)

            yield _Block(first_unit, width, Vectors.join([total.value for total in totals]))

    def groups(self, block: _Block) -> Iterator[tuple[Vectors, list[int]]]:
        """Yield a block's values and their offsets, in groups that leave registers for an activation function."""
        size = _even_size(block.units * PAIR, _ACTIVATION_VECTORS)
        offsets = self.pair_offsets(block.units)
        for number, group in enumerate(block.values.split(size)):
            yield group, offsets[number * size : (number + 1) * size]

    def slopes(self, layer: int, scratch: FloatPointer, block: _Block) -> FloatPointer:
        """Point to the kept slopes of a block of a hidden layer's units."""
        return _row(_row(scratch, self.tile.slope_row(layer)), block.first_unit)

    # The forward pass.

    def gather(self, first_example: ir.Value, scratch: FloatPointer) -> None:
        """Copy the inputs and targets of a pair of vectors from the table, where an example is a row, into lanes."""
        builder = self.builder
        for vector in range(PAIR):
            # Find each lane's row of the table.
            examples = []
            for lane in range(LANES):
                position = builder.add(first_example, INDEX(vector * LANES + lane))
                table_row = builder.load(builder.gep(self.table_rows, [position]))
                examples.append(self.table.skip(builder.zext(table_row, INDEX), self.tile.columns))

            # Transpose them, one square of LANES columns at a time.
            for first_column, length in blocks(builder, self.tile.features + self.tile.classes, LANES):
                square = Vectors.join([example.skip(first_column).load() for example in examples])
                columns = transpose(square).split(length)[0]
                vector_scratch = _row(scratch, vector * self.tile.rows)
                _row(vector_scratch, first_column).store(columns, _row_offsets(length))

    def forward(self, layer: int) -> None:
        """Compute a hidden layer's activations, or the last layer's logits."""
        for first_example, scratch in self.each_example(PAIR):
            if layer == 0:
                self.gather(first_example, scratch)

            for block in self.products(layer, scratch, backward=False):
                outputs = _row(_row(scratch, self.tile.output_row(layer)), block.first_unit)
                for pre_activations, offsets in self.groups(block):
                    if layer == self.last_layer:
                        outputs.store(pre_activations, offsets)
                    elif self.tile.keeps_slopes:
                        activated = self.sloped(pre_activations)
                        output = activated.output
                        if self.tile.network.noise:
                            output = outputs.load(offsets).fma(self.tile.network.noise, output)
                        outputs.store(output, offsets)
                        self.slopes(layer, scratch, block).store(activated.slope, offsets)
                    else:
                        outputs.store(NONLINEARITIES[self.activation].forward(pre_activations), offsets)

    def sloped(self, pre_activations: Vectors) -> Sloped:
        """Apply the activation function, and find its slope."""
        if self.activation in WITH_KEPT_SLOPES:
            return WITH_KEPT_SLOPES[self.activation](pre_activations)
        nonlinearity = NONLINEARITIES[self.activation]
        output = nonlinearity.forward(pre_activations)
        ones = Vectors.constant(self.builder, 1.0, len(output.registers))
        return Sloped(output, nonlinearity.backward(output, ones))

    def each_class(self, scratch: FloatPointer) -> Iterator[tuple[FloatPointer, FloatPointer]]:
        """Loop over the classes, yielding the row of each one's output and that of its target."""
        for first_class, length in blocks(self.builder, self.tile.classes, _UNROLLED_CLASSES):
            for label in range(length):
                shifted = _row(_row(scratch, first_class), label)
                yield _row(shifted, self.tile.output_row(self.last_layer)), _row(shifted, self.tile.target_row)

    def lane_numbers(self) -> Vectors:
        """Number the lanes of a pair of vectors from 0."""
        registers = []
        for start in range(0, PAIR * LANES, LANES):
            registers.append(ir.Constant(VECTOR, [float(start + lane) for lane in range(LANES)]))
        return Vectors(self.builder, registers)

    def softmax(self) -> None:
        """Turn the logits into probabilities p and the targets y into deltas p − y, and fill in the loss."""
        builder = self.builder
        pair = self.pair_offsets()
        for first_example, scratch in self.each_example(PAIR):
            # Find the largest logit. Subtracting it keeps the exponentials from overflowing.
            largest = Variable(Vectors.constant(builder, -math.inf, PAIR))
            for output, _ in self.each_class(scratch):
                largest.value = output.load(pair).at_least(largest.value)

            # Exponentiate. The loss is −Σ y·logit, plus the logarithm of the total.
            total = Variable(-self.zeros(PAIR))
            loss = Variable(self.zeros(PAIR))
            for output, target in self.each_class(scratch):
                logit = output.load(pair) - largest.value
                loss.value = (-logit).fma(target.load(pair), loss.value)
                odds = exp(logit)
                output.store(odds, pair)
                total.value = total.value + odds

            # Normalise. Lanes past the last example get deltas of 0, and so add nothing to any gradient.
            examples_left = Vectors.scalar(builder, builder.sitofp(builder.sub(self.count, first_example), FLOAT))
            for output, target in self.each_class(scratch):
                probability = output.load(pair) / total.value
                output.store(probability, pair)
                delta = probability - target.load(pair)
                target.store(self.lane_numbers().where("<", examples_left, yes=delta, no=0.0), pair)

            with self.if_asked(LOSS):
                _row(scratch, self.tile.loss_row).store(loss.value + log(total.value), pair)

    # The backward pass.

    def backward(self, layer: int) -> None:
        """Compute the deltas of the layer before this one, and store them over its activations."""
        for _, scratch in self.each_example(PAIR):
            for block in self.products(layer, scratch, backward=True):
                inputs = _row(_row(scratch, self.tile.input_row(layer)), block.first_unit)
                for activation_gradients, offsets in self.groups(block):
                    if self.tile.keeps_slopes:
                        deltas = activation_gradients * self.slopes(layer - 1, scratch, block).load(offsets)
                    else:
                        deltas = NONLINEARITIES[self.activation].backward(inputs.load(offsets), activation_gradients)
                    inputs.store(deltas, offsets)

    def weight_gradient(self, layer: int) -> None:
        """Add Σ aδ' over the examples to a layer's gradient. The bias counts as one more input, which is always 1."""
        shape = self.layers[layer]
        most_rows, most_columns = _gradient_block(shape.fan_in + 1, shape.fan_out)
        for first_row, height in blocks(self.builder, shape.fan_in + 1, most_rows):
            for first_column, width in blocks(self.builder, shape.fan_out, most_columns):
                # Sum a block of products over the tile, in each lane separately.
                totals = [Variable(self.zeros(width)) for _ in range(height)]
                for _, scratch in self.each_example(1):
                    deltas = _row(_row(scratch, self.tile.delta_row(layer)), first_column).load(_row_offsets(width))
                    inputs = _row(_row(scratch, self.tile.input_row(layer)), first_row)
                    for row, total in enumerate(totals):
                        # The bias is in the last block, whose start is known now.
                        is_bias = isinstance(first_row, int) and first_row + row == shape.fan_in
                        if is_bias:
                            total.value = total.value + deltas
                        else:
                            activation = self.received(inputs.load([row * LANES]), layer)
                            total.value = deltas.fma(activation, total.value)

                # Sum over the lanes, and add the block to the gradient.
                corner = self.gradient.skip(shape.offset).skip(first_row, shape.fan_out).skip(first_column)
                block = Vectors.join([total.value for total in totals])
                for row, row_gradient in enumerate(lane_sums(block, width)):
                    corner.skip(row, shape.fan_out).accumulate(row_gradient)

    def example_norms(self, layer: int) -> None:
        """Add up ‖a‖²‖δ‖² over the examples. Each term is the squared norm of one example's weight gradient."""
        shape = self.layers[layer]
        total = Variable(self.zeros(1))
        for _, scratch in self.each_example(1):
            inputs = _row(scratch, self.tile.input_row(layer))
            input_norm = self.squared_norm(inputs, shape.fan_in, received_by=layer)
            deltas = _row(scratch, self.tile.delta_row(layer))
            delta_norm = self.squared_norm(deltas, shape.fan_out)
            total.value = input_norm.fma(delta_norm, total.value)

        norm = self.gradient.skip(self.tile.network.size + layer)
        (layer_total,) = lane_sums(total.value, length=1)
        norm.accumulate(layer_total)

    def squared_norm(self, rows: FloatPointer, count: int, received_by: int | None = None) -> Vectors:
        """Sum the squares of ``count`` rows in each lane. If they are a layer's inputs, ``received_by`` names it."""
        total = Variable(self.zeros(1))
        for first_row, length in blocks(self.builder, count, _UNROLLED_SQUARES):
            for offset in _row_offsets(length):
                values = _row(rows, first_row).load([offset])
                if received_by is not None:
                    values = self.received(values, received_by)
                total.value = values.fma(values, total.value)
        return total.value
