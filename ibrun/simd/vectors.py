"""Arithmetic on machine vectors of float32, written as LLVM instructions.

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

# The features that Numba compiles for. They are this processor's, unless the user has asked for a portable cache.
_CHOSEN_FEATURES: str | None = getattr(config, "CPU_FEATURES", None)
CPU_FEATURES = get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
_FEATURES = CPU_FEATURES.split(",")
X86 = platform.machine().lower() in ("x86_64", "amd64")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
REGISTERS = 16 if X86 and LANES < 16 else 32

FLOAT, INT32, INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR, BITS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)

Index = Any  # a Python int, or a 64-bit LLVM value known only at run time


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int) -> NDArray[np.float32]:
    """Floats that start on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + count]


def index(value: Index) -> ir.Value:
    return INDEX(value) if isinstance(value, int) else value


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Iterable[int]) -> ir.Value:
    """Pick lanes from ``a`` followed by ``b``."""
    picks = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(picks)), picks))


@dataclass(frozen=True)
class Vectors:
    builder: ir.IRBuilder
    registers: Sequence[ir.Value]

    @staticmethod
    def constant(builder: ir.IRBuilder, value: float, count: int = 1) -> "Vectors":
        return Vectors(builder, [ir.Constant(VECTOR, [float(value)] * LANES)] * count)

    @staticmethod
    def scalar(builder: ir.IRBuilder, value: ir.Value) -> "Vectors":
        """A run-time float in every lane."""
        empty = ir.Constant(VECTOR, ir.Undefined)
        return Vectors(builder, [shuffle(builder, builder.insert_element(empty, value, INT32(0)), empty, [0] * LANES)])

    @staticmethod
    def join(groups: Sequence["Vectors"]) -> "Vectors":
        return Vectors(groups[0].builder, [register for group in groups for register in group.registers])

    def split(self, size: int) -> list["Vectors"]:
        return [Vectors(self.builder, self.registers[i : i + size]) for i in range(0, len(self.registers), size)]

    def map(self, emit: Callable[..., ir.Value], *others: "Vectors | float") -> "Vectors":
        """Apply ``emit`` register by register. Numbers and single registers are repeated as needed."""
        groups = [(x if isinstance(x, Vectors) else self.constant(self.builder, x)).registers for x in (self, *others)]
        count = max(map(len, groups))
        return Vectors(self.builder, [emit(*(group[i % len(group)] for group in groups)) for i in range(count)])

    def _intrinsic(self, name: str, *others: "Vectors | float") -> "Vectors":
        signature = ir.FunctionType(VECTOR, [VECTOR] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.v{LANES}f32")
        return self.map(lambda *operands: self.builder.call(function, operands), *others)

    def __add__(self, other: "Vectors | float") -> "Vectors":
        return self.map(self.builder.fadd, other)

    def __sub__(self, other: "Vectors | float") -> "Vectors":
        return self.map(self.builder.fsub, other)

    def __rsub__(self, other: float) -> "Vectors":
        return self.constant(self.builder, other) - self

    def __mul__(self, other: "Vectors | float") -> "Vectors":
        return self.map(self.builder.fmul, other)

    def __truediv__(self, other: "Vectors | float") -> "Vectors":
        return self.map(self.builder.fdiv, other)

    def __neg__(self) -> "Vectors":
        return self.map(self.builder.fneg)

    def __abs__(self) -> "Vectors":
        return self._intrinsic("fabs")

    def round(self) -> "Vectors":
        return self._intrinsic("rint")

    def fma(self, factor: "Vectors | float", addend: "Vectors | float") -> "Vectors":
        """self · factor + addend."""
        return self._intrinsic("fmuladd", factor, addend)

    def where(
        self, relation: str, bound: "Vectors | float", yes: "Vectors | float", no: "Vectors | float"
    ) -> "Vectors":
        """``yes`` in the lanes where ``self relation bound`` holds, else ``no``, which is what NaN gets."""
        b = self.builder
        return self.map(lambda x, y, p, q: b.select(b.fcmp_ordered(relation, x, y), p, q), bound, yes, no)

    def at_least(self, bound: "Vectors | float") -> "Vectors":
        return self.where("<", bound, bound, self)

    def at_most(self, bound: "Vectors | float") -> "Vectors":
        return self.where(">", bound, bound, self)


@dataclass(frozen=True)
class FloatPointer:
    """A pointer to float32 values, at any alignment."""

    builder: ir.IRBuilder
    pointer: ir.Value

    @staticmethod
    def at(builder: ir.IRBuilder, address: ir.Value) -> "FloatPointer":
        return FloatPointer(builder, builder.inttoptr(address, FLOAT.as_pointer()))

    def skip(self, count: Index, stride: Index = 1) -> "FloatPointer":
        b = self.builder
        known = isinstance(count, int) and isinstance(stride, int)
        distance = count * stride if known else b.mul(index(count), index(stride))
        return FloatPointer(b, b.gep(self.pointer, [index(distance)], inbounds=True))

    def _as(self, kind: ir.Type, offset: int = 0) -> ir.Value:
        return self.builder.bitcast(self.skip(offset).pointer, kind.as_pointer())

    def load(self, offsets: Iterable[int] = (0,)) -> Vectors:
        return Vectors(self.builder, [self.builder.load(self._as(VECTOR, offset), align=4) for offset in offsets])

    def store(self, values: Vectors, offsets: Iterable[int] = (0,)) -> None:
        for register, offset in zip(values.registers, offsets, strict=True):
            self.builder.store(register, self._as(VECTOR, offset), align=4)

    def broadcast(self, offset: int = 0) -> Vectors:
        """One value in every lane."""
        return Vectors.scalar(self.builder, self.builder.load(self.skip(offset).pointer))

    def accumulate(self, values: ir.Value) -> None:
        """Add a vector of any length to the values here."""
        target = self._as(values.type)
        self.builder.store(self.builder.fadd(self.builder.load(target, align=4), values), target, align=4)


class Variable:
    """Registers whose values change inside a run-time loop."""

    def __init__(self, initial: Vectors) -> None:
        self._builder = initial.builder
        self._slots = [cgutils.alloca_once(self._builder, VECTOR) for _ in initial.registers]
        self.value = initial

    @property
    def value(self) -> Vectors:
        return Vectors(self._builder, [self._builder.load(slot) for slot in self._slots])

    @value.setter
    def value(self, new: Vectors) -> None:
        for register, slot in zip(new.registers, self._slots, strict=True):
            self._builder.store(register, slot)


@contextmanager
def loop(builder: ir.IRBuilder, stop: Index, step: int = 1) -> Iterator[ir.Value]:
    """A run-time loop over range(0, stop, step), which LLVM is told to leave rolled."""
    module = builder.module
    with cgutils.for_range_slice(builder, INDEX(0), index(stop), INDEX(step)) as (position, _):
        yield position
        latch = builder.block
    # A loop's metadata node must start with a reference to itself.
    node = module.add_metadata([ir.MetaDataString(module, f"loop{len(module.metadata)}")])
    node.operands = (node, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]))
    latch.terminator.set_metadata("llvm.loop", node)


def blocks(builder: ir.IRBuilder, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """Cover range(total) with (start, length) blocks. The last is always at a start known now; the others share
    one run-time loop."""
    last = (total - 1) // size * size
    if last > size:
        with loop(builder, last, size) as start:
            yield start, size
    elif last:
        yield 0, size
    yield last, total - last
