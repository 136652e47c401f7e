"""The one way in which ibrun turns a seed into random numbers."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np


def seed_sequence(seed: int | Sequence[int], *purpose: int | str) -> np.random.SeedSequence:
    """Return a source of seeds that depends on its arguments alone, and is independent of every other purpose's."""
    key = [crc32(part.encode()) if isinstance(part, str) else int(part) for part in purpose]
    return np.random.SeedSequence(seed, spawn_key=key)


def stream(seed: int | Sequence[int], *purpose: int | str) -> np.random.Generator:
    """Return the random numbers for one purpose, such as ``stream(seed, "coins", draw)``.

    Nothing else draws from them, so they do not depend on threads, on other networks or on where a run was stopped.
    """
    return np.random.default_rng(seed_sequence(seed, *purpose))
