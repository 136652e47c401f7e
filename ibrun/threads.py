"""How many cores a process uses, and running work on them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

# Launchers set the first for their workers, and Slurm sets the second.
_THREAD_LIMITS = ("OMP_NUM_THREADS", "SLURM_CPUS_ON_NODE")

# BLAS's thread limit is process-wide, so the first thread in ``serial_blas`` sets it and the last restores it.
_blas_lock = Lock()
_blas_limit = ExitStack()
_blas_users = 0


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


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A forked child lacks its parent's threads.


@cache
def _blas() -> ThreadpoolController:
    """Find NumPy's BLAS when it is first needed."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep each of NumPy's matrix products on the thread that asks for it.

    BLAS's own threads spin while they wait. Beside other busy threads they make small products over ten times slower,
    and their number changes the rounding.
    """
    global _blas_users
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_blas().limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on all cores. It pays off for functions that release the GIL, and must not be nested."""
    with serial_blas():
        return list(_pool().map(function, items))
