"""Refusing, before anything runs, what would not fit in memory or on disk."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ibrun.errors import UserError
from ibrun.runner.task import Needs

OWN_GROUPS = Path("/proc/self/cgroup")  # a line "number:controllers:path" for each control group of this process
GROUPS = Path("/sys/fs/cgroup")
_MEBIBYTE = 2**20  # Slurm's unit
_SLURM = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")

# Each version of control groups has its mount, its files for the limit and the usage, and its prefix in memory.stat.
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_CGROUP_V2 = ("", "memory.max", "memory.current", "")


@dataclass(frozen=True)
class MemoryLimit:
    """A number of free bytes, and what sets it."""

    free: float
    where: str


def free_memory() -> MemoryLimit:
    """Return the tightest limit on this process's memory: the machine's, a control group's or Slurm's."""
    limits = [MemoryLimit(psutil.virtual_memory().available, "on this machine")]

    # Slurm writes a grant of the whole node as 0.
    slurm = Counter({name: int(text) for name, text in os.environ.items() if name in _SLURM and text.isdecimal()})
    granted = slurm["SLURM_MEM_PER_NODE"] or slurm["SLURM_MEM_PER_CPU"] * slurm["SLURM_CPUS_ON_NODE"]
    if granted:
        limits.append(MemoryLimit(granted * _MEBIBYTE, "in this Slurm allocation"))

    limits += [MemoryLimit(free, "under the limit of this container or session") for free in _free_in_cgroups()]
    return min(limits, key=lambda limit: limit.free)


def _free_in_cgroups() -> Iterator[int]:
    """Yield the free bytes of each Linux control group that limits this process: its own, and those above it."""
    for line in os.fsdecode(OWN_GROUPS.read_bytes()).splitlines() if OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, prefix = _CGROUP_V1 if controllers else _CGROUP_V2

        # A container may see its own group at the top, under a path that only the host has.
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = GROUPS / mount / level
            with suppress(OSError, ValueError):  # a group without a limit has no file, or "max" in it
                limit = int((folder / limit_file).read_bytes())
                usage = int((folder / usage_file).read_bytes())
                statistics = dict(row.split() for row in (folder / "memory.stat").read_text("ascii").splitlines())

                # The kernel drops cached files when it needs to, and a job's estimate already counts this process.
                cached = sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
                used_by_others = max(0, usage - cached - psutil.Process().memory_info().rss)
                yield max(0, limit - used_by_others)


def size_text(count: float) -> str:
    """Write a number of bytes for people."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_memory(needed: float) -> None:
    """Raise a UserError if so many bytes are more than this process may take."""
    limit = free_memory()
    if needed > limit.free:
        raise UserError(
            f"This needs about {size_text(needed)} of memory, and {size_text(limit.free)} is free {limit.where}. "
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
