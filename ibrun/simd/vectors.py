"""Arithmetic on machine vectors of float32, written as LLVM instructions.

Nothing here computes. Each operation adds instructions to a ``builder``, and they run when the compiled kernel is
called. A register holds one vector, and a lane is one float's place in it.

A ``Vectors`` value is a group of registers. An operation on it is written for each register in turn, so that
independent chains of arithmetic reach the processor interleaved and hide each other's latency.
"""

import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numpy.typing import NDArray

# Numba compiles for this processor's features, unless the user has chosen others. NUMBA_CPU_NAME=generic chooses none.
_CHOSEN_FEATURES: str | None = getattr(config, "CPU_FEATURES", None)
CPU_FEATURES = get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
X86 = platform.machine().lower() in ("x86_64", "amd64")

# LANES is the number of floats in the widest vector that the features allow.
if "+avx512f" in CPU_FEATURES.split(","):
    LANES = 16
elif "+avx" in CPU_FEATURES.split(","):
    LANES = 8
else:
    LANES = 4
REGISTERS = 16 if X86 and LANES < 16 else 32  # AVX-512 and ARM have 32.

FLOAT_BYTES = 4
_CACHE_LINE_BYTES = 64

# These are LLVM's types.
FLOAT = ir.FloatType()
INT32 = ir.IntType(32)
INDEX = ir.IntType(64)
VECTOR = ir.VectorType(FLOAT, LANES)
BITS = ir.VectorType(INT32, LANES)  # This reads a vector's floats as integers.

Index = Any  # An index is a Python int, or a 64-bit LLVM value that is known only at run time.


def round_up(count: int, multiple: int) -> int:
    """Round ``count`` up to a whole number of ``multiple``."""
    return (count + multiple - 1) // multiple * multiple


