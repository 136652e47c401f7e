"""Choosing between the CPU and a GPU. Torch is imported only if the answer may be a GPU."""

import sys
from functools import cache

from ibrun.errors import UserError

_TOLERANCE = 1e-3  # relative; rounding alone gives about 1e-6


def resolve_device(device: str) -> str:
    """Turn the key ``device`` into "cpu" or "cuda". A GPU is taken only if a few steps on it agree with the CPU's.

    Trying a GPU also sets torch, for the rest of the process, to repeatable float32 arithmetic.
    """
    if device == "cpu":
        return "cpu"

    import torch

    fault = _gpu_fault() if torch.cuda.is_available() else "PyTorch sees no GPU"
    if fault is None:
        return "cuda"
    if device == "cuda":
        raise UserError(f"device=cuda, but {fault}. Use device=cpu, or install a CUDA build of PyTorch for this GPU.")
    return "cpu"


@cache
def _gpu_fault() -> str | None:
    """Try the GPU that PyTorch sees. If it cannot be used, say so once, and return the reason."""
    from ibrun.training.device_trial import disagreement

    _use_repeatable_float32()
    try:
        difference = disagreement("cuda")
    except RuntimeError as error:  # PyTorch also calls a GPU available when its wheel has no code for that model
        cause = str(error).partition("\n")[0]
        fault = f"PyTorch cannot compute on this GPU ({cause})"
    else:
        if difference <= _TOLERANCE:
            return None
        fault = f"a few steps on the GPU differ from the CPU's by {difference:.2%}"

    print(f"The GPU is not used: {fault}.", file=sys.stderr)
    return fault


def _use_repeatable_float32() -> None:
    """Turn off two of torch's defaults for convolutions: TF32, with its 10 bits of precision, and algorithms whose
    sums come out differently from run to run."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False  # timing the algorithms could choose another one in each run
    torch.set_float32_matmul_precision("highest")
