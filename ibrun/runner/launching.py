"""Running jobs, here or through a launcher, under one progress bar."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ibrun.errors import UserError, explain
from ibrun.progress import progress_bar
from ibrun.runner.job import ERROR, Job, attempt

Failures = dict[Path, str]  # a job's folder, and why it failed

_LONGEST_CAUSE = 600  # characters
_PROGRESS = "progress.txt"  # in a launched job's scratch folder


class TooManyJobs(UserError):
    """The scheduler took none of several jobs, but might take fewer."""


@dataclass(frozen=True)
class Launcher:
    """A way to run jobs in other processes."""

    launch: Callable[[Sequence[Callable[[], object]]], None]  # runs the calls elsewhere, and waits for them
    at_once: int | None  # the most calls that it may be handed together
    local_jobs: int  # how many run on this machine at a time


class Group(NamedTuple):
    """Jobs that run in one way."""

    jobs: list[Job]
    launcher: Launcher | None  # None runs them in this process


def run_jobs(groups: list[Group]) -> Failures:
    """Run one group after another, and in each the jobs that train before those that measure another's weights.

    A failure stops no other job.
    """
    total = sum(len(group.jobs) for group in groups)
    if not total:
        return {}

    failures: Failures = {}
    done = 0
    with progress_bar(total, "running") as bar:
        for unsorted, launcher in groups:
            jobs = sorted(unsorted, key=lambda job: job.source is not None)
            if launcher is None:
                failures |= _run_here(jobs, bar, done)
            else:
                failures |= _run_elsewhere(jobs, launcher, bar, done)
            done += len(jobs)
    return failures


def _show(bar: tqdm, finished: float, fraction: float = 0) -> None:
    """Move the bar on to so many finished jobs, and a fraction of the next."""
    ahead = finished + min(fraction, 1) - bar.n
    bar.update(max(0, ahead) * (1 - 1e-9))  # rounding must not carry the bar past its end


def _run_here(jobs: list[Job], bar: tqdm, done: int) -> Failures:
    """Run the jobs one after another in this process. ``done`` counts the jobs before them."""
    failures = {}
    for number, job in enumerate(jobs, start=done):
        if bar.total > 1:
            bar.set_description_str(f"job {number + 1} of {bar.total}", refresh=False)
        cause = attempt(job, partial(_show, bar, number))
        if cause:
            failures[job.folder] = cause
        _show(bar, number + 1)
    return failures


def _run_elsewhere(jobs: list[Job], launcher: Launcher, bar: tqdm, done: int) -> Failures:
    """Hand the jobs to a launcher. Outcomes are read from their folders, since it loses them all if a worker dies."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.5):
            _show(bar, done + sum(map(_fraction_done, jobs)))

    bar.set_description_str(f"{len(jobs)} jobs")
    threading.Thread(target=watch, daemon=True).start()

    failures: Failures = {}
    training = [job for job in jobs if job.source is None]
    measuring = [job for job in jobs if job.source is not None]
    try:
        for wave in (training, measuring):
            failures |= _launch_in_groups(wave, launcher)
    finally:
        over.set()
    _show(bar, done + len(jobs))

    for job in jobs:
        if (job.folder / ERROR).exists():
            failures[job.folder] = (job.folder / ERROR).read_text("utf-8").partition("\n")[0] or "The disk is full."
        elif _pending(job):
            failures.setdefault(job.folder, "It stopped without leaving a cause. Check the free disk space.")
    return failures


def _launch_in_groups(jobs: list[Job], launcher: Launcher) -> Failures:
    """Launch the jobs in groups as large as the launcher takes, one group after another."""
    failures: Failures = {}
    size = launcher.at_once or len(jobs)
    while jobs:
        group = jobs[:size]
        try:
            failures |= _launch_with_retry(group, launcher)
        except TooManyJobs as refusal:
            size = (len(group) + 1) // 2
            tqdm.write(f"{refusal} Trying {size} at a time.", file=sys.stderr)
        else:
            jobs = jobs[size:]
    return failures


def _launch_with_retry(jobs: list[Job], launcher: Launcher) -> Failures:
    """Launch jobs together. If a worker dies, each unfinished job gets a second try on its own."""
    if _launch(jobs, launcher) is None:
        return {}

    tqdm.write("A worker died. Each unfinished job gets a second try, one at a time.", file=sys.stderr)
    failures = {}
    for job in filter(_pending, jobs):
        cause = _launch([job], launcher)
        if cause:
            failures[job.folder] = cause
    return failures


def _launch(jobs: list[Job], launcher: Launcher) -> str | None:
    """Launch jobs together, and return the cause if the launcher loses one. A refusal to start them is raised."""
    try:
        launcher.launch([partial(_attempt_elsewhere, job) for job in jobs])
    except UserError:
        raise
    except Exception as error:
        return f"The launcher lost it: {' '.join(explain(error).split())[:_LONGEST_CAUSE]}"
    return None


def _pending(job: Job) -> bool:
    """Say whether a job has neither finished nor failed."""
    return job.scratch.exists() and not (job.folder / ERROR).exists()


def _attempt_elsewhere(job: Job) -> str | None:
    """Attempt a job, and leave its progress in its folder for the process that launched it."""

    def report(fraction: float) -> None:
        (job.scratch / _PROGRESS).write_text(f"{min(fraction, 1):.4f}")

    return attempt(job, report)


def _fraction_done(job: Job) -> float:
    """Read how far a launched job has come."""
    if not _pending(job):
        return 1
    try:
        return float((job.scratch / _PROGRESS).read_text())
    except (OSError, ValueError):  # it has not begun, or is writing just now
        return 0
