"""Running jobs, here or through a launcher, under one progress bar."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ibrun.errors import UserError, explain
from ibrun.progress import progress_bar
from ibrun.runner.job import ERROR, Job, attempt

Failures = dict[Path, str]  # a job's folder, and why it failed

_LONGEST_CAUSE = 600  # characters


class TooManyJobs(UserError):
    """The scheduler took none of several jobs, but might take fewer."""


@dataclass(frozen=True)
class Launcher:
    """A way to run jobs in other processes."""

    launch: Callable[[Sequence[Callable[[], object]]], None]  # runs the calls elsewhere, and waits for them
    at_once: int | None  # the most calls that it may be handed together
    local_jobs: int  # how many run on this machine at a time


def run_jobs(jobs: list[Job], launcher: Launcher | None) -> Failures:
    """Run the jobs that train, then those that measure another's weights. A failure stops no other job."""
    if not jobs:
        return {}
    jobs = sorted(jobs, key=lambda job: job.source is not None)
    with progress_bar(len(jobs), "running") as bar:
        return _run_here(jobs, bar) if launcher is None else _run_elsewhere(jobs, launcher, bar)


def _run_here(jobs: list[Job], bar: tqdm) -> Failures:
    """Run the jobs one after another in this process."""

    def show(finished: int, fraction: float) -> None:
        ahead = finished + min(fraction, 1) - bar.n
        bar.update(max(0, ahead) * (1 - 1e-9))  # rounding must not carry the bar past its end

    failures = {}
    for number, job in enumerate(jobs):
        if len(jobs) > 1:
            bar.set_description_str(f"job {number + 1} of {len(jobs)}", refresh=False)
        cause = attempt(job, partial(show, number))
        if cause:
            failures[job.folder] = cause
        show(number, 1)
    return failures


def _run_elsewhere(jobs: list[Job], launcher: Launcher, bar: tqdm) -> Failures:
    """Hand the jobs to a launcher. Outcomes are read from their folders, since it loses them all if a worker dies."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.5):
            bar.update(sum(not _pending(job) for job in jobs) - bar.n)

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
    bar.update(len(jobs) - bar.n)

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
        launcher.launch([partial(attempt, job) for job in jobs])
    except UserError:
        raise
    except Exception as error:
        return f"The launcher lost it: {' '.join(explain(error).split())[:_LONGEST_CAUSE]}"
    return None


def _pending(job: Job) -> bool:
    """Say whether a job has neither finished nor failed."""
    return job.scratch.exists() and not (job.folder / ERROR).exists()
