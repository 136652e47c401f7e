"""How many cores a process uses, and running work on them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")

# Launchers set the first for their workers, and Slurm sets the second.
_THREAD_LIMITS = ("OMP_NUM_THREADS", "SLURM_CPUS_ON_NODE")


def prepare_environment() -> None:
    """Set the variables that torch reads as it loads, so call this before importing it. A user's own values stay.

    By default torch's idle threads spin. Where other programs use the cores too, a spinning thread holds up the one
    that it waits for, and training becomes many times slower. Passive threads sleep instead.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@cache
def thread_count() -> int:
    """Count the cores that this process may use: its share by affinity and container quota, within any set limit."""
    cores = cpu_count()
    for name in _THREAD_LIMITS:
        limit = os.environ.get(name, "")
        if limit.isdigit():
            cores = min(cores, int(limit))
    return max(1, cores)


@cache
def _pool() -> ThreadPoolExecutor:
    """Start the threads when they are first needed."""
    return ThreadPoolExecutor(thread_count())


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on all cores. It pays off for functions that release the GIL, and must not be nested."""
    return list(_pool().map(function, items))
