"""The forward and backward pass over one tile of examples, written out for one network shape.

For a layer with inputs a, weights W and biases b:

    pre-activations    z = W'a + b              activations       f(z)
    output's deltas    δ = softmax(z) − y       earlier deltas    f'(z) · Wδ
    gradient           Σ aδ' over the examples

The products are in ``products.py``, the gradient is in ``gradients.py``, and ``tile.py`` says how to read such code.
A tile goes forward and back within the cache, and blocks of sums stay in registers.
This is the project's only hand-written backward pass. Tests hold it to the torch engine.
"""

import math
from collections.abc import Iterator
from functools import cache

from llvmlite import ir

from ibrun.simd import functions
from ibrun.simd.compiling import compile_kernel
from ibrun.simd.vectors import FLOAT, INDEX, LANES, VECTOR, FloatPointer, Variable, Vectors, blocks, transpose
from ibrun.training.fused.gradients import add_gradient
from ibrun.training.fused.products import Block, input_gradients, pre_activations
from ibrun.training.fused.sparse import sparse_pre_activations
from ibrun.training.fused.tile import BACKWARD, FORWARD, LOSS, PAIR, Tile, Writer, even_size, row, row_offsets

_ACTIVATION_VECTORS = 6  # This many vectors go through an activation function together.
_UNROLLED_CLASSES = 4  # The loop over the classes is unrolled this many times.


@cache
def compile_pass(tile: Tile) -> int:
    """Compile the pass for this layout of a network, and return its address.

    It is called as ``kernel(parameters, table, rows, scratch, gradient, passes and count)``, where ``rows`` lists
    the examples by their rows in the data ``table``. The backward pass adds their gradients to ``gradient``. With
    NORMS, the sum over examples of each weight matrix's squared gradient norm is added to the floats that follow it.
    """

    def write(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        _PassWriter(tile, builder, *arguments).write()

    return compile_kernel(write, variant=tile)


class _PassWriter(Writer):
    """Writes the kernel's instructions. Its methods run once, at compile time."""

    def __init__(self, tile: Tile, builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        super().__init__(tile, builder, *arguments)
        self.last_layer = len(self.layers) - 1
        self.activation = tile.network.activation

    def write(self) -> None:
        """Write the whole kernel."""
        with self.if_asked(FORWARD):
            for layer in range(len(self.layers)):
                self.forward(layer)
            self.softmax()

        with self.if_asked(BACKWARD):
            for layer in reversed(range(len(self.layers))):
                add_gradient(self, layer)
                if layer > 0:
                    self.backward(layer)

    def groups(self, block: Block) -> Iterator[tuple[Vectors, list[int]]]:
        """Yield a block's values and their offsets, in groups that leave registers for an activation function."""
        size = even_size(block.channels * PAIR, _ACTIVATION_VECTORS)
        offsets = self.pair_offsets(block.channels, block.places)
        for number, group in enumerate(block.values.split(size)):
            yield group, offsets[number * size : (number + 1) * size]

    def slopes(self, layer: int, scratch: FloatPointer, block: Block) -> FloatPointer:
        """Point to the kept slopes of a block of a hidden layer's units."""
        return block.among(row(scratch, self.tile.slope_row(layer)))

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
                vector_scratch = row(scratch, vector * self.tile.rows)
                row(vector_scratch, first_column).store(columns, row_offsets(length))

    def forward(self, layer: int) -> None:
        """Compute a hidden layer's activations, or the last layer's logits."""
        is_sparse = layer == 0 and self.tile.has_sparse_inputs
        if is_sparse:
            for first_example, scratch in self.each_example(PAIR):
                self.gather(first_example, scratch)
            sparse_pre_activations(self)

        for first_example, scratch in self.each_example(PAIR):
            if layer == 0 and not is_sparse:
                self.gather(first_example, scratch)

            for block in pre_activations(self, layer, scratch):
                outputs = block.among(row(scratch, self.tile.output_row(layer)))
                for z, offsets in self.groups(block):
                    if layer == self.last_layer:
                        outputs.store(z, offsets)
                    elif self.tile.keeps_slopes:
                        self.activate_keeping_slopes(z, outputs, self.slopes(layer, scratch, block), offsets)
                    else:
                        outputs.store(self.activation.forward(z, functions), offsets)

    def activate_keeping_slopes(
        self, z: Vectors, outputs: FloatPointer, slopes: FloatPointer, offsets: list[int]
    ) -> None:
        """Apply any noise and dropout masks, and overwrite those with the activations and their slopes."""
        network = self.tile.network
        output, slope = self.activate_with_slope(z)
        if network.noise:
            normals = outputs.load(offsets)
            output = normals.fma(network.noise, output)
        if network.dropout:
            factors = slopes.load(offsets)
            output = output * factors
            slope = slope * factors
        outputs.store(output, offsets)
        slopes.store(slope, offsets)

    def activate_with_slope(self, z: Vectors) -> tuple[Vectors, Vectors]:
        """Return the activation function's output and its slope."""
        if self.activation.with_slope:
            return self.activation.with_slope(z, functions)
        output = self.activation.forward(z, functions)
        ones = Vectors.constant(self.builder, 1.0, len(output.registers))
        return output, self.activation.backward(output, ones, functions)

    def each_class(self, scratch: FloatPointer) -> Iterator[tuple[FloatPointer, FloatPointer]]:
        """Loop over the classes, yielding the row of each one's output and that of its target."""
        for first_class, length in blocks(self.builder, self.tile.classes, _UNROLLED_CLASSES):
            for label in range(length):
                shifted = row(row(scratch, first_class), label)
                yield row(shifted, self.tile.output_row(self.last_layer)), row(shifted, self.tile.target_row)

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
                odds = functions.exp(logit)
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
                row(scratch, self.tile.loss_row).store(loss.value + functions.log(total.value), pair)

    # The backward pass.

    def backward(self, layer: int) -> None:
        """Compute the deltas of the layer before this one, and store them over its activations."""
        for _, scratch in self.each_example(PAIR):
            for block in input_gradients(self, layer, scratch):
                inputs = block.among(row(scratch, self.tile.input_row(layer)))
                for activation_gradients, offsets in self.groups(block):
                    if self.tile.keeps_slopes:
                        deltas = activation_gradients * self.slopes(layer - 1, scratch, block).load(offsets)
                    else:
                        deltas = self.activation.backward(inputs.load(offsets), activation_gradients, functions)
                    inputs.store(deltas, offsets)
