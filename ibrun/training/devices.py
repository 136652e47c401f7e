"""Choosing between the CPU and a GPU. Torch is imported only if the answer may be a GPU."""

from ibrun.errors import UserError


def resolve_device(device: str) -> str:
    """Turn the key ``device`` into "cpu" or "cuda". "auto" takes a GPU only if PyTorch can compute on it.

    Choosing a GPU also sets torch, for the rest of the process, to repeatable float32 arithmetic.
    """
    if device == "cpu":
        return "cpu"

    fault = _gpu_fault()
    if fault is None:
        _use_repeatable_float32()
        return "cuda"
    if device == "cuda":
        raise UserError(f"device=cuda, but {fault}. Use device=cpu, or install a CUDA build of PyTorch for this GPU.")
    return "cpu"


def _gpu_fault() -> str | None:
    """Say why the GPU cannot be used, or return None if it can."""
    import torch

    if not torch.cuda.is_available():
        return "PyTorch sees no GPU"

    # PyTorch also calls a GPU available when its wheel has no code for that model. Only a computation tells.
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        return f"PyTorch cannot compute on this GPU ({cause})"
    return None


def _use_repeatable_float32() -> None:
    """Turn off two of torch's defaults for convolutions: TF32, with its 10 bits of precision, and algorithms whose
    sums come out differently from run to run."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False  # timing the algorithms could choose another one in each run
    torch.set_float32_matmul_precision("highest")
