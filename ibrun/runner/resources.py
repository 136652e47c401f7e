"""Refusing, before anything runs, what would not fit in memory or on disk."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from ibrun.errors import UserError
from ibrun.runner.task import Needs

# How much memory this process may still take: the machine's, within a container's or Slurm's limit.

OWN_GROUPS = Path("/proc/self/cgroup")  # a line "number:controllers:path" for each control group of this process
GROUPS = Path("/sys/fs/cgroup")
_MEBIBYTE = 2**20  # Slurm's unit


@dataclass(frozen=True)
class Room:
    """A number of free bytes, and what sets it."""

    free: float
    where: str


@dataclass(frozen=True)
class _GroupFiles:
    """The names that one version of Linux's control groups uses."""

    mount: str
    limit: str
    usage: str
    cache: tuple[str, ...]  # lines of memory.stat that count cached files, which the kernel drops when it needs to


_VERSION_1 = _GroupFiles(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _GroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def free_memory() -> Room:
    """Return the tightest of the limits on this process's memory."""
    rooms = [Room(psutil.virtual_memory().available, "on this machine")]
    rooms += [Room(free, "in this Slurm allocation") for free in _slurm_limits()]
    rooms += [Room(free, "under the limit of this container or session") for free in _free_in_groups()]
    return min(rooms, key=lambda room: room.free)


def _slurm_limits() -> Iterator[int]:
    """Yield the bytes that Slurm granted, if this process runs under it. A grant of 0 means the whole node."""
    per_node = _number("SLURM_MEM_PER_NODE")
    by_cores = _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    if per_node or by_cores:
        yield (per_node or by_cores) * _MEBIBYTE


def _number(variable: str) -> int:
    """Read a whole number from the environment, or 0 if there is none."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _free_in_groups() -> Iterator[int]:
    """Yield the free bytes of each control group that limits this process: its own, and those above it."""
    if not OWN_GROUPS.exists():
        return
    for line in os.fsdecode(OWN_GROUPS.read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _VERSION_1 if controllers else _VERSION_2

        # A container may see its own group at the top, under a path that only the host has.
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            free = _free_in_group(GROUPS / files.mount / level, files)
            if free is not None:
                yield free


def _free_in_group(folder: Path, files: _GroupFiles) -> int | None:
    """Return a control group's free bytes, or None if it has no limit."""
    try:
        limit = int((folder / files.limit).read_bytes())  # "max" where there is none
        usage = int((folder / files.usage).read_bytes())
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text("ascii").splitlines())
    except OSError, ValueError:
        return None

    cache = sum(int(statistics.get(name, 0)) for name in files.cache)
    own = psutil.Process().memory_info().rss  # a job's estimate already counts Python and the libraries
    used_by_others = max(0, usage - cache - own)
    return max(0, limit - used_by_others)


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
