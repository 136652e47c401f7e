"""Choosing between the CPU and a GPU, and torch's process-wide settings.

ibrun computes in float32 without TF32, and with deterministic algorithms. It restores the caller's settings afterwards.
Torch is imported only if the device may be a GPU.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from ibrun.errors import UserError

GPU = "cuda"  # This is torch's name for the device.

_TOLERANCE = 1e-3  # A GPU may differ from the CPU by this share. Rounding alone gives about 1e-6.
_FULL_PRECISION = ("ieee", "none")  # Under these values of ``fp32_precision``, float32 is not rounded further.

_undo = ExitStack()  # This stack holds the calls that restore the settings that ibrun has changed.


def resolve_device(device: str) -> str:
    """Turn the key ``device`` into torch's name of a device. "auto" takes the GPU if there is a usable one.

    A GPU is usable if a few steps on it agree with the CPU's within 0.1%. Torch is then set to repeatable
    float32 arithmetic.
    """
    if device == "cpu":
        return "cpu"

    fault = "PyTorch sees no GPU"
    if sees_a_gpu():
        use_repeatable_gpu_arithmetic()
        fault = _gpu_fault()
    if not fault:
        return GPU
    if device == "cuda":
        raise UserError(f"device=cuda, but {fault}. Use device=cpu, or install a CUDA build of PyTorch for this GPU.")
    return "cpu"


def device_for_small_networks(device: str) -> str:
    """Resolve the key ``device`` for networks whose steps are too short for a GPU, so that "auto" takes the CPU."""
    return resolve_device("cpu" if device == "auto" else device)


def sees_a_gpu() -> bool:
    """Say whether PyTorch finds a GPU on this machine."""
    import torch

    return torch.get_device_module(GPU).is_available()


@cache
def _gpu_fault() -> str:
    """Try the GPU that PyTorch sees. If it cannot be used, say so once, and return the reason."""
    from ibrun.training.torch_engine import disagreement

    try:
        difference = disagreement(GPU)
    except RuntimeError as error:  # PyTorch also calls a GPU available when its wheel has no code for that model.
        cause = str(error).partition("\n")[0]
        fault = f"PyTorch cannot compute on this GPU ({cause})"
    else:
        if difference <= _TOLERANCE:
            return ""
        fault = f"a few steps on the GPU differ from the CPU's by {difference:.2%}"

    print(f"The GPU is not used: {fault}.", file=sys.stderr)
    return fault


@contextmanager
def usual_torch_settings() -> Iterator[None]:
    """Run a block under torch's defaults, whatever the calling program has set, and then put back its settings."""
    with _undo:
        if "torch" in sys.modules:  # Otherwise the defaults still hold, and torch may never be needed.
            _use_defaults()
        yield


def use_repeatable_gpu_arithmetic() -> None:
    """Turn off TF32, which has only 10 bits of precision, and the algorithms whose sums differ from run to run.

    If a user's module needs an operation that has no deterministic algorithm, torch names it in a warning.
    """
    import torch

    backends: Any = torch.backends
    for operation in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
        _use_full_precision(operation)

    if torch.get_deterministic_debug_mode() == 0:
        _undo.callback(torch.set_deterministic_debug_mode, "default")
        torch.set_deterministic_debug_mode("warn")

    # Benchmarking could choose another algorithm in each run.
    for name, value in (("benchmark", False), ("deterministic", True)):
        _undo.callback(setattr, backends.cudnn, name, getattr(backends.cudnn, name))
        setattr(backends.cudnn, name, value)


def _use_defaults() -> None:
    """Compute gradients, and make new tensors in float32 on the CPU."""
    import torch

    _undo.callback(torch.set_num_threads, torch.get_num_threads())
    _undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    _undo.enter_context(torch.enable_grad())
    if torch.get_default_device().type != "cpu":
        _undo.enter_context(torch.device("cpu"))

    mkldnn: Any = torch.backends.mkldnn
    for operation in (mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
        _use_full_precision(operation)


def _use_full_precision(operation: Any) -> None:
    """Keep one of torch's backends from computing float32 in TF32 or bfloat16."""
    precision = operation.fp32_precision
    if precision not in _FULL_PRECISION:
        _undo.callback(_restore_precision, operation, precision)
        operation.fp32_precision = "ieee"


def _restore_precision(operation: Any, precision: str) -> None:
    """Put back a precision. One that was inherited from ``torch.backends.fp32_precision`` is inherited again."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
