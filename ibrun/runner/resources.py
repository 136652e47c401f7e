"""Refusing, before anything runs, what would not fit in memory or on disk."""

import shutil
from pathlib import Path

from ibrun.errors import UserError
from ibrun.runner.memory import free_memory
from ibrun.runner.task import Needs


def size_text(count: float) -> str:
    """Write a number of bytes for people."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_memory(needed: float) -> None:
    """Raise a UserError if so many bytes are more than this process may take."""
    room = free_memory()
    if needed > room.free:
        raise UserError(
            f"This needs about {size_text(needed)} of memory, and {size_text(room.free)} is free {room.where}. "
            "Use fewer repeats, narrower layers, a larger measure.every, or fewer jobs at a time."
        )


def check_resources(needs: list[Needs], output: Path, local_jobs: int) -> None:
    """Raise a UserError if these jobs would not fit, with ``local_jobs`` of them on this machine at a time."""
    largest = sorted((job.memory for job in needs), reverse=True)
    check_memory(sum(largest[:local_jobs]))

    existing = next(folder for folder in (output.absolute(), *output.absolute().parents) if folder.exists())
    needed = sum(job.disk for job in needs)
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise UserError(
            f"This needs about {size_text(needed)} of disk space, and {size_text(free)} is free at {existing}. "
            "Choose another output, or lower repeats or measure.points."
        )
