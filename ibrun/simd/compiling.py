"""Compiling functions and kernels to machine code, keeping that code on disk, and calling it.

Numba's cache notices changes only to the file in which a function stands. Its machine code also holds the functions
and constants that it takes from other files, and the vector width. So each cache file here is named after a
fingerprint of all of these. The files lie beside the source, or in ``NUMBA_CACHE_DIR``.
"""

import ast
import ctypes
import hashlib
import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import numba
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.caching import FunctionCache

from ibrun.progress import show_wait
from ibrun.simd.vectors import CPU_FEATURES, INDEX, INT32, LANES, REGISTERS, X86, FloatPointer

KernelWriter = Callable[..., None]  # A writer takes (builder, *arguments), and writes a kernel's instructions.

ARGUMENTS = 6  # Every kernel takes this many 64-bit addresses and counts.

# This x86 control word treats denormal numbers as zero. Late training meets many of them, and some processors
# take 100 times longer over each.
FLUSH_DENORMALS = 0x9FC0

_FINGERPRINT_DIGITS = 24
_writers: dict[str, KernelWriter] = {}  # The keys are the kernels' fingerprints.
_compiling = threading.Lock()

intrinsic: Any = numba.extending.intrinsic  # Its type hints do not know that Numba supplies the first argument.
inlined: Any = numba.njit(inline="always")  # This decorates small helpers, which are inlined into their callers.
subroutine: Any = numba.extending.register_jitable(error_model="numpy")  # Only compiled code calls these.


class _CompilingNotice(event.Listener):
    """Tells the progress line while Numba compiles. Loading machine code from the cache raises no such event."""

    depth = 0  # Compiling a function compiles those that it calls, so the events nest.

    def on_start(self, _: event.Event) -> None:
        if not self.depth:
            show_wait("compiling for this processor, once")
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if not self.depth:
            show_wait("")


event.register("numba:compile", _CompilingNotice())


@cache
def _source(module: str) -> bytes:
    """Read the source file of an imported module."""
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


@cache
def _imports(module: str) -> list[str]:
    """List the modules of ibrun that this module imports at its top level."""
    names = []
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names.append(str(statement.module))
            names += [f"{statement.module}.{alias.name}" for alias in statement.names]  # These may be modules too.

    return [name for name in names if name.startswith("ibrun.") and name in sys.modules]


def _fingerprint(function: Callable[..., Any], variant: object = None) -> str:
    """Hash what a function's machine code depends on: its module, all that this imports, and the processor."""
    modules = [function.__module__]
    for module in modules:  # The list grows until it holds all indirect imports.
        for name in _imports(module):
            if name not in modules:
                modules.append(name)

    digest = hashlib.sha256()
    digest.update(repr((function.__qualname__, variant, CPU_FEATURES, LANES, REGISTERS)).encode())
    for module in modules:
        digest.update(_source(module))
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]


def _can_cache(function: Callable[..., Any]) -> bool:
    """Say whether Numba finds a folder to write to. A read-only install with a read-only home has none."""
    try:
        FunctionCache(function)
    except RuntimeError:
        return False
    return True


@overload
def compiled[**Parameters, Result](function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]: ...
@overload
def compiled[**Parameters, Result](
    **options: Any,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...
def compiled(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with Numba, and cache its machine code wherever a cache can be written.

    The compiled function releases the GIL, and divides by zero as NumPy does. Use it as ``@compiled``, or as
    ``@compiled(fastmath=True)`` to pass options on to ``numba.njit``.
    """
    if function is None:
        return partial(compiled, **options)

    # Numba names the cache file after the function.
    function.__qualname__ += f"_{_fingerprint(function)}"
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(cache=_can_cache(function), **defaults | options)(function)


@intrinsic(prefer_literal=True)
def _write_body(_: Any, fingerprint: Any, arguments: Any) -> Any:
    """Inside Numba code, insert the instructions of the writer that has this fingerprint."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        writer = _writers[fingerprint.literal_value]
        writer(builder, *cgutils.unpack_tuple(builder, values[1]))

    return types.void(fingerprint, arguments), generate


@cache
def _kernel(fingerprint: str) -> Any:
    """Compile a writer's kernel, or load it from disk. Remembering the result keeps its machine code in memory."""

    def kernel(a: int, b: int, c: int, d: int, e: int, f: int) -> None:
        _write_body(fingerprint, (a, b, c, d, e, f))

    # Each kernel has its own cache file: processes that add different kernels to one file at once can swap them.
    kernel.__qualname__ = f"kernel_{fingerprint}"
    signature = types.void(*[types.int64] * ARGUMENTS)
    return numba.cfunc(signature, cache=_can_cache(kernel))(kernel)


def compile_kernel(writer: KernelWriter, variant: object) -> int:
    """Compile the kernel that ``writer`` writes, and return the address of its machine code.

    It is compiled once for each ``repr(variant)``, which must show all that the writer reads besides source code.
    """
    # Threads that measure ask for a kernel at the same moment, and it should be compiled only once.
    with _compiling:
        fingerprint = _fingerprint(writer, variant)
        _writers[fingerprint] = writer
        return _kernel(fingerprint).address


def python_kernel(address: int) -> Callable[..., None]:
    """Wrap a kernel so that Python code can call it with ``ARGUMENTS`` integers. The call releases the GIL."""
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * ARGUMENTS)
    return prototype(address)


@intrinsic
def call_kernel(_: Any, address: Any, arguments: Any) -> Any:
    """Inside Numba code, call a kernel with a tuple of ``ARGUMENTS`` integers."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        kernel_type = ir.FunctionType(ir.VoidType(), [INDEX] * ARGUMENTS)
        kernel = builder.inttoptr(values[0], kernel_type.as_pointer())
        builder.call(kernel, cgutils.unpack_tuple(builder, values[1]))

    return types.void(address, arguments), generate


@intrinsic
def copy_vector(_: Any, source: Any, target: Any) -> Any:
    """Inside Numba code, copy one vector of floats between two addresses."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        source_pointer = FloatPointer.at(builder, values[0])
        target_pointer = FloatPointer.at(builder, values[1])
        target_pointer.store(source_pointer.load())

    return types.void(source, target), generate


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Inside Numba code, set the thread's x86 floating-point control word and return the old one."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        if not X86:
            return values[0]

        old_mode = cgutils.alloca_once(builder, INT32)
        new_mode = cgutils.alloca_once_value(builder, values[0])
        function_type = ir.FunctionType(ir.VoidType(), [old_mode.type])
        get_mode = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.stmxcsr")
        set_mode = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.ldmxcsr")

        builder.call(get_mode, [old_mode])
        builder.call(set_mode, [new_mode])
        return builder.load(old_mode)

    return types.uint32(types.uint32), generate
