"""Seeding torch's global generator, from which modules draw their initial weights and their dropout."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def reseed(seed: int, device: str) -> None:
    """Seed the generators that code on this device draws from."""
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Run a block from this seed, and leave the generators as they were before it."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if device == "cuda" else []):
        reseed(seed, device)
        yield