def aligned_zeros(count: int) -> NDArray[np.float32]:
    """Allocate ``count`` zeros that start on a cache line."""
    spare = np.zeros(count + _CACHE_LINE_BYTES // FLOAT_BYTES, np.float32)
    bytes_to_next_line = -spare.ctypes.data % _CACHE_LINE_BYTES
    start = bytes_to_next_line // FLOAT_BYTES
    return spare[start : start + count]


def index(value: Index) -> ir.Value:
    """Turn a Python int into an LLVM constant, and leave a run-time value as it is."""
    return INDEX(value) if isinstance(value, int) else value


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
    """Pick lanes from two registers. The lanes of ``second`` are numbered after those of ``first``."""
    picks = list(lanes)
    mask = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


@dataclass(frozen=True)
class Vectors:
    """A group of registers, with arithmetic that works lane by lane as NumPy's does."""

    builder: ir.IRBuilder
    registers: Sequence[ir.Value]

    @staticmethod
    def constant(builder: ir.IRBuilder, value: float, count: int = 1) -> Vectors:
        """Fill ``count`` registers with a number that is known now."""
        register = ir.Constant(VECTOR, [float(value)] * LANES)
        return Vectors(builder, [register] * count)

    @staticmethod
    def scalar(builder: ir.IRBuilder, value: ir.Value) -> Vectors:
        """Fill one register with a float that is known only at run time."""
        empty = ir.Constant(VECTOR, ir.Undefined)
        in_first_lane = builder.insert_element(empty, value, INT32(0))
        return Vectors(builder, [shuffle(builder, in_first_lane, empty, [0] * LANES)])

    @staticmethod
    def join(groups: Sequence[Vectors]) -> Vectors:
        """Put several groups of registers into one."""
        return Vectors(groups[0].builder, [register for group in groups for register in group.registers])

    def split(self, size: int) -> list[Vectors]:
        """Cut the registers into groups of at most ``size``."""
        starts = range(0, len(self.registers), size)
        return [Vectors(self.builder, self.registers[start : start + size]) for start in starts]

    def map(self, write: Callable[..., ir.Value], *others: Vectors | float) -> Vectors:
        """Call ``write`` register by register. Numbers and shorter groups are repeated as needed."""
        operands = [self.registers]
        for other in others:
            group = other if isinstance(other, Vectors) else self.constant(self.builder, other)
            operands.append(group.registers)

        results = []
        for i in range(max(len(registers) for registers in operands)):
            arguments = [registers[i % len(registers)] for registers in operands]
            results.append(write(*arguments))
        return Vectors(self.builder, results)

    def _intrinsic(self, name: str, *others: Vectors | float) -> Vectors:
        """Apply one of LLVM's built-in functions."""
        signature = ir.FunctionType(VECTOR, [VECTOR] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.v{LANES}f32")
        return self.map(lambda *operands: self.builder.call(function, operands), *others)

    def __add__(self, other: Vectors | float) -> Vectors:
        return self.map(self.builder.fadd, other)

    def __sub__(self, other: Vectors | float) -> Vectors:
        return self.map(self.builder.fsub, other)

    def __rsub__(self, other: float) -> Vectors:
        return self.constant(self.builder, other) - self

    def __mul__(self, other: Vectors | float) -> Vectors:
        return self.map(self.builder.fmul, other)

    def __truediv__(self, other: Vectors | float) -> Vectors:
        return self.map(self.builder.fdiv, other)

    def __neg__(self) -> Vectors:
        return self.map(self.builder.fneg)

    def __abs__(self) -> Vectors:
        return self._intrinsic("fabs")

    def round(self) -> Vectors:
        """Round to the nearest whole number, and halves to the even one."""
        return self._intrinsic("rint")

    def fma(self, factor: Vectors | float, addend: Vectors | float) -> Vectors:
        """Compute self · factor + addend, as one fused instruction where the processor has it."""
        return self._intrinsic("fmuladd", factor, addend)

    def where(self, relation: str, bound: Vectors | float, yes: Vectors | float, no: Vectors | float) -> Vectors:
        """Take ``yes`` in the lanes where ``self relation bound`` holds, and ``no`` elsewhere. NaN gets ``no``."""

        def select(value: ir.Value, limit: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
            holds = self.builder.fcmp_ordered(relation, value, limit)
            return self.builder.select(holds, if_true, if_false)

        return self.map(select, bound, yes, no)

    def at_least(self, bound: Vectors | float) -> Vectors:
        """Raise the lanes below ``bound`` to it. NaN stays NaN."""
        return self.where("<", bound, yes=bound, no=self)

    def at_most(self, bound: Vectors | float) -> Vectors:
        """Lower the lanes above ``bound`` to it. NaN stays NaN."""
        return self.where(">", bound, yes=bound, no=self)


@dataclass(frozen=True)
class FloatPointer:
    """A pointer to float32 values, at any alignment. Offsets and strides count floats."""

    builder: ir.IRBuilder
    pointer: ir.Value

    @staticmethod
    def at(builder: ir.IRBuilder, address: ir.Value) -> FloatPointer:
        """Point to an address that is given as an integer."""
        return FloatPointer(builder, builder.inttoptr(address, FLOAT.as_pointer()))

    def skip(self, count: Index, stride: Index = 1) -> FloatPointer:
        """Point ``count`` times ``stride`` floats further on."""
        if isinstance(count, int) and isinstance(stride, int):
            distance = index(count * stride)
        else:
            distance = self.builder.mul(index(count), index(stride))
        return FloatPointer(self.builder, self.builder.gep(self.pointer, [distance], inbounds=True))

    def _pointer_to(self, kind: ir.Type, offset: int = 0) -> ir.Value:
        """Read the memory at ``offset`` as a value of another type."""
        return self.builder.bitcast(self.skip(offset).pointer, kind.as_pointer())

    def load(self, offsets: Iterable[int] = (0,)) -> Vectors:
        """Load one register from each offset."""
        registers = [self.builder.load(self._pointer_to(VECTOR, offset), align=FLOAT_BYTES) for offset in offsets]
        return Vectors(self.builder, registers)

    def store(self, values: Vectors, offsets: Iterable[int] = (0,)) -> None:
        """Store one register at each offset."""
        for register, offset in zip(values.registers, offsets, strict=True):
            self.builder.store(register, self._pointer_to(VECTOR, offset), align=FLOAT_BYTES)

    def broadcast(self, offset: int = 0) -> Vectors:
        """Load one float into every lane."""
        return Vectors.scalar(self.builder, self.builder.load(self.skip(offset).pointer))

    def prefetch(self) -> None:
        """Start bringing this float into the cache, without waiting for it. It may lie past the end of its array."""
        address = self._pointer_to(ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        for_reading, nearest_cache, as_data = INT32(0), INT32(3), INT32(1)
        self.builder.call(function, [address, for_reading, nearest_cache, as_data])

    def accumulate(self, values: ir.Value) -> None:
        """Add a vector of any length to the floats here."""
        target = self._pointer_to(values.type)
        old_values = self.builder.load(target, align=FLOAT_BYTES)
        self.builder.store(self.builder.fadd(old_values, values), target, align=FLOAT_BYTES)

    def accumulate_first(self, count: int, values: Vectors) -> None:
        """Add the first ``count`` floats of these registers to the floats here."""
        for start, register in zip(range(0, count, LANES), values.registers, strict=True):
            lanes = range(min(LANES, count - start))
            self.skip(start).accumulate(shuffle(self.builder, register, register, lanes))

    def load_index(self) -> ir.Value:
        """Read the whole number that ``store_index`` wrote here."""
        return self.builder.zext(self.builder.load(self._pointer_to(INT32)), INDEX)

    def store_index(self, value: ir.Value) -> None:
        """Write a whole number in the place of one float."""
        self.builder.store(self.builder.trunc(value, INT32), self._pointer_to(INT32))


class IndexTable:
    """Whole numbers that are known now, and that the kernel looks up at run time."""

    def __init__(self, builder: ir.IRBuilder, values: NDArray[np.int64]) -> None:
        self._builder = builder
        content = cgutils.make_bytearray(values.astype(np.uint32).tobytes())
        table = cgutils.global_constant(builder, builder.module.get_unique_name("table"), content)
        table.align = _CACHE_LINE_BYTES
        self._pointer = builder.bitcast(table, INT32.as_pointer())

    def __getitem__(self, number: ir.Value) -> ir.Value:
        entry = self._builder.load(self._builder.gep(self._pointer, [number]))
        return self._builder.zext(entry, INDEX)


class Variable:
    """Registers whose values change inside a run-time loop. They are written as memory, which LLVM then removes."""

    def __init__(self, initial: Vectors) -> None:
        self._builder = initial.builder
        self._slots = [cgutils.alloca_once(self._builder, VECTOR) for _ in initial.registers]
        self.value = initial

    @property
    def value(self) -> Vectors:
        """The registers as they are at this point of the kernel."""
        return Vectors(self._builder, [self._builder.load(slot) for slot in self._slots])

    @value.setter
    def value(self, new: Vectors) -> None:
        for register, slot in zip(new.registers, self._slots, strict=True):
            self._builder.store(register, slot)


@contextmanager
def loop(builder: ir.IRBuilder, stop: Index, step: int = 1, start: Index = 0) -> Iterator[ir.Value]:
    """Write a run-time loop over range(start, stop, step), whose body is what the ``with`` block writes."""
    with cgutils.for_range_slice(builder, index(start), index(stop), INDEX(step)) as (position, _):
        yield position
        end_of_body = builder.block

    # Tell LLVM not to unroll it. A loop's metadata node must be unique, and start with a reference to itself.
    module = builder.module
    node = module.add_metadata([ir.MetaDataString(module, f"loop{len(module.metadata)}")])
    no_unrolling = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    node.operands = (node, no_unrolling)
    end_of_body.terminator.set_metadata("llvm.loop", node)


def blocks(builder: ir.IRBuilder, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """Cover range(total) with blocks of at most ``size``, and yield the (start, length) of each piece of code.

    The last block is always written by itself, and its start is a Python int. The others share one run-time loop, so
    the code does not grow with ``total``.
    """
    last_start = (total - 1) // size * size
    if last_start > size:
        with loop(builder, last_start, size) as start:
            yield start, size
    elif last_start:
        yield 0, size
    yield last_start, total - last_start


def is_last(start: Index, length: int, total: int) -> bool:
    """Say whether ``length`` items from a start that ``blocks`` gave reach to the end of range(total)."""
    return isinstance(start, int) and start + length == total


# The rest of this file moves values across lanes, to transpose a square of registers or to sum each register.

_STAGES = LANES.bit_length() - 1  # log2(LANES) rounds of unzipping bring every lane to its place.

# Processors shuffle cheaply within each quad of four lanes (128 bits), and between whole quads.
_QUAD = 4
_STAGES_WITHIN_QUADS = 2
_EVEN = 0
_ODD = 1


def _unzip(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, stage: int, parity: int) -> ir.Value:
    """Take the even or the odd items of ``first``, then those of ``second``, in one instruction.

    In the first stages the items are the lanes of each quad. In later ones they are whole quads.
    """
    lanes: list[int] = []
    if stage < _STAGES_WITHIN_QUADS:
        for quad in range(0, LANES, _QUAD):
            for start in (quad, LANES + quad):
                lanes += range(start + parity, start + _QUAD, 2)
    else:
        for quad in range(parity * _QUAD, 2 * LANES, 2 * _QUAD):
            lanes += range(quad, quad + _QUAD)
    return shuffle(builder, first, second, lanes)


def transpose(square: Vectors) -> Vectors:
    """Transpose LANES registers, so that lane j of register i becomes lane i of register j."""
    builder = square.builder
    rows = square.registers
    for stage in range(_STAGES):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        evens = [_unzip(builder, first, second, stage, _EVEN) for first, second in pairs]
        odds = [_unzip(builder, first, second, stage, _ODD) for first, second in pairs]
        rows = evens + odds
    return Vectors(builder, rows)


def lane_sums(values: Vectors, length: int) -> list[ir.Value]:
    """Sum the lanes of each register. The sums come in order, as vectors of ``length`` sums (at most LANES)."""
    builder = values.builder
    rows = list(values.registers)

    # Each stage adds neighbouring items, and packs the results of two registers into one.
    for stage in range(_STAGES):
        if len(rows) % 2:
            rows.append(rows[-1])
        packed = []
        for first, second in zip(rows[::2], rows[1::2], strict=True):
            evens = _unzip(builder, first, second, stage, _EVEN)
            odds = _unzip(builder, first, second, stage, _ODD)
            packed.append(builder.fadd(evens, odds))
        rows = packed

    # Now each lane holds one sum. A vector of them may reach into the next register, so the last needs one too.
    rows.append(rows[-1])
    vectors = []
    for start in range(0, len(values.registers), length):
        row, lane = divmod(start, LANES)
        vectors.append(shuffle(builder, rows[row], rows[row + 1], range(lane, lane + length)))
    return vectors
