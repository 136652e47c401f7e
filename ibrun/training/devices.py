"""Choosing between the CPU and a GPU. Torch is imported only if the answer may be a GPU."""

from ibrun.errors import UserError


def resolve_device(device: str) -> str:
    """Turn the key ``device`` into "cpu" or "cuda"."""
    if device == "cpu":
        return "cpu"
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch sees no GPU. Use device=cpu, or install a CUDA build of PyTorch.")
    return "cuda" if torch.cuda.is_available() else "cpu"
